"""What the command found in one group of cells, to print and to write."""

from collections.abc import Callable
from typing import Any, NamedTuple

import pandas as pd
from anndata import AnnData

from .. import get
from .._anndata.read.groups import Label, title_of
from .._anndata.store.stored import StoredNetwork


class GroupResult(NamedTuple):
    """One network's figures and tables. Those of modules are None if none were sought."""

    label: Label
    n_cells: int
    n_genes: int
    depth: str
    edges: pd.DataFrame
    modules: pd.DataFrame | None
    summary: pd.DataFrame | None

    @classmethod
    def of(
        cls,
        adata: AnnData,
        network: StoredNetwork,
        gene_symbols: str | None,
        max_padj: float,
        *,
        has_modules: bool,
    ) -> "GroupResult":
        """Read them from `adata`."""
        own: dict[str, Any] = {"group": network.label or None, "gene_symbols": gene_symbols}
        return cls(
            network.label,
            int(network.record["n_cells"]),
            len(network.names),
            network.params["depth"],
            get.edges(adata, max_padj=max_padj, **own),
            get.modules(adata, **own) if has_modules else None,
            get.module_summary(adata, **own) if has_modules else None,
        )

    def labelled(self, table: pd.DataFrame) -> pd.DataFrame:
        """Add any group as the last column, since Cytoscape looks for the genes in the first."""
        return table.assign(group=title_of(self.label)) if self.label else table


def pair_formats(edges: pd.DataFrame) -> dict[str, Callable[[float], str]]:
    """Return how to show each column of numbers in a table of pairs."""
    formats = dict.fromkeys(edges.columns[2:], "{:.3f}")
    formats |= {"z": "{:.1f}", "pvalue": "{:.2g}", "padj": "{:.2g}"}
    return {name: text.format for name, text in formats.items()}
