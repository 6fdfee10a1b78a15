"""The record that describes an estimator. Nothing outside it tests a method's name."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Literal, NamedTuple

from ..._counts.bands import arrange
from ..._counts.cells import Cells
from ..._counts.chunked import ChunkedMatrix
from ..._counts.matrix import CountMatrix
from ..._pairs.tiles import Layout
from ..._runtime.blas import one_blas_thread
from ..._runtime.types import Flavor
from ..._runtime.workers import Workers, run_single_threaded
from .design import Design
from .edges import finish_edges
from .finish import Network, Options, PairStatistics, finish_all
from .genes import GeneFit, fit_genes

_FEWEST_LEADING = 640
"""In real cell types, the genes that add more signal than noise to a factor are 200 to 400."""
_FEW_CELLS = 5000
"""A network of this many cells takes a second on one thread, which is how long Ctrl-C waits."""
_MOST_LEADING_PAIRS = 1 << 24
"""64 MB of evidence, from which the priors are fitted."""


class Recipe(NamedTuple):
    """One flavor of an estimator: how it runs, what it needs and what it supports."""

    add_up_pairs: Callable[[Cells, Design, GeneFit, Layout, Options, Workers], PairStatistics]
    covariates: Literal["none", "categorical", "any"]
    standard_errors: Literal["never", "without covariates", "always"] = "never"
    compares_neighbours: bool = False
    """Whether parts of the cells must come in order of depth, with their neighbours."""
    sorts_by_level: bool = False
    """Whether, with covariates, parts must come in the order of their levels."""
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


def n_leading(n_cells: int, n_genes: int) -> int:
    """Return the number of genes in which factors are sought. More cells show weaker genes."""
    return int(max(min(n_cells // 32, _MOST_LEADING_PAIRS // n_genes), _FEWEST_LEADING))


def estimate_network(
    recipe: Recipe, cells: Cells, design: Design, options: Options, workers: Workers
) -> Network:
    """Estimate and test every pair of genes: fit the genes, add up sums, and finish."""
    with one_blas_thread():
        fit = fit_genes(cells, design, workers)
        leading = design.reference
        # Without targets this costs nothing, and gives z the same last bits with shrinkage or not.
        if options.shrink or not design.targets.any():
            leading = leading | fit.most_reliable(n_leading(cells.n_cells, cells.n_genes))
        # The plain estimate mends the shrunk one only where it is precise: for abundant genes,
        # and for the most reliable ones, such as the markers of a rare population.
        n_plain = max(cells.n_cells // 80, _FEWEST_LEADING // 2)
        tie_break = fit.mean / (1 + fit.mean)  # so that the order of var has no say
        priority = fit.n_detected + cells.n_cells * fit.most_reliable(n_plain // 4) + tie_break
        layout = Layout.of(design.targets, leading, priority, n_plain + int(design.targets.sum()))

        def add_up(own: Layout) -> PairStatistics:
            return recipe.add_up_pairs(cells, design, fit, own, options, workers)

        if options.store == "edges":
            return finish_edges(add_up, layout, design, fit, options, workers)
        return finish_all(add_up(layout), design, fit, options, workers)


def estimate_networks(
    recipe: Recipe,
    matrix: CountMatrix | ChunkedMatrix,
    designs: Sequence[Design],
    n_entries: Sequence[float],
    options: Options,
    workers: Workers,
) -> Iterator[Network]:
    """Yield the network of each design, whose genes have about `n_entries` non-zeros."""
    by_level = recipe.sorts_by_level and any(design.covariates for design in designs)
    wanted, ordered = [(d.cells, d.genes) for d in designs], recipe.compares_neighbours or by_level
    arranged = arrange(matrix, wanted, n_entries, workers, ordered=ordered)
    tasks = list(zip(arranged, designs, strict=True))
    # Much of a small network's work is on one thread, so many small ones go side by side.
    are_small = all(cells.is_one_part and cells.n_cells < _FEW_CELLS for cells in arranged)
    if are_small and len(tasks) > 2 * workers.n_jobs:
        alone = partial(run_single_threaded, estimate_network, recipe)
        yield from workers.map(lambda task: alone(*task, options), tasks, "groups")
        return
    for done, (cells, design) in enumerate(tasks, 1):
        yield estimate_network(recipe, cells, design, options, workers)
        workers.show("groups", done, len(designs))
