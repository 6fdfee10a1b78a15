import numpy as np
import pandas as pd
import pytest
from helpers import assert_same, simulate, upper
from matplotlib import pyplot as plt
from scipy import stats

import sc_coexpr as scx
from sc_coexpr.stats.simulate.scoring import score_discoveries

SMALL = {"n_per_group": 30, "n_genes": 100, "n_replicates": 3, "rng": 0}


@pytest.fixture
def real():
    yield simulate(200, 300, module=40, top=200, bottom=0.02)
    plt.close("all")


def power(adata, **options):
    return scx.tl.de_power(adata, **{"null_fraction": 0.8, "effect_sd": 1, **SMALL, **options})


def test_null_dataset_keeps_real_samples(real):
    null = scx.tl.null_dataset(real, 40, n_genes=120, min_detected=0.5, rng=0)
    assert (null.X != real[null.obs_names, null.var_names].X).nnz == 0
    assert null.obs["group"].value_counts().tolist() == [40, 40]
    assert real[:, null.var_names].X.getnnz(axis=0).min() >= 100
    scx.pp.fit_gamma_params(null)
    assert_same(null.obs["gamma_depth"], real[null.obs_names].X.sum(axis=1).A1, 0)


def test_per_gene_labels_remove_the_correlation(real):
    options = {"n_genes": 40, "mask_var": real.var_names[:40], "rng": 0}
    shared, shuffled = (
        scx.tl.null_dataset(real, 100, labels=labels, **options).X.toarray()
        for labels in ("shared", "per_gene")
    )
    assert_same(np.sort(shuffled, axis=0), np.sort(shared, axis=0), 0)
    assert (
        abs(upper(np.corrcoef(shuffled.T)).mean())
        < 0.02
        < 0.4
        < upper(np.corrcoef(shared.T)).mean()
    )


def test_asking_for_too_much_gives_the_most_possible(real):
    most = (real.X.getnnz(axis=0) >= 20).sum()
    with pytest.raises(ValueError, match=f"the most is {most},"):
        scx.tl.null_dataset(real, 10)
    assert scx.tl.null_dataset(real, 100, n_genes=most).shape == (200, most)
    with pytest.raises(ValueError, match="the most is 100"):
        power(real, n_per_group=[10, 101], test=lambda _: pytest.fail("must refuse first"))


def test_scores_match_their_definitions():
    rng = np.random.default_rng(0)
    is_effect = np.arange(1000) < 200
    pvalues = rng.random(1000) ** np.where(is_effect, 12, 1)
    found = stats.false_discovery_control(pvalues) <= 0.1
    assert score_discoveries(pvalues, is_effect, 0.1) == pytest.approx(
        {
            "tpr": found[is_effect].mean(),
            "fdp": 1 - is_effect[found].mean(),
            "n_discoveries": found.sum(),
            "tpr_at_fpr": np.mean(pvalues[is_effect] < np.sort(pvalues[200:])[80]),
            "fpr": np.mean(pvalues[200:] <= 0.1),
        }
    )


def test_the_grid(real):
    table = power(
        real, n_per_group=[10, 80], effect_sd=[0.5, 3], null_fraction=[0.5, 1], keep=[1, 0.01]
    )
    assert len(table) == 2**5 * 3
    none = table.query("null_fraction == 1")
    assert none[["tpr", "tpr_at_fpr"]].isna().all(axis=None)
    assert none[["fdp", "fpr"]].notna().all(axis=None)
    for setting in ("n_per_group", "effect_sd", "keep", "fdr"):
        assert table.groupby(setting)["tpr"].mean().is_monotonic_increasing
    alone = power(real, n_per_group=80, effect_sd=3.0, null_fraction=0.5, keep=1.0, n_jobs=1)
    within = table.merge(alone[["n_per_group", "effect_sd", "null_fraction", "keep"]].head(1))
    pd.testing.assert_frame_equal(within, alone, check_dtype=False)


