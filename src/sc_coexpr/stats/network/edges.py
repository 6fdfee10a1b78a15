"""The finish that keeps only the edges, and goes through the genes in stripes.

A pair is looked at closely only if its t could make it an edge, or could move its estimate away
from what the factors give. Whether it is an edge is known only once all pairs are counted, so pairs
are kept down to a floor that the leading genes suggest, and the work is redone if it was too high.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import ndtri

from ..._pairs.tiles import Layout, PairList, Pairs, Tile, first_columns
from ..._runtime.types import Array
from ..._runtime.workers import Workers
from .design import Design
from .fdr import KEPT_FDR, Z_STEP, FdrTable, evidence_of, least_z, rounded, to_pvalue
from .finish import Finish, Network, Options, PairStatistics
from .genes import GeneFit
from .shrinkage import Shrinkage

_TOLERANCE = 0.04
"""An estimate that is further than this from what the factors give is kept, edge or not."""
_SAMPLED = 16
"""The floor comes from one row of pairs in this many."""
_RARE = 1e-4
"""Pairs with a p-value under this are few enough to keep, whatever the leading genes suggest."""
_SIDE = 512
"""Tiles this large make the fixed cost of looking at their few notable pairs small."""
_CROWDED = 0.04
"""If more than this share of a tile's pairs are notable, the whole tile is quicker than a list."""


class _Kept(NamedTuple):
    """Some pairs: their places among the tested genes, in order, and their values by matrix."""

    first: Array
    second: Array
    values: dict[str, Array]
    departs: Array
    """Whether the estimate differs from what the factors give."""


class _Sieve:
    """Picks the pairs of a tile whose evidence reaches `floor`, or whose estimate departs."""

    def __init__(self, finish: Finish, design: Design, options: Options, workers: Workers) -> None:
        layout, self._finish = finish.layout, finish
        self._places = np.where(design.tested, np.cumsum(design.tested) - 1, -1)[layout.order]
        self._shrinkage: Shrinkage | None = None
        self._has_untested = not design.tested.all()
        self._weights = [] if finish.weights is None else [finish.weights[self._places]]
        weighted, sampled = bool(self._weights), list[Array]()

        def seen(tile: Tile) -> Array:
            z, values = finish.test(tile)
            weights = [each[::_SAMPLED] if each.ndim == 2 else each for each in self._ends(tile)]
            sampled.append(evidence_of(z[::_SAMPLED], *weights)[self._distinct(tile)[::_SAMPLED]])
            return values

        leading = first_columns(seen, len(layout.order), layout.n_leading, workers)
        if options.shrink:
            self._shrinkage = finish.fit_priors(leading)
        # The leading genes have the most edges, so their threshold lies under that of all pairs.
        evidence = np.concatenate(sampled)
        table = FdrTable.from_tally(
            *np.unique(evidence, return_counts=True), len(evidence), weighted=weighted
        )
        rare = -np.log(_RARE) if weighted else -ndtri(_RARE / 2)
        self.floor = min(table.least(2 * KEPT_FDR), rare)

    def _ends(self, pairs: Pairs) -> list[Array]:
        """Return the weights of the pairs' first and second genes, if there are any."""
        return [end for weights in self._weights for end in pairs.ends(weights)]

    def _distinct(self, tile: Tile) -> Array:
        """Flag the pairs of two different tested genes, each once."""
        tested = tile.outer(self._places >= 0)
        return np.tril(tested, -1) if tile.on_diagonal else tested

    def __call__(self, tile: Tile) -> _Kept:
        finish, in_block = self._finish, tile.rows.stop <= self._finish.layout.n_plain
        least = np.float32(least_z(self.floor, *self._ends(tile)) - Z_STEP)
        if in_block:
            notable = np.ones(tile.shape, bool)
        elif self._shrinkage:
            notable = np.abs(finish.bound(tile)) >= np.minimum(self._shrinkage.notable(tile), least)
        else:
            notable = np.abs(finish.bound(tile)) >= least
        if tile.on_diagonal or self._has_untested:
            notable &= self._distinct(tile)
        rows, columns = np.divmod(np.flatnonzero(notable), tile.shape[1])
        listed = PairList(rows + tile.rows.start, columns + tile.columns.start)
        pairs = tile if len(rows) > _CROWDED * notable.size else listed
        z, seen = finish.test(pairs)
        values = {**finish.estimates(pairs, seen, in_block=in_block), "z": rounded(z)}
        departs = np.zeros(z.shape, bool)
        if self._shrinkage:
            departs = np.abs(values["estimate"] - self._shrinkage.factors[pairs]) > _TOLERANCE
        kept = departs | (evidence_of(values["z"], *self._ends(pairs)) >= self.floor)
        if pairs is tile:
            kept &= notable
            listed = PairList(*(each[kept[notable]] for each in listed))
        else:
            listed = PairList(*(each[kept] for each in listed))
        first, second = (each.astype(np.int32) for each in listed.ends(self._places))
        ends = np.minimum(first, second), np.maximum(first, second)
        return _Kept(*ends, {name: each[kept] for name, each in values.items()}, departs[kept])

    def evidence(self, kept: _Kept) -> Array:
        """Return the evidence of pairs that were kept."""
        weights = self._finish.weights
        ends = [] if weights is None else [weights[kept.first], weights[kept.second]]
        return evidence_of(kept.values["z"], *ends)

    def tally(self, kept: _Kept) -> tuple[Array, Array]:
        """Return the distinct values of the evidence that reach the floor, and their counts."""
        evidence = self.evidence(kept)
        return np.unique(evidence[evidence >= self.floor], return_counts=True)


