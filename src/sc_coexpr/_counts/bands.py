"""Regrouping counts that are not in memory into bands of cells in a sample's own order.

The samples' cells are numbered through. One pass sorts each chunk by those numbers, so that its
share of a band is a run of its rows. Here those pieces go to a working file. On a cluster they
stay with the workers.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from .._kernels import WINDOW
from .._runtime.types import Array
from .._runtime.workers import Workers, run_single_threaded, spans
from . import cluster
from .cells import Band, Cells, Part, most_cells_per_part
from .chunked import ChunkedMatrix
from .matrix import CountMatrix
from .spill import Packed, Spill, unpack

_ENTRIES_PER_BAND = 1 << 23
_MOST_WAYS = 16


class _Piece(NamedTuple):
    """The counts of some cells, whose numbers `places` ascend."""

    places: Array
    counts: Packed

    def within(self, reach: slice) -> "_Piece":
        first, stop = np.searchsorted(self.places, [reach.start, reach.stop])
        return _Piece(self.places[first:stop], self.counts.rows(first, stop))


class _Target(NamedTuple):
    """The numbers of a band's cells, and how many genes its sample has."""

    reach: slice
    n_genes: int


def _cut(matrix: CountMatrix, orders: list[tuple[Array, Array, Array]], workers: Workers) -> _Piece:
    parts = [matrix.take(rows, genes, workers) for _, rows, genes in orders]
    return _Piece(np.concatenate([places for places, _, _ in orders]), Packed.of(parts))


def _join(n_genes: int, *pieces: _Piece) -> Part:
    order = np.argsort(np.concatenate([piece.places for piece in pieces]))
    return Part.of(unpack([piece.counts for piece in pieces], n_genes))._replace(rows=order)


def _merge(n_genes: int, *pieces: _Piece) -> _Piece:
    matrix, order, genes, _ = _join(n_genes, *pieces)
    places = np.concatenate([piece.places for piece in pieces])[order]
    return _Piece(places, Packed.of([run_single_threaded(matrix.take, order, genes)]))


def _spill(cuts: Iterator[_Piece], targets: Sequence[_Target], workers: Workers) -> list[Any]:
    """Write the pieces, and return the function that reads back and joins each band's."""
    spill, readers = Spill(workers), list[list[Callable[[], _Piece]]]([] for _ in targets)
    for cut in cuts:
        for own, target in zip(readers, targets, strict=True):
            if len((piece := cut.within(target.reach)).places):
                own.append(spill.put(piece))

    def band(own: list[Callable[[], _Piece]], target: _Target) -> Part:
        return _join(target.n_genes, *(read() for read in own))

    return [partial(band, *each) for each in zip(readers, targets, strict=True)]


def _shuffle(client: Any, pieces: list[Any], targets: Sequence[_Target]) -> list[Any]:
    """Start to gather each band on some worker. dask makes a lost one again from the chunks.

    A task for each chunk and band would swamp the scheduler. So each round splits every piece a few
    ways and merges as many, and the number of pieces stays about the same.
    """
    submit = partial(client.submit, pure=False)
    rounds = max(np.ceil(np.log(len(targets)) / np.log(_MOST_WAYS)), 1)
    ways, bands = int(np.ceil(len(targets) ** (1 / rounds))), []
    for own in (targets[run] for run in spans(len(targets), -(-len(targets) // ways))):
        reach, n_genes = slice(own[0].reach.start, own[-1].reach.stop), max(t.n_genes for t in own)
        shares = client.map(_Piece.within, pieces, reach=reach, pure=False)
        if len(own) == 1:
            bands.append(submit(_join, n_genes, *shares))
        else:
            merged = [submit(_merge, n_genes, *shares[run]) for run in spans(len(shares), ways)]
            bands += _shuffle(client, merged, own)
    return bands


def arrange(
    matrix: CountMatrix | ChunkedMatrix,
    wanted: Sequence[tuple[Array, Array]],
    n_entries: Sequence[float],
    workers: Workers,
    *,
    ordered: bool = True,
) -> list[Cells]:
    """Return the `wanted` rows and genes of each network, to be gone through while `workers` last.

    Each has at most `n_entries` non-zeros. If there is just one, and its parts need not be
    `ordered`, it is read straight from the chunks each time.
    """
    if not isinstance(matrix, ChunkedMatrix):
        return [Cells(matrix, *each) for each in wanted]
    sizes = [
        min(int(_ENTRIES_PER_BAND * len(cells) / max(n, 1)), most_cells_per_part(len(genes)))
        for (cells, genes), n in zip(wanted, n_entries, strict=True)
    ]
    if len(wanted) == 1 and not ordered:
        return [Cells(matrix, *wanted[0], _as_stored(matrix, *wanted[0], sizes[0]))]

    groups, genes = zip(*wanted, strict=True)
    firsts = np.cumsum([0, *map(len, groups[:-1])])
    bands = [_with_neighbours(len(cells), size) for cells, size in zip(groups, sizes, strict=True)]
    targets = [
        _Target(slice(first + reach.start, first + reach.stop), len(own_genes))
        for own_genes, first, own in zip(genes, firsts, bands, strict=True)
        for reach, _ in own
    ]
    arguments = {
        k: ([(f + at, rows, g) for g, f, (at, rows) in zip(genes, firsts, own, strict=True)],)
        for k, own in matrix.locate(groups).items()
    }
    if matrix.client is None:
        loads = _spill(matrix.each(_cut, arguments, workers, "sorting cells"), targets, workers)
    else:
        cuts = cluster.start(matrix.client, matrix.tasks(_cut, arguments))
        loads = _shuffle(matrix.client, cuts, targets)
    in_turn = iter(loads)
    return [
        Cells(matrix, *each, [Band(*band, next(in_turn)) for band in own])
        for each, own in zip(wanted, bands, strict=True)
    ]


def _with_neighbours(n_cells: int, size: int) -> list[tuple[slice, slice]]:
    """Return each band's cells, neighbours included, and its own among those."""
    bands = []
    for run in spans(n_cells, size):
        reach = slice(max(run.start - WINDOW, 0), min(run.stop + WINDOW, n_cells))
        bands.append((reach, slice(run.start - reach.start, run.stop - reach.start)))
    return bands


def _select(matrix: CountMatrix, rows: Array, genes: Array, workers: Workers) -> Part:
    return Part(matrix, rows, genes, slice(0, len(rows)))


def _stack(parts: Sequence[Any]) -> Part:
    return parts[0] if len(parts) == 1 else Part.of(sparse.vstack(parts, "csr"))


def _as_stored(matrix: ChunkedMatrix, cells: Array, genes: Array, size: int) -> list[Band]:
    """Return bands of about `size` cells, each of the sample's cells in some whole chunks."""

    def load(function: Callable[..., Any], arguments: dict[int, Any], workers: Workers) -> Part:
        return _stack(list(matrix.each(function, arguments, workers, "")))

    located, bands = list(matrix.locate([cells]).items()), []
    for run in spans(len(located), len(located) * size // len(cells)):
        arguments = {k: (rows, genes) for k, [(_, rows)] in located[run]}
        places = np.concatenate([places for _, [(places, _)] in located[run]])
        # A lone chunk is used as it is. Of several, only what is wanted is kept.
        function = _select if len(arguments) == 1 else CountMatrix.take
        counts: Any = partial(run_single_threaded, load, function, arguments)
        if matrix.client is not None:
            from dask import delayed

            counts = delayed(_stack)(matrix.tasks(function, arguments))
        bands.append(Band(places, slice(0, len(places)), counts))
    return bands
