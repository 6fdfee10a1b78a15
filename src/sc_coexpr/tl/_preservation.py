"""Whether gene sets that come from other cells are coherent in these."""

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import ArrayLike

from .._anndata.lazy import readable
from .._anndata.names import TooFewError, cause_of
from .._anndata.read.gene_sets import Modules, read_counts_for, title_of_set
from .._anndata.read.groups import (
    Columns,
    column_names,
    group_values,
    read_covariates,
    read_groups,
    stack_groups,
    title_of,
    warn_of_skipped,
)
from .._anndata.read.sample_cells import ScreenedSamples, Source, sets_to_test
from .._anndata.read.selection import MaskVar, allowed_genes, cells_with_depth, top_genes
from .._runtime.random import Seed
from .._runtime.workers import Workers
from ..stats.donors.batches import batches_of
from ..stats.donors.preservation import preservation
from ..stats.donors.sets import adjusted, sign_matrix


def module_preservation(
    adata: AnnData,
    modules: Modules = "module",
    *,
    groupby: Columns = None,
    covariates: Columns = None,
    layer: str | None = None,
    use_raw: bool | None = None,
    mask_var: MaskVar = None,
    gene_symbols: str | None = None,
    n_top_genes: int | None = 5000,
    depth: str | ArrayLike | None = None,
    correct_depth: bool = True,
    rng: Seed = None,
    n_jobs: int | None = None,
) -> pd.DataFrame:
    """Test whether gene sets are more coherent in these cells than random sets of like abundance.

    It needs only the gene lists, so they may come from another study. Modules that were found in
    these very cells pass by construction. Of a larger group, 10,000 cells are drawn.

    Parameters
    ----------
    adata
        Cells by genes, with raw counts in `X`, in `layer` or in `.raw`.
    modules
        As in :func:`differential_modules`. Every set is tested in every group.
    groupby
        One or several columns of `obs`, such as the cell type.
    covariates
        Columns of `obs` whose effects to take out, such as donor and condition. Correlations are
        taken among cells that share their labels, and are near in any quantities.
    mask_var, n_top_genes
        The genes from which random sets are drawn, chosen as in :func:`coexpression`. A set's other
        genes are left out, as are those that are detected in under 10 cells.
    layer, use_raw, gene_symbols, depth, correct_depth, n_jobs
        As in :func:`differential_modules`.
    rng
        A seed or generator for the random sets.

    Returns
    -------
    A row for each `module`, and with `groupby` for each `group`. `coherence` is the mean
    correlation of its `n_genes` genes that were used, and `z` the distance of that from the random
    sets', in their standard deviations. `pvalue` is one-sided, and `padj` is adjusted over all
    rows. They are NaN for a set of under two such genes.

    Examples
    --------
    >>> import sc_coexpr as scx
    >>> sets = {"B cell": ["CD79A", "CD79B", "MS4A1"]}
    >>> table = scx.tl.module_preservation(scx.datasets.pbmc(), sets, rng=0)
    >>> bool(table["padj"].item() < 0.05)
    True
    """
    adata, generator = readable(adata, gene_symbols), np.random.default_rng(rng)
    groups, columns = read_groups(adata, groupby), read_covariates(adata, covariates)
    sets, _, found_in = sets_to_test(adata, modules)
    batches, skipped, tables = {}, [], {}
    with Workers(n_jobs) as workers:
        counts, depths = read_counts_for(adata, found_in, layer, use_raw, depth, workers)
        source = Source(adata, counts, depths, correct_depth, workers)
        allowed = allowed_genes(adata, mask_var, counts)
        for label, cells in groups.items():
            try:
                cells = cells_with_depth(depths.values, cells)
                places = batches_of(len(cells), columns.of(cells, find_labels=True), generator)
                batches[label] = [cells[own] for own in places]
            except TooFewError as error:
                if not label:
                    raise
                skipped.append(f"{title_of(label)!r} ({cause_of(error).rstrip('.')})")
        if not batches:
            raise ValueError(f"No group can be tested: {'; '.join(skipped[:5])}.")
        warn_of_skipped("groups", skipped)
        screened = ScreenedSamples(source, batches)
        genes = {g: top_genes(own[0], allowed, n_top_genes) for g, own in screened.levels.items()}
        loaded = screened.load([(label, batches[label], genes[label]) for label in batches])
        for label, own in zip(batches, loaded, strict=True):
            signs = sign_matrix([(each.genes, each.weights) for each in sets], own.genes)
            tested = np.isin(own.genes, genes[label])
            table = pd.DataFrame(preservation(own.cells, signs, own.reference, tested, generator))
            table.insert(0, "module", [title_of_set(each) for each in sets])
            tables[label] = table
    values = (
        group_values(adata, column_names(adata, groupby), list(tables)) if () not in groups else {}
    )
    table = stack_groups(tables, values)
    return table.assign(padj=adjusted(table["pvalue"].to_numpy()))
