"""Shallower sequencing of the same cells."""

from typing import Literal

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import ArrayLike

from .._anndata.lazy import updatable, writable
from .._anndata.names import along, require
from .._anndata.read.counts import read_counts
from .._anndata.read.depth import read_depth
from .._anndata.read.genes import along_genes
from .._anndata.read.selection import MaskVar, allowed_genes, recorded_mask
from .._anndata.store.thinned import claim_layer, thinned_layer
from .._runtime.random import Seed, recorded_seed
from .._runtime.types import Array
from .._runtime.workers import Workers
from ..stats.de.thinning import Thinning


def _axis(adata: AnnData, keep: ArrayLike) -> str:
    """Tell whether `keep` has a value for each cell or for each gene."""
    labels = {"obs": adata.obs_names, "var": adata.var_names}
    if np.ndim(keep) == 2:
        fits = [
            a
            for a, shape in (("obs", (adata.n_obs, 1)), ("var", (1, adata.n_vars)))
            if np.shape(keep) == shape
        ]
    elif isinstance(keep, pd.Series) and not isinstance(keep.index, pd.RangeIndex):
        named = (*labels.items(), ("var", adata.var.index))
        fits = list({axis for axis, names in named if names.isin(keep.index).all()})
    else:
        fits = [axis for axis, names in labels.items() if np.shape(keep) == names.shape]
    if not fits:
        raise ValueError(
            f"keep must be one probability, or one for each of {adata.n_obs:,} cells or of "
            f"{adata.n_vars:,} genes; its shape is {np.shape(keep)}."
        )
    if len(fits) > 1:
        raise ValueError("keep could be by cell or by gene. Pass axis='obs' or axis='var'.")
    return fits[0]


def _probabilities(values: ArrayLike) -> Array:
    keep = np.asarray(values, np.float64)
    if (bad := ~((keep >= 0) & (keep <= 1))).any():
        raise ValueError(f"keep must lie between 0 and 1, but holds {keep[bad].flat[0]:g}.")
    return keep


def thin_counts(
    adata: AnnData,
    keep: ArrayLike,
    *,
    axis: Literal["obs", "var"] | None = None,
    layer: str | None = None,
    use_raw: bool = False,
    mask_var: MaskVar = None,
    gene_symbols: str | None = None,
    depth: str | ArrayLike | None = None,
    key_added: str = "thinned",
    rng: Seed = None,
    n_jobs: int | None = None,
    copy: bool = False,
) -> AnnData | None:
    """Keep each counted molecule or read with some probability, as shallower sequencing would.

    Parameters
    ----------
    adata
        Cells by genes, with raw counts in `X` or in `layer`. They are not changed.
    keep
        One probability, one for each cell, or one for each gene.
    axis
        Whether `keep` is by cell (``"obs"``) or by gene; needed only if there are as many of each.
    layer, use_raw, gene_symbols, depth, n_jobs, copy
        As in :func:`sc_coexpr.tl.coexpression`.
    mask_var
        Thin these genes only. It cannot be combined with a `keep` for each cell.
    key_added
        The name of the new layer.
    rng
        A seed or a Generator. A seed gives the same counts for any kind of matrix.

    Returns
    -------
    None, or the copy. With the default key, it sets:

    ``layers["thinned"]``
        The new counts, sparse if the old ones are.
    ``obs["thinned_depth"]``
        Their depth, which this package's functions then use for that layer.
    ``uns["thinned"]``
        The parameters.

    Examples
    --------
    >>> import sc_coexpr as scx
    >>> adata = scx.datasets.pbmc()
    >>> scx.pp.thin_counts(adata, 0.5, rng=0)
    >>> round(float(adata.layers["thinned"].sum() / adata.X.sum()), 2)
    0.5
    """
    adata = updatable(adata, gene_symbols, copy=copy)
    claim = claim_layer(adata, key_added, layer)
    with Workers(n_jobs) as workers:
        counts = read_counts(adata, layer, workers, use_raw=use_raw)
        if np.ndim(keep) == 0:
            values, axis = _probabilities(keep), "obs" if mask_var is None else "var"
        else:
            require("axis", side := axis or _axis(adata, keep), ("obs", "var"))
            axis = "obs" if side == "obs" else "var"
            values = _probabilities(
                along(adata.obs_names, keep, "keep", "cell")
                if axis == "obs"
                else along_genes(adata, keep, "keep")
            )
        if axis == "var":
            thinned = True if mask_var is None else allowed_genes(adata, mask_var, counts)
            thinning = Thinning(gene_keep=np.where(thinned, values, 1))
        elif mask_var is None:
            thinning = Thinning(cell_keep=values)
        else:
            raise ValueError("mask_var cannot be combined with a keep for each cell.")
        depths, source = read_depth(adata, depth, counts, workers)
        new = thinned_layer(counts, depths, thinning, np.random.default_rng(rng), workers)
    params = {
        "keep": values if values.ndim else float(values),
        "layer": layer,
        "use_raw": bool(use_raw),
        "mask_var": recorded_mask(mask_var),
        "depth": source,
        "rng": recorded_seed(rng),
    }
    result = writable(adata, copy=copy)
    new.write(result, claim, params)
    return result if copy else None
