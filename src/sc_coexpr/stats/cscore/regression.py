"""CS-CORE with covariates: a regression of e_j e_k on s² times the covariates, for each pair."""

from functools import partial

import numpy as np

from ..._counts.cells import Cells
from ..._pairs.dense import DenseCells
from ..._pairs.depth_nodes import DepthNodes
from ..._pairs.levels import LevelPairs, LevelSums
from ..._pairs.matrix import Layout, PairMatrix, Tile
from ..._runtime.memory import require_memory
from ..._runtime.types import Array
from ..._runtime.workers import Workers
from ..network.adjusted_fit import AdjustedFit, Weighting
from ..network.covariates import Covariates, LevelRegression
from ..network.design import Design
from ..network.finish import Network, Options, finish_network
from ..network.genes import GeneFit
from .adjusted_scores import adjusted_test


class _Covariance:
    """One tile's covariances at the mean covariates, or with `standardise` over their errors."""

    def __init__(self, shares: list[float], n_terms: int, standardise: bool) -> None:
        self._shares = shares
        self._standardise = standardise
        self._regression = LevelRegression(n_terms)

    def add(self, level: int, sums: LevelSums) -> None:
        self._regression.add(self._shares[level], sums, variance=self._standardise)

    def merge(self, other: "_Covariance") -> None:
        self._regression.merge(other._regression)

    def close(self) -> None:
        self.values, variance, _ = self._regression.solve()
        if self._standardise:
            self.values = self.values / np.sqrt(np.where(variance > 0, variance, np.inf))
        del self._regression


def _pair_sums(
    weighting: Weighting,
    sizes: Array,
    tiles: list[Tile],
    standardise: bool,
    counts: Array,
    workers: Workers,
    depth: Array,
    levels: Array,
    terms: Array,
) -> LevelPairs[_Covariance]:
    sink = partial(_Covariance, (sizes / sizes.sum()).tolist(), terms.shape[1], standardise)
    cells = workers, depth, levels, terms
    panels = weighting.for_pairs(weighting.panels(counts, *cells), *cells)
    return LevelPairs(sink, sizes, tiles, panels, terms, workers)


def cscore_adjusted(
    counts: Cells, design: Design, covariates: Covariates, options: Options, workers: Workers
) -> Network:
    """Estimate and test every pair of genes, free of the covariates.

    The covariance is weighted by 1 / (w_j w_k), with w = M + s² μ² / median shape. The original
    test refits it with w = M + s² σ², and divides it by its standard error.
    """
    layout = Layout.of(design.targets, np.arange(len(design.genes)))
    n_terms = covariates.terms.shape[1]
    cells = DenseCells(counts, design.depth, layout.order, workers)
    if cells.in_parts:
        subject = f"a regression on {n_terms} terms for each pair of {cells.n_genes:,} genes"
        require_memory(
            6 * (n_terms + 2) ** 2 * cells.n_genes * layout.width, subject, "Ask for fewer genes."
        )
    fit = AdjustedFit(cells, covariates)
    converged = fit.reweight()
    size, undefined = np.maximum(np.abs(fit.mean), 1e-12), fit.variance <= 0
    tiles = layout.tiles(128 if len(design.cells) * (n_terms + 1) ** 2 > 2e5 else 256)

    def each_pair(excess: Array, *, standardise: bool) -> PairMatrix:
        (weighting, scale), out = fit.weighting(excess), PairMatrix(layout)
        add = partial(_pair_sums, weighting, fit.sizes, tiles, standardise)
        for tile, sink in zip(
            tiles, cells.add_up(add, "summing pairs", *fit.per_cell).sinks, strict=True
        ):
            # The weights' scale cancels in a covariance, but not in its error.
            values = sink.values / np.sqrt(tile.outer(scale)) if standardise else sink.values
            out[tile] = values.astype(np.float32)
        return out

    covariances = each_pair(fit.mean**2 / fit.shape, standardise=False)
    if options.flavor == "original":
        scores, to_z = each_pair(fit.variance, standardise=True), None
    else:
        scores, to_z = adjusted_test(cells, covariates, layout)

    back = np.argsort(layout.order)
    genes = GeneFit.of(
        DepthNodes(design.depth), size[back], fit.variance[back], fit.shape, converged
    )
    inverse_sd = (np.where(undefined, np.inf, fit.variance) ** -0.5).astype(np.float32)
    free = 1 - len(fit.coefficients) / len(design.cells)
    noise, inverse_total = genes.noise(free) if options.shrink else (None, inverse_sd)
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
