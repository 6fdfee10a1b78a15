"""The permutation test on per-cell scores."""

import numpy as np

from .._types import Array
from . import PANEL
from .jit import helper, kernel


@kernel
def add_powers(panel: Array, strata: Array, trend: Array, powers: Array) -> None:
    """Add each cell's scores, their squares, cubes and `trend` multiples to its stratum."""
    for i in range(len(panel)):
        sums, own = powers[strata[i]], trend[i]
        for k in range(PANEL):
            score = np.float64(panel[i, k])
            sums[0, k] += score
            sums[1, k] += score * score
            sums[2, k] += score * score * score
            sums[3, k] += score * own


@helper
def cube_root_ratio(x: np.float32) -> np.float32:
    """Return 3 (x^⅓ − 1) / (x − 1) for x > 0, in a form that holds at x = 1.

    The root is by Halley's method, since a library call would not vectorise.
    """
    one_third_of_exponent = np.float32(np.float32(x).view(np.int32)) * np.float32(1 / 3)
    root = np.int32(np.int32(one_third_of_exponent) + np.int32(709921077)).view(np.float32)
    for _ in range(2):
        cube = root * root * root
        root *= (cube + x + x) / (cube + cube + x)
    return np.float32(3) / (root * root + root + np.float32(1))


@kernel
def skewed_z(total: Array, variance: Array, third: Array, floor: float) -> None:
    """Replace each `total` by its z; `ScoreTest.finisher` has the formulas."""
    one, sixth = np.float32(1), np.float32(1 / 6)
    for k in range(len(total)):
        scale = one / np.sqrt(variance[k] + np.float32(floor))
        t = total[k] * scale
        size, sign = abs(t), np.copysign(one, t)
        skew = max(sign * third[k] * scale * scale * scale, np.float32(0))
        z = size * cube_root_ratio(one + np.float32(0.5) * skew * size) + skew * sixth
        x = skew * z * z * z * sixth
        gain = np.float32(np.log(4)) * x / np.sqrt(x * x + np.float32(2.4))
        total[k] = sign * min(z * np.sqrt(one + gain / (z * z + one)), size)
