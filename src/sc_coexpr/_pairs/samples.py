"""Sums over the cells of each sample, a donor in one condition."""

from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from .._counts.cells import Cells, Part
from .._runtime.types import Array
from .._runtime.workers import Workers, spans
from .tiles import Tile, tiles

_CELLS_PER_RUN = 1024
"""Enough for matrix products to run at full speed."""
_DENSE_ENTRIES = 1 << 22
"""The most values by cell and gene set that a thread holds in one array: 16 MB."""
_HELD_PRODUCTS = 1 << 27
"""The most products by sample and pair that are held at once: 512 MB."""
_WIDEST_TILE = 1280
"""A wider tile would save few passes over the counts, and waste more above the diagonal."""
_PRODUCTS_PER_TASK = 1 << 17
"""So many, 512 KB, stay in the cache from one formula to the next."""


def tile_side(n_samples: int) -> int:
    """Return the side of the tiles for which every sample's products are held at once."""
    return min(int(np.sqrt(_HELD_PRODUCTS / n_samples)), _WIDEST_TILE)


class Run(NamedTuple):
    """Some cells of one sample."""

    sample: int
    counts: sparse.csr_matrix
    depth: Array
    weights: Array
    genes: Array | slice
    """Which of the genes `counts` has."""


class Scores(NamedTuple):
    """Figures for each non-zero count x of a run; at a count of 0, all three are 0.

    With M the expected count, a the gene's curvature or M if that is less, and t = 1 − a / M:
    """

    counts: sparse.csr_matrix
    value: Array
    """(1 − t^x) / a."""
    noise: Array
    """(t^2x − (2t − 1)^x) / a², whose mean is the variance that counting gives the value."""
    slope: Array
    """x t^(x − 1) / M, whose mean is the value's change for a unit change of log depth."""

    @classmethod
    def of(cls, run: Run, means: Array, curvature: Array) -> "Scores":
        """Score a run. `means` are ``[sample, gene]``, in counts at a depth of 1."""
        from .._kernels.samples import score_counts

        counts, out = run.counts, np.empty((3, run.counts.nnz), np.float32)
        model = means[run.sample, run.genes], curvature[run.genes]
        given = counts.indptr, counts.indices, counts.data, run.depth
        score_counts(*given, *model, out)
        return cls(counts, *out)

    def matrix(self, values: Array) -> sparse.csr_matrix:
        """Return one value for each non-zero as ``[cell, gene]``."""
        return sparse.csr_matrix(
            (values, self.counts.indices, self.counts.indptr), self.counts.shape
        )

    def by_set(self, values: Array, members: sparse.csr_array) -> Array:
        """Return each cell's weighted sums of `values`, for weights ``[gene, set]``."""
        from .._kernels.samples import add_to_sets

        out = np.zeros((self.counts.shape[0], members.shape[1]), np.float32)
        left = self.counts.indptr, self.counts.indices, values
        add_to_sets(*left, members.indptr, members.indices, members.data, out)
        return out


class _BySample(dict[int, Array]):
    """The sums of those samples that a part of the cells has."""

    def add(self, sample: int, values: Array) -> None:
        self[sample] = self[sample] + values if sample in self else values

    def __iadd__(self, other: Self) -> Self:
        for sample, values in other.items():
            self.add(sample, values)
        return self


