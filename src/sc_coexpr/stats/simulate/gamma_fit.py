"""The Gamma distribution of each gene's underlying expression."""

import numpy as np

from ... import _kernels
from ..._counts.cells import Cells
from ..._counts.matrix import Rows
from ..._kernels import NODES, SMALL_COUNT
from ..._pairs.depth_nodes import CHEBYSHEV, DepthNodes, node_moments
from ..._runtime.types import Array, Flavor
from ..._runtime.workers import Workers, spans

MIN_SHAPE, MAX_SHAPE = 1e-6, 1e6
"""A gene with no variance beyond Poisson noise gets the largest shape: a spread of 0.1%."""


def fit_gamma(
    cells: Cells, depth: Array, flavor: Flavor, largest_count: float, workers: Workers
) -> tuple[Array, Array]:
    """Return each gene's mean μ, in counts at the mean depth, and shape α.

    The original flavor matches the mean and sample variance of count / depth, Poisson noise and
    all. The default maximises the negative-binomial likelihood with depth as the offset:

        Σ (x − s μ) / (α + s μ) = 0,    Σ ψ(x + α) − ψ(α) − log(1 + s μ / α) = 0.

    Each term is smooth in depth, or depends on the count alone, so sums at a few nodes of each
    stand in for the cells. No count may exceed `largest_count`.
    """
    nodes, n_cells = DepthNodes(depth), cells.n_cells
    linear, square, _ = node_moments(cells, depth, nodes, workers)
    if flavor == "original":
        mean = linear.sum(axis=0) / n_cells
        variance = (square.sum(axis=0) - n_cells * mean**2) / (n_cells - 1)
        varies = variance * MAX_SHAPE > mean**2
        shape = np.divide(mean**2, variance, out=np.full_like(mean, MAX_SHAPE), where=varies)
        return mean, np.maximum(shape, MIN_SHAPE)

    n_above, large_counts, n_large = _count_values(cells, largest_count, workers)
    totals = np.ascontiguousarray(linear.T) * nodes.depth
    mean, shape = np.empty((2, cells.n_genes))

    def fit(genes: slice) -> None:
        sums = totals[genes], n_above[genes], large_counts, n_large[genes]
        limits = MIN_SHAPE, MAX_SHAPE
        _kernels.gamma.fit_likelihood(
            nodes.depth, nodes.sizes, *sums, limits, mean[genes], shape[genes]
        )

    workers.map(fit, spans(len(mean), 500), "fitting genes")
    return mean, shape


def _count_values(cells: Cells, largest: float, workers: Workers) -> tuple[Array, Array, Array]:
    """Return the number of counts above each small one, and the nodes and shares of larger ones."""
    n_genes, n_bands = cells.n_genes, int(np.log(max(largest * 1.01 / SMALL_COUNT, 1))) + 1

    def tally(rows: Rows) -> tuple[Array, Array]:
        small = np.zeros((SMALL_COUNT + 1, n_genes), np.int32)
        large = np.zeros((n_bands, n_genes, NODES))
        _kernels.gamma.tally_values(*rows, small, large)
        return small, large

    small, large = cells.scan(tally, workers, "tallying counts")
    n_above = np.ascontiguousarray(np.cumsum(small[:0:-1], axis=0)[::-1].T)
    counts = SMALL_COUNT * np.exp(np.arange(n_bands)[:, None] + (CHEBYSHEV + 1) / 2)
    to_nodes = np.linalg.inv(np.vander(CHEBYSHEV, increasing=True))
    shares = np.einsum("bgk,kq->gbq", large, to_nodes, order="C").reshape(n_genes, -1)
    return n_above, counts.ravel(), shares
