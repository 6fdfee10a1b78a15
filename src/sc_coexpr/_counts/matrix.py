"""Counts in memory, handed over as blocks of cells."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from .. import _kernels
from .._runtime.types import Array, Matrix
from .._runtime.workers import Workers, spans
from .damage import check_structure

_ENTRIES_PER_TASK = 1 << 19
"""About a millisecond of work: enough to hide the cost of a call, and to share among threads."""


class Rows(NamedTuple):
    """Some cells and genes of a matrix that is stored by rows: CSR, or dense with no `indices`."""

    indptr: Array
    indices: Array | None
    data: Array
    cells: Array
    slots: Array
    """Each column's place among the genes, or -1."""

    @property
    def n_genes(self) -> int:
        return int(self.slots.max(initial=-1)) + 1

    @property
    def most_entries(self) -> int:
        """A bound on the number of non-zeros."""
        stored = self.indptr[self.cells + 1] - self.indptr[self.cells]
        return int(np.minimum(stored, self.n_genes).sum())

    def of_genes(self, genes: Array) -> "Rows":
        """Return the same cells with the given columns as their genes, in that order."""
        slots = np.full(len(self.slots), -1, np.int32)
        slots[genes] = np.arange(len(genes))
        return self._replace(slots=slots)

    def to_csr(self) -> sparse.csr_matrix:
        """Return a copy, with a column for each of the genes."""
        ends, room = np.zeros(len(self.cells) + 1, np.int64), self.most_entries + 1
        genes, counts = np.empty(room, np.int32), np.empty(room, self.data.dtype)
        _kernels.counts.copy_rows(*self, ends, genes, counts)
        return sparse.csr_matrix(
            (counts[: ends[-1]], genes[: ends[-1]], ends), (len(self.cells), self.n_genes)
        )


def _readable(data: Array) -> Array:
    """Return values in a type that the kernels take."""
    if data.dtype.char in "bBhHiIlLqQfd" and data.dtype.isnative:
        return data
    return data.astype(np.float32 if data.itemsize < 4 else np.float64)


def by_rows(matrix: Matrix, workers: Workers) -> Matrix:
    """Convert a CSC matrix to CSR, on another thread so that Ctrl-C is heard."""
    if getattr(matrix, "format", "") != "csc":
        return matrix
    check_structure(matrix)
    return workers.wait_for(matrix.tocsr)


class CountMatrix:
    """A dense or sparse matrix of cells by genes, which is read and never written.

    One that is `checked` is known to be undamaged, and to store no entry twice.
    """

    def __init__(self, matrix: Matrix, *, checked: bool = False) -> None:
        self.n_cells, self.n_genes = matrix.shape
        if sparse.issparse(matrix):
            repeats = not checked and check_structure(matrix)
            matrix = matrix.tocsr()
            if repeats:
                matrix = matrix.astype(np.float64, copy=True)
                matrix.sum_duplicates()
            indptr, self.indices, data = matrix.indptr, matrix.indices, matrix.data
        else:
            indptr, self.indices = np.arange(self.n_cells + 1) * self.n_genes, None
            data = np.ascontiguousarray(matrix).reshape(-1)
        data = _readable(data)
        self.indptr, self.data, self.dtype = indptr.astype(np.int64), data, data.dtype

    def spans(self, n_rows: int) -> list[slice]:
        """Cut `n_rows` of the rows into runs of about `_ENTRIES_PER_TASK` stored entries."""
        return spans(n_rows, _ENTRIES_PER_TASK * self.n_cells // max(len(self.data), 1))

    def sum_rows(self, workers: Workers) -> tuple[Array, bool]:
        """Return each cell's total, and whether every value is a count."""
        sums = np.empty(self.n_cells)

        def add(rows: slice) -> bool:
            return _kernels.counts.sum_rows(self.indptr[rows.start :], self.data, sums[rows])

        return sums, all(workers.map(add, self.spans(self.n_cells), "checking counts"))

    def summaries(self, groups: Sequence[Array], weights: Array, workers: Workers) -> Array:
        """Return each gene's weighted sum and number of non-zeros, as ``[group, figure, gene]``.

        A group is some cells, and `weights` has a value for every cell.
        """

        def add(task: tuple[int, Array]) -> Array:
            sums = np.zeros((2, self.n_genes))
            _kernels.counts.sum_columns(
                self.indptr, self.indices, self.data, task[1], weights, sums
            )
            return sums

        tasks = [
            (k, cells[run]) for k, cells in enumerate(groups) for run in self.spans(len(cells))
        ]
        totals = np.zeros((len(groups), 2, self.n_genes))
        for (group, _), sums in zip(
            tasks, workers.stream(add, tasks, "summing genes"), strict=True
        ):
            totals[group] += sums
        return totals

    def by_cell(
        self, function: Callable[..., Array], workers: Workers, label: str, *per_cell: Array
    ) -> Array:
        """Stack ``function(rows, *per_cell)``, a row for each cell, over runs of all the cells."""
        cells, genes = np.arange(self.n_cells), np.arange(self.n_genes)

        def run(own: slice) -> Array:
            return function(self.rows(cells[own], genes), *(each[own] for each in per_cell))

        return np.concatenate(workers.map(run, self.spans(self.n_cells), label))

    def transform(
        self, function: Callable[..., Matrix], workers: Workers, *per_cell: Array
    ) -> Matrix:
        """Return the new matrix that ``function(counts, first_cell, *per_cell, workers)`` makes."""
        return function(self, 0, *per_cell, workers)

    def with_values(self, values: Array, ends: Array, workers: Workers) -> Matrix:
        """Return a matrix with `values` for the stored ones. Row i's non-zeros start at ends[i]."""
        if (indices := self.indices) is None:
            return values.reshape(self.n_cells, self.n_genes)
        genes, kept = np.empty(ends[-1], indices.dtype), np.empty(ends[-1], values.dtype)

        def drop_zeros(rows: slice) -> None:
            old, new = (slice(each[rows.start], each[rows.stop]) for each in (self.indptr, ends))
            _kernels.thinning.drop_zeros(indices[old], values[old], genes[new], kept[new])

        workers.map(drop_zeros, self.spans(self.n_cells))
        return sparse.csr_matrix((kept, genes, ends), (self.n_cells, self.n_genes))

    def take(self, cells: Array, genes: Array, workers: Workers | None = None) -> sparse.csr_matrix:
        """Return a copy of the given cells and genes."""
        return self.rows(cells, genes).to_csr()

    def as_csr(self) -> sparse.csr_matrix:
        """Return the whole matrix, without a copy if it is sparse."""
        if self.indices is None:
            return self.take(np.arange(self.n_cells), np.arange(self.n_genes))
        arrays = self.data, self.indices, self.indptr
        return sparse.csr_matrix(arrays, (self.n_cells, self.n_genes))

    def rows(self, cells: Array, genes: Array) -> Rows:
        """Return the given cells and genes, in the given orders, without a copy."""
        columns = np.empty(self.n_genes, np.int32)
        return Rows(self.indptr, self.indices, self.data, cells, columns).of_genes(genes)
