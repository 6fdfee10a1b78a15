import io

import numpy as np
import pytest
from helpers import assert_same, simulate
from matplotlib import pyplot as plt

import sc_coexpr as scx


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
    adata = scx.tl.coexpression(simulate(100, 400), copy=True)
    ax = scx.pl.heatmap(adata, n_genes=None)
    assert labels(ax) == []
    assert ax.images[0].get_array().mask.all(axis=0).sum() == adata.var["coexpr_undefined"].sum()


def test_gene_names_are_not_read_as_mathematics(adata):
    adata.var_names = [r"$\nonsense$", *adata.var_names[1:]]
    scx.tl.coexpression(adata, n_top_genes=5)
    ax = scx.pl.heatmap(adata)
    ax.figure.savefig(io.BytesIO())
    assert r"$\nonsense$" in labels(ax)
