"""Each statistic against its slow twin, or against a textbook's test."""

import naive_donors as naive
import numpy as np
import pytest
from helpers import assert_same
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse, stats

import sc_coexpr as scx
from sc_coexpr._counts.cells import Cells
from sc_coexpr._counts.matrix import CountMatrix
from sc_coexpr._kernels.samples import sum_random_sets
from sc_coexpr._pairs import samples as _samples
from sc_coexpr._runtime.workers import Workers
from sc_coexpr.stats.donors.contrast import Comparison, Contrast
from sc_coexpr.stats.donors.pairs import pair_changes
from sc_coexpr.stats.donors.preservation import _weighted_correlations
from sc_coexpr.stats.donors.sets import set_changes, sign_matrix

SEEDS = st.integers(0, 2**16)
N_GENES = 30


@given(st.floats(0.05, 30), st.floats(0.05, 1), st.floats(0, 4))
def test_scores_mean_the_same_at_any_expected_count(expected, share, z):
    a, counts = share * min(expected, 0.5), np.arange(400.0)
    run = _samples.Run(0, sparse.csr_matrix(counts[:, None]), np.ones(400), None, slice(None))
    _, *figures = _samples.Scores.of(run, np.array([[expected]]), np.array([a]))
    value, noise, slope = (np.r_[0, each] for each in figures)
    chance = stats.poisson.pmf(counts, expected * z)
    assert value.max() <= 1 / a * (1 + 1e-6)
    assert chance @ value == pytest.approx((1 - np.exp(-a * z)) / a, abs=1e-4)
    assert chance @ noise == pytest.approx(chance @ (value - chance @ value) ** 2, 1e-4, 1e-5)
    assert chance @ slope == pytest.approx(z * np.exp(-a * z), abs=1e-4)


def contrast_of(donors, sides):
    no_covariates = np.empty((len(sides), 0))
    return Contrast(Comparison(donors, np.full(len(sides), 50), sides, sides, no_covariates), 200)


@given(st.integers(3, 12), st.integers(3, 12), SEEDS)
def test_equal_samples_give_the_usual_t_tests(m, n, seed):
    values = np.random.default_rng(seed).normal(size=(m + max(m, n), 1))
    values[m:] *= 3
    for k, donors, test in [
        (n, np.arange(m + n), stats.ttest_ind(values[m : m + n], values[:m], equal_var=False)),
        (m, np.tile(np.arange(m), 2), stats.ttest_rel(values[m : 2 * m], values[:m])),
    ]:
        contrast = contrast_of(donors, np.repeat([0, 1], [m, k]))
        change = contrast.change(values[: m + k])
        assert_same(change.estimate / np.sqrt(change.variance), test.statistic)
        assert_same(contrast.welch_df(change), np.minimum(test.df, contrast.df), 1e-3)


