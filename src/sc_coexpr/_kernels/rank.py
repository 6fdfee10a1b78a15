"""Comparisons of each cell with its neighbours in depth, one bit a comparison."""

import numpy as np

from .._runtime.types import Array
from . import COUNT_BINS, PANEL, WINDOW
from .compiler.jit import helper, kernel
from .compiler.vector import REGISTER_FLOATS, add, count_shared_bits, load, store, zeros
from .counts import read_row
from .products import add_square, empty_square

_BOTH = 2 * PANEL
_STRIP = REGISTER_FLOATS // 2


@helper
def _bin(count: np.float32) -> np.uint64:
    """Return a count's bin: its own up to 15, then 8 to each doubling. Bin 0 is for zeros."""
    eighths = int(np.float32(count).view(np.int32) >> 20) - (127 << 3)
    return np.uint64(min(eighths + 1, COUNT_BINS - 1))


@kernel
def tally_counts(
    indptr: Array, indices: Array | None, data: Array, rows: Array, slots: Array, tally: Array
) -> None:
    """Count each gene's non-zeros into ``tally[bin, gene]``."""
    genes, counts = np.empty(len(slots) + 1, np.uint32), np.empty(len(slots) + 1, np.float32)
    for i in range(len(rows)):
        for t in range(read_row(indptr, indices, data, rows, i, slots, genes, counts)):
            tally[_bin(counts[t]), genes[t]] += 1


@kernel
def fill_signs(
    lanes: Array,
    starts: Array,
    cells: Array,
    counts: Array,
    depth: Array,
    batches: Array,
    strata: Array,
    bin_scores: Array,
    lead: int,
    tolerance: float,
    signs: Array,
    scores: Array,
    masks: Array,
    totals: Array,
) -> None:
    """Compare the cells from `lead` on with their neighbours in their batch, for one panel.

    ``signs[cell, 0]`` and ``signs[cell, 1]`` get a bit for each neighbour that the cell is above
    and below, and `masks` the first of these words for each non-zero. `scores` gets the sum of the
    signs, each weighted by a tenth plus the distance between the two cells' `bin_scores`.
    ``totals[stratum]`` grows by each cell's number of signs that are not 0, and their sum squared.
    """
    dense = np.zeros((len(depth), PANEL), np.float32)
    level = np.zeros((len(depth), PANEL), np.float32)
    for bundle, k in enumerate(lanes):
        for t in range(starts[bundle], starts[bundle + 1]):
            cell, count = cells[np.uint64(t)], counts[np.uint64(t)]
            dense[cell, k], level[cell, k] = count, bin_scores[k, _bin(count)]
    words = np.empty((2, PANEL), np.uint32)
    score = np.empty(PANEL, np.float32)
    margin, zero = np.float32(1 + tolerance), np.float32(0)
    inverse_depth = np.empty(len(depth), np.float32)
    for i in range(len(depth)):
        inverse_depth[i] = 1 / depth[i]
    for i in range(len(signs)):
        own = np.uint64(lead + i)
        store(words, 0, zeros(np.uint32, _BOTH))
        store(score, 0, zeros(np.float32, PANEL))
        bit = np.uint32(1)
        for neighbour in range(max(lead + i - WINDOW, 0), min(lead + i + WINDOW + 1, len(depth))):
            if neighbour == lead + i or batches[neighbour] != batches[own]:
                continue
            other = np.uint64(neighbour)
            own_scale, other_scale = inverse_depth[own], inverse_depth[other]
            for k in range(PANEL):
                differ = dense[own, k] != dense[other, k]
                ours, theirs = dense[own, k] * own_scale, dense[other, k] * other_scale
                above, below = differ & (ours > theirs * margin), differ & (theirs > ours * margin)
                words[0, k] |= bit if above else np.uint32(0)
                words[1, k] |= bit if below else np.uint32(0)
                weight = abs(level[own, k] - level[other, k]) + np.float32(0.1)
                score[k] += (weight if above else zero) - (weight if below else zero)
            bit = np.uint32(bit << 1)
        store(scores, i * PANEL, load(score, 0, PANEL))
        store(signs, i * _BOTH, load(words, 0, _BOTH))
        store(words, 0, count_shared_bits(np.uint32(0xFFFFFFFF), load(words, 0, _BOTH)))
        sums = totals[strata[i]]
        for k in range(PANEL):
            n_above, n_below = np.int64(words[0, k]), np.int64(words[1, k])
            sums[0, k] += n_above + n_below
            sums[1, k] += (n_above - n_below) * (n_above - n_below)
    for bundle, k in enumerate(lanes):
        for t in range(starts[bundle], starts[bundle + 1]):
            i = cells[np.uint64(t)] - lead
            masks[np.uint64(t)] = signs[i, 0, k] if 0 <= i < len(signs) else 0


@kernel
def add_concordance(
    out: Array,
    rows: Array,
    column: int,
    firsts: Array,
    lanes: Array,
    starts: Array,
    cells: Array,
    masks: Array,
    signs: Array,
) -> None:
    """Add concordant minus discordant pairs, of a `Block`'s genes with one panel, to `out`.

    The higher cell of an untied pair has a non-zero count, so a gene's non-zeros reach each of its
    untied pairs exactly once.
    """
    square, totals = empty_square(), np.empty((PANEL, 2, PANEL), np.uint32)
    for p in range((len(rows) + PANEL - 1) // PANEL):
        for j in range(PANEL):
            store(totals, j * _BOTH, zeros(np.uint32, _BOTH))
        for bundle in range(firsts[p], firsts[p + 1]):
            for lane in range(0, _BOTH, _STRIP):
                at = lanes[bundle] * _BOTH + lane
                total = load(totals, at, _STRIP)
                for t in range(starts[bundle], starts[bundle + 1]):
                    words = load(signs, cells[np.uint64(t)] * _BOTH + lane, _STRIP)
                    total = add(total, count_shared_bits(masks[np.uint64(t)], words))
                store(totals, at, total)
        for j in range(PANEL):
            for k in range(PANEL):
                square[j, k] = np.float32(totals[j, 0, k]) - np.float32(totals[j, 1, k])
        add_square(out, rows[p * PANEL :], column, square)
