"""The test of pairs, as users call it."""

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from helpers import assert_same, places, simulate
from naive_donors import DESIGNS, MODULE, join, sample, study
from scipy import stats

import sc_coexpr as scx

KEY = "diff_coexpr"


def changes(cells, **options):
    options = {"reference": "ctrl", "sample_key": "donor", "depth": "seq_depth"} | options
    scx.tl.differential_coexpression(cells, "arm", **options)
    return scx.get.edges(cells, key=KEY)


@pytest.mark.parametrize(
    ("design", "options"),
    [
        ("unpaired", {"depth": 0.25}),
        ("unpaired", {"n_cells": [15, 60, 300, 900]}),
        ("paired", {"fold": 4}),
        ("paired", {"depth": 0.25}),
        ("partly paired", {"fold": 0.25, "n_cells": [15, 60, 300, 900]}),
    ],
    ids=str,
)
def test_alike_conditions_give_no_edges(design, options):
    cells = study(DESIGNS[design], **{"n_cells": 300} | options)
    assert len(changes(cells)) <= 3
    assert cells.uns[KEY]["params"]["design"] == design
    assert 0.01 < np.mean(scx.get.edges(cells, key=KEY, max_padj=1)["pvalue"] < 0.05) < 0.065


@pytest.mark.parametrize(
    ("donors", "least"), [*((d, 0.7) for d in DESIGNS.values()), ((range(3), range(3, 6)), 0.2)]
)
def test_a_lost_module_is_found(donors, least):
    cells = study(donors, 600, lost=True)
    edges = changes(cells)
    true = (MODULE[places(cells, edges)] == 1).all(axis=0)
    assert true.sum() >= least * 435
    assert true.mean() >= 0.9
    assert edges["corr_reference"][true].mean() == pytest.approx(0.57, abs=0.1)
    assert abs(edges["corr_group"][true].mean()) < 0.03
    assert_same(edges["estimate"], edges["corr_group"] - edges["corr_reference"], 1e-6)
    assert (edges["z"][true] < 0).all()


def test_swapping_the_reference_flips_the_sign(tmp_path):
    cells = study(DESIGNS["partly paired"], 80, lost=True)
    changes(cells)
    changes(cells, reference="stim", key_added="back")
    cells.write_h5ad(tmp_path / "cells.h5ad")
    saved = ad.read_h5ad(tmp_path / "cells.h5ad")
    for value in ("estimate", "z"):
        assert_same(
            scx.get.matrix(saved, value, key="back"), -scx.get.matrix(cells, value, key=KEY)
        )


def test_a_gene_that_is_off_is_plain_to_see():
    cells = study(DESIGNS["paired"], 200)
    counts, stimulated = cells.X.toarray(), cells.obs["arm"] == "stim"
    counts[stimulated, 0] = 0
    cells.X = counts
    assert len(changes(cells)) <= 3
    edge = scx.get.edges(cells, key=KEY, genes="g0", max_padj=1).set_index("gene_2").loc["g5"]
    assert edge[["estimate", "corr_group"]].isna().all()
    assert edge["corr_reference"] > 0.4
    means = [counts[side, gene].mean() for gene in (0, 5) for side in (~stimulated, stimulated)]
    assert_same(edge.filter(like="mean_").astype(float), means, 1e-9)


@pytest.fixture
def small():
    adata = simulate(400, 20)
    adata.obs["seq_depth"], adata.obs["donor"] = adata.obs["depth"], np.arange(400) % 5
    adata.obs["arm"] = np.resize(["ctrl", "stim"], 400)
    return adata


def test_small_samples_and_other_conditions_are_left_out(small):
    expected = small[10:].copy()
    changes(expected)
    small.obs["donor"] = np.r_[[9] * 4, small.obs["donor"][4:]]
    small.obs["arm"] = pd.Categorical(
        [*small.obs["arm"][:4], *["other"] * 5, None, *small.obs["arm"][10:]]
    )
    with pytest.warns(UserWarning, match=r"9 in ctrl \(2\); 9 in stim"):
        changes(small, group="stim")
    assert_same(scx.get.matrix(small, "z", key=KEY), scx.get.matrix(expected, "z", key=KEY), 0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sample_key": "arm"}, "Too little replication.*not replicates"),
        ({"sample_key": "depth"}, "Too little replication"),
        ({"sample_key": "gaps"}, "missing for 1 cells"),
        ({"reference": "control"}, "Available: 'ctrl', 'stim'"),
        ({"group": "ctrl"}, "One level"),
    ],
)
def test_bad_designs(small, options, message):
    small.obs["gaps"] = [np.nan, *small.obs["donor"][1:]]
    with pytest.raises(ValueError, match=message):
        changes(small, **options)
    assert KEY not in small.uns


