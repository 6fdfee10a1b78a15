"""Choosing the cells and genes that an estimator sees."""

from collections.abc import Iterable, Sequence
from typing import TypeAlias

import numpy as np
import pandas as pd
from anndata import AnnData

from ..._runtime.types import Array
from ..._runtime.workers import Workers
from ...stats.network.covariates import Covariates
from ...stats.network.design import Design
from .. import logger
from ..names import TooFewError, require_integer, unknown
from .counts import Counts
from .genes import along_genes, gene_flags, named_genes

MaskVar: TypeAlias = str | Iterable[str] | Iterable[bool] | None

MIN_CELLS = 10


def recorded_mask(mask_var: MaskVar) -> str | None:
    """Return `mask_var` in a form that can be saved among a result's parameters."""
    return mask_var if isinstance(mask_var, str | None) else "array"


def allowed_genes(adata: AnnData, mask_var: MaskVar, counts: Counts | None = None) -> Array:
    """Resolve `mask_var`: a column of `var`, one flag a gene, or gene names.

    Features that are not genes are allowed only if they are named, or if nothing else is flagged.
    """
    is_gene = gene_flags(adata.var) if counts is None else counts.is_gene
    if not (allowed := _mask(adata, mask_var, is_gene)).any():
        raise ValueError("Too few genes: " + ("mask_var allows none." if len(allowed) else "none."))
    return allowed


def _mask(adata: AnnData, mask_var: MaskVar, is_gene: Array) -> Array:
    if mask_var is None:
        return is_gene
    if isinstance(mask_var, str):
        if mask_var not in adata.var:
            advice = "To name genes, pass a list." if mask_var in adata.var_names else ""
            raise unknown("var column", mask_var, adata.var.columns, python=advice)
        name, values = f"var[{mask_var!r}]", adata.var[mask_var]
    else:
        name = "mask_var"
        values = mask_var if isinstance(mask_var, pd.Series | np.ndarray) else list(mask_var)
    kind = pd.api.types.infer_dtype(np.asarray(values, object).ravel())
    if kind in ("string", "empty") and not isinstance(mask_var, str):
        return named_genes(adata, values)
    if kind != "boolean":
        expected = "True or False" + ("" if isinstance(mask_var, str) else ", or gene names")
        raise ValueError(f"{name} must hold {expected}; it holds {kind} values.")
    flags = np.asarray(along_genes(adata, values, name).isin([True]))
    return flags & is_gene if (flags & is_gene).any() else flags


def cells_with_depth(
    depth: Array, cells: Array | None = None, *, keep_empty: bool = False
) -> Array:
    """Return those of `cells`, or of all, with a depth above 0; with `keep_empty`, any."""
    cells = np.arange(len(depth)) if cells is None else cells
    kept = cells[depth[cells] > 0]
    if len(kept) < MIN_CELLS:
        raise TooFewError(
            f"Too few cells: {len(kept)} with a depth above 0, where {MIN_CELLS} are needed."
        )
    if n_empty := len(cells) - len(kept):
        action = "Kept, as all zeros," if keep_empty else "Left out"
        logger.info("%s %s cells with depth 0.", action, f"{n_empty:,}")
    return cells if keep_empty else kept


def gene_levels(counts: Counts, groups: Sequence[Array], depth: Array, workers: Workers) -> Array:
    """Return each gene's mean count at the mean depth, and its non-zeros, in each group."""
    groups = [cells[depth[cells] > 0] for cells in groups]
    weights = np.divide(depth.max(initial=0), depth, out=np.zeros(len(depth)), where=depth > 0)
    levels = counts.matrix.summaries(groups, weights, workers)
    for level, cells in zip(levels, groups, strict=True):
        level[0] *= np.sum(1 / weights[cells]) / max(len(cells), 1) ** 2
    # float32 keeps rounding from deciding between genes that are tied.
    levels[:, 0] = levels[:, 0].astype(np.float32)
    return levels


def top_genes(level: Array, allowed: Array, n_top_genes: int | None) -> Array:
    """Return the allowed, detected genes of the highest `level`, in `var` order."""
    if n_top_genes is not None:
        require_integer("n_top_genes", n_top_genes, 2)
    detected = np.flatnonzero(allowed & (level > 0))
    genes = np.sort(detected[np.argsort(-level[detected], kind="stable")[:n_top_genes]])
    if len(genes) < 2:
        raise TooFewError(
            f"Too few genes: {len(genes)} of those allowed are detected, and at least 2 must be."
        )
    logger.info(
        "Chose %s of %s genes (%s allowed and detected).",
        *(f"{count:,}" for count in (len(genes), len(allowed), len(detected))),
    )
    return genes


def make_design(
    adata: AnnData,
    cells: Array,
    genes: Array,
    depth: Array,
    covariates: Covariates | None = None,
    targets: Array | None = None,
) -> Design:
    """Sort the cells by depth. A hash of the names breaks ties: files come sorted by cluster."""
    hashes = pd.util.hash_array(adata.obs_names[cells].to_numpy(object), categorize=False)
    order = np.lexsort((hashes, depth[cells], *([covariates.batches] if covariates else [])))
    cells, flags = cells[order], np.zeros(len(genes), bool) if targets is None else targets[genes]
    scaled = depth[cells] / depth[cells].mean()
    return Design(cells, genes, scaled, flags, hashes[order], covariates and covariates.take(order))
