"""What a condition changes in a network, with the donor as the unit of replication."""

from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import ArrayLike

from .._anndata import logger
from .._anndata.lazy import updatable, writable
from .._anndata.names import listing, require, require_unique, unknown
from .._anndata.read.counts import read_counts
from .._anndata.read.depth import read_depth
from .._anndata.read.groups import (
    Label,
    label_of,
    read_groups,
    require_shared_values,
    title_of,
    warn_of_skipped,
)
from .._anndata.read.selection import (
    MIN_CELLS,
    MaskVar,
    allowed_genes,
    cells_with_depth,
    gene_levels,
    make_design,
    recorded_mask,
    top_genes,
)
from .._anndata.store.network import PackedNetwork, check_size, claim_networks, write_networks
from .._counts.bands import arrange
from .._runtime.types import Array
from .._runtime.workers import Workers
from ..stats.cscore.differential import differential
from ..stats.network.covariates import Covariates

_MIN_DONORS = 3
_SIDES = ("reference", "group")


def _conditions(adata: AnnData, groupby: str, reference: Any, group: Any) -> dict[Label, Array]:
    """Return the cells of the reference, and then of the group."""
    require("obs column", groupby, adata.obs.columns)
    levels = read_groups(adata, groupby)
    for name, value in (("reference", reference), ("group", group)):
        if (value is not None or name == "reference") and label_of(value) not in levels:
            raise unknown(name, value, map(title_of, levels))
    others = [label for label in levels if label != label_of(reference)]
    if group is not None:
        others = [label for label in others if label == label_of(group)]
    if len(others) != 1:
        raise ValueError(
            f"One level of obs[{groupby!r}] must be compared with the reference, not "
            f"{len(others)}. Name it as group; the levels are {listing(map(title_of, levels))}."
        )
    return {label: levels[label] for label in (label_of(reference), *others)}


def _replicated(
    conditions: dict[Label, Array], donors: pd.Categorical, sample_key: str
) -> tuple[list[Array], list[str]]:
    """Return each condition's cells, less those of too small samples, and those samples."""
    kept, skipped = [], []
    for label, cells in conditions.items():
        if n_missing := np.sum(donors.codes[cells] < 0):
            raise ValueError(
                f"obs[{sample_key!r}] is missing for {n_missing:,} cells. Drop them first."
            )
        sizes = np.bincount(donors.codes[cells])
        small = np.flatnonzero((sizes > 0) & (sizes < MIN_CELLS))
        skipped += [
            f"{donors.categories[d]} in {title_of(label)} ({sizes[d]} cells)" for d in small
        ]
        if (n_donors := np.sum(sizes >= MIN_CELLS)) < _MIN_DONORS:
            raise ValueError(
                f"Too little replication: in {title_of(label)!r}, {n_donors} values of "
                f"{sample_key!r} have at least {MIN_CELLS} cells, and {_MIN_DONORS} must. Cells of "
                "one donor are not replicates, so a change could not be told from a difference "
                "between donors."
            )
        kept.append(cells[sizes[donors.codes[cells]] >= MIN_CELLS])
    return kept, skipped


