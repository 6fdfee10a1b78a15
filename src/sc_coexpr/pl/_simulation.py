"""Plots of simulated cells and of estimators' results on them."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import ArrayLike

from .._anndata.lazy import readable
from .._anndata.names import require_columns, require_unique
from .._anndata.read.counts import read_counts
from .._anndata.read.depth import read_depth
from .._anndata.read.selection import MaskVar, allowed_genes
from .._runtime.types import Array
from .._runtime.workers import Workers
from ..get import matrix
from ..tl import coexpression
from ._figure import diagonal, dots, panels, plain_log_ticks

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_DOTS = 100_000


def estimate_vs_truth(
    pairs: pd.DataFrame, *, ax: "Sequence[Axes] | None" = None, show: bool | None = None
) -> "list[Axes]":
    """Draw each method's estimates against the truth, a panel for each method.

    Parameters
    ----------
    pairs
        The second table from :func:`sc_coexpr.tl.compare_estimators` with ``return_pairs=True``.
    ax, show
        As in :func:`sc_coexpr.pl.heatmap`, with one Axes for each method.

    Returns
    -------
    The Axes.

    Examples
    --------
    >>> import sc_coexpr as scx
    >>> adata = scx.datasets.pbmc()
    >>> scx.tl.coexpression(adata, n_top_genes=30)
    >>> scx.pp.fit_gamma_params(adata)
    >>> _, pairs = scx.tl.compare_estimators(adata, n_replicates=1, return_pairs=True)
    >>> len(scx.pl.estimate_vs_truth(pairs, show=False))
    10
    """
    source = "the second table from compare_estimators(..., return_pairs=True)"
    require_columns(pairs, ("method", "truth", "true_value", "estimate"), source)
    methods = pairs.groupby("method", sort=False, observed=True)
    low = min(pairs["true_value"].min(), pairs["estimate"].min())
    with panels(
        ax,
        show,
        len(methods),
        columns=3 if len(methods) in (5, 6, 9) else 5 if len(methods) == 10 else 4,
    ) as axes:
        for panel, (name, rows) in zip(axes, methods, strict=True):
            truth = rows["truth"].iloc[0]
            rows = rows[rows["truth"] == truth]
            error = (rows["estimate"] - rows["true_value"]).abs().mean()
            shown = rows.sample(min(len(rows), _MOST_DOTS), random_state=0)
            dots(panel, shown["true_value"], shown["estimate"])
            diagonal(panel, low, max(1, rows["estimate"].max()))
            panel.set(xlabel=truth, ylabel="Estimate")
            panel.set_title(f"{name}: MAE {error:.3f}", fontsize="medium", parse_math=False)
    return axes


def _cells(
    adata: AnnData, genes: pd.Index, layer: str | None, use_raw: bool, depth: str | ArrayLike | None
) -> AnnData:
    """Return the counts of `genes` in the cells that have a depth."""
    with Workers() as workers:
        counts = read_counts(adata, layer, workers, use_raw=use_raw)
        depths = read_depth(adata, depth, counts, workers).values
        kept, columns = np.flatnonzero(depths), adata.var_names.get_indexer_for(genes)
        cells = AnnData(counts.matrix.take(kept, columns, workers), var=pd.DataFrame(index=genes))
    cells.obs["depth"] = depths[kept]
    return cells


def _moments(cells: AnnData) -> tuple[Array, Array, Array]:
    """Return each gene's mean, variance and share of zeros."""
    genes, counts = cells.X.indices.astype(np.intp), cells.X.data.astype(np.float64)
    seen, mean, square = (
        np.bincount(genes, weights, cells.n_vars) / cells.n_obs
        for weights in (None, counts, counts**2)
    )
    return mean, square - mean**2, 1 - seen


