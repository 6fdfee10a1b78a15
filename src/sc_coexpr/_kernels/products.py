"""Sums over cells of the product of two genes' values, one panel against another."""

from typing import Any

import numpy as np

from .._runtime.types import Array
from . import BUNDLE, PANEL
from .compiler.jit import helper, kernel
from .compiler.vector import REGISTER_FLOATS, add, add_scaled, load, store, zeros

_STRIP = REGISTER_FLOATS // 4
_CELLS_IN_CACHE = 128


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
    """Set `square` to ``left.T @ right`` inside a kernel, with four rows in registers at a time.

    Products of whole panels go to BLAS, which is as fast with AVX2 and faster with AVX-512.
    """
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
def add_squares(out: Array, rows: Array, column: int, squares: Array) -> None:
    """Add `squares`, one below the other, to ``out[rows, column:]``."""
    for j in range(len(squares)):
        add_square(out, rows[j * PANEL :], column, squares[j])


@helper
def on_cache_line(room: Array) -> Array:
    """Return `room` from its first cache line on: a vector across two is slow to load and store."""
    return room[-np.int64(room.ctypes.data) % 64 // room.itemsize :]


@helper
def empty_square() -> Array:
    """Return room for a panel's products with another."""
    room = on_cache_line(np.empty(PANEL * PANEL + 16, np.float32))
    return room[: PANEL * PANEL].reshape(PANEL, PANEL)


@helper
def _add_entries(
    total: Any, start: np.uint64, size: int, cells: Array, values: Array, panel: Array
) -> Any:
    for t in range(size):
        entry = start + np.uint64(t)
        total = add_scaled(total, values[entry], load(panel, cells[entry] * PANEL, PANEL))
    return total


@kernel
def add_sparse(
    out: Array,
    rows: Array,
    column: int,
    firsts: Array,
    lanes: Array,
    starts: Array,
    cells: Array,
    values: Array,
    panel: Array,
) -> None:
    """Add the products of a `Block`'s genes with one `panel` to ``out[rows, column:]``."""
    square = empty_square()
    for p in range((len(rows) + PANEL - 1) // PANEL):
        for j in range(PANEL):
            store(square, j * PANEL, zeros(np.float32, PANEL))
        for bundle in range(np.uint64(firsts[p]), np.uint64(firsts[p + 1])):
            at, start = lanes[bundle] * PANEL, np.uint64(starts[bundle])
            total, size = load(square, at, PANEL), starts[bundle + np.uint64(1)] - starts[bundle]
            if size == BUNDLE:  # the same loop, but with a length that lets it be unrolled
                total = _add_entries(total, start, BUNDLE, cells, values, panel)
            else:
                total = _add_entries(total, start, size, cells, values, panel)
            store(square, at, total)
        add_square(out, rows[p * PANEL :], column, square)


@kernel
def project(values: Array, columns: Array, basis: Array, coefficients: Array) -> None:
    """Add a panel's products with the columns of a `CellBasis` to their `coefficients`."""
    for i in range(len(values)):
        for a in range(columns.shape[1]):
            out, x = coefficients[columns[i, a]], basis[i, a]
            for k in range(PANEL):
                out[k] += x * values[i, k]


@kernel
def remove_fit(values: Array, columns: Array, basis: Array, coefficients: Array) -> None:
    """Subtract the columns of a `CellBasis`, times their `coefficients`, from a panel."""
    for i in range(len(values)):
        for a in range(columns.shape[1]):
            fit, x = coefficients[columns[i, a]], basis[i, a]
            for k in range(PANEL):
                values[i, k] -= x * fit[k]
