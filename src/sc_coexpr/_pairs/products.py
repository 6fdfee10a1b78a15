"""Sums of products over cells, at the cost of the sparser gene's non-zeros."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .. import _kernels
from .._counts.matrix import Block
from .._kernels import PANEL
from .._runtime.types import Array
from .matrix import LowRank, PairMatrix, Tile, aligned, from_panels, n_panels


class Split(NamedTuple):
    """A value for each cell and gene of a block. Where the count is 0, it is smooth in depth."""

    panels: Array
    excess: Block
    """At each non-zero, the value less the one that a zero would have there."""

    @classmethod
    def empty(cls, n_cells: int, block: Block) -> "Split":
        """Make room for the values of a block."""
        panels = aligned((n_panels(len(block.starts) - 1), n_cells, PANEL), np.float32)
        return cls(panels, block._replace(counts=np.empty(len(block.counts), np.float32)))


class SplitProducts:
    """Σ_i a_ij b_ik, added to `sums` in the row of the later gene j.

    That gene's a is what a zero would have, plus an excess at the non-zeros. So a pair costs those
    non-zeros and a term for each depth node. The other gene's b enters whole: centred, it keeps
    float32 sums from cancelling. The first `n_dense` panels of genes are multiplied in full.
    """

    def __init__(self, sums: PairMatrix, n_nodes: int, n_dense: int) -> None:
        self.sums, self._n_dense = sums, n_dense
        self.at_nodes = np.zeros((n_nodes, sums.layout.width), np.float32)

    def add(self, panel: int, a: Split, b: Split, basis: Block) -> None:
        """Add the products with one panel of `b`. `basis` shares the cells among the nodes."""
        if panel * PANEL >= self.sums.layout.width:
            return
        right, add_sparse = b.panels[panel], _kernels.products.add_sparse
        add_sparse(self.at_nodes, np.arange(len(self.at_nodes)), panel * PANEL, *basis, right)
        self.sums.add_dense(panel, a.panels[: self._n_dense], right)
        self.sums.add_listed(add_sparse, panel, a.excess, right, self._n_dense)

    def smooth(self, of_zeros: Array) -> Callable[[Array, Tile], Array]:
        """Return the function that completes a tile of `sums`, given a at the nodes as panels."""
        left = from_panels(of_zeros, len(self.sums.order))
        left[:, : self._n_dense * PANEL] = 0
        return LowRank(left, self.at_nodes).add_to
