"""The leading eigenvectors of a large symmetric matrix."""

import numpy as np

from ..._runtime.blas import product
from ..._runtime.types import Array
from ..._runtime.workers import Workers

_BLOCK, _N_BLOCKS = 64, 6


def leading_subspace(matrix: Array, start: Array, workers: Workers) -> tuple[Array, Array]:
    """Return an orthonormal Q that holds the leading eigenvectors, and Qᵀ `matrix` Q.

    Q is a block Krylov space grown from the columns with the highest `start`, or the whole space
    if that is no larger. It costs six passes over the matrix.
    """
    from scipy.linalg import qr

    if len(matrix) <= _BLOCK * _N_BLOCKS:
        return np.eye(len(matrix), dtype=matrix.dtype), matrix
    basis, images = np.empty((2, _BLOCK * _N_BLOCKS, len(matrix)), matrix.dtype)
    block = matrix[np.argsort(-start, kind="stable")[:_BLOCK]]
    for first in range(0, len(basis), _BLOCK):
        # Twice, since with few cells little but rounding may be left after once.
        for _ in range(2):
            block = block - (block @ basis[:first].T) @ basis[:first]
            block = qr(block.T, mode="economic", check_finite=False)[0].T
        basis[first : first + _BLOCK] = block
        block = images[first : first + _BLOCK] = product(matrix, block.T, workers).T
    return basis.T, basis @ images.T
