import anndata as ad
import numpy as np
import pytest
from helpers import assert_same, margins
from matplotlib import pyplot as plt
from sklearn.metrics import adjusted_rand_score

import sc_coexpr as scx
from sc_coexpr.stats.modules import find


def planted(sizes, n_cells=1000, within=0.6, between=0.0, n_genes=300):
    rng = np.random.default_rng(0)
    truth = rng.permutation(np.repeat(np.arange(len(sizes) + 1), [n_genes - sum(sizes), *sizes]))
    matrix = np.where(truth[:, None] == truth, within, between) * np.outer(truth > 0, truth > 0)
    np.fill_diagonal(matrix, 1)
    fit = margins(np.geomspace(10, 0.3, n_genes), rng.uniform(1, 4, n_genes))
    return scx.tl.simulate_copula(fit, n_cells, correlation=matrix, latent=True, rng=rng), truth


@pytest.fixture
def found():
    cells, truth = planted([40, 25, 10])
    scx.tl.coexpression(cells)
    scx.tl.gene_modules(cells)
    yield cells, truth
    plt.close("all")


@pytest.mark.parametrize(
    "options",
    [
        {"sizes": [40, 25, 10]},
        {"sizes": [60]},
        {"sizes": [150, 8, 8]},
        {"sizes": [15] * 20},
        {"sizes": [40, 40, 40], "between": 0.2},
        {"sizes": [40, 25], "n_cells": 20_000},
    ],
    ids=str,
)
def test_planted_modules_are_recovered(method, options):
    cells, truth = planted(**options)
    scx.tl.coexpression(cells, method)
    scx.tl.gene_modules(cells)
    assert len(cells.var["module"].cat.categories) == len(options["sizes"])
    assert adjusted_rand_score(truth, cells.var["module"].cat.codes) >= 0.9


def test_independent_genes_give_no_module(method, tmp_path):
    cells, _ = planted([])
    scx.tl.coexpression(cells, method)
    with pytest.warns(UserWarning, match="Found no module: .* Try more cells"):
        scx.tl.gene_modules(cells)
    cells.write_h5ad(tmp_path / "none.h5ad")
    saved = ad.read_h5ad(tmp_path / "none.h5ad")
    assert saved.var["module"].isna().all()
    assert saved.obsm["X_module"].shape == (1000, 0)
    assert scx.get.modules(saved).shape == (0, 3)
    assert scx.get.module_summary(saved).empty
    assert scx.get.module_overlap(saved, {"set": ["g1", "g2"]}).empty
    with pytest.raises(ValueError, match="no module to draw"):
        scx.pl.module_hubs(saved)


def test_genes_with_no_edge_may_follow_but_never_lead():
    cells, truth = planted([100], n_cells=200, within=0.4)
    scx.tl.coexpression(cells)
    scx.tl.gene_modules(cells)
    members = scx.get.genes(cells).assign(truth=truth).dropna().sort_values("strength")
    followers, linked = members.query("degree == 0"), members.query("degree >= 3")
    assert followers["strength"].max() < linked["strength"].min()
    assert len(followers) >= 5
    assert followers["truth"].mean() >= 0.8


def test_modules_that_miss_the_first_round_are_found(found, monkeypatch):
    cells, _ = found
    monkeypatch.setattr(find, "_GENES_A_ROUND", 12)
    scx.tl.gene_modules(cells, key_added="rounds")
    assert cells.var["rounds"].equals(cells.var["module"])


@pytest.mark.parametrize("options", [{"shrink": False}, {"flavor": "original"}], ids=str)
def test_plain_estimates_give_the_same_modules(found, options):
    cells, truth = found
    scx.tl.coexpression(cells, **options)
    scx.tl.gene_modules(cells)
    assert adjusted_rand_score(truth, cells.var["module"].cat.codes) >= 0.9


def test_labels_strengths_and_scores(found):
    cells, truth = found
    table = scx.get.modules(cells)
    assert table["source"].value_counts().to_dict() == {"M1": 40, "M2": 25, "M3": 10}
    assert table.groupby("source")["weight"].is_monotonic_decreasing.all()
    assert table["weight"].between(0.4, 0.9).all()
    assert cells.var["module_strength"].isna().tolist() == (truth == 0).tolist()
    for k, score in enumerate(cells.obsm["X_module"].T):
        level = np.log(cells.obsm["latent_expression"][:, truth == k + 1]).mean(axis=1)
        assert np.corrcoef(score, level)[0, 1] > 0.75
        assert abs(np.corrcoef(score, cells.obs["seq_depth"])[0, 1]) < 0.25


