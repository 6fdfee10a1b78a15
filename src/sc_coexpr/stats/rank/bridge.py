"""F_TT: the expected Kendall tau-a of two normal variables that are cut to zero from below.

Yoon, Carroll and Gaynanova (2020, Biometrika 107:609) give it as two 4-d normal integrals. Here it
is the integral from 0 of its derivative, which by Price's theorem, with q = 1 − r², is

    F′(r) = 2 Φ₂(−√2 Δ₁, −√2 Δ₂; r) / (π √q) + 4 B(Δ₁, Δ₂) + 4 B(Δ₂, Δ₁) + d/dr Φ₂(Δ₁, Δ₂; r)²

with B as in `_cross_term`. The last term, the only one that is steep near r = ±1, needs no
quadrature.
"""

from functools import cache

import numpy as np
from numpy.polynomial import legendre
from numpy.typing import ArrayLike
from scipy.special import ndtr, ndtri, owens_t

from ..._runtime.types import Array
from ..._runtime.workers import Workers, spans

_DELTA_LIMIT = 9.0
"""A threshold beyond this, an infinite one included, gives the same F to double precision."""

_NODES_UP_TO = {0.9: 12, 0.995: 24, 1.0: 48}
"""Enough nodes for 1e-8, by the size of r. Thresholds that differ by about 1e-3 are the hardest."""


def _bivariate_cdf(h: Array, k: Array, rho: Array, root: Array) -> Array:
    """Return Φ₂(h, k; ρ) by Owen's (1956) formula; `root` is sqrt(1 − ρ²)."""
    h, k = np.where(np.abs(h) < 1e-50, 1e-50, h), np.where(np.abs(k) < 1e-50, 1e-50, k)
    halves = (ndtr(h) + ndtr(k) - (h * k < 0)) / 2
    return halves - owens_t(h, (k - rho * h) / (h * root)) - owens_t(k, (h - rho * k) / (k * root))


def _cross_term(a: Array, b: Array, r: Array, root: Array) -> Array:
    """Return B(a, b) = c Φ₂((m − a) / √v, (b − r m) / u; −r √v / u)."""
    q = root**2
    v, m = q / (1 + q), r * b / (1 + q)
    u = np.sqrt(q + r**2 * v)
    c = np.exp(-(b**2) / (1 + q)) / (2 * np.pi * np.sqrt(1 + q))
    return c * _bivariate_cdf((m - a) / np.sqrt(v), (b - r * m) / u, -r * np.sqrt(v) / u, root / u)


def angles(end: Array | float, stops: Array) -> Array:
    """Return arcsin r at `stops` in [0, 1] along the path to `end`, which slows toward its end."""
    return end * np.sin(stops * np.pi / 2)


@cache
def _quadrature(n_nodes: int, n_stops: int) -> tuple[Array, Array, Array]:
    """Return Gauss-Legendre nodes in [0, 1], even stops, and weights for integrals up to each."""
    nodes = legendre.leggauss(n_nodes)[0]
    stops = np.linspace(0, 1, n_stops + 1)[1:]
    lagrange = np.linalg.inv(legendre.legvander(nodes, n_nodes - 1))
    weights = legendre.legval(2 * stops - 1, legendre.legint(lagrange, lbnd=-1, scl=0.5))
    return (nodes + 1) / 2, stops, weights


def bridge_path(end: Array, delta_1: Array, delta_2: Array, n_nodes: int, n_stops: int) -> Array:
    """Return F at `n_stops` even stops on the way from r = 0 to r = sin `end`: ``[case, stop]``."""
    nodes, stops, weights = _quadrature(n_nodes, n_stops)
    end, a, b = end[:, None], delta_1[:, None], delta_2[:, None]
    r, root = np.sin(angles(end, nodes)), np.cos(angles(end, nodes))
    by_angle = 2 / np.pi * _bivariate_cdf(-np.sqrt(2) * a, -np.sqrt(2) * b, r, root)
    by_angle += 4 * root * (_cross_term(a, b, r, root) + _cross_term(b, a, r, root))
    speed = end * np.pi / 2 * np.cos(nodes * np.pi / 2)
    # Φ₂ − Φ Φ is the same in the upper corner, where it keeps its digits for rare genes.
    r, root = np.sin(angles(end, stops)), np.cos(angles(end, stops))
    gain = _bivariate_cdf(-a, -b, r, root) - ndtr(-a) * ndtr(-b)
    return np.einsum("in,ns->is", by_angle * speed, weights) + gain * (gain + 2 * ndtr(a) * ndtr(b))


