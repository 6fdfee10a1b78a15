"""The tests of gene sets, each sample's values, and their plots."""

from contextlib import closing

import anndata as ad
import dask.array as da
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from helpers import assert_same
from matplotlib import pyplot as plt
from naive_donors import DESIGNS, MODULE, SETS, join, sample, study
from scipy import sparse, stats

import sc_coexpr as scx
from sc_coexpr._counts import bands as _bands
from sc_coexpr.stats.donors import batches as _batches

MEANS = np.geomspace(10, 0.7, 150)


def changes(cells, groupby="arm", **options):
    options = {"modules": SETS, "reference": "ctrl", "sample_key": "donor"} | options
    table = scx.tl.differential_modules(cells, groupby, **{"depth": "row_sums"} | options)
    return table.set_index(["measure", "module"]).sort_index()


@pytest.fixture(scope="module")
def _small():
    cells = study(DESIGNS["partly paired"], 40, lost=True)
    cells.obs["type"] = np.resize(["B", "NK/T"], cells.n_obs)
    cells.obs["sex"] = np.where(cells.obs["donor"] % 2, "F", "M")
    return cells


@pytest.fixture
def small(_small):
    return _small.copy()


@pytest.mark.parametrize(
    ("donors", "n_cells"), [*((d, 60) for d in DESIGNS.values()), ((range(3), range(3, 6)), 600)]
)
def test_a_lost_module_is_found(donors, n_cells):
    table = changes(study(donors, n_cells, lost=True))
    assert table["padj"]["coherence", "M1"] < 0.05 < table["padj"].drop(("coherence", "M1")).min()
    assert table["change"]["coherence", "M1"] == pytest.approx(-0.58, abs=0.12)


@pytest.mark.parametrize("options", [{"fold": 4}, {"fold": 0.25}, {"depth": 0.25}], ids=str)
def test_a_change_of_mean_or_depth_is_no_change_of_coherence(options):
    table = changes(study(DESIGNS["paired"], 800, spread=0, **options))
    assert_same(table["change"]["coherence"], 0, 0.025)
    assert_same(table["change"]["activity"], [np.log2(options.get("fold", 1)), 0], 0.05)


