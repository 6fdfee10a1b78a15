"""Passes over a matrix stored by rows: CSR, or dense when `indices` is None."""

import numpy as np

from .._runtime.types import Array
from . import BUNDLE, PANEL
from .compiler.jit import helper, kernel
from .compiler.vector import load, prefetch, store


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
    rows: Array,
    i: int,
    slots: Array,
    genes: Array,
    counts: Array,
) -> int:
    """Copy the non-zeros of ``rows[i]`` to `genes` and `counts`, and return their number.

    `slots` maps a column to its gene, or to -1 if it is not wanted. The outputs need one place more
    than there are genes.
    """
    # Cells come in order of depth, so the processor cannot foresee where the next one is stored.
    # Telling it saves over a quarter of the time.
    following = rows[min(i + 1, len(rows) - 1)]
    for entry in range(indptr[following], min(indptr[following + 1], indptr[following] + 256), 16):
        prefetch(data, entry)
        if indices is not None:
            prefetch(indices, entry)
    start, size = indptr[rows[i]], 0
    for entry in range(start, indptr[rows[i] + 1]):
        gene, value = slots[column_of(indices, entry, start)], data[np.uint64(entry)]
        genes[np.uint64(size)], counts[np.uint64(size)] = gene, value
        size += (gene >= 0) & (value != 0)
    return size


@kernel
def inspect_indices(indptr: Array, indices: Array, n_columns: int) -> tuple[bool, int, int]:
    """Return whether all indices are columns, how many repeat in their row, and how many are 0s.

    The last number counts among the repeats. `indptr` is trusted, and `indices` are not.
    """
    last_row = np.full(n_columns, -1)
    repeats = in_first = 0
    for row in range(len(indptr) - 1):
        start, stop, descents = indptr[row], indptr[row + 1], 0
        for entry in range(start + 1, stop):
            descents += indices[np.uint64(entry)] <= indices[np.uint64(entry - 1)]
        # If a row's indices ascend, its first and last are all that need a look.
        for entry in range(start, stop, 1 if descents else max(stop - start - 1, 1)):
            column = indices[np.uint64(entry)]
            if column < 0 or column >= n_columns:
                return False, 0, 0
            if last_row[np.uint64(column)] == row:
                repeats, in_first = repeats + 1, in_first + (column == 0)
            last_row[np.uint64(column)] = row
    return True, repeats, in_first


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
    """Copy the non-zeros of `rows` into the CSR arrays `ends`, `genes` and `counts`.

    SciPy's ``X[rows][:, genes]`` takes 1.7 to 2.9 times as long.
    """
    for i in range(len(rows)):
        end = ends[i]
        size = read_row(indptr, indices, data, rows, i, slots, genes[end:], counts[end:])
        ends[i + 1] = end + size


@kernel
def fill_bundles(
    indptr: Array,
    indices: Array | None,
    data: Array,
    rows: Array,
    slots: Array,
    pool_cells: Array,
    pool_counts: Array,
    owners: Array,
    ends: Array,
) -> int:
    """Append each non-zero to its gene's open bundle in the pool; return the number opened.

    `owners` gets each bundle's gene, and `ends` each gene's next free place.
    """
    genes, counts = np.empty(len(slots) + 1, np.uint32), np.empty(len(slots) + 1, np.float32)
    for gene in range(len(ends)):
        owners[gene], ends[gene] = gene, gene * BUNDLE
    n_opened, full = np.uint64(len(ends)), np.empty(len(ends) + 1, np.uint32)
    for i in range(len(rows)):
        n_full = np.uint64(0)
        for t in range(read_row(indptr, indices, data, rows, i, slots, genes, counts)):
            gene = genes[t]
            place = ends[gene]
            pool_cells[place], pool_counts[place], ends[gene] = i, counts[t], place + 1
            full[n_full] = gene
            n_full += np.uint64(place % BUNDLE == BUNDLE - 1)
        for t in range(n_full):
            owners[n_opened], ends[full[t]] = full[t], n_opened * BUNDLE
            n_opened += np.uint64(1)
    return int(n_opened)


@kernel
def sort_bundles(
    pool_cells: Array,
    pool_counts: Array,
    owners: Array,
    ends: Array,
    firsts: Array,
    lanes: Array,
    starts: Array,
    cells: Array,
    counts: Array,
) -> None:
    """Copy what `fill_bundles` left to the arrays of a `Block`, in stable order of panel."""
    places, sources = np.zeros(len(firsts), np.int64), np.empty(len(owners), np.uint32)
    for bundle in range(len(owners)):
        places[owners[bundle] // PANEL + 1] += ends[owners[bundle]] != bundle * BUNDLE
    for panel in range(1, len(firsts)):
        places[panel] += places[panel - 1]
        firsts[panel] = places[panel]
    for bundle in range(len(owners)):
        gene = owners[bundle]
        size = min(ends[gene] - bundle * BUNDLE, BUNDLE)
        if size > 0:
            place = places[gene // PANEL]
            lanes[place], starts[place + 1], sources[place] = gene % PANEL, size, bundle
            places[gene // PANEL] += 1
    for place in range(firsts[-1]):
        start, source = starts[place], sources[place] * BUNDLE
        starts[place + 1] += start
        # All of it, which is quicker: the next bundle overwrites what was not filled.
        store(cells, start, load(pool_cells, source, BUNDLE))
        store(counts, start, load(pool_counts, source, BUNDLE))
