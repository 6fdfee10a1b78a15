"""Adding up what parts of the cells contribute."""

from collections.abc import Iterator
from functools import reduce
from typing import Any, TypeVar

Sums = TypeVar("Sums")
"""Something that supports ``+=`` in place, or a tuple of such things."""


def add_into(total: Any, part: Any) -> Any:
    """Add `part` into `total`, and return that. `part` stays as it is."""
    if not isinstance(total, tuple):
        total += part
        return total
    for each in zip(total, part, strict=True):
        add_into(*each)
    return total


def add_up(parts: Iterator[Sums]) -> Sums:
    """Add all parts into the first."""
    return reduce(add_into, parts)
