"""Before pairs are added up: each cell's depth from reference genes, and cells of no one's kind."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from .... import _kernels
from ...._counts.chunked import ChunkedMatrix
from ...._counts.matrix import CountMatrix, Rows
from ...._runtime.blas import one_blas_thread
from ...._runtime.types import Array
from ...._runtime.workers import Workers
from ..design import Design
from ..strata import WIDEST, depth_strata
from .error import FEWEST_CELLS
from .reference import N_CANDIDATES, Reference, drawn_cells, find_reference

FEWEST_REFERENCE_GENES = 8
"""Fewer cannot outvote a single correlated pair among them."""
_FEWEST_GENES_FOR_ODDNESS = 100
"""Among fewer, a cell that is high in one programme would look foreign."""
_ODD_SDS, _LEAST_ODD_RATIO = 4.5, 1.5
"""Simulated cells stay under this many deviations of log surprise, and foreign ones are past 6."""
_FEW = 3
"""A cell that resembles this many others belongs to a rare population, and is kept."""
_LIKE = 0.5
"""Surprises of cells that share a programme of 20 genes have a cosine of 0.7; others, of 0.25."""
_MOST_COMPARED = 1024
"""A kind that makes up 1% of the suspect cells then has ten among those they are compared with."""


class Screening(NamedTuple):
    """A design after screening, and what was done."""

    design: Design
    depth_change: float
    """The standard deviation of log(new depth / given depth)."""
    n_odd_cells: int


def screen(
    matrix: CountMatrix | ChunkedMatrix,
    designs: Sequence[Design],
    levels: Array,
    workers: Workers,
    *,
    depth_kind: Literal["trusted", "row sums", "other"],
) -> list[Screening]:
    """Screen the cells of every design, which must not overlap, in at most three passes for all.

    `levels` are ``[design, figure, column]``: the mean count at the mean depth, and the number of
    non-zeros. Both are 0 for columns that are not genes.
    """
    references = {}
    if depth_kind != "trusted":
        references = _references(matrix, designs, levels, depth_kind == "row sums", workers)
    # A column that is no gene gets a mean so large that none of its counts is a surprise.
    means = np.where(levels[:, 0] > 0, levels[:, 0], 1e9)
    genes = np.stack([np.zeros_like(means), means], axis=2).astype(np.float32)
    for k, (candidates, reference) in references.items():
        genes[k, candidates, 0] = reference.weights
    groups, depth = np.full(matrix.n_cells, -1), np.zeros(matrix.n_cells)
    for k, design in enumerate(designs):
        groups[design.cells], depth[design.cells] = k, design.depth
    sums = matrix.by_cell(partial(_weigh, genes), workers, "screening cells", groups, depth)
    results, are_odd = [], _odd_cells(matrix, designs, sums[:, 1], levels[:, 1], means, workers)
    for k, (design, is_odd) in enumerate(zip(designs, are_odd, strict=True)):
        new, chosen = design.depth, np.empty(0, np.intp)
        if k in references:
            candidates, reference = references[k]
            chosen = np.sort(candidates[reference.weights > 0])
            if reference.contradicts_depth:
                # One more molecule for every cell, so that no depth falls to 0.
                new = sums[design.cells, 0] + reference.weights.max()
        change = float(np.std(np.log(new / design.depth)[~is_odd]))
        screened = design.with_reference(chosen).with_depth(new, np.flatnonzero(~is_odd))
        results.append(Screening(screened, change, int(is_odd.sum())))
    return results


def _odd_cells(
    matrix: CountMatrix | ChunkedMatrix,
    designs: Sequence[Design],
    surprise: Array,
    n_detected: Array,
    means: Array,
    workers: Workers,
) -> Iterator[Array]:
    """Flag each design's cells that are far deeper than the rest, or of no one's kind."""
    suspects = [
        _suspects(d, surprise[d.cells], n) for d, n in zip(designs, n_detected, strict=True)
    ]
    compared = [
        d.cells[own if len(own) > _FEW else own[:0]]
        for d, own in zip(designs, suspects, strict=True)
    ]
    ends = np.cumsum([len(cells) for cells in compared])
    rows = (
        matrix.take(np.concatenate(compared), np.arange(matrix.n_genes), workers)
        if ends[-1]
        else None
    )
    for design, own, mean, end in zip(designs, suspects, means, ends, strict=True):
        is_odd = design.depth > WIDEST * np.sort(design.depth)[-_FEW]
        if rows is not None and len(own) > _FEW:
            own = own[_are_alone(rows[end - len(own) : end], design.depth[own], mean)]
        is_odd[own] = True
        yield is_odd


@one_blas_thread()
def _references(
    matrix: CountMatrix | ChunkedMatrix,
    designs: Sequence[Design],
    levels: Array,
    is_row_sums: bool,
    workers: Workers,
) -> dict[int, tuple[Array, Reference]]:
    """Return each design's candidates, its most often detected genes, and the choice among them."""
    candidates = [
        np.lexsort(-own)[: min(N_CANDIDATES, int(np.sum(own[1] >= FEWEST_CELLS)))] for own in levels
    ]
    places = [drawn_cells(len(design.cells)) for design in designs]
    columns = np.unique(np.concatenate(candidates))
    cells = np.concatenate([d.cells[own] for d, own in zip(designs, places, strict=True)])
    loaded, firsts = (
        CountMatrix(matrix.take(cells, columns, workers)),
        np.cumsum([0, *map(len, places)]),
    )

    def choose(k: int) -> Reference | None:
        if len(candidates[k]) < FEWEST_REFERENCE_GENES:
            return None
        rows = loaded.rows(np.arange(*firsts[k : k + 2]), np.searchsorted(columns, candidates[k]))
        design, own = designs[k], places[k]
        covariates = design.covariates and design.covariates.take(own)
        return find_reference(
            rows.to_csr().toarray().astype(np.float32, copy=False),
            design.depth[own],
            covariates,
            is_row_sums=is_row_sums,
        )

    return {
        k: (candidates[k], reference)
        for k, reference in enumerate(workers.map(choose, range(len(designs))))
        if reference and np.count_nonzero(reference.weights) >= FEWEST_REFERENCE_GENES
    }


