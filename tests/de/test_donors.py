import numpy as np
import pandas as pd
import pytest
from anndata import AnnData
from helpers import assert_same
from matplotlib import pyplot as plt
from scipy import sparse

import sc_coexpr as scx

STUDY = {"n_per_group": 5, "n_genes": 150, "null_fraction": 0.8, "sample_key": "donor", "rng": 0}


@pytest.fixture
def donors():
    """16 donors who differ in every gene, and a factor in the first 60 genes."""
    rng = np.random.default_rng(0)
    donor = rng.permutation(np.repeat(range(16), 40))
    hidden = rng.normal(size=16)[donor] + 0.5 * rng.normal(size=640)
    logs = 0.25 * rng.normal(size=(16, 200))[donor] + 0.6 * np.outer(hidden, np.arange(200) < 60)
    counts = sparse.csr_matrix(rng.poisson(rng.lognormal(0.5, 0.7, 200) * np.exp(logs)))
    obs = pd.DataFrame({"donor": [f"d{each}" for each in donor], "hidden": hidden})
    yield AnnData(counts, obs=obs.rename(index=str))
    plt.close("all")


def test_donors_are_drawn_whole(donors):
    null = scx.tl.null_dataset(donors, 3, n_genes=50, sample_key="donor", n_cells=25, rng=0)
    sizes = pd.crosstab(null.obs["donor"], null.obs["group"])
    assert sorted(sizes.to_numpy().tolist()) == [[0, 25]] * 3 + [[25, 0]] * 3
    assert (null.X != donors[null.obs_names, null.var_names].X).nnz == 0


def test_only_pseudobulk_holds_its_level(donors):
    def own(cells):
        sums = cells.to_df().groupby(cells.obs["de_sample"], observed=True).sum()
        return scx.stats.voom_test(sums, np.c_[np.ones(10), np.arange(10) >= 5])

    options = {"effect_sd": 2, "n_cells": [20, 40], "n_replicates": 8, "fdr": 0.05}
    table = scx.tl.de_power(donors[:, 50:], test=["score", own], **STUDY, **options)
    rows = {name: each[["tpr", "fdp"]] for name, each in table.groupby("test")}
    assert_same(rows["own"], rows["pseudobulk"].to_numpy(), 0)
    assert rows["pseudobulk"]["fdp"].mean() < 0.07 < 0.2 < rows["score"]["fdp"].mean()
    found, _ = scx.pl.power(table)
    crossed = table.query("test == 'score'").groupby("n_cells", as_index=False)["tpr"].mean()
    assert_same(found.collections[-2].get_offsets(), crossed, 1e-12)
    assert found.get_legend().get_texts()[-1].get_text() == "breaks its FDR"


def test_calibration_says_when_power_is_not_valid(donors):
    options = STUDY | {"n_replicates": 4, "fdr": 0.05}
    with pytest.warns(UserWarning, match="not valid.*'score'.*test='pseudobulk'"):
        invalid = scx.tl.calibrate_effect_sd(donors[:, 50:], test="score", **options)
    assert scx.tl.calibrate_effect_sd(donors[:, 50:], **options) > invalid


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_per_group": 9}, "16 samples"),
        ({"labels": "per_gene"}, "break up"),
        ({"sample_key": None, "test": "pseudobulk"}, "needs sample_key"),
        ({"sample_key": None, "n_cells": 5}, "needs sample_key"),
        ({"sample_key": "patient"}, "Unknown obs column"),
    ],
)
def test_bad_studies(donors, options, message):
    with pytest.raises(ValueError, match=message):
        scx.tl.de_power(donors, effect_sd=1, **STUDY | options)


@pytest.mark.parametrize("confounding", [0, 1])
def test_injection_by_donor(donors, confounding):
    scx.tl.inject_de_signal(donors, sample_key="donor", confounding=confounding, rng=0)
    sizes = pd.crosstab(donors.obs["donor"], donors.obs["de_group"])
    assert sorted(sizes.to_numpy().tolist()) == [[0, 40]] * 8 + [[40, 0]] * 8
    follows = np.corrcoef(donors.obs["hidden"], donors.obs["de_group"] == "B")[0, 1]
    assert (abs(follows) > 0.6) == bool(confounding)


@pytest.mark.parametrize("confounding", [0.3, -0.8, [0, 0.9]])
def test_groups_follow_the_principal_components(donors, confounding):
    scx.tl.inject_de_signal(donors, confounding=confounding, rng=0)
    totals = donors.X.sum(axis=1).A
    logs = np.log1p(donors.X.toarray() / totals * np.median(totals))
    left, values, _ = np.linalg.svd(logs - logs.mean(axis=0), full_matrices=False)
    factors = donors.obsm["de_factors"]
    assert_same(np.abs(factors), np.abs(left * values)[:, : np.size(confounding)], 1e-6)
    follows = [np.corrcoef(each, donors.obs["de_group"] == "B")[0, 1] for each in factors.T]
    # Cutting a normal at its median leaves sqrt(2 / π) of a correlation.
    assert_same(follows, np.ravel(confounding) * np.sqrt(2 / np.pi), 0.1)
    scx.tl.inject_de_signal(donors, rng=0)
    assert "de_factors" not in donors.obsm


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"confounding": 2}, "from -1 to 1"),
        ({"confounding": [0.8, 0.8]}, "squares"),
        ({"confounding": [0.1] * 20, "sample_key": "donor"}, "the data have 15"),
        ({"sample_key": "donor", "groupby": "donor"}, "cannot go with"),
    ],
)
def test_bad_injections(donors, options, message):
    with pytest.raises(ValueError, match=message):
        scx.tl.inject_de_signal(donors, **options)
    assert "de" not in donors.layers
