"""Binomial thinning, with random numbers that depend only on the seed, the cell and the gene."""

import math

import numpy as np

from .._runtime.types import Array
from .compiler.jit import helper, kernel
from .counts import column_of

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_LOW_HALF = np.uint64(0xFFFFFFFF)


@helper
def _mix(state: np.uint64) -> np.uint64:
    """Return 64 random bits: the output function of SplitMix64."""
    state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return state ^ (state >> np.uint64(31))


@helper
def _uniform(bits: np.uint64) -> float:
    return float((np.int64(bits >> np.uint64(12)) + 0.5) * 2.0**-52)


@helper
def _by_inversion(n: int, p: float, bits: np.uint64) -> int:
    uniform, odds = _uniform(bits), p / (1 - p)
    count, mass = 0, (1 - p) ** n if n < 64 else math.exp(n * math.log1p(-p))
    while uniform > mass > 1e-20 and count < n:
        uniform -= mass
        mass *= odds * (n - count) / (count + 1)
        count += 1
    return count


@helper
def _by_rejection(n: int, p: float, state: np.uint64) -> int:
    """Draw by transformed rejection (Hörmann 1993, algorithm BTRS), for n p of 10 or more."""
    sd, mode = math.sqrt(n * p * (1 - p)), math.floor((n + 1) * p)
    b = 1.15 + 2.53 * sd
    a = -0.0873 + 0.0248 * b + 0.01 * p
    while True:
        u, v = _uniform(_mix(state + _GOLDEN)) - 0.5, _uniform(_mix(state + _GOLDEN + _GOLDEN))
        state += _GOLDEN + _GOLDEN
        edge = 0.5 - abs(u)
        count = np.floor((2 * a / edge + b) * u + n * p + 0.5)
        if not 0 <= count <= n:
            continue
        if edge >= 0.07 and v <= 0.92 - 4.2 / b:
            return int(count)
        log_ratio = math.lgamma(mode + 1) + math.lgamma(n - mode + 1)
        log_ratio -= math.lgamma(count + 1) + math.lgamma(n - count + 1)
        log_ratio += (count - mode) * math.log(p / (1 - p))
        if math.log(v * (2.83 + 5.1 / b) * sd / (a / edge**2 + b)) <= log_ratio:
            return int(count)


@helper
def _binomial(n: int, p: float, state: np.uint64) -> int:
    bits = _mix(state)
    if n <= 4:
        # Most counts end here: one trial for each 32 bits, with no branch on n.
        more, limit = _mix(bits), np.uint64(np.int64(p * 2.0**32 + 0.5))
        count = int((n > 0) & (bits & _LOW_HALF < limit)) + int(
            (n > 1) & (bits >> np.uint64(32) < limit)
        )
        return (
            count
            + int((n > 2) & (more & _LOW_HALF < limit))
            + int((n > 3) & (more >> np.uint64(32) < limit))
        )
    rarer = min(p, 1 - p)
    count = _by_inversion(n, rarer, bits) if n * rarer < 14 else _by_rejection(n, rarer, bits)
    return count if p <= 0.5 else n - count


@kernel
def thin_rows(
    indptr: Array,
    indices: Array | None,
    data: Array,
    seed: np.uint64,
    first_cell: int,
    cell_keep: Array,
    gene_keep: Array,
    design: Array,
    effects: Array,
    offset: Array,
    out: Array,
    sizes: Array,
) -> None:
    """Thin rows into `out`, which is laid out as `data` is, and count their non-zeros in `sizes`.

    An entry is kept with probability cell_keep · gene_keep · 2^(design · effects − offset), where
    an offset of NaN marks a gene with no effects.
    """
    for i in range(len(cell_keep)):
        cell_state = _mix(seed + np.uint64(first_cell + i) * _GOLDEN)
        start, size = indptr[i], 0
        for entry in range(start, indptr[i + 1]):
            gene, count = column_of(indices, entry, start), int(np.int64(data[np.uint64(entry)]))
            keep = cell_keep[i] * gene_keep[gene]
            if offset[gene] == offset[gene]:
                log_keep = -offset[gene]
                for k in range(design.shape[1]):
                    log_keep += design[i, k] * effects[gene, k]
                keep *= np.exp2(log_keep)
            if keep < 1:
                count = _binomial(count, keep, cell_state + np.uint64(gene) * _GOLDEN)
            out[np.uint64(entry)] = count
            size += count != 0
        sizes[i] = size


@kernel
def drop_zeros(indices: Array, data: Array, kept_indices: Array, kept_data: Array) -> None:
    """Copy the non-zeros, which fill `kept_data` exactly."""
    stop = len(data)
    while stop and data[stop - 1] == 0:
        stop -= 1
    # A zero is written too, and then written over, which saves a branch.
    size = np.uint64(0)
    for entry in range(stop):
        value = data[entry]
        kept_indices[size], kept_data[size] = indices[entry], value
        size += np.uint64(value != 0)
