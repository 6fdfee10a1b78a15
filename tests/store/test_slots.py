"""A call replaces its own earlier result, and nothing else."""

import copy
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from helpers import assert_same, simulate
from hypothesis import example, given, settings
from hypothesis import strategies as st
from scipy import sparse

import sc_coexpr as scx

TABLES = ("obs", "var", "obsm", "varm", "varp", "layers", "uns")
SHARED = ("uns", "recorded_depths")


def network(**options):
    return "network", lambda adata, key: scx.tl.coexpression(adata, key_added=key, **options)


CALLS = {
    "plain": network(),
    "se": network(se=True, shrink=True),
    "grouped": network(groupby="arm"),
    "targets": network(targets="g0"),
    "differential": (
        "network",
        lambda adata, key: scx.tl.differential_coexpression(
            adata, "arm", reference=0, sample_key="donor", key_added=key
        ),
    ),
    "modules": ("modules", lambda adata, key: scx.tl.gene_modules(adata, key_added=key)),
    "scores": (
        "scores",
        lambda adata, key: scx.tl.score_modules(adata, {"set": ["g0", "g1"]}, key_added=key),
    ),
    "margins": ("margins", lambda adata, key: scx.pp.fit_gamma_params(adata)),
    "thin": ("thin", lambda adata, key: scx.pp.thin_counts(adata, 0.5, key_added=key)),
    "inject": ("inject", lambda adata, key: scx.tl.inject_de_signal(adata, key_added=key)),
    "design": (
        "inject",
        lambda adata, key: scx.tl.inject_de_signal(adata, design=adata.obs[["arm"]], key_added=key),
    ),
}
SUFFIXES = "se z unshrunk group0 group0_z group depth depth_sums target tested strength design"
KEYS = ["a", "a", "a", "a_se", "a_z", "a_group0", "a_depth", "a_tested", "X_a", "gamma"]
NAMES = ["a", "X_a", "gamma_mean", "gamma_depth", SHARED[1], *(f"a_{s}" for s in SUFFIXES.split())]


def study(seed=0):
    adata = simulate(120, 14, module=7, top=60, bottom=20, seed=seed)
    adata.obs["arm"], adata.obs["donor"] = np.arange(120) % 2, np.arange(120) % 3
    adata.obs_names = f"{seed}_" + adata.obs_names
    adata.obs["total_counts"] = adata.obs["depth"]
    return adata


def put(adata, table, name):
    n, g = adata.shape
    shape = {"obs": n, "var": g, "obsm": (n, 3), "varm": (g, 3), "varp": (g, g), "layers": (n, g)}
    getattr(adata, table)[name] = (
        np.full(shape[table], 7) if table in shape else {"params": {"k": 7}}
    )


def frozen(value):
    if isinstance(value, dict):
        return {name: frozen(each) for name, each in value.items()}
    return repr(np.asarray(value.toarray() if sparse.issparse(value) else value).tolist())


def contents(adata):
    slots = {(t, name): value for t in TABLES for name, value in getattr(adata, t).items()}
    return frozen({**slots, "X": adata.X})


@settings(max_examples=100)
@given(
    st.lists(
        st.tuples(st.sampled_from(TABLES), st.sampled_from(NAMES)).filter(
            lambda slot: not slot[1].endswith("_sums")
        )
        | st.tuples(st.sampled_from(list(CALLS)), st.sampled_from(KEYS)),
        min_size=2,
        max_size=8,
    )
)
@example([("layers", "a"), ("obs", "a_depth"), ("thin", "a")])
@example([("var", "a_target"), ("plain", "a"), ("targets", "a")])
@example([("plain", "a_se"), ("plain", "a"), ("se", "a"), ("plain", "a_group0"), ("grouped", "a")])
@example([("design", "a"), ("obs", "a_group"), ("design", "a"), ("inject", "a"), ("thin", "a")])
@example([("uns", "recorded_depths"), ("thin", "a"), ("obs", "gamma_depth"), ("margins", "a")])
def test_nothing_else_ever_changes(steps):
    adata, owners = scx.tl.coexpression(study(), copy=True), {}
    for action, key in steps:
        if action in TABLES:
            if key not in getattr(adata, action):
                put(adata, action, key)
            continue
        kind, call = CALLS[action]
        owner, before = (kind, kind == "margins" or key), contents(adata)
        try:
            call(adata, key)
        except ValueError as error:
            # It is refused only for something that is not its own, and then it writes nothing.
            foreign = [slot for slot in before if slot != "X" and owners.get(slot) != owner]
            refusal = str(error)
            assert any(f"overwrite adata.{t}[{name!r}]" in refusal for t, name in foreign)
            assert contents(adata) == before
            continue
        after = contents(adata)
        for slot in before:
            if owners.get(slot) not in (owner, "shared"):
                assert after.get(slot) == before[slot], slot
        owners = {slot: each for slot, each in owners.items() if slot in after}
        owners |= {s: "shared" if s == SHARED else owner for s in after.keys() - before.keys()}


