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
def tally_pairs(t: Array, steps: Array, lower_only: bool, tally: Array) -> None:
    """Count a tile's pairs into ``tally[step, size]``."""
    half, bins = np.float32(0.5), np.empty(t.shape[1], np.uint32)
    flat = tally.ravel()
    for j in range(len(t)):
        for k in range(len(bins)):
            bins[k] = np.int32(steps[j, k] + half) * SIZE_BINS + np.int32(_place(t[j, k]) + half)
        for k in range(j if lower_only else len(bins)):
            flat[bins[k]] += 1


@kernel
def shrink_pairs(t: Array, steps: Array, table: Array) -> None:
    """Replace each `t` by 1 + |t| times its value in a table that is laid out as the tally is."""
    flat, one, size = table.ravel(), np.float32(1), 256
    bins, along, across = (
        np.empty(size, np.uint32),
        np.empty(size, np.float32),
        np.empty(size, np.float32),
    )
    # In short runs, so that the loop that finds the places vectorises.
    for first in range(0, len(t), size):
        own, own_steps = t[first : first + size], steps[first : first + size]
        for k in range(len(own)):
            x, y = own_steps[k], _place(own[k])
            bins[k] = np.int32(x) * SIZE_BINS + np.int32(y)
            across[k], along[k] = x - np.float32(np.int32(x)), y - np.float32(np.int32(y))
        for k in range(len(own)):
            at = np.uint64(bins[k])
            low, high = flat[at], flat[at + np.uint64(SIZE_BINS)]
            low += along[k] * (flat[at + np.uint64(1)] - low)
            high += along[k] * (flat[at + np.uint64(SIZE_BINS + 1)] - high)
            own[k] = (one + abs(own[k])) * (low + across[k] * (high - low))
