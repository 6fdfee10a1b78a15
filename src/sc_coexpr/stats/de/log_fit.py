"""Weighted least squares of log counts on a design, at the cost of the non-zeros.

A count x of a sample of log size L gives y = log2(x + 0.5) − L. That is the value of a zero, which
all genes share, plus d = log2(2 x + 1), which only the non-zeros have.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import sparse

from ... import _kernels
from ..._counts.sums import add_up
from ..._runtime.types import Array
from ..._runtime.workers import Workers, spans
from .table import Table

_STEP = 1 / 256
"""The spacing of the log sizes between which weights are interpolated."""
_FEWEST_INTERPOLATED = 2000
"""Fewer samples all get their own weights."""
_MOST_SUMS = 1 << 22
"""A design of many terms is fitted to a run of genes at a time, whose sums take 32 MB."""


class Nodes(NamedTuple):
    """Real or made-up samples at which weights are computed. Each sample lies between two."""

    like: Array
    """For each node, a sample with the same row of the design."""
    log_size: Array
    around: Array
    """``[sample, 2]``: its nodes."""
    shares: Array
    """``[sample, 2]``: their shares in its weight."""

    @classmethod
    def of(cls, design: Array, log_size: Array) -> "Nodes":
        """Return a grid of sizes for each row of the design, or the samples if they are few."""
        samples = np.arange(len(design))
        if len(design) >= _FEWEST_INTERPOLATED:
            _, like, rows = np.unique(design, return_index=True, return_inverse=True, axis=0)
            steps, part = np.divmod((log_size - log_size.min()) / _STEP, 1)
            width = int(steps.max()) + 2
            below = rows.ravel() * width + steps.astype(np.int64)
            keys, around = np.unique(np.c_[below, below + 1], return_inverse=True)
            if 2 * len(keys) < len(design):
                sizes = log_size.min() + keys % width * _STEP
                return cls(like[keys // width], sizes, around.reshape(-1, 2), np.c_[1 - part, part])
        return cls(samples, log_size, np.c_[samples, samples], np.tile([1.0, 0], (len(design), 1)))


class LogFit:
    """The plain fit of every gene on the orthonormal `basis` of a design, and a weighted one."""

    def __init__(self, counts: Table, basis: Array, log_size: Array, workers: Workers) -> None:
        self._counts, self._basis, self._workers = counts, basis, workers
        of_zeros = basis.T @ (-1 - log_size)
        # The terms, what they leave of a zero's y, and ones. The kernel wants whole vectors.
        self._columns = np.zeros((len(basis), (basis.shape[1] + 5) // 4 * 4))
        self._n_terms = n = basis.shape[1]
        self._columns[:, : n + 2] = np.c_[basis, -1 - log_size - basis @ of_zeros, [1] * len(basis)]
        rest, genes = self._columns[:, n], np.arange(counts.shape[1])

        def add(samples: Array) -> tuple[Array, Array]:
            around, shares = np.zeros((len(samples), 2), np.int64), np.full((len(samples), 2), 0.5)
            return self._of_nonzeros(samples, genes, around, shares, np.ones((1, len(genes))))

        runs = counts.runs(np.arange(len(basis)))
        sums, squares = add_up(workers.stream(add, runs, "fitting"))
        own = sums[:, :n].T
        self._of_zeros, self._coefficients = of_zeros, own + of_zeros[:, None]
        self.log_count = sums[:, n + 1] / len(basis) - 1
        """The mean of log2(x + 0.5)."""
        whole = squares + 2 * sums[:, n] + rest @ rest
        self.residual = _beyond_rounding(whole - np.einsum("kg,kg->g", own, own), whole)
        """The residual sum of squares."""

    def _of_nonzeros(
        self, samples: Array, genes: Array, around: Array, shares: Array, weights: Array
    ) -> tuple[Array, Array]:
        """Return Σ w d · column as ``[gene, column]``, and Σ w d²."""
        sums, squares = np.zeros((len(genes), self._columns.shape[1])), np.zeros(len(genes))
        rows = self._counts.rows(samples, genes)
        _kernels.de.add_log_counts(*rows, self._columns, around, shares, weights, sums, squares)
        return sums, squares

    def weighted(self, nodes: Nodes, weigh: Callable[[Array], Array]) -> Array:
        """Return the last coefficient, its information and the residual sum, for each gene.

        `weigh` turns fitted log counts, ``[node, gene]``, into weights.
        """
        n_genes, n = self._counts.shape[1], self._n_terms
        order = np.argsort(nodes.around[:, 0], kind="stable")
        is_new = np.diff(nodes.around[order, 0], prepend=-1) > 0
        runs = self._counts.runs(order, is_new * n_genes)

        def fit(genes: Array) -> Array:
            def add(samples: Array) -> tuple[Array, Array, Array]:
                first, last = nodes.around[samples[0], 0], nodes.around[samples[-1], 1]
                own, around = slice(first, last + 1), nodes.around[samples] - first
                fitted = (
                    self._basis[nodes.like[own]] @ self._coefficients[:, genes[0] : genes[-1] + 1]
                )
                fitted += nodes.log_size[own, None]
                weights, shares = weigh(fitted), nodes.shares[samples]
                starts, z = np.arange(0, 2 * len(samples) + 1, 2), self._columns[samples, : n + 1]
                by_node = sparse.csr_array((shares.ravel(), around.ravel(), starts)).T
                products = by_node @ (z[:, :, None] * z[:, None]).reshape(len(z), -1)
                of_nonzeros = self._of_nonzeros(samples, genes, around, shares, weights)
                return products.T @ weights, *of_nonzeros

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
