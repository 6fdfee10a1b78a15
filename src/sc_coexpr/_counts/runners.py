"""Where tasks run: on this process's threads, or on the workers of a dask.distributed client."""

import copy
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, cycle, repeat
from typing import Any

import numpy as np

from .._runtime.memory import free_memory
from .._runtime.types import Array, Matrix
from .._runtime.workers import Result, Workers, run_single_threaded, spans
from .damage import reading
from .matrix import CountMatrix
from .spill import Packed, Piece, Spill, join, merge
from .sums import Sums, add_up
from .tasks import FromDask, Task

Checked = tuple[Array, bool, Task[CountMatrix] | None]
"""What `CountMatrix.sum_rows` returns for a chunk, and the task that reads any working copy."""

_SUMS_PER_TASK = 4
"""Sums that one task on a cluster adds together. It holds all of them in memory at once."""
_MOST_WAYS = 16
"""The most shares that a round of the shuffle cuts a piece into: three rounds make 4,096 bands."""


class Runner:
    """Runs tasks in this process, and keeps what later passes need in a working file."""

    def results(
        self, tasks: Sequence[Task[Result]], workers: Workers, label: str
    ) -> Iterator[Result]:
        """Yield the results of `tasks`, in order."""
        return workers.stream(Task.run, tasks, label)

    def add_up(
        self,
        function: Callable[..., Sums],
        tasks: Sequence[Task[tuple[object, ...]]],
        workers: Workers,
        label: str,
    ) -> Sums:
        """Add up ``function(part, workers, *per_cell)``; each task loads a part and its values."""
        loaded = self.results(tasks, workers, label)
        return add_up(function(part, workers.quietly(), *per_cell) for part, *per_cell in loaded)

    def check(
        self, chunks: Sequence[Task[CountMatrix]], copy: bool, workers: Workers
    ) -> Iterator[Checked]:
        """Check each chunk, and with `copy` keep it for later passes, as long as there is room."""
        spill = Spill(workers) if copy else None

        def check(chunk: CountMatrix) -> Checked:
            sums, valid, copied = _check(chunk, spill is not None and spill.has_room)
            if spill is None or copied is None:
                return sums, valid, None
            return sums, valid, spill.put(Packed.of([copied])).then(Packed.unpack)

        return self.results([chunk.then(check) for chunk in chunks], workers, "checking counts")

    def regroup(
        self, pieces: Sequence[Task[Piece]], bands: Sequence[slice], workers: Workers
    ) -> list[Task[tuple[CountMatrix, Array]]]:
        """Return, for each band of cell numbers, a task that `join`s its shares of `pieces`."""
        spill, shares = Spill(workers), list[list[Task[Piece]]]([] for _ in bands)
        for piece in self.results(pieces, workers, "sorting cells"):
            for own, band in zip(shares, bands, strict=True):
                if len((share := piece.within(band)).numbers):
                    own.append(spill.put(share))
        return [Task(join, *own) for own in shares]


