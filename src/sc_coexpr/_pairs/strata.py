"""What sums over cells need to know of each cell, and the sums that are kept by stratum."""

from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from .. import _kernels
from .._counts.sums import add_into
from .._kernels import PANEL
from .._runtime.types import Array
from .panels import from_panels, n_panels


class CellBasis(NamedTuple):
    """Orthonormal columns over the cells. Cell i has ``values[i]`` in ``columns[i]``, else 0."""

    columns: Array
    values: Array

    def residuals(self, table: Array) -> Array:
        """Return what the basis does not explain of `table`, which is ``[cell, column]``."""
        starts = np.arange(len(table) + 1) * self.columns.shape[1]
        basis = sparse.csr_array((self.values.ravel(), self.columns.ravel(), starts))
        basis = basis.astype(table.dtype)
        return table - basis @ (basis.T @ table)

    def extended(self, values: Array, groups: Array) -> "CellBasis":
        """Append the columns of `values`, each cut into one column for each of `groups`."""
        width = values.shape[1]
        columns = self.columns.max() + 1 + groups[:, None] * width + np.arange(width)
        return CellBasis(np.hstack([self.columns, columns]), np.hstack([self.values, values]))


class CellData(NamedTuple):
    """A row for each cell. Its first two entries in the basis are its stratum's mean and trend."""

    depth: Array
    batches: Array
    strata: Array
    basis_columns: Array
    basis_values: Array

    @property
    def basis(self) -> CellBasis:
        """What the design explains."""
        return CellBasis(self.basis_columns, self.basis_values)

    def take(self, cells: slice) -> "CellData":
        """Return the rows of some cells."""
        return CellData(*(each[cells] for each in self))


class StratumPowers:
    """Each gene's sums of powers of its scores, by stratum.

    Scores in strata that are not `usable` are set to 0. With `n_columns`, the squared scores are
    also projected on a basis of that size.
    """

    def __init__(self, n_genes: int, usable: Array, n_columns: int = 0) -> None:
        self._n_genes, self._usable = n_genes, usable
        self._sums = np.zeros((n_panels(n_genes), len(usable), 5, PANEL))
        self._along = np.zeros((n_panels(n_genes), n_columns, PANEL))

    def __iadd__(self, other: Self) -> Self:
        add_into((self._sums, self._along), (other._sums, other._along))
        return self

    def add(self, cells: CellData, scores: Array, panel: int) -> None:
        """Take in one panel of the scores of a block of cells."""
        given = cells.strata, cells.basis_values, self._usable
        _kernels.scores.add_powers(scores, *given, self._sums[panel])
        if self._along.size:
            _kernels.products.project(scores**2, *cells.basis, self._along[panel])

    @property
    def by_gene(self) -> Array:
        """Σ u, Σ u², Σ u³, Σ u⁸ and Σ u · trend, as ``[stratum, sum, gene]``."""
        return from_panels(self._sums, self._n_genes)

    @property
    def squares_along(self) -> Array:
        """The coefficients of u², as ``[column, gene]``."""
        return from_panels(self._along, self._n_genes)
