"""Counts in a compact form, and a temporary file that holds them between passes."""

import pickle
import shutil
import tempfile
import threading
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np
from scipy import sparse

from .._runtime.types import Array
from .._runtime.workers import Workers

Value = TypeVar("Value")


class Packed(NamedTuple):
    """Rows of counts as CSR arrays, in the smallest types that hold them."""

    indptr: Array
    genes: Array
    counts: Array

    @classmethod
    def of(cls, parts: Sequence[sparse.csr_matrix]) -> "Packed":
        """Pack the rows of some matrices, one below the other."""
        widest = max(part.shape[1] for part in parts)
        largest = max(int(part.data.max(initial=0)) for part in parts)
        arrays = [cls(part.indptr, part.indices, part.data) for part in parts]
        return _stack(arrays, np.min_scalar_type(widest), np.min_scalar_type(largest))

    def rows(self, first: int, stop: int) -> "Packed":
        """Return a run of the rows, without a copy."""
        ends = self.indptr[first : stop + 1]
        entries = slice(ends[0], ends[-1])
        return Packed(ends - ends[0], self.genes[entries], self.counts[entries])


def _stack(parts: Sequence[Packed], gene_type: Any, count_type: Any) -> Packed:
    return Packed(
        np.concatenate([[0], *(np.diff(part.indptr) for part in parts)]).cumsum(),
        np.concatenate([part.genes for part in parts], dtype=gene_type, casting="unsafe"),
        np.concatenate([part.counts for part in parts], dtype=count_type, casting="unsafe"),
    )


def unpack(parts: Sequence[Packed], n_genes: int) -> sparse.csr_matrix:
    """Return the parts one below the other, in types that the kernels are compiled for anyway."""
    exact = np.result_type(np.float32, *{part.counts.dtype for part in parts})
    indptr, genes, counts = _stack(parts, np.int32, exact)
    return sparse.csr_matrix((counts, genes, indptr), (len(indptr) - 1, n_genes))


class Spill:
    """A file that lasts as long as `workers`. It has no name, so no crash leaves it behind."""

    def __init__(self, workers: Workers) -> None:
        self._file = workers.cleanup.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        self._lock, self._size = threading.Lock(), 0

    @property
    def has_room(self) -> bool:
        """Whether the file takes less than a quarter of the space that it could have."""
        return 3 * self._size < shutil.disk_usage(tempfile.gettempdir()).free

    def put(self, value: Value) -> Callable[[], Value]:
        """Write `value`, and return the function that reads it back."""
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
        return partial(self._get, offset, len(data))

    def _get(self, offset: int, size: int) -> Any:
        with self._lock:
            self._file.seek(offset)
            data = self._file.read(size)
        return pickle.loads(data)
