"""Adding up what parts of the cells contribute."""

from collections.abc import Iterator
from typing import Any, TypeVar

Sums = TypeVar("Sums")
"""A tuple of arrays, or an object whose `arrays` are what adds up."""


def _arrays(sums: Any) -> Any:
    return sums if isinstance(sums, tuple) else sums.arrays


def add_up(parts: Iterator[Sums]) -> Sums:
    """Add all parts into the first."""
    totals = next(parts)
    for part in parts:
        for total, values in zip(_arrays(totals), _arrays(part), strict=True):
            total += values
    return totals
