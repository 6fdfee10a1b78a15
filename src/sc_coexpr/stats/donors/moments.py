"""Each sample's moments of a bounded score, whose meaning depends on neither mean nor depth.

Let a count x be Poisson with the mean M z, where M is the sample's mean at the cell's depth and z
the cell's relative expression. For t = 1 − a / M, the mean of t^x is exp(−a z) whatever M is. So
the score (1 − t^x) / a is unbiased for (1 − exp(−a z)) / a, which starts as z does and never
exceeds 1 / a. Its covariances between genes, and its variance less that of counting, are the same
in a sample with four times the counts. That is not so for the cube-root scores of a network's
test, and plain moments have no bound.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from ..._pairs.samples import Run, SampleCells, Scores
from ..._runtime.types import Array
from ..network.dispersion import moderated_dispersion

_MOST_CURVATURE = 0.5
"""a for abundant genes. The score then bends about as the cube root does, whose a would be 2/3."""
_SHALLOW = 0.5
"""a may not exceed M, and is chosen so that it does not in cells of this relative depth."""
_PRIOR_COUNTS = 10
"""Donors' means differ by about 30%, which is the error of a mean of this many counts."""
_TYPICAL_DISPERSION = 0.25
"""φ of an abundant gene, past whose inverse more counts make it no better a witness of depth."""
FEWEST_DETECTED = 10
"""A gene that is detected in fewer of a condition's cells has no correlation there."""
_OFF_SHARE, _OFF_RATIO = 0.05, 20
"""Nor has one that is detected in under this share of them, and is this many times as abundant in
the other condition: a few stray cells and ambient RNA give that much."""


class Totals(NamedTuple):
    """Each sample's summed counts."""

    counts: Array
    """``[sample, gene]``."""
    n_detected: Array
    """``[sample, gene]``."""
    sizes: Array
    depth: Array

    @classmethod
    def of(cls, cells: SampleCells) -> "Totals":
        """Add up the counts, in one pass."""

        def add(run: Run) -> Array:
            genes, n_genes = run.counts.indices, run.counts.shape[1]
            return np.array([np.bincount(genes, w, n_genes) for w in (run.counts.data, None)])

        counts, n_detected = cells.add_up(add, "summing samples").swapaxes(0, 1)
        return cls(counts, n_detected, cells.sizes, cells.total_depth)


class Scoring(NamedTuple):
    """What turns counts into scores."""

    means: Array
    """``[sample, gene]``: M at the sample's mean depth."""
    curvature: Array
    """Each gene's a, which all samples share."""
    is_off: Array
    """``[side, gene]``: flags a gene that has no correlation there."""

    @classmethod
    def of(cls, totals: Totals, sides: Array) -> "Scoring":
        """Fit it to samples that are on one of some `sides`, such as conditions."""
        counts, n_detected, sizes, depth = (
            np.array([each[sides == side].sum(axis=0) for side in range(sides.max() + 1)])
            for each in totals
        )
        rates = np.maximum(counts, 0.5) / depth[:, None]
        expected = rates[sides] * totals.depth[:, None]
        own = expected * (totals.counts + _PRIOR_COUNTS) / (expected + _PRIOR_COUNTS)
        lowest = (rates * (depth / sizes)[:, None]).min(axis=0)
        is_rare = n_detected < _OFF_SHARE * sizes[:, None]
        is_off = (n_detected < FEWEST_DETECTED) | is_rare & (_OFF_RATIO * rates < rates.max(axis=0))
        curvature = np.minimum(_SHALLOW * lowest, _MOST_CURVATURE)
        return cls(own / totals.sizes[:, None], curvature, is_off)

    def scores(self, run: Run) -> Scores:
        """Score some cells."""
        return Scores.of(run, self.means, self.curvature)


