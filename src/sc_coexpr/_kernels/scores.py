"""The permutation test on per-cell scores."""

import math

import numpy as np

from .._runtime.types import Array
from . import PANEL
from .compiler.jit import helper, kernel
from .compiler.vector import REGISTER_FLOATS, add, add_scaled, load, square, store, widen, zeros

_STRIP = REGISTER_FLOATS // 8
_CELLS_IN_CACHE = 64


@kernel
def add_powers(panel: Array, strata: Array, basis: Array, usable: Array, powers: Array) -> None:
    """Add up, by stratum, the scores' powers 1, 2, 3 and 8, and their multiples of the trend."""
    first = 0
    while first < len(panel):
        stratum, stop = strata[first], first + 1
        while stop < min(first + _CELLS_IN_CACHE, len(panel)) and strata[stop] == stratum:
            stop += 1
        for i in range(first, first if usable[stratum] else stop):
            store(panel, i * PANEL, zeros(np.float32, PANEL))
        for lane in range(0, PANEL, _STRIP):
            at = stratum * 5 * PANEL + lane
            firsts, seconds = load(powers, at, _STRIP), load(powers, at + PANEL, _STRIP)
            thirds = load(powers, at + 2 * PANEL, _STRIP)
            eighths = load(powers, at + 3 * PANEL, _STRIP)
            trends = load(powers, at + 4 * PANEL, _STRIP)
            for i in range(first, stop):
                scores = widen(load(panel, i * PANEL + lane, _STRIP))
                squares = square(scores)
                firsts, seconds = add(firsts, scores), add(seconds, squares)
                thirds = add_scaled(thirds, scores, squares)
                eighths = add_scaled(eighths, square(squares), square(squares))
                trends = add_scaled(trends, basis[np.uint64(i), 1], scores)
            for power, total in enumerate((firsts, seconds, thirds, eighths, trends)):
                store(powers, at + power * PANEL, total)
        first = stop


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


@helper
def _deviate(p: float) -> float:
    """Return the z whose two-sided tail is a small p, to 1e-6, by Newton's method."""
    z = math.sqrt(-2 * math.log(p)) - 0.5
    for _ in range(3):
        tail = math.erfc(z / math.sqrt(2))
        z += math.log(tail / p) * tail * math.exp(z * z / 2) * math.sqrt(math.pi / 2)
    return z


@kernel
def skewed_z(total: Array, evidence: Array, variance: Array, third: Array, eighth: Array) -> None:
    """Replace each `total` by its z, and write the `evidence`. The moments are spoilt."""
    one, sixth = np.float32(1), np.float32(1 / 6)
    for k in range(len(total)):
        scale = one / np.sqrt(variance[k])
        size, sign = abs(total[k]) * scale, np.copysign(one, total[k])
        skew = max(sign * third[k] * scale * scale * scale, np.float32(0))
        z = size * cube_root_ratio(one + np.float32(0.5) * skew * size) + skew * sixth
        x = skew * z * z * z * sixth
        gain = np.float32(np.log(4)) * x / np.sqrt(x * x + np.float32(2.4))
        z = min(z * np.sqrt(one + gain / (z * z + one)), size)
        # For all but a few pairs, this shows at once that the limit below is above z.
        square, share = scale * scale, np.float32(0.8) * z / size
        high, cube = eighth[k] * (square * square) * (square * square), share * share * share
        doubtful = (z > np.float32(1.88)) & (high * cube * cube > one)
        total[k], evidence[k], eighth[k] = sign * z, sign * size, high
        variance[k] = size if doubtful else np.float32(0)
    for k in range(len(total)):
        if variance[k] > 0:
            t = np.float64(variance[k])
            tail = min(1 / t**2, eighth[k] / t**8, 0.06)
            limit = _deviate(tail) * max(t / (1.5 * eighth[k] ** (1 / 6)), 1)
            total[k] = math.copysign(min(abs(total[k]), limit), total[k])
    for k in range(len(total)):
        z, few = total[k], np.float32(25)
        evidence[k] = z + (one - few / max(z * z, few)) * (evidence[k] - z)