class _ClusterRunner(Runner):
    """Runs tasks on a client's workers, which keep the copies and bands. Only sums come back."""

    def __init__(self, client: Any) -> None:
        self._client = client
        self._submit = partial(client.submit, pure=False)

    def _start(self, tasks: Sequence[Task[object]], places: Iterable[str] = ()) -> list[Any]:
        """Start the tasks in their order, if possible on the workers that `places` names."""
        # One by one, since tasks carry a few values a cell, which is too much for one graph.
        # Scattering those values instead would leave dask unable to redo a dead worker's tasks.
        # With its usual timeout, dask would load every task's blocks before it finished one task.
        start = partial(self._client.compute, fifo_timeout=0)
        return [
            start(task.delayed(), workers=place, allow_other_workers=place is not None)
            for task, place in zip(tasks, chain(places, repeat(None)), strict=False)
        ]

    def results(
        self, tasks: Sequence[Task[Result]], workers: Workers, label: str
    ) -> Iterator[Result]:
        return _collect(self._start(tasks), workers, label)

    def add_up(
        self,
        function: Callable[..., Sums],
        tasks: Sequence[Task[tuple[object, ...]]],
        workers: Workers,
        label: str,
    ) -> Sums:
        tasks = [task.then(_on_one_thread, function) for task in tasks]
        add = partial(self._submit, _add_to_a_copy, priority=1)
        futures = [add(*self._start(tasks[run])) for run in spans(len(tasks), _SUMS_PER_TASK)]
        while len(futures) > _SUMS_PER_TASK**2:
            futures = [add(*futures[run]) for run in spans(len(futures), _SUMS_PER_TASK)]
        return add_up(_collect(futures, workers, label))

    def check(
        self, chunks: Sequence[Task[CountMatrix]], copy: bool, workers: Workers
    ) -> Iterator[Checked]:
        free = self._client.run(free_memory)
        room = sum({address.rpartition(":")[0]: own for address, own in free.items()}.values()) / 4
        # One worker reads all of a chunk's blocks, and the chunks whose sums are added together.
        threads = [name for name, n in self._client.nthreads().items() for _ in range(n)]
        places = cycle(name for name in threads for _ in range(_SUMS_PER_TASK))
        held = self._start([chunk.then(_check, copy) for chunk in chunks], places)
        reports = self._client.map(_report, held, pure=False, priority=1)
        for sums, valid, n_bytes in _collect(reports, workers, "checking counts"):
            room, future = room - n_bytes, held.pop(0)
            kept = Task(lambda checked: CountMatrix(checked[2], checked=True), FromDask(future))
            yield sums, valid, kept if n_bytes and room > 0 else None

    def regroup(
        self, pieces: Sequence[Task[Piece]], bands: Sequence[slice], workers: Workers
    ) -> list[Task[tuple[CountMatrix, Array]]]:
        joined = self._shuffle(self._start(pieces), bands)
        return [Task(tuple, FromDask(future)) for future in joined]

    def _shuffle(self, pieces: list[Any], bands: Sequence[slice]) -> list[Any]:
        """Return a future for each band, made in rounds that cut every piece a few ways.

        dask's own ``X[order]`` has a task for each chunk and band, a number that grows with the
        square of the cells. At 128 chunks it took 10 times as long (benchmarks/shuffle.py).
        """
        rounds = max(np.ceil(np.log(len(bands)) / np.log(_MOST_WAYS)), 1)
        ways, joined = int(np.ceil(len(bands) ** (1 / rounds))), []
        for own in (bands[run] for run in spans(len(bands), -(-len(bands) // ways))):
            numbers = slice(own[0].start, own[-1].stop)
            shares = self._client.map(Piece.within, pieces, numbers=numbers, pure=False)
            if len(own) == 1:
                joined.append(self._submit(join, *shares))
            else:
                merged = [self._submit(merge, *shares[run]) for run in spans(len(shares), ways)]
                joined += self._shuffle(merged, own)
        return joined


def _check(chunk: CountMatrix, copy: bool) -> tuple[Array, bool, Matrix | None]:
    sums, valid = run_single_threaded(chunk.sum_rows)
    return sums, valid, chunk.as_csr() if copy and valid else None


def _report(checked: tuple[Array, bool, Matrix | None]) -> tuple[Array, bool, int]:
    """Put the size of the copy in its place, so that the copy stays with its worker."""
    sums, valid, copied = checked
    return sums, valid, 0 if copied is None else copied.data.nbytes + copied.indices.nbytes


def _on_one_thread(loaded: tuple[object, ...], function: Callable[..., Sums]) -> Sums:
    return run_single_threaded(lambda workers: function(loaded[0], workers, *loaded[1:]))


def _add_to_a_copy(first: Sums, *others: Sums) -> Sums:
    # If a worker dies, dask may run this again on the same inputs, so they must stay as they are.
    return add_up(iter([copy.deepcopy(first), *others]))


def _collect(futures: list[Any], workers: Workers, label: str) -> Iterator[Any]:
    """Yield the futures' results in order. Letting go of them on Ctrl-C cancels their tasks."""
    total = len(futures)
    try:
        while futures:
            with reading():
                result = futures.pop(0).result()
            yield result
            workers.show(label, total - len(futures), total)
    finally:
        futures.clear()


def dask_runner() -> Runner:
    """Return the runner for a dask array: the user's cluster if there is one, else this process."""
    try:
        return _ClusterRunner(sys.modules["distributed"].default_client())
    except (KeyError, ValueError):
        return Runner()
