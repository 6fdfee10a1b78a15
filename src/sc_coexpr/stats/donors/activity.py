"""A gene set's activity in a sample: its expression in the sample's summed counts."""

import numpy as np
from scipy import sparse

from ..._runtime.types import Array
from .moments import Totals

HALF_WEIGHT_CELLS = 25
"""Cells differ in a set's expression by about 50% and donors by 10%, as means of 25 cells do."""
_FULL_WEIGHT_COUNTS = 10
"""A gene with fewer counts in a sample is mostly counting noise, and gets less weight."""


def _sizes(totals: Totals, reference: Array) -> Array:
    """Return each sample's depth, from the half of the reference genes that change the least.

    A strong response takes a large share of all counts, so by their sum all other genes would fall.
    """
    rates = totals.counts[:, reference] / totals.depth[:, None]
    if not (seen := rates.any(axis=0)).any():
        return totals.depth
    ratios = rates[:, seen] / rates[:, seen].mean(axis=0)
    spread = np.var(ratios - np.median(ratios, axis=1, keepdims=True), axis=0)
    factors = ratios[:, spread <= np.median(spread)].mean(axis=1)
    return totals.depth * np.where(factors > 0, factors, 1)


def activity(totals: Totals, signs: sparse.csr_array, reference: Array) -> Array:
    """Return log2 of each set's expression over that in an average sample, as ``[sample, set]``.

    The expression is the mean over genes, each relative to its own mean, so that one abundant gene
    does not stand for the set. `signs` are ``[gene, set]``; genes of negative sign count against
    the others. A set that has no counts is NaN.
    """
    sizes = _sizes(totals, reference)
    sizes = sizes / sizes.mean()
    typical = (totals.counts / sizes[:, None]).mean(axis=0)
    weights = (typical > 0) / (typical + _FULL_WEIGHT_COUNTS)
    logs, n_genes = np.zeros((len(sizes), signs.shape[1])), np.zeros(signs.shape[1])
    for sign in (1, -1):
        members = (sign * signs > 0) * weights[:, None]
        expected, own_genes = typical @ members, (members > 0).sum(axis=0)
        # Half a count, so that a sample without any has a logarithm.
        half = 0.5 * members.sum(axis=0) / np.maximum(own_genes, 1) + (own_genes == 0)
        found = np.maximum(totals.counts @ members, half) / sizes[:, None]
        logs += sign * own_genes * np.log2(found / np.maximum(expected, 1e-300))
        n_genes += own_genes
    return logs / np.where(n_genes > 0, n_genes, np.nan)
