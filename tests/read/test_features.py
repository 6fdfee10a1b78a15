"""Objects with antibodies, with counts in .raw, and with ids for names."""

import anndata as ad
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from helpers import assert_same, network, simulate

import sc_coexpr as scx
from sc_coexpr._anndata.names import for_command


def with_antibodies(rna, column="feature_types"):
    rng = np.random.default_rng(1)
    counts = rng.poisson(rng.lognormal(4, 1, (rna.n_obs, 1)) * np.ones(4))
    antibodies = ad.AnnData(counts, obs=rna.obs[[]], var=pd.DataFrame(index=list("ABCD")))
    both = ad.concat([rna, antibodies], axis=1, merge="first")
    both.var[column] = ["Gene Expression"] * rna.n_vars + ["Antibody Capture"] * 4
    return both


def depth_used(adata, **options):
    return scx.pp.fit_gamma_params(adata, copy=True, **options).obs["gamma_depth"]


@pytest.mark.parametrize("column", ["feature_types", "feature_type"])
@pytest.mark.parametrize("depth", [None, "row_sums"])
def test_antibodies_are_neither_depth_nor_genes(adata, method, column, depth):
    both = with_antibodies(adata, column)
    both.obs["total_counts"], both.var["flag"] = np.ravel(both.X.sum(axis=1)), True
    found = network(both, method, depth=depth, mask_var="flag")
    assert_same(found, network(adata, method, depth=depth), 0)


def test_biotypes_exclude_nothing(adata):
    expected = network(adata)
    adata.var["feature_type"] = np.resize(["protein_coding", "lncRNA"], 90)
    assert_same(network(adata), expected, 0)


def test_antibodies_are_tested_if_named(adata):
    both, sums = with_antibodies(adata), np.ravel(adata.X.sum(axis=1))
    scx.tl.coexpression(both, targets="A")
    assert scx.get.matrix(both).columns.tolist() == [*adata.var_names, "A"]
    for mask in (["A", "B", "C", "D"], both.var["feature_types"] == "Antibody Capture"):
        assert_same(
            network(both, mask_var=mask, correct_depth=False), network(both[:, 90:], depth=sums), 0
        )


def test_antibodies_are_not_fitted_drawn_or_given_effects(adata):
    both = with_antibodies(adata)
    scx.pp.fit_gamma_params(both)
    assert scx.tl.simulate_copula(both, correlation=None).var_names.equals(adata.var_names)
    assert scx.tl.null_dataset(both, 5, n_genes=90, min_detected=0).var_names.equals(
        adata.var_names
    )
    scx.tl.inject_de_signal(both, null_fraction=0)
    assert (both.var["de_effect"] != 0).tolist() == [True] * 90 + [False] * 4
    assert_same(depth_used(both, layer="de"), np.ravel(both.layers["de"][:, :90].sum(axis=1)), 0)


@pytest.mark.parametrize("includes", [True, False])
def test_a_stored_total_counts_genes_only(adata, includes):
    both, sums = with_antibodies(adata), np.ravel(adata.X.sum(axis=1))
    both.obs["total_counts"] = np.ravel(both.X.sum(axis=1)) if includes else sums
    assert_same(depth_used(both[:, 10:]), sums, 0)
    both.raw = both
    assert_same(depth_used(both[:, 10:90]), sums, 0)
    if includes:
        with pytest.warns(UserWarning, match="not genes"):
            depth_used(both, depth="total_counts")


def in_raw(adata):
    result = adata.copy()
    result.raw, result.X = adata, adata.X.log1p()
    return result


@pytest.mark.filterwarnings("ignore:Found no module")
@pytest.mark.parametrize("genes", [slice(None), slice(None, None, -1), slice(50, 90)], ids=str)
def test_counts_in_raw(adata, genes):
    part, plain = in_raw(adata)[:, genes].copy(), adata[:, genes].copy()
    sums = np.ravel(adata.X.sum(axis=1))
    for each, options in ((part, {"use_raw": True}), (plain, {"depth": sums})):
        scx.tl.coexpression(each, **options)
        scx.tl.gene_modules(each)
        scx.pp.fit_gamma_params(each, **options)
        scx.pp.thin_counts(each, 0.5, rng=0, **options)
        scx.tl.inject_de_signal(each, rng=0, **options)
    pd.testing.assert_frame_equal(part.var, plain.var)
    pd.testing.assert_frame_equal(part.obs, plain.obs)
    assert_same(part.obsm["X_module"], plain.obsm["X_module"], 0)
    nulls = [scx.tl.null_dataset(a, 9, n_genes=9, use_raw=a is part, rng=0) for a in (part, plain)]
    assert (nulls[0].X != nulls[1].X).nnz == 0


