"""Strata: runs of cells of one batch and of like depth, which the test takes as exchangeable."""

from itertools import pairwise

import numpy as np

from ..._pairs.strata import CellBasis, CellData
from ..._runtime.types import Array
from .covariates import Covariates, orthonormal

_N_STRATA = 10
"""Tenths leave so little of depth in a stratum that a linear trend takes out the rest."""
_MIN_STRATUM = 20
"""A stratum's mean and trend cost two cells' worth of evidence: at this size, a tenth of it."""
_CELLS_PER_TERM = 10
"""Polynomials in the covariates may use up a tenth of the cells' evidence too."""
WIDEST = 6
"""The largest ratio of depths in a stratum. Past it, the deepest cell correlates every pair."""


def _reach(depth: Array, factor: float) -> int:
    """Return the first of some sorted depths that is within `factor` of the last."""
    # The margin keeps a depth exactly at the limit on one side, however depth is scaled.
    return int(np.searchsorted(depth, depth[-1] / factor * (1 - 1e-6)))


def depth_strata(depth: Array) -> Array:
    """Label cells, which are sorted by depth, with their strata.

    These are tenths of the cells, or fewer parts where a tenth is under 20 cells. A stratum whose
    depths span more than a factor of 2 is cut further, as long as each piece keeps 20 cells. What
    is left of depth inside the strata shifts z by (log factor)² √n, so the factor falls from
    10,000 cells on.
    """
    factor = 2 ** min(1, (10_000 / len(depth)) ** 0.25)
    count = min(_N_STRATA, max(len(depth) // _MIN_STRATUM, 1))
    starts = np.zeros(len(depth), np.intp)
    for start, stop in pairwise(k * len(depth) // count for k in range(count + 1)):
        while stop - start >= _MIN_STRATUM:
            stop = min(_reach(depth[:stop], factor), stop - _MIN_STRATUM)
            if stop - start >= _MIN_STRATUM:
                starts[stop] = 1
        starts[start] = 1
    return np.cumsum(starts) - 1


def _gaps(depth: Array, strata: Array) -> Array:
    """Flag the cells at which to cut strata, however small, that span too wide a range of depth."""
    firsts, cuts = np.flatnonzero(np.diff(strata, prepend=-1)), np.zeros(len(depth), bool)
    for start, stop in pairwise([*firsts, len(depth)]):
        while (cut := _reach(depth[start:stop], WIDEST)) > 0:
            stop = start + cut
            cuts[stop] = True
    return cuts


class Strata:
    """The strata of cells that are in order of batch, and then of depth.

    `per_cell` holds an orthonormal basis of what the design explains: each stratum's mean and its
    trend in log depth, and then any polynomials in the numeric covariates.
    """

    def __init__(self, depth: Array, covariates: Covariates | None) -> None:
        batches = covariates.batches if covariates else np.zeros(len(depth), np.intp)
        runs = np.split(depth, np.flatnonzero(np.diff(batches)) + 1)
        starts = np.concatenate([np.diff(depth_strata(run), prepend=-1) for run in runs])
        gaps = _gaps(depth, np.cumsum(starts))
        self.labels = labels = np.cumsum(starts | gaps) - 1
        self.batches = batches + np.cumsum(gaps)
        """The batches, cut where cells differ too much in depth to be compared."""
        self.sizes = np.bincount(labels)
        self.usable = self.sizes > 2
        """Centring leaves nothing of a smaller stratum but rounding errors."""

        mean = self.sizes[labels] ** -0.5
        trend = np.log(depth) - (np.bincount(labels, np.log(depth)) / self.sizes)[labels]
        length = np.sqrt(np.bincount(labels, trend**2))
        trend /= np.where((length > 1e-4) & self.usable, length, np.inf)[labels]
        basis = CellBasis(np.c_[2 * labels, 2 * labels + 1], np.c_[mean, trend])
        if covariates and covariates.numeric.size:
            basis = with_polynomials(basis, covariates.numeric, batches, depth)
        self.per_cell = CellData(depth, self.batches, labels, *basis)
        self.n_columns = int(basis.columns.max()) + 1
        self.free = np.maximum(1 - (basis.values**2).sum(axis=1), 0)
        """The share of each cell's variance that the basis leaves: 1 less its leverage."""

    @property
    def has_polynomials(self) -> bool:
        """Whether the basis has columns beyond the strata's means and trends."""
        return self.per_cell.basis_values.shape[1] > 2


def with_polynomials(basis: CellBasis, numeric: Array, batches: Array, depth: Array) -> CellBasis:
    """Extend a basis by polynomials in the `numeric` covariates: of each batch, then of all cells.

    Effects on expression multiply, so a trend is curved and differs by batch. A basis is as rich as
    its cells can afford, up to cubic terms.
    """
    n_cells, n_numeric = numeric.shape
    products = [numeric[:, [a]] * numeric[:, a:] for a in range(n_numeric)]
    terms = np.hstack([numeric, *products, numeric**3])
    if batches[-1]:
        own = basis.residuals(terms)
        for first, stop in pairwise(np.searchsorted(batches, np.arange(batches[-1] + 2))):
            columns = orthonormal(own[first:stop, : (stop - first) // _CELLS_PER_TERM])
            own[first:stop] = np.pad(columns, [(0, 0), (0, own.shape[1] - columns.shape[1])])
        basis = basis.extended(own, batches)
    # A weak gene's residuals grow with depth, and an abundant one's level off; so do their trends.
    saturating, linear = (depth / (1 + depth))[:, None], np.minimum(depth, WIDEST)[:, None]
    terms = np.hstack(
        [
            numeric,
            numeric * saturating,
            terms[:, n_numeric:],
            numeric * linear,
            numeric**2 * saturating,
        ]
    )
    common = terms[:, : max(n_cells // _CELLS_PER_TERM, n_numeric)]
    return basis.extended(orthonormal(basis.residuals(common)), np.zeros(n_cells, np.intp))
