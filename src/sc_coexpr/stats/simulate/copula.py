"""The Gamma-Poisson copula: v ~ N(0, R), z = F⁻¹(Φ(v)) for a Gamma F, x ~ Poisson(depth · z)."""

import copy
from functools import partial

import numpy as np
from scipy import sparse

from ... import _kernels
from ..._counts.tasks import lazy_matrix, shared
from ..._kernels import PANEL
from ..._pairs.matrix import aligned, as_panels, n_panels
from ..._runtime.memory import require_memory
from ..._runtime.random import Streams
from ..._runtime.types import Array, Matrix
from ..._runtime.workers import Workers, run_single_threaded, spans
from .gamma_fit import MAX_SHAPE
from .margins import convert_correlation, log_levels
from .nearest import repair

_ENTRIES_PER_TASK = 1 << 20
"""Counts that one task draws: some 10 ms of work, so that Ctrl-C is heard."""
_LARGEST = np.iinfo(np.int32).max


class Copula:
    """Genes with Gamma margins, of which `correlated` share a Gaussian copula.

    `requested` is their correlation matrix: R itself, or with `pearson` that of z. It is replaced
    by the nearest valid one.
    """

    def __init__(
        self,
        mean: Array,
        shape: Array,
        correlated: Array,
        requested: Array,
        workers: Workers,
        *,
        pearson: bool = False,
    ) -> None:
        self.mean, self.shape, self.correlated = mean, shape, correlated
        self._log_quantiles = log_levels(shape)
        quantiles = self._log_quantiles[correlated]
        if pearson:
            requested = convert_correlation(requested, quantiles, workers, invert=True)
        copula, factor = repair(requested, workers)
        change = np.abs(copula - requested)
        self.repair = {
            "largest": float(change.max(initial=0)),
            "mean": float(change.sum() / max(change.size - len(change), 1)),
        }
        self.nonzero = requested != 0
        self.true_copula = copula.astype(np.float32)
        self.true_coexpr = convert_correlation(copula, quantiles, workers, invert=False)
        self._factor = as_panels(factor.T)
        self._order = np.concatenate([correlated, np.delete(np.arange(len(mean)), correlated)])

    def correlated_part(self) -> "Copula":
        """Return the copula of the correlated genes. They are drawn first, so their counts stay."""
        part, genes = copy.copy(self), self.correlated
        part.mean = self.mean[genes]
        part.shape = self.shape[genes]
        part._log_quantiles = self._log_quantiles[genes]
        part.correlated = part._order = np.arange(len(genes))
        return part

    def _check_size(self, depth: Array, latent: bool) -> None:
        shape = np.minimum(self.shape, MAX_SHAPE)
        seen = -np.expm1(-shape * np.log1p(depth.mean() * self.mean / shape))
        require_memory(
            len(depth) * (8 * seen.sum() + 4 * latent * len(self.mean)),
            f"{len(depth):,} cells of {len(self.mean):,} genes",
            "Ask for fewer cells, or fewer genes with mask_var.",
        )

    def draw(
        self,
        depth: Array,
        streams: Streams,
        workers: Workers,
        *,
        latent: bool = False,
        first_cell: int = 0,
    ) -> tuple[sparse.csr_matrix, Array]:
        """Return the counts of cells of the given depths, and z if `latent`, else an empty array.

        Each run of `PANEL` cells has its own stream.
        """
        self._check_size(depth, latent)
        n_cells, n_genes = len(depth), len(self.mean)
        expression = np.empty((n_cells * latent, n_genes), np.float32)
        indptr = np.zeros(n_cells + 1, np.int64)
        firsts = range(0, n_cells, PANEL)

        def draw(run: slice) -> list[tuple[Array, Array]]:
            counts, parts = aligned((n_genes, PANEL), np.int32), []
            model = self.mean, self._log_quantiles, self._factor, self._order
            for first in firsts[run]:
                cells, rng = slice(first, first + PANEL), streams[(first_cell + first) // PANEL]
                largest = _kernels.copula.draw_cells(
                    rng, depth[cells], *model, counts, expression[cells]
                )
                if largest > _LARGEST:
                    raise ValueError(
                        f"A count of {largest:,} was drawn; is depth on the fit's scale?"
                    )
                parts.append(_kernels.copula.compress(counts, indptr[1:][cells]))
            return parts

        # One array that grows to the projected size: joining parts at the end would double memory.
        indices, data, size = np.empty(0, np.int32), np.empty(0, np.int32), 0
        runs = spans(len(firsts), _ENTRIES_PER_TASK // (PANEL * n_genes))
        for done, parts in enumerate(workers.stream(draw, runs, "simulating"), 1):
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

    def _draw_chunk(self, depth: Array, streams: Streams, first_cell: int) -> sparse.csr_matrix:
        return run_single_threaded(partial(self.draw, first_cell=first_cell), depth, streams)[0]

    def draw_lazily(self, depth: Array, streams: Streams, chunk_size: int) -> Matrix:
        """Return the same counts as `draw`, as a dask array. Chunks are whole runs of `PANEL`."""
        size, copula = n_panels(chunk_size) * PANEL, shared(self)
        rows = [slice(k, min(k + size, len(depth))) for k in range(0, len(depth), size)]
        chunks = [copula.then(Copula._draw_chunk, depth[run], streams, run.start) for run in rows]
        return lazy_matrix(chunks, rows, sparse.csr_matrix((0, len(self.mean)), dtype=np.int32))
