"""How results are stored, and what the getters make of them."""

from functools import partial
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from helpers import assert_same, simulate, upper
from scipy import sparse, stats

import sc_coexpr as scx

VALUES = ("estimate", "z", "pvalue", "padj")


@pytest.fixture(params=[None, 60], ids=["dense", "sparse"])
def result(request, adata):
    scx.tl.coexpression(adata, n_top_genes=request.param, depth="depth", shrink=False)
    return adata


def test_storage(result):
    for name in ("coexpr", "coexpr_z"):
        assert result.varp[name].dtype == np.float32
        assert sparse.issparse(result.varp[name]) != result.var["coexpr_tested"].all()
    tested = np.flatnonzero(result.var["coexpr_tested"])
    stored = sparse.csr_array(result.varp["coexpr"]).toarray()
    assert_same(scx.get.matrix(result), stored[np.ix_(tested, tested)], 0)
    assert scx.get.matrix(result).columns.equals(result.var_names[tested])
    assert result.uns["coexpr"]["params"]["method"] == "cscore"


def test_copy_and_keys(adata):
    changed = scx.tl.coexpression(adata, copy=True)
    assert (list(adata.uns), list(adata.varp), list(adata.var)) == ([], [], [])
    assert scx.tl.coexpression(changed, "rank", key_added="other") is None
    assert not scx.get.matrix(changed, key="other").equals(scx.get.matrix(changed))


