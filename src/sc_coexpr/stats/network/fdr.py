"""Benjamini-Hochberg adjustment from a histogram, with no sort of the pairs.

With weights, it is applied to p / w, for w = floor + g_j g_k (Genovese, Roeder and Wasserman 2006, Biometrika
93:509). That holds the false discovery rate if the pairs' weights have a mean of at most 1, and
depend only on each gene's own counts, which a permutation of the cells leaves as they are.
"""

import threading
from collections import defaultdict
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.special import log_ndtr, ndtr

from ... import _kernels
from ..._counts.sums import add_up
from ..._runtime.types import Array
from ..._runtime.workers import Workers, spans

Z_STEP = 2.0**-14
"""z is stored as a multiple of this, which makes the histogram, and so the adjustment, exact."""
_LOG_STEP = 2.0**-10
"""With weights, log p and log w are rounded to multiples of this, both toward the safe side."""
_FLOOR = 0.1
"""No pair's weight is under this, so that strong evidence between weak genes still counts."""
_WIDEST = 8
"""A gene's log weight lies within this of 0."""
N_BINS = int(39 / Z_STEP)
"""Beyond z = 39 a p-value is 0 in double precision."""


def pvalues(z: Array) -> Array:
    """Return the two-sided normal tail."""
    return 2 * ndtr(-np.abs(z, dtype=np.float64))


def _bins(z: Array) -> Array:
    return np.minimum(np.abs(z) / Z_STEP, N_BINS - 1).astype(np.int32)


def look_up(function: Callable[[Array], Array], z: Array) -> Array:
    """Apply a function of its size to stored z, at most once for each value that it can take."""
    if z.size < N_BINS:
        return function(z)
    table, flat, result = function(np.arange(N_BINS) * Z_STEP), z.ravel(), np.empty(z.size)
    for part in spans(z.size, 1 << 16):
        table.take(_bins(flat[part]), out=result[part])
    return result.reshape(z.shape)


@cache
def _surprisal() -> Array:
    """Return −log p, in whole steps, for each bin of z."""
    log_p = np.log(2) + log_ndtr(-Z_STEP * np.arange(N_BINS))
    return np.maximum(-log_p / _LOG_STEP, 0).astype(np.int32)


def normalised_weights(weights: Array, targets: Array) -> Array:
    """Scale the genes' g so that the tested pairs' w have a mean of 1, and round them down."""
    own = weights[targets] if len(targets) else weights
    total = own.sum() * weights.sum() - (own.sum() ** 2 + own @ own) / 2
    n_pairs = len(own) * len(weights) - len(own) * (len(own) + 1) / 2
    logs = np.log(np.maximum(weights * np.sqrt((1 - _FLOOR) * n_pairs / total), 1e-300))
    return np.exp(np.floor(logs.clip(-_WIDEST, _WIDEST) / _LOG_STEP) * _LOG_STEP)


def _steps(weights: Array) -> Array:
    """Return the genes' log weights, in steps from the least that there can be."""
    return np.rint((np.log(weights) + _WIDEST) / _LOG_STEP).astype(np.int32)


@cache
def _pair_weights() -> Array:
    """Return a pair's log weight, in whole steps, for each sum of its genes' `_steps`."""
    products = np.exp(np.arange(4 * _WIDEST / _LOG_STEP + 1) * _LOG_STEP - 2 * _WIDEST)
    return np.floor(np.log(_FLOOR + products) / _LOG_STEP).astype(np.int32)


class FdrTable(NamedTuple):
    """A step function: a pair whose evidence is at least ``evidence[i]`` has at most ``padj[i]``.

    The evidence is the absolute z; or with weights, −log(p / w).
    """

    evidence: Array
    padj: Array

    @classmethod
    def of(cls, z: Array, targets: Array, weights: Array | None, workers: Workers) -> "FdrTable":
        """Round `z` in place, and adjust over its pairs. Any `targets` are its rows' genes."""
        genes = targets if len(targets) else np.arange(len(z))
        has_row = np.isin(np.arange(z.shape[1]), genes)
        weighting = None if weights is None else (_surprisal(), _steps(weights), _pair_weights())
        tallies: dict[int, Array] = defaultdict(lambda: np.zeros(N_BINS, np.int64))

        def count(rows: slice) -> None:
            given = z[rows], genes[rows], has_row, Z_STEP, weighting
            _kernels.pairs.round_and_tally(*given, tallies[threading.get_ident()])

        workers.map(count, spans(len(z), 128))
        return cls.from_tally(add_up(iter(tallies.values())), weighted=weights is not None)

    @classmethod
    def from_tally(cls, tally: Array, *, weighted: bool) -> "FdrTable":
        """Build the table from the number of pairs at each step of evidence."""
        bins = np.flatnonzero(tally != 0)
        at_least = np.cumsum(tally[bins][::-1])[::-1]
        evidence = np.concatenate([[0], bins * (_LOG_STEP if weighted else Z_STEP)])
        p = np.exp(-evidence[1:]) if weighted else pvalues(evidence[1:])
        padj = np.minimum.accumulate(np.concatenate([[1], p * at_least[0] / at_least]))
        steps = np.diff(padj, prepend=np.inf) < 0
        return cls(evidence[steps].astype(np.float32), padj[steps])

    def adjust(self, z: Array, first: Array | None = None, second: Array | None = None) -> Array:
        """Return the adjusted p-value of each stored z, given any weights of its two genes."""
        if first is None or second is None:
            return look_up(lambda each: self._at(np.abs(each)), z)
        steps = _surprisal()[_bins(z)] + _pair_weights()[_steps(first) + _steps(second)]
        np.clip(steps, 0, N_BINS - 1, out=steps)
        if z.size < N_BINS:
            return self._at(steps * _LOG_STEP)
        return self._at(np.arange(N_BINS) * _LOG_STEP)[steps]

    def _at(self, evidence: Array) -> Array:
        return self.padj[np.searchsorted(self.evidence, evidence, "right") - 1]

    def least_z(self, max_padj: float, weights: Array | None) -> float:
        """Return an absolute z under which no pair's adjusted p-value is at most `max_padj`."""
        least = float(self.evidence[self.padj <= max_padj].min(initial=np.inf))
        if weights is None or not 0 < least < np.inf:
            return least
        steps = least / _LOG_STEP - _pair_weights()[2 * _steps(weights).max(initial=0)]
        return float(np.searchsorted(_surprisal(), steps) * Z_STEP)
