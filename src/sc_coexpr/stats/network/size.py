"""How much memory it takes to compute and keep networks."""

from collections.abc import Sequence

import numpy as np

from ..._pairs.samples import tile_side
from ..._pairs.tiles import stripe_entries
from .depth.reference import N_CANDIDATES
from .design import Design
from .estimator import n_leading
from .finish import Options

_PER_GENE = 25_000
"""Bytes for a block's dense scores, the genes' fit, and the priors' tables."""
_PER_NONZERO = 24
"""A part of the counts as it is read, as the kernels take it, and sorted by gene."""
_MOST_NONZEROS = 1 << 24
"""Those of the parts that are in memory at once."""


def index_type(n_entries: int) -> type:
    """Return the type of the indices of a stored matrix."""
    return np.int32 if n_entries < 2**31 else np.int64


def _stored_bytes(n_entries: int, n_vars: int) -> int:
    """Return the size of one matrix in `varp`, which is dense only if it has every gene."""
    return n_entries * (4 + np.dtype(index_type(n_entries)).itemsize * (n_entries < n_vars**2))


def differential_bytes(designs: Sequence[Design], n_vars: int, n_samples: int) -> float:
    """Return the peak memory of differential networks, each of at most `n_samples`.

    Each stores four matrices, and is made from four: the estimates and z of its two sides.
    """
    sizes = [len(design.genes) for design in designs]
    stored = 4 * sum(_stored_bytes(size**2, n_vars) for size in sizes)
    products = n_samples * min(max(sizes), tile_side(n_samples)) ** 2
    return stored + 4 * (4 * max(sizes) ** 2 + products) + _PER_GENE * max(sizes)


def network_bytes(
    designs: Sequence[Design], n_vars: int, options: Options, n_streamed: float = 0
) -> float:
    """Return the peak memory beside the counts, of which `n_streamed` non-zeros come from disk.

    Edges are left out: their number is not known beforehand.
    """
    n_results = 2 + (options.shrink and options.keeps_plain) + options.se
    n_sums = 1 + options.keeps_plain + 3 * options.se + (options.flavor == "original")
    stored, working = 0.0, 0.0
    for design in designs:
        n_genes, n_targets = len(design.genes), int(design.targets.sum())
        leading = n_genes * min(n_leading(len(design.cells), n_genes) + N_CANDIDATES // 2, n_genes)
        sums = n_genes**2
        if n_targets:
            sums = n_genes * n_targets + leading
        elif options.store == "edges":
            sums = min(sums, stripe_entries(n_genes))
        size = (n_targets or n_genes) * n_genes * (options.store == "all")
        own = n_results * _stored_bytes(size, n_vars)
        # Each part from disk brings sums of its own, which are added to the total.
        held = 4 * max(n_sums * sums * (1 + bool(n_streamed)), n_results * size)
        working = max(working, max(held + 8 * leading - own, 0) + _PER_GENE * n_genes)
        stored += own
    return stored + working + _PER_NONZERO * min(n_streamed, _MOST_NONZEROS)
