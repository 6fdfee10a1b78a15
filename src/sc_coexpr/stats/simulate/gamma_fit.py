"""The Gamma distribution of each gene's underlying expression."""

from typing import NamedTuple

import numpy as np

from ... import _kernels
from ..._counts.cells import Cells
from ..._counts.matrix import Rows
from ..._kernels import NODES, SMALL_COUNT
from ..._pairs.depth_nodes import CHEBYSHEV, DepthNodes, node_moments
from ..._runtime.types import Array, Flavor
from ..._runtime.workers import Workers, spans
from .moderation import Excess
from .samples import SampleSums

MIN_SHAPE, MAX_SHAPE = 1e-6, 1e6
"""The largest shape, a spread of 0.1%, marks a gene whose expression does not vary."""


class GammaFit(NamedTuple):
    """Each gene's mean, its shape within a sample, and its variation between samples."""

    mean: Array
    shape: Array
    sample_cv: Array
    """The standard deviation of the samples' means, over their mean."""


def fit_margins(
    cells: Cells,
    depth: Array,
    samples: SampleSums | None,
    flavor: Flavor,
    shrink: bool,
    largest_count: float,
    workers: Workers,
) -> GammaFit:
    """Fit all cells together, then take out what lies between any `samples`, and moderate."""
    mean, shape, dispersion = _fit_gamma(cells, depth, flavor, largest_count, workers)
    seen, between = mean > 0, np.zeros(len(mean))
    if samples is None and not shrink:
        return GammaFit(mean, shape, between)
    dispersion = dispersion[seen]
    if samples is not None:
        samples = samples._replace(counts=samples.counts[:, seen])
        dispersion = samples.within(dispersion)
        excess = samples.excess(dispersion)
        between[seen] = excess.moderated() if shrink else np.maximum(excess.estimate, 0)
    if shrink:
        noise = 1 / (mean[seen] * np.sqrt(np.mean(depth**2)))
        # A rare gene's dispersion rests on a few repeated counts, whose variance grows with it.
        # This is that variance halfway from no dispersion to the estimate.
        repeats = dispersion.clip(0) * noise / (dispersion.clip(0) + noise)
        dispersion = Excess(dispersion, noise, (len(depth) - 1) / (1 + repeats / 2)).moderated()
    shape[seen] = 1 / np.clip(dispersion, 1 / MAX_SHAPE, 1 / MIN_SHAPE)
    return GammaFit(mean, shape, np.sqrt(between))


def _fit_gamma(
    cells: Cells, depth: Array, flavor: Flavor, largest_count: float, workers: Workers
) -> tuple[Array, Array, Array]:
    """Return each gene's mean μ, in counts at the mean depth, shape α and dispersion.

    The dispersion is 1 / α; or where the counts vary less than Poisson noise, the negative value
    Σ ((x − s μ)² − x) / Σ (s μ)².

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
        shape = np.maximum(shape, MIN_SHAPE)
        return mean, shape, 1 / shape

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
    squared_depth = nodes.depth[:, None] ** 2
    expected = mean**2 * np.sum(depth**2)
    excess = (
        (squared_depth * (square - 2 * mean * linear)).sum(axis=0) + expected - totals.sum(axis=1)
    )
    lacking = np.minimum(excess / np.where(mean > 0, expected, 1), 0)
    return mean, shape, np.where(shape < MAX_SHAPE, 1 / shape, lacking)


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
