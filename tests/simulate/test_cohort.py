import anndata as ad
import numpy as np
import pandas as pd
import pytest
import scanpy as sc
from helpers import assert_same, margins, simulate, upper

import sc_coexpr as scx
from sc_coexpr._runtime.workers import Workers
from sc_coexpr.stats.simulate import copula as _copula
from sc_coexpr.stats.simulate.roots import factor_root

MODULE = [f"g{j}" for j in range(10)]


@pytest.fixture(scope="module")
def _pilot():
    pilot = simulate(900, 90, module=10)
    rng = np.random.default_rng(0)
    donor = rng.integers(6, size=900)
    keep = rng.uniform(0.4, 1, (6, 90))[donor] * np.where(donor < 3, 0.4, 1)[:, None]
    pilot.X = rng.binomial(pilot.X.toarray(), keep)
    pilot.obs["depth"] *= np.where(donor < 3, 0.4, 1)
    pilot.obs["patient"], pilot.obs["type"] = donor, np.where(np.arange(900) < 300, "B", "NK/T")
    scx.pp.fit_gamma_params(pilot, groupby="type", sample_key="patient", depth="depth")
    scx.tl.coexpression(pilot, groupby="type", covariates="patient", depth="depth", n_top_genes=30)
    return pilot


@pytest.fixture
def pilot(_pilot):
    return _pilot.copy()


def test_the_layout(pilot):
    cohort = scx.tl.simulate_cohort(pilot, (2, 3), [300, 400, 500, 600, 700], rng=0)
    sizes = cohort.obs.groupby(["condition", "donor"], observed=True).size()
    assert sizes["control"].tolist() == [300, 400]
    assert sizes["case"].tolist() == [500, 600, 700]
    assert np.mean(cohort.obs["type"] == "B") == pytest.approx(1 / 3, abs=0.03)
    assert not cohort.var["true_effect"].any()
    paired = scx.tl.simulate_cohort(pilot, 6, 50, paired=True, group="B", depth_factor=2, rng=0)
    assert (pd.crosstab(paired.obs["donor"], paired.obs["condition"]) == 50).all(axis=None)
    assert set(paired.obs["seq_depth"]) <= set(2 * pilot.obs["depth"][:300])
    depths = paired.obs.groupby("sample", observed=True)["seq_depth"].mean()
    assert depths.max() > 2 * depths.min()


def test_every_truth_describes_the_cells(pilot):
    options = {"null_fraction": 0.5, "decoupled": MODULE[:4], "latent": True, "rng": 0}
    cohort = scx.tl.simulate_cohort(pilot, 2, 15_000, mask_var=pilot.var_names[:40], **options)
    assert np.count_nonzero(cohort.var["true_effect"]) == 20
    networks = cohort.uns["simulation"]["networks"].set_index(["type", "condition"])
    for (kind, sample), rows in cohort.obs.groupby(
        ["type", "sample"], observed=True
    ).indices.items():
        own = cohort[rows]
        k, s = (cohort.obs[name].cat.codes.iloc[rows[0]] for name in ("type", "sample"))
        latent, mean = own.obsm["latent_expression"], cohort.varm["true_mean"][:, k, s]
        np.testing.assert_allclose(
            own.X.sum(axis=0).A1 / own.obs["seq_depth"].sum(), mean, rtol=0.12
        )
        np.testing.assert_allclose(
            mean**2 / latent.var(axis=0), cohort.varm["true_shape"][:, k], rtol=0.2
        )
        key = networks.loc[(kind, sample.split("_")[-1]), "true_coexpr"]
        assert_same(np.corrcoef(latent.T), cohort.varp[key].toarray(), 0.07)
    control, case = (cohort.varp[f"true_coexpr_group0{end}"].toarray() for end in ("", "_case"))
    assert control[0, 1] > 0.3
    assert_same(case[:4], np.eye(40)[:4], 0)
    assert_same(case[4:, 4:], control[4:, 4:], 0)


@pytest.mark.parametrize(("paired", "share"), [(False, 0), (True, 1), (True, 0.5)])
def test_donors_vary_as_fitted_and_effects_multiply(paired, share):
    fit = margins(np.ones(50), 2)
    fit.var["gamma_sample_cv"] = 0.4
    options = {"paired": paired, "donor_share": share or 1, "effects": {"g0": -2}, "rng": 0}
    means = scx.tl.simulate_cohort(fit, 400, 1, correlation=None, **options).varm["true_mean"]
    control, case = np.split(means[:, 0], 2, axis=1)
    assert_same([control.mean(), control.std(), case[0].mean()], [1, 0.4, 0.25], 0.015)
    assert_same(np.corrcoef(np.log([control[1:].ravel(), case[1:].ravel()]))[0, 1], share, 0.02)


