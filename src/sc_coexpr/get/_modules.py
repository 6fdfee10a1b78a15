"""Modules as a table of gene sets, and the cells' scores for them."""

from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from .._anndata.lazy import readable
from .._anndata.read.groups import stack_groups
from .._anndata.store.modules import read_scores
from .._anndata.store.stored_modules import StoredModules
from ..stats.modules.sets import GeneSet


def _long_table(sets: list[GeneSet], names: pd.Index) -> pd.DataFrame:
    sources = pd.Index([each.name for each in sets], dtype=str)
    genes = np.concatenate([np.empty(0, np.intp), *(each.genes for each in sets)])
    return pd.DataFrame(
        {
            "source": sources.repeat([len(each.genes) for each in sets]),
            "target": names.array.take(genes),
            "weight": np.concatenate([[], *(each.weights for each in sets)]),
        }
    )


def modules(
    adata: AnnData, *, key: str = "module", group: Any = None, gene_symbols: str | None = None
) -> pd.DataFrame:
    """Return the genes of each module, strongest first, in the form that decoupler takes as `net`.

    Parameters
    ----------
    adata
        An object that :func:`sc_coexpr.tl.gene_modules` has run on.
    key
        The `key_added` of that call.
    group
        One group, if the modules are by group; by default, all of them.
    gene_symbols
        A column of `var` by which genes are named and listed, in place of `var_names`.

    Returns
    -------
    One row a gene: `source` (the module), `target` (the gene) and `weight` (its strength). The
    table of all groups starts with `group`. Each has its own M1, so give decoupler one at a time.

    Examples
    --------
    >>> import sc_coexpr as scx
    >>> adata = scx.tl.coexpression(scx.datasets.pbmc(), copy=True)
    >>> scx.tl.gene_modules(adata)
    >>> scx.get.modules(adata).columns.tolist()
    ['source', 'target', 'weight']
    """
    adata = readable(adata, gene_symbols)
    stored = StoredModules(adata, key, group)
    tables = {label: _long_table(stored.of(label), adata.var_names) for label in stored.labels}
    return stack_groups(tables, stored.groups)


def module_scores(adata: AnnData, *, key: str = "module", group: Any = None) -> pd.DataFrame:
    """Return how strongly each cell expresses each module.

    Every cell has a score for every module, also for those that were found in another group.

    Parameters
    ----------
    adata
        An object that :func:`sc_coexpr.tl.gene_modules`, :func:`sc_coexpr.tl.consensus_modules` or
        :func:`sc_coexpr.tl.score_modules` has run on.
    key
        The `key_added` of that call.
    group
        The group whose modules are wanted, if they are by group; by default, all of them.

    Returns
    -------
    Cells by modules. For all groups, the columns have two levels: `group` and `module`.

    Examples
    --------
    >>> import sc_coexpr as scx
    >>> adata = scx.tl.coexpression(scx.datasets.pbmc(), copy=True)
    >>> scx.tl.gene_modules(adata)
    >>> adata.obs["M1"] = scx.get.module_scores(adata)["M1"]
    """
    return read_scores(adata, key, group)