def run_all(adata, names=("se", "modules", "margins", "thin", "inject")):
    keys = {"modules": "module", "thin": "thinned", "inject": "de", "design": "de"}
    for name in names:
        CALLS[name][1](adata, keys.get(name, "coexpr"))
    return adata


@pytest.mark.parametrize(
    ("first", "second"),
    [("se", "grouped"), ("grouped", "targets"), ("differential", "plain"), ("inject", "design")],
)
def test_a_new_result_leaves_nothing_of_the_old(first, second):
    fresh = run_all(study(), [second])
    assert contents(run_all(study(), [first, second])).keys() == contents(fresh).keys()


def test_a_deleted_slot_is_not_lent_to_another_result():
    adata = run_all(study(), ["se"])
    del adata.varp["coexpr_se"]
    with pytest.raises(ValueError, match=r"delete adata.uns\['coexpr'\]"):
        scx.tl.coexpression(adata, key_added="coexpr_se")


def test_an_entry_that_the_user_replaced_is_theirs():
    adata = run_all(study(), ["inject"])
    adata.uns["de"] = {"params": {"groupby": "arm"}, "names": []}
    with pytest.raises(ValueError, match=r"overwrite adata.uns\['de'\]"):
        scx.tl.inject_de_signal(adata)


def test_everything_runs_again_on_what_is_derived(tmp_path):
    adata = run_all(study())
    adata.var["gamma_mean"] *= 2
    adata.write_h5ad(tmp_path / "saved.h5ad")
    simulated = scx.tl.simulate_copula(adata, rng=0)
    null = scx.tl.null_dataset(adata, 50, n_genes=14, rng=0)
    for derived in (adata[:100, 1:], ad.read_h5ad(tmp_path / "saved.h5ad"), simulated, null):
        assert scx.get.edges(run_all(derived), max_padj=1).shape[0] >= 78
    assert scx.tl.null_dataset(null, 10, n_genes=5).n_obs == 20


def test_a_null_data_set_keeps_the_users_groups():
    adata = study()
    adata.obs["group"] = "mine"
    with pytest.raises(ValueError, match=r"overwrite adata.obs\['group'\].*key_added"):
        scx.tl.null_dataset(adata, 10, n_genes=5)
    null = scx.tl.null_dataset(adata, 10, n_genes=5, key_added="half")
    assert (set(null.obs["group"]), set(null.obs["half"])) == ({"mine"}, {"A", "B"})
    with pytest.raises(ValueError, match="overwrite"):
        scx.tl.null_dataset(null, 5, n_genes=5)
    assert scx.tl.null_dataset(null, 5, n_genes=5, key_added="other").n_obs == 10


@pytest.fixture
def old():
    return ad.read_h5ad(Path(__file__).parents[1] / "saved" / "release_0_2.h5ad")


def test_results_of_release_0_2_are_read(old):
    assert len(scx.get.modules(old)) == 10
    with pytest.raises(ValueError, match="was an array"):
        scx.tl.gene_modules(old)
    modules = scx.get.modules(old)
    assert_same(scx.get.module_scores(old), old.obsm["X_module"], 0)
    assert scx.get.genes(old)["module"].tolist() == old.var["module"].tolist()
    assert scx.get.module_overlap(old, modules)["n_tested"].eq(10).all()
    assert scx.get.module_summary(old)["n_genes"].sum() == 10
    scx.tl.gene_modules(old, min_size=3, depth=np.full(90, 1000))
    assert scx.get.modules(old)["target"].isin(modules["target"]).all()


