"""How fitted Gamma margins are stored in an AnnData, and read back."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from anndata import AnnData

from ..._runtime.types import Array
from ..names import listing
from ..read.selection import MaskVar, allowed_genes
from .layout.margins import GAMMA_COLUMNS, GAMMA_DEPTH, MARGINS, MARGINS_KEY
from .slots import Claim


class Margins(NamedTuple):
    """Some fitted genes, and the depths of the cells."""

    genes: Array
    mean: Array
    shape: Array
    depths: Array


def claim_margins(adata: AnnData) -> Claim:
    """Declare a fit."""
    return Claim(adata, MARGINS, MARGINS_KEY, [*GAMMA_COLUMNS, GAMMA_DEPTH])


def write_margins(
    adata: AnnData,
    claim: Claim,
    genes: Array,
    mean: Array,
    shape: Array,
    depth: Array,
    params: Mapping[str, Any],
) -> None:
    """Store a fit."""
    columns = np.full((3, adata.n_vars), np.nan)
    with np.errstate(divide="ignore"):
        columns[:, genes] = mean, shape, shape / mean
    values = {**dict(zip(GAMMA_COLUMNS, columns, strict=True)), GAMMA_DEPTH: depth}
    claim.write(adata, values, {"params": dict(params)}, columns)


def read_margins(adata: AnnData, mask_var: MaskVar) -> Margins:
    """Return the margins of the genes in `mask_var`; by default, of all that were fitted."""
    if not {"gamma_mean", "gamma_shape"} <= set(adata.var) or "gamma_depth" not in adata.obs:
        raise ValueError("No Gamma margins are stored. Run scx.pp.fit_gamma_params(adata) first.")
    mean, shape = adata.var[["gamma_mean", "gamma_shape"]].to_numpy(np.float64).T
    fitted = ~np.isnan(mean + shape)
    wanted = fitted if mask_var is None else allowed_genes(adata, mask_var)
    if not fitted.any() or (wanted & ~fitted).any():
        raise ValueError(
            f"Not fitted: {listing(adata.var_names[~fitted & (wanted | ~fitted.any())])}. "
            "Run scx.pp.fit_gamma_params with a mask_var that allows them."
        )
    if (bad := wanted & ~((mean >= 0) & np.isfinite(mean) & (shape > 0))).any():
        raise ValueError(
            f"gamma_mean is negative or gamma_shape not above 0: {listing(adata.var_names[bad])}."
        )
    depths = adata.obs["gamma_depth"].to_numpy(np.float64)
    return Margins(np.flatnonzero(wanted), mean[wanted], shape[wanted], depths[depths > 0])
