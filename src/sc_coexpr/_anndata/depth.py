"""Each cell's total over all genes, for the very counts in use.

A wrong depth is the easiest way to a false network, so a doubtful one is an error.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import ArrayLike

from ..stats._types import Array
from ..stats._workers import Workers
from . import logger
from .counts import Counts, as_counts
from .names import along, require
from .recorded import matching_columns, recorded_columns
from .sample import mean_shares

_STORED_TOTALS = ("total_counts", "n_counts", "nCount_RNA", "seq_depth", "null_depth")
_DOMINANT = 10
_FEW_GENES = 5000
_WELL_ABOVE = 1.1
_DEEPEST_DROPPED = 6
"""Cells that were filtered out since QC may have held this many times their share of the counts."""


class Depth(NamedTuple):
    """One value a cell, and where they came from."""

    values: Array
    source: str


def read_depth(
    adata: AnnData,
    depth: str | ArrayLike | None,
    counts: Counts,
    workers: Workers,
    groups: Iterable[Array] | None = None,
) -> Depth:
    """Resolve the `depth` parameter. The robust depth is found within each of `groups` of cells."""
    if depth is None:
        result = _infer(adata, counts, workers)
    elif not isinstance(depth, str):
        result = _given(along(adata.obs_names, depth, "depth", "cell"), "array")
    elif depth == "row_sums":
        result = Depth(counts.row_sums, "row_sums")
    elif depth == "robust":
        result = _robust(
            _infer(adata, counts, workers), counts, groups or [np.arange(adata.n_obs)], workers
        )
    else:
        require("depth column", depth, ["row_sums", "robust", *adata.obs.columns])
        result = _given(adata.obs[depth], f"obs[{depth!r}]")
    logger.info("Depth: %s.", result.source)
    return result


def parameter_of(source: str, adata: AnnData) -> str | None:
    """Return the `depth` parameter that finds a depth again, or None to infer it anew.

    Row sums are inferred anew, since genes may have been cut since.
    """
    columns = {f"obs[{name!r}]": name for name in adata.obs}
    return "robust" if source == "robust" else columns.get(source)


def _robust(total: Depth, counts: Counts, groups: Iterable[Array], workers: Workers) -> Depth:
    """Leave out each group's dominant genes: ten, or a tenth of the genes if that is fewer."""
    # A simulation's true depth is no sum of the counts, so none can be taken off it.
    is_sum = total.source != "obs['seq_depth']" and np.all(
        total.values >= counts.row_sums * (1 - 1e-6)
    )
    values = (total.values if is_sum else counts.row_sums).copy()
    for cells in groups:
        shares = mean_shares(counts.matrix, cells, values, workers)
        dominant = np.argsort(-shares, kind="stable")[: min(_DOMINANT, len(shares) // 10)]
        block = counts.matrix.block(cells, dominant, np.float64)
        values[cells] -= np.bincount(block.cells, block.counts, len(cells))
    return Depth(np.maximum(values, 0), "robust")


def _numbers(column: pd.Series) -> Array:
    return pd.to_numeric(column, errors="coerce").to_numpy(np.float64, na_value=np.nan)


def _given(column: pd.Series, source: str) -> Depth:
    values = _numbers(column)
    if (bad := ~np.isfinite(values) | (values < 0)).any():
        raise ValueError(
            f"depth ({source}) must be finite numbers from 0 up, but {bad.sum():,} cells have "
            f"values such as {column.iloc[bad.argmax()]}."
        )
    return Depth(values, source)


def _infer(adata: AnnData, counts: Counts, workers: Workers) -> Depth:
    for column, certain in matching_columns(adata, counts, workers):
        recorded = _given(adata.obs[column], f"obs[{column!r}]")
        if certain or not _outdated(adata, recorded.values, counts.row_sums):
            return recorded
    totals = {name: _numbers(adata.obs[name]) for name in _STORED_TOTALS if name in adata.obs}
    evidence = _evidence_of_cut(adata, counts.row_sums, totals)
    if evidence is None:
        return Depth(counts.row_sums, "row_sums")

    raw_sums = _raw_row_sums(adata, counts, workers)
    if raw_sums is not None and adata.raw.n_vars > _FEW_GENES:
        # `.raw` looks whole, so a total far from its sums belongs to other counts.
        totals = {name: total for name, total in totals.items() if not _well_above(total, raw_sums)}
    reasons = []
    for name, total in totals.items():
        if (fault := _fault(adata, name, total, counts.row_sums)) is None:
            return Depth(total, f"obs[{name!r}]")
        reasons.append(f" obs[{name!r}] {fault}.")
    if raw_sums is not None:
        return Depth(raw_sums, "raw_row_sums")
    raise ValueError(
        f"Genes were cut from this object ({evidence}), so its row sums are not the cells' "
        f"sequencing depth, and no stored total can be used.{''.join(reasons)} Compute the total "
        "from these counts before cutting genes (as sc.pp.calculate_qc_metrics does), "
        "or pass depth: a column, an array, or 'row_sums' if no gene is missing."
    )


def _well_above(total: Array, row_sums: Array) -> bool:
    known = np.isfinite(total)
    return bool(total[known].sum() > _WELL_ABOVE * row_sums[known].sum())


def _evidence_of_cut(adata: AnnData, row_sums: Array, totals: dict[str, Array]) -> str | None:
    if "highly_variable" in adata.var and adata.var["highly_variable"].isin([True]).all():
        return "all of them are highly_variable"
    if adata.raw is not None and adata.raw.n_vars > adata.n_vars:
        return f".raw has {adata.raw.n_vars:,}, against {adata.n_vars:,}"
    if adata.n_vars <= _FEW_GENES:
        for name, total in totals.items():
            if _well_above(total, row_sums) and not _capped(total, row_sums):
                return f"there are {adata.n_vars:,}, and obs[{name!r}] is well above their sums"
    return None


def _capped(total: Array, row_sums: Array) -> bool:
    """Tell whether the sums are the total cut off at one level, as downsampling leaves them."""
    at_top = row_sums == row_sums.max()
    return bool(at_top.sum() >= 3 and np.all(total[~at_top] <= _WELL_ABOVE * row_sums.max()))


def _fault(adata: AnnData, name: str, total: Array, row_sums: Array) -> str | None:
    """Say why a stored total cannot be the depth of these counts."""
    if not np.isfinite(total).all():
        return "has missing values"
    outdated = "does not follow these counts, as if they were downsampled since"
    if name in recorded_columns(adata):
        return outdated
    if name == "seq_depth":  # of simulations that were joined: a true depth, and no sum of counts
        return outdated if _outdated(adata, total, row_sums) else None
    if np.any(total != np.floor(total)):
        return "is not whole-numbered, so it was computed on normalised data"
    if total.std() < 0.01 * total.mean():
        return "is nearly constant, as it is after normalising"
    # A total that was saved in float32 can be a little under the true sum.
    if np.any(total < row_sums * (1 - 1e-6)) or not np.any(total > row_sums):
        return "is not above the row sums"
    if _outdated(adata, total, row_sums):
        return outdated
    return None


def _outdated(adata: AnnData, total: Array, row_sums: Array) -> bool:
    # scanpy's QC also stores each gene's total and mean, whose ratio is the number of cells then.
    if {"total_counts", "mean_counts"} <= set(adata.var):
        then, mean = _numbers(adata.var["total_counts"]), _numbers(adata.var["mean_counts"])
        if then.sum() > 0 and np.all(then % 1 == 0):
            dropped = 1 - adata.n_obs * mean.sum() / then.sum()
            lost = 1 - row_sums.sum() / then.sum()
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


def _raw_row_sums(adata: AnnData, counts: Counts, workers: Workers) -> Array | None:
    """Return the row sums of `.raw`, if it holds these counts and more genes."""
    raw = adata.raw
    if raw is None or raw.n_vars <= adata.n_vars or not (whole := as_counts(raw.X, workers)):
        return None
    # Sums with uneven weights tell whether two columns agree, cell by cell.
    cells = np.arange(adata.n_obs)
    weights = 1.0 + cells * 7919 % 1009
    here, there = (each.matrix.column_sums(cells, weights, workers) for each in (counts, whole))
    return whole.row_sums if np.isin(here, there).all() else None
