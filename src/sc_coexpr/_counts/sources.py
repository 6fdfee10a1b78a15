"""Cutting a dataset on disk, or a dask array, into chunks: runs of cells in stored order."""

from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from .._runtime.types import Array, Matrix
from .._runtime.workers import Workers, spans
from .damage import reading
from .spill import Spill
from .tasks import FromDask, Task

_ENTRIES_PER_CHUNK = 1 << 22
"""About 32 MB, so that a chunk for each of eight threads fits in a laptop's memory."""
_LEAST_ROWS = 8192
"""dask's blocks are read together up to this many cells, since each task has a fixed cost."""


class Chunks(NamedTuple):
    """Runs of cells, and the task that reads each."""

    rows: list[slice]
    tasks: list[Task[Matrix]]
    slow: bool
    """Whether reading them again takes longer than reading a working copy would."""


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


def _runs(n_rows: int, n_entries: int) -> list[slice]:
    return spans(n_rows, _ENTRIES_PER_CHUNK * n_rows // max(n_entries, 1))


def _dense_rows(dataset: Any, rows: slice) -> Array:
    with reading(dataset.file):
        return dataset[rows]


def _sparse_rows(group: Any, indptr: Array, width: int, rows: slice) -> sparse.csr_matrix:
    # Read from the arrays themselves: anndata's indexing holds the GIL for longer than they take.
    ends = indptr[rows.start : rows.stop + 1]
    with reading(group.file):
        data, indices = (group[name][ends[0] : ends[-1]] for name in ("data", "indices"))
    return sparse.csr_matrix((data, indices, ends - ends[0]), (len(ends) - 1, width))


def _transpose(columns: list[Task[Matrix]], rows: list[slice], workers: Workers) -> Chunks:
    """Copy runs of genes to a working file, cut so that they can be read as runs of cells."""
    spill = Spill(workers)

    def cut(read: Task[Matrix]) -> list[Task[Matrix]]:
        by_cell = read.run().T.tocsr()
        return [spill.put(by_cell[run]) for run in rows]

    cuts = zip(*workers.stream(cut, columns, "sorting counts by cell"), strict=True)
    return Chunks(rows, [Task(lambda *own: sparse.hstack(own, "csr"), *own) for own in cuts], False)


def dataset_chunks(dataset: Any, workers: Workers) -> Chunks:
    """Cut up an HDF5 dataset, or one of anndata's sparse ones."""
    n_cells, n_genes = dataset.shape
    if not hasattr(dataset, "group"):
        rows = _runs(n_cells, dataset.size)
        tasks = [Task(partial(_dense_rows, dataset, run)) for run in rows]
        return Chunks(rows, tasks, dataset.compression is not None)
    group = dataset.group
    with reading(group.file):
        indptr, compressed = group["indptr"][:], group["data"].compression is not None
    rows = _runs(n_cells, int(indptr[-1]))
    read = partial(_sparse_rows, group, indptr, n_genes if dataset.format == "csr" else n_cells)
    if dataset.format == "csr":
        return Chunks(rows, [Task(partial(read, run)) for run in rows], compressed)
    # Genes differ far more than cells in their non-zeros, so they are cut by those.
    columns = _runs_up_to(indptr, _ENTRIES_PER_CHUNK)
    return _transpose([Task(partial(read, run)) for run in columns], rows, workers)


def _runs_up_to(bounds: Array, size: int) -> list[slice]:
    """Group consecutive items, the k-th of which starts at ``bounds[k]``, to about `size`."""
    firsts = np.unique(bounds[:-1] // size, return_index=True)[1]
    return [slice(*run) for run in pairwise([*firsts, len(bounds) - 1])]


def _assemble(blocks: list[list[Matrix]]) -> Matrix:
    if len(blocks) == len(blocks[0]) == 1:
        return blocks[0][0]
    return sparse.bmat(blocks, "csr") if sparse.issparse(blocks[0][0]) else np.block(blocks)


def dask_chunks(matrix: Matrix) -> Chunks:
    """Cut up a dask array into whole rows of its blocks."""
    bounds, blocks = np.cumsum([0, *matrix.chunks[0]]), matrix.to_delayed()
    runs = _runs_up_to(bounds, _LEAST_ROWS)
    rows = [slice(int(bounds[run.start]), int(bounds[run.stop])) for run in runs]
    return Chunks(rows, [Task(_assemble, FromDask(blocks[run].tolist())) for run in runs], True)
