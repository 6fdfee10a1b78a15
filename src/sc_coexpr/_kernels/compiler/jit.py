"""The one place that knows how kernels are compiled.

Kernels are serial and release the GIL; threads come from `Workers`. numba's own ``parallel=True``
kills forked children (OpenMP) or aborts when two threads call it (workqueue).
"""

import contextlib
import pickle
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import numba
from numba.core import caching, serialize

Function = TypeVar("Function", bound=Callable[..., Any])

_SOURCES = zlib.crc32(
    b"".join(f.read_bytes() for f in sorted(Path(__file__).parents[1].rglob("*.py")))
)
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}


class _Checksummed(caching.CompileResultCacheImpl):
    """Stores machine code through zlib for its checksum: corrupt code would crash the process."""

    def reduce(self, compiled: Any) -> bytes:
        return zlib.compress(serialize.dumps(super().reduce(compiled)), 1)

    def rebuild(self, context: Any, stored: bytes) -> Any:
        return super().rebuild(context, pickle.loads(zlib.decompress(stored)))


class _Cache(caching.FunctionCache):
    """A cache on disk whose failure, of whatever kind, costs only the time to compile again."""

    _impl_class = _Checksummed

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            return super().load_overload(signature, context)
        except Exception:
            with contextlib.suppress(OSError):
                self.flush()  # a corrupt index would also stop the new code from being saved
            return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with contextlib.suppress(Exception):
            super().save_overload(signature, compiled)


def kernel(function: Function) -> Function:
    """Compile a function that Python calls, and cache it on disk if anywhere is writable."""
    # numba names its cache after the function and notices edits to that one file only.
    function.__qualname__ += f"_{_SOURCES:08x}"
    compiled: Any = numba.njit(**_OPTIONS)(function)
    with contextlib.suppress(RuntimeError):
        compiled._cache = _Cache(function)
    return compiled


def helper(function: Function) -> Function:
    """Compile a function that only kernels call, inlined into each of them."""
    compiled: Any = numba.njit(**_OPTIONS, forceinline=True, no_cpython_wrapper=True)(function)
    return compiled
