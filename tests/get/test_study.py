"""A whole study: modules, tables and plots for every cell type at once."""

import io
from itertools import combinations

import anndata as ad
import networkx as nx
import numpy as np
import pandas as pd
import pytest
from helpers import assert_same
from matplotlib import pyplot as plt
from scipy import sparse, stats

import sc_coexpr as scx
from sc_coexpr.stats.modules.graph import _reached_by

SHARED, OWN, MARKERS = ([f"g{j}" for j in range(k, k + 12)] for k in (0, 12, 24))
TYPES = [3, 10, 7]


def make_study():
    """All types have one module, type 3 another, and 3% of type 7 are doublets with type 10."""
    rng = np.random.default_rng(0)
    kind, donor = np.repeat(TYPES, 300), np.arange(900) % 6
    normal = rng.normal(size=(900, 130))
    normal[:, :12] += rng.normal(size=(900, 1))
    normal[kind == 3, 12:24] += rng.normal(size=(300, 1))
    level = np.exp(0.5 * normal) * rng.uniform(2, 5, 130)
    level[:, 24:36] *= np.where((kind == 10) | ((kind == 7) & (np.arange(900) < 609)), 4, 0.1)[
        :, None
    ]
    depth = np.rint(rng.lognormal(8, 0.3, 900))
    obs = {"type": kind, "donor": pd.Categorical([f"d{k}" for k in donor]), "total_counts": depth}
    return ad.AnnData(
        sparse.csr_matrix(rng.poisson(level * depth[:, None] / 3000)),
        pd.DataFrame(obs).rename(index="c{}".format),
        pd.DataFrame(index=[f"g{j}" for j in range(130)]),
    )


@pytest.fixture(scope="module")
def _study():
    adata = make_study()
    scx.tl.coexpression(adata, groupby="type", covariates="donor", n_top_genes=None)
    scx.tl.gene_modules(adata)
    return adata


@pytest.fixture
def study(_study):
    yield _study.copy()
    plt.close("all")


def members(adata, **options):
    return scx.get.modules(adata, **options).groupby("source")["target"].agg(frozenset)


def name_of(adata, genes, group):
    found = members(adata, group=group)
    return found.index[found.map(set(genes).issubset)].item()


GETTERS = [scx.get.edges, scx.get.modules, scx.get.genes, scx.get.module_summary]


@pytest.mark.parametrize("getter", GETTERS)
def test_the_table_of_all_groups_is_theirs_one_by_one(study, getter):
    table = getter(study)
    assert table["group"].unique().tolist() == [3, 7, 10]
    for group, own in table.groupby("group"):
        expected = getter(study, group=group).reset_index(drop=True)
        pd.testing.assert_frame_equal(own.drop(columns="group").reset_index(drop=True), expected)


def test_all_groups_get_the_modules_that_each_would(study):
    assert set(members(study, group=3)) == {frozenset(SHARED), frozenset(OWN)}
    for group in TYPES:
        scx.tl.gene_modules(study, group=group, key_added="one")
        assert scx.get.modules(study, key="one").equals(scx.get.modules(study, group=group))
        assert_same(scx.get.module_scores(study, key="one"), scx.get.module_scores(study)[group])
        summary = scx.get.module_summary(study, key="one")
        pd.testing.assert_frame_equal(summary, scx.get.module_summary(study, group=group))
    scx.tl.gene_modules(study, group=3)
    assert ("module" in study.var, "module" in study.varm) == (True, False)
    with pytest.raises(ValueError, match="not of group 7"):
        scx.get.modules(study, group=7)


def test_labels_of_several_columns_come_back_as_they_were():
    adata = make_study()[:600].copy()
    adata.obs["name"], adata.obs["flag"] = "NK/T", adata.obs["type"] == 3
    scx.tl.coexpression(adata, groupby=["name", "flag"])
    scx.tl.gene_modules(adata)
    for each in (adata, adata[:300]):
        for getter in GETTERS:
            assert set(getter(each)["group"]) == {("NK/T", False), ("NK/T", True)}
    assert scx.get.module_scores(adata).columns[0] == (("NK/T", False), "M1")
    assert scx.pl.module_overlap(adata).get_xticklabels()[0].get_text().startswith("NK/T, ")
    plt.close("all")


def test_a_group_without_modules_is_named():
    adata = make_study()[:312].copy()
    scx.tl.coexpression(adata, groupby="type")
    with pytest.warns(UserWarning, match="Found no module in '10'"):
        scx.tl.gene_modules(adata, min_size=12)
    assert set(scx.get.module_summary(adata)["group"]) == {3}
    assert scx.get.module_scores(adata, group=10).shape == (312, 0)
    assert scx.get.module_overlap(adata).empty


