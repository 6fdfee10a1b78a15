"""Shrunk estimates, standard errors and the biological share of variance."""

import anndata as ad
import naive
import numpy as np
import pytest
from helpers import assert_same, margins, network, places, simulate, upper
from hypothesis import given
from hypothesis import strategies as st

import sc_coexpr as scx
from sc_coexpr.stats.network.spectrum import leading_subspace


def correlation(kind, n_genes):
    index = np.arange(n_genes)
    if kind == "modules":
        matrix = 0.6 * ((index[:, None] % 12 == index % 12) & (index % 12 < 4))
    elif kind == "dense":
        matrix = 0.9 * np.corrcoef(np.random.default_rng(0).normal(size=(n_genes, 8)))
    elif kind == "banded":
        matrix = 0.8 ** np.abs(index[:, None] - index)
    else:
        matrix = 0.83 * ((index[:, None] ^ 1 == index) & (index < 6))
    return np.where(index[:, None] == index, 1, matrix)


def errors(kind, n_cells, n_genes, methods=("cscore", "cscore_shrunk", "identity"), **options):
    fit = margins(np.geomspace(10, 0.2, n_genes), np.random.default_rng(0).uniform(1, 6, n_genes))
    table = scx.tl.compare_estimators(
        fit, n_cells, correlation=correlation(kind, n_genes), methods=methods, rng=0, **options
    )
    return (table["rmse"] ** 2).groupby(table["method"]).mean()


@pytest.mark.parametrize(("n_cells", "n_genes"), [(600, 200), (2000, 200), (600, 600)])
def test_planted_modules_have_a_fifth_of_the_error(n_cells, n_genes):
    mse = errors("modules", n_cells, n_genes, n_replicates=2)
    assert mse["cscore_shrunk"] < min(0.2 * mse["cscore"], mse["identity"])


@pytest.mark.parametrize("kind", ["modules", "dense", "banded", "pairs"])
@pytest.mark.parametrize(("n_cells", "n_genes"), [(100, 20), (1000, 20), (100, 150), (50_000, 40)])
def test_shrinking_never_costs(kind, n_cells, n_genes):
    mse = errors(kind, n_cells, n_genes, n_replicates=4)
    assert mse["cscore_shrunk"] <= mse["cscore"] * (1 + 1e-6)


def test_log_normal_expression():
    adata = simulate(600, 200, module=40)
    plain, shrunk = (network(adata, depth="depth", shrink=s)[0] for s in (False, True))
    truth = np.zeros((200, 200))
    truth[:40, :40] = np.expm1(0.49 / 2) / np.expm1(0.49)
    assert np.mean(upper(shrunk - truth) ** 2) < 0.2 * np.mean(upper(plain - truth) ** 2)


def test_the_rank_estimate_gains_too():
    mse = errors("modules", 300, 200, ["rank", "rank_shrunk"], n_replicates=2)
    assert mse["rank_shrunk"] < 0.9 * mse["rank"]


@pytest.mark.parametrize("n_genes", [20, 600])
def test_an_isolated_pair_keeps_its_size(method, n_genes):
    fit = margins(np.full(n_genes, 3.0), 2)
    cells = scx.tl.simulate_copula(fit, 1000, correlation=correlation("pairs", n_genes), rng=0)
    scx.tl.coexpression(cells, method, shrink=True)
    strong = scx.get.edges(cells).query("z > 10")
    assert len(strong) == 3
    assert (strong["estimate"] > 0.9 * strong["unshrunk"]).all()


def test_shrinking_changes_the_estimate_alone(adata, method, flavor, tmp_path):
    options = {"flavor": flavor, "depth": "depth", "n_top_genes": 80}
    plain = scx.tl.coexpression(adata, method, shrink=False, copy=True, **options)
    scx.tl.coexpression(adata, method, shrink=True, **options)
    adata.write_h5ad(tmp_path / "shrunk.h5ad")
    saved = ad.read_h5ad(tmp_path / "shrunk.h5ad")
    for value in ("padj", "unshrunk"):
        assert_same(scx.get.matrix(saved, value), scx.get.matrix(plain, value), 0)
    assert_same(scx.get.matrix(plain, "unshrunk"), scx.get.matrix(plain), 0)
    assert np.abs(upper(scx.get.matrix(saved))).mean() < np.abs(upper(scx.get.matrix(plain))).mean()
    assert scx.get.edges(saved, max_padj=1)["estimate"].notna().all()
    scx.tl.coexpression(saved, method, shrink=False, **options)
    assert set(saved.varp) == {"coexpr", "coexpr_z"}


