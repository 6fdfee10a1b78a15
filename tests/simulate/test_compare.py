import numpy as np
import pandas as pd
import pytest
from helpers import assert_same, margins, upper
from matplotlib import pyplot as plt
from scipy import stats
from sklearn import metrics

import sc_coexpr as scx
from sc_coexpr.stats.simulate.scoring import score_pairs


@pytest.fixture
def fitted(adata):
    scx.pp.fit_gamma_params(adata, depth="depth")
    scx.tl.coexpression(adata, depth="depth", n_top_genes=25)
    yield adata
    plt.close("all")


def test_scores_match_scikit_learn():
    rng = np.random.default_rng(0)
    truth = rng.uniform(-1, 1, 500) * (rng.random(500) < 0.2)
    estimate = (0.7 * truth + rng.normal(0, 0.2, 500)).round(1)
    assert score_pairs(estimate, truth, truth != 0) == pytest.approx(
        {
            "mae": metrics.mean_absolute_error(truth, estimate),
            "rmse": metrics.root_mean_squared_error(truth, estimate),
            "slope": np.linalg.lstsq(truth[:, None], estimate)[0][0],
            "mae_edges": np.abs(estimate - truth)[truth != 0].mean(),
            "auroc": metrics.roc_auc_score(truth != 0, np.abs(estimate)),
            "average_precision": metrics.average_precision_score(truth != 0, np.abs(estimate)),
        }
    )


def test_each_method_is_scored_against_its_truth(fitted):
    table = scx.tl.compare_estimators(fitted, 3000, threshold=0.25, n_replicates=2, rng=0)
    scores = table.groupby(["method", "truth"]).mean()
    assert len(table) == 2 * len(scores) == 22
    assert scores.loc[("cscore", "true_coexpr"), "slope"] == pytest.approx(1, abs=0.06)
    assert scores.loc[("pearson", "true_coexpr"), "slope"] < 0.9
    assert scores.loc[("rank", "true_copula"), "auroc"] > 0.99
    assert scores.loc["identity", ["slope", "auroc"]].to_numpy().tolist() == [[0, 0.5]] * 2


def test_the_default_rows_show_what_correction_and_shrinkage_gain():
    truth = np.eye(100)
    truth[:20, :20] = 0.7 + 0.3 * np.eye(20)
    fit = margins(np.r_[np.full(20, 10), np.geomspace(5, 0.3, 180)], 2)
    table = scx.tl.compare_estimators(
        fit,
        1000,
        correlation=pd.DataFrame(truth, *[fit.var_names[:100]] * 2),
        n_replicates=1,
        rng=0,
    )
    error = table.groupby("method")["rmse"].mean()
    assert error["cscore_shrunk"] < 0.7 * error["cscore"]
    assert error["cscore_corrected"] < 0.6 * error["cscore_uncorrected"]


def test_all_methods_see_the_same_cells(fitted):
    def shares(cells):
        return cells.X.toarray() / cells.obs["seq_depth"].to_numpy()[:, None]

    def spoiler(cells):
        cells.X.data[:] = 0
        return pd.DataFrame([[1, np.nan], [np.nan, 1]], ["g1", "g0"], ["g1", "g0"])

    methods = {
        "spoiler": spoiler,
        **{name: name for name in ("identity", "pearson", "spearman", "tau")},
        "own pearson": lambda cells: np.corrcoef(np.log1p(1e4 * shares(cells)).T),
        "own spearman": lambda cells: stats.spearmanr(shares(cells)).statistic,
        "own tau": lambda cells: pd.DataFrame(shares(cells)).corr("kendall"),
    }
    options = {"methods": methods, "truth": "true_copula", "n_replicates": 2, "rng": 0}
    table = scx.tl.compare_estimators(fitted, 100, **options)
    errors = table.pivot(index="replicate", columns="method", values="rmse")
    for name in ("pearson", "spearman", "tau"):
        assert_same(errors[name], errors[f"own {name}"], 1e-12)
    assert_same(errors["spoiler"], errors["identity"], 0)
    assert table["rmse"].equals(scx.tl.compare_estimators(fitted, 100, **options)["rmse"])


