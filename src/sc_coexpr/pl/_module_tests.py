"""The tables of the tests of modules, as modules by cell types."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from .._anndata.names import require, require_columns, require_integer, require_number
from .._anndata.read.groups import label_of, title_of
from ._figure import panels
from ._grid import FONT, grid, inches_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_CHANGES = {"activity": "change in activity (log2)", "coherence": "change in coherence"}
_CELL_INCHES = 0.21
_FADED = 0.25
"""The opacity of a value that is not significant."""
_LEAST_REACH = 0.1
"""Smaller changes are of no interest, so they never get a full colour."""


def differential_modules(
    table: pd.DataFrame,
    *,
    measure: str | None = None,
    n_modules: int = 25,
    max_padj: float = 0.05,
    ax: "Axes | Sequence[Axes] | None" = None,
    show: bool | None = None,
) -> "list[Axes]":
    """Show the change of each module in each cell type, and mark what is significant.

    A single comparison is drawn as points with one standard error on each side. Several are a
    coloured grid, in which what is not significant is faded. Modules that each cell type has of
    its own get a row each.

    Parameters
    ----------
    table
        The result of :func:`sc_coexpr.tl.differential_modules`, or some of its rows.
    measure
        ``"activity"`` or ``"coherence"``; by default, a panel for each.
    n_modules
        The most modules to show, those with the smallest p-values.
    max_padj
        The false discovery rate at which a change is marked.
    ax
        One Axes for each panel.
    show
        Whether to show the figure; by default, only a new one.

    Returns
    -------
    The Axes of each panel.

    Examples
    --------
    >>> import numpy as np
    >>> import sc_coexpr as scx
    >>> adata = scx.datasets.pbmc()
    >>> adata.obs["donor"], adata.obs["arm"] = np.arange(700) % 5, np.arange(700) % 2
    >>> sets = {"B cell": ["CD79A", "CD79B", "MS4A1"]}
    >>> table = scx.tl.differential_modules(
    ...     adata, "arm", modules=sets, reference=0, sample_key="donor"
    ... )
    >>> len(scx.pl.differential_modules(table, show=False))
    2
    """
    needed = ["module", "measure", "level", "change", "se", "pvalue", "padj"]
    require_columns(table, needed, "the table of scx.tl.differential_modules")
    measures = list(table["measure"].unique())
    if measure is not None:
        require("measure", measure, measures)
        measures, table = [measure], table[table["measure"] == measure]
    within = list(table.columns[: table.columns.get_loc("module")])
    if table.attrs.get("own_modules"):
        titles = zip(_titles(table, within), table["module"], strict=True)
        table, within = table.assign(module=[f"{group}: {name}" for group, name in titles]), []
    chart = _Chart(
        table, [*within, *["level"] * (table["level"].nunique() > 1)], n_modules, max_padj
    )
    with panels(ax, show, len(measures), size=chart.size(len(measures))) as axes:
        for own, name in zip(axes, measures, strict=True):
            rows = chart.rows[chart.rows["measure"] == name]
            chart.draw(own, rows, "change", _CHANGES[name], named=own is axes[0] or ax is not None)
    return axes


def module_preservation(
    table: pd.DataFrame,
    *,
    n_modules: int = 25,
    max_padj: float = 0.05,
    ax: "Axes | None" = None,
    show: bool | None = None,
) -> "Axes":
    """Show each module's coherence in each group, and mark where it is preserved.

    Parameters
    ----------
    table
        The result of :func:`sc_coexpr.tl.module_preservation`, or some of its rows.
    n_modules, max_padj, ax, show
        As in :func:`differential_modules`.

    Returns
    -------
    The Axes.

    Examples
    --------
    >>> import sc_coexpr as scx
    >>> sets = {"B cell": ["CD79A", "CD79B", "MS4A1"]}
    >>> table = scx.tl.module_preservation(scx.datasets.pbmc(), sets, rng=0)
    >>> ax = scx.pl.module_preservation(table, show=False)
    """
    needed = ["module", "coherence", "pvalue", "padj"]
    require_columns(table, needed, "the table of scx.tl.module_preservation")
    chart = _Chart(table, ["group"] * ("group" in table), n_modules, max_padj)
    with panels(ax, show, size=chart.size(1)) as [own]:
        chart.draw(own, chart.rows, "coherence", "coherence (mean correlation)", named=True)
    return own


def _titles(table: pd.DataFrame, columns: list[str]) -> list[str]:
    return [", ".join(title_of(label_of(v)) for v in own) for own in table[columns].to_numpy()]


class _Chart:
    """The `rows` of a table that are drawn, each with its place `x` and `y`."""

    def __init__(
        self, table: pd.DataFrame, across: list[str], n_modules: int, max_padj: float
    ) -> None:
        require_integer("n_modules", n_modules, 1)
        require_number("max_padj", max_padj, 0, 1)
        least = table.groupby("module", sort=False, observed=True)["pvalue"].min().fillna(2)
        modules = least.index[least.rank(method="first") <= n_modules]
        rows, self._level = table[table["module"].isin(modules)], f"padj ≤ {max_padj:g}"
        x, columns = pd.factorize(pd.Index(_titles(rows, across)))
        self.rows = rows.assign(
            x=x, y=modules.get_indexer(rows["module"]), passes=rows["padj"] <= max_padj
        )
        self._columns, self._names = list(columns), [str(name) for name in modules]

    def size(self, n_panels: int) -> tuple[float, float]:
        """Return the size of a panel, with its share of the room for the names."""
        width = (
            max(_CELL_INCHES * len(self._columns) + 1.3, 2.6) + inches_of(self._names) / n_panels
        )
        return width, _CELL_INCHES * max(len(self._names), 6) + inches_of(self._columns) + 0.9

    def draw(self, ax: "Axes", rows: pd.DataFrame, value: str, label: str, *, named: bool) -> None:
        """Draw one column of some `rows`. Undefined values are left blank."""
        rows = rows[rows[value].notna()]
        (self._points if len(self._columns) == 1 else self._cells)(ax, rows, value, label)
        ax.tick_params(labelleft=named)

    def _points(self, ax: "Axes", rows: pd.DataFrame, value: str, label: str) -> None:
        ax.axvline(0, color="0.7", linewidth=0.8)
        for passes, own in rows.groupby("passes"):
            colour = "C3" if passes else "0.6"
            ax.errorbar(own[value], own["y"], xerr=own.get("se"), fmt="o", ms=4, color=colour)
        ax.set_yticks(range(len(self._names)), self._names, fontsize=FONT, parse_math=False)
        ax.set(xlabel=label, ylim=(len(self._names) - 0.4, -0.6))
        ax.set_title(f"red: {self._level}", fontsize=FONT)

    def _cells(self, ax: "Axes", rows: pd.DataFrame, value: str, label: str) -> None:
        values = np.full((len(self._names), len(self._columns)), np.nan)
        opacity, found = np.full(values.shape, _FADED), rows[rows["passes"]]
        values[rows["y"], rows["x"]], opacity[found["y"], found["x"]] = rows[value], 1
        # The scale is that of the findings, so that a noisy value cannot take it over.
        reach = np.quantile((found if len(found) else rows)[value].abs().tolist() or [1], 0.95)
        reach = max(reach, _LEAST_REACH)
        colouring: dict[str, Any] = {
            "cmap": "RdBu_r",
            "vmin": -reach,
            "vmax": reach,
            "alpha": opacity,
        }
        with grid(ax, False, values, self._names, self._columns, label, **colouring):
            ax.plot(found["x"], found["y"], "o", ms=4, color="black", mec="white", mew=0.5)
            ax.set_title(f"dot: {self._level}", fontsize=FONT)
