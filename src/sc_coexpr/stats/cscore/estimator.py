"""CS-CORE's estimate and its two tests.

For a count x at depth s, the weighted residual is u = g (x / s − μ), with g = s / (1 + c s).

- The covariance is Σ u_j u_k / Σ g_j g_k, for c = μ / median shape.
- The original test is z = Σ u_j u_k / sqrt(μ_j μ_k Σ g_j g_k), for each gene's own c = σ² / μ.
- The calibrated test floors σ² at 0, and permutes the scores 3 ((1 + φ u)^⅓ − 1) / φ, with
  φ = σ² / μ². Under a Gamma prior, 1 + φ u is the cell's expected expression over the mean, and its
  cube root is close to normal. Covariates change its strata, not its scores.
"""

from collections.abc import Callable

import numpy as np

from ..._counts.cells import Cells
from ..._pairs.residuals import (
    DENSE_SHARE,
    Residuals,
    ResidualSums,
    multiply_residuals,
    project_residuals,
)
from ..._pairs.tiles import Layout, LowRank, Tile
from ..._runtime.types import Array, Flavor
from ..._runtime.workers import Workers
from ..network.design import Design
from ..network.estimator import Estimator, Recipe
from ..network.finish import Options, PairStatistics
from ..network.genes import GeneFit
from ..network.permutation import permutation_test
from ..network.shrinkage import Noise
from .errors import influence_terms, standard_errors
from .regression import CovariateRegression

_NEAR_POLE = -0.25
"""Below this value of c · s, a weight s / (1 + c s) is too steep to interpolate."""


def _test_residuals(
    cells: Cells, design: Design, fit: GeneFit, flavor: Flavor, workers: Workers
) -> dict[str, Residuals]:
    if flavor == "original":
        damping = fit.total_variance / fit.mean
        # With no counts and a mean of −1, the residual is the weight itself.
        weights = Residuals(-np.ones_like(damping), damping, ignores_counts=True)
        return {"z": Residuals(fit.mean, damping), "weights": weights}
    strata, damping = design.strata, np.maximum(fit.total_variance, 0) / fit.mean
    scores = Residuals(fit.mean, damping, damping / fit.mean, usable_strata=strata.usable)
    if strata.has_polynomials:
        explained = project_residuals(cells, scores, strata.per_cell, workers)
        scores = scores._replace(explained=explained)
    return {"z": scores}


def _test(sums: dict[str, ResidualSums], design: Design, fit: GeneFit) -> Callable[[Tile], Array]:
    products = sums["z"].products()
    if "weights" not in sums:
        to_z = permutation_test(design.strata, sums["z"].powers())
        return lambda tile: to_z(products(tile), tile)
    weights, mean = sums["weights"].products(), fit.mean[sums["z"].matrix.order].astype(np.float32)

    def z(tile: Tile) -> Array:
        variance = weights(tile) * tile.outer(mean)
        # A negative σ² can make this negative too. The authors' z is then NaN; ours is 0.
        return products(tile) / np.sqrt(np.where(variance > 0, variance, np.inf))

    return z


def cscore(
    cells: Cells, design: Design, fit: GeneFit, options: Options, workers: Workers
) -> PairStatistics:
    """Add up the products of every pair's residuals."""
    wanted = _test_residuals(cells, design, fit, options.flavor, workers)
    dense = fit.n_detected > DENSE_SHARE * cells.n_cells
    dense |= wanted["z"].damping * design.depth.max() < _NEAR_POLE
    layout = Layout.of(design.targets, -fit.n_detected, ~dense)
    order, free = layout.order, 1.0
    if design.covariates is None:
        terms = influence_terms(fit) if options.se else None
        wanted["estimate"] = fit.residuals._replace(influence_terms=terms)
    elif options.flavor == "original":
        wanted = {}
    sums = multiply_residuals(
        cells, wanted, layout, fit.nodes, dense, design.strata.per_cell, workers
    )
    matrices = {name: each.matrix for name, each in sums.items() if name != "weights"}
    z = _test(sums, design, fit) if sums else None
    if design.covariates is None:
        products, g = sums["estimate"].products(), fit.weights[:, order]
        total_weight = LowRank(g, g * fit.nodes.sizes[:, None])

        def covariance(tile: Tile) -> Array:
            return products(tile) / total_weight[tile]
    else:
        regression = CovariateRegression(cells, design.depth, design.covariates, order, workers)
        matrices["estimate"], fit = regression.covariances(layout), regression.as_fit(fit)
        free = regression.free

        def covariance(tile: Tile) -> Array:
            return matrices["estimate"][tile]

        if z is None:
            matrices["z"] = regression.z(layout)
    errors = None
    if options.se:
        influences = sums["estimate"].influences()
        matrices["se"], errors = influences.storage, standard_errors(influences, fit)

    def evened() -> tuple[Noise, Callable[[Array, Tile], Array]]:
        noise, factors = fit.noise(free)
        factors = factors[order].astype(np.float32)
        return noise, lambda values, tile: values * tile.outer(factors)

    inverse_sd = (np.where(fit.variance > 0, fit.variance, np.inf)[order] ** -0.5).astype(
        np.float32
    )
    z = z or matrices["z"].__getitem__
    return PairStatistics(matrices, covariance, z, inverse_sd, evened, errors, fit)


_RECIPE = Recipe(cscore, covariates="any", has_standard_errors=True)
CSCORE = Estimator(
    "cscore", "CS-CORE correlation", "true_coexpr", {"calibrated": _RECIPE, "original": _RECIPE}
)
