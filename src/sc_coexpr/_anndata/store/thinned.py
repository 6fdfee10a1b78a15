"""Storing thinned counts as a layer, with the depth that belongs to them."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from anndata import AnnData
from scipy import sparse

from ..._counts.chunked import ChunkedMatrix
from ..._counts.sources import is_dask
from ..._runtime.types import Array, Matrix
from ..._runtime.workers import Workers
from ...stats.de.thinning import Thinning, thin
from ..read.counts import Counts, as_counts
from .layout.layers import THINNED, layer_slots
from .layout.slot import DEPTH_RECORDS, Kind, Slot
from .recorded import Sums, depth_values, sums_of
from .slots import Claim


class ThinnedLayer(NamedTuple):
    """New counts, ready to be stored."""

    matrix: Matrix
    depth: Array
    sums: Sums

    def write(
        self,
        adata: AnnData,
        claim: Claim,
        params: Mapping[str, Any],
        truth: Mapping[Slot, Any] | None = None,
    ) -> None:
        """Store the layer, its depth, its parameters and any `truth` that goes with it."""
        layer, depth, *_ = layer_slots(claim.key)
        recorded = depth_values(adata, depth.name, layer.name, self.depth, self.sums)
        values = {layer: self.matrix, **recorded, **(truth or {})}
        claim.write(adata, values, {"params": dict(params)}, *self.sums)


def claim_layer(adata: AnnData, key: str, layer: str | None, kind: Kind = THINNED) -> Claim:
    """Declare a new layer under `key`, made from the counts in `layer`."""
    if key == layer:
        raise ValueError(f"key_added={key!r} would overwrite the counts that are thinned.")
    return Claim(adata, kind, key, [*layer_slots(key), DEPTH_RECORDS])


def thinned_layer(
    counts: Counts, depth: Array, thinning: Thinning, rng: np.random.Generator, workers: Workers
) -> ThinnedLayer:
    """Thin the counts, into the kind of matrix that they came in.

    The new depth is the new row sums, plus what a cell's keep leaves of the genes that were cut.
    A depth that is no total of counts, such as a size factor, is just scaled by the cell's keep.
    """
    if isinstance(counts.matrix, ChunkedMatrix) and not is_dask(counts.matrix.source):
        raise ValueError(
            "A backed AnnData has no room for a thinned layer. Open the file with "
            "anndata.experimental.read_lazy, which keeps it lazy, or call .to_memory()."
        )
    matrix = thin(counts.matrix, thinning, int(rng.integers(2**63)), workers)
    thinned = as_counts(matrix, counts.is_gene, workers)
    assert thinned is not None
    sums = sums_of(thinned, workers)
    elsewhere = depth - counts.row_sums
    if np.all(elsewhere >= -1e-6 * depth) and np.all(depth % 1 == 0):
        depth = sums.rows + np.rint(np.maximum(elsewhere, 0) * thinning.cell_keep)
    else:
        depth = depth * thinning.cell_keep
    if sparse.issparse(matrix):
        matrix = counts.container(matrix)
    return ThinnedLayer(matrix, depth, sums)
