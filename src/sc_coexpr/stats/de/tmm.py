"""The trimmed mean of M values (Robinson and Oshlack 2010, Genome Biol 11:R25)."""

import numpy as np

from ... import _kernels
from ..._runtime.types import Array
from ..._runtime.workers import Workers, spans
from .table import Table


def tmm_factors(counts: Table, workers: Workers) -> Array:
    """Return each sample's scale factor, with geometric mean 1. No sample may be empty.

    The reference is the sample whose upper quartile of shares is nearest the mean one. Where most
    quartiles are 0, it is the sample with the largest sum of square roots, as in edgeR.
    """
    totals, seen = counts.totals, counts.seen
    runs = spans(len(totals), (1 << 17) // counts.shape[1])
    place = 0.75 * (seen.sum() - 1) + (~seen).sum()
    is_zero = counts.most_nonzeros < counts.shape[1] - np.ceil(place)

    def upper_quartiles(rows: slice) -> Array:
        if is_zero[rows].all():
            return np.zeros(rows.stop - rows.start)
        ordered = np.sort(counts.rows(rows), axis=1)
        below, above = ordered[:, int(place)], ordered[:, int(np.ceil(place))]
        return (below + (above - below) * (place % 1)) / totals[rows]

    quartiles = np.concatenate(workers.map(upper_quartiles, runs))
    if np.median(quartiles) > 0:
        reference = np.abs(quartiles - quartiles.mean()).argmin()
    else:
        roots = workers.map(lambda rows: counts.rows(rows, np.sqrt).sum(axis=1), runs)
        reference = np.concatenate(roots).argmax()
    means, (standard,) = np.empty(len(totals)), counts.rows(slice(reference, reference + 1))
    width = np.count_nonzero(standard)

    def compare(rows: slice) -> None:
        listed = np.full((3, rows.stop - rows.start, width), np.inf)
        sizes = np.empty(listed.shape[1], np.int64)
        _kernels.voom.log_ratios(
            counts.rows(rows), totals[rows], standard, totals[reference], listed, sizes
        )
        ordered = np.sort(listed[:2, :, : sizes.max()], axis=2)
        _kernels.voom.trimmed_means(listed, ordered, sizes, means[rows])

    workers.map(compare, runs, "normalising")
    return np.exp2(means - means.mean())
