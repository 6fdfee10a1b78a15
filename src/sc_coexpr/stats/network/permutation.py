"""The calibrated test of both estimators: per-cell scores, permuted within strata of depth."""

from collections.abc import Callable, Iterable
from itertools import pairwise

import numpy as np
from scipy import sparse

from ... import _kernels
from ..._kernels import PANEL
from ..._pairs.matrix import LowRank, Tile, from_panels, n_panels
from ..._runtime.types import Array

_N_STRATA = 10
_MIN_STRATUM = 20
_WIDEST = 6
"""The largest ratio of depths in a stratum. Past it, the deepest cell correlates every pair."""
_LEAST_VARIANCE = 1e-3
"""Two rare genes that share no stratum have hardly any variance: rounding is no evidence."""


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
        while (cut := _reach(depth[start:stop], _WIDEST)) > 0:
            stop = start + cut
            cuts[stop] = True
    return cuts


class ScorePowers:
    """Each gene's sums by stratum: of four powers of its scores, and of their trend multiples."""

    def __init__(self, n_genes: int, usable: Array) -> None:
        self.sums, self._usable = np.zeros((n_panels(n_genes), len(usable), 5, PANEL)), usable

    def add(self, strata: Array, trend: Array, scores: Array, panel: int) -> None:
        """Take in one panel of the scores of a block of cells, and zero those of no use."""
        _kernels.scores.add_powers(scores[panel], strata, trend, self._usable, self.sums[panel])


class ScoreTest:
    """The strata of a sample, in which `ScorePowers` give each pair's permutation moments."""

    def __init__(self, depth: Array, n_genes: int, batches: Array) -> None:
        runs = np.split(depth, np.flatnonzero(np.diff(batches)) + 1)
        starts = np.concatenate([np.diff(depth_strata(run), prepend=-1) for run in runs])
        gaps = _gaps(depth, np.cumsum(starts))
        self.strata = np.cumsum(starts | gaps) - 1
        self.batches = batches + np.cumsum(gaps)
        """The batches, cut where cells differ too much in depth to be compared."""
        self._n_genes = n_genes
        self._size = np.bincount(self.strata)
        self.usable = self._size > 2
        """Centring leaves nothing of a smaller stratum but rounding errors."""
        log_depth = np.log(depth)
        log_depth -= (np.bincount(self.strata, log_depth) / self._size)[self.strata]
        length = np.sqrt(np.bincount(self.strata, log_depth**2))
        varies = length > 1e-4
        self.trend = log_depth / np.where(varies, length, np.inf)[self.strata]
        self.df = self._size - 1.0 - varies
        """Each stratum's degrees of freedom. Whoever takes more out of the scores lowers it."""

    def finisher(
        self, powers: ScorePowers, autocorrelation: Iterable[float] = ()
    ) -> Callable[[Array, Tile], Array]:
        """Return the function that turns a tile of Σ u_j u_k into z, in place.

        With scores u centred in each stratum of m cells, a = Σ u² and b = Σ u³, T = Σ u_j u_k has
        variance Σ a_j a_k / (m − 1) and third moment Σ b_j b_k m / ((m − 1)(m − 2)) over the
        strata. For t = T / sd and skew γ, both taken on the side of T, the Wilson-Hilferty form of
        the Pearson III tail is z = 6 ((1 + γ t / 2)^⅓ − 1) / γ + γ / 6.

        A stratum's linear trend in log depth is taken out of T and a too, for one more degree of
        freedom: a small batch is a single stratum, in which deep cells see more genes.

        The short side gets the normal tail, of which it uses only about e^−x, with x = γ z³ / 6. So
        the long side's p is not twice its tail, but 1 + e^−x times it. In closed form, and a little
        on the safe side, z² grows by log 4 · x / sqrt(x² + 2.4) · z² / (z² + 1). z never exceeds t.

        That tail is too thin where one cell alone can give t, as when two very rare genes meet
        once. So p is at least Markov's bound, the least of 1 / t², H / t⁸ and 0.06. Here
        H = Σ h_j h_k / (m sd⁸), with h = Σ u⁸, so that H / t⁸ is the chance of such a meeting if t
        is the largest one. Past t = 1.5 H^⅙ it takes several, and the limit on z grows with t.

        Scores of cells d apart in depth order may have the `autocorrelation` ρ_d, for d from 1.
        Each such couple of cells adds ρ_d² times the two genes' variances there to that of T.
        """
        size = self._size[:, None].astype(np.float64)
        sums = from_panels(powers.sums, self._n_genes)
        total, squares, cubes, eighths, trend = sums.swapaxes(0, 1)
        mean = total / size
        a = np.maximum(squares - total * mean - trend**2, 0)
        b = cubes - 3 * mean * squares + 2 * total * mean**2
        # Scores that vary by rounding alone say nothing.
        varies = a.sum(axis=0) > 1e-10 * squares.sum(axis=0)
        scale = varies / np.sqrt(np.where(varies, a.sum(axis=0), 1))
        # With this, T has a variance near 1, and its eighth moment stays within float32.
        scale *= len(self.strata) ** 0.25
        a, b, h, scale = a * scale**2, b * scale**3, eighths * scale**8, scale.astype(np.float32)
        # b and h still hold what the trend or the centring took out of a.
        b, h = np.clip(b, -4 * a**1.5, 4 * a**1.5), np.minimum(h, a**4) * (h > 1e-12)
        eighth = LowRank(h, h / size)
        centring = LowRank(-np.vstack([total, trend]), np.vstack([mean, trend]))
        coupling = sparse.diags_array(0.5 / np.maximum(self.df, 1))
        for lag, rho in enumerate(autocorrelation, 1):
            together = self.batches[:-lag] == self.batches[lag:]
            near, far = self.strata[:-lag][together], self.strata[lag:][together]
            weights = rho**2 / (size[near, 0] * size[far, 0])
            coupling = coupling + sparse.csr_array((weights, (near, far)), coupling.shape)
        variance = LowRank(a, coupling @ a + coupling.T @ a)
        third = LowRank(b, b * size / np.maximum((size - 1) * (size - 2), 1))

        def z(products: Array, tile: Tile) -> Array:
            centring.add_to(products, tile)
            products *= tile.outer(scale)
            moments = variance[tile].ravel(), third[tile].ravel(), eighth[tile].ravel()
            _kernels.scores.skewed_z(products.ravel(), *moments, _LEAST_VARIANCE)
            return products

        return z
