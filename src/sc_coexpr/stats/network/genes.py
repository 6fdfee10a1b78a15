"""The first step of every estimator: the mean and variance of each gene's underlying expression.

It is CS-CORE's fit, with the authors' limit on its passes and their tolerance.
"""

from typing import NamedTuple

import numpy as np

from ..._counts.cells import Cells
from ..._pairs.depth_nodes import DepthNodes, node_moments
from ..._pairs.residuals import Residuals, project_residuals
from ..._runtime.types import Array
from ..._runtime.workers import Workers
from .design import Design
from .dispersion import moderated_dispersion
from .shrinkage import Noise

MAX_PASSES = 11
_TOLERANCE = 0.05


class GeneFit(NamedTuple):
    """Moments of the underlying expression, in counts at the mean depth."""

    nodes: DepthNodes
    n_detected: Array
    mean: Array
    total_variance: Array
    """Negative for a gene that varies less than Poisson noise alone would."""
    shape: float
    """The median of the positive mean² / `total_variance`."""
    converged: bool
    variance: Array
    """What the covariates leave of `total_variance`."""

    @property
    def residuals(self) -> Residuals:
        """The weighted residuals u = g (x / s − μ), whose products give the covariances."""
        return Residuals(self.mean, self.mean / self.shape)

    @property
    def weights(self) -> Array:
        """The weights g of those residuals, as ``[node, gene]``."""
        return weight(self.nodes.depth, self.mean / self.shape)

    @property
    def poisson_variance(self) -> Array:
        """What counting adds to `variance`, for the weighted average cell."""
        squares = self.weights**2
        return self.mean * (self.nodes.inverse_depths @ squares) / (self.nodes.sizes @ squares)

    @property
    def effective_cells(self) -> Array:
        """The number of equal cells that would give each gene's covariances as precisely."""
        counting = self.mean / self.nodes.depth[:, None]
        by_cell = self.weights**2 * (np.maximum(self.variance, 0) + counting)
        return (self.nodes.sizes @ by_cell) ** 2 / (self.nodes.sizes @ by_cell**2)

    @property
    def biological_share(self) -> Array:
        """The share of each gene's variance that is not counting noise."""
        biological = np.maximum(self.variance, 0)
        return biological / (biological + self.poisson_variance)

    def noise(self, free: float = 1.0) -> tuple[Noise, Array]:
        """Describe the covariances once their noise is even; also return the factors that do it.

        Covariates leave the share `free` of the degrees of freedom, and so of every residual sum.
        """
        effective, counting = self.effective_cells * free, self.poisson_variance
        variance = (self.variance + counting) / free - counting
        n_cells = float(np.median(effective))
        total = np.maximum(variance + counting, 0.05 * counting)
        total *= np.sqrt(n_cells / effective)
        dispersion, poisson = variance / self.mean**2, counting / self.mean**2
        moderated = moderated_dispersion(dispersion, poisson, effective) * self.mean**2
        return Noise(moderated / total, n_cells), (total * free) ** -0.5


def weight(depth: Array, damping: Array) -> Array:
    """Return g = s / (1 + c s), as ``[depth, gene]``.

    Each of CS-CORE's weights has this form: s² / (M + s² c μ) = g / μ.
    """
    return depth[:, None] / (1 + damping * depth[:, None])


def fit_genes(cells: Cells, design: Design, workers: Workers) -> GeneFit:
    """Fit by iteratively reweighted least squares, in one pass; with covariates, in two.

    With y = x / s, and g as in `weight` for c = μ / shape, the two regressions are
    μ = Σ g y / Σ g and σ² = Σ g² ((y − μ)² − μ / s) / Σ g². They start from g = s².
    Since g is smooth in s, the sums of 1, 1 / s, y and y² at each node are all that they need.
    """
    counted = design.depth > 0
    depth = np.where(counted, design.depth, design.depth.max())
    nodes = DepthNodes(depth, counted * 1.0)
    linear, square, n_detected = node_moments(cells, depth, nodes, workers, counted * 1.0)
    size = nodes.sizes[:, None]
    noise = nodes.inverse_depths[:, None]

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
        shape = median_shape(before)
        mean = fit_mean(weight(nodes.depth, mean / shape))
        variance = fit_variance(weight(nodes.depth, mean / shape), mean)
        after = variance / mean**2
        if converged := settled(before, after):
            break
    fit = GeneFit(nodes, n_detected, mean, variance, median_shape(after), converged, variance)
    if design.covariates is None:
        return fit
    # Σ u² loses what the basis explains, and each cell counts for what the basis leaves of it.
    strata, squares = design.strata, fit.weights**2
    explained = project_residuals(cells, fit.residuals, strata.per_cell, workers)
    total = (squares * (square - mean * (2 * linear - mean * size))).sum(axis=0)
    free, free_inverse = nodes.shares(depth, strata.free, strata.free / depth) @ squares
    left = total - (explained**2).sum(axis=0) - mean * free_inverse
    return fit._replace(
        variance=left / np.where(free > 1e-6 * (nodes.sizes @ squares), free, np.inf)
    )


def settled(before: Array, after: Array, quantile: float = 1.0) -> bool:
    """Tell whether that `quantile` of the positive dispersions' moves is small enough to stop."""
    both = (before > 0) & (after > 0)
    moves = np.abs(np.log(after[both] / before[both]))
    return not both.any() or bool(np.quantile(moves, quantile) <= _TOLERANCE)


def median_shape(dispersion: Array) -> float:
    """Return the median of mean² / variance, over the genes where it is positive."""
    positive = dispersion[dispersion > 0]
    return float(np.median(1 / positive)) if len(positive) else np.inf
