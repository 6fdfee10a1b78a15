"""The rank estimator as published: tau-b of count / depth over all pairs of cells."""

import numpy as np

from ._bridge import slope_factor, thresholds
from ._bridge_inverse import BridgeSolver
from ._cscore_fit import biological_share
from ._kendall import TIE_TOLERANCE, RankedColumns, variance_factor
from ._network import Network, Options, finish_network
from ._pairs import LowRank, PairMatrix, Tile
from ._sample import Sample
from ._shrinkage import noise_of
from ._types import Array
from ._workers import Workers


def _rank_shares(sample: Sample, workers: Workers) -> RankedColumns:
    """Rank count / depth, taking it as 0 in a cell of depth 0."""
    positive = sample.depth > 0
    block, depth = sample.matrix.block(sample.cells[positive], sample.genes), sample.depth[positive]

    def shares(gene: int) -> tuple[Array, Array]:
        entries = slice(*block.starts[gene : gene + 2])
        return block.cells[entries], block.counts[entries] / depth[block.cells[entries]]

    return RankedColumns(
        len(sample.cells), np.diff(block.starts), shares, workers, TIE_TOLERANCE, sample.targets
    )


def rank_original(sample: Sample, options: Options, workers: Workers) -> Network:
    """Invert the bridge at tau-b of count / depth, and test with Kendall's normal approximation."""
    sample = sample.loaded(workers)
    columns, n_cells = _rank_shares(sample, workers), len(sample.cells)
    estimates, concordance = PairMatrix(columns.layout), PairMatrix(columns.layout)

    def count(tile: Tile) -> None:
        concordance[tile] = columns.concordance(tile).astype(np.float32)

    workers.map(count, columns.tiles(), "counting pairs")
    delta = thresholds(columns.sizes, n_cells)
    factor = variance_factor(np.full(n_cells, n_cells - 1), columns.untied, columns.squares)
    variance, solver = LowRank(factor, factor), BridgeSolver()
    own = (factor**2).sum(axis=0) / (np.maximum(columns.untied, 1) * slope_factor(delta) ** 2) ** 2
    noise = noise_of(own[np.argsort(columns.order)], n_cells)
    signal = np.sqrt(noise.reliability[columns.order], dtype=np.float32)

    def finish(tile: Tile) -> dict[str, Array]:
        total = concordance[tile]
        tau = columns.tau_b(total, tile)
        estimate = solver.invert(tau, delta[tile.rows, None], delta[tile.columns])
        z = total / np.sqrt(np.maximum(variance[tile], np.float32(1e-30)))
        values = {"scaled": estimate * tile.outer(signal)} if options.shrink else {}
        return {**values, "estimate": estimate, "z": z}

    undefined = columns.untied[np.argsort(columns.order)] == 0
    matrices, share = {"estimate": estimates, "z": concordance}, biological_share(sample, workers)
    return finish_network(
        matrices, finish, undefined, share, noise if options.shrink else None, workers
    )