def test_all_tests_see_the_same_replicates(real):
    def own_voom(samples):
        result = scx.stats.voom_test(samples.to_df(), samples.obsm["de_design"])["pvalue"][::-1]
        samples.X[:] = 0
        return result

    def own_wilcoxon(samples):
        shares = samples.X / samples.X.sum(axis=1, keepdims=True)
        return stats.ranksums(*(shares[samples.obs["de_group"] == g] for g in "AB")).pvalue

    table = power(real, effect_sd=2, test=[own_voom, "voom", "wilcoxon", own_wilcoxon, "t-test"])
    found = table.pivot(index=["replicate", "fdr"], columns="test", values="n_discoveries")
    assert found["own_voom"].equals(found["voom"])
    assert found["own_wilcoxon"].equals(found["wilcoxon"])
    assert found.min(axis=None) > 0


def test_a_gene_thinned_to_nothing_is_missed(real):
    tests = {
        "eager": lambda samples: np.zeros(samples.n_vars),
        **{t: t for t in ("voom", "t-test")},
    }
    table = power(real, keep=[0, 0.0002, 1], test=tests)
    eager = table.query("test == 'eager'").groupby("keep")["tpr"].mean()
    assert eager[0] == 0 < eager[0.0002] < 0.5 < eager[1]
    assert not table.query("keep == 0")["n_discoveries"].any()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"test": "deseq"}, "Available: 'voom'"),
        ({"test": lambda _: [0.5]}, "each of 100 genes"),
        ({"test": lambda _: np.full(100, 2)}, "outside"),
        ({"normalization": "TMM"}, "Available"),
        ({"fdr": []}, "at least one"),
        ({"keep": [1, 2]}, "keep"),
        ({"n_per_group": 1}, "from 2 up"),
    ],
)
def test_bad_input(real, options, message):
    with pytest.raises(ValueError, match=message):
        power(real, **options)


@pytest.mark.parametrize("target", [0.1, 0.6])
def test_calibration_reaches_its_target(real, target):
    options = {"n_per_group": 80, "null_fraction": 0.5, "n_genes": 200, "n_replicates": 15}
    sd = scx.tl.calibrate_effect_sd(real, target_tpr=target, rng=0, **options)
    table = power(real, effect_sd=sd, fdr=0.01, **options)
    assert table["tpr"].mean() == pytest.approx(target, abs=0.01)


def test_calibration_says_when_it_cannot(real):
    with pytest.raises(ValueError, match=r"0\.99 cannot be reached: the nearest is 0\."):
        scx.tl.calibrate_effect_sd(real, target_tpr=0.99, keep=0.01, **SMALL)
    with pytest.raises(ValueError, match="no gene has an effect"):
        scx.tl.calibrate_effect_sd(real, null_fraction=1, **SMALL)
    with pytest.raises(ValueError, match="one value"):
        scx.tl.calibrate_effect_sd(real, keep=[0.5, 1], **SMALL)


def test_power_plot(real):
    table = power(real, effect_sd=[1, 2, 4], null_fraction=[0.5, 1], test=["voom", "t-test"])
    axes = scx.pl.power(table)
    assert [ax.get_title() for ax in axes[::2]] == ["null_fraction = 0.5", "null_fraction = 1.0"]
    rows = table.query("fdr == 0.05 and null_fraction == 0.5 and test == 't-test'")
    for ax, column in zip(axes, ("tpr", "fdp"), strict=False):
        assert_same(ax.lines[1].get_ydata(), rows.groupby("effect_sd")[column].mean(), 1e-12)
    with pytest.raises(ValueError, match=r"Available: '0\.01'"):
        scx.pl.power(table, fdr=0.2)


def test_effects_plot(real):
    with pytest.raises(ValueError, match="inject_de_signal"):
        scx.pl.estimated_effects(real)
    scx.tl.inject_de_signal(real, rng=0)
    x, y = scx.pl.estimated_effects(real, 2 * real.var["de_effect"][::-1]).lines[1].get_data()
    assert len(x) == 30
    assert_same(y, 2 * x, 0)
    assert np.corrcoef(*scx.pl.estimated_effects(real).lines[1].get_data())[0, 1] > 0.7


def test_a_numpy_seed_is_the_same_seed(pbmc):
    options = {"n_per_group": 100, "n_genes": 100, "n_replicates": 2, "target_tpr": 0.2}
    first, second = (scx.tl.calibrate_effect_sd(pbmc, rng=s, **options) for s in (0, np.int64(0)))
    assert first == second
