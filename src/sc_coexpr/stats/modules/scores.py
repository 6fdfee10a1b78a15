"""How strongly each cell expresses each set of genes."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from scipy import sparse

from ..._counts.chunked import ChunkedMatrix
from ..._counts.matrix import CountMatrix, Rows
from ..._pairs.strata import CellBasis
from ..._runtime.blas import one_blas_thread
from ..._runtime.types import Array
from ..._runtime.workers import Workers, spans
from ..network.covariates import Covariates
from .sets import GeneSet, weight_matrix

_ROUNDING = 1e-6
"""Scores are summed in float32, so a spread under this share of their size is no spread."""


def _weighted_logs(genes: Array, weights: sparse.csr_array, rows: Rows, scale: Array) -> Array:
    logs = rows.of_genes(genes).to_csr().astype(np.float32)
    logs.data = np.log1p(logs.data * np.repeat(scale, np.diff(logs.indptr)))
    return (logs @ weights).toarray()


def _standardised(scores: Array, covariates: Covariates | None) -> Array:
    size, scores = np.abs(scores).max(axis=0), scores - scores.mean(axis=0, dtype=np.float64)
    if covariates is not None:
        levels, terms = covariates.levels, covariates.terms
        scores = CellBasis(levels[:, None], np.bincount(levels)[levels, None] ** -0.5).residuals(
            scores
        )
        with one_blas_thread():
            scores -= terms @ (terms.T @ scores / len(scores))
    spread = scores.std(axis=0)
    return scores / np.where(spread > _ROUNDING * size, spread, np.inf)


def module_scores(
    counts: CountMatrix | ChunkedMatrix,
    depth: Array,
    sets: Sequence[GeneSet],
    workers: Workers,
    covariates: Covariates | None = None,
) -> Array:
    """Return each set's weighted mean of log1p(count / depth · median depth), as ``[cell, set]``.

    Any covariates are regressed out. Each column then gets the mean 0 and the variance 1.
    """
    if not sets:
        return np.zeros((len(depth), 0), np.float32)
    scale = np.divide(np.median(depth[depth > 0]), depth, out=np.zeros(len(depth)), where=depth > 0)
    genes = np.unique(np.concatenate([each.genes for each in sets]))
    weights = weight_matrix(sets, counts.n_genes)[:, genes].T.tocsr().astype(np.float32)
    score = partial(_weighted_logs, genes, weights)
    scores = counts.by_cell(score, workers, "scoring cells", scale.astype(np.float32))
    for part in spans(len(sets), (1 << 22) // len(depth)):
        scores[:, part] = _standardised(scores[:, part], covariates)
    return scores