def test_modules_of_a_group_use_the_networks_layer(found):
    cells, _ = found
    expected = cells.var["module"].cat.codes.to_numpy()
    cells.layers["counts"], cells.X = cells.X, cells.X.log1p()
    cells.obs["part"] = np.arange(1000) < 900
    scx.tl.coexpression(cells, layer="counts", groupby="part", key_added="parts")
    scx.tl.gene_modules(cells, key="parts", group=True, key_added="own")
    assert_same(cells.var["own"].cat.codes, expected, 0)
    with pytest.raises(ValueError, match=r"Run scx\.tl\.gene_modules"):
        scx.get.modules(cells, key="other")


def test_the_heatmap_has_a_bar_for_each_module(found):
    cells, _ = found
    ax = scx.pl.heatmap(cells, n_genes=24)
    drawn = cells.var.loc[[label.get_text() for label in ax.get_yticklabels()], "module"]
    assert drawn.tolist() == ["M1"] * 8 + ["M2"] * 8 + ["M3"] * 8
    assert [text.get_text() for text in ax.child_axes[0].texts] == ["M1", "M2", "M3"]
    scx.tl.coexpression(cells, key_added="other")
    assert not scx.pl.heatmap(cells, key="other").child_axes


def test_groups_side_by_side_share_one_order(found):
    cells, _ = found
    cells.obs["arm"], cells.obs["donor"] = np.arange(1000) % 2, np.arange(1000) % 5
    scx.tl.coexpression(cells, groupby="arm", n_top_genes=100)
    scx.tl.differential_coexpression(cells, "arm", reference=0, sample_key="donor")
    axes = scx.pl.compare_groups(cells, [1, 0], n_genes=20)
    axes += scx.pl.compare_groups(cells, key="diff_coexpr", n_genes=20)
    matrices = [scx.get.matrix(cells, group=g) for g in (1, 0)]
    matrices += [
        scx.get.matrix(cells, f"corr_{s}", key="diff_coexpr") for s in ("reference", "group")
    ]
    orders = [[label.get_text() for label in ax.get_yticklabels()] for ax in axes]
    assert orders[0::2] == orders[1::2]
    for ax, matrix, genes in zip(axes, matrices, orders, strict=True):
        assert_same(ax.images[0].get_array(), matrix.loc[genes, genes], 0)


def test_the_graph_shows_hubs_or_neighbours(found):
    cells, truth = found
    gene = cells.var_names[truth == 3][0]
    named = {text.get_text() for text in scx.pl.network(cells, gene, n_genes=10).texts}
    assert named == set(cells.var_names[truth == 3])
    hubs = set(scx.get.modules(cells).groupby("source").head(3)["target"])
    assert {text.get_text() for text in scx.pl.network(cells, n_genes=9).texts} == hubs
    scx.tl.coexpression(cells, key_added="bare")
    assert {text.get_text() for text in scx.pl.network(cells, key="bare", n_genes=9).texts} == hubs
    scx.tl.coexpression(cells, targets=gene)
    assert len(scx.pl.network(cells, gene, n_genes=10).collections[0].get_segments()) == 9
    with pytest.raises(ValueError, match="no edge"):
        scx.pl.network(cells, max_padj=0)


def test_plots_do_not_show_the_modules_of_an_earlier_network(pbmc):
    def has_bars(adata):
        return bool(scx.pl.heatmap(adata).child_axes)

    scx.tl.coexpression(pbmc, n_top_genes=200)
    scx.tl.gene_modules(pbmc)
    some = pbmc[pbmc.obs["cell_type"] == "Dendritic"].copy()
    assert has_bars(some)
    scx.tl.coexpression(some, n_top_genes=200)
    assert not has_bars(some)
    scx.tl.coexpression(pbmc, n_top_genes=200, shrink=True)  # the same tests
    assert has_bars(pbmc)
    del pbmc.uns["module"]["params"]["network"]  # as 0.1 saved them
    assert has_bars(pbmc)
    plt.close("all")
