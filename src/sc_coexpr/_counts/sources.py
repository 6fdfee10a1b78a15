"""Reading runs of cells from a dataset in an HDF5 file, or from a dask array."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from .._runtime.types import Array, Matrix
from .._runtime.workers import Workers, spans
from .spill import Spill

_ENTRIES_PER_CHUNK = 1 << 22
_LEAST_ROWS = 8192


class Chunks(NamedTuple):
    """Runs of cells, and the function that reads each."""

    rows: list[slice]
    readers: list[Callable[[], Matrix]]
    slow: bool
    """Whether reading them again takes longer than reading a working copy would."""
    delayed: Sequence[Any] = ()
    """For a dask array, the chunks as dask computes them."""


def is_dask(matrix: Matrix) -> bool:
    """Tell a dask array, without importing dask."""
    return hasattr(matrix, "__dask_graph__") and hasattr(matrix, "chunks")


def in_memory(value: Any) -> Any:
    """Load a lazy or backed array or table; return anything else as it is."""
    if hasattr(value, "to_memory"):
        return value.to_memory()
    return value.compute() if is_dask(value) else value


def as_matrix(values: Any, name: str) -> Matrix:
    """Return what a user passed for a matrix as a sparse one or an array."""
    if hasattr(values, "obs_names"):
        raise TypeError(f"{name} must be a matrix, not an AnnData. Pass its .X, or a layer.")
    values = in_memory(values)
    return values if sparse.issparse(values) else np.asarray(values)


@contextmanager
def _reading(file: Any = None) -> Iterator[None]:
    try:
        yield
        # HDF5 reads zeros past the end of a file that was cut short while it was open.
        if file is not None and os.fstat(file.id.get_vfd_handle()).st_size < file.id.get_filesize():
            raise OSError("it is truncated")
    except (OSError, RuntimeError, KeyError, ValueError) as error:
        raise OSError(
            f"Cannot read the counts: {error}. If they are in a file, it is damaged or was changed."
        ) from error


def _runs(n_rows: int, n_entries: int) -> list[slice]:
    return spans(n_rows, _ENTRIES_PER_CHUNK * n_rows // max(n_entries, 1))


def _dense_rows(dataset: Any, rows: slice) -> Array:
    with _reading(dataset.file):
        return dataset[rows]


def _sparse_rows(group: Any, indptr: Array, width: int, rows: slice) -> sparse.csr_matrix:
    # Read from the arrays themselves: anndata's indexing holds the GIL for longer than they take.
    ends = indptr[rows.start : rows.stop + 1]
    with _reading(group.file):
        data, indices = (group[name][ends[0] : ends[-1]] for name in ("data", "indices"))
    return sparse.csr_matrix((data, indices, ends - ends[0]), (len(ends) - 1, width))


def _turn(
    columns: Sequence[Callable[[], sparse.csr_matrix]], rows: list[slice], workers: Workers
) -> list[Callable[[], Matrix]]:
    """Copy chunks of genes to a working file, cut so that they can be read as chunks of cells."""
    spill = Spill(workers)

    def cut(read: Callable[[], sparse.csr_matrix]) -> list[Callable[[], Matrix]]:
        by_cell = read().T.tocsr()
        return [spill.put(by_cell[run]) for run in rows]

    def join(pieces: Sequence[Callable[[], Matrix]]) -> Matrix:
        return sparse.hstack([read() for read in pieces], "csr")

    cuts = workers.stream(cut, columns, "sorting counts by cell")
    return [partial(join, pieces) for pieces in zip(*cuts, strict=True)]


def dataset_chunks(dataset: Any, workers: Workers) -> Chunks:
    """Cut up an HDF5 dataset, or one of anndata's sparse ones."""
    n_cells, n_genes = dataset.shape
    if not hasattr(dataset, "group"):
        rows = _runs(n_cells, dataset.size)
        readers = [partial(_dense_rows, dataset, run) for run in rows]
        return Chunks(rows, [*readers], dataset.compression is not None)
    group = dataset.group
    with _reading(group.file):
        indptr, compressed = group["indptr"][:], group["data"].compression is not None
    rows = _runs(n_cells, int(indptr[-1]))
    if dataset.format == "csr":
        read = partial(_sparse_rows, group, indptr, n_genes)
        return Chunks(rows, [partial(read, run) for run in rows], compressed)
    # Genes differ far more than cells in their non-zeros, so they are cut by those.
    firsts = np.unique(indptr[:-1] // _ENTRIES_PER_CHUNK, return_index=True)[1]
    read = partial(_sparse_rows, group, indptr, n_cells)
    columns = [partial(read, slice(*run)) for run in pairwise([*firsts, n_genes])]
    return Chunks(rows, _turn(columns, rows, workers), slow=False)


def _assemble(blocks: Sequence[Sequence[Matrix]]) -> Matrix:
    if len(blocks) == len(blocks[0]) == 1:
        return blocks[0][0]
    if sparse.issparse(blocks[0][0]):
        return sparse.bmat(blocks, "csr")
    return np.block([list(row) for row in blocks])


def _compute(graph: dict[Any, Any], keys: list[list[Any]]) -> Matrix:
    import dask
    from dask.optimization import cull

    with _reading():
        return _assemble(dask.get(cull(graph, keys)[0], keys))


def _stand_alone(graph: dict[Any, Any], keys: list[list[Any]]) -> dict[Any, Any] | None:
    """Return the graph of some blocks, if each is made by one task that waits for no other."""
    from dask.optimization import cull
    from dask.task_spec import GraphNode, Task

    try:
        own = cull(graph, keys)[0]
    except KeyError:  # a block is on a worker already
        return None
    n_tasks = sum(isinstance(node, Task) for node in own.values())
    plain = all(isinstance(node, GraphNode) for node in own.values())
    return own if plain and n_tasks <= sum(map(len, keys)) else None


def dask_chunks(matrix: Matrix) -> Chunks:
    """Cut up a dask array. Small blocks are read together, since each read has a fixed cost."""
    from dask import delayed

    edges, blocks = np.cumsum([0, *matrix.chunks[0]]), matrix.to_delayed()
    firsts = [*np.unique(edges[:-1] // _LEAST_ROWS, return_index=True)[1], len(edges) - 1]
    graph, simple = dict(blocks[0, 0].dask), True
    rows, readers, chunks = [], list[Callable[[], Matrix]](), []
    for first, stop in pairwise(firsts):
        keys = [[block.key for block in row] for row in blocks[first:stop]]
        rows.append(slice(int(edges[first]), int(edges[stop])))
        readers.append(partial(_compute, graph, keys))
        # Left to the scheduler, a chunk's blocks are read by several workers and then moved.
        if simple := simple and (own := _stand_alone(graph, keys)) is not None:
            chunks.append(delayed(partial(_compute, own, keys), traverse=False)())
        else:
            chunks.append(delayed(_assemble)(blocks[first:stop].tolist()))
    return Chunks(rows, readers, True, chunks)
