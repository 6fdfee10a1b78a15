"""A network as a list of pairs."""

from collections.abc import Iterable
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from .._anndata.lazy import readable
from .._anndata.names import require_number
from .._anndata.read.groups import stack_groups
from .._anndata.store.stored import StoredNetwork
from .._anndata.store.stored_groups import StoredNetworks, keep_tested
from .._runtime.types import Array
from ..stats.network.fdr import look_up, pvalues

_Z_95 = 1.959964


def _strongest_first(z: Array) -> Array:
    """Return the stable order of falling size. A plain sort of keys is ten times as fast."""
    if len(z) >> 32:
        return np.argsort(-np.abs(z), kind="stable")
    # The bits of a positive float32 rise with its value.
    keys = (~np.abs(z, dtype=np.float32).view(np.uint32)).astype(np.uint64) << 32
    keys |= np.arange(len(z), dtype=np.uint64)
    keys.sort()
    return keys.astype(np.uint32)


def edges(
    adata: AnnData,
    *,
    key: str = "coexpr",
    group: Any = None,
    gene_symbols: str | None = None,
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
    group
        The group, after a call with `groupby`: its label, or a tuple of one for each column. By
        default, every group.
    gene_symbols
        A column of `var` by which genes are named and listed, in place of `var_names`.
    genes
        Keep the pairs that have at least one of these genes, which then comes first, unless the
        other is a target. Genes that were not tested are passed over, unless all are such.
    max_padj
        The false discovery rate, over all the pairs that were tested. 1 or None keeps every pair,
        which needs a network with ``store="all"``.

    Returns
    -------
    One row a pair: `gene_1`, `gene_2`, `estimate`, `z`, `pvalue` and `padj`. A plain estimate is
    NaN where it is undefined, as ``var["coexpr_undefined"]`` flags. After ``shrink=True`` there is
    also `unshrunk`. After ``se=True`` there are `se`, and the 95% interval from `ci_low` to
    `ci_high`, both for the unshrunk estimate. A differential network adds `corr_reference` and
    `corr_group`, and each gene's mean count in each condition, from `mean_1_reference` to
    `mean_2_group`. The table of every group starts with `group`, and lists one after another.

    Examples
    --------
    >>> import sc_coexpr as scx
    >>> adata = scx.tl.coexpression(scx.datasets.pbmc(), copy=True)
    >>> "CD79B" in scx.get.edges(adata, genes="CD79A")["gene_2"].head().tolist()
    True
    """
    require_number("max_padj", level := 1 if max_padj is None else max_padj, 0, 1)
    adata = readable(adata, gene_symbols)
    networks = StoredNetworks(adata, key, group)
    names = None if genes is None else keep_tested(adata, genes, networks)
    tables = {network.label: edge_table(network, names, level) for network in networks}
    return stack_groups(tables, networks.groups)


def edge_table(network: StoredNetwork, genes: pd.Index | None, max_padj: float) -> pd.DataFrame:
    """Return one network's pairs, or those that have one of `genes`."""
    rows, second = network.edges(max_padj, None if genes is None else network.names.isin(genes))
    z = network.at("z", rows, second)
    order = _strongest_first(z)
    rows, second, z = rows[order], second[order], z[order]
    first = network.rows[rows]

    def column(name: str, missing: Array) -> Array:
        values = network.at(name, rows, second)
        if missing.any():
            values[missing[first] | missing[second]] = np.nan
        return values

    columns = {
        "gene_1": network.names.values.take(first),
        "gene_2": network.names.values.take(second),
        "estimate": column("estimate", network.missing),
        "z": z,
        "pvalue": look_up(pvalues, z),
        "padj": network.padj(z, first, second),
    }
    if network.is_differential:
        columns |= {
            name: column(name, network.by_gene[name.replace("corr", "mean")] == 0)
            for name in network.extras
        }
        # A gene that is nearly off in a condition has 0 stored for its correlations there.
        is_undefined = network.undefined[first] | network.undefined[second]
        for name in network.extras:
            columns[name] = np.where(is_undefined & (columns[name] == 0), np.nan, columns[name])
        for (number, gene), side in product(enumerate((first, second), 1), ("reference", "group")):
            columns[f"mean_{number}_{side}"] = network.by_gene[f"mean_{side}"][gene]
    else:
        columns |= {name: column(name, network.undefined) for name in network.extras}
    if "se" in columns:
        centre, reach = columns.get("unshrunk", columns["estimate"]), _Z_95 * columns["se"]
        # fmax and fmin pass over NaN, so an undefined estimate gets the whole range.
        columns["ci_low"] = np.fmax(centre - reach, -1)
        columns["ci_high"] = np.fmin(centre + reach, 1)
    return pd.DataFrame(columns, copy=False)