class Moments(NamedTuple):
    """The scores' weighted moments, as ``[sample, gene]``."""

    scoring: Scoring
    sizes: Array
    """Each sample's effective number of cells."""
    mean: Array
    total: Array
    """The whole variance."""
    noise: Array
    """The part of it that comes of counting."""
    sensitivity: Array
    """c: the change of the mean for a unit change of log depth."""
    depth_error: Array
    """α, such that the error of the depth adds α_j c_k + c_j α_k to every covariance."""

    @property
    def variance(self) -> Array:
        """What neither counting nor the depth's error explains. It is unbiased, so may be < 0."""
        return self.total - self.noise - 2 * self.depth_error * self.sensitivity

    def pooled(self, weights: Array) -> "Pooled":
        """Average over the samples, with `weights` that have a sum of 1."""
        variance, noise = weights @ self.variance, weights @ self.noise
        is_on, moderated = ~self.scoring.is_off.any(axis=0), np.full(len(noise), np.inf)
        if is_on.any():
            n_cells = np.full(is_on.sum(), 1 / np.sum(weights**2 / (self.sizes - 1)))
            given = variance[is_on], np.maximum(noise[is_on], 1e-9), n_cells
            moderated[is_on] = moderated_dispersion(*given)[0]
        return Pooled(variance, moderated**-0.5, is_on / (1 + noise / moderated))

    def factors(self, run: Run, scale: Array) -> tuple[Array, Array]:
        """Return two factors whose product is a run's share of its sample's covariances.

        Each gene is multiplied by its `scale`. Two rows beyond the cells take off the depth's
        error.
        """
        own, scores = (run.sample, run.genes), self.scoring.scores(run)
        left = np.zeros((len(run.depth) + 2, run.counts.shape[1]), np.float32)
        cells, error = left[:-2], left[-2:]
        scores.matrix(scores.value).toarray(out=cells)
        cells -= self.mean[own].astype(np.float32)
        cells *= np.sqrt(run.weights / (1 - 1 / self.sizes[run.sample]), dtype=np.float32)[:, None]
        error[:] = np.sqrt(run.weights.sum()) * np.array(
            [self.depth_error[own], self.sensitivity[own]]
        )
        left *= scale[run.genes].astype(np.float32)
        return left, np.vstack([cells, -error[::-1]])


class Pooled(NamedTuple):
    """Each gene's figures over all samples."""

    variance: Array
    inverse_sd: Array
    """From the moderated variance; 0 for a gene that is off on any side."""
    reliability: Array
    """The share of the score's variance that is not counting noise; 0 for such a gene."""


def fit_moments(cells: SampleCells, scoring: Scoring, reference: Array) -> Moments:
    """Add up the moments in one pass. `reference` flags the genes that witness the depth."""

    def witness_weights(means: Array) -> Array:
        return reference / (1 / means + _TYPICAL_DISPERSION)

    def add(run: Run) -> Array:
        scores, w = scoring.scores(run), run.weights
        values = scores.matrix(scores.value.astype(np.float64))
        witness = values @ witness_weights(scoring.means[run.sample])

        def by_gene(matrix: sparse.csr_matrix, weights: Array) -> Array:
            return matrix.T @ weights

        return np.array(
            [
                by_gene(values, w),
                by_gene(scores.matrix(values.data**2), w),
                by_gene(values, w * witness),
                by_gene(scores.matrix(scores.noise), w * (1 - w)),
                by_gene(scores.matrix(scores.slope), w),
            ]
        )

    mean, square, with_witness, noise, c = cells.add_up(add, "fitting samples").swapaxes(0, 1)
    free, weights = 1 - 1 / cells.effective_sizes[:, None], witness_weights(scoring.means)
    total = (square - mean**2) / free
    with_witness = (with_witness - mean * (weights * mean).sum(axis=1, keepdims=True)) / free
    error = _depth_error(with_witness - weights * total, weights, c)
    return Moments(scoring, cells.effective_sizes, mean, total, noise / free, c, error)


def _depth_error(with_others: Array, weights: Array, c: Array) -> Array:
    """Return α, given each gene's covariance with the weighted sum of the other reference genes.

    The model is that of `network.depth.error`, with the same reference genes. Here it is solved
    without robust weights: the fit is then linear, so it is unbiased in a sample of few cells, and
    its noise shows as variance between donors. With C = Σ w c and A = Σ w α, that covariance is
    α_j (C − 2 w_j c_j) + c_j A.
    """
    whole = (weights * c).sum(axis=1, keepdims=True)
    # No gene can be told from the depth if it is most of the witness.
    inverse = 1 / np.maximum(whole - 2 * weights * c, np.maximum(whole / 4, 1e-12))
    summed = (weights * with_others * inverse).sum(axis=1, keepdims=True)
    summed /= 1 + (weights * c * inverse).sum(axis=1, keepdims=True)
    return (with_others - c * summed) * inverse