def thresholds(n_detected: Array, n_cells: int) -> Array:
    """Return Δ = Φ⁻¹(share of zeros), kept finite."""
    return np.clip(-ndtri(n_detected / n_cells), -_DELTA_LIMIT, _DELTA_LIMIT)


def slope_factor(delta: Array) -> Array:
    """Return f, such that F′(0) = f(Δ₁) f(Δ₂)."""
    return (np.sqrt(2) * ndtr(-np.sqrt(2) * delta) + np.exp(-(delta**2) / 2) * ndtr(delta)) / (
        np.sqrt(np.pi)
    )


def curvature_factor(delta: Array) -> Array:
    """Return h, such that F″(0) / 2 = h(Δ₁) h(Δ₂)."""
    density = np.exp(-(delta**2) / 2) / np.sqrt(2 * np.pi)
    return density * (delta * ndtr(delta) + density)


def bridge_range(seen_1: Array, seen_2: Array) -> tuple[Array, Array]:
    """Return F(−1) and F(1) from the shares of non-zeros: every untied pair counts one way."""
    rarer = np.minimum(seen_1, seen_2)
    overlap = np.maximum(seen_1 + seen_2 - 1, 0)
    return overlap**2 - 2 * seen_1 * seen_2, rarer * (2 - rarer)


def checked_arguments(name: str, *arguments: ArrayLike) -> list[Array]:
    """Return a correlation-like argument and two thresholds as float arrays."""
    value, *deltas = (np.asarray(argument, np.float64) for argument in arguments)
    if np.any(np.abs(value) > 1 + 1e-12):
        raise ValueError(f"{name} must lie in [-1, 1]; found {value[np.abs(value) > 1].flat[0]:g}.")
    return [np.clip(value, -1, 1), *(np.clip(d, -_DELTA_LIMIT, _DELTA_LIMIT) for d in deltas)]


def bridge_tt(
    r: ArrayLike, delta_1: ArrayLike, delta_2: ArrayLike, *, n_jobs: int | None = None
) -> Array:
    """Compute the expected Kendall tau-a of two zero-truncated variables, to within 1e-8.

    Parameters
    ----------
    r
        Correlation of the two latent normal variables, in [-1, 1].
    delta_1, delta_2
        Thresholds below which each is seen as zero: the normal quantile of its share of zeros.
        ``-inf`` means no zeros.
    n_jobs
        Threads; by default, all the cores that the process may use.

    Returns
    -------
    F_TT(r), in the shape that the arguments broadcast to. NaN gives NaN.

    Examples
    --------
    >>> import numpy as np
    >>> import sc_coexpr as scx
    >>> round(float(scx.stats.bridge_tt(0.5, -np.inf, -np.inf)), 8)
    0.33333333
    """
    r, delta_1, delta_2 = np.broadcast_arrays(*checked_arguments("r", r, delta_1, delta_2))
    tau = np.empty(r.shape)

    def run(part: slice) -> None:
        own, a, b = r.flat[part], delta_1.flat[part], delta_2.flat[part]
        kinds, path = np.searchsorted(list(_NODES_UP_TO), np.abs(own)), np.full(len(own), np.nan)
        for kind, n_nodes in enumerate(_NODES_UP_TO.values()):
            if (some := kinds == kind).any():
                path[some] = bridge_path(np.arcsin(own[some]), a[some], b[some], n_nodes, 1)[:, 0]
        tau.flat[part] = path * (own != 0)

    with Workers(n_jobs) as workers:
        workers.map(run, spans(tau.size, 2048), "integrating")
    return tau[()]
