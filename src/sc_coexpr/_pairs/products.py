"""Sums of products over cells, at the cost of the sparser gene's non-zeros."""

from typing import NamedTuple

import numpy as np

from .. import _kernels
from .._counts.block import Block
from .._kernels import PANEL
from .._runtime.types import Array
from .pair_matrix import PairMatrix
from .panels import aligned, from_panels
from .tiles import LowRank


class Split(NamedTuple):
    """A value for each cell and gene of a block, split in two.

    One part is its value if the count were 0, which depends on depth alone. The other is a
    correction at each non-zero count.
    """

    panels: Array
    """The whole values."""
    corrections: Block

    @classmethod
    def empty(cls, n_cells: int, block: Block) -> "Split":
        """Make room for the values of a block."""
        panels = aligned((len(block.firsts) - 1, n_cells, PANEL), np.float32)
        return cls(panels, block._replace(counts=np.empty(len(block.counts), np.float32)))


class SplitProducts:
    """Σ_i a_ij b_ik, added to `sums` in the row of the later gene j.

    That gene's a is taken as a `Split`, so a pair costs its non-zeros and a term for each depth
    node. The other gene's b enters whole: centred, it keeps float32 sums from cancelling. The first
    `n_dense` panels of genes are multiplied in full.
    """

    def __init__(self, sums: PairMatrix, n_nodes: int, n_dense: int) -> None:
        self.sums, self._n_dense = sums, n_dense
        self.at_nodes = np.zeros((n_nodes, sums.layout.columns.stop), np.float32)

    def add(self, panel: int, a: Split, b: Split, nodes: Block) -> None:
        """Add the products with one panel of `b`. `nodes` shares the cells among the nodes."""
        right, add_sparse = b.panels[panel], _kernels.products.add_sparse
        add_sparse(self.at_nodes, np.arange(len(self.at_nodes)), panel * PANEL, *nodes, right)
        self.sums.add_dense(panel, a.panels[: self._n_dense], right)
        self.sums.add_listed(add_sparse, panel, a.corrections, right, self._n_dense)

    def of_zeros(self, at_nodes: Split) -> LowRank:
        """Return the rest of the products, given the a of a zero count at each node."""
        left = from_panels(at_nodes.panels, len(self.sums.order))
        left[:, : self._n_dense * PANEL] = 0
        return LowRank(left, self.at_nodes)