@settings(max_examples=12)
@given(st.integers(14, 80), st.integers(0, 2), st.booleans(), SEEDS)
def test_any_design_is_generalised_least_squares(n, n_covariates, is_trait, seed):
    rng = np.random.default_rng(seed)
    donors, sizes = rng.permutation(np.arange(n) % (2 * n // 3)), rng.integers(10, 900, n)
    tested = rng.normal(50, 10, n) if is_trait else np.arange(n) % 2.0
    covariates, values = rng.normal(size=(n, n_covariates)), rng.normal(size=(n, 2))
    contrast = Contrast(Comparison(donors, sizes, tested, np.arange(n) % 2, covariates), 200)
    model, change = naive.Model(donors, sizes, tested, covariates, 200), contrast.change(values)
    assert_same(change.estimate, model.slope @ values, 1e-5)
    assert_same(change.variance / np.sum((model.terms(model.slope) @ values) ** 2, axis=0), 1)
    assert contrast.df == pytest.approx(model.df)


@pytest.fixture(params=[False, True], ids=["exact depth", "reference genes"])
def case(request, monkeypatch):
    """A partly paired study with a covariate, cut into several tiles and runs."""
    monkeypatch.setattr(_samples, "_WIDEST_TILE", 13)
    monkeypatch.setattr(_samples, "_CELLS_PER_RUN", 50)
    monkeypatch.setattr(_samples, "_PRODUCTS_PER_TASK", 500)
    rng, means = np.random.default_rng(0), np.geomspace(10, 0.3, N_GENES)
    donors, sides = np.r_[0:6, 3:9], np.repeat([0, 1], 6)
    sizes, ages = rng.integers(30, 140, 12), rng.normal(size=(9, 1))[donors]
    samples = [
        naive.sample(rng, n, [0.6 - 0.4 * side, 0.6], means, 1 + side)
        for n, side in zip(sizes, sides, strict=True)
    ]
    counts, depth = (np.concatenate(each) for each in zip(*samples, strict=True))
    reference = (naive.MODULE[:N_GENES] == 0) & request.param
    with Workers(2) as workers:
        cells = Cells(CountMatrix(counts), np.arange(len(counts)), np.arange(N_GENES))
        cells = _samples.SampleCells(cells, np.repeat(np.arange(12), sizes), depth, workers)
        comparison = Comparison(donors, sizes, sides * 1.0, sides, ages)
        yield cells, comparison, reference, samples


def model_of(comparison, half_weight):
    return naive.Model(*comparison[:3], comparison.covariates, half_weight)


def test_the_test_of_pairs(case):
    cells, comparison, reference, samples = case
    z, is_off = pair_changes(cells, comparison, reference, np.ones(N_GENES, bool))
    expected = naive.pair_z(samples, comparison.sides, reference, model_of(comparison, 200))
    # Wallace's approximation of the t distribution is good to a few thousandths.
    assert_same(z[np.tril_indices(N_GENES, -1)], expected, 0.005)
    assert (z == z.T).all()
    assert not is_off.any()


def test_the_tests_of_sets(case):
    cells, comparison, reference, samples = case
    sets = [np.arange(0, N_GENES, 5), np.array([1, 6]), np.array([0, 1, 2, 5, 29])]
    signs = sign_matrix([(own, np.ones(len(own))) for own in sets], np.arange(N_GENES))
    found, model = set_changes(cells, comparison, signs, reference), model_of(comparison, 200)
    scaled, _, d, _ = naive.standardised(samples, comparison.sides, reference, model.weights)
    for genes, change, se in zip(sets, *found["coherence"][1:3], strict=True):
        numerators, denominators = naive.coherence_sums(scaled, d, genes, model.weights)
        slope, variance, _ = model.ratio(numerators, denominators)
        gain = model.ratio(1e-3 * comparison.tested * denominators, denominators)[0] / 1e-3
        assert_same([change, se], np.array([slope, np.sqrt(variance)]) / gain)
    rates, model = np.array([x.sum(axis=0) / s.sum() for x, s in samples]), model_of(comparison, 25)
    typical = rates.mean(axis=0) * np.mean([s.sum() for _, s in samples])
    if not reference.any():
        levels = np.log2([rates[:, own] @ (1 / (typical[own] + 10)) for own in sets]).T
        assert_same(found["activity"].change, model.slope @ levels)
        assert_same(found["activity"].se, np.linalg.norm(model.terms(model.slope) @ levels, axis=0))


def test_the_correlations_behind_preservation(case):
    cells, _, reference, samples = case
    genes, d, pairs = _weighted_correlations(cells, reference, np.ones(N_GENES, bool))
    weights = (cells.effective_sizes - 1) / np.sum(cells.effective_sizes - 1)
    scaled, _, expected_d, _ = naive.standardised(samples, np.zeros(12, int), reference, weights)
    expected = np.tensordot(weights, scaled, 1) * np.outer(expected_d, expected_d)
    assert_same(d, expected_d[genes])
    assert_same(np.tril(pairs, -1), np.tril(expected[np.ix_(genes, genes)], -1))


def test_random_sets_are_drawn_evenly_from_their_classes():
    rng = np.random.default_rng(0)
    pairs, d = rng.normal(size=(5, 5)).astype(np.float32), rng.uniform(0.5, 1, 5)
    pairs, out = pairs + pairs.T, np.empty(6000)
    bounds, signs = np.array([[0, 3], [0, 3], [3, 5]]), np.float32([1, 1, -1])
    sum_random_sets(rng, pairs, d, bounds, signs, out)
    expected = [
        (pairs[a, b] - pairs[a, c] - pairs[b, c]) / (d[a] * d[b] + d[a] * d[c] + d[b] * d[c])
        for a, b in [(0, 1), (0, 2), (1, 2)]
        for c in (3, 4)
    ]
    assert_same(np.isclose(out[:, None], expected, atol=1e-5).mean(axis=0), 1 / 6, 0.02)


def test_one_sample_has_the_plain_ratio_and_the_error_of_a_bootstrap():
    rng, genes = np.random.default_rng(0), np.arange(0, N_GENES, 5)
    x, s = naive.sample(rng, 400, [0.5, 0.5], np.geomspace(10, 1, N_GENES))
    sets, options = {"set": [f"g{j}" for j in genes]}, {"depth": "seq_depth"}
    cells = naive.join([(x, s)], donor=[0])
    found = scx.tl.sample_coexpression(cells, "donor", modules=sets, **options)

    def coherence(own):
        given = [(x[own][:, genes], s[own])], np.array([0]), np.zeros(6, bool), np.ones(1)
        scaled, _, d, _ = naive.standardised(*given)
        return naive.coherence_sums(scaled, d, range(6), np.ones(1))[0].item()

    assert_same(found.X, coherence(slice(None)))
    spread = np.std([coherence(rng.integers(400, size=400)) for _ in range(150)])
    assert found.layers["se"].item() == pytest.approx(spread, rel=0.15)