def test_raw_is_matched_by_name_or_by_a_column(adata):
    renamed = in_raw(adata)[:, ::-1].copy()
    renamed.var_names = "new_" + renamed.var_names
    with pytest.raises(ValueError, match="cannot be matched"):
        scx.tl.coexpression(renamed, use_raw=True)
    renamed.var["id"] = adata.var_names[::-1]
    assert_same(network(renamed, use_raw=True), network(adata[:, ::-1]), 0)
    with pytest.raises(ValueError, match="not both"):
        scx.tl.coexpression(renamed, use_raw=True, layer="counts")
    with pytest.raises(ValueError, match=r"no \.raw"):
        scx.tl.coexpression(adata, use_raw=True)


def test_raw_on_disk(adata, tmp_path):
    part = in_raw(adata)[:, :40].copy()
    part.write_h5ad(tmp_path / "a.h5ad")
    backed = ad.read_h5ad(tmp_path / "a.h5ad", backed="r")
    scx.tl.coexpression(backed, use_raw=True)
    backed.file.close()
    assert_same(scx.get.matrix(backed), network(part, use_raw=True, shrink=None)[0])


@pytest.fixture
def named(adata):
    adata.var["name"] = pd.Categorical(["TWIN", "TWIN", None, *(f"S{k}" for k in range(3, 90))])
    return adata


def test_symbols_name_list_and_label_genes(named):
    symbols, labels = {"gene_symbols": "name"}, ["TWIN (g0)", "TWIN (g1)", "g2", "S3"]
    scx.tl.coexpression(named, depth="depth")
    scx.tl.gene_modules(named)
    assert scx.get.matrix(named, **symbols).index[:4].tolist() == labels
    assert set(labels) < set(scx.get.modules(named, **symbols)["target"])
    for gene, own in (("S3", "g3"), ("g3", "g3"), ("TWIN (g1)", "g1")):
        found = scx.get.edges(named, genes=gene, **symbols)
        assert found["z"].equals(scx.get.edges(named, genes=own)["z"])
    drawn = scx.pl.heatmap(named, genes=labels, **symbols).get_yticklabels()
    assert {text.get_text() for text in drawn} == set(labels)
    assert scx.pl.network(named, "g3", **symbols).get_title() == "Neighbours of S3"
    plt.close("all")
    with pytest.raises(ValueError, match=r"Name one: 'TWIN \(g0\)', 'TWIN \(g1\)'"):
        scx.get.edges(named, genes="TWIN", **symbols)


def test_symbols_choose_genes(named):
    symbols, wanted = {"gene_symbols": "name"}, ["S3", "S4"]
    scx.tl.coexpression(named, targets=wanted, mask_var=named.var["name"].notna(), **symbols)
    assert scx.get.matrix(named).index.tolist() == ["g3", "g4"]
    scx.tl.inject_de_signal(named, effects={"S3": 1}, **symbols)
    assert named.var["de_effect"].idxmax() == "g3"
    scx.pp.fit_gamma_params(named, mask_var=wanted, **symbols)
    asked = pd.DataFrame([[1, 0.5], [0.5, 1]], wanted, wanted)
    cells = scx.tl.simulate_copula(named, correlation=asked, **symbols)
    assert cells.var["name"].to_dict() == {"g3": "S3", "g4": "S4"}
    assert_same(cells.varp["true_copula"], asked)


def failure(adata, **options):
    with pytest.raises(ValueError, match=r"\w") as caught:
        scx.tl.coexpression(adata, **options)
    return str(caught.value), for_command(caught.value)


def test_the_command_gets_its_own_advice(named):
    for (python, command), own, other in [
        (failure(in_raw(named)), "use_raw=True", "--raw"),
        (failure(named, targets="S3"), "gene_symbols='name'", "--gene-symbols name"),
        (failure(named, method="rank", se=True), "out se", "--se"),
    ]:
        assert (own in python, other in python) == (True, False)
        assert (own in command, other in command) == (False, True)


def test_advice_fits_the_values():
    adata, rng = simulate(200, 400), np.random.default_rng(0)
    counts = adata.X.toarray()
    shares = counts / counts.sum(axis=1, keepdims=True)
    ambient = counts * rng.uniform(0.8, 1, counts.shape)
    for values, advice in [
        (ambient, "--round"),
        (np.minimum(ambient, 9), "--round"),
        (counts + 0.5 * (rng.random(counts.shape) < 0.05), "--round"),
        (1e4 * shares, "before normalising"),
        (np.log1p(1e4 * shares), "before normalising"),
        (counts / rng.uniform(0.5, 2, (200, 1)), "before normalising"),
    ]:
        adata.X = values
        assert advice in failure(adata)[1]
    adata.X = np.where(np.arange(400) < 3, np.nan, counts)
    assert "fill_value=0" in failure(adata)[0]


def test_barcodes_as_genes_are_refused(adata):
    letters = np.random.default_rng(0).choice(list("ACGT"), (300, 16))
    adata.obs_names = [f"s1_{''.join(row)}-1" for row in letters]
    scx.tl.coexpression(adata, copy=True)
    assert "transposed" in failure(adata.T)[0]
