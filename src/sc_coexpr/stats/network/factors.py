"""The factors that genes share, and each gene's loadings on them under a prior fitted to all."""

import numpy as np
from scipy.special import softmax

from ..._runtime.types import Array
from .spectrum import leading_subspace

_LOADING_SCALES = np.array([0, 0.1, 0.3, 1, 3, 10, 30, 100])
"""A gene's shared variance over the typical one. Half decades are as fine as the data can tell."""


def mixture_weights(likelihood: Array, counts: Array, prior: Array | float, steps: int) -> Array:
    """Return the weights of a mixture, by EM; `likelihood` is ``[case, component]``."""
    weights = np.full(likelihood.shape[1], 1 / likelihood.shape[1])
    for _ in range(steps):
        weights = weights * ((counts / (likelihood @ weights)) @ likelihood) + prior
        weights /= weights.sum()
    return weights


def _posterior(seen: Array, error: Array, typical: Array) -> Array:
    """Shrink loadings `seen` with an `error` variance by factor.

    A gene's loadings have the prior variance `typical`, times a scale from a fitted mixture. That
    scale can be 0, so genes that are in no module get no noise from one.
    """
    variances = [scale * typical + error for scale in _LOADING_SCALES]
    logs = [-(seen**2 / variance + np.log(variance)).sum(axis=1) / 2 for variance in variances]
    likelihood = softmax(np.transpose(logs), axis=1)
    posterior = likelihood * mixture_weights(likelihood, np.ones(len(seen)), 0.1, 50)
    posterior /= posterior.sum(axis=1, keepdims=True)
    lost = sum(p[:, None] * error / v for p, v in zip(posterior.T, variances, strict=True))
    return seen * (1 - lost)


def shared_loadings(correlation: Array, reliability: Array, n_cells: float) -> Array:
    """Return B, ``[gene, factor]``, such that B Bᵀ is the shared part of a correlation matrix.

    `correlation` has a row for every gene, and a column for each of the leading ones, in which the
    factors are found. With γ = columns / cells, a factor of variance θ shows as the eigenvalue
    λ = (1 + θ)(1 + γ / θ). Its eigenvector has the squared cosine (1 − γ / θ²) / (1 + γ / θ) with the
    true one, and its cells' scores (1 − γ / θ²) / (1 + 1 / θ) with the true ones. Any other gene's
    loading is its regression on those scores.
    """
    n_leading = correlation.shape[1]
    block_size = 32 if n_cells < 5000 and n_leading > 320 else 64
    basis, projected = leading_subspace(
        correlation[:n_leading], reliability[:n_leading], block_size
    )
    gamma, shared = n_leading / n_cells, np.zeros(n_leading, np.float32)
    for genes in (slice(n_leading), slice(None)):
        # The diagonal should be the noise's 1 plus what the factors explain.
        values, vectors = np.linalg.eigh((projected + basis.T * shared @ basis).astype(np.float64))
        kept = np.flatnonzero(values > (1 + np.sqrt(gamma)) ** 2 * (1 + 1e-6))[-100:]
        values, vectors = values[kept], basis @ vectors[:, kept].astype(np.float32)
        theta = (values + 1 - gamma + np.sqrt((values + 1 - gamma) ** 2 - 4 * values)) / 2 - 1
        signal = 1 - gamma / theta**2
        of_cells = signal / (1 + 1 / theta)
        seen = np.vstack(
            [
                vectors * np.sqrt(theta * (1 + gamma / theta) / signal),
                correlation[n_leading:][: genes.stop and 0] @ vectors / np.sqrt(values * of_cells),
            ]
        )
        typical = np.outer(reliability[genes] / reliability[:n_leading].sum(), theta)
        loadings = _posterior(seen, 1 / (n_cells * of_cells), typical)
        shared = np.minimum((loadings**2).sum(axis=1), reliability[genes]).astype(np.float32)
        shared = shared[:n_leading]
    return loadings
