"""Drawing cells from the Gamma-Poisson copula, and the correlation that its margins leave."""

import math

import numpy as np

from .._runtime.types import Array
from . import PANEL, V_LIMIT, V_STEP
from .compiler.jit import helper, kernel
from .compiler.vector import add_scaled, load, store, zeros
from .products import multiply

_INVERT_BELOW = 40.0
"""The mean up to which a Poisson count is found by walking up its distribution function."""

_EXP_TERMS = tuple(1 / math.factorial(k) for k in range(11, -1, -1))


@helper
def _exp(x: float) -> float:
    """Return e^x to 1e-14, for x up to 700; a library call would not vectorise."""
    x = max(x, -700.0)
    doublings = np.rint(x * (1 / np.log(2)))
    rest, total = x - doublings * np.log(2), 0.0
    for term in _EXP_TERMS:
        total = total * rest + term
    return total * np.int64((np.int64(np.int32(doublings)) + 1023) << 52).view(np.float64)


@helper
def _expression(log_levels: Array, gene: int, normal: Array, row: int, out: Array) -> None:
    """Interpolate a gene's table at ``normal[row]``, by a parabola through three nodes."""
    last = log_levels.shape[1] - 1.51
    for i in range(PANEL):
        place = min(max((normal[row, i] + V_LIMIT) * (1 / V_STEP), 0.5), last)
        node = np.uint64(np.int32(place - 0.5))
        x = place - node - 1
        below, at = log_levels[gene, node], log_levels[gene, node + np.uint64(1)]
        above = log_levels[gene, node + np.uint64(2)]
        out[i] = at + 0.5 * x * (above - below + x * (above + below - at - at))
    for i in range(PANEL):
        out[i] = _exp(out[i])


@helper
def _poisson(rng: np.random.Generator, work: Array) -> None:
    """Draw ``work[1]`` from the means ``work[0]``; the cells walk up in step, with no branch."""
    for i in range(PANEL):
        work[2, i] = rng.random()
    n_large = 0
    for i in range(PANEL):
        small = work[0, i] < _INVERT_BELOW
        work[1, i], work[3, i] = 0, _exp(-work[0, i]) if small else 0.0
        n_large += not small
    for count in range(1, 200):
        n_walking, inverse = 0, 1 / count
        for i in range(PANEL):
            rest, mass = work[2, i] - work[3, i], work[3, i]
            walks = (rest > 0) & (mass > 1e-20)
            work[1, i] += walks
            work[2, i], work[3, i] = rest, mass * work[0, i] * inverse if walks else 0.0
            n_walking += walks
        if n_walking == 0:
            break
    for i in range(PANEL if n_large else 0):
        if work[0, i] >= _INVERT_BELOW:
            work[1, i] = rng.poisson(min(work[0, i], 1e18))


@kernel
def draw_cells(
    rng: np.random.Generator,
    depth: Array,
    samples: Array,
    means: Array,
    log_levels: Array,
    loadings: Array,
    band: Array,
    first_rows: Array,
    n_correlated: int,
    order: Array,
    is_alone: Array,
    counts: Array,
    latent: Array,
) -> int:
    """Draw at most `PANEL` cells into ``counts[gene, cell]``, and return the largest count.

    `loadings`, `band` and `first_rows` are the `Root` of the first genes in `order`. A gene that
    `is_alone` is independent. ``latent[cell, gene]`` gets the expression, unless it is empty.
    """
    n_factors = loadings.shape[1]
    independent = np.empty((n_correlated + n_factors, PANEL), np.float32)
    for k in range(len(independent)):
        for i in range(PANEL):
            independent[k, i] = rng.standard_normal()
    normal, common = np.empty((PANEL, PANEL), np.float32), np.empty((PANEL, PANEL), np.float32)
    is_one_sample = samples.min() == samples.max()
    level, work = np.empty(PANEL), np.zeros((4, PANEL))
    largest = 0
    for place in range(len(order)):
        gene, row = order[place], place % PANEL
        if row == 0 and place < n_correlated:
            panel, first = place // PANEL, first_rows[place // PANEL]
            n_rows = min(place + PANEL, n_correlated) - first
            multiply(band[panel, :n_rows], independent[first:], normal)
            multiply(loadings[panel], independent[n_correlated:], common)
            for j in range(PANEL if n_factors else 0):
                for i in range(PANEL):
                    normal[j, i] += common[j, i]
        for i in range(PANEL if is_alone[gene] else 0):
            normal[row, i] = rng.standard_normal()
        _expression(log_levels, gene, normal, row, level)
        if is_one_sample:
            mean = means[gene, samples[0]]
            for i in range(PANEL):
                level[i] *= mean
        else:
            for i in range(len(depth)):
                level[i] *= means[gene, samples[i]]
        for i in range(len(latent)):
            latent[i, gene] = level[i]
        for i in range(len(depth)):
            work[0, i] = level[i] * depth[i]
        _poisson(rng, work)
        for i in range(PANEL):
            counts[gene, i], largest = np.int64(work[1, i]), max(largest, int(work[1, i]))
    return largest


