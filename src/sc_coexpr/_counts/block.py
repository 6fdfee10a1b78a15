"""The non-zeros of a block of cells, in the order in which kernels multiply them."""

from typing import NamedTuple

import numpy as np

from .. import _kernels
from .._kernels import BUNDLE, PANEL
from .._runtime.types import Array
from .matrix import Rows


class Block(NamedTuple):
    """The non-zeros of some cells, in *bundles*: up to `BUNDLE` consecutive entries of one gene.

    The bundles of a panel's genes lie together, in the order of the cells that they start at. So
    neighbouring bundles touch nearly the same cells, whose values stay in the L1 cache. Gene by
    gene, the sparse product takes 1.5 times as long.
    """

    firsts: Array
    """Panel p has the bundles ``firsts[p]:firsts[p + 1]``."""
    lanes: Array
    """The place of each bundle's gene in its panel."""
    starts: Array
    """Bundle b has the entries ``starts[b]:starts[b + 1]``."""
    cells: Array
    """Positions within the block, which has at most 65,536 cells."""
    counts: Array

    @classmethod
    def of(cls, rows: Rows) -> "Block":
        """Bundle the non-zeros of `rows`, as float32."""
        n_genes, n_entries = rows.n_genes, rows.most_entries
        room = n_entries // BUNDLE + n_genes + 1
        pool = np.empty(room * BUNDLE, np.uint16), np.empty(room * BUNDLE, np.float32)
        owners, ends = np.empty(room, np.uint32), np.empty(n_genes, np.uint32)
        n_opened = _kernels.counts.fill_bundles(*rows, *pool, owners, ends)
        block = cls(
            np.zeros(-(-n_genes // PANEL) + 1, np.int64),
            np.empty(n_opened, np.uint8),
            np.zeros(n_opened + 1, np.int64),
            np.empty(n_opened * BUNDLE, np.uint16),
            np.empty(n_opened * BUNDLE, np.float32),
        )
        _kernels.counts.sort_bundles(*pool, owners[:n_opened], ends, *block)
        return block

    @classmethod
    def empty(cls, n_panels: int) -> "Block":
        """Return a block without any non-zeros."""
        bundles = np.zeros(n_panels + 1, np.int64), np.empty(0, np.uint8), np.zeros(1, np.int64)
        return cls(*bundles, np.empty(0, np.uint16), np.empty(0, np.float32))

    def from_panel(self, first: int) -> "Block":
        """Return the block of the panels from `first` on, without a copy."""
        return self._replace(firsts=self.firsts[first:])

    def panel(self, panel: int) -> tuple[Array, Array, Array, Array]:
        """Return one panel's `lanes` and `starts`, and all `cells` and `counts`."""
        first, stop = self.firsts[panel : panel + 2]
        return self.lanes[first:stop], self.starts[first : stop + 1], self.cells, self.counts
