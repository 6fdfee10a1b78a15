"""How the evidence of a rank test relates to the latent correlation."""

import numpy as np

from ..._runtime.types import Array
from ..network.shrinkage import GeneScale


def rank_scale(own_variance: Array, n_cells: int) -> GeneScale:
    """Describe estimates whose variance is sqrt(v_j v_k), for the genes' `own_variance` v."""
    reliability = np.clip(1 / np.sqrt(np.maximum(own_variance * n_cells, 1)), 1e-4, 1)
    return GeneScale(
        reliability, np.zeros(len(reliability)), np.ones(len(reliability)), (own_variance > 0) * 1.0
    )
