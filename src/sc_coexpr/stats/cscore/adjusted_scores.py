"""The calibrated test of CS-CORE with covariates.

Its scores come from an unweighted fit with a mean for each batch: in the estimate's own model a
rare gene's M can be near 0, which gives a few cells all the weight.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from ... import _kernels
from ..._kernels import PANEL
from ..._pairs.dense import DenseCells
from ..._pairs.matrix import Layout, PairMatrix, Tile, aligned
from ..._runtime.types import Array
from ..._runtime.workers import Workers
from ..network.adjusted_fit import AdjustedFit, by_panel
from ..network.covariates import Covariates
from ..network.permutation import ScorePowers, ScoreTest


def _scores(model: tuple[Array, Array], counts: Array, workers: Workers, *per_cell: Array) -> Array:
    (depth, batches, terms, usual_depth), scores = per_cell, aligned(counts.shape, np.float32)

    def fill(p: int) -> None:
        fit, dispersion = model[0][p], model[1][p]
        _kernels.adjusted.make_scores(
            counts[p], depth, batches, terms, fit, dispersion, usual_depth, scores[p]
        )

    workers.map(fill, range(len(counts)))
    return scores


def _projections(
    model: tuple[Array, Array],
    n_batches: int,
    counts: Array,
    workers: Workers,
    basis: Array,
    *per_cell: Array,
) -> tuple[Array]:
    scores = _scores(model, counts, workers, *per_cell)
    sums = np.zeros((len(counts), n_batches, basis.shape[1], PANEL))
    workers.map(
        lambda p: _kernels.adjusted.project(scores[p], per_cell[1], basis, sums[p], False),
        range(len(counts)),
    )
    return (sums,)


class _Sums:
    """The products and powers of one part's scores, less their `trends`."""

    def __init__(
        self,
        model: tuple[Array, Array],
        trends: Array,
        layout: Layout,
        usable: Array,
        counts: Array,
        workers: Workers,
        strata: Array,
        trend: Array,
        basis: Array,
        *per_cell: Array,
    ) -> None:
        scores, panels = _scores(model, counts, workers, *per_cell), range(len(counts))
        self.products, self.powers = PairMatrix(layout), ScorePowers(len(layout.order), usable)

        def detrend(p: int) -> None:
            _kernels.adjusted.project(scores[p], per_cell[1], basis, trends[p], True)
            self.powers.add(strata, trend, scores, p)

        workers.map(detrend, panels)
        self.products.add_tiles(scores, workers)

    @property
    def arrays(self) -> list[Array]:
        """What adds up over cells."""
        return [self.products.values, self.powers.sums]


def adjusted_test(
    cells: DenseCells, covariates: Covariates, layout: Layout
) -> tuple[PairMatrix, Callable[[Array, Tile], Array]]:
    """Return the products of the scores, and the function that turns a tile of them into z."""
    fit = AdjustedFit(cells, covariates.by_batch())
    test = ScoreTest(cells.depth, cells.n_genes, covariates.batches)
    coefficients = fit.steady_coefficients()
    n_terms = len(coefficients) - len(fit.shares)
    mean_square = np.einsum("c,cg->g", np.r_[np.ones(n_terms), fit.shares], coefficients**2)
    model = (
        by_panel(coefficients),
        by_panel(np.maximum(fit.variance, 0) / np.maximum(mean_square, 1e-300)),
    )
    usual_depth = (np.bincount(test.strata, cells.depth) / np.bincount(test.strata))[test.strata]
    per_cell = *fit.per_cell, usual_depth

    # The trend of all cells goes first; each batch's own is fitted to what that leaves.
    common, own = covariates.trends(test.strata)
    basis, n_common = np.hstack([common, own]), common.shape[1]
    test.df -= np.bincount(test.strata, ((own if own.size else common) ** 2).sum(axis=1))
    trends = np.zeros((len(model[0]), len(fit.shares), basis.shape[1], PANEL))
    if basis.size:
        (trends,) = cells.add_up(
            partial(_projections, model, len(fit.shares)), "fitting trends", basis, *per_cell
        )
        trends[:, :, :n_common] = trends[:, :, :n_common].sum(axis=1, keepdims=True)
        for batch, (first, stop) in enumerate(
            zip(fit.sizes.cumsum() - fit.sizes, fit.sizes.cumsum(), strict=True)
        ):
            overlap = np.einsum("ia,ib->ab", own[first:stop], common[first:stop])
            trends[:, batch, n_common:] -= np.einsum(
                "ab,pbk->pak", overlap, trends[:, batch, :n_common]
            )
    add = partial(_Sums, model, trends, layout, test.usable)
    total = cells.add_up(add, "testing pairs", test.strata, test.trend, basis, *per_cell)
    return total.products, test.finisher(total.powers)
