"""How much memory it takes to compute and keep networks."""

from collections.abc import Sequence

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
        own = n_results * size * (4 if size == n_vars**2 else 8 if size < 2**31 else 12)
        # Each part from disk brings sums of its own, which are added to the total.
        held = 4 * max(n_sums * sums * (1 + bool(n_streamed)), n_results * size)
        working = max(working, max(held + 8 * leading - own, 0) + _PER_GENE * n_genes)
        stored += own
    return stored + working + _PER_NONZERO * min(n_streamed, _MOST_NONZEROS)