def test_networks_and_effects_by_cell_type(pilot):
    edited = scx.get.matrix(pilot, group="B").loc[MODULE, MODULE]
    edited.loc["g0", "g1"] = edited.loc["g1", "g0"] = 0.2
    effects = pd.DataFrame({"NK/T": [3]}, ["g5"])
    cohort = scx.tl.simulate_cohort(pilot, 1, 20, case_correlation={"B": edited}, effects=effects)
    assert_same(cohort.varp["true_coexpr_group0_case"][:10, :10].toarray(), edited, 1e-5)
    assert (cohort.varp["true_coexpr_group1_case"] != cohort.varp["true_coexpr_group1"]).nnz == 0
    assert cohort.varm["true_effect"][5].tolist() == [0, 3]
    assert "true_effect" not in cohort.var


def test_a_seed_gives_the_same_cohort_on_any_threads_and_lazily(pilot):
    expected = scx.tl.simulate_cohort(pilot, 2, 150, rng=3, n_jobs=1)
    assert (scx.tl.simulate_cohort(pilot, 2, 150, rng=3, n_jobs=3).X != expected.X).nnz == 0
    lazy = scx.tl.simulate_cohort(pilot, 2, 150, rng=3, chunk_size=64)
    assert (lazy.X.compute() != expected.X).nnz == 0


def test_a_cohort_goes_through_scanpy_and_our_tests(pilot, tmp_path):
    options = {"decoupled": MODULE, "effects": {"g20": 2}, "rng": 0}
    scx.tl.simulate_cohort(pilot, 6, 400, **options).write_h5ad(tmp_path / "cohort.h5ad")
    cohort = ad.read_h5ad(tmp_path / "cohort.h5ad")
    study = {"sample_key": "donor", "reference": "control"}
    modules = {"lost": MODULE, "other": cohort.var_names[30:40]}
    table = scx.tl.differential_modules(
        cohort, "condition", modules=modules, within="type", **study
    )
    assert (table.query("measure == 'coherence'")["padj"] < 0.01).tolist() == [True, False] * 2
    scx.tl.differential_coexpression(cohort, "condition", within="type", **study)
    scx.tl.coexpression(cohort, groupby=["type", "condition"], covariates="donor")
    assert cohort.uns["coexpr"]["params"]["depth"] == "obs['seq_depth']"
    scx.tl.inject_de_signal(cohort, sample_key="donor", rng=0)
    scx.pp.fit_gamma_params(cohort, groupby="type", sample_key="donor")
    sc.pp.normalize_total(cohort)
    sc.pp.log1p(cohort)
    sc.tl.rank_genes_groups(cohort, "condition", reference="control")
    assert sc.get.rank_genes_groups_df(cohort, "case")["names"][0] == "g20"


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"n_samples": 0}, ValueError, "n_samples"),
        ({"n_samples": (2, 3), "paired": True}, ValueError, "as many controls"),
        ({"n_cells": [5, 5, 5]}, ValueError, "there are 4 samples"),
        ({"n_cells": 10**11}, MemoryError, "fewer cells"),
        ({"group": "T"}, ValueError, "Available: 'B', 'NK/T'"),
        ({"case_correlation": {"T": None}}, ValueError, "Unknown group 'T'"),
        ({"effects": {"g0": 100}}, ValueError, "log2"),
        ({"decoupled": ["x"]}, ValueError, "Unknown gene"),
        ({"depth": [1, 2]}, ValueError, "2 values"),
    ],
)
def test_bad_input(pilot, options, error, message):
    with pytest.raises(error, match=message):
        scx.tl.simulate_cohort(pilot, **{"n_samples": 2, "n_cells": 10, **options})


def test_factors_and_a_sparse_rest_are_kept_without_the_cubic_repair():
    rng = np.random.default_rng(0)
    loadings = rng.uniform(-0.3, 0.3, (700, 5))
    asked = loadings @ loadings.T
    first, second = rng.permutation(700)[:600].reshape(2, -1)
    asked[first, second] = asked[second, first] = asked[first, second] + 0.3
    np.fill_diagonal(asked, 1)
    with Workers() as workers:
        found, _ = factor_root(asked, workers)
    assert np.abs(found - asked).mean() < 0.002
    assert_same(found, asked, 0.05)
    assert_same(found, found.T, 0)
    assert np.linalg.eigvalsh(found)[0] > 0


def test_cells_drawn_from_factors_have_the_stored_truth(monkeypatch):
    real = simulate(1500, 300, module=40, bottom=1)
    real.X = real.X[:, np.random.default_rng(0).permutation(300)].sorted_indices()
    scx.pp.fit_gamma_params(real, depth="depth")
    scx.tl.coexpression(real, depth="depth")
    monkeypatch.setattr(_copula, "_MOST_EXACT", 0)
    cells = scx.tl.simulate_copula(real, 20_000, latent=True, rng=0)
    assert_same(cells.varp["true_coexpr"], scx.get.matrix(real), 0.03)
    assert_same(np.corrcoef(cells.obsm["latent_expression"].T), cells.varp["true_coexpr"], 0.04)


def test_a_gene_that_does_not_vary_has_no_true_correlation():
    cells = scx.tl.simulate_copula(
        margins([1, 1, 1, 0], [2, 2, 1e6, 2]), correlation=0.9 + 0.1 * np.eye(4)
    )
    assert upper(cells.varp["true_coexpr"] > 0).tolist() == [True] + [False] * 5
