"""The record that describes an estimator. Nothing outside it tests a method's name."""

from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np

from ..._counts.cells import Cells
from ..._pairs.tiles import Layout
from ..._runtime.blas import one_blas_thread
from ..._runtime.types import Flavor
from ..._runtime.workers import Workers
from .design import Design
from .finish import Network, Options, PairStatistics, finish_network
from .genes import GeneFit, fit_genes


class Recipe(NamedTuple):
    """One flavor of an estimator: how it runs, what it needs and what it supports."""

    add_up_pairs: Callable[[Cells, Design, GeneFit, Layout, Options, Workers], PairStatistics]
    covariates: Literal["none", "categorical", "any"]
    standard_errors: Literal["never", "without covariates", "always"] = "never"
    compares_neighbours: bool = False
    """Whether parts of the cells must come in order of depth, with their neighbours."""
    keeps_empty_cells: bool = False
    bytes_per_nonzero: int = 0
    """The memory that it takes, if it must load all the non-zeros of its genes."""


class Estimator(NamedTuple):
    """A way to estimate the correlation of two genes."""

    name: str
    """The `method` that users pass."""
    label: str
    """What plots call its estimate."""
    truth: Literal["true_coexpr", "true_copula"]
    """What it estimates, under the simulator's name for that."""
    recipes: dict[Flavor, Recipe]


def _n_leading(n_cells: int) -> int:
    """Return the number of genes in which factors are sought. More cells show weaker genes."""
    return int(np.clip(n_cells // 32, 640, 4096))


def estimate_network(
    recipe: Recipe, cells: Cells, design: Design, options: Options, workers: Workers
) -> Network:
    """Estimate and test every pair of genes: fit the genes, add up sums, and finish."""
    with one_blas_thread():
        fit = fit_genes(cells, design, workers)
        leading = design.reference
        # Without targets this costs nothing, and gives z the same last bits with shrinkage or not.
        if options.shrink or not design.targets.any():
            leading = leading | fit.most_reliable(_n_leading(cells.n_cells))
        layout = Layout.of(design.targets, leading, fit.n_detected)
        pairs = recipe.add_up_pairs(cells, design, fit, layout, options, workers)
        return finish_network(pairs, design, fit, options, workers)
