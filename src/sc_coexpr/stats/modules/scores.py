"""How strongly each cell expresses each module."""

from functools import partial

import numpy as np

from ..._counts.chunked import ChunkedMatrix
from ..._counts.matrix import CountMatrix, Rows
from ..._runtime.types import Array
from ..._runtime.workers import Workers


def _weighted_logs(genes: Array, weights: Array, rows: Rows, scale: Array) -> Array:
    logs = rows.of_genes(genes).to_csr().astype(np.float64)
    logs.data = np.log1p(logs.data * np.repeat(scale, np.diff(logs.indptr)))
    return logs @ weights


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
    score = partial(_weighted_logs, genes[members], weights)
    scores = counts.by_cell(score, workers, "scoring cells", scale)
    scores -= scores.mean(axis=0)
    return (scores / np.maximum(scores.std(axis=0), 1e-12)).astype(np.float32)
