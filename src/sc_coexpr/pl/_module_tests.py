"""The tables of the tests of modules, as modules by cell types."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from .._anndata.names import require, require_columns, require_integer, require_number
from .._anndata.read.groups import label_of, title_of
from ._figure import panels

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_CHANGES = {"activity": "change in activity (log2)", "coherence": "change in coherence"}
_INCHES_A_LETTER, _INCHES_A_ROW, _INCHES_A_COLUMN = 0.075, 0.22, 0.36
_MOST_LETTERS = 45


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

    A single comparison is drawn as points with one standard error on each side. Several are a grid
    of dots, coloured by the change.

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
    grid = _Grid(table, [*within, *["level"] * (table["level"].nunique() > 1)], n_modules, max_padj)
    with panels(ax, show, len(measures), size=grid.size(len(measures))) as axes:
        for own, name in zip(axes, measures, strict=True):
            rows = grid.rows[grid.rows["measure"] == name]
            grid.draw(own, rows, "change", _CHANGES[name], named=own is axes[0] or ax is not None)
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
    grid = _Grid(table, ["group"] * ("group" in table), n_modules, max_padj)
    with panels(ax, show, size=grid.size(1)) as [own]:
        grid.draw(own, grid.rows, "coherence", "coherence (mean correlation)", named=True)
    return own


class _Grid:
    """The `rows` of a table that are drawn, each with its place `x` and `y`."""

    def __init__(
        self, table: pd.DataFrame, across: list[str], n_modules: int, max_padj: float
    ) -> None:
        require_integer("n_modules", n_modules, 1)
        require_number("max_padj", max_padj, 0, 1)
        least = table.groupby("module", sort=False, observed=True)["pvalue"].min().fillna(2)
        self._modules = least.index[least.rank(method="first") <= n_modules]
        rows, self._max_padj = table[table["module"].isin(self._modules)], max_padj
        titles = [", ".join(title_of(label_of(v)) for v in own) for own in rows[across].to_numpy()]
        x, self._columns = pd.factorize(pd.Index(titles))
        self.rows = rows.assign(x=x, y=self._modules.get_indexer(rows["module"]))
        self._names = [
            name if len(name) <= _MOST_LETTERS else name[: _MOST_LETTERS - 1] + "…"
            for name in map(str, self._modules)
        ]

    def size(self, n_panels: int) -> tuple[float, float]:
        """Return the size of a panel, with its share of the room for the names."""
        left, below = (_INCHES_A_LETTER * max(map(len, n)) for n in (self._names, self._columns))
        width = max(_INCHES_A_COLUMN * len(self._columns) + 1.4, 3.0) + left / n_panels
        return width, max(_INCHES_A_ROW * len(self._names), 1.5) + 0.7 * below + 1

    def draw(self, ax: "Axes", rows: pd.DataFrame, value: str, label: str, *, named: bool) -> None:
        """Draw one column of some `rows`. Undefined values are left blank."""
        rows = rows[rows[value].notna()]
        passes = (rows["padj"] <= self._max_padj).to_numpy()
        if len(self._columns) == 1:
            ax.axvline(0, color="0.7", linewidth=0.8)
            for own, colour in ((rows[~passes], "0.6"), (rows[passes], "C3")):
                ax.errorbar(own[value], own["y"], xerr=own.get("se"), fmt="o", ms=4, color=colour)
            ax.set(xlabel=label, title=f"red: padj ≤ {self._max_padj:g}")
        else:
            # A noisy change must not take over the scale from those that are known.
            sizes = rows[value].abs().to_numpy()
            reach = max(sizes[passes].max(initial=0), np.quantile([0, *sizes], 0.9), 0.05)
            dots = ax.scatter(
                rows["x"],
                rows["y"],
                s=np.where(passes, 130, 30),
                c=rows[value],
                cmap="RdBu_r",
                vmin=-reach,
                vmax=reach,
                edgecolors=np.where(passes, "black", "lightgrey").tolist(),
                linewidths=0.8,
            )
            ax.figure.colorbar(dots, ax=ax, label=label, shrink=min(12 / len(self._names), 1))
            ax.set_xticks(range(len(self._columns)), self._columns, rotation=45, ha="right")
            ax.set(xlim=(-0.6, len(self._columns) - 0.4), title=f"large: padj ≤ {self._max_padj:g}")
        ax.title.set_fontsize("medium")
        ax.set_yticks(range(len(self._names)), self._names, fontsize="small")
        ax.tick_params(labelleft=named)
        ax.set_ylim(len(self._names) - 0.4, -0.6)
