"""A few depths that stand in for all the cells in any sum of a smooth function of depth."""

from typing import Self

import numpy as np
from scipy import sparse

from .. import _kernels
from .._counts.block import Block
from .._counts.cells import Cells
from .._counts.matrix import CountMatrix, Rows
from .._kernels import NODES
from .._runtime.types import Array
from .._runtime.workers import Workers, spans
from .panels import aligned

CHEBYSHEV = np.cos(np.pi * (np.arange(NODES)[::-1] + 0.5) / NODES)
_LAGRANGE_SCALES = 1 / (CHEBYSHEV[:, None] - CHEBYSHEV + np.eye(NODES)).prod(axis=1)


class DepthNodes:
    """Polynomial interpolation in log depth, in intervals at most `width` wide.

    f(depth_i) ≈ Σ_q basis_iq f(node_q). For CS-CORE's weights the relative error is about 1e-7 at
    the default width, however wide the whole range is.
    """

    def __init__(self, depth: Array, weights: Array | None = None, width: float = 1) -> None:
        self._least = depth.min()
        self._extent = max(np.log(depth.max() / self._least), 1e-3)
        self._n_intervals = int(np.ceil(self._extent / width))
        at_nodes = np.arange(self._n_intervals)[:, None] + (CHEBYSHEV + 1) / 2
        self.depth = self._least * np.exp(at_nodes.ravel() * self._extent / self._n_intervals)
        weights = np.ones(len(depth)) if weights is None else weights
        self.sizes, self.inverse_depths = self.shares(depth, weights, weights / depth)
        """The shares at each node of Σ 1 and of Σ 1 / depth, with any `weights` by cell."""

    def shares(self, depth: Array, *values: Array) -> Array:
        """Share out each of `values`, which have a number for each cell, among the nodes."""
        totals = np.zeros((len(values), len(self.depth)))
        for cells in spans(len(depth), 1 << 14):
            totals += np.array([each[cells] for each in values]) @ self.basis(depth[cells])
        return totals

    def locate(self, depth: Array) -> tuple[Array, Array]:
        """Return each cell's first node, and its basis over the `NODES` from there."""
        position = np.log(depth / self._least) * (self._n_intervals / self._extent)
        interval = np.minimum(position.astype(np.intp), self._n_intervals - 1)
        places, basis = 2 * (position - interval) - 1, np.empty((len(depth), NODES))
        _kernels.cscore.lagrange_basis(places, CHEBYSHEV, _LAGRANGE_SCALES, basis)
        return interval * NODES, basis

    def _as_matrix(self, first: Array, shares: Array) -> sparse.csr_matrix:
        nodes, starts = first[:, None] + np.arange(NODES), np.arange(len(first) + 1) * NODES
        shape = len(first), len(self.depth)
        return sparse.csr_matrix((shares.ravel(), nodes.ravel(), starts), shape)

    def basis(self, depth: Array) -> sparse.csr_array:
        """Return the basis as ``[cell, node]``."""
        return sparse.csr_array(self._as_matrix(*self.locate(depth)))

    def block(self, first: Array, shares: Array) -> Block:
        """Return the basis of located cells, with each node listed as a gene would be."""
        basis = CountMatrix(self._as_matrix(first, shares), checked=True)
        return Block.of(basis.rows(np.arange(basis.n_cells), np.arange(basis.n_genes)))


class GeneTally:
    """Each gene's number of non-zeros, and its three largest counts."""

    def __init__(self, n_genes: int) -> None:
        self.n_detected = np.zeros(n_genes, np.int64)
        self.peaks = np.stack([np.zeros((3, n_genes)), np.ones((3, n_genes))])
        """The counts, scaled down to the mean depth if their cells are deeper, and then those
        cells' depths, as ``[figure, rank, gene]``."""

    def __iadd__(self, other: Self) -> Self:
        self.n_detected += other.n_detected
        both = np.concatenate([self.peaks, other.peaks], axis=1)
        ranks = np.argsort(-both[:1], axis=1, kind="stable")[:, :3]
        self.peaks = np.take_along_axis(both, ranks, axis=1)
        return self


def node_moments(
    cells: Cells, depth: Array, nodes: DepthNodes, workers: Workers, weights: Array | None = None
) -> tuple[Array, Array, GeneTally]:
    """Return Σ y and Σ y² for y = count / depth, as ``[node, gene]``, with any `weights`."""
    n_genes = cells.n_genes

    def add(rows: Rows, depth: Array, weights: Array) -> tuple[Array, GeneTally]:
        moments = aligned((len(nodes.depth) // NODES, n_genes, 2, NODES), np.float64)
        moments[:], tally = 0, GeneTally(n_genes)
        first, basis = nodes.locate(depth)
        basis *= weights[:, None]
        _kernels.cscore.add_node_moments(
            *rows, depth, first, basis, moments, tally.n_detected, tally.peaks
        )
        return moments, tally

    weights = np.ones(len(depth)) if weights is None else weights
    moments, tally = cells.scan(add, workers, "fitting genes", depth, weights)
    linear, square = moments.transpose(2, 0, 3, 1).reshape(2, -1, n_genes)
    return linear, square, tally
