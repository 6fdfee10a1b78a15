"""The clustered heatmap of a network."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np
from anndata import AnnData

from .._anndata.network import StoredNetwork
from ..stats._types import Array
from ._figure import panels

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_METHOD_NAMES = {"cscore": "CS-CORE correlation", "rank": "Latent rank correlation"}
_SMALLEST_FONT = 4.5


def heatmap(
    adata: AnnData,
    *,
    key: str = "coexpr",
    genes: Iterable[str] | None = None,
    n_genes: int | None = 60,
    ax: "Axes | None" = None,
    show: bool | None = None,
) -> "Axes":
    """Draw the estimates, with genes clustered by average linkage.

    Pairs whose estimate is undefined are grey. Genes are named as long as the names are legible.

    Parameters
    ----------
    adata
        An object that :func:`sc_coexpr.tl.coexpression` has run on.
    key
        The `key_added` of that call.
    genes
        The genes to draw.
    n_genes
        Without `genes`, draw this many: those whose best edge has the strongest evidence. None
        draws all that were tested.
    ax
        Where to draw; by default, in a new figure.
    show
        Whether to call :func:`matplotlib.pyplot.show`. By default it is called for a new figure,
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
    from matplotlib import colormaps

    network = StoredNetwork(adata, key)
    rows = _strongest(network, n_genes) if genes is None else network.locate(genes)
    if len(rows) < 2:
        raise ValueError(f"A heatmap needs at least 2 tested genes, and there are {len(rows)}.")
    estimate = network["estimate"]
    rows = rows[_cluster_order(estimate[np.ix_(rows, rows)])]
    values, undefined = estimate[np.ix_(rows, rows)], network.missing[rows]
    values[undefined] = values[:, undefined] = np.nan

    side = float(np.clip(2.5 + 0.1 * len(rows), 4.5, 9))
    with panels(ax, show, size=(side + 0.8, side)) as (ax,):
        colours = colormaps["RdBu_r"].with_extremes(bad="0.8")
        image = ax.imshow(values, cmap=colours, vmin=-1, vmax=1, interpolation_stage="data")
        bar = ax.figure.colorbar(image, ax=ax, shrink=0.5, ticks=[-1, -0.5, 0, 0.5, 1])
        bar.set_label(_METHOD_NAMES[network.method] + ", shrunk" * ("unshrunk" in network.extras))
        ax.set_title(f"{len(rows):,} of {len(network.names):,} tested genes")
        ax.grid(visible=False)
        _name_genes(ax, network.names[rows].tolist())
    return ax


def _strongest(network: StoredNetwork, n_genes: int | None) -> Array:
    if n_genes is not None and n_genes < 2:
        raise ValueError(f"n_genes must be at least 2, or None for all genes: {n_genes!r}")
    z = network["z"]
    best = np.maximum(z.max(axis=1, initial=0), -z.min(axis=1, initial=0))
    return np.sort(np.lexsort((-best, network.missing))[:n_genes])


def _cluster_order(correlation: Array) -> Array:
    from scipy.cluster.hierarchy import leaves_list, linkage
    from scipy.spatial.distance import squareform

    distance = 1 - squareform(correlation, checks=False)
    # The optimal ordering of leaves takes cubic time.
    return leaves_list(linkage(distance, "average", optimal_ordering=len(correlation) <= 300))


def _name_genes(ax: "Axes", names: list[str]) -> None:
    points = min(ax.bbox.size) * 72 / ax.figure.dpi
    size = min(0.85 * points / len(names), 10)
    if size < _SMALLEST_FONT:
        names = []
    ax.set_xticks(range(len(names)), names, rotation=90, fontsize=size, parse_math=False)
    ax.set_yticks(range(len(names)), names, fontsize=size, parse_math=False)
    ax.tick_params(length=0)
