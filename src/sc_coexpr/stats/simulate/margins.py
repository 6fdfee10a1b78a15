"""Gamma margins as functions of a normal deviate, and what they do to a correlation."""

from functools import cache

import numpy as np
from scipy.special import gammainccinv, gammaincinv, gammaln, log_ndtr, ndtr

from ... import _kernels
from ..._kernels import PANEL, V_LIMIT, V_STEP
from ..._pairs.panels import as_panels
from ..._runtime.types import Array
from ..._runtime.workers import Workers, spans
from .gamma_fit import MAX_SHAPE, MIN_SHAPE

DEVIATES = np.arange(-V_LIMIT, V_LIMIT + V_STEP / 2, V_STEP)
_SHAPE_STEP = 0.125
_N_TERMS = 48


@cache
def _table() -> Array:
    """Return log(z / μ) at each of `DEVIATES`, on an even grid of log shapes."""
    steps = np.arange(-1, np.log(MAX_SHAPE / MIN_SHAPE) / _SHAPE_STEP + 2)
    shape = MIN_SHAPE * np.exp(_SHAPE_STEP * steps)[:, None]
    low, high = DEVIATES[DEVIATES < 0], DEVIATES[DEVIATES >= 0]
    quantile = np.hstack([gammaincinv(shape, ndtr(low)), gammainccinv(shape, ndtr(-high))])
    # Where the quantile underflows, the distribution function is z^α / Γ(α + 1).
    log_quantile = (log_ndtr(DEVIATES) + gammaln(shape + 1)) / shape
    np.log(quantile, out=log_quantile, where=quantile > 1e-100)
    return log_quantile - np.log(shape)


def log_levels(shape: Array) -> Array:
    """Return each gene's log(z / μ) at `DEVIATES`, by a cubic between the tabulated shapes."""
    place = np.log(np.clip(shape, MIN_SHAPE, MAX_SHAPE) / MIN_SHAPE) / _SHAPE_STEP
    first = place.astype(np.intp)
    weights = np.einsum(
        "gk,kn->gn",
        np.vander(place - first, 4),
        np.linalg.inv(np.vander(np.arange(-1.0, 3.0))),
    )
    levels = np.empty((len(shape), len(DEVIATES)), np.float32)
    for genes in spans(len(shape), 256):
        rows = _table()[first[genes, None] + np.arange(4)]
        levels[genes] = np.einsum("gn,gnv->gv", weights[genes], rows)
    return levels


def hermite_basis(deviates: Array, n_terms: int) -> Array:
    """Return He_k(v) / √k! at `deviates`, for k from 0 to `n_terms`."""
    basis = np.ones((n_terms + 1, len(deviates)))
    basis[1] = deviates
    for k in range(1, n_terms):
        basis[k + 1] = (deviates * basis[k] - np.sqrt(k) * basis[k - 1]) / np.sqrt(k + 1)
    return basis


def _hermite_coefficients(levels: Array) -> Array:
    """Return c_k = E[z He_k(v)] / (sd(z) √k!), for k from 1, as ``[k, gene]``."""
    basis, weight = hermite_basis(DEVIATES, _N_TERMS), np.exp(-(DEVIATES**2) / 2)
    weight /= weight.sum()
    z = np.expm1(levels, dtype=np.float64)
    z -= np.einsum("gv,v->g", z, weight)[:, None]
    z /= np.sqrt(np.einsum("gv,gv,v->g", z, z, weight))[:, None]
    coefficients = np.einsum("kv,gv->kg", basis[1:] * weight, z)
    # Products of tinier ones would be subnormal in float32, which is slow.
    return coefficients * (np.abs(coefficients) > 1e-9)


def convert_correlation(
    matrix: Array, levels: Array, workers: Workers, *, invert: bool, copy: bool = True
) -> Array:
    """Turn a copula's R into the Pearson correlation of z, or with `invert` the other way.

    They are linked by ρ = Σ_k c_jk c_lk R^k (Mehler's formula). A ρ out of reach gives ±1. Without
    `copy`, a float32 matrix is overwritten.
    """
    result, coefficients = (
        matrix.astype(np.float32, "C", copy=copy),
        as_panels(_hermite_coefficients(levels)),
    )
    workers.map(
        lambda row: _kernels.copula.map_correlations(result, row, coefficients, invert),
        range(0, len(result), PANEL)[::-1],
        "converting correlations",
    )
    return result
