"""A differential network: two conditions' networks, and the test of each pair over donors."""

from collections.abc import Sequence

import numpy as np

from ..._runtime.types import Array
from ..._runtime.workers import Workers
from ..network.fdr import FdrTable, normalised_weights
from ..network.finish import Network

SIDES = ("reference", "group")


def differential_network(
    z: Array, is_off: Array, sides: Sequence[tuple[Network, Array]], workers: Workers
) -> Network:
    """Join what `pair_changes` gives with each side's network, which has the flagged genes only."""
    matrices, figures = {}, np.zeros((2, 2, len(z)))
    for k, (network, has) in enumerate(sides):
        own = network.matrices["estimate"]
        matrices[f"corr_{SIDES[k]}"] = correlation = np.zeros_like(z)
        for row, gene in enumerate(np.flatnonzero(has)):
            correlation[gene, has] = own[row]
        correlation[is_off[k]] = correlation[:, is_off[k]] = 0
        np.fill_diagonal(correlation, 1)
        figures[:, k, has] = network.by_gene["weight"], network.by_gene["biological_share"]
    undefined, estimate = is_off.any(axis=0), matrices["corr_group"] - matrices["corr_reference"]
    estimate[undefined] = estimate[:, undefined] = 0
    # A change shows only as well as the noisier side allows: the harmonic mean follows that side.
    weights = 1 / (1 / np.maximum(figures[0] * ~undefined, 1e-3)).sum(axis=0)
    no_targets = np.empty(0, np.intp)
    weights = normalised_weights(weights, no_targets)
    by_gene = {
        "undefined": undefined,
        "biological_share": figures[1].min(axis=0),
        "weight": weights,
    }
    fdr = FdrTable.of(z, no_targets, weights, workers)
    return Network({"estimate": estimate, "z": z, **matrices}, fdr, by_gene, {"n_clipped": 0})
