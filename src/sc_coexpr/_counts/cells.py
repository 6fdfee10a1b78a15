"""The chosen cells and genes of one network, handed over a part at a time."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from .._runtime.types import Array, Matrix
from .._runtime.workers import Workers, spans
from .block import Block
from .chunked import ChunkedMatrix
from .matrix import CountMatrix
from .runners import Runner
from .sums import Sums, add_up
from .tasks import Task

_CELLS_PER_BLOCK = 1536
"""A panel of this many cells, 384 KB, stays in the L2 cache while it is filled and multiplied."""
_DENSE_ENTRIES_PER_PART = 1 << 25


def most_cells_per_part(n_genes: int) -> int:
    """Return the most cells in a part, chosen so that its dense form stays under 128 MB."""
    return max(_DENSE_ENTRIES_PER_PART // max(n_genes, 512), 1)


class Part(NamedTuple):
    """Some `rows` and `genes` of a matrix in memory, in order.

    The part's own cells are ``rows[own]``. Any others are their neighbours in depth, which the rank
    estimator compares them with, and which belong to other parts.
    """

    matrix: CountMatrix
    rows: Array
    genes: Array
    own: slice

    @classmethod
    def of(cls, matrix: Matrix) -> "Part":
        """Return all of `matrix`."""
        n_cells, n_genes = matrix.shape
        return cls(CountMatrix(matrix), np.arange(n_cells), np.arange(n_genes), slice(0, n_cells))

    def _runs(self) -> list[slice]:
        runs = spans(self.own.stop - self.own.start, _CELLS_PER_BLOCK)
        return [slice(self.own.start + run.start, self.own.start + run.stop) for run in runs]

    def scan(
        self, function: Callable[..., Sums], label: str, workers: Workers, *per_cell: Array
    ) -> Sums:
        """Add up ``function(rows, *per_cell)`` over runs of cells."""

        def run(cells: slice) -> Sums:
            rows = self.matrix.rows(self.rows[cells], self.genes)
            return function(rows, *(each[cells] for each in per_cell))

        return add_up(workers.stream(run, self._runs(), label))

    def blocks(
        self, workers: Workers, label: str, order: Array, overlap: int = 0
    ) -> Iterator[tuple[slice, Block]]:
        """Yield runs of cells and their counts, with genes in `order`.

        A block also holds up to `overlap` cells before and after its run.
        """

        def read(run: slice) -> tuple[slice, Block]:
            cells = self.rows[max(run.start - overlap, 0) : run.stop + overlap]
            return run, Block.of(self.matrix.rows(cells, self.genes[order]))

        return workers.stream(read, self._runs(), label)


PendingPart = tuple[slice | Array, Task[Part]]
"""The positions of a part's cells among all the network's, and the task that loads the part."""


class Cells:
    """Some `rows` and `genes` of a matrix, in order. `arrange` makes them."""

    def __init__(
        self,
        matrix: CountMatrix | ChunkedMatrix,
        rows: Array,
        genes: Array,
        parts: Sequence[PendingPart] = (),
    ) -> None:
        self._matrix, self._rows, self._genes, self._parts = matrix, rows, genes, parts
        self._runner = matrix.runner if isinstance(matrix, ChunkedMatrix) else Runner()
        self.n_cells, self.n_genes = len(rows), len(genes)
        self.is_one_part = not parts
        """Whether `add_up` hands over all the cells at once."""

    def in_small_parts(self) -> "Cells":
        """Return the same cells in parts of at most `most_cells_per_part`, without neighbours."""
        if not isinstance(matrix := self._matrix, CountMatrix):
            return self
        parts = [
            (run, Task(partial(Part, matrix, rows, self._genes, slice(0, len(rows)))))
            for run in spans(self.n_cells, most_cells_per_part(self.n_genes))
            for rows in [self._rows[run]]
        ]
        return Cells(matrix, self._rows, self._genes, parts)

    def load(self, workers: Workers) -> Part:
        """Return all the cells as one part."""
        if isinstance(self._matrix, CountMatrix):
            return Part(self._matrix, self._rows, self._genes, slice(0, self.n_cells))
        return Part.of(self._matrix.take(self._rows, self._genes, workers))

    def add_up(
        self, function: Callable[..., Sums], workers: Workers, label: str, *per_cell: Array
    ) -> Sums:
        """Add up ``function(part, workers, *per_cell)`` over the parts, wherever they are.

        Each of `per_cell` has a row for every cell; a part gets its cells' rows, neighbours
        included. `function` may be sent to other processes, so it must not hold on to `self`.
        """
        if self.is_one_part:
            return function(self.load(workers), workers, *per_cell)
        tasks = [
            load.then(lambda *loaded: loaded, *(each[positions] for each in per_cell))
            for positions, load in self._parts
        ]
        return self._runner.add_up(function, tasks, workers, label)

    def scan(
        self, function: Callable[..., Sums], workers: Workers, label: str, *per_cell: Array
    ) -> Sums:
        """Add up ``function(rows, *per_cell)`` over runs of cells, each a `Rows`."""
        return self.add_up(
            lambda part, *rest: part.scan(function, label, *rest), workers, label, *per_cell
        )
