"""The donors of a simulated study: their cells, their depths and their genes' means."""

from typing import NamedTuple

import numpy as np

from ..._runtime.types import Array
from .gamma_fit import GammaFit

_LEAST_CELLS = 10
"""Fewer cells of a type do not show a real sample's depths, so those of all samples are used."""


class Samples(NamedTuple):
    """Each sample's donor, numbered from 0, and whether it is a case. Controls come first."""

    donor: Array
    is_case: Array

    @classmethod
    def of(cls, n_controls: int, n_cases: int, *, paired: bool) -> "Samples":
        """Lay out a study."""
        numbers = np.arange(n_controls + n_cases)
        return cls(numbers % n_controls if paired else numbers, numbers >= n_controls)

    def means(
        self, fit: GammaFit, effects: Array, donor_share: float, rng: np.random.Generator
    ) -> Array:
        """Return the true means ``[gene, sample]``, given log2 `effects` in cases.

        A sample's factor for a gene is log-normal, with mean 1 and the fitted coefficient of
        variation. Its donor has `donor_share` of the variance of its logarithm.
        """
        of_donor = rng.standard_normal((self.donor.max() + 1, len(effects)))[self.donor]
        own = rng.standard_normal(of_donor.shape)
        normal = np.sqrt(donor_share) * of_donor + np.sqrt(1 - donor_share) * own
        variance = np.log1p(fit.sample_cv**2)
        logs = np.sqrt(variance) * normal - variance / 2
        return (fit.mean * np.exp(logs) * np.exp2(np.outer(self.is_case, effects))).T


def resampled_depths(
    depths: Array, real_samples: Array, models: Array, sizes: Array, rng: np.random.Generator
) -> Array:
    """Draw ``sizes[k]`` depths for new sample k, from those of the real sample ``models[k]``."""
    pools = {model: depths[real_samples == model] for model in np.unique(models)}
    pools = {model: own if len(own) >= _LEAST_CELLS else depths for model, own in pools.items()}
    return np.concatenate([rng.choice(pools[m], n) for m, n in zip(models, sizes, strict=True)])
