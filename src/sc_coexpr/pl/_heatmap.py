"""Clustered heatmaps of networks."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from anndata import AnnData

from .._anndata.lazy import readable
from .._anndata.names import require_integer, require_number
from .._anndata.read.groups import title_of
from .._anndata.store.stored import StoredNetwork
from .._anndata.store.stored_groups import StoredNetworks, keep_tested
from .._anndata.store.stored_modules import modules_for
from .._runtime.types import Array
from ..stats._estimators import ESTIMATORS
from ..stats.network.fdr import KEPT_FDR
from ._figure import panels, points_across
from ._modules import Modules

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_SMALLEST_FONT = 4.5


def heatmap(
    adata: AnnData,
    *,
    key: str = "coexpr",
    group: Any = None,
    genes: Iterable[str] | None = None,
    gene_symbols: str | None = None,
    n_genes: int | None = 60,
    modules: str | None = None,
    max_padj: float = 0.05,
    ax: "Axes | None" = None,
    show: bool | None = None,
) -> "Axes":
    """Draw the estimates, with genes clustered by average linkage, and bars for any modules.

    Pairs whose estimate is undefined are grey. Genes are named as long as the names are legible.
    In a differential network, a dot marks each significant change, and the others fade to white as
    their adjusted p-value nears 1.

    Parameters
    ----------
    adata
        An object that :func:`sc_coexpr.tl.coexpression` has run on.
    key, group
        The network, as in :func:`sc_coexpr.get.edges`.
    genes
        The genes to draw. Those that were not tested are left out, and the title counts them.
    gene_symbols
        A column of `var` by which genes are named and labelled, in place of `var_names`.
    n_genes
        Without `genes`, draw this many: the hubs of each module in turn, then those whose best
        edge has the strongest evidence. None draws all that were tested.
    modules
        The `key_added` of :func:`sc_coexpr.tl.gene_modules`. By default ``"module"``, if those
        modules were found in this network.
    max_padj
        The false discovery rate at which a differential network's changes are marked.
    ax
        Where to draw; by default, in a new figure.
    show
        Whether to call ``matplotlib.pyplot.show``. By default it is called for a new figure,
        unless there is no screen or notebook to show it on.

    Returns
    -------
    The Axes of the matrix.

    Examples
    --------
    >>> import sc_coexpr as scx
    >>> adata = scx.tl.coexpression(scx.datasets.pbmc(), copy=True)
    >>> scx.pl.heatmap(adata, n_genes=40, show=False).get_title()
    '40 of 765 tested genes'
    """
    _check(n_genes, max_padj)
    adata = readable(adata, gene_symbols)
    network = StoredNetwork(adata, key, group)
    network.require("A heatmap", correlations=False)
    found = Modules(adata, network, modules_for(adata, modules, network))
    if genes is None:
        rows, n_left_out = np.sort(found.in_turn(n_genes, _evidence(network))), 0
    else:
        genes = [genes] if isinstance(genes, str) else list(dict.fromkeys(genes))
        rows = network.locate(keep_tested(adata, genes, [network]))
        n_left_out = len(genes) - len(rows)
    title = f"{len(rows):,} of {len(network.names):,} tested genes"
    title += f"\n{n_left_out:,} more were listed, but not tested" * (n_left_out > 0)
    values, label = _values(network, "estimate", rows), _scale_label(network)
    if network.is_differential:
        values *= 1 - _padj(network, rows)
        label = "Change in correlation × (1 − padj)"
    order = cluster_order(np.nan_to_num(values))
    # Genes in no module go last.
    order = order[np.argsort(found.codes[rows[order]].astype(np.uint32), kind="stable")]
    rows, side = rows[order], _side(len(rows))
    with panels(ax, show, size=(side + 1, side)) as (ax,):
        _draw(ax, values[np.ix_(order, order)], network.names[rows])
        _colour_bar([ax], label)
        found.draw_bars(ax, rows)
        if network.is_differential:
            _mark_changes(ax, network, rows, max_padj)
        ax.set_title(
            f"{title_of(network.label)}: {title}" if network.label else title, parse_math=False
        )
    return ax


def compare_groups(
    adata: AnnData,
    groups: Sequence[Any] | None = None,
    *,
    key: str = "coexpr",
    genes: Iterable[str] | None = None,
    gene_symbols: str | None = None,
    n_genes: int | None = 40,
    max_padj: float = 0.05,
    ax: "Sequence[Axes] | None" = None,
    show: bool | None = None,
) -> "list[Axes]":
    """Draw the networks of two or more groups side by side, with their genes in one order.

    Parameters
    ----------
    adata
        An object that :func:`sc_coexpr.tl.coexpression` has run on with `groupby`.
    groups
        By default, all of them; or for a differential network, its two conditions, in which dots
        mark the significant changes. If that is by group, list the one group to draw.
    key, genes, gene_symbols, n_genes, max_padj, ax, show
        As in :func:`heatmap`, with one Axes a group. Genes that one did not test are grey there.

    Returns
    -------
    The Axes.

    Examples
    --------
    >>> import sc_coexpr as scx
    >>> adata = scx.datasets.pbmc()
    >>> adata = adata[adata.obs["cell_type"].isin(["Dendritic", "CD19+ B"])].copy()
    >>> scx.tl.coexpression(adata, groupby="cell_type")
    >>> len(scx.pl.compare_groups(adata, ["Dendritic", "CD19+ B"], show=False))
    2
    """
    _check(n_genes, max_padj)
    adata = readable(adata, gene_symbols)
    if groups is None:
        networks = list(StoredNetworks(adata, key))
    else:
        listed = [groups] if isinstance(groups, str) else groups
        networks = [StoredNetwork(adata, key, group) for group in listed]
    if is_change := len(networks) == 1 and networks[0].is_differential:
        sides = [(networks[0], f"corr_{s}", networks[0].params[s]) for s in ("reference", "group")]
    elif len(networks) < 2:
        raise ValueError("groups must list at least two groups of a network that is by group.")
    elif networks[0].is_differential:
        raise ValueError(f"Network {key!r} holds changes by group. List one of them in groups.")
    else:
        sides = [(each, "estimate", title_of(each.label)) for each in networks]
    networks[0].require("A heatmap", correlations=False)
    if genes is None:
        evidence = pd.concat([pd.Series(_evidence(n), n.names) for n in networks], axis=1)
        best = np.lexsort((-evidence.max(axis=1), -evidence.count(axis=1)))
        n_common = int(evidence.notna().all(axis=1).sum())
        names = evidence.index[np.sort(best[: n_genes or max(n_common, 2)])]
    else:
        names = keep_tested(adata, genes, networks)
    matrices = [_values(each, name, each.names.get_indexer(names)) for each, name, _ in sides]
    order = cluster_order(np.nan_to_num(matrices).mean(axis=0))
    side = min(_side(len(names)), 6.5)
    with panels(ax, show, len(sides), size=(side + 0.5, side)) as axes:
        for panel, values, (network, _, title) in zip(axes, matrices, sides, strict=True):
            _draw(panel, values[np.ix_(order, order)], names[order])
            panel.set_title(title, parse_math=False)
            if is_change:
                _mark_changes(panel, network, network.names.get_indexer(names[order]), max_padj)
        _colour_bar(axes, _scale_label(networks[0]))
    return axes


def _check(n_genes: int | None, max_padj: float) -> None:
    require_number("max_padj", max_padj, 0, 1)
    if n_genes is not None:
        require_integer("n_genes", n_genes, 2)


def _side(n_genes: int) -> float:
    return float(np.clip(2.5 + 0.1 * n_genes, 4.5, 9))


def _scale_label(network: StoredNetwork) -> str:
    return ESTIMATORS[network.params["method"]].label + ", shrunk" * network.is_shrunk


def _evidence(network: StoredNetwork) -> Array:
    """Return the largest absolute z among each gene's edges, or −1 if it has no estimate.

    Genes with no edge get under 1: more, the better they are measured. The largest z of such a gene
    is noise, and choosing by it would fill the plot with extreme estimates.
    """
    figures = network.by_gene
    if network.is_differential:
        quality = np.minimum(figures["mean_reference"], figures["mean_group"])
    else:
        quality = figures["biological_share"]
    evidence = pd.Series(quality).rank(pct=True).fillna(0).to_numpy(np.float64, copy=True)
    rows, columns = network.edges(KEPT_FDR)
    for ends in (rows, columns):
        np.maximum.at(evidence, ends, 1 + np.abs(network.at("z", rows, columns), dtype=np.float64))
    return np.where(network.missing, -1, evidence)


def _values(network: StoredNetwork, name: str, rows: Array) -> Array:
    """Return the values among some genes, with NaN for those without any, and for the row −1."""
    is_estimate, missing = name == "estimate", network.missing[rows] | (rows < 0)
    rows = np.maximum(rows, 0)
    values = network.estimates(rows, rows) if is_estimate else network[name][np.ix_(rows, rows)]
    values[missing] = values[:, missing] = np.nan
    return values


def _padj(network: StoredNetwork, rows: Array) -> Array:
    padj = network.padj(network["z"][np.ix_(rows, rows)], rows[:, None], rows)
    np.fill_diagonal(padj, 1)
    return padj


def _mark_changes(ax: "Axes", network: StoredNetwork, rows: Array, max_padj: float) -> None:
    y, x = np.nonzero((_padj(network, rows) <= max_padj) & ~np.eye(len(rows), dtype=bool))
    width = 0.25 * points_across(ax) / len(rows)
    colours = np.where(np.abs(np.asarray(ax.images[-1].get_array())[y, x]) > 0.6, "white", "black")
    ax.scatter(x, y, min(width, 5) ** 2, colours, linewidths=0, rasterized=len(x) > 5000)
    found = f"Dots: {len(x) // 2:,} significant changes" if len(x) else "No significant change"
    ax.set_xlabel(f"{found} at a false discovery rate of {max_padj:.3g}", fontsize=9)


def cluster_order(correlation: Array) -> Array:
    """Return the order of the leaves of average linkage, on similarities up to 2."""
    from scipy.cluster.hierarchy import leaves_list, linkage
    from scipy.spatial.distance import squareform

    if len(correlation) < 2:
        raise ValueError(f"A heatmap needs at least 2 tested genes, not {len(correlation)}.")
    distance = 2 - squareform(correlation, checks=False)
    # The optimal ordering of leaves takes cubic time.
    return leaves_list(linkage(distance, "average", optimal_ordering=len(correlation) <= 300))


def _draw(ax: "Axes", values: Array, names: pd.Index) -> None:
    from matplotlib import colormaps

    colours = colormaps["RdBu_r"].with_extremes(bad="0.8")
    # Many genes share a pixel, which must not turn grey for one that is undefined.
    crowded = len(values) > 300
    ax.imshow(
        values, cmap=colours, vmin=-1, vmax=1, interpolation_stage="rgba" if crowded else "data"
    )
    size = min(points_across(ax) / len(names), 10)
    shown = names.tolist() if size >= _SMALLEST_FONT else []
    ax.set_xticks(range(len(shown)), shown, rotation=90, fontsize=size, parse_math=False)
    ax.set_yticks(range(len(shown)), shown, fontsize=size, parse_math=False)
    ax.tick_params(length=0)
    ax.grid(visible=False)


def _colour_bar(axes: "list[Axes]", label: str) -> None:
    ticks = [-1, -0.5, 0, 0.5, 1]
    axes[0].figure.colorbar(axes[0].images[-1], ax=axes, shrink=0.5, ticks=ticks, label=label)