def test_unchanged_sets_have_uniform_p_values():
    rng, donors = np.random.default_rng(0), np.arange(10)
    means = np.full(900, 2) * rng.lognormal(0, 0.2, (10, 900))
    samples = []
    for own, depth in zip(means, np.repeat([1, 0.25], 5), strict=True):
        level = np.repeat(rng.gamma(4, 1 / 4, (80, 300)), 3, axis=1) * rng.gamma(
            4, 1 / 4, (80, 900)
        )
        samples.append((rng.poisson(depth * own * level), np.full(80, depth)))
    cells = join(samples, donor=donors, arm=donors // 5)
    sets = dict(enumerate(cells.var_names.to_numpy().reshape(300, 3)))
    table = changes(cells, modules=sets, reference=0, depth="seq_depth")
    for measure in ("activity", "coherence"):
        assert 0.015 < np.mean(table["pvalue"][measure] < 0.05) <= 0.07
        assert_same(table["padj"][measure], stats.false_discovery_control(table["pvalue"][measure]))


def test_one_foreign_cell_changes_no_conclusion():
    cells = study(DESIGNS["unpaired"], 60, lost=True)
    before, counts = changes(cells, correct_depth=False, depth="seq_depth"), cells.X.toarray()
    counts[-1, MODULE > 0] *= 20
    cells.X = counts
    after = changes(cells, correct_depth=False, depth="seq_depth")
    assert (after["padj"] < 0.05).equals(before["padj"] < 0.05)
    assert_same(after["change"], before["change"], 0.08)


def test_a_trait_gives_a_slope_and_a_covariate_explains_one():
    rng, doses = np.random.default_rng(0), np.tile([0.0, 10, 20], 8)
    samples = [
        sample(rng, 150, [0.1 + 0.02 * dose, 0.5], MEANS * 2 ** (0.05 * dose * (MODULE == 2)))
        for dose in doses
    ]
    cells = join(samples, donor=np.arange(24) // 3, dose=doses, noisy=doses + rng.normal(0, 4, 24))
    table = changes(cells, "dose", reference=None)
    assert table["change"]["coherence", "M1"] == pytest.approx(0.02, abs=0.003)
    assert table["change"]["activity", "M2"] == pytest.approx(0.05, abs=0.005)
    assert (table["level"] == "dose").all()
    assert changes(cells, "noisy", reference=None)["padj"].min() < 1e-3
    assert changes(cells, "noisy", reference=None, covariates="dose")["padj"].min() > 0.05


def test_each_cell_type_and_condition_is_tested_as_if_alone(small):
    small.obs.loc[small.obs["donor"] > 8, "arm"] = "other"
    small.obs.loc[small.obs["donor"].isin([0, 1, 2]) & (small.obs["type"] == "B"), "type"] = "rare"
    with pytest.warns(UserWarning, match="'rare, other' .Too little replication"):
        table = changes(small, within="type", correct_depth=False)
    assert table.columns[0] == "type"
    groups = table.groupby(["type", "level"])
    assert len(groups) == 4
    for (cell_type, level), found in groups:
        alone = changes(small[small.obs["type"] == cell_type], group=level, correct_depth=False)
        assert_same(found[["change", "se", "pvalue"]], alone[["change", "se", "pvalue"]], 1e-6)


def test_stored_modules_by_group_are_tested_where_they_were_found(small):
    small.layers["counts"], small.X = small.X, small.X * 0.5
    scx.tl.coexpression(small, groupby="type", layer="counts")
    scx.tl.gene_modules(small)
    found = scx.get.modules(small)
    table = changes(small, modules="module", within="type").loc["activity"].reset_index()
    assert {*zip(table["type"], table["module"], strict=True)} == {
        *zip(found["group"], found["source"], strict=True)
    }
    assert "NK/T: M1" in scx.tl.module_preservation(small, rng=0)["module"].tolist()


def test_sets_that_say_nothing_are_nan_and_signs_count(small):
    counts = small.X.toarray()
    counts[:, 0], counts[small.obs["arm"] == "ctrl", 5] = 0, 0
    small.X = counts
    rows = [("none", "g0", 1), ("off", "g5", 1), ("off", "g10", 1), ("same", "g1", 1)]
    rows += [("same", "g6", 2), ("opposed", "g1", 1), ("opposed", "g6", -1), ("same", "x", 1)]
    sets = pd.DataFrame(rows, columns=["source", "target", "weight"])
    table = changes(small, modules=sets)
    assert table["n_genes"].tolist() == [0, 2, 2, 2, 0, 1, 2, 2]
    assert table["padj"].isna().tolist() == [True, *[False] * 3, True, True, False, False]
    values = scx.tl.sample_coexpression(small, "donor", modules=sets).to_df()
    assert_same(values["opposed"], -values["same"])
    assert scx.tl.module_preservation(small, sets)["pvalue"].isna().tolist() == [1, 0, 0, 0]


@pytest.mark.parametrize(
    "function", [scx.tl.differential_modules, scx.tl.differential_coexpression]
)
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"covariates": ["sex", "batch"]}, "'arm' is confounded with 'batch'. Among"),
        ({"covariates": "seq_depth"}, "'seq_depth' varies within the sample 0 in ctrl"),
        ({"covariates": "gaps"}, "'gaps' is missing"),
        ({"covariates": "lane"}, "given 'lane', rests on a single value of 'donor'"),
        ({"reference": None}, "Pass reference.*'ctrl', 'stim'"),
        ({"reference": None, "groupby": "one"}, "the same in every sample"),
        ({"reference": None, "groupby": "seq_depth"}, "Too few cells.*'seq_depth'"),
        ({"within": "arm"}, "cannot be 'arm'"),
        ({"within": "batch"}, "No group can be tested"),
        ({"within": "kind"}, "Unknown obs column 'kind'"),
    ],
)
def test_a_design_that_cannot_be_estimated_names_its_columns(small, function, options, message):
    obs = small.obs
    obs["batch"], obs["one"], obs["gaps"] = (
        obs["arm"].str.upper(),
        1.0,
        obs["donor"].replace(3, None),
    )
    obs["lane"] = obs["batch"].where(obs["donor"] != 5, "both")
    options = {"groupby": "arm", "reference": "ctrl", "sample_key": "donor"} | options
    with pytest.raises(ValueError, match=message):
        function(small, **options, **{"modules": SETS} if "modules" in function.__name__ else {})
    assert not small.uns


