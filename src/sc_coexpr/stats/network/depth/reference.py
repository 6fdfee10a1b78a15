"""Reference genes: abundant genes that belong to no programme, and so witness a cell's true depth.

A sum of counts rises with every abundant programme, which then seems to lower all other genes. On
the scale of log expression, that moves every gene's loading on the programme by the same amount.
Most genes are in no programme, so they are those whose loadings lie at the centre of the crowd.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import chdtri

from ...._runtime.types import Array
from ..covariates import Covariates
from ..spectrum import leading_eigenvectors
from ..strata import Strata

N_CANDIDATES = 384
"""Ribosomal and mitochondrial genes, about a hundred, are then a clear minority."""
_MOST_CELLS = 2048
"""A programme too weak to show in this many cells moves no z by 1 in 100,000."""
_RUN = 16
"""Cells are drawn in runs of the design's order, so that small batches are not cut to one cell."""
_FEWEST_COUNTS = 10
"""A weighted sum of fewer counts tells which genes they were, and strata of it would correlate
those genes. So where a tenth of the cells have fewer, all reference genes weigh the same."""
_MOST_FACTORS = 12
"""Weaker programmes are left to the fit of the remaining error, pair by pair."""


class Reference(NamedTuple):
    """What the candidate genes say of the depth."""

    weights: Array
    """For each candidate, so that Σ weight · count has the depth as its mean; 0 for those that are
    no reference genes."""
    contradicts_depth: bool
    """Whether the counts show an error in the depth that was given."""


def drawn_cells(n_cells: int) -> Array:
    """Return the places in the design of the cells in which to look for reference genes."""
    runs, share = np.arange(n_cells) // _RUN, min(_MOST_CELLS / n_cells, 1)
    return np.flatnonzero(np.floor((runs + 1) * share) > np.floor(runs * share))


def find_reference(
    counts: Array, depth: Array, covariates: Covariates | None, *, is_row_sums: bool
) -> Reference:
    """Choose among candidate genes, whose `counts` are ``[cell, gene]`` in float32."""
    strata, mean = Strata(depth, covariates), counts.sum(axis=0, dtype=np.float64) / depth.sum()
    n_cells = max(float(strata.free.sum()), 1)
    expected = np.outer(depth.astype(np.float32), mean.astype(np.float32))
    values, sensitivity = _root_counts(counts, expected, strata)
    correlation = values.T @ values
    centrality = _centrality(correlation, sensitivity, n_cells, is_row_sums)
    # A count's weight is the inverse of its variance over its mean, which is at least 1.
    rest, damping = counts - expected, 1 / (1 + expected)
    variance = np.einsum("ig,ig,ig->g", rest, rest, damping)
    variance /= np.maximum(np.einsum("ig,ig->g", expected, damping), 1e-6)
    weights = centrality / np.maximum(variance, 1)
    if np.quantile(counts @ (weights > 0).astype(np.float32), 0.1) < _FEWEST_COUNTS:
        weights = (centrality > 0.5 * np.median(centrality)) * 1.0
    weights /= max(weights @ mean, 1e-300)
    return Reference(weights, _is_off(correlation, sensitivity * centrality, n_cells))


def _root_counts(counts: Array, expected: Array, strata: Strata) -> tuple[Array, Array]:
    """Return root counts, centred within strata and of unit length, and their sensitivity c.

    c is their change, in standard deviations, for a unit change of log depth. For any function f of
    a Poisson count x, that derivative of E f(x) is E x (f(x) − f(x − 1)).
    """
    scale, roots = 1 / np.sqrt(1 + expected), np.sqrt(counts + 1)
    slope = np.einsum("ig,ig->g", counts / (roots + np.sqrt(counts)), scale)
    values = strata.per_cell.basis.residuals(roots * scale)
    # No cell may count for more than two typical ones, or it would pass for a programme.
    squares = values * values
    sizes = squares @ (1 / np.maximum(squares.sum(axis=0), 1e-6))
    kept = np.sqrt(np.minimum(2 * np.median(sizes) / np.maximum(sizes, 1e-12), 1))
    length = np.sqrt(kept**2 @ squares)
    inverse = np.where(length > 1e-3, 1 / np.maximum(length, 1e-3), 0)
    values *= kept[:, None]
    values *= inverse
    return values, slope * inverse * np.sqrt(strata.free.sum()) / len(counts)


def _centrality(correlation: Array, sensitivity: Array, n_cells: float, is_row_sums: bool) -> Array:
    """Weigh each gene from 0 to 1, by how near its loadings are to the crowd's centre."""
    varies = sensitivity > 0
    values, vectors = leading_eigenvectors(correlation, sensitivity, _MOST_FACTORS)
    kept = values > (1 + np.sqrt(varies.sum() / n_cells)) ** 2
    if not (n_factors := int(kept.sum())):
        return varies * 1.0
    c = sensitivity[varies]
    loadings = (vectors[:, kept] * np.sqrt(values[kept]))[varies] / c[:, None]
    noise = 1 / (n_cells * c**2)
    half, cut = chdtri(n_factors, [0.5, 0.002])

    def distances(centre: Array | float) -> Array:
        return ((loadings - centre) ** 2).sum(axis=1)

    # Every gene has one vote, since the most precise ones, the ribosomal genes, are a programme.
    centre = np.median(loadings, axis=0)
    for _ in range(15):
        centre = np.average(loadings, 0, 1 / np.sqrt(distances(centre) + noise))
    # No real loading is exactly 0. The crowd starts as the nearest third of the genes, and grows
    # until its own spread, beyond the noise, takes in no more.
    spread = noise + max(np.quantile(distances(centre) / cut - noise, 1 / 3), 0) + 1e-9
    for _ in range(12):
        own = distances(centre)
        least = np.quantile(own / cut - noise, 1 / 3) + 1e-9
        spread = noise + max(
            np.median((own / half - noise)[own <= cut * spread + own.min()]), least, 0
        )
        spread += 4 * np.median(spread) / len(c)  # the centre has an error of its own
        weights = np.maximum(1 - (own / spread / cut) ** 2, 0) ** 2
        centre = np.average(loadings, 0, weights / np.maximum(spread, np.median(spread)) + 1e-12)
    # If a fifth of the genes that can tell are unrelated at the given depth, that depth is right
    # and the crowd is a programme. Half of unrelated genes lie within the median distance. Row sums
    # are no such witness: a programme that holds most counts is unrelated at them too.
    is_unrelated = (distances(0) < half * noise)[centre @ centre > cut * noise]
    if not is_row_sums and is_unrelated.sum() > max(0.1 * len(is_unrelated), 5):
        spread, weights = noise, np.maximum(1 - (distances(0) / noise / cut) ** 2, 0) ** 2
    centrality = np.zeros(len(varies))
    centrality[varies] = weights * np.sqrt(noise / spread)
    return centrality


def _is_off(correlation: Array, weights: Array, n_cells: float) -> bool:
    """Test whether genes correlate with the weighted sum of the others: a sign of wrong depth."""
    others = correlation - np.diag(correlation.diagonal())
    sums, squares = others @ weights, weights @ weights - weights**2
    if not (used := squares > 1e-12).any():
        return False
    each = n_cells * np.sum(sums[used] ** 2 / squares[used])
    together = n_cells * (weights @ sums) ** 2 / max(2 * weights**2 @ squares, 1e-300)
    return bool(together > chdtri(1, 0.005) or each > chdtri(used.sum(), 0.005))
