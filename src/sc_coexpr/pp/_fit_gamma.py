"""The margins from which the copula simulator draws."""

from typing import get_args

import numpy as np
from anndata import AnnData
from numpy.typing import ArrayLike

from .._anndata.lazy import updatable, writable
from .._anndata.names import require
from .._anndata.read.counts import read_counts
from .._anndata.read.depth import read_depth
from .._anndata.read.selection import (
    MaskVar,
    allowed_genes,
    cells_with_depth,
    make_design,
    recorded_mask,
)
from .._anndata.store.margins import claim_margins, write_margins
from .._counts.bands import arrange
from .._runtime.types import Flavor
from .._runtime.workers import Workers
from ..stats.simulate.gamma_fit import fit_gamma


def fit_gamma_params(
    adata: AnnData,
    *,
    layer: str | None = None,
    use_raw: bool = False,
    mask_var: MaskVar = None,
    gene_symbols: str | None = None,
    depth: str | ArrayLike | None = None,
    flavor: Flavor = "calibrated",
    n_jobs: int | None = None,
    copy: bool = False,
) -> AnnData | None:
    """Fit a Gamma distribution to each gene's underlying expression, as a share of depth.

    Fit one cell type, then draw new cells with :func:`sc_coexpr.tl.simulate_copula`.

    Parameters
    ----------
    adata
        Cells by genes, with raw counts in `X` or in `layer`.
    layer, use_raw, mask_var, gene_symbols, depth, n_jobs, copy
        As in :func:`sc_coexpr.tl.coexpression`. Every gene that `mask_var` allows is fitted.
    flavor
        ``"calibrated"`` maximises the negative-binomial likelihood. ``"original"`` takes the mean
        and variance of count / depth. That counts the Poisson noise, which a simulation then adds
        again, so its cells are noisier than real ones.

    Returns
    -------
    None, or the copy. It sets:

    ``var["gamma_mean"]``, ``var["gamma_shape"]``, ``var["gamma_rate"]``
        The mean, the shape, and shape / mean; NaN outside `mask_var`. A gene with no variance
        beyond Poisson noise has shape 1e6. One that is never seen also has mean 0.
    ``obs["gamma_depth"]``
        The depths that the simulator resamples.
    ``uns["gamma_params"]``
        The parameters, and the source of the depth.

    Examples
    --------
    >>> import sc_coexpr as scx
    >>> adata = scx.datasets.pbmc()
    >>> scx.pp.fit_gamma_params(adata)
    >>> adata.var.columns.tolist()
    ['gamma_mean', 'gamma_shape', 'gamma_rate']
    """
    adata = updatable(adata, gene_symbols, copy=copy)
    require("flavor", flavor, get_args(Flavor))
    claim = claim_margins(adata)
    with Workers(n_jobs) as workers:
        counts = read_counts(adata, layer, workers, use_raw=use_raw)
        genes = np.flatnonzero(allowed_genes(adata, mask_var, counts))
        depths, depth_source = read_depth(adata, depth, counts, workers)
        cells = cells_with_depth(depths)
        design = make_design(adata, cells, genes, depths)
        totals = counts.row_sums + counts.other_sums * (not counts.is_gene[genes].all())
        # No cell has more non-zeros than counts, which saves a pass to count them.
        most = np.minimum(totals, len(genes)).sum()
        (chosen,) = arrange(counts.matrix, [(design.cells, genes)], [most], workers, ordered=False)
        mean, shape = fit_gamma(chosen, design.depth, flavor, totals.max(), workers)
    params = {
        "flavor": flavor,
        "layer": layer,
        "use_raw": bool(use_raw),
        "mask_var": recorded_mask(mask_var),
        "depth": depth_source,
    }
    result = writable(adata, copy=copy)
    write_margins(result, claim, genes, mean / depths[cells].mean(), shape, depths, params)
    return result if copy else None
