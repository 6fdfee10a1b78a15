"""What each kind of input gets, for both methods."""

import logging

import anndata as ad
import naive
import numpy as np
import pandas as pd
import pytest
from helpers import assert_same, network, simulate
from scipy import sparse

import sc_coexpr as scx


def stored_zeros(x):
    matrix = sparse.csr_matrix(x + 1)
    matrix.data -= 1
    return matrix


def unsorted(x):
    matrix = sparse.csr_matrix(x[:, ::-1])
    return sparse.csr_matrix((matrix.data, x.shape[1] - 1 - matrix.indices, matrix.indptr), x.shape)


def repeated(x):
    both = sparse.csr_matrix(np.hstack([x // 2, x - x // 2]))
    return sparse.csr_matrix((both.data, both.indices % x.shape[1], both.indptr), x.shape)


def wide_indices(x):
    matrix = sparse.csr_array(x)
    matrix.indices, matrix.indptr = matrix.indices.astype(np.int64), matrix.indptr.astype(np.int64)
    return matrix


def read_only(x):
    x.flags.writeable = False
    return x


def parts(matrix):
    arrays = (matrix.data, matrix.indices, matrix.indptr) if sparse.issparse(matrix) else (matrix,)
    return [array.tobytes() for array in arrays]


@pytest.mark.parametrize(
    "convert",
    [
        *(np.asarray, np.asfortranarray, read_only, stored_zeros, unsorted, repeated, wide_indices),
        *(sparse.csr_array, sparse.csc_array, sparse.csc_matrix),
    ],
)
def test_containers(adata, method, flavor, convert):
    expected = network(adata, method, flavor=flavor)
    adata.X = convert(adata.X.toarray())
    before = parts(adata.X)
    scx.tl.coexpression(adata, method, flavor=flavor, shrink=False)
    assert_same([adata.varp["coexpr"], adata.varp["coexpr_z"]], expected, 0)
    assert parts(adata.X) == before


@pytest.mark.parametrize("dtype", ["u1", "i2", "u8", "f2", "f4", "f8", ">i4", "g"])
def test_number_types(adata, method, dtype):
    counts = np.minimum(adata.X.toarray(), 255)
    adata.layers["typed"], adata.X = counts.astype(dtype), counts
    assert_same(network(adata, method, layer="typed"), network(adata, method), 0)


def test_view_leaves_its_parent_alone(adata, method):
    scx.tl.coexpression(adata, method, n_top_genes=5)
    view = adata[50:, 3:]
    expected = network(view.copy(), method)
    scx.tl.coexpression(view, method, shrink=False)
    assert_same(scx.get.matrix(view), expected[0], 0)
    assert adata.uns["coexpr"]["n_genes"] == adata.var["coexpr_tested"].sum() == 5


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_matrix])
@pytest.mark.parametrize(
    ("spoil", "found"),
    [
        (np.log1p, "log-normalised"),
        (lambda x: x - x.mean(axis=0), "negative.*scaled"),
        (lambda x: x * 1.5, "fractional"),
        (lambda x: np.where(x == x.max(), -1, x), "negative"),
        (lambda x: np.where(x == x.max(), np.nan, x), "NaN"),
        (lambda x: np.where(x == x.max(), np.inf, x), "infinite"),
    ],
)
def test_values_that_are_not_counts(adata, method, spoil, found, container):
    counts = adata.X.copy()
    adata.X = container(spoil(counts.toarray()))
    with pytest.raises(ValueError, match=f"{found}.*No layer holds counts"):
        scx.tl.coexpression(adata, method)
    adata.layers["umis"], adata.layers["other"] = counts, adata.X
    adata.raw = ad.AnnData(counts)
    with pytest.raises(ValueError, match=r"counts in layer 'umis' \S+ \S+ and in \.raw"):
        scx.tl.coexpression(adata, method)
    assert not adata.uns
    assert not adata.varp


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"layer": "count"}, "layer 'count'. Available: 'counts'"),
        ({"depth": "dept"}, "Available: 'row_sums', 'depth'"),
        ({"mask_var": "kept"}, "Available: 'keep', 'level'"),
        ({"mask_var": "g1"}, "pass a list"),
        ({"mask_var": ["g1", "G22", "x"]}, "gene 'G22'. Nearest: 'g22'.*Also unknown: 'x'"),
        ({"mask_var": "level"}, "True or False"),
        ({"mask_var": [0, 1, 2]}, "True or False, or gene names"),
        ({"mask_var": [True, False]}, "each of 90 genes"),
        ({"mask_var": ["g1"]}, "Too few genes"),
        ({"method": "pearson"}, "Available: 'cscore', 'rank'"),
        ({"flavor": "orig"}, "Available: 'calibrated', 'original'"),
        ({"depth": np.ones(5)}, "each of 300 cells"),
        ({"depth": np.r_[np.nan, np.ones(299)]}, "finite numbers"),
        ({"depth": -np.ones(300)}, "from 0 up"),
        ({"n_top_genes": 0}, "n_top_genes"),
        ({"n_jobs": 0}, "n_jobs"),
        ({"key_added": "NK/T"}, "slashes"),
    ],
)
def test_bad_parameters(adata, method, options, message):
    adata.layers["counts"] = adata.X
    adata.var["keep"], adata.var["level"] = True, 0.5
    with pytest.raises(ValueError, match=message):
        scx.tl.coexpression(adata, **{"method": method, **options})


