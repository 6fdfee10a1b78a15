"""CS-CORE (Su et al. 2023, Nat Commun 14:4846): the correlation of underlying expression."""

from collections.abc import Callable
from functools import partial

import numpy as np

from ... import _kernels
from ..._counts.cells import Cells, Part
from ..._counts.matrix import Block
from ..._pairs.depth_nodes import DepthNodes
from ..._pairs.matrix import Layout, LowRank, PairMatrix, Tile, genes_of, n_panels, padded
from ..._pairs.products import Split, SplitProducts
from ..._runtime.types import Array
from ..._runtime.workers import Workers
from ..network.design import Design
from ..network.estimator import Estimator, Recipe
from ..network.finish import Network, Options, finish_network
from ..network.genes import GeneFit, fit_genes, weight
from ..network.permutation import ScorePowers, ScoreTest
from .errors import ErrorSums
from .regression import cscore_adjusted

_DENSE_SHARE = 0.4
"""A gene detected in more of the cells than this is faster to multiply as a dense column."""

_NEAR_POLE = -0.25
"""Below this value of c · s, a weight s / (1 + c s) is too steep to interpolate."""


class _ResidualProducts:
    """Σ_i u_ij u_ik for the weighted residuals u = g (x / s − μ), with g as in `weight`.

    With a `dispersion` φ = σ² / μ², u becomes 3 ((1 + φ u)^⅓ − 1) / φ. Under a Gamma prior, 1 + φ u
    is the cell's expected expression over the mean, and its cube root is close to normal.
    """

    def __init__(
        self,
        nodes: DepthNodes,
        layout: Layout,
        n_dense: int,
        mean: Array,
        damping: Array,
        dispersion: Array | float = 0.0,
    ) -> None:
        self.sums, self._nodes = PairMatrix(layout), nodes
        self._products = SplitProducts(self.sums, len(nodes.depth), n_dense)
        self._model = padded(
            np.array(np.broadcast_arrays(mean, damping, dispersion))[:, layout.order]
        )
        self.no_counts = Block.empty(np.zeros(len(layout.order) + 1, np.int64))

    @property
    def arrays(self) -> list[Array]:
        """What adds up over cells."""
        return [self.sums.values, self._products.at_nodes]

    def fill(self, depth: Array, block: Block, out: Split, panel: int) -> None:
        """Write one panel's residuals."""
        mean, damping, dispersion = self._model[:, genes_of(panel)]
        model, own = (mean, damping, dispersion), block.of(genes_of(panel))
        _kernels.cscore.fill_residuals(*own, depth, *model, out.panels[panel], out.excess.counts)

    def add(self, residuals: Split, basis: Block, workers: Workers) -> None:
        """Add a block of cells, once every panel is filled."""
        workers.map(
            lambda panel: self._products.add(panel, residuals, residuals, basis),
            range(n_panels(self.sums.layout.width)),
        )

    def of_zeros(self) -> Split:
        """Return the residuals of zeros at the depth nodes."""
        residuals = Split.empty(len(self._nodes.depth), self.no_counts)
        for panel in range(len(residuals.panels)):
            self.fill(self._nodes.depth, self.no_counts, residuals, panel)
        return residuals

    def finisher(self) -> Callable[[Tile], Array]:
        """Return the function that gives a tile of the complete sums."""
        complete = self._products.smooth(self.of_zeros().panels)
        return lambda tile: complete(self.sums[tile], tile)


class _Sums:
    """All the sums over pairs that one part of the cells contributes."""

    def __init__(
        self,
        nodes: DepthNodes,
        layout: Layout,
        n_dense: int,
        fit: GeneFit,
        own_damping: Array,
        usable: Array,
        options: Options,
        part: Part,
        workers: Workers,
        depths: Array,
        strata: Array,
        trend: Array,
    ) -> None:
        products = partial(_ResidualProducts, nodes, layout, n_dense)
        original = options.flavor == "original"
        self.covariances = products(fit.mean, fit.mean / fit.shape)
        self.scores = products(fit.mean, own_damping, 0.0 if original else own_damping / fit.mean)
        # With no counts and a mean of −1, the residual is the weight itself.
        self.information = products(-np.ones_like(fit.mean), own_damping) if original else None
        self.powers = ScorePowers(len(layout.order), usable)
        self.errors = ErrorSums(fit, nodes, layout, n_dense) if options.se else None
        for cells, block in part.blocks(workers, "summing pairs", layout.order):
            depth = depths[cells]
            self._add(depth, block, nodes.block(depth), strata[cells], trend[cells], workers)

    def _add(
        self,
        depth: Array,
        block: Block,
        basis: Block,
        strata: Array,
        trend: Array,
        workers: Workers,
    ) -> None:
        residuals = Split.empty(len(depth), block)
        panels = range(len(residuals.panels))
        workers.map(partial(self.covariances.fill, depth, block, residuals), panels)
        self.covariances.add(residuals, basis, workers)
        if self.errors:
            self.errors.add(depth, residuals, basis, workers)

        def score(panel: int) -> None:
            self.scores.fill(depth, block, residuals, panel)
            if not self.information:
                self.powers.add(strata, trend, residuals.panels, panel)

        workers.map(score, panels)
        self.scores.add(residuals, basis, workers)
        if weights := self.information:
            residuals = residuals._replace(excess=weights.no_counts)
            workers.map(partial(weights.fill, depth, weights.no_counts, residuals), panels)
            weights.add(residuals, basis, workers)

    @property
    def arrays(self) -> list[Array]:
        """What adds up over cells."""
        parts = self.covariances, self.scores, self.information, self.errors
        return [self.powers.sums, *(array for each in parts if each for array in each.arrays)]


