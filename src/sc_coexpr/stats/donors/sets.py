"""Gene sets by sample, and the tests of their change."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import stdtr

from ..._pairs.samples import SampleCells
from ..._runtime.blas import one_blas_thread
from ..._runtime.types import Array
from . import activity, pairs
from .coherence import Coherence
from .contrast import Change, Comparison, Contrast, sample_weights
from .moments import Scoring, Totals, fit_moments

_LEAST_GAIN = 0.25
"""It is lower only if one side has a fifteenth of the other's variance, which is then noise."""


class SetChanges(NamedTuple):
    """One measure of each set. All but `n_genes` are NaN where it is undefined."""

    n_genes: Array
    change: Array
    se: Array
    pvalue: Array


def sign_matrix(sets: Sequence[tuple[Array, Array]], genes: Array) -> sparse.csr_array:
    """Return ``[gene, set]``: the signs of the weights of `sets`, whose columns are in `genes`."""
    columns, weights = (np.concatenate(each) for each in zip(*sets, strict=True))
    numbers = np.repeat(np.arange(len(sets)), [len(own) for own, _ in sets])
    kept = np.isin(columns, genes) & (weights != 0)
    places = np.searchsorted(genes, columns[kept]), numbers[kept]
    return sparse.csr_array((np.sign(weights[kept]), places), (len(genes), len(sets)))


def adjusted(pvalues: Array) -> Array:
    """Return the Benjamini-Hochberg adjustment over the p-values that are not NaN."""
    from scipy.stats import false_discovery_control

    padj, known = np.full(len(pvalues), np.nan), ~np.isnan(pvalues)
    if known.any():
        padj[known] = false_discovery_control(pvalues[known])
    return padj


def _t_test(contrast: Contrast, change: Change, gain: Array) -> tuple[Array, Array, Array]:
    """Return the estimate and its standard error, both over `gain`, and the p-value."""
    se = np.sqrt(np.where(change.variance > 0, change.variance, np.nan), dtype=np.float64)
    pvalue = 2 * stdtr(contrast.welch_df(change), -np.abs(change.estimate / se))
    return change.estimate / gain, se / gain, np.where(np.isnan(gain), np.nan, pvalue)


@one_blas_thread()
def set_changes(
    cells: SampleCells, comparison: Comparison, signs: sparse.csr_array, reference: Array
) -> dict[str, SetChanges]:
    """Test the "activity" and "coherence" of sets. `reference` flags the witnesses of depth."""
    totals, contrast = Totals.of(cells), Contrast(comparison, activity.HALF_WEIGHT_CELLS)
    levels = activity.activity(totals, signs, reference)
    n_detected = (totals.counts.any(axis=0) @ abs(signs)).astype(np.intp)
    change = contrast.change(np.nan_to_num(levels))
    of_activity = _t_test(contrast, change, np.where(n_detected > 0, 1, np.nan))

    contrast = Contrast(comparison, pairs.HALF_WEIGHT_CELLS)
    moments = fit_moments(cells, Scoring.of(totals, comparison.sides), reference)
    sums = Coherence(cells, moments, signs, contrast.weights)
    change, _ = contrast.change_of_ratio(sums.numerators, sums.denominators)
    gain = np.maximum(contrast.gain(sums.denominators), _LEAST_GAIN)
    of_coherence = _t_test(contrast, change, np.where(sums.n_genes > 1, gain, np.nan))
    return {
        "activity": SetChanges(n_detected, *of_activity),
        "coherence": SetChanges(sums.n_genes, *of_coherence),
    }


@one_blas_thread()
def sample_coherence(
    cells: SampleCells, totals: Totals, signs: sparse.csr_array, reference: Array
) -> tuple[Array, Array]:
    """Return the coherence ``[sample, set]`` and its standard error, for one condition's donors."""
    donors = np.arange(len(cells.sizes))
    moments = fit_moments(cells, Scoring.of(totals, np.zeros_like(donors)), reference)
    weights = sample_weights(donors, cells.sizes, pairs.HALF_WEIGHT_CELLS)
    return Coherence(cells, moments, signs, weights).by_sample(cells)
