"""Numbers that are labels, and requests that are refused before they take memory."""

import tracemalloc

import anndata as ad
import numpy as np
import pytest
from helpers import assert_same, margins, network, simulate
from scipy import sparse

import sc_coexpr as scx
from sc_coexpr._anndata.read.groups import read_covariates
from sc_coexpr._runtime import memory


def test_numbered_donors_are_labels(adata, method):
    adata.obs["number"] = 1015 + np.arange(300) % 8
    adata.obs["label"] = adata.obs["number"].astype(str)
    labelled = network(adata, method, covariates="label")
    assert_same(network(adata, method, covariates="number"), labelled, 0)


def test_the_original_flavor_keeps_them_as_numbers(adata):
    adata.obs["number"] = np.arange(300) % 8
    adata.obs["nudged"] = adata.obs["number"] + 1e-9 * np.arange(300)
    found, expected = (
        network(adata, covariates=c, flavor="original") for c in ("number", "nudged")
    )
    assert_same(found, expected)


def test_which_numbers_are_labels():
    adata, rng = simulate(20_000, 2), np.random.default_rng(0)
    adata.obs["donor"] = rng.integers(500, size=20_000)
    adata.obs["age"] = rng.integers(20, 80, 500)[adata.obs["donor"]]
    adata.obs["n_genes"] = np.rint(rng.lognormal(6, 0.4, 20_000))
    adata.obs["hour"] = rng.integers(24, size=20_000)

    def n_quantities(names, n_cells=20_000):
        columns = read_covariates(adata, names)
        return columns.of(np.arange(n_cells), find_labels=True).numeric.shape[1]

    assert n_quantities(["donor", "age"]) == n_quantities("hour", 200) == 0
    assert n_quantities("n_genes") == n_quantities("hour", 60) == 1
    assert n_quantities(["donor", "hour"]) == 1


@pytest.fixture(scope="module")
def large():
    adata = ad.AnnData(sparse.random(100_000, 20_000, 1e-4, "csr", rng=0).ceil())
    adata.obs["cell"], adata.obs["arm"] = adata.obs_names, np.arange(100_000) % 2
    adata.obs["row"], adata.obs["column"] = divmod(np.arange(100_000), 300)
    return adata


POWER = {"n_per_group": 10, "null_fraction": 0.9, "n_replicates": 10**10}


@pytest.mark.parametrize(
    "call",
    [
        lambda a, _: scx.tl.coexpression(a, groupby="cell"),
        lambda a, _: scx.tl.coexpression(a, groupby=["row", "column"]),
        lambda a, _: scx.tl.coexpression(a, covariates="cell"),
        lambda a, _: scx.tl.differential_coexpression(a, "arm", reference=0, sample_key="cell"),
        lambda a, _: scx.tl.inject_de_signal(a, groupby="cell"),
        lambda a, _: scx.tl.de_power(a, effect_sd=1, **POWER),
        lambda a, _: scx.tl.calibrate_effect_sd(a, **POWER),
        lambda _, fit: scx.tl.simulate_copula(fit, 10**9, correlation=None),
        lambda _, fit: scx.tl.simulate_copula(fit, 10**9, correlation=None, chunk_size=10**5),
        lambda _, fit: scx.tl.compare_estimators(fit, 10**9, correlation=None),
        lambda _, fit: scx.tl.compare_estimators(fit, correlation=None, n_replicates=10**10),
    ],
)
def test_absurd_sizes_are_refused_before_they_take_memory(large, call, monkeypatch):
    monkeypatch.setattr(memory, "free_memory", lambda: 64 * 10**9)
    fit = margins(np.ones(5), 2)
    tracemalloc.start()
    try:
        with pytest.raises((ValueError, MemoryError), match=r"cells, for|too many|fewer cells"):
            call(large, fit)
        assert tracemalloc.get_traced_memory()[1] < 30e6
    finally:
        tracemalloc.stop()
