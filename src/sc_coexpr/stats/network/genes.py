"""CS-CORE's first step: the mean and variance of each gene's underlying expression."""

from typing import NamedTuple

import numpy as np

from ..._counts.cells import Cells
from ..._pairs.depth_nodes import DepthNodes, node_moments
from ..._runtime.types import Array
from ..._runtime.workers import Workers
from .dispersion import moderated_dispersion
from .shrinkage import Noise

MAX_PASSES = 11
_TOLERANCE = 0.05


class GeneFit(NamedTuple):
    """Moments of the underlying expression, in counts at the mean depth."""

    mean: Array
    variance: Array
    """Negative for a gene that varies less than Poisson noise alone would."""
    shape: float
    """The median of the positive mean² / variance."""
    converged: bool
    poisson_variance: Array
    """What counting adds to `variance`, for the weighted average cell."""
    effective_cells: Array
    """The number of equal cells that would give the gene's covariances as precisely."""

    @classmethod
    def of(
        cls, nodes: DepthNodes, mean: Array, variance: Array, shape: float, converged: bool
    ) -> "GeneFit":
        """Add what follows from the moments and the cells' depths."""
        squares, sizes = weight(nodes.depth, mean / shape) ** 2, nodes.sizes[:, None]
        counting = mean / nodes.depth[:, None]
        poisson = (sizes * squares * counting).sum(axis=0) / (sizes * squares).sum(axis=0)
        by_cell = squares * (np.maximum(variance, 0) + counting)
        effective = (sizes * by_cell).sum(axis=0) ** 2 / (sizes * by_cell**2).sum(axis=0)
        return cls(mean, variance, shape, converged, poisson, effective)

    @property
    def biological_share(self) -> Array:
        """The share of each gene's variance that is not counting noise."""
        biological = np.maximum(self.variance, 0)
        return biological / (biological + self.poisson_variance)

    def noise(self, free: float = 1.0) -> tuple[Noise, Array]:
        """Describe the covariances once their noise is even; also return the factors that do it.

        Covariates leave the share `free` of the degrees of freedom, and so of every residual sum.
        """
        effective = self.effective_cells * free
        variance = (self.variance + self.poisson_variance) / free - self.poisson_variance
        n_cells = float(np.median(effective))
        total = np.maximum(variance + self.poisson_variance, 0.05 * self.poisson_variance)
        total *= np.sqrt(n_cells / effective)
        dispersion, poisson = variance / self.mean**2, self.poisson_variance / self.mean**2
        moderated = moderated_dispersion(dispersion, poisson, effective) * self.mean**2
        return Noise(moderated / total, n_cells), (total * free) ** -0.5


def weight(depth: Array, damping: Array) -> Array:
    """Return g = s / (1 + c s), as ``[depth, gene]``.

    Each of CS-CORE's weights has this form: s² / (M + s² c μ) = g / μ.
    """
    return depth[:, None] / (1 + damping * depth[:, None])


def fit_genes(
    cells: Cells, depth: Array, nodes: DepthNodes, workers: Workers
) -> tuple[GeneFit, Array]:
    """Fit by iteratively reweighted least squares, in one pass; also count the non-zeros.

    With y = x / s, and g as in `weight` for c = μ / shape, the two regressions are
    μ = Σ g y / Σ g and σ² = Σ g² ((y − μ)² − μ / s) / Σ g². They start from g = s².
    Since g is smooth in s, the sums of 1, 1 / s, y and y² at each node are all that they need.
    """
    linear, square, n_detected = node_moments(cells, depth, nodes, workers)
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
    return GeneFit.of(nodes, mean, variance, median_shape(after), converged), n_detected


def settled(before: Array, after: Array, quantile: float = 1.0) -> bool:
    """Tell whether that `quantile` of the positive dispersions' moves is small enough to stop."""
    both = (before > 0) & (after > 0)
    moves = np.abs(np.log(after[both] / before[both]))
    return not both.any() or bool(np.quantile(moves, quantile) <= _TOLERANCE)


def biological_share(cells: Cells, depth: Array, workers: Workers) -> Array:
    """Return `GeneFit.biological_share`, for an estimator that has no other use for the fit."""
    return fit_genes(cells, depth, DepthNodes(depth), workers)[0].biological_share


def median_shape(dispersion: Array) -> float:
    """Return the median of mean² / variance, over the genes where it is positive."""
    positive = dispersion[dispersion > 0]
    return float(np.median(1 / positive)) if len(positive) else np.inf
