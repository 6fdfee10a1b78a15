"""Plots of power studies and of injected effects."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import ArrayLike

from .._anndata.lazy import readable
from .._anndata.names import listing, require, require_columns
from .._anndata.read.genes import along_genes, gene_flags
from .._anndata.store.effects import read_effects, read_injected
from ..stats import voom_test
from ..stats.simulate.scoring import breaks_level
from ..tl._power import SETTINGS
from ._figure import diagonal, dots, panels

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_X_LABELS = {
    "n_per_group": "Samples per group",
    "n_cells": "Cells per sample",
    "effect_sd": "SD of the log2 effects",
    "keep": "Share of counts kept",
}
_MOST_ROWS = 8
_CROSS: dict[str, Any] = {"marker": "x", "s": 60, "color": "0.1", "linewidths": 1.2, "zorder": 3}


def power(
    table: pd.DataFrame,
    x: Literal["n_per_group", "n_cells", "effect_sd", "keep"] | None = None,
    *,
    fdr: float | None = None,
    ax: "Sequence[Axes] | None" = None,
    show: bool | None = None,
) -> "list[Axes]":
    """Draw each test's true positive rate and realised false discovery proportion.

    Lines are means over replicates, and bands two standard errors. Each combination of the other
    settings gets a row of two panels. A cross marks a setting in which a test breaks its level,
    by more than two standard errors: its true positive rate there is not valid power.

    Parameters
    ----------
    table
        From :func:`sc_coexpr.tl.de_power`.
    x
        The setting on the horizontal axis; by default, the first of the four that varies.
    fdr
        The level to draw; by default, the highest.
    ax, show
        As in :func:`sc_coexpr.pl.heatmap`, with two Axes for each row.

    Returns
    -------
    The Axes.

    Examples
    --------
    >>> import sc_coexpr as scx
    >>> table = scx.tl.de_power(
    ...     scx.datasets.pbmc(), n_per_group=[20, 80], null_fraction=0.9, effect_sd=2,
    ...     n_genes=300, n_replicates=3,
    ... )
    >>> len(scx.pl.power(table, show=False))
    2
    """
    settings = [
        name for name in SETTINGS if name != "n_cells" or name in getattr(table, "columns", ())
    ]
    require_columns(table, (*settings, "test", "tpr", "fdp"), "the table from de_power")
    level = table["fdr"].max() if fdr is None else fdr
    if level not in set(table["fdr"]):
        raise ValueError(f"No row has fdr={level}. Available: {listing(table['fdr'].unique())}.")
    table = table[table["fdr"] == level]
    varying = [name for name in settings if table[name].nunique() > 1]
    along_x = x or [*(name for name in _X_LABELS if name in varying), "n_per_group"][0]
    require("x", along_x, [name for name in _X_LABELS if name in settings])
    if not np.isfinite(table[along_x]).all():
        raise ValueError("To draw n_cells, give it as numbers: None has no place on the axis.")
    others = [name for name in varying if name != along_x]
    facets = list(table.groupby(others)) if others else [((), table)]
    if len(facets) > _MOST_ROWS:
        raise ValueError(
            f"The table has {len(facets)} combinations of {listing(others)}, and at most "
            f"{_MOST_ROWS} can be drawn. Select some with table.query."
        )
    is_broken = False
    with panels(ax, show, 2 * len(facets), columns=2, size=(4, 3)) as axes:
        for (values, rows), found, false in zip(facets, axes[::2], axes[1::2], strict=True):
            for panel, column in ((found, "tpr"), (false, "fdp")):
                _curves(panel, rows, along_x, column)
                is_broken |= _mark_broken(panel, rows, along_x, column, level)
                panel.set_title(
                    ", ".join(f"{n} = {v}" for n, v in zip(others, values, strict=True)),
                    fontsize="medium",
                )
            if rows["tpr"].isna().all():
                found.text(0.5, 0.5, "No true effects", ha="center", transform=found.transAxes)
            found.set(ylim=(0, 1), ylabel=f"True positive rate at FDR {level:g}")
            false.axhline(level, color="0.3", linewidth=0.8, linestyle="--")
            false.set(
                ylim=(0, max(false.get_ylim()[1], 2 * level)), ylabel="False discovery proportion"
            )
        if is_broken:
            axes[0].scatter([], [], label="breaks its FDR", **_CROSS)
        for text in axes[0].legend(frameon=False).get_texts():
            text.set_parse_math(False)
    return axes


def _curves(ax: "Axes", rows: pd.DataFrame, x: str, column: str) -> None:
    for name, results in rows.groupby("test", sort=False, observed=True):
        summary = results.groupby(x)[column].agg(["mean", "sem"])
        mean, error = summary["mean"], 2 * summary["sem"]
        (line,) = ax.plot(mean, "o-", markersize=4, label=name)
        ax.fill_between(
            mean.index, mean - error, mean + error, color=line.get_color(), alpha=0.15, lw=0
        )
    setting_axis(ax, rows[x], _X_LABELS[x])


def _mark_broken(ax: "Axes", rows: pd.DataFrame, x: str, column: str, level: float) -> bool:
    """Cross out the points of tests that break their level, and tell whether there are any."""
    points = [
        (own[x].iloc[0], own[column].mean())
        for _, own in rows.groupby(["test", x], observed=True)
        if breaks_level(own["fdp"].to_numpy(), level)
    ]
    if points:
        ax.scatter(*np.transpose(points), **_CROSS)
    return bool(points)


def setting_axis(ax: "Axes", values: pd.Series, label: str) -> None:
    """Give the horizontal axis a tick at each of a setting's values."""
    ticks = np.unique(values)
    ax.set(xscale="log" if ticks[0] > 0 else "linear", xlabel=label)
    ax.set_xticks(ticks, [f"{tick:.3g}" if tick < 100 else f"{tick:.0f}" for tick in ticks])
    ax.minorticks_off()
    if ticks[0] > 0:
        ax.set_xlim(ticks[0] / 1.15, ticks[-1] * 1.15)


