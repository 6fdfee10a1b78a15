"""The change in CS-CORE's correlation between two conditions, tested over donors."""

from collections.abc import Sequence
from typing import Self

import numpy as np

from ..._counts.cells import Cells
from ..._pairs.levels import LevelSums
from ..._pairs.pair_matrix import PairMatrix
from ..._pairs.tiles import Layout, LowRank, Tile
from ..._runtime.blas import one_blas_thread
from ..._runtime.memory import require_memory
from ..._runtime.types import Array
from ..._runtime.workers import Workers
from ..network.covariates import Covariates
from ..network.design import Design
from ..network.dispersion import moderated_dispersion
from ..network.fdr import FdrTable
from ..network.finish import Network
from ..network.moderation import variance_prior
from .regression import CovariateRegression

_HALF_WEIGHT_CELLS = 200
"""Past some number of cells, a sample's error is that of its donor, and more cells add little."""

_SIGNAL_EDGES = np.array([2, 3, 4, 6, 9, 14], np.float32)
_MOST_PRIOR_DF = 12
_LEAST_PAIRS = 30


class _Covariances:
    """One tile's covariances in each sample."""

    def __init__(self) -> None:
        self.values: dict[int, Array] = {}

    def add(self, level: int, sums: LevelSums) -> None:
        self.values[level] = sums[1][0] / np.maximum(sums[0][0], 1e-30)

    def __iadd__(self, other: Self) -> Self:
        self.values |= other.values
        return self

    def close(self) -> None:
        pass


class _Condition:
    """One condition's samples: each one's covariances, pooled into a correlation."""

    def __init__(
        self,
        counts: Cells,
        design: Design,
        donors: Covariates,
        weights: Array,
        tiles: list[Tile],
        workers: Workers,
    ) -> None:
        self.weights, n_genes = weights.tolist(), counts.n_genes
        fit = CovariateRegression(counts, design.depth, donors, np.arange(n_genes), workers)
        weighting = fit.weighting(fit.mean**2 / fit.shape)
        self._covariances, moments = fit.cells.pair_sums(weighting, tiles, _Covariances)
        self._sizes, sizes, means = (
            fit.cells.sizes.tolist(),
            fit.cells.sizes[:, None],
            fit.coefficients,
        )
        total, poisson = moments[:2] / np.maximum(moments[2], 1e-30)
        total, poisson = total * sizes / (sizes - 1), poisson * means
        variance, square_mean, noise = (
            np.einsum("u,ug->g", weights, x) for x in (total - poisson, means**2, poisson)
        )
        self.detected = seen = square_mean > 0
        self.biological_share = np.maximum(variance, 0) / np.where(
            seen, np.maximum(variance, 0) + noise, 1
        )
        moderated = np.full(n_genes, np.inf)
        n_cells = np.full(seen.sum(), 1 / np.sum(weights**2 / sizes[:, 0]))
        dispersion, counting = (each[seen] / square_mean[seen] for each in (variance, noise))
        moderated[seen] = moderated_dispersion(dispersion, counting, n_cells) * square_mean[seen]
        self._inverse_sd = (moderated**-0.5).astype(np.float32)
        self._variance_shifts = ((total - poisson - variance) / moderated / 2).astype(np.float32)
        self.noise_factor = weights[:, None] * total / moderated / np.sqrt(sizes)
        """Its products give the variance that counting and sampling cells alone would cause."""

    def pool(self, number: int, tile: Tile) -> tuple[Array, list[Array]]:
        """Return the pooled correlation in one of the tiles, and each sample's influence on it."""
        scale, covariances = tile.outer(self._inverse_sd), self._covariances[number].values
        own = [covariances.pop(k) * scale * (n / (n - 1)) for k, n in enumerate(self._sizes)]
        pooled = np.asarray(sum(w * values for w, values in zip(self.weights, own, strict=True)))
        r = np.clip(pooled, -1, 1)
        for values, shift in zip(own, self._variance_shifts, strict=True):
            values -= pooled + r * (shift[tile.rows, None] + shift[tile.columns])
        return r, own


def _weights(donors: Sequence[Array], sizes: Sequence[Array]) -> list[Array]:
    """Weigh each sample. A donor has one weight in both conditions, so its own effect cancels."""
    every, inverse = np.concatenate(donors), 1 / np.concatenate(sizes)
    noise = np.bincount(every, inverse) / np.maximum(np.bincount(every), 1)
    raw = [1 / (1 + _HALF_WEIGHT_CELLS * noise[each]) for each in donors]
    return [each / each.sum() for each in raw]


def _contrast(donors: Sequence[Array], weights: Sequence[Array]) -> tuple[list[Array], float]:
    """Return the factors that turn influences into donors' terms, and their degrees of freedom.

    The terms' sum of squares is then unbiased for the variance of the difference, if a sample's
    variance is inverse to its weight. With equal weights this is Welch's test or the paired t-test.
    """
    factors = [sign * w / np.sqrt(1 - w) for sign, w in zip((-1, 1), weights, strict=True)]
    n_donors = max(each.max() for each in donors) + 1
    covariance = np.zeros((n_donors, n_donors))
    for own, w, factor in zip(donors, weights, factors, strict=True):
        covariance[np.ix_(own, own)] += np.outer(factor, factor) * (np.diag(1 / w) - 1) / len(w)
    return factors, float(np.trace(covariance) ** 2 / np.sum(covariance**2))


