"""Inversion of the bridge from its table; `stats.rank.bridge_inverse` describes the table."""

import numpy as np

from .._runtime.types import Array
from . import CURVE
from .compiler.jit import helper, kernel
from .compiler.vector import add_scaled, count_below, load, store, zeros

_BATCH = 256


@helper
def _spline_weights(x: np.float32) -> tuple[np.float32, np.float32, np.float32, np.float32]:
    """Return the four cubic B-splines at x in [0, 1]."""
    one, sixth = np.float32(1), np.float32(1 / 6)
    first, last = (one - x) * (one - x) * (one - x) * sixth, x * x * x * sixth
    second = np.float32(2 / 3) + x * x * (np.float32(0.5) * x - one)
    return first, second, one - first - second - last, last


@helper
def _cubic(points: Array, k: int, x: np.float32) -> tuple[np.float32, np.float32]:
    """Return the value and slope at x of the cubic through ``points[:, k]`` at 0, 1, 2 and 3."""
    one, two = np.float32(1), np.float32(2)
    first = points[1, k] - points[0, k]
    second = (points[2, k] - points[1, k] - first) * np.float32(0.5)
    third = (points[3, k] - points[0, k]) * np.float32(1 / 6) - (
        points[2, k] - points[1, k]
    ) * np.float32(0.5)
    inner = second + (x - two) * third
    outer = first + (x - one) * inner
    return points[0, k] + x * outer, outer + x * (inner + (x - one) * third)


@kernel
def invert(
    table: Array,
    grid: tuple[float, float, float],
    knots: Array,
    target: Array,
    ridge: Array,
    delta_1: Array,
    delta_2: Array,
) -> None:
    """Replace each `target` by the r in [−1, 1] at which F(r) / F′(0) + ridge · r is nearest it."""
    middle_step = np.float32(grid[0])
    gap_scale = np.float32(grid[1])
    gap_floor = np.float32(grid[2])
    n_middles, n_gaps = table.shape[1], table.shape[2]
    half, one = np.float32(0.5), np.float32(1)
    corners = np.empty(_BATCH, np.int32)
    weights = np.empty((8, _BATCH), np.float32)
    values = np.empty((4, _BATCH), np.float32)
    roots = np.empty((4, _BATCH), np.float32)
    lefts = np.empty(_BATCH, np.float32)
    curve = np.empty(CURVE, np.float32)
    # Three short loops over a batch, so that the first and the last vectorise.
    for first in range(0, len(target), _BATCH):
        goal, slack = target[first : first + _BATCH], ridge[first:]
        own, other = delta_1[first:], delta_2[first:]
        for k in range(len(goal)):
            negative = goal[k] < 0
            mirrored = -other[k] if negative else other[k]
            gap = own[k] - mirrored
            x = (own[k] + mirrored) * half / middle_step + np.float32(n_middles // 2)
            y = gap_scale * gap / np.sqrt(np.sqrt(gap * gap + gap_floor * gap_floor))
            y += np.float32(n_gaps // 2)
            corners[k] = (negative * n_middles + np.int32(x) - 1) * n_gaps + np.int32(y) - 1
            weights[0, k], weights[1, k], weights[2, k], weights[3, k] = _spline_weights(
                x - np.floor(x)
            )
            weights[4, k], weights[5, k], weights[6, k], weights[7, k] = _spline_weights(
                y - np.floor(y)
            )
        for k in range(len(goal)):
            total = add_scaled(zeros(np.float32, CURVE), slack[k], load(knots, 0, CURVE))
            for a in range(4):
                line = zeros(np.float32, CURVE)
                for b in range(4):
                    at = (corners[k] + a * n_gaps + b) * CURVE
                    line = add_scaled(line, weights[4 + b, k], load(table, at, CURVE))
                total = add_scaled(total, weights[a, k], line)
            store(curve, 0, total)
            left = min(max(count_below(total, abs(goal[k])) - 1, 0), CURVE - 2)
            start = min(max(left - 1, 0), CURVE - 4)
            lefts[k] = left - start
            for a in range(4):
                values[a, k], roots[a, k] = curve[np.uint64(start + a)], knots[np.uint64(start + a)]
        for k in range(len(goal)):
            size = abs(goal[k])
            at_knot = lefts[k] + half
            for _ in range(3):
                value, slope = _cubic(values, k, at_knot)
                at_knot -= (value - size) / max(slope, np.float32(1e-30))
                at_knot = min(max(at_knot, lefts[k]), lefts[k] + one)
            root = min(max(_cubic(roots, k, at_knot)[0], np.float32(0)), one)
            goal[k] = np.copysign(root, goal[k]) if size > 0 else np.float32(0)
