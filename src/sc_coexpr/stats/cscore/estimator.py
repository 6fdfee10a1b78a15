"""CS-CORE's estimate and its two tests.

For a count x at depth s, the weighted residual is u = g (x / s − μ), with g = s / (1 + c s).

- The covariance is Σ u_j u_k / Σ g_j g_k, for c = μ / median shape.
- The original test is z = Σ u_j u_k / sqrt(μ_j μ_k Σ g_j g_k), for each gene's own c = σ² / μ.
- The calibrated test floors σ² at 0, and permutes the scores 3 ((1 + φ u)^⅓ − 1) / φ, with
  φ = σ² / μ². Under a Gamma prior, 1 + φ u is the cell's expected expression over the mean, and its
  cube root is close to normal. Covariates change its strata, not its scores.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from ..._counts.cells import Cells
from ..._pairs.pair_matrix import PairMatrix
from ..._pairs.residuals import Residuals, ResidualSums, multiply_residuals
from ..._pairs.tiles import Layout, LowRank, Pairs
from ..._runtime.types import Array
from ..._runtime.workers import Workers
from ..network.depth.error import DepthError
from ..network.design import Design
from ..network.estimator import Estimator, Recipe
from ..network.finish import Estimates, Options, PairStatistics
from ..network.genes import GeneFit
from ..network.permutation import PermutationTest
from .errors import influence_terms, standard_errors
from .regression import regress_pairs
from .scale import gene_scale

_NEAR_POLE = -0.25
"""Below this value of c · s, a weight s / (1 + c s) is too steep to interpolate."""


def calibrated(
    cells: Cells, design: Design, fit: GeneFit, layout: Layout, options: Options, workers: Workers
) -> PairStatistics:
    """Multiply the scores and the residuals, less what any covariates explain of them."""
    strata = design.strata
    # What covariates leave of a zero's residual is no function of depth, nor is its square.
    shares = (
        np.full(cells.n_genes, np.inf) if options.se and design.covariates else fit.detected_share
    )
    wanted = fit.scores._replace(usable_strata=strata.usable), _moments(fit, options)
    own, moments = multiply_residuals(
        cells, wanted, layout, fit.nodes, shares, strata.per_cell, workers
    )
    test = PermutationTest(strata, own.products(), own.powers())
    return _statistics(own.matrix, test, moments, layout, fit, options)


def original(
    cells: Cells, design: Design, fit: GeneFit, layout: Layout, options: Options, workers: Workers
) -> PairStatistics:
    """Multiply the residuals, once with the common weights and once with each gene's own."""
    if design.covariates:
        return regress_pairs(cells, design, design.covariates, fit, layout, workers)
    damping = fit.variance / fit.mean
    # With no counts and a mean of −1, the residual is the weight itself.
    weights = Residuals(-np.ones_like(damping), damping, ignores_counts=True)
    wanted = Residuals(fit.mean, damping), weights, _moments(fit, options)
    shares = np.where(damping * design.depth.max() < _NEAR_POLE, np.inf, fit.detected_share)
    own, of_weights, moments = multiply_residuals(
        cells, wanted, layout, fit.nodes, shares, design.strata.per_cell, workers
    )
    products, total_weight = own.products(), of_weights.products()
    mean = fit.mean[layout.order].astype(np.float32)

    def z(pairs: Pairs) -> Array:
        variance = total_weight(pairs) * pairs.outer(mean)
        # A negative σ² can make this negative too. The authors' z is then NaN; ours is 0.
        return products(pairs) / np.sqrt(np.where(variance > 0, variance, np.inf))

    return _statistics(own.matrix, z, moments, layout, fit, options)


def _moments(fit: GeneFit, options: Options) -> Residuals:
    return fit.residuals._replace(
        explained=fit.explained,
        influence_terms=influence_terms(fit) if options.se else None,
        block_only=not (options.keeps_plain or options.se),
    )


def _statistics(
    z: PairMatrix,
    test: PermutationTest | Callable[[Pairs], Array],
    moments: ResidualSums,
    layout: Layout,
    first_fit: GeneFit,
    options: Options,
) -> PairStatistics:
    order, products = layout.order, moments.products()
    g = first_fit.weights[:, order]
    total_weight = LowRank(g, g * first_fit.free_cells[:, None])
    overlap = first_fit.overlap(order)
    influences = moments.influences() if options.se else None
    to_error = standard_errors(influences, first_fit, overlap) if influences else None

    def estimates(fit: GeneFit, error: DepthError) -> Estimates:
        shift, inverse_sd = LowRank(*error.times(fit.mean[order])), fit.inverse_sd[order]

        def plain(pairs: Pairs) -> Array:
            values = (products(pairs) / total_weight[pairs] - shift[pairs]) * pairs.outer(
                inverse_sd
            )
            return values / overlap(pairs) if overlap else values

        return Estimates(plain, inverse_sd == 0, partial(gene_scale, fit, order), to_error)

    storage = {"z": z, "plain": moments.matrix} | ({"se": influences.storage} if influences else {})
    return PairStatistics(storage, test, estimates)


CSCORE = Estimator(
    "cscore",
    "CS-CORE correlation",
    "true_coexpr",
    {
        "calibrated": Recipe(calibrated, covariates="any", standard_errors="always"),
        "original": Recipe(
            original, covariates="any", standard_errors="without covariates", sorts_by_level=True
        ),
    },
)
