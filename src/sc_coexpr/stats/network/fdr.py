"""Benjamini-Hochberg adjustment from a histogram of z, with no sort of the pairs."""

import threading
from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from ... import _kernels
from ..._counts.sums import add_up
from ..._runtime.types import Array
from ..._runtime.workers import Workers, spans

Z_STEP = 2.0**-14
"""z is stored as a multiple of this, which makes the histogram, and so the adjustment, exact."""

N_BINS = int(39 / Z_STEP)
"""Beyond z = 39 a p-value is 0 in double precision."""


def pvalues(z: Array) -> Array:
    """Return the two-sided normal tail."""
    return 2 * ndtr(-np.abs(z, dtype=np.float64))


def look_up(function: Callable[[Array], Array], z: Array) -> Array:
    """Apply `pvalues` or `FdrTable.adjust` to stored z, at most once for each value it can take."""
    if z.size < N_BINS:
        return function(z)
    table, flat, result = function(np.arange(N_BINS) * Z_STEP), z.ravel(), np.empty(z.size)
    for part in spans(z.size, 1 << 16):
        table.take((np.abs(flat[part]) / Z_STEP).astype(np.intp), mode="clip", out=result[part])
    return result.reshape(z.shape)


class FdrTable(NamedTuple):
    """A step function: a pair whose absolute z is at least ``z[i]`` has at most ``padj[i]``."""

    z: Array
    padj: Array

    @classmethod
    def of(cls, z: Array, targets: Array, workers: Workers) -> "FdrTable":
        """Round `z` in place, and adjust over its pairs. Any `targets` are its rows' genes."""
        genes = targets if len(targets) else np.arange(len(z))
        has_row = np.isin(np.arange(z.shape[1]), genes)
        tallies: dict[int, Array] = defaultdict(lambda: np.zeros(N_BINS, np.int64))

        def count(rows: slice) -> None:
            tally = tallies[threading.get_ident()]
            _kernels.pairs.round_and_tally(z[rows], genes[rows], has_row, Z_STEP, tally)

        workers.map(count, spans(len(z), 128))
        return cls.from_tally(add_up(iter(tallies.values())))

    @classmethod
    def from_tally(cls, tally: Array) -> "FdrTable":
        """Build the table from the number of pairs at each multiple of `Z_STEP`."""
        bins = np.flatnonzero(tally != 0)
        at_least = np.cumsum(tally[bins][::-1])[::-1]
        z = np.concatenate([[0], bins * Z_STEP])
        padj = np.minimum.accumulate(np.concatenate([[1], pvalues(z[1:]) * at_least[0] / at_least]))
        steps = np.diff(padj, prepend=np.inf) < 0
        return cls(z[steps].astype(np.float32), padj[steps])

    def adjust(self, z: Array) -> Array:
        """Return the adjusted p-value of each stored z."""
        return self.padj[np.searchsorted(self.z, np.abs(z), "right") - 1]

    def threshold(self, max_padj: float) -> float:
        """Return the least absolute z whose adjusted p-value is at most `max_padj`."""
        return float(self.z[self.padj <= max_padj].min(initial=np.inf))
