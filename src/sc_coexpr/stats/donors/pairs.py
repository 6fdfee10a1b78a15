"""The test of each pair of genes for a change in its correlation, over donors."""

from functools import partial

import numpy as np

from ..._pairs.pair_matrix import PairMatrix
from ..._pairs.samples import SampleCells
from ..._pairs.tiles import Layout, LowRank, Tile
from ..._runtime.blas import one_blas_thread
from ..._runtime.types import Array
from ..network.moderation import variance_prior
from .contrast import Comparison, Contrast
from .moments import Scoring, Totals, fit_moments

HALF_WEIGHT_CELLS = 200
"""With so many cells, a correlation's error of about 0.1 is as large as donors' differences."""
_STRENGTHS = np.array([2, 3, 4, 6, 9, 14], np.float32) / 2
"""The bounds of the classes of pairs, in standard errors of a change: stronger ones vary more."""
_MOST_PRIOR_DF = 12
"""However alike most pairs' variances are, a few real ones differ, so the prior is never sure."""
_FEWEST_PAIRS = 30
"""Fewer do not show the spread of their variances."""
_LEAST_RATIO = np.float32(1e-5)
"""A variance of 0 has no logarithm."""


def _priors(moments: Array, df: float) -> tuple[Array, Array]:
    """Return each class's prior scale and degrees of freedom, from its count, Σ log and Σ log²."""
    # A class of few pairs joins the weaker ones.
    for k in range(1, len(moments)):
        if moments[k, 0] < _FEWEST_PAIRS:
            moments[k] += moments[k - 1]
    priors = [
        variance_prior(total / n, (squares - total**2 / n) / (n - 1), df)
        if n >= _FEWEST_PAIRS
        else (1.0, 0.0)
        for n, total, squares in moments
    ]
    scale, prior_df = np.array(priors, np.float32).T
    return scale, np.minimum(prior_df, _MOST_PRIOR_DF)


def _moderated_z(change: Array, ratio: Array, df: float, scale: Array, prior_df: Array) -> Array:
    """Return z for changes in units of the cells' noise, whose variance was seen to be `ratio`.

    Moderation raises a small variance but never lowers a large one, since real pairs differ in how
    much their donors vary. t becomes z by Wallace's (1959) approximation.
    """
    total_df = prior_df + np.float32(df)
    ratio = np.maximum(ratio, (np.float32(df) * ratio + prior_df * scale) / total_df)
    size = np.sqrt(total_df * np.log1p(change**2 / (ratio * total_df)))
    return np.copysign(size * (8 * total_df + 1) / (8 * total_df + 3), change)


@one_blas_thread()
def pair_changes(
    cells: SampleCells, comparison: Comparison, reference: Array, tested: Array
) -> tuple[Array, Array]:
    """Return z for the pairs of `tested` genes, and which are off, as ``[side, gene]``.

    `reference` flags the genes that witness the depth. The variance between donors is taken
    relative to what their cells alone would cause, and pairs of like strength share a prior for
    that ratio.
    """
    contrast = Contrast(comparison, HALF_WEIGHT_CELLS)
    scoring = Scoring.of(Totals.of(cells), comparison.sides)
    moments = fit_moments(cells, scoring, reference)
    pooled = moments.pooled(contrast.weights)
    scale = pooled.inverse_sd * tested
    # A pair's denominator is the mean of its genes' relative variances.
    halves = ((1 + (moments.variance - pooled.variance) * scale**2) / 2).astype(np.float32)
    spread = moments.total * scale**2 * (contrast.slope / np.sqrt(moments.sizes - 1))[:, None]
    noise, is_used = LowRank(spread, spread), scale > 0
    layout = Layout(np.arange(cells.n_genes))
    z, ratios, classes = PairMatrix(layout), PairMatrix(layout), PairMatrix(layout, np.int8)

    def compare(tile: Tile, covariances: Array) -> None:
        denominators = halves[:, tile.rows, None] + halves[:, None, tile.columns]
        change, r = contrast.change_of_ratio(
            *(each.reshape(len(each), -1) for each in (covariances, denominators))
        )
        inverse = (noise[tile].ravel() + np.float32(1e-12)) ** -0.5
        strength = np.abs(r) * inverse
        z.values[tile] = (change.estimate * inverse).reshape(tile.shape) * tile.outer(is_used)
        ratios.values[tile] = np.fmax(change.variance * inverse**2, _LEAST_RATIO).reshape(
            tile.shape
        )
        kinds = sum((strength > bound).view(np.int8) for bound in _STRENGTHS)
        classes.values[tile] = np.reshape(kinds, tile.shape)

    def tally(tile: Tile) -> Array:
        used = tile.outer(is_used) & (np.tri(*tile.shape, -1, bool) if tile.on_diagonal else True)
        kinds, logs = classes[tile][used], np.log(ratios[tile][used])
        return np.array([np.bincount(kinds, w, len(_STRENGTHS) + 1) for w in (None, logs, logs**2)])

    def finish(tile: Tile) -> None:
        kinds, ratio = classes[tile], np.maximum(ratios[tile], _LEAST_RATIO)
        z.write(tile, _moderated_z(z[tile], ratio, contrast.df, *priors[:, kinds]), diagonal=0)

    cells.over_pairs(partial(moments.factors, scale=scale), compare)
    tallies = cells.workers.map(tally, layout.tiles())
    priors = np.array(_priors(np.sum(tallies, axis=0).T, contrast.df))
    cells.workers.map(finish, layout.tiles(), "finishing pairs")
    return z.result(cells.workers, tested), scoring.is_off[:, tested]
