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
    totals, seen, most_nonzeros = counts.totals, counts.seen, counts.most_nonzeros
    samples, runs = np.arange(len(totals)), spans(len(totals), (1 << 17) // counts.shape[1])
    place = 0.75 * (seen.sum() - 1) + (~seen).sum()
    is_zero = most_nonzeros < counts.shape[1] - np.ceil(place)

    def upper_quartiles(rows: slice) -> Array:
        if is_zero[rows].all():
            return np.zeros(rows.stop - rows.start)
        ordered = np.sort(counts.dense(rows), axis=1)
        below, above = ordered[:, int(place)], ordered[:, int(np.ceil(place))]
        return (below + (above - below) * (place % 1)) / totals[rows]

    quartiles = np.concatenate(workers.map(upper_quartiles, runs))
    if np.median(quartiles) > 0:
        reference = np.abs(quartiles - quartiles.mean()).argmin()
    else:
        reference = np.concatenate(workers.map(counts.root_totals, counts.runs(samples))).argmax()
    means, (standard,) = np.empty(len(totals)), counts.dense(slice(reference, reference + 1))
    genes = np.flatnonzero(standard)

    def compare(run: slice) -> None:
        width = min(len(genes), most_nonzeros[run].max())
        listed = np.full((3, run.stop - run.start, width), np.inf)
        sizes, rows = np.empty(listed.shape[1], np.int64), counts.rows(samples[run], genes)
        _kernels.de.log_ratios(
            *rows, totals[run], standard[genes], totals[reference], listed, sizes
        )
        ordered = np.sort(listed[:2, :, : sizes.max()], axis=2)
        _kernels.de.trimmed_means(listed, ordered, sizes, means[run])

    workers.map(compare, spans(len(totals), (1 << 17) // len(genes)), "normalising")
    return np.exp2(means - means.mean())
