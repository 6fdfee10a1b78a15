"""Linear algebra whose last bits do not depend on the number of threads."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np

from .types import Array
from .workers import Workers, spans

_lock = threading.Lock()
_holders: list[Any] = []


@cache
def _controller() -> Any:
    import scipy.linalg  # noqa: F401 - only a library that is loaded can be found
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


def _hand_back() -> None:
    """Let another thread set the next limit.

    threadpoolctl ignores all threads but the last to set one, until that leaves a ``with`` block.
    """
    with _controller().limit(limits=None):
        pass


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Hold BLAS to one thread: with more, a seed's counts would change with their number.

    The limit belongs to the whole process, so the first caller sets it and the last lifts it.
    """
    with _lock:
        _holders.append(_holders[0] if _holders else _controller().limit(limits=1, user_api="blas"))
        _hand_back()
    try:
        yield
    finally:
        with _lock:
            limit = _holders.pop()
            if not _holders:
                limit.restore_original_limits()
                _hand_back()


def product(left: Array, right: Array, workers: Workers) -> Array:
    """Return ``left @ right``, in runs of 256 rows however many `workers` there are."""
    out = np.empty((len(left), right.shape[1]), left.dtype)
    workers.map(lambda rows: np.matmul(left[rows], right, out=out[rows]), spans(len(left), 256))
    return out