def cscore(cells: Cells, design: Design, options: Options, workers: Workers) -> Network:
    """Estimate and test the correlation of every pair of genes.

    The covariance is Σ u_j u_k / Σ g_j g_k, with u and g as in `_ResidualProducts` for
    c = μ / median shape. The tests use each gene's own c = σ² / μ. The original one is
    z = Σ u_j u_k / sqrt(μ_j μ_k Σ g_j g_k); the calibrated one floors σ² at 0 and hands the
    cube-root form of u to `ScoreTest`.
    """
    if design.covariates is not None:
        return cscore_adjusted(cells, design, design.covariates, options, workers)
    nodes = DepthNodes(design.depth)
    fit, n_detected = fit_genes(cells, design.depth, nodes, workers)
    original = options.flavor == "original"
    common_damping = fit.mean / fit.shape
    own_damping = (fit.variance if original else np.maximum(fit.variance, 0)) / fit.mean
    dense = n_detected > _DENSE_SHARE * len(design.cells)
    dense |= own_damping * design.depth.max() < _NEAR_POLE
    layout = Layout.of(design.targets, -n_detected, ~dense)
    order = layout.order

    n_dense = n_panels(int(np.sum(dense | design.targets)))
    test = ScoreTest(design.depth, len(order), design.batches)
    add = partial(_Sums, nodes, layout, n_dense, fit, own_damping, test.usable, options)
    total = cells.add_up(add, workers, "summing pairs", design.depth, test.strata, test.trend)
    covariances, scores = total.covariances, total.scores
    information, errors = total.information, total.errors

    undefined = fit.variance <= 0
    inverse_sd = (np.where(undefined, np.inf, fit.variance)[order] ** -0.5).astype(np.float32)
    g = weight(nodes.depth, common_damping[order])
    total_weight = LowRank(g, g * nodes.sizes[:, None])
    covariance, score = covariances.finisher(), scores.finisher()
    to_z = (
        _original_test(information, fit.mean[order]) if information else test.finisher(total.powers)
    )

    to_error = errors.finisher(covariances.of_zeros()) if errors else None
    noise, inverse_total = fit.noise() if options.shrink else (None, inverse_sd)
    inverse_total = inverse_total[order].astype(np.float32)

    def finish(tile: Tile) -> dict[str, Array]:
        estimate = covariance(tile)
        estimate /= total_weight[tile]
        values = {"scaled": estimate * tile.outer(inverse_total)} if noise else {}
        estimate *= tile.outer(inverse_sd)
        if to_error:
            values["se"] = to_error(estimate, tile)
        return {**values, "estimate": estimate, "z": to_z(score(tile), tile)}

    sums = {"estimate": covariances.sums, "z": scores.sums}
    sums |= {"se": errors.squares} if errors else {}
    network = finish_network(sums, finish, undefined, fit.biological_share, noise, workers)
    network.diagnostics["converged"] = fit.converged
    return network


def _original_test(information: _ResidualProducts, mean: Array) -> Callable[[Array, Tile], Array]:
    total_weight, mean = information.finisher(), mean.astype(np.float32)

    def z(score: Array, tile: Tile) -> Array:
        variance = total_weight(tile) * tile.outer(mean)
        # A negative σ² can make this negative too. The authors' z is then NaN; ours is 0.
        return score / np.sqrt(np.where(variance > 0, variance, np.inf))

    return z


_RECIPE = Recipe(cscore, covariates="any", has_standard_errors=True)
CSCORE = Estimator(
    "cscore", "CS-CORE correlation", "true_coexpr", {"calibrated": _RECIPE, "original": _RECIPE}
)
