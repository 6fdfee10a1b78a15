"""Our own statistics against their slow, obvious versions."""

import naive_network as twin
import numpy as np
import pandas as pd
import pytest
from anndata import AnnData
from helpers import assert_same, network, simulate, upper
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import sc_coexpr as scx
from sc_coexpr._pairs.tiles import PairList
from sc_coexpr._runtime.workers import Workers
from sc_coexpr.stats.network.depth.error import fit_depth_error
from sc_coexpr.stats.network.factors import Support
from sc_coexpr.stats.network.permutation import PermutationTest
from sc_coexpr.stats.network.shrinkage import GeneScale, Shrinkage


@pytest.mark.parametrize("numeric", [False, True])
def test_covariates(numeric, monkeypatch):
    adata, rng = simulate(1800, 40, module=8, top=20, bottom=0.4), np.random.default_rng(0)
    batch, age = np.arange(1800) // 600, rng.normal(size=1800) if numeric else None
    order = np.lexsort((adata.obs["depth"], batch))
    depth = adata.obs["depth"].to_numpy()[order] * (1 + np.arange(1800) * 1e-6)
    keep = rng.uniform(0.3, 1, (3, 40))[batch] / (
        1 + np.exp(np.outer(age, rng.normal(size=40))) if numeric else 1
    )
    counts, depth = rng.binomial(adata.X.toarray()[order], keep), depth / depth.mean()
    cells = AnnData(counts)
    cells.obs["batch"], cells.obs["age"] = pd.Categorical(batch), age if numeric else 0
    monkeypatch.setattr(PermutationTest, "__call__", lambda test, pairs: (test.t(pairs),) * 2)
    estimate, t = network(cells, depth=depth, covariates=["batch", "age"], correct_depth=False)
    assert_same(upper(t), upper(twin.t_with_covariates(counts, depth, batch, age)), 3e-4)
    assert_same(upper(estimate), upper(twin.estimate_with_covariates(counts, depth, batch, age)))


@given(st.integers(0, 100), st.integers(12, 30))
def test_the_depth_error_without_outliers_is_least_squares(seed, n_reference):
    rng = np.random.default_rng(seed)
    c, reference = rng.uniform(1, 4, 40), np.sort(rng.permutation(40)[:n_reference])
    error = np.outer(rng.normal(0, 1, 40), c)
    noise = np.triu(rng.normal(0, 0.05, (40, 40)), 1)
    t = error + error.T + noise + noise.T
    found = fit_depth_error(t[:, reference].astype(np.float32), reference, c, np.full(40, 1e3))
    expected = twin.least_squares_depth_error(t, reference, c)
    assert_same((found.offset * c)[reference], expected[reference], 1e-4)
    # The others are drawn toward the typical gene's, by no more than three of their errors.
    assert_same(found.offset * c, expected, 3 / np.linalg.norm(c[reference]))


def test_the_depth_error_ignores_a_strong_pair():
    c, reference = np.linspace(1, 4, 60), np.arange(50)
    t = -2 * np.outer(c, c)
    t[50:] = t[:, 50:] = 0
    t[3, 40] = t[40, 3] = t[55, 7] = 80
    found = fit_depth_error(t[:, reference].astype(np.float32), reference, c, np.full(60, 1e3))
    assert_same(found.offset, np.where(np.arange(60) < 50, -1, 1), 1e-3)


def test_shrinkage():
    rng, n = np.random.default_rng(0), 500
    d, slope = np.linspace(0.9, 0.15, 80), np.linspace(0.9, 1, 80)
    signal = np.sqrt(d) * 0.7 * (np.arange(80) % 3 == 0)
    values = rng.normal(size=(n, 1)) * signal + np.sqrt(1 - signal**2) * rng.normal(size=(n, 80))
    values[:, 1] += 0.5 * values[:, 2]
    correlation = np.corrcoef(values.T)
    evidence = (correlation * np.sqrt(n)).astype(np.float32)
    with Workers() as workers:
        scale = GeneScale(d, np.zeros(80), slope, np.ones(80))
        fitted = Shrinkage(evidence.copy(), scale, Support(n, np.full(80, np.inf)), workers)
    found = fitted.estimate(PairList(*np.triu_indices(80, 1)), upper(evidence), None)
    assert fitted.factors.loadings.shape[1] == 1
    assert_same(found, twin.shrink(correlation, d, slope, n), 0.01)


@pytest.mark.parametrize("targets", [None, ["g3", "g50"]])
def test_padj_is_benjamini_hochberg_on_weighted_pvalues(adata, method, targets):
    scx.tl.coexpression(adata, method, depth="depth", targets=targets)
    edges, g = scx.get.edges(adata, max_padj=1), adata.var["coexpr_weight"]
    w = 0.1 + g[edges["gene_1"]].to_numpy() * g[edges["gene_2"]].to_numpy()
    assert 0.995 < w.mean() <= 1
    expected = stats.false_discovery_control(np.minimum(edges["pvalue"] / w, 1))
    assert np.all(edges["padj"] >= expected * (1 - 1e-9))
    np.testing.assert_allclose(edges["padj"], expected, rtol=3e-3)
    for level in (0, 1e-6, 0.05, 0.5):
        assert len(scx.get.edges(adata, max_padj=level)) == np.sum(edges["padj"] <= level)
