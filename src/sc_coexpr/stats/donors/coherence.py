"""A gene set's coherence in a sample: the mean correlation of its pairs, free of counting noise.

Pair (j, k) has the weight d_j d_k, for the genes' reliabilities d. With scores u in units of their
standard deviation over all samples, the numerator is Σ d_j d_k cov(u_j, u_k) over the pairs, and
the denominator the like sum of (var u_j + var u_k) / 2. Since Σ_{j≠k} u_j u_k = (Σ u)² − Σ u², a
set costs its non-zeros and not its pairs.
"""

import numpy as np
from scipy import sparse

from ..._pairs.samples import Run, SampleCells, Scores
from ..._runtime.types import Array
from .moments import Moments

_PRECISE = 0.1
"""A denominator with this relative error biases a ratio by 1%. A noisier one is hardly used."""
_LEAST_DENOMINATOR = 0.25
"""A sample's set may have next to no variance, and then has no correlation to speak of."""


def _single(matrix: sparse.sparray) -> sparse.csr_array:
    return sparse.csr_array(matrix, dtype=np.float32)


class Coherence:
    """The two sums of each sample and set, scaled so that the denominators' weighted mean is 1.

    `signs` are ``[gene, set]``, and `weights` are the samples'.
    """

    def __init__(
        self, cells: SampleCells, moments: Moments, signs: sparse.csr_array, weights: Array
    ) -> None:
        # It does not keep `cells`, since its methods may be sent to other processes.
        self._moments, self._weights = moments, weights
        pooled = moments.pooled(weights)
        d, inverse_sd = pooled.reliability, pooled.inverse_sd
        own = sparse.csr_array(abs(signs) * d[:, None])
        by_gene = sparse.csr_array(own * own.sum(axis=0) - own * own)
        self.n_genes = (own > 0).sum(axis=0)
        """The genes of each set that have a correlation. A set needs two."""
        in_denominator = by_gene * inverse_sd[:, None] ** 2
        # Where the genes' variances are mostly noise, their moderated ones set the scale.
        scale = np.maximum(pooled.variance @ in_denominator, by_gene.sum(axis=0) / 2)
        inverse = np.where(self.n_genes > 1, 1 / np.maximum(scale, 1e-300), 0)
        self._in_denominator = _single(in_denominator * inverse)
        self._members = members = _single(signs * (d * inverse_sd)[:, None] * np.sqrt(inverse))
        self._centres, self._squares = moments.mean @ members, _single(members * members)
        self._free = 1 - 1 / moments.sizes[:, None]

        def add(run: Run) -> Array:
            return run.weights @ self._sums(run, moments.scoring.scores(run)) ** 2

        alpha, c = moments.depth_error, moments.sensitivity
        whole = cells.add_up(add, "summing gene sets", width=signs.shape[1]) / self._free
        whole -= 2 * (alpha @ members) * (c @ members)
        self.numerators = whole - (moments.total - 2 * alpha * c) @ self._squares
        self.denominators = 1 + (moments.variance - pooled.variance) @ self._in_denominator

    def _sums(self, run: Run, scores: Scores) -> Array:
        """Return each cell's centred sum of scores over each set."""
        sums = scores.by_set(scores.value, self._members)
        sums -= self._centres[run.sample].astype(np.float32)
        return sums

    def by_sample(self, cells: SampleCells) -> tuple[Array, Array]:
        """Return each sample's coherence and its standard error; NaN for a set that has none.

        It is the pooled value, plus the sample's departure from that over its denominator. The
        noisier this denominator, the more it is drawn to the pooled one.
        """
        moments, r = self._moments, np.clip(self._weights @ self.numerators, -1, 1)
        noise = 2 * (moments.total**2 @ self._in_denominator**2) / (moments.sizes[:, None] - 1)
        own = 1 + (self.denominators - 1) * _PRECISE**2 / (_PRECISE**2 + noise)
        own = np.where(self.n_genes > 1, np.maximum(own, _LEAST_DENOMINATOR), np.nan)
        departure = self.numerators - r * self.denominators
        return r + departure / own, np.sqrt(self._variance(cells, r)) / own

    def _variance(self, cells: SampleCells, r: Array) -> Array:
        """Return the variance of numerator − r · denominator, from each cell's term in it."""
        moments, of_noise = self._moments, _single(self._in_denominator * r)
        of_squares = _single(self._squares + of_noise)

        def add(run: Run) -> Array:
            scores, w = moments.scoring.scores(run), run.weights
            mean = moments.mean[run.sample, scores.counts.indices].astype(np.float32)
            terms = self._sums(run, scores).astype(np.float64) ** 2
            terms -= scores.by_set(scores.value * (scores.value - 2 * mean), of_squares)
            terms += scores.by_set(scores.noise, of_noise)
            return np.array([w @ terms, w**2 @ terms, w**2 @ terms**2])

        sums = cells.add_up(add, "summing errors", width=4 * len(r))
        mean, linear, square = sums.swapaxes(0, 1)
        seen = (square - 2 * mean * linear + mean**2 / moments.sizes[:, None]) / self._free**3
        # Rare genes that never met in a sample's cells show less error than counting alone gives.
        means = moments.scoring.means
        counting = (self._weights @ (moments.noise * means)) / means
        least = (counting @ self._squares) ** 2 - counting**2 @ self._squares**2
        return np.maximum(seen, 2 * least / (moments.sizes[:, None] - 1))
