"""Counts in memory, handed over as blocks of cells."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse

from . import _kernels
from ._covariates import Covariates
from ._types import Array, Matrix
from ._workers import Result, Workers, spans

_ENTRIES_PER_TASK = 1 << 19
_CELLS_PER_BLOCK = 1536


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
        if data.dtype.char not in "bBhHiIlLqQfd" or not data.dtype.isnative:
            data = data.astype(np.float32 if data.itemsize < 4 else np.float64)
        self.indptr, self.data = indptr.astype(np.int64), data

    def spans(self, n_rows: int) -> list[slice]:
        """Cut some number of rows into tasks."""
        return spans(n_rows, _ENTRIES_PER_TASK * self.n_cells // max(len(self.data), 1))

    def sum_rows(self, workers: Workers) -> tuple[Array, bool]:
        """Return each cell's total, and whether every value is a count."""
        sums = np.empty(self.n_cells)

        def add(rows: slice) -> bool:
            return _kernels.counts.sum_rows(self.indptr[rows.start :], self.data, sums[rows])

        return sums, all(workers.map(add, self.spans(self.n_cells), "checking counts"))

    def n_detected(self, workers: Workers, cells: Array | None = None) -> Array:
        """Return each gene's number of non-zeros in `cells`, or in all."""
        chosen = np.arange(self.n_cells) if cells is None else cells

        def add(rows: slice) -> Array:
            sizes = np.zeros(self.n_genes, np.int64)
            _kernels.counts.count_entries(self.indptr, self.indices, self.data, chosen[rows], sizes)
            return sizes

        parts = workers.stream(add, self.spans(len(chosen)), "counting zeros")
        return sum(parts, np.zeros(self.n_genes, np.int64))

    def column_sums(self, cells: Array, weights: Array, workers: Workers) -> Array:
        """Return each gene's weighted sum over `cells`."""

        def add(rows: slice) -> Array:
            sums = np.zeros(self.n_genes)
            _kernels.counts.sum_columns(
                self.indptr, self.indices, self.data, cells[rows], weights[rows], sums
            )
            return sums

        parts = workers.stream(add, self.spans(len(cells)), "summing genes")
        return sum(parts, np.zeros(self.n_genes))

    def rows(self, cells: Array, genes: Array) -> Rows:
        """Return the given cells and genes, in the given orders, without a copy."""
        slots = np.full(self.n_genes, -1, np.int32)
        slots[genes] = np.arange(len(genes))
        return Rows(self.indptr, self.indices, self.data, cells, slots)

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


def add_up(parts: Iterator[tuple[Array, ...]]) -> tuple[Array, ...]:
    """Add tuples of arrays, into the first."""
    totals = next(parts)
    for part in parts:
        for total, values in zip(totals, part, strict=True):
            total += values
    return totals


@dataclass(frozen=True)
class Sample:
    """The cells and genes of one network.

    Cells are in order of depth, within batches if there are covariates. Depth has mean 1.
    """

    matrix: CountMatrix
    cells: Array
    genes: Array
    depth: Array
    targets: Array
    """A flag for each gene. If any is set, only pairs with such a gene are wanted."""
    covariates: Covariates | None = None

    @property
    def batches(self) -> Array:
        return (
            np.zeros(len(self.cells), np.intp)
            if self.covariates is None
            else self.covariates.batches
        )

    def scan(
        self, function: Callable[[slice, Rows], Result], workers: Workers, label: str
    ) -> Iterator[Result]:
        """Yield what `function` makes of each run of cells."""
        return workers.stream(
            lambda run: function(run, self.matrix.rows(self.cells[run], self.genes)),
            spans(len(self.cells), _CELLS_PER_BLOCK),
            label,
        )

    def blocks(
        self, workers: Workers, label: str, order: Array | None = None, overlap: int = 0
    ) -> Iterator[tuple[slice, Block]]:
        """Yield runs of cells and their counts, with genes in `order`.

        A block also holds up to `overlap` cells before and after its run.
        """
        genes = self.genes if order is None else self.genes[order]

        def read(run: slice) -> tuple[slice, Block]:
            cells = self.cells[max(run.start - overlap, 0) : run.stop + overlap]
            return run, self.matrix.block(cells, genes)

        return workers.stream(read, spans(len(self.cells), _CELLS_PER_BLOCK), label)
