"""Sums over cells of the products of two genes' residuals."""

import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from .. import _kernels
from .._counts.block import Block
from .._counts.cells import Cells, Part
from .._counts.sums import add_into
from .._kernels import PANEL
from .._runtime.types import Array
from .._runtime.workers import Workers
from .depth_nodes import DepthNodes
from .influences import InfluenceProducts, InfluenceSums
from .pair_matrix import PairMatrix
from .panels import aligned, by_panel, from_panels, n_panels
from .products import Split, SplitProducts
from .strata import CellData, StratumPowers
from .tiles import Layout, Pairs

_DENSE_SHARE = 0.55
"""A gene detected in more of the cells than this is faster to multiply as a dense column."""


class Residuals(NamedTuple):
    """The values to multiply: u = (x − s μ) / (1 + c s), for a count x at depth s.

    Each field has a value for each gene, in the design's order.
    """

    mean: Array
    """μ."""
    damping: Array
    """c."""
    dispersion: Array | float = 0.0
    """With this φ, u becomes 3 ((1 + φ u)^⅓ − 1) / φ."""
    explained: Array | None = None
    """Coefficients ``[column, gene]`` on the cells' basis, whose fit is then taken off u."""
    ignores_counts: bool = False
    """Whether every x is taken as 0."""
    usable_strata: Array | None = None
    """If given, the `StratumPowers` of u are added up too."""
    influence_terms: Array | None = None
    """If given, the `InfluenceSums` of u are added up too, with these terms."""
    block_only: bool = False
    """Whether only the pairs in the layout's `plain_block` are wanted."""


class _CellBlock(NamedTuple):
    """A run of cells: what is known of them, their counts, and their shares of the depth nodes."""

    data: CellData
    counts: Block
    first_node: Array
    node_shares: Array

    @classmethod
    def of(cls, data: CellData, counts: Block, nodes: DepthNodes) -> "_CellBlock":
        first, shares = nodes.locate(data.depth)
        return cls(data, counts, first, shares.astype(np.float32))


class _Filler:
    """Writes the `Residuals` of blocks of cells into panels, with genes in `order`."""

    def __init__(self, residuals: Residuals, order: Array, nodes: DepthNodes) -> None:
        self._model = by_panel(np.array(np.broadcast_arrays(*residuals[:3]))[:, order])
        self.no_counts = Block.empty(n_panels(len(order)))
        self.at_nodes = Split.empty(len(nodes.depth), self.no_counts)
        """The residuals of a zero count at the depth nodes."""
        for (mean, damping, phi), out in zip(self._model, self.at_nodes.panels, strict=True):
            _kernels.cscore.fill_zeros(nodes.depth, mean, damping, phi, out)

    def __call__(self, cells: _CellBlock, panel: int, values: Array, corrections: Block) -> None:
        mean, damping, phi = self._model[panel]
        depth, kernels = cells.data.depth, _kernels.cscore
        if damping.min() < 0:  # near its pole, a weight is too steep to interpolate
            kernels.fill_zeros(depth, mean, damping, phi, values)
        else:
            at_nodes = self.at_nodes.panels[panel]
            kernels.interpolate_zeros(cells.first_node, cells.node_shares, at_nodes, values)
        counts = cells.counts.panel(panel)
        kernels.fill_counts(*counts, depth, mean, damping, phi, values, corrections.counts)


