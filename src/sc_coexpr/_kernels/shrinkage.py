"""Pairs on a grid of noise and of size in units of that noise."""

import numpy as np

from .._runtime.types import Array
from . import SIZE_BEND, SIZE_BINS
from .jit import helper, kernel


@helper
def _place(t: np.float32) -> np.float32:
    share = t / (abs(t) + np.float32(SIZE_BEND))
    return np.float32((SIZE_BINS - 1.001) / 2) * (
        np.float32(1) + (share if abs(share) <= 1 else np.float32(0))
    )


@kernel
def tally_pairs(t: Array, row_steps: Array, steps: Array, lower_only: bool, tally: Array) -> None:
    """Count the pairs into ``tally[step, size]``; a pair's step of noise is the sum of its genes'."""
    half, bins = np.float32(0.5), np.empty(len(steps), np.uint32)
    flat = tally.ravel()
    for j in range(len(t)):
        own = row_steps[j]
        for k in range(len(bins)):
            step, size = np.int32(own + steps[k] + half), np.int32(_place(t[j, k]) + half)
            bins[k] = step * SIZE_BINS + size
        for k in range(j if lower_only else len(bins)):
            flat[bins[k]] += 1


@kernel
def scale_pairs(t: Array, row_steps: Array, steps: Array, factors: Array) -> None:
    """Replace each `t` by 1 + |t| times its factor, from a table that is laid out as the tally."""
    one = np.uint32(1)
    for j in range(len(t)):
        own = row_steps[j]
        for k in range(len(steps)):
            x, y = own + steps[k], _place(t[j, k])
            step, size = np.uint32(np.int32(x)), np.uint32(np.int32(y))
            x, y = x - np.float32(step), y - np.float32(size)
            low = factors[step, size] + y * (factors[step, size + one] - factors[step, size])
            high = factors[step + one, size]
            high += y * (factors[step + one, size + one] - high)
            t[j, k] = (np.float32(1) + abs(t[j, k])) * (low + x * (high - low))
