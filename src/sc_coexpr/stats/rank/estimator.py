"""The rank estimator: Kendall's tau among cells of like depth, through the F_TT bridge."""

from functools import partial

import numpy as np
from scipy.special import ndtri

from ... import _kernels
from ..._counts.cells import Cells, Part
from ..._counts.matrix import Block, Rows
from ..._kernels import COUNT_BINS, PANEL, WINDOW
from ..._pairs.matrix import (
    Layout,
    LowRank,
    PairMatrix,
    Tile,
    aligned,
    from_panels,
    genes_of,
    n_panels,
)
from ..._runtime.types import Array
from ..._runtime.workers import Workers
from ..network.design import Design
from ..network.estimator import Estimator, Recipe
from ..network.finish import Network, Options, finish_network
from ..network.genes import biological_share
from ..network.permutation import ScorePowers, ScoreTest
from ..network.shrinkage import noise_of
from .bridge import curvature_factor, slope_factor, thresholds
from .bridge_inverse import BridgeSolver
from .kendall import TIE_TOLERANCE, variance_factor
from .original import rank_original

PRIOR_SD = 0.5


def _tally_counts(cells: Cells, workers: Workers) -> Array:
    """Return each gene's histogram of counts, as ``[gene, bin]``."""
    n_genes = cells.n_genes

    def count(rows: Rows) -> tuple[Array]:
        tally = np.zeros((COUNT_BINS, n_genes), np.int32)
        _kernels.rank.tally_counts(*rows, tally)
        return (tally,)

    tally = cells.scan(count, workers, "ranking")[0].T.astype(np.int64, order="C")
    tally[:, 0] = cells.n_cells - tally.sum(axis=1)
    return tally


def _bin_scores(tally: Array) -> Array:
    """Score each bin by its mid-rank p, as (Φ⁻¹(p) − log(1 − p)) / 2, measured from bin 0.

    The second term tells a rare count of 5 from a count of 1, which a plain sign cannot.
    """
    used = tally > 0
    p = (tally.cumsum(axis=1)[used] - tally[used] / 2) / tally[0].sum()
    scores = np.zeros(tally.shape, np.float32)
    scores[used] = (ndtri(p) - np.log1p(-p)) / 2
    return scores - scores[:, :1]


def _score_autocorrelation() -> Array:
    """Return the correlation, by lag from 1, of sums of differences from one's neighbours."""
    stencil = np.full(2 * WINDOW + 1, -1.0)
    stencil[WINDOW] = 2 * WINDOW
    covariance = np.convolve(stencil, stencil)[2 * WINDOW :]
    return covariance[1:] / covariance[0]


class _NeighbourSums:
    """Sums over each cell's comparisons with the `WINDOW` cells on either side of it in depth."""

    def __init__(
        self,
        layout: Layout,
        bin_scores: Array,
        usable: Array,
        part: Part,
        workers: Workers,
        *per_cell: Array,
    ) -> None:
        self._bin_scores, n_genes = bin_scores[layout.order], len(layout.order)
        self.concordance, self.products = PairMatrix(layout), PairMatrix(layout)
        self.powers = ScorePowers(n_genes, usable)
        self.totals = np.zeros((n_panels(n_genes), len(usable), 2, PANEL), np.int64)
        for cells, block in part.blocks(workers, "summing pairs", layout.order, WINDOW):
            self._add(cells, block, workers, *per_cell)

    @property
    def arrays(self) -> list[Array]:
        """What adds up over cells."""
        return [self.concordance.values, self.products.values, self.powers.sums, self.totals]

    def _add(
        self,
        cells: slice,
        block: Block,
        workers: Workers,
        depth: Array,
        batches: Array,
        strata: Array,
        trend: Array,
    ) -> None:
        """Add a run of cells, whose `block` also holds their neighbours."""
        lead, size = min(WINDOW, cells.start), cells.stop - cells.start
        reach = slice(cells.start - lead, cells.stop + WINDOW)
        depth, batches, strata = depth[reach], batches[reach], strata[cells]
        signs = aligned((len(self.totals), len(depth), 2, PANEL), np.uint32)
        scores = aligned((len(self.totals), size, PANEL), np.float32)
        masks = block._replace(counts=np.empty(len(block.counts), np.uint32))

        def fill(panel: int) -> None:
            genes = genes_of(panel)
            inputs = *block.of(genes), depth, batches, strata, self._bin_scores[genes]
            own_signs = signs[panel, lead : lead + size]
            _kernels.rank.fill_signs(
                *inputs,
                lead,
                TIE_TOLERANCE,
                own_signs,
                scores[panel],
                masks.counts,
                self.totals[panel],
            )
            self.powers.add(strata, trend[cells], scores, panel)

        def multiply(panel: int) -> None:
            self.concordance.add_listed(_kernels.rank.add_concordance, panel, masks, signs[panel])
            self.products.add_dense(panel, scores, scores[panel])

        workers.map(fill, range(len(scores)))
        workers.map(multiply, range(len(scores)))


