"""CS-CORE's fit of each gene, with covariates.

The mean and the variance are linear in the covariates, on the scales s and s²; μ and σ² are their
values at the mean covariates. Each regression is one pass over the cells.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import sparse

from ... import _kernels
from ..._kernels import PANEL
from ..._pairs.dense import DenseCells
from ..._pairs.depth_nodes import DepthNodes
from ..._pairs.levels import Panels
from ..._pairs.matrix import aligned, from_panels, n_panels, padded
from ..._runtime.types import Array
from ..._runtime.workers import Workers
from .covariates import Covariates, LevelRegression
from .genes import MAX_PASSES, median_shape, settled

_LEAST_CELLS = 10


def by_panel(values: Array) -> Array:
    """Lay out ``[..., gene]`` as ``[panel, ..., gene]``."""
    return np.stack(np.split(padded(values), n_panels(values.shape[-1]), axis=-1))


class Weighting(NamedTuple):
    """The weights 1 / (M + s² `excess`) of a fitted mean M; every field is by panel."""

    fit: Array
    """The slopes, and then each level's intercept."""
    excess: Array
    scale: Array

    def panels(
        self, counts: Array, workers: Workers, depth: Array, levels: Array, terms: Array
    ) -> tuple[Array, Array]:
        """Return s e / w and s² / w, times `scale`."""
        residuals, weights = aligned(counts.shape, np.float32), aligned(counts.shape, np.float32)

        def fill(p: int) -> None:
            model = self.fit[p], self.excess[p], self.scale[p]
            _kernels.adjusted.fill_weighted(
                counts[p], depth, levels, terms, *model, residuals[p], weights[p]
            )

        workers.map(fill, range(len(counts)))
        return residuals, weights

    def for_pairs(
        self,
        panels: tuple[Array, Array],
        workers: Workers,
        depth: Array,
        levels: Array,
        terms: Array,
    ) -> tuple[Panels, Panels]:
        """Label the result of `panels` with its levels.

        With no terms and no pole, a level's weights are smooth in depth. A few nodes then stand in
        for its cells, which halves the work.
        """
        residuals, weights = (Panels(each, levels) for each in panels)
        if terms.shape[1] or self.excess.min() < 0:
            return residuals, weights
        nodes = DepthNodes(depth)
        members = sparse.csr_array((np.ones(len(depth)), (levels, np.arange(len(depth)))))
        shares = (members @ nodes.basis(depth)).tocoo()
        own, node = shares.row.astype(levels.dtype), shares.col
        if 2 * len(own) > len(depth):
            return residuals, weights
        zeros = np.zeros((len(self.fit), len(own), PANEL), np.float32)
        at_nodes = self.panels(zeros, workers, nodes.depth[node], own, terms[: len(own)])[1]
        return residuals, Panels(at_nodes, own, shares.data)


def _regression_sums(
    fit: Array,
    excess: Array,
    kind: tuple[bool, bool],
    counts: Array,
    workers: Workers,
    depth: Array,
    levels: Array,
    terms: Array,
) -> tuple[Array]:
    n_terms = terms.shape[1]
    sums = np.zeros((len(counts), fit.shape[1] - n_terms, n_terms + 2, n_terms + 1, PANEL))

    def add(p: int) -> None:
        _kernels.adjusted.regression_sums(
            counts[p], depth, levels, terms, fit[p], excess[p], *kind, sums[p]
        )

    workers.map(add, range(len(counts)), "fitting genes")
    return (sums,)


class AdjustedFit:
    """The fit of every gene of `cells`. It starts out unweighted."""

    def __init__(self, cells: DenseCells, covariates: Covariates) -> None:
        self._cells, self._n_terms = cells, covariates.terms.shape[1]
        self.per_cell = cells.depth, covariates.levels, covariates.terms
        self.sizes = np.bincount(covariates.levels)
        self.shares = self.sizes / len(cells.depth)
        self.coefficients = np.zeros((self._n_terms + len(self.sizes), cells.n_genes))
        """The slopes of the mean, and then each level's intercept."""
        self.mean = self._regress(np.zeros(cells.n_genes), of_variance=False, weighted=False)
        self.variance = self._regress(np.zeros(cells.n_genes), of_variance=True, weighted=False)

    def reweight(self) -> bool:
        """Iterate the weighted fit, and tell whether it settled."""
        for _ in range(MAX_PASSES):
            before, shape = self._dispersion(), self.shape
            self.mean = self._regress(self.mean**2 / shape, of_variance=False)
            self.variance = self._regress(np.full(len(before), 1 / shape), of_variance=True)
            if settled(before, self._dispersion(), 0.95):
                return True
        return False

    @property
    def shape(self) -> float:
        """The median of the positive mean² / variance."""
        return median_shape(self._dispersion())

    @property
    def level_means(self) -> Array:
        """Each level's intercept, as ``[level, gene]``."""
        return self.coefficients[self._n_terms :]

    def steady_coefficients(self) -> Array:
        """Return `coefficients`, less the slopes of genes whose counts lie in a few cells.

        Such slopes are noise, and give the zeros of all those genes a like pattern.
        """
        square = self.mean**2 + np.maximum(self.variance, 0) + np.abs(self.mean)
        n_cells = self.sizes.sum() * self.mean**2 / np.maximum(square, 1e-300)
        flat = np.vstack([np.zeros((self._n_terms, len(square))), self._flat_means])
        return flat + np.clip(n_cells / _LEAST_CELLS - 1, 0, 1) * (self.coefficients - flat)

    def _dispersion(self) -> Array:
        return self.variance / np.where(self.mean != 0, self.mean**2, np.inf)

    def _regress(self, excess: Array, *, of_variance: bool, weighted: bool = True) -> Array:
        add = partial(
            _regression_sums, by_panel(self.coefficients), by_panel(excess), (of_variance, weighted)
        )
        sums = from_panels(self._cells.add_up(add, "fitting genes", *self.per_cell)[0], len(excess))
        regression = LevelRegression(self._n_terms)
        for share, level in zip(self.shares, sums, strict=True):
            regression.add(share, level)
        overall, _, slopes = regression.solve()
        if not of_variance:
            self._flat_means = sums[:, -1, 0] / sums[:, 0, 0]
            explained = sum(sums[:, a, 0] * slope for a, slope in enumerate(slopes, 1))
            self.coefficients = np.vstack([*slopes, (sums[:, -1, 0] - explained) / sums[:, 0, 0]])
        return overall

    def weighting(self, excess: Array) -> tuple[Weighting, Array]:
        """Return the weights for `excess`, and the scale that brings them near 1."""
        scale = np.maximum(np.abs(self.mean) + np.abs(excess), 1e-12)
        return Weighting(*map(by_panel, (self.coefficients, excess, scale))), scale
