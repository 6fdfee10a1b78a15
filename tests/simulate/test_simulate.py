import anndata as ad
import numpy as np
import pandas as pd
import pytest
import scanpy as sc
from helpers import assert_same, margins, upper
from scipy import sparse, stats

import sc_coexpr as scx
from sc_coexpr._runtime.workers import Workers
from sc_coexpr.stats.simulate import draws as _draws
from sc_coexpr.stats.simulate import margins as _margins


@pytest.fixture
def fitted(adata):
    scx.pp.fit_gamma_params(adata, depth="depth")
    scx.tl.coexpression(adata, depth="depth", n_top_genes=30)
    return adata


def test_the_quantile_table():
    shape = np.geomspace(0.02, 9e5, 50)
    expected = stats.gamma.isf(stats.norm.sf(_margins.DEVIATES[64:]), shape[:, None])
    found = np.exp(_margins.log_levels(shape)[:, 64:].astype(float)) * shape[:, None]
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-12)


@pytest.mark.parametrize("correlated", [False, True])
@pytest.mark.parametrize("shape", [0.05, 0.7, 12, 1000])
def test_counts_are_negative_binomial_into_the_tails(shape, correlated):
    means, n_cells = np.array([0.02, 1, 35, 5000]), 500_000
    correlation = 0.6 + 0.4 * np.eye(4) if correlated else None
    cells = scx.tl.simulate_copula(
        margins(means, shape), n_cells, correlation=correlation, depth=1, rng=0
    )
    tail = np.geomspace(2e-5, 0.05, 12)
    for counts, mean in zip(cells.X.toarray().T, means, strict=True):
        law = stats.nbinom(shape, shape / (shape + mean))
        edges = np.unique(law.ppf([*tail, *np.linspace(0.1, 0.9, 17), *(1 - 5 * tail)]))
        edges = edges[law.sf(edges) * n_cells > 5]
        expected = np.diff([0, *law.cdf(edges), 1]) * n_cells
        observed = np.bincount(np.searchsorted(edges, counts), minlength=len(expected))
        assert stats.chisquare(observed, expected).pvalue > 1e-4


def test_both_truths_describe_the_latent_expression():
    rng = np.random.default_rng(0)
    shape = np.geomspace(0.3, 100, 70)
    correlation = np.corrcoef(rng.normal(size=(70, 6)))
    cells = scx.tl.simulate_copula(
        margins(np.ones(70), shape), 100_000, correlation=correlation, latent=True, rng=0
    )
    latent = cells.obsm["latent_expression"].astype(float)
    assert_same(cells.varp["true_copula"], correlation, 1e-6)
    assert_same(np.corrcoef(latent.T), cells.varp["true_coexpr"], 0.02)
    normal = stats.norm.ppf((stats.rankdata(latent[:, ::9], axis=0) - 0.5) / len(latent))
    assert_same(np.corrcoef(normal.T), correlation[::9, ::9], 0.015)
    assert np.abs(cells.varp["true_coexpr"] - correlation).max() > 0.3


def test_true_coexpr_at_the_ends_for_exponential_margins():
    cells = scx.tl.simulate_copula(
        margins([1, 2, 3], 1), correlation=np.outer([1, 1, -1], [1, 1, -1])
    )
    assert_same(upper(cells.varp["true_coexpr"]), [1, 1 - np.pi**2 / 6, 1 - np.pi**2 / 6], 1e-5)


def test_cscore_recovers_true_coexpr(fitted):
    cells = scx.tl.simulate_copula(fitted, 30_000, mask_var="coexpr_tested", threshold=0.2, rng=0)
    scx.tl.coexpression(cells)
    truth, estimate = upper(cells.varp["true_coexpr"]), upper(scx.get.matrix(cells))
    assert estimate @ truth / (truth @ truth) == pytest.approx(1, abs=0.03)


def test_a_stored_estimate_is_converted_only_if_it_is_cscore(fitted):
    options = {"mask_var": fitted.var_names[:12], "threshold": 0.2}
    estimate = scx.get.matrix(fitted).to_numpy()[:12, :12]
    estimate = estimate * (np.abs(estimate) >= 0.2)
    assert_same(scx.tl.simulate_copula(fitted, **options).varp["true_coexpr"], estimate, 1e-5)
    as_is = scx.tl.simulate_copula(fitted, flavor="original", **options)
    assert_same(as_is.varp["true_copula"], estimate, 0)
    scx.tl.coexpression(fitted, "rank", depth="depth", mask_var=options["mask_var"])
    assert_same(
        scx.tl.simulate_copula(fitted).varp["true_copula"][:12, :12].toarray(),
        scx.get.matrix(fitted),
        0,
    )


def test_an_estimate_out_of_reach_takes_the_nearest_end():
    levels = _margins.log_levels(np.array([0.1, 50, 0.1]))
    asked = np.array([[1, 0.95, -0.9], [0.95, 1, 0], [-0.9, 0, 1]])
    with Workers() as workers:
        found = _margins.convert_correlation(asked, levels, workers, invert=True)
    assert upper(found).tolist() == [1, -1, 0]


