"""The calibrated test of both estimators: per-cell scores, permuted within strata."""

from collections.abc import Callable, Iterable

import numpy as np
from scipy import sparse

from ... import _kernels
from ..._pairs.strata import StratumPowers
from ..._pairs.tiles import LowRank, Pairs
from ..._runtime.types import Array
from .depth.error import DepthError
from .strata import Strata

_LEAST_VARIANCE = 1e-3
"""Two rare genes that share no stratum have hardly any variance: rounding is no evidence."""


class PermutationTest:
    """Turns tiles of `products`, Σ u_j u_k, into z.

    With scores u centred in each stratum of m cells, a = Σ u² and b = Σ u³, T = Σ u_j u_k has
    variance Σ a_j a_k / (m − 1) and third moment Σ b_j b_k m / ((m − 1)(m − 2)) over the
    strata. For t = T / sd and skew γ, both taken on the side of T, the Wilson-Hilferty form of
    the Pearson III tail is z = 6 ((1 + γ t / 2)^⅓ − 1) / γ + γ / 6.

    A stratum's linear trend in log depth is taken out of T and a too, for one more degree of
    freedom: a small batch is a single stratum, in which deep cells see more genes.

    The short side gets the normal tail, of which it uses only about e^−x, with x = γ z³ / 6. So
    the long side's p is not twice its tail, but 1 + e^−x times it. In closed form, and a little
    on the safe side, z² grows by log 4 · x / sqrt(x² + 2.4) · z² / (z² + 1). z never exceeds t.

    That tail is too thin where one cell alone can give t, as when two very rare genes meet
    once. So p is at least Markov's bound, the least of 1 / t², H / t⁸ and 0.06. Here
    H = Σ h_j h_k / (m sd⁸), with h = Σ u⁸, so that H / t⁸ is the chance of such a meeting if t
    is the largest one. Past t = 1.5 H^⅙ it takes several, and the limit on z grows with t.

    Scores of cells d apart in depth order may have the `autocorrelation` ρ_d, for d from 1.
    Each such couple of cells adds ρ_d² times the two genes' variances there to that of T.

    A numeric covariate moves a gene's variance along with its mean. Where the variances of two
    genes move together, the product of their u² along the covariates' basis is added to that of T.
    """

    def __init__(
        self,
        strata: Strata,
        products: Callable[[Pairs], Array],
        powers: StratumPowers,
        autocorrelation: Iterable[float] = (),
    ) -> None:
        size, df = strata.sizes[:, None].astype(float), np.bincount(strata.labels, strata.free)
        self.n_cells = max(float(df[strata.usable].sum()), 1)
        """The degrees of freedom that the strata leave."""
        total, squares, cubes, eighths, trend = powers.by_gene.swapaxes(0, 1)
        mean = total / size
        a = np.maximum(squares - total * mean - trend**2, 0)
        b = cubes - 3 * mean * squares + 2 * total * mean**2
        # Scores that vary by rounding alone say nothing.
        self._varies = a.sum(axis=0) > 1e-10 * squares.sum(axis=0)
        scale = self._varies / np.sqrt(np.where(self._varies, a.sum(axis=0), 1))
        # With this, T has a variance near 1, and its eighth moment stays within float32.
        scale *= len(strata.labels) ** 0.25
        a, b, h = a * scale**2, b * scale**3, eighths * scale**8
        # b and h still hold what the trend or the centring took out of a.
        b, h = np.clip(b, -4 * a**1.5, 4 * a**1.5), np.minimum(h, a**4) * (h > 1e-12)
        self.carrying_cells = a.sum(axis=0) ** 3 / np.maximum(b.sum(axis=0) ** 2, 1e-12)
        """For each gene, the number of equal counts among zeros that would be as skewed."""
        self.heaviest_share = float(np.max(a.mean(axis=1) / size[:, 0])) / len(strata.labels) ** 0.5
        """The share of a typical gene's variance in one cell, where that share is largest."""
        coupling = sparse.diags_array(0.5 / np.maximum(df, 1))
        for lag, rho in enumerate(autocorrelation, 1):
            together = strata.batches[:-lag] == strata.batches[lag:]
            near, far = strata.labels[:-lag][together], strata.labels[lag:][together]
            weights = rho**2 / (size[near, 0] * size[far, 0])
            coupling = coupling + sparse.csr_array((weights, (near, far)), coupling.shape)
        along = powers.squares_along[2 * len(size) :] * scale**2
        self._products, self._scale = products, scale.astype(np.float32)
        self._mean = LowRank(np.vstack([total, trend]) * scale, np.vstack([mean, trend]) * scale)
        self._variance = LowRank(a, coupling @ a + coupling.T @ a)
        self._variance.append(*np.full((2, 1, len(scale)), np.sqrt(_LEAST_VARIANCE)))
        self._along = LowRank(along, along) if len(along) else None
        self._third = LowRank(b, b * size / np.maximum((size - 1) * (size - 2), 1))
        self._eighth = LowRank(h, h / size)

    def standardised(self, pairs: Pairs) -> Array:
        """Return T less its mean, on a scale on which its variance is near 1."""
        total = self._products(pairs)
        total *= pairs.outer(self._scale)
        total -= self._mean[pairs]
        return total

    def take_out(self, error: DepthError) -> None:
        """Subtract the depth's error from T, and allow for the noise of its fit."""
        self._mean.append(*(each * self._varies for each in error.times(error.sensitivity)))
        self._variance.append(*error.added_variance)

    def _variance_of(self, pairs: Pairs) -> Array:
        variance = self._variance[pairs]
        if self._along:
            variance += np.maximum(self._along[pairs], 0)
        return variance

    def t(self, pairs: Pairs) -> Array:
        """Return T over its standard deviation."""
        return self.standardised(pairs) / np.sqrt(self._variance_of(pairs))

    def __call__(self, pairs: Pairs) -> tuple[Array, Array]:
        """Return z, and the evidence that shrinkage starts from.

        That is z up to 5, where a few cells could have given t, and then goes over to t.
        """
        z, moments = (
            self.standardised(pairs),
            (self._variance_of(pairs), self._third[pairs], self._eighth[pairs]),
        )
        evidence = np.empty_like(z)
        _kernels.scores.skewed_z(z.ravel(), evidence.ravel(), *(each.ravel() for each in moments))
        return z, evidence
