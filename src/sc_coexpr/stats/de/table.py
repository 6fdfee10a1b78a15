"""A matrix of samples by genes, for methods that need every entry but only a few at a time."""

from functools import cached_property

import numpy as np
from scipy import sparse

from ..._runtime.types import Array, Matrix


class Table:
    """A dense or sparse matrix, which hands over runs of rows or columns as dense float64."""

    def __init__(self, matrix: Matrix) -> None:
        self.shape: tuple[int, int] = matrix.shape
        self.is_sparse = sparse.issparse(matrix)
        self.matrix = sparse.csr_array(matrix) if self.is_sparse else matrix

    @cached_property
    def _by_gene(self) -> Matrix:
        return self.matrix.tocsc() if self.is_sparse else self.matrix

    @cached_property
    def totals(self) -> Array:
        """Each row's sum."""
        if self.is_sparse:  # SciPy would add in the matrix's own type
            return self.matrix @ np.ones(self.shape[1])
        return self.matrix.sum(axis=1, dtype=np.float64)

    @cached_property
    def seen(self) -> Array:
        """Whether each column has a value above 0."""
        if self.is_sparse:
            return np.ones(self.shape[0]) @ self._by_gene > 0
        return self.matrix.any(axis=0)

    def rows(self, run: slice) -> Array:
        """Return some rows."""
        return self._dense(self.matrix[run])

    def columns(self, run: slice) -> Array:
        """Return some columns."""
        return self._dense(self._by_gene[:, run])

    def _dense(self, part: Matrix) -> Array:
        if self.is_sparse:
            return part.astype(np.float64).toarray(order="C")
        return np.ascontiguousarray(part, np.float64)
