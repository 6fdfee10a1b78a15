"""The standard error of CS-CORE's estimate, from each cell's influence on it."""

from collections.abc import Callable

import numpy as np

from ... import _kernels
from ..._counts.matrix import Block
from ..._kernels import PANEL
from ..._pairs.depth_nodes import DepthNodes
from ..._pairs.matrix import Layout, LowRank, PairMatrix, Tile, aligned, genes_of, padded
from ..._pairs.products import Split, SplitProducts
from ..._runtime.types import Array
from ..._runtime.workers import Workers, run_single_threaded
from ..network.genes import GeneFit, weight

LARGEST_ERROR = 2.0
"""An error this large already makes the interval [−1, 1]."""


class ErrorSums:
    """Sums for the variance of r = Σ u_j u_k / (σ_j σ_k Σ g_j g_k), at any true r.

    A cell's influence on r is its term of that sum, less its share of r, less r (q_j + q_k) / 2.
    Here q is its relative influence on the gene's σ², that through μ included:

        q = (u² − g² (σ² + μ / s) − u Σ (g² / s) / Σ g) / (σ² Σ g²).

    The variance is the sum of squared influences: no distribution is assumed.
    """

    def __init__(self, fit: GeneFit, nodes: DepthNodes, layout: Layout, n_dense: int) -> None:
        sizes, order = nodes.sizes, layout.order
        g = weight(nodes.depth, (fit.mean / fit.shape)[order])
        variance = np.where(fit.variance > 0, fit.variance, np.inf)[order]
        through_mean = np.einsum("q,qg->g", sizes / nodes.depth, g**2)
        through_mean /= np.einsum("q,qg->g", sizes, g)
        # Weights are scaled to Σ g² = 1 and residuals to σ = 1, which keeps float32 in range.
        norm = np.sqrt(np.einsum("q,qg->g", sizes, g**2))
        scale = 1 / (norm * np.sqrt(variance))
        self._genes = padded(
            np.array(
                [
                    fit.mean[order] / fit.shape,
                    1 / norm,
                    scale,
                    fit.mean[order] / variance,
                    through_mean * scale,
                ]
            )
        ).astype(np.float32)
        self._weights, self._nodes = g / norm, nodes
        self.squares, self._cross, self._both = (PairMatrix(layout) for _ in range(3))
        self._products = [
            SplitProducts(sums, len(nodes.depth), n_dense)
            for sums in (self._cross, self._cross, self.squares, self._both)
        ]
        self._own = np.zeros(self._genes.shape[1])

    @property
    def arrays(self) -> list[Array]:
        """What adds up over cells."""
        matrices = self.squares, self._cross, self._both
        return [self._own, *(m.values for m in matrices), *(p.at_nodes for p in self._products)]

    def _terms(self, depth: Array, residuals: Split, own: Array, workers: Workers) -> list[Split]:
        """Return u, u q, u² and q, and add Σ q² to `own`."""
        n_genes, excess = self._genes.shape[1], residuals.excess
        panels = aligned((4, n_genes // PANEL, len(depth), PANEL), np.float32)
        excesses, single = np.empty((4, len(excess.counts)), np.float32), depth.astype(np.float32)

        def fill(panel: int) -> None:
            genes = genes_of(panel)
            given = *excess.of(genes), residuals.panels[panel], single, self._genes[:, genes].copy()
            _kernels.cscore.fill_influences(*given, panels, panel, excesses, own[genes])

        workers.map(fill, range(n_genes // PANEL))
        return [Split(panels[k], excess._replace(counts=excesses[k])) for k in range(4)]

    def add(self, depth: Array, residuals: Split, basis: Block, workers: Workers) -> None:
        """Add a block of cells, from their residuals."""
        u, uq, square, q = terms = self._terms(depth, residuals, self._own, workers)

        def multiply(panel: int) -> None:
            for products, a, b in zip(self._products, terms, (uq, u, square, q), strict=True):
                products.add(panel, a, b, basis)

        workers.map(multiply, range(len(u.panels)))

    def finisher(self, of_zeros: Split) -> Callable[[Array, Tile], Array]:
        """Return the function that turns a tile of unclipped estimates into their errors."""
        terms = run_single_threaded(
            self._terms, self._nodes.depth, of_zeros, np.zeros_like(self._own)
        )
        first, second, add_squares, add_both = (
            products.smooth(a.panels) for products, a in zip(self._products, terms, strict=True)
        )
        g, own = self._weights, self._own.astype(np.float32)
        overlap, squared = (LowRank(x, x * self._nodes.sizes[:, None]) for x in (g, g**2))

        def error(estimate: Array, tile: Tile) -> Array:
            r, total = np.clip(estimate, -1, 1), overlap[tile]
            cross = first(second(self._cross[tile], tile), tile)
            both = add_both(self._both[tile], tile)
            direct = (
                add_squares(self.squares[tile], tile) - estimate**2 * squared[tile]
            ) / total**2
            scales = (own[tile.rows, None] + own[tile.columns] + 2 * both) / 4
            variance = np.maximum(direct - r * cross / total + r * r * scales, 0)
            # Dividing by a noisy σ skews r. This keeps the coverage of r ± 1.96 errors.
            variance /= np.maximum(1 - 2 * scales, np.float32(1e-6))
            return np.minimum(np.sqrt(variance), LARGEST_ERROR)

        return error
