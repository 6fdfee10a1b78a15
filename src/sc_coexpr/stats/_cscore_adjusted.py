"""CS-CORE with covariates: a regression of e_j e_k on s² times the covariates, for each pair."""

from itertools import pairwise

import numpy as np

from ._adjusted_fit import AdjustedFit, dense_panels
from ._covariates import Covariates, LevelRegression
from ._cscore_fit import GeneFit
from ._depth_nodes import DepthNodes
from ._network import Network, Options, finish_network
from ._pairs import Layout, PairMatrix, Tile, aligned, panel_products
from ._sample import Sample
from ._score_test import ScorePowers, ScoreTest
from ._types import Array
from ._workers import Workers


def _pair_regression(
    residuals: Array, weights: Array, covariates: Covariates, tile: Tile, *, variance: bool = False
) -> tuple[Array, Array]:
    """Return each pair's covariance at the mean covariates, and on request its variance."""
    n_terms = covariates.terms.shape[1]
    regression = LevelRegression(n_terms)
    for start, stop in pairwise(covariates.starts.tolist()):
        cells = slice(start, stop)
        terms = covariates.terms[cells].T
        factors = [[None], *([own, *(own * terms[: a + 1])] for a, own in enumerate(terms))]
        sums = [[panel_products(weights, tile, cells, each) for each in row] for row in factors]
        sums.append([panel_products(residuals, tile, cells, each) for each in (None, *terms)])
        regression.add((stop - start) / len(covariates.levels), sums, variance=variance)
    return regression.solve()[:2]


def cscore_adjusted(
    sample: Sample, covariates: Covariates, options: Options, workers: Workers
) -> Network:
    """Estimate and test every pair of genes, free of the covariates.

    The covariance is weighted by 1 / (w_j w_k), with w = M + s² μ² / median shape. The original
    test refits it with w = M + s² σ², and divides it by its standard error. The calibrated test
    permutes scores within batches, after taking out their trends. Its scores come from an
    unweighted fit with a mean for each batch: in the estimate's model a rare gene's M can be near
    0, which gives a few cells all the weight.
    """
    layout = Layout.of(sample.targets, np.arange(len(sample.genes)))
    data = dense_panels(sample, layout.order, workers), len(sample.genes), sample.depth
    fit = AdjustedFit(*data, covariates, workers)
    converged = fit.reweight()
    size = np.maximum(np.abs(fit.mean), 1e-12)
    undefined = fit.variance <= 0
    panels = aligned(fit.counts.shape, np.float32), aligned(fit.counts.shape, np.float32)
    covariances, scores = PairMatrix(layout), PairMatrix(layout)
    tiles = layout.tiles(
        128 if len(sample.cells) * (covariates.terms.shape[1] + 1) ** 2 > 2e5 else 256
    )

    def each_pair(out: PairMatrix, excess: Array, *, test: bool) -> None:
        # The scale brings the weights near 1, and cancels in both results.
        scale = size + np.abs(excess)
        fit.weighted(excess, scale, panels)

        def run(tile: Tile) -> None:
            value, variance = _pair_regression(*panels, covariates, tile, variance=test)
            if test:
                value = value / np.sqrt(
                    np.where(variance > 0, variance, np.inf) * tile.outer(scale)
                )
            out[tile] = value.astype(np.float32)

        workers.map(run, tiles, "summing pairs")

    each_pair(covariances, fit.mean**2 / fit.shape, test=False)
    if options.flavor == "original":
        each_pair(scores, fit.variance, test=True)
        to_z = None
    else:
        test = ScoreTest(sample.depth, len(size), covariates.batches)
        values = AdjustedFit(*data, covariates.by_batch(), workers).spend_on_scores(test)
        workers.map(
            lambda tile: scores.__setitem__(tile, panel_products(values, tile)),
            tiles,
            "testing pairs",
        )
        powers = ScorePowers(len(size), len(test.df))
        powers.add(test.strata, test.trend, values, workers)
        to_z = test.finisher(powers)

    back = np.argsort(layout.order)
    genes = GeneFit.of(
        DepthNodes(sample.depth), size[back], fit.variance[back], fit.shape, converged
    )
    inverse_sd = (np.where(undefined, np.inf, fit.variance) ** -0.5).astype(np.float32)
    noise, inverse_total = genes.noise() if options.shrink else (None, inverse_sd)
    inverse_total = inverse_total[layout.order].astype(np.float32)

    def finish(tile: Tile) -> dict[str, Array]:
        covariance, z = covariances[tile], scores[tile]
        values = {"scaled": covariance * tile.outer(inverse_total)} if noise else {}
        return {
            **values,
            "estimate": covariance * tile.outer(inverse_sd),
            "z": to_z(z, tile) if to_z else z,
        }

    sums = {"estimate": covariances, "z": scores}
    network = finish_network(sums, finish, undefined[back], genes.biological_share, noise, workers)
    network.diagnostics["converged"] = converged
    return network
