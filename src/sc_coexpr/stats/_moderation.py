"""Empirical-Bayes moderation of variances (Smyth 2004, Stat Appl Genet Mol Biol 3:3)."""

import numpy as np
from scipy.special import digamma, polygamma

from ._types import Array


def _inverse_trigamma(value: float) -> float:
    from scipy.optimize import brentq

    return float(np.exp(brentq(lambda log: polygamma(1, np.exp(log)) - value, -20, 60)))


def moderate(variances: Array, df: float) -> tuple[Array, float]:
    """Return the posterior variances, and their degrees of freedom.

    The prior is a scaled inverse chi-square, fitted to the mean and variance of the log variances.
    """
    if len(variances) < 2:
        return variances, df
    # A variance of 0 has no logarithm.
    floored = np.maximum(variances, 1e-5 * (np.median(variances) or 1))
    logs = np.log(floored) - digamma(df / 2) + np.log(df / 2)
    excess = logs.var(ddof=1) - polygamma(1, df / 2)
    if excess <= 1e-20:
        return np.full_like(variances, floored.mean()), df * len(variances)
    half = _inverse_trigamma(excess)
    prior = np.exp(logs.mean() + digamma(half) - np.log(half))
    posterior = (df * variances + 2 * half * prior) / (df + 2 * half)
    return posterior, min(df + 2 * half, df * len(variances))
