"""A score test of two groups' mean counts, whose variance comes from the data.

For a count x with the null mean M = size · μ, the negative-binomial score is
u = (x − M) / (1 + φ M), and its information is w = M / (1 + φ M). With the group flag a centred by
the weights w, the statistic is

    t = Σ a u / sqrt(σ² Σ a² w),    σ² = Σ (u less its group's fit)² / Σ w · n / (n − 2).

u has a mean of 0 at any depth and for any φ, and σ² measures the noise that is there. So a wrong
model costs power, and no false discoveries. σ² is moderated across genes (Smyth 2004).
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import stdtr

from ... import _kernels
from ..._counts.sums import add_up
from ..._pairs.depth_nodes import DepthNodes
from ..._runtime.types import Array, Matrix
from ..._runtime.workers import Workers, spans
from ..network.moderation import moderate
from .table import Table, checked_samples

_MOST_EXACT = 200
"""In a larger group, a few sizes stand in for all in the sums that do not depend on counts."""
_NODE_WIDTH = 0.25
"""They are then right to 1e-10, as they must be: variances are their differences."""
_PRIOR_COUNTS = 20
"""A gene's own φ outweighs the typical one from this total count. It only sets the weights."""
_CUTS = (8, 4, 3, 3, 3, 3, 3, 3)
"""The biweight's reach in each round. Three deviations keep nearly all null genes."""
_LEAST_GENES = 20
"""Among fewer genes, neither a trend nor a majority without effects can be relied on."""


class _Scores(NamedTuple):
    """Sums over the samples, for each gene."""

    total: Array
    """Σ a u."""
    information: Array
    """Σ a² w."""
    scale: Array
    """σ²."""
    skew: Array
    """The skewness of Σ a u, if the labels are permuted."""
    log2fc: Array


def _dispersion(counts: Table, size: Array) -> Array:
    """Return φ by moments, for sizes whose mean is 1."""
    total = counts.gene_totals
    mean, squares = np.maximum(total, 0.5) / len(size), counts.weighted_squares(1 / size)
    own = np.maximum((squares - total * (mean + 1)) / (len(size) * mean**2), 0)
    typical = np.median(own[total >= np.median(total[total > 0])])
    return (total * own + _PRIOR_COUNTS * typical) / (total + _PRIOR_COUNTS)


def _sizes(counts: Table) -> Array:
    """Return each sample's total, in which a gene counts for as much as it says about size."""
    mean = counts.gene_totals / counts.shape[0]
    size = counts.weighted_totals(
        1 / (1 + mean * _dispersion(counts, counts.totals / counts.totals.mean()))
    )
    return size / size.mean()


def _powers(counts: Table, size: Array, damping: Array, samples: Array, workers: Workers) -> Array:
    """Return the sums over `samples` of w, w², w³ and what `add_damped_powers` lists, by gene."""
    genes = np.arange(len(damping))

    def of_nonzeros(run: Array) -> Array:
        sums = np.zeros((len(genes), 6))
        _kernels.de.add_damped_powers(*counts.rows(run, genes), size, damping, sums)
        return sums

    sizes, shares = size[samples], np.ones(len(samples))
    if len(samples) > _MOST_EXACT:
        nodes = DepthNodes(sizes, width=_NODE_WIDTH)
        sizes, shares = nodes.depth, nodes.sizes

    def of_sizes(run: slice) -> Array:
        w = sizes[:, None] / (1 + sizes[:, None] * damping[run])
        return np.array([np.einsum("i,ig->g", shares, each) for each in (w, w * w, w * w * w)])

    of_w = np.hstack(workers.map(of_sizes, spans(len(genes), 256)))
    of_u = add_up(workers.stream(of_nonzeros, counts.runs(samples), "scoring genes"))
    return np.vstack([of_w, of_u.T])


def _scores(
    counts: Table, size: Array, dispersion: Array, in_second: Array, workers: Workers
) -> Array:
    """Return the fields of `_Scores`, in one pass over the non-zeros.

    Below, u is the count and w the size, each over 1 + φ M. A score is then u − μ w.
    """
    n, damping = len(size), dispersion * counts.gene_totals / len(size)
    groups = np.flatnonzero(~in_second), np.flatnonzero(in_second)
    sums = np.stack([_powers(counts, size, damping, own, workers) for own in groups], axis=1)
    expected, ww, www, seen, uu, uw, uuu, uuw, uww = sums
    mean = seen.sum(axis=0) / expected.sum(axis=0)
    share = expected[1] / expected.sum(axis=0)
    squares, within = (
        np.maximum(uu - m * (2 * uw - m * ww), 0).sum(axis=0) for m in (mean, seen / expected)
    )
    cubes = np.sum(uuu - mean * (3 * uuw - mean * (3 * uww - mean * www)), axis=0)
    all_information = mean * expected.sum(axis=0)
    a = in_second - in_second.mean()
    third = np.sum(a**3) * cubes * n / ((n - 1) * (n - 2))
    # Half a count, shared between the groups, keeps the ratio finite.
    levels = seen / expected + 0.5 / np.maximum(1 + dispersion * mean, 1) / expected.sum(axis=0)
    with np.errstate(invalid="ignore", divide="ignore"):
        scale = within / all_information * n / (n - 2)
        skew = np.where(squares > 0, third / (a @ a * squares / (n - 1)) ** 1.5, 0)
    total, information = seen[1] - mean * expected[1], all_information * share * (1 - share)
    return np.array([total, information, scale, skew, np.log2(levels[1] / levels[0])])


