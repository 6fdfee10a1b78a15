import anndata as ad
import numpy as np
import pandas as pd
import pytest
from helpers import assert_same, simulate
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse, stats

import sc_coexpr as scx
from sc_coexpr._counts import matrix as _counts


def thinned(counts, keep, **options):
    return scx.pp.thin_counts(ad.AnnData(counts), keep, rng=0, copy=True, **options).layers[
        "thinned"
    ]


def depth_used(adata, layer):
    result = scx.pp.fit_gamma_params(adata, layer=layer, copy=True)
    return result.obs["gamma_depth"].to_numpy()


@pytest.fixture
def deep():
    return simulate(400, 60, top=3000, bottom=300)


@pytest.mark.parametrize("n", [1, 2, 3, 4, 5, 27, 28, 64, 1000, 10**5, 10**7])
def test_counts_are_binomial(n):
    keep, size = np.array([0.001, 0.13, 0.5, 0.98, min(14.5 / n, 0.7)]), 200_000
    for counts, p in zip(thinned(np.full((size, 5), n), keep).T, keep, strict=True):
        law = stats.binom(n, p)
        edges = np.unique(law.ppf([1e-4, 1e-3, *np.linspace(0.01, 0.99, 30), 0.999, 0.9999]))
        edges = edges[law.sf(edges) * size > 5]
        expected = np.diff([0, *law.cdf(edges), 1]) * size
        observed = np.bincount(np.searchsorted(edges, counts), minlength=len(expected))
        assert stats.chisquare(observed, expected).pvalue > 1e-4


@pytest.mark.parametrize("n", [1, 4, 20, 1000])
def test_neighbouring_entries_are_independent(n):
    counts = stats.zscore(thinned(np.full((700, 700), n), 0.5), axis=None)
    for axis, lag in [(0, 1), (1, 1), (1, 2), (1, 3), ((0, 1), 1)]:
        assert abs(np.mean(counts * np.roll(counts, lag, axis))) < 4 / 700


@given(st.floats(0, 1), st.sampled_from(["u1", "i8", "f4"]))
def test_thinning_never_adds(keep, dtype):
    counts = np.arange(250, dtype=dtype).reshape(25, 10)
    new = thinned(counts, keep)
    assert new.dtype == counts.dtype
    assert np.all((new >= 0) & (new <= counts))
    assert keep not in (0, 1) or np.array_equal(new, keep * counts)


@pytest.mark.parametrize("container", [sparse.csr_matrix, sparse.csr_array, sparse.csc_array])
def test_a_seed_gives_the_same_counts_in_the_same_container(adata, container, monkeypatch):
    expected = thinned(adata.X.toarray(), 0.4, n_jobs=1)
    monkeypatch.setattr(_counts, "_ENTRIES_PER_TASK", 100)
    found = thinned(container(adata.X), 0.4, n_jobs=3)
    assert type(found) is container
    assert found.data.min() > 0
    assert_same(found.toarray(), expected, 0)


def test_keep_by_cell_or_by_gene(deep):
    counts = deep.X.toarray()
    by_cell, by_gene = np.linspace(0, 1, 400), np.linspace(0, 1, 60)
    assert_same(thinned(counts, by_cell).sum(axis=1) / counts.sum(axis=1), by_cell, 0.01)
    assert_same(thinned(counts, by_gene).sum(axis=0) / counts.sum(axis=0), by_gene, 0.01)
    scx.pp.thin_counts(deep, pd.Series(by_gene, deep.var_names)[::-1], rng=0)
    assert_same(deep.layers["thinned"].toarray(), thinned(counts, by_gene), 0)
    scx.pp.thin_counts(deep, 0, mask_var=["g1"])
    assert np.flatnonzero((deep.layers["thinned"] != deep.X).sum(axis=0)).tolist() == [1]
    with pytest.raises(ValueError, match="axis='obs'"):
        thinned(counts[:60], by_gene)
    assert not thinned(counts[:60], by_gene, axis="var")[:, 0].any()


