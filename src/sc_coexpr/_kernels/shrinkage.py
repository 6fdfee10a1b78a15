"""Pairs on a grid of noise and of size in units of that noise."""

import numpy as np

from .._runtime.types import Array
from . import LANES, SIZE_BEND, SIZE_BINS
from .compiler.jit import helper, kernel
from .compiler.vector import add_scaled, load, store, zeros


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
def shrink_pairs(
    evidence: Array,
    shared: Array,
    first: Array,
    second: Array,
    listed: bool,
    unit: np.float32,
    table: Array,
) -> None:
    """Replace the pairs' `shared` parts by their estimates, as `Shrinkage.estimate` defines them.

    `first` and `second` hold the two genes' noise sd, its step, 1 / sqrt(d) and slope: by row and
    by column of a tile, or if `listed` both by column. `table` is laid out as the tally, and holds
    the posterior mean of a rest t over 1 + |t|.
    """
    flat, one, size = table.ravel(), np.float32(1), shared.shape[1]
    own, bins = np.empty((4, size), np.float32), np.empty(size, np.uint32)
    t, along, across = (
        np.empty(size, np.float32),
        np.empty(size, np.float32),
        np.empty(size, np.float32),
    )
    for j in range(len(shared)):
        # Several short loops, so that all but the one that reads the table vectorise.
        for figure in range(4):
            for k in range(size):
                value = first[figure, k] if listed else first[figure, j]
                own[figure, k] = (
                    value + second[figure, k] if figure == 1 else value * second[figure, k]
                )
        for k in range(size):
            t[k] = (evidence[j, k] * unit - shared[j, k]) / own[0, k]
            x, y = own[1, k], _place(t[k])
            bins[k] = np.int32(x) * SIZE_BINS + np.int32(y)
            across[k], along[k] = x - np.float32(np.int32(x)), y - np.float32(np.int32(y))
        for k in range(size):
            at = np.uint64(bins[k])
            low, high = flat[at], flat[at + np.uint64(SIZE_BINS)]
            low += along[k] * (flat[at + np.uint64(1)] - low)
            high += along[k] * (flat[at + np.uint64(SIZE_BINS + 1)] - high)
            along[k] = low + across[k] * (high - low)
        for k in range(size):
            m = (shared[j, k] + (one + abs(t[k])) * along[k] * own[0, k]) * own[2, k]
            m = min(max(m, -one), one)
            shared[j, k] = m * (m + own[3, k] * (one - m))


@kernel
def fit_mixtures(likelihood: Array, counts: Array, prior: Array, steps: int, out: Array) -> None:
    """Take `steps` of EM from the weights in `out`, as `mixture_weights` describes."""
    n_cases = likelihood.shape[2]
    shares, lanes = np.empty(n_cases, np.float32), np.empty(LANES, np.float32)
    for mixture in range(len(out)):
        weights = out[mixture]
        for _ in range(steps):
            for i in range(n_cases):
                shares[i] = 0
            for c in range(len(weights)):
                own, weight = likelihood[mixture, c], weights[c]
                for i in range(n_cases):
                    shares[i] += weight * own[i]
            for i in range(n_cases):
                shares[i] = counts[i] / shares[i]
            total = np.float32(0)
            for c in range(len(weights)):
                own, sums = likelihood[mixture, c], zeros(np.float32, LANES)
                for i in range(0, n_cases, LANES):
                    sums = add_scaled(sums, load(shares, i, LANES), load(own, i, LANES))
                store(lanes, 0, sums)
                claimed = np.float32(0)
                for k in range(LANES):
                    claimed += lanes[k]
                weights[c] = weights[c] * claimed + prior[c]
                total += weights[c]
            for c in range(len(weights)):
                weights[c] /= total
