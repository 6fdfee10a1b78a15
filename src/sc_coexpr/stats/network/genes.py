"""The first step of every estimator: the mean and variance of each gene's underlying expression.

It is CS-CORE's fit, with the authors' limit on its passes and their tolerance.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ..._counts.cells import Cells
from ..._pairs.depth_nodes import DepthNodes, node_moments
from ..._pairs.residuals import Residuals, project_residuals
from ..._pairs.tiles import LowRank, Pairs
from ..._runtime.types import Array
from ..._runtime.workers import Workers
from .design import Design
from .dispersion import moderated_dispersion

MAX_PASSES = 11
_TOLERANCE = 0.05
_CELLS_FOR_ONE_COUNT = 550
"""In this many cells, a mean count of 1 halves a gene's weight. The edges of ten real cell types
change by under 2% between 550 and 1,000 (benchmarks/replication.py)."""


@dataclass(frozen=True)
class GeneFit:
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
    """What the covariates and the depth's error leave of `total_variance`."""
    free_cells: Array
    """The degrees of freedom that the covariates leave at each node."""
    peaks: Array
    """As `GeneTally.peaks`."""
    explained: Array | None = None
    """With covariates, the coefficients of the `residuals` on their basis."""
    explained_scores: Array | None = None
    """With numeric covariates, the coefficients of the `scores`."""
    between: Array | float = 0.0
    """The variance of the means that the covariates give."""

    def without_offset(self, offset: Array) -> "GeneFit":
        """Return the fit, given each gene's `DepthError.offset`."""
        return replace(self, variance=self.variance - 2 * offset * self.mean**2)

    @property
    def detected_share(self) -> Array:
        """The share of the cells in which each gene is detected."""
        return self.n_detected / self.nodes.sizes.sum()

    @property
    def inverse_sd(self) -> Array:
        """1 / σ, or 0 if there is no variance."""
        return (np.where(self.variance > 0, self.variance, np.inf) ** -0.5).astype(np.float32)

    @property
    def dispersion(self) -> Array:
        """φ: the squared coefficient of variation, among cells of the same covariates."""
        return self.variance / (self.mean**2 + self.between)

    @property
    def residuals(self) -> Residuals:
        """The weighted residuals u = g (x / s − μ), whose products give the covariances."""
        return Residuals(self.mean * (self.n_detected > 0), self.mean / self.shape)

    @property
    def scores(self) -> Residuals:
        """The cube-root form of the residuals, with each gene's own φ = σ² / μ²."""
        damping = np.maximum(self.total_variance, 0) / self.mean
        return Residuals(self.residuals.mean, damping, damping / self.mean, self.explained_scores)

    @cached_property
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
        free = self.free_cells.sum() / self.nodes.sizes.sum()
        return (self.nodes.sizes @ by_cell) ** 2 / (self.nodes.sizes @ by_cell**2) * free

    @property
    def biological_share(self) -> Array:
        """The share of each gene's variance that is not counting noise."""
        biological = np.maximum(self.variance, 0)
        return biological / (biological + self.poisson_variance)

    @cached_property
    def steady_dispersion(self) -> Array:
        """φ, once a count or two that tower over a gene's others are brought down to them."""
        (*top, third), depth = self.peaks[0], self.peaks[1, :2]
        third = np.maximum(third, 1)
        lowered = np.where(top > 2 * third + 1, third, top)
        before, after = (each / np.minimum(depth, 1) for each in (np.array(top), lowered))
        g, sizes = depth / (1 + depth * self.mean / self.shape), self.nodes.sizes
        mean = self.mean - (g * (before - after)).sum(axis=0) / (sizes @ self.weights)
        squares = g**2 * (before * (before - 1 / depth) - after * (after - 1 / depth))
        # E y (y − 1 / s) is μ² + σ², with what the covariates explain.
        second = self.mean**2 + self.between + self.variance
        second = second - squares.sum(axis=0) / (sizes @ self.weights**2)
        is_lowered, ratio = (lowered < top).any(axis=0), 1 + self.between / self.mean**2
        steady = np.maximum(second / np.maximum(mean**2 * ratio, 1e-300) - 1, -1)
        return np.where(is_lowered, np.minimum(steady, self.dispersion), self.dispersion)

    @cached_property
    def moderated(self) -> tuple[Array, Array]:
        """The posterior mean of φ, which is positive, and the posterior sd of its logarithm."""
        noise = self.poisson_variance / (self.mean**2 + self.between)
        return moderated_dispersion(
            self.steady_dispersion, noise, np.maximum(self.effective_cells, 1)
        )

    def _mean_power(self, dispersion: Array, power: int) -> Array:
        """Return the mean over cells of (M / (1 + φ M)) to a `power`, for the expected count M."""
        by_node = self.mean * weight(self.nodes.depth, dispersion * self.mean)
        return self.nodes.sizes @ by_node**power / self.nodes.sizes.sum()

    @property
    def depth_sensitivity(self) -> Array:
        """A score's change, in standard deviations, for a unit change of log depth."""
        return np.sqrt(self._mean_power(np.maximum(self.steady_dispersion, 0), 1))

    @cached_property
    def reliability(self) -> Array:
        """d, such that a correlation r gives the test a t of about r sqrt(d_j d_k cells)."""
        phi = self.moderated[0]
        return phi * np.sqrt(self._mean_power(phi, 2))

    @property
    def weight_in_fdr(self) -> Array:
        """How likely each gene's pairs are to be found, before they are seen.

        Abundant genes are the likelier to be co-expressed at all. That matters less as more cells
        bring weak genes within reach.
        """
        ample = (_CELLS_FOR_ONE_COUNT / self.nodes.sizes.sum()) ** 2
        return self.reliability * self.mean / (self.mean + ample)

    def most_reliable(self, number: int) -> Array:
        """Flag a `number` of genes that are likely to be the most reliable."""
        own = self.n_detected / (self.n_detected + 50)
        signal = self.mean * (own * np.maximum(self.steady_dispersion, 0) + (1 - own) / self.shape)
        return signal >= np.sort(signal)[-min(number, len(signal))]

    def overlap(self, order: Array) -> Callable[[Pairs], Array] | None:
        """Return the cosine between two genes' means over the covariates, if there are any.

        Covariates multiply expression, so they lower a pooled correlation by that factor.
        """
        if self.explained is None:
            return None
        share = self.between / (self.mean**2 + self.between)
        length = np.sqrt(np.maximum((self.explained**2).sum(axis=0), 1e-300))
        unit = np.vstack([np.sqrt(1 - share), self.explained * np.sqrt(share) / length])[:, order]
        cosine = LowRank(unit, unit)
        return lambda pairs: np.maximum(cosine[pairs], np.float32(0.5))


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
    linear, square, tally = node_moments(cells, depth, nodes, workers, counted * 1.0)
    n_detected = tally.n_detected
    size = nodes.sizes[:, None]
    noise = nodes.inverse_depths[:, None]

    def fit_mean(g: Array) -> Array:
        # A gene that only screened-out cells had gets half a count, so that ratios exist.
        return np.where(
            n_detected, (g * linear).sum(axis=0) / (g * size).sum(axis=0), 0.5 / len(depth)
        )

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
    fit = GeneFit(
        nodes,
        n_detected,
        mean,
        variance,
        median_shape(after),
        converged,
        variance,
        nodes.sizes,
        tally.peaks,
    )
    if design.covariates is None:
        return fit
    # Σ u² loses what the basis explains, and each cell counts for what the basis leaves of it.
    strata, squares = design.strata, fit.weights**2
    wanted = [fit.residuals, *[fit.scores] * strata.has_polynomials]
    explained, *of_scores = project_residuals(cells, wanted, nodes, strata.per_cell, workers)
    total = (squares * (square - mean * (2 * linear - mean * size))).sum(axis=0)
    free_cells, free_inverse = nodes.shares(depth, strata.free, strata.free / depth)
    left = total - (explained**2).sum(axis=0) - mean * (free_inverse @ squares)
    free = free_cells @ squares
    within = left / np.where(free > 1e-6 * (nodes.sizes @ squares), free, np.inf)
    between = np.maximum(variance - within, 0)
    return replace(
        fit,
        variance=within,
        free_cells=free_cells,
        explained=explained,
        explained_scores=next(iter(of_scores), None),
        between=between,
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
