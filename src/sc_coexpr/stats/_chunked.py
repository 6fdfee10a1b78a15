"""Counts that are not in memory: read a chunk of cells at a time, here or on a cluster."""

import os
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import sparse

from . import _cluster
from ._counts import Block, CountMatrix
from ._types import Array, Matrix
from ._workers import Result, Workers, spans

_ENTRIES_PER_CHUNK = 1 << 22
_LEAST_ROWS = 8192


def is_dask(matrix: Matrix) -> bool:
    """Tell a dask array, without importing dask."""
    return hasattr(matrix, "__dask_graph__") and hasattr(matrix, "chunks")


def _assemble(blocks: list[list[Matrix]]) -> Matrix:
    if len(blocks) == len(blocks[0]) == 1:
        return blocks[0][0]
    return sparse.bmat(blocks, "csr") if sparse.issparse(blocks[0][0]) else np.block(blocks)


def _apply(function: Callable[..., Result], matrix: Matrix, *arguments: Any) -> Result:
    with Workers(1, quiet=True) as workers:
        return function(CountMatrix(matrix), *arguments, workers)


def _read(dataset: Any, read: Callable[[], Result]) -> Result:
    try:
        file = getattr(getattr(dataset, "group", dataset), "file", None)
        values = read()
        # HDF5 reads zeros past the end of a file that was cut short while it was open.
        if file is not None and os.fstat(file.id.get_vfd_handle()).st_size < file.id.get_filesize():
            raise OSError("it is truncated")
    except (OSError, RuntimeError, KeyError) as error:
        raise OSError(
            f"Cannot read the counts; the file is damaged or was changed: {error}"
        ) from error
    return values


def _open_rows(dataset: Any) -> tuple[int, Callable[[slice], Matrix]]:
    """Return a dataset's number of stored values, and the function that reads some of its rows."""
    if not hasattr(dataset, "group"):
        return dataset.size, dataset.__getitem__
    # Read from the arrays themselves: anndata's indexing holds the GIL for longer than they take.
    data, indices, indptr = (
        dataset.group["data"],
        dataset.group["indices"],
        dataset.group["indptr"][:],
    )

    def read(rows: slice) -> Matrix:
        ends = indptr[rows.start : rows.stop + 1]
        arrays = data[ends[0] : ends[-1]], indices[ends[0] : ends[-1]], ends - ends[0]
        return sparse.csr_matrix(arrays, (len(ends) - 1, dataset.shape[1]))

    return int(indptr[-1]), read


class ChunkedMatrix:
    """A dask array, or a dataset on disk that is stored by rows. It reads as `CountMatrix` does.

    Each method is one pass over the chunks that it needs.
    """

    def __init__(self, matrix: Matrix) -> None:
        self.source, self.dtype = matrix, matrix.dtype
        self.n_cells, self.n_genes = matrix.shape
        self.client = _cluster.active_client() if is_dask(matrix) else None
        if is_dask(matrix):
            from dask import delayed

            # Small chunks are read together, since each read has a fixed cost.
            edges = np.cumsum([0, *matrix.chunks[0]])
            firsts = [*np.unique(edges[:-1] // _LEAST_ROWS, return_index=True)[1], len(edges) - 1]
            blocks = matrix.to_delayed()
            self.rows = [slice(int(edges[a]), int(edges[b])) for a, b in pairwise(firsts)]
            self._chunks = [delayed(_assemble)(blocks[a:b].tolist()) for a, b in pairwise(firsts)]
            self._readers = [
                partial(each.compute, scheduler="synchronous") for each in self._chunks
            ]
        else:
            n_stored, read = _read(matrix, partial(_open_rows, matrix))
            self.rows = spans(self.n_cells, _ENTRIES_PER_CHUNK * self.n_cells // max(n_stored, 1))
            self._readers = [partial(_read, matrix, partial(read, rows)) for rows in self.rows]

    def load(self, chunk: int) -> Matrix:
        """Return one chunk."""
        return self._readers[chunk]()

    def tasks(
        self, function: Callable[..., Any], arguments: dict[int, tuple[Any, ...]]
    ) -> list[Any]:
        """Return ``function(chunk, *arguments, workers)`` for some chunks, delayed."""
        from dask import delayed

        return [delayed(_apply)(function, self._chunks[k], *own) for k, own in arguments.items()]

    def each(
        self,
        function: Callable[..., Result],
        arguments: dict[int, tuple[Any, ...]],
        workers: Workers,
        label: str,
    ) -> Iterator[Result]:
        """Yield ``function(chunk, *arguments, workers)`` for some chunks, in their order."""
        if self.client is not None:
            return _cluster.results(
                _cluster.start(self.client, self.tasks(function, arguments)), workers, label
            )
        return workers.stream(
            lambda k: _apply(function, self.load(k), *arguments[k]), list(arguments), label
        )

    def locate(self, cells: Array) -> dict[int, tuple[Array, Array]]:
        """Return, for each chunk that has any, its places in `cells`, ascending, and their rows."""
        chunk = np.searchsorted([rows.stop for rows in self.rows], cells, "right")
        order = np.argsort(chunk, kind="stable")
        found = np.split(order, np.searchsorted(chunk[order], np.arange(1, len(self.rows))))
        return {
            k: (own, cells[own] - self.rows[k].start) for k, own in enumerate(found) if len(own)
        }

    def sum_rows(self, workers: Workers) -> tuple[Array, bool]:
        """Return each cell's total, and whether every value is a count."""
        sums, every = np.zeros(self.n_cells), dict.fromkeys(range(len(self.rows)), ())
        parts = self.each(CountMatrix.sum_rows, every, workers, "checking counts")
        for chunk, (own, valid) in enumerate(parts):
            if not valid:
                self.faulty_chunk = chunk
                return sums, False
            sums[self.rows[chunk]] = own
        return sums, True

    def summaries(self, groups: Sequence[Array], weights: Array, workers: Workers) -> Array:
        """Return what `CountMatrix.summaries` does, for all groups in one pass."""
        located, none = [self.locate(cells) for cells in groups], (np.empty(0, np.intp),) * 2
        arguments = {
            k: ([each.get(k, none)[1] for each in located], weights[self.rows[k]])
            for k in sorted(set().union(*located))
        }
        parts = self.each(CountMatrix.summaries, arguments, workers, "summing genes")
        return sum(parts, np.zeros((len(groups), 2, self.n_genes)))

    def take(self, cells: Array, genes: Array, workers: Workers) -> sparse.csr_matrix:
        """Load the given cells and genes."""
        located = self.locate(cells)
        arguments = {k: (rows, genes) for k, (_, rows) in located.items()}
        parts = list(self.each(CountMatrix.take, arguments, workers, "loading genes"))
        places = np.concatenate([places for places, _ in located.values()])
        return sparse.vstack(parts, "csr")[np.argsort(places)]

    def block(self, cells: Array, genes: Array, dtype: type = np.float32) -> Block:
        """Return the given cells and genes, gene by gene."""
        with Workers(1, quiet=True) as workers:
            loaded = CountMatrix(self.take(cells, genes, workers))
        return loaded.block(np.arange(len(cells)), np.arange(len(genes)), dtype)
