"""Empirical-Bayes moderation of variances (Smyth 2004, Stat Appl Genet Mol Biol 3:3)."""

import numpy as np
from scipy.special import digamma, polygamma

from ..._runtime.types import Array


def _inverse_trigamma(value: float) -> float:
    from scipy.optimize import brentq

    return float(np.exp(brentq(lambda log: polygamma(1, np.exp(log)) - value, -20, 60)))


def variance_prior(log_mean: float, log_variance: float, df: float) -> tuple[float, float]:
    """Fit a scaled inverse chi-square to the mean and variance of log variances on `df`.

    Returns its scale and its degrees of freedom, which may be infinite.
    """
    centre = log_mean - digamma(df / 2) + np.log(df / 2)
    excess = log_variance - polygamma(1, df / 2)
    if excess <= 1e-20:
        return float(np.exp(centre)), np.inf
    half = _inverse_trigamma(excess)
    return float(np.exp(centre + digamma(half) - np.log(half))), 2 * half


def moderate(variances: Array, df: float) -> tuple[Array, float]:
    """Return the posterior variances, and their degrees of freedom."""
    if len(variances) < 2:
        return variances, df
    # A variance of 0 has no logarithm.
    floored = np.maximum(variances, 1e-5 * (np.median(variances) or 1))
    scale, prior_df = variance_prior(np.log(floored).mean(), np.log(floored).var(ddof=1), df)
    if np.isinf(prior_df):
        return np.full_like(variances, floored.mean()), df * len(variances)
    posterior = (df * variances + prior_df * scale) / (df + prior_df)
    return posterior, min(df + prior_df, df * len(variances))
