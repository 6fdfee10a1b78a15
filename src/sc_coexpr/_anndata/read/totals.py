"""Signs that genes were cut from an object, and checks on the totals that it has stored."""

import numpy as np
import pandas as pd
from anndata import AnnData

from ..._runtime.types import Array
from ..._runtime.workers import Workers
from ..lazy import raw_of
from ..store.recorded import recorded_columns, sums_of
from .counts import Counts, as_counts
from .genes import gene_flags

FEW_GENES = 5000
_WELL_ABOVE = 1.1
_DEEPEST_DROPPED = 6
"""Cells that were filtered out since QC may have held this many times their share of the counts."""


def as_numbers(column: pd.Series) -> Array:
    """Return a column as floats, with NaN for whatever is no number."""
    return pd.to_numeric(column, errors="coerce").to_numpy(np.float64, na_value=np.nan)


def well_above(total: Array, row_sums: Array) -> bool:
    """Tell whether a total is a tenth above the row sums."""
    known = np.isfinite(total)
    return bool(total[known].sum() > _WELL_ABOVE * row_sums[known].sum())


def includes_other_features(total: Array, counts: Counts) -> bool:
    """Tell whether a total counts antibodies and the like, as scanpy's QC does.

    It does if it has room for them, and follows the genes' sums more closely without them.
    """
    genes, others = counts.row_sums, counts.other_sums
    if not (others.any() and genes.any() and np.all(total >= (genes + others) * (1 - 1e-6))):
        return False
    with_them, without = (
        np.log(np.maximum(each, 1)[genes > 0] / genes[genes > 0]).std()
        for each in (total, total - others)
    )
    return bool(without < with_them)


def over_genes(totals: dict[str, Array], counts: Counts) -> dict[str, Array]:
    """Return the totals, with the features that are not genes taken off those that include them."""
    return {
        name: total - counts.other_sums if includes_other_features(total, counts) else total
        for name, total in totals.items()
    }


def evidence_of_cut(adata: AnnData, counts: Counts, totals: dict[str, Array]) -> str | None:
    """Say what shows that genes were cut, if anything does."""
    var, n_genes = adata.var, counts.is_gene.sum()
    if "highly_variable" in var and var["highly_variable"][counts.is_gene].isin([True]).all():
        return "all of them are highly_variable"
    wider = adata.raw is not None and adata.raw.n_vars > adata.n_vars
    if wider and (n_raw := gene_flags(raw_of(adata).var).sum()) > n_genes:
        return f".raw has {n_raw:,}, against {n_genes:,}"
    if n_genes <= FEW_GENES:
        for name, total in totals.items():
            if well_above(total, counts.row_sums) and not _capped(total, counts.row_sums):
                return f"there are {n_genes:,}, and obs[{name!r}] is well above their sums"
    return None


def _capped(total: Array, row_sums: Array) -> bool:
    """Tell whether the sums are the total cut off at one level, as downsampling leaves them."""
    at_top = row_sums == row_sums.max()
    return bool(at_top.sum() >= 3 and np.all(total[~at_top] <= _WELL_ABOVE * row_sums.max()))


def fault_of(
    adata: AnnData, name: str, total: Array, counts: Counts, workers: Workers
) -> str | None:
    """Say why a stored total cannot be the depth of these counts."""
    if not np.isfinite(total).all():
        return "has missing values"
    outdated = "does not follow these counts, as if they were downsampled since"
    if name in recorded_columns(adata):
        return outdated
    if name == "seq_depth":  # of simulations that were joined: a true depth, and no sum of counts
        return outdated if is_outdated(adata, total, counts, workers) else None
    if np.any(total != np.floor(total)):
        return "is not whole-numbered, so it was computed on normalised data"
    if total.std() < 0.01 * total.mean():
        return "is nearly constant, as it is after normalising"
    # A total that was saved in float32 can be a little under the true sum.
    if np.any(total < counts.row_sums * (1 - 1e-6)) or not np.any(total > counts.row_sums):
        return "is not above the row sums"
    if is_outdated(adata, total, counts, workers):
        return outdated
    return None


def is_outdated(adata: AnnData, total: Array, counts: Counts, workers: Workers) -> bool:
    """Tell whether the counts show signs of downsampling since `total` was stored."""
    row_sums = counts.row_sums
    # scanpy's QC also stores each gene's total and mean, whose ratio is the number of cells then.
    if {"total_counts", "mean_counts"} <= set(adata.var):
        then, mean = as_numbers(adata.var["total_counts"]), as_numbers(adata.var["mean_counts"])
        if then.sum() > 0 and np.all(then % 1 == 0):
            dropped = 1 - adata.n_obs * mean.sum() / then.sum()
            # The median gene, because a few dropped cells can hold most of some markers' counts.
            common = then >= np.median(then[then > 0])
            lost = 1 - np.median(sums_of(counts, workers).columns[common] / then[common])
            if lost > 0.01 + _DEEPEST_DROPPED * dropped:
                return True
            if abs(dropped) * adata.n_obs < 0.5:
                return False
    # Downsampling caps the deeper cells, whose sums then stop growing with the total. A handful of
    # marker genes can do that by biology.
    deep = (total > np.median(total)) & (row_sums > 0)
    if adata.n_vars < 100 or deep.sum() < 20:
        return False
    x, y = np.log(total[deep]), np.log(row_sums[deep])
    x, y = x - x.mean(), y - y.mean()
    spread = max(np.sum(x * x), 1e-12)
    slope = np.sum(x * y) / spread
    error = np.sqrt(np.sum((x * (y - slope * x)) ** 2)) / spread
    return bool(slope + 3 * error < 0.5 and spread > 1e-6)


def uncut_counts(adata: AnnData, counts: Counts, workers: Workers) -> Counts | None:
    """Return the counts in `.raw`, if it holds these counts and more genes."""
    if adata.raw is None or adata.raw.n_vars <= adata.n_vars:
        return None
    if not (whole := as_counts(adata.raw.X, gene_flags(raw_of(adata).var), workers)):
        return None
    # Sums with uneven weights tell whether two columns agree, cell by cell.
    cells = np.arange(adata.n_obs)
    weights = 1.0 + cells * 7919 % 1009
    here, there = (each.by_gene(workers, weights)[0] for each in (counts, whole))
    return whole if np.isin(here, there).all() else None
