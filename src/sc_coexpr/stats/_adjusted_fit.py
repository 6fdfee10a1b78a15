"""CS-CORE's fit of each gene, with covariates.

The mean and the variance are linear in the covariates, on the scales s and s²; μ and σ² are their
values at the mean covariates. M is then no function of depth alone, so the counts are held dense.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from . import _kernels
from ._counts import Block
from ._covariates import Covariates, LevelRegression
from ._cscore_fit import MAX_PASSES, median_shape, settled
from ._kernels import PANEL
from ._memory import require_memory
from ._pairs import aligned, from_panels, genes_of, n_panels, padded
from ._sample import Sample
from ._score_test import ScoreTest
from ._types import Array
from ._workers import Workers


class AdjustedFit:
    """The fit of panels of `counts`, which hold `n_genes`. It starts out unweighted."""

    def __init__(
        self, counts: Array, n_genes: int, depth: Array, covariates: Covariates, workers: Workers
    ) -> None:
        self.counts, self._n_genes, self._workers = counts, n_genes, workers
        self._covariates = covariates
        self._cells: tuple[Array, Array, Array] = depth, covariates.levels, covariates.terms
        self.shares = np.bincount(covariates.levels) / len(depth)
        self._fit = np.zeros((len(counts), covariates.terms.shape[1] + len(self.shares), PANEL))
        self.mean = self._regress(np.zeros(n_genes), of_variance=False, weighted=False)
        self.variance = self._regress(np.zeros(n_genes), of_variance=True, weighted=False)

    def reweight(self) -> bool:
        """Iterate the weighted fit, and tell whether it settled."""
        for _ in range(MAX_PASSES):
            before = self._dispersion()
            shape = median_shape(before)
            self.mean = self._regress(self.mean**2 / shape, of_variance=False)
            self.variance = self._regress(np.full(self._n_genes, 1 / shape), of_variance=True)
            if settled(before, self._dispersion(), 0.95):
                return True
        return False

    @property
    def shape(self) -> float:
        """The median of the positive mean² / variance."""
        return median_shape(self._dispersion())

    def _dispersion(self) -> Array:
        return self.variance / np.where(self.mean != 0, self.mean**2, np.inf)

    @property
    def level_means(self) -> Array:
        """Each level's intercept, as ``[level, gene]``."""
        return from_panels(self._fit[:, -len(self.shares) :], self._n_genes)

    def _each_panel(self, function: Callable[[int], None], label: str | None = None) -> None:
        self._workers.map(function, range(len(self.counts)), label)

    def _regress(self, excess: Array, *, of_variance: bool, weighted: bool = True) -> Array:
        n_terms, excess = self._cells[2].shape[1], padded(excess)
        by_panel = np.zeros((len(self.counts), len(self.shares), n_terms + 2, n_terms + 1, PANEL))

        def add(panel: int) -> None:
            model: tuple[Array, Array] = self._fit[panel], excess[genes_of(panel)]
            _kernels.adjusted.regression_sums(
                self.counts[panel], *self._cells, *model, of_variance, weighted, by_panel[panel]
            )

        self._each_panel(add, "fitting genes")
        sums, regression = from_panels(by_panel, len(excess)), LevelRegression(n_terms)
        for share, level in zip(self.shares, sums, strict=True):
            regression.add(share, level)
        overall, _, slopes = regression.solve()
        if not of_variance:
            explained = sum(sums[:, a, 0] * slope for a, slope in enumerate(slopes, 1))
            fit = np.vstack([*slopes, (sums[:, -1, 0] - explained) / sums[:, 0, 0]])
            self._fit[:] = fit.reshape(len(fit), -1, PANEL).swapaxes(0, 1)
        return overall[: self._n_genes]

    def weighted(self, excess: Array, scale: Array, out: tuple[Array, Array]) -> None:
        """Write the panels of s e / w and s² / w, times `scale`, for w = M + s² `excess`."""
        excess, scale = padded(excess), padded(scale)

        def fill(panel: int) -> None:
            model = self._fit[panel], excess[genes_of(panel)], scale[genes_of(panel)]
            _kernels.adjusted.fill_weighted(
                self.counts[panel], *self._cells, *model, out[0][panel], out[1][panel]
            )

        self._each_panel(fill)

    def spend_on_scores(self, test: ScoreTest) -> Array:
        """Overwrite the counts with scores, less their trends, and lower the `df` of `test`."""
        depth, strata = self._cells[0], test.strata
        usual_depth = (np.bincount(strata, depth) / np.bincount(strata))[strata]
        trends = self._covariates.trends(strata)
        for cells, basis in trends[len(trends) > 1 :]:
            test.df -= np.bincount(strata[cells], (basis**2).sum(axis=1), len(test.df))
        n_terms = self._cells[2].shape[1]
        squares = np.einsum("l,plk->pk", self.shares, self._fit[:, n_terms:] ** 2)
        squares += (self._fit[:, :n_terms] ** 2).sum(axis=1)
        dispersion = padded(np.maximum(self.variance, 0)).reshape(-1, PANEL) / np.maximum(
            squares, 1e-300
        )

        def fill(panel: int) -> None:
            scores = self.counts[panel]
            _kernels.adjusted.make_scores(
                scores, *self._cells, self._fit[panel], dispersion[panel], usual_depth
            )
            for cells, basis in trends:
                _kernels.voom.remove_fit(scores[cells], basis, np.zeros((basis.shape[1], PANEL)))

        self._each_panel(fill)
        return self.counts


def dense_panels(sample: Sample, order: Array, workers: Workers) -> Array:
    """Return the counts of all cells, with genes in `order`; memory must hold three such."""
    shape = n_panels(len(order)), len(sample.cells), PANEL
    subject = f"adjusted sums over {shape[1]:,} cells and {len(order):,} genes"
    require_memory(12.0 * np.prod(shape), subject, "Ask for fewer genes, or use fewer cells.")
    panels = aligned(shape, np.float32)

    def scatter(cells: slice, block: Block, panel: int) -> None:
        _kernels.adjusted.scatter(*block.of(genes_of(panel)), panels[panel, cells])

    for reach, part in sample.parts(workers, "reading counts"):
        for cells, block in part.blocks(workers, "reading counts", order):
            places = slice(reach.start + cells.start, reach.start + cells.stop)
            workers.map(partial(scatter, places, block), range(len(panels)))
    return panels
