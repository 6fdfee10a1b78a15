"""A small network, drawn as a graph."""

import textwrap
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from anndata import AnnData

from .._anndata.lazy import readable
from .._anndata.names import require_integer, require_number
from .._anndata.read.groups import title_of
from .._anndata.store.stored import StoredNetwork
from .._anndata.store.stored_groups import graph_of, keep_tested
from .._anndata.store.stored_modules import modules_for
from .._runtime.types import Array
from .._runtime.workers import Workers
from ..get._edges import edge_table
from ..stats.modules.find import MIN_SIZE, RESOLUTION, find_modules
from ._figure import panels
from ._modules import Modules, colours

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_EDGES_A_GENE = 3
_MOST_NAMES = 60
_GENES, _HUBS_A_MODULE = 30, 5
_SIGNIFICANT = 0.05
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


def _legend(ax: "Axes", table: pd.DataFrame, modules: dict[int, str], is_change: bool) -> None:
    from matplotlib.lines import Line2D

    signs, z = ("rose", "fell") if is_change else ("positive", "negative"), table["z"]
    handles = [
        Line2D([], [], color=colour, label=label)
        for colour, label, drawn in zip(_EDGE_COLOURS, signs, (z > 0, z < 0), strict=True)
        if drawn.any()
    ]
    if (table["padj"] > _SIGNIFICANT).any():
        handles.append(Line2D([], [], color="0.5", linestyle=":", label="not significant"))
    handles += [
        Line2D([], [], color=colour, marker="o", linestyle="", label=name)
        for name, colour in zip(modules.values(), colours(modules), strict=True)
    ]
    ax.legend(
        handles=handles, loc="center left", bbox_to_anchor=(1, 0.5), frameon=False, fontsize=8
    )


def _best_connected(table: pd.DataFrame, centres: list[str], n_genes: int) -> pd.Index:
    """Return the `centres`, and the genes with the most evidence over all their edges."""
    ends = pd.concat([table["gene_1"], table["gene_2"]], ignore_index=True)
    evidence = pd.Series(np.tile(table["z"].abs(), 2)).groupby(ends).sum()
    return evidence.mask(evidence.index.isin(centres), np.inf).nlargest(n_genes).index


def _by_springs(table: pd.DataFrame, names: pd.Index) -> Array:
    import networkx as nx

    graph = nx.from_pandas_edgelist(table, "gene_1", "gene_2")
    graph.add_nodes_from(names)
    # Parts that no edge joins would fly apart; a weak pull to one point keeps them in view.
    graph.add_edges_from((0, name, {"weight": 0.15}) for name in names)
    places = nx.spring_layout(
        graph, k=2 / np.sqrt(len(names)), seed=0, iterations=200 if len(names) < 200 else 50
    )
    return np.array([complex(*places[name]) for name in names])


def _in_rings(codes: Array) -> tuple[Array, Array]:
    """Place each module's genes on a ring of radius 1, with the rings in staggered rows.

    Returns the places as complex numbers, and the direction of each from its ring's centre.
    """
    modules, own, sizes = np.unique(codes, return_inverse=True, return_counts=True)
    row, column = np.divmod(own, int(np.ceil(np.sqrt(len(modules)))))
    turn = pd.Series(own).groupby(own).cumcount().to_numpy() / sizes[own]
    outward = 1j * np.exp(-2j * np.pi * turn)
    return 4.8 * (column + row % 2 / 2) - 3.7j * row + outward, outward


def _draw_edges(ax: "Axes", table: pd.DataFrame, ends: Array, faint: Array, n_genes: int) -> None:
    from matplotlib.collections import LineCollection

    sure = (table["padj"] <= _SIGNIFICANT).to_numpy()
    size = table["estimate"].abs().fillna(0).clip(upper=1).to_numpy() * sure
    lines = LineCollection(
        list(np.stack([ends.real, ends.imag], axis=2)),
        colors=np.where(table["z"] > 0, *_EDGE_COLOURS).tolist(),
        linewidths=0.5 + 1.8 * size * min(60 / n_genes, 1),
        linestyles=np.where(sure, "-", ":").tolist(),
        alpha=np.where(faint, 0.15, 0.5) if len(table) else None,
    )
    ax.add_collection(lines)


def _name_genes(
    ax: "Axes", names: pd.Index, places: Array, outward: Array, centres: list[str]
) -> None:
    for name, place, way in zip(names, places, outward, strict=True):
        ax.annotate(
            name,
            (place.real, place.imag),
            (5 * way.real, 10 * way.imag),
            textcoords="offset points",
            ha="center" if abs(way.real) < 0.3 else "left" if way.real > 0 else "right",
            va="center",
            parse_math=False,
            # Beside a ring there is room for about nine letters.
            fontsize=8 if abs(way.real) < 0.3 else np.clip(72 / max(len(str(name)), 1), 4.5, 8),
            fontweight="bold" if name in centres else "normal",
            # An outline would turn the text into paths in SVG and PDF files.
            bbox={"facecolor": "white", "alpha": 0.6, "linewidth": 0, "pad": 0},
        )


