"""The depth that this package recorded for a matrix that it made.

A record follows the counts, wherever they are moved or however they are subset, and lapses when
they change. The matrix is known by its row sums while it has all its genes, and by its column sums
while it has all its cells.
"""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from anndata import AnnData

from ..._runtime.types import Array
from ..._runtime.workers import Workers
from ..lazy import loaded
from ..read.counts import Counts, as_counts
from ..read.genes import gene_flags
from .layout.slot import DEPTH_RECORDS, DepthSlots, Slot


class Sums(NamedTuple):
    """A matrix's totals, by cell and by gene."""

    rows: Array
    columns: Array


def sums_of(counts: Counts, workers: Workers) -> Sums:
    """Return the totals by which a matrix is known."""
    return Sums(counts.row_sums, counts.by_gene(workers)[0])


def _records(adata: AnnData) -> dict[str, Any]:
    """Return the records by column. The user may have something else under their name."""
    records = loaded(adata.uns.get(DEPTH_RECORDS.name))
    items = records.items() if isinstance(records, Mapping) else ()
    return {column: record for column, record in items if isinstance(record, Mapping)}


def depth_values(
    adata: AnnData, column: str, layer: str | None, depth: Array, sums: Sums
) -> dict[Slot, Any]:
    """Return what to store so that ``obs[column]`` is the `depth` of the counts in `layer`."""
    record = {"layer": layer, "n_obs": adata.n_obs, "n_vars": adata.n_vars}
    values = depth, sums.rows[:, None], sums.columns[:, None]
    return {
        **dict(zip(DepthSlots.of(column), values, strict=True)),
        DEPTH_RECORDS: {**_records(adata), column: record},
    }


def lazy_depth_values(adata: AnnData, column: str, depth: Array) -> dict[Slot, Any]:
    """Return the same for a lazy `X`, which is known by its dask name: sums would take a pass."""
    return {Slot("obs", column): depth, DEPTH_RECORDS: {column: {"name": adata.X.name}}}


def recorded_columns(adata: AnnData) -> list[str]:
    """Return the columns of `obs` that hold a recorded depth."""
    return [
        column
        for column, record in _records(adata).items()
        if all(slot.is_in(adata) for slot in DepthSlots.of(column)) and "n_vars" in record
    ]


def matching_columns(
    adata: AnnData, counts: Counts, workers: Workers
) -> Iterator[tuple[str, bool]]:
    """Yield each recorded column that may belong to `counts`, and whether that is certain."""
    # Two layers can be equal, as when nothing was thinned: this layer's own record comes first.
    records = _records(adata)
    if name := getattr(getattr(counts.matrix, "source", None), "name", None):
        yield from ((column, True) for column in records if records[column].get("name") == name)
    for column in sorted(
        recorded_columns(adata), key=lambda c: records[c].get("layer") != counts.layer
    ):
        record = records[column]
        then = Sums(*(np.ravel(slot.read(adata)) for slot in DepthSlots.of(column)[1:]))
        if adata.n_vars == record["n_vars"]:
            if np.array_equal(counts.row_sums, then.rows):
                yield column, True
            continue
        columns = counts.by_gene(workers)[0]
        if adata.n_obs == record.get("n_obs") and np.array_equal(columns, then.columns):
            yield column, True
        elif (
            adata.n_obs != record.get("n_obs")
            and np.all(counts.row_sums <= then.rows)
            and _came_from(adata, record.get("layer"), counts, workers)
        ):
            yield column, False


def _came_from(adata: AnnData, layer: str | None, counts: Counts, workers: Workers) -> bool:
    """Tell whether `counts` are those in `layer`, or were set aside before `X` was normalised."""
    if layer == counts.layer:
        return True
    matrix = adata.X if layer is None else adata.layers.get(layer)
    if matrix is not None and matrix.shape[1] != adata.n_vars:  # these counts are all of `.raw`
        return layer is None
    there = as_counts(matrix, gene_flags(adata.var), workers)
    return layer is None if there is None else np.array_equal(there.row_sums, counts.row_sums)
