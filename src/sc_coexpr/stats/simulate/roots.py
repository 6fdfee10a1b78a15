"""Square roots of a correlation matrix, which turn independent normals into correlated ones."""

from typing import NamedTuple

import numpy as np

from ..._kernels import PANEL
from ..._pairs.panels import as_panels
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
_LARGEST_BLOCK = 128
"""A block of this many genes is factorised in about a millisecond."""
_LINKS_A_GENE = 3
"""A gene's strongest few links join it to its block, which then keeps all the others in it."""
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


def _links(
    matrix: Array, shared: Array | None, number: int, workers: Workers
) -> tuple[Array, Array]:
    """Return each gene's strongest partners beyond what is `shared`, and their sizes.

    Both are ``[rank, gene]``, for that `number` of ranks.
    """
    partners, sizes = np.empty((number, len(matrix)), np.intp), np.empty((number, len(matrix)))

    def find(genes: slice) -> None:
        own = np.abs(matrix[genes] if shared is None else matrix[genes] - shared[genes])
        rows = np.arange(len(own))
        own[rows, rows + genes.start] = 0
        for rank in range(number):
            partners[rank, genes] = best = own.argmax(axis=1)
            sizes[rank, genes], own[rows, best] = own[rows, best], 0

    workers.map(find, spans(len(matrix), 64))
    return partners, sizes


def _loadings(matrix: Array, strongest: Array) -> Array:
    """Fit factors to the entries off the diagonal, by principal axes.

    A gene's `strongest` correlation is the first guess at the variance that it shares.
    """
    shared = guess = strongest.astype(np.float32)
    np.fill_diagonal(matrix, guess)
    basis, projected = leading_subspace(matrix, guess, _SEARCH_BLOCK)
    np.fill_diagonal(matrix, 1)
    for _ in range(4):
        values, vectors = np.linalg.eigh(projected + basis.T * (shared - guess) @ basis)
        loadings = basis @ (vectors[:, values > 0] * np.sqrt(values[values > 0]))
        shared = np.minimum((loadings**2).sum(axis=1), 1)
    second, first = np.partition(np.abs(loadings), -2, axis=0)[-2:]
    loadings = loadings[:, first * second >= _NEGLIGIBLE] * (guess > 0)[:, None]
    return loadings / np.sqrt(np.maximum((loadings**2).sum(axis=1) / (1 - _LEAST_OWN), 1))[:, None]


def _blocks(partners: Array, sizes: Array) -> list[Array]:
    """Join genes along their `_links`, strongest first, into blocks of at most `_LARGEST_BLOCK`."""
    n_genes = sizes.shape[1]
    links = np.argsort(-sizes, axis=None, kind="stable")[: np.sum(sizes >= _NEGLIGIBLE)]
    block_of = [[gene] for gene in range(n_genes)]
    for j, k in zip((links % n_genes).tolist(), partners.ravel()[links].tolist(), strict=True):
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
    require_memory(16 * size**2, f"a correlation matrix of {size:,} genes", "Correlate fewer.")
    requested = requested.astype(np.float32, copy=False)
    with one_blas_thread():
        (strongest,) = _links(requested, None, 1, workers)[1]
        loadings = workers.wait_for(lambda: _loadings(requested, strongest))
        matrix = product(loadings, loadings.T, workers)
        blocks = _blocks(*_links(requested, matrix, _LINKS_A_GENE, workers))
        order, sizes = np.concatenate(blocks), np.array([*map(len, blocks)])
        starts = sizes.cumsum() - sizes
        # A copy, or the kernel would be compiled again for a strided array.
        first_rows = np.repeat(starts, sizes)[::PANEL].copy()
        # Lᵀ[row, place] is at band[row − the first row of that place's panel, place].
        places, band = np.arange(size), np.zeros((sizes.max() + PANEL, size), np.float32)
        shifts = first_rows[places // PANEL]
        band[places - shifts, places] = np.sqrt(1 - matrix.diagonal()[order])
        for start, genes in zip(starts, blocks, strict=True):
            if len(genes) > 1:
                own = np.ix_(genes, genes)
                root = _block_root((requested[own] - matrix[own]).astype(np.float64))
                matrix[own] += root @ root.T
                gene, row = np.tril_indices(len(genes))
                band[start + row - shifts[start + gene], start + gene] = root[gene, row]
    np.fill_diagonal(matrix, 1)
    # Sums in another order differ in their last bits.
    for rows in spans(size, 256):
        matrix[: rows.start, rows] = matrix[rows, : rows.start].T
        matrix[rows, rows] = (matrix[rows, rows] + matrix[rows, rows].T) / 2
    return matrix, Root(order, as_panels(loadings[order].T), as_panels(band), first_rows)
