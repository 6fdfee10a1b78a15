"""A network as a square table."""

from typing import Any, Literal, get_args

import numpy as np
import pandas as pd
from anndata import AnnData

from .._anndata.lazy import readable
from .._anndata.names import require
from .._anndata.store.stored import StoredNetwork
from ..stats.network.fdr import look_up, pvalues

Value = Literal["estimate", "z", "pvalue", "padj", "unshrunk", "se", "corr_reference", "corr_group"]


def matrix(
    adata: AnnData,
    value: Value = "estimate",
    *,
    key: str = "coexpr",
    group: Any = None,
    gene_symbols: str | None = None,
) -> pd.DataFrame:
    """Return one value for every pair of tested genes.

    Parameters
    ----------
    adata
        An object that :func:`sc_coexpr.tl.coexpression` has run on.
    value
        ``"padj"`` is adjusted over all the pairs that were tested, whichever genes have been
        dropped since. ``"unshrunk"`` is the estimate before shrinkage, after a call with
        ``shrink=True``, and ``"se"`` its standard error, after one with ``se=True``.
        ``"corr_reference"`` and ``"corr_group"`` are the two sides of a differential network. All
        but ``"estimate"`` need a network with ``store="all"``.
    key
        The `key_added` of that call.
    group
        The group, after a call with `groupby`: its label, or a tuple of one for each column. A
        matrix is of one group, so there is no default.
    gene_symbols
        A column of `var` by which genes are named and listed, in place of `var_names`.

    Returns
    -------
    A square table in `var` order; with targets, their rows alone. A gene with itself has the
    correlation 1, and z and se of 0. Genes flagged in ``var["coexpr_undefined"]`` have the unshrunk
    estimate 0, and the error NaN.

    Examples
    --------
    >>> import sc_coexpr as scx
    >>> adata = scx.tl.coexpression(scx.datasets.pbmc(), copy=True)
    >>> round(float(scx.get.matrix(adata).loc["CD79A", "CD79B"]), 1)
    0.7
    """
    require("value", value, get_args(Value))
    network = StoredNetwork(readable(adata, gene_symbols), key, group)
    if value == "pvalue":
        values = look_up(pvalues, network["z"])
    elif value == "padj":
        values = network.padj(network["z"], network.rows[:, None], np.arange(len(network.genes)))
    else:
        values = np.array(network[value])
    if value == "se":
        values[network.undefined[network.rows]] = values[:, network.undefined] = np.nan
    return pd.DataFrame(
        values, index=network.names[network.rows], columns=network.names, copy=False
    )
