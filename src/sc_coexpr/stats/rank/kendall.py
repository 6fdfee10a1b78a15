"""Kendall's tau over all pairs of observations, exactly, at the cost of the shared non-zeros."""

from collections.abc import Callable
from typing import Literal

import numpy as np
from scipy import sparse

from ... import _kernels
from ..._counts.sources import as_matrix
from ..._pairs.pair_matrix import PairMatrix
from ..._pairs.tiles import Layout, Pairs, Tile
from ..._runtime.memory import require_memory
from ..._runtime.types import Array, Matrix
from ..._runtime.workers import Workers

_ENTRIES_PER_TILE = 1 << 24


def variance_factor(degree: Array, untied: Array, squares: Array) -> Array:
    """Return v, such that concordant minus discordant has variance Σ v_j v_k under independence.

    `degree` is the number of cells that each cell is compared with.
    Two sign products are correlated only if their pairs share a cell. With P pairs, and W ordered
    couples of pairs that share one, the variance is P ν_j ν_k + W ζ_j ζ_k: ν is a gene's share of
    untied pairs, and ζ = (Σ u² − 2 P ν) / W, where u is a cell's summed signs. Over all pairs of
    cells, this is Kendall's variance corrected for ties.
    """
    n_pairs, n_couples = degree.sum() / 2, np.sum(degree * (degree - 1.0))
    return np.stack(
        [untied / np.sqrt(n_pairs or 1), (squares - 2 * untied) / np.sqrt(n_couples or np.inf)]
    )


class RankedColumns:
    """Columns as lists of the entries above their lowest value, sorted by value, longest first.

    `column(j)` gives the rows and values of those entries, and `sizes` their numbers. Values within
    a relative `tolerance` of each other are tied.
    """

    def __init__(
        self,
        n_rows: int,
        sizes: Array,
        column: Callable[[int], tuple[Array, Array]],
        workers: Workers,
        tolerance: float = 0.0,
        layout: Layout | None = None,
    ) -> None:
        self.layout = layout or Layout(np.argsort(-sizes, kind="stable"))
        self.n_rows, self.order = n_rows, self.layout.order
        self.sizes = sizes = sizes[self.order].astype(np.int64)
        self._starts = np.concatenate([[0], np.cumsum(sizes)])
        self._rows = np.empty(self._starts[-1], np.uint32)
        self._levels = np.empty_like(self._rows)
        self._balance = np.empty(len(self._rows), np.int32)
        tied, squares = np.empty(len(sizes), np.int64), np.empty(len(sizes))

        def rank(columns: Array) -> None:
            for j in columns:
                entries = slice(*self._starts[j : j + 2])
                rows, values = column(self.order[j])
                by_value = values.argsort()
                self._rows[entries], values = rows[by_value], values[by_value]
                rises = values[1:] > (values[:-1] * (1 + tolerance) if tolerance else values[:-1])
                tied[j], squares[j] = _kernels.kendall.rank_sorted(
                    rises, self._levels[entries], self._balance[entries]
                )

        cuts = np.flatnonzero(np.diff(self._starts[:-1] >> 18)) + 1
        workers.map(rank, np.split(np.arange(len(sizes)), cuts), "ranking")
        lowest = n_rows - sizes
        self.untied = sizes * (sizes - 1) // 2 - tied + sizes * lowest
        """Each column's number of untied pairs."""
        self.squares = squares + sizes * lowest.astype(np.float64) * n_rows
        """Each column's sum of squares of (rows below − rows above)."""

    def tiles(self) -> list[Tile]:
        """Cover the pairs with tiles that each take a fraction of a second."""
        size = np.sqrt(_ENTRIES_PER_TILE / self.sizes.max(initial=1))
        return self.layout.tiles(int(np.clip(size, 1, 64)), all_leading=True)

    def concordance(self, tile: Tile) -> Array:
        """Return concordant minus discordant pairs."""
        out = np.zeros(tile.shape)
        lists = self._starts, self._rows, self._levels, self._balance
        _kernels.kendall.concordance(*lists, self.n_rows, tile.rows.start, tile.columns.start, out)
        if tile.on_diagonal:
            np.fill_diagonal(out, self.untied[tile.rows])
        return out

    def tau_b(self, concordance: Array, pairs: Pairs) -> Array:
        """Divide by the untied pairs of both columns; a constant column gives 0."""
        return concordance / np.sqrt(np.maximum(pairs.outer(self.untied.astype(np.float64)), 1))


def _rank_matrix(matrix: Matrix, workers: Workers) -> RankedColumns:
    n_rows = matrix.shape[0]
    if sparse.issparse(matrix):
        matrix = sparse.csc_array(matrix, copy=True)
        matrix.sum_duplicates()
    if np.isnan(matrix.data if sparse.issparse(matrix) else matrix).any():
        raise ValueError("X holds NaN, which has no rank. Drop or fill those observations first.")

    def above_lowest(j: int) -> tuple[Array, Array]:
        if sparse.issparse(matrix):
            entries = slice(*matrix.indptr[j : j + 2])
            rows, values = matrix.indices[entries], matrix.data[entries]
            if values.min(initial=0) >= 0:
                return rows[values > 0], values[values > 0]
            column = np.zeros(n_rows, values.dtype)
            column[rows] = values
        else:
            column = np.ascontiguousarray(matrix[:, j])
        rows = np.flatnonzero(column > column.min())
        return rows, column[rows]

    sizes = np.array([len(above_lowest(j)[0]) for j in range(matrix.shape[1])], np.int64)
    return RankedColumns(n_rows, sizes, above_lowest, workers)


def kendall_tau(X: Matrix, variant: Literal["a", "b"] = "a", *, n_jobs: int | None = None) -> Array:
    """Compute Kendall's tau between all columns, exactly.

    Parameters
    ----------
    X
        Any real matrix, dense or sparse, with observations in rows. It must hold no NaN.
    variant
        ``"a"`` divides concordant minus discordant pairs by all pairs, so its diagonal is a
        column's share of untied pairs. ``"b"`` divides by the geometric mean of the two columns'
        untied pairs, and is 0 for a constant column.
    n_jobs
        Threads; by default, all the cores that the process may use.

    Returns
    -------
    A symmetric float64 array with a row for each column of `X`.

    Examples
    --------
    >>> import sc_coexpr as scx
    >>> float(scx.stats.kendall_tau([[0, 1], [0, 2], [1, 4], [2, 3]])[0, 1])
    0.5
    """
    if variant not in ("a", "b"):
        raise ValueError(f"variant must be 'a' or 'b', not {variant!r}.")
    matrix = as_matrix(X, "X")
    if matrix.ndim != 2 or matrix.shape[0] < 2:
        raise ValueError(f"X must be a matrix of at least 2 rows; its shape is {matrix.shape}.")
    if matrix.dtype.kind not in "biuf":
        raise TypeError(f"X must hold real numbers, not {matrix.dtype}.")
    width = matrix.shape[1]
    require_memory(8 * width**2, f"tau for {width:,} columns", "Observations belong in rows.")
    with Workers(n_jobs) as workers:
        columns = _rank_matrix(matrix, workers)
        n_pairs = columns.n_rows * (columns.n_rows - 1) // 2
        tau = PairMatrix(columns.layout, np.float64)

        def run(tile: Tile) -> None:
            total = columns.concordance(tile)
            tau[tile] = total / n_pairs if variant == "a" else columns.tau_b(total, tile)

        workers.map(run, columns.tiles(), "counting pairs")
        return tau.result(workers)
