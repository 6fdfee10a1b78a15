"""Tools: they read counts from an AnnData and store their results in it."""

from ._coexpression import coexpression
from ._compare import compare_estimators
from ._simulate import simulate_copula

__all__ = ["coexpression", "compare_estimators", "simulate_copula"]
