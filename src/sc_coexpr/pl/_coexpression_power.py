"""The plot of a planned study's power to find co-expression."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal

import numpy as np
import pandas as pd

from .._anndata.names import listing, require, require_columns
from ..stats.simulate.power import Study
from ._figure import panels
from ._power import setting_axis

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_X_LABELS = {
    "n_samples": "Donors per condition",
    "n_cells": "Cells",
    "depth_factor": "Depth, relative to the pilot",
    "correlation": "True correlation",
}
_MOST_PANELS = 16
_USUAL_AIM = 0.8


def coexpression_power(
    table: pd.DataFrame,
    x: Literal["n_samples", "n_cells", "depth_factor", "correlation"] | None = None,
    *,
    ax: "Sequence[Axes] | None" = None,
    show: bool | None = None,
) -> "list[Axes]":
    """Draw the power of a planned study, with a line for each class of gene abundance.

    Each kind of finding, and each combination of the other settings, gets a panel. The dashed line
    is the usual aim of 0.8.

    Parameters
    ----------
    table
        From :func:`sc_coexpr.tl.coexpression_power`.
    x
        The setting on the horizontal axis; by default, the one with the most values.
    ax, show
        As in :func:`sc_coexpr.pl.heatmap`, with one Axes for each panel.

    Returns
    -------
    The Axes.

    Examples
    --------
    >>> import sc_coexpr as scx
    >>> table = scx.tl.coexpression_power(
    ...     scx.datasets.pbmc(), n_cells=[100, 300, 1000], depth_factor=[1, 2], rng=0
    ... )
    >>> len(scx.pl.coexpression_power(table, show=False))
    2
    """
    from matplotlib import colormaps

    columns = "n_cells", "depth_factor", "correlation", "finding", "abundance", "power"
    require_columns(table, columns, "the table from coexpression_power")
    possible = [name for name in _X_LABELS if name in table and table[name].notna().all()]
    richest = max(possible, key=lambda name: table[name].nunique())
    along_x = x or richest
    require("x", along_x, possible)
    others = [
        name
        for name in ("group", *Study._fields)
        if name in table and name != along_x and table[name].nunique(dropna=False) > 1
    ]
    facets = list(table.groupby(["finding", *others], sort=False, observed=True, dropna=False))
    if len(facets) > _MOST_PANELS:
        raise ValueError(
            f"The table has {len(facets)} combinations of {listing(['finding', *others])}, and at "
            f"most {_MOST_PANELS} can be drawn. Select some with table.query."
        )
    findings = table["finding"].unique().tolist()
    facets.sort(key=lambda facet: findings.index(facet[0][0]))
    classes = table["abundance"].drop_duplicates().sort_values().tolist()
    colours = colormaps["viridis_r"](np.linspace(0.12, 1, len(classes)))
    across = len(facets) // len(findings) if len(facets) > 3 else len(facets)
    with panels(ax, show, len(facets), columns=min(across, 4), size=(3.7, 3.2)) as axes:
        for panel, ((finding, *values), rows) in zip(axes, facets, strict=True):
            for name, colour in zip(classes, colours, strict=True):
                own = rows[rows["abundance"] == name].sort_values(along_x)
                panel.plot(own[along_x], own["power"], "o-", markersize=4, color=colour, label=name)
            by_donor = along_x == "n_cells" and finding != "edge"
            setting_axis(panel, rows[along_x], _X_LABELS[along_x] + " per sample" * by_donor)
            panel.axhline(_USUAL_AIM, color="0.3", linewidth=0.8, linestyle="--")
            panel.set(ylim=(-0.03, 1.03), ylabel=f"Chance to find the {finding}")
            title = [
                f"{value}" if name == "group" else f"{name} = {value:g}"
                for name, value in zip(others, values, strict=True)
                if name == "group" or pd.notna(value)
            ]
            panel.set_title("\n".join(title), fontsize="medium", parse_math=False)
        axes[min(across, 4) - 1].legend(
            title="Counts a cell\nin the pilot",
            reverse=True,
            frameon=False,
            fontsize="small",
            title_fontsize="small",
            loc="upper left",
            bbox_to_anchor=(1, 1),
        )
    return axes
