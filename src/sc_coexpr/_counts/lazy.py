"""Results as dask arrays, whose chunks are made when they are needed."""

from collections.abc import Sequence
from typing import Any

from .._runtime.types import Matrix


def from_row_chunks(
    chunks: Sequence[Any], rows: Sequence[slice], n_genes: int, like: Matrix
) -> Matrix:
    """Stack delayed matrices, one for each run of `rows`; `like` is an empty one of their kind."""
    from dask import array

    return array.concatenate(
        [
            array.from_delayed(chunk, (own.stop - own.start, n_genes), like.dtype, like)
            for chunk, own in zip(chunks, rows, strict=True)
        ]
    )
