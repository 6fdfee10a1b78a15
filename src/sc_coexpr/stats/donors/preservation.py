"""Whether a gene set is more coherent than random sets of like abundance.

Independence would be too weak a null: in real cells, any set of abundant genes is a little
coherent.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from ..._pairs.samples import Run, SampleCells
from ..._runtime.blas import one_blas_thread, product
from ..._runtime.random import Streams
from ..._runtime.types import Array
from ..._runtime.workers import spans
from .moments import Scoring, Totals, fit_moments

_GENES_PER_CLASS = 100
"""Classes of abundance are this large, so that a module does not fill its own."""
_FIRST_DRAWS, _MOST_DRAWS = 200, 2000
"""The first give z to within 5%. The rest are drawn only if the p-value may be small."""
_TAIL = 20
"""A p-value that rests on this many random sets is known to within a quarter."""


class Preservation(NamedTuple):
    """The figures of one set. All but `n_genes` are NaN if it has under two."""

    n_genes: int
    coherence: float = np.nan
    z: float = np.nan
    pvalue: float = np.nan


def _pvalue(observed: float, null: Array) -> float:
    """Return the share of random sets that are as coherent, and past them all an extrapolation.

    That takes the largest `_TAIL` as exponential, and allows for the error of their mean excess.
    """
    share = (1 + np.sum(null >= observed - 1e-6)) / (1 + len(null))
    if share > 1 / (1 + len(null)):
        return float(share)
    top = np.sort(null)[-_TAIL - 1 :]
    excess = (observed - top[-1]) / max(np.sum(top - top[0]), 1e-12)
    return float(share * (1 + excess) ** -_TAIL)


def _weighted_correlations(
    cells: SampleCells, reference: Array, tested: Array
) -> tuple[Array, Array, Array]:
    """Return the `tested` genes that are on, by falling abundance; their d; and d_j d_k r_jk."""
    totals, free = Totals.of(cells), cells.effective_sizes - 1
    weights = free / free.sum()
    moments = fit_moments(cells, Scoring.of(totals, np.zeros_like(cells.sizes)), reference)
    pooled = moments.pooled(weights)
    genes = np.argsort(-totals.counts.sum(axis=0), kind="stable")
    genes = genes[(tested & (pooled.reliability > 0))[genes]]
    if len(genes) < 2:
        return genes[:0], np.empty(0), np.empty((0, 0))
    scale = pooled.reliability * pooled.inverse_sd

    def scores_of(run: Run) -> Array:
        scores = moments.factors(run, scale)[0][:-2]
        return scores[:, genes] * np.float32(np.sqrt(weights[run.sample]))

    scores = cells.stack(scores_of, "scoring cells")
    pairs = np.empty((len(genes), len(genes)), np.float32)

    def multiply(own: slice) -> None:
        pairs[own, : own.stop] = lower = scores[:, own].T @ scores[:, : own.stop]
        pairs[: own.start, own] = lower[:, : own.start].T

    cells.workers.map(multiply, spans(len(genes), 512)[::-1], "summing pairs")
    error = (np.array([moments.depth_error, moments.sensitivity]) * scale)[:, :, genes]
    left = (error * np.sqrt(weights)[:, None]).reshape(-1, len(genes)).astype(np.float32)
    pairs -= product(left.T, np.roll(left, len(weights), axis=0), cells.workers)
    return genes, pooled.reliability[genes], pairs


@one_blas_thread()
def preservation(
    cells: SampleCells,
    signs: sparse.csr_array,
    reference: Array,
    tested: Array,
    rng: np.random.Generator,
) -> list[Preservation]:
    """Test the sets that `signs` gives as ``[gene, set]``, against others of the `tested` genes.

    Correlations are taken within the samples of `cells`. `reference` flags the witnesses of depth.
    """
    from ..._kernels.samples import sum_random_sets

    genes, d, pairs = _weighted_correlations(cells, reference, tested)
    if not len(genes):
        return [Preservation(0)] * signs.shape[1]
    classes = spans(len(genes), -(-len(genes) // max(len(genes) // _GENES_PER_CLASS, 1)))
    bounds = np.array(
        [(own.start, own.stop) for own in classes for _ in range(own.start, own.stop)]
    )
    by_set, streams = sparse.csr_array(signs[genes].T, dtype=np.float32), Streams(rng)
    by_set.sort_indices()

    def test(number: int) -> Preservation:
        own = slice(*by_set.indptr[number : number + 2])
        members, own_signs = by_set.indices[own], by_set.data[own]
        if len(members) < 2:
            return Preservation(len(members))
        total = own_signs @ np.tril(pairs[np.ix_(members, members)], -1).astype(float) @ own_signs
        observed = float(2 * total / (d[members].sum() ** 2 - np.sum(d[members] ** 2)))
        null, given = np.empty(_MOST_DRAWS), (streams[number], pairs, d, bounds[members], own_signs)
        sum_random_sets(*given, null[:_FIRST_DRAWS])
        if np.sum(null[:_FIRST_DRAWS] >= observed) < _TAIL:
            sum_random_sets(*given, null[_FIRST_DRAWS:])
        else:
            null = null[:_FIRST_DRAWS]
        z = (observed - null.mean()) / null.std() if null.std() > 1e-6 else 0.0
        coherence = float(np.clip(observed, -1, 1))
        return Preservation(len(members), coherence, float(z), _pvalue(observed, null))

    return cells.workers.map(test, range(signs.shape[1]), "drawing random sets")
