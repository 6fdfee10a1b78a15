"""Groups that follow the data's own unwanted variation (Gerard 2020, BMC Bioinformatics 21:206)."""

import numpy as np
from scipy import sparse
from scipy.special import ndtri

from ..._runtime.blas import one_blas_thread
from ..._runtime.types import Array, Matrix
from ..._runtime.workers import spans

N_FACTOR_GENES = 500
"""The most abundant genes show the leading factors; the others mostly add counting noise."""


def leading_factors(counts: Matrix, depth: Array, n_factors: int) -> Array:
    """Return the principal components of log-normalised counts, as ``[sample, factor]``."""
    has_depth, matrix = depth > 0, sparse.csr_array(counts, dtype=np.float64)
    scale = np.divide(np.median(depth[has_depth]), depth, out=np.zeros(len(depth)), where=has_depth)
    logs = (sparse.diags_array(scale) @ matrix).log1p().tocsr()
    mean, runs = logs.mean(axis=0), spans(len(depth), 4096)
    with one_blas_thread():
        scatter = sum(part.T @ part for run in runs for part in [logs[run].toarray() - mean])
        values, vectors = np.linalg.eigh(scatter)
        if (rank := int(np.sum(values > 1e-9 * values.max()))) < n_factors:
            raise ValueError(f"confounding names {n_factors} factors, but the data have {rank}.")
        vectors = vectors[:, : -n_factors - 1 : -1]
        # An eigenvector's sign is arbitrary: let its largest entry be positive.
        vectors = vectors * np.sign(vectors[np.abs(vectors).argmax(axis=0), range(n_factors)])
        return logs @ vectors - mean @ vectors


def confounded_groups(factors: Array, confounding: Array, rng: np.random.Generator) -> Array:
    """Return 0 for half of the samples and 1 for the rest, by the median of a hidden normal.

    That normal has the correlations `confounding` with the factors' normal scores.
    """
    n_samples = len(factors)
    scores = ndtri((factors.argsort(axis=0, kind="stable").argsort(axis=0) + 0.5) / n_samples)
    hidden = np.einsum("ik,k->i", scores / scores.std(axis=0), confounding)
    hidden += np.sqrt(max(1 - confounding @ confounding, 0)) * rng.standard_normal(n_samples)
    return (hidden.argsort(kind="stable").argsort() >= (n_samples + 1) // 2).astype(np.intp)
