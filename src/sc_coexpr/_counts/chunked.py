"""Counts that are not in memory: gone through a chunk of cells at a time, here or on a cluster."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from .._runtime.types import Array, Matrix
from .._runtime.workers import Result, Workers, run_single_threaded
from . import cluster
from .matrix import Block, CountMatrix
from .sources import dask_chunks, dataset_chunks, is_dask
from .spill import Packed, Spill, unpack


def _apply(function: Callable[..., Result], matrix: Matrix, *arguments: Any) -> Result:
    return run_single_threaded(function, CountMatrix(matrix), *arguments)


def _by_cell(function: Callable[..., Array], chunk: CountMatrix, *arguments: Any) -> Array:
    *per_cell, workers = arguments
    return chunk.by_cell(function, workers, "", *per_cell)


def _read_back(read: Callable[[], Packed], n_genes: int) -> Matrix:
    return unpack([read()], n_genes)


class ChunkedMatrix:
    """A dask array, or a dataset on disk. It reads as `CountMatrix` does, while `workers` last.

    Each method is one pass over the chunks that it needs.
    """

    def __init__(self, matrix: Matrix, workers: Workers) -> None:
        self.source, self.dtype = matrix, matrix.dtype
        self.n_cells, self.n_genes = matrix.shape
        self.client = cluster.active_client() if is_dask(matrix) else None
        chunks = dask_chunks(matrix) if is_dask(matrix) else dataset_chunks(matrix, workers)
        self.rows, self._readers, self._slow, self._delayed = chunks

    def load(self, chunk: int) -> Matrix:
        """Return one chunk."""
        return self._readers[chunk]()

    def tasks(
        self, function: Callable[..., Any], arguments: dict[int, tuple[Any, ...]]
    ) -> list[Any]:
        """Return ``function(chunk, *arguments, workers)`` for some chunks, delayed."""
        from dask import delayed

        return [delayed(_apply)(function, self._delayed[k], *own) for k, own in arguments.items()]

    def each(
        self,
        function: Callable[..., Result],
        arguments: dict[int, tuple[Any, ...]],
        workers: Workers,
        label: str,
    ) -> Iterator[Result]:
        """Yield ``function(chunk, *arguments, workers)`` for some chunks, in their order."""
        if self.client is not None:
            futures = cluster.start(self.client, self.tasks(function, arguments))
            return cluster.results(futures, workers, label)
        return workers.stream(
            lambda k: _apply(function, self.load(k), *arguments[k]), list(arguments), label
        )

    def locate(self, groups: Sequence[Array]) -> dict[int, list[tuple[Array, Array]]]:
        """Return, for each chunk that has any, each group's places in it and their rows there."""
        found: dict[int, list[tuple[Array, Array]]] = {k: [] for k in range(len(self.rows))}
        for cells in groups:
            chunk = np.searchsorted([rows.stop for rows in self.rows], cells, "right")
            order = np.argsort(chunk, kind="stable")
            splits = np.searchsorted(chunk[order], np.arange(1, len(self.rows)))
            for k, places in enumerate(np.split(order, splits)):
                found[k].append((places, cells[places] - self.rows[k].start))
        return {k: own for k, own in found.items() if any(len(places) for places, _ in own)}

    def sum_rows(self, workers: Workers) -> tuple[Array, bool]:
        """Return each cell's total, and whether every value is a count.

        This is the first pass. If the source is slow, it leaves a working copy for the others.
        """
        sums, every = np.zeros(self.n_cells), range(len(self.rows))
        if self._slow and self.client is None:
            check = partial(self._check_and_copy, Spill(workers))
            parts = workers.stream(partial(run_single_threaded, check), every, "checking counts")
        else:
            arguments = dict.fromkeys(every, ())
            parts = self.each(CountMatrix.sum_rows, arguments, workers, "checking counts")
        for chunk, (own, valid) in enumerate(parts):
            if not valid:
                self.faulty_chunk = chunk
                return sums, False
            sums[self.rows[chunk]] = own
        return sums, True

    def _check_and_copy(self, spill: Spill, chunk: int, workers: Workers) -> tuple[Array, bool]:
        counts = CountMatrix(self.load(chunk))
        sums, valid = counts.sum_rows(workers)
        if valid and spill.has_room:
            packed = Packed.of([counts.as_csr(workers)])
            self._readers[chunk] = partial(_read_back, spill.put(packed), self.n_genes)
        return sums, valid

    def summaries(self, groups: Sequence[Array], weights: Array, workers: Workers) -> Array:
        """Return what `CountMatrix.summaries` does, for all groups in one pass."""
        arguments = {
            k: ([rows for _, rows in own], weights[self.rows[k]])
            for k, own in self.locate(groups).items()
        }
        parts = self.each(CountMatrix.summaries, arguments, workers, "summing genes")
        return sum(parts, np.zeros((len(groups), 2, self.n_genes)))

    def by_cell(
        self, function: Callable[..., Array], workers: Workers, label: str, *per_cell: Array
    ) -> Array:
        """Return what `CountMatrix.by_cell` does."""
        arguments = {k: tuple(each[rows] for each in per_cell) for k, rows in enumerate(self.rows)}
        return np.concatenate(
            list(self.each(partial(_by_cell, function), arguments, workers, label))
        )

    def take(self, cells: Array, genes: Array, workers: Workers) -> sparse.csr_matrix:
        """Load the given cells and genes."""
        located = self.locate([cells])
        arguments = {k: (rows, genes) for k, [(_, rows)] in located.items()}
        parts = list(self.each(CountMatrix.take, arguments, workers, "loading genes"))
        places = np.concatenate([places for [(places, _)] in located.values()])
        return sparse.vstack(parts, "csr")[np.argsort(places)]

    def block(self, cells: Array, genes: Array, dtype: type = np.float32) -> Block:
        """Return the given cells and genes, gene by gene."""
        loaded = CountMatrix(run_single_threaded(self.take, cells, genes))
        return loaded.block(np.arange(len(cells)), np.arange(len(genes)), dtype)
