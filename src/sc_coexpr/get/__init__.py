"""Getters: stored results as labelled tables."""

from ._edges import edges
from ._genes import genes, graph
from ._matrix import matrix
from ._modules import module_scores, modules
from ._overlap import module_overlap
from ._summary import module_summary

__all__ = [
    "edges",
    "genes",
    "graph",
    "matrix",
    "module_overlap",
    "module_scores",
    "module_summary",
    "modules",
]
