"""The error that all pairs share through the depth, which no sum of counts is free of.

If a cell's log depth is off by δ, then to first order

    cov_jk / (μ_j μ_k) = true_jk + a_j + a_k,    a_j = var δ / 2 − cov(log z_j, δ).

So the error has one number a gene. On the scale of the test's t it is α_j c_k + c_j α_k, where c is
a score's sensitivity to depth and α = a c. Reference genes are unrelated to most other genes, so a
robust regression on a gene's t with them gives its α.
"""

from typing import NamedTuple

import numpy as np

from .... import _kernels
from ...._runtime.types import Array

FEWEST_CELLS = 20
"""A gene that fewer cells carry has too skewed a t to fit, and gets the α of a typical gene."""
_CUTS = (40.0, 13.0, 7.0, 4.7, 4.7)
"""The biweight's reach in each round. It ends at 4.7 deviations, which costs 5% of efficiency."""


class DepthError(NamedTuple):
    """The error of each gene, in the order of the layout."""

    sensitivity: Array
    """c."""
    offset: Array
    """a."""
    uncertainty: Array
    """The variance of α."""
    outside: Array
    """Flags the genes that are no reference genes."""
    doubt: Array
    """The relative variance of c, for a gene too rare to fit: 1 / the cells that carry it."""

    @classmethod
    def none(cls, n_genes: int) -> "DepthError":
        """Return the error of an exact depth."""
        zeros = np.zeros(n_genes)
        return cls(zeros, zeros, zeros, zeros > 0, zeros)

    def times(self, scale: Array) -> tuple[Array, Array]:
        """Return two factors ``[2, gene]`` whose product is scale_j scale_k (a_j + a_k)."""
        left = np.array([scale * self.offset, scale])
        return left, left[::-1]

    @property
    def added_variance(self) -> tuple[Array, Array]:
        """Two factors of the variance that the fit adds to t.

        It adds none to a pair with a reference gene, whose own t is part of the fit.
        """
        square = self.sensitivity**2
        of_offset = square * (self.offset**2 + np.median(self.offset**2))
        left = np.array([self.uncertainty, square * self.doubt, of_offset, square * self.outside])
        return left, left[::-1]


def fit_depth_error(t: Array, reference: Array, sensitivity: Array, carrying: Array) -> DepthError:
    """Fit α to `t`, which has a row for every gene and a column for each of `reference`.

    `carrying` is the number of cells that carry each gene's variance.
    """
    c, own = sensitivity, reference.astype(np.uint32)
    alpha, among, scale = np.zeros(len(t)), t[reference].astype(np.float64), 1.0
    # The reference genes' own α depend on each other, so they are solved for together.
    own_c, others = c[reference], 1 - np.eye(len(reference))
    for cut in (np.inf, *_CUTS):
        half = np.outer(alpha[reference], own_c)
        rest = among - half - half.T
        if np.isfinite(cut):
            scale = max(1.4826 * float(np.median(np.abs(rest[::4]))), 1)
        weights = others * np.maximum(1 - (rest / (cut * scale)) ** 2, 0) ** 2
        normal = weights * np.outer(own_c, own_c) + np.diag(weights @ own_c**2 + 1e-6)
        alpha[reference] = np.linalg.solve(normal, (weights * among) @ own_c)
    outside = np.ones(len(t), bool)
    outside[reference] = False
    # A gene that is no part of the depth has the opposite offset of one that is.
    alpha[outside] = -c[outside] * (alpha[reference] @ own_c) / (own_c @ own_c)
    for cut in _CUTS[1:]:
        on_t, on_alpha, information = _kernels.reference.biweight_sums(
            t, own, alpha, c, cut * scale
        )
        information = np.maximum(information, 1e-6)
        alpha[outside] = ((on_t - c * on_alpha) / information)[outside]
    noise = 1 / information
    expected, kept = _expected(alpha, noise, c, outside)
    fitted = np.clip(carrying / FEWEST_CELLS - 0.5, 0, 1)
    kept *= fitted
    offset = (expected + kept * (alpha - expected)) / np.maximum(c, 1e-12)
    return DepthError(c, offset, kept * noise, outside, (1 - fitted) / np.maximum(carrying, 1))


def _expected(alpha: Array, noise: Array, c: Array, outside: Array) -> tuple[Array, Array]:
    """Return the α of a typical gene, and the share of each gene's own departure that is real.

    Where the fit finds only noise, correcting for it would cost power. Reference genes keep all of
    theirs: for them the fit takes noise out of t, and adds none.
    """
    inside = ~outside
    expected = np.where(outside, -c, c) * (alpha[inside] @ c[inside]) / (c[inside] @ c[inside])
    squares = (alpha - expected) ** 2 / noise
    # The variance of a, from the genes that can show it.
    weights = (c**2 / noise)[outside]
    real = max(weights @ (np.minimum(squares[outside], 16) - 1) / max(weights @ weights, 1e-300), 0)
    kept = np.maximum(real * c**2 / (real * c**2 + noise), 1 - 9 / np.maximum(squares, 9))
    return expected, np.where(outside, kept, 1)
