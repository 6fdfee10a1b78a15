"""The factors that genes share, and each gene's loadings on them under priors fitted to all."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.special import log_ndtr

from ... import _kernels
from ..._kernels import LANES
from ..._runtime.types import Array
from ..._runtime.workers import Workers, spans
from .spectrum import leading_subspace

_MOST_FACTORS = 100
_CLEAR = 2
"""A factor's θ² / γ must be this many times its value at the edge of the noise. Nearer to it, the
factor is mostly noise, and a few deep cells can pass for one."""
_ORDINARY_SHARE = 5
"""`_CLEAR` allows for cells that weigh this many times the mean. A cell that has the share w of
every gene's variance passes for a factor with θ = genes · w, as real cells do among empty drops."""
_FEW_CELLS = 30
"""The noise of a gene that m cells carry has heavy tails, so its variance is taken as 1 + this / m
times the normal one. At 100, estimates in simulated modules come out 0.2 too low."""
_MEANS = np.r_[0, 0, 0, np.linspace(-0.9, 0.9, 10)]
_SDS = np.r_[0, 0.015, 0.05, np.full(10, 0.09)]
"""The components of the prior of a gene's correlation with a factor: none, tiny, and a smooth cover
of the whole range."""
_N_CLASSES = 4
"""Genes of like reliability share a prior: weak genes need not be as correlated as strong ones."""
_MOST_FITTED = 800
"""This many genes of a class fix the weight of a component that holds 1% of them to a third."""
_NULL_PSEUDO_SHARE = 0.01
"""Added to the component of no loading, so that genes that say nothing are given none."""


class Support(NamedTuple):
    """How many cells stand behind the correlations."""

    n_cells: float
    carrying: Array
    """The number that carry each gene's variance."""
    heaviest_share: float = 0
    """As `PermutationTest.heaviest_share`."""

    @property
    def doubt(self) -> Array:
        """What multiplies the variance of each gene's noise."""
        return 1 + _FEW_CELLS / np.maximum(self.carrying, 1)