def real_vs_simulated(
    real: AnnData,
    simulated: AnnData,
    *,
    layer: str | None = None,
    use_raw: bool = False,
    mask_var: MaskVar = None,
    gene_symbols: str | None = None,
    depth: str | ArrayLike | None = None,
    n_top_genes: int = 100,
    ax: "Sequence[Axes] | None" = None,
    show: bool | None = None,
) -> "list[Axes]":
    """Compare simulated cells with real ones: variance by mean, zeros, totals and correlations.

    Parameters
    ----------
    real, simulated
        The cells that were fitted, and those from :func:`sc_coexpr.tl.simulate_copula`. The genes
        that they share are compared.
    layer, use_raw, mask_var, gene_symbols, depth
        As in :func:`sc_coexpr.tl.coexpression`, for the real cells.
    n_top_genes
        The last panel shows CS-CORE's estimates among this many of the real cells' top genes.
    ax, show
        As in :func:`sc_coexpr.pl.heatmap`, with four Axes.

    Returns
    -------
    The four Axes.

    Examples
    --------
    >>> import sc_coexpr as scx
    >>> real = scx.pp.fit_gamma_params(scx.datasets.pbmc(), copy=True)
    >>> simulated = scx.tl.simulate_copula(real, correlation=None, rng=0)
    >>> len(scx.pl.real_vs_simulated(real, simulated, show=False))
    4
    """
    real, simulated = readable(real), readable(simulated)
    if "simulation" in real.uns and "simulation" not in simulated.uns:
        raise ValueError("The first object is the simulated one. Pass the real cells first.")
    allowed = allowed_genes(readable(real, gene_symbols), mask_var)
    genes = real.var_names[allowed & real.var_names.isin(simulated.var_names)]
    require_unique(genes)
    require_unique(simulated.var_names[simulated.var_names.isin(genes)])
    if len(genes) < 2:
        raise ValueError(f"The two objects share {len(genes)} genes, and at least 2 are needed.")
    data = {
        "real": _cells(real, genes, layer, use_raw, depth),
        "simulated": _cells(simulated, genes, None, False, None),
    }
    coexpression(data["real"], depth="depth", n_top_genes=n_top_genes)
    coexpression(
        data["simulated"],
        depth="depth",
        mask_var=data["real"].var["coexpr_tested"],
        n_top_genes=None,
    )
    moments = {name: _moments(cells) for name, cells in data.items()}
    totals = {name: np.maximum(cells.X @ np.ones(len(genes)), 1) for name, cells in data.items()}
    bins = np.geomspace(
        min(map(np.min, totals.values())), max(map(np.max, totals.values())) + 1, 30
    )

    with panels(ax, show, 4) as axes:
        spread, zeros, sums, correlations = axes
        for (name, (mean, variance, _)), colour in zip(moments.items(), ("C0", "C1"), strict=True):
            dots(spread, mean[variance > 0], variance[variance > 0], color=colour)
            shares = np.full(len(totals[name]), 1 / len(totals[name]))
            sums.hist(
                totals[name],
                bins.tolist(),
                weights=shares,
                histtype="step",
                color=colour,
            )
            spread.plot([], [], "o", color=colour, label=name)
        spread.set(
            xscale="log", yscale="log", xlabel="Mean count", ylabel="Variance", title="Genes"
        )
        sums.set(xscale="log", xlabel="Total over these genes", ylabel="Share", title="Cells")
        for axis in (spread.xaxis, spread.yaxis, sums.xaxis):
            plain_log_ticks(axis)
        spread.legend(frameon=False, fontsize="small", handletextpad=0.3)

        dots(zeros, moments["real"][2], moments["simulated"][2], color="0.2")
        diagonal(zeros, 0, 1)
        zeros.set(xlabel="Real", ylabel="Simulated", title="Share of zeros")
        after = matrix(data["simulated"])
        before = matrix(data["real"]).loc[after.index, after.index]
        upper = ~np.tri(len(after), dtype=bool)
        dots(correlations, before.to_numpy()[upper], after.to_numpy()[upper], color="0.2")
        diagonal(correlations, -1, 1)
        correlations.set(xlabel="Real", ylabel="Simulated", title="CS-CORE correlation")
    return axes
