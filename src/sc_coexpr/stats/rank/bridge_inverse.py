"""The inverse of the bridge, from a table that is built once in each process.

The table holds curves of |F(r)| / F′(0), for r from 0 to 1 and from 0 to −1, as cubic B-splines in
the thresholds. As r nears ±1, F develops a crease along Δ₁ = ±Δ₂. So each side's axes are the gap
Δ₁ ∓ Δ₂, on a grid that is finest at 0, and the middle (Δ₁ ± Δ₂) / 2, on an even grid.
"""

from functools import cache

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtr

from ... import _kernels
from ..._kernels import CURVE
from ..._pairs.panels import aligned
from ..._runtime.types import Array
from ..._runtime.workers import Workers, spans
from .bridge import angles, bridge_path, bridge_range, checked_arguments, slope_factor

_LOWEST, _HIGHEST = -4.0, 5.0
"""The thresholds that the table covers. Below, F no longer changes; above, 1 in 3e6 is non-zero."""

_MIDDLE_STEP, _GAP_SCALE, _GAP_FLOOR = 0.1, 26.0, 0.03
"""A gap g lies at the grid position scale · g / (g² + floor²)^¼."""

_N_NODES = 24
_KNOTS = np.sin(angles(np.pi / 2, np.linspace(0, 1, CURVE))).astype(np.float32)


@cache
def _table() -> Array:
    """Return the spline coefficients, as ``[side, middle, gap, knot]``."""
    from scipy.ndimage import spline_filter1d

    def around_zero(reach: float) -> Array:
        return np.arange(-int(reach) - 5, int(reach) + 6)

    middle = around_zero(_HIGHEST / _MIDDLE_STEP)[:, None] * _MIDDLE_STEP
    w = around_zero(_GAP_SCALE * np.sqrt(2 * _HIGHEST)) / _GAP_SCALE
    gap = w * np.sqrt((w**2 + np.sqrt(w**4 + 4 * _GAP_FLOOR**2)) / 2)
    side = np.array([1.0, -1.0])[:, None, None]
    # The grid's corners lie far outside what is looked up. Clipping and symmetry leave a quarter.
    first, second = (
        np.clip(delta, _LOWEST - 0.5, _HIGHEST + 1)
        for delta in (middle + gap / 2, side * (middle - gap / 2))
    )
    keys = side * (np.minimum(first, second) + 100) + 1j * np.maximum(first, second)
    cases, places = np.unique(keys, return_inverse=True)
    sides, low, high = np.sign(cases.real), np.abs(cases.real) - 100, cases.imag
    curves = np.zeros((len(cases), CURVE))

    def run(part: slice) -> None:
        end = sides[part] * np.pi / 2
        curves[part, 1:] = bridge_path(end, low[part], high[part], _N_NODES, CURVE - 1)

    with Workers() as workers:
        workers.map(run, spans(len(cases), 256))
    curves *= (sides / (slope_factor(low) * slope_factor(high)))[:, None]
    table = aligned((*keys.shape, CURVE), np.float32)
    spline_filter1d(spline_filter1d(curves[places], axis=1), axis=2, output=table)
    return table


class BridgeSolver:
    """Solves F(r) + κ r = τ. Making one builds the table, so do that outside the threads."""

    def __init__(self) -> None:
        self._table = _table()

    def __call__(
        self, target: Array, ridge: Array | float, delta_1: Array, delta_2: Array
    ) -> Array:
        """Return r, for `target` τ / F′(0) and `ridge` κ / F′(0); all broadcast to `target`."""
        r = target.astype(np.float32, order="C")
        others = np.empty((3, *r.shape), np.float32)
        others[0] = ridge
        others[1], others[2] = (np.clip(d, _LOWEST, _HIGHEST) for d in (delta_1, delta_2))
        grid = _MIDDLE_STEP, _GAP_SCALE, _GAP_FLOOR
        _kernels.bridge.invert(self._table, grid, _KNOTS, r.ravel(), *others.reshape(3, -1))
        return r

    def invert(self, tau: Array, delta_1: Array, delta_2: Array) -> Array:
        """Return the root of F(r) = `tau`, or the nearest end where there is none."""
        r = self(tau / (slope_factor(delta_1) * slope_factor(delta_2)), 0, delta_1, delta_2)
        # F is so flat near its ends that only their exact values can tell who is past them.
        lowest, highest = bridge_range(ndtr(-delta_1), ndtr(-delta_2))
        r[tau >= highest] = 1
        r[tau <= lowest] = -1
        return r


def bridge_tt_inverse(
    tau: ArrayLike, delta_1: ArrayLike, delta_2: ArrayLike, *, n_jobs: int | None = None
) -> Array:
    """Find the latent correlation at which :func:`~sc_coexpr.stats.bridge_tt` equals `tau`.

    The result is within 1e-4 wherever the bridge's slope is above 0.01.

    Parameters
    ----------
    tau
        Kendall's tau-a, in [-1, 1]. A value that no correlation reaches gives -1 or 1.
    delta_1, delta_2
        The normal quantile of each variable's share of zeros; ``-inf`` means no zeros.
    n_jobs
        Threads; by default, all the cores that the process may use.

    Returns
    -------
    The correlation, in the shape that the arguments broadcast to. NaN gives NaN.

    Examples
    --------
    >>> import numpy as np
    >>> import sc_coexpr as scx
    >>> round(float(scx.stats.bridge_tt_inverse(1 / 3, -np.inf, -np.inf)), 4)
    0.5
    """
    arguments = np.broadcast_arrays(*checked_arguments("tau", tau, delta_1, delta_2))
    r = np.empty(arguments[0].shape)
    solver = BridgeSolver()

    def run(part: slice) -> None:
        values = np.array([argument.flat[part] for argument in arguments])
        missing = np.isnan(values).any(axis=0)
        values[:, missing] = 0
        r.reshape(-1)[part] = np.where(missing, np.nan, solver.invert(*values))

    with Workers(n_jobs) as workers:
        workers.map(run, spans(r.size, 1 << 15), "inverting")
    return r[()]