@given(
    st.integers(10, 200), st.integers(2, 30), st.floats(1, 1e6), st.sampled_from(["cscore", "rank"])
)
def test_results_are_valid_for_any_counts(n_cells, n_genes, top, method):
    adata = simulate(n_cells, n_genes, module=n_genes // 2, top=top, bottom=top / 3)
    scx.tl.coexpression(adata, method, depth="depth", shrink=True, se=method == "cscore")
    for matrix in adata.varp.values():
        assert_same(matrix, matrix.T, 0)
    assert np.abs(adata.varp["coexpr"]).max() == 1 == np.diag(adata.varp["coexpr"]).min()
    assert adata.var["coexpr_biological_share"].between(0, 1).all()


def test_threads_and_gene_order_do_not_matter():
    adata = simulate(150, 500, module=60, bottom=0.3)
    expected = network(adata, shrink=True, depth="depth", n_jobs=1)
    assert_same(network(adata, shrink=True, depth="depth", n_jobs=3), expected, 0)
    assert_same(network(adata[:, ::-1], shrink=True, depth="depth")[:, ::-1, ::-1], expected, 1e-3)


def test_the_krylov_space_holds_the_leading_eigenvalues():
    rng = np.random.default_rng(0)
    cells = rng.normal(size=(300, 900)) + rng.normal(size=(300, 5)) @ rng.normal(0, 0.2, (5, 900))
    matrix = np.corrcoef(cells.T).astype(np.float32)
    basis, projected = leading_subspace(matrix, np.ones(900), 64)
    assert_same(basis.T @ basis, np.eye(basis.shape[1]), 1e-5)
    assert_same(np.linalg.eigvalsh(projected)[-5:], np.linalg.eigvalsh(matrix)[-5:], 1e-3)


def test_the_simulator_uses_the_shrunk_estimate(adata):
    scx.pp.fit_gamma_params(adata, depth="depth")
    scx.tl.coexpression(adata, depth="depth", shrink=True)
    cells = scx.tl.simulate_copula(adata, 1)
    assert_same(cells.varp["true_coexpr"], scx.get.matrix(adata), 0.02)


def test_errors_match_the_sum_of_squared_influences():
    adata = simulate(1700, 70, module=20, bottom=0.3)
    scx.tl.coexpression(adata, depth="depth", se=True)
    expected = naive.cscore_error(adata.X.toarray(), adata.obs["depth"].to_numpy())
    np.testing.assert_allclose(upper(scx.get.matrix(adata, "se")), upper(expected), rtol=1e-3)


@pytest.mark.parametrize("r", [0, 0.4, 0.83])
@pytest.mark.parametrize(
    ("shape", "mean", "most"), [(1, 0.5, 0.99), (3, 0.5, 0.99), (2, 20, 0.99), (3, 0.05, 1)]
)
def test_intervals_cover_the_truth(r, shape, mean, most):
    pairs, covered = np.kron(np.eye(150), [[1, r], [r, 1]]), []
    for seed in range(6):
        cells = scx.tl.simulate_copula(
            margins([mean] * 300, shape), 1000, correlation=pairs, rng=seed
        )
        scx.tl.coexpression(cells, se=True)
        edges = scx.get.edges(cells, max_padj=1)
        edges = edges[np.equal(*(places(cells, edges) // 2))]
        truth = cells.varp["true_coexpr"][0, 1]
        covered += list((edges["ci_low"] <= truth) & (truth <= edges["ci_high"]))
    assert 0.92 <= np.mean(covered) <= most


def test_intervals_are_for_the_unshrunk_estimate_and_whole_where_it_is_undefined(r_counts):
    adata = ad.AnnData(r_counts[0])
    scx.tl.coexpression(adata, depth=r_counts[1], shrink=True, se=True)
    edges = scx.get.edges(adata, genes="17", max_padj=1)
    assert edges[["unshrunk", "se"]].isna().all(axis=None)
    assert set(zip(edges["ci_low"], edges["ci_high"], strict=True)) == {(-1, 1)}
    assert scx.get.matrix(adata, "se")["17"].isna().all()
    edges = scx.get.edges(adata).query("-1 < ci_low and ci_high < 1")
    assert_same((edges["ci_low"] + edges["ci_high"]) / 2, edges["unshrunk"], 1e-6)


def test_errors_exist_only_on_request_and_for_cscore(adata):
    with pytest.raises(ValueError, match="rank recipe has no standard errors"):
        scx.tl.coexpression(adata, "rank", se=True)
    scx.tl.coexpression(adata)
    with pytest.raises(ValueError, match="se=True"):
        scx.get.matrix(adata, "se")


def test_biological_share(method):
    mean, shape = np.array([0.1, 1, 10, 100, 5]), np.array([1, 1, 1, 1, 1e6])
    cells = scx.tl.simulate_copula(margins(mean, shape), 50_000, correlation=None, depth=1, rng=0)
    scx.tl.coexpression(cells, method)
    assert_same(cells.var["coexpr_biological_share"], mean / (mean + shape), 0.015)


def test_rare_genes_that_meet_by_chance_are_shrunk(method):
    adata = simulate(2000, 800, top=1, bottom=0.0005)
    shrunk = upper(network(adata, method, depth="depth", shrink=True)[0])
    assert np.mean(np.abs(shrunk) > 0.5) < 1e-4
    assert np.std(shrunk) < 0.03
