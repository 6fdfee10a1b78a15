"""A network as a list of pairs."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
from anndata import AnnData

from .._anndata.names import require_number
from .._anndata.network import StoredNetwork
from ..stats._fdr import look_up, pvalues
from ..stats._types import Array

_Z_95 = 1.959964


def edges(
    adata: AnnData,
    *,
    key: str = "coexpr",
    genes: str | Iterable[str] | None = None,
    max_padj: float | None = 0.05,
) -> pd.DataFrame:
    """Return the co-expressed pairs, strongest evidence first.

    Parameters
    ----------
    adata
        An object that :func:`sc_coexpr.tl.coexpression` has run on.
    key
        The `key_added` of that call.
    genes
        Keep the pairs that have at least one of these genes, which then comes first.
    max_padj
        The false discovery rate, over all the pairs that were tested. 1 or None keeps every pair.

    Returns
    -------
    One row a pair: `gene_1`, `gene_2`, `estimate`, `z`, `pvalue` and `padj`. The estimate is NaN
    where it is undefined, as ``var["coexpr_undefined"]`` flags. After ``shrink=True`` there is also
    `unshrunk`. After ``se=True`` there are `se`, and the 95% interval from `ci_low` to `ci_high`,
    both for the unshrunk estimate.

    Examples
    --------
    >>> import sc_coexpr as scx
    >>> adata = scx.tl.coexpression(scx.datasets.pbmc(), copy=True)
    >>> "CD79B" in scx.get.edges(adata, genes="CD79A")["gene_2"].head().tolist()
    True
    """
    require_number("max_padj", level := 1 if max_padj is None else max_padj, 0, 1)
    network = StoredNetwork(adata, key)
    size, z = len(network.names), network["z"]
    rows = np.arange(size) if genes is None else network.locate(genes)
    least = network.fdr.threshold(level)

    # A pair of two wanted genes is listed in the row of the earlier one.
    free = np.ones(size, bool)
    partners = [np.empty(0, np.intp)]
    for row in rows:
        free[row] = False
        partners.append(np.flatnonzero((np.abs(z[row]) >= least) & free))
    first, second = np.repeat(rows, [len(each) for each in partners[1:]]), np.concatenate(partners)

    z = z[first, second]
    order = np.argsort(-np.abs(z), kind="stable")

    def column(name: str, missing: Array) -> Array:
        values = network[name][first, second]
        values[missing[first] | missing[second]] = np.nan
        return values[order]

    z = z[order]
    columns = {
        "gene_1": network.names.array.take(first[order]),
        "gene_2": network.names.array.take(second[order]),
        "estimate": column("estimate", network.missing),
        "z": z,
        "pvalue": look_up(pvalues, z),
        "padj": look_up(network.fdr.adjust, z),
    }
    columns |= {name: column(name, network.undefined) for name in network.extras}
    if "se" in columns:
        centre, reach = columns.get("unshrunk", columns["estimate"]), _Z_95 * columns["se"]
        # fmax and fmin pass over NaN, so an undefined estimate gets the whole range.
        columns["ci_low"], columns["ci_high"] = (
            np.fmax(centre - reach, -1),
            np.fmin(centre + reach, 1),
        )
    return pd.DataFrame(columns, copy=False)
