"""A sample's counts as dense panels, for models whose mean is no function of depth alone."""

from collections.abc import Callable
from functools import partial

import numpy as np

from .. import _kernels
from .._counts.cells import Cells, Part
from .._counts.matrix import Block
from .._counts.sums import Sums
from .._kernels import PANEL
from .._runtime.types import Array
from .._runtime.workers import Workers
from .matrix import aligned, genes_of, n_panels

_KEEP_UP_TO = 1 << 27
"""The most entries that are kept dense from one pass to the next."""


def _panels(part: Part, order: Array, workers: Workers) -> Array:
    first = part.own.start
    panels = aligned((n_panels(len(order)), part.own.stop - first, PANEL), np.float32)

    def scatter(cells: slice, block: Block, panel: int) -> None:
        out = panels[panel, cells.start - first : cells.stop - first]
        _kernels.adjusted.scatter(*block.of(genes_of(panel)), out)

    for cells, block in part.blocks(workers, "reading counts", order):
        workers.map(partial(scatter, cells, block), range(len(panels)))
    return panels


def _on_panels(
    function: Callable[..., Sums], order: Array, part: Part, workers: Workers, *per_cell: Array
) -> Sums:
    return function(_panels(part, order, workers), workers, *(each[part.own] for each in per_cell))


class DenseCells:
    """The counts of `sample`, with genes in `order`: kept if few, else made part by part."""

    def __init__(self, cells: Cells, depth: Array, order: Array, workers: Workers) -> None:
        self.depth = depth
        self.n_genes = len(order)
        self._order = order
        self._workers = workers
        self._cells, self._kept = cells.in_small_parts(), None
        if cells.is_one_part and cells.n_cells * len(order) <= _KEEP_UP_TO:
            self._kept = _panels(cells.load(workers), order, workers)

    @property
    def in_parts(self) -> bool:
        """Whether sums come a part at a time, so that unfinished ones must be held."""
        return self._kept is None

    def add_up(self, function: Callable[..., Sums], label: str, *per_cell: Array) -> Sums:
        """Add up ``function(panels, workers, *per_cell)``, as `Sample.add_up` does."""
        if self._kept is not None:
            return function(self._kept, self._workers, *per_cell)
        return self._cells.add_up(
            partial(_on_panels, function, self._order), self._workers, label, *per_cell
        )
