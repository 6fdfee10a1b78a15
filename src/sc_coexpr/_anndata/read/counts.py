"""Finding the counts in an AnnData, and refusing whatever is not counts."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from anndata import AnnData
from scipy import sparse

from ..._counts.chunked import ChunkedMatrix
from ..._counts.matrix import CountMatrix, Rows, by_rows
from ..._counts.sources import is_dask
from ..._runtime.types import Array, Matrix
from ..._runtime.workers import Workers
from .. import logger
from ..lazy import raw_of
from ..names import Message, require
from .faults import describe_fault
from .genes import gene_flags, places_in_raw, require_cells_as_rows

_SPARSE = sparse.csr_matrix, sparse.csr_array, sparse.csc_matrix, sparse.csc_array


class Counts(NamedTuple):
    """A matrix that is known to hold counts."""

    matrix: CountMatrix | ChunkedMatrix
    row_sums: Array
    """Each cell's total over the columns that are genes."""
    is_gene: Array
    """A flag for each column. The others are antibodies, peaks, guides and the like."""
    other_sums: Array
    """Each cell's total over those other columns."""
    layer: str | None = None
    container: Callable[[Matrix], Matrix] = np.asarray
    """Makes the kind of matrix that the counts came in."""
    uncut: "Counts | None" = None
    """All of `.raw`, if these are some of its columns."""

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


def _sum_over(columns: Array, rows: Rows) -> Array:
    return rows.of_genes(columns).to_csr() @ np.ones(len(columns))


def _checked(matrix: Matrix, is_gene: Array, workers: Workers) -> tuple[Counts | None, Matrix]:
    """Return `matrix` as counts; or None, and the part of it that is something else."""
    if matrix is None or matrix.dtype.kind not in "biuf":
        return None, matrix
    counts = open_counts(matrix, workers)
    sums, valid = counts.sum_rows(workers)
    if not valid:
        if isinstance(counts, ChunkedMatrix):
            matrix = counts.load(counts.faulty_chunk)
        return None, matrix
    # A view's matrix is of a subclass, which must not be handed on.
    container = next((kind for kind in _SPARSE if isinstance(matrix, kind)), None)
    if container is None:
        container = np.asarray if isinstance(matrix, np.ndarray) else sparse.csr_matrix
    others = np.zeros(len(sums))
    if len(sums) and not is_gene.all():
        add = partial(_sum_over, np.flatnonzero(~is_gene))
        others = counts.by_cell(add, workers, "summing other features")
    return Counts(counts, sums - others, is_gene, others, container=container), None


def as_counts(matrix: Matrix, is_gene: Array, workers: Workers) -> Counts | None:
    """Return `matrix` as counts, or None if it holds anything else."""
    return _checked(matrix, is_gene, workers)[0]


def read_counts(
    adata: AnnData, layer: str | None, workers: Workers, *, use_raw: bool = False
) -> Counts:
    """Return the counts in `layer`, in `.raw` or in `X`, with a column for each row of `var`."""
    require_cells_as_rows(adata)
    if use_raw:
        if layer is not None:
            cause = "The counts are in a layer or in .raw, not both."
            raise ValueError(Message(cause, "Pass layer or use_raw.", "Pass --layer or --raw."))
        return _read_raw(adata, workers)
    if layer is not None:
        require("layer", layer, list(adata.layers))
    matrix = adata.X if layer is None else adata.layers[layer]
    counts, faulty = _checked(matrix, gene_flags(adata.var), workers)
    if counts is None:
        title, name = ("X", "X") if layer is None else (f"Layer {layer!r}", f"layers[{layer!r}]")
        raise _not_counts(adata, title, describe_fault(faulty, f"adata.{name}"), workers)
    return counts._replace(layer=layer)


def _read_raw(adata: AnnData, workers: Workers) -> Counts:
    if adata.raw is None:
        raise ValueError(Message("There is no .raw.", "Leave out use_raw.", "Leave out --raw."))
    matrix, columns, is_gene = adata.raw.X, places_in_raw(adata), gene_flags(raw_of(adata).var)
    is_gene[columns] &= gene_flags(adata.var)
    whole, faulty = _checked(matrix, is_gene, workers)
    if whole is None:
        raise _not_counts(adata, ".raw", describe_fault(faulty, "adata.raw.X"), workers)
    if np.array_equal(columns, np.arange(len(is_gene))):
        return whole
    logger.info("Using the %d of .raw's %d genes that are in var.", len(columns), len(is_gene))
    if is_dask(matrix):
        matrix = matrix[:, columns]
    else:
        matrix = whole.matrix.take(np.arange(adata.n_obs), columns, workers)
    own = as_counts(matrix, is_gene[columns], workers)
    assert own is not None
    return own._replace(container=whole.container, uncut=whole)


def _not_counts(adata: AnnData, title: str, fault: Message, workers: Workers) -> ValueError:
    """Return the error for a matrix that is not counts, with any place that does hold them."""
    places = [
        (adata.layers[name], f"layer {name!r}", f"pass layer={name!r}", f"pass --layer {name!r}")
        for name in adata.layers
        if name is not None
    ]
    places.append((adata.X, "X", "pass no layer or use_raw", "pass no --layer or --raw"))
    if adata.raw is not None:
        places.append((adata.raw.X, ".raw", "pass use_raw=True", "pass --raw"))
    found = [
        texts
        for matrix, *texts in places
        if matrix is not None and as_counts(matrix, np.ones(matrix.shape[1], bool), workers)
    ]
    cause = f"{title} must hold raw counts, but {fault.cause}."
    if not found:
        cause += " No layer holds counts, nor does .raw."
        return ValueError(Message(cause, fault.python, fault.command))
    python, command = (
        f"There are counts in {' and in '.join(f'{each[0]} ({each[k]})' for each in found)}."
        for k in (1, 2)
    )
    return ValueError(Message(cause, python, command))
