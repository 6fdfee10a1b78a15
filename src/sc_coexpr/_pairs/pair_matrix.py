"""A value for every pair of genes, in one array from the first sum to the result."""

from collections.abc import Callable
from typing import Self

import numpy as np

from .. import _kernels
from .._counts.matrix import Block
from .._kernels import PANEL
from .._runtime.types import Array
from .._runtime.workers import Workers, spans
from .tiles import Layout, Tile

_ENTRIES_PER_TASK = 1 << 20
"""About a millisecond of work, far more than it takes to hand over a task."""


class PairMatrix:
    """A symmetric matrix that first holds sums and then the result, so memory holds one copy.

    Rows are stored in the caller's order all along, and columns in that of the `Layout` until
    `result` is taken.
    """

    def __init__(self, layout: Layout, dtype: type = np.float32) -> None:
        self.layout, self.order = layout, layout.order
        self.values: Array = np.zeros((len(self.order), layout.width), dtype)

    def __iadd__(self, other: Self) -> Self:
        self.values += other.values
        return self

    def add_dense(self, panel: int, left: Array, right: Array) -> None:
        """Add the products of the panel `right` with those of the leading panels `left`."""
        if (first := panel * PANEL) < self.layout.width and panel < len(left):
            squares = np.matmul(left[panel:].swapaxes(1, 2), right)
            _kernels.products.add_squares(self.values, self.order[first:], first, squares)

    def add_listed(
        self, kernel: Callable[..., None], panel: int, block: Block, right: Array, skip: int = 0
    ) -> None:
        """Add what `kernel` makes of the panel `right` and the genes past `skip` panels."""
        if panel * PANEL >= self.layout.width:
            return
        first = min(max(panel, skip) * PANEL, len(self.order))
        listed = block.of(slice(first, len(self.order)))
        kernel(self.values, self.order[first:], panel * PANEL, *listed, right)

    def __getitem__(self, tile: Tile) -> Array:
        return self.values[self.order[tile.rows], tile.columns]

    def __setitem__(self, tile: Tile, values: Array) -> None:
        _kernels.pairs.write_mirrored(
            self.values, self.order, tile.rows.start, tile.columns.start, values
        )

    def result(self, workers: Workers) -> Array:
        """Return the matrix in the caller's order, once every tile has been set.

        With targets, it has their rows alone.
        """
        if n_targets := self.layout.n_targets:
            return np.ascontiguousarray(self.values[:, np.argsort(self.order[:n_targets])].T)
        source = np.argsort(self.order).astype(np.uint32)
        workers.map(
            lambda rows: _kernels.pairs.reorder_columns(self.values[rows], source),
            spans(len(source), _ENTRIES_PER_TASK // max(len(source), 1)),
            "ordering genes",
        )
        return self.values


def write_tiles(
    storage: dict[str, PairMatrix],
    finish: Callable[[Tile], dict[str, Array]],
    diagonals: dict[str, float],
    workers: Workers,
) -> dict[str, Array]:
    """Overwrite each of `storage` with the tiles that `finish` gives under its name."""

    def write(tile: Tile) -> None:
        for name, values in finish(tile).items():
            if tile.on_diagonal and name in diagonals:
                np.fill_diagonal(values, diagonals[name])
            storage[name][tile] = values

    workers.map(write, next(iter(storage.values())).layout.tiles(), "finishing pairs")
    return {name: matrix.result(workers) for name, matrix in storage.items()}