def estimated_effects(
    adata: AnnData,
    estimates: ArrayLike | None = None,
    *,
    key: str = "de",
    gene_symbols: str | None = None,
    ax: "Axes | None" = None,
    show: bool | None = None,
) -> "Axes":
    """Draw estimated log2 fold changes against the injected ones.

    Parameters
    ----------
    adata
        An object that :func:`sc_coexpr.tl.inject_de_signal` has run on.
    estimates
        One for each gene; by default, voom's, which low counts draw toward 0.
    key
        The `key_added` of that call.
    gene_symbols
        A column of `var`, if `estimates` is a Series labelled by it.
    ax, show
        As in :func:`sc_coexpr.pl.heatmap`.

    Returns
    -------
    The Axes.

    Examples
    --------
    >>> import sc_coexpr as scx
    >>> adata = scx.tl.inject_de_signal(scx.datasets.pbmc(), rng=0, copy=True)
    >>> scx.pl.estimated_effects(adata, show=False).get_xlabel()
    'True log2 effect'
    """
    adata = readable(adata, gene_symbols)
    truth = read_effects(adata, key)
    if by_voom := estimates is None:
        counts, design = read_injected(adata, key)
        tested = gene_flags(adata.var) | (truth != 0)
        found = np.full(len(truth), np.nan)
        found[tested] = voom_test(counts if tested.all() else counts[:, tested], design)["log2fc"]
    else:
        found = along_genes(adata, estimates, "estimates").to_numpy(np.float64)
    both = np.concatenate([truth, found[np.isfinite(found)]])
    with panels(ax, show, size=(4, 3.9)) as (ax,):
        dots(ax, truth[truth == 0], found[truth == 0], color="0.5")
        dots(ax, truth[truth != 0], found[truth != 0], color="C0")
        diagonal(ax, both.min(), both.max())
        for label, colour in (("with an effect", "C0"), ("null", "0.5")):
            ax.plot([], [], "o", color=colour, label=label)
        ax.legend(loc="upper left", frameon=False, fontsize="small", handletextpad=0.3)
        if by_voom:
            flat = truth @ np.nan_to_num(found) < 0.7 * truth @ truth
            ax.set_title("Low counts draw voom toward 0" if flat else "voom", size="medium")
        ax.set(xlabel="True log2 effect", ylabel="Estimated log2 fold change")
    return ax
