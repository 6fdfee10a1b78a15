"""The mean and variance of a test's statistic under the simulator's model, without drawing cells.

A test gives each count a score u, and estimates a set's correlation r from Σ u_j u_k over its
pairs. Let the set's normals share one factor f. Given f and the depth, genes are independent, so
the moments of that sum follow from those of single scores, which are sums over the counts.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.polynomial.hermite_e import hermegauss
from scipy.special import gammaln, softmax

from ..._runtime.types import Array
from .margins import DEVIATES, hermite_basis

_N_TERMS = 12
"""Scores are bent or bounded, so their Hermite series are short."""
_EVERY = 8
"""Every eighth of the tabulated deviates, a step of 0.5, integrates those terms."""
_N_COUNTS = 20
"""Counts half a standard deviation apart stand in for a Poisson law, from 4 below its mean."""
_FACTOR, _FACTOR_WEIGHTS = hermegauss(14)
_FACTOR_WEIGHTS /= _FACTOR_WEIGHTS.sum()

Score: TypeAlias = Callable[[Array, Array], tuple[Array, Array | float]]
"""From counts and their expected values, both ``[gene, depth, ...]``, to the scores and the part of
their squares that the test puts down to counting noise."""


class Depths(NamedTuple):
    """A few depths that stand in for all the cells."""

    depth: Array
    share: Array
    """The share of the cells that each stands for."""
    weight: Array
    """The test's weight of such a cell, with a mean of 1."""


class SetMoments(NamedTuple):
    """One cell's term Q − r D in the estimate of each set's correlation r, where D has mean 1."""

    correlation: Array
    """The mean of Q."""
    spread: Array
    """var Q, cov(Q, D) and var D, as ``[figure, set]``."""

    def variance(self, r: Array) -> Array:
        """Return the variance of Q − r D."""
        return np.maximum(self.spread[0] - 2 * r * self.spread[1] + r**2 * self.spread[2], 1e-12)


class ScoreModel:
    """The moments of some genes' scores, as Hermite series in their normals.

    They are the means of u, u², e, u e and e², for the centred score u and e = u² − noise.
    """

    def __init__(self, mean: Array, log_levels: Array, depths: Depths, score: Score) -> None:
        basis, chance = (
            hermite_basis(DEVIATES[::_EVERY], _N_TERMS),
            softmax(-(DEVIATES[::_EVERY] ** 2) / 2),
        )
        expected = np.multiply.outer(mean, depths.depth)[:, :, None, None]
        rate = np.maximum(expected * np.exp(log_levels[:, None, ::_EVERY, None]), 1e-12)
        step = np.maximum(np.rint(np.sqrt(rate) / 2), 1)
        counts = np.maximum(np.floor(rate - 4 * np.sqrt(rate)), 0) + step * np.arange(_N_COUNTS)
        mass = softmax(counts * np.log(rate) - gammaln(counts + 1), axis=-1)
        u, noise = score(counts, expected)
        u -= np.einsum("gqvx,gqvx,v->gq", u, mass, chance)[:, :, None, None]
        excess = u * u - noise
        products = (u, 1 + 0 * u), (u, u), (excess, 1 + 0 * u), (u, excess), (excess, excess)
        given_normal = [np.einsum("gqvx,gqvx,gqvx->gqv", a, b, mass) for a, b in products]
        self._series = np.einsum("pgqv,kv->pgqk", given_normal, basis * chance)
        self.depths = depths
        self.total, signal = self._series[1:3, :, :, 0] @ (depths.share * depths.weight)
        self.signal = np.maximum(signal, 1e-9 * self.total)
        """What is left of each score's `total` variance without the noise."""

    def null_moments(self, pairs: Array) -> tuple[Array, Array]:
        """Return the variance and third moment of unrelated genes' u_j u_k, in units of `total`.

        The scores must have no noise, so that u e is u³.
        """
        second, third = (
            self._series[moment, pairs, :, 0].prod(axis=1) @ self.depths.share for moment in (1, 3)
        )
        scale = self.total[pairs].prod(axis=1)
        return second / scale, third / scale**1.5

    def of_sets(self, sets: Array, loadings: Array) -> SetMoments:
        """Return the moments for ``sets[set, member]``, whose normals have `loadings` on f.

        With y = u / sd and the reliabilities d, Q is Σ d_j d_k y_j y_k over the pairs, and D the
        like sum of the two genes' e / variance, halved.
        """
        d, signal = (self.signal / self.total)[sets], self.signal[sets]
        others = d.sum(axis=1, keepdims=True) - d
        whole = (d * others).sum(axis=1, keepdims=True)
        in_q, in_d = (
            each[:, :, None, None]
            for each in (d / np.sqrt(signal * whole), d * others / signal / whole)
        )
        terms = (
            self._series[:, sets] * (loadings[:, :, None] ** np.arange(_N_TERMS + 1))[:, :, None]
        )
        given_factor = terms.reshape(-1, _N_TERMS + 1) @ hermite_basis(_FACTOR, _N_TERMS)
        u, square, e, with_e, e_square = given_factor.reshape(*terms.shape[:-1], -1)
        mean, variance = in_q * u, in_q**2 * (square - u * u)
        rest = mean.sum(axis=1, keepdims=True) - mean
        q, of_d = (mean * rest).sum(axis=1), (in_d * e).sum(axis=1)
        var_q = 2 * (variance * (2 * rest**2 + variance.sum(axis=1, keepdims=True) - variance)).sum(
            axis=1
        )
        covariance = 2 * (in_q * in_d * (with_e - u * e) * rest).sum(axis=1)
        var_d = (in_d**2 * (e_square - e * e)).sum(axis=1)
        # To these, given f, add the variation of the means with f.
        mean_q = q @ _FACTOR_WEIGHTS
        q, of_d = q - mean_q[:, :, None], of_d - (of_d @ _FACTOR_WEIGHTS)[:, :, None]
        spread = np.array([var_q + q * q, covariance + q * of_d, var_d + of_d**2]) @ _FACTOR_WEIGHTS
        _, share, weight = self.depths
        return SetMoments(mean_q @ (share * weight), spread @ (share * weight**2))
