"""Modules at a glance: their hubs, where they are expressed, and what they overlap."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from anndata import AnnData

from .. import get
from .._anndata.lazy import readable
from .._anndata.names import require_integer, require_number
from .._anndata.read.gene_sets import Modules, title_of_set
from .._anndata.read.groups import Columns, column_names, label_of, read_groups, title_of
from .._anndata.store.layout.modules import SCORES
from .._anndata.store.modules import scores_of
from .._anndata.store.slots import is_entry
from .._anndata.store.stored_modules import StoredModules
from ._grid import FONT, grid, inches_of, part_groups, row_titles
from ._heatmap import cluster_order

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_HUBS_IN_TITLE = 2
_MOST_EVIDENCE = 30
"""The colour scale of −log10 padj ends here, so that one huge overlap does not bleach the rest."""


def module_hubs(
    adata: AnnData,
    *,
    key: str = "module",
    group: Any = None,
    gene_symbols: str | None = None,
    n_genes: int = 8,
    ax: "Axes | None" = None,
    show: bool | None = None,
) -> "Axes":
    """Name each module's strongest genes in a row, shaded by their strength.

    Parameters
    ----------
    adata
        An object that :func:`sc_coexpr.tl.gene_modules` has run on.
    key, group, gene_symbols
        As in :func:`sc_coexpr.get.modules`.
    n_genes
        How many genes of each module.
    ax, show
        As in :func:`heatmap`.

    Returns
    -------
    The Axes.

    Examples
    --------
    >>> import sc_coexpr as scx
    >>> adata = scx.tl.coexpression(scx.datasets.pbmc(), copy=True)
    >>> scx.tl.gene_modules(adata)
    >>> scx.pl.module_hubs(adata, show=False).get_xlabel()
    'Rank in the module'
    """
    require_integer("n_genes", n_genes, 1)
    adata = readable(adata, gene_symbols)
    modules = StoredModules(adata, key, group)
    rows = row_titles(modules, adata.var_names, 0)
    n_genes = min(n_genes, max(len(each.genes) for each in modules.sets))
    strength, names = np.full((len(rows), n_genes), np.nan), {}
    for row, each in enumerate(modules.sets):
        rows[row] += f" ({len(each.genes):,} genes)"
        for rank, gene in enumerate(each.genes[:n_genes]):
            strength[row, rank], names[row, rank] = each.weights[rank], str(adata.var_names[gene])
    ranks = [str(rank + 1) for rank in range(n_genes)]
    # A few long names, such as ids, get a smaller font instead of widening every column.
    room = inches_of(sorted(names.values(), key=len)[: len(names) * 9 // 10 + 1]) + 0.1
    with grid(
        ax, show, strength, rows, ranks, "Strength", room, cmap="Blues", vmin=0, vmax=1
    ) as ax:
        for (row, rank), name in names.items():
            ax.text(
                rank,
                row,
                name,
                color="white" if strength[row, rank] > 0.6 else "black",
                fontsize=FONT * min((room - 0.05) / inches_of([f"{name} "]), 1),
                fontstyle="italic",
                ha="center",
                va="center_baseline",
                parse_math=False,
                in_layout=False,
            )
        part_groups(ax, modules)
        ax.set_xlabel("Rank in the module", fontsize=FONT)
    return ax


def module_scores(
    adata: AnnData,
    groupby: Columns = None,
    *,
    key: str = "module",
    group: Any = None,
    gene_symbols: str | None = None,
    ax: "Axes | None" = None,
    show: bool | None = None,
) -> "Axes":
    """Draw each module's mean score in each cell type, or in any other groups of cells.

    A frame marks the group that a module was found in. One that is far higher in another cell type
    may come from doublets or ambient RNA.

    Parameters
    ----------
    adata
        An object with modules, or with the scores of :func:`sc_coexpr.tl.score_modules`.
    groupby
        One or several columns of `obs`; by default, those of the modules' network.
    key, group, gene_symbols
        As in :func:`sc_coexpr.get.modules`.
    ax, show
        As in :func:`heatmap`.

    Returns
    -------
    The Axes.

    Examples
    --------
    >>> import sc_coexpr as scx
    >>> adata = scx.tl.coexpression(scx.datasets.pbmc(), copy=True)
    >>> scx.tl.gene_modules(adata)
    >>> len(scx.pl.module_scores(adata, "cell_type", show=False).get_xticks())
    10
    """
    from matplotlib.patches import Rectangle

    adata, modules = readable(adata, gene_symbols), None
    if is_entry(adata.uns.get(key), SCORES):
        table = get.module_scores(adata, key=key, group=group)
        scores, rows = table.to_numpy(), [_title(name) for name in table.columns]
    else:
        modules = StoredModules(adata, key, group)
        rows = row_titles(modules, adata.var_names, _HUBS_IN_TITLE)
        scores = np.hstack([scores_of(adata, modules, label) for label in modules.labels])
    names = column_names(adata, modules.groupby if modules and groupby is None else groupby)
    if not names or not rows:
        raise ValueError(
            "Pass groupby: the column of obs, such as the cell type, to average the scores by."
            if rows
            else f"There is no score to draw under {key!r}."
        )
    cells = read_groups(adata, names)
    means = np.column_stack([scores[own].mean(axis=0, dtype=np.float64) for own in cells.values()])
    # A rare cell type can lie ten standard deviations out, which would bleach the rest.
    reach = float(np.clip(np.abs(means).max(), 0.5, 2.5))
    columns, label = [title_of(each) for each in cells], "Mean score, in standard deviations"
    colouring: dict[str, Any] = {"cmap": "RdBu_r", "vmin": -reach, "vmax": reach}
    with grid(ax, show, means, rows, columns, label, 0.28, **colouring) as ax:
        for row, each in enumerate(modules.sets if modules and names == modules.groupby else []):
            if each.group in cells:
                corner = list(cells).index(each.group) - 0.5, row - 0.5
                ax.add_patch(Rectangle(corner, 1, 1, fill=False, linewidth=0.8))
        if modules:
            part_groups(ax, modules)
    return ax


def _title(name: Any) -> str:
    """Name a module, which may come as (group, module)."""
    return f"{title_of(label_of(name[0]))}: {name[1]}" if isinstance(name, tuple) else str(name)


def _titles(table: pd.DataFrame, group: str, name: str) -> list[str]:
    pairs = zip(table[group], table[name], strict=True) if group in table else table[name]
    return [_title(each) for each in pairs]


def module_overlap(
    adata: AnnData,
    sets: Modules | None = None,
    *,
    key: str = "module",
    group: Any = None,
    gene_symbols: str | None = None,
    max_padj: float = 0.05,
    n_sets: int = 30,
    ax: "Axes | None" = None,
    show: bool | None = None,
) -> "Axes":
    """Draw which modules of different cell types share genes, or which gene sets they overlap.

    A dot marks each significant overlap. Between groups, the modules are clustered, so that a
    programme of several cell types shows as a block.

    Parameters
    ----------
    adata
        An object that :func:`sc_coexpr.tl.gene_modules` has run on.
    sets, key, group, gene_symbols
        As in :func:`sc_coexpr.get.module_overlap`.
    max_padj
        The false discovery rate for the dots.
    n_sets
        With `sets` or `group`, how many to draw: each module's best in turn.
    ax, show
        As in :func:`heatmap`.

    Returns
    -------
    The Axes.

    Examples
    --------
    >>> import sc_coexpr as scx
    >>> adata = scx.tl.coexpression(scx.datasets.pbmc(), copy=True)
    >>> scx.tl.gene_modules(adata)
    >>> sets = {"B cell": ["CD79A", "CD79B", "MS4A1"], "NK cell": ["NKG7", "GNLY", "GZMB"]}
    >>> len(scx.pl.module_overlap(adata, sets, show=False).get_xticks())
    2
    """
    require_number("max_padj", max_padj, 0, 1)
    require_integer("n_sets", n_sets, 1)
    adata = readable(adata, gene_symbols)
    modules = StoredModules(adata, key, group)
    rows = np.array(row_titles(modules, adata.var_names, _HUBS_IN_TITLE), object)
    if (table := get.module_overlap(adata, sets, key=key, group=group)).empty:
        raise ValueError("There is no pair to draw: nothing else has a gene that was tested.")
    own = pd.Index([title_of_set(each) if modules.groups else each.name for each in modules.sets])
    table["row"] = own.get_indexer(_titles(table, "group", "module"))
    table["other"] = _titles(table, "other_group", "other")
    if between := sets is None and group is None:
        table["column"], table["value"] = own.get_indexer(table["other"]), table["jaccard"]
        table = pd.concat([table, table.rename(columns={"row": "column", "column": "row"})])
        columns, label, top = rows, "Shared genes (Jaccard index)", table["value"].max()
    else:
        turn, best = table.groupby("row").cumcount(), table["padj"] <= max_padj
        ranked = table.iloc[np.lexsort((turn, ~best))[: best.sum() or None]]
        columns = pd.Index(ranked["other"].unique()[:n_sets])
        table["column"] = columns.get_indexer(table["other"])
        table["value"] = -np.log10(table["padj"].clip(lower=1e-300))
        table = table[table["column"] >= 0]
        label, top = "−log10 padj", np.clip(table["value"].max(), 3, _MOST_EVIDENCE)
    values, dots = np.zeros((len(rows), len(columns))), np.zeros((len(rows), len(columns)), bool)
    places = table["row"].to_numpy(), table["column"].to_numpy()
    values[places], dots[places] = table["value"], table["padj"] <= max_padj
    if between:
        order = np.ix_(*[cluster_order(values)] * 2)
        values, dots, rows = values[order], dots[order], rows[order[0].ravel()]
        columns = own[order[0].ravel()]
        np.fill_diagonal(values, np.nan)
    with grid(
        ax, show, values, [*rows], [*columns], label, cmap="Reds", vmin=0, vmax=top or 1
    ) as ax:
        ax.set_facecolor("0.8")
        y, x = np.nonzero(dots)
        ax.scatter(x, y, 5, np.where(values[y, x] > 0.6 * top, "white", "black"), linewidths=0)
        if not between:
            part_groups(ax, modules)
    return ax
