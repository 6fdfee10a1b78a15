"""The standard error of CS-CORE's estimate, from each cell's influence on it.

A cell's influence on r = Σ u_j u_k / (σ_j σ_k Σ g_j g_k) is its term of that sum, less its share of
r, less r (q_j + q_k) / 2. Here q is its relative influence on the gene's σ², that through μ
included:

    q = (u² − g² (σ² + μ / s) − u Σ (g² / s) / Σ g) / (σ² Σ g²).

The variance is the sum of squared influences, at any true r: no distribution is assumed.
"""

from collections.abc import Callable

import numpy as np

from ..._pairs.influences import InfluenceProducts
from ..._pairs.tiles import LowRank, Pairs
from ..._runtime.types import Array
from ..network.genes import GeneFit

LARGEST_ERROR = 2.0
"""An error this large already makes the interval [−1, 1]."""


def influence_terms(fit: GeneFit) -> Array:
    """Return the constants of q, with g scaled to Σ g² = 1 and u to σ = 1 to suit float32."""
    g, nodes = fit.weights, fit.nodes
    variance = np.where(fit.variance > 0, fit.variance, np.inf)
    through_mean = (nodes.sizes / nodes.depth) @ g**2 / (nodes.sizes @ g)
    norm = np.sqrt(fit.free_cells @ g**2)
    scale = 1 / (norm * np.sqrt(variance))
    damping = fit.mean / fit.shape
    return np.array([damping, 1 / norm, scale, fit.mean / variance, through_mean * scale])


def standard_errors(
    sums: InfluenceProducts, fit: GeneFit, attenuation: Callable[[Pairs], Array] | None
) -> Callable[[Array, Pairs], Array]:
    """Return the function that turns a tile of unclipped estimates into their errors.

    The estimates are pooled correlations over any `attenuation` by covariates.
    """
    g, sizes = fit.weights[:, sums.storage.order], fit.free_cells
    g /= np.sqrt(sizes @ g**2)
    overlap, squared = (LowRank(x, x * sizes[:, None]) for x in (g, g**2))

    def error(estimate: Array, pairs: Pairs) -> Array:
        share = attenuation(pairs) if attenuation else np.float32(1)
        estimate = estimate * share
        r, total = np.clip(estimate, -1, 1), overlap[pairs]
        direct = (sums.squares(pairs) - estimate**2 * squared[pairs]) / total**2
        scales = (np.add(*pairs.ends(sums.own)) + 2 * sums.both(pairs)) / 4
        variance = np.maximum(direct - r * sums.cross(pairs) / total + r * r * scales, 0)
        # Dividing by a noisy σ skews r. This keeps the coverage of r ± 1.96 errors.
        variance /= np.maximum(1 - 2 * scales, np.float32(1e-6))
        return np.minimum(np.sqrt(variance) / share, LARGEST_ERROR)

    return error
