"""Concordant minus discordant pairs over all observations, from the non-zeros alone."""

import numpy as np

from .._runtime.types import Array
from . import RADIX
from .compiler.jit import kernel
from .compiler.vector import add, load, store

_BITS = RADIX.bit_length() - 1
_SIGNS = np.sign(np.arange(RADIX) - np.arange(RADIX)[:, None]).astype(np.int32)


@kernel
def rank_sorted(rises: Array, levels: Array, balance: Array) -> tuple[int, float]:
    """Rank one column's sorted non-zeros, given whether each is above the one before it.

    Writes each one's place among the distinct values to `levels`, and the number below it minus
    the number above it to `balance`. Returns the number of tied pairs, and Σ balance².
    """
    start = level = tied = 0
    squares = 0.0
    for stop in range(1, len(levels) + 1):
        if stop == len(levels) or rises[stop - 1]:
            for t in range(start, stop):
                levels[t], balance[t] = level, start + stop - len(levels)
            tied += (stop - start) * (stop - start - 1) // 2
            squares += (stop - start) * float(start + stop - len(levels)) ** 2
            start, level = stop, level + 1
    return tied, squares


@kernel
def concordance(
    starts: Array,
    cells: Array,
    levels: Array,
    balance: Array,
    n_cells: int,
    row: int,
    column: int,
    out: Array,
) -> None:
    """Fill the tile `out`, at (`row`, `column`), below the diagonal.

    Each list is sorted by value. Pairs with a zero in either gene follow from the ranks of the
    cells where both are non-zero. Pairs among those cells are counted by entering them, in the
    order of gene j, into a tree over the levels of gene k. Each node holds, for each child, the
    number of entries in earlier children minus that in later ones, so a path adds up to the number
    below minus the number above.
    """
    # Per cell: gene k's level plus one, or 0 if it is zero there.
    level_of = np.zeros(n_cells, np.uint32)
    balance_of = np.empty(n_cells, np.int32)
    shared = np.empty(n_cells + 1, np.uint32)
    tree = np.empty((n_cells // (RADIX - 1) + 16) * RADIX, np.int32)
    tier_start = np.zeros(16, np.int64)
    for k in range(column, column + out.shape[1]):
        size_k = starts[k + 1] - starts[k]
        for t in range(starts[k], starts[k + 1]):
            level_of[cells[t]], balance_of[cells[t]] = levels[t] + 1, balance[t]
        top = np.int64(levels[starts[k + 1] - 1]) if size_k else 0
        n_tiers = 0
        while top:
            top >>= _BITS
            tier_start[n_tiers + 1] = tier_start[n_tiers] + (top + 1) * RADIX
            n_tiers += 1

        for j in range(max(row, k + 1), row + len(out)):
            start, size_j = starts[j], starts[j + 1] - starts[j]
            cells_j, levels_j, balance_j = cells[start:], levels[start:], balance[start:]
            n_shared = 0
            for t in range(size_j):
                shared[np.uint64(n_shared)] = t
                n_shared += level_of[cells_j[t]] != 0
            total = n_shared * (n_cells - size_k) - (size_j - n_shared) * size_k
            if n_shared > 1:
                for t in range(tier_start[n_tiers]):
                    tree[t] = 0
            entered = np.uint64(0)
            for t in range(n_shared):
                entry = shared[t]
                # Cells tied in gene j wait until their whole run has been looked up.
                while levels_j[shared[entered]] != levels_j[entry]:
                    path = np.int64(level_of[cells_j[shared[entered]]]) - 1
                    for tier in range(n_tiers):
                        child = path & (RADIX - 1)
                        node = tier_start[tier] + path - child
                        signs = load(_SIGNS, child * RADIX, RADIX)
                        store(tree, node, add(load(tree, node, RADIX), signs))
                        path >>= _BITS
                    entered += np.uint64(1)
                total += np.int64(balance_j[entry]) + balance_of[cells_j[entry]]
                if entered:
                    path = np.int64(level_of[cells_j[entry]]) - 1
                    for tier in range(n_tiers):
                        total += tree[np.uint64(tier_start[tier] + path)]
                        path >>= _BITS
            out[j - row, k - column] = total

        for t in range(starts[k], starts[k + 1]):
            level_of[cells[t]] = 0
