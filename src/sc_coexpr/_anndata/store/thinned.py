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
from ..names import check_key
from ..read.counts import Counts, as_counts
from .recorded import Sums, record_depth, sums_of


class ThinnedLayer(NamedTuple):
    """New counts, ready to be stored."""

    matrix: Matrix
    depth: Array
    sums: Sums

    def write(self, adata: AnnData, key: str, params: Mapping[str, Any]) -> None:
        """Store the layer, its depth and its parameters."""
        adata.uns = {**adata.uns, key: {"params": dict(params)}}
        adata.layers[key] = self.matrix
        record_depth(adata, f"{key}_depth", key, self.depth, self.sums)


def _is_record(entry: Any) -> bool:
    return isinstance(entry, Mapping) and set(entry) == {"params"} and "depth" in entry["params"]


def check_layer_key(adata: AnnData, key: str, layer: str | None) -> None:
    """Raise unless a new layer can be stored under `key` without the loss of other counts."""
    if key == layer:
        raise ValueError(f"key_added={key!r} would overwrite the counts that are thinned.")
    slots = {} if f"{key}_depth" in adata.obs else {"layers": key}
    check_key(adata, key, slots | ({} if _is_record(adata.uns.get(key)) else {"uns": key}))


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
