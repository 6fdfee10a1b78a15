"""Networks that keep only their edges have the same edges, and nearly the same estimates."""

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from helpers import assert_same, simulate, upper

import sc_coexpr as scx
from sc_coexpr._pairs import tiles
from sc_coexpr._runtime import memory
from sc_coexpr.stats.network import edges, estimator


@pytest.fixture
def cells(monkeypatch):
    """700 genes, of which few lead, so that most are sieved."""
    monkeypatch.setattr(estimator, "_FEWEST_LEADING", 64)
    adata = simulate(400, 700, module=60, bottom=0.2)
    adata.X = adata.X[:, np.random.default_rng(0).permutation(700)]
    adata.obs["donor"], adata.obs["age"] = np.arange(400) % 3, np.linspace(-1, 1, 400)
    return adata


def table(adata, **options):
    found = scx.get.edges(adata, max_padj=0.1, **options)
    return found.sort_values(["gene_1", "gene_2"], ignore_index=True)


def assert_same_edges(adata, method="cscore", **options):
    whole, kept = (
        scx.tl.coexpression(adata, method, store=store, copy=True, **options)
        for store in ("all", "edges")
    )
    assert len(table(whole)) > 300
    for genes in (None, list(table(whole)["gene_2"][::200])):
        found, expected = table(kept, genes=genes), table(whole, genes=genes)
        pd.testing.assert_frame_equal(found, expected, rtol=5e-3, atol=2e-4)
    return whole, kept


@pytest.mark.parametrize("entries", [1 << 25, 1 << 16], ids=["one stripe", "stripes"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"method": "rank", "covariates": "donor", "shrink": True},
        {"se": True, "covariates": ["donor", "age"], "n_top_genes": 250},
        {"flavor": "original", "shrink": True},
        {"flavor": "original", "shrink": True, "covariates": "donor"},
        {"method": "rank", "flavor": "original", "shrink": True, "n_top_genes": 300},
    ],
    ids=str,
)
def test_the_same_edges_and_estimates(cells, options, entries, monkeypatch):
    monkeypatch.setattr(tiles, "stripe_entries", lambda _: entries)
    whole, kept = assert_same_edges(cells, **options)
    gaps = np.abs(upper(scx.get.matrix(kept) - scx.get.matrix(whole)))
    assert np.mean(gaps > 0.05) < 0.001
    assert_same(np.diag(scx.get.matrix(kept)), 1, 0)


def test_a_floor_that_was_too_high_is_lowered(cells, monkeypatch):
    build = edges._Sieve.__init__

    def too_high(sieve, *arguments):
        build(sieve, *arguments)
        sieve.floor = 11

    monkeypatch.setattr(edges._Sieve, "__init__", too_high)
    monkeypatch.setattr(tiles, "stripe_entries", lambda _: 1 << 18)
    assert_same_edges(cells)


def test_they_survive_saving_and_reordering(cells, tmp_path):
    scx.tl.coexpression(cells, store="edges")
    expected, n_edges = scx.get.matrix(cells), len(table(cells))
    cells.write_h5ad(tmp_path / "cells.h5ad")
    saved = ad.read_h5ad(tmp_path / "cells.h5ad")
    assert len(table(saved[:, ::-1])) == n_edges
    part = saved[:, ::-3]
    assert_same(scx.get.matrix(part), expected.loc[part.var_names, part.var_names], 1e-6)


def test_what_was_not_kept_is_an_error(cells):
    scx.tl.coexpression(cells, store="edges", shrink=False)
    for value in ("estimate", "z", "padj"):
        with pytest.raises(ValueError, match='store="all"'):
            scx.get.matrix(cells, value)
    with pytest.raises(ValueError, match='store="all"'):
        scx.get.edges(cells, max_padj=0.2)


def test_when_edges_are_the_default(cells, monkeypatch):
    def chosen(**options):
        return scx.tl.coexpression(cells, copy=True, **options).uns["coexpr"]["params"]["store"]

    assert (chosen(), chosen(groupby="donor")) == ("all", "edges")
    assert chosen(groupby="donor", shrink=False) == chosen(groupby="donor", targets="g1") == "all"
    monkeypatch.setattr(tiles, "stripe_entries", lambda _: 1 << 16)
    monkeypatch.setattr("sc_coexpr.stats.network.size.stripe_entries", lambda _: 1 << 16)
    monkeypatch.setattr(memory, "free_memory", lambda: 2.0e7)
    assert chosen() == "edges"
    with pytest.raises(MemoryError, match='store="edges"'):
        chosen(store="all")


def test_no_edges_and_all_edges():
    def n_bytes(adata):
        parts = [(m.data, m.indices) if hasattr(m, "indices") else [m] for m in adata.varp.values()]
        return sum(array.nbytes for each in parts for array in each)

    none = scx.tl.coexpression(simulate(200, 90), depth="depth", store="edges", copy=True)
    assert scx.get.edges(none).empty
    every = simulate(500, 90, module=90, bottom=5)
    whole, kept = assert_same_edges(every, depth="depth")
    assert n_bytes(kept) <= n_bytes(whole)
