"""Groups and targets."""

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from helpers import assert_same, simulate
from scipy import stats

import sc_coexpr as scx


@pytest.fixture
def typed(adata):
    kinds = ["NK/T", "B", "unused", None]
    adata.obs["type"] = pd.Categorical(np.resize(["NK/T", "B", "B", None], 300), kinds[:3])
    adata.obs["day"] = np.resize([1, 2, np.nan, 1, 2], 300)
    return adata


def test_a_group_is_the_call_on_its_cells(typed, method):
    options = {"depth": "depth", "n_top_genes": 40, "shrink": True, "store": "all"}
    scx.tl.coexpression(typed, method, groupby="type", **options)
    for group in ("NK/T", "B"):
        alone = scx.tl.coexpression(typed[typed.obs["type"] == group], method, copy=True, **options)
        pd.testing.assert_frame_equal(scx.get.edges(typed, group=group), scx.get.edges(alone))
        pd.testing.assert_frame_equal(scx.get.matrix(typed, group=group), scx.get.matrix(alone))


@pytest.mark.filterwarnings("ignore:.*(zarr|Zarr|shard)")
@pytest.mark.parametrize("kind", ["h5ad", "zarr"])
def test_labels_survive_saving_and_subsetting(typed, kind, tmp_path):
    scx.tl.coexpression(
        typed, groupby=["type", "day"], covariates="day", n_top_genes=20, store="all"
    )
    scx.tl.coexpression(typed, groupby="day", key_added="days", store="all")
    getattr(typed, f"write_{kind}")(tmp_path / f"saved.{kind}")
    saved = getattr(ad, f"read_{kind}")(tmp_path / f"saved.{kind}")[:, ::-2]
    for key, groups in (("coexpr", [("NK/T", 1), ["B", "2"]]), ("days", [1, 2.0, "2"])):
        for group in groups:
            found = scx.get.matrix(saved, "padj", key=key, group=group)
            whole = scx.get.matrix(typed, "padj", key=key, group=group)
            assert len(found) > 5
            assert_same(found, whole.loc[found.index, found.index], 0)


def test_genes_too_rare_in_a_group_are_left_out(typed, method):
    counts = typed.X.toarray()
    counts[typed.obs["type"] == "B", :2] = 0
    counts[[1, 2], 1] = 9
    typed.X = counts
    scx.tl.coexpression(typed, method, groupby="type")
    assert scx.get.matrix(typed, group="B").index[0] == "g2"
    assert scx.get.matrix(typed, group="NK/T").index[0] == "g0"
    with pytest.raises(ValueError, match="Not tested in network 'coexpr' of B: 'g1'"):
        scx.get.edges(typed, group="B", genes="g1")


def test_small_groups_are_skipped_in_one_warning(typed, method):
    typed.obs["part"] = ["tiny"] * 3 + ["small"] * 9 + ["large"] * 288
    with pytest.warns(UserWarning, match="'small'.*'tiny'") as caught:
        scx.tl.coexpression(typed, method, groupby="part")
    assert len(caught) == 1
    with pytest.raises(ValueError, match=r"Unknown group 'tiny'. Available: 'large'"):
        scx.get.edges(typed, group="tiny")
    with pytest.raises(ValueError, match="No group can be tested"):
        scx.tl.coexpression(typed[:12], method, groupby="part")


def test_a_new_call_replaces_all_of_the_old_one(typed):
    scx.tl.coexpression(typed, groupby="type", se=True)
    with pytest.raises(ValueError, match="Pass group, one of: 'NK/T', 'B'"):
        scx.get.matrix(typed)
    scx.tl.coexpression(typed)
    assert (set(typed.varp), set(typed.varm)) == ({"coexpr", "coexpr_z"}, {"coexpr_factors"})
    with pytest.raises(ValueError, match="has no groups"):
        scx.get.edges(typed, group="B")
    scx.tl.coexpression(typed, groupby="type")
    assert "coexpr" not in typed.varp
    assert typed.var.columns.tolist() == ["coexpr_tested"]


@pytest.mark.parametrize("n_targets", [1, 70])
@pytest.mark.parametrize(
    "options",
    [
        {"se": True},
        {"flavor": "original"},
        {"covariates": "batch"},
        {"method": "rank", "covariates": "batch"},
        {"method": "rank", "flavor": "original"},
    ],
    ids=str,
)
def test_targets_are_rows_of_the_whole_network(n_targets, options):
    adata = simulate(300, 400, module=100)
    adata.obs["batch"] = np.arange(300) % 2 == 0
    targets = adata.var_names[::-5][:n_targets]
    options = options | {"shrink": False}
    whole = scx.tl.coexpression(adata, depth="depth", copy=True, **options)
    scx.tl.coexpression(adata, depth="depth", targets=targets, n_top_genes=10, **options)
    for value in ["estimate", "z", *["se"] * ("se" in options)]:
        found, expected = (
            scx.get.matrix(adata, value),
            scx.get.matrix(whole, value).loc[targets[::-1]],
        )
        pd.testing.assert_frame_equal(found, expected, atol=3e-4, rtol=1e-4)
    assert adata.varp["coexpr"].nnz == n_targets * 400
    edges = scx.get.edges(adata, max_padj=1)
    assert len(edges) == n_targets * 399 - n_targets * (n_targets - 1) // 2
    assert set(edges["gene_1"]) == set(targets)
    if "flavor" in options:
        assert_same(edges["padj"], stats.false_discovery_control(edges["pvalue"]), 1e-12)


def test_reading_targets(typed):
    scx.tl.coexpression(typed, targets=["g3", "g1"], groupby="type", mask_var=typed.var_names[2:30])
    part = typed[:, ::-1]
    assert scx.get.matrix(part, group="B").shape == (2, 29)
    pairs = scx.get.edges(part, group="B", genes="g7", max_padj=1)[["gene_1", "gene_2"]]
    assert sorted(map(tuple, pairs.to_numpy())) == [("g1", "g7"), ("g3", "g7")]
    assert len(scx.get.edges(part, group="B", genes="g1", max_padj=1)) == 28
    with pytest.raises(ValueError, match="has targets"):
        scx.pl.heatmap(typed, group="B")


def test_bad_targets(adata):
    adata.X = adata.X.toarray() * (np.arange(90) > 0)
    with pytest.raises(ValueError, match="No target is detected: 'g0'"):
        scx.tl.coexpression(adata, targets="g0")
    with pytest.warns(UserWarning, match="never detected: g0"):
        scx.tl.coexpression(adata, targets=["g0", "g1"])
    with pytest.raises(ValueError, match="Nearest: 'g1'"):
        scx.tl.coexpression(adata, targets="G1")
