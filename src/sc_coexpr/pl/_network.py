"""A small network, drawn as a graph."""

import textwrap
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from anndata import AnnData

from .._anndata.lazy import readable
from .._anndata.names import require_integer
from .._anndata.read.genes import known_names
from .._anndata.read.groups import title_of
from .._anndata.store.stored import StoredNetwork
from .._runtime.types import Array
from ..get import edges
from ._figure import panels
from ._modules import Modules

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_EDGES_A_GENE = 3
_MOST_NAMES = 60
_EDGE_COLOURS = "#c44e52", "#4c72b0"


def _apart(x: Array, y: Array) -> list[int]:
    """Choose points, earlier ones first, whose names do not overlap."""
    chosen: list[int] = []
    for k in range(len(x)):
        near = (np.abs(x[chosen] - x[k]) < np.ptp(x) / 13) & (
            np.abs(y[chosen] - y[k]) < np.ptp(y) / 45
        )
        if len(chosen) < _MOST_NAMES and not near.any():
            chosen.append(k)
    return chosen


def _kept(pairs: Array, centres: list[str]) -> Array:
    """Flag each gene's strongest few edges, and its strongest to any of the `centres`."""
    ends, to_centre = pd.Series(pairs.ravel()), np.isin(pairs[:, ::-1], centres).ravel()
    kept = ends.groupby([ends, to_centre]).cumcount() < np.where(to_centre, 1, _EDGES_A_GENE)
    return kept.to_numpy().reshape(-1, 2).any(axis=1)


def _legend(ax: "Axes", z: Array, genes: Array, modules: Modules, is_differential: bool) -> None:
    from matplotlib.lines import Line2D

    signs = ("rose", "fell") if is_differential else ("positive", "negative")
    handles = [
        Line2D([], [], color=colour, label=label)
        for colour, label, drawn in zip(_EDGE_COLOURS, signs, (z > 0, z < 0), strict=True)
        if drawn.any()
    ]
    codes, firsts = np.unique(modules.codes[genes], return_index=True)
    handles += [
        Line2D([], [], color=colour, marker="o", linestyle="", label=modules.names[code])
        for code, colour in zip(codes, modules.colours(genes[firsts]), strict=True)
        if code >= 0
    ]
    ax.legend(
        handles=handles, loc="center left", bbox_to_anchor=(1, 0.5), frameon=False, fontsize=8
    )


def network(
    adata: AnnData,
    gene: str | Iterable[str] | None = None,
    *,
    key: str = "coexpr",
    group: Any = None,
    gene_symbols: str | None = None,
    n_genes: int = 30,
    max_padj: float = 0.05,
    modules: str | None = None,
    ax: "Axes | None" = None,
    show: bool | None = None,
) -> "Axes":
    """Draw the hubs of a network, or one gene's neighbours.

    Each gene keeps its three strongest edges to the others that are drawn: red if positive, blue if
    negative, and wider for a larger estimate. Genes are coloured by module, and at most 60 named.

    Parameters
    ----------
    adata
        An object that :func:`sc_coexpr.tl.coexpression` has run on.
    gene
        Draw this gene, or these, and their strongest neighbours. By default, the genes with the
        most evidence over all their edges are drawn.
    n_genes
        How many genes.
    key, group, gene_symbols, max_padj
        As in :func:`sc_coexpr.get.edges`.
    modules, ax, show
        As in :func:`heatmap`.

    Returns
    -------
    The Axes.

    Examples
    --------
    >>> import sc_coexpr as scx
    >>> adata = scx.tl.coexpression(scx.datasets.pbmc(), copy=True)
    >>> scx.pl.network(adata, "CD79A", show=False).get_title()
    'Neighbours of CD79A'
    """
    import networkx as nx
    from matplotlib.collections import LineCollection
    from matplotlib.patheffects import withStroke

    require_integer("n_genes", n_genes, 2)
    adata = readable(adata, gene_symbols)
    stored = StoredNetwork(adata, key, group)
    centres = [] if gene is None else known_names(adata, gene).tolist()
    table = edges(adata, key=key, group=group, genes=centres or None, max_padj=max_padj)
    if table.empty:
        raise ValueError(f"There is no edge to draw at max_padj={max_padj}.")
    ends = pd.concat([table["gene_1"], table["gene_2"]], ignore_index=True)
    evidence = pd.Series(np.tile(table["z"].abs(), 2)).groupby(ends).sum()
    hubs = evidence.mask(evidence.index.isin(centres), np.inf).nlargest(n_genes).index
    table = edges(adata, key=key, group=group, genes=hubs, max_padj=max_padj)
    table = table[table["gene_1"].isin(hubs) & table["gene_2"].isin(hubs)]
    table = table[_kept(table[["gene_1", "gene_2"]].to_numpy(), centres)]

    graph = nx.from_pandas_edgelist(table, "gene_1", "gene_2")
    graph.add_nodes_from(hubs)
    # Parts that no edge joins would fly apart; a weak pull to one point keeps them in view.
    graph.add_edges_from((0, name, {"weight": 0.15}) for name in hubs)
    places = nx.spring_layout(
        graph, k=2 / np.sqrt(len(hubs)), seed=0, iterations=200 if len(hubs) < 200 else 50
    )
    found, side = Modules(adata, stored, modules), float(np.clip(np.sqrt(len(hubs)), 4.5, 9))
    with panels(ax, show, size=(side + 1.8, side)) as (ax,):
        lines = LineCollection(
            [(places[a], places[b]) for a, b in zip(table["gene_1"], table["gene_2"], strict=True)],
            colors=np.where(table["z"] > 0, *_EDGE_COLOURS).tolist(),
            linewidths=0.4 + 1.8 * table["estimate"].abs().fillna(0) * min(60 / len(hubs), 1),
            alpha=0.45,
        )
        ax.add_collection(lines)
        x, y = np.transpose([places[name] for name in hubs])
        genes = stored.names.get_indexer(hubs)
        colours = found.colours(genes)
        _legend(ax, table["z"].to_numpy(), genes, found, stored.is_differential)
        ax.scatter(
            x,
            y,
            min(3000 / len(hubs), 110) + 4,
            colours,
            edgecolors="0.3",
            linewidths=0.4,
            zorder=2,
        )
        for name in hubs[_apart(x, y) if len(hubs) > _MOST_NAMES else slice(None)]:
            ax.annotate(
                name,
                places[name],
                (0, 6),
                textcoords="offset points",
                ha="center",
                parse_math=False,
                fontsize=8,
                fontweight="bold" if name in centres else "normal",
                path_effects=[withStroke(linewidth=2, foreground="white")],
            )
        title = f"Neighbours of {textwrap.shorten(', '.join(centres), 40)}" if centres else "Hubs"
        if stored.is_differential:
            title += ": change from {reference} to {group}".format(**stored.params)
        ax.set_title(
            f"{title} in {title_of(stored.label)}" if stored.label else title, parse_math=False
        )
        ax.margins(0.07)
        ax.set_axis_off()
    return ax