class SampleCells:
    """Cells that are in order of their `samples`, which are numbered from 0.

    A cell's `depth` is relative to its sample's mean. Its weight, (s / (1 + s))² for that depth s,
    lies between the best one for a pair of rare genes, s², and that for abundant ones, 1.
    """

    def __init__(self, cells: Cells, samples: Array, depth: Array, workers: Workers) -> None:
        self._cells, self._samples, self.workers = cells, samples, workers
        self.n_genes, self.sizes = cells.n_genes, np.bincount(samples)
        self.total_depth = np.bincount(samples, depth)
        self._depth = depth * (self.sizes / self.total_depth)[samples]
        weights = (self._depth / (1 + self._depth)) ** 2
        self._weights = weights / np.bincount(samples, weights)[samples]
        self.effective_sizes = 1 / np.bincount(samples, self._weights**2)
        """The number of equal cells that would be as precise as each sample's weighted ones."""

    def add_up(
        self,
        function: Callable[[Run], Array],
        label: str,
        genes: Array | slice = slice(None),
        width: int = 1,
    ) -> Array:
        """Add up `function` over the runs of each sample. It may hold `width` values a cell."""
        most = min(_CELLS_PER_RUN, _DENSE_ENTRIES // width)

        def add(part: Part, workers: Workers, *per_cell: Array) -> _BySample:
            sums = _BySample()
            for sample, values in _over_runs(function, part, workers, label, genes, most, per_cell):
                sums.add(sample, values)
            return sums

        per_cell = self._samples, self._depth, self._weights
        sums = self._cells.add_up(add, self.workers, label, *per_cell)
        stacked = np.empty((len(self.sizes), *sums[0].shape), sums[0].dtype)
        for sample in range(len(stacked)):
            stacked[sample] = sums.pop(sample)
        return stacked

    def stack(self, function: Callable[[Run], Array], label: str) -> Array:
        """Return `function`'s row for each cell. This loads all the cells."""
        part, per_cell = self._cells.load(self.workers), (self._samples, self._depth, self._weights)
        runs = _over_runs(
            function, part, self.workers, label, slice(None), _CELLS_PER_RUN, per_cell
        )
        return np.concatenate([values for _, values in runs])

    def over_pairs(
        self,
        factors: Callable[[Run], tuple[Array, Array]],
        function: Callable[[Tile, Array], None],
    ) -> None:
        """Call ``function(tile, products)`` on tiles that cover the lower triangle, and a bit more.

        The products are ``[sample, row, column]``: the sums over runs of ``left.T @ right``, for
        the two `factors`. So that memory does not grow with the samples, the more there are, the
        more passes over the counts it takes.
        """
        every = tiles(self.n_genes, tile_side(len(self.sizes)))
        for done, tile in enumerate(every, 1):
            self._over_tile(tile, factors, function)
            self.workers.show("comparing samples", done, len(every))

    def _over_tile(
        self,
        tile: Tile,
        factors: Callable[[Run], tuple[Array, Array]],
        function: Callable[[Tile, Array], None],
    ) -> None:
        (n_rows, n_columns), first = tile.shape, tile.rows.start

        def multiply(run: Run) -> Array:
            left, right = factors(run)
            return left[:, -n_rows:].T @ right[:, :n_columns]

        def hand_over(rows: slice) -> None:
            width = rows.stop if tile.on_diagonal else n_columns
            columns = slice(tile.columns.start, tile.columns.start + width)
            own = Tile(slice(first + rows.start, first + rows.stop), columns)
            function(own, products[:, rows, :width])

        products = self.add_up(multiply, "", np.unique(np.r_[tile.columns, tile.rows]))
        self.workers.map(hand_over, spans(n_rows, _PRODUCTS_PER_TASK // products[:, 0].size))


def _over_runs(
    function: Callable[[Run], Array],
    part: Part,
    workers: Workers,
    label: str,
    genes: Array | slice,
    most: int,
    per_cell: tuple[Array, ...],
) -> Iterator[tuple[int, Array]]:
    """Yield the sample and the result of each run of at most `most` of a part's own cells."""
    samples, depth, weights = (each[part.own] for each in per_cell)
    rows = part.matrix.rows(part.rows[part.own], part.genes[genes])
    starts = np.flatnonzero(np.diff(samples, prepend=-1, append=-1))
    runs = [
        slice(start + run.start, start + run.stop)
        for start, stop in pairwise(starts.tolist())
        for run in spans(stop - start, most)
    ]

    def apply(run: slice) -> tuple[int, Array]:
        sample, counts = int(samples[run.start]), rows._replace(cells=rows.cells[run]).to_csr()
        return sample, function(Run(sample, counts, depth[run], weights[run], genes))

    return workers.stream(apply, runs, label)
