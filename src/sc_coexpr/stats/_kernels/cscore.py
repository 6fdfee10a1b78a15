"""CS-CORE's passes over the non-zeros of a block of cells."""

import numpy as np

from .._types import Array
from . import NODES, PANEL
from .jit import kernel
from .vector import add_scaled, load, store


@kernel
def add_node_moments(
    starts: Array,
    cells: Array,
    counts: Array,
    depth: Array,
    first_node: Array,
    basis: Array,
    moments: Array,
) -> None:
    """Share each count / depth and its square among its cell's nodes in ``moments[gene]``."""
    n_nodes = moments.shape[2]
    inverse_depth = 1 / depth
    for gene in range(len(moments)):
        t, stop = starts[gene], starts[gene + 1]
        while t < stop:
            node = first_node[cells[t]]
            at = 2 * gene * n_nodes + node
            linear, square = load(moments, at, NODES), load(moments, at + n_nodes, NODES)
            while t < stop and first_node[cells[np.uint64(t)]] == node:
                cell = cells[np.uint64(t)]
                share = counts[np.uint64(t)] * inverse_depth[cell]
                weights = load(basis, cell * NODES, NODES)
                linear = add_scaled(linear, share, weights)
                square = add_scaled(square, share * share, weights)
                t += 1
            store(moments, at, linear)
            store(moments, at + n_nodes, square)


@kernel
def fill_scores(
    starts: Array,
    cells: Array,
    counts: Array,
    depth: Array,
    mean: Array,
    damping: Array,
    panel: Array,
    values: Array,
) -> None:
    """Write (count − depth · mean) / (1 + damping · depth) to `panel`.

    `values` gets count / (1 + damping · depth), the part that is 0 where the count is.
    """
    for i in range(len(depth)):
        cell_depth = depth[i]
        for k in range(PANEL):
            panel[i, k] = -cell_depth * mean[k] / (1 + damping[k] * cell_depth)
    for k in range(len(starts) - 1):
        gene_mean, gene_damping = mean[k], damping[k]
        for t in range(starts[k], starts[k + 1]):
            entry = np.uint64(t)
            cell_depth = depth[cells[entry]]
            weight = 1 / (1 + gene_damping * cell_depth)
            values[entry] = counts[entry] * weight
            panel[cells[entry], k] = (counts[entry] - cell_depth * gene_mean) * weight
