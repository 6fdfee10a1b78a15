"""Empirical-Bayes estimates from the test's evidence: shared factors, plus a sparse rest.

The correlation of two genes' scores is about r sqrt(d_j d_k), for their reliabilities d, plus noise
of variance 1 / cells. Unlike a moment estimate, it has no heavy tails: one cell cannot move it.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import log_ndtr, softmax

from ... import _kernels
from ..._counts.sums import add_up
from ..._kernels import SIZE_BEND, SIZE_BINS
from ..._pairs.tiles import LowRank, PairList, Pairs, Tile, tiles
from ..._runtime.types import Array
from ..._runtime.workers import Workers, spans
from .factors import Support, mixture_weights, shared_loadings

_REST_SDS = np.r_[0, np.outer([1, -1], 0.8 * 2.0 ** np.arange(-9, 1)).ravel()]
"""The prior's components for what the factors leave: none, and half-normals of either sign."""
_NOISE_STEP = 0.15
"""The spacing, in log standard deviation, of the table of shrinkage factors."""
_MISFIT = 0.1
"""The relative error of the map from scores to expression, between Gamma and log-normal laws."""
_BEYOND_DOUBT = 10
"""No handful of cells gives this much evidence."""
_MOMENT_NOISE = 8
"""n var(r) / r² of a strong moment estimate, for expression as skewed as an exponential."""


class GeneScale(NamedTuple):
    """How the correlation of each gene's scores relates to the one that is estimated."""

    reliability: Array
    """d: the share of the score's variance that is signal."""
    log_sd: Array
    """The uncertainty of log d."""
    slope: Array
    """q: for m = the scores' correlation / sqrt(d_j d_k), r = m (q_j q_k + (1 − q_j q_k) m)."""
    steadying: Array
    """What puts the plain estimate on the moderated variance; 0 if it is undefined."""


def _rest_means(tally: Array, least_sd: float, workers: Workers) -> Array:
    """Fit the prior of the rest t; return posterior mean / (1 + |t|) for each bin."""
    place = np.clip(np.arange(SIZE_BINS) / (SIZE_BINS - 1.001) * 2 - 1, -0.999, 0.999)
    t = (SIZE_BEND * place / (1 - np.abs(place)))[:, None]
    all_sds = _REST_SDS / (least_sd * np.exp(_NOISE_STEP * np.arange(len(tally))))[:, None, None]

    def given_component(steps: slice) -> Array:
        variance = 1 + all_sds[steps] ** 2
        # A half-normal plus normal noise is skew-normal, and its posterior is a truncated normal.
        slant = all_sds[steps] / np.sqrt(variance)
        x = t * slant
        log_side = log_ndtr(x)
        likelihood = softmax(log_side - (t**2 / variance + np.log(variance)) / 2, axis=2)
        means = slant * (x + np.exp(-(x**2) / 2 - log_side) / np.sqrt(2 * np.pi))
        return np.array([likelihood, means])

    likelihood, means = np.concatenate(workers.map(given_component, spans(len(tally), 8)), axis=1)
    prior = np.where(_REST_SDS == 0, 1, 0.005)
    seen = tally > 0
    posterior = likelihood * mixture_weights(likelihood[seen].T[None], tally[seen], prior, 200)
    mean = (posterior * means).sum(axis=2) / posterior.sum(axis=2)
    return (mean / (1 + np.abs(t[:, 0]))).astype(np.float32)


def _bent(m: Array, slopes: Array) -> Array:
    m = np.clip(m, -1, 1)
    return m * (m + slopes * (1 - m))


@dataclass(frozen=True)
class Factors:
    """What genes share. With m = loadings_j · loadings_k, it gives r as `GeneScale.slope` says."""

    loadings: Array
    """``[gene, factor]``. A row's squares add up to at most 1."""
    slope: Array

    def take(self, genes: Array) -> "Factors":
        """Return the factors of some genes."""
        return Factors(self.loadings[genes], self.slope[genes])

    def __getitem__(self, pairs: Pairs) -> Array:
        return _bent(pairs.dot(self.loadings, self.loadings), pairs.outer(self.slope))

    def between(self, other: "Factors") -> Array:
        """Return the estimates of these genes with the `other` ones."""
        return _bent(self.loadings @ other.loadings.T, np.outer(self.slope, other.slope))


