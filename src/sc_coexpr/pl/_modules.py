"""Modules as plots show them."""

import numpy as np
from anndata import AnnData

from .._anndata.store.modules import read_modules, were_found_in
from .._anndata.store.stored import StoredNetwork
from .._runtime.types import Array

_COLOURS = [
    *(f"C{k}" for k in range(10) if k != 7),  # C7 is grey
    *("navy", "gold", "lightgreen", "lightsalmon", "thistle", "tan", "magenta", "lightblue"),
]


class Modules:
    """The module of each of a network's genes, or −1.

    With no `name`, these are the modules that were found in this very network, if any.
    """

    def __init__(self, adata: AnnData, network: StoredNetwork, name: str | None) -> None:
        if name is None and were_found_in(adata, "module", network):
            name = "module"
        self.codes = np.full(len(network.genes), -1)
        self.names: list[str] = []
        if name is not None:
            labels = read_modules(adata, name)[0]
            self.names = list(labels.categories)
            self.codes = labels.codes[network.genes].astype(int)

    def colours(self, genes: Array) -> list[str]:
        """Return a colour for each of `genes`; grey for those in no module."""
        return [
            "0.85" if code < 0 else _COLOURS[code % len(_COLOURS)] for code in self.codes[genes]
        ]
