"""The sums from which CS-CORE's standard errors follow."""

from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np

from .. import _kernels
from .._counts.block import Block
from .._counts.sums import add_into
from .._kernels import PANEL
from .._runtime.types import Array
from .._runtime.workers import Workers, run_single_threaded
from .depth_nodes import DepthNodes
from .pair_matrix import PairMatrix
from .panels import aligned, as_panels
from .products import Split, SplitProducts
from .tiles import Layout, Pairs


class InfluenceProducts(NamedTuple):
    """Sums over cells of a scaled residual u, and its influence q on the gene's variance."""

    storage: PairMatrix
    """Memory that a result may take over, tile by tile, once the tile has been read."""
    squares: Callable[[Pairs], Array]
    """Σ u_j² u_k²."""
    cross: Callable[[Pairs], Array]
    """Σ u_j u_k (q_j + q_k)."""
    both: Callable[[Pairs], Array]
    """Σ q_j q_k."""
    own: Array
    """Σ q², for each gene."""


class InfluenceSums:
    """Adds up `InfluenceProducts`. `terms` has the rows that `fill_influences` lists."""

    def __init__(self, terms: Array, layout: Layout, nodes: DepthNodes, n_dense: int) -> None:
        self._model, self._nodes = as_panels(terms[:, layout.order]), nodes
        self._matrices = cross, squares, both = [PairMatrix(layout) for _ in range(3)]
        self._products = [
            SplitProducts(sums, len(nodes.depth), n_dense) for sums in (cross, cross, squares, both)
        ]
        self._own = np.zeros((len(self._model), PANEL))

    @property
    def _sums(self) -> tuple[object, ...]:
        return self._own, *self._matrices, *(each.at_nodes for each in self._products)

    def __iadd__(self, other: Self) -> Self:
        add_into(self._sums, other._sums)
        return self

    def _terms(self, depth: Array, residuals: Split, own: Array, workers: Workers) -> list[Split]:
        """Return u, u q, u² and q, and add Σ q² to `own`."""
        listed, single = residuals.corrections, depth.astype(np.float32)
        panels = aligned((4, len(own), len(depth), PANEL), np.float32)
        corrections = np.empty((4, len(listed.counts)), np.float32)

        def fill(p: int) -> None:
            given = *listed.panel(p), residuals.panels[p], single, self._model[p]
            _kernels.cscore.fill_influences(*given, panels, p, corrections, own[p])

        workers.map(fill, range(self._matrices[0].layout.panels.start, len(own)))
        return [Split(panels[k], listed._replace(counts=corrections[k])) for k in range(4)]

    def add(self, depth: Array, residuals: Split, nodes: Block, workers: Workers) -> None:
        """Add a block of cells, from their residuals."""
        u, uq, square, q = terms = self._terms(depth, residuals, self._own, workers)

        def multiply(panel: int) -> None:
            for products, a, b in zip(self._products, terms, (uq, u, square, q), strict=True):
                products.add(panel, a, b, nodes)

        workers.map(multiply, self._matrices[0].layout.panels)

    def completed(self, at_nodes: Split) -> InfluenceProducts:
        """Return the whole sums, given the residuals of a zero count at the depth nodes."""
        unused = np.zeros_like(self._own)
        terms = run_single_threaded(self._terms, self._nodes.depth, at_nodes, unused)
        zeros = [each.of_zeros(a) for each, a in zip(self._products, terms, strict=True)]
        cross, squares, both = self._matrices
        return InfluenceProducts(
            squares,
            lambda pairs: squares[pairs] + zeros[2][pairs],
            lambda pairs: cross[pairs] + zeros[0][pairs] + zeros[1][pairs],
            lambda pairs: both[pairs] + zeros[3][pairs],
            self._own.ravel().astype(np.float32),
        )
