"""Covariates of cells: batches, and the terms of a regression."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..._pairs.strata import CellBasis
from ..._runtime.types import Array


def orthonormal(columns: Array) -> Array:
    """Return an orthonormal basis of columns whose entries are of order 1, or rounding errors."""
    if not columns.size:
        return columns
    vectors, sizes, _ = np.linalg.svd(columns, full_matrices=False)
    return np.ascontiguousarray(vectors[:, sizes > 1e-6 * np.sqrt(len(columns))])


class Covariates(NamedTuple):
    """Covariates in the form that the estimators use. Constant and collinear ones drop out.

    The categorical covariate with the most levels gets an intercept for each level, so that its
    size costs nothing. All else becomes the orthogonal `terms`.
    """

    levels: Array
    batches: Array
    """One code for each combination of all categorical covariates, in the order of `levels`."""
    terms: Array
    numeric: Array
    """The numeric covariates, centred and scaled."""

    @classmethod
    def of(
        cls, n_cells: int, factors: Sequence[Array], numbers: Sequence[Array] = ()
    ) -> "Covariates":
        """Build them from integer codes and from numeric columns."""
        codes = [np.unique(each, return_inverse=True)[1] for each in (*factors, np.zeros(n_cells))]
        levels, *others = sorted(codes, key=lambda each: -each.max())
        batches = np.unique(np.column_stack([levels, *others]), axis=0, return_inverse=True)[1]
        scaled = [(x - x.mean()) / x.std() for x in numbers if np.ptp(x) > 0]
        numeric = np.column_stack([np.empty((n_cells, 0)), *scaled])
        dummies = [each[:, None] == np.arange(1, each.max() + 1) for each in others]
        intercepts = CellBasis(levels[:, None], np.bincount(levels)[levels, None] ** -0.5)
        terms = intercepts.residuals(np.column_stack([numeric, *dummies]))
        terms = orthonormal(terms) * np.sqrt(n_cells)
        return cls(levels, batches.ravel(), terms, numeric)

    def take(self, cells: Array) -> "Covariates":
        """Reorder the cells."""
        return Covariates(*(each[cells] for each in self))
