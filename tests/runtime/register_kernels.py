"""A call of each kernel whose loops depend on the number of the CPU's registers."""

import numpy as np

from sc_coexpr._kernels import PANEL, products, rank, scores
from sc_coexpr._kernels.compiler.jit import kernel


@kernel
def multiply(left, right, square):
    products.multiply(left, right, square)


def results():
    rng, n_cells = np.random.default_rng(0), 150
    left, right = rng.random((2, n_cells, PANEL), np.float32)
    product, concordance = np.zeros((2, PANEL, PANEL), np.float32)
    multiply(left, right, product)

    powers, strata = np.zeros((2, 5, PANEL)), np.arange(n_cells) // 100
    scores.add_powers(left, strata, rng.random((n_cells, 2)), np.ones(2, bool), powers)

    bundles = np.array([0, PANEL]), np.arange(PANEL, dtype=np.uint8), np.arange(PANEL + 1) * 2
    cells = rng.integers(n_cells, size=2 * PANEL, dtype=np.uint16)
    masks, signs = (
        rng.integers(2**32, size=shape, dtype=np.uint32)
        for shape in (2 * PANEL, (n_cells, 2, PANEL))
    )
    rank.add_concordance(concordance, np.arange(PANEL), 0, *bundles, cells, masks, signs)
    return np.concatenate([product, powers, concordance], axis=None)
