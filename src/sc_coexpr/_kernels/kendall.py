"""Concordant minus discordant pairs over all observations, from the non-zeros alone."""

import numpy as np

from .._runtime.types import Array
from . import RADIX
from .compiler.jit import helper, kernel
from .compiler.vector import add, load, store
from .products import on_cache_line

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


@helper
def _walk_tree(paths: Array, runs: Array, tree: Array, tier_start: Array, n_tiers: int) -> int:
    """Enter the levels `paths` in turn; return Σ (entries below − entries above) before each.

    Those in one of the `runs` are tied, and wait until the whole run has been looked up.
    """
    total, entered = 0, np.uint64(0)
    for t in range(len(paths)):
        while runs[entered] != runs[t]:
            path = np.int64(paths[entered])
            for tier in range(n_tiers):
                child = path & (RADIX - 1)
                node = tier_start[tier] + path - child
                store(tree, node, add(load(tree, node, RADIX), load(_SIGNS, child * RADIX, RADIX)))
                path >>= _BITS
            entered += np.uint64(1)
        path = np.int64(paths[t])
        for tier in range(n_tiers):
            total += tree[np.uint64(tier_start[tier] + path)]
            path >>= _BITS
    return total


@helper
def _sweep_levels(paths: Array, runs: Array, tally: Array) -> int:
    """Return the same from a `tally` of each level, which is quicker if the runs are long."""
    total, first, n_levels = 0, 0, len(tally) // 2
    before, latest = tally[:n_levels], tally[n_levels:]
    for t in range(len(paths)):
        latest[paths[t]] += 1
        if t + 1 == len(paths) or runs[t + 1] != runs[t]:
            below = 0
            for level in range(n_levels):
                total += np.int64(latest[level]) * (2 * below + before[level] - first)
                below += before[level]
                before[level], latest[level] = before[level] + latest[level], 0
            first = t + 1
    return total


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
    # Per cell: gene k's level plus one and its balance, or 0 and 0 if it is zero there.
    of_cell = np.zeros((n_cells, 2), np.int32)
    paths, runs = np.empty(n_cells + 1, np.uint32), np.empty(n_cells + 1, np.uint32)
    tree = on_cache_line(np.empty(2 * n_cells + 17 * RADIX, np.int32))
    tier_start = np.zeros(16, np.int64)
    for k in range(column, column + out.shape[1]):
        size_k = starts[k + 1] - starts[k]
        for t in range(starts[k], starts[k + 1]):
            of_cell[cells[t], 0], of_cell[cells[t], 1] = levels[t] + 1, balance[t]
        top = np.int64(levels[starts[k + 1] - 1]) if size_k else 0
        n_levels, n_tiers = top + 1, 0
        while top:
            top >>= _BITS
            tier_start[n_tiers + 1] = tier_start[n_tiers] + (top + 1) * RADIX
            n_tiers += 1

        for j in range(max(row, k + 1), row + len(out)):
            start, size_j = starts[j], starts[j + 1] - starts[j]
            cells_j, levels_j, balance_j = cells[start:], levels[start:], balance[start:]
            n_shared = total = 0
            for t in range(size_j):
                level, place = of_cell[cells_j[t], 0], np.uint64(n_shared)
                paths[place], runs[place] = level - 1, levels_j[t]
                total += np.int64(balance_j[t]) * (level != 0) + of_cell[cells_j[t], 1]
                n_shared += level != 0
            total += n_shared * (n_cells - size_k) - (size_j - n_shared) * size_k
            if n_shared > 1:
                sweeps = (runs[n_shared - 1] - runs[0] + 1) * n_levels < 8 * n_shared
                for t in range(2 * n_levels if sweeps else tier_start[n_tiers]):
                    tree[t] = 0
                if sweeps:
                    total += _sweep_levels(paths[:n_shared], runs, tree[: 2 * n_levels])
                else:
                    total += _walk_tree(paths[:n_shared], runs, tree, tier_start, n_tiers)
            out[j - row, k - column] = total

        for t in range(starts[k], starts[k + 1]):
            of_cell[cells[t], 0] = of_cell[cells[t], 1] = 0
