"""Modules as plots show them."""

import numpy as np
from anndata import AnnData

from .._anndata.store.stored import StoredNetwork
from .._anndata.store.stored_modules import modules_for, modules_found_in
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
        read = modules_found_in if name is None else modules_for
        sets = read(adata, name or "module", network)
        codes, strength = np.full(adata.n_vars, -1), np.zeros(adata.n_vars)
        for code, each in enumerate(sets):
            codes[each.genes], strength[each.genes] = code, each.weights
        self.names = [each.name for each in sets]
        self.codes, self.strength = codes[network.genes], strength[network.genes]

    def colours(self, genes: Array) -> list[str]:
        """Return a colour for each of `genes`; grey for those in no module."""
        return [
            "0.85" if code < 0 else _COLOURS[code % len(_COLOURS)] for code in self.codes[genes]
        ]
