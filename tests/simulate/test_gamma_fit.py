import naive
import numpy as np
import pandas as pd
import pytest
from anndata import AnnData, read_h5ad
from helpers import simulate
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse, stats

import sc_coexpr as scx
from sc_coexpr.stats.simulate.moderation import Excess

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
    found = fitted(counts[:, None], depth, shrink=False)[:2, 0]
    best = naive.negative_binomial_loss(counts, depth, *naive.fit_negative_binomial(counts, depth))
    assert naive.negative_binomial_loss(counts, depth, *found) < best + 1e-3


def test_matches_a_general_optimiser():
    adata = simulate(2000, 8, top=3000, bottom=0.3)
    counts, depth = adata.X.toarray(), adata.obs["depth"].to_numpy()
    mean, shape, rate = fitted(adata.X, depth, shrink=False)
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
    expected = fitted(adata.X[5:], adata.obs["depth"].to_numpy()[5:], shrink=False)
    adata.obs.loc[adata.obs_names[:5], "depth"] = 0
    adata.layers["counts"], adata.X = adata.X, adata.X.log1p()
    view = adata[:, :50]
    scx.pp.fit_gamma_params(
        view, layer="counts", mask_var=["g3", "g7"], depth="depth", shrink=False
    )
    np.testing.assert_allclose(view.var[COLUMNS].dropna().T, expected[:, [3, 7]])
    assert view.uns["gamma_params"]["params"]["depth"] == "obs['depth']"
    assert "gamma_depth" not in adata.obs
    assert scx.tl.simulate_copula(view, correlation=None, rng=0).obs["seq_depth"].min() > 0
    with pytest.raises(ValueError, match="counts in layer 'counts'"):
        scx.pp.fit_gamma_params(adata)


def test_moderation_is_the_posterior_mean_under_the_true_prior():
    rng = np.random.default_rng(0)
    noise, df = np.geomspace(0.02, 5, 3000), np.full(3000, 50.0)
    centre = np.log(0.3) + 0.3 * np.log(noise)
    truth = rng.lognormal(centre, 0.8)
    estimate = (truth + noise) * rng.chisquare(df) / df - noise
    grid = np.geomspace(1e-4, 100, 500)[:, None]
    weights = stats.gamma.pdf(estimate + noise, df / 2, scale=2 * (grid + noise) / df)
    weights *= stats.norm.pdf(np.log(grid), centre, 0.8)
    expected = (weights * grid).sum(axis=0) / weights.sum(axis=0)
    np.testing.assert_allclose(Excess(estimate, noise, df).moderated(), expected, rtol=0.1)


def test_moderated_shapes_are_closer_and_never_poisson():
    rng = np.random.default_rng(0)
    depth, dispersion = rng.lognormal(0, 0.4, 300), rng.lognormal(-1.5, 0.7, 600)
    level = rng.gamma(1 / dispersion, np.geomspace(0.05, 10, 600) * dispersion, (300, 600))
    counts = rng.poisson(depth[:, None] * level)
    plain, shrunk = (1 / fitted(counts, depth, shrink=shrink)[1] for shrink in (False, True))
    assert np.mean(plain < 1e-3) > 0.05
    assert shrunk.min() > 0.02
    assert np.abs(shrunk - dispersion).mean() < 0.6 * np.abs(plain - dispersion).mean()


def donors(sample_cv, n_donors=12):
    """Two cell types with shapes of 2 and 8, in donors of unequal size."""
    rng = np.random.default_rng(0)
    donor = np.repeat(range(n_donors), rng.integers(40, 200, n_donors))
    is_t, depth = rng.random(len(donor)) < 0.5, rng.lognormal(0, 0.4, len(donor))
    shape = np.where(is_t, 2, 8)[:, None]
    means = np.geomspace(0.2, 30, 300) * rng.gamma(sample_cv**-2, sample_cv**2, (n_donors, 300))
    counts = rng.poisson(depth[:, None] * rng.gamma(shape, means[donor] / shape))
    obs = pd.DataFrame({"donor": donor, "type": np.where(is_t, "NK/T", "B"), "depth": depth})
    return AnnData(sparse.csr_matrix(counts), obs=obs.rename(index=str))


@pytest.mark.parametrize("sample_cv", [0.001, 0.2, 0.5])
def test_variation_within_and_between_donors_is_told_apart(sample_cv):
    adata = donors(sample_cv)
    scx.pp.fit_gamma_params(adata, groupby="type", sample_key="donor", depth="depth")
    assert adata.uns["gamma_params"]["groups"].tolist() == [["B"], ["NK/T"]]
    np.testing.assert_allclose(np.median(adata.varm["gamma_shape"], axis=0), [8, 2], rtol=0.1)
    found = np.median(adata.varm["gamma_sample_cv"], axis=0)
    np.testing.assert_allclose(found, sample_cv, atol=0.03)


def test_a_group_is_fitted_as_if_alone_and_survives_saving(tmp_path):
    adata = donors(0.3, 4)
    adata.obs.loc[adata.obs_names[:3], "type"] = "rare"
    alone = adata[adata.obs["type"] == "NK/T"].copy()
    scx.pp.fit_gamma_params(alone, sample_key="donor", depth="depth")
    scx.pp.fit_gamma_params(adata)
    with pytest.warns(UserWarning, match="Skipped groups: 'rare'"):
        scx.pp.fit_gamma_params(adata, groupby="type", sample_key="donor", depth="depth")
    assert adata.var.columns.empty
    adata.write_h5ad(tmp_path / "fit.h5ad")
    saved, options = read_h5ad(tmp_path / "fit.h5ad")[:, ::-1], {"correlation": None, "rng": 0}
    found = scx.tl.simulate_copula(saved, group="NK/T", **options)
    assert (found.X != scx.tl.simulate_copula(alone[:, ::-1], **options).X).nnz == 0
    with pytest.raises(ValueError, match="Pass group, one of: 'B', 'NK/T'"):
        scx.tl.simulate_copula(saved, **options)
    with pytest.raises(ValueError, match="Too few donors"):
        scx.pp.fit_gamma_params(alone, sample_key="type")
