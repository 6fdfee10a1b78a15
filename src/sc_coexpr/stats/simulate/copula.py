"""The Gamma-Poisson copula: v ~ N(0, R), z = F⁻¹(Φ(v)) for a Gamma F, x ~ Poisson(depth · z)."""

import copy

import numpy as np

from ..._runtime.types import Array
from ..._runtime.workers import Workers
from .gamma_fit import MAX_SHAPE
from .margins import convert_correlation, log_levels
from .roots import exact_root, factor_root

_MOST_EXACT = 500
"""Up to this many genes, the nearest correlation matrix is found in a fraction of a second."""


def _without(matrix: Array, genes: Array) -> Array:
    """Return a copy of a correlation matrix in which the flagged genes are unrelated to all."""
    result = matrix.copy()
    result[genes] = result[:, genes] = 0
    np.fill_diagonal(result, 1)
    return result


class Copula:
    """Genes with Gamma margins, of which `correlated` share a Gaussian copula.

    `requested` is their correlation matrix: R itself, or with `pearson` that of z. It is spoilt.
    The nearest valid one is used; or, if it is large and `has_factors`, a near one that is far
    cheaper to find. A gene whose expression does not vary is correlated with none.
    """

    def __init__(
        self,
        mean: Array,
        shape: Array,
        correlated: Array,
        requested: Array,
        workers: Workers,
        *,
        pearson: bool = False,
        has_factors: bool = False,
    ) -> None:
        self.mean, self.shape, self.correlated = mean, shape, correlated
        self.pearson = pearson
        self.log_quantiles = log_levels(shape)
        quantiles = self.log_quantiles[correlated]
        if (is_constant := ((mean == 0) | (shape >= MAX_SHAPE))[correlated]).any():
            requested = _without(requested, is_constant)
        if pearson:
            requested = convert_correlation(requested, quantiles, workers, invert=True, copy=False)
        find_root = factor_root if has_factors and len(correlated) > _MOST_EXACT else exact_root
        copula, self.root = find_root(requested, workers)
        change = copula - requested
        np.abs(change, out=change)
        self.repair = {
            "largest": float(change.max(initial=0)),
            "mean": float(change.sum() / max(change.size - len(change), 1)),
        }
        self.nonzero = requested != 0
        self.true_copula = copula.astype(np.float32, copy=False)
        self.true_coexpr = convert_correlation(copula, quantiles, workers, invert=False)
        self.order = np.r_[correlated[self.root.order], np.delete(np.arange(len(mean)), correlated)]
        """The order in which genes are drawn: those of the root come first."""
        self.is_alone = np.ones(len(mean), bool)
        """Flags the genes whose normal is their own."""
        self.is_alone[correlated] = False

    def correlated_part(self) -> "Copula":
        """Return the copula of the correlated genes. They are drawn first, so their counts stay."""
        part, genes = copy.copy(self), self.correlated
        part.mean, part.shape = self.mean[genes], self.shape[genes]
        part.log_quantiles, part.is_alone = self.log_quantiles[genes], self.is_alone[genes]
        part.correlated, part.order = np.arange(len(genes)), self.root.order
        return part

    def decoupled(self, genes: Array) -> "Copula":
        """Return a copula in which the flagged genes are independent, and no more differs."""
        other, own = copy.copy(self), genes[self.correlated]
        other.true_copula = _without(self.true_copula, own)
        other.true_coexpr = _without(self.true_coexpr, own)
        other.nonzero, other.is_alone = _without(self.nonzero, own), self.is_alone | genes
        return other