@kernel
def compress(counts: Array, sizes: Array) -> tuple[Array, Array]:
    """Return the genes and values of the non-zeros of ``counts[gene, cell]``, cell after cell."""
    sizes[:] = 0
    for gene in range(len(counts)):
        for i in range(len(sizes)):
            sizes[i] += counts[gene, i] != 0
    # Each cell has a spare place, so that a zero can be written without a branch.
    ends = np.cumsum(sizes + 1) - sizes - 1
    genes = np.empty(sizes.sum() + len(sizes), np.int32)
    values = np.empty(len(genes), np.int32)
    for gene in range(len(counts)):
        for i in range(len(sizes)):
            end = np.uint64(ends[i])
            genes[end], values[end] = gene, counts[gene, i]
            ends[i] += counts[gene, i] != 0
    for i in range(len(sizes)):
        for t in range(ends[i] - sizes[i], ends[i]):
            genes[np.uint64(t - i)] = genes[np.uint64(t)]
            values[np.uint64(t - i)] = values[np.uint64(t)]
    return genes[: sizes.sum()], values[: sizes.sum()]


@helper
def _series(terms: Array, r: Array, out: Array) -> None:
    """Set `out` to Σ_k terms[k] r^(k + 1), lane by lane."""
    total, factor = zeros(np.float32, PANEL), load(r, 0, PANEL)
    for k in range(len(terms) - 1, -1, -1):
        total = add_scaled(load(terms, k * PANEL, PANEL), factor, total)
    store(out, 0, add_scaled(zeros(np.float32, PANEL), factor, total))


@kernel
def map_correlations(matrix: Array, row: int, coefficients: Array, invert: bool) -> None:
    """Apply ρ(R) = Σ_k c_jk c_lk R^k, or its inverse, to a panel of rows of the lower triangle.

    `coefficients` is the panels of ``[k, gene]``.
    """
    terms = np.empty(coefficients.shape[1:], np.float32)
    given = np.zeros(PANEL, np.float32)
    r = np.zeros(PANEL, np.float32)
    value = np.zeros(PANEL, np.float32)
    for j in range(row, min(row + PANEL, len(matrix))):
        for first in range(0, j, PANEL):
            width, n_given = min(PANEL, j - first), 0
            for lane in range(width):
                given[lane] = matrix[j, first + lane]
                n_given += given[lane] != 0
            if n_given == 0:
                continue
            for k in range(len(terms)):
                own = coefficients[j // PANEL, k, j % PANEL]
                for lane in range(PANEL):
                    terms[k, lane] = own * coefficients[first // PANEL, k, lane]
            if invert:
                # Bisection, which ends at ±1 where the value is out of reach.
                for lane in range(PANEL):
                    r[lane] = np.float32(0.5) * np.sign(given[lane])
                step = np.float32(0.25)
                for _ in range(20):
                    _series(terms, r, value)
                    for lane in range(PANEL):
                        r[lane] += step * np.sign(given[lane] - value[lane])
                    step *= np.float32(0.5)
            else:
                _series(terms, given, r)
            for lane in range(width):
                result = np.sign(r[lane]) if abs(r[lane]) > 1 - 1e-6 else r[lane]
                matrix[j, first + lane] = matrix[first + lane, j] = result
