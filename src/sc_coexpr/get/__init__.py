"""Getters: stored results as labelled tables."""

from ._edges import edges
from ._matrix import matrix
from ._modules import modules

__all__ = ["edges", "matrix", "modules"]