def test_the_reference_experiment(pbmc):
    cells = pbmc[pbmc.obs["cell_type"] == "Dendritic"].copy()
    scx.tl.coexpression(cells, n_top_genes=100)
    top = cells[:, cells.var["coexpr_tested"]].copy()
    scx.pp.fit_gamma_params(top, depth="row_sums", flavor="original")
    options = {"threshold": 0.5, "flavor": "original", "rng": 0}
    table = scx.tl.compare_estimators(
        top, 200, depth="row_sums", truth="true_copula", n_replicates=1, **options
    ).set_index("method")

    estimate = scx.get.matrix(top).to_numpy()
    truth = scx.stats.nearest_correlation(estimate * (np.abs(estimate) >= 0.5))
    new = scx.tl.simulate_copula(top, 200, **options)
    for method in ("cscore", "rank"):
        scx.tl.coexpression(new, method, depth="row_sums", flavor="original")
        error = np.abs(scx.get.matrix(new).to_numpy() - truth)
        assert table.loc[method, "mae_whole"] == pytest.approx(error.mean(), abs=1e-6)
        assert table.loc[method, "mae"] == pytest.approx(upper(error).mean(), abs=1e-6)


def test_independent_genes_leave_some_figures_undefined(fitted):
    table = scx.tl.compare_estimators(fitted, 30, correlation=None, n_replicates=1, rng=0)
    assert table[["slope", "mae_edges", "auroc"]].isna().all(axis=None)
    assert np.isfinite(table["mae"]).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"methods": "kendall"}, "Available: 'cscore'"),
        ({"methods": []}, "at least one"),
        ({"methods": [lambda _: 0, lambda _: 1]}, "one name"),
        ({"methods": {"mine": lambda _: None}}, "'mine' must return a 25 x 25"),
        ({"truth": "R"}, "Available"),
        ({"n_replicates": 0}, "n_replicates"),
    ],
)
def test_bad_input(fitted, options, message):
    with pytest.raises(ValueError, match=message):
        scx.tl.compare_estimators(fitted, **options)


def test_estimate_vs_truth(fitted):
    table, pairs = scx.tl.compare_estimators(fitted, n_replicates=1, return_pairs=True, rng=0)
    axes = scx.pl.estimate_vs_truth(pairs)
    assert axes[0].get_title() == f"cscore: MAE {table['mae'][0]:.3f}"
    assert len(axes[0].lines[0].get_xdata()) == 25 * 24 / 2
    with pytest.raises(ValueError, match="return_pairs"):
        scx.pl.estimate_vs_truth(table)


def test_real_vs_simulated(fitted):
    new = scx.tl.simulate_copula(fitted, 3000, mask_var=fitted.var_names[:60], rng=0)
    _, axes = plt.subplots(2, 2)
    zeros = scx.pl.real_vs_simulated(fitted, new, depth="depth", ax=axes)[1].lines[0]
    assert_same(zeros.get_xdata(), (fitted.X[:, :60].toarray() == 0).mean(axis=0), 1e-12)
    assert_same(zeros.get_ydata(), zeros.get_xdata(), 0.06)
    with pytest.raises(ValueError, match="4 Axes"):
        scx.pl.real_vs_simulated(fitted, new, ax=axes[0])


def test_the_scored_cells_are_those_of_the_simulator(pbmc):
    scx.pp.fit_gamma_params(pbmc)
    scx.tl.coexpression(pbmc, n_top_genes=70)
    seen = []
    record = {"record": lambda cells: seen.append(cells.X) or np.eye(70)}
    scx.tl.compare_estimators(pbmc, 100, methods=record, n_replicates=1, rng=0)
    expected = scx.tl.simulate_copula(pbmc, 100, rng=0)[:, pbmc.var["coexpr_tested"]].X
    assert (seen[0] != expected).nnz == 0