def test_each_samples_value_is_near_its_truth_whatever_its_mean():
    rng, truth = np.random.default_rng(0), np.linspace(0.1, 0.8, 30)
    folds = np.resize([1, 4], 30)
    samples = [
        sample(rng, 300, [r, 0.5], MEANS * fold ** (MODULE == 2))
        for r, fold in zip(truth, folds, strict=True)
    ]
    cells = join(samples, donor=np.arange(30), fold=folds)
    found = scx.tl.sample_coexpression(cells, "donor", modules=SETS, depth="row_sums")
    assert found.obs.columns.tolist() == ["donor", "fold", "n_cells"]
    errors = (found.X - np.c_[truth, np.full(30, 0.5)]) / found.layers["se"]
    assert 0.7 < np.sqrt(np.mean(errors**2)) < 1.3
    assert abs(found.X[::2, 1].mean() - found.X[1::2, 1].mean()) < 0.025
    assert np.diff(found.layers["activity"][:, 1])[::2].mean() == pytest.approx(2, abs=0.1)
    edges = pd.DataFrame({"gene_1": ["g0", "g2"], "gene_2": ["g5", "g3"]})
    pairs = scx.tl.sample_coexpression(cells, "donor", pairs=edges, depth="row_sums")
    assert pairs.var_names.tolist() == ["g0 & g5", "g2 & g3"]
    assert 0.7 < np.std((pairs.X - np.c_[truth, np.zeros(30)]) / pairs.layers["se"]) < 1.3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"pairs": ("g0", "g1")}, "at least one pair"),
        ({"pairs": pd.DataFrame({"a": ["g0"], "b": ["g1"]})}, "'gene_1' and 'gene_2'"),
        ({"pairs": [("g0", "g0")]}, "with themselves: 'g0'"),
        ({"pairs": [("g0", "h")]}, "Unknown gene 'h'"),
        ({"pairs": [("g0", "g1")], "modules": SETS}, "not both"),
        ({}, "module"),
    ],
)
def test_bad_pairs(small, options, message):
    with pytest.raises(ValueError, match=message):
        scx.tl.sample_coexpression(small, "donor", **options)


def test_a_module_is_preserved_only_where_it_is_coherent(small, monkeypatch):
    monkeypatch.setattr(_batches, "_MOST_CELLS", 250)
    table = scx.tl.module_preservation(small, SETS, groupby="arm", covariates="donor", rng=0)
    assert table.columns.tolist() == [
        "group",
        "module",
        "n_genes",
        "coherence",
        "z",
        "pvalue",
        "padj",
    ]
    assert (table["padj"] < 0.01).tolist() == [True, True, False, True]
    assert_same(table["coherence"], [0.58, 0.58, 0, 0.58], 0.12)


def test_random_sets_are_not_preserved_though_they_are_coherent(small):
    rng = np.random.default_rng(0)
    sets = {k: rng.choice(small.var_names, 20, replace=False) for k in range(500)}
    table = scx.tl.module_preservation(small, sets, covariates=["arm", "donor"], rng=0)
    assert np.mean(table["coherence"] > 0) > 0.9
    assert 0.02 < np.mean(table["pvalue"] < 0.05) <= 0.07


@pytest.mark.parametrize("covariate", ["class", "level"])
def test_a_shift_between_batches_is_not_preservation(covariate):
    rng = np.random.default_rng(0)
    levels = np.repeat([1, 4], 4) * rng.lognormal(0, 0.05, 8)
    samples = [sample(rng, 50, [0, 0], MEANS * level ** (MODULE == 1)) for level in levels]
    cells = join(samples, level=levels, **{"class": levels > 2})
    cells.obs["level"] += rng.normal(0, 0.01, cells.n_obs)
    pooled, adjusted = (
        scx.tl.module_preservation(cells, SETS, covariates=c, rng=0) for c in (None, covariate)
    )
    assert pooled["coherence"][0] > 0.4
    assert adjusted["coherence"][0] < 0.05


def everything(cells, **options):
    options = {"depth": "row_sums"} | options
    table = changes(cells, within="type", covariates="sex", **options)
    values = scx.tl.sample_coexpression(cells, "donor", modules=SETS, groupby="arm", **options)
    kept = scx.tl.module_preservation(
        cells, SETS, groupby="arm", covariates="sex", rng=0, **options
    )
    parts = table[["change", "se"]], values.X, *values.layers.values(), kept[["coherence", "z"]]
    return np.concatenate([np.ravel(each) for each in parts])


