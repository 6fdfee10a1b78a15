"""The one place that knows how kernels are compiled.

Kernels are serial and release the GIL; threads come from `Workers`. numba's own ``parallel=True``
kills forked children (OpenMP) or aborts when two threads call it (workqueue).
"""

import contextlib
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import numba

Function = TypeVar("Function", bound=Callable[..., Any])

_SOURCES = zlib.crc32(b"".join(f.read_bytes() for f in sorted(Path(__file__).parent.glob("*.py"))))
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}


def kernel(function: Function) -> Function:
    """Compile a function that Python calls, and cache it on disk if anywhere is writable."""
    # numba names its cache after the function and notices edits to that one file only.
    function.__qualname__ += f"_{_SOURCES:08x}"
    compiled: Any = numba.njit(**_OPTIONS)(function)
    with contextlib.suppress(RuntimeError):
        compiled.enable_caching()
    return compiled


def helper(function: Function) -> Function:
    """Compile a function that only kernels call, inlined into each of them."""
    compiled: Any = numba.njit(**_OPTIONS, forceinline=True, no_cpython_wrapper=True)(function)
    return compiled
