"""A network's genes as a table, and the network as a graph."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from anndata import AnnData

from .._anndata.lazy import readable
from .._anndata.names import require_number
from .._anndata.read.groups import stack_groups
from .._anndata.store.stored import StoredNetwork
from .._anndata.store.stored_groups import StoredNetworks, degrees
from .._anndata.store.stored_modules import modules_for
from ..stats.modules.sets import spread_over
from ._edges import edge_table

if TYPE_CHECKING:
    import networkx as nx


def _gene_table(
    adata: AnnData, network: StoredNetwork, modules: str | None, max_padj: float
) -> pd.DataFrame:
    tested, share = np.zeros(adata.n_vars, bool), np.full(adata.n_vars, np.nan)
    degree, own = np.zeros(adata.n_vars, int), network.genes
    tested[own], share[own] = True, network.by_gene.get("biological_share", np.nan)
    degree[own] = degrees(network, max_padj)
    sets = modules_for(adata, modules, network)
    codes, strength = spread_over(sets, adata.n_vars)
    columns = {
        "gene": adata.var_names.array,
        "tested": tested,
        "biological_share": share,
        "degree": degree,
        "module": pd.Series(
            np.array([*(s.name for s in sets), np.nan], object)[codes], dtype=object
        ),
        "strength": strength,
    }
    return pd.DataFrame(columns)


def genes(
    adata: AnnData,
    *,
    key: str = "coexpr",
    group: Any = None,
    gene_symbols: str | None = None,
    modules: str | None = None,
    max_padj: float = 0.05,
) -> pd.DataFrame:
    """Return what a network and its modules say of each gene.

    Parameters
    ----------
    adata
        An object that :func:`sc_coexpr.tl.coexpression` has run on.
    key, group, gene_symbols, max_padj
        As in :func:`edges`.
    modules
        The `key_added` of :func:`sc_coexpr.tl.gene_modules`. By default ``"module"``, if those
        modules were found in this network.

    Returns
    -------
    A row for each gene of `var`, indexed by its name: `gene`, `tested`, `biological_share` (of its
    variance, the share that is not counting noise), `degree` (its number of edges), `module` and
    `strength` (missing for a gene in none). The table of every group starts with `group`.

    Examples
    --------
    >>> import sc_coexpr as scx
    >>> adata = scx.tl.coexpression(scx.datasets.pbmc(), copy=True)
    >>> int(scx.get.genes(adata)["degree"].sum()) == 2 * len(scx.get.edges(adata))
    True
    """
    require_number("max_padj", max_padj, 0, 1)
    adata = readable(adata, gene_symbols)
    networks = StoredNetworks(adata, key, group)
    tables = {each.label: _gene_table(adata, each, modules, max_padj) for each in networks}
    table = stack_groups(tables, networks.groups)
    return table.set_axis(pd.Index(table["gene"]).rename(None))


def graph(
    adata: AnnData,
    *,
    key: str = "coexpr",
    group: Any = None,
    gene_symbols: str | None = None,
    modules: str | None = None,
    max_padj: float = 0.05,
) -> "nx.Graph[Any]":
    """Return a network as a networkx graph, which ``networkx.write_graphml`` saves for Cytoscape.

    Parameters
    ----------
    adata
        An object that :func:`sc_coexpr.tl.coexpression` has run on.
    key, group, gene_symbols, modules, max_padj
        As in :func:`genes`.

    Returns
    -------
    A node for each gene that has an edge, with the columns of :func:`genes` as attributes; `module`
    is ``""`` for a gene in none. Edges have the columns of :func:`edges`. In the graph of every
    group, a node is ``(group, gene)``, and nodes and edges have `group` too.

    Examples
    --------
    >>> import sc_coexpr as scx
    >>> adata = scx.tl.coexpression(scx.datasets.pbmc(), copy=True)
    >>> scx.get.graph(adata).has_edge("CD79A", "CD79B")
    True
    """
    import networkx as nx

    require_number("max_padj", max_padj, 0, 1)
    adata = readable(adata, gene_symbols)
    result: nx.Graph[Any] = nx.Graph()
    for network in (networks := StoredNetworks(adata, key, group)):
        nodes = _gene_table(adata, network, modules, max_padj).query("degree > 0")
        nodes = nodes.assign(module=nodes["module"].where(nodes["module"].notna(), ""))
        shared = {"group": networks.groups[network.label]} if networks.groups else {}
        node = {gene: (shared["group"], gene) if shared else gene for gene in nodes["gene"]}
        result.add_nodes_from(zip(node.values(), nodes.to_dict("records"), strict=True), **shared)
        pairs = edge_table(network, None, max_padj).to_dict("records")
        links = ((node[pair.pop("gene_1")], node[pair.pop("gene_2")], pair) for pair in pairs)
        result.add_edges_from(links, **shared)
    return result