def _moderated(scale: Array, mean: Array, dispersion: Array, df: int) -> tuple[Array, float]:
    """Moderate σ² (1 + φ μ), the variance over Poisson's, about a cubic trend in log μ."""
    if len(scale) < _LEAST_GENES:
        return scale, df
    over_poisson, place = scale * (1 + dispersion * mean), np.log(mean)
    terms = np.vander(place - place.mean(), 4)
    floored = np.maximum(over_poisson, 1e-3 * (np.median(over_poisson) or 1))
    trend = np.exp(terms @ np.linalg.lstsq(terms, np.log(floored))[0])
    posterior, total_df = moderate(floored / trend, df)
    return posterior * trend / (1 + dispersion * mean), total_df


def _common_shift(t: Array, precision: Array) -> float:
    """Return the log fold change that most genes share, which is an error of the sizes.

    A change b gives a gene the t of b · `precision`. The fit is Tukey's biweight.
    """
    shift = 0.0
    for cut in _CUTS if len(t) >= _LEAST_GENES else ():
        weights = np.maximum(1 - ((t - shift * precision) / cut) ** 2, 0) ** 2 * precision
        shift = np.sum(weights * t) / np.sum(weights * precision) if weights.any() else shift
    return shift


def score(counts: Table, in_second: Array, workers: Workers) -> Array:
    """Return log2 fold changes, t and p. No sample may be empty, nor either group."""
    (n_samples, n_genes), seen, size = counts.shape, counts.seen, _sizes(counts)
    dispersion = _dispersion(counts, size)
    sums = _Scores(*_scores(counts, size, dispersion, in_second, workers)[:, seen])
    mean = counts.gene_totals[seen] / n_samples
    scale, df = _moderated(sums.scale, mean, dispersion[seen], n_samples - 2)
    sd = np.sqrt(np.maximum(scale, 1e-12) * sums.information)
    shift = _common_shift(sums.total / sd, sums.information / sd)
    t = (sums.total - shift * sums.information) / sd
    # Unequal groups skew the sum. Its long tail is Wilson and Hilferty's, as in the test of pairs.
    skew = np.maximum(np.sign(t) * sums.skew, 1e-6)
    bent = 6 * (np.cbrt(1 + skew * np.abs(t) / 2) - 1) / skew + skew / 6
    t = np.sign(t) * np.minimum(np.abs(t), bent)
    result = np.repeat([[0.0], [0.0], [1.0]], n_genes, axis=1)
    result[:, seen] = sums.log2fc - shift / np.log(2), t, 2 * stdtr(df, -np.abs(t))
    return result


def score_test(counts: Matrix, design: ArrayLike, *, n_jobs: int | None = None) -> pd.DataFrame:
    """Test each gene for a difference between two groups, in a way that suits sparse counts.

    It is a negative-binomial score test whose variance comes from the data. It holds its false
    discovery rate where :func:`voom_test` does not. Like that, it takes each row for an independent
    sample: to compare donors, add up their cells first.

    Parameters
    ----------
    counts
        Samples by genes: dense, sparse or a DataFrame. Samples with no counts are left out.
    design
        A column of ones, and a column of 0 and 1 for the groups.
    n_jobs
        Threads; by default, all the cores that the process may use.

    Returns
    -------
    `log2fc`, `t` and `pvalue`, a row for each gene. A gene that is all zero gets 0, 0 and 1.

    Examples
    --------
    >>> import numpy as np
    >>> import sc_coexpr as scx
    >>> counts = np.random.default_rng(0).poisson(0.3, (400, 100))
    >>> counts[200:, 7] *= 3
    >>> design = np.c_[np.ones(400), np.arange(400) >= 200]
    >>> int(scx.stats.score_test(counts, design)["pvalue"].idxmin())
    7
    """
    table, terms = checked_samples(counts, design)
    if terms.shape[1] != 2 or np.ptp(terms[:, 0]) or len(np.unique(terms[:, 1])) != 2:
        raise ValueError(
            "The score test compares two groups, so design must be a column of ones and a column "
            "of 0 and 1. For other designs, use voom_test."
        )
    with Workers(n_jobs) as workers:
        result = score(table, terms[:, 1] == terms[:, 1].max(), workers)
    genes = counts.columns if isinstance(counts, pd.DataFrame) else None
    return pd.DataFrame(result.T, index=genes, columns=["log2fc", "t", "pvalue"])
