"""The negative-binomial likelihood of one gene, from sums that do not grow with the cells."""

import numpy as np

from .._runtime.types import Array
from . import NODES, SMALL_COUNT
from .compiler.jit import helper, kernel
from .counts import read_row


@kernel
def tally_values(
    indptr: Array,
    indices: Array | None,
    data: Array,
    rows: Array,
    slots: Array,
    small: Array,
    large: Array,
) -> None:
    """Tally counts in ``small[count, gene]``, or else in ``large[band, gene, power]``.

    A band is one unit of log count, and holds the powers of the place in it, from −1 to 1.
    """
    genes, counts = np.empty(len(slots) + 1, np.uint32), np.empty(len(slots) + 1)
    for i in range(len(rows)):
        for t in range(read_row(indptr, indices, data, rows, i, slots, genes, counts)):
            small[np.uint32(min(counts[t], SMALL_COUNT)), genes[t]] += 1
            if counts[t] > SMALL_COUNT:
                place = np.log(counts[t] / SMALL_COUNT)
                band, power = int(place), 1.0
                for k in range(NODES):
                    large[band, genes[t], k] += power
                    power *= 2 * (place - band) - 1


@helper
def _digamma_gain(z: float, gain: float) -> float:
    """Return ψ(z + gain) − ψ(z), by the series for z of 32 or more."""
    a, b = 1 / z, 1 / (z + gain)
    return np.log1p(gain * a) + gain * a * b * (0.5 + (a + b) * (1 / 12 - (a * a + b * b) / 120))


@helper
def _best_mean(shape: float, mean: float, depth: Array, n_cells: Array, totals: Array) -> float:
    """Solve Σ (x − s μ) / (α + s μ) = 0 for μ, by Newton's method in log μ."""
    for _ in range(50):
        score = slope = 0.0
        for q in range(len(depth)):
            expected = depth[q] * mean
            weight = 1 / (shape + expected)
            score += (totals[q] - n_cells[q] * expected) * weight
            slope += (totals[q] + n_cells[q] * shape) * expected * weight * weight
        step = min(max(score / slope, -1.0), 1.0)
        mean *= np.exp(step)
        if abs(step) < 1e-7:
            break
    return mean


@kernel
def fit_likelihood(
    depth: Array,
    n_cells: Array,
    totals: Array,
    n_above: Array,
    large_counts: Array,
    n_large: Array,
    limits: tuple[float, float],
    means: Array,
    shapes: Array,
) -> None:
    """Find each gene's mean and shape α, within `limits`; `fit_gamma` has the equations.

    `n_cells` and ``totals[gene]`` are shares of the nodes `depth`, ``n_large[gene]`` of the nodes
    `large_counts`, and ``n_above[gene, k]`` is the number of counts above k.
    """
    for gene in range(len(means)):
        mean = totals[gene].sum() / (n_cells * depth).sum()
        means[gene], shapes[gene] = mean, limits[1]
        if n_above[gene, 0] == 0:
            continue
        # Step from α = 1 toward the root until it is bracketed, then close in (Illinois).
        low, high, at_low, at_high = np.log(limits[0]), np.log(limits[1]), np.nan, np.nan
        log_shape, side = 0.0, 0
        for _ in range(100):
            shape = np.exp(log_shape)
            mean = _best_mean(shape, mean, depth, n_cells, totals[gene])
            score = 0.0
            for k in range(SMALL_COUNT):
                score += n_above[gene, k] / (shape + k)
            for q in range(len(large_counts)):
                if n_large[gene, q] != 0:
                    gain = _digamma_gain(shape + SMALL_COUNT, large_counts[q] - SMALL_COUNT)
                    score += n_large[gene, q] * gain
            for q in range(len(depth)):
                score -= n_cells[q] * np.log1p(depth[q] * mean / shape)
            if score > 0:
                at_high *= 0.5 if side > 0 else 1.0
                low, at_low, side = log_shape, score * shape, 1
            else:
                at_low *= 0.5 if side < 0 else 1.0
                high, at_high, side = log_shape, score * shape, -1
            if np.isnan(at_low + at_high):
                following = min(max(log_shape + 2 * side, low), high)
            else:
                following = low + (high - low) * at_low / (at_low - at_high)
            if abs(following - log_shape) < 1e-7:
                break
            log_shape = following
        means[gene], shapes[gene] = mean, limits[1] if low >= np.log(limits[1]) else shape