@pytest.mark.filterwarnings("ignore:The depth is the sum of only 10 genes")
def test_results_of_release_0_2_are_ours(old):
    assert scx.tl.null_dataset(old, 10, n_genes=5).n_obs == 20
    old.obs["arm"], old.var["coexpr_target"] = np.arange(90) % 2, "mine"
    run_all(old, ["plain", "modules", "margins", "thin", "design"])
    scx.tl.coexpression(old, key_added="grouped")
    scx.tl.inject_de_signal(old, design=old.obs[["arm"]], key_added="own")
    assert not [name for name in [*old.varp, *old.varm] if name.endswith(("_se", "0", "0_z"))]
    assert ("de_group" in old.obs, "own_group" in old.obs) == (False, True)
    assert set(old.var["coexpr_target"]) == {"mine"}


@pytest.mark.parametrize("join", ["inner", "outer"])
@pytest.mark.parametrize("merge", [None, "same", "first"])
@pytest.mark.parametrize("uns_merge", [None, "same", "unique", "first", "only"])
def test_joined_cells_have_no_result_until_it_is_computed(join, merge, uns_merge):
    parts = [run_all(study(0)), run_all(study(1)) if join == "inner" else study(1)]
    both = ad.concat(parts, join=join, merge=merge, uns_merge=uns_merge, pairwise=True)
    for each in (both, both[100:140].copy()):
        for read in (scx.get.edges, scx.get.matrix, scx.get.modules, scx.pl.estimated_effects):
            with pytest.raises(ValueError, match=r"anndata\.concat"):
                read(each)
    again = ["plain", "modules", "margins", *["thin", "inject"] * (join == "inner")]
    assert len(scx.get.modules(run_all(both, again))) >= 5


@pytest.mark.parametrize("merge", [None, "first"])
@pytest.mark.parametrize("uns_merge", [None, "same", "first"])
def test_joined_genes_have_no_network_until_it_is_computed(merge, uns_merge):
    adata = study()
    parts = [scx.tl.coexpression(adata[:, k::2], depth="depth", copy=True) for k in (0, 1)]
    both = ad.concat(parts, axis=1, merge=merge, uns_merge=uns_merge)
    paired = ad.concat(parts, axis=1, merge=merge, uns_merge=uns_merge, pairwise=True)
    for each in (both, paired):
        with pytest.raises(ValueError, match=r"Compute it again|Run scx"):
            scx.get.edges(each)
    both.obs["total_counts"] = adata.obs["depth"]
    assert scx.get.matrix(run_all(both, ["plain"])).shape == (14, 14)


def test_cells_of_one_network_may_be_joined_again():
    adata = run_all(study())
    both = ad.concat([adata[60:], adata[:60]], merge="first", uns_merge="first")
    pd.testing.assert_frame_equal(scx.get.edges(both), scx.get.edges(adata))
    pd.testing.assert_frame_equal(scx.get.modules(both), scx.get.modules(adata))


def test_modules_of_a_replaced_network_are_refused():
    adata = run_all(study(), ["plain", "modules"])
    without = copy.deepcopy(adata)
    del without.uns["coexpr"]
    assert scx.get.modules(without).equals(scx.get.modules(adata))
    scx.tl.coexpression(adata, n_top_genes=10)
    for read in (scx.get.modules, lambda adata: scx.pl.heatmap(adata, modules="module")):
        with pytest.raises(ValueError, match="has been replaced"):
            read(adata)


def test_modules_use_the_depth_of_their_network():
    adata = study()
    depth = adata.obs["depth"].to_numpy() * np.linspace(0.5, 2, 120)
    scx.tl.coexpression(adata, depth=depth)
    some = adata[::-2].copy()
    scx.tl.gene_modules(some)
    scx.tl.gene_modules(some, depth=depth[::-2], key_added="given")
    assert some.obsm["X_module"].size
    assert_same(some.obsm["X_module"], some.obsm["X_given"], 0)
