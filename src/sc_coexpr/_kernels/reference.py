"""What a cell's counts say of its depth, and of how well it fits among the others."""

import numpy as np

from .._runtime.types import Array
from . import LANES
from .compiler.jit import helper, kernel
from .compiler.vector import add_scaled, load, store, zeros
from .counts import column_of


@helper
def surprise(count: np.float32, expected: np.float32) -> np.float32:
    """Return how far a count lies above its mean, from 0 to 4, so that no single gene decides."""
    above, one = max(count - expected, np.float32(0)), np.float32(1)
    return above * above / ((one + expected) * (one + expected) + np.float32(0.25) * above * above)


@kernel
def surprises(counts: Array, expected: Array) -> None:
    """Replace each of `counts` by its surprise."""
    for t in range(len(counts)):
        counts[t] = surprise(counts[t], expected[t])


@kernel
def weigh_cells(
    indptr: Array,
    indices: Array | None,
    data: Array,
    rows: Array,
    groups: Array,
    depth: Array,
    genes: Array,
    out: Array,
) -> None:
    """Write each cell's weighted sum of counts, and its sum of surprises.

    ``genes[group, column]`` is the weight, and the mean count at a depth of 1. Cells of group −1
    are passed over.
    """
    counts, means = np.empty(genes.shape[1], np.float32), np.empty(genes.shape[1], np.float32)
    for i in range(len(rows)):
        if groups[i] < 0:
            continue
        own, start, total = genes[groups[i]], indptr[rows[i]], 0.0
        size, cell_depth = indptr[rows[i] + 1] - start, np.float32(depth[i])
        for t in range(size):
            column, count = column_of(indices, start + t, start), data[np.uint64(start + t)]
            total += np.float64(own[column, 0]) * count
            counts[t], means[t] = count, own[column, 1]
        for t in range(size):
            counts[t] = surprise(counts[t], means[t] * cell_depth)
        # In fixed point, so that the sum vectorises and does not depend on the order of genes.
        steps = np.int64(0)
        for t in range(size):
            steps += np.int32(counts[t] * np.float32(65536))
        out[i, 0], out[i, 1] = total, steps / 65536


@kernel
def biweight_sums(values: Array, own: Array, alpha: Array, c: Array, cut: float) -> Array:
    """Return Σ W c_k v_jk, Σ W c_k α_k and Σ W c_k² for each row j, over the reference genes k.

    W is Tukey's biweight of v_jk − α_j c_k − c_j α_k. Column k of `values` is gene ``own[k]``.
    """
    width = (len(own) + LANES - 1) // LANES * LANES
    sums, lanes = np.zeros((3, len(values))), np.empty((3, LANES), np.float32)
    # The rows are one gene's values, and the reference genes' α and c, filled up with zeros.
    weighted, factors = np.zeros(width, np.float32), np.zeros((3, width), np.float32)
    for k in range(len(own)):
        factors[1, k], factors[2, k] = alpha[own[k]], c[own[k]]
    one, inverse = np.float32(1), np.float32(1 / cut)
    for j in range(len(values)):
        row_alpha, row_c = np.float32(alpha[j]), np.float32(c[j])
        for k in range(len(own)):
            factors[0, k] = values[j, k]
        for k in range(len(own)):
            x = (factors[0, k] - row_alpha * factors[2, k] - row_c * factors[1, k]) * inverse
            share = max(one - x * x, np.float32(0))
            weighted[k] = share * share * factors[2, k] * np.float32(own[k] != j)
        for figure in range(3):
            total = zeros(np.float32, LANES)
            for k in range(0, width, LANES):
                own_factors = load(factors, figure * width + k, LANES)
                total = add_scaled(total, load(weighted, k, LANES), own_factors)
            store(lanes, figure * LANES, total)
        for k in range(LANES):
            for figure in range(3):
                sums[figure, j] += lanes[figure, k]
    return sums
