"""Passes over a matrix stored by rows: CSR, or dense when `indices` is None."""

import numpy as np

from .._runtime.types import Array
from .jit import helper, kernel


@helper
def column_of(indices: Array | None, entry: int, row_start: int) -> np.uint32:
    """Return the column of a stored entry."""
    if indices is None:
        return np.uint32(entry - row_start)
    return np.uint32(indices[np.uint64(entry)])


@helper
def read_row(
    indptr: Array,
    indices: Array | None,
    data: Array,
    row: int,
    slots: Array,
    genes: Array,
    counts: Array,
) -> int:
    """Copy a row's non-zeros to `genes` and `counts`, and return their number.

    `slots` maps a column to its gene, or to -1 if it is not wanted. The outputs need one place more
    than there are genes.
    """
    start, size = indptr[row], 0
    for entry in range(start, indptr[row + 1]):
        gene, value = slots[column_of(indices, entry, start)], data[np.uint64(entry)]
        genes[np.uint64(size)], counts[np.uint64(size)] = gene, value
        size += (gene >= 0) & (value != 0)
    return size


@kernel
def has_repeats(indptr: Array, indices: Array, n_columns: int) -> bool:
    """Tell whether some row stores a column twice."""
    last_row = np.full(n_columns, -1)
    repeats = 0
    for row in range(len(indptr) - 1):
        start, stop, descents = indptr[row], indptr[row + 1], 0
        for entry in range(start + 1, stop):
            descents += indices[np.uint64(entry)] <= indices[np.uint64(entry - 1)]
        for entry in range(start, stop if descents else start):
            repeats += last_row[indices[entry]] == row
            last_row[indices[entry]] = row
    return repeats > 0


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
    """Add `rows`, times their weights, to ``sums[0]``, and their non-zeros to ``sums[1]``."""
    for row in rows:
        start, weight = indptr[row], weights[row]
        for entry in range(start, indptr[row + 1]):
            column, value = column_of(indices, entry, start), data[np.uint64(entry)]
            sums[0, column] += weight * value
            sums[1, column] += value != 0


@kernel
def copy_rows(
    indptr: Array,
    indices: Array | None,
    data: Array,
    rows: Array,
    slots: Array,
    ends: Array,
    genes: Array,
    counts: Array,
) -> None:
    """Copy the non-zeros of `rows` into the CSR arrays `ends`, `genes` and `counts`."""
    for i, row in enumerate(rows):
        end = ends[i]
        ends[i + 1] = end + read_row(indptr, indices, data, row, slots, genes[end:], counts[end:])


@kernel
def count_entries(
    indptr: Array, indices: Array | None, data: Array, rows: Array, sizes: Array
) -> None:
    """Add each column's number of stored non-zeros in `rows` to `sizes`."""
    for row in rows:
        start = indptr[row]
        for entry in range(start, indptr[row + 1]):
            sizes[column_of(indices, entry, start)] += data[np.uint64(entry)] != 0


@kernel
def list_entries(
    indptr: Array,
    indices: Array | None,
    data: Array,
    rows: Array,
    slots: Array,
    first_cell: int,
    ends: Array,
    cells: Array,
    values: Array,
) -> None:
    """Append the non-zeros of `rows` to their genes' lists, which so far reach to `ends`."""
    genes, counts = np.empty(len(ends) + 1, np.uint32), np.empty(len(ends) + 1, values.dtype)
    for i in range(len(rows)):
        for t in range(read_row(indptr, indices, data, rows[i], slots, genes, counts)):
            end = np.uint64(ends[genes[t]])
            cells[end], values[end] = first_cell + i, counts[t]
            ends[genes[t]] += 1


@kernel
def turn_rows(
    starts: Array,
    rows: Array,
    values: Array,
    first: int,
    indptr: Array,
    indices: Array,
    data: Array,
) -> None:
    """Copy the rows from `first` on of a sorted CSC matrix to their place in a CSR one.

    `indptr` gets the start of each, and its length is their number.
    """
    low, high = np.empty(len(starts) - 1, np.int64), np.empty(len(starts) - 1, np.int64)
    ends, place = np.zeros(len(indptr), np.int64), 0
    for j in range(len(low)):
        column = rows[starts[j] : starts[j + 1]]
        low[j] = starts[j] + np.searchsorted(column, first)
        high[j] = starts[j] + np.searchsorted(column, first + len(indptr))
        place += low[j] - starts[j]
        for entry in range(low[j], high[j]):
            ends[np.uint64(rows[np.uint64(entry)] - first)] += 1
    for i in range(len(indptr)):
        indptr[i], ends[i], place = place, place, place + ends[i]
    for j in range(len(low)):
        for entry in range(low[j], high[j]):
            row = np.uint64(rows[np.uint64(entry)] - first)
            indices[np.uint64(ends[row])], data[np.uint64(ends[row])] = j, values[np.uint64(entry)]
            ends[row] += 1
