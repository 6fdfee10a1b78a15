"""Modules as plots show them."""

import numpy as np
from anndata import AnnData

from .._anndata.groups import title_of
from .._anndata.lazy import readable
from .._anndata.stored import StoredNetwork
from ..stats._types import Array


class Modules:
    """The module of each of a network's genes, or −1.

    With no `name`, these are the modules that were found in this very network, if any.
    """

    def __init__(self, adata: AnnData, network: StoredNetwork, key: str, name: str | None) -> None:
        adata = readable(adata)
        params = adata.uns.get("module", {}).get("params", {}) if "module" in adata.var else {}
        if name is None and (params.get("key"), params.get("group") or "") == (
            key,
            title_of(network.label),
        ):
            name = "module"
        self.codes = np.full(len(network.genes), -1)
        self.names: list[str] = []
        if name is not None:
            if f"{name}_strength" not in adata.var:
                raise ValueError(
                    f"No modules are stored as {name!r}. Run scx.tl.gene_modules first."
                )
            labels = adata.var[name].astype("category").cat
            self.names, self.codes = (
                list(labels.categories),
                labels.codes.to_numpy(int)[network.genes],
            )

    def colours(self, genes: Array) -> list[str]:
        """Return a colour for each of `genes`; grey for those in no module."""
        # C7 is grey.
        return [
            "0.85" if code < 0 else f"C{code % 9 + (code % 9 >= 7)}" for code in self.codes[genes]
        ]
