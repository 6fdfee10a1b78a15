"""Finding the counts in an AnnData, and refusing whatever is not counts."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from anndata import AnnData
from scipy import sparse

from ..._counts.chunked import ChunkedMatrix
from ..._counts.matrix import CountMatrix, by_rows
from ..._runtime.types import Array, Matrix
from ..._runtime.workers import Workers
from ..names import require

_SPARSE = sparse.csr_matrix, sparse.csr_array, sparse.csc_matrix, sparse.csc_array


class Counts(NamedTuple):
    """A matrix that is known to hold counts."""

    matrix: CountMatrix | ChunkedMatrix
    row_sums: Array
    layer: str | None = None
    container: Callable[[Matrix], Matrix] = np.asarray
    """Makes the kind of matrix that the counts came in."""

    def by_gene(self, workers: Workers, weights: Array | None = None) -> Array:
        """Return each gene's sum, with any `weights` by cell, and its number of non-zeros."""
        n_cells = len(self.row_sums)
        return self.matrix.summaries(
            [np.arange(n_cells)], np.ones(n_cells) if weights is None else weights, workers
        )[0]


def open_counts(matrix: Matrix, workers: Workers) -> CountMatrix | ChunkedMatrix:
    """Wrap a matrix that is in memory, on disk or lazy."""
    in_memory = isinstance(matrix, np.ndarray) or sparse.issparse(matrix)
    return CountMatrix(by_rows(matrix, workers)) if in_memory else ChunkedMatrix(matrix, workers)


def _checked(matrix: Matrix, workers: Workers) -> tuple[Counts | None, Matrix]:
    """Return `matrix` as counts; or None, and the part of it that is something else."""
    if matrix is None or matrix.dtype.kind not in "biuf":
        return None, matrix
    counts = open_counts(matrix, workers)
    row_sums, valid = counts.sum_rows(workers)
    if not valid:
        if isinstance(counts, ChunkedMatrix):
            matrix = counts.load(counts.faulty_chunk)
        return None, matrix
    # A view's matrix is of a subclass, which must not be handed on.
    container = next((kind for kind in _SPARSE if isinstance(matrix, kind)), None)
    if container is None:
        container = np.asarray if isinstance(matrix, np.ndarray) else sparse.csr_matrix
    return Counts(counts, row_sums, container=container), None


def as_counts(matrix: Matrix, workers: Workers) -> Counts | None:
    """Return `matrix` as counts, or None if it holds anything else."""
    return _checked(matrix, workers)[0]


def read_counts(adata: AnnData, layer: str | None, workers: Workers) -> Counts:
    """Return the counts in `layer`, or in `X`."""
    if layer is not None:
        require("layer", layer, list(adata.layers))
    name = "adata.X" if layer is None else f"Layer {layer!r}"
    counts, faulty = _checked(adata.X if layer is None else adata.layers[layer], workers)
    if counts is None:
        raise ValueError(
            f"{name} must hold raw counts, but {_fault(faulty)}. {_alternatives(adata, workers)}"
        )
    return counts._replace(layer=layer)


def _fault(matrix: Matrix) -> str:
    if matrix is None:
        return "is empty"
    values = matrix.tocsr().data if sparse.issparse(matrix) else np.asarray(matrix)
    if values.dtype.kind not in "biuf":
        return f"has values of type {values.dtype}"
    if not np.isfinite(values).all():
        return f"has NaN or infinite values ({np.count_nonzero(~np.isfinite(values)):,} of them)"
    if values.min() < 0:
        return f"has negative values (down to {values.min():.3g}), as scaled data do"
    fractional = values != np.floor(values)
    if not fractional.any():
        return f"has values too large to be counts (up to {values.max():.3g})"
    kind = "log-normalised" if values.max() < 20 else "normalised or corrected"
    return (
        f"has fractional values (such as {values.flat[fractional.argmax()]!s}), as {kind} data do"
    )


def _alternatives(adata: AnnData, workers: Workers) -> str:
    found = [
        f"layer {name!r} (pass layer={name!r})"
        for name in adata.layers
        if name is not None and as_counts(adata.layers[name], workers)
    ]
    if as_counts(adata.X, workers):
        found.append("adata.X (pass no layer)")
    if adata.raw is not None and as_counts(adata.raw.X, workers):
        found.append("adata.raw (pass adata.raw.to_adata())")
    if found:
        return f"There are counts in {' and in '.join(found)}."
    return (
        "No layer holds counts, nor does .raw. "
        "Keep them before normalising: adata.layers['counts'] = adata.X.copy()."
    )
