"""Whether a total that an object has stored, or its `.raw`, gives the depth of its counts."""

import numpy as np
import pandas as pd
from anndata import AnnData

from ..._runtime.types import Array
from ..._runtime.workers import Workers
from ..lazy import raw_of
from .counts import Counts, as_counts
from .genes import gene_flags

_WELL_ABOVE = 1.1
"""Closer than this to the row sums, a stored total has nothing to add to them."""


def as_numbers(column: pd.Series) -> Array:
    """Return a column as floats, with NaN for whatever is no number."""
    return pd.to_numeric(column, errors="coerce").to_numpy(np.float64, na_value=np.nan)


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


def is_total_of_more_genes(total: Array, counts: Counts, *, is_simulated: bool) -> bool:
    """Tell whether `total` counts these genes and others. A simulator's depth is no count."""
    # A total that was saved in float32 can be a little under the true sum.
    is_count = np.all(total % 1 == 0) and np.all(total >= counts.row_sums * (1 - 1e-6))
    return bool(
        np.isfinite(total).all()
        and total.sum() > _WELL_ABOVE * counts.row_sums.sum()
        # After normalising, all totals are alike.
        and (is_simulated or (is_count and total.std() > 0.01 * total.mean()))
        and not is_outdated(total, counts)
    )


def is_outdated(total: Array, counts: Counts) -> bool:
    """Tell whether the counts were downsampled since `total` was stored.

    That caps the deeper cells, whose sums then stop growing with the total. A handful of marker
    genes can do the same by biology.
    """
    deep = (total > np.median(total)) & (counts.row_sums > 0)
    if counts.is_gene.sum() < 100 or deep.sum() < 20:
        return False
    x, y = np.log(total[deep]), np.log(counts.row_sums[deep])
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