def test_a_dataframe_is_matched_by_name(fitted):
    table = pd.DataFrame([[1, 0.7, 0], [0.7, 1, -0.2], [0, -0.2, 1]], *[["g8", "g2", "g5"]] * 2)
    cells = scx.tl.simulate_copula(fitted, 5000, correlation=table[["g5", "g8", "g2"]], rng=0)
    expected = np.eye(90)
    expected[np.ix_([8, 2, 5], [8, 2, 5])] = table
    assert_same(cells.varp["true_copula"].toarray(), expected, 1e-7)
    assert cells.var_names.equals(fitted.var_names)
    scx.tl.coexpression(cells)
    assert scx.get.edges(cells, max_padj=1e-3).iloc[:, :2].to_numpy().tolist() == [
        ["g2", "g8"],
        ["g2", "g5"],
    ]


def test_an_indefinite_matrix_is_repaired_and_reported():
    asked = np.array([[1, 1, 0], [1, 1, 1], [0, 1, 1]])
    with pytest.warns(UserWarning, match=r"0\.24 at most"):
        cells = scx.tl.simulate_copula(margins([1, 1, 1], 1), correlation=asked)
    assert_same(cells.varp["true_copula"], scx.stats.nearest_correlation(asked), 1e-7)
    assert cells.uns["simulation"]["repair"]["largest"] == pytest.approx(0.2393, abs=1e-4)


def test_depths(fitted):
    def depths(*args, **options):
        return scx.tl.simulate_copula(fitted, *args, **options).obs["seq_depth"].tolist()

    assert len(depths()) == 300
    assert set(depths(2000)) <= set(fitted.obs["depth"])
    assert depths(2, depth=500) == [500, 500]
    cells = scx.tl.simulate_copula(fitted, depth=[0, 1e3, 1e6], rng=0)
    totals = cells.X.sum(axis=1).A1
    assert totals[0] == 0 < 200 * totals[1] < totals[2]


def test_a_seed_gives_the_same_cells_however_the_work_is_shared(fitted, monkeypatch):
    expected = scx.tl.simulate_copula(fitted, 1000, rng=7, n_jobs=1).X
    assert expected.has_canonical_format
    assert expected.data.min() > 0
    monkeypatch.setattr(_draws, "_ENTRIES_PER_TASK", 1)
    for rng, same in ((7, True), (np.random.default_rng(7), True), (8, False), (None, False)):
        assert (
            (expected != scx.tl.simulate_copula(fitted, 1000, rng=rng, n_jobs=3).X).nnz == 0
        ) == same


def test_the_result_is_saved_and_goes_through_scanpy(fitted, tmp_path):
    scx.tl.simulate_copula(fitted, 400, rng=np.random.default_rng(0)).write_h5ad(
        tmp_path / "s.h5ad"
    )
    cells = ad.read_h5ad(tmp_path / "s.h5ad")
    cells.layers["counts"] = cells.X.copy()
    sc.pp.normalize_total(cells)
    sc.pp.log1p(cells)
    sc.pp.pca(cells, n_comps=5)
    for part in (cells, cells[:200], cells[:, :40], cells[:200, :40]):
        result = scx.tl.coexpression(part, layer="counts", copy=True)
        assert result.uns["coexpr"]["params"]["depth"] == "obs['seq_depth']"
    assert sparse.issparse(cells.layers["counts"])


def test_the_recorded_depth_lapses_when_the_counts_change(fitted):
    cells = scx.tl.simulate_copula(fitted, rng=0)
    cells.X.data = np.minimum(cells.X.data, 5)
    scx.tl.coexpression(cells)
    assert cells.uns["coexpr"]["params"]["depth"] == "row_sums"


def test_missing_steps_are_named(adata):
    with pytest.raises(ValueError, match=r"Run scx.pp.fit_gamma_params"):
        scx.tl.simulate_copula(adata)
    scx.pp.fit_gamma_params(adata, mask_var=["g0", "g1"])
    with pytest.raises(ValueError, match=r"Run scx.tl.coexpression"):
        scx.tl.simulate_copula(adata)
    with pytest.raises(ValueError, match=r"Not fitted: 'g2'.*fit_gamma_params"):
        scx.tl.simulate_copula(adata, correlation=None, mask_var=["g1", "g2"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"correlation": np.eye(3)}, "2 genes are simulated"),
        ({"correlation": np.ones((2, 3))}, "square"),
        ({"correlation": [[1, np.nan], [np.nan, 1]]}, "NaN"),
        ({"correlation": [[1, 0.5], [0.2, 1]]}, "symmetric"),
        ({"correlation": 2 * np.eye(2)}, "covariance"),
        ({"correlation": [[1, 2], [2, 1]]}, r"\[-1, 1\]"),
        ({"correlation": pd.DataFrame(np.eye(2), ["g0", "x"], ["g0", "x"])}, "Unknown gene 'x'"),
        ({"correlation": pd.DataFrame(np.eye(2), ["g0", "g1"])}, "same genes"),
        ({"threshold": -1}, "threshold"),
        ({"n_cells": 0}, "n_cells"),
        ({"n_cells": 5, "depth": [1, 2]}, "2 values"),
        ({"depth": -1}, "from 0 up"),
        ({"depth": "n_counts"}, "finite number"),
        ({"depth": 1e12}, "on the fit's scale"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(ValueError, match=message):
        scx.tl.simulate_copula(margins([1, 1], 1), **{"correlation": None, **options})


def test_too_many_cells_are_refused():
    with pytest.raises(MemoryError, match="fewer cells"):
        scx.tl.simulate_copula(margins(np.ones(50_000), 1), 10**7, correlation=None)
