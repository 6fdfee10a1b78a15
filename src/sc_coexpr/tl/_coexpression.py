"""The co-expression network of an AnnData."""

import warnings
from typing import Literal, get_args

from anndata import AnnData
from numpy.typing import ArrayLike

from .._anndata.counts import read_counts
from .._anndata.depth import read_depth
from .._anndata.names import check_key, require, require_unique
from .._anndata.network import check_size, write_network
from .._anndata.sample import (
    MaskVar,
    allowed_genes,
    cells_with_depth,
    make_sample,
    recorded_mask,
    top_genes,
)
from ..stats._cscore import cscore
from ..stats._cscore_fit import MAX_PASSES
from ..stats._network import Options
from ..stats._rank import rank
from ..stats._types import Flavor
from ..stats._workers import Workers

ESTIMATORS = {"cscore": cscore, "rank": rank}


def coexpression(
    adata: AnnData,
    method: Literal["cscore", "rank"] = "cscore",
    *,
    layer: str | None = None,
    mask_var: MaskVar = None,
    n_top_genes: int | None = 5000,
    depth: str | ArrayLike | None = None,
    flavor: Flavor = "calibrated",
    shrink: bool = False,
    se: bool = False,
    key_added: str = "coexpr",
    n_jobs: int | None = None,
    copy: bool = False,
) -> AnnData | None:
    """Estimate and test the correlation of every pair of genes, free of sequencing depth.

    Run it on one cell type: over several, the network mostly shows their markers. Read the result
    with :func:`sc_coexpr.get.edges`, :func:`sc_coexpr.get.matrix` or :func:`sc_coexpr.pl.heatmap`.

    Parameters
    ----------
    adata
        Cells by genes, with raw counts in `X` or in `layer`.
    method
        ``"cscore"`` (Su et al. 2023) estimates the Pearson correlation of the underlying
        expression, and is the choice for UMI counts. ``"rank"`` (after Yoon et al. 2020) maps
        Kendall's tau to a latent correlation. It assumes no count model, so it suits read counts
        too, but counting noise draws it toward 0 for weakly expressed genes.
    layer
        The layer that holds the counts; by default, `X`.
    mask_var
        The genes to choose from: a boolean column of `var`, a boolean array, or gene names.
    n_top_genes
        How many of them to test, by highest mean of count / depth. None takes all that are
        detected.
    depth
        Each cell's total over all genes: a column of `obs`, an array, or ``"row_sums"``. By default
        it is the row sums; if genes were evidently cut, a stored total or the row sums of `.raw`.
    flavor
        ``"calibrated"`` is the statistically sound version. ``"original"`` is the authors' recipe,
        number for number; on sparse counts it reports false edges.
    shrink
        Replace the estimates by empirical-Bayes ones, which have a fraction of the error unless the
        data are deep. The p-values stay as they are.
    se
        Also compute the standard error of each unshrunk estimate. For ``"cscore"`` only.
    key_added
        The name of the result.
    n_jobs
        Threads; by default, all the cores that the process may use. Results do not depend on it.
    copy
        Return a changed copy, and leave `adata` alone.

    Returns
    -------
    None, or the copy. With the default key, it sets:

    ``varp["coexpr"]``, ``varp["coexpr_z"]``
        The estimates, and the signed z whose two-sided normal tail is the p-value. They are
        float32: dense if every gene was tested, CSR otherwise.
    ``varp["coexpr_unshrunk"]``, ``varp["coexpr_se"]``
        With `shrink`, and with `se`.
    ``var["coexpr_biological_share"]``
        The share of a gene's variance that is not Poisson counting noise. Near 0, the data say
        little about its correlations.
    ``var["coexpr_tested"]``
        The genes that were tested.
    ``var["coexpr_undefined"]``
        Tested genes with no variance to correlate (for CS-CORE, none beyond Poisson noise). Their
        unshrunk estimates are stored as 0; their tests stand.
    ``uns["coexpr"]``
        The parameters, the source of the depth, and the table of adjusted p-values.

    Examples
    --------
    >>> import sc_coexpr as scx
    >>> adata = scx.datasets.pbmc()
    >>> scx.tl.coexpression(adata, n_top_genes=100)
    >>> scx.get.matrix(adata).shape
    (100, 100)
    """
    require("method", method, ESTIMATORS)
    require("flavor", flavor, get_args(Flavor))
    check_key(key_added)
    if se and method != "cscore":
        raise ValueError("Standard errors exist for method='cscore' only.")
    options = Options(flavor, bool(shrink), bool(se))
    with Workers(n_jobs) as workers:
        counts = read_counts(adata, layer, workers)
        allowed = allowed_genes(adata, mask_var)
        depths, depth_source = read_depth(adata, depth, counts, workers)
        cells = cells_with_depth(depths, keep_empty=(method, flavor) == ("rank", "original"))
        genes = top_genes(counts.matrix, depths, allowed, n_top_genes, workers)
        require_unique(adata.var_names[genes])
        check_size(len(genes), adata.n_vars, options)
        sample = make_sample(adata, counts.matrix, cells, genes, depths)
        network = ESTIMATORS[method](sample, options, workers)
        if not network.diagnostics.get("converged", True):
            warnings.warn(
                f"CS-CORE's gene variances had not settled after {MAX_PASSES} passes; "
                "the last pass is used.",
                stacklevel=2,
            )
        params = {
            "method": method,
            **options._asdict(),
            "layer": layer,
            "mask_var": recorded_mask(mask_var),
            "n_top_genes": n_top_genes,
            "depth": depth_source,
        }
        result = adata.copy() if copy else adata
        record = {"params": params, "n_cells": len(cells)}
        write_network(result, key_added, network, genes, record, workers)
    return result if copy else None
