"""Both estimators against R's values and against their slow twins."""

from itertools import permutations

import naive
import numpy as np
import pytest
from anndata import AnnData
from helpers import assert_same, network, reference, simulate, upper
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import sc_coexpr as scx
from sc_coexpr._counts import cells as _sample
from sc_coexpr.stats.network import genes as _cscore_fit
from sc_coexpr.stats.network.strata import depth_strata


def in_depth_order(adata):
    """Return counts and distinct depths, so that the cells have one order."""
    order = np.argsort(adata.obs["depth"].to_numpy())
    depth = adata.obs["depth"].to_numpy()[order] * (1 + np.arange(len(order)) * 3.7e-5)
    counts = adata.X.toarray()[order].astype(float)
    return counts[:, counts.any(axis=0)], depth


def test_cscore_matches_r(r_counts, flavor):
    counts, depth = r_counts
    adata = scx.tl.coexpression(
        AnnData(counts), depth=depth, flavor=flavor, shrink=False, copy=True
    )
    assert_same(scx.get.matrix(adata), reference("cscore_estimate"), 1e-5)
    assert np.flatnonzero(adata.var["coexpr_undefined"]).tolist() == [17]
    assert adata.uns["coexpr"]["n_clipped"] == np.sum(upper(reference("cscore_estimate")) ** 2 == 1)
    if flavor == "original":
        assert_same(upper(scx.get.matrix(adata, "z")), upper(reference("cscore_z")), 1e-4)


def test_original_rank_matches_r(r_counts):
    counts, depth = r_counts
    estimate, z = network(AnnData(counts), "rank", depth=depth, flavor="original")
    assert_same(estimate, reference("rank_original_estimate"), 5e-5)
    shares = (counts / depth[:, None]).T
    tests = [stats.kendalltau(shares[20], y, method="asymptotic") for y in shares[:20]]
    assert_same(z[20, :20], [np.sign(t.statistic) * stats.norm.isf(t.pvalue / 2) for t in tests])


@pytest.mark.parametrize(
    ("n_cells", "options"),
    [
        (3300, {}),
        (60, {"bottom": 0.02}),
        (400, {"spread": 2.0}),
        (200, {"top": 5e6, "bottom": 1e3}),
    ],
    ids=["several blocks", "few cells", "wide depths", "millions"],
)
def test_cscore_matches_the_formulas(n_cells, options, flavor):
    counts, depth = in_depth_order(simulate(n_cells, 330, module=30, **options))
    found = network(AnnData(counts), depth=depth, flavor=flavor, correct_depth=False)
    expected = naive.cscore(counts, depth, flavor)
    assert_same(found[0], expected[0], 1e-4)
    np.testing.assert_allclose(found[1], expected[1], rtol=1e-4, atol=3e-4)


@pytest.mark.parametrize("n_cells", [12, 150, 1700])
def test_rank_matches_the_formulas(n_cells):
    counts, depth = in_depth_order(simulate(n_cells, 14, module=6, top=3, bottom=0.1))
    counts = np.minimum(counts, 15)
    found = network(AnnData(counts), "rank", depth=depth, correct_depth=False)
    assert_same(found, naive.rank(counts, depth), 2e-4)


def test_a_pair_does_not_depend_on_the_other_genes(flavor):
    adata = simulate(200, 330, module=30)
    whole = network(adata, "rank", depth="depth", flavor=flavor)
    some = np.arange(0, 330, 23)
    part = network(adata[:, some], "rank", depth="depth", flavor=flavor)
    assert_same(part, whole[:, some][:, :, some])


def test_blocks_do_not_change_the_result(adata, method, flavor, monkeypatch):
    expected = network(adata, method, flavor=flavor)
    monkeypatch.setattr(_sample, "_CELLS_PER_BLOCK", 7)
    assert_same(network(adata, method, flavor=flavor), expected)


def test_permutation_moments_are_exact():
    u = np.random.default_rng(0).exponential(size=(6, 2))
    u -= u.mean(axis=0)
    totals = np.array([u[:, 0] @ np.array(order) for order in permutations(u[:, 1])])
    _, variance, third = naive.permutation_moments(u, np.zeros(6))
    assert (variance[0, 1], third[0, 1]) == pytest.approx((np.mean(totals**2), np.mean(totals**3)))


@given(st.integers(10, 3000), st.floats(0, 3))
def test_strata_are_runs_of_at_least_20_cells(n_cells, spread):
    strata = depth_strata(np.sort(np.random.default_rng(0).lognormal(0, spread, n_cells)))
    assert strata[0] == 0
    assert set(np.diff(strata)) <= {0, 1}
    assert np.bincount(strata).min() >= min(20, n_cells)
    assert strata.max() + 1 >= min(10, n_cells // 20)


@given(
    st.integers(10, 80),
    st.floats(0.3, 1e4),
    st.integers(0, 1000),
    st.sampled_from(["cscore", "rank"]),
    st.sampled_from(["calibrated", "original"]),
)
def test_results_are_finite_symmetric_and_follow_the_genes(n_cells, top, seed, method, flavor):
    adata = simulate(n_cells, 12, top=top, seed=seed)
    adata = adata[:, adata.X.getnnz(axis=0) > 0]
    result = network(adata, method, flavor=flavor, depth="depth")
    assert np.abs(result[0]).max() <= 1
    assert_same(result, result.swapaxes(1, 2), 0)
    backward = network(adata[::-1, ::-1], method, flavor=flavor, depth="depth")
    np.testing.assert_allclose(backward[:, ::-1, ::-1], result, rtol=1e-4, atol=1e-4)


def test_rank_recovers_the_latent_correlation_through_zeros():
    rng = np.random.default_rng(0)
    truth = np.array([[1, 0.6, -0.4], [0.6, 1, 0], [-0.4, 0, 1]])
    latent = rng.multivariate_normal(np.zeros(3), truth, 20_000)
    counts = np.ceil(1000 * np.maximum(latent - [0.8, 0, -0.5], 0))
    assert_same(network(AnnData(counts), "rank", depth=np.ones(20_000))[0], truth, 0.03)


def test_says_when_the_fit_does_not_settle(adata, monkeypatch, caplog):
    monkeypatch.setattr(_cscore_fit, "MAX_PASSES", 1)
    with caplog.at_level("INFO", "sc_coexpr"):
        scx.tl.coexpression(adata)
    assert "not settled" in caplog.text
    assert not adata.uns["coexpr"]["converged"]
