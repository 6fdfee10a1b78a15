"""The passes over the non-zeros that TMM, voom and the score test make."""

import numpy as np

from .._runtime.types import Array
from .compiler.jit import helper, kernel
from .compiler.vector import add_scaled, load, store
from .counts import read_row

_BUCKETS = 1024
_TABULATED = 256
"""The logarithms of whole counts below this are computed once."""


@kernel
def log_ratios(
    indptr: Array,
    indices: Array | None,
    data: Array,
    rows: Array,
    slots: Array,
    totals: Array,
    reference: Array,
    reference_total: float,
    out: Array,
    sizes: Array,
) -> None:
    """List M, A and the variance of M in ``out[:, sample]``. `reference` has no zeros."""
    genes, counts = np.empty(len(slots) + 1, np.uint32), np.empty(len(slots) + 1)
    shares, noise, logs = np.empty(len(reference)), np.empty(len(reference)), np.empty(len(slots))
    for gene in range(len(reference)):
        shares[gene] = reference[gene] / reference_total
        logs[gene], noise[gene] = np.log2(shares[gene]), 1 / reference[gene] - 1 / reference_total
    for i in range(len(rows)):
        sizes[i], total = read_row(indptr, indices, data, rows, i, slots, genes, counts), totals[i]
        for t in range(sizes[i]):
            gene, share = genes[t], counts[t] / total
            out[0, i, t] = np.log2(share / shares[gene])
            out[1, i, t] = (np.log2(share) + logs[gene]) / 2
            out[2, i, t] = 1 / counts[t] - 1 / total + noise[gene]


@helper
def _last_kept(ordered: Array, place: int, outward: int) -> float:
    """Return the value at `place` if the mean rank of its ties is no further out, else the next."""
    inner = outer = place
    while 0 <= outer + outward < len(ordered) and ordered[outer + outward] == ordered[place]:
        outer += outward
    while 0 <= inner - outward < len(ordered) and ordered[inner - outward] == ordered[place]:
        inner -= outward
    if abs(outer - place) <= abs(inner - place):
        return ordered[place]
    return ordered[inner - outward] if 0 <= inner - outward < len(ordered) else -outward * np.inf


@helper
def _kept_range(ordered: Array, trim: float) -> tuple[float, float]:
    """Return the least and greatest value whose mean rank survives the trim at each end."""
    if not len(ordered):
        return np.inf, -np.inf
    cut = int(len(ordered) * trim)
    return _last_kept(ordered, cut, -1), _last_kept(ordered, len(ordered) - cut - 1, 1)


@kernel
def trimmed_means(listed: Array, ordered: Array, sizes: Array, means: Array) -> None:
    """Average each sample's M by inverse variance, less 30% a side by M and 5% by A."""
    for i in range(len(sizes)):
        m_low, m_high = _kept_range(ordered[0, i, : sizes[i]], 0.3)
        a_low, a_high = _kept_range(ordered[1, i, : sizes[i]], 0.05)
        total = weight = 0.0
        for t in range(sizes[i]):
            m, a = listed[0, i, t], listed[1, i, t]
            kept = (m_low <= m) & (m <= m_high) & (a_low <= a) & (a <= a_high)
            precision = min(1 / listed[2, i, t], 1e300) * kept
            total += m * precision
            weight += precision
        means[i] = total / weight if 0 < weight < 1e300 else 0.0


@kernel
def weigh_by_trend(values: Array, knots: Array, trend: Array) -> None:
    """Replace each of `values` by `trend`, interpolated between `knots`, to the power −4."""
    slopes = np.zeros(len(knots))
    for q in range(len(knots) - 1):
        slopes[q] = (trend[q + 1] - trend[q]) / (knots[q + 1] - knots[q])
    low, high, last = knots[0], knots[-1], np.uint64(len(knots) - 1)
    scale = _BUCKETS / max(high - low, 1e-300)
    first_knot = np.empty(_BUCKETS + 1, np.uint64)
    knot = np.uint64(0)
    for bucket in range(_BUCKETS + 1):
        while knot < last and (knots[knot + np.uint64(1)] - low) * scale < bucket:
            knot += np.uint64(1)
        first_knot[bucket] = knot
    for t in range(len(values)):
        fitted = min(max(values[t], low), high)
        knot = first_knot[np.uint64(np.int32((fitted - low) * scale))]
        while knot < last and knots[knot + np.uint64(1)] < fitted:
            knot += np.uint64(1)
        values[t] = trend[knot] + slopes[knot] * (fitted - knots[knot])
    for t in range(len(values)):
        values[t] = 1 / values[t] ** 4


@kernel
def add_log_counts(
    indptr: Array,
    indices: Array | None,
    data: Array,
    rows: Array,
    slots: Array,
    columns: Array,
    weights: Array,
    sums: Array,
    squares: Array,
) -> None:
    """Add w d times its row of `columns` to ``sums[gene]``, and w d² to `squares`.

    d is log2(2 count + 1). `weights` has a row for each of `rows`, or one for all of them.
    `columns` and `sums` have a width that 4 divides.
    """
    genes, counts = np.empty(len(slots) + 1, np.uint32), np.empty(len(slots) + 1)
    logs, width = np.empty(_TABULATED), columns.shape[1]
    for count in range(_TABULATED):
        logs[count] = np.log2(2.0 * count + 1)
    for i in range(len(rows)):
        size = read_row(indptr, indices, data, rows, i, slots, genes, counts)
        own_weights = weights[i % len(weights)]
        for t in range(size):
            gene, whole = genes[t], np.uint32(min(counts[t], _TABULATED - 1))
            d = logs[whole] if whole == counts[t] else np.log2(2 * counts[t] + 1)
            counts[t] = d * own_weights[gene]
            squares[gene] += counts[t] * d
        for first in range(0, width, 4):
            own = load(columns, rows[i] * width + first, 4)
            for t in range(size):
                at = genes[t] * width + first
                store(sums, at, add_scaled(load(sums, at, 4), counts[t], own))


@kernel
def add_damped_powers(
    indptr: Array,
    indices: Array | None,
    data: Array,
    rows: Array,
    slots: Array,
    size: Array,
    damping: Array,
    sums: Array,
) -> None:
    """Add up u, u², u w, u³, u² w and u w² in ``sums[gene]``.

    u is the count and w its row's `size`, each over 1 + size · `damping`.
    """
    genes, counts = np.empty(len(slots) + 1, np.uint32), np.empty(len(slots) + 1)
    for i in range(len(rows)):
        own = size[rows[i]]
        for t in range(read_row(indptr, indices, data, rows, i, slots, genes, counts)):
            gene = genes[t]
            scale = 1 / (1 + own * damping[gene])
            u, w = counts[t] * scale, own * scale
            for k, term in enumerate((1.0, u, w, u * u, u * w, w * w)):
                sums[gene, k] += u * term
