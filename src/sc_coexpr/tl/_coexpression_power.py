"""How many donors, cells and reads a study of co-expression needs."""

from collections.abc import Iterator
from itertools import pairwise, product, starmap
from math import prod
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import ArrayLike

from .._anndata.lazy import readable
from .._anndata.names import require_integer, require_number, require_replicates
from .._anndata.read.counts import read_counts
from .._anndata.read.depth import read_depth
from .._anndata.read.groups import Label, group_values, stack_groups
from .._anndata.read.selection import (
    MIN_CELLS,
    MaskVar,
    allowed_genes,
    cells_with_depth,
    make_design,
    top_genes,
)
from .._anndata.store.margins import Margins, fitted_by, has_margins, read_margins
from .._runtime.blas import one_blas_thread
from .._runtime.random import Seed, Streams
from .._runtime.types import Array
from .._runtime.workers import Workers
from ..pp._fit_gamma import fit_groups
from ..stats.simulate.gamma_fit import GammaFit
from ..stats.simulate.power import CLASS_BOUNDS, PowerModel, Study
from ._power import OneOrMore, listed

_CLASSES = [
    f"under {CLASS_BOUNDS[0]}",
    *(f"{low} to {high}" for low, high in pairwise(CLASS_BOUNDS)),
    f"over {CLASS_BOUNDS[-1]}",
]
_LARGEST_MODULE = 500
_DEPTH_FACTORS = (1e-3, 1e3)


def coexpression_power(
    adata: AnnData,
    *,
    n_cells: OneOrMore[int],
    correlation: OneOrMore[float] = 0.3,
    depth_factor: OneOrMore[float] = 1.0,
    n_samples: OneOrMore[int | None] = None,
    case_correlation: OneOrMore[float] = 0.0,
    paired: bool = False,
    module_size: int = 30,
    n_modules: int = 1,
    true_share: float = 0.01,
    layer: str | None = None,
    use_raw: bool = False,
    depth: str | ArrayLike | None = None,
    mask_var: MaskVar = None,
    gene_symbols: str | None = None,
    n_top_genes: int | None = 5000,
    group: Any = None,
    fdr: OneOrMore[float] = 0.05,
    rng: Seed = None,
    n_jobs: int | None = None,
) -> pd.DataFrame:
    """Predict the chance to find co-expression, or its change, in cells like those of a pilot.

    Without `n_samples`, it is the power of :func:`coexpression` to find an edge. With it, it is
    that of :func:`differential_coexpression` to find a change in a pair, and of
    :func:`differential_modules` to find one in a module's coherence. Donors are taken to differ in
    their means and depths, but not in their correlations: if they do, more donors are needed.

    Each of `n_cells` to `case_correlation`, and `fdr`, takes one value or several, and all
    combinations are computed.

    Parameters
    ----------
    adata
        The pilot: one cell type, or several by `groupby`, that
        :func:`sc_coexpr.pp.fit_gamma_params` has run on. Give that `sample_key` if there are
        several donors. Without a fit, the counts are fitted as one cell type, and nothing is
        stored.
    n_cells
        Cells of the cell type; with `n_samples`, in each sample.
    correlation
        The true correlation of the genes' expression, from 0 to 1; with `n_samples`, in controls.
    depth_factor
        Counts a cell, as a multiple of the pilot's. Twice the reads give less than twice the UMIs.
    n_samples
        Donors in each of two conditions.
    case_correlation
        The correlation in cases. By default it is lost.
    paired
        Whether each donor is in both conditions.
    module_size, n_modules
        The genes in a module, all pairs of which have the correlation; and how many modules are
        tested, of which one changes.
    true_share
        The share of the tested pairs that have the correlation, or the change. The more there are,
        the less each must show to pass the false discovery rate.
    layer, use_raw, depth
        As in :func:`coexpression`. With any of them the counts are fitted anew, as one cell type.
    mask_var, gene_symbols, n_top_genes
        The genes that will be tested, as in :func:`coexpression`.
    group
        One cell type, if the fit is by group; by default, all.
    fdr
        The false discovery rate.
    rng, n_jobs
        A seed or a Generator, and the number of threads. Seeds differ by about 0.01 in power.

    Returns
    -------
    A row for each setting, `finding` ("edge", "pair change" or "module change") and class of
    `abundance`, with its `power`. A class is of mean counts a cell in the pilot, and holds all the
    genes of the pair or module. `n_genes` and `mean_count` are its size and its median there.

    Examples
    --------
    >>> import sc_coexpr as scx
    >>> adata = scx.datasets.pbmc()
    >>> monocytes = adata[adata.obs["cell_type"] == "CD14+ Monocyte"].copy()
    >>> power = scx.tl.coexpression_power(monocytes, n_cells=[200, 2000], rng=0)
    >>> power.groupby("n_cells")["power"].mean().is_monotonic_increasing
    True
    """
    given = n_samples, n_cells, depth_factor, correlation, case_correlation, fdr
    grid = {name: listed(name, values) for name, values in zip(Study._fields, given, strict=True)}
    _check(grid, module_size, n_modules, true_share)
    # Without donors there are no cases, so those settings differ in nothing.
    studies = dict.fromkeys(
        study if study.n_samples else study._replace(case_correlation=np.nan)
        for study in starmap(Study, product(*grid.values()))
    )
    adata, streams, tables = readable(adata, gene_symbols), Streams(np.random.default_rng(rng)), {}
    with Workers(n_jobs) as workers:
        if has_margins(adata) and layer is None and not use_raw and depth is None:
            groups = read_margins(adata, mask_var, group)
        else:
            groups = _fitted(adata, layer, use_raw, depth, mask_var, workers)
        if group is not None and () in groups:
            raise ValueError(
                "The margins have no groups. Run scx.pp.fit_gamma_params with groupby."
            )
        for label, margins in groups.items():
            fit, depths = _tested(margins, n_top_genes)
            with one_blas_thread():
                model = PowerModel(fit, depths, margins.samples, module_size, streams[0], workers)
                rows = _rows(model, fit, list(studies), paired, true_share, n_modules, workers)
                tables[label] = pd.DataFrame(rows)
    labels = [label for label in groups if label]
    table = stack_groups(tables, group_values(adata, fitted_by(adata, "groupby"), labels))
    table["abundance"] = pd.Categorical(
        table["abundance"], _CLASSES, ordered=True
    ).remove_unused_categories()
    return table.drop(columns=["n_samples", "case_correlation"] * (grid["n_samples"] == [None]))