def _priors(moments: Array, df: float) -> tuple[Array, Array]:
    """Return each class's prior scale and degrees of freedom, from its count, Σ log and Σ log²."""
    # A class of few pairs joins the weaker ones.
    for k in range(1, len(moments)):
        if moments[k, 0] < _LEAST_PAIRS:
            moments[k] += moments[k - 1]
    priors = [
        variance_prior(total / n, (squares - total**2 / n) / (n - 1), df)
        if n >= _LEAST_PAIRS
        else (1.0, 0.0)
        for n, total, squares in moments
    ]
    scale, prior_df = np.array(priors, np.float32).T
    return scale, np.minimum(prior_df, _MOST_PRIOR_DF)


@one_blas_thread()
def differential(
    cells: Sequence[Cells], designs: Sequence[Design], donors: Sequence[Array], workers: Workers
) -> Network:
    """Compare the second sample's correlations with the first's.

    Each sample's covariates have a level for each of its `donors`, which are codes common to both.
    The variance of the difference comes from the donors' influences on it, taken relative to the
    variance that the cells alone would cause. Pairs of like strength share a prior for that ratio.
    Moderation raises a small variance but never lowers a large one, since real pairs differ in how
    much their donors vary. t becomes z by Wallace's (1959) approximation.
    """
    covariates = [design.covariates for design in designs if design.covariates is not None]
    weights = _weights(donors, [np.bincount(each.levels) for each in covariates])
    factors, df = _contrast(donors, weights)
    layout = Layout(np.arange(n_genes := cells[0].n_genes))
    tiles, n_samples = layout.tiles(), sum(map(len, donors))
    subject = f"the covariances of {n_genes:,} genes in each of {n_samples:,} samples"
    require_memory((2 * n_samples + 16) * n_genes**2, subject, "Ask for fewer genes.")
    conditions = [
        _Condition(*each, tiles, workers)
        for each in zip(cells, designs, covariates, weights, strict=True)
    ]
    noise_factor = np.vstack([each.noise_factor for each in conditions])
    noise = LowRank(noise_factor, noise_factor)
    detected = conditions[0].detected & conditions[1].detected
    sums = {name: PairMatrix(layout) for name in ("estimate", "z", "corr_reference", "corr_group")}

    def classes(reference: Array, group: Array, variance: Array) -> Array:
        signal = np.abs(reference + group) / np.sqrt(variance)
        return np.asarray(sum((signal > edge).view(np.int8) for edge in _SIGNAL_EDGES))

    def compare(number: int) -> Array:
        tile = tiles[number]
        terms: dict[int, Array] = {}
        (reference, first), (group, second) = (each.pool(number, tile) for each in conditions)
        for donor, factor, influence in zip(
            np.concatenate(donors), np.concatenate(factors).tolist(), first + second, strict=True
        ):
            terms[donor] = terms.get(donor, 0) + factor * influence
        variance = noise[tile] + np.float32(1e-12)
        ratio = np.asarray(sum(term * term for term in terms.values())) / variance
        sums["corr_reference"][tile] = reference
        sums["corr_group"][tile] = group
        sums["z"][tile] = ratio
        used = tile.outer(detected) & (np.tri(*tile.shape, -1, bool) if tile.on_diagonal else True)
        kind = classes(reference, group, variance)[used]
        logs = np.log(np.maximum(ratio[used], 1e-5))
        return np.array(
            [np.bincount(kind, w, len(_SIGNAL_EDGES) + 1) for w in (None, logs, logs**2)]
        ).T

    scale, prior_df = _priors(
        np.sum(workers.map(compare, range(len(tiles)), "comparing donors"), axis=0), df
    )

    def finish(tile: Tile) -> dict[str, Array]:
        reference, group, ratio = (
            sums[name][tile] for name in ("corr_reference", "corr_group", "z")
        )
        variance = noise[tile] + np.float32(1e-12)
        kind = classes(reference, group, variance)
        change = (group - reference) * tile.outer(detected)
        total_df = prior_df[kind] + np.float32(df)
        ratio = np.maximum(ratio, (np.float32(df) * ratio + (prior_df * scale)[kind]) / total_df)
        t_squared = change**2 / (np.maximum(ratio, 1e-5) * variance)
        z = (
            (8 * total_df + 1)
            / (8 * total_df + 3)
            * np.sqrt(total_df * np.log1p(t_squared / total_df))
        )
        return {
            "estimate": change,
            "z": np.copysign(z, change),
            "corr_reference": reference,
            "corr_group": group,
        }

    share = np.minimum(*(each.biological_share for each in conditions))

    def write(tile: Tile) -> None:
        for name, values in finish(tile).items():
            sums[name].write(tile, values, diagonal=name.startswith("corr"))

    workers.map(write, tiles, "finishing pairs")
    matrices = {name: each.result(workers) for name, each in sums.items()}
    fdr = FdrTable.of(matrices["z"], layout.order[:0], None, workers)
    return Network(
        matrices, fdr, {"undefined": ~detected, "biological_share": share}, {"n_clipped": 0}
    )
