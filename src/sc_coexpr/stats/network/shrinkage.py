"""Empirical-Bayes shrinkage of a noisy correlation matrix: shared factors, plus a sparse rest."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from ... import _kernels
from ..._kernels import SIZE_BEND, SIZE_BINS
from ..._pairs.tiles import LowRank, Tile, tiles
from ..._runtime.types import Array
from ..._runtime.workers import Workers
from .spectrum import leading_subspace

_MOST_FACTORS = 100
_LOADING_SCALES = np.array([0, 0.1, 0.3, 1, 3, 10, 30, 100])
_REST_SDS = np.concatenate([[0], 0.8 * 2.0 ** np.arange(-9, 1)])
_LEVEL_STEP = 0.15
_LEAST_GAIN = 0.1


class Noise(NamedTuple):
    """The matrix to shrink is r_jk sqrt(d_j d_k), plus noise of variance 1 / `n_cells`."""

    reliability: Array
    """d: the share of each gene's variance that is signal."""
    n_cells: float


def noise_of(own_variance: Array, n_cells: int) -> Noise:
    """Describe estimates of variance sqrt(v_j v_k), for the genes' `own_variance` v."""
    return Noise(np.clip(1 / np.sqrt(np.maximum(own_variance * n_cells, 1)), 1e-4, 1), n_cells)


def limit_to_evidence(scaled: Array, z: Array, noise: Noise) -> Array:
    """Clip a tile of the matrix to shrink, where the test finds it unremarkable.

    Two rare genes that meet in one cell lie dozens of standard errors out, and would pass for a
    strong pair. The limit is 3.3 standard errors up to z = 3, and is soon gone after that.
    """
    beyond = np.clip(np.abs(z) - np.float32(3), 0, 4)
    limit = np.exp(np.float32(1.5) * beyond * beyond) * np.float32(3.3 / np.sqrt(noise.n_cells))
    return np.clip(scaled, -limit, limit, out=scaled)


def _mixture(likelihood: Array, counts: Array, prior: Array | float, steps: int) -> Array:
    """Return the weights of a mixture, by EM; `likelihood` is ``[case, component]``."""
    weights = np.full(likelihood.shape[1], 1 / likelihood.shape[1])
    for _ in range(steps):
        weights = weights * ((counts / (likelihood @ weights)) @ likelihood) + prior
        weights /= weights.sum()
    return weights


def _posterior_loadings(values: Array, vectors: Array, noise: Noise) -> Array:
    """Return each gene's loadings on the eigenvectors that are past the edge of the noise.

    With γ = genes / cells, a factor of variance θ shows as the eigenvalue (1 + θ)(1 + γ / θ), and
    its eigenvector has the squared cosine (1 − γ / θ²) / (1 + γ / θ) with the true one. That gives
    the noise in each loading. A gene's loadings have the prior variance θ d / Σ d, times a scale
    from a fitted mixture, so genes that are in no module get none.
    """
    n_genes = len(vectors)
    gamma = n_genes / noise.n_cells
    theta = (values + 1 - gamma + np.sqrt((values + 1 - gamma) ** 2 - 4 * values)) / 2 - 1
    overlap = (1 - gamma / theta**2) / (1 + gamma / theta)
    seen, error = vectors * np.sqrt(theta / overlap), theta * (1 / overlap - 1) / n_genes
    typical = np.outer(noise.reliability / noise.reliability.sum(), theta)
    variances = [scale * typical + error for scale in _LOADING_SCALES]
    logs = [-(seen**2 / variance + np.log(variance)).sum(axis=1) / 2 for variance in variances]
    likelihood = softmax(np.transpose(logs), axis=1)
    posterior = likelihood * _mixture(likelihood, np.ones(n_genes), 0.1, 50)
    posterior /= posterior.sum(axis=1, keepdims=True)
    lost = sum(p[:, None] * error / v for p, v in zip(posterior.T, variances, strict=True))
    return seen * (1 - lost)


def _loadings(matrix: Array, noise: Noise, workers: Workers) -> Array:
    """Return B, ``[gene, factor]``, such that B Bᵀ is the shared part of `matrix`."""
    basis, projected = leading_subspace(matrix, noise.reliability, workers)
    edge = (1 + np.sqrt(len(matrix) / noise.n_cells)) ** 2 * (1 + 1e-6)
    shared = np.zeros(len(matrix), np.float32)
    for _ in range(2):
        # The diagonal should be the noise's 1 plus what the factors explain.
        values, vectors = np.linalg.eigh((projected + basis.T * shared @ basis).astype(np.float64))
        kept = np.flatnonzero(values > edge)[-_MOST_FACTORS:]
        vectors = basis @ vectors[:, kept].astype(np.float32)
        loadings = _posterior_loadings(values[kept], vectors, noise)
        shared = np.minimum((loadings**2).sum(axis=1), noise.reliability).astype(np.float32)
    return loadings


