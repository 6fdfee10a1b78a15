"""Modules as plots show them."""

import numpy as np
from anndata import AnnData

from .._anndata.groups import title_of
from .._anndata.modules import read_modules, were_found_in
from .._anndata.stored import StoredNetwork
from ..stats._types import Array


class Modules:
    """The module of each of a network's genes, or −1.

    With no `name`, these are the modules that were found in this very network, if any.
    """

    def __init__(self, adata: AnnData, network: StoredNetwork, key: str, name: str | None) -> None:
        if name is None and were_found_in(adata, "module", key, title_of(network.label)):
            name = "module"
        self.codes = np.full(len(network.genes), -1)
        self.names: list[str] = []
        if name is not None:
            labels = read_modules(adata, name)[0]
            self.names = list(labels.categories)
            self.codes = labels.codes[network.genes].astype(int)

    def colours(self, genes: Array) -> list[str]:
        """Return a colour for each of `genes`; grey for those in no module."""
        # C7 is grey.
        return [
            "0.85" if code < 0 else f"C{code % 9 + (code % 9 >= 7)}" for code in self.codes[genes]
        ]
