"""How the correlation of CS-CORE's scores relates to that of the underlying expression."""

import numpy as np

from ..._runtime.types import Array
from ..network.genes import GeneFit
from ..network.shrinkage import GeneScale


def gene_scale(fit: GeneFit, order: Array) -> GeneScale:
    """Return the scale of the genes in `order`, from their moderated dispersions φ.

    For Gamma expression in a Gaussian copula, a small correlation of the normals shrinks by about
    1 / (1 + 2 φ / 9) in the expression. A score of reliability d undoes the share d of that skew.
    """
    (phi, log_sd), d = fit.moderated, fit.reliability
    slope = np.sqrt((1 + 2 / 9 * phi * (1 - d) ** 2) / (1 + 2 / 9 * phi))
    steadying = np.sqrt(np.maximum(fit.dispersion, 0) / phi)
    return GeneScale(d[order], (log_sd * (1 - d))[order], slope[order], steadying[order])
