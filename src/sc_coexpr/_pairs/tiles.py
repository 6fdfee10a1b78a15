"""Tiles: the rectangles of pairs in which sums are turned into results."""

from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple, TypeAlias

import numpy as np

from .._kernels import PANEL
from .._runtime.types import Array
from .._runtime.workers import Workers
from .panels import n_panels

_TILE = 4 * PANEL
"""A float32 tile of this side, 256 KB, stays in the L2 cache from one formula to the next."""


def stripe_entries(n_genes: int) -> int:
    """Return the most sums in a stripe: 128 to 512 MB. Each stripe is a pass over the cells."""
    return int(np.clip(n_genes**2 // 6, 1 << 25, 1 << 27))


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

    def ends(self, values: Array) -> tuple[Array, Array]:
        """Return the values of each pair's first and second gene, in shapes that broadcast."""
        return values[self.rows, None], values[self.columns]

    def outer(self, values: Array) -> Array:
        """Return the product of the two genes' values, for each pair."""
        return np.multiply(*self.ends(values))

    def dot(self, left: Array, right: Array) -> Array:
        """Multiply the first gene's row of `left` with the second's of `right`, and add up."""
        return left[self.rows] @ right[self.columns].T


class PairList(NamedTuple):
    """Single pairs below the diagonal. Any formula that takes a `Tile` takes these too."""

    rows: Array
    columns: Array

    def ends(self, values: Array) -> tuple[Array, Array]:
        """As `Tile.ends`."""
        return values[self.rows], values[self.columns]

    def outer(self, values: Array) -> Array:
        """As `Tile.outer`."""
        return np.multiply(*self.ends(values))

    def dot(self, left: Array, right: Array) -> Array:
        """As `Tile.dot`."""
        return np.einsum("ik,ik->i", left[self.rows], right[self.columns])


Pairs: TypeAlias = Tile | PairList


def tiles(n_genes: int, size: int = _TILE, width: int | None = None, cut: int = 0) -> list[Tile]:
    """Cover the lower triangle, or its first `width` columns. No tile straddles the gene `cut`."""
    width = n_genes if width is None else width
    edges = sorted({0, cut, width, n_genes})
    starts = [start for run in pairwise(edges) for start in range(*run, size)]
    runs = [slice(*run) for run in pairwise([*starts, n_genes])]
    return [Tile(a, b) for j, a in enumerate(runs) for b in runs[: j + 1] if b.start < width]


def first_columns(
    function: Callable[[Tile], Array], n_genes: int, width: int, workers: Workers
) -> Array:
    """Return the first `width` columns of the symmetric matrix whose tiles `function` gives."""
    matrix = np.empty((n_genes, width), np.float32)

    def fill(tile: Tile) -> None:
        matrix[tile] = values = function(tile)
        if tile.on_diagonal:
            values = np.tril(values, -1)
            matrix[tile] = values + values.T
        elif tile.rows.start < width:
            matrix[tile.columns, tile.rows] = values.T

    workers.map(fill, tiles(n_genes, width=width))
    return matrix


class Layout(NamedTuple):
    """The order in which work goes through the genes.

    A pair lies in the row of its later gene, and costs that gene's non-zeros, so dense genes come
    first. Before them come the *leading* genes, whose pairs with all others are always added up,
    and before those any targets. With targets, no other pairs are.
    """

    order: Array
    n_targets: int = 0
    n_leading: int = 0
    n_plain: int = 0
    """Among this many of the first genes, the plain estimate is always computed."""
    stripe: tuple[int, int] | None = None
    """The first column that is added up and the one past the last, if pairs come in stripes."""

    @classmethod
    def of(cls, targets: Array, leading: Array, density: Array, n_plain: int) -> "Layout":
        """Sort the genes. The flagged `leading` ones are filled up to whole panels."""
        order = np.lexsort((-density, ~leading, ~targets))
        n_leading = min(n_panels(int(np.sum(leading | targets))) * PANEL, len(order))
        return cls(order, int(targets.sum()), n_leading, min(n_panels(n_plain) * PANEL, n_leading))

    @property
    def columns(self) -> range:
        """The columns that are added up."""
        return range(*self.stripe or [self.n_leading if self.n_targets else len(self.order)])

    @property
    def panels(self) -> range:
        """The panels of those columns."""
        return range(self.columns.start // PANEL, n_panels(self.columns.stop))

    @property
    def plain_block(self) -> "Layout":
        """The layout of the pairs among the `n_plain` genes, numbered as in this layout."""
        return Layout(np.arange(0 if self.columns.start else self.n_plain))

    def stripes(self) -> list["Layout"]:
        """Cut the columns into runs whose sums are small. The first has the leading genes."""
        n_genes, edges = len(self.order), [0]
        while edges[-1] < n_genes:
            width = n_panels(stripe_entries(n_genes) // (n_genes - edges[-1])) * PANEL
            edges.append(min(max(edges[-1] + width, self.n_leading), n_genes))
        return [self._replace(stripe=run) for run in pairwise(edges)]

    def tiles(self, size: int = _TILE, *, all_leading: bool = False) -> list[Tile]:
        """Cover the pairs that are wanted, and with `all_leading` all that are added up."""
        start, stop = self.columns.start, self.columns.stop
        width = stop if all_leading or not self.n_targets else self.n_targets
        every = tiles(len(self.order), size, width, start or self.n_plain)
        return [tile for tile in every if tile.columns.start >= start]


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

    def __getitem__(self, pairs: Pairs) -> Array:
        return pairs.dot(self._left, self._right)
