import anndata as ad
import naive
import numpy as np
import pandas as pd
import pytest
from helpers import assert_same, network, places, reference, simulate, upper

import sc_coexpr as scx
from sc_coexpr.stats.network.covariates import Covariates


@pytest.fixture
def cells():
    adata = simulate(500, 12, module=5, top=60, bottom=10)
    rng = np.random.default_rng(1)
    adata.obs["donor"], adata.obs["sex"] = rng.choice(list("abcde"), 500), rng.random(500) < 0.3
    adata.obs["age"], adata.obs["score"] = rng.uniform(20, 80, 500), rng.normal(size=500)
    adata.obs["total_counts"] = adata.obs["depth"]
    return adata


def confounded(effects, module=0):
    """Return genes whose log means move by random multiples of the columns of `effects`."""
    adata = simulate(len(effects), 400, module=module, top=300, bottom=3)
    rng = np.random.default_rng(2)
    keep = np.exp(np.asarray(effects, float) @ rng.normal(0, 0.3, (effects.shape[1], 400)))
    adata.X = rng.binomial(adata.X.toarray(), np.minimum(keep / 30, 1))
    return adata


def test_the_original_flavor_matches_r():
    table = reference("small_counts")
    adata = ad.AnnData(table.iloc[:, 3:].to_numpy(), obs=table.iloc[:, :3].rename(index=str))
    estimate, z = network(adata, depth="depth", covariates=["batch", "age"], flavor="original")
    assert_same(estimate, reference("cscore_covariates_estimate"), 1e-5)
    assert_same(upper(z), upper(reference("cscore_covariates_z").fillna(0)), 1e-3)


@pytest.mark.parametrize("names", [["donor"], ["age"], ["age", "sex", "donor", "score"]])
def test_matches_one_regression_for_each_pair(cells, names):
    design = pd.get_dummies(cells.obs[names], drop_first=True).to_numpy(float)
    expected = naive.cscore_adjusted(
        cells.X.toarray(), cells.obs["depth"].to_numpy() / 3000, design
    )
    assert_same(network(cells, covariates=names, flavor="original"), expected, 1e-4)


def test_donor_effects_give_no_edges(method):
    donor = np.random.default_rng(0).integers(6, size=1800)
    adata = confounded(pd.get_dummies(donor), module=20)
    adata.obs["donor"] = pd.Categorical(donor)

    def true_and_false(**options):
        scx.tl.coexpression(adata, method, depth="depth", **options)
        true = (places(adata, scx.get.edges(adata)) < 20).all(axis=0)
        return true.sum(), (~true).sum()

    assert true_and_false()[1] > 1000
    n_true, n_false = true_and_false(covariates="donor")
    assert n_true == 190
    assert n_false < 0.1 * n_true
    assert sum(true_and_false(covariates="donor", mask_var=adata.var_names[20:])) <= 3


def test_crossed_factors_and_curved_trends_give_no_edges():
    rng = np.random.default_rng(0)
    obs = pd.DataFrame({"a": rng.random(4000) < 0.5, "b": rng.random(4000) < 0.5})
    obs["x"] = rng.uniform(-1.5, 1.5, 4000)
    adata = confounded(obs.to_numpy(float) * [2, 2, 1])
    adata.obs[["a", "b", "x"]] = obs.set_index(adata.obs_names)
    scx.tl.coexpression(adata, depth="depth", covariates=["a", "b", "x"])
    assert len(scx.get.edges(adata)) <= 3


def test_constant_and_collinear_covariates_drop_out(cells, method):
    cells.obs["site"], cells.obs["same"] = cells.obs["donor"].isin(["a", "b"]), "x"
    assert_same(network(cells, method, covariates="same"), network(cells, method), 0)
    expected = network(cells, method, covariates="donor")
    assert_same(network(cells, method, covariates=["same", "site", "donor"]), expected)
    cells.obs["months"], cells.obs["one"] = 12 * cells.obs["age"] + 3, 1.0
    assert_same(
        network(cells, covariates=["age", "months", "one"]), network(cells, covariates="age")
    )


def test_tiny_levels_and_levels_where_a_gene_is_off(cells, method):
    expected = network(cells, method, covariates="donor")
    cells.obs.loc[cells.obs_names[:3], "donor"] = ["alone", "two", "two"]
    assert_same(network(cells, method, covariates="donor")[0], expected[0], 0.04)
    counts = cells.X.toarray()
    counts[cells.obs["donor"] == "a", 0] = 0
    cells.X = counts
    for names in (["donor"], ["donor", "sex"]):
        estimate, z = network(cells, method, covariates=names)
        assert np.isfinite([estimate, z]).all()
        assert z[0, 1:5].min() > 4 > np.abs(z[0, 5:]).max()


