"""Sums over cells for every pair of genes, and the tiles in which they are finished."""

from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from .. import _kernels
from .._counts.matrix import Block
from .._kernels import PANEL
from .._runtime.types import Array
from .._runtime.workers import Workers, spans

_TILE = 4 * PANEL
_ENTRIES_PER_TASK = 1 << 20


def aligned(shape: tuple[int, ...], dtype: type) -> Array:
    """Return an empty array that starts on a cache line: a vector across two loads half as fast."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    memory = np.empty(size + 64, np.uint8)
    start = -memory.ctypes.data % 64
    return memory[start : start + size].view(dtype).reshape(shape)


def n_panels(n_genes: int) -> int:
    """Return how many panels hold `n_genes`."""
    return -(-n_genes // PANEL)


def genes_of(panel: int) -> slice:
    """Return the genes of one panel."""
    return slice(panel * PANEL, (panel + 1) * PANEL)


def padded(values: Array) -> Array:
    """Fill up the last axis, of genes, to whole panels with zeros."""
    result = np.zeros((*values.shape[:-1], n_panels(values.shape[-1]) * PANEL), values.dtype)
    result[..., : values.shape[-1]] = values
    return result


def as_panels(values: Array) -> Array:
    """Lay out ``[row, gene]`` as float32 ``[panel, row, gene]``."""
    panels = aligned((n_panels(values.shape[1]), len(values), PANEL), np.float32)
    panels[:] = padded(values).reshape(len(values), len(panels), PANEL).swapaxes(0, 1)
    return panels


def from_panels(panels: Array, n_genes: int) -> Array:
    """Join ``[panel, ..., gene]`` into ``[..., gene]``."""
    return np.concatenate(panels, axis=-1)[..., :n_genes]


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

    def count(self, flags: Array) -> int:
        """Return how many distinct pairs are flagged."""
        return int(np.count_nonzero(np.tril(flags, -1) if self.on_diagonal else flags))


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


def _panels_of(panels: Array, genes: slice) -> Array:
    return panels[genes.start // PANEL : n_panels(genes.stop)]


def panel_products(
    panels: Array, tile: Tile, cells: slice = slice(None), weights: Array | None = None
) -> Array:
    """Return a tile of Σ weight · a_j · a_k over some cells, from the panels of a."""
    out, (start, stop, _) = np.zeros(tile.shape, np.float32), cells.indices(panels.shape[1])
    left, right = _panels_of(panels, tile.rows), _panels_of(panels, tile.columns)
    factors = np.empty(0, np.float32) if weights is None else weights.astype(np.float32)
    _kernels.products.add_weighted(out, left, right, start, stop, factors)
    return out


class LowRank:
    """The matrix ``left.T @ right`` of two factors ``[rank, gene]``, made a tile at a time."""

    def __init__(self, left: Array, right: Array) -> None:
        self._left, self._right = as_panels(left), as_panels(right)

    def add_to(self, out: Array, tile: Tile) -> Array:
        """Add one tile to `out`, and return it."""
        left, right = _panels_of(self._left, tile.rows), _panels_of(self._right, tile.columns)
        _kernels.products.add_dense(out, np.arange(len(out)), 0, left, right)
        return out

    def __getitem__(self, tile: Tile) -> Array:
        return self.add_to(np.zeros(tile.shape, np.float32), tile)


class PairMatrix:
    """A symmetric matrix that first holds sums and then the result, so memory holds one copy.

    Rows are stored in the caller's order all along, and columns in that of the `Layout` until
    `result` is taken.
    """

    def __init__(self, layout: Layout, dtype: type = np.float32) -> None:
        self.layout, self.order = layout, layout.order
        self.values: Array = np.zeros((len(self.order), layout.width), dtype)

    def add_dense(self, panel: int, left: Array, right: Array) -> None:
        """Add the products of the panel `right` with the leading panels `left`."""
        if (first := panel * PANEL) >= self.layout.width:
            return
        _kernels.products.add_dense(
            self.values, self.order[first:], first, left[panel:], right[None]
        )

    def add_tiles(self, panels: Array, workers: Workers) -> None:
        """Add the products of all `panels`, a tile at a time."""

        def add(tile: Tile) -> None:
            self.values[self.order[tile.rows], tile.columns] += panel_products(panels, tile)

        workers.map(add, self.layout.tiles(), "testing pairs")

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
