"""Tools: they read counts from an AnnData and store their results in it."""

from ._coexpression import coexpression

__all__ = ["coexpression"]
