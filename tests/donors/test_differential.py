import anndata as ad
import numpy as np
import pandas as pd
import pytest
from helpers import assert_same, margins, places, simulate

import sc_coexpr as scx

KEY = "diff_coexpr"
MODULE = np.resize([1, 2, 0, 0, 0], 150)
DESIGNS = {
    "unpaired": (range(8), range(8, 16)),
    "paired": (range(8), range(8)),
    "partly paired": (range(8), range(4, 12)),
}


def study(donors, n_cells=600, *, lost=False, depth=1.0, shift=0.0):
    """Donors differ in their genes' means and in how strong their two modules are."""
    rng, parts = np.random.default_rng(0), []
    by_condition = np.exp(rng.normal(0, shift, 150))
    for condition, own_donors in enumerate(donors):
        for donor in own_donors:
            own = np.random.default_rng([1, donor])
            mean = np.geomspace(10, 0.7, 150) * np.exp(own.normal(0, 0.2, 150))
            strength = np.r_[0, 0.6 + own.normal(0, 0.1, 2) + rng.normal(0, 0.05, 2)].clip(0, 0.9)
            strength[1] *= not (lost and condition)
            matrix = np.where(np.eye(150), 1, (MODULE[:, None] == MODULE) * strength[MODULE])
            fit = margins(mean * by_condition**condition, 2)
            fit.obs["gamma_depth"] *= depth**condition
            size = n_cells if np.isscalar(n_cells) else rng.choice(n_cells)
            cells = scx.tl.simulate_copula(fit, size, correlation=matrix, rng=rng)
            cells.obs["donor"], cells.obs["arm"] = donor, ["ctrl", "stim"][condition]
            parts.append(cells)
    return ad.concat(parts, index_unique="-")


def changes(cells, **options):
    options = {"reference": "ctrl", "sample_key": "donor", "depth": "seq_depth"} | options
    scx.tl.differential_coexpression(cells, "arm", **options)
    return scx.get.edges(cells, key=KEY)


@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.parametrize(
    "options", [{}, {"depth": 0.3}, {"shift": 0.8}, {"n_cells": [15, 60, 300, 1500]}], ids=str
)
def test_alike_conditions_give_no_edges(design, options):
    cells = study(DESIGNS[design], **options)
    assert len(changes(cells)) <= 3
    assert cells.uns[KEY]["params"]["design"] == design
    assert 0.01 < np.mean(scx.get.edges(cells, key=KEY, max_padj=1)["pvalue"] < 0.05) < 0.065


@pytest.mark.parametrize(
    ("donors", "least"), [*((d, 0.7) for d in DESIGNS.values()), ((range(3), range(3, 6)), 0.2)]
)
def test_a_lost_module_is_found(donors, least):
    cells = study(donors, lost=True)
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
    with pytest.warns(UserWarning, match=r"9 in ctrl \(2 cells\); 9 in stim"):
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
