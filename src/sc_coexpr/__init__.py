"""Gene co-expression in single cells, free of sequencing-depth artefacts."""

from importlib.metadata import version

from . import datasets, get, pl, pp, stats, tl

__all__ = ["datasets", "get", "pl", "pp", "stats", "tl"]
__version__ = version("sc-coexpr")
