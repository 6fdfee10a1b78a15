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


def tiles(n_genes: int, size: int = _TILE, width: int | None = None, cut: int = 0) -> list[Tile]:
    """Cover the lower triangle, or its first `width` columns. No tile straddles the gene `cut`."""
    width = n_genes if width is None else width
    edges = sorted({0, cut, width, n_genes})
    starts = [start for run in pairwise(edges) for start in range(*run, size)]
    runs = [slice(*run) for run in pairwise([*starts, n_genes])]
    return [Tile(a, b) for j, a in enumerate(runs) for b in runs[: j + 1] if b.start < width]


class Layout(NamedTuple):
    """The order in which work goes through the genes.

    A pair lies in the row of its later gene, and costs that gene's non-zeros, so dense genes come
    first. Before them come the *leading* genes, whose pairs with all others are always added up, and
    before those any targets. With targets, no other pairs are.
    """

    order: Array
    n_targets: int = 0
    n_leading: int = 0

    @classmethod
    def of(cls, targets: Array, leading: Array, n_detected: Array) -> "Layout":
        """Sort the genes. The flagged `leading` ones are filled up to whole panels."""
        order = np.lexsort((-n_detected, ~leading, ~targets))
        n_leading = min(n_panels(int(np.sum(leading | targets))) * PANEL, len(order))
        return cls(order, int(targets.sum()), n_leading)

    @property
    def width(self) -> int:
        """The number of columns that are added up."""
        return self.n_leading if self.n_targets else len(self.order)

    def tiles(self, size: int = _TILE, *, all_leading: bool = False) -> list[Tile]:
        """Cover the pairs that are wanted, and with `all_leading` all that are added up."""
        width = self.width if all_leading or not self.n_targets else self.n_targets
        return tiles(len(self.order), size, width, self.n_leading)


class LowRank:
    """The matrix ``left.T @ right`` of two factors ``[rank, gene]``, made a tile at a time."""

    def __init__(self, left: Array, right: Array) -> None:
        self._left, self._right = (
            np.array(each.T, np.float32, order="C") for each in (left, right)
        )

    def append(self, left: Array, right: Array) -> None:
        """Add the product of two more factors."""
        self._left = np.hstack([self._left, left.T], dtype=np.float32)
        self._right = np.hstack([self._right, right.T], dtype=np.float32)

    def __getitem__(self, tile: Tile) -> Array:
        return self._left[tile.rows] @ self._right[tile.columns].T
