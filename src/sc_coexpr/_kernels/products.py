"""Sums over cells of the product of two genes' values, one panel against another."""

import numpy as np

from .._runtime.types import Array
from . import PANEL
from .jit import helper, kernel
from .vector import REGISTER_FLOATS, add, add_scaled, load, store, zeros

_STRIP = REGISTER_FLOATS // 4
_CELLS_IN_CACHE = 128
_CELLS_A_SUM = 1024
"""A float32 sum of many more like terms would drift."""


@helper
def add_square(out: Array, rows: Array, column: int, square: Array) -> None:
    """Add `square` to the first `PANEL` of `rows` in `out`, from `column`, as far as `out` goes."""
    width = out.shape[1]
    for j in range(min(PANEL, len(rows))):
        if column + PANEL <= width:
            at = rows[j] * width + column
            store(out, at, add(load(out, at, PANEL), load(square, j * PANEL, PANEL)))
        else:
            for k in range(width - column):
                out[rows[j], column + k] += square[j, k]


@helper
def multiply(left: Array, right: Array, square: Array) -> None:
    """Set `square` to ``left.T @ right``, with a strip of four rows in registers at a time."""
    for j in range(PANEL):
        store(square, j * PANEL, zeros(np.float32, PANEL))
    for first in range(0, len(left), _CELLS_IN_CACHE):
        for j in range(0, PANEL, 4):
            for lane in range(0, PANEL, _STRIP):
                at = j * PANEL + lane
                a, b = load(square, at, _STRIP), load(square, at + PANEL, _STRIP)
                c, d = load(square, at + 2 * PANEL, _STRIP), load(square, at + 3 * PANEL, _STRIP)
                for i in range(first, min(first + _CELLS_IN_CACHE, len(left))):
                    values, cell = load(right, i * PANEL + lane, _STRIP), np.uint64(i)
                    a = add_scaled(a, left[cell, np.uint64(j)], values)
                    b = add_scaled(b, left[cell, np.uint64(j + 1)], values)
                    c = add_scaled(c, left[cell, np.uint64(j + 2)], values)
                    d = add_scaled(d, left[cell, np.uint64(j + 3)], values)
                store(square, at, a)
                store(square, at + PANEL, b)
                store(square, at + 2 * PANEL, c)
                store(square, at + 3 * PANEL, d)


@kernel
def add_dense(out: Array, rows: Array, column: int, left: Array, right: Array) -> None:
    """Add the products of the panels `left` with the panels `right` to ``out[rows, column:]``."""
    square = np.empty((PANEL, PANEL), np.float32)
    for j in range(len(left)):
        for k in range(len(right)):
            multiply(left[j], right[k], square)
            add_square(out, rows[j * PANEL :], column + k * PANEL, square)


@kernel
def add_sparse(
    out: Array, rows: Array, column: int, starts: Array, cells: Array, values: Array, panel: Array
) -> None:
    """Add the products of genes listed by their non-zeros with one `panel`, as `add_dense` does."""
    square = np.empty((PANEL, PANEL), np.float32)
    for first in range(0, len(rows), PANEL):
        for j in range(first, min(first + PANEL, len(rows))):
            total = zeros(np.float32, PANEL)
            for t in range(starts[j], starts[j + 1]):
                entry = np.uint64(t)
                total = add_scaled(total, values[entry], load(panel, cells[entry] * PANEL, PANEL))
            store(square, (j - first) * PANEL, total)
        add_square(out, rows[first:], column, square)


@kernel
def add_weighted(
    out: Array, left: Array, right: Array, start: int, stop: int, weights: Array
) -> None:
    """Add the products of two sets of panels over a run of cells, with `weights` unless empty."""
    square, rows = np.empty((PANEL, PANEL), np.float32), np.arange(len(out))
    weighted = np.empty((min(len(weights), _CELLS_A_SUM), PANEL), np.float32)
    for first in range(start, stop, _CELLS_A_SUM):
        last = min(first + _CELLS_A_SUM, stop)
        for j in range(len(left)):
            for i in range(last - first if len(weights) else 0):
                values = load(left, (j * left.shape[1] + first + i) * PANEL, PANEL)
                values = add_scaled(zeros(np.float32, PANEL), weights[first - start + i], values)
                store(weighted, i * PANEL, values)
            own = weighted[: last - first] if len(weights) else left[j, first:last]
            for k in range(len(right)):
                multiply(own, right[k, first:last], square)
                add_square(out, rows[j * PANEL :], k * PANEL, square)
