"""A few depths that stand in for all the cells in any sum of a smooth function of depth."""

import numpy as np

from . import _kernels
from ._counts import Block, Rows, Sample, add_up
from ._kernels import NODES
from ._pairs import aligned
from ._types import Array
from ._workers import Workers

CHEBYSHEV = np.cos(np.pi * (np.arange(NODES)[::-1] + 0.5) / NODES)
_TO_LAGRANGE = np.linalg.inv(np.polynomial.chebyshev.chebvander(CHEBYSHEV, NODES - 1))


class DepthNodes:
    """Polynomial interpolation in log depth, in bands at most one unit wide.

    f(depth_i) ≈ Σ_q basis_iq f(node_q). For CS-CORE's weights the relative error is about 1e-7 in
    every band, however wide the whole range is.
    """

    def __init__(self, depth: Array) -> None:
        position = np.log(depth / depth.min())
        extent = max(position.max(), 1e-3)
        n_bands = int(np.ceil(extent))
        position *= n_bands / extent
        band = np.minimum(position.astype(np.intp), n_bands - 1)
        at_nodes = np.arange(n_bands)[:, None] + (CHEBYSHEV + 1) / 2
        self.depth = depth.min() * np.exp(at_nodes.ravel() * extent / n_bands)
        self.first_node = band * NODES
        chebyshev = np.polynomial.chebyshev.chebvander(2 * (position - band) - 1, NODES - 1)
        self.basis = np.einsum("ia,aq->iq", chebyshev, _TO_LAGRANGE, order="C")
        self.sizes = self.total(np.ones_like(depth))
        """The share of the cells at each node."""

    def _nodes(self, cells: slice) -> Array:
        return (self.first_node[cells, None] + np.arange(NODES)).ravel()

    def total(self, values: Array) -> Array:
        """Share one value a cell among the nodes."""
        shares = (self.basis * values[:, None]).ravel()
        return np.bincount(self._nodes(slice(None)), shares, len(self.depth))

    def block(self, cells: slice) -> Block:
        """Return the basis of some cells, with each node listed as a gene would be."""
        nodes = self._nodes(cells)
        order = np.argsort(nodes, kind="stable")
        starts = np.searchsorted(nodes[order], np.arange(len(self.depth) + 1))
        weights = self.basis[cells].ravel()[order].astype(np.float32)
        return Block(starts, (order // NODES).astype(np.uint32), weights)


def node_moments(sample: Sample, nodes: DepthNodes, workers: Workers) -> tuple[Array, Array, Array]:
    """Return Σ y and Σ y² for y = count / depth, as ``[node, gene]``, and the non-zeros by gene."""
    n_genes = len(sample.genes)

    def add(cells: slice, rows: Rows) -> tuple[Array, Array]:
        moments = aligned((len(nodes.depth) // NODES, n_genes, 2, NODES), np.float64)
        moments[:], n_detected = 0, np.zeros(n_genes, np.int64)
        per_cell = sample.depth[cells], nodes.first_node[cells], nodes.basis[cells]
        _kernels.cscore.add_node_moments(*rows, *per_cell, moments, n_detected)
        return moments, n_detected

    moments, n_detected = add_up(sample.scan(add, workers, "fitting genes"))
    linear, square = moments.transpose(2, 0, 3, 1).reshape(2, -1, n_genes)
    return linear, square, n_detected
