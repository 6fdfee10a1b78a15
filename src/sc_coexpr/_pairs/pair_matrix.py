"""A value for every pair of genes, in one array from the first sum to the result."""

from collections.abc import Callable
from typing import Self

import numpy as np

from .. import _kernels
from .._counts.block import Block
from .._kernels import PANEL
from .._runtime.types import Array
from .._runtime.workers import Workers, spans
from .panels import n_panels
from .tiles import Layout, Pairs, Tile

_ENTRIES_PER_TASK = 1 << 20
"""About a millisecond of work, far more than it takes to hand over a task."""


class PairMatrix:
    """A symmetric matrix that first holds sums and then the result, so memory holds one copy.

    Rows are stored in the caller's order all along, and columns in that of the `Layout` until
    `result` is taken. A stripe holds sums only, and has no rows above its first column.
    """

    def __init__(self, layout: Layout, dtype: type = np.float32) -> None:
        self.layout, self.order, self._first = layout, layout.order, layout.columns.start
        self._rows = np.arange(len(self.order)) - self._first if layout.stripe else self.order
        self.values: Array = np.zeros((len(self.order) - self._first, len(layout.columns)), dtype)

    def __sizeof__(self) -> int:
        # dask goes by this when it decides whether to move a result, or to spill it.
        return self.values.nbytes

    def __iadd__(self, other: Self) -> Self:
        self.values += other.values
        return self

    def add_dense(self, panel: int, left: Array, right: Array) -> None:
        """Add the products of the panel `right` with those of the leading panels `left`."""
        if (first := panel * PANEL) in self.layout.columns and panel < len(left):
            squares = np.matmul(left[panel : n_panels(len(self.order))].swapaxes(1, 2), right)
            add_squares = _kernels.products.add_squares
            add_squares(self.values, self._rows[first:], first - self._first, squares)

    def add_listed(
        self, kernel: Callable[..., None], panel: int, block: Block, right: Array, skip: int = 0
    ) -> None:
        """Add what `kernel` makes of the panel `right` and the genes past `skip` panels."""
        if panel * PANEL in self.layout.columns:
            first = max(panel, skip)
            rows, listed = self._rows[first * PANEL :], block.from_panel(first)
            kernel(self.values, rows, panel * PANEL - self._first, *listed, right)

    def _index(self, pairs: Pairs) -> tuple[Array, slice | Array]:
        if isinstance(columns := pairs.columns, slice):
            return self._rows[pairs.rows], slice(
                columns.start - self._first, columns.stop - self._first
            )
        return self._rows[pairs.rows], columns - self._first

    def __getitem__(self, pairs: Pairs) -> Array:
        return self.values[self._index(pairs)]

    def hold(self, tile: Tile, values: Array) -> None:
        """Set a tile that is only to be read back, and so needs no mirror image."""
        self.values[self._index(tile)] = values

    def __setitem__(self, tile: Tile, values: Array) -> None:
        _kernels.pairs.write_mirrored(
            self.values, self.order, tile.rows.start, tile.columns.start, values
        )

    def write(self, tile: Tile, values: Array, diagonal: float) -> None:
        """Set a tile of results, in which a gene with itself has the value `diagonal`."""
        if tile.on_diagonal:
            np.fill_diagonal(values, diagonal)
        self[tile] = values

    def result(self, workers: Workers, kept: Array | None = None) -> Array:
        """Return the matrix of the `kept` genes in the caller's order, once every tile is set.

        With targets, it has their rows alone.
        """
        genes = np.arange(len(self.order)) if kept is None else np.flatnonzero(kept)
        if n_targets := self.layout.n_targets:
            return self.values[:, np.argsort(self.order[:n_targets])].T.take(genes, axis=1)
        source = np.argsort(self.order).astype(np.uint32)
        if len(genes) < len(source):
            return self.values[np.ix_(genes, source[genes])]
        workers.map(
            lambda rows: _kernels.pairs.reorder_columns(self.values[rows], source),
            spans(len(source), _ENTRIES_PER_TASK // max(len(source), 1)),
            "ordering genes",
        )
        return self.values