@pytest.mark.parametrize(
    ("keep", "message"), [(1.5, "between 0 and 1"), (np.nan, "between"), ([0.5, 0.5], "300 cells")]
)
def test_bad_keep(adata, keep, message):
    with pytest.raises(ValueError, match=message):
        scx.pp.thin_counts(adata, keep)


@pytest.mark.parametrize(
    "call",
    [
        lambda adata: scx.pp.thin_counts(adata, np.linspace(0.1, 1, 400), key_added="new", rng=0),
        lambda adata: scx.tl.inject_de_signal(adata, effects={"g0": 3}, key_added="new", rng=0),
    ],
    ids=["thin", "inject"],
)
def test_each_layer_has_its_own_depth(deep, call):
    deep.obs["total_counts"] = deep.X.sum(axis=1).A1
    cut = deep[:, :20].copy()
    call(deep)
    call(cut)
    truth, old = deep.layers["new"].sum(axis=1).A1, deep.obs["total_counts"].to_numpy()
    np.testing.assert_allclose(depth_used(cut, "new"), truth, rtol=0.05)
    for cells in (slice(None), slice(100)):
        for genes in (slice(None), slice(20)):
            part = deep[cells, genes].copy()
            assert_same(depth_used(part, "new"), truth[cells], 0)
            assert_same(depth_used(part, None), old[cells], 0)
            part.X = part.layers["new"].copy()
            assert_same(depth_used(part, None), truth[cells], 0)


def test_thinning_twice_and_size_factors(deep):
    scx.pp.thin_counts(deep, 0.5, depth=deep.obs["depth"] / 1e4 + 0.123)
    scx.pp.thin_counts(deep, 0.5, layer="thinned", key_added="again")
    assert_same(depth_used(deep, "again"), (deep.obs["depth"] / 1e4 + 0.123) / 4, 1e-12)
    with pytest.raises(ValueError, match="overwrite"):
        scx.pp.thin_counts(deep, 0.5, layer="thinned")
    deep.layers["counts"] = deep.X
    with pytest.raises(ValueError, match="no earlier result"):
        scx.pp.thin_counts(deep, 0.5, key_added="counts")


def test_fold_changes_are_the_stored_effects(deep):
    before = deep.X.toarray()
    view = deep[:, :]
    scx.tl.inject_de_signal(view, null_fraction=0.5, rng=0)
    second, effect = (view.obs["de_group"] == "B").to_numpy(), view.var["de_effect"].to_numpy()
    assert second.sum() == 200
    assert np.count_nonzero(effect) == 30
    kept = [view.layers["de"][g].sum(axis=0).A1 / before[g].sum(axis=0) for g in (~second, second)]
    assert_same(np.log2(kept[1] / kept[0]), effect, 0.03)
    assert_same(np.maximum(*kept), np.ones(60), 0)
    assert_same(view.obsm["de_design"], np.c_[np.ones(400), second], 0)
    estimates = scx.stats.voom_test(view.layers["de"], view.obsm["de_design"])["log2fc"]
    assert stats.linregress(effect, estimates).slope == pytest.approx(1, abs=0.1)
    assert "de" not in deep.layers
    assert type(view.layers["de"]) is type(deep.X)
    assert_same([view.X.toarray(), deep.X.toarray()], [before, before], 0)


def test_no_effects_change_nothing(adata):
    scx.tl.inject_de_signal(adata, null_fraction=1)
    assert (adata.layers["de"] != adata.X).nnz == 0
    assert not adata.var["de_effect"].any()
    assert not np.shares_memory(adata.layers["de"].data, adata.X.data)


