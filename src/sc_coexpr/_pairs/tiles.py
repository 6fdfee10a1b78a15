"""Tiles: the rectangles of pairs in which sums are turned into results."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from .._kernels import PANEL
from .._runtime.types import Array
from .matrix import n_panels

_TILE = 4 * PANEL
"""A float32 tile of this side, 256 KB, stays in the L2 cache from one formula to the next."""


class Tile(NamedTuple):
    """A rectangle of pairs, on or below the diagonal."""

    rows: slice
    columns: slice

    @property
    def shape(self) -> tuple[int, int]:
        return self.rows.stop - self.rows.start, self.columns.stop - self.columns.start

    @property
    def on_diagonal(self) -> bool:
        return self.rows == self.columns

    def outer(self, values: Array) -> Array:
        """Return the product of the two genes' values, for each pair."""
        return values[self.rows, None] * values[self.columns]


def tiles(n_genes: int, size: int = _TILE, width: int | None = None) -> list[Tile]:
    """Cover the lower triangle, or its first `width` columns."""
    width = n_genes if width is None else width
    starts = [*range(0, width, size), *range(width, n_genes, size), n_genes]
    runs = [slice(*run) for run in pairwise(starts)]
    return [Tile(a, b) for j, a in enumerate(runs) for b in runs[: j + 1] if b.start < width]


class Layout(NamedTuple):
    """The order in which work goes through the genes.

    Dense genes come first: a pair lies in the row of its later gene, and costs that gene's
    non-zeros. Any targets come before them, and then only their panels' columns are computed.
    """

    order: Array
    n_targets: int = 0

    @classmethod
    def of(cls, targets: Array, *keys: Array) -> "Layout":
        """Put the flagged `targets` first, then sort by `keys`, of which the last counts most."""
        return cls(np.lexsort((*keys, ~targets)), int(targets.sum()))

    @property
    def width(self) -> int:
        return min(n_panels(self.n_targets) * PANEL or len(self.order), len(self.order))

    def tiles(self, size: int = _TILE) -> list[Tile]:
        return tiles(len(self.order), size, self.width)


class LowRank:
    """The matrix ``left.T @ right`` of two factors ``[rank, gene]``, made a tile at a time."""

    def __init__(self, left: Array, right: Array) -> None:
        self._left, self._right = (
            np.array(each.T, np.float32, order="C") for each in (left, right)
        )

    def __getitem__(self, tile: Tile) -> Array:
        return self._left[tile.rows] @ self._right[tile.columns].T
