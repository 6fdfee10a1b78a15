"""How many genes two sets share, against chance: the hypergeometric test."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..._runtime.types import Array
from .sets import GeneSet, weight_matrix


class Overlaps(NamedTuple):
    """An entry for each pair of a set and another, both of which have a gene in the universe."""

    first: Array
    second: Array
    n_first: Array
    n_second: Array
    n_shared: Array
    shared: list[Array]
    """The genes that they share, in the first set's order."""


def overlaps(first: Sequence[GeneSet], second: Sequence[GeneSet], universe: Array) -> Overlaps:
    """Compare each of the `first` sets with each of the `second`, among the flagged genes."""
    members = weight_matrix(second, len(universe))
    members.data = universe[members.indices].astype(np.int64)
    members.eliminate_zeros()
    sizes = np.diff(members.indptr)
    others = np.flatnonzero(sizes)
    by_gene, rows, shared = members[others].tocsc(), [], []
    for k, each in enumerate(first):
        if len(own := each.genes[universe[each.genes]]) and len(others):
            rows.append((k, len(own)))
            hits = by_gene[:, own].tocsr()
            shared += np.split(own[hits.indices], hits.indptr[1:-1])
    places, own_sizes = np.array(rows, int).reshape(-1, 2).repeat(len(others), axis=0).T
    others, n_shared = np.tile(others, len(rows)), np.array([len(each) for each in shared], int)
    return Overlaps(places, others, own_sizes, sizes[others], n_shared, shared)


def overlap_pvalues(n_shared: Array, n_first: Array, n_second: Array, n_universe: Array) -> Array:
    """Return the chance that random sets of these sizes share as many genes, or more."""
    from scipy.stats import hypergeom

    pvalues, some = np.ones(len(n_shared)), n_shared > 0
    pvalues[some] = hypergeom.sf(
        n_shared[some] - 1, n_universe[some], n_first[some], n_second[some]
    )
    return pvalues.clip(0, 1)
