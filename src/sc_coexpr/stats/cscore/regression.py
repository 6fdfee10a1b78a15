"""CS-CORE with covariates, as its authors have it.

The mean is linear in the covariates on the scale s, and the variance and each covariance on the
scale s². μ, σ² and the covariance are their values at the mean covariates.
"""

from dataclasses import replace
from functools import partial
from typing import Self

import numpy as np

from ..._counts.cells import Cells
from ..._pairs.dense import DenseCells, Weighting
from ..._pairs.levels import LevelSums
from ..._pairs.pair_matrix import PairMatrix
from ..._pairs.tiles import Layout
from ..._runtime.memory import require_memory
from ..._runtime.types import Array
from ..._runtime.workers import Workers
from ..network.covariates import Covariates
from ..network.design import Design
from ..network.finish import Estimates, PairStatistics
from ..network.genes import MAX_PASSES, GeneFit, median_shape, settled
from .level_regression import LevelRegression
from .scale import gene_scale


class _PairRegression:
    """One tile's covariances at the mean covariates, or with `standardise` over their errors."""

    def __init__(self, shares: list[float], n_terms: int, standardise: bool) -> None:
        self._shares, self._standardise = shares, standardise
        self._regression = LevelRegression(n_terms)

    def __iadd__(self, other: Self) -> Self:
        self._regression += other._regression
        return self

    def add(self, level: int, sums: LevelSums) -> None:
        self._regression.add(self._shares[level], sums, variance=self._standardise)

    def close(self) -> None:
        self.values, variance, _ = self._regression.solve()
        if self._standardise:
            self.values = self.values / np.sqrt(np.where(variance > 0, variance, np.inf))
        del self._regression


class CovariateRegression:
    """The fit of every gene, in `order`, by reweighted least squares: two passes a round."""

    def __init__(
        self, cells: Cells, depth: Array, covariates: Covariates, order: Array, workers: Workers
    ) -> None:
        self.cells = DenseCells(cells, order, workers, depth, covariates.levels, covariates.terms)
        self._order, self._n_terms = order, covariates.terms.shape[1]
        self._shares, zeros = self.cells.sizes / len(depth), np.zeros(len(order))
        self.coefficients = np.zeros((self._n_terms + len(self._shares), len(order)))
        """The slopes of the mean, and then each level's intercept."""
        self.mean = self._regress(zeros, of_variance=False, weighted=False)
        self.variance = self._regress(zeros, of_variance=True, weighted=False)
        for _ in range(MAX_PASSES):
            before, shape = self._dispersion(), self.shape
            self.mean = self._regress(self.mean**2 / shape, of_variance=False)
            self.variance = self._regress(zeros + 1 / shape, of_variance=True)
            self.converged = settled(before, self._dispersion(), 0.95)
            if self.converged:
                break

    @property
    def shape(self) -> float:
        """The median of the positive mean² / variance."""
        return median_shape(self._dispersion())

    def _dispersion(self) -> Array:
        return self.variance / np.where(self.mean != 0, self.mean**2, np.inf)

    def _regress(self, extra: Array, *, of_variance: bool, weighted: bool = True) -> Array:
        sums = self.cells.regression_sums(self.coefficients, extra, of_variance, weighted)
        regression = LevelRegression(self._n_terms)
        for share, level in zip(self._shares, sums, strict=True):
            regression.add(share, level)
        overall, _, slopes = regression.solve()
        if not of_variance:
            explained = sum(sums[:, a, 0] * slope for a, slope in enumerate(slopes, 1))
            self.coefficients = np.vstack([*slopes, (sums[:, -1, 0] - explained) / sums[:, 0, 0]])
        return overall

    def as_fit(self, fit: GeneFit) -> GeneFit:
        """Return `fit`, which has the design's order of genes, with these moments in its place."""
        back = np.argsort(self._order)
        mean, variance = np.maximum(np.abs(self.mean), 1e-12)[back], self.variance[back]
        return replace(
            fit,
            mean=mean,
            variance=variance,
            shape=self.shape,
            converged=self.converged,
            between=0.0,
        )

    def weighting(self, extra: Array) -> Weighting:
        """Return the weights 1 / (M + s² `extra`), scaled to be near 1."""
        scale = np.maximum(np.abs(self.mean) + np.abs(extra), 1e-12)
        return Weighting(self.coefficients, extra, scale)

    def covariances(self, layout: Layout) -> PairMatrix:
        """Regress e_j e_k with the weights 1 / (w_j w_k), for w = M + s² μ² / median shape."""
        return self._each_pair(layout, self.mean**2 / self.shape, standardise=False)

    def z(self, layout: Layout) -> PairMatrix:
        """Regress e_j e_k again with w = M + s² σ², and divide by the standard error."""
        return self._each_pair(layout, self.variance, standardise=True)

    def _each_pair(self, layout: Layout, extra: Array, *, standardise: bool) -> PairMatrix:
        n_genes, n_terms = len(self._order), self._n_terms
        if self.cells.in_parts:
            subject = f"a regression on {n_terms} terms for each pair of {n_genes:,} genes"
            n_bytes = 6 * (n_terms + 2) ** 2 * n_genes * len(layout.columns)
            require_memory(n_bytes, subject, "Ask for fewer genes.")
        # Smaller tiles keep a task short enough for Ctrl-C to be heard.
        size = 128 if self.cells.sizes.sum() * (n_terms + 1) ** 2 > 2e5 else 256
        tiles = layout.tiles(size, all_leading=True)
        weighting, out = self.weighting(extra), PairMatrix(layout)
        sink = partial(_PairRegression, self._shares.tolist(), n_terms, standardise)
        for tile, each in zip(tiles, self.cells.pair_sums(weighting, tiles, sink), strict=True):
            # The weights' scale cancels in a covariance, but not in its error.
            scale = np.sqrt(tile.outer(weighting.scale)) if standardise else 1
            out.hold(tile, each.values / scale)
        return out


def regress_pairs(
    cells: Cells,
    design: Design,
    covariates: Covariates,
    fit: GeneFit,
    layout: Layout,
    workers: Workers,
) -> PairStatistics:
    """Estimate and test every pair by its own regression."""
    regression = CovariateRegression(cells, design.depth, covariates, layout.order, workers)
    covariances, z, fit = (
        regression.covariances(layout),
        regression.z(layout),
        regression.as_fit(fit),
    )
    inverse_sd = fit.inverse_sd[layout.order]
    estimates = Estimates(
        lambda pairs: covariances[pairs] * pairs.outer(inverse_sd),
        inverse_sd == 0,
        partial(gene_scale, fit, layout.order),
    )
    return PairStatistics({"z": z, "plain": covariances}, z.__getitem__, lambda *_: estimates, fit)
