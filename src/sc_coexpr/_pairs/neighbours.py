"""Sums over the comparisons of each cell with the `WINDOW` cells on either side of it in depth."""

from functools import partial
from typing import NamedTuple

import numpy as np

from .. import _kernels
from .._counts.block import Block
from .._counts.cells import Cells, Part
from .._counts.matrix import Rows
from .._kernels import COUNT_BINS, PANEL, WINDOW
from .._runtime.types import Array
from .._runtime.workers import Workers
from .pair_matrix import PairMatrix
from .panels import aligned, from_panels, genes_of, n_panels
from .strata import CellData, StratumPowers
from .tiles import Layout

TIE_TOLERANCE = 4e-7
"""Ratios count / depth this close are tied, so that rescaling depth in float32 splits no tie."""


def count_histograms(cells: Cells, workers: Workers) -> Array:
    """Return each gene's histogram of counts, as ``[gene, bin]``. Bin 0 holds the zeros."""
    n_genes = cells.n_genes

    def count(rows: Rows) -> tuple[Array]:
        tally = np.zeros((COUNT_BINS, n_genes), np.int32)
        _kernels.rank.tally_counts(*rows, tally)
        return (tally,)

    tally = cells.scan(count, workers, "ranking")[0].T.astype(np.int64, order="C")
    tally[:, 0] = cells.n_cells - tally.sum(axis=1)
    return tally


class NeighbourSums(NamedTuple):
    """What the rank estimator adds up. Genes are in the order of the layout."""

    concordance: PairMatrix
    """Concordant minus discordant couples of neighbours."""
    products: PairMatrix
    """Σ u_j u_k, for a cell's score u: the weighted sum of its signs."""
    powers: StratumPowers
    sign_totals: Array

    @property
    def signs(self) -> Array:
        """By stratum and gene, Σ of a cell's untied comparisons and of its summed signs²."""
        return from_panels(self.sign_totals, len(self.products.order))


def compare_neighbours(
    cells: Cells,
    layout: Layout,
    bin_scores: Array,
    per_cell: CellData,
    usable: Array,
    workers: Workers,
    *,
    block_only: bool,
) -> NeighbourSums:
    """Compare count / depth between neighbours in a batch.

    A sign's weight in the score is a tenth, plus the gap between the two counts' `bin_scores`.
    With `block_only`, concordant couples are counted only in the layout's `plain_block`.
    """
    counted = layout.plain_block if block_only else layout
    add = partial(_part_sums, layout, counted, bin_scores[layout.order], usable)
    return cells.add_up(add, workers, "summing pairs", *per_cell)


def _part_sums(
    layout: Layout,
    counted: Layout,
    bin_scores: Array,
    usable: Array,
    part: Part,
    workers: Workers,
    *per_cell: Array,
) -> NeighbourSums:
    n_genes, data = len(layout.order), CellData(*per_cell)
    totals = np.zeros((n_panels(n_genes), len(usable), 2, PANEL), np.int64)
    powers = StratumPowers(n_genes, usable)
    sums = NeighbourSums(PairMatrix(counted), PairMatrix(layout), powers, totals)
    for run, block in part.blocks(workers, "summing pairs", layout.order, WINDOW):
        _add_block(sums, bin_scores, run, block, data, workers)
    return sums


def _add_block(
    sums: NeighbourSums,
    bin_scores: Array,
    run: slice,
    block: Block,
    data: CellData,
    workers: Workers,
) -> None:
    """Add a `run` of cells, whose `block` also holds their neighbours."""
    lead, size, own = min(WINDOW, run.start), run.stop - run.start, data.take(run)
    around, panels = data.take(slice(run.start - lead, run.stop + WINDOW)), len(sums.sign_totals)
    signs = aligned((panels, len(around.depth), 2, PANEL), np.uint32)
    scores = aligned((panels, size, PANEL), np.float32)
    masks = block._replace(counts=np.empty(len(block.counts), np.uint32))

    def fill(panel: int) -> None:
        of_bins = bin_scores[genes_of(panel)]
        inputs = *block.panel(panel), around.depth, around.batches, own.strata, of_bins
        outputs = signs[panel, lead : lead + size], scores[panel], masks.counts
        _kernels.rank.fill_signs(*inputs, lead, TIE_TOLERANCE, *outputs, sums.sign_totals[panel])
        sums.powers.add(own, scores[panel], panel)

    def multiply(panel: int) -> None:
        sums.concordance.add_listed(_kernels.rank.add_concordance, panel, masks, signs[panel])
        sums.products.add_dense(panel, scores, scores[panel])

    workers.map(fill, range(panels))
    workers.map(multiply, sums.products.layout.panels)