def test_genes_are_the_top_of_those_allowed(adata, method, caplog):
    allowed = np.arange(90) % 2 == 1
    adata.var["odd"] = allowed
    shares = adata.X.toarray() / adata.X.toarray().sum(axis=1, keepdims=True)
    expected = sorted(np.argsort(-shares.mean(axis=0) * allowed)[:30])
    names = adata.var_names[allowed]
    for mask in ("odd", allowed, list(allowed), adata.var["odd"][::-1], names, set(names)):
        with caplog.at_level(logging.INFO, "sc_coexpr"):
            scx.tl.coexpression(adata, method, mask_var=mask, n_top_genes=30)
        assert np.flatnonzero(adata.var["coexpr_tested"]).tolist() == expected
    assert "Chose 30 of 90 genes" in caplog.text
    scx.tl.coexpression(adata, method, n_top_genes=None)
    assert adata.var["coexpr_tested"].all()


def with_empty_cells(adata):
    empty = adata[:7].copy()
    empty.X, empty.obs_names = empty.X * 0, [f"empty{i}" for i in range(7)]
    return ad.concat([empty, adata])


def test_cells_with_depth_0_are_left_out(adata, method, caplog):
    with caplog.at_level(logging.INFO, "sc_coexpr"):
        assert_same(network(with_empty_cells(adata), method), network(adata, method), 0)
    assert [m for m in caplog.messages if "depth 0" in m] == ["Left out 7 cells with depth 0."]


def test_the_original_rank_recipe_keeps_them_as_zeros(adata):
    adata = with_empty_cells(adata[:, :20])
    counts = adata.X.toarray()
    tau = naive.kendall_tau(counts / np.maximum(counts.sum(axis=1, keepdims=True), 1), "b")
    delta = naive.stats.norm.ppf((counts == 0).mean(axis=0))
    expected = scx.stats.bridge_tt_inverse(tau, delta[:, None], delta)
    assert_same(network(adata, "rank", flavor="original")[0], expected)


def test_a_gene_that_is_never_detected(adata, method, flavor):
    counts = np.insert(adata.X.toarray(), 4, 0, axis=1)
    wider = scx.tl.coexpression(ad.AnnData(counts, obs=adata.obs), method, flavor=flavor, copy=True)
    assert np.flatnonzero(~wider.var["coexpr_tested"]).tolist() == [4]
    assert_same(scx.get.matrix(wider, "z"), network(adata, method, flavor=flavor)[1], 0)


