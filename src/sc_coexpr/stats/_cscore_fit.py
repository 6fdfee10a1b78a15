"""CS-CORE's first step: the mean and variance of each gene's underlying expression."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ._counts import Sample
from ._depth_nodes import DepthNodes, node_moments
from ._types import Array
from ._workers import Workers

MAX_PASSES = 11
_TOLERANCE = 0.05


class GeneFit(NamedTuple):
    """Moments of the underlying expression, in counts at the mean depth."""

    mean: Array
    variance: Array
    """Negative for a gene that varies less than Poisson noise alone would."""
    shape: float
    """The median of the positive mean² / variance."""
    n_detected: Array
    converged: bool
    poisson_variance: Array
    """What counting adds to `variance`, for the weighted average cell."""
    effective_cells: Array
    """The number of equal cells that would give the gene's covariances as precisely."""

    @property
    def biological_share(self) -> Array:
        """The share of each gene's variance that is not counting noise."""
        biological = np.maximum(self.variance, 0)
        return biological / (biological + self.poisson_variance)


def weight(depth: Array, damping: Array) -> Array:
    """Return g = s / (1 + c s), as ``[depth, gene]``.

    Each of CS-CORE's weights has this form: s² / (M + s² c μ) = g / μ.
    """
    return depth[:, None] / (1 + damping * depth[:, None])


def fit_genes(sample: Sample, nodes: DepthNodes, workers: Workers) -> GeneFit:
    """Fit by iteratively reweighted least squares, in one pass over the counts.

    With y = x / s, and g as in `weight` for c = μ / shape, the two regressions are
    μ = Σ g y / Σ g and σ² = Σ g² ((y − μ)² − μ / s) / Σ g². They start from g = s².
    Since g is smooth in s, the sums of 1, 1 / s, y and y² at each node are all that they need.
    """
    linear, square, n_detected = node_moments(sample, nodes, workers)
    size = nodes.sizes[:, None]
    noise = nodes.total(1 / sample.depth)[:, None]

    def fit_mean(g: Array) -> Array:
        return (g * linear).sum(axis=0) / (g * size).sum(axis=0)

    def fit_variance(g: Array, mean: Array) -> Array:
        excess = square - mean * (2 * linear + noise - mean * size)
        return (g**2 * excess).sum(axis=0) / (g**2 * size).sum(axis=0)

    unweighted = nodes.depth[:, None] ** 2
    mean = fit_mean(unweighted)
    variance = fit_variance(unweighted, mean)
    for _ in range(MAX_PASSES):
        before = variance / mean**2
        shape = _median_shape(before)
        mean = fit_mean(weight(nodes.depth, mean / shape))
        variance = fit_variance(weight(nodes.depth, mean / shape), mean)
        after = variance / mean**2
        both = (before > 0) & (after > 0)
        if converged := bool(np.all(np.abs(np.log(after[both] / before[both])) <= _TOLERANCE)):
            break
    shape = _median_shape(after)
    squares = weight(nodes.depth, mean / shape) ** 2
    poisson = mean * (squares * noise).sum(axis=0) / (squares * size).sum(axis=0)
    by_cell = squares * (np.maximum(variance, 0) + mean / nodes.depth[:, None])
    effective = (size * by_cell).sum(axis=0) ** 2 / (size * by_cell**2).sum(axis=0)
    return GeneFit(mean, variance, shape, n_detected, converged, poisson, effective)


def biological_share(sample: Sample, workers: Workers) -> Array:
    """Return `GeneFit.biological_share`, for an estimator that has no other use for the fit."""
    kept = sample.depth > 0
    sample = replace(sample, cells=sample.cells[kept], depth=sample.depth[kept])
    return fit_genes(sample, DepthNodes(sample.depth), workers).biological_share


def _median_shape(dispersion: Array) -> float:
    positive = dispersion[dispersion > 0]
    return float(np.median(1 / positive)) if len(positive) else np.inf
