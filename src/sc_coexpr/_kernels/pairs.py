"""Moving finished pairs into a symmetric matrix in the caller's gene order."""

import numpy as np

from .._runtime.types import Array
from .compiler.jit import kernel

_STRIP = 16


@kernel
def write_mirrored(out: Array, rows: Array, row: int, column: int, tile: Array) -> None:
    """Write the part of `tile` on or below the diagonal at (`row`, `column`), and its mirror."""
    height, width = tile.shape
    mirrored = min(height, out.shape[1] - row)
    for j in range(height):
        target = out[rows[row + j], column:]
        for k in range(min(width, row + j - column + 1)):
            target[k] = tile[j, k]
    for first in range(0, mirrored, _STRIP):
        for k in range(width):
            target = out[rows[column + k], row:]
            for j in range(max(first, column + k - row), min(first + _STRIP, mirrored)):
                target[np.uint64(j)] = tile[np.uint64(j), k]


@kernel
def reorder_columns(block: Array, source: Array) -> None:
    """Set ``block[:] = block[:, source]``."""
    before = np.empty(len(source), block.dtype)
    for j in range(len(block)):
        for k in range(len(source)):
            before[k] = block[j, k]
        for k in range(len(source)):
            block[j, k] = before[np.uint32(source[k])]


@kernel
def round_and_tally(
    z: Array,
    genes: Array,
    has_row: Array,
    step: float,
    weighting: tuple[Array, Array, Array] | None,
    tally: Array,
) -> None:
    """Round rows of `z` to multiples of `step`, and count their distinct pairs by evidence.

    That is the size in steps; or with `weighting`, its surprisal plus the pair's weight.
    The last bin takes all beyond it. The rows are those of `genes`, and a pair of two genes that
    have a row counts in the later one's.
    """
    bins = np.empty(z.shape[1], np.uint32)
    scale, last, every = np.float32(1 / step), np.float32(len(tally) - 1), has_row.all()
    for j in range(len(z)):
        for k in range(len(bins)):
            steps = np.rint(z[j, k] * scale)
            z[j, k] = steps * np.float32(step)
            bins[k] = np.int32(abs(steps) if abs(steps) < last else last)
        stop = genes[j] if every else len(bins)
        if weighting is not None:
            surprisal, weights, of_pairs = weighting
            own = of_pairs[weights[genes[j]] :]
            for k in range(stop):
                bins[k] = min(
                    max(surprisal[bins[k]] + own[np.uint32(weights[k])], 0), len(tally) - 1
                )
        for k in range(genes[j]):
            tally[bins[k]] += 1
        for k in range(genes[j], stop):
            tally[bins[k]] += not has_row[k]
