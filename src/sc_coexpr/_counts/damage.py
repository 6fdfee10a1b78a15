"""Noticing that counts are damaged, before a kernel or SciPy follows their indices.

zarr reads a missing file as a run of zeros, so some checks look for what that leaves behind.
"""

import os
import re
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from .. import _kernels
from .._runtime.types import Array, Matrix

_READERS = "h5py", "zarr", "numcodecs", "anndata._core.sparse_dataset"
_NOT_DAMAGE = re.compile("closed|invalid.* id|plugin|not registered|not available", re.IGNORECASE)
"""How the readers speak of a file that was closed, or of a compressor that is not installed."""
_LOST_RUN = 256
"""The fewest zeros in a row that count as a lost file. zarr's files hold many thousand values."""


class DamagedError(OSError, ValueError):
    """Counts that cannot be read, or whose arrays contradict each other."""


def _damaged(fault: object) -> DamagedError:
    fault = " ".join(str(fault).split())
    return DamagedError(f"The matrix of counts is damaged or was changed: {fault}.")


@contextmanager
def reading(dataset: Any = None) -> Iterator[None]:
    """Report a failure to decode a file in one line. Any other error passes as it is."""
    try:
        yield
    except (MemoryError, ImportError, DamagedError):
        raise
    except Exception as error:
        frames = traceback.walk_tb(error.__traceback__)
        in_reader = any(f.f_globals.get("__name__", "").startswith(_READERS) for f, _ in frames)
        errno = getattr(error, "errno", None)
        of_system = errno is not None or isinstance(error, ConnectionError | TimeoutError)
        if in_reader and not of_system and not _NOT_DAMAGE.search(str(error)):
            raise _damaged(error) from error
        raise
    # HDF5 reads zeros past the end of a file on disk that was cut short while it was open.
    file: Any = getattr(dataset, "file", None)
    on_disk = file is not None and file.driver == "sec2"
    if on_disk and os.fstat(file.id.get_vfd_handle()).st_size < file.id.get_filesize():
        raise _damaged("its file is truncated")


def check_indptr(indptr: Array, n_rows: int, n_indices: int, n_values: int) -> None:
    """Raise unless `indptr` cuts that many stored indices and values into `n_rows` rows."""
    if n_indices != n_values:
        raise _damaged(f"it has {n_indices:,} indices for {n_values:,} values")
    if indptr.shape != (n_rows + 1,) or indptr.dtype.kind not in "iu":
        raise _damaged(f"its indptr is not {n_rows + 1:,} integers")
    if indptr[0] != 0 or np.any(indptr[1:] < indptr[:-1]) or not n_values >= indptr[-1]:
        raise _damaged(f"its indptr does not rise from 0 to its {n_values:,} values")
    if n_values > indptr[-1] == 0:
        raise _damaged("its indptr is all zeros")


def check_structure(matrix: Matrix) -> bool:
    """Raise if a CSR or CSC matrix is damaged. Tell whether it may store some entry twice."""
    if getattr(matrix, "format", "") not in ("csr", "csc") or matrix.ndim != 2:
        return True
    n_rows, n_columns = matrix.shape if matrix.format == "csr" else matrix.shape[::-1]
    indptr, indices = matrix.indptr, matrix.indices
    check_indptr(indptr, n_rows, len(indices), len(matrix.data))
    in_range, repeats, in_first = _kernels.counts.inspect_indices(indptr, indices, n_columns)
    if not in_range:
        raise _damaged(f"it has an index outside 0 to {n_columns - 1:,}")
    if not repeats:
        return False
    # Repeats are legitimate, but not a long run of index 0 in a matrix that repeats no other.
    if repeats == in_first and n_columns > 1 and np.diff(_zero_runs(indices)).max() >= 16:
        raise _damaged("a run of its indices is all zeros, as when a file is missing")
    # Nor are empty rows at the start, then one that holds their entries and so all the repeats.
    first = int(np.argmax(indptr[1:] > 0))
    row = indices[: indptr[first + 1]]
    if first and _LOST_RUN <= repeats == row.size - np.unique(row).size:
        raise _damaged("its indptr starts with a run of zeros, as when a file is missing")
    return True


def check_stored(matrix: Matrix) -> bool:
    """Do as `check_structure` for a matrix that was just read, and look for lost values too.

    Stored zeros are legitimate: setting genes or cells to 0 leaves them. A lost file differs in
    that all zeros lie in runs over whole rows, and such a run starts or ends within a row.
    """
    repeats = check_structure(matrix)
    if getattr(matrix, "format", "") not in ("csr", "csc"):
        return repeats
    data = matrix.data[: matrix.indptr[-1]]
    # A glance at a few values in every `_LOST_RUN` clears nearly all matrices.
    if data[: len(data) - len(data) % _LOST_RUN].reshape(-1, _LOST_RUN)[:, :8].any(axis=1).all():
        return repeats
    runs, indptr = _zero_runs(data), np.unique(matrix.indptr)
    starts, stops = runs.T
    over_rows = np.searchsorted(indptr, stops, "right") - np.searchsorted(indptr, starts) > 1
    lost = over_rows & (stops - starts >= _LOST_RUN) & ~np.isin(runs, indptr).all(axis=1)
    if lost.any() and np.all(over_rows | (starts == 0) | (stops == len(data))):
        raise _damaged("a run of its values is all zeros, as when a file is missing")
    return repeats


def _zero_runs(values: Array) -> Array:
    """Return the start and stop of each run of zeros, as ``[run, 2]``."""
    return np.flatnonzero(np.diff(values == 0, prepend=False, append=False)).reshape(-1, 2)
