"""Counts that are not in memory, gone through a chunk of cells at a time."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from scipy import sparse

from .._runtime.types import Array, Matrix
from .._runtime.workers import Workers, run_single_threaded
from .matrix import CountMatrix
from .sources import open_chunks
from .tasks import Task, lazy_matrix


class ChunkedMatrix:
    """A dask array, or a dataset on disk. It reads as `CountMatrix` does, while `workers` last.

    Each method is one pass over the chunks that it needs.
    """

    def __init__(self, matrix: Matrix, workers: Workers) -> None:
        self.source, self.dtype = matrix, matrix.dtype
        self.n_cells, self.n_genes = matrix.shape
        self.runner, (self._rows, self._chunks, self._slow) = open_chunks(matrix, workers)

    def load(self, chunk: int) -> sparse.csr_matrix:
        """Return one chunk."""
        tasks = [self._chunks[chunk].then(CountMatrix.as_csr)]
        return run_single_threaded(lambda workers: next(self.runner.results(tasks, workers, "")))

    def locate(
        self, groups: Sequence[Array]
    ) -> list[tuple[Task[CountMatrix], list[Array], list[Array]]]:
        """Return the chunks that hold cells of `groups`.

        With each come, by group, the positions of those cells in the group, and their rows in it.
        """
        stops, by_group = [rows.stop for rows in self._rows], []
        for cells in groups:
            chunk = np.searchsorted(stops, cells, "right")
            order = np.argsort(chunk, kind="stable")
            by_group.append(np.split(order, np.searchsorted(chunk[order], range(1, len(stops)))))
        return [
            (chunk, own, [cells[at] - rows.start for cells, at in zip(groups, own, strict=True)])
            for chunk, rows, *own in zip(self._chunks, self._rows, *by_group, strict=True)
            if any(map(len, own))
        ]

    def sum_rows(self, workers: Workers) -> tuple[Array, bool]:
        """Return each cell's total, and whether every value is a count.

        This is the first pass. If the source is slow, it leaves a working copy for the others.
        """
        sums, checked = np.zeros(self.n_cells), self.runner.check(self._chunks, self._slow, workers)
        for k, (own, valid, copied) in enumerate(checked):
            if not valid:
                self.faulty_chunk = k
                return sums, False
            sums[self._rows[k]], self._chunks[k] = own, copied or self._chunks[k]
        return sums, True

    def summaries(self, groups: Sequence[Array], weights: Array, workers: Workers) -> Array:
        """Return what `CountMatrix.summaries` does, for all groups in one pass."""
        add = partial(run_single_threaded, CountMatrix.summaries)
        run_of = dict(zip(self._chunks, self._rows, strict=True))
        tasks = [
            chunk.then(add, rows, weights[run_of[chunk]]) for chunk, _, rows in self.locate(groups)
        ]
        zeros = np.zeros((len(groups), 2, self.n_genes))
        return sum(self.runner.results(tasks, workers, "summing genes"), zeros)

    def _on_every_chunk(
        self, function: Callable[..., Matrix], per_cell: Sequence[Array]
    ) -> list[Task[Matrix]]:
        """Return a task a chunk for ``function(chunk, first_cell, *per_cell, workers)``."""
        call = partial(run_single_threaded, function)
        return [
            chunk.then(call, rows.start, *(each[rows] for each in per_cell))
            for chunk, rows in zip(self._chunks, self._rows, strict=True)
        ]

    def by_cell(
        self, function: Callable[..., Array], workers: Workers, label: str, *per_cell: Array
    ) -> Array:
        """Return what `CountMatrix.by_cell` does."""
        tasks = self._on_every_chunk(
            lambda chunk, _, *rest: chunk.by_cell(function, rest[-1], "", *rest[:-1]), per_cell
        )
        return np.concatenate(list(self.runner.results(tasks, workers, label)))

    def transform(
        self, function: Callable[..., Matrix], workers: Workers, *per_cell: Array
    ) -> Matrix:
        """Return what `CountMatrix.transform` does, as a dask array."""
        # It outlives this call's working copy, so it reads from the source.
        tasks = ChunkedMatrix(self.source, workers)._on_every_chunk(function, per_cell)
        (like,) = self.runner.results([tasks[0].then(lambda chunk: chunk[:0])], workers, "")
        return lazy_matrix(tasks, self._rows, like)

    def take(self, cells: Array, genes: Array, workers: Workers) -> sparse.csr_matrix:
        """Load the given cells and genes."""
        located = self.locate([cells])
        tasks = [chunk.then(CountMatrix.take, rows, genes) for chunk, _, [rows] in located]
        stacked = sparse.vstack(list(self.runner.results(tasks, workers, "loading genes")), "csr")
        return stacked[np.argsort(np.concatenate([positions for _, [positions], _ in located]))]