@pytest.mark.filterwarnings("ignore:.*(zarr|Zarr|shard)")
def test_results_survive_saving_and_subsetting(study, tmp_path):
    scx.tl.consensus_modules(study)
    scx.tl.score_modules(study, scx.get.modules(study))

    def tables(adata):
        return [
            *(getter(adata) for getter in [*GETTERS, scx.get.module_overlap]),
            *(scx.get.module_scores(adata, key=key) for key in ("module", "consensus", "scores")),
            scx.get.module_summary(adata, key="consensus"),
        ]

    expected = tables(study)
    study.write_h5ad(path := tmp_path / "study.h5ad")
    study.write_zarr(tmp_path / "study.zarr")
    backed, lazy = ad.read_h5ad(path, backed="r"), ad.experimental.read_lazy(path)
    for outside in (backed, lazy):
        scx.tl.score_modules(outside, "module")
        assert_same(outside.obsm["X_scores"], study.obsm["X_module"])
    backed.file.close()
    for found, table in zip(tables(ad.read_zarr(tmp_path / "study.zarr")), expected, strict=True):
        assert found.to_csv() == table.to_csv()

    some = study[::-2, :5:-1].copy()
    kept = expected[1][expected[1]["target"].isin(some.var_names)].reset_index(drop=True)
    assert scx.get.modules(some).equals(kept)
    assert scx.get.module_scores(some).equals(scx.get.module_scores(study).iloc[::-2])
    assert scx.get.module_summary(some)["n_genes"].sum() == len(kept)


def test_genes_and_graph_agree_with_the_edges(study):
    edges, genes = scx.get.edges(study, group=3), scx.get.genes(study, group=3)
    degree = pd.concat([edges["gene_1"], edges["gene_2"]]).value_counts()
    assert genes["degree"][genes["degree"] > 0].to_dict() == degree.to_dict()
    table = scx.get.modules(study, group=3).set_index("target")
    assert genes["module"].dropna().to_dict() == table["source"].to_dict()
    assert genes["strength"].dropna().to_dict() == table["weight"].to_dict()
    graph = scx.get.graph(study, group=3)
    assert dict(graph.degree) == degree.to_dict()
    assert graph.nodes["g0"] == genes.loc["g0"].to_dict()
    assert graph.edges[tuple(edges.iloc[0, :2])] == edges.iloc[0, 2:].to_dict()
    whole = scx.get.graph(study)
    assert whole.number_of_edges() == len(scx.get.edges(study))
    assert whole.nodes[3, "g0"] == {"group": 3, **graph.nodes["g0"]}
    nx.write_graphml(whole, io.BytesIO())


def test_scores_follow_their_formula(study):
    table = pd.DataFrame({"source": "set", "target": ["g1", "g40", "no"], "weight": [2, -1, 5]})
    depth = study.obs["total_counts"].to_numpy()
    logs = np.log1p(study[:, ["g1", "g40"]].X.toarray() / depth[:, None] * np.median(depth))
    plain = logs @ [2, -1]
    scx.tl.score_modules(study, table)
    assert_same(scx.get.module_scores(study, key="scores")["set"], stats.zscore(plain))
    assert study.uns["scores"]["n_missing"].tolist() == [1]

    study.obs["age"] = plain + np.random.default_rng(0).normal(size=900)
    design = np.column_stack([pd.get_dummies(study.obs["donor"]), study.obs["age"]]).astype(float)
    scx.tl.score_modules(study, table, covariates=["donor", "age"])
    left = plain - design @ np.linalg.lstsq(design, plain)[0]
    assert_same(study.obsm["X_scores"][:, 0], stats.zscore(left))


def test_other_data_get_the_same_scores(study):
    other = make_study()[:, ::-1].copy()
    scx.tl.score_modules(other, scx.get.modules(study))
    found, expected = scx.get.module_scores(other, key="scores"), scx.get.module_scores(study)
    assert found.columns.tolist() == expected.columns.tolist()
    assert_same(found, expected)


def test_overlaps_are_fishers_test_among_the_tested_genes():
    adata = make_study()
    scx.tl.coexpression(adata, groupby="type", n_top_genes=100)
    scx.tl.gene_modules(adata)
    tested = scx.get.genes(adata).query("tested").groupby("group")["gene"].agg(set)
    modules = scx.get.modules(adata).groupby(["group", "source"])["target"].agg(set)
    sets = {"one": {*SHARED[:5], *OWN[:2], *MARKERS, "absent"}, "two": set(adata.var_names[10:70])}
    between, with_sets = scx.get.module_overlap(adata), scx.get.module_overlap(adata, sets)
    assert len(between) == sum(a[0] != b[0] for a, b in combinations(modules.index, 2))
    assert len(with_sets) == 2 * len(modules)
    for table in (between, with_sets):
        assert_same(table["padj"], stats.false_discovery_control(table["pvalue"]), 1e-12)
        for row in table.to_dict("records"):
            universe = tested[row["group"]] & tested[row.get("other_group", row["group"])]
            other = sets.get(row["other"]) or modules[row["other_group"], row["other"]]
            a, b = modules[row["group"], row["module"]] & universe, other & universe
            counts = [[len(a & b), len(a - b)], [len(b - a), len(universe - a - b)]]
            assert row["pvalue"] == pytest.approx(stats.fisher_exact(counts, "greater").pvalue)
            assert row["jaccard"] == len(a & b) / len(a | b)
            assert set(row["genes"].split(", ")) - {""} == a & b
    own = scx.get.module_overlap(adata, group=3)
    assert len(own) == (between["group"] == 3).sum()


