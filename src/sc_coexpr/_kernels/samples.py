"""Bounded scores of single counts, and their sums over gene sets."""

import numpy as np

from .._runtime.types import Array
from .compiler.jit import helper, kernel


@helper
def _power(base: float, exponent: int) -> float:
    """Return a whole power by squaring, which for small counts is far faster than `pow`."""
    result = 1.0
    while exponent:
        result *= base if exponent & 1 else 1.0
        base, exponent = base * base, exponent >> 1
    return result


@kernel
def score_counts(
    indptr: Array,
    indices: Array,
    counts: Array,
    depth: Array,
    mean: Array,
    curvature: Array,
    out: Array,
) -> None:
    """Write the three figures that `Scores` defines, for each count of a CSR matrix."""
    for i in range(len(depth)):
        for entry in range(indptr[i], indptr[i + 1]):
            gene, count = np.uint32(indices[entry]), int(counts[entry])
            expected = mean[gene] * depth[i]
            a, inverse = min(curvature[gene], expected), 1 / expected
            if count == 1:
                out[0, entry], out[1, entry], out[2, entry] = inverse, inverse * inverse, inverse
                continue
            t = 1 - a * inverse
            before = _power(t, count - 1)
            out[0, entry] = (1 - before * t) / a
            out[1, entry] = ((before * t) ** 2 - _power(2 * t - 1, count)) / (a * a)
            out[2, entry] = count * before * inverse


@kernel
def add_to_sets(
    indptr: Array,
    indices: Array,
    values: Array,
    starts: Array,
    sets: Array,
    weights: Array,
    out: Array,
) -> None:
    """Add the product of two CSR matrices, ``[cell, gene]`` and ``[gene, set]``, to `out`.

    SciPy would build the result as a sparse matrix, in two passes, though it is dense.
    """
    for i in range(len(out)):
        row = out[i]
        for entry in range(indptr[i], indptr[i + 1]):
            gene, value = np.uint32(indices[entry]), values[entry]
            for member in range(np.uint64(starts[gene]), np.uint64(starts[gene + 1])):
                row[np.uint32(sets[member])] += value * weights[member]


@kernel
def sum_random_sets(
    rng: np.random.Generator, pairs: Array, weights: Array, bounds: Array, signs: Array, out: Array
) -> None:
    """Draw a set for each of `out`, and write its Σ `pairs` / Σ weight products over its pairs.

    Member m takes ``signs[m]``, and is one of the genes ``bounds[m, 0]:bounds[m, 1]``. Members
    with the same range must be adjacent. No gene is drawn twice into a set.
    """
    order, genes = np.arange(len(pairs)), np.empty(len(signs), np.uint32)
    for draw in range(len(out)):
        total = total_weight = weights_before = 0.0
        place = 0
        for m in range(len(genes)):
            place = max(place, bounds[m, 0])
            other = place + int(rng.random() * (bounds[m, 1] - place))
            order[place], order[other] = order[other], order[place]
            genes[m] = order[place]
            row, own = pairs[genes[m]], np.float32(0)
            for k in range(m):
                own += row[genes[k]] * signs[k]
            total += own * signs[m]
            total_weight += weights[genes[m]] * weights_before
            weights_before += weights[genes[m]]
            place += 1
        out[draw] = total / total_weight
