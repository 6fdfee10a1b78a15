"""A network as a square table."""

from typing import Literal

import numpy as np
import pandas as pd
from anndata import AnnData

from .._anndata.names import require
from .._anndata.network import StoredNetwork
from ..stats._fdr import look_up, pvalues


def matrix(
    adata: AnnData,
    value: Literal["estimate", "z", "pvalue", "padj", "unshrunk", "se"] = "estimate",
    *,
    key: str = "coexpr",
) -> pd.DataFrame:
    """Return one value for every pair of tested genes.

    Parameters
    ----------
    adata
        An object that :func:`sc_coexpr.tl.coexpression` has run on.
    value
        ``"padj"`` is the Benjamini-Hochberg adjustment over all the pairs that were tested,
        whichever genes have been dropped since. ``"unshrunk"`` is the estimate before shrinkage,
        and ``"se"`` its standard error, after a call with ``se=True``.
    key
        The `key_added` of that call.

    Returns
    -------
    A square table in `var` order. Its diagonal is 1, or 0 for z and se. Genes flagged in
    ``var["coexpr_undefined"]`` have the unshrunk estimate 0, and the error NaN.

    Examples
    --------
    >>> import sc_coexpr as scx
    >>> adata = scx.tl.coexpression(scx.datasets.pbmc(), copy=True)
    >>> round(float(scx.get.matrix(adata).loc["CD79A", "CD79B"]), 1)
    0.7
    """
    require("value", value, ("estimate", "z", "pvalue", "padj", "unshrunk", "se"))
    network = StoredNetwork(adata, key)
    if value in ("pvalue", "padj"):
        values = look_up(pvalues if value == "pvalue" else network.fdr.adjust, network["z"])
    else:
        values = np.array(network[value])
    if value == "se":
        values[network.undefined] = values[:, network.undefined] = np.nan
    return pd.DataFrame(values, index=network.names, columns=network.names, copy=False)
