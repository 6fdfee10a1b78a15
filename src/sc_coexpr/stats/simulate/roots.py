"""Square roots of a correlation matrix, which turn independent normals into correlated ones."""

from typing import NamedTuple

import numpy as np

from ..._kernels import PANEL
from ..._pairs.matrix import as_panels
from ..._runtime.blas import one_blas_thread, product
from ..._runtime.memory import require_memory
from ..._runtime.types import Array
from ..._runtime.workers import Workers, spans
from ..network.spectrum import leading_subspace
from .nearest import repair

_SEARCH_BLOCK = 48
"""Five such blocks of vectors hold the hundred factors that a shrunk network can have."""
_NEGLIGIBLE = 0.01
"""A factor or a pair's rest that adds less than this to every correlation is left out."""
_LARGEST_BLOCK = 256
"""A block of this many genes is factorised in milliseconds."""
_MOST_LINKS = 100_000
"""Only so many pairs, the strongest, are used to find the blocks."""
_LEAST_OWN = 1e-3
"""The variance that a gene keeps for itself, so that its block has a root."""


class Root(NamedTuple):
    """v = loadings · common normals + L · own normals, for genes in `order` and a triangular L."""

    order: Array
    loadings: Array
    """The panels of ``[factor, gene]``."""
    band: Array
    """The panels of Lᵀ. Each starts at its own first row: those before it are 0."""
    first_rows: Array


def exact_root(requested: Array, workers: Workers) -> tuple[Array, Root]:
    """Return the nearest correlation matrix and its Cholesky factor. Time is cubic in the genes."""
    matrix, factor = repair(requested, workers)
    band, no_loadings = as_panels(factor.T), as_panels(np.zeros((0, len(matrix))))
    return matrix, Root(np.arange(len(matrix)), no_loadings, band, np.zeros(len(band), np.intp))


def _loadings(matrix: Array) -> Array:
    """Fit factors to the entries off the diagonal, by principal axes. The diagonal is spoilt."""
    shared = np.zeros(len(matrix), np.float32)
    for _ in range(2):
        np.fill_diagonal(matrix, before := shared)
        sizes = np.einsum("jk,jk->j", matrix, matrix)
        basis, projected = leading_subspace(matrix, sizes, _SEARCH_BLOCK)
        for _ in range(3):
            values, vectors = np.linalg.eigh(projected + basis.T * (shared - before) @ basis)
            loadings = basis @ (vectors[:, values > 0] * np.sqrt(values[values > 0]))
            shared = np.minimum((loadings**2).sum(axis=1), 1)
    second, first = np.sort(np.abs(loadings), axis=0)[-2:]
    loadings = loadings[:, first * second >= _NEGLIGIBLE] * (sizes > before**2)[:, None]
    return loadings / np.sqrt(np.maximum((loadings**2).sum(axis=1) / (1 - _LEAST_OWN), 1))[:, None]


def _blocks(rest: Array) -> list[Array]:
    """Join genes along their strongest links, into blocks of at most `_LARGEST_BLOCK`."""
    rows, columns = np.nonzero(np.abs(rest) >= _NEGLIGIBLE)
    rows, columns = rows[rows > columns], columns[rows > columns]
    strongest = np.argsort(-np.abs(rest[rows, columns]), kind="stable")[:_MOST_LINKS]
    block_of = [[gene] for gene in range(len(rest))]
    for j, k in zip(rows[strongest].tolist(), columns[strongest].tolist(), strict=True):
        small, large = sorted((block_of[j], block_of[k]), key=len)
        if small is not large and len(small) + len(large) <= _LARGEST_BLOCK:
            large += small
            for gene in small:
                block_of[gene] = large
    return [np.array(block) for gene, block in enumerate(block_of) if block[0] == gene]


def _block_root(covariance: Array) -> Array:
    """Return the Cholesky factor of the positive part of a matrix, scaled to the same diagonal."""
    sd = np.sqrt(covariance.diagonal())
    values, vectors = np.linalg.eigh(covariance / np.outer(sd, sd))
    root = np.linalg.cholesky((vectors * np.maximum(values, 1e-6)) @ vectors.T)
    return root * (sd / np.linalg.norm(root, axis=1))[:, None]


def factor_root(requested: Array, workers: Workers) -> tuple[Array, Root]:
    """Return a correlation matrix near to a few factors plus a sparse rest, and its root.

    The rest is kept within blocks of linked genes, so the time is quadratic in the genes.
    """
    size = len(requested)
    require_memory(24 * size**2, f"a correlation matrix of {size:,} genes", "Correlate fewer.")
    rest = requested.astype(np.float32)
    with one_blas_thread():
        loadings = workers.wait_for(lambda: _loadings(rest))
        matrix = product(loadings, loadings.T, workers)
        np.fill_diagonal(rest, 1)
        rest -= matrix
        blocks = _blocks(rest)
        starts = np.repeat(np.cumsum([0, *map(len, blocks)])[:-1], [*map(len, blocks)])
        first_rows, order = starts[::PANEL], np.concatenate(blocks)
        band, start = np.zeros((max(map(len, blocks)) + PANEL, size), np.float32), 0
        for genes in blocks:
            own, places = np.ix_(genes, genes), start + np.arange(len(genes))
            root = np.sqrt(rest[own]) if len(genes) == 1 else _block_root(rest[own].astype(float))
            matrix[own] += root @ root.T
            gene, row = np.tril_indices(len(genes))
            band[places[row] - first_rows[places[gene] // PANEL], places[gene]] = root[gene, row]
            start += len(genes)
    np.fill_diagonal(matrix, 1)
    # Sums in another order differ in their last bits.
    for rows in spans(size, 256):
        matrix[: rows.start, rows] = matrix[rows, : rows.start].T
        matrix[rows, rows] = (matrix[rows, rows] + matrix[rows, rows].T) / 2
    return matrix, Root(order, as_panels(loadings[order].T), as_panels(band), first_rows)