def test_the_summary_tells_doublets_from_a_programme(study):
    study.obs["state"] = np.where(np.ravel(study[:, OWN].X.sum(axis=1)) > 60, "on", "off")
    study.var["symbol"] = ["RPL7", "Rps27a", "RPS6KA1", "MT-CO1", *study.var_names[4:]]
    summary = scx.get.module_summary(study, gene_symbols="symbol").set_index(["group", "module"])
    doublets = summary.loc[7, name_of(study, MARKERS, 7)]
    assert (doublets["highest_in"], doublets["n_cells"] <= 9) == (10, True)
    assert summary["note"].str.contains("contamination").sum() == 1
    assert doublets["note"] == "possible contamination; few cells; higher in 10"
    own = summary.loc[3, name_of(study, OWN, 3)]
    assert (own["explained_by"], own["explained_level"]) == ("state", "on")

    assert summary["explained_by"].isna().equals(summary["explained_share"] < 0.05)
    assert summary["explained_by"].isna().any()

    name, cells = name_of(study, SHARED, 3), study.obs["type"] == 3
    row, score = summary.loc[3, name], scx.get.module_scores(study, group=3)[name][cells]
    assert (row["ribosomal_share"], row["mitochondrial_share"]) == (2 / 12, 1 / 12)
    block = scx.get.matrix(study, group=3).loc[SHARED, SHARED].to_numpy()
    assert_same(row["coherence"], block[np.triu_indices(12, 1)].mean())
    assert_same(row["depth_correlation"], score.corr(np.log(study.obs["total_counts"])))
    squares = ((score - score.mean()) ** 2).sort_values(ascending=False)
    carriers = squares.index[squares.cumsum() - squares < squares.sum() / 2]
    assert row["n_cells"] == len(carriers)
    assert row["n_donors"] == study.obs.loc[carriers, "donor"].nunique()
    score, state = scx.get.module_scores(study, group=3)[own.name[1]][cells], study.obs["state"]
    r2 = score.corr((state == "on").astype(float)) ** 2
    assert_same(own["explained_share"], 1 - (1 - r2) * 299 / 298)


def test_a_consensus_keeps_what_the_groups_share(study):
    scx.tl.consensus_modules(study)
    assert members(study, key="consensus").tolist() == [frozenset(SHARED)]
    assert scx.get.module_overlap(study, "consensus").head(3)["jaccard"].eq(1).all()
    scx.tl.consensus_modules(study, groups=[3, 7], min_share=0)
    assert members(study, key="consensus").tolist() == [frozenset(SHARED)]
    with pytest.raises(ValueError, match="two or more groups"):
        scx.tl.consensus_modules(study, groups=[3, 3])


@pytest.mark.parametrize("share", [0, 0.5, 0.8, 1])
def test_the_consensus_estimate_is_what_enough_groups_reach(share):
    rng = np.random.default_rng(0)
    values, weights = rng.normal(size=(5, 40)), rng.uniform(1, 9, 5)
    for found, own in zip(_reached_by(values, weights, share), values.T, strict=True):
        enough = [v for v in own if weights[own >= v].sum() > share * weights.sum() + 1e-9]
        assert found == min(max(enough, default=own.min()), np.sort(own)[-2])


def test_plots_draw_the_tables(study):
    table, scores = scx.get.modules(study), scx.get.module_scores(study)
    hubs = table.groupby(["group", "source"]).head(3)
    ax = scx.pl.module_hubs(study, n_genes=3)
    assert [text.get_text() for text in ax.texts] == hubs["target"].tolist()
    assert_same(ax.images[0].get_array().ravel(), hubs["weight"])
    ax = scx.pl.module_scores(study)
    assert_same(ax.images[0].get_array(), scores.groupby(study.obs["type"]).mean().T)
    assert len(ax.patches) == scores.shape[1]
    scx.tl.score_modules(study, {"a": SHARED})
    assert scx.pl.module_scores(study, "donor", key="scores").images[0].get_shape() == (1, 6)
    ax = scx.pl.module_overlap(study)
    names = np.array([label.get_text() for label in ax.get_xticklabels()])
    dots = set(map(frozenset, names[ax.collections[0].get_offsets().astype(int)]))
    assert dots == {
        frozenset([f"{row.group}: {row.module}", f"{row.other_group}: {row.other}"])
        for row in scx.get.module_overlap(study).query("padj <= 0.05").itertuples()
    }
    ax = scx.pl.module_overlap(study, {"own": OWN, "unrelated": ["g100", "g101"]})
    assert [label.get_text() for label in ax.get_xticklabels()] == ["own"]
