"""Tasks on the workers of a dask.distributed client."""

import copy
import sys
from collections.abc import Iterator, Sequence
from typing import Any

from ._sums import add_up
from ._workers import Workers

_FAN_IN = 4


def active_client() -> Any:
    """Return the user's client, or None. Nothing is imported that the user has not imported."""
    if (distributed := sys.modules.get("distributed")) is None:
        return None
    try:
        return distributed.default_client()
    except ValueError:
        return None


def results(client: Any, tasks: Sequence[Any], workers: Workers, label: str) -> Iterator[Any]:
    """Compute delayed tasks, and yield their results in order. Ctrl-C drops those that remain."""
    futures = client.compute(list(tasks))
    for done in range(1, len(futures) + 1):
        yield futures.pop(0).result()
        workers.show(label, done, len(tasks))


def _add_copies(first: Any, *others: Any) -> Any:
    # If a worker dies, dask may run this again on the same inputs, so they must stay as they are.
    return add_up(iter([copy.deepcopy(first), *others]))


def total(client: Any, tasks: Sequence[Any], workers: Workers, label: str) -> Any:
    """Add up delayed sums on the workers, in a fixed order, and bring back the total alone."""
    from dask import delayed

    def tree(parts: Sequence[Any]) -> list[Any]:
        return [
            delayed(_add_copies)(*parts[k : k + _FAN_IN]) for k in range(0, len(parts), _FAN_IN)
        ]

    tasks = tree(tasks)
    while len(tasks) > _FAN_IN:
        tasks = tree(tasks)
    return add_up(results(client, tasks, workers, label))
