"""Empirical-Bayes moderation of each gene's squared coefficient of variation, φ = σ² / μ²."""

import numpy as np
from scipy.special import softmax

from ..._runtime.types import Array

_GRID = 32
_PRIOR_DF = 4
"""The tails of a t with these degrees of freedom leave room for genes that come in bursts."""
_LEAST_PRIOR_SCALE = 0.6
"""Real genes of one abundance differ by at least this in log φ, even where few cells show it."""
_MOST_FITTED = 600
"""This many genes fix the prior's three numbers to a few percent."""


def moderated_dispersion(dispersion: Array, noise: Array, n_cells: Array) -> tuple[Array, Array]:
    """Return each gene's posterior mean of φ, which is positive, and the sd of log φ.

    `noise` is the Poisson part ν of the squared coefficient of variation. Counting adds the
    variance 2 (ν² + 2 φ ν (1 + φ)) / n to the estimate of φ, and log(φ + ν) is taken as normal.
    The variance that comes of sampling cells is left out: the covariances share it, so it cancels
    in a correlation. The prior of log φ is a t distribution about a line in log ν, fitted by EM.
    """
    nu, n = noise[:, None], n_cells[:, None]
    total = np.maximum(dispersion[:, None] + nu, 0.05 * nu)

    def log_sd(phi: Array) -> Array:
        return np.sqrt(2 * nu * (nu + 2 * phi * (1 + phi)) / n) / (phi + nu)

    # Each gene has its own grid, over the values that its data allow.
    reach = np.exp(np.minimum(7 * log_sd(np.maximum(dispersion[:, None], 0)), 3))
    highest = np.maximum(total, nu) * reach - nu
    lowest = np.maximum(total / reach - nu, highest / 1000)
    grid = np.log(lowest) + np.log(highest / lowest) * np.linspace(0, 1, _GRID)
    phi = np.exp(grid)
    sd = log_sd(phi)
    likelihood = softmax(
        -((np.log(total / (phi + nu)) / sd + sd / 2) ** 2) / 2 - np.log(sd), axis=1
    )

    x = np.log(noise) - np.log(noise).mean()

    def weigh(genes: Array | slice, level: float, slope: float, scale: float) -> tuple[Array, ...]:
        gap = grid[genes] - (level + slope * x[genes])[:, None]
        precision = (_PRIOR_DF + 1) / (_PRIOR_DF + (gap / scale) ** 2)
        posterior = likelihood[genes] * precision**2 * np.sqrt(precision)  # the t density, for 4 df
        return posterior / posterior.sum(axis=1, keepdims=True), precision, gap

    some = np.lexsort((dispersion, noise))[:: -(-len(x) // _MOST_FITTED)]
    level, slope, scale = np.median(grid[:, 2 * _GRID // 3]), 0.0, 1.5
    for _ in range(20):
        posterior, precision, gap = weigh(some, level, slope, scale)
        weights, own = posterior * precision, x[some]
        weight, pull = weights.sum(axis=1), np.einsum("gq,gq->g", weights, grid[some])
        # The constants are weak priors, which matter only to a handful of genes.
        slope = np.sum(own * (pull - weight * level)) / (np.sum(weight * own * own) + 3)
        level = np.sum(pull - weight * slope * own) / weight.sum()
        spread = (np.einsum("gq,gq,gq->", weights, gap, gap) + 2) / (len(own) + 2)
        scale = max(np.sqrt(spread), _LEAST_PRIOR_SCALE)
    posterior, _, gap = weigh(slice(None), level, slope, scale)
    gap -= np.einsum("gq,gq->g", posterior, gap)[:, None]
    log_sds = np.sqrt(np.einsum("gq,gq,gq->g", posterior, gap, gap))
    return np.einsum("gq,gq->g", posterior, phi), log_sds
