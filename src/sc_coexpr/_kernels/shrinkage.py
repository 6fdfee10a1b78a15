"""Pairs on a grid of noise level and of size in units of that noise."""

import numpy as np

from .._runtime.types import Array
from . import SIZE_BEND, SIZE_BINS
from .jit import helper, kernel


@helper
def _place(size: np.float32) -> np.float32:
    share = size / (size + np.float32(SIZE_BEND))
    return np.float32(SIZE_BINS - 1.001) * (share if share < 1 else np.float32(1))


@kernel
def tally_pairs(t: Array, row_levels: Array, levels: Array, lower_only: bool, tally: Array) -> None:
    """Count the pairs into ``tally[level, size]``; a pair's level is the sum of its genes'."""
    half, bins = np.float32(0.5), np.empty(len(levels), np.uint32)
    flat = tally.ravel()
    for j in range(len(t)):
        own = row_levels[j]
        for k in range(len(bins)):
            level, size = np.int32(own + levels[k] + half), np.int32(_place(abs(t[j, k])) + half)
            bins[k] = level * SIZE_BINS + size
        for k in range(j if lower_only else len(bins)):
            flat[bins[k]] += 1


@kernel
def scale_pairs(t: Array, row_levels: Array, levels: Array, factors: Array) -> None:
    """Multiply each `t` by its factor, interpolated in a table that is laid out as the tally is."""
    one = np.uint32(1)
    for j in range(len(t)):
        own = row_levels[j]
        for k in range(len(levels)):
            x, y = own + levels[k], _place(abs(t[j, k]))
            level, size = np.uint32(np.int32(x)), np.uint32(np.int32(y))
            x, y = x - np.float32(level), y - np.float32(size)
            low = factors[level, size] + y * (factors[level, size + one] - factors[level, size])
            high = factors[level + one, size]
            high += y * (factors[level + one, size + one] - high)
            t[j, k] *= low + x * (high - low)