def network(
    adata: AnnData,
    gene: str | Iterable[str] | None = None,
    *,
    key: str = "coexpr",
    group: Any = None,
    gene_symbols: str | None = None,
    n_genes: int | None = None,
    max_padj: float = 0.05,
    modules: str | None = None,
    ax: "Axes | None" = None,
    show: bool | None = None,
) -> "Axes":
    """Draw the hubs of every module, or one gene's neighbours.

    Each gene keeps its three strongest edges to the others that are drawn: red if positive, blue if
    negative, and wider for a larger estimate. Genes are coloured by module. With a `max_padj` over
    0.05, edges that are not significant at 0.05 are thin and dotted.

    Parameters
    ----------
    adata
        An object that :func:`sc_coexpr.tl.coexpression` has run on.
    gene
        Draw this gene, or these, and their strongest neighbours. Listed genes that were not tested
        are left out. By default, the hubs of every module are drawn; if none are stored, of those
        that :func:`sc_coexpr.tl.gene_modules` would find. A network that has no modules shows the
        genes with the most evidence over all their edges.
    n_genes
        How many genes. By default 30, or five for each module if that is more.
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
    require_number("max_padj", max_padj, 0, 1)
    if n_genes is not None:
        require_integer("n_genes", n_genes, 2)
    adata = readable(adata, gene_symbols)
    stored = StoredNetwork(adata, key, group)
    centres = [] if gene is None else keep_tested(adata, gene, [stored]).tolist()
    sets = modules_for(adata, modules, stored)
    shows_hubs = not centres and not stored.is_differential and "target" not in stored.by_gene
    if shows_hubs and modules is None and not sets:
        with Workers() as workers:
            sets = find_modules(graph_of(stored), RESOLUTION, MIN_SIZE, workers)
    found = Modules(adata, stored, sets)
    if shows_hubs := shows_hubs and bool((found.codes >= 0).any()):
        # More than eight names do not fit round a module's ring.
        usual = max(min(_GENES, 8 * len(sets)), _HUBS_A_MODULE * len(sets))
        genes = found.in_turn(n_genes or usual, np.zeros(len(found.codes)))
        names = stored.names[genes[found.codes[genes] >= 0]]
    else:
        table = edge_table(stored, pd.Index(centres) if centres else None, max_padj)
        names = _best_connected(table, centres, n_genes or _GENES)
    if (table := edge_table(stored, names, max_padj)).empty:
        raise ValueError(f"There is no edge to draw at max_padj={max_padj}.")
    table = table[table["gene_1"].isin(names) & table["gene_2"].isin(names)]
    table = table[_kept(table[["gene_1", "gene_2"]].to_numpy(), centres)]
    codes = found.codes[stored.names.get_indexer(names)]
    ends = np.column_stack([names.get_indexer(table[end]) for end in ("gene_1", "gene_2")])

    if shows_hubs:
        places, outward = _in_rings(codes)
        size = 2.6 + 0.42 * np.ptp(places.real), 1.4 + 0.42 * np.ptp(places.imag)
    else:
        places, outward = _by_springs(table, names), np.full(len(names), 1j)
        side = float(np.clip(np.sqrt(len(names)), 4.5, 9))
        size = side + 1.8, side
    crowded = len(names) > (10 * len(np.unique(codes)) if shows_hubs else _MOST_NAMES)
    named = _apart(places.real, places.imag) if crowded else slice(None)
    with panels(ax, show, size=(max(size[0], 4.5), max(size[1], 3))) as (ax,):
        between = (codes[ends[:, 0]] != codes[ends[:, 1]]) & shows_hubs
        _draw_edges(ax, table, places[ends], between, len(names))
        area = min(3000 / len(names), 110) + 4 if crowded or not shows_hubs else 80
        style: dict[str, Any] = {"edgecolors": "0.3", "linewidths": 0.4, "zorder": 2}
        ax.scatter(places.real, places.imag, area, colours(codes), **style)
        _name_genes(ax, names[named], places[named], outward[named], centres)
        drawn = {code: found.names[code] for code in np.unique(codes[codes >= 0])}
        _legend(ax, table, drawn, stored.is_differential)
        title = f"Neighbours of {textwrap.shorten(', '.join(centres), 40)}" if centres else "Hubs"
        if stored.is_differential:
            title += ": change from {reference} to {group}".format(**stored.params)
        ax.set_title(
            f"{title} in {title_of(stored.label)}" if stored.label else title, parse_math=False
        )
        if shows_hubs:
            ax.set(xlim=(places.real.min() - 1.6, places.real.max() + 1.6), aspect="equal")
            ax.set_ylim(places.imag.min() - 0.8, places.imag.max() + 0.8)
        else:
            ax.margins(0.07)
        ax.set_axis_off()
    return ax
