import naive
import numpy as np
import pytest
from anndata import AnnData
from helpers import simulate
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

import sc_coexpr as scx

COLUMNS = ["gamma_mean", "gamma_shape", "gamma_rate"]


def fitted(counts, depth, **options):
    adata = scx.pp.fit_gamma_params(AnnData(counts), depth=depth, copy=True, **options)
    return adata.var[COLUMNS].to_numpy().T


@given(st.floats(-2, 14), st.floats(-3, 6), st.floats(0, 1.5), st.integers(0, 1000))
def test_the_fit_is_the_most_likely(log_mean, log_shape, spread, seed):
    rng = np.random.default_rng(seed)
    depth, shape = rng.lognormal(0, spread, 200), np.exp(log_shape)
    counts = rng.poisson(depth * rng.gamma(shape, np.exp(log_mean) / shape, 200))
    counts[0] += 1
    found = fitted(counts[:, None], depth)[:2, 0]
    best = naive.negative_binomial_loss(counts, depth, *naive.fit_negative_binomial(counts, depth))
    assert naive.negative_binomial_loss(counts, depth, *found) < best + 1e-3


def test_matches_a_general_optimiser():
    adata = simulate(2000, 8, top=3000, bottom=0.3)
    counts, depth = adata.X.toarray(), adata.obs["depth"].to_numpy()
    mean, shape, rate = fitted(adata.X, depth)
    expected = [naive.fit_negative_binomial(column, depth) for column in counts.T]
    np.testing.assert_allclose(np.c_[mean, shape], expected, rtol=1e-5)
    np.testing.assert_allclose(rate, shape / mean)


def test_recovers_a_shape_of_2_where_the_original_does_not():
    rng = np.random.default_rng(0)
    depth = rng.lognormal(0, 0.4, 20_000)
    level = rng.gamma(2, np.geomspace(0.5, 20, 40) / 2, (20_000, 40))
    counts = sparse.csr_matrix(rng.poisson(depth[:, None] * level))
    assert np.median(fitted(counts, depth)[1]) == pytest.approx(2, rel=0.02)
    assert np.median(fitted(counts, depth, flavor="original")[1]) < 1.3


def test_the_original_takes_the_moments_of_the_shares(adata):
    shares = adata.X.toarray() / adata.obs["depth"].to_numpy()[:, None]
    mean, variance = shares.mean(axis=0), shares.var(axis=0, ddof=1)
    found = fitted(adata.X, adata.obs["depth"].to_numpy(), flavor="original")
    np.testing.assert_allclose(found, [mean, mean**2 / variance, mean / variance], rtol=1e-9)


def test_degenerate_genes_simulate_sensibly(flavor):
    counts = np.zeros((500, 4), int)
    counts[0, 1], counts[1, 2], counts[:, 3] = 1, 40, 3
    adata = AnnData(counts)
    scx.pp.fit_gamma_params(adata, depth=np.full(500, 1000), flavor=flavor)
    assert not adata.var[COLUMNS].isna().any(axis=None)
    new = scx.tl.simulate_copula(adata, 200_000, correlation=0.5 + 0.5 * np.eye(4), rng=0)
    assert np.isfinite(new.varp["true_coexpr"]).all()
    new = new.X.toarray()
    np.testing.assert_allclose(new.mean(axis=0), counts.mean(axis=0), rtol=0.25)
    assert new[:, 3].var() == pytest.approx(3, rel=0.02)


def test_mask_layer_view_and_empty_cells(adata):
    expected = fitted(adata.X[5:], adata.obs["depth"].to_numpy()[5:])
    adata.obs.loc[adata.obs_names[:5], "depth"] = 0
    adata.layers["counts"], adata.X = adata.X, adata.X.log1p()
    view = adata[:, :50]
    scx.pp.fit_gamma_params(view, layer="counts", mask_var=["g3", "g7"], depth="depth")
    np.testing.assert_allclose(view.var[COLUMNS].dropna().T, expected[:, [3, 7]])
    assert view.uns["gamma_params"]["params"]["depth"] == "obs['depth']"
    assert "gamma_depth" not in adata.obs
    assert scx.tl.simulate_copula(view, correlation=None, rng=0).obs["seq_depth"].min() > 0
    with pytest.raises(ValueError, match="counts in layer 'counts'"):
        scx.pp.fit_gamma_params(adata)
