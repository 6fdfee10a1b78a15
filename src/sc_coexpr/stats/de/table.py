"""A matrix of samples by genes, for methods that need every entry but only a few at a time."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from ... import _kernels
from ..._counts.damage import check_structure
from ..._counts.sources import as_matrix
from ..._runtime.types import Array, Matrix


class Table:
    """A dense or sparse matrix, which hands over runs of rows or columns as dense float64."""

    def __init__(self, matrix: Matrix) -> None:
        self.shape: tuple[int, int] = matrix.shape
        self.is_sparse = sparse.issparse(matrix)
        self.matrix = sparse.csr_array(matrix) if self.is_sparse else matrix
        if self.is_sparse and not self.matrix.has_canonical_format:
            self.matrix = self.matrix.astype(np.float64, copy=True)
            self.matrix.sum_duplicates()

    @cached_property
    def _by_gene(self) -> Matrix:
        return self.matrix.tocsc()

    @cached_property
    def totals(self) -> Array:
        """Each row's sum."""
        if self.is_sparse:  # SciPy would add in the matrix's own type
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
            return weights @ self.matrix.astype(np.float64).power(2)
        return np.einsum("ig,ig,i->g", self.matrix, self.matrix, weights)

    @property
    def most_nonzeros(self) -> Array:
        """For each row, a number that its non-zeros do not exceed."""
        return (
            np.diff(self.matrix.indptr) if self.is_sparse else np.full(self.shape[0], self.shape[1])
        )

    def rows(self, run: slice, function: Callable[[Array], Array] = np.asarray) -> Array:
        """Return some rows, or a `function` of each of their entries."""
        if not self.is_sparse:
            return function(np.ascontiguousarray(self.matrix[run], np.float64))
        out = np.empty((run.stop - run.start, self.shape[1]))
        _fill(out, self.matrix, run, function)
        return out

    def columns(self, run: slice, function: Callable[[Array], Array] = np.asarray) -> Array:
        """Return some columns, or a `function` of each of their entries."""
        if not self.is_sparse:
            return function(np.ascontiguousarray(self.matrix[:, run], np.float64))
        out = np.empty((self.shape[0], run.stop - run.start))
        _fill(out.T, self._by_gene, run, function)
        return out


def _fill(out: Array, compressed: Matrix, run: slice, function: Callable[[Array], Array]) -> None:
    """Write a `function` of a run of a sparse matrix to `out`. It is applied to one zero only."""
    starts = compressed.indptr[run.start : run.stop + 1]
    out[...] = function(np.zeros(1))[0]
    values = function(compressed.data[starts[0] : starts[-1]].astype(np.float64))
    _kernels.voom.scatter(starts, compressed.indices, values, out)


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
