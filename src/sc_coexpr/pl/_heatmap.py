"""Clustered heatmaps of networks."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from anndata import AnnData

from .._anndata.lazy import readable
from .._anndata.names import require_integer
from .._anndata.read.groups import title_of
from .._anndata.store.stored import StoredNetwork, stored_groups
from .._runtime.types import Array
from ..stats._estimators import ESTIMATORS
from ._figure import panels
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
    ax: "Axes | None" = None,
    show: bool | None = None,
) -> "Axes":
    """Draw the estimates, with genes clustered by average linkage, and bars for any modules.

    Pairs whose estimate is undefined are grey. Genes are named as long as the names are legible.

    Parameters
    ----------
    adata
        An object that :func:`sc_coexpr.tl.coexpression` has run on.
    key, group
        The network, as in :func:`sc_coexpr.get.edges`.
    genes
        The genes to draw.
    gene_symbols
        A column of `var` by which genes are named and labelled, in place of `var_names`.
    n_genes
        Without `genes`, draw this many: those whose best edge has the strongest evidence, taken
        from each module in turn. None draws all that were tested.
    modules
        The `key_added` of :func:`sc_coexpr.tl.gene_modules`. By default ``"module"``, if those
        modules were found in this network.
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
    adata = readable(adata, gene_symbols)
    network = StoredNetwork(adata, key, group)
    network.require("A heatmap", correlations=False)
    found = Modules(adata, network, modules)
    rows = (
        _strongest(_evidence(network), found.codes, n_genes)
        if genes is None
        else network.locate(genes)
    )
    order = _cluster_order(network["estimate"][np.ix_(rows, rows)])
    # Genes in no module go last.
    rows = rows[order][np.argsort(found.codes[rows[order]].astype(np.uint32), kind="stable")]
    side = _side(len(rows))
    with panels(ax, show, size=(side + 1, side)) as (ax,):
        label = "Change in correlation" if network.is_differential else _scale_label(network)
        _draw(ax, _values(network, "estimate", rows), network.names[rows])
        _colour_bar([ax], label)
        if (found.codes[rows] >= 0).any():
            _module_bars(ax, found, rows)
        title = f"{len(rows):,} of {len(network.names):,} tested genes"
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
    ax: "Sequence[Axes] | None" = None,
    show: bool | None = None,
) -> "list[Axes]":
    """Draw the networks of two or more groups side by side, with their genes in one order.

    Parameters
    ----------
    adata
        An object that :func:`sc_coexpr.tl.coexpression` has run on with `groupby`.
    groups
        By default, all of them; or for a differential network, its two conditions.
    key, genes, gene_symbols, n_genes, ax, show
        As in :func:`heatmap`, among the genes that every group tested, with one Axes a group.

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
    adata = readable(adata, gene_symbols)
    groups = (stored_groups(adata, key) or None) if groups is None else groups
    if groups is None and (network := StoredNetwork(adata, key)).is_differential:
        sides = [(network, f"corr_{s}", network.params[s]) for s in ("reference", "group")]
    elif groups is None or isinstance(groups, str) or len(groups) < 2:
        raise ValueError("groups must list at least two groups of a network that is by group.")
    else:
        networks = [StoredNetwork(adata, key, group) for group in groups]
        sides = [(each, "estimate", title_of(each.label)) for each in networks]
    first = sides[0][0]
    first.require("A heatmap", correlations=False)
    if genes is None:
        evidence = pd.concat(
            [pd.Series(_evidence(n), n.names) for n, *_ in sides], axis=1, join="inner"
        )
        names = evidence.index[
            _strongest(evidence.max(axis=1).to_numpy(), np.full(len(evidence), -1), n_genes)
        ]
    else:
        names = first.names[first.locate(genes)]
    matrices = [_values(network, name, network.locate(names)) for network, name, _ in sides]
    order = _cluster_order(np.nan_to_num(matrices).mean(axis=0))
    side = min(_side(len(names)), 6.5)
    with panels(ax, show, len(sides), size=(side + 0.5, side)) as axes:
        for panel, values, (_, _, title) in zip(axes, matrices, sides, strict=True):
            _draw(panel, values[np.ix_(order, order)], names[order])
            panel.set_title(title, parse_math=False)
        _colour_bar(axes, _scale_label(first))
    return axes


def _side(n_genes: int) -> float:
    return float(np.clip(2.5 + 0.1 * n_genes, 4.5, 9))


def _scale_label(network: StoredNetwork) -> str:
    return ESTIMATORS[network.params["method"]].label + ", shrunk" * network.is_shrunk


def _evidence(network: StoredNetwork) -> Array:
    """Return the largest absolute z of each gene, or −1 if it has no estimate."""
    z = network["z"]
    return np.where(
        network.missing, -1, np.maximum(z.max(axis=1, initial=0), -z.min(axis=1, initial=0))
    )


def _strongest(evidence: Array, modules: Array, n_genes: int | None) -> Array:
    if n_genes is not None:
        require_integer("n_genes", n_genes, 2)
    turn = pd.Series(evidence).groupby(modules).rank("first", ascending=False)
    return np.sort(np.lexsort((turn, modules < 0))[:n_genes])


def _values(network: StoredNetwork, name: str, rows: Array) -> Array:
    values, missing = network[name][np.ix_(rows, rows)], network.missing[rows]
    values[missing] = values[:, missing] = np.nan
    return values


def _cluster_order(correlation: Array) -> Array:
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
    size = min(0.8 * min(ax.bbox.size) * 72 / ax.figure.dpi / len(names), 10)
    shown = names.tolist() if size >= _SMALLEST_FONT else []
    ax.set_xticks(range(len(shown)), shown, rotation=90, fontsize=size, parse_math=False)
    ax.set_yticks(range(len(shown)), shown, fontsize=size, parse_math=False)
    ax.tick_params(length=0)
    ax.grid(visible=False)


def _colour_bar(axes: "list[Axes]", label: str) -> None:
    ticks = [-1, -0.5, 0, 0.5, 1]
    axes[0].figure.colorbar(axes[0].images[-1], ax=axes, shrink=0.5, ticks=ticks, label=label)


def _module_bars(ax: "Axes", modules: Modules, rows: Array) -> None:
    bars = ax.inset_axes((1.005, 0, 0.025, 1), ylim=ax.get_ylim(), xlim=(0, 1))
    bars.set_axis_off()
    codes, starts, sizes = np.unique(modules.codes[rows], return_index=True, return_counts=True)
    for code, start, size, colour in zip(
        codes, starts, sizes, modules.colours(rows[starts]), strict=True
    ):
        if code >= 0:
            bars.axhspan(start - 0.5, start + size - 0.5, color=colour, linewidth=0)
            if size >= len(rows) / 65:
                bars.text(1.3, start + (size - 1) / 2, modules.names[code], va="center", fontsize=8)
