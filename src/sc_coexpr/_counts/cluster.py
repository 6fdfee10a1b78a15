"""Tasks on the workers of a dask.distributed client."""

import copy
import sys
from collections.abc import Iterator, Sequence
from typing import Any

from .._runtime.workers import Workers, spans
from .sums import add_up

_FAN_IN = 4


def active_client() -> Any:
    """Return the user's client, or None. Nothing is imported that the user has not imported."""
    if (distributed := sys.modules.get("distributed")) is None:
        return None
    try:
        return distributed.default_client()
    except ValueError:
        return None


def start(client: Any, tasks: Sequence[Any]) -> list[Any]:
    """Submit delayed tasks one by one: they carry a few values a cell, too much for one graph.

    Scattering those values instead would leave dask unable to redo a dead worker's tasks.
    """
    return [client.compute(task) for task in tasks]


def results(futures: list[Any], workers: Workers, label: str) -> Iterator[Any]:
    """Yield the results in order. Letting go of the futures on Ctrl-C cancels their tasks."""
    total = len(futures)
    try:
        while futures:
            yield futures.pop(0).result()
            workers.show(label, total - len(futures), total)
    finally:
        futures.clear()


def _add_copies(first: Any, *others: Any) -> Any:
    # If a worker dies, dask may run this again on the same inputs, so they must stay as they are.
    return add_up(iter([copy.deepcopy(first), *others]))


def total(client: Any, tasks: Sequence[Any], workers: Workers, label: str) -> Any:
    """Add up delayed sums on the workers, in a fixed order, and bring back a few totals."""

    def add(parts: list[Any]) -> Any:
        return client.submit(_add_copies, *parts, pure=False, priority=1)

    futures = [add(start(client, tasks[run])) for run in spans(len(tasks), _FAN_IN)]
    while len(futures) > _FAN_IN**2:
        futures = [add(futures[run]) for run in spans(len(futures), _FAN_IN)]
    return add_up(results(futures, workers, label))
