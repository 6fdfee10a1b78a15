"""Modules of genes that are expressed together."""

from typing import Any

import numpy as np
from anndata import AnnData
from numpy.typing import ArrayLike

from .._anndata import logger
from .._anndata.lazy import updatable, writable
from .._anndata.names import require_integer, require_number
from .._anndata.read.counts import read_counts
from .._anndata.read.groups import title_of
from .._anndata.store.modules import claim_modules, write_modules
from .._anndata.store.stored import StoredNetwork
from .._runtime.workers import Workers
from ..stats.modules.find import find_modules
from ..stats.modules.scores import module_scores
from ..stats.modules.sets import GeneSet


def gene_modules(
    adata: AnnData,
    *,
    key: str = "coexpr",
    group: Any = None,
    min_size: int = 5,
    resolution: float = 0.8,
    layer: str | None = None,
    use_raw: bool | None = None,
    depth: str | ArrayLike | None = None,
    key_added: str = "module",
    n_jobs: int | None = None,
    copy: bool = False,
) -> AnnData | None:
    """Find modules of positively correlated genes in a network, and score each cell for them.

    Modules rest on the edges at a false discovery rate of 5%, so independent genes give none.

    Parameters
    ----------
    adata
        An object that :func:`coexpression` has run on.
    key, group
        The network, as in :func:`sc_coexpr.get.edges`.
    min_size
        The fewest genes in a module.
    resolution
        Higher values give more and smaller modules.
    layer, use_raw, depth
        The counts and depth for the cells' scores; by default, those of the network.
    key_added, n_jobs, copy
        As in :func:`coexpression`.

    Returns
    -------
    None, or the copy. With the default key, it sets:

    ``var["module"]``
        M1, M2, ... by falling size; missing for genes in none.
    ``var["module_strength"]``
        A lower bound on a gene's correlation with what its module shares.
    ``obsm["X_module"]``
        A column for each module: the strength-weighted mean of its genes' log-normalised counts,
        standardised over all cells of `adata`, those outside `group` included.
    ``uns["module"]``
        The parameters, and the modules' names in the order of those columns.

    Examples
    --------
    >>> import sc_coexpr as scx
    >>> adata = scx.tl.coexpression(scx.datasets.pbmc(), copy=True)
    >>> scx.tl.gene_modules(adata)
    >>> adata.var.loc["CD79A", "module"] == adata.var.loc["MS4A1", "module"]
    True
    """
    adata = updatable(adata, copy=copy)
    claim = claim_modules(adata, key_added)
    require_integer("min_size", min_size, 3)
    require_number("resolution", resolution, 0)
    network = StoredNetwork(adata, key, group)
    network.require("gene_modules")
    layer, use_raw = network.counts_in(layer, use_raw)
    with Workers(n_jobs) as workers:
        counts = read_counts(adata, layer, workers, use_raw=use_raw)
        depths, depth_source = network.read_depth(depth, counts, use_raw, workers)
        is_edge = np.zeros(network["z"].shape, bool)
        is_edge[network.edges(0.05)] = True
        evidence = network["z"], is_edge | is_edge.T, network.record["n_cells"]
        labels, strength = find_modules(
            network["estimate"], *evidence, resolution, min_size, workers
        )
        scores = module_scores(counts.matrix, depths, network.genes, labels, strength, workers)
    logger.info("Found %d modules, of %d genes.", scores.shape[1], (labels >= 0).sum())
    params = {
        "key": key,
        "group": title_of(network.label) or None,
        "network": network.fingerprint,
        "min_size": min_size,
        "resolution": resolution,
        "layer": layer,
        "use_raw": use_raw,
        "depth": depth_source,
    }
    result = writable(adata, copy=copy)
    sets = [
        GeneSet(f"M{k + 1}", network.genes[labels == k], strength[labels == k])
        for k in range(scores.shape[1])
    ]
    write_modules(result, claim, sets, {(): network.genes}, scores, params)
    return result if copy else None
