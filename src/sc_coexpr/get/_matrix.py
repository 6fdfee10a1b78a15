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
    value: Literal["estimate", "z", "pvalue", "padj"] = "estimate",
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
        whichever genes have been dropped since.
    key
        The `key_added` of that call.

    Returns
    -------
    A square table in `var` order. Its diagonal is 1, or 0 for z. Genes flagged in
    ``var["coexpr_undefined"]`` have the estimate 0.

    Examples
    --------
    >>> import sc_coexpr as scx
    >>> adata = scx.tl.coexpression(scx.datasets.pbmc(), copy=True)
    >>> round(float(scx.get.matrix(adata).loc["CD79A", "CD79B"]), 1)
    0.7
    """
    require("value", value, ("estimate", "z", "pvalue", "padj"))
    network = StoredNetwork(adata, key)
    if value in ("estimate", "z"):
        values = np.array(network.estimate() if value == "estimate" else network.z())
    else:
        values = look_up(pvalues if value == "pvalue" else network.fdr.adjust, network.z())
    return pd.DataFrame(values, index=network.names, columns=network.names, copy=False)