@pytest.mark.parametrize("n_genes", [40, 900])
def test_unweighted_padj_is_exactly_benjamini_hochberg(n_genes):
    adata = simulate(150, n_genes, module=n_genes // 4, bottom=0.5)
    scx.tl.coexpression(adata, flavor="original", depth="depth")
    z, pvalue, padj = (upper(scx.get.matrix(adata, value)) for value in VALUES[1:])
    np.testing.assert_allclose(pvalue, 2 * stats.norm.sf(np.abs(z.astype(float))), rtol=1e-12)
    np.testing.assert_allclose(padj, stats.false_discovery_control(pvalue), rtol=1e-12)
    for level in (0, 1e-6, 0.05, 0.5, 1):
        assert len(scx.get.edges(adata, max_padj=level)) == np.sum(padj <= level)


def test_edges_agree_with_the_matrices(result):
    edges = scx.get.edges(result, max_padj=None)
    assert edges.columns.tolist() == ["gene_1", "gene_2", *VALUES]
    assert edges["z"].abs().is_monotonic_decreasing
    undefined = result.var_names[result.var["coexpr_undefined"]]
    missing = edges["gene_1"].isin(undefined) | edges["gene_2"].isin(undefined)
    assert edges["estimate"].isna().tolist() == missing.tolist()
    pairs = pd.MultiIndex.from_frame(edges[["gene_1", "gene_2"]])
    for value in VALUES:
        assert_same(edges[value].fillna(0), scx.get.matrix(result, value).unstack()[pairs], 0)


def test_edges_of_some_genes(result):
    every, some = scx.get.edges(result), scx.get.edges(result, genes=["g5", "g2"])
    touching = every[every["gene_1"].isin(["g2", "g5"]) | every["gene_2"].isin(["g2", "g5"])]
    assert some["z"].tolist() == touching["z"].tolist()
    assert set(some["gene_1"]) == {"g2", "g5"}
    assert set(scx.get.edges(result, genes="g5")["gene_1"]) == {"g5"}
    assert scx.get.edges(result, genes=[]).shape == (0, 6)


def test_getters_hand_out_copies(result):
    table = scx.get.matrix(result)
    table.iloc[0, 1] = 9
    assert scx.get.matrix(result).iloc[0, 1] != 9


def test_subsetting_and_reordering_genes(result):
    part = result[:100, np.random.default_rng(0).permutation(90)[:50]]
    for each in (part, part.copy(), result[:, 5:]):
        genes = each.var_names[each.var["coexpr_tested"]]
        for value in VALUES:
            expected = scx.get.matrix(result, value).loc[genes, genes]
            pd.testing.assert_frame_equal(scx.get.matrix(each, value), expected)


@pytest.mark.filterwarnings("ignore:.*(zarr|Zarr|shard)")
@pytest.mark.parametrize("kind", ["h5ad", "zarr"])
def test_saving(result, kind, tmp_path):
    scx.tl.coexpression(result, "rank", mask_var=result.var_names[:9], key_added="few")
    getattr(result, f"write_{kind}")(tmp_path / f"saved.{kind}")
    saved = getattr(ad, f"read_{kind}")(tmp_path / f"saved.{kind}")
    for key in ("coexpr", "few"):
        pd.testing.assert_frame_equal(scx.get.edges(saved, key=key), scx.get.edges(result, key=key))
        assert saved.uns[key]["params"] == result.uns[key]["params"]


@pytest.mark.parametrize("key", ["coexpr", "grouped", "targeted", "diff_coexpr"])
def test_format_1_still_opens(key):
    saved = ad.read_h5ad(Path(__file__).parents[1] / "saved" / "format_1.h5ad")
    expected = pd.read_csv(Path(__file__).parents[1] / "saved" / "format_1.csv").query(
        "key == @key"
    )
    found = scx.get.edges(saved, key=key, group="a/b" if key == "grouped" else None, max_padj=1)
    expected = expected.drop(columns="key").dropna(axis=1, how="all").reset_index(drop=True)
    pd.testing.assert_frame_equal(found, expected, check_dtype=False, check_like=True)


def test_format_2_still_opens():
    folder, names = Path(__file__).parents[1] / "saved", ["gene_1", "gene_2", "target"]
    saved = ad.read_h5ad(folder / "format_2.h5ad")
    read = partial(pd.read_csv, dtype=dict.fromkeys(names, str))

    def assert_equal(found, expected):
        expected = expected.dropna(axis=1, how="all").reset_index(drop=True)
        labels = dict.fromkeys(expected.select_dtypes(exclude="number"), object)
        pd.testing.assert_frame_equal(
            found.astype(labels), expected.astype(labels), check_dtype=False, check_like=True
        )

    for key, edges in read(folder / "format_2.csv").groupby("key"):
        found = scx.get.edges(saved, key=key, max_padj=0.1 if key == "grouped" else 1)
        assert_equal(found, edges.drop(columns="key"))
    assert_equal(scx.get.modules(saved), read(folder / "format_2_modules.csv"))
    matrix = pd.read_csv(folder / "format_2_matrix.csv", index_col=0)
    np.testing.assert_allclose(scx.get.matrix(saved, key="grouped", group="c"), matrix, atol=1e-6)


def test_getter_errors(adata):
    with pytest.raises(KeyError, match=r"Run scx.tl.coexpression"):
        scx.get.edges(adata)
    scx.tl.coexpression(adata, n_top_genes=10)
    with pytest.raises(KeyError, match="Available: 'coexpr'"):
        scx.get.matrix(adata, key="other")
    with pytest.raises(ValueError, match="Available: 'estimate'"):
        scx.get.matrix(adata, "p")
    with pytest.raises(ValueError, match=r"Not tested.*'g80'.*mask_var or raise n_top_genes"):
        scx.get.edges(adata, genes="g80")
    with pytest.raises(ValueError, match="Nearest: 'g1'"):
        scx.get.edges(adata, genes="G1")
    with pytest.raises(ValueError, match="max_padj"):
        scx.get.edges(adata, max_padj=5)
    del adata.varp["coexpr_z"]
    with pytest.raises(ValueError, match="has lost varp"):
        scx.get.matrix(adata)
    adata.uns["coexpr"]["format_version"] = 99
    with pytest.raises(ValueError, match="newer"):
        scx.get.matrix(adata)


@pytest.mark.parametrize(
    ("slot", "key", "call"),
    [
        ("uns", "de", scx.tl.inject_de_signal),
        ("obs", "de_group", scx.tl.inject_de_signal),
        ("layers", "de", scx.tl.inject_de_signal),
        ("uns", "thinned", lambda adata: scx.pp.thin_counts(adata, 0.5)),
        ("uns", "module", scx.tl.gene_modules),
        ("var", "module", scx.tl.gene_modules),
        ("uns", "mine", lambda adata: scx.tl.coexpression(adata, key_added="mine")),
        ("varp", "mine", lambda adata: scx.tl.coexpression(adata, key_added="mine")),
    ],
)
def test_only_earlier_results_are_overwritten(adata, slot, key, call, tmp_path):
    scx.tl.coexpression(adata)
    theirs = {
        "uns": {"params": {}, "names": [], "pvals": []},
        "layers": adata.X,
        "var": 1,
        "obs": 1,
    }
    getattr(adata, slot)[key] = theirs.get(slot, np.eye(adata.n_vars))
    with pytest.raises(ValueError, match=rf"would overwrite adata\.{slot}\['{key}'\]"):
        call(adata)
    del getattr(adata, slot)[key]
    call(adata)
    adata.write_h5ad(tmp_path / "saved.h5ad")
    assert call(ad.read_h5ad(tmp_path / "saved.h5ad")) is None
