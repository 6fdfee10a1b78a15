"""Modules as a table of gene sets."""

import pandas as pd
from anndata import AnnData

from .._anndata.lazy import readable
from .._anndata.store.modules import read_modules


def modules(
    adata: AnnData, *, key: str = "module", gene_symbols: str | None = None
) -> pd.DataFrame:
    """Return the genes of each module, strongest first, in the form that decoupler takes as `net`.

    Parameters
    ----------
    adata
        An object that :func:`sc_coexpr.tl.gene_modules` has run on.
    key
        The `key_added` of that call.
    gene_symbols
        A column of `var` by which genes are named and listed, in place of `var_names`.

    Returns
    -------
    One row a gene: `source` (the module), `target` (the gene) and `weight` (its strength).

    Examples
    --------
    >>> import sc_coexpr as scx
    >>> adata = scx.tl.coexpression(scx.datasets.pbmc(), copy=True)
    >>> scx.tl.gene_modules(adata)
    >>> scx.get.modules(adata).columns.tolist()
    ['source', 'target', 'weight']
    """
    adata = readable(adata, gene_symbols)
    source, weight = read_modules(adata, key)
    table = pd.DataFrame({"source": source, "target": adata.var_names.array, "weight": weight})
    table = table.dropna().sort_values(
        ["source", "weight"], ascending=[True, False], ignore_index=True
    )
    return table.astype({"source": str})
