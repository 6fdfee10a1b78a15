"""Comparisons of each cell with its neighbours in depth, one bit a comparison."""

import numpy as np

from .._types import Array
from . import PANEL
from .jit import kernel
from .products import add_square
from .vector import add, count_shared_bits, load, store, zeros

_BOTH = 2 * PANEL


@kernel
def fill_signs(
    starts: Array,
    cells: Array,
    counts: Array,
    depth: Array,
    lead: int,
    window: int,
    tolerance: float,
    signs: Array,
    scores: Array,
    masks: Array,
    untied: Array,
) -> None:
    """Compare the cells from `lead` on with `window` neighbours a side, for one panel of genes.

    ``signs[cell, 0]`` and ``signs[cell, 1]`` get a bit for each neighbour that the cell is above
    and below, `scores` the difference of their numbers, and `masks` the first of the two words for
    each non-zero. `untied` grows by each gene's number of untied pairs.
    """
    dense = np.zeros((len(depth), PANEL), np.float32)
    for k in range(len(starts) - 1):
        for t in range(starts[k], starts[k + 1]):
            dense[cells[np.uint64(t)], k] = counts[np.uint64(t)]
    words = np.empty((2, PANEL), np.uint32)
    margin = np.float32(1 + tolerance)
    inverse_depth = np.empty(len(depth), np.float32)
    for i in range(len(depth)):
        inverse_depth[i] = 1 / depth[i]
    for i in range(len(signs)):
        cell = np.uint64(lead + i)
        store(words, 0, zeros(np.uint32, _BOTH))
        bit = np.uint32(1)
        for neighbour in range(max(lead + i - window, 0), min(lead + i + window + 1, len(depth))):
            if neighbour == lead + i:
                continue
            other = np.uint64(neighbour)
            own_scale, other_scale = inverse_depth[cell], inverse_depth[other]
            for k in range(PANEL):
                differ = dense[cell, k] != dense[other, k]
                own, theirs = dense[cell, k] * own_scale, dense[other, k] * other_scale
                words[0, k] |= bit if differ & (own > theirs * margin) else np.uint32(0)
                words[1, k] |= bit if differ & (theirs > own * margin) else np.uint32(0)
            bit = np.uint32(bit << 1)
        store(signs, i * _BOTH, load(words, 0, _BOTH))
        store(words, 0, count_shared_bits(np.uint32(0xFFFFFFFF), load(words, 0, _BOTH)))
        for k in range(PANEL):
            scores[i, k] = np.float32(words[0, k]) - np.float32(words[1, k])
            untied[k] += words[0, k]
    for k in range(len(starts) - 1):
        for t in range(starts[k], starts[k + 1]):
            i = cells[np.uint64(t)] - lead
            masks[np.uint64(t)] = signs[i, 0, k] if 0 <= i < len(signs) else 0


@kernel
def add_concordance(
    out: Array, rows: Array, column: int, starts: Array, cells: Array, masks: Array, signs: Array
) -> None:
    """Add concordant minus discordant pairs, of listed genes with one panel, to `out`.

    The higher cell of an untied pair has a non-zero count, so a gene's non-zeros reach each of its
    untied pairs exactly once.
    """
    square = np.empty((PANEL, PANEL), np.float32)
    totals = np.empty((2, PANEL), np.uint32)
    for first in range(0, len(rows), PANEL):
        for j in range(first, min(first + PANEL, len(rows))):
            total = zeros(np.uint32, _BOTH)
            for t in range(starts[j], starts[j + 1]):
                words = load(signs, cells[np.uint64(t)] * _BOTH, _BOTH)
                total = add(total, count_shared_bits(masks[np.uint64(t)], words))
            store(totals, 0, total)
            for k in range(PANEL):
                square[j - first, k] = np.float32(totals[0, k]) - np.float32(totals[1, k])
        add_square(out, rows[first:], column, square)
