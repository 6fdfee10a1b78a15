"""Modules of genes that are expressed together, in one network or in most of several."""

import warnings
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from anndata import AnnData
from numpy.typing import ArrayLike

from .._anndata import logger
from .._anndata.lazy import updatable, writable
from .._anndata.names import Message, listing, require_integer, require_number
from .._anndata.read.counts import read_counts
from .._anndata.read.groups import Label, label_of, title_of
from .._anndata.store.modules import claim_modules, write_modules
from .._anndata.store.stored import StoredNetwork, stored_groups
from .._anndata.store.stored_groups import StoredNetworks, graph_of
from .._runtime.types import Array
from .._runtime.workers import Workers
from ..stats.modules.find import MIN_SIZE, RESOLUTION, find_modules
from ..stats.modules.graph import consensus
from ..stats.modules.scores import module_scores
from ..stats.modules.sets import GeneSet


def gene_modules(
    adata: AnnData,
    *,
    key: str = "coexpr",
    group: Any = None,
    min_size: int = MIN_SIZE,
    resolution: float = RESOLUTION,
    layer: str | None = None,
    use_raw: bool | None = None,
    depth: str | ArrayLike | None = None,
    key_added: str = "module",
    n_jobs: int | None = None,
    copy: bool = False,
) -> AnnData | None:
    """Find modules of positively correlated genes in a network, and score each cell for them.

    Modules rest on the edges at a false discovery rate of 5%, so independent genes give none. A
    warning names any group without a module.

    Parameters
    ----------
    adata
        An object that :func:`coexpression` has run on.
    key, group
        The network, as in :func:`sc_coexpr.get.edges`. With no `group`, a network by group gets
        modules for each of its groups.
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
        A gene's correlation with what its module shares, discounted where the evidence is weak.
    ``obsm["X_module"]``
        A column for each module: the strength-weighted mean of its genes' log-normalised counts,
        standardised over all cells of `adata`, those outside `group` included.
    ``uns["module"]``
        The parameters, and the modules' names in the order of those columns.

    The modules of all groups go to `varm` in place of `var`. Read them with
    :func:`sc_coexpr.get.modules`, :func:`sc_coexpr.get.module_scores` and
    :func:`sc_coexpr.get.module_summary`.

    Examples
    --------
    >>> import sc_coexpr as scx
    >>> adata = scx.tl.coexpression(scx.datasets.pbmc(), copy=True)
    >>> scx.tl.gene_modules(adata)
    >>> adata.var.loc["CD79A", "module"] == adata.var.loc["MS4A1", "module"]
    True
    """
    adata = updatable(adata, copy=copy)
    by_group = group is None and bool(stored_groups(adata, key))
    claim = claim_modules(adata, key_added, by_group=by_group)
    params = _checked_params(key, min_size, resolution)
    sets: list[GeneSet] = []
    tested, fingerprints = {}, []
    with Workers(n_jobs) as workers:
        for network in (networks := StoredNetworks(adata, key, group)):
            network.require("gene_modules")
            label = network.label if by_group else ()
            found = find_modules(graph_of(network), resolution, min_size, workers)
            sets += [each._replace(group=label) for each in found]
            tested[label] = network.genes
            fingerprints.append(network.fingerprint)
            workers.show("groups", len(tested), len(networks))
        scores, source = _score(adata, network, sets, layer, use_raw, depth, workers)
    _report(sets, list(tested), min_size, resolution)
    params |= {"groupby": network.params.get("groupby"), "network": fingerprints}
    if not by_group:
        params |= {"group": title_of(network.label) or None, "network": network.fingerprint}
    result = writable(adata, copy=copy)
    write_modules(result, claim, sets, tested, scores, params | source)
    return result if copy else None


