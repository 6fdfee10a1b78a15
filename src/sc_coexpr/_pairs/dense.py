"""Counts as dense panels, for models whose mean is no function of depth alone."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import sparse

from .. import _kernels
from .._counts.block import Block
from .._counts.cells import Cells, Part
from .._counts.sums import Sums
from .._kernels import PANEL
from .._runtime.types import Array
from .._runtime.workers import Workers
from .depth_nodes import DepthNodes
from .levels import AnySink, LevelPairs, Panels
from .panels import aligned, by_panel, from_panels, n_panels
from .tiles import Tile

_KEEP_UP_TO = 1 << 27
"""The most entries that are kept dense from one pass to the next."""


def _panels(part: Part, order: Array, workers: Workers) -> Array:
    first = part.own.start
    panels = aligned((n_panels(len(order)), part.own.stop - first, PANEL), np.float32)

    def scatter(cells: slice, block: Block, panel: int) -> None:
        out = panels[panel, cells.start - first : cells.stop - first]
        _kernels.adjusted.scatter(*block.panel(panel), out)

    for cells, block in part.blocks(workers, "reading counts", order):
        workers.map(partial(scatter, cells, block), range(len(panels)))
    return panels


def _on_panels(
    function: Callable[..., Sums], order: Array, part: Part, workers: Workers, *per_cell: Array
) -> Sums:
    return function(_panels(part, order, workers), workers, *(each[part.own] for each in per_cell))


class Weighting(NamedTuple):
    """The weights `scale` / (M + s² `extra`) of a fitted mean M. Genes are the last axis."""

    fit: Array
    """The slopes, and then each level's intercept."""
    extra: Array
    scale: Array


def _weighted(model: Weighting, counts: Array, workers: Workers, *cells: Array) -> Array:
    """Return the panels of s e / w, and those of s² / w."""
    out = aligned((2, *counts.shape), np.float32)

    def fill(p: int) -> None:
        _kernels.adjusted.fill_weighted(counts[p], *cells, *(each[p] for each in model), *out[:, p])

    workers.map(fill, range(len(counts)))
    return out


def _weights_at_nodes(
    model: Weighting, workers: Workers, depth: Array, levels: Array, terms: Array
) -> Panels | None:
    """Return the weights at each level's depth nodes, if those can stand in for its cells.

    With no terms and no pole, a level's weights are smooth in depth. Nodes then halve the work.
    """
    if terms.shape[1] or model.extra.min() < 0:
        return None
    nodes = DepthNodes(depth)
    members = sparse.csr_array((np.ones(len(depth)), (levels, np.arange(len(depth)))))
    shares = (members @ nodes.basis(depth)).tocoo()
    own, node = shares.row.astype(levels.dtype), shares.col
    if 2 * len(own) > len(depth):
        return None
    zeros = np.zeros((len(model.fit), len(own), PANEL), np.float32)
    weights = _weighted(model, zeros, workers, nodes.depth[node], own, terms[: len(own)])[1]
    return Panels(weights, own, shares.data)


class DenseCells:
    """The counts of `cells`, with genes in `order`: kept if few, else made dense part by part.

    `per_cell` are the depths, the levels of the main covariate, and the other terms.
    """

    def __init__(self, cells: Cells, order: Array, workers: Workers, *per_cell: Array) -> None:
        self._order, self._workers, self._per_cell = order, workers, per_cell
        self.sizes = np.bincount(per_cell[1])
        self._cells, self._kept = cells.in_small_parts(), None
        if cells.is_one_part and cells.n_cells * len(order) <= _KEEP_UP_TO:
            self._kept = _panels(cells.load(workers), order, workers)
        self.in_parts = self._kept is None
        """Whether sums come a part at a time, so that unfinished ones must be held."""

    def _add_up(self, function: Callable[..., Sums], label: str) -> Sums:
        if self._kept is not None:
            return function(self._kept, self._workers, *self._per_cell)
        on_panels = partial(_on_panels, function, self._order)
        return self._cells.add_up(on_panels, self._workers, label, *self._per_cell)

    def regression_sums(self, fit: Array, extra: Array, of_variance: bool, weighted: bool) -> Array:
        """Return each level's sums for each gene's mean or variance, as the kernel defines them."""
        fit, extra, n_terms = by_panel(fit), by_panel(extra), self._per_cell[2].shape[1]
        shape = len(fit), len(self.sizes), n_terms + 2, n_terms + 1, PANEL

        def add(
            counts: Array, workers: Workers, depth: Array, levels: Array, terms: Array
        ) -> Array:
            sums, kernel = np.zeros(shape), _kernels.adjusted.regression_sums
            cells = depth, levels, terms
            workers.map(
                lambda p: kernel(
                    counts[p], *cells, fit[p], extra[p], of_variance, weighted, sums[p]
                ),
                range(len(counts)),
                "fitting genes",
            )
            return sums

        return from_panels(self._add_up(add, "fitting genes"), len(self._order))

    def pair_sums(
        self, weighting: Weighting, tiles: list[Tile], make_sink: Callable[[], AnySink]
    ) -> list[AnySink]:
        """Return each tile's sink of its sums by level."""
        model = Weighting(*map(by_panel, weighting))

        def add(counts: Array, workers: Workers, *cells: Array) -> LevelPairs[AnySink]:
            (_, levels, terms), (u, g) = cells, _weighted(model, counts, workers, *cells)
            weights = _weights_at_nodes(model, workers, *cells) or Panels(g, levels)
            return LevelPairs(
                make_sink, self.sizes, tiles, (Panels(u, levels), weights), terms, workers
            )

        return self._add_up(add, "summing pairs").sinks
