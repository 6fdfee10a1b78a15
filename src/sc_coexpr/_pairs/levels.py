"""Sums over each level's cells for every pair, when a level may span several parts of the cells."""

from collections.abc import Callable
from typing import Generic, NamedTuple, Protocol, Self, TypeAlias, TypeVar

import numpy as np

from .._counts.sums import add_into
from .._kernels import PANEL
from .._runtime.types import Array
from .._runtime.workers import Workers, spans
from .panels import n_panels
from .tiles import Tile

_CELLS_PER_SUM = 1024
"""A float32 sum of many more like terms would drift."""

LevelSums: TypeAlias = list[list[Array]]
"""One level's sums for one tile, as `LevelRegression` takes them."""


class Sink(Protocol):
    """What becomes of one tile's sums, level by level."""

    def add(self, level: int, sums: LevelSums) -> None:
        """Take in a whole level."""

    def __iadd__(self, other: Self) -> Self: ...

    def close(self) -> None:
        """Drop what is not needed once every level is in."""


AnySink = TypeVar("AnySink", bound=Sink)


class Panels(NamedTuple):
    """Panels whose rows are in order of level. A row is a cell, or stands for `shares` of them."""

    values: Array
    levels: Array
    shares: Array | None = None

    def products(self, level: int, tile: Tile, factor: Array | None = None) -> Array:
        """Return a tile of one level's sums of products, times any `factor` for its cells."""
        rows = self.rows(level)
        factor = factor if self.shares is None else self.shares[rows]
        left, right = (
            self.values[genes.start // PANEL : n_panels(genes.stop), rows] for genes in tile
        )
        if factor is not None:
            right = right * factor.astype(np.float32)[:, None]
        total = np.zeros((len(left), PANEL, len(right), PANEL), np.float32)
        for run in spans(left.shape[1], _CELLS_PER_SUM):
            total += (left[:, None, run].swapaxes(2, 3) @ right[:, run]).swapaxes(1, 2)
        return total.reshape(len(left) * PANEL, -1)[: tile.shape[0], : tile.shape[1]]

    def rows(self, level: int) -> slice:
        """Return one level's rows."""
        return slice(*self.levels.searchsorted([level, level + 1]))


def _level_sums(
    residuals: Panels, weights: Panels, terms: Array, level: int, tile: Tile
) -> LevelSums:
    own = terms[residuals.rows(level)].T
    factors = [[None], *([term, *(term * own[: a + 1])] for a, term in enumerate(own))]
    sums = [[weights.products(level, tile, each) for each in row] for row in factors]
    return [*sums, [residuals.products(level, tile, each) for each in (None, *own)]]


class LevelPairs(Generic[AnySink]):
    """One part's contribution. A level goes to its tile's sink as soon as all its cells are in."""

    def __init__(
        self,
        make_sink: Callable[[], AnySink],
        sizes: Array,
        tiles: list[Tile],
        panels: tuple[Panels, Panels],
        terms: Array,
        workers: Workers,
    ) -> None:
        levels = panels[0].levels
        self._sizes, self._counted = sizes, np.bincount(levels, minlength=len(sizes))

        def run(tile: Tile) -> tuple[AnySink, dict[int, LevelSums]]:
            sink, unfinished = make_sink(), {}
            for level in np.flatnonzero(self._counted).tolist():
                unfinished[level] = _level_sums(*panels, terms, level, tile)
                self._hand_over(sink, unfinished)
            if len(levels) == sizes.sum():
                sink.close()
            return sink, unfinished

        self._tiles = workers.map(run, tiles, "summing pairs")

    def _hand_over(self, sink: AnySink, unfinished: dict[int, LevelSums]) -> None:
        for level in [k for k in unfinished if self._counted[k] == self._sizes[k]]:
            sink.add(level, unfinished.pop(level))

    def __iadd__(self, other: Self) -> Self:
        self._counted = self._counted + other._counted
        for (sink, unfinished), (other_sink, more) in zip(self._tiles, other._tiles, strict=True):
            add_into(sink, other_sink)
            for level, sums in more.items():
                if level in unfinished:
                    rows = zip(unfinished[level], sums, strict=True)
                    sums = [[a + b for a, b in zip(*row, strict=True)] for row in rows]
                unfinished[level] = sums
            self._hand_over(sink, unfinished)
            if np.array_equal(self._counted, self._sizes):
                sink.close()
        return self

    @property
    def sinks(self) -> list[AnySink]:
        """One for each tile."""
        return [sink for sink, _ in self._tiles]
