"""How strongly each cell expresses each module."""

import numpy as np

from ..._counts.chunked import ChunkedMatrix
from ..._counts.matrix import CountMatrix
from ..._runtime.types import Array
from ..._runtime.workers import Workers


def _weighted_logs(
    counts: CountMatrix, scale: Array, genes: Array, weights: Array, workers: Workers
) -> Array:
    def score(rows: slice) -> Array:
        logs = counts.take(np.arange(rows.start, rows.stop), genes, workers).astype(np.float64)
        logs.data = np.log1p(logs.data * np.repeat(scale[rows], np.diff(logs.indptr)))
        return logs @ weights

    return np.vstack(workers.map(score, counts.spans(counts.n_cells), "scoring cells"))


def module_scores(
    counts: CountMatrix | ChunkedMatrix,
    depth: Array,
    genes: Array,
    labels: Array,
    strength: Array,
    workers: Workers,
) -> Array:
    """Return the `strength`-weighted mean of log1p(count / depth · median depth), standardised.

    `labels` has the module of each of `genes`, or −1. The result is ``[cell, module]``.
    """
    scale = np.divide(np.median(depth[depth > 0]), depth, out=np.zeros(len(depth)), where=depth > 0)
    members = labels >= 0
    belongs = labels[members, None] == np.arange(labels.max(initial=-1) + 1)
    weights = belongs * strength[members, None]
    if isinstance(counts, CountMatrix):
        scores = _weighted_logs(counts, scale, genes[members], weights, workers)
    else:
        arguments = {
            k: (scale[rows], genes[members], weights) for k, rows in enumerate(counts.rows)
        }
        scores = np.vstack(list(counts.each(_weighted_logs, arguments, workers, "scoring cells")))
    scores -= scores.mean(axis=0)
    return (scores / np.maximum(scores.std(axis=0), 1e-12)).astype(np.float32)