def test_work_that_cannot_fit_is_refused_with_advice_that_applies(small, monkeypatch):
    monkeypatch.setattr("sc_coexpr._runtime.memory.free_memory", lambda: 1e5)
    with pytest.raises(MemoryError, match=r"with n_top_genes or mask_var\.$"):
        changes(small)
    assert KEY not in small.uns


def test_the_two_correlations_are_those_of_coexpression():
    cells = study(DESIGNS["partly paired"], 60, lost=True)
    changes(cells, depth="row_sums")
    assert cells.uns[KEY]["depth_correction"]["made"]
    for side, arm in (("reference", "ctrl"), ("group", "stim")):
        own = cells[cells.obs["arm"] == arm].copy()
        own.obs["donor"] = own.obs["donor"].astype("category")
        scx.tl.coexpression(own, covariates="donor", depth="row_sums")
        assert_same(scx.get.matrix(cells, f"corr_{side}", key=KEY), scx.get.matrix(own))


def test_an_abundant_programme_in_the_row_sums_changes_no_other_pair():
    cells = study(DESIGNS["paired"], 300, fold=6)
    assert len(changes(cells, depth="row_sums", correct_depth=False)) > 300
    assert len(changes(cells, depth="row_sums")) <= 3


def test_one_cell_with_a_rare_programme_changes_no_pair():
    cells = study(DESIGNS["unpaired"], 60)
    counts, rng = cells.X.toarray(), np.random.default_rng(0)
    counts[:, 100:120] = rng.poisson(cells.obs[["seq_depth"]].to_numpy() / 1e4, (cells.n_obs, 20))
    counts[-1, 100:120] = 60
    cells.X = counts
    assert len(changes(cells, correct_depth=False)) == 0
    assert np.abs(scx.get.matrix(cells, "z", key=KEY).to_numpy()[100:120, 100:120]).max() < 3.5


def test_a_gene_that_is_nearly_off_is_not_tested():
    cells = study(DESIGNS["paired"], 100)
    counts, stimulated = cells.X.toarray(), cells.obs["arm"] == "stim"
    counts[stimulated, 0] = np.random.default_rng(0).binomial(counts[stimulated, 0], 0.003)
    cells.X = counts
    changes(cells)
    assert cells.var.index[cells.var[f"{KEY}_undefined"]].tolist() == ["g0"]
    assert not scx.get.matrix(cells, "z", key=KEY)["g0"].any()
    edges = scx.get.edges(cells, key=KEY, genes="g0", max_padj=None)
    assert edges["corr_group"].isna().all()


def test_padj_is_weighted_by_the_genes_margins():
    cells = study(DESIGNS["paired"], 100, lost=True)
    changes(cells)
    weights, edges = cells.var[f"{KEY}_weight"], scx.get.edges(cells, key=KEY, max_padj=1)
    assert weights[:30].mean() > 2 * weights[-30:].mean()
    w = 0.1 + weights[edges["gene_1"]].to_numpy() * weights[edges["gene_2"]].to_numpy()
    expected = stats.false_discovery_control(np.minimum(edges["pvalue"] / w, 1))
    np.testing.assert_allclose(edges["padj"], expected, rtol=0.005)


def test_cell_types_and_conditions_each_get_their_own_test(tmp_path):
    cells = study([range(4), range(4), range(2, 7)], 60, lost=True, n_genes=60)
    cells.obs["type"] = np.resize(["B", "NK/T"], cells.n_obs)
    options = {"correct_depth": False, "depth": "seq_depth"}
    changes(cells, within="type", **options)
    cells.write_h5ad(tmp_path / "cells.h5ad")
    saved = ad.read_h5ad(tmp_path / "cells.h5ad")
    for cell_type, level in [("B", "stim"), ("NK/T", "other"), ("NK/T", "stim")]:
        alone = cells[cells.obs["type"] == cell_type].copy()
        changes(alone, group=level, key_added="alone", **options)
        for value in ("z", "corr_reference", "corr_group"):
            found = scx.get.matrix(saved, value, key=KEY, group=(cell_type, level))
            assert_same(found, scx.get.matrix(alone, value, key="alone"), 2e-4)


def test_a_correlation_that_rises_with_age_is_found_unless_a_batch_explains_it():
    rng, ages = np.random.default_rng(0), np.linspace(20, 80, 20)
    means, batches = np.geomspace(10, 2, 50), np.arange(20) // 5
    samples = [sample(rng, 200, [0.25 * batch, 0.5], means) for batch in batches]
    cells = join(samples, donor=np.arange(20), arm=ages, batch=batches)
    edges = changes(cells, reference=None)
    assert len(edges) >= 40
    assert (MODULE[places(cells, edges)] == 1).all(axis=0).mean() >= 0.9
    assert (edges[["z", "estimate"]].median() > 0.3).all()
    assert len(changes(cells, reference=None, covariates="batch")) == 0
