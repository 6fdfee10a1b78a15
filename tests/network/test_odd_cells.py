"""A large estimate must not rest on a cell or two, and must mean what it says."""

import numpy as np
import pandas as pd
import pytest
from helpers import assert_same, cells_of, independent, network, places, simulate, upper

import sc_coexpr as scx


@pytest.mark.parametrize("fault", ["foreign cells", "deep cell", "two cells a level", "bursts"])
def test_independent_genes_have_small_estimates(method, fault):
    rng = np.random.default_rng(0)
    means, _ = independent(rng, 1000, 500, 1000)
    if fault == "foreign cells":
        means[:10] = rng.permuted(means[:10], axis=1)
    elif fault == "deep cell":
        means[0] *= 1000
    elif fault == "bursts":
        means[rng.integers(1000, size=200), rng.integers(500, size=200)] += 40
    adata = cells_of(rng.poisson(means), level=pd.Categorical(np.arange(1000) // 2))
    scx.tl.coexpression(adata, method, covariates="level" if "level" in fault else None)
    estimate = upper(scx.get.matrix(adata))
    assert np.sqrt(np.mean(estimate**2)) < 0.02
    assert np.abs(estimate).max() < 0.5
    assert len(scx.get.edges(adata)) <= 3
    assert adata.uns["coexpr"]["n_odd_cells"] == {"foreign cells": 10, "deep cell": 1}.get(fault, 0)


def test_a_rare_population_is_kept():
    rng = np.random.default_rng(0)
    means, _ = independent(rng, 2000, 500, 1000)
    markers = np.argsort(means.sum(axis=0))[100:140]
    means[:15, markers] += 15
    adata = cells_of(rng.poisson(means))
    scx.tl.coexpression(adata)
    assert adata.uns["coexpr"]["n_odd_cells"] == 0
    assert np.isin(places(adata, scx.get.edges(adata)), markers).all(axis=0).sum() > 700
    assert np.median(upper(adata.varp["coexpr"][np.ix_(markers, markers)])) > 0.3


@pytest.mark.parametrize("covariates", [None, "donor", "age"])
def test_estimates_mean_what_they_say(covariates):
    adata, rng = simulate(1500, 400, module=120, top=60, bottom=0.6), np.random.default_rng(1)
    order = rng.permutation(400)
    level = np.where(
        covariates == "age", age := rng.normal(size=1500), donor := np.arange(1500) % 2
    )
    effects = np.exp(np.outer(level, rng.normal(0, 0.3, 400))) if covariates else 1
    keep = np.minimum(effects * np.geomspace(0.3, 0.01, 400)[order], 1)
    adata.X, adata.obs["age"], adata.obs["donor"] = (
        rng.binomial(adata.X.toarray(), keep),
        age,
        donor,
    )
    estimate, truth = (
        upper(network(adata, covariates=covariates, shrink=None)[0]),
        np.zeros((400, 400)),
    )
    truth[:120, :120] = np.expm1(0.49 / 2) / np.expm1(0.49)
    gaps = pd.Series(upper(truth) - estimate).groupby(np.floor(10 * estimate)).agg(["mean", "size"])
    assert len(gaps := gaps.query("size >= 500")) >= 4
    assert gaps["mean"].abs().max() < 0.1


def test_with_many_cells_the_estimate_tends_to_the_plain_one(method):
    def gap(n_cells):
        adata = simulate(n_cells, 30, module=15, bottom=1)
        plain, shrunk = (network(adata, method, depth="depth", shrink=s)[0] for s in (False, None))
        return np.abs(plain - shrunk)[:15, :15].mean()

    assert gap(100_000) < min(0.2 * gap(1000), 0.004)


def test_the_default_is_shrunk_and_keeps_no_plain_estimate(adata, method):
    expected = network(adata, method, shrink=True)
    assert_same(network(adata, method, shrink=None), expected)
    scx.tl.coexpression(adata, method)
    assert set(adata.varp) == {"coexpr", "coexpr_z"}
    with pytest.raises(ValueError, match=r"shrink=True"):
        scx.get.matrix(adata, "unshrunk")


def test_targets_are_shrunk_as_in_the_whole_network(method):
    adata = simulate(600, 900, module=100, bottom=0.2)
    whole = scx.get.matrix(scx.tl.coexpression(adata, method, copy=True))
    scx.tl.coexpression(adata, method, targets=["g3", "g800"])
    assert_same(scx.get.matrix(adata), whole.loc[["g3", "g800"]], 0.05)


def test_intervals_cover_the_truth_within_batches():
    rng, covered = np.random.default_rng(0), []
    for seed in range(30):
        adata = simulate(1000, 8, module=4, top=30, bottom=6, seed=seed)
        adata.obs["donor"] = donor = np.arange(1000) % 5
        adata.X = rng.binomial(adata.X.toarray(), rng.uniform(0.2, 1, (5, 8))[donor])
        scx.tl.coexpression(adata, depth="depth", covariates="donor", se=True)
        edges = scx.get.edges(adata, max_padj=1)
        truth = (places(adata, edges) < 4).all(axis=0) * np.expm1(0.49 / 2) / np.expm1(0.49)
        covered += list((edges["ci_low"] <= truth) & (truth <= edges["ci_high"]))
    assert 0.92 <= np.mean(covered) <= 0.99


def test_a_few_real_cells_among_empty_droplets_are_no_factors(method):
    rng = np.random.default_rng(0)
    means, _ = independent(rng, 4000, 1500, 3)
    means[:60] *= rng.lognormal(5.5, 1.2, (60, 1))
    adata = cells_of(rng.poisson(means))
    scx.tl.coexpression(adata, method)
    assert np.sqrt(np.mean(upper(scx.get.matrix(adata)) ** 2)) < 0.02
    assert len(scx.get.edges(adata)) <= 3