class Shrinkage:
    """The priors, fitted to the evidence of every gene with the `leading` ones, which is spoilt."""

    def __init__(
        self, leading: Array, scale: GeneScale, support: Support, workers: Workers
    ) -> None:
        n_cells, doubt = support.n_cells, support.doubt
        self._unit, n_leading = np.float32(n_cells**-0.5), leading.shape[1]
        self._scale = GeneScale(*(each.astype(np.float32) for each in scale))
        leading *= self._unit
        np.fill_diagonal(leading, 1)
        loadings, reliability = shared_loadings(
            leading, scale.reliability, scale.log_sd, support, workers
        )
        self._shared, explained = LowRank(loadings.T, loadings.T), (loadings**2).sum(axis=1)
        inverse_scale = np.maximum(reliability, explained) ** -0.5
        # What the factors take out of a gene, they also take out of its noise.
        left = (1 - explained.clip(0, 0.99)) * max(1 - loadings.shape[1] / n_leading, 0.01)
        sd = np.sqrt(left * np.sqrt(doubt / n_cells))
        log_sd = np.log(sd * inverse_scale)
        self._steps = ((log_sd - log_sd.min()) / _NOISE_STEP).astype(np.float32)
        self._sd, self._inverse_scale = sd.astype(np.float32), inverse_scale.astype(np.float32)
        self._genes = np.array([self._sd, self._steps, self._inverse_scale, self._scale.slope])
        self._notable = (np.sqrt(3) * doubt**0.25).astype(np.float32)
        on_scale = (loadings * inverse_scale[:, None]).astype(np.float32)
        self.factors = Factors(on_scale, self._scale.slope)

        def count(tile: Tile) -> Array:
            tally = np.zeros((int(2 * self._steps.max()) + 3, SIZE_BINS), np.int64)
            rest = (leading[tile] - self._shared[tile]) / tile.outer(self._sd)
            steps = np.add(*tile.ends(self._steps))
            _kernels.shrinkage.tally_pairs(rest, steps, tile.on_diagonal, tally)
            return tally

        parts = tiles(len(leading), 512, n_leading)
        tally = add_up(workers.stream(count, parts, "fitting the prior"))
        self._rest = _rest_means(tally, np.exp(2 * log_sd.min()), workers)

    def notable(self, pairs: Pairs) -> Array:
        """Return the evidence under which the rest hardly moves an estimate: three errors."""
        return pairs.outer(self._notable)

    def _to_estimate(self, correlation: Array, pairs: Pairs) -> Array:
        return _bent(correlation * pairs.outer(self._inverse_scale), pairs.outer(self._scale.slope))

    def estimate(self, pairs: Pairs, evidence: Array, plain: Array | None) -> Array:
        """Return the posterior means.

        The `plain` estimates, if given, mend the map from scores to expression as far as they are
        more precise than it. So with many cells the result tends to them.
        """
        shrunk, listed = self._shared[pairs], isinstance(pairs, PairList)
        first, second = (np.ascontiguousarray(self._genes[:, ends]) for ends in pairs)
        given = np.atleast_2d(evidence, shrunk)
        _kernels.shrinkage.shrink_pairs(
            given[0], given[1], first, second, listed, self._unit, self._rest
        )
        if plain is None:
            return shrunk
        steadying, square = pairs.outer(self._scale.steadying), shrunk * shrunk
        gap = (plain * steadying - self._to_estimate(evidence * self._unit, pairs)) * (
            steadying > 0
        )
        noise = (pairs.outer(self._inverse_scale**2) + _MOMENT_NOISE * square) * self._unit**2
        # Expression that is far from any such law, as in a rare population, shows as a gap beyond
        # three errors. It is believed only where the scores leave no doubt of the pair.
        strength = np.maximum(np.abs(evidence) / _BEYOND_DOUBT, 1)
        beyond = np.maximum(gap * gap - 9 * noise, 0) * (1 - strength**-2)
        misfit, most = _MISFIT**2 * square + beyond, np.abs(shrunk) * strength
        return np.clip(shrunk + np.clip(gap, -most, most) * misfit / (misfit + noise), -1, 1)