def finish_edges(
    add_up: Callable[[Layout], PairStatistics],
    layout: Layout,
    design: Design,
    fit: GeneFit,
    options: Options,
    workers: Workers,
) -> Network:
    """Keep the pairs up to `KEPT_FDR`, and the estimates that the factors do not give."""
    stripes, n_genes = layout.stripes(), int(design.tested.sum())
    finish = Finish(add_up(stripes[0]), design, fit, options, workers)
    sieve, weights = _Sieve(finish, design, options, workers), finish.weights
    is_added, n_pairs, weighted = True, n_genes * (n_genes - 1) // 2, weights is not None
    while True:
        found: list[_Kept] = []
        for stripe in stripes:
            if not is_added:
                finish.release()
                finish.use(add_up(stripe))
            found += workers.map(sieve, stripe.tiles(_SIDE), "finishing pairs")
            is_added = len(stripes) == 1
        tallies = workers.map(sieve.tally, found)
        evidence, places = np.unique(np.concatenate([t[0] for t in tallies]), return_inverse=True)
        counts = np.bincount(places, np.concatenate([t[1] for t in tallies])).astype(np.int64)
        # The floor was low enough if pairs at the floor are no edges.
        at_floor = to_pvalue(np.array(sieve.floor), weighted=weighted) * n_pairs
        if sieve.floor <= 0 or at_floor > KEPT_FDR * counts.sum():
            break
        sieve.floor = max(sieve.floor - 1, 0)
    finish.release()
    fdr = FdrTable.from_tally(evidence, counts, n_pairs, weighted=weighted)
    least, matrices = fdr.least(KEPT_FDR), {}
    are_edges = workers.map(lambda each: sieve.evidence(each) >= least, found)
    for name in dict.fromkeys(["estimate", "z", *found[0].values]):
        pieces = []
        for each, is_edge in zip(found, are_edges, strict=True):
            kept = is_edge | each.departs if name == "estimate" else is_edge
            pieces.append((each.values.pop(name)[kept], each.first[kept], each.second[kept]))
        values, first, second = map(np.concatenate, zip(*pieces, strict=True))
        matrices[name] = sparse.coo_matrix((values, (first, second)), (n_genes,) * 2)
    plain = matrices.get("unshrunk", matrices["estimate"])
    n_clipped = int(np.sum(np.abs(plain.data) == 1)) * options.keeps_plain
    return finish.network(matrices, fdr.up_to(KEPT_FDR), n_clipped)
