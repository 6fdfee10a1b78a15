"""The nearest correlation matrix (Higham 2002), by the Newton method of Qi and Sun (2006).

The answer is X(y), the positive part of A + diag(y), for the y that gives it a unit diagonal.
"""

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from ..._counts.sources import as_matrix
from ..._runtime.blas import one_blas_thread, product
from ..._runtime.memory import require_memory
from ..._runtime.types import Array
from ..._runtime.workers import Workers

_FLOOR = 1e-8
"""The smallest eigenvalue of a repaired matrix."""

_TOLERANCE = 1e-6
_SINGLE_PRECISION_ABOVE = 3e-3
_MAX_STEPS = 200


def checked_symmetric(matrix: ArrayLike, name: str) -> Array:
    """Return a float64 copy of a finite square matrix that is symmetric but for rounding."""
    given = as_matrix(matrix, name)
    values = np.asarray(given.toarray() if sparse.issparse(given) else given, np.float64)
    if values.ndim != 2 or values.shape[0] != values.shape[1]:
        raise ValueError(f"{name} must be square; its shape is {values.shape}.")
    if not np.isfinite(values).all():
        raise ValueError(f"{name} holds NaN or infinite values.")
    if (gap := np.abs(values - values.T)).max(initial=0) > 1e-6:
        j, k = np.unravel_index(gap.argmax(), gap.shape)
        raise ValueError(
            f"{name} must be symmetric, but entry [{j}, {k}] is {values[j, k]:g} "
            f"and entry [{k}, {j}] is {values[k, j]:g}."
        )
    return (values + values.T) / 2


class _Point:
    """The spectrum of A + diag(y), and how far X(y) is from a unit diagonal."""

    def __init__(self, matrix: Array, y: Array, dtype: type, workers: Workers) -> None:
        from scipy.linalg import eigh

        shifted: Array = matrix.astype(dtype)
        shifted.flat[:: len(y) + 1] += y
        values, self.vectors = workers.wait_for(
            lambda: eigh(shifted.T, overwrite_a=True, check_finite=False, driver="evd")
        )
        self.y, self.values = y, values.astype(np.float64)
        self.split = int(np.searchsorted(self.values, 0, "right"))
        kept, positive = self.vectors[:, self.split :], self.values[self.split :]
        self.excess = np.einsum("ik,ik,k->i", kept, kept, positive) - 1
        self.error = np.abs(self.excess).max()
        self.dual = np.sum(positive**2) / 2 - self.y.sum()

    def newton_step(self, workers: Workers) -> Array:
        """Solve J d = −excess by conjugate gradients, where J is the derivative of diag X(y)."""
        from scipy.sparse.linalg import LinearOperator, cg

        dropped, kept = np.split(self.vectors.astype(np.float32), [self.split], axis=1)
        negative, positive = np.split(self.values, [self.split])
        mixing = (2 * positive[:, None] / (positive[:, None] - negative)).astype(np.float32)
        among_kept = product(kept, kept.T, workers) ** 2
        damping = min(1e-4, self.error)

        def derivative(change: Array) -> Array:
            single = change.astype(np.float32)
            across = mixing * product(kept.T * single, dropped, workers)
            mixed = np.einsum("ik,ik->i", product(kept, across, workers), dropped)
            return among_kept @ single + mixed + damping * change

        mixed = np.einsum("ik,ik->i", product(kept**2, mixing, workers), dropped**2)
        diagonal = among_kept.diagonal() + mixed + damping
        shape = among_kept.shape
        return cg(
            LinearOperator(shape, derivative, dtype=np.float64),
            -self.excess,
            rtol=float(np.clip(self.error / 10, 1e-4, 0.01)),
            maxiter=100,
            M=LinearOperator(shape, lambda residual: residual / diagonal, dtype=np.float64),
        )[0]


def _solve(matrix: Array, workers: Workers) -> _Point:
    point = _Point(matrix, np.zeros(len(matrix)), np.float32, workers)
    for done in range(_MAX_STEPS):
        workers.show("repairing the matrix", done, max(done + 1, 12))
        if point.error < _TOLERANCE and point.vectors.dtype == np.float64:
            return point
        rough = point.error > _SINGLE_PRECISION_ABOVE and done < 12
        step = point.newton_step(workers)
        for _ in range(30):
            trial = _Point(matrix, point.y + step, np.float32 if rough else np.float64, workers)
            changed_precision = trial.vectors.dtype != point.vectors.dtype
            if trial.dual < point.dual or trial.error < point.error or changed_precision:
                break
            step /= 2
        point = trial
    raise ValueError("No nearest correlation matrix was found; are the entries correlations?")


def _cholesky(matrix: Array, workers: Workers) -> Array | None:
    try:
        return workers.wait_for(lambda: np.linalg.cholesky(matrix))
    except np.linalg.LinAlgError:
        return None


def repair(matrix: Array, workers: Workers) -> tuple[Array, Array]:
    """Return the correlation matrix nearest to a symmetric one, and its lower Cholesky factor."""
    size = len(matrix)
    require_memory(56 * size**2, f"a correlation matrix of {size:,} genes", "Correlate fewer.")
    matrix = matrix.astype(np.float64)
    np.fill_diagonal(matrix, 1)
    with one_blas_thread():
        factor = _cholesky(matrix, workers)
        if factor is not None and factor.diagonal().min(initial=1) ** 2 >= _FLOOR:
            return matrix, factor
        # A gene that is correlated with no other stays so.
        linked = np.ix_(*[np.count_nonzero(matrix, axis=1) > 1] * 2)
        point = _solve(matrix[linked], workers)
        root = point.vectors[:, point.split :] * np.sqrt(point.values[point.split :])
        root *= np.sqrt((1 - _FLOOR) / (1 + point.excess))[:, None]
        matrix[linked] = workers.wait_for(lambda: root @ root.T)
        np.fill_diagonal(matrix, 1)
        return matrix, workers.wait_for(lambda: np.linalg.cholesky(matrix))


def nearest_correlation(matrix: ArrayLike, *, n_jobs: int | None = None) -> Array:
    """Find the correlation matrix nearest to a symmetric matrix, in the Frobenius norm.

    This is R's ``nearPD(matrix, corr = TRUE)``. Time grows with the cube of the size.

    Parameters
    ----------
    matrix
        A finite symmetric matrix. Its diagonal plays no part.
    n_jobs
        Threads; by default, all the cores that the process may use.

    Returns
    -------
    A float64 array with an exactly unit diagonal, which a Cholesky factorisation accepts. A
    correlation matrix that is positive definite already comes back unchanged.

    Examples
    --------
    >>> import sc_coexpr as scx
    >>> scx.stats.nearest_correlation([[1, 1, 0], [1, 1, 1], [0, 1, 1]]).round(3)[0].tolist()
    [1.0, 0.761, 0.157]
    """
    with Workers(n_jobs) as workers:
        return repair(checked_symmetric(matrix, "matrix"), workers)[0]