def _rows(
    model: PowerModel,
    fit: GammaFit,
    studies: list[Study],
    paired: bool,
    true_share: float,
    n_modules: int,
    workers: Workers,
) -> Iterator[dict[str, Any]]:
    """Yield the power of each study, for each finding and class of abundance."""
    classes = [
        {"abundance": _CLASSES[k], "n_genes": len(genes), "mean_count": np.median(fit.mean[genes])}
        for k, genes in model.members.items()
    ]
    for done, study in enumerate(studies, 1):
        if study.n_samples is None:
            powers = {"edge": model.of_edges(study, true_share)}
        else:
            design = study, study.n_samples, paired
            powers = {
                "pair change": model.of_pair_changes(*design, true_share),
                "module change": model.of_module_changes(*design, n_modules),
            }
        for finding, values in powers.items():
            for own, power in zip(classes, values, strict=True):
                yield {**study._asdict(), "finding": finding, **own, "power": power}
        workers.show("computing power", done, len(studies))


def _check(grid: dict[str, list[Any]], module_size: int, n_modules: int, true_share: float) -> None:
    for name, least in (("n_cells", MIN_CELLS), ("n_samples", 2)):
        for value in grid[name]:
            if name == "n_cells" or value is not None:
                require_integer(name, value, least)
    for name in ("correlation", "case_correlation", "fdr", "depth_factor"):
        for value in grid[name]:
            require_number(name, value, *(_DEPTH_FACTORS if name == "depth_factor" else (0, 1)))
    require_integer("module_size", module_size, 2)
    require_number("module_size", module_size, 2, _LARGEST_MODULE)
    require_integer("n_modules", n_modules, 1)
    require_number("true_share", true_share, 1e-9, 1)
    require_replicates(1, 2 * len(_CLASSES) * prod(map(len, grid.values())))


def _fitted(
    adata: AnnData,
    layer: str | None,
    use_raw: bool,
    depth: str | ArrayLike | None,
    mask_var: MaskVar,
    workers: Workers,
) -> dict[Label, Margins]:
    """Fit all cells as one cell type of one donor, and store nothing."""
    counts = read_counts(adata, layer, workers, use_raw=use_raw)
    depths = read_depth(adata, depth, counts, workers).values
    genes = np.flatnonzero(allowed_genes(adata, mask_var, counts))
    design = make_design(adata, cells_with_depth(depths), genes, depths)
    fits = fit_groups(counts, depths, {(): design}, None, "calibrated", True, workers)
    depths = depths[depths > 0]
    return {(): Margins(genes, fits[()], depths, np.zeros(len(depths), np.intp))}


def _tested(margins: Margins, n_top_genes: int | None) -> tuple[GammaFit, Array]:
    """Return the fit of the genes to be tested and the depths, both for a mean depth of 1."""
    if not len(margins.depths):
        raise ValueError("No cell has a depth above 0.")
    fit, depth = margins.fit, margins.depths.mean()
    genes = top_genes(fit.mean, np.ones(len(fit.mean), bool), n_top_genes)
    return GammaFit(
        fit.mean[genes] * depth, fit.shape[genes], fit.sample_cv[genes]
    ), margins.depths / depth
