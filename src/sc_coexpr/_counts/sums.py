"""Adding up what parts of the cells contribute."""

from collections.abc import Iterator
from typing import Any, TypeVar

Sums = TypeVar("Sums")
"""A tuple of arrays, an object whose `arrays` add up, or one that can `merge` another."""


def _arrays(sums: Any) -> Any:
    return sums if isinstance(sums, tuple) else sums.arrays


def add_up(parts: Iterator[Sums]) -> Sums:
    """Add all parts into the first."""
    totals = next(parts)
    for part in parts:
        if hasattr(totals, "merge"):
            totals.merge(part)
            continue
        for total, values in zip(_arrays(totals), _arrays(part), strict=True):
            total += values
    return totals
