"""The model of a study's design, which the tests of pairs and of gene sets share.

Each sample gives one value. The values are regressed on the tested column and the covariates by
generalised least squares, under a working guess at their covariance. That guess affects power only:
the variance of the slope comes from each donor's residuals, enlarged for the donor's leverage, and
has Satterthwaite's degrees of freedom (Bell and McCaffrey 2002, Survey Methodology 28:169). With
equal samples and no covariates, this is the paired t-test or Welch's.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from ..._runtime.types import Array, Matrix

_WITHIN_DONOR = 0.5
"""The guess at the correlation of a donor's samples: halfway between pairing and ignoring it."""
_MOST_DENSE = 64
"""Up to this many samples, a dense product is faster than a sparse one."""


class Comparison(NamedTuple):
    """What is known of each sample of one test."""

    donors: Array
    sizes: Array
    """The number of cells."""
    tested: Array
    """0 for the reference and 1 for the other condition, or a numeric trait."""
    sides: Array
    """0 or 1: the condition, or whether the trait is in its upper half."""
    covariates: Array
    """``[sample, column]``, without an intercept."""


class Change(NamedTuple):
    """The slope of each outcome on the tested column."""

    estimate: Array
    terms: Array
    """``[donor, outcome]``; their sum of squares is the estimate's variance."""

    @property
    def variance(self) -> Array:
        """The square of the standard error."""
        return np.einsum("do,do->o", self.terms, self.terms)


def column_space(columns: Array) -> Array:
    """Return an orthonormal basis of `columns`, which are of like size and may be collinear."""
    vectors, sizes, _ = np.linalg.svd(columns, full_matrices=False)
    return vectors[:, sizes > 1e-8 * sizes[0]]


def sample_weights(donors: Array, sizes: Array, half_weight_cells: float) -> Array:
    """Weigh samples by n / (n + `half_weight_cells`), to a sum of 1.

    n is the harmonic mean of the cells of the donor's samples. Since these all have one weight, the
    donor's own effect cancels between them.
    """
    noise = np.bincount(donors, 1 / sizes)[donors] / np.bincount(donors)[donors]
    weights = 1 / (1 + half_weight_cells * noise)
    return weights / weights.sum()


def _power(symmetric: Array, exponent: float) -> Array:
    """Return a negative power of a matrix, within the space on which it is not 0."""
    values, vectors = np.linalg.eigh(symmetric)
    return (vectors * np.where(values > 1e-8, values, np.inf) ** exponent) @ vectors.T


class _Terms:
    """Turns the samples' values into each donor's term of the error of one weighted sum."""

    def __init__(self, factors: Matrix, whiten: Matrix, basis: Array) -> None:
        own, self._of_fit = factors @ whiten, factors @ basis
        self.covariance = (factors @ factors.T).toarray() - self._of_fit @ self._of_fit.T
        """The terms' covariance, if the working guess is right."""
        self._own = own.astype(np.float32)
        self._own = self._own.toarray() if len(basis) <= _MOST_DENSE else self._own
        self._of_fit = self._of_fit.astype(np.float32)

    def __call__(self, values: Array, coefficients: Array) -> Array:
        terms = self._own @ values
        terms -= self._of_fit @ coefficients
        return terms


