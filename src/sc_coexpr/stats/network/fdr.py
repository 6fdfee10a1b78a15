"""Benjamini-Hochberg adjustment from a histogram, with no sort of the pairs.

With weights, it is applied to p / w, for w = floor + g_j g_k (Genovese, Roeder and Wasserman 2006,
Biometrika 93:509). That holds the false discovery rate if the pairs' w have a mean of at most 1,
and depend only on each gene's own counts, which a permutation of the cells leaves as they are.

A pair's *evidence* is its absolute z; or with weights, −log(p / w).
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

KEPT_FDR = 0.1
"""A network that keeps only its edges has them up to this false discovery rate."""
Z_STEP = 2.0**-14
"""z is stored as a multiple of this, which makes the histogram, and so the adjustment, exact."""
N_BINS = int(39 / Z_STEP)
"""Beyond z = 39 a p-value is 0 in double precision."""
_LOG_STEP = 2.0**-10
"""With weights, log p and log w are rounded to multiples of this, both toward the safe side."""
_FLOOR = 0.1
"""No pair's weight is under this, so that strong evidence between weak genes still counts."""
_WIDEST = 8
"""A gene's log g lies within this of 0."""


def pvalues(z: Array) -> Array:
    """Return the two-sided normal tail."""
    return 2 * ndtr(-np.abs(z, dtype=np.float64))


def rounded(z: Array) -> Array:
    """Return z as it is stored."""
    return np.rint(z * np.float32(1 / Z_STEP)) * np.float32(Z_STEP)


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
    """Return the genes' log g, in steps from the least that there can be."""
    return np.rint((np.log(weights) + _WIDEST) / _LOG_STEP).astype(np.int32)


@cache
def _pair_weights() -> Array:
    """Return a pair's log w, in whole steps, for each sum of its genes' `_steps`."""
    products = np.exp(np.arange(4 * _WIDEST / _LOG_STEP + 1) * _LOG_STEP - 2 * _WIDEST)
    return np.floor(np.log(_FLOOR + products) / _LOG_STEP).astype(np.int32)


def _bins(z: Array, *weights: Array) -> Array:
    bins = np.minimum(np.abs(z) / Z_STEP, N_BINS - 1).astype(np.int32)
    if not weights:
        return bins
    bins = _surprisal().take(bins) + _pair_weights().take(_steps(weights[0]) + _steps(weights[1]))
    return np.clip(bins, 0, N_BINS - 1)


def evidence_of(z: Array, *weights: Array) -> Array:
    """Return the evidence of stored z, given any g of the pairs' first and second genes."""
    return _bins(z, *weights) * np.float32(_LOG_STEP if weights else Z_STEP)


def least_z(evidence: float, *weights: Array) -> float:
    """Return the absolute z under which no pair of genes with these g has that much `evidence`."""
    if not weights or not 0 < evidence < np.inf:
        return evidence
    heaviest = _pair_weights()[sum(_steps(each).max(initial=0) for each in weights)]
    return float(np.searchsorted(_surprisal(), np.int32(evidence / _LOG_STEP) - heaviest) * Z_STEP)


def to_pvalue(evidence: Array, *, weighted: bool) -> Array:
    """Return p, or p / w."""
    return np.exp(-evidence.astype(np.float64)) if weighted else pvalues(evidence)


class FdrTable(NamedTuple):
    """A step function: a pair with at least ``evidence[i]`` has at most ``padj[i]``."""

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
        tally = add_up(iter(tallies.values()))
        bins, step = np.flatnonzero(tally != 0), Z_STEP if weights is None else _LOG_STEP
        return cls.from_tally(bins * step, tally[bins], tally.sum(), weighted=weights is not None)

    @classmethod
    def from_tally(
        cls, evidence: Array, counts: Array, n_pairs: int, *, weighted: bool
    ) -> "FdrTable":
        """Build the table from the `counts` of the strongest pairs, by ascending `evidence`."""
        ratios = to_pvalue(evidence, weighted=weighted) * n_pairs / np.cumsum(counts[::-1])[::-1]
        padj = np.minimum.accumulate(np.r_[1, ratios])
        steps = np.diff(padj, prepend=np.inf) < 0
        return cls(np.r_[0, evidence][steps].astype(np.float32), padj[steps])

    def up_to(self, max_padj: float) -> "FdrTable":
        """Return the table in which every pair past `max_padj` has an adjusted p-value of 1."""
        kept = (self.padj <= max_padj) | (self.padj == 1)
        return FdrTable(self.evidence[kept], self.padj[kept])

    def adjust(self, z: Array, *weights: Array) -> Array:
        """Return the adjusted p-value of each stored z, given any g of its two genes."""
        if z.size < N_BINS:
            return self._at(evidence_of(z, *weights))
        return self._at(np.arange(N_BINS) * (_LOG_STEP if weights else Z_STEP))[_bins(z, *weights)]

    def _at(self, evidence: Array) -> Array:
        return self.padj[np.searchsorted(self.evidence, evidence, "right") - 1]

    def least(self, max_padj: float) -> float:
        """Return the least evidence whose adjusted p-value is at most `max_padj`."""
        return float(self.evidence[self.padj <= max_padj].min(initial=np.inf))
