"""Estimators of co-expression, scored on simulated cells."""

import time
from collections.abc import Iterable, Mapping
from functools import cache, partial
from typing import Any, Literal, TypeAlias

import numpy as np
import pandas as pd
from anndata import AnnData

from .._anndata.names import named_methods, require, require_replicates
from .._anndata.read.correlation import Correlation
from .._anndata.read.selection import MaskVar
from .._anndata.store.simulated import new_cells, require_room_for_cells
from .._runtime.memory import require_memory
from .._runtime.random import Seed, Streams
from .._runtime.types import Array, Flavor, Matrix
from .._runtime.workers import Workers
from ..stats.simulate.draws import Population, draw
from ..stats.simulate.scoring import score_pairs
from ._estimators import BUILT_IN, Entry, Method, as_matrix, default_methods
from ._simulate import Simulator

Methods: TypeAlias = Iterable[str | Method] | Mapping[str, str | Method]


def _resolve(
    methods: Methods | None, truth: str | None, flavor: Flavor, n_jobs: int | None
) -> dict[str, tuple[Entry, list[str]]]:
    """Return each method, and the truths that it is scored against."""
    entries = {}
    for name, method in named_methods(
        default_methods(flavor) if methods is None else methods
    ).items():
        if isinstance(method, str):
            require("method", method, BUILT_IN)
            entry = BUILT_IN[method]
            entry = entry._replace(function=partial(entry.function, flavor=flavor, n_jobs=n_jobs))
        else:
            entry = Entry(method, "true_coexpr")
        entries[name] = entry._replace(truth=truth or entry.truth)
    in_use = sorted({each.truth for each in entries.values() if each.truth}) or ["true_coexpr"]
    return {name: (each, [each.truth] if each.truth else in_use) for name, each in entries.items()}