def rank(cells: Cells, design: Design, options: Options, workers: Workers) -> Network:
    """Estimate and test the latent correlation of every pair of genes.

    τ is the mean sign product over pairs of neighbours in depth. With G = F / F′(0), the estimate
    solves G(r) + k r = τ / F′(0) + G″(0) V / (2 (1 + k)²), where V is the variance of τ / F′(0)
    under independence and k = V / `PRIOR_SD`². The term in k makes it the posterior mode under a
    normal prior; the last term cancels the bias that the bend of F gives that mode.
    """
    n_cells, tally = cells.n_cells, _tally_counts(cells, workers)
    layout = Layout.of(design.targets, tally[:, 0])
    order, test = layout.order, ScoreTest(design.depth, len(tally), design.batches)
    add = partial(_NeighbourSums, layout, _bin_scores(tally), test.usable)
    sums = cells.add_up(
        add, workers, "summing pairs", design.depth, test.batches, test.strata, test.trend
    )

    first, stop = (np.searchsorted(test.batches, test.batches, side) for side in ("left", "right"))
    degree = np.minimum(np.arange(n_cells) - first, WINDOW) + np.minimum(
        stop - 1 - np.arange(n_cells), WINDOW
    )
    totals = from_panels(sums.totals, len(order))
    # By stratum, because two rare genes are both seen mostly in the deep cells.
    factor = np.concatenate(
        [
            variance_factor(degree[test.strata == stratum], untied / 2, squares)
            for stratum, (untied, squares) in enumerate(totals)
        ]
    )
    delta = thresholds(n_cells - tally[order, 0], n_cells)
    # A pair's product of `scale` turns concordant minus discordant into τ / F′(0).
    scale = 1 / (np.sqrt(max(degree.sum() / 2, 1)) * slope_factor(delta))
    factor = np.maximum(factor, 0) * scale**2
    bent = factor * curvature_factor(delta) / slope_factor(delta)
    ridges, biases = LowRank(factor, factor / PRIOR_SD**2), LowRank(bent, bent)
    scale = scale.astype(np.float32)
    solve, to_z = BridgeSolver(), test.finisher(sums.powers, _score_autocorrelation())
    noise = noise_of((factor**2).sum(axis=0)[np.argsort(order)], n_cells)
    signal = np.sqrt(noise.reliability[order], dtype=np.float32)

    def finish(tile: Tile) -> dict[str, Array]:
        ridge = ridges[tile]
        target = sums.concordance[tile] * tile.outer(scale) + biases[tile] / (1 + ridge) ** 2
        estimate = solve(target, ridge, delta[tile.rows, None], delta[tile.columns])
        # Shrinkage brings its own prior, so the ridge is undone for it.
        values = {"scaled": estimate * (1 + ridge) * tile.outer(signal)} if options.shrink else {}
        return {**values, "estimate": estimate, "z": to_z(sums.products[tile], tile)}

    undefined = totals[:, 0].sum(axis=0)[np.argsort(order)] == 0
    matrices = {"estimate": sums.concordance, "z": sums.products}
    share = biological_share(cells, design.depth, workers)
    return finish_network(
        matrices, finish, undefined, share, noise if options.shrink else None, workers
    )


RANK = Estimator(
    "rank",
    "Latent rank correlation",
    "true_copula",
    {
        "calibrated": Recipe(rank, covariates="categorical", compares_neighbours=True),
        "original": Recipe(
            rank_original, covariates="none", keeps_empty_cells=True, bytes_per_nonzero=36
        ),
    },
)