@pytest.mark.parametrize("kind", ["threads", "dense", "backed", "dask", "raw", "symbols"])
def test_the_form_of_the_input_changes_nothing(small, kind, tmp_path, monkeypatch):
    monkeypatch.setattr(_bands, "_ENTRIES_PER_BAND", 8000)
    expected, options = everything(small, n_jobs=1), {"n_jobs": 3}
    if kind == "backed":
        small.write_h5ad(tmp_path / "cells.h5ad")
        with closing((backed := ad.read_h5ad(tmp_path / "cells.h5ad", backed="r")).file):
            assert_same(everything(backed), expected)
        return
    if kind == "dense":
        small.X = small.X.toarray()
    elif kind == "dask":
        dense = da.from_array(small.X.toarray(), (130, 150))
        small.X = dense.map_blocks(sparse.csr_matrix, meta=small.X[:0, :0])
    elif kind == "raw":
        small.raw, options = small.copy(), {"use_raw": True}
        small.X = small.X * 0.5
    elif kind == "symbols":
        small.var["symbol"], options = small.var_names, {"gene_symbols": "symbol"}
        small.var_names = "id" + small.var_names
    assert_same(everything(small, **options), expected, 0 if kind == "threads" else 1e-4)


def test_a_cluster_gives_what_memory_gives(small):
    options = {"modules": SETS, "depth": "row_sums"}
    expected = scx.tl.sample_coexpression(small, "donor", **options)
    small.X = da.from_array(small.X.toarray(), (320, 150))
    with (
        LocalCluster(n_workers=1, processes=False, dashboard_address=None) as cluster,
        Client(cluster),
    ):
        found = scx.tl.sample_coexpression(small, "donor", **options)
    assert_same([found.X, found.layers["se"]], [expected.X, expected.layers["se"]])


def test_within_cannot_overwrite_a_column_of_the_result(small):
    small.obs["level"] = small.obs["type"]
    with pytest.raises(ValueError, match="a column 'level' of its own"):
        changes(small, within="level")


def test_two_types_own_modules_share_no_row(small):
    rows = [(kind, "M1", gene) for kind in ("B", "NK/T") for gene in SETS["M1"]]
    own = pd.DataFrame(rows, columns=["group", "source", "target"])
    table = scx.tl.differential_modules(
        small, "arm", modules=own, reference="ctrl", sample_key="donor", within="type"
    )
    [ax] = scx.pl.differential_modules(table[table["measure"] == "activity"])
    assert [label.get_text() for label in ax.get_yticklabels()] == ["B: M1", "NK/T: M1"]
    plt.close("all")


def test_the_plots_show_the_tables(small, tmp_path):
    options = {"modules": SETS, "reference": "ctrl", "sample_key": "donor", "within": "type"}
    table = scx.tl.differential_modules(small, "arm", **options)
    coherence = table[table["measure"] == "coherence"]
    ax = scx.pl.differential_modules(table)[1]
    assert_same(ax.images[0].get_array().T.ravel(), coherence["change"])
    assert ax.lines[0].get_xydata().tolist() == [[0, 0], [1, 0]]
    [ax] = scx.pl.differential_modules(coherence[coherence["type"] == "B"], n_modules=1)
    assert [label.get_text() for label in ax.get_yticklabels()] == ["M1"]
    assert_same(ax.containers[0][0].get_xdata().astype(float), coherence["change"].iloc[:1])

    table = scx.tl.module_preservation(small, SETS, groupby=["arm", "type"], rng=0)
    ax = scx.pl.module_preservation(table)
    assert ax.get_xticklabels()[1].get_text() == "ctrl, NK/T"
    assert len(ax.lines[0].get_xydata()) == 6

    scx.tl.sample_coexpression(small, "donor", modules=SETS, groupby="arm").write(
        tmp_path / "s.h5ad"
    )
    samples = ad.read_h5ad(tmp_path / "s.h5ad")
    ax = scx.pl.sample_coexpression(samples, "M1", measure="activity")
    assert len(ax.lines) == 4  # the donors who are in both arms
    assert_same(ax.collections[0].get_offsets()[:, 1], samples.layers["activity"][:, 0])
    with pytest.raises(ValueError, match="Unknown module 'M9'"):
        scx.pl.sample_coexpression(samples, "M9")
    with pytest.raises(ValueError, match=r"the table of scx\.tl\.differential_modules"):
        scx.pl.differential_modules(table)
    plt.close("all")