class ResidualSums:
    """The sums of one kind of `Residuals`. Genes are in the order of the layout."""

    def __init__(
        self, residuals: Residuals, layout: Layout, nodes: DepthNodes, n_dense: int
    ) -> None:
        order, explained = layout.order, residuals.explained
        if residuals.block_only:
            layout = layout.plain_block
            order = order[: len(layout.order)]
        self.matrix = PairMatrix(layout)
        self._products = SplitProducts(self.matrix, len(nodes.depth), n_dense)
        self._fill, self._ignores_counts = (
            _Filler(residuals, order, nodes),
            residuals.ignores_counts,
        )
        self._explained = None if explained is None else by_panel(explained[:, order])
        self._powers, self._influences = list[StratumPowers](), list[InfluenceSums]()
        if (usable := residuals.usable_strata) is not None:
            n_columns = 0 if explained is None else len(explained)
            self._powers.append(StratumPowers(len(order), usable, n_columns))
        if (terms := residuals.influence_terms) is not None:
            self._influences.append(InfluenceSums(terms, layout, nodes, n_dense))
        self._n_whole = (
            n_panels(len(order)) if self._influences else max(layout.panels.stop, n_dense)
        )
        """Past this many panels, products need only the corrections at the non-zeros."""

    @property
    def _sums(self) -> tuple[object, ...]:
        return self.matrix, self._products.at_nodes, *self._powers, *self._influences

    def __sizeof__(self) -> int:
        return sum(map(sys.getsizeof, self._sums))

    def __iadd__(self, other: Self) -> Self:
        add_into(self._sums, other._sums)
        return self

    def add(self, block: _CellBlock, nodes: Block, room: Split, workers: Workers) -> None:
        """Add a block of cells, whose residuals are written into `room`."""
        cells = block.data
        if self._ignores_counts:
            block = block._replace(counts=self._fill.no_counts)
            room = room._replace(corrections=block.counts)

        def fill(panel: int) -> None:
            own = room.panels[panel]
            if panel >= self._n_whole:  # a panel of its own stays in the cache
                own = aligned(own.shape, np.float32)
            self._fill(block, panel, own, room.corrections)
            # Taking the fit off one of two factors takes it off their product, so the corrections
            # can stay as they are.
            if self._explained is not None:
                _kernels.products.remove_fit(own, *cells.basis, self._explained[panel])
            for powers in self._powers:
                powers.add(cells, own, panel)

        columns = self.matrix.layout.panels
        workers.map(fill, range(columns.start, n_panels(len(self.matrix.order))))
        workers.map(lambda panel: self._products.add(panel, room, room, nodes), columns)
        for influences in self._influences:
            influences.add(cells.depth, room, nodes, workers)

    def products(self) -> Callable[[Pairs], Array]:
        """Return the function that gives Σ u_j u_k."""
        of_zeros = self._products.of_zeros(self._fill.at_nodes)
        return lambda pairs: self.matrix[pairs] + of_zeros[pairs]

    def powers(self) -> StratumPowers:
        """Return the sums that `Residuals.usable_strata` asked for."""
        return self._powers[0]

    def influences(self) -> InfluenceProducts:
        """Return the sums that `Residuals.influence_terms` asked for."""
        return self._influences[0].completed(self._fill.at_nodes)


def multiply_residuals(
    cells: Cells,
    wanted: Sequence[Residuals],
    layout: Layout,
    nodes: DepthNodes,
    shares: Array,
    per_cell: CellData,
    workers: Workers,
) -> tuple[ResidualSums, ...]:
    """Add up each of the `wanted` kinds of residuals, in one pass.

    The genes' `shares` of non-zero cells decide how many of the first are multiplied in full. A
    gene whose share is infinite is among those.
    """
    pairs = np.minimum(np.arange(1, len(shares) + 1), layout.columns.stop)
    saved = np.cumsum(pairs * (np.minimum(shares[layout.order], 1) - _DENSE_SHARE))
    forced = np.flatnonzero(np.isinf(shares[layout.order])).max(initial=-1) + 1
    n_dense = n_panels(max(int(np.argmax([0, *saved])), forced))

    def add(part: Part, workers: Workers, *per_cell: Array) -> tuple[ResidualSums, ...]:
        sums = tuple(ResidualSums(each, layout, nodes, n_dense) for each in wanted)
        for run, block in part.blocks(workers, "summing pairs", layout.order):
            own = _CellBlock.of(CellData(*per_cell).take(run), block, nodes)
            by_node = nodes.block(own.first_node, own.node_shares)
            room = Split.empty(len(own.first_node), block)
            for each in sums:
                each.add(own, by_node, room, workers)
            del room  # or it would stand beside the next block's
        return sums

    return cells.add_up(add, workers, "summing pairs", *per_cell)


def project_residuals(
    cells: Cells,
    wanted: Sequence[Residuals],
    nodes: DepthNodes,
    per_cell: CellData,
    workers: Workers,
) -> Array:
    """Return the residuals' coefficients on the cells' basis, as ``[kind, column, gene]``."""
    order, n_columns = np.arange(cells.n_genes), int(per_cell.basis_columns.max()) + 1
    fillers = [_Filler(residuals, order, nodes) for residuals in wanted]

    def project(sums: Array, own: _CellBlock, room: Split, panel: int) -> None:
        for fill, out in zip(fillers, sums[panel], strict=True):
            fill(own, panel, room.panels[panel], room.corrections)
            _kernels.products.project(room.panels[panel], *own.data.basis, out)

    def add(part: Part, workers: Workers, *per_cell: Array) -> Array:
        sums = np.zeros((n_panels(len(order)), len(wanted), n_columns, PANEL))
        for run, block in part.blocks(workers, "fitting covariates", order):
            own = _CellBlock.of(CellData(*per_cell).take(run), block, nodes)
            room = Split.empty(len(own.first_node), block)
            workers.map(partial(project, sums, own, room), range(len(sums)))
        return sums

    return from_panels(cells.add_up(add, workers, "fitting covariates", *per_cell), len(order))