def test_a_constant_gene_has_no_estimate_and_no_edge(adata, method):
    counts = adata.X.toarray()
    counts[:, :2] = 3
    adata.X = counts
    scx.tl.coexpression(adata, method, depth=np.full(300, 777), shrink=False)
    edges = scx.get.edges(adata, genes=["g0", "g1"], max_padj=1)
    assert edges["estimate"].isna().all()
    assert (edges["z"] == 0).all()


@pytest.mark.parametrize(
    "options",
    [{"top": 500, "bottom": 100}, {"spread": 0}, {"top": 5e7, "bottom": 1e5}],
    ids=["no zeros", "constant depth", "millions"],
)
def test_extremes_give_the_true_network(method, flavor, options):
    adata = simulate(1500, 12, module=4, **{"top": 80, "bottom": 20, **options})
    depth = adata.obs["depth"].to_numpy(np.int64) * 10**6
    estimate = network(adata, method, flavor=flavor, depth=depth)[0]
    truth = np.eye(12)
    truth[:4, :4] += 0.46 * (1 - np.eye(4))
    assert_same(estimate, truth, 0.11)


def test_file_order_does_not_break_ties_in_depth(method):
    adata = simulate(600, 20, module=10, spread=0)
    by_cluster = adata[np.argsort(adata.X[:, :10].sum(axis=1).A1)]
    assert_same(
        network(by_cluster, method, depth="depth"), network(adata, method, depth="depth"), 0
    )


def test_too_few_cells(adata, method):
    with pytest.raises(ValueError, match="Too few cells: 9"):
        scx.tl.coexpression(adata[:9], method)
    with pytest.raises(ValueError, match="Too few cells: 0"):
        scx.tl.coexpression(adata[:0], method)


def test_duplicate_gene_names(adata, method):
    adata.var_names = [*adata.var_names[:-1], "g0"]
    for options in ({}, {"mask_var": ["g0", "g1"], "n_top_genes": 2}):
        with pytest.raises(ValueError, match=r"'g0'.*var_names_make_unique"):
            scx.tl.coexpression(adata, method, **options)
    scx.tl.coexpression(adata, method, n_top_genes=10)
    assert scx.get.matrix(adata).index.is_unique


def test_a_result_too_large_for_memory_is_refused(method):
    n_genes = 1_000_000
    cells = np.arange(n_genes) % 20
    adata = ad.AnnData(
        sparse.csr_matrix((np.ones(n_genes, np.int64), (cells, np.arange(n_genes)))),
        var=pd.DataFrame(index=np.arange(n_genes).astype(str)),
    )
    with pytest.raises(MemoryError, match=r"1,000,000 genes takes 8,0.* GB.*n_top_genes"):
        scx.tl.coexpression(adata, method, n_top_genes=None, store="all")


def test_natural_mistakes_are_named(adata):
    adata.raw = adata
    cut = scx.pp.fit_gamma_params(adata[:, :20], copy=True)
    scx.tl.coexpression(cut)
    simulated = scx.tl.simulate_copula(cut, rng=0)
    for call, message in [
        (lambda: scx.stats.voom_test(adata, np.ones((300, 1))), "not an AnnData"),
        (lambda: scx.stats.kendall_tau(adata), "not an AnnData"),
        (lambda: scx.stats.nearest_correlation(adata), "not an AnnData"),
        (lambda: scx.tl.coexpression(adata, groupby=adata.obs["depth"]), "not its values"),
        (lambda: scx.tl.inject_de_signal(adata, groupby=adata.obs["depth"]), "not its values"),
        (lambda: scx.get.edges(cut, genes="g50"), "Cut from this object"),
        (lambda: scx.tl.coexpression(cut, targets="g50"), "Cut from this object"),
        (lambda: scx.pl.real_vs_simulated(simulated, cut), "real cells first"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            call()
