"""Each cell's total over all genes, for the very counts in use.

A wrong depth is the easiest way to a false network, so a doubtful one is an error.
"""

import warnings
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import ArrayLike

from ..._runtime.types import Array
from ..._runtime.workers import Workers
from .. import logger
from ..lazy import raw_of
from ..names import Message, along, require
from ..store.recorded import matching_columns
from .counts import Counts
from .selection import gene_levels
from .totals import (
    FEW_GENES,
    as_numbers,
    evidence_of_cut,
    fault_of,
    includes_other_features,
    is_outdated,
    over_genes,
    uncut_counts,
    well_above,
)

_STORED_TOTALS = ("total_counts", "n_counts", "nCount_RNA", "seq_depth", "null_depth")
_DOMINANT = 10


class Depth(NamedTuple):
    """One value a cell, and where they came from."""

    values: Array
    source: str


def read_depth(
    adata: AnnData,
    depth: str | ArrayLike | None,
    counts: Counts,
    workers: Workers,
    groups: Sequence[Array] | None = None,
) -> Depth:
    """Resolve the `depth` parameter. The robust depth is found within each of `groups` of cells."""
    if counts.uncut is not None:
        adata, counts = raw_of(adata), counts.uncut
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
        if includes_other_features(result.values, counts):
            cause = (
                f"The depth, obs[{depth!r}], seems to include features that are not genes, "
                "which makes false edges."
            )
            warnings.warn(Message(cause, "Leave out depth.", "Leave out --depth."), stacklevel=3)
    logger.info("Depth: %s.", result.source)
    return result


def parameter_of(source: str, adata: AnnData) -> str | None:
    """Return the `depth` parameter that finds a depth again, or None to infer it anew.

    Row sums are inferred anew, since genes may have been cut since.
    """
    columns = {f"obs[{name!r}]": name for name in adata.obs}
    return "robust" if source == "robust" else columns.get(source)


def _robust(total: Depth, counts: Counts, groups: Sequence[Array], workers: Workers) -> Depth:
    """Leave out each group's dominant genes: ten, or a tenth of the genes if that is fewer."""
    # A simulation's true depth is no sum of the counts, so none can be taken off it.
    is_sum = total.source != "obs['seq_depth']" and np.all(
        total.values >= counts.row_sums * (1 - 1e-6)
    )
    values = (total.values if is_sum else counts.row_sums).copy()
    for cells, (shares, _) in zip(
        groups, gene_levels(counts, groups, values, workers), strict=True
    ):
        genes = np.flatnonzero(counts.is_gene)
        dominant = genes[np.argsort(-shares[genes], kind="stable")]
        dominant = dominant[: min(_DOMINANT, len(genes) // 10)]
        block = counts.matrix.block(cells, dominant, np.float64)
        values[cells] -= np.bincount(block.cells, block.counts, len(cells))
    return Depth(np.maximum(values, 0), "robust")


def _given(column: pd.Series, source: str) -> Depth:
    values = as_numbers(column)
    if (bad := ~np.isfinite(values) | (values < 0)).any():
        raise ValueError(
            f"depth ({source}) must be finite numbers from 0 up, but {bad.sum():,} cells have "
            f"values such as {column.iloc[bad.argmax()]}."
        )
    return Depth(values, source)


def _infer(adata: AnnData, counts: Counts, workers: Workers) -> Depth:
    for column, certain in matching_columns(adata, counts, workers):
        recorded = _given(adata.obs[column], f"obs[{column!r}]")
        if certain or not is_outdated(adata, recorded.values, counts, workers):
            return recorded
    stored = {name: as_numbers(adata.obs[name]) for name in _STORED_TOTALS if name in adata.obs}
    evidence = evidence_of_cut(adata, counts, over_genes(stored, counts))
    if evidence is None:
        return Depth(counts.row_sums, "row_sums")

    raw = uncut_counts(adata, counts, workers)
    totals = over_genes(stored, raw or counts)
    if raw is not None and raw.is_gene.sum() > FEW_GENES:
        # `.raw` looks whole, so a total far from its sums belongs to other counts.
        totals = {name: each for name, each in totals.items() if not well_above(each, raw.row_sums)}
    reasons = []
    for name, total in totals.items():
        if (fault := fault_of(adata, name, total, counts, workers)) is None:
            return Depth(
                total, f"obs[{name!r}]" + " less other features" * (total is not stored[name])
            )
        reasons.append(f" obs[{name!r}] {fault}.")
    if raw is not None:
        return Depth(raw.row_sums, "raw_row_sums")
    raise ValueError(
        Message(
            f"Genes were cut from this object ({evidence}), so its row sums are not the cells' "
            f"sequencing depth, and no stored total can be used.{''.join(reasons)}",
            "Compute the total from these counts before cutting genes (as "
            "sc.pp.calculate_qc_metrics does), or pass depth: a column, an array, or 'row_sums' "
            "if no gene is missing.",
            "Use a file with all the genes, or pass --depth: a column, or row_sums if no gene is "
            "missing.",
        )
    )