def _rest_factors(tally: Array, least_sd: float) -> Array:
    """Fit a mixture of centred normals to the rest; return posterior mean / value for each bin."""
    place = np.minimum(np.arange(SIZE_BINS) / (SIZE_BINS - 1.001), 0.999)
    sd = least_sd * np.exp(_LEVEL_STEP * np.arange(len(tally)))[:, None, None]
    variance = 1 + (_REST_SDS / sd) ** 2
    t = (SIZE_BEND * place / (1 - place))[:, None]
    likelihood = softmax(-(t**2 / variance + np.log(variance)) / 2, axis=2)
    prior = np.where(_REST_SDS == 0, 1, 0.01)
    posterior = likelihood * _mixture(likelihood[tally > 0], tally[tally > 0], prior, 200)
    return ((posterior * (1 - 1 / variance)).sum(axis=2) / posterior.sum(axis=2)).astype(np.float32)


def _denoiser(
    matrix: Array, noise: Noise, workers: Workers
) -> tuple[Callable[[Tile], Array], Array]:
    """Return the function that gives a tile of posterior means, and the genes' 1 / sqrt(d)."""
    n_genes = len(matrix)
    loadings = _loadings(matrix, noise, workers)
    shared, explained = LowRank(loadings.T, loadings.T), (loadings**2).sum(axis=1)
    inverse_scale = np.maximum(noise.reliability, explained) ** -0.5
    # What the factors take out of a gene, they also take out of its noise.
    left = (1 - explained.clip(0, 0.99)) * max(1 - loadings.shape[1] / n_genes, 0.01)
    sd = np.sqrt(left / np.sqrt(noise.n_cells))
    log_sd = np.log(sd * inverse_scale)
    levels = ((log_sd - log_sd.min()) / _LEVEL_STEP).astype(np.float32)
    sd, inverse_scale = sd.astype(np.float32), inverse_scale.astype(np.float32)

    def rest(tile: Tile, common: Array) -> tuple[Array, Array, Array]:
        return (matrix[tile] - common) / tile.outer(sd), levels[tile.rows], levels[tile.columns]

    def count(tile: Tile) -> Array:
        tally = np.zeros((int(2 * levels.max()) + 3, SIZE_BINS), np.int64)
        _kernels.shrinkage.tally_pairs(*rest(tile, shared[tile]), tile.on_diagonal, tally)
        return tally

    tally = sum(workers.stream(count, tiles(n_genes, 512), "fitting the prior"), np.zeros(1))
    factors = _rest_factors(tally, np.exp(2 * log_sd.min()))

    def denoise(tile: Tile) -> Array:
        common = shared[tile]
        t, row_levels, column_levels = rest(tile, common)
        _kernels.shrinkage.scale_pairs(t, row_levels, column_levels, factors)
        return np.clip((common + t * tile.outer(sd)) * tile.outer(inverse_scale), -1, 1)

    return denoise, inverse_scale


def shrink(matrix: Array, noise: Noise, plain: Array, workers: Workers) -> None:
    """Overwrite `matrix`, as `Noise` describes it, with the shrunk correlations.

    The mean squared distance from the `plain` estimate is about what shrinking gains. Where that is
    under a tenth of the noise, the model's own faults may cost more, so the plain estimate is kept.
    The change is phased in up to a fifth.
    """
    np.fill_diagonal(matrix, 1)
    denoise, inverse_scale = _denoiser(matrix, noise, workers)
    gene_noise = inverse_scale**2 / np.float32(np.sqrt(noise.n_cells))

    def write(tile: Tile) -> tuple[float, float]:
        values = denoise(tile)
        variance = np.minimum(tile.outer(gene_noise), 0.25)
        if tile.on_diagonal:
            np.fill_diagonal(values, 1)
            np.fill_diagonal(variance, 0)
        matrix[tile], matrix[tile.columns, tile.rows] = values, values.T
        values -= plain[tile]
        moved, size = (float(np.einsum("jk,jk->", x, x)) for x in (values, plain[tile]))
        # An estimate that has a prior of its own is less noisy than `noise` says.
        share = 0.5 if tile.on_diagonal else 1
        return share * moved, share * min(float(variance.sum()), size)

    moved, variance = np.sum(workers.map(write, tiles(len(matrix)), "shrinking"), axis=0)
    if (weight := float(np.clip(moved / variance / _LEAST_GAIN - 1, 0, 1))) < 1:
        matrix -= plain
        matrix *= weight
        matrix += plain
