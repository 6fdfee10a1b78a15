"""How much a gene's mean varies between samples, beyond what their cells' noise explains."""

from typing import NamedTuple

import numpy as np
from scipy.special import xlogy

from ..._runtime.types import Array
from .moderation import Excess

_FIRST_GUESS = 0.05
"""A typical τ² between people. It only sets the first round's weights."""
_MOST_EXPLAINED = 0.9
"""The deviance is only near the cells' number, so the samples may seem to explain all of it."""


class SampleSums(NamedTuple):
    """Sums over the cells of each sample, for depths whose mean is 1."""

    counts: Array
    """``[sample, gene]``."""
    depth: Array
    squared_depth: Array

    def excess(self, dispersion: Array) -> Excess:
        """Estimate τ², the squared coefficient of variation of the samples' true means.

        `dispersion` is φ, that within a sample. A sample's mean y, over the common mean m, has
        the variance τ² + ν, with ν = 1 / (m Σ s) + φ Σ s² / (Σ s)².
        With weights w = 1 / (τ² + ν), τ² is the mean of (y / m − 1)² − ν, weighted by w, after
        Paule and Mandel. The more efficient w² would all but ignore small samples, which in real
        studies are often the odd ones.
        """
        depth, n_samples = self.depth[:, None], len(self.depth)
        means, one_cell = self.counts / depth, self.squared_depth[:, None] / depth**2
        common, variance = self.counts.sum(axis=0) / depth.sum(), _FIRST_GUESS
        for _ in range(3):
            noise = 1 / (common * depth) + dispersion.clip(0) * one_cell
            weights = 1 / (variance + noise)
            shares = weights / weights.sum(axis=0)
            common = (shares * means).sum(axis=0)
            # A sample's squared residual is smaller by its own share in the common mean.
            free = weights * (1 - shares)
            total = free.sum(axis=0)
            typical_noise = (free * noise).sum(axis=0) / total
            estimate = (weights * (means / common - 1) ** 2).sum(axis=0) / total - typical_noise
            variance = np.maximum(estimate, _FIRST_GUESS / 10)
        return Excess(estimate, typical_noise, np.full(len(estimate), n_samples - 1))

    def within(self, dispersion: Array) -> Array:
        """Return the dispersion within a sample, given that of all cells together.

        As in an analysis of variance, φ + 1 / m loses the share of the negative-binomial deviance
        that the samples' means explain. Samples also multiply the variation within them. That adds
        the product of the two to φ where counts are sparse, and takes a third of it where deep.
        """
        n_cells, n_samples = self.depth.sum(), len(self.depth)
        means, common = self.counts / self.depth[:, None], self.counts.sum(axis=0) / n_cells
        phi = dispersion.clip(1e-6)
        terms = xlogy(means, means / common)
        terms -= (means + 1 / phi) * np.log1p(phi * (means - common) / (1 + phi * common))
        explained = np.minimum(
            2 * np.einsum("s,sg->g", self.depth, terms) / n_cells, _MOST_EXPLAINED
        )
        kept = (1 - explained) / max(1 - (n_samples - 1) / n_cells, 1 - _MOST_EXPLAINED)
        between = (dispersion + 1 / common) * (1 - kept)
        deep = phi * common / (1 + phi * common)
        return (dispersion - between) / (1 + between.clip(0, 1) * (1 - 4 / 3 * deep))
