"""voom (Law et al. 2014, Genome Biol 15:R29): a moderated t-test on weighted log counts."""

from typing import Literal, TypeAlias, get_args

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import stdtr

from ... import _kernels
from ..._runtime.blas import one_blas_thread
from ..._runtime.types import Array, Matrix
from ..._runtime.workers import Workers
from ..network.moderation import moderate
from .log_fit import LogFit
from .table import Table, checked_samples
from .tmm import tmm_factors

Normalization: TypeAlias = Literal["tmm", "total"]


def with_intercept(design: Array, effects: Array) -> tuple[Array, Array]:
    """Return a design X and effects B with the same X B, in which X's last column is a contrast.

    A test of that column needs the others to carry each gene's baseline. If they cannot, a column
    of ones is put first. If they can only with the last one, as with a flag for each group, it
    replaces the first column that is needed for that, which becomes the reference.
    """
    ones = np.ones(len(design))

    def weights_of_ones(columns: Array) -> Array | None:
        scale = np.maximum(np.abs(columns).max(axis=0), 1e-300)
        weights = np.linalg.lstsq(columns / scale, ones)[0]
        is_exact = np.allclose(columns / scale @ weights, ones, rtol=0, atol=1e-6)
        return np.where(np.abs(weights) > 1e-9, weights / scale, 0) if is_exact else None

    if not np.ptp(design[:, -1]) or weights_of_ones(design[:, :-1]) is not None:
        return design, effects
    if (weights := weights_of_ones(design)) is None or not weights[:-1].any():
        return np.c_[ones, design], np.c_[np.zeros(len(effects)), effects]
    reference = np.flatnonzero(weights)[0]
    baseline = effects[:, reference] / weights[reference]
    contrasts = np.delete(effects - np.outer(baseline, weights), reference, axis=1)
    return np.c_[ones, np.delete(design, reference, axis=1)], np.c_[baseline, contrasts]


def _trend(log_count: Array, root_sd: Array) -> tuple[Array, Array]:
    """Return the knots and values of the lowess curve of √sd on mean log count."""
    from statsmodels.nonparametric.smoothers_lowess import lowess

    knots, place, sizes = np.unique(log_count.round(12), return_inverse=True, return_counts=True)
    if 2 * sizes.max() >= len(place):
        # The window then has no width at that count, where the curve is just the mean.
        crowded = place == sizes.argmax()
        root_sd = np.where(crowded, root_sd[crowded].mean(), root_sd)
    if len(knots) > 2:
        with np.errstate(all="ignore"):
            smooth = lowess(
                root_sd, knots[place], 0.5, 3, 0.01 * np.ptp(knots), return_sorted=False
            )
        root_sd = np.where(np.isfinite(smooth), smooth, root_sd)
    trend = np.bincount(place, root_sd) / sizes
    # Most points lie on straight stretches between the few where lowess fits a line.
    slopes = np.diff(trend) / np.diff(knots)
    corners = np.ones(len(knots), bool)
    corners[1:-1] = np.abs(np.diff(slopes)) > 1e-9
    return knots[corners], trend[corners]


@one_blas_thread()
def voom(counts: Table, design: Array, normalization: Normalization, workers: Workers) -> Array:
    """Return log2 fold changes, t and p for the last column. No sample may be empty.

    y = log2((count + 0.5) / (size + 1)) is fitted by least squares. The trend of √sd on mean log
    count, read at each fitted log count, gives weights for a second fit.
    """
    df = len(design) - design.shape[1]
    size = counts.totals * (tmm_factors(counts, workers) if normalization == "tmm" else 1)
    log_size, (basis, triangle) = np.log2(size + 1), np.linalg.qr(design)
    # Log counts per million, as the method has it: the unit matters to a design with no intercept.
    log_size -= np.log2(1e6)
    fit, seen = LogFit(counts, basis, log_size, workers), counts.seen
    knots, trend = _trend(fit.log_count[seen], (fit.residual[seen] / df) ** 0.25)
    # The curve can dip to 0 where counts are constant.
    trend = np.where(np.abs(trend) > 1e-6, trend, 1e-6)

    def weigh(fitted: Array) -> Array:
        _kernels.de.weigh_by_trend(fitted.reshape(-1), knots, trend)
        return fitted

    last, information, residual = fit.weighted(weigh)
    variance, total_df = moderate(residual / df, df)
    log2fc = np.where(seen, last / triangle[-1, -1], 0)
    t = log2fc * abs(triangle[-1, -1]) * np.sqrt(information / np.maximum(variance, 1e-12))
    return np.array([log2fc, t, 2 * stdtr(total_df, -np.abs(t))])


def voom_test(
    counts: Matrix,
    design: ArrayLike,
    *,
    normalization: Normalization = "tmm",
    n_jobs: int | None = None,
) -> pd.DataFrame:
    """Test each gene for the effect of a design's last column, as limma's voom and eBayes do.

    Parameters
    ----------
    counts
        Samples by genes: dense, sparse or a DataFrame. Samples with no counts are left out.
    design
        Samples by terms, of full rank, with its intercept: for two groups, a column of ones and a
        column of 0 and 1. Its rows are in the order of the samples.
    normalization
        The library size: the total count, or that times edgeR's TMM factor.
    n_jobs
        Threads; by default, all the cores that the process may use.

    Returns
    -------
    `log2fc`, `t` and `pvalue`, a row for each gene. A gene that is all zero gets 0, 0 and 1.

    Examples
    --------
    >>> import numpy as np
    >>> import sc_coexpr as scx
    >>> counts = np.random.default_rng(0).poisson(50, (6, 100))
    >>> counts[3:, 7] *= 4
    >>> design = np.c_[np.ones(6), [0, 0, 0, 1, 1, 1]]
    >>> int(scx.stats.voom_test(counts, design)["pvalue"].idxmin())
    7
    """
    if normalization not in get_args(Normalization):
        raise ValueError(f"normalization must be 'tmm' or 'total', not {normalization!r}.")
    table, terms = checked_samples(counts, design)
    with Workers(n_jobs) as workers:
        result = voom(table, terms, normalization, workers)
    genes = counts.columns if isinstance(counts, pd.DataFrame) else None
    return pd.DataFrame(result.T, index=genes, columns=["log2fc", "t", "pvalue"])
