"""The tests that a power study runs, and how their p-values are scored."""

import warnings
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from anndata import AnnData

from .._anndata.names import gene_mask
from .._anndata.store.effects import GROUPS, design_of
from .._runtime.types import Array
from .._runtime.workers import Workers
from ..stats.de.score import score
from ..stats.de.table import Table, design_fault
from ..stats.de.voom import Normalization, voom

DeTest: TypeAlias = str | Callable[[AnnData], Any]

PSEUDOBULK = "pseudobulk"
TEST_NAMES = ("voom", "score", PSEUDOBULK, "wilcoxon", "t-test")
BY_VOOM = ("voom", PSEUDOBULK)
"""The tests that take a normalization."""
ON_ARRAYS = (*BY_VOOM, "score")


def run_test(
    name: str,
    test: DeTest,
    counts: Array,
    groups: pd.Categorical,
    donors: Array | None,
    genes: pd.Index,
    normalization: Normalization,
    workers: Workers,
) -> Array:
    """Return a p-value for each gene: 1 where the test has none, or the gene has no counts.

    Any `donors` number each row's donor, in ascending order.
    """
    design = design_of(groups)
    if test == PSEUDOBULK and donors is not None:
        starts = np.unique(donors, return_index=True)[1]
        counts, design = np.add.reduceat(counts, starts), design[starts]
    filled = counts.any(axis=1)
    if test in ON_ARRAYS:
        if design_fault(design[filled]):
            return np.ones(len(genes))
        table = Table(counts if filled.all() else counts[filled])
        if test in BY_VOOM:
            result = voom(table, design[filled], normalization, workers)[2]
        else:
            result = score(table, design[filled, 1] > 0, workers)[2]
    else:
        obs = pd.DataFrame({"de_group": groups}, index=[f"sample_{i}" for i in range(len(groups))])
        if donors is not None:
            obs["de_sample"] = pd.Categorical(donors)
        samples = AnnData(counts.copy(), obs=obs, var=pd.DataFrame(index=genes))
        samples.obsm["de_design"] = design
        result = (
            _scanpy_test(samples[filled].copy(), test) if isinstance(test, str) else test(samples)
        )
    pvalues = _as_pvalues(result, genes, name)
    return np.where(counts.any(axis=0) & ~np.isnan(pvalues), pvalues, 1)


def _scanpy_test(samples: AnnData, method: str) -> pd.Series:
    import scanpy as sc

    if samples.obs["de_group"].value_counts().reindex(GROUPS, fill_value=0).min() < 2:
        return pd.Series(1.0, samples.var_names)
    # Genes that are constant, or all zero in a group, make scanpy divide by zero.
    with warnings.catch_warnings(action="ignore"):
        sc.pp.normalize_total(samples)
        sc.pp.log1p(samples)
        sc.tl.rank_genes_groups(
            samples, "de_group", groups=[GROUPS[1]], reference=GROUPS[0], method=method
        )
        return sc.get.rank_genes_groups_df(samples, GROUPS[1]).set_index("names")["pvals"]


def _as_pvalues(result: Any, genes: pd.Index, name: str) -> Array:
    if isinstance(result, pd.DataFrame) and "pvalue" in result:
        result = result["pvalue"]
    if isinstance(result, pd.Series) and not isinstance(result.index, pd.RangeIndex):
        gene_mask(genes, result.index)
        result = result.reindex(genes)
    if np.shape(result) != genes.shape:
        raise ValueError(
            f"Test {name!r} must return a p-value for each of {len(genes):,} genes, but returned "
            f"{type(result).__name__} of shape {np.shape(result)}."
        )
    pvalues = np.asarray(result, np.float64)
    if np.any((pvalues < 0) | (pvalues > 1 + 1e-9)):
        raise ValueError(f"Test {name!r} returned p-values outside [0, 1].")
    return pvalues
