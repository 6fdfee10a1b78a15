"""Weighted least squares on covariates, for many genes or pairs at once."""

from collections.abc import Sequence
from typing import Self

import numpy as np

from ..._runtime.types import Array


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

    def __iadd__(self, other: Self) -> Self:
        for row, more in zip(
            [*self._reduced, self._means], [*other._reduced, other._means], strict=True
        ):
            row[:] = [a + b for a, b in zip(row, more, strict=True)]
        self._variance = self._variance + other._variance
        return self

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
