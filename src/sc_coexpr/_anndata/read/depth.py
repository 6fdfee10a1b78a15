"""Each cell's total over all genes, for the very counts in use."""

import warnings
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
from ..store.recorded import matching_columns, recorded_columns
from .counts import Counts
from .totals import (
    as_numbers,
    includes_other_features,
    is_outdated,
    is_total_of_more_genes,
    uncut_counts,
)

_STORED_TOTALS = ("total_counts", "n_counts", "nCount_RNA", "seq_depth", "null_depth")


class Depth(NamedTuple):
    """One value a cell, and where they came from."""

    values: Array
    source: str


def read_depth(
    adata: AnnData,
    depth: str | ArrayLike | None,
    counts: Counts,
    workers: Workers,
) -> Depth:
    """Resolve the `depth` parameter."""
    if counts.uncut is not None:
        adata, counts = raw_of(adata), counts.uncut
    if depth is None:
        result = _infer(adata, counts, workers)
    elif not isinstance(depth, str):
        result = _given(along(adata.obs_names, depth, "depth", "cell"), "array")
    elif depth == "row_sums":
        result = Depth(counts.row_sums, "row_sums")
    else:
        require("depth column", depth, ["row_sums", *adata.obs.columns])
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
    return {f"obs[{name!r}]": name for name in adata.obs}.get(source)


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
        if certain or not is_outdated(recorded.values, counts):
            return recorded
    raw, lapsed = uncut_counts(adata, counts, workers), recorded_columns(adata)
    for name in _STORED_TOTALS:
        if name in adata.obs and name not in lapsed:
            total, source = as_numbers(adata.obs[name]), f"obs[{name!r}]"
            if includes_other_features(total, raw or counts):
                total, source = total - (raw or counts).other_sums, f"{source} less other features"
            if is_total_of_more_genes(total, counts, is_simulated=name == "seq_depth"):
                return Depth(total, source)
    return Depth(raw.row_sums, "raw_row_sums") if raw else Depth(counts.row_sums, "row_sums")
