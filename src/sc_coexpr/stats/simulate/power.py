"""The chance that the package's tests find a correlation, or its change between conditions.

`expectations` gives the mean and variance of a test's statistic for each of many pairs or sets.
The statistic is drawn from that law, and its p-value adjusted as the test does. So the time does
not depend on the number of cells.
"""

from functools import cache, partial
from typing import NamedTuple

import numpy as np
from scipy.special import gammaincinv, ndtri, stdtr

from ... import _kernels
from ..._pairs.depth_nodes import DepthNodes, GeneTally
from ..._runtime.types import Array
from ..._runtime.workers import Workers, spans
from ..network.fdr import FdrTable, normalised_weights
from ..network.genes import GeneFit
from .expectations import Depths, ScoreModel, SetMoments
from .gamma_fit import MAX_SHAPE, GammaFit
from .margins import convert_correlation, log_levels

CLASS_BOUNDS = (0.1, 0.3, 1, 3)
"""The classes of abundance, in mean counts a cell."""
_GENES_A_CLASS = 96
"""So many, spread evenly over a class's variability, stand in for it."""
_PAIRS_A_CLASS = 960
"""Each stand-in is in twenty pairs, and in half as many modules."""
_DRAWS_A_CLASS = 9600
"""Draws of the statistic, which give a power to within 0.005."""
_GENES_A_TASK = 256
"""Their moments at every depth and factor stay in the cache."""
_PRIOR_DF = 12
"""What the test of a pair's change borrows from other pairs, when their variances are alike."""
_EVIDENCE = np.linspace(0, 60, 6001)
_UNADJUSTED = FdrTable(_EVIDENCE, np.exp(-_EVIDENCE))
"""Gives p / weight, to within 1%."""


class Study(NamedTuple):
    """One setting; `sc_coexpr.tl.coexpression_power` defines the fields."""

    n_samples: int | None
    n_cells: int
    depth_factor: float
    correlation: float
    case_correlation: float
    fdr: float


def _cube_root_score(dispersion: Array, counts: Array, expected: Array) -> tuple[Array, float]:
    """Return the scores of a network's test, as in `cscore.estimator`."""
    phi = dispersion[:, None, None, None]
    return 3 * (np.cbrt((1 + phi * counts) / (1 + phi * expected)) - 1) / phi, 0.0


def _bounded_score(mean: Array, counts: Array, expected: Array) -> tuple[Array, Array]:
    """Return the scores of the tests over donors and their noise, as in `donors.moments`."""
    curvature = np.minimum(np.minimum(mean, 1)[:, None, None, None] / 2, expected)
    base = 1 - curvature / expected
    power = base**counts
    return (1 - power) / curvature, (power**2 - (2 * base - 1) ** counts) / curvature**2


def _bin_means(values: Array, n_bins: int, power: float = 1) -> Array:
    """Return a power mean of each of some equal shares of the sorted `values`."""
    ordered = np.quantile(values, (np.arange(100 * n_bins) + 0.5) / (100 * n_bins))
    return np.mean(ordered.reshape(n_bins, -1) ** power, axis=1) ** (1 / power)


def _depths_in_samples(depths: Array, samples: Array) -> Depths:
    """Cross the samples' mean depths with the cells' relative ones, which set their weights."""
    own = np.unique(samples, return_inverse=True)[1]
    means = (np.bincount(own, depths) / np.bincount(own))[own]
    # A sample's variance goes with up to the inverse square of its depth.
    levels, relative = _bin_means(means, 3 if own.any() else 1, -2), _bin_means(depths / means, 4)
    weight = np.tile((relative / (1 + relative)) ** 2, len(levels))
    share = np.full(len(weight), 1 / len(weight))
    return Depths(np.outer(levels, relative).ravel(), share, weight / weight.mean())