def consensus_modules(
    adata: AnnData,
    *,
    key: str = "coexpr",
    groups: Iterable[Any] | None = None,
    min_share: float = 0.5,
    min_size: int = MIN_SIZE,
    resolution: float = RESOLUTION,
    layer: str | None = None,
    use_raw: bool | None = None,
    depth: str | ArrayLike | None = None,
    key_added: str = "consensus",
    n_jobs: int | None = None,
    copy: bool = False,
) -> AnnData | None:
    """Find the modules that most groups share, and score each cell for them.

    They come from the networks within the groups, so genes that merely mark a cell type form none.

    Parameters
    ----------
    adata
        An object that :func:`coexpression` has run on with `groupby`.
    key
        The `key_added` of that call.
    groups
        Two or more of its groups; by default, all.
    min_share
        A module must hold in more than this share of the groups, and in two at least; with 1, in
        all. A group counts as the square root of its cells, so a tiny one cannot veto the rest.
    min_size, resolution, layer, use_raw, depth, key_added, n_jobs, copy
        As in :func:`gene_modules`.

    Returns
    -------
    None, or the copy. It sets what :func:`gene_modules` does for one network, such as
    ``var["consensus"]``. Pass ``key="consensus"`` to the getters and plots of modules.

    Examples
    --------
    >>> import sc_coexpr as scx
    >>> adata = scx.datasets.pbmc()
    >>> adata.obs["half"] = ["first", "second"] * 350
    >>> scx.tl.coexpression(adata, groupby="half")
    >>> scx.tl.consensus_modules(adata)
    >>> adata.var.loc["CD79A", "consensus"] == adata.var.loc["MS4A1", "consensus"]
    True
    """
    adata = updatable(adata, copy=copy)
    claim = claim_modules(adata, key_added)
    params = _checked_params(key, min_size, resolution)
    require_number("min_share", min_share, 0, 1)
    if groups is None:
        networks = list(StoredNetworks(adata, key))
    else:
        listed = (
            groups if isinstance(groups, Iterable) and not isinstance(groups, str) else [groups]
        )
        networks = [
            StoredNetwork(adata, key, each) for each in dict.fromkeys(map(label_of, listed))
        ]
    if len(networks) < 2:
        raise ValueError(
            f"A consensus needs two or more groups of network {key!r}. Run scx.tl.coexpression "
            "with groupby, and list at least two groups or none."
        )
    networks[0].require("consensus_modules")
    graph = consensus([graph_of(each) for each in networks], min_share)
    with Workers(n_jobs) as workers:
        sets = find_modules(graph, resolution, min_size, workers)
        scores, source = _score(adata, networks[0], sets, layer, use_raw, depth, workers)
    if not sets:
        warnings.warn(
            "The groups share no module. Try a lower min_share, or only the larger groups; "
            "scx.get.module_overlap shows which have modules in common.",
            stacklevel=2,
        )
    params |= {
        "min_share": min_share,
        "groupby": networks[0].params["groupby"],
        "consensus_of": np.array([each.label for each in networks], object),
        "network": [each.fingerprint for each in networks],
    }
    result = writable(adata, copy=copy)
    write_modules(result, claim, sets, {(): graph.genes}, scores, params | source)
    return result if copy else None


def _checked_params(key: str, min_size: int, resolution: float) -> dict[str, Any]:
    require_integer("min_size", min_size, 3)
    require_number("resolution", resolution, 0)
    return {"key": key, "min_size": min_size, "resolution": resolution}


def _score(
    adata: AnnData,
    network: StoredNetwork,
    sets: Sequence[GeneSet],
    layer: str | None,
    use_raw: bool | None,
    depth: str | ArrayLike | None,
    workers: Workers,
) -> tuple[Array, dict[str, Any]]:
    """Return the cells' scores, and a record of the counts and depth that they come from."""
    layer, use_raw = network.counts_in(layer, use_raw)
    counts = read_counts(adata, layer, workers, use_raw=use_raw)
    depths, source = network.read_depth(depth, counts, use_raw, workers)
    scores = module_scores(counts.matrix, depths, sets, workers)
    return scores, {"layer": layer, "use_raw": use_raw, "depth": source}


def _report(
    sets: Sequence[GeneSet], labels: Sequence[Label], min_size: int, resolution: float
) -> None:
    logger.info("Found %d modules, of %d genes.", len(sets), sum(len(s.genes) for s in sets))
    found = {each.group for each in sets}
    if empty := [title_of(label) for label in labels if label not in found]:
        cause = (
            f"Found no module{f' in {listing(empty)}' if any(empty) else ''}: too few genes have "
            "significant edges to each other. Modules usually take 100 cells or more."
        )
        advice = "Try more cells, as by merging related groups"
        smaller = ", or min_size=3" * (min_size > 3)
        smaller += ", or a lower resolution" * (resolution > RESOLUTION)
        python = f"{advice}{smaller}. scx.get.edges lists the pairs that there are."
        warnings.warn(Message(cause, python, f"{advice}."), stacklevel=3)