def test_random_effects_go_to_detected_allowed_genes(adata):
    adata.X = adata.X.toarray() * (np.arange(90) >= 10)
    for law in (stats.uniform(1, 1), stats.Uniform(a=1, b=2)):
        scx.tl.inject_de_signal(adata, null_fraction=0, effects=law, mask_var=np.arange(90) < 50)
        assert np.flatnonzero(adata.var["de_effect"]).tolist() == list(range(10, 50))
        assert adata.var["de_effect"].iloc[10:50].between(1, 2).all()


def test_own_groups_and_named_effects(deep, tmp_path):
    levels = ["unused", "z/first", "a/second"]
    deep.obs["arm"] = pd.Categorical.from_codes(1 + (np.arange(400) < 100), levels)
    scx.tl.inject_de_signal(deep, groupby="arm", effects={"g3": -2}, rng=0)
    lost = (deep.X - deep.layers["de"]).toarray()
    assert (
        lost[:100, 3].sum() == lost.sum() == pytest.approx(0.75 * deep.X[:100, 3].sum(), rel=0.01)
    )
    deep.write_h5ad(tmp_path / "de.h5ad")
    saved = ad.read_h5ad(tmp_path / "de.h5ad")
    assert saved.obs["de_group"].cat.categories.tolist() == levels[1:]
    assert_same(depth_used(saved, "de"), deep.obs["de_depth"], 0)


def test_any_design(deep):
    scx.tl.inject_de_signal(deep)
    design = pd.DataFrame(
        {"dose": np.linspace(0, 2, 400), "batch": np.arange(400) % 2}, deep.obs_names
    )
    effects = pd.DataFrame({"batch": [1, 0], "dose": [-0.5, 1]}, ["g1", "g0"])
    scx.tl.inject_de_signal(deep, design=design[::-1], effects=effects, rng=0)
    predictor = design.to_numpy() @ [[1, -0.5], [0, 1]]
    kept = deep.layers["de"][:, :2].toarray() / deep.X[:, :2].toarray()
    assert np.abs(kept - 2 ** (predictor - predictor.max(axis=0))).mean() < 0.01
    assert deep.var["de_effect"].iloc[:3].tolist() == [0, 1, 0]
    assert "de_group" not in deep.obs


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"groupby": "three"}, "two levels"),
        ({"groupby": "gaps"}, "missing for 1 cells"),
        ({"groupby": "tree"}, "Available"),
        ({"effects": {"G1": 1}}, "Nearest: 'g1'"),
        ({"effects": {"g1": np.nan}}, "finite"),
        ({"effects": [1, 2]}, "a row for each of 90"),
        ({"design": np.ones((5, 2))}, "each of 300 cells"),
        ({"design": np.ones((300, 1)), "groupby": "three"}, "not both"),
        ({"null_fraction": 90}, "from 0 to 1"),
        ({"effect_sd": -1}, "from 0 up"),
    ],
)
def test_bad_injection(adata, options, message):
    adata.obs["three"], adata.obs["gaps"] = np.arange(300) % 3, [None, *"ab" * 149, "a"]
    with pytest.raises(ValueError, match=message):
        scx.tl.inject_de_signal(adata, **options)
    assert "de" not in adata.layers


@pytest.mark.parametrize("columns", [[1], [2, 1], [0, 1], [2, 0, 1]], ids=str)
def test_a_design_without_an_intercept_leaves_null_genes_null(columns):
    adata = simulate(80, 400, top=500, bottom=50)
    second = np.arange(80) % 2
    design = np.c_[1 - second, second, np.linspace(0, 1, 80)][:, columns]
    scx.tl.inject_de_signal(adata, design=design, rng=0)
    stored, effect = adata.obsm["de_design"], adata.var["de_effect"].to_numpy()
    assert_same(stored @ adata.varm["de_effects"].T, np.outer(second, effect), 1e-12)
    pvalues = scx.stats.voom_test(adata.layers["de"], stored)["pvalue"]
    assert np.mean(pvalues[effect == 0] < 0.05) < 0.1
    assert np.mean(pvalues[np.abs(effect) > 1] < 0.05) > 0.9
