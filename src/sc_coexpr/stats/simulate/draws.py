"""Drawing the counts of cells from copulas."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import sparse

from ... import _kernels
from ..._counts.tasks import lazy_matrix, shared
from ..._kernels import PANEL
from ..._pairs.panels import aligned, n_panels
from ..._runtime.memory import require_memory
from ..._runtime.random import Streams
from ..._runtime.types import Array, Matrix
from ..._runtime.workers import Workers, run_single_threaded, spans
from .copula import Copula
from .gamma_fit import MAX_SHAPE

_ENTRIES_PER_TASK = 1 << 20
"""Counts that one task draws: some 10 ms of work, so that Ctrl-C is heard."""
_LARGEST = np.iinfo(np.int32).max


class Population(NamedTuple):
    """Cells that share a copula, but not their samples' means."""

    copula: Copula
    means: Array
    """``[gene, sample]``."""
    samples: Array
    depth: Array

    @classmethod
    def of(cls, copula: Copula, depth: Array) -> "Population":
        """Return cells of one sample, which has the copula's means."""
        means = np.ascontiguousarray(copula.mean[:, None])
        return cls(copula, means, np.zeros(len(depth), np.uint32), depth)

    @property
    def expected_nonzeros(self) -> float:
        """About how many non-zeros the cells will have."""
        shape, mean = np.minimum(self.copula.shape, MAX_SHAPE), self.means.mean(axis=1)
        seen = -np.expm1(-shape * np.log1p(self.depth.mean() * mean / shape))
        return len(self.depth) * seen.sum()


def draw(
    populations: Sequence[Population],
    streams: Streams,
    workers: Workers,
    *,
    latent: bool = False,
    first_stream: int = 0,
) -> tuple[sparse.csr_matrix, Array]:
    """Return the counts of all the cells, and z if `latent`, else an empty array.

    Each run of `PANEL` cells of a population has its own stream.
    """
    starts = np.cumsum([0, *(len(each.depth) for each in populations)])
    n_cells, n_genes = int(starts[-1]), len(populations[0].means)
    require_memory(
        8 * sum(each.expected_nonzeros for each in populations) + 4 * latent * n_cells * n_genes,
        f"{n_cells:,} cells of {n_genes:,} genes",
        "Ask for fewer cells, or fewer genes with mask_var.",
    )
    expression = np.empty((n_cells * latent, n_genes), np.float32)
    indptr = np.zeros(n_cells + 1, np.int64)
    panels = [
        (k, first)
        for k, each in enumerate(populations)
        for first in range(0, len(each.depth), PANEL)
    ]

    def draw_run(run: slice) -> list[tuple[Array, Array]]:
        counts, parts = aligned((n_genes, PANEL), np.int32), []
        for number, (k, first) in enumerate(panels[run], first_stream + run.start):
            (copula, means, samples, depth), own = populations[k], slice(first, first + PANEL)
            cells = slice(starts[k] + first, min(starts[k] + first + PANEL, starts[k + 1]))
            margins = depth[own], samples[own], means, copula.log_quantiles
            root = copula.root.loadings, copula.root.band, copula.root.first_rows
            genes: tuple[int, Array, Array] = len(copula.correlated), copula.order, copula.is_alone
            largest = _kernels.copula.draw_cells(
                streams[number], *margins, *root, *genes, counts, expression[cells]
            )
            if largest > _LARGEST:
                raise ValueError(f"A count of {largest:,} was drawn; is depth on the fit's scale?")
            parts.append(_kernels.copula.compress(counts, indptr[1:][cells]))
        return parts

    # One array that grows to the projected size: joining parts at the end would double memory.
    indices, data, size = np.empty(0, np.int32), np.empty(0, np.int32), 0
    runs = spans(len(panels), _ENTRIES_PER_TASK // (PANEL * n_genes))
    for done, parts in enumerate(workers.stream(draw_run, runs, "simulating"), 1):
        stop = size + sum(len(genes) for genes, _ in parts)
        for whole, pieces in zip((indices, data), zip(*parts, strict=True), strict=True):
            if stop > len(whole):
                projected = min(stop * len(runs) / done * 1.02, 1.25 * stop + (1 << 22))
                whole.resize(int(projected) + 1, refcheck=False)
            np.concatenate(pieces, out=whole[size:stop])
        size = stop
    for whole in (indices, data):
        whole.resize(size, refcheck=False)
    matrix = sparse.csr_matrix((data, indices, indptr.cumsum()), shape=(n_cells, n_genes))
    return matrix, expression


def _draw_chunk(
    population: Population, cells: slice, streams: Streams, first_stream: int
) -> sparse.csr_matrix:
    own = population._replace(samples=population.samples[cells], depth=population.depth[cells])
    return run_single_threaded(partial(draw, first_stream=first_stream), [own], streams)[0]


def draw_lazily(populations: Sequence[Population], streams: Streams, chunk_size: int) -> Matrix:
    """Return the same counts as `draw`, as a dask array. Chunks are whole runs of `PANEL`."""
    size, chunks, rows, first_stream = n_panels(chunk_size) * PANEL, [], [], 0
    for population in populations:
        held, n_cells = shared(population), len(population.depth)
        for first in range(0, n_cells, size):
            rows.append(cells := slice(first, min(first + size, n_cells)))
            chunks.append(held.then(_draw_chunk, cells, streams, first_stream))
            first_stream += n_panels(cells.stop - first)
    like = sparse.csr_matrix((0, len(populations[0].means)), dtype=np.int32)
    return lazy_matrix(chunks, rows, like)
