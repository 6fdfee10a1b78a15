"""Regrouping counts that are not in memory into bands: runs of cells in a network's own order.

The cells of all networks are numbered through, in that order. One pass sorts each chunk by those
numbers, so that its share of a band is a run of its rows. The runner brings the shares together.
"""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from .._kernels import WINDOW
from .._runtime.types import Array, Matrix
from .._runtime.workers import Workers, spans
from .cells import Cells, Part, PendingPart, most_cells_per_part
from .chunked import ChunkedMatrix
from .matrix import CountMatrix
from .spill import Packed, Piece
from .tasks import Task

_ENTRIES_PER_BAND = 1 << 23
"""64 MB of counts. Each band gives its own sums for all pairs, so smaller ones cost more to add."""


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
    pieces = [chunk.then(_as_piece, firsts, *own, genes) for chunk, *own in matrix.locate(groups)]
    bands = [
        (k, run, slice(max(run.start - WINDOW, 0), min(run.stop + WINDOW, len(cells))))
        for k, cells in enumerate(groups)
        for run in spans(len(cells), sizes[k])
    ]
    numbers = [slice(firsts[k] + wide.start, firsts[k] + wide.stop) for k, _, wide in bands]
    parts: list[list[PendingPart]] = [[] for _ in wanted]
    joins = matrix.runner.regroup(pieces, numbers, workers)
    for (k, run, with_neighbours), joined in zip(bands, joins, strict=True):
        own = slice(run.start - with_neighbours.start, run.stop - with_neighbours.start)
        parts[k].append((with_neighbours, joined.then(_as_part, np.arange(len(genes[k])), own)))
    return [Cells(matrix, *each, own) for each, own in zip(wanted, parts, strict=True)]


def _as_piece(
    chunk: CountMatrix, firsts: Array, positions: list[Array], rows: list[Array], genes: list[Array]
) -> Piece:
    """Return each network's `rows` and `genes` of a chunk. Its cells count on from its first."""
    numbers = np.concatenate([*map(np.add, firsts, positions)])
    return Piece(numbers, Packed.of([*map(chunk.take, rows, genes)]))


def _as_part(joined: tuple[CountMatrix, Array], genes: Array, own: slice) -> Part:
    return Part(*joined, genes, own)


def _stack(*matrices: Matrix) -> Part:
    return Part.of(sparse.vstack(matrices, "csr"))


def _as_stored(matrix: ChunkedMatrix, cells: Array, genes: Array, size: int) -> list[PendingPart]:
    """Return parts of about `size` of `cells`, each made of whole chunks."""
    located, parts = matrix.locate([cells]), list[PendingPart]()
    for own in (located[run] for run in spans(len(located), len(located) * size // len(cells))):
        positions = np.concatenate([each for _, [each], _ in own])
        if len(own) == 1:  # a lone chunk is used as it is, without a copy
            [(chunk, _, [rows])] = own
            load = chunk.then(Part, rows, genes, slice(0, len(rows)))
        else:
            load = Task(_stack, *(c.then(CountMatrix.take, rows, genes) for c, _, [rows] in own))
        parts.append((positions, load))
    return parts
