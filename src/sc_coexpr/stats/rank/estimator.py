"""The rank estimator: Kendall's tau among cells of like depth, through the F_TT bridge."""

import numpy as np
from scipy.special import ndtri

from ..._counts.cells import Cells
from ..._kernels import WINDOW
from ..._pairs.neighbours import compare_neighbours, count_histograms
from ..._pairs.tiles import Layout, LowRank, Pairs
from ..._runtime.types import Array
from ..._runtime.workers import Workers
from ..network.depth.error import DepthError
from ..network.design import Design
from ..network.estimator import Estimator, Recipe
from ..network.finish import Estimates, Options, PairStatistics
from ..network.genes import GeneFit
from ..network.permutation import PermutationTest
from .bridge import curvature_factor, slope_factor, thresholds
from .bridge_inverse import BridgeSolver
from .kendall import variance_factor
from .original import rank_original
from .scale import rank_scale

PRIOR_SD = 0.5
"""The widest normal prior that keeps 95% of its mass among possible correlations."""


def _bin_scores(tally: Array) -> Array:
    """Score each bin by its mid-rank p, as (Φ⁻¹(p) − log(1 − p)) / 2, measured from bin 0.

    The second term tells a rare count of 5 from a count of 1, which a plain sign cannot.
    """
    used = tally > 0
    p = (tally.cumsum(axis=1)[used] - tally[used] / 2) / tally[0].sum()
    scores = np.zeros(tally.shape, np.float32)
    scores[used] = (ndtri(p) - np.log1p(-p)) / 2
    return scores - scores[:, :1]


def _score_autocorrelation() -> Array:
    """Return the correlation, by lag from 1, of sums of differences from one's neighbours."""
    stencil = np.full(2 * WINDOW + 1, -1.0)
    stencil[WINDOW] = 2 * WINDOW
    covariance = np.convolve(stencil, stencil)[2 * WINDOW :]
    return covariance[1:] / covariance[0]


def rank(
    cells: Cells, design: Design, fit: GeneFit, layout: Layout, options: Options, workers: Workers
) -> PairStatistics:
    """Estimate and test the latent correlation of every pair of genes.

    τ is the mean sign product over pairs of neighbours in depth. With G = F / F′(0), the estimate
    solves G(r) + k r = τ / F′(0) + G″(0) V / (2 (1 + k)²), where V is the variance of τ / F′(0)
    under independence and k = V / `PRIOR_SD`². The term in k makes it the posterior mode under a
    normal prior; the last term cancels the bias that the bend of F gives that mode.
    """
    n_cells, tally = cells.n_cells, count_histograms(cells, workers)
    order, strata = layout.order, design.strata
    sums = compare_neighbours(
        cells,
        layout,
        _bin_scores(tally),
        strata.per_cell,
        strata.usable,
        workers,
        block_only=not options.keeps_plain,
    )

    first, stop = (
        np.searchsorted(strata.batches, strata.batches, side) for side in ("left", "right")
    )
    degree = np.minimum(np.arange(n_cells) - first, WINDOW) + np.minimum(
        stop - 1 - np.arange(n_cells), WINDOW
    )
    totals = sums.signs
    # By stratum, because two rare genes are both seen mostly in the deep cells.
    factor = np.concatenate(
        [
            variance_factor(degree[strata.labels == stratum], untied / 2, squares)
            for stratum, (untied, squares) in enumerate(totals)
        ]
    )
    delta = thresholds(n_cells - tally[order, 0], n_cells)
    # A pair's product of `scale` turns concordant minus discordant into τ / F′(0).
    scale = 1 / (np.sqrt(max(degree.sum() / 2, 1)) * slope_factor(delta))
    factor = np.maximum(factor, 0) * scale**2
    bent = factor * curvature_factor(delta) / slope_factor(delta)
    ridges, biases = LowRank(factor, factor / PRIOR_SD**2), LowRank(bent, bent)
    scale = scale.astype(np.float32)
    solve, own = BridgeSolver(), rank_scale((factor**2).sum(axis=0), n_cells)
    undefined = totals[:, 0].sum(axis=0) == 0

    def estimates(fit: GeneFit, error: DepthError) -> Estimates:
        # The depth's error moves τ by as many standard errors as it moves the test's t.
        moved = error.sensitivity / np.sqrt(own.reliability * np.sqrt(n_cells)) * ~undefined
        shift = LowRank(*error.times(moved))
        # It also adds to each gene's variance, which dilutes the correlation.
        restored = np.clip(1 - 2 * error.offset * moved**2, 0.5, 2).astype(np.float32) ** -0.5

        def plain(pairs: Pairs) -> Array:
            ridge = ridges[pairs]
            target = (sums.concordance[pairs] * pairs.outer(scale) - shift[pairs]) * pairs.outer(
                restored
            )
            target += biases[pairs] / (1 + ridge) ** 2
            return solve(target, ridge, *pairs.ends(delta))

        return Estimates(plain, undefined, lambda: own)

    products = sums.products.__getitem__
    test = PermutationTest(strata, products, sums.powers, _score_autocorrelation())
    return PairStatistics({"z": sums.products, "plain": sums.concordance}, test, estimates)


RANK = Estimator(
    "rank",
    "Latent rank correlation",
    "true_copula",
    {
        "calibrated": Recipe(rank, covariates="categorical", compares_neighbours=True),
        "original": Recipe(
            rank_original, covariates="none", keeps_empty_cells=True, bytes_per_nonzero=36
        ),
    },
)
