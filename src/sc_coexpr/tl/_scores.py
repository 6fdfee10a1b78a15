"""Each cell's score for modules or gene sets."""

import numpy as np
from anndata import AnnData
from numpy.typing import ArrayLike

from .._anndata.lazy import updatable, writable
from .._anndata.read.gene_sets import Modules, read_counts_for, read_gene_sets
from .._anndata.read.groups import Columns, column_names, read_covariates
from .._anndata.store.modules import claim_scores, write_scores
from .._runtime.workers import Workers
from ..stats.modules.scores import module_scores


def score_modules(
    adata: AnnData,
    modules: Modules,
    *,
    covariates: Columns = None,
    gene_symbols: str | None = None,
    layer: str | None = None,
    use_raw: bool | None = None,
    depth: str | ArrayLike | None = None,
    key_added: str = "scores",
    n_jobs: int | None = None,
    copy: bool = False,
) -> AnnData | None:
    """Score each cell for modules from any data, or for gene sets.

    The score is that of :func:`gene_modules`: the weighted mean of a set's log-normalised counts,
    standardised over the cells of `adata`.

    Parameters
    ----------
    adata
        Cells by genes, with raw counts.
    modules
        A table like :func:`sc_coexpr.get.modules`, a dict of gene lists, the path of a ``.gmt``
        file, or the key of stored modules. Genes that the data lack are dropped, and counted.
    covariates
        Columns of `obs` to regress out of the scores, such as batch. Whatever goes with them goes
        too: with donor, so does any difference between cases and controls.
    layer, use_raw, depth
        As in :func:`coexpression`. For stored modules, by default those that they were scored with.
    gene_symbols, key_added, n_jobs, copy
        As in :func:`coexpression`.

    Returns
    -------
    None, or the copy. Read the scores with ``scx.get.module_scores(adata, key="scores")``. With the
    default key, it sets:

    ``obsm["X_scores"]``
        A column for each set.
    ``uns["scores"]``
        The parameters, and for each set its name (`names`) and how many of its genes were used
        (`n_genes`) and dropped (`n_missing`).

    Examples
    --------
    >>> import sc_coexpr as scx
    >>> adata = scx.datasets.pbmc()
    >>> scx.tl.score_modules(adata, {"B cell": ["CD79A", "CD79B", "MS4A1"]})
    >>> scores = scx.get.module_scores(adata, key="scores")
    >>> scores["B cell"].groupby(adata.obs["cell_type"], observed=True).mean().idxmax()
    'CD19+ B'
    """
    adata = updatable(adata, gene_symbols, copy=copy)
    claim = claim_scores(adata, key_added)
    found = read_gene_sets(adata, modules)
    adjusted = read_covariates(adata, covariates).of(np.arange(adata.n_obs), find_labels=True)
    with Workers(n_jobs) as workers:
        counts, depths = read_counts_for(adata, found.params, layer, use_raw, depth, workers)
        if not depths.values.any():
            raise ValueError("No cell has a depth above 0.")
        scores = module_scores(counts.matrix, depths.values, found.sets, workers, adjusted)
    params = {
        "layer": counts.layer,
        "depth": depths.source,
        "covariates": column_names(adata, covariates) or None,
    }
    result = writable(adata, copy=copy)
    write_scores(result, claim, found.sets, found.groups, scores, params)
    return result if copy else None
