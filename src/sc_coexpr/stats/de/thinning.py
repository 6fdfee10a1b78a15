"""Binomial thinning (Gerard 2020, BMC Bioinformatics 21:206): known effects in real counts."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ... import _kernels
from ..._counts.chunked import ChunkedMatrix
from ..._counts.matrix import CountMatrix
from ..._runtime.types import Array, Matrix
from ..._runtime.workers import Workers, spans


class Thinning(NamedTuple):
    """Each count is kept with probability cell_keep · gene_keep · 2^(X B − the gene's largest X B).

    X is `design`, ``[cell, column]``, and B is `effects`, ``[gene, column]``.
    """

    cell_keep: Array | float = 1.0
    gene_keep: Array | float = 1.0
    design: Array | None = None
    effects: Array | None = None


def _largest_effects(design: Array, effects: Array) -> Array:
    """Return each gene's largest X B, or NaN if it has no effect."""
    affected, rows = np.flatnonzero(effects.any(axis=1)), np.unique(design, axis=0)
    largest = np.full(len(effects), np.nan)
    # A run of genes at a time, so that X B takes 32 MB at most.
    for part in spans(len(affected), (1 << 22) // len(rows)):
        largest[affected[part]] = np.einsum("gk,ik->gi", effects[affected[part]], rows).max(axis=1)
    return largest


def thin(
    counts: CountMatrix | ChunkedMatrix, thinning: Thinning, seed: int, workers: Workers
) -> Matrix:
    """Return thinned counts: CSR if they were sparse, dense if dense, and lazy if they were."""
    n_cells, n_genes = counts.n_cells, counts.n_genes
    cell_keep = np.full(n_cells, thinning.cell_keep, float)
    gene_keep = np.full(n_genes, thinning.gene_keep, float)
    design = np.zeros((n_cells, 0)) if thinning.design is None else thinning.design
    effects = np.zeros((n_genes, 0)) if thinning.effects is None else thinning.effects
    design, effects = (np.array(each, np.float64, order="C") for each in (design, effects))
    offset = _largest_effects(design, effects) if effects.any() else np.full(n_genes, np.nan)
    thin_rows = partial(_thin_rows, seed, gene_keep, effects, offset)
    return counts.transform(thin_rows, workers, cell_keep, design)


def _thin_rows(
    seed: int,
    gene_keep: Array,
    effects: Array,
    offset: Array,
    counts: CountMatrix,
    first_cell: int,
    cell_keep: Array,
    design: Array,
    workers: Workers,
) -> Matrix:
    """Thin counts in memory, whose first row is cell `first_cell` of the whole matrix."""
    out, sizes = np.empty_like(counts.data), np.zeros(counts.n_cells + 1, np.int64)

    def draw(rows: slice) -> None:
        _kernels.thinning.thin_rows(
            counts.indptr[rows.start :],
            counts.indices,
            counts.data,
            np.uint64(seed),
            first_cell + rows.start,
            cell_keep[rows],
            gene_keep,
            design[rows],
            effects,
            offset,
            out,
            sizes[1:][rows],
        )

    workers.map(draw, counts.spans(counts.n_cells), "thinning")
    return counts.with_values(out, sizes.cumsum(), workers)


def balanced_groups(n_samples: int, rng: np.random.Generator) -> Array:
    """Return 0 for a random half of the samples and 1 for the rest."""
    return rng.permutation(n_samples) % 2


def is_distribution(law: Any) -> bool:
    """Tell whether `law` is a SciPy distribution, of either generation."""
    return hasattr(law, "rvs") or hasattr(law, "icdf")


def random_effects(
    eligible: Array, null_fraction: float, law: Any, rng: np.random.Generator
) -> Array:
    """Give exactly round(G (1 − null_fraction)) of the G eligible genes an effect.

    `law` is the sd of a normal, or a SciPy distribution. Runs from one state of `rng` that differ
    in `null_fraction` or sd share their genes and deviates.
    """
    genes = rng.permutation(np.flatnonzero(eligible))
    genes = genes[: round(len(genes) * (1 - null_fraction))]
    effects = np.zeros(len(eligible))
    if hasattr(law, "rvs"):
        effects[genes] = law.rvs(size=len(genes), random_state=rng)
    elif hasattr(law, "sample"):
        effects[genes] = law.sample(len(genes), rng=rng)
    else:
        effects[genes] = law * rng.standard_normal(len(genes))
    return effects
