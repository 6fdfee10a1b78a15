"""Counts in a compact form, and a temporary file that holds them between passes."""

import pickle
import shutil
import tempfile
import threading
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from .._runtime.types import Array
from .._runtime.workers import Result, Workers
from .matrix import CountMatrix
from .tasks import Task


class Packed(NamedTuple):
    """Rows of counts as CSR arrays, in the smallest types that hold them: 3 to 4 bytes a count."""

    indptr: Array
    indices: Array
    data: Array
    shape: tuple[int, int]

    @classmethod
    def of(cls, parts: Sequence[sparse.csr_matrix]) -> "Packed":
        """Pack the rows of some matrices, one below the other."""
        widest = max(part.shape[1] for part in parts)
        largest = max(int(part.data.max(initial=0)) for part in parts)
        return _stack(parts, np.min_scalar_type(widest), np.min_scalar_type(largest))

    def unpack(self, *below: "Packed") -> CountMatrix:
        """Return these rows and any `below`, in types that the kernels are compiled for anyway."""
        exact = np.result_type(np.float32, *{part.data.dtype for part in (self, *below)})
        indptr, indices, data, shape = _stack([self, *below], np.int32, exact)
        return CountMatrix(sparse.csr_matrix((data, indices, indptr), shape), checked=True)


def _stack(parts: Sequence[Packed | sparse.csr_matrix], index_type: Any, count_type: Any) -> Packed:
    return Packed(
        np.concatenate([[0], *(np.diff(part.indptr) for part in parts)]).cumsum(),
        np.concatenate([part.indices for part in parts], dtype=index_type, casting="unsafe"),
        np.concatenate([part.data for part in parts], dtype=count_type, casting="unsafe"),
        (sum(part.shape[0] for part in parts), max(part.shape[1] for part in parts)),
    )


class Piece(NamedTuple):
    """The counts of some cells on their way to a band, in the ascending order of `numbers`."""

    numbers: Array
    counts: Packed

    def within(self, numbers: slice) -> "Piece":
        """Return the cells whose numbers lie in a range, without a copy."""
        first, stop = np.searchsorted(self.numbers, [numbers.start, numbers.stop]).tolist()
        indptr, indices, data, (_, n_genes) = self.counts
        own, ends = slice(indptr[first], indptr[stop]), indptr[first : stop + 1] - indptr[first]
        counts = Packed(ends, indices[own], data[own], (stop - first, n_genes))
        return Piece(self.numbers[first:stop], counts)


def join(*pieces: Piece) -> tuple[CountMatrix, Array]:
    """Return the pieces' counts as one matrix, and the order of rows that sorts their numbers."""
    order = np.argsort(np.concatenate([piece.numbers for piece in pieces]))
    return Packed.unpack(*(piece.counts for piece in pieces)), order


def merge(*pieces: Piece) -> Piece:
    """Return the cells of several pieces as one piece."""
    matrix, order = join(*pieces)
    numbers = np.concatenate([piece.numbers for piece in pieces])[order]
    return Piece(numbers, Packed.of([matrix.as_csr()[order]]))


class Spill:
    """A working file that lasts as long as `workers`. It has no name, so no crash leaves it."""

    def __init__(self, workers: Workers) -> None:
        self._file = workers.cleanup.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        self._lock, self._size = threading.Lock(), 0

    @property
    def has_room(self) -> bool:
        """Whether the file takes less than a quarter of the space that it could have."""
        return 3 * self._size < shutil.disk_usage(tempfile.gettempdir()).free

    def put(self, value: Result) -> Task[Result]:
        """Write `value`, and return the task that reads it back."""
        data = pickle.dumps(value, protocol=5)
        with self._lock:
            offset = self._file.seek(self._size)
            try:
                self._size += self._file.write(data)
            except OSError as error:
                raise OSError(
                    f"Cannot keep a working copy of the counts in {tempfile.gettempdir()}: "
                    f"{error}. Set TMPDIR to a folder with more room."
                ) from error
        return Task(partial(self._get, offset, len(data)))

    def _get(self, offset: int, size: int) -> Any:
        with self._lock:
            self._file.seek(offset)
            data = self._file.read(size)
        return pickle.loads(data)
