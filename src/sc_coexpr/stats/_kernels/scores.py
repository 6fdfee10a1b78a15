"""The permutation test on per-cell scores."""

import numpy as np

from .._types import Array
from . import PANEL
from .jit import helper, kernel


@kernel
def add_powers(panel: Array, strata: Array, powers: Array) -> None:
    """Add each cell's scores, their squares and their cubes to ``powers[stratum]``."""
    for i in range(len(panel)):
        sums = powers[strata[i]]
        for k in range(PANEL):
            score = np.float64(panel[i, k])
            sums[0, k] += score
            sums[1, k] += score * score
            sums[2, k] += score * score * score


@helper
def _cube_root(x: np.float32) -> np.float32:
    """Return the cube root of x >= 1 by Halley's method; a library call would not vectorise."""
    one_third_of_exponent = np.float32(np.float32(x).view(np.int32)) * np.float32(1 / 3)
    root = np.int32(np.int32(one_third_of_exponent) + np.int32(709921077)).view(np.float32)
    for _ in range(2):
        cube = root * root * root
        root *= (cube + x + x) / (cube + cube + x)
    return root


@kernel
def skewed_z(total: Array, variance: Array, third: Array) -> None:
    """Replace each `total` by the z of its Pearson III tail; see `ScoreTest.finisher`."""
    one = np.float32(1)
    for k in range(len(total)):
        scale = one / np.sqrt(variance[k] + np.float32(1e-10))
        t = total[k] * scale
        size, sign = abs(t), np.copysign(one, t)
        skew = max(sign * third[k] * scale * scale * scale, np.float32(0))
        root = _cube_root(one + np.float32(0.5) * skew * size)
        # 6 (root - 1) / skew, in a form that holds at skew = 0
        z = np.float32(3) * size / (root * root + root + one) + skew * np.float32(1 / 6)
        total[k] = sign * min(z, size)
