"""With a sum of counts as the depth, edges are those that the true depth gives."""

import numpy as np
import pytest
from helpers import assert_same, cells_of, independent, network, places, upper

import sc_coexpr as scx


def with_programmes(n_cells, n_genes, depth, n_programmes=1, size=25, seed=0):
    """Return cells in which abundant genes share factors, and each gene's programme from 1."""
    rng = np.random.default_rng(seed)
    means, depths = independent(rng, n_cells, n_genes, depth)
    programme = np.zeros(n_genes, int)
    genes = rng.permutation(np.argsort(-means.sum(axis=0))[:150])[: n_programmes * size]
    programme[genes] = np.repeat(np.arange(1, n_programmes + 1), size)
    means *= np.where(programme, rng.gamma(2, 0.5, (n_cells, n_programmes + 1))[:, programme], 1)
    return cells_of(rng.poisson(means), true=depths), programme


def true_and_false(adata, programme, method="cscore", **options):
    scx.tl.coexpression(adata, method, **options)
    first, second = programme[places(adata, scx.get.edges(adata))]
    true = (first == second) & (first > 0)
    return true.sum(), (~true).sum()


@pytest.mark.parametrize(
    ("n_cells", "n_genes", "depth", "n_programmes"),
    [(8000, 600, 3000, 1), (20_000, 200, 300, 3), (400, 600, 3000, 2)],
)
def test_abundant_programmes_make_no_other_edges(method, n_cells, n_genes, depth, n_programmes):
    adata, programme = with_programmes(n_cells, n_genes, depth, n_programmes)
    best, _ = true_and_false(adata, programme, method, depth="true", correct_depth=False)
    expected = scx.get.matrix(adata)
    n_true, n_false = true_and_false(adata, programme, method)
    assert n_true >= 0.95 * best > 200
    assert n_false <= 0.08 * (n_true + n_false)
    assert np.sqrt(np.mean(upper(scx.get.matrix(adata) - expected) ** 2)) < 0.015
    record = adata.uns["coexpr"]["depth_correction"]
    assert record["made"]
    assert record["depth_change"] > 0.03
    assert not programme[adata.var_names.get_indexer(record["genes"])].any()
    assert true_and_false(adata, programme, method, correct_depth=False)[1] > 3 * n_false


@pytest.mark.parametrize(("n_genes", "depth"), [(300, 6), (60, 200)], ids=["shallow", "few genes"])
def test_a_panel_of_independent_genes_has_no_edges(method, n_genes, depth):
    adata, programme = with_programmes(30_000, n_genes, depth, 0)
    assert true_and_false(adata, programme, method)[1] <= 3
    assert np.abs(scx.get.matrix(adata, "z").to_numpy()).max() < 5.5


def test_errors_shares_covariates_and_targets_are_corrected_too():
    adata, programme = with_programmes(6000, 200, 2000)
    adata.obs["donor"] = np.arange(6000) % 3
    options = {"covariates": "donor", "se": True, "targets": adata.var_names[::10]}
    exact = scx.tl.coexpression(adata, depth="true", copy=True, **options)
    n_true, n_false = true_and_false(adata, programme, **options)
    assert n_false <= 0.1 * n_true
    for value, most in (("unshrunk", 0.01), ("se", 0.002)):
        gaps = np.abs(scx.get.matrix(adata, value) - scx.get.matrix(exact, value))
        assert np.nanmedian(gaps) < most
    assert_same(*(each.var["coexpr_biological_share"] for each in (adata, exact)), 0.05)


def test_a_noisy_depth_gives_the_same_network(method):
    adata, _ = with_programmes(1000, 600, 3000)
    noisy = adata.obs["true"] * np.random.default_rng(1).lognormal(0, 0.25, 1000)
    expected = network(adata, method)[1]
    assert np.std(upper(network(adata, method, depth=noisy)[1] - expected)) < 0.3


def test_a_programme_that_is_tested_alone_keeps_its_correlations(method):
    adata, programme = with_programmes(1000, 600, 3000)
    adata.obs["total_counts"], genes = np.ravel(adata.X.sum(axis=1)), programme > 0
    masked, cut = adata.copy(), adata[:, genes].copy()
    for each, mask in ((adata, None), (masked, genes), (cut, None)):
        scx.tl.coexpression(each, method, mask_var=mask)
    whole, alone, kept = (
        upper(scx.get.matrix(each).loc[cut.var_names, cut.var_names]).mean()
        for each in (adata, masked, cut)
    )
    assert whole > 0.35
    assert abs(alone - whole) < 0.02
    assert abs(kept - whole) < 0.1
    assert masked.var["coexpr_tested"].sum() == masked.uns["coexpr"]["n_genes"] == 25
    assert "one programme" in cut.uns["coexpr"]["depth_correction"]["reason"]
    with pytest.warns(UserWarning, match="nothing can tell a programme"):
        scx.tl.coexpression(cut, method, depth="row_sums")


def test_a_true_depth_outvotes_a_programme_in_most_genes():
    rng = np.random.default_rng(0)
    (means, depth), programme = independent(rng, 1500, 600, 3000), 1 * (np.arange(600) % 3 > 0)
    adata = cells_of(rng.poisson(means * np.where(programme, rng.gamma(4, 0.25, (1500, 1)), 1)))
    best, _ = true_and_false(adata, programme, depth=depth, correct_depth=False)
    n_true, n_false = true_and_false(adata, programme, depth=depth)
    assert n_true >= 0.95 * best
    assert n_false <= 0.08 * n_true


def test_the_simulators_depth_and_the_original_flavor_are_left_alone():
    adata, _ = with_programmes(300, 600, 3000)
    expected = network(adata, flavor="original", correct_depth=False)
    assert_same(network(adata, flavor="original"), expected, 0)
    scx.pp.fit_gamma_params(adata)
    cells = scx.tl.simulate_copula(adata, correlation=None, rng=0)
    assert_same(network(cells), network(cells, correct_depth=False))
    scx.tl.coexpression(cells)
    assert not cells.uns["coexpr"]["depth_correction"]["made"]