def mixture_weights(likelihood: Array, counts: Array | int, prior: Array, steps: int) -> Array:
    """Return the weights of mixtures, by EM, with `prior` pseudo-counts for the components.

    `likelihood` is ``[mixture, component, case]``, and there are `counts` of each case.
    """
    n_cases = likelihood.shape[2]
    padded = np.ones((*likelihood.shape[:2], -(-n_cases // LANES) * LANES), np.float32)
    np.maximum(likelihood, 1e-18, out=padded[:, :, :n_cases])
    numbers = np.zeros(padded.shape[2], np.float32)
    numbers[:n_cases] = counts
    weights = np.full(padded.shape[:2], 1 / len(prior), np.float32)
    _kernels.shrinkage.fit_mixtures(padded, numbers, prior.astype(np.float32), steps, weights)
    return weights


def _varimax(loadings: Array) -> Array:
    """Return the rotation that gives each gene its loadings on as few factors as it can."""
    rotation, loadings = np.eye(loadings.shape[1]), loadings.astype(np.float32)
    for _ in range(12):
        turned = loadings @ rotation.astype(np.float32)
        squares = turned * turned
        slope = loadings.T @ (turned * (squares - squares.mean(axis=0)))
        left, _, right = np.linalg.svd(slope.astype(np.float64))
        rotation = left @ right
    return rotation


def _posterior(seen: Array, noise: Array, d: Array, log_sd: Array) -> Array:
    """Shrink loadings ``[factor, gene]`` that are `seen` with a `noise` variance.

    A loading is ρ sqrt(d): the gene's correlation with the factor, drawn from a mixture that is
    fitted for each factor, times the root of its reliability, whose logarithm has the error
    `log_sd`. Genes are in order of falling d. Returns the posterior means of the loadings and of ρ,
    and the variance of ρ.
    """
    d = d * np.exp(-(log_sd**2) / 4)  # the square of the mean of sqrt(d)
    of_rho, of_d = np.outer(_SDS**2, d), np.outer(_MEANS**2 + _SDS**2, d * log_sd**2 / 4)
    inverse = 1 / (of_rho + of_d + noise)
    # From here on, arrays are [factor, component, gene].
    centres, slope, spread, inverse, means = (
        each.astype(np.float32)
        for each in (
            np.outer(_MEANS, np.sqrt(d)),
            np.outer(_SDS**2, np.sqrt(d)),
            _SDS[:, None] ** 2 * (1 - of_rho * inverse),
            inverse,
            _MEANS[:, None],
        )
    )
    gap = seen[:, None].astype(np.float32) - centres
    pull = gap * inverse
    logs = np.float32(0.5) * (np.log(inverse) - gap * pull)
    posterior = np.exp(np.maximum(logs - logs.max(axis=1, keepdims=True), np.float32(-40)))
    n_classes = int(np.clip(len(d) // 100, 1, _N_CLASSES))
    bounds = (len(d) / 3.0 ** np.arange(n_classes - 1, 0, -1)).astype(int)
    for start, stop in pairwise([0, *bounds, len(d)]):
        own, pseudo = posterior[:, :, start:stop], np.full(len(_MEANS), 0.02)
        some = own[:, :, :: -(-(stop - start) // _MOST_FITTED)]
        pseudo[0] += _NULL_PSEUDO_SHARE * some.shape[2]
        own *= mixture_weights(some, 1, pseudo, 30)[:, :, None]
    posterior /= posterior.sum(axis=1, keepdims=True)
    each = means + slope * pull
    rho, square, pull = ((posterior * x).sum(axis=1) for x in (each, each * each + spread, pull))
    return np.array([seen - noise * pull, rho, np.maximum(square - rho**2, 0)])


def shared_loadings(
    correlation: Array, reliability: Array, log_sd: Array, support: Support, workers: Workers
) -> tuple[Array, Array]:
    """Return B, ``[gene, factor]``, such that B Bᵀ is the shared part of a correlation matrix.

    Also returns the genes' reliabilities, as far as their loadings revise them.

    `correlation` has a row for every gene, and a column for each of the leading ones, in which the
    factors are found. With γ = columns / cells, a factor of variance θ shows as the eigenvalue
    λ = (1 + θ)(1 + γ / θ). Its cells' scores then have the reliability (1 − γ / θ²) / (1 + 1 / θ),
    and a gene's loading is its regression on them, less its own part in them.
    """
    n_cells, doubt = support.n_cells, support.doubt
    # Weak genes add more noise than signal to a factor, unless there are cells enough for them.
    ranked = np.argsort(-(reliability / doubt)[: correlation.shape[1]], kind="stable")
    signal = np.cumsum((reliability / doubt)[ranked]) ** 2 / np.arange(1, len(ranked) + 1)
    used = np.sort(ranked[: max(int(signal.argmax()) + 1, int(n_cells / 2))])
    if (n_leading := len(used)) < correlation.shape[1]:
        correlation = correlation.take(used, axis=1)
    block_size = 32 if n_cells < 5000 and n_leading > 320 else 64
    basis, projected = leading_subspace(correlation[used], reliability[used], block_size)
    gamma, shared = n_leading / n_cells, np.zeros(n_leading, np.float32)
    of_one_cell = n_leading * (support.heaviest_share - _ORDINARY_SHARE / n_cells)
    for _ in range(2):
        # The diagonal should be the noise's 1 plus what the factors explain.
        values, vectors = np.linalg.eigh((projected + basis.T * shared @ basis).astype(np.float64))
        if not shared.any() and len(values) > 2 * _MOST_FACTORS:
            # That moves the factors little, so the second round needs only the upper half.
            values, top = values[len(values) // 2 :], vectors[:, len(values) // 2 :]
            basis, projected = basis @ top.astype(np.float32), np.diag(values)
            vectors = np.eye(len(values))
        kept = np.flatnonzero(values > (1 + np.sqrt(gamma)) ** 2 * (1 + 1e-6))[-_MOST_FACTORS:]
        values, vectors = values[kept], vectors[:, kept]
        theta = (values + 1 - gamma + np.sqrt((values + 1 - gamma) ** 2 - 4 * values)) / 2 - 1
        of_scores = (1 - gamma / theta**2) / (1 + 1 / theta)
        kept = (theta**2 > _CLEAR * gamma) & (theta > of_one_cell)
        values, theta, of_scores = values[kept], theta[kept], of_scores[kept]
        vectors = basis @ vectors[:, kept].astype(np.float32)
        shared = np.minimum(vectors**2 @ (theta * theta / values), 1).astype(np.float32)
    if not len(values):
        return np.zeros((len(correlation), 0)), reliability
    seen = correlation @ vectors / np.sqrt(values)
    seen[used] = vectors * np.sqrt(values) * theta / (1 + theta)
    # A module is a factor on which few genes load, and all with one sign. The prior can learn that
    # once the factors are turned apart. Their noise is even, so it stays as it is.
    rotation = _varimax(seen[used])
    back = rotation.T / np.sqrt(of_scores)
    order = np.argsort(-reliability, kind="stable")
    turned, genes = (seen @ rotation)[order].T, (doubt / n_cells, reliability, log_sd)
    parts = workers.map(
        lambda some: _posterior(turned[some], *(each[order] for each in genes)),
        spans(len(turned), max(min(len(turned) // 2, 20_000 // len(order)), 1)),
    )
    loadings, rho, variance = np.concatenate(parts, axis=1).swapaxes(1, 2)[:, np.argsort(order)]
    error = np.sqrt((variance * rho**2).sum(axis=1) / np.maximum((rho**2).sum(axis=1), 1e-12))
    loadings, size = loadings @ back, np.linalg.norm(rho @ back, axis=1)
    # No gene shares more than all of its variance: take the mean of what lies under 1.
    room = (1 - size) / np.maximum(error, 1e-6)
    size -= error * np.exp(-(room**2) / 2 - log_ndtr(room)) / np.sqrt(2 * np.pi)
    return loadings, ((loadings**2).sum(axis=1) + 0.01 * reliability) / (size**2 + 0.01)
