"""Getters: stored results as labelled tables."""

from ._edges import edges
from ._matrix import matrix

__all__ = ["edges", "matrix"]