def compare_estimators(
    adata: AnnData,
    n_cells: int | None = None,
    *,
    methods: Methods | None = None,
    n_replicates: int = 10,
    correlation: Correlation = "coexpr",
    group: Any = None,
    threshold: float = 0.0,
    mask_var: MaskVar = None,
    gene_symbols: str | None = None,
    depth: Literal["seq_depth", "row_sums"] = "seq_depth",
    flavor: Flavor = "calibrated",
    truth: Literal["true_coexpr", "true_copula"] | None = None,
    min_edge: float = 0.1,
    return_pairs: bool = False,
    rng: Seed = None,
    n_jobs: int | None = None,
) -> Any:
    """Simulate cells many times, and score estimators of co-expression against the truth.

    The genes in `correlation` are scored; if that is None, all that are simulated.

    Parameters
    ----------
    adata, n_cells, correlation, group, threshold, mask_var, gene_symbols, rng, n_jobs
        As in :func:`sc_coexpr.tl.simulate_copula`.
    methods
        Names and functions, or a mapping from labels to them; by default, all the names.

        - ``"cscore"`` and ``"rank"`` are the plain estimates, and ``"cscore_shrunk"`` and
          ``"rank_shrunk"`` the shrunk ones.
        - ``"cscore_uncorrected"`` and ``"cscore_corrected"`` are plain CS-CORE on the row sums,
          whatever `depth` is, without and with `correct_depth`.
        - ``"tau"`` is tau-b of count / depth. ``"pearson"`` and ``"spearman"`` are of
          log1p(10,000 count / depth).
        - ``"identity"`` is the baseline that answers 0 everywhere.

        A function gets an AnnData of the scored genes, with the depth in ``obs["seq_depth"]``, and
        returns a square array, or a DataFrame labelled by gene. Missing entries count as 0.
    n_replicates
        How many data sets, up to a million. Every method sees the same ones.
    depth
        What the methods are told: the true depth, or the sums over the simulated genes, as with
        real data. ``"cscore"`` and ``"rank"`` correct those sums, as they do by default.
    flavor
        The flavor of the simulation, and of ``"cscore"`` and ``"rank"``.
    truth
        One truth for all methods. By default each gets what it estimates: ``"true_copula"`` for
        those that use ranks, and ``"true_coexpr"`` for the others. The baseline gets both.
    min_edge
        An edge is a pair that `correlation` does not set to 0, and whose truth is at least this in
        size.
    return_pairs
        Also return the first replicate's estimates, for :func:`sc_coexpr.pl.estimate_vs_truth`.

    Returns
    -------
    A table with a row for each `replicate`, `method` and `truth`. Off the diagonal, it has `mae`
    and `rmse`; the `slope` of the estimate on the truth, through 0; `mae_edges`; and `auroc` and
    `average_precision`, for how well the size of the estimate ranks the edges. `mae_whole` counts
    the diagonal too, and `seconds` is the method's time.

    With `return_pairs`, also a table of `method`, `truth`, `true_value` and `estimate` by pair.

    Examples
    --------
    >>> import sc_coexpr as scx
    >>> adata = scx.datasets.pbmc()
    >>> scx.tl.coexpression(adata, n_top_genes=50)
    >>> scx.pp.fit_gamma_params(adata)
    >>> scores = scx.tl.compare_estimators(adata, 500, threshold=0.5, n_replicates=3, rng=0)
    >>> scores.groupby("method")["rmse"].mean().idxmin()
    'cscore_shrunk'
    """
    require("depth", depth, ("seq_depth", "row_sums"))
    if truth is not None:
        require("truth", truth, ("true_coexpr", "true_copula"))
    resolved, generator = _resolve(methods, truth, flavor, n_jobs), np.random.default_rng(rng)
    require_replicates(n_replicates, len(resolved))
    require_room_for_cells(n_cells)
    rows, pairs = [], []
    with Workers(n_jobs) as workers:
        simulator = Simulator(
            adata, correlation, group, threshold, mask_var, gene_symbols, flavor, workers
        )
        copula = simulator.copula
        genes = np.arange(len(copula.mean)) if correlation is None else copula.correlated
        upper, truths = _truths(simulator, len(genes), min_edge)
        var = simulator.var.assign(scored=np.isin(np.arange(len(copula.mean)), genes))
        sums = {name: depth == "row_sums" or each.row_sums for name, (each, _) in resolved.items()}
        if correlation is not None and not any(sums.values()):
            copula, var = copula.correlated_part(), var[var["scored"]]
        for replicate in range(n_replicates):
            depths = simulator.depths(n_cells, None, generator)
            counts, _ = draw([Population.of(copula, depths)], Streams(generator), workers)
            cells_for = cache(partial(_cells, counts, var, depths, workers))
            for name, (entry, targets) in resolved.items():
                # The other genes only serve to correct row sums.
                cells = cells_for(sums[name], sums[name] and entry.takes_all_genes).copy()
                start = time.perf_counter()
                result = entry.function(cells)
                seconds = time.perf_counter() - start
                estimate = as_matrix(result, var.index[var["scored"]], name)[upper]
                for target in targets:
                    labels: dict[str, Any] = {"method": name, "truth": target}
                    scores = score_pairs(estimate, *truths[target])
                    scores["mae_whole"] = scores["mae"] * (1 - 1 / len(genes))
                    rows.append({"replicate": replicate, **labels, **scores, "seconds": seconds})
                    if return_pairs and replicate == 0:
                        values = {"true_value": truths[target][0], "estimate": estimate}
                        pairs.append(pd.DataFrame(labels | values))
            workers.show("comparing", replicate + 1, n_replicates)
    table = pd.DataFrame(rows)
    return (table, pd.concat(pairs, ignore_index=True)) if return_pairs else table


def _cells(
    counts: Matrix,
    var: pd.DataFrame,
    depths: Array,
    workers: Workers,
    row_sums: bool,
    all_genes: bool,
) -> AnnData:
    """Return what a method is given: the scored genes or all, with the true depth or row sums."""
    if row_sums:
        depths = np.ravel(counts.sum(axis=1)).astype(np.float64)
    genes = np.flatnonzero(var["scored"] | all_genes)
    return new_cells(counts[:, genes], var.iloc[genes], depths, workers)


def _truths(
    simulator: Simulator, n_genes: int, min_edge: float
) -> tuple[Array, dict[str, tuple[Array, Array]]]:
    """Return the mask of the distinct pairs, and each truth's values and edges there."""
    if n_genes < 2:
        raise ValueError("At least 2 genes are needed to score an estimator.")
    require_memory(48 * n_genes**2, f"the scores of {n_genes:,} genes", "Pass a narrower mask_var.")
    copula, upper, truths = simulator.copula, ~np.tri(n_genes, dtype=bool), {}
    for name in ("true_coexpr", "true_copula"):
        if len(copula.correlated):
            values, asked = getattr(copula, name)[upper].astype(np.float64), copula.nonzero[upper]
        else:
            values, asked = np.zeros(upper.sum()), np.False_
        truths[name] = values, asked & (np.abs(values) >= min_edge)
    return upper, truths
