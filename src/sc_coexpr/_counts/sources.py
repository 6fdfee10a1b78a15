"""Cutting a dataset on disk, or a dask array, into chunks: runs of cells in stored order."""

from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from .._runtime.types import Array, Matrix
from .._runtime.workers import Workers, run_single_threaded, spans, spans_up_to
from .damage import check_indptr, check_stored, check_structure, reading
from .matrix import CountMatrix
from .runners import Runner, dask_runner
from .spill import Spill
from .tasks import FromDask, Task

_ENTRIES_PER_CHUNK = 1 << 22
"""About 32 MB, so that a chunk for each of eight threads fits in a laptop's memory."""
_LEAST_ROWS = 8192
"""dask's blocks are read together up to this many cells, since each task has a fixed cost."""


class Chunks(NamedTuple):
    """Runs of cells, and the task that reads each."""

    rows: list[slice]
    tasks: list[Task[CountMatrix]]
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
    if hasattr(values, "group") or (is_dask(values) and sparse.issparse(values._meta)):
        return run_single_threaded(_load_sparse, values)
    if sparse.issparse(values):
        check_structure(values)
        return values
    with reading():
        return np.asarray(in_memory(values))


def hdf5_names(path: Path) -> list[str]:
    """Return the names at the top of an HDF5 file."""
    import h5py

    with h5py.File(path, "r") as file:
        return list(file)


def _load_sparse(matrix: Matrix, workers: Workers) -> sparse.csr_matrix:
    runner, chunks = open_chunks(matrix, workers)
    tasks = [task.then(CountMatrix.as_csr) for task in chunks.tasks]
    return sparse.vstack(list(runner.results(tasks, workers, "")), "csr")


def open_chunks(matrix: Matrix, workers: Workers) -> tuple[Runner, Chunks]:
    """Cut up a dask array or a dataset on disk, and say where its tasks are to run."""
    if is_dask(matrix):
        return dask_runner(), _dask_chunks(matrix)
    return Runner(), _dataset_chunks(matrix, workers)


def _runs(n_rows: int, n_entries: int) -> list[slice]:
    return spans(n_rows, _ENTRIES_PER_CHUNK * n_rows // max(n_entries, 1))


def _dense_rows(dataset: Any, rows: slice) -> CountMatrix:
    with reading(dataset):
        return CountMatrix(dataset[rows])


def _sparse_rows(arrays: list[Any], indptr: Array, width: int, rows: slice) -> CountMatrix:
    # Read from the arrays themselves: anndata's indexing holds the GIL for longer than they take.
    ends = indptr[rows.start : rows.stop + 1]
    with reading(arrays[0]):
        data, indices = (array[ends[0] : ends[-1]] for array in arrays)
    return _assemble([[sparse.csr_matrix((data, indices, ends - ends[0]), (len(ends) - 1, width))]])


def _transpose(columns: list[Task[CountMatrix]], rows: list[slice], workers: Workers) -> Chunks:
    """Copy runs of genes to a working file, cut so that they can be read as runs of cells."""
    spill = Spill(workers)

    def cut(read: Task[CountMatrix]) -> list[Task[Matrix]]:
        by_cell = read.run().as_csr().T.tocsr()
        return [spill.put(by_cell[run]) for run in rows]

    def side_by_side(*pieces: Matrix) -> CountMatrix:
        return CountMatrix(sparse.hstack(pieces, "csr"), checked=True)

    cuts = zip(*workers.stream(cut, columns, "sorting counts by cell"), strict=True)
    return Chunks(rows, [Task(side_by_side, *pieces) for pieces in cuts], slow=False)


def _is_compressed(array: Any) -> bool:
    """Tell whether an HDF5 dataset is compressed. zarr's arrays nearly always are."""
    return getattr(array, "compression", "zarr") is not None


def _dataset_chunks(dataset: Any, workers: Workers) -> Chunks:
    """Cut up an HDF5 or zarr array, or one of anndata's sparse datasets."""
    if not hasattr(dataset, "group"):
        rows = _runs(dataset.shape[0], dataset.size)
        tasks = [Task(partial(_dense_rows, dataset, run)) for run in rows]
        return Chunks(rows, tasks, _is_compressed(dataset))
    group, by_cell = dataset.group, dataset.format == "csr"
    length, width = dataset.shape if by_cell else dataset.shape[::-1]
    with reading(group):
        indptr, data, indices = group["indptr"][:], group["data"], group["indices"]
    check_indptr(indptr, length, indices.size, data.size)
    rows = _runs(dataset.shape[0], int(indptr[-1]))
    read = partial(_sparse_rows, [data, indices], indptr.astype(np.int64), width)
    if by_cell:
        return Chunks(rows, [Task(partial(read, run)) for run in rows], _is_compressed(data))
    # Genes differ far more than cells in their non-zeros, so they are cut by those.
    columns = spans_up_to(indptr, _ENTRIES_PER_CHUNK)
    return _transpose([Task(partial(read, run)) for run in columns], rows, workers)


def _assemble(blocks: list[list[Matrix]]) -> CountMatrix:
    """Check a grid of blocks that were just read, and join them."""
    first, is_lone = blocks[0][0], len(blocks) == len(blocks[0]) == 1
    if not sparse.issparse(first):
        return CountMatrix(first if is_lone else np.block(blocks))
    repeats = [check_stored(block) for row in blocks for block in row]
    return CountMatrix(first if is_lone else sparse.bmat(blocks, "csr"), checked=not any(repeats))


def _dask_chunks(matrix: Matrix) -> Chunks:
    """Cut up a dask array into whole rows of its blocks."""
    bounds, blocks = np.cumsum([0, *matrix.chunks[0]]), matrix.to_delayed()
    runs = spans_up_to(bounds, _LEAST_ROWS)
    rows = [slice(int(bounds[run.start]), int(bounds[run.stop])) for run in runs]
    return Chunks(rows, [Task(_assemble, FromDask(blocks[run].tolist())) for run in runs], True)
