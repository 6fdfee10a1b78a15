"""The leading eigenvectors of a large symmetric matrix."""

import numpy as np

from ..._runtime.types import Array

_N_BLOCKS = 5
"""Eigenvalues past the edge of the noise have settled after this many products with the matrix."""


def leading_subspace(matrix: Array, start: Array, block_size: int) -> tuple[Array, Array]:
    """Return an orthonormal Q that holds the leading eigenvectors, and Qᵀ `matrix` Q.

    Q is a block Krylov space grown from the columns with the highest `start`, or the whole space
    if that is no larger.
    """
    from scipy.linalg import qr

    if len(matrix) <= block_size * _N_BLOCKS:
        return np.eye(len(matrix), dtype=matrix.dtype), matrix
    basis, images = np.empty((2, block_size * _N_BLOCKS, len(matrix)), matrix.dtype)
    block = matrix[np.argsort(-start, kind="stable")[:block_size]]
    for first in range(0, len(basis), block_size):
        # Twice, since with few cells little but rounding may be left after once.
        for _ in range(2):
            block = block - (block @ basis[:first].T) @ basis[:first]
            block = qr(block.T, mode="economic", check_finite=False)[0].T
        basis[first : first + block_size] = block
        block = images[first : first + block_size] = block @ matrix
    return basis.T, basis @ images.T


def leading_eigenvectors(matrix: Array, start: Array, number: int) -> tuple[Array, Array]:
    """Return that `number` of the largest eigenvalues, ascending, and their vectors."""
    basis, projected = leading_subspace(matrix, start, number + 4)
    values, vectors = np.linalg.eigh(projected.astype(np.float64))
    return values[-number:], basis @ vectors[:, -number:]
