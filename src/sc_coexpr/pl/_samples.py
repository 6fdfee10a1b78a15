"""A module's or a pair's value in each sample."""

from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd
from anndata import AnnData

from .._anndata.names import require
from ._figure import panels

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_LEVELS = 6
"""A numeric column with more values is drawn on a scale."""


def sample_coexpression(
    samples: AnnData,
    name: str,
    *,
    groupby: str | None = None,
    measure: Literal["coherence", "activity"] = "coherence",
    ax: "Axes | None" = None,
    show: bool | None = None,
) -> "Axes":
    """Show a module's or a pair's value by donor and condition, with a donor's samples joined.

    Parameters
    ----------
    samples
        The result of :func:`sc_coexpr.tl.sample_coexpression`.
    name
        The module or pair, as in ``samples.var_names``.
    groupby
        The column of ``samples.obs`` along the x axis: a condition, a genotype or a trait. By
        default it is that call's `groupby`, or else the donor.
    measure
        The coherence, with one standard error on each side; or for a module, its activity.
    ax
        The Axes to draw on.
    show
        Whether to show the figure; by default, only a new one.

    Returns
    -------
    The Axes.

    Examples
    --------
    >>> import numpy as np
    >>> import sc_coexpr as scx
    >>> adata = scx.datasets.pbmc()
    >>> adata.obs["donor"], adata.obs["arm"] = np.arange(700) % 5, np.arange(700) % 2
    >>> sets = {"B cell": ["CD79A", "CD79B", "MS4A1"]}
    >>> samples = scx.tl.sample_coexpression(adata, "donor", modules=sets, groupby="arm")
    >>> ax = scx.pl.sample_coexpression(samples, "B cell", show=False)
    """
    if not isinstance(samples, AnnData) or "sample_coexpression" not in samples.uns:
        raise ValueError("Expected the AnnData that scx.tl.sample_coexpression returns.")
    params, is_module = samples.uns["sample_coexpression"], "activity" in samples.layers
    groupby = [*params["groupby"], params["sample_key"]][0] if groupby is None else groupby
    require("module" if is_module else "pair", name, samples.var_names)
    require("measure", measure, ["coherence", *["activity"] * is_module])
    require("obs column", groupby, samples.obs.columns)
    own = samples[samples.obs[groupby].notna().to_numpy(), name]
    column, donors = own.obs[groupby], pd.factorize(own.obs[params["sample_key"]])[0]
    y = np.ravel(own.layers["activity"] if measure == "activity" else own.X)
    is_scale = pd.api.types.is_numeric_dtype(column) and column.nunique() > _MOST_LEVELS
    codes, levels = pd.factorize(column, sort=True)
    # A donor keeps its place within each condition, so that its lines stay parallel.
    shift = 0.4 * ((donors + 0.5) / (donors.max(initial=0) + 1) - 0.5)
    x = column.to_numpy(float) if is_scale else codes + shift * (len(levels) < len(codes))
    is_crowded = not is_scale and len(levels) > 3
    with panels(ax, show, size=(min(3.2 + 0.2 * len(levels) * is_crowded, 12), 3.3)) as [axes]:
        for donor in np.flatnonzero(np.bincount(donors) > 1):
            joined = np.flatnonzero(donors == donor)
            joined = joined[np.argsort(x[joined])]
            axes.plot(x[joined], y[joined], color="0.6", linewidth=0.8, zorder=1)
        if measure == "coherence":
            axes.errorbar(x, y, np.ravel(own.layers["se"]), fmt="none", ecolor="0.8", zorder=0)
        colours = "C0" if is_scale or len(levels) > _MOST_LEVELS else [f"C{k}" for k in codes]
        axes.scatter(x, y, s=22, c=colours, zorder=2)
        if not is_scale:
            style: dict[str, Any] = {"rotation": 45, "ha": "right"} if is_crowded else {}
            axes.set_xticks(range(len(levels)), [str(level) for level in levels], **style)
            axes.set_xlim(-0.5, len(levels) - 0.5)
        label = "activity (log2)" if measure == "activity" else measure
        axes.set(xlabel=groupby, ylabel=label if is_module else "correlation")
        axes.set_title(name, fontsize="medium" if len(name) < 28 else "x-small")
    return axes
