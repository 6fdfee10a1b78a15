"""The networks that a call reads: one group's, or every group's in turn."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from ..._runtime.types import Array
from ...stats.modules.graph import Graph, positive_edges
from .. import logger
from ..lazy import loaded, readable
from ..names import listing
from ..read.groups import Label, group_values, warn_of_skipped
from .stored import StoredNetwork, stored_groups

MODULE_FDR = 0.05
"""The edges that modules rest on are those that the getters list by default."""


class StoredNetworks:
    """The network of `group`; with None, each that is under `key`. Each is read in its turn.

    `groups` has the groups' values in `obs`, if a table of these networks needs a column for them.
    """

    def __init__(self, adata: AnnData, key: str, group: Any = None) -> None:
        self._adata, self._key = readable(adata), key
        labels = stored_groups(self._adata, key) if group is None else []
        self._wanted: list[Any] = [*labels] or [group]
        self.groups: dict[Label, Any] = {}
        if labels:
            params = loaded(adata.uns[key].get("params", {}))
            # The labels of a differential network are its `within`, then any condition.
            named = (params.get(name) for name in ("within", "groupby"))
            columns = [column for each in named if each is not None for column in np.ravel(each)]
            self.groups = group_values(self._adata, columns, labels)

    def __len__(self) -> int:
        return len(self._wanted)

    def __iter__(self) -> Iterator[StoredNetwork]:
        return (StoredNetwork(self._adata, self._key, each) for each in self._wanted)


def graph_of(network: StoredNetwork) -> Graph:
    """Return what the search for modules needs of a network of all pairs."""
    rows, columns = network.edges(MODULE_FDR)
    edges = positive_edges(rows, columns, network.at("z", rows, columns), len(network.genes))
    n_cells = int(network.record["n_cells"])
    return Graph(network.genes, edges, network.estimates, n_cells, network.is_shrunk)


def degrees(network: StoredNetwork, max_padj: float) -> Array:
    """Return each gene's number of edges."""
    rows, columns = network.edges(max_padj)
    return np.bincount(np.r_[network.rows[rows], columns], minlength=len(network.genes))


def keep_tested(
    adata: AnnData, genes: str | Iterable[str], networks: Iterable[StoredNetwork]
) -> pd.Index:
    """Return those of `genes` that any of the networks tested, as they are in ``adata.var_names``.

    A warning names any that are no genes of the data. It is an error if none was tested.
    """
    listed = pd.Index([genes] if isinstance(genes, str) else list(genes), dtype=object)
    is_tested = np.zeros(adata.n_vars, bool)
    for network in networks:
        is_tested[network.genes] = True
    is_listed = adata.var_names.isin(listed) | adata.var.index.isin(listed)
    if not (is_listed & is_tested).any():
        network.locate(listed)
    unknown = listed[~listed.isin(adata.var_names) & ~listed.isin(adata.var.index)]
    warn_of_skipped("genes that the data lack", [repr(gene) for gene in unknown])
    if len(untested := adata.var_names[is_listed & ~is_tested]):
        logger.info("Left out genes that were not tested: %s.", listing(untested))
    return adata.var_names[is_listed & is_tested]