def _cut(pvalues: Array, true_share: float, fdr: float) -> float:
    """Return Benjamini and Hochberg's cut, if `pvalues` are those of the tests that are true."""
    ordered = np.sort(pvalues)
    passing = (
        true_share * np.arange(1, len(ordered) + 1) / len(ordered) + (1 - true_share) * ordered
    )
    return float(ordered[ordered <= fdr * passing].max(initial=0))


class PowerModel:
    """The tested genes of one cell type, in classes of abundance.

    `fit` has the means in counts at a depth of 1, which is the mean of `depths`. All settings share
    their random numbers, so their powers differ by the settings alone.
    """

    def __init__(
        self,
        fit: GammaFit,
        depths: Array,
        samples: Array,
        module_size: int,
        rng: np.random.Generator,
        workers: Workers,
    ) -> None:
        self._fit, self._depths, self._samples, self._workers = fit, depths, samples, workers
        classes = np.searchsorted(CLASS_BOUNDS, fit.mean, "right")
        members = {k: np.flatnonzero(classes == k) for k in np.unique(classes)}
        self.members = {k: genes for k, genes in members.items() if len(genes) > 1}
        """The genes of each class that has a pair."""
        if not self.members:
            raise ValueError("Too few genes: no two are in one class of abundance.")
        chosen = [self._stand_ins(genes, rng) for genes in members.values()]
        self._genes = np.concatenate(chosen)
        self._levels = log_levels(fit.shape[self._genes])
        firsts = np.arange(len(chosen)) * _GENES_A_CLASS
        sizes = np.array([len(genes) for genes in members.values()])
        self._stand_in_of = np.concatenate(
            [
                first + (2 * np.arange(n) + 1) * _GENES_A_CLASS // (2 * n)
                for first, n in zip(firsts, sizes, strict=True)
            ]
        )

        def within(first: int, n_sets: int, size: int) -> Array:
            """Draw sets from a class, in which each stand-in is used about equally often."""
            order = rng.permuted(
                np.tile(np.arange(_GENES_A_CLASS), (n_sets * size // _GENES_A_CLASS + 1, 1)), axis=1
            )
            return first + order.ravel()[: n_sets * size].reshape(n_sets, size)

        # The last pairs are from all genes: they set the cut of the false discovery rate.
        anywhere = rng.choice(firsts, (3 * _PAIRS_A_CLASS, 2), p=sizes / sizes.sum())
        pairs = [within(first, _PAIRS_A_CLASS, 2) for first in firsts[sizes > 1]]
        n_modules = max(_PAIRS_A_CLASS // module_size, 2)
        self._sets = {
            "pair": np.vstack([*pairs, anywhere + within(0, len(anywhere), 2)]),
            "module": np.vstack(
                [within(each, n_modules, module_size) for each in firsts[sizes > 1]]
            ),
        }
        n_draws = len(self._sets["pair"]) * _DRAWS_A_CLASS // _PAIRS_A_CLASS
        self._normals, self._ranks = (
            rng.standard_normal((2, n_draws)),
            rng.integers(256, size=(2, n_draws)),
        )
        self._weights, self._model = cache(self._weights_at), cache(self._model_at)
        self._moments, self._copula = cache(self._moments_at), cache(self._copula_for)

    def _draws(self, kind: str) -> tuple[Array, Array]:
        """Return two standard normals and two ranks out of 256, each as ``[set, draw]``."""
        n_sets = len(self._sets[kind])
        size = self._ranks.shape[1] // n_sets * n_sets
        return self._normals[:, :size].reshape(2, n_sets, -1), self._ranks[:, :size].reshape(
            2, n_sets, -1
        )

    def _stand_ins(self, genes: Array, rng: np.random.Generator) -> Array:
        ordered = genes[np.argsort(self._fit.mean[genes] / self._fit.shape[genes], kind="stable")]
        places = (np.arange(_GENES_A_CLASS) + rng.random(_GENES_A_CLASS)) / _GENES_A_CLASS
        return ordered[(places * len(genes)).astype(np.intp)]

    def _weights_at(self, depth_factor: float, n_cells: int) -> Array:
        """Return the stand-ins' weights in the false discovery rate of a network of `n_cells`."""
        mean, shape = self._fit.mean[self._genes] * depth_factor, self._fit.shape[self._genes]
        depths, variance, tally = (
            _bin_means(self._depths, 32),
            mean**2 / shape,
            GeneTally(len(mean)),
        )
        nodes = DepthNodes(depths, np.full(len(depths), n_cells / len(depths)))
        weights = GeneFit(
            nodes=nodes,
            n_detected=tally.n_detected,
            mean=mean,
            total_variance=variance,
            shape=float(np.median(shape)),
            converged=True,
            variance=variance,
            free_cells=nodes.sizes,
            peaks=tally.peaks,
        ).weight_in_fdr
        of_all = weights[self._stand_in_of]
        return weights * normalised_weights(of_all, np.empty(0, np.intp)).max() / of_all.max()

    def _model_at(self, depth_factor: float, by_donor: bool) -> ScoreModel:
        mean, shape, sample_cv = (each[self._genes] for each in self._fit)
        mean = mean * depth_factor
        if not by_donor:
            depths = Depths(_bin_means(self._depths, 8), np.full(8, 1 / 8), np.ones(8))
            return ScoreModel(mean, self._levels, depths, partial(_cube_root_score, 1 / shape))
        # Counting noise goes with the inverse of a donor's mean, so the harmonic mean counts.
        depths = _depths_in_samples(self._depths, self._samples)
        return ScoreModel(
            mean / (1 + sample_cv**2), self._levels, depths, partial(_bounded_score, mean)
        )

    def _copula_for(self, correlation: float) -> Array:
        """Return the correlation of the normals that gives each pair's expression `correlation`."""
        asked = np.full((len(self._genes),) * 2, correlation)
        copula = convert_correlation(asked, self._levels, self._workers, invert=True)
        varies = self._fit.shape[self._genes] < MAX_SHAPE
        return copula * np.outer(varies, varies)

    def _moments_at(
        self, kind: str, depth_factor: float, correlation: float, by_donor: bool
    ) -> SetMoments:
        sets = self._sets[kind]
        # One factor gives a pair its correlation exactly, and a module's pairs theirs on average.
        pairs = self._copula(correlation)[sets[:, :, None], sets[:, None]]
        own = (pairs.sum(axis=2) - pairs.diagonal(0, 1, 2)) / (sets.shape[1] - 1)
        loadings = own / np.sqrt(np.maximum(own.mean(axis=1, keepdims=True), 1e-12))
        model = self._model(depth_factor, by_donor)
        parts = self._workers.map(
            lambda run: model.of_sets(sets[run], np.minimum(loadings[run], 1)),
            spans(len(sets), _GENES_A_TASK // sets.shape[1]),
        )
        return SetMoments(*map(np.hstack, zip(*parts, strict=True)))

    def _found(self, z: Array, study: Study, true_share: float) -> Array:
        """Return the share of each class's pairs that pass the weighted false discovery rate."""
        first, second = self._weights(study.depth_factor, study.n_cells * (study.n_samples or 1))[
            self._sets["pair"].T, None
        ]
        pvalues, n_in_classes = (
            _UNADJUSTED.adjust(z, first, second),
            len(self.members) * _PAIRS_A_CLASS,
        )
        found = pvalues[:n_in_classes] <= _cut(
            pvalues[n_in_classes:].ravel(), true_share, study.fdr
        )
        return found.reshape(len(self.members), -1).mean(axis=1)

    def of_edges(self, study: Study, true_share: float) -> Array:
        """Return the power to find an edge, in each class."""
        moments = self._moments("pair", study.depth_factor, study.correlation, False)
        null, third = self._model(study.depth_factor, False).null_moments(self._sets["pair"])
        # Each stratum of depth, a tenth of the cells or 20 of them, costs two.
        n_cells = study.n_cells - 2 * min(10, max(study.n_cells // 20, 1))
        skew = (third / null**1.5 / np.sqrt(n_cells))[:, None]
        bend = np.maximum(skew, 1e-4) / 6
        deviate = ((1 + bend * self._draws("pair")[0][0] - bend**2) ** 3 - 1) / (3 * bend)
        mean, variance = moments.correlation, moments.variance(moments.correlation)
        t = ((mean * np.sqrt(n_cells))[:, None] + np.sqrt(variance)[:, None] * deviate) / np.sqrt(
            null
        )[:, None]
        z, skews = t.astype(np.float32), np.broadcast_to(skew, t.shape).astype(np.float32).ravel()
        _kernels.scores.skewed_z(
            z.ravel(), np.empty_like(skews), np.ones_like(skews), skews, np.zeros_like(skews)
        )
        return self._found(z, study, true_share)

    def _change(
        self, kind: str, study: Study, n_samples: int, paired: bool
    ) -> tuple[Array, Array, Array]:
        """Draw each set's change in standard errors, its variance as seen, and Welch's df."""
        sides = [
            self._moments(kind, study.depth_factor, r, True)
            for r in (study.correlation, study.case_correlation)
        ]
        pooled = (sides[0].correlation + sides[1].correlation) / 2
        variances = np.array([side.variance(pooled) for side in sides])[:, :, None]
        n_cells, df = n_samples * (study.n_cells - 1), n_samples - 1
        (normal, other), ranks = self._draws(kind)
        sd = np.sqrt(variances.sum(axis=0))
        change = (sides[0].correlation - sides[1].correlation)[:, None] * np.sqrt(
            n_cells
        ) / sd + normal
        chi_square = 2 * gammaincinv(df / 2, (np.arange(256) + 0.5) / 256) / df
        parts = chi_square[ranks[:1] if paired else ranks] * variances / sd**2
        # The sides' denominators differ by chance. The test also allows for that, where it adds.
        _, with_q, of_d = (sides[0].spread + sides[1].spread)[:, :, None]
        along = (with_q - pooled[:, None] * of_d) / sd
        gap = (along * normal + np.sqrt(np.maximum(of_d - along**2, 0)) * other) / np.sqrt(n_cells)
        carried = parts * np.array([1 - gap / 2, 1 + gap / 2]) ** 2
        parts = np.where(carried.sum(axis=0) > parts.sum(axis=0), carried, parts)
        seen = parts.sum(axis=0)
        return change, seen, np.array(df) if paired else df * seen**2 / (parts**2).sum(axis=0)

    def of_pair_changes(
        self, study: Study, n_samples: int, paired: bool, true_share: float
    ) -> Array:
        """Return the power to find a change in one pair, in each class."""
        change, seen, _ = self._change("pair", study, n_samples, paired)
        df = (n_samples - 1) * (1 if paired else 2)
        seen = np.maximum(seen, (df * seen + _PRIOR_DF) / (df + _PRIOR_DF))
        sizes = np.linspace(0, 100, 2001)
        as_normal = -ndtri(np.maximum(stdtr(df + _PRIOR_DF, -sizes), 1e-300))
        return self._found(
            np.interp(np.abs(change) / np.sqrt(seen), sizes, as_normal), study, true_share
        )

    def of_module_changes(
        self, study: Study, n_samples: int, paired: bool, n_modules: int
    ) -> Array:
        """Return the power to find a change of coherence in one of `n_modules`, by class."""
        from scipy.special import stdtrit

        change, seen, df = self._change("module", study, n_samples, paired)
        degrees = np.linspace(1, 2, 33) * (n_samples - 1)
        needed = np.interp(df, degrees, -stdtrit(degrees, study.fdr / n_modules / 2))
        return (np.abs(change) > needed * np.sqrt(seen)).reshape(len(self.members), -1).mean(axis=1)