def _weigh(genes: Array, rows: Rows, groups: Array, depth: Array) -> Array:
    sums = np.zeros((len(groups), 2))
    _kernels.reference.weigh_cells(*rows[:4], groups, depth, genes, sums)
    return sums


def _suspects(design: Design, surprise: Array, n_detected: Array) -> Array:
    """Return the places of cells with far more surprising counts than usual for their depth."""
    if np.count_nonzero(n_detected) < _FEWEST_GENES_FOR_ODDNESS:
        return np.empty(0, np.intp)
    order = np.argsort(design.depth, kind="stable")
    labels = np.empty(len(order), np.intp)
    labels[order] = depth_strata(design.depth[order])
    excess = pd.Series(np.log(surprise + 4))
    excess -= excess.groupby(labels).transform("median")
    if design.covariates:
        by_batch = excess.groupby(design.covariates.batches)
        excess -= by_batch.transform("median").clip(0) * (by_batch.transform("size") > 2 * _FEW)
    limit = max(_ODD_SDS * excess.quantile(0.84), np.log(_LEAST_ODD_RATIO))
    return np.flatnonzero(excess > limit)


def _are_alone(counts: sparse.csr_matrix, depth: Array, means: Array) -> Array:
    """Flag the cells whose surprises resemble those of fewer than `_FEW` of the others."""
    profiles = counts.astype(np.float32)
    expected = means[profiles.indices] * np.repeat(depth, np.diff(profiles.indptr))
    _kernels.reference.surprises(profiles.data, expected.astype(np.float32))
    profiles.data[profiles.data < 1] = 0
    profiles.eliminate_zeros()
    lengths = np.sqrt(np.ravel(profiles.power(2).sum(axis=1)))
    profiles.data /= np.repeat(lengths, np.diff(profiles.indptr))
    step = -(-len(depth) // _MOST_COMPARED)
    n_like = np.ravel((profiles @ profiles[::step].T > _LIKE).sum(axis=1))
    n_like[::step] -= 1  # each is like itself
    return n_like < _FEW
