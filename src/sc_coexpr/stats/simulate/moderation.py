"""Empirical-Bayes estimates of a variance that is seen only through counting noise."""

from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from ..._runtime.types import Array

_LEAST = 1e-4
"""The smallest squared coefficient of variation, 1%: no real gene is steadier than that."""
_GRID = 32
_REACH = 6
"""A gene's grid covers this many standard errors on each side of its estimate."""
_MOST_FITTED = 1000
"""This many genes fix the prior's three numbers to a few percent."""
_PRIOR_SDS = (0.5, 3.0)
"""Bounds on the prior's sd of the log. A narrower prior would fall between a grid's points."""


class Excess(NamedTuple):
    """Each gene's estimate of a squared coefficient of variation v, beyond counting noise.

    `estimate` + `noise` is taken to be (v + `noise`) χ² / `df`, so an estimate may be negative.
    """

    estimate: Array
    noise: Array
    df: Array

    def moderated(self) -> Array:
        """Return the posterior means, under a log-normal prior that follows a line in log noise."""
        from scipy.optimize import minimize

        if not len(self.estimate):
            return self.estimate
        noise, df = self.noise[:, None], self.df[:, None]
        total = np.maximum(self.estimate[:, None] + noise, 0)
        reach = np.exp(np.minimum(_REACH * np.sqrt(2 / df), 4))
        lowest = np.log(np.maximum(total / reach - noise, _LEAST))
        highest = np.log(np.maximum(np.maximum(total, noise) * reach - noise, 2 * _LEAST))
        grid = lowest + (highest - lowest) * np.linspace(0, 1, _GRID)
        values = np.exp(grid)
        log_likelihood = -df / 2 * (np.log(values + noise) + total / (values + noise))
        log_likelihood -= log_likelihood.max(axis=1, keepdims=True)
        # Genes of the most signal set the centre, since the others say little about the level.
        place = np.log(noise) - np.quantile(np.log(noise), 0.25)
        some = np.lexsort((self.estimate, self.noise))[:: -(-len(grid) // _MOST_FITTED)]
        start = np.log(max(np.median(self.estimate[place[:, 0] <= 0]), 0.01))

        def log_joint(prior: Array, genes: Array | slice) -> tuple[Array, Array]:
            gap = (grid[genes] - prior[0] - prior[1] * place[genes]) / prior[2]
            return log_likelihood[genes] - gap**2 / 2 - np.log(prior[2]), gap

        def loss(prior: Array) -> tuple[float, Array]:
            logs, gap = log_joint(prior, some)
            top = logs.max(axis=1, keepdims=True)
            weights = np.exp(logs - top)
            evidence = weights.sum(axis=1, keepdims=True)
            pull = weights * gap / evidence
            gradient = [pull.sum(), (pull * place[some]).sum(), (pull * gap).sum() - len(some)]
            # A weak prior on the prior, which matters only to a handful of genes.
            stiffness, away = np.array([0.25, 4, 4]), prior - [start, 0, 1]
            value = stiffness @ away**2 / 2 - np.sum(np.log(evidence) + top)
            return value, stiffness * away - np.array(gradient) / prior[2]

        bounds = [(np.log(_LEAST), None), (-1, 1), _PRIOR_SDS]
        prior = minimize(loss, [start, 0, 1], jac=True, bounds=bounds, options={"ftol": 1e-12}).x
        return np.einsum("gq,gq->g", softmax(log_joint(prior, slice(None))[0], axis=1), values)
