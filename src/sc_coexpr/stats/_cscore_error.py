"""The standard error of CS-CORE's estimate, from each cell's influence on it."""

from collections.abc import Callable

import numpy as np

from ._cscore_fit import GeneFit, weight
from ._depth_nodes import DepthNodes
from ._pairs import Layout, LowRank, PairMatrix, Tile, aligned, genes_of, padded
from ._types import Array
from ._workers import Workers

LARGEST_ERROR = 2.0
"""An error this large already makes the interval [−1, 1]."""


class ErrorSums:
    """Sums for the variance of r = Σ u_j u_k / (σ_j σ_k Σ g_j g_k), at any true r.

    A cell's influence on r is its term of that sum, less its share of r, less r (q_j + q_k) / 2.
    Here q is its relative influence on the gene's σ², that through μ included:

        q = (u² − g² (σ² + μ / s) − u Σ (g² / s) / Σ g) / (σ² Σ g²).

    The variance is the sum of squared influences: no distribution is assumed.
    """

    def __init__(self, fit: GeneFit, nodes: DepthNodes, layout: Layout) -> None:
        sizes, order = nodes.sizes, layout.order
        g = weight(nodes.depth, (fit.mean / fit.shape)[order])
        variance = np.where(fit.variance > 0, fit.variance, np.inf)[order]
        through_mean = np.einsum("q,qg->g", sizes / nodes.depth, g**2) / np.einsum(
            "q,qg->g", sizes, g
        )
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
        self._weights = g / norm
        self._sizes = sizes
        self.squares, self._cross, self._both = (PairMatrix(layout) for _ in range(3))
        self._own = np.zeros(self._genes.shape[1])

    @property
    def arrays(self) -> list[Array]:
        """What adds up over cells."""
        return [self.squares.values, self._cross.values, self._both.values, self._own]

    def add(self, depth: Array, residuals: Array, workers: Workers) -> None:
        """Add a block of cells, from the panels of their residuals u."""
        n_panels, n_cells, width = residuals.shape
        square, q = (aligned(residuals.shape, np.float32) for _ in range(2))
        # Σ u_j u_k (q_j + q_k) is one product, of [u q; u] with [u; u q].
        left, right = (aligned((n_panels, 2 * n_cells, width), np.float32) for _ in range(2))
        s = depth.astype(np.float32)

        def fill(panel: int) -> None:
            damping, unit, scale, poisson, through_mean = self._genes[:, genes_of(panel)]
            u, g = residuals[panel] * scale, weight(s, damping) * unit
            square[panel] = u * u
            q[panel] = square[panel] - g * g * (1 + poisson / s[:, None]) - u * through_mean
            left[panel, :n_cells] = right[panel, n_cells:] = u * q[panel]
            left[panel, n_cells:] = right[panel, :n_cells] = u
            self._own[genes_of(panel)] += np.einsum("ik,ik->k", q[panel], q[panel])

        def multiply(panel: int) -> None:
            self.squares.add_dense(panel, square, square[panel])
            self._cross.add_dense(panel, left, right[panel])
            self._both.add_dense(panel, q, q[panel])

        workers.map(fill, range(n_panels))
        workers.map(multiply, range(n_panels))

    def finisher(self) -> Callable[[Array, Tile], Array]:
        """Return the function that turns a tile of unclipped estimates into their errors."""
        g, own = self._weights, self._own.astype(np.float32)
        overlap, squared = (LowRank(x, x * self._sizes[:, None]) for x in (g, g**2))

        def error(estimate: Array, tile: Tile) -> Array:
            r, total = np.clip(estimate, -1, 1), overlap[tile]
            direct = (self.squares[tile] - estimate**2 * squared[tile]) / total**2
            scales = (own[tile.rows, None] + own[tile.columns] + 2 * self._both[tile]) / 4
            variance = np.maximum(direct - r * self._cross[tile] / total + r * r * scales, 0)
            # Dividing by a noisy σ skews r. This keeps the coverage of r ± 1.96 errors.
            variance /= np.maximum(1 - 2 * scales, np.float32(1e-6))
            return np.minimum(np.sqrt(variance), LARGEST_ERROR)

        return error
