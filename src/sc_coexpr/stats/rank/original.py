"""The rank estimator as published: tau-b of count / depth over all pairs of cells."""

from functools import partial

import numpy as np

from ..._counts.cells import Cells, Part
from ..._pairs.neighbours import TIE_TOLERANCE
from ..._pairs.pair_matrix import PairMatrix
from ..._pairs.tiles import Layout, LowRank, Pairs, Tile
from ..._runtime.types import Array
from ..._runtime.workers import Workers
from ..network.design import Design
from ..network.finish import Estimates, Options, PairStatistics
from ..network.genes import GeneFit
from .bridge import slope_factor, thresholds
from .bridge_inverse import BridgeSolver
from .kendall import RankedColumns, variance_factor
from .scale import rank_scale


def _rank_shares(
    part: Part, depth: Array, n_cells: int, layout: Layout, workers: Workers
) -> RankedColumns:
    """Rank count / depth, taking it as 0 in the cells of depth 0, which `part` leaves out."""
    by_gene = part.matrix.take(part.rows, part.genes).tocsc()

    def shares(gene: int) -> tuple[Array, Array]:
        entries = slice(*by_gene.indptr[gene : gene + 2])
        return by_gene.indices[entries], by_gene.data[entries] / depth[by_gene.indices[entries]]

    return RankedColumns(n_cells, np.diff(by_gene.indptr), shares, workers, TIE_TOLERANCE, layout)


def rank_original(
    cells: Cells, design: Design, fit: GeneFit, layout: Layout, options: Options, workers: Workers
) -> PairStatistics:
    """Invert the bridge at tau-b of count / depth, and test with Kendall's normal approximation."""
    part, positive = cells.load(workers), design.depth > 0
    part, depth = part._replace(rows=part.rows[positive]), design.depth[positive]
    columns, n_cells = _rank_shares(part, depth, cells.n_cells, layout, workers), cells.n_cells
    concordance = PairMatrix(layout)

    def count(tile: Tile) -> None:
        concordance.hold(tile, columns.concordance(tile))

    workers.map(count, columns.tiles(), "counting pairs")
    delta = thresholds(columns.sizes, n_cells)
    factor = variance_factor(np.full(n_cells, n_cells - 1), columns.untied, columns.squares)
    variance, solver = LowRank(factor, factor), BridgeSolver()
    own = (factor**2).sum(axis=0) / (np.maximum(columns.untied, 1) * slope_factor(delta) ** 2) ** 2

    def plain(pairs: Pairs) -> Array:
        return solver.invert(columns.tau_b(concordance[pairs], pairs), *pairs.ends(delta))

    def z(pairs: Pairs) -> Array:
        return concordance[pairs] / np.sqrt(np.maximum(variance[pairs], np.float32(1e-30)))

    estimates = Estimates(plain, columns.untied == 0, partial(rank_scale, own, n_cells))
    storage = {"z": PairMatrix(layout), "plain": concordance}
    return PairStatistics(storage, z, lambda *_: estimates)
