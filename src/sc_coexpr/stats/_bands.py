"""Regrouping counts that are not in memory into bands of cells in a sample's own order.

One pass cuts each chunk into a piece for each band. Here the pieces go to a temporary file, which
has no name and so vanishes however the process ends. On a cluster they stay with the workers.
"""

import operator
import pickle
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import IO, Any, NamedTuple

import numpy as np
from scipy import sparse

from ._chunked import ChunkedMatrix
from ._cluster import active_client, start
from ._counts import CountMatrix
from ._kernels import WINDOW
from ._sample import Band, Sample
from ._types import Array
from ._workers import Workers, spans

_ENTRIES_PER_BAND = 1 << 23


class _Piece(NamedTuple):
    """Some rows of one band, in the smallest types that hold them."""

    places: Array
    sizes: Array
    genes: Array
    counts: Array


def _cut(
    matrix: CountMatrix, orders: list[tuple[Array, Array, Array, list[slice]]], workers: Workers
) -> list[_Piece]:
    """Return a chunk's piece of every band of every sample."""
    pieces = []
    for places, rows, genes, reaches in orders:
        taken = matrix.take(rows, genes, workers)
        indices = taken.indices.astype(np.min_scalar_type(len(genes)))
        counts = taken.data.astype(np.min_scalar_type(int(taken.data.max(initial=0))))
        for reach in reaches:
            first, stop = np.searchsorted(places, [reach.start, reach.stop])
            entries, sizes = (
                slice(*taken.indptr[[first, stop]]),
                np.diff(taken.indptr[first : stop + 1]),
            )
            pieces.append(_Piece(places[first:stop], sizes, indices[entries], counts[entries]))
    return pieces


def _join(pieces: Sequence[_Piece], n_genes: int) -> tuple[CountMatrix, Array]:
    """Return a band's counts, and its rows in the sample's order."""
    places, sizes, genes, counts = zip(*pieces, strict=True)
    indptr = np.concatenate([[0], *sizes]).cumsum()
    arrays = np.concatenate(counts, dtype=np.float32), np.concatenate(genes, dtype=np.int32), indptr
    matrix = CountMatrix(sparse.csr_matrix(arrays, (len(indptr) - 1, n_genes)))
    return matrix, np.argsort(np.concatenate(places))


def _spill(file: IO[bytes], cuts: Iterator[list[_Piece]], widths: list[int]) -> list[Any]:
    """Write the pieces, and return the function that reads back and joins each band's."""
    places: list[list[tuple[int, int]]] = [[] for _ in widths]
    for pieces in cuts:
        for own, piece in zip(places, pieces, strict=True):
            if len(piece.places):
                own.append((file.tell(), file.write(pickle.dumps(piece, protocol=5))))
    lock = threading.Lock()

    def read(offset: int, size: int) -> bytes:
        with lock:
            file.seek(offset)
            return file.read(size)

    def band(own: list[tuple[int, int]], n_genes: int) -> tuple[CountMatrix, Array]:
        return _join([pickle.loads(read(*place)) for place in own], n_genes)

    return [partial(band, *each) for each in zip(places, widths, strict=True)]


@contextmanager
def in_bands(
    samples: Sequence[Sample], n_entries: Sequence[float], workers: Workers, *, ordered: bool = True
) -> Iterator[list[Sample]]:
    """Yield samples that can be gone through many times. Each has `n_entries` non-zeros.

    A lone sample whose cells need not be `ordered` is read straight from the chunks each time.
    """
    matrix = samples[0].matrix
    if not isinstance(matrix, ChunkedMatrix):
        yield list(samples)
        return
    runs = [
        spans(
            len(s.cells),
            min(int(_ENTRIES_PER_BAND * len(s.cells) / max(n, 1)), s.most_cells_a_part),
        )
        for s, n in zip(samples, n_entries, strict=True)
    ]
    if len(samples) == 1 and not ordered:
        yield [replace(samples[0], bands=_as_stored(matrix, samples[0], len(runs[0])))]
        return
    reaches = [
        [slice(max(run.start - WINDOW, 0), run.stop + WINDOW) for run in own] for own in runs
    ]
    located, none = [matrix.locate(s.cells) for s in samples], (np.empty(0, np.intp),) * 2
    arguments = {
        k: (
            [
                (*each.get(k, none), s.genes, own)
                for s, each, own in zip(samples, located, reaches, strict=True)
            ],
        )
        for k in sorted(set().union(*located))
    }
    widths = [len(s.genes) for s, own in zip(samples, runs, strict=True) for _ in own]
    with tempfile.TemporaryFile(prefix="sc_coexpr_") as file:
        if matrix.client is None:
            loads = _spill(file, matrix.each(_cut, arguments, workers, "sorting cells"), widths)
        else:
            loads = _shuffle(matrix, arguments, widths)
        in_turn = iter(loads)
        yield [
            replace(
                s,
                bands=[
                    Band(
                        reach, slice(run.start - reach.start, run.stop - reach.start), next(in_turn)
                    )
                    for run, reach in zip(own, wide, strict=True)
                ],
            )
            for s, own, wide in zip(samples, runs, reaches, strict=True)
        ]


def _stack(parts: Sequence[sparse.csr_matrix]) -> tuple[CountMatrix, Array]:
    matrix = CountMatrix(parts[0] if len(parts) == 1 else sparse.vstack(parts, "csr"))
    return matrix, np.arange(matrix.n_cells)


def _as_stored(matrix: ChunkedMatrix, sample: Sample, n_bands: int) -> list[Band]:
    """Return about `n_bands` bands, each of the sample's cells in some whole chunks."""

    def load(arguments: dict[int, tuple[Any, ...]]) -> tuple[CountMatrix, Array]:
        with Workers(1, quiet=True) as alone:
            return _stack(list(matrix.each(CountMatrix.take, arguments, alone, "")))

    located, bands = list(matrix.locate(sample.cells).items()), []
    for run in spans(len(located), len(located) // n_bands):
        arguments = {k: (rows, sample.genes) for k, (_, rows) in located[run]}
        places = np.concatenate([places for _, (places, _) in located[run]])
        counts: Any = partial(load, arguments)
        if matrix.client is not None:
            from dask import delayed

            counts = delayed(_stack)(matrix.tasks(CountMatrix.take, arguments))
        bands.append(Band(places, slice(0, len(places)), counts))
    return bands


def _shuffle(
    matrix: ChunkedMatrix, arguments: dict[int, tuple[Any, ...]], widths: list[int]
) -> list[Any]:
    """Start to gather each band on some worker. dask makes a lost one again from the chunks."""
    from dask import delayed

    cuts = start(matrix.client, matrix.tasks(_cut, arguments))
    bands = [
        delayed(_join)([delayed(operator.getitem)(cut, band) for cut in cuts], width)
        for band, width in enumerate(widths)
    ]
    return list(active_client().persist(bands))
