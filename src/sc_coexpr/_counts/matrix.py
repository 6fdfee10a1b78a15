"""Counts in memory, handed over as blocks of cells."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from .. import _kernels
from .._runtime.types import Array, Matrix
from .._runtime.workers import Workers, spans

_ENTRIES_PER_TASK = 1 << 19
_TURN_FROM = 1 << 22


class Block(NamedTuple):
    """The non-zeros of some cells, gene by gene. Gene j has entries ``starts[j]:starts[j + 1]``."""

    starts: Array
    cells: Array
    """Positions within the block, ascending for each gene."""
    counts: Array

    @classmethod
    def empty(cls, starts: Array, dtype: type = np.float32) -> "Block":
        """Make room for lists that start at `starts`."""
        return cls(starts, np.empty(starts[-1], np.uint32), np.empty(starts[-1], dtype))

    def of(self, genes: slice) -> "Block":
        """Return the block of a run of its genes, without a copy."""
        return self._replace(starts=self.starts[genes.start : genes.stop + 1])


class Rows(NamedTuple):
    """Some cells and genes of a matrix that is stored by rows: CSR, or dense with no `indices`."""

    indptr: Array
    indices: Array | None
    data: Array
    cells: Array
    slots: Array
    """Each column's place among the genes, or -1."""

    def of_genes(self, genes: Array) -> "Rows":
        """Return the same cells with the given columns as their genes, in that order."""
        slots = np.full(len(self.slots), -1, np.int32)
        slots[genes] = np.arange(len(genes))
        return self._replace(slots=slots)

    def to_csr(self) -> sparse.csr_array:
        """Return a copy, with a column for each of the genes."""
        n_genes = int(self.slots.max(initial=-1)) + 1
        room = np.minimum(self.indptr[self.cells + 1] - self.indptr[self.cells], n_genes).sum() + 1
        ends = np.zeros(len(self.cells) + 1, np.int64)
        genes, counts = np.empty(room, np.int32), np.empty(room, self.data.dtype)
        _kernels.counts.copy_rows(*self, ends, genes, counts)
        return sparse.csr_array(
            (counts[: ends[-1]], genes[: ends[-1]], ends), (len(self.cells), n_genes)
        )


def _readable(data: Array) -> Array:
    """Return values in a type that the kernels take."""
    if data.dtype.char in "bBhHiIlLqQfd" and data.dtype.isnative:
        return data
    return data.astype(np.float32 if data.itemsize < 4 else np.float64)


def by_rows(matrix: Matrix, workers: Workers) -> Matrix:
    """Turn a large CSC matrix into CSR, a run of rows at a time so that they stay in the cache."""
    if getattr(matrix, "format", "") != "csc" or matrix.nnz < _TURN_FROM:
        return matrix
    matrix = matrix if matrix.has_sorted_indices else matrix.sorted_indices()
    columns = matrix.indptr, matrix.indices, _readable(matrix.data)
    indptr = np.full(matrix.shape[0] + 1, matrix.nnz, np.int64)
    entries = np.empty(matrix.nnz, matrix.indices.dtype), np.empty(matrix.nnz, columns[2].dtype)
    workers.map(
        lambda rows: _kernels.counts.turn_rows(*columns, rows.start, indptr[rows], *entries),
        spans(matrix.shape[0], 1024),
        "sorting counts by cell",
    )
    return sparse.csr_matrix((*entries[::-1], indptr), matrix.shape)


class CountMatrix:
    """A dense or sparse matrix of cells by genes, which is read and never written."""

    def __init__(self, matrix: Matrix) -> None:
        self.n_cells, self.n_genes = matrix.shape
        if sparse.issparse(matrix):
            matrix = matrix.tocsr()
            if _kernels.counts.has_repeats(matrix.indptr, matrix.indices, self.n_genes):
                matrix = matrix.astype(np.float64, copy=True)
                matrix.sum_duplicates()
            indptr, self.indices, data = matrix.indptr, matrix.indices, matrix.data
        else:
            indptr, self.indices = np.arange(self.n_cells + 1) * self.n_genes, None
            data = np.ascontiguousarray(matrix).reshape(-1)
        data = _readable(data)
        self.indptr, self.data, self.dtype = indptr.astype(np.int64), data, data.dtype

    def spans(self, n_rows: int) -> list[slice]:
        """Cut some number of rows into tasks."""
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

    def take(self, cells: Array, genes: Array, workers: Workers) -> sparse.csr_matrix:
        """Return a copy of the given cells and genes."""
        return sparse.csr_matrix(self.rows(cells, genes).to_csr())

    def as_csr(self, workers: Workers) -> sparse.csr_matrix:
        """Return the whole matrix, without a copy if it is sparse."""
        if self.indices is None:
            return self.take(np.arange(self.n_cells), np.arange(self.n_genes), workers)
        arrays = self.data, self.indices, self.indptr
        return sparse.csr_matrix(arrays, (self.n_cells, self.n_genes))

    def rows(self, cells: Array, genes: Array) -> Rows:
        """Return the given cells and genes, in the given orders, without a copy."""
        columns = np.empty(self.n_genes, np.int32)
        return Rows(self.indptr, self.indices, self.data, cells, columns).of_genes(genes)

    def block(self, cells: Array, genes: Array, dtype: type = np.float32) -> Block:
        """Return the given cells and genes, in the given orders, gene by gene."""
        # In parts, so that Ctrl-C is heard when these are all the cells.
        parts = {run.start: self.rows(cells[run], genes) for run in self.spans(len(cells))}
        sizes = np.zeros(self.n_genes, np.int64)
        for rows in parts.values():
            _kernels.counts.count_entries(*rows[:4], sizes)
        block = Block.empty(np.concatenate([[0], np.cumsum(sizes[genes])]), dtype)
        ends = block.starts[:-1].copy()
        for first, rows in parts.items():
            _kernels.counts.list_entries(*rows, first, ends, block.cells, block.counts)
        return block
