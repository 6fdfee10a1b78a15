"""Passes over a matrix stored by rows: CSR, or dense when `indices` is None."""

import numpy as np

from .._types import Array
from .jit import helper, kernel


@helper
def _column(indices: Array | None, entry: int, row_start: int) -> np.uint32:
    if indices is None:
        return np.uint32(entry - row_start)
    return np.uint32(indices[np.uint64(entry)])


@kernel
def sum_rows(indptr: Array, data: Array, sums: Array) -> bool:
    """Write each row's sum; return whether every value is a finite whole number from 0 up."""
    faults = 0
    for row in range(len(sums)):
        total = np.int64(0)
        for entry in range(indptr[row], indptr[row + 1]):
            value = data[np.uint64(entry)]
            faults += not ((value >= 0) & (value < 2.0**53) & (value == np.floor(value)))
            total += np.int64(value)
        sums[row] = total
    return faults == 0


@kernel
def sum_columns(
    indptr: Array, indices: Array | None, data: Array, rows: Array, weights: Array, sums: Array
) -> None:
    """Add each of `rows`, times its weight, to `sums`."""
    for i in range(len(rows)):
        start, weight = indptr[rows[i]], weights[i]
        for entry in range(start, indptr[rows[i] + 1]):
            sums[_column(indices, entry, start)] += weight * data[np.uint64(entry)]


@kernel
def list_entries(
    indptr: Array,
    indices: Array | None,
    data: Array,
    rows: Array,
    slots: Array,
    stops: Array,
    cells: Array,
    values: Array,
) -> None:
    """Append the non-zeros of `rows` to their genes' lists, which end at `stops`.

    `slots` maps a column to its gene, or to -1. With empty `cells`, only `stops` advances: that
    measures the lists.
    """
    wanted = np.empty(len(slots) + 1, np.int64)
    for i in range(len(rows)):
        start, stop = indptr[rows[i]], indptr[rows[i] + 1]
        # A row is longer than `wanted` only if it stores a column twice.
        for first in range(start, stop, len(slots)):
            n_wanted = 0
            for entry in range(first, min(first + len(slots), stop)):
                wanted[np.uint64(n_wanted)] = entry
                n_wanted += (slots[_column(indices, entry, start)] >= 0) & (
                    data[np.uint64(entry)] != 0
                )
            for k in range(n_wanted):
                gene = np.uint32(slots[_column(indices, wanted[k], start)])
                end = np.uint64(stops[gene])
                stops[gene] += 1
                if len(cells):
                    cells[end] = i
                    values[end] = data[np.uint64(wanted[k])]


@kernel
def merge_repeats(starts: Array, cells: Array, values: Array) -> None:
    """Add up a gene's entries for one cell, as SciPy reads them, and close the gaps."""
    end = start = 0
    for gene in range(len(starts) - 1):
        stop = starts[gene + 1]
        repeats = 0
        for entry in range(start + 1, stop):
            repeats += cells[np.uint64(entry)] == cells[np.uint64(entry - 1)]
        if repeats == 0 and end == start:
            end = stop
        else:
            for entry in range(start, stop):
                if end > starts[gene] and cells[end - 1] == cells[entry]:
                    values[end - 1] += values[entry]
                else:
                    cells[end], values[end] = cells[entry], values[entry]
                    end += 1
        starts[gene + 1], start = end, stop
