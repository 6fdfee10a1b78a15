"""The rank estimator: Kendall's tau, mapped to a latent correlation through the F_TT bridge."""

import numpy as np
from scipy.special import ndtri

from . import _kernels
from ._bridge import slope_factor
from ._bridge_inverse import BridgeSolver
from ._counts import Block, Sample
from ._kendall import RankedColumns
from ._kernels import PANEL
from ._network import Network, finish_network
from ._pairs import LowRank, PairMatrix, Tile, aligned, genes_of, n_panels
from ._score_test import ScoreTest
from ._types import Array, Flavor
from ._workers import Workers

WINDOW = 16
"""Neighbours on each side; a cell's comparisons fill a 32-bit word."""

PRIOR_SD = 0.5

_TIE_TOLERANCE = 4e-7
"""Ratios count / depth this close are tied, so that rescaling depth in float32 splits no tie."""


def rank(sample: Sample, flavor: Flavor, workers: Workers) -> Network:
    """Estimate and test the latent correlation of every pair of genes."""
    return (_all_pairs if flavor == "original" else _neighbours)(sample, workers)


def _thresholds(n_detected: Array, n_cells: int) -> Array:
    """Return Δ = Φ⁻¹(share of zeros), kept finite."""
    return np.clip(-ndtri(n_detected / n_cells), -9, 9)


def _variance_factor(degree: Array, untied: Array, squares: Array) -> Array:
    """Return v, such that concordant minus discordant has variance Σ v_j v_k under independence.

    Two sign products are correlated only if their pairs share a cell. With P pairs, and W ordered
    couples of pairs that share one, the variance is P ν_j ν_k + W ζ_j ζ_k: ν is a gene's share of
    untied pairs, and ζ = (Σ u² − 2 P ν) / W, where u is a cell's summed signs. Over all pairs of
    cells, this is Kendall's variance corrected for ties.
    """
    n_pairs, n_couples = degree.sum() / 2, np.sum(degree * (degree - 1.0))
    return np.stack([untied / np.sqrt(n_pairs), (squares - 2 * untied) / np.sqrt(n_couples)])


def _neighbours(sample: Sample, workers: Workers) -> Network:
    """Compare each cell with its neighbours in depth, and solve F(r) + κ r = τ.

    That is the posterior mode under a N(0, `PRIOR_SD`²) prior, with κ = Var(τ) / (F′(0) sd²).
    """
    n_cells, n_genes = len(sample.cells), len(sample.genes)
    window = min(WINDOW, n_cells - 1)
    n_detected = sum(np.diff(block.starts) for _, block in sample.blocks(workers, "counting zeros"))
    order = np.argsort(-n_detected, kind="stable")
    concordance, products = PairMatrix(order), PairMatrix(order)
    untied = np.zeros(n_panels(n_genes) * PANEL, np.int64)
    test = ScoreTest(sample.depth, n_genes)

    def add(cells: slice, block: Block) -> None:
        lead, size = min(window, cells.start), cells.stop - cells.start
        depth = sample.depth[cells.start - lead : cells.stop + window]
        signs = aligned((n_panels(n_genes), len(depth), 2, PANEL), np.uint32)
        scores = aligned((n_panels(n_genes), size, PANEL), np.float32)
        masks = block._replace(counts=np.empty(len(block.counts), np.uint32))

        def fill(panel: int) -> None:
            genes = genes_of(panel)
            outputs = signs[panel, lead : lead + size], scores[panel], masks.counts, untied[genes]
            _kernels.rank.fill_signs(
                *block.of(genes), depth, lead, window, _TIE_TOLERANCE, *outputs
            )

        def multiply(panel: int) -> None:
            concordance.add_listed(_kernels.rank.add_concordance, panel, masks, signs[panel])
            products.add_dense(panel, scores, scores[panel])

        workers.map(fill, range(len(scores)))
        workers.map(multiply, range(len(scores)))
        test.add(cells, scores, workers)

    for cells, block in sample.blocks(workers, "summing pairs", order, window):
        add(cells, block)

    before = np.minimum(np.arange(n_cells), window)
    degree, untied = before + before[::-1], untied[:n_genes]
    delta = _thresholds(n_detected[order], n_cells)
    # A pair's product of these turns concordance into τ / F′(0).
    scale = 1 / (np.sqrt(degree.sum() / 2) * slope_factor(delta))
    factor = _variance_factor(degree, untied, test.powers()[1].sum(axis=0)) * scale**2
    ridge, scale = LowRank(factor, factor / PRIOR_SD**2), scale.astype(np.float32)
    solve, to_z = BridgeSolver(), test.finisher()

    def finish(tile: Tile) -> tuple[Array, Array]:
        target = concordance[tile] * tile.outer(scale)
        estimate = solve(target, ridge[tile], delta[tile.rows, None], delta[tile.columns])
        return estimate, to_z(products[tile], tile)

    return finish_network(concordance, products, finish, untied[np.argsort(order)] == 0, workers)


def _rank_shares(sample: Sample, workers: Workers) -> RankedColumns:
    """Rank count / depth, taking it as 0 in a cell of depth 0."""
    positive = sample.depth > 0
    block, depth = sample.matrix.block(sample.cells[positive], sample.genes), sample.depth[positive]

    def shares(gene: int) -> tuple[Array, Array]:
        entries = slice(*block.starts[gene : gene + 2])
        return block.cells[entries], block.counts[entries] / depth[block.cells[entries]]

    return RankedColumns(len(sample.cells), np.diff(block.starts), shares, workers, _TIE_TOLERANCE)


def _all_pairs(sample: Sample, workers: Workers) -> Network:
    """Invert the bridge at tau-b of count / depth, and test with Kendall's normal approximation."""
    columns, n_cells = _rank_shares(sample, workers), len(sample.cells)
    estimates, concordance = PairMatrix(columns.order), PairMatrix(columns.order)

    def count(tile: Tile) -> None:
        concordance[tile] = columns.concordance(tile).astype(np.float32)

    workers.map(count, columns.tiles(), "counting pairs")
    delta = _thresholds(columns.sizes, n_cells)
    factor = _variance_factor(np.full(n_cells, n_cells - 1), columns.untied, columns.squares)
    variance, solver = LowRank(factor, factor), BridgeSolver()

    def finish(tile: Tile) -> tuple[Array, Array]:
        total = concordance[tile]
        tau = columns.tau_b(total, tile)
        estimate = solver.invert(tau, delta[tile.rows, None], delta[tile.columns])
        return estimate, total / np.sqrt(np.maximum(variance[tile], np.float32(1e-30)))

    undefined = columns.untied[np.argsort(columns.order)] == 0
    return finish_network(estimates, concordance, finish, undefined, workers)
