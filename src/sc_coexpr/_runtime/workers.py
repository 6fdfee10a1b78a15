"""A pool of threads that runs kernels on fixed pieces of work, with a progress bar."""

import copy
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import cache
from itertools import pairwise
from typing import Any, Self, TypeVar

import numpy as np

from .types import Array

Task = TypeVar("Task")
Result = TypeVar("Result")

_SECONDS_BEFORE_BAR = 2.0
"""A bar that vanishes sooner than it can be read is only flicker."""
_MOST_AHEAD = 8
"""The most results that `Workers.stream` holds at once, so that memory does not grow with cores."""


def spans(length: int, most: int) -> list[slice]:
    """Cut ``range(length)`` into near-equal slices of at most `most` items."""
    count = -(-length // max(most, 1))
    return [slice(i * length // count, (i + 1) * length // count) for i in range(count)]


def spans_up_to(bounds: Array, size: int) -> list[slice]:
    """Group consecutive items, the k-th of which starts at ``bounds[k]``, to about `size`."""
    firsts = np.unique(bounds[:-1] // size, return_index=True)[1]
    return [slice(*run) for run in pairwise([*firsts, len(bounds) - 1])]


@cache
def _usable_cores() -> int:
    from joblib import cpu_count  # it knows of affinity masks and container quotas

    return cpu_count()


def _is_watched() -> bool:
    """Tell whether stderr is a terminal or a notebook. In a log, each redrawn bar would stay."""
    in_notebook = type(sys.stderr).__module__.startswith("ipykernel")
    return in_notebook or (hasattr(sys.stderr, "isatty") and sys.stderr.isatty())


class Workers:
    """Threads for the length of one call.

    Work is cut up without regard to `n_jobs`, so results do not depend on it. Pieces take well
    under a second, which is how long Ctrl-C has to wait. `quiet` workers show no bar.
    """

    def __init__(self, n_jobs: int | None = None, *, quiet: bool = False) -> None:
        if n_jobs is None or n_jobs == -1:
            n_jobs = _usable_cores()
        if not isinstance(n_jobs, int | np.integer) or n_jobs < 1:
            raise ValueError(
                f"n_jobs must be a positive integer, or None for all cores: {n_jobs!r}"
            )
        self.n_jobs = int(n_jobs)
        self._pool = ThreadPoolExecutor(self.n_jobs, thread_name_prefix="sc_coexpr")
        self._started = np.inf if quiet or not _is_watched() else time.monotonic()
        self._bar: Any = None
        self._label = ""
        self.cleanup = ExitStack()
        """Holds whatever else is to be closed when the call ends."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        self._pool.shutdown(wait=error is None, cancel_futures=True)
        if self._bar is not None:
            self._bar.close()
        self.cleanup.close()

    def map(
        self, function: Callable[[Task], Result], tasks: Sequence[Task], label: str | None = None
    ) -> list[Result]:
        """Run `function` on every task. With a `label`, the bar follows the tasks."""
        results: list[Any] = [None] * len(tasks)
        waiting = deque(enumerate(tasks))

        # Threads help themselves, the caller's included: a future for each task costs a tenth of
        # the time in wake-ups.
        def work(label: str | None) -> None:
            try:
                while True:
                    try:
                        index, task = waiting.popleft()
                    except IndexError:
                        return
                    results[index] = function(task)
                    self.show(label, len(tasks) - len(waiting), len(tasks))
            finally:
                waiting.clear()

        helpers = [self._pool.submit(work, None) for _ in range(min(self.n_jobs, len(tasks)) - 1)]
        work(label)
        for helper in helpers:
            helper.result()
        return results

    def stream(
        self, function: Callable[[Task], Result], tasks: Sequence[Task], label: str
    ) -> Iterator[Result]:
        """Yield results in order, computing a few at a time so that few are in memory."""
        ahead = min(self.n_jobs, _MOST_AHEAD)
        for first in range(0, len(tasks), ahead):
            batch = self.map(function, tasks[first : first + ahead])
            for done, result in enumerate(batch, first + 1):
                yield result
                self.show(label, done, len(tasks))

    def quietly(self) -> Self:
        """Return the same threads, for inner work that is to show no bar."""
        inner = copy.copy(self)
        inner._started = np.inf
        return inner

    def wait_for(self, function: Callable[[], Result]) -> Result:
        """Run one long library call on another thread, so that this one hears Ctrl-C."""
        return self._pool.submit(function).result()

    def show(self, label: str | None, done: int, total: int) -> None:
        """Move the bar, which appears once the call has run for a while."""
        if not label or done == total or time.monotonic() - self._started < _SECONDS_BEFORE_BAR:
            return
        if self._bar is None or label != self._label:
            from tqdm import tqdm

            if self._bar is not None:
                self._bar.close()
            # No monitor thread: it would outlive the call.
            bar = type("Bar", (tqdm,), {"monitor_interval": 0})
            self._bar, self._label = bar(desc=label, total=total, initial=done, leave=False), label
        self._bar.total = total
        self._bar.update(done - self._bar.n)


def run_single_threaded(function: Callable[..., Result], *arguments: Any) -> Result:
    """Return ``function(*arguments, workers)`` for one thread and no bar, as inside a task."""
    with Workers(1, quiet=True) as workers:
        return function(*arguments, workers)
