"""Estimators of co-expression, scored on simulated cells."""

import time
from collections.abc import Iterable, Mapping
from functools import partial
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
from .._runtime.types import Array, Flavor
from .._runtime.workers import Workers
from ..stats.simulate.scoring import score_pairs
from ._estimators import BUILT_IN, Method, as_matrix
from ._simulate import Simulator

Methods: TypeAlias = Iterable[str | Method] | Mapping[str, str | Method]


def _resolve(
    methods: Methods, truth: str | None, flavor: Flavor, n_jobs: int | None
) -> dict[str, tuple[Method, list[str]]]:
    """Return each method's function, and the truths that it is scored against."""
    resolved = {}
    for name, method in named_methods(methods).items():
        own: str | None = "true_coexpr"
        if isinstance(method, str):
            require("method", method, BUILT_IN)
            function, own = BUILT_IN[method]
            method = partial(function, flavor=flavor, n_jobs=n_jobs)
        resolved[name] = method, truth or own
    in_use = sorted({own for _, own in resolved.values() if own}) or ["true_coexpr"]
    return {name: (method, [own] if own else in_use) for name, (method, own) in resolved.items()}


def compare_estimators(
    adata: AnnData,
    n_cells: int | None = None,
    *,
    methods: Methods = tuple(BUILT_IN),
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
        Names and functions, or a mapping from labels to them. The names are ``"cscore"``,
        ``"rank"``, ``"cscore_shrunk"`` and ``"rank_shrunk"`` (the two with ``shrink=True``),
        ``"tau"`` (tau-b of count / depth), ``"pearson"`` and ``"spearman"`` (of
        log1p(10,000 count / depth)), and ``"identity"``, the baseline that answers 0 everywhere. A
        function gets an AnnData of the scored genes, with the depth in ``obs["seq_depth"]``, and
        returns a square array, or a DataFrame labelled by gene. Missing entries count as 0.
    n_replicates
        How many data sets, up to a million. Every method sees the same ones.
    depth
        What the methods are told: the true depth, or the sums over the simulated genes.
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
        var = simulator.var.iloc[genes]
        if correlation is not None and depth == "seq_depth":
            copula, genes = copula.correlated_part(), np.arange(len(genes))
        for replicate in range(n_replicates):
            depths = simulator.depths(n_cells, None, generator)
            counts, _ = copula.draw(depths, Streams(generator), workers)
            if depth == "row_sums":
                depths = np.ravel(counts.sum(axis=1)).astype(np.float64)
            cells = new_cells(counts[:, genes], var, depths, workers)
            for name, (method, targets) in resolved.items():
                own_copy, start = cells.copy(), time.perf_counter()
                result = method(own_copy)
                seconds = time.perf_counter() - start
                estimate = as_matrix(result, cells.var_names, name)[upper]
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
