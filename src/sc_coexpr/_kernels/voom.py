"""The passes over all counts that TMM and voom make."""

import numpy as np

from .._runtime.types import Array
from .compiler.jit import helper, kernel

_BUCKETS = 1024


@kernel
def scatter(starts: Array, places: Array, values: Array, out: Array) -> None:
    """Write runs of a compressed matrix, from ``values[0]`` on, to the rows of `out`."""
    for run in range(len(out)):
        for entry in range(starts[run], starts[run + 1]):
            out[run, np.uint64(places[entry])] = values[entry - starts[0]]


@kernel
def log_ratios(
    counts: Array, totals: Array, reference: Array, reference_total: float, out: Array, sizes: Array
) -> None:
    """List M, A and the variance of M in ``out[:, sample]``, for genes seen in both samples."""
    seen = np.flatnonzero(reference)
    shares = reference[seen] / reference_total
    logs = np.log2(shares)
    for i in range(len(counts)):
        size, total = 0, totals[i]
        for t, gene in enumerate(seen):
            count = counts[i, gene]
            if count > 0:
                out[0, i, size] = np.log2(count / total / shares[t])
                out[1, i, size] = (np.log2(count / total) + logs[t]) / 2
                out[2, i, size] = 1 / count - 1 / total + 1 / reference[gene] - 1 / reference_total
                size += 1
        sizes[i] = size


@helper
def _kept_range(ordered: Array, trim: float) -> tuple[float, float]:
    """Return the least and greatest value whose mean rank survives the trim at each end."""
    cut, low, high, start = int(len(ordered) * trim), np.inf, -np.inf, 0
    for stop in range(1, len(ordered) + 1):
        if stop == len(ordered) or ordered[stop] != ordered[start]:
            if 2 * cut <= start + stop - 1 <= 2 * (len(ordered) - cut - 1):
                low, high = min(low, ordered[start]), ordered[start]
            start = stop
    return low, high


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
            precision = 1 / listed[2, i, t] if kept else 0.0
            total += m * precision
            weight += precision
        means[i] = total / weight if 0 < weight < np.inf else 0.0


@kernel
def remove_fit(values: Array, basis: Array, coefficients: Array) -> None:
    """Replace each column of `values` by its residual on the orthonormal columns of `basis`."""
    for i in range(len(values)):
        for k in range(basis.shape[1]):
            x = basis[i, k]
            for gene in range(values.shape[1]):
                coefficients[k, gene] += x * values[i, gene]
    for i in range(len(values)):
        for k in range(basis.shape[1]):
            x = basis[i, k]
            for gene in range(values.shape[1]):
                values[i, gene] -= x * coefficients[k, gene]


@kernel
def weighted_sums(
    residuals: Array,
    basis: Array,
    coefficients: Array,
    log_size: Array,
    knots: Array,
    trend: Array,
    sums: Array,
) -> None:
    """Add up the lower triangle of Zᵀ W Z in ``sums[:, :, gene]``, for Z = [basis, residual].

    A weight is `trend`, interpolated between `knots` at the fitted log count, to the power −4.
    """
    n_terms, n_genes = coefficients.shape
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
    weights = np.empty(n_genes)
    for i in range(len(residuals)):
        for gene in range(n_genes):
            weights[gene] = log_size[i]
        for k in range(n_terms):
            x = basis[i, k]
            for gene in range(n_genes):
                weights[gene] += x * coefficients[k, gene]
        for gene in range(n_genes):
            fitted = min(max(weights[gene], low), high)
            knot = first_knot[np.uint64(np.int32((fitted - low) * scale))]
            while knot < last and knots[knot + np.uint64(1)] < fitted:
                knot += np.uint64(1)
            weights[gene] = trend[knot] + slopes[knot] * (fitted - knots[knot])
        for gene in range(n_genes):
            weights[gene] = 1 / weights[gene] ** 4
            sums[n_terms, n_terms, gene] += weights[gene] * residuals[i, gene] ** 2
        for k in range(n_terms):
            x = basis[i, k]
            for gene in range(n_genes):
                sums[n_terms, k, gene] += x * weights[gene] * residuals[i, gene]
            for other in range(k + 1):
                both = x * basis[i, other]
                for gene in range(n_genes):
                    sums[k, other, gene] += both * weights[gene]
