"""Covariates of cells, and weighted least squares on them for many genes or pairs at once."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ..._runtime.types import Array

_CELLS_A_TREND = 10


def _column_space(columns: Array, groups: Array) -> Array:
    """Return an orthonormal basis of what is left of `columns` after centring within `groups`."""
    sums = np.zeros((groups.max() + 1, columns.shape[1]))
    np.add.at(sums, groups, columns)
    centred = columns - (sums / np.maximum(np.bincount(groups), 1)[:, None])[groups]
    if not centred.size:
        return centred
    vectors, sizes, _ = np.linalg.svd(centred, full_matrices=False)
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
        terms = _column_space(np.column_stack([numeric, *dummies]), levels) * np.sqrt(n_cells)
        return cls(levels, batches.ravel(), terms, numeric)

    def take(self, cells: Array) -> "Covariates":
        """Reorder the cells."""
        return Covariates(*(each[cells] for each in self))

    def by_batch(self) -> "Covariates":
        """Return the model with an intercept for each batch, not a sum of one for each factor."""
        terms = _column_space(self.numeric, self.batches) * np.sqrt(len(self.batches))
        return self._replace(levels=self.batches, terms=terms)

    def trends(self, strata: Array) -> tuple[Array, Array]:
        """Return bases of polynomials in the numeric covariates: of all cells, then of each batch.

        Effects on expression multiply, so a trend is curved and differs by batch. A basis is as
        rich as its cells can afford, up to cubic terms.
        """
        x = self.numeric
        if not (n_columns := x.shape[1]):
            return x, x
        products = [x[:, [a]] * x[:, a:] for a in range(n_columns)]
        columns = np.hstack([x, *products, x**3])
        common = _column_space(columns[:, : max(len(x) // _CELLS_A_TREND, n_columns)], strata)
        own = np.zeros((len(x), columns.shape[1] * bool(self.batches[-1])))
        for first, stop in pairwise(np.searchsorted(self.batches, np.arange(self.batches[-1] + 2))):
            size = min((stop - first) // _CELLS_A_TREND, own.shape[1])
            basis = _column_space(columns[first:stop, :size], strata[first:stop] - strata[first])
            own[first:stop, : basis.shape[1]] = basis
        return common, own


class LevelRegression:
    """Weighted least squares with an intercept for each level, and slopes that they share.

    Each level hands in ``sums[a][b]`` = Σ w t_a t_b for b ≤ a, where t is 1, the terms, and last
    the response (whose own square is not needed). Each sum is an array, with one regression for
    each of its elements.
    """

    def __init__(self, n_terms: int) -> None:
        self._reduced: list[list[Array | float]] = [[0.0] * n_terms for _ in range(n_terms + 1)]
        self._means: list[Array | float] = [0.0] * (n_terms + 1)
        self._variance: Array | float = 0.0

    def add(
        self, share: float, sums: Sequence[Sequence[Array]] | Array, *, variance: bool = False
    ) -> None:
        """Take in a level that holds `share` of the cells, and eliminate its intercept."""
        inverse = 1 / sums[0][0]
        for a, row in enumerate(self._reduced):
            mean = sums[a + 1][0] * inverse
            for b in range(min(a + 1, len(row))):
                row[b] = row[b] + (sums[a + 1][b + 1] - mean * sums[b + 1][0])
            self._means[a] = self._means[a] + share * mean
        if variance:
            self._variance = self._variance + share**2 * inverse

    def merge(self, other: "LevelRegression") -> None:
        """Take in the levels that `other` has."""
        for row, more in zip(
            [*self._reduced, self._means], [*other._reduced, other._means], strict=True
        ):
            row[:] = [a + b for a, b in zip(row, more, strict=True)]
        self._variance = self._variance + other._variance

    def solve(self) -> tuple[Array, Array, list[Array]]:
        """Return the fit at the mean covariates, its variance for unit noise, and the slopes."""
        rows, means, variance = self._reduced, self._means, self._variance
        n_terms = len(rows) - 1
        for k in range(n_terms):
            # A pivot that rounding has used up belongs to a term that these weights cannot fit.
            pivot = np.where(np.asarray(rows[k][k]) != 0, rows[k][k], np.inf)
            variance = variance + means[k] ** 2 / pivot
            for a in range(n_terms, k, -1):
                factor = rows[a][k] / pivot
                for b in range(k + 1, min(a + 1, n_terms)):
                    rows[a][b] = rows[a][b] - factor * rows[b][k]
                means[a], rows[a][k] = means[a] - factor * means[k], factor
        slopes: list[Array] = []
        for k in reversed(range(n_terms)):
            later = sum(rows[a][k] * slope for a, slope in enumerate(slopes, k + 1))
            slopes.insert(0, np.asarray(rows[-1][k] - later))
        return np.asarray(means[-1]), np.asarray(variance), slopes
