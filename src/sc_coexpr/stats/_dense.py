"""A sample's counts as dense panels, for models whose mean is no function of depth alone."""

from collections.abc import Callable
from functools import partial

import numpy as np

from . import _kernels
from ._counts import Block
from ._kernels import PANEL
from ._pairs import aligned, genes_of, n_panels
from ._sample import Part, Sample
from ._sums import Sums
from ._types import Array
from ._workers import Workers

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

    def __init__(self, sample: Sample, order: Array, workers: Workers) -> None:
        self.depth = sample.depth
        self.n_genes = len(order)
        self._order = order
        self._workers = workers
        self._sample, self._kept = sample, None
        if not sample.bands and len(sample.cells) * len(order) <= _KEEP_UP_TO:
            ((_, whole),) = sample.parts(workers, "reading counts")
            self._kept = _panels(whole, order, workers)
        elif not sample.bands:
            self._sample = sample.in_parts()

    @property
    def in_parts(self) -> bool:
        """Whether sums come a part at a time, so that unfinished ones must be held."""
        return self._kept is None

    def add_up(self, function: Callable[..., Sums], label: str, *per_cell: Array) -> Sums:
        """Add up ``function(panels, workers, *per_cell)``, as `Sample.add_up` does."""
        if self._kept is not None:
            return function(self._kept, self._workers, *per_cell)
        return self._sample.add_up(
            partial(_on_panels, function, self._order), self._workers, label, *per_cell
        )
