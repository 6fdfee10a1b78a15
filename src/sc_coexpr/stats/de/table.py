"""A matrix of samples by genes, whose values need not be whole numbers."""

from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from ..._counts.damage import check_structure
from ..._counts.matrix import CountMatrix, Rows
from ..._counts.sources import as_matrix
from ..._runtime.types import Array, Matrix
from ..._runtime.workers import spans_up_to

_WORK_PER_TASK = 1 << 19
"""Entries that take a few milliseconds."""


class Table:
    """A dense or sparse matrix, and the sums that tests start from."""

    def __init__(self, matrix: Matrix) -> None:
        self.shape: tuple[int, int] = matrix.shape
        self.is_sparse = sparse.issparse(matrix)
        self.matrix = matrix
        if self.is_sparse:  # SciPy would add in the matrix's own type, or convert it each time
            given = sparse.csr_array(matrix)
            arrays = given.data.astype(np.float64, copy=False), given.indices, given.indptr
            self.matrix = sparse.csr_array(arrays, self.shape)
            if not self.matrix.has_canonical_format:
                self.matrix = self.matrix.copy()
                self.matrix.sum_duplicates()

    @cached_property
    def _by_rows(self) -> CountMatrix:
        return CountMatrix(self.matrix, checked=True)

    @cached_property
    def _squared(self) -> sparse.csr_array:
        arrays = self.matrix.data**2, self.matrix.indices, self.matrix.indptr
        return sparse.csr_array(arrays, self.shape)

    @cached_property
    def totals(self) -> Array:
        """Each row's sum."""
        if self.is_sparse:
            return self.matrix @ np.ones(self.shape[1])
        return self.matrix.sum(axis=1, dtype=np.float64)

    @cached_property
    def gene_totals(self) -> Array:
        """Each column's sum."""
        if self.is_sparse:
            return np.ones(self.shape[0]) @ self.matrix
        return self.matrix.sum(axis=0, dtype=np.float64)

    @property
    def seen(self) -> Array:
        """Whether each column has a value above 0."""
        return self.gene_totals > 0

    def weighted_totals(self, weights: Array) -> Array:
        """Return each row's sum, with a weight for each column."""
        if self.is_sparse:
            return self.matrix @ weights
        return np.einsum("ig,g->i", self.matrix, weights)

    def weighted_squares(self, weights: Array) -> Array:
        """Return each column's sum of squares, with a weight for each row."""
        if self.is_sparse:
            return weights @ self._squared
        return np.einsum("ig,ig,i->g", self.matrix, self.matrix, weights)

    def root_totals(self, samples: Array) -> Array:
        """Return some rows' sums of square roots."""
        return (self.matrix[samples].astype(np.float64, copy=False) ** 0.5).sum(axis=1)

    @property
    def most_nonzeros(self) -> Array:
        """For each row, a number that its non-zeros do not exceed."""
        return (
            np.diff(self.matrix.indptr) if self.is_sparse else np.full(self.shape[0], self.shape[1])
        )

    def rows(self, samples: Array, genes: Array) -> Rows:
        """Return some samples and genes, as kernels read them."""
        return self._by_rows.rows(samples, genes)

    def dense(self, run: slice) -> Array:
        """Return some rows as an array."""
        return np.asarray(self.matrix[run].toarray() if self.is_sparse else self.matrix[run], float)

    def runs(self, samples: Array, work: Array | int = 0) -> list[Array]:
        """Cut `samples` into tasks, by their non-zeros and any further `work` for each."""
        bounds = np.r_[0, np.cumsum(self.most_nonzeros[samples] + work)]
        return [samples[run] for run in spans_up_to(bounds, _WORK_PER_TASK)]


def design_fault(design: Array) -> str | None:
    """Say why no test is possible with this design."""
    if len(design) <= design.shape[1]:
        return f"has {design.shape[1]} columns, so it needs more than {len(design)} samples"
    scale = np.abs(design).max(axis=0)
    if np.linalg.matrix_rank(design / np.where(scale > 0, scale, 1)) < design.shape[1]:
        return "is not of full rank: one column is a combination of the others"
    return None


def checked_samples(counts: Matrix, design: ArrayLike) -> tuple[Table, Array]:
    """Return a user's counts and design without the empty samples, or raise if no test can run."""
    values, terms = as_matrix(counts, "counts"), as_matrix(design, "design").astype(np.float64)
    if values.ndim != 2 or terms.ndim != 2 or len(terms) != values.shape[0]:
        raise ValueError(
            "counts and design must be matrices with a row for each sample; their shapes are "
            f"{values.shape} and {terms.shape}."
        )
    values = values.tocsr() if sparse.issparse(values) else values
    if values.dtype.kind not in "biuf":
        values = values.astype(np.float64)
    if sparse.issparse(values):
        check_structure(values)
    table = Table(values)
    totals, stored = table.totals, np.asarray(values.data) if table.is_sparse else values
    if not (np.isfinite(totals).all() and stored.min(initial=0) >= 0):
        raise ValueError("counts must be finite and from 0 up.")
    if not np.isfinite(terms).all() or not terms.size:
        raise ValueError("design must hold finite numbers.")
    if not totals.all():
        table, terms = Table(values[totals > 0]), terms[totals > 0]
    if fault := design_fault(terms):
        after = "" if totals.all() else f"Without the {np.sum(totals == 0)} empty samples, the "
        raise ValueError(f"{after or 'The '}design {fault}.")
    return table, terms
