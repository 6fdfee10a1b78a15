"""What the search for modules knows of a network, or of what several networks agree on."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from ..._runtime.types import Array
from ..._runtime.workers import spans


class Graph(NamedTuple):
    """A network's positive edges, and its estimates on demand. No matrix of all pairs is held."""

    genes: Array
    """The genes' columns in the counts, ascending. All else numbers them by their place here."""
    edges: sparse.csr_array
    """The z of each positive edge, both ways round."""
    estimates: Callable[[Array, Array], Array]
    """Returns the estimates in some rows and columns."""
    n_cells: int
    is_shrunk: bool


def positive_edges(first: Array, second: Array, z: Array, n_genes: int) -> sparse.csr_array:
    """Return `Graph.edges`, from a list that has each pair once."""
    kept = z > 0
    upper = sparse.csr_array((z[kept], (first[kept], second[kept])), (n_genes, n_genes), np.float32)
    return upper + upper.T


def _estimates_among(graph: Graph, rows: Array, columns: Array) -> Array:
    """Return estimates for any columns of the counts, with 0 for genes that were not tested."""
    values = np.zeros((len(rows), len(columns)), np.float32)
    known = [np.isin(each, graph.genes) for each in (rows, columns)]
    places = (np.searchsorted(graph.genes, each) for each in (rows[known[0]], columns[known[1]]))
    if all(each.any() for each in known):
        values[np.ix_(*known)] = graph.estimates(*places)
    return values


def _reached_by(values: Array, weights: Array, share: float) -> Array:
    """Return the highest value along axis 0 that two groups, and over `share` of the weight, reach.

    With a `share` of 1, all groups must reach it.
    """
    order = np.argsort(-values, axis=0)
    short = np.cumsum(weights[order], axis=0) <= (share + 1e-9) * weights.sum()
    rank = short.sum(axis=0).clip(1, len(values) - 1)[None]
    return np.take_along_axis(values, np.take_along_axis(order, rank, 0), 0)[0]


def consensus(graphs: Sequence[Graph], share: float) -> Graph:
    """Return the network of what most groups agree on, over the genes that two of them tested.

    An edge weighs the sum of its z in all groups but its best, so it needs two. An estimate is the
    one that over `share` of the groups reach. A group counts as the root of its cells, as its
    evidence does: one that is too small to show anything cannot veto the rest.
    """
    genes, times = np.unique(np.concatenate([each.genes for each in graphs]), return_counts=True)
    size, genes = (genes[-1] + 1,) * 2, genes[times >= 2]
    total = best = sparse.csr_array(size, dtype=np.float64)
    for graph in graphs:
        own = graph.edges.tocoo()
        own = sparse.csr_array((own.data, (graph.genes[own.row], graph.genes[own.col])), size)
        total, best = total + own, best.maximum(own)
    weights = np.sqrt([graph.n_cells for graph in graphs])

    def estimates(rows: Array, columns: Array) -> Array:
        values = np.empty((len(rows), len(columns)), np.float32)
        for part in spans(len(rows), (1 << 22) // max(len(graphs) * len(columns), 1)):
            own = [_estimates_among(each, genes[rows[part]], genes[columns]) for each in graphs]
            values[part] = _reached_by(np.stack(own), weights, share)
        return values

    edges = (total - best)[genes][:, genes].astype(np.float32)
    n_cells, is_shrunk = sum(each.n_cells for each in graphs), graphs[0].is_shrunk
    return Graph(genes, edges, estimates, n_cells, is_shrunk)
