"""Weighted least squares of log counts on a design, without a dense copy of the counts.

A count x of a sample of log size L gives y = log2(x + 0.5) − L. That is the value of a zero, which
all genes share, plus d = log2(2 x + 1), which only the non-zeros have. So a zero costs only its
weight. Weights are not interpolated between samples of like size: on sparse counts the trend is too
steep, and a grid of sizes 0.3% apart moves t by up to 0.03.
"""

from collections.abc import Callable

import numpy as np

from ... import _kernels
from ..._counts.sums import add_up
from ..._runtime.types import Array
from ..._runtime.workers import Workers, spans
from .table import Table

_MOST_SUMS = 1 << 22
"""A design of many terms is fitted to a run of genes at a time, whose sums take 32 MB."""


class LogFit:
    """The plain fit of every gene on the orthonormal `basis` of a design, and a weighted one."""

    def __init__(self, counts: Table, basis: Array, log_size: Array, workers: Workers) -> None:
        self._counts, self._basis, self._log_size, self._workers = counts, basis, log_size, workers
        of_zeros = basis.T @ (-1 - log_size)
        # The terms, what they leave of a zero's y, and ones. The kernel wants whole vectors.
        self._columns = np.zeros((len(basis), (basis.shape[1] + 5) // 4 * 4))
        self._n_terms = n = basis.shape[1]
        self._columns[:, : n + 2] = np.c_[basis, -1 - log_size - basis @ of_zeros, [1] * len(basis)]
        rest, genes = self._columns[:, n], np.arange(counts.shape[1])

        def add(samples: Array) -> tuple[Array, Array]:
            return self._of_nonzeros(samples, genes, np.ones((1, len(genes))))

        runs = counts.runs(np.arange(len(basis)))
        sums, squares = add_up(workers.stream(add, runs, "fitting"))
        own = sums[:, :n].T
        self._of_zeros, self._coefficients = of_zeros, own + of_zeros[:, None]
        self.log_count = sums[:, n + 1] / len(basis) - 1
        """The mean of log2(x + 0.5)."""
        whole = squares + 2 * sums[:, n] + rest @ rest
        self.residual = _beyond_rounding(whole - np.einsum("kg,kg->g", own, own), whole)
        """The residual sum of squares."""

    def _of_nonzeros(self, samples: Array, genes: Array, weights: Array) -> tuple[Array, Array]:
        """Return Σ w d · column as ``[gene, column]``, and Σ w d²."""
        sums, squares = np.zeros((len(genes), self._columns.shape[1])), np.zeros(len(genes))
        rows = self._counts.rows(samples, genes)
        _kernels.de.add_log_counts(*rows, self._columns, weights, sums, squares)
        return sums, squares

    def weighted(self, weigh: Callable[[Array], Array]) -> Array:
        """Return the last coefficient, its information and the residual sum, for each gene.

        `weigh` turns fitted log counts, ``[sample, gene]``, into weights.
        """
        (n_samples, n_genes), n = self._counts.shape, self._n_terms
        runs = self._counts.runs(np.arange(n_samples), n_genes // 2)

        def fit(genes: Array) -> Array:
            coefficients = np.vstack([self._coefficients[:, genes], np.ones(len(genes))])

            def add(samples: Array) -> tuple[Array, Array, Array]:
                weights = weigh(np.c_[self._basis[samples], self._log_size[samples]] @ coefficients)
                z = self._columns[samples, : n + 1]
                products = (z[:, :, None] * z[:, None]).reshape(len(z), -1)
                return products.T @ weights, *self._of_nonzeros(samples, genes, weights)

            products, with_d, squares = add_up(self._workers.stream(add, runs, "weighting"))
            sums = products.reshape(n + 1, n + 1, -1)
            sums[n, n] += 2 * with_d[:, n] + squares
            sums[n, :n] += with_d[:, :n].T
            whole = sums[n, n].copy()
            # Eliminating the terms in turn leaves the last one's information and the residual sum.
            for k in range(n):
                sums[k + 1 :, k + 1 :] -= sums[k + 1 :, k, None] * (sums[k + 1 :, k] / sums[k, k])
            information, residual = sums[-2, -2], _beyond_rounding(sums[n, n], whole)
            return np.array(
                [self._of_zeros[-1] + sums[-1, -2] / information, information, residual]
            )

        parts = spans(n_genes, _MOST_SUMS // (n + 1) ** 2)
        return np.hstack([fit(np.arange(part.start, part.stop)) for part in parts])


def _beyond_rounding(left: Array, whole: Array) -> Array:
    """Return what is `left` of a `whole` sum of squares, or 0 if rounding alone could leave it."""
    return np.where(left > 1e-13 * whole, left, 0)