class Contrast:
    """The slope on a `Comparison`'s tested column. Its methods take ``[sample, outcome]``.

    A sample of `half_weight_cells` has half the weight of a huge one.
    """

    def __init__(self, comparison: Comparison, half_weight_cells: float) -> None:
        donors = np.unique(comparison.donors, return_inverse=True)[1]
        weights = sample_weights(donors, comparison.sizes, half_weight_cells)
        members = [np.flatnonzero(donors == donor) for donor in range(donors.max() + 1)]
        back = np.argsort(np.concatenate(members))

        def by_donor(blocks: list[Array]) -> Matrix:
            # One sparse array among the blocks makes the result an array, not a matrix.
            diagonal = sparse.block_diag([sparse.coo_array(blocks[0]), *blocks[1:]], "csr")
            return diagonal[back][:, back]

        guesses = [
            (_WITHIN_DONOR + (1 - _WITHIN_DONOR) * np.eye(len(own))) / weights[own[0]]
            for own in members
        ]
        whiten = by_donor(
            [_power(guess / guess.max(), -0.5) / guess.max() ** 0.5 for guess in guesses]
        )
        others = column_space(whiten @ np.c_[np.ones(len(donors)), comparison.covariates])
        tested = whiten @ (comparison.tested - comparison.tested.mean())
        tested -= others @ (others.T @ tested)
        basis, slope = np.c_[others, tested / np.linalg.norm(tested)], tested / (tested @ tested)
        enlarge = by_donor([_power(np.eye(len(o)) - basis[o] @ basis[o].T, -0.5) for o in members])

        def terms_of(whitened: Array) -> _Terms:
            places = donors, np.arange(len(donors))
            return _Terms(sparse.csr_array((enlarge @ whitened, places)), whiten, basis)

        self._of_slope = terms_of(slope)
        self._of_mean = terms_of(by_donor(guesses) @ (whiten @ weights))
        self._fit = (whiten @ basis).T.astype(np.float32)
        self._tested = comparison.tested - comparison.tested.mean()
        self.weights = weights.astype(np.float32)
        """Each sample's weight in a mean over them."""
        self.slope = (whiten @ slope).astype(np.float32)
        """Each sample's coefficient in the slope."""
        covariance = self._of_slope.covariance
        self.is_replicated = bool(np.trace(covariance) > 0.999 * (slope @ slope))
        """False if some of the slope rests on a donor whom the model fits exactly."""
        self.df = _satterthwaite(covariance)
        """The degrees of freedom of the slope's variance, if the working guess is right."""
        # Donors of one side, of the other and of both may differ in variance.
        kinds = np.array(
            [np.sign(np.unique(comparison.sides[own]).mean() - 0.5) for own in members]
        )
        self._kinds = np.unique(kinds)[:, None] == kinds

    def change(self, values: Array) -> Change:
        """Return the slope of `values`."""
        values = values - values[0]
        return Change(self.slope @ values, self._of_slope(values, self._fit @ values))

    def change_of_ratio(self, numerators: Array, denominators: Array) -> tuple[Change, Array]:
        """Return the slope of a correlation, and its pooled value r.

        The `denominators` have a weighted mean of 1. A sample's own ratio would be biased by their
        noise, so the value regressed is numerator − r · denominator, as in Fieller's theorem. Where
        the denominators have a slope too, the error of r carries over. The variance is the larger
        of those with and without that error, which keeps t near 1 if one sample holds all variance.
        """
        pooled = np.clip(self.weights @ numerators, -1, 1)
        values = numerators - pooled * denominators
        coefficients = self._fit @ values
        plain = Change(self.slope @ values, self._of_slope(values, coefficients))
        carried = self._of_mean(values, coefficients)
        carried *= -(self.slope @ denominators)
        carried += plain.terms
        is_larger = Change(plain.estimate, carried).variance > plain.variance
        return Change(plain.estimate, np.where(is_larger, carried, plain.terms)), pooled

    def gain(self, denominators: Array) -> Array:
        """Return what `change_of_ratio` gives for a true slope of 1, with these denominators."""
        centre = (self.weights * self._tested) @ denominators
        return (self.slope * self._tested) @ denominators - centre * (self.slope @ denominators)

    def welch_df(self, change: Change) -> Array:
        """Return each outcome's degrees of freedom, which are fewer if one side is the noisier."""
        covariance = self._of_slope.covariance
        own_df = [_satterthwaite(covariance[np.ix_(own, own)]) for own in self._kinds]
        parts = self._kinds @ change.terms.astype(np.float64) ** 2 + 1e-100
        return np.minimum(parts.sum(axis=0) ** 2 / (np.reciprocal(own_df) @ parts**2), self.df)


def _satterthwaite(covariance: Array) -> float:
    """Return the degrees of freedom of a sum of squares of terms with this `covariance`."""
    return max(float(np.trace(covariance) ** 2 / max(np.sum(covariance**2), 1e-300)), 1)