def test_shrinkage_goes_with_covariates(cells, method):
    plain, shrunk = (network(cells, method, covariates="donor", shrink=s) for s in (False, True))
    assert_same(shrunk[1], plain[1], 0)
    assert np.abs(shrunk[0, :5, 5:]).mean() < np.abs(plain[0, :5, 5:]).mean()
    assert upper(shrunk[0, :5, :5]).min() > 0.3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"covariates": "gap"}, "'gap' is missing or infinite in 1 cells"),
        ({"covariates": "label_gap"}, "'label_gap' is missing"),
        ({"covariates": ["donor", "barcode"]}, "500 levels and terms of 'barcode'"),
        ({"covariates": "doner"}, "Unknown obs column"),
        ({"covariates": "age", "method": "rank"}, "categorical covariates only, not 'age'"),
        ({"covariates": "donor", "method": "rank", "flavor": "original"}, "no covariates"),
        ({"covariates": "donor", "se": True, "flavor": "original"}, "errors with covariates"),
    ],
)
def test_bad_covariates(cells, options, message):
    cells.obs["gap"], cells.obs["label_gap"] = [np.nan, *range(499)], [None, *"ab" * 249, "a"]
    cells.obs["barcode"] = cells.obs_names
    with pytest.raises(ValueError, match=message):
        scx.tl.coexpression(cells, **options)


def test_many_small_batches_give_no_edges(method):
    """Each batch is one stratum, in which the deep cells see more genes."""
    adata = simulate(2000, 500, top=3, bottom=0.05, spread=0.5)
    adata.obs["batch"] = pd.Categorical(np.arange(2000) % 100)
    scx.tl.coexpression(adata, method, depth="depth", covariates="batch")
    assert len(scx.get.edges(adata)) <= 3


def test_rounding_does_not_build_up_over_many_cells():
    adata = simulate(300_000, 3, module=3, top=30, bottom=10, spread=0)
    adata.obs["half"] = np.arange(300_000) % 2 == 0
    design = adata.obs[["half"]].to_numpy(float)
    expected = naive.cscore_adjusted(adata.X.toarray(), np.ones(300_000), design)[0]
    found = network(adata, depth="depth", covariates="half", flavor="original")[0]
    assert_same(found, expected, 3e-5)


@pytest.mark.parametrize(("n_cells", "n_batches"), [(24, 8), (48, 16), (100, 20)])
def test_shrinkage_knows_what_the_covariates_used_up(n_cells, n_batches):
    adata = simulate(n_cells, 600, bottom=0.3)
    adata.obs["batch"] = pd.Categorical(np.arange(n_cells) % n_batches)
    shrunk = network(adata, depth="depth", covariates="batch", shrink=True)[0]
    plain = network(adata, depth="depth", covariates="batch")[0]
    assert np.mean(upper(shrunk) ** 2) < 0.1 * np.mean(upper(plain) ** 2)


def test_rare_genes_with_a_numeric_covariate_give_no_edges():
    rng = np.random.default_rng(0)
    depth, shape = rng.lognormal(0, 0.5, 2500), rng.choice([0.003, 0.03, 1], 1200)
    level = rng.gamma(shape, np.geomspace(0.05, 0.0005, 1200) / shape, (2500, 1200))
    adata = ad.AnnData(rng.poisson(depth[:, None] * level))
    adata.obs["donor"], adata.obs["age"] = rng.choice(list("abcd"), 2500), rng.normal(size=2500)
    scx.tl.coexpression(adata, depth=depth, covariates=["donor", "age"])
    assert len(scx.get.edges(adata)) == 0


def test_one_batch_has_the_test_of_no_covariates(cells, method, monkeypatch):
    expected = network(cells, method)[1]
    monkeypatch.setattr(
        "sc_coexpr._anndata.read.groups.CovariateColumns.of",
        lambda _, some, *__, **___: Covariates.of(len(some), [np.zeros(len(some))]),
    )
    assert_same(network(cells, method, covariates="donor")[1], expected)


@pytest.mark.parametrize("size", [4, 300])
def test_the_biological_share_leaves_out_what_batches_explain(method, size):
    rng = np.random.default_rng(0)
    depth, batch = rng.lognormal(0, 0.2, 6000), np.arange(6000) // size
    means = np.geomspace(20, 0.5, 60) * rng.lognormal(0, 0.5, (6000 // size, 60))[batch]
    means[:, 0] *= rng.gamma(2, 1 / 2, 6000)
    adata = ad.AnnData(rng.poisson(depth[:, None] * means))
    adata.obs["batch"] = pd.Categorical(batch)
    scx.tl.coexpression(adata, method, depth=depth, covariates="batch")
    share = adata.var["coexpr_biological_share"].to_numpy()
    assert share[0] > 0.85
    assert share[1:].mean() < 0.05
