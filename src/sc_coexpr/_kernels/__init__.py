"""Compiled loops. A module loads on first use, so importing the package does not import numba."""

from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from . import (
        adjusted,
        bridge,
        copula,
        counts,
        cscore,
        de,
        gamma,
        kendall,
        pairs,
        products,
        rank,
        reference,
        samples,
        scores,
        shrinkage,
        thinning,
    )

__all__ = [
    "adjusted",
    "bridge",
    "copula",
    "counts",
    "cscore",
    "de",
    "gamma",
    "kendall",
    "pairs",
    "products",
    "rank",
    "reference",
    "samples",
    "scores",
    "shrinkage",
    "thinning",
]

PANEL = 64
"""Genes side by side in a panel: an array ``[cell, gene]`` whose rows are whole SIMD vectors."""

BUNDLE = 16
"""The most entries in a bundle of a `Block`. From 8 to 24, speed differs by a few percent."""

NODES = 8
"""Interpolation nodes in one interval of depth."""

WINDOW = 16
"""Neighbours in depth on each side that a cell is compared with; they fill a 32-bit word."""

COUNT_BINS = 200
"""Bins in the histogram of a gene's counts; the last starts at 3e7."""

RADIX = 16
"""Children of a node in the tree that counts concordant pairs."""

CURVE = 64
"""Correlations at which one bridge curve is tabulated."""

SMALL_COUNT = 32
"""Counts below this are tallied one by one for the Gamma fit; larger ones are interpolated."""

SIZE_BINS, SIZE_BEND = 129, 6.0
"""For shrinkage, pairs of t standard errors are binned by t / (|t| + bend)."""

LANES = 16
"""Lists that a kernel adds up in vectors are padded to a multiple of this."""

V_LIMIT, V_STEP = 7.0, 1 / 16
"""The range and step of the normal deviates at which a gene's Gamma quantile is tabulated."""


def __getattr__(name: str) -> ModuleType:
    if name in __all__:
        return import_module(f"{__name__}.{name}")
    raise AttributeError(name)