def differential_coexpression(
    adata: AnnData,
    groupby: str,
    *,
    reference: Any,
    sample_key: str,
    group: Any = None,
    layer: str | None = None,
    use_raw: bool = False,
    mask_var: MaskVar = None,
    gene_symbols: str | None = None,
    n_top_genes: int | None = 5000,
    depth: str | ArrayLike | None = None,
    key_added: str = "diff_coexpr",
    n_jobs: int | None = None,
    copy: bool = False,
) -> AnnData | None:
    """Find the pairs of genes whose CS-CORE correlation differs between two conditions.

    Run it on one cell type. The unit of replication is the donor: one that occurs in both
    conditions is paired with itself, so paired, unpaired and partly paired designs all work. Each
    condition needs 3 donors of at least 10 cells; smaller samples are skipped, with a warning.

    Parameters
    ----------
    adata
        Cells by genes, with raw counts in `X` or in `layer`.
    groupby
        The column of `obs` that holds the condition.
    reference, group
        The two conditions. `group` is needed only if there are more than two.
    sample_key
        The column of `obs` that holds the donor, or other biological replicate.
    layer, use_raw, mask_var, gene_symbols, n_top_genes, depth, key_added, n_jobs, copy
        As in :func:`coexpression`. Genes are chosen over both conditions.

    Returns
    -------
    None, or the copy. The result is stored as :func:`coexpression` stores its own, so the getters
    read it with ``key="diff_coexpr"``. The estimate is group minus reference, and undefined for a
    gene that one condition never detects. :func:`sc_coexpr.get.edges` also shows each condition's
    correlation, and both genes' mean counts in each. ``uns["diff_coexpr"]["params"]["design"]``
    says whether the design was paired.

    Examples
    --------
    >>> import numpy as np
    >>> import sc_coexpr as scx
    >>> adata = scx.datasets.pbmc()
    >>> adata.obs["donor"], adata.obs["arm"] = np.arange(700) % 5, np.arange(700) % 2
    >>> scx.tl.differential_coexpression(adata, "arm", reference=0, sample_key="donor")
    >>> len(scx.get.edges(adata, key="diff_coexpr"))
    0
    """
    adata = updatable(adata, gene_symbols, copy=copy)
    claim = claim_networks(
        adata, key_added, [()], [f"corr_{s}" for s in _SIDES], [f"mean_{s}" for s in _SIDES]
    )
    require("obs column", sample_key, adata.obs.columns)
    require_shared_values(adata, sample_key, "Too little replication")
    conditions = _conditions(adata, groupby, reference, group)
    donors = pd.Categorical(adata.obs[sample_key])
    with Workers(n_jobs) as workers:
        counts = read_counts(adata, layer, workers, use_raw=use_raw)
        both = np.concatenate(list(conditions.values()))
        depths, depth_source = read_depth(adata, depth, counts, workers)
        usable = np.isin(np.arange(adata.n_obs), cells_with_depth(depths, both))
        sides, skipped = _replicated(
            {k: cells[usable[cells]] for k, cells in conditions.items()}, donors, sample_key
        )
        both = np.concatenate(sides)
        levels = gene_levels(counts, sides, depths, workers)
        genes = top_genes(
            levels[:, 0].sum(axis=0), allowed_genes(adata, mask_var, counts), n_top_genes
        )
        require_unique(adata.var_names[genes])
        designs = [
            make_design(
                adata,
                cells,
                genes,
                depths,
                Covariates.of(len(cells), [donors.codes[cells]]),
            )
            for cells in sides
        ]
        check_size(designs[:1], adata.n_vars, 4)
        warn_of_skipped("samples with too few cells", skipped)
        codes = [np.unique(donors.codes[cells]).astype(np.intp) for cells in sides]
        n_paired = len(np.intersect1d(codes[0], codes[1]))
        design = {0: "unpaired", max(map(len, codes)): "paired"}.get(n_paired, "partly paired")
        logger.info("Design: %s, %d against %d.", design, len(codes[1]), len(codes[0]))
        totals = counts.matrix.summaries(sides, np.ones(adata.n_obs), workers)[:, 0, genes]
        means = {
            f"mean_{name}": total / len(cells)
            for name, cells, total in zip(_SIDES, sides, totals, strict=True)
        }
        wanted = [(each.cells, genes) for each in designs]
        chosen = arrange(counts.matrix, wanted, levels[:, 1, genes].sum(axis=1), workers)
        changes = differential(chosen, designs, codes, workers)
        network = PackedNetwork.of(
            changes, designs[0], adata.n_vars, {"n_cells": len(both)}, workers, **means
        )
    params = {
        "method": "cscore",
        "groupby": groupby,
        **dict(zip(_SIDES, map(title_of, conditions), strict=True)),
        "sample_key": sample_key,
        "design": design,
        "layer": layer,
        "use_raw": bool(use_raw),
        "mask_var": recorded_mask(mask_var),
        "n_top_genes": n_top_genes,
        "depth": depth_source,
    }
    result = writable(adata, copy=copy)
    write_networks(result, claim, {(): network}, depths, params)
    return result if copy else None
