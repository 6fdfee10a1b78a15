import numpy as np
import pytest
from helpers import assert_same, simulate
from scipy import sparse, stats

import sc_coexpr as scx
from sc_coexpr._runtime.workers import run_single_threaded
from sc_coexpr.stats.de.score import _Scores, _scores
from sc_coexpr.stats.de.table import Table


def design(n_first, n_second):
    return np.c_[np.ones(n_first + n_second), np.repeat([0, 1], [n_first, n_second])]


@pytest.mark.parametrize("n", [40, 1000])
def test_the_sums_are_those_of_a_weighted_regression(n):
    rng = np.random.default_rng(0)
    size, flag, phi = rng.lognormal(0, 0.5, n), np.arange(n) >= 0.7 * n, np.array([0, 0.3, 2])
    x = rng.poisson(size[:, None] * rng.gamma(1, [1, 5, 50], (n, 3))).astype(float)
    found = _Scores(*run_single_threaded(_scores, Table(x), size, phi, flag))
    for gene, counts in enumerate(x.T):
        damping = 1 / (1 + phi[gene] * size * counts.mean())
        mean = size * (damping @ counts) / (damping @ size)
        u, w = (counts - mean) * damping, mean * damping
        a = flag - np.average(flag, weights=w)
        rest = u - w * a * (a @ u) / (a**2 @ w)
        expected = a @ u, a**2 @ w, rest @ rest / w.sum() * n / (n - 2)
        assert_same([each[gene] for each in found[:3]], expected, 1e-9)
        skew = stats.skew(u) * stats.skew(flag * 1.0) * (n - 1) ** 0.5 / (n - 2)
        assert found.skew[gene] == pytest.approx(skew, abs=1e-9)
        if n < 100:
            shuffled = rng.permuted(np.tile(flag, (100_000, 1)), axis=1) @ u
            assert skew == pytest.approx(stats.skew(shuffled), abs=0.03)


@pytest.mark.parametrize(
    ("n_first", "n_second", "deeper"), [(100, 100, 4), (380, 20, 1), (8, 8, 1)]
)
def test_null_pvalues_are_not_too_small(n_first, n_second, deeper):
    rng, terms = np.random.default_rng(0), design(n_first, n_second)
    size = rng.lognormal(0, 0.4, len(terms)) * deeper ** terms[:, 1]
    level = np.geomspace(0.02, 20, 8000) * rng.lognormal(0, 0.7, (len(terms), 8000))
    pvalues = scx.stats.score_test(rng.poisson(size[:, None] * level), terms)["pvalue"]
    assert 0.02 < np.mean(pvalues < 0.05) < 0.06
    assert np.mean(pvalues < 0.001) < 0.002


def test_effects_in_one_direction_do_not_move_the_other_genes():
    rng, terms = np.random.default_rng(0), design(150, 150)
    effect = np.arange(600) % 4 == 0
    level = np.geomspace(1, 50, 600) * 3.0 ** np.outer(terms[:, 1], effect)
    result = scx.stats.score_test(rng.poisson(level * rng.gamma(4, 1 / 4, level.shape)), terms)
    assert np.mean(result["pvalue"][~effect] < 0.05) < 0.07
    assert result["pvalue"][effect].max() < 1e-6
    assert_same(result.groupby(effect)["log2fc"].mean(), [0, np.log2(3)], 0.08)


def test_it_holds_its_level_and_finds_more_than_voom_on_real_cells(pbmc):
    options = {"null_fraction": 0.9, "effect_sd": 1, "n_genes": 400, "fdr": 0.05, "rng": 0}
    table = scx.tl.de_power(
        pbmc, n_per_group=80, n_replicates=20, test=["voom", "score"], **options
    )
    means = table.groupby("test")[["fdp", "tpr_at_fpr"]].mean()
    assert means.loc["score", "fdp"] < 0.07
    assert means["tpr_at_fpr"].idxmax() == "score"


def test_sparse_counts_empty_rows_and_constant_genes():
    counts = simulate(60, 40).X.toarray()
    counts[:, 3], counts[:, 4], counts[7] = 0, 2, 0
    expected = scx.stats.score_test(np.delete(counts, 7, axis=0), design(29, 30))
    for kind in (np.array, sparse.csc_array):
        assert_same(scx.stats.score_test(kind(counts), design(30, 30)), expected, 1e-9)
    assert expected.loc[3].tolist() == [0, 0, 1]
    for n_genes in (1, 30):
        assert scx.stats.score_test(np.ones((6, n_genes)), design(3, 3))["pvalue"].min() > 0.99


def test_other_designs_are_refused():
    with pytest.raises(ValueError, match="two groups"):
        scx.stats.score_test(np.ones((6, 3)), np.c_[np.ones(6), range(6)])
