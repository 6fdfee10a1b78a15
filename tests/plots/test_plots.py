import io
from itertools import pairwise

import numpy as np
import pytest
from helpers import assert_same, simulate
from matplotlib import pyplot as plt

import sc_coexpr as scx
from sc_coexpr.pl._figure import plain_log_ticks


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


def labels(ax):
    return [label.get_text() for label in ax.get_yticklabels()]


def test_heatmap_clusters_and_labels_the_estimates(adata, method):
    adata = adata[:, np.random.default_rng(0).permutation(30)].copy()
    scx.tl.coexpression(adata, method, depth="depth")
    ax = scx.pl.heatmap(adata)
    genes = labels(ax)
    assert_same(ax.images[0].get_array(), scx.get.matrix(adata).loc[genes, genes], 0)
    assert np.ptp([genes.index(f"g{j}") for j in range(10)]) == 9


def test_heatmap_chooses_genes(adata):
    scx.tl.coexpression(adata, depth="depth")
    assert set(labels(scx.pl.heatmap(adata, n_genes=10))) == {f"g{j}" for j in range(10)}
    _, ax = plt.subplots()
    assert scx.pl.heatmap(adata, genes=["g1", "g50"], ax=ax, show=False) is ax
    assert sorted(labels(ax)) == ["g1", "g50"]
    with pytest.raises(ValueError, match="at least 2"):
        scx.pl.heatmap(adata, genes=["g1"])


def test_heatmap_drops_names_that_would_be_illegible():
    adata = scx.tl.coexpression(simulate(100, 400), shrink=False, copy=True)
    ax = scx.pl.heatmap(adata, n_genes=None)
    assert labels(ax) == []
    assert ax.images[0].get_array().mask.all(axis=0).sum() == adata.var["coexpr_undefined"].sum()


def test_a_list_may_hold_genes_that_were_not_tested(adata):
    adata.obs["arm"] = np.arange(adata.n_obs) % 2
    scx.tl.coexpression(adata, n_top_genes=20, groupby="arm")
    listed = ["g1", "g2", "g89"]
    ax = scx.pl.heatmap(adata, group=0, genes=listed)
    assert (sorted(labels(ax)), "1 more were listed" in ax.get_title()) == (listed[:2], True)
    assert sorted(labels(scx.pl.compare_groups(adata, genes=listed)[1])) == listed[:2]
    with pytest.warns(UserWarning, match="the data lack: 'typo'"):
        ax = scx.pl.network(adata, ["g1", "g89", "typo"], group=0)
    assert ax.get_title() == "Neighbours of g1 in 0"
    with pytest.raises(ValueError, match="Not tested"):
        scx.pl.heatmap(adata, group=0, genes=["g88", "g89"])


def test_many_modules_are_all_labelled_legibly(adata):
    scx.tl.coexpression(adata)
    scx.tl.gene_modules(adata)
    adata.var["module"] = ["M00"] * 60 + [f"M{k:02}" for k in range(1, 31)]
    adata.var["module_strength"], adata.uns["module"]["n_genes"] = 0.5, 90
    ax = scx.pl.heatmap(adata, n_genes=None, ax=plt.subplots(layout="constrained")[1])
    ax.figure.draw_without_rendering()
    boxes = [text.get_window_extent() for text in ax.child_axes[0].texts]
    assert len(boxes) == 31
    assert not any(one.overlaps(other) for one, other in pairwise(boxes))


def test_differential_plots_show_what_is_significant():
    adata = simulate(1600, 30, module=6, bottom=2)
    adata.obs["arm"], adata.obs["donor"] = np.arange(1600) % 2, np.arange(1600) // 2 % 8
    design = {"reference": 0, "sample_key": "donor", "depth": "depth", "key_added": "change"}
    scx.tl.differential_coexpression(adata, "arm", **design)
    ax = scx.pl.heatmap(adata, key="change")
    assert ax.get_xlabel().startswith("No significant change")
    padj = scx.get.matrix(adata, "padj", key="change").loc[labels(ax), labels(ax)].to_numpy()
    assert np.all(np.abs(ax.images[0].get_array().filled(0)) <= 2 * (1 - padj))
    legend = scx.pl.network(adata, key="change", max_padj=1).get_legend()
    assert "not significant" in [text.get_text() for text in legend.get_texts()]

    counts = adata.X.toarray()
    counts[1::2] = simulate(1600, 30, bottom=2).X[1::2].toarray()
    adata.X = counts
    scx.tl.differential_coexpression(adata, "arm", **design)
    edges = scx.get.edges(adata, key="change")
    assert len(edges) >= 10
    for ax in [scx.pl.heatmap(adata, key="change"), *scx.pl.compare_groups(adata, key="change")]:
        dots = np.array(labels(ax))[ax.collections[0].get_offsets().astype(int)]
        assert set(map(frozenset, dots)) == set(map(frozenset, edges[["gene_1", "gene_2"]].values))


def test_gene_names_are_not_read_as_mathematics(adata):
    adata.var_names = [r"$\nonsense$", *adata.var_names[1:]]
    scx.tl.coexpression(adata, n_top_genes=5)
    ax = scx.pl.heatmap(adata)
    ax.figure.savefig(io.BytesIO())
    assert r"$\nonsense$" in labels(ax)


def test_a_network_around_several_genes_has_a_legend(pbmc):
    scx.tl.coexpression(pbmc)
    scx.tl.gene_modules(pbmc)
    ax = scx.pl.network(pbmc, ["CD79A", "NKG7"], n_genes=12)
    bold = {text.get_text() for text in ax.texts if text.get_fontweight() == "bold"}
    assert (bold, len(ax.texts)) == ({"CD79A", "NKG7"}, 12)
    legend = {text.get_text() for text in ax.get_legend().get_texts()}
    assert {"positive", *pbmc.var["module"][["CD79A", "NKG7"]]} <= legend


def test_all_groups_are_compared_by_default_and_alike(adata):
    adata.obs["arm"] = np.arange(adata.n_obs) % 3
    scx.tl.coexpression(adata, groupby="arm")
    axes = scx.pl.compare_groups(adata)
    assert [ax.get_title() for ax in axes] == ["0", "1", "2"]
    assert np.ptp([ax.get_yticklabels()[0].get_fontsize() for ax in axes]) < 1e-9


@pytest.mark.parametrize("limits", [(2e-4, 300), (180, 3100), (2e6, 6e7), (0.1, 1e10), (900, 2100)])
def test_a_log_axis_has_a_few_short_labels(limits):
    ax = plt.subplots()[1]
    ax.set(xscale="log", xlim=limits)
    plain_log_ticks(ax.xaxis)
    shown = [label.get_text() for label in ax.get_xticklabels()]
    assert 2 <= len(shown) <= 4
    assert max(map(len, shown)) <= 5
