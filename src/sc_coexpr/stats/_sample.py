"""The cells and genes of one network, and who hands over their counts."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, cast

import numpy as np

from . import _cluster
from ._chunked import ChunkedMatrix
from ._counts import Block, CountMatrix, Rows
from ._covariates import Covariates
from ._sums import Sums, add_up
from ._types import Array, Matrix
from ._workers import Workers, alone, spans

_CELLS_PER_BLOCK = 1536
_ENTRIES_A_PART = 1 << 25


class Part(NamedTuple):
    """A stretch of a sample that is in memory, with some neighbours on either side of its `own`."""

    matrix: CountMatrix
    cells: Array
    genes: Array
    own: slice
    depth: Array

    def _runs(self) -> list[slice]:
        first = self.own.start
        return [
            slice(first + run.start, first + run.stop)
            for run in spans(self.own.stop - first, _CELLS_PER_BLOCK)
        ]

    def scan(self, function: Callable[[Array, Rows], Sums], workers: Workers, label: str) -> Sums:
        """Add up what `function` makes of the depths and counts of each run of cells."""

        def run(cells: slice) -> Sums:
            return function(self.depth[cells], self.matrix.rows(self.cells[cells], self.genes))

        return add_up(workers.stream(run, self._runs(), label))

    def blocks(
        self, workers: Workers, label: str, order: Array, overlap: int = 0
    ) -> Iterator[tuple[slice, Block]]:
        """Yield runs of cells and their counts, with genes in `order`.

        A block also holds up to `overlap` cells before and after its run.
        """

        def read(run: slice) -> tuple[slice, Block]:
            cells = self.cells[max(run.start - overlap, 0) : run.stop + overlap]
            return run, self.matrix.block(cells, self.genes[order])

        return workers.stream(read, self._runs(), label)


class Selection(NamedTuple):
    """Some cells and genes of a matrix in memory, in order."""

    matrix: CountMatrix
    cells: Array
    genes: Array

    @classmethod
    def of(cls, matrix: Matrix) -> "Selection":
        """Select all of `matrix`."""
        return cls(CountMatrix(matrix), np.arange(matrix.shape[0]), np.arange(matrix.shape[1]))


class Band(NamedTuple):
    """Some places in a sample, of which those at `own` are not just neighbours."""

    reach: slice | Array
    own: slice
    counts: Any
    """A function that returns their `Selection`; on a cluster, that selection delayed."""


def _on_worker(
    function: Callable[..., Sums], counts: Selection, own: slice, depth: Array, *per_cell: Array
) -> Sums:
    return alone(lambda workers: function(Part(*counts, own, depth), workers, *per_cell))


@dataclass(frozen=True)
class Sample:
    """The cells and genes of one network.

    Cells are in order of depth, within batches if there are covariates. Depth has mean 1. If the
    matrix is not in memory, `in_bands` must set `bands` before the cells can be gone through.
    """

    matrix: CountMatrix | ChunkedMatrix
    cells: Array
    genes: Array
    depth: Array
    targets: Array
    """A flag for each gene. If any is set, only pairs with such a gene are wanted."""
    covariates: Covariates | None = None
    bands: Sequence[Band] = ()

    @property
    def batches(self) -> Array:
        """Each cell's combination of categorical covariates."""
        return self.covariates.batches if self.covariates else np.zeros(len(self.cells), np.intp)

    @property
    def most_cells_a_part(self) -> int:
        """So many that a part is small even when it is made dense."""
        return max(_ENTRIES_A_PART // max(len(self.genes), 512), 1)

    def in_parts(self) -> "Sample":
        """Return a sample in memory, cut into bands that have no neighbours."""
        bands = [
            Band(
                run,
                slice(0, run.stop - run.start),
                partial(Selection, cast(CountMatrix, self.matrix), self.cells[run], self.genes),
            )
            for run in spans(len(self.cells), self.most_cells_a_part)
        ]
        return replace(self, bands=bands)

    def parts(self, workers: Workers, label: str) -> Iterator[tuple[slice | Array, Part]]:
        """Yield the sample in this process, a part at a time, with each part's place in it."""
        if isinstance(self.matrix, CountMatrix) and not self.bands:
            whole = slice(0, len(self.cells))
            return iter([(whole, Part(self.matrix, self.cells, self.genes, whole, self.depth))])

        def load(band: Band) -> tuple[slice | Array, Part]:
            matrix, cells, genes = band.counts()
            return band.reach, Part(matrix, cells, genes, band.own, self.depth[band.reach])

        return workers.stream(load, self.bands, label)

    def add_up(
        self, function: Callable[..., Sums], workers: Workers, label: str, *per_cell: Array
    ) -> Sums:
        """Add up ``function(part, workers, *per_cell)`` over the parts, wherever they are.

        `function` may be sent to other processes, so it must not hold on to the sample.
        """
        if isinstance(self.matrix, ChunkedMatrix) and self.matrix.client is not None:
            from dask import delayed

            sent, arrays = delayed(function, traverse=False), (self.depth, *per_cell)
            tasks = [
                delayed(_on_worker)(
                    sent, band.counts, band.own, *(each[band.reach] for each in arrays)
                )
                for band in self.bands
            ]
            return _cluster.total(self.matrix.client, tasks, workers, label)
        inner = workers.quietly() if self.bands else workers
        return add_up(
            function(part, inner, *(each[reach] for each in per_cell))
            for reach, part in self.parts(workers, label)
        )

    def scan(self, function: Callable[[Array, Rows], Sums], workers: Workers, label: str) -> Sums:
        """Add up what `function` makes of the depths and counts of each run of cells."""
        return self.add_up(lambda part, own: part.scan(function, own, label), workers, label)

    def loaded(self, workers: Workers) -> "Sample":
        """Return the sample with its own cells and genes in memory."""
        if isinstance(self.matrix, CountMatrix):
            return self
        whole = Selection.of(self.matrix.take(self.cells, self.genes, workers))
        return replace(self, **whole._asdict())
