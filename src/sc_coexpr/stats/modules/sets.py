"""A named set of genes: a module, or one that the user brings."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from ..._runtime.types import Array


class GeneSet(NamedTuple):
    """Some columns of the counts, each with a weight."""

    name: str
    genes: Array
    weights: Array
    """A module's strengths, or a table's weights, which may be negative; otherwise 1."""
    group: tuple[str, ...] = ()
    """The label of the group of cells that it was found in, if the sets are by group."""
    n_missing: int = 0
    """How many of its genes the data lack."""


def weight_matrix(sets: Sequence[GeneSet], n_genes: int) -> sparse.csr_array:
    """Return the weights as ``[set, gene]``. Every member has an entry, even one of weight 0."""
    starts = np.cumsum([0, *(len(each.genes) for each in sets)])
    genes = np.concatenate([np.empty(0, np.intp), *(each.genes for each in sets)])
    weights = np.concatenate([[], *(each.weights for each in sets)])
    return sparse.csr_array((weights, genes, starts), (len(sets), n_genes))


def spread_over(sets: Sequence[GeneSet], n_genes: int) -> tuple[Array, Array]:
    """Return each gene's place among modules that share no gene, or −1, and its weight, or NaN."""
    codes, weights = np.full(n_genes, -1), np.full(n_genes, np.nan)
    for code, each in enumerate(sets):
        codes[each.genes], weights[each.genes] = code, each.weights
    return codes, weights
