from functools import partial

import numpy as np
import pandas as pd
import pytest
from helpers import assert_same, margins, places
from matplotlib import pyplot as plt
from scipy import sparse

import sc_coexpr as scx
from sc_coexpr._counts.block import Block
from sc_coexpr._counts.matrix import CountMatrix
from sc_coexpr._pairs.depth_nodes import DepthNodes
from sc_coexpr._pairs.products import Split
from sc_coexpr._pairs.residuals import Residuals, _CellBlock, _Filler
from sc_coexpr._pairs.samples import Run
from sc_coexpr.stats.donors.moments import Scoring, Totals
from sc_coexpr.stats.donors.pairs import _MOST_PRIOR_DF
from sc_coexpr.stats.network.strata import Strata
from sc_coexpr.stats.simulate.expectations import Depths, ScoreModel
from sc_coexpr.stats.simulate.margins import log_levels
from sc_coexpr.stats.simulate.power import _PRIOR_DF, _bounded_score, _cube_root_score

STUDY = {"groupby": "condition", "reference": "control", "sample_key": "donor"}


def test_the_moments_are_those_of_drawn_cells():
    mean, shape, loadings = np.array([0.4, 3, 60]), np.array([0.7, 2, 6]), np.array([0.9, 0.6, 0.8])
    score = partial(_bounded_score, mean)
    model = ScoreModel(mean, log_levels(shape), Depths(*np.ones((3, 1))), score)
    found = model.of_sets(np.array([[0, 1, 2]]), loadings[None])

    copula = np.outer(loadings, loadings) + np.diag(1 - loadings**2)
    cells = scx.tl.simulate_copula(
        margins(mean, shape), 400_000, correlation=copula, depth=1, rng=0
    )
    scores = score(cells.X.toarray().T[:, None, None], mean[:, None, None, None])
    u, noise = (each[:, 0, 0] for each in scores)
    u = u - u.mean(axis=1, keepdims=True)
    signal = (u**2 - noise).mean(axis=1)
    y, e = u / np.sqrt(signal)[:, None], (u**2 - noise) / signal[:, None]
    weights = np.outer(*[signal / u.var(axis=1)] * 2) * (1 - np.eye(3))
    weights /= weights.sum()
    q, d = np.einsum("jk,ji,ki->i", weights, y, y), weights.sum(axis=1) @ e
    assert found.correlation[0] == pytest.approx(q.mean(), rel=0.02)
    np.testing.assert_allclose(found.spread[:, 0], np.cov(q, d)[np.triu_indices(2)], rtol=0.03)


def blocks(n_genes, size, correlation):
    """Return a matrix in which each run of `size` genes is correlated."""
    own = np.kron(np.eye(n_genes // size), np.full((size, size), correlation))
    np.fill_diagonal(own, 1)
    return own


def predicted(pilot, cells, **options):
    truth = float(cells.varp["true_coexpr"][0, 1])
    table = scx.tl.coexpression_power(pilot, correlation=truth, rng=0, **options)
    return table.set_index("finding")["power"]


@pytest.mark.parametrize(("n_samples", "n_cells"), [(None, 900), (5, 600)])
def test_the_power_for_pairs_is_what_the_tests_reach(n_samples, n_cells):
    pilot, matrix, n_found = margins(np.full(300, 1.5), 2), blocks(300, 2, 0.35), 0
    for seed in range(8):
        if n_samples is None:
            cells = scx.tl.simulate_copula(pilot, n_cells, correlation=matrix, rng=seed)
            scx.tl.coexpression(cells, shrink=False)
        else:
            options = {"correlation": matrix, "case_correlation": np.eye(300), "rng": seed}
            cells = scx.tl.simulate_cohort(pilot, n_samples, n_cells, **options)
            scx.tl.differential_coexpression(cells, key_added="coexpr", **STUDY)
        first, second = places(cells, scx.get.edges(cells, max_padj=0.05))
        n_found += np.sum(first // 2 == second // 2)
    options = {"n_samples": n_samples, "n_cells": n_cells, "true_share": 1 / 299}
    power = predicted(pilot, cells, **options).iloc[0]
    assert 0.2 < power < 0.9
    assert n_found / 1200 == pytest.approx(power, abs=0.05)


@pytest.mark.parametrize("paired", [False, True])
def test_the_power_for_modules_is_what_the_test_reaches(paired):
    pilot, found = margins(np.full(400, 1.5), 2), []
    modules = {str(k): pilot.var_names[k : k + 5] for k in range(0, 400, 5)}
    options = {"correlation": blocks(400, 5, 0.25), "decoupled": pilot.var_names, "paired": paired}
    for seed in range(10):
        cells = scx.tl.simulate_cohort(pilot, 4, 80, rng=seed, **options)
        table = scx.tl.differential_modules(cells, modules=modules, **STUDY)
        found += list(table.query("measure == 'coherence'")["pvalue"] <= 0.05)
    power = predicted(pilot, cells, n_samples=4, n_cells=80, module_size=5, paired=paired)
    assert 0.2 < power["module change"] < 0.9
    assert np.mean(found) == pytest.approx(power["module change"], abs=0.05)


def test_the_grid_and_its_plot(pbmc):
    pilot = pbmc[pbmc.obs["cell_type"].isin(["Dendritic", "CD19+ B"])].copy()
    scx.pp.fit_gamma_params(pilot, groupby="cell_type")
    grid = {"n_cells": [50, 500, 5000], "n_samples": [None, 4], "depth_factor": [1, 4], "rng": 0}
    table = scx.tl.coexpression_power(pilot, **grid)
    assert table["group"].unique().tolist() == ["CD19+ B", "Dendritic"]
    assert table.groupby(["group", "abundance"], observed=True).size().eq(18).all()
    for setting in ("n_cells", "depth_factor", "abundance"):
        assert table.groupby(setting, observed=True)["power"].mean().is_monotonic_increasing
    alone = scx.tl.coexpression_power(pilot, n_cells=500, group="Dendritic", rng=0, n_jobs=1)
    rows = table.query("group == 'Dendritic' and finding == 'edge' and depth_factor == 1")
    assert_same(alone["power"], rows.query("n_cells == 500")["power"], 0)

    axes = scx.pl.coexpression_power(table.query("group == 'Dendritic'"))
    assert [ax.get_title() for ax in axes[:2]] == ["depth_factor = 1", "depth_factor = 4"]
    assert_same(axes[0].lines[-2].get_ydata(), rows.query("abundance == 'over 3'")["power"], 0)
    plt.close("all")
    with pytest.raises(ValueError, match="from coexpression_power"):
        scx.pl.coexpression_power(pd.DataFrame())


def test_counts_without_a_fit_are_fitted_and_left_alone(pbmc):
    before = repr(pbmc)
    found = scx.tl.coexpression_power(pbmc, n_cells=300, correlation=[0, 1], rng=0)
    assert repr(pbmc) == before
    scx.pp.fit_gamma_params(pbmc)
    expected = scx.tl.coexpression_power(pbmc, n_cells=300, correlation=[0, 1], rng=0)
    pd.testing.assert_frame_equal(found, expected)
    assert found.query("correlation == 0")["power"].max() < 0.01


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_cells": 5}, "n_cells must be an integer from 10"),
        ({"n_samples": 1}, "n_samples must be an integer from 2"),
        ({"correlation": -0.3}, "from 0 to 1"),
        ({"depth_factor": 0}, "depth_factor"),
        ({"module_size": 10_000}, "module_size"),
        ({"group": "B"}, "no groups"),
        ({"mask_var": ["g0"]}, "Too few genes"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(ValueError, match=message):
        scx.tl.coexpression_power(margins([1, 1], 1), **{"n_cells": 100, **options})


def test_the_model_scores_counts_as_the_tests_do():
    mean, phi, depth = np.array([0.05, 0.7, 12]), np.array([2, 0.5, 0.1]), np.repeat([0.3, 2], 9)
    counts = np.tile(np.arange(9.0), (3, 2)).T
    given = counts.T[:, :, None, None], np.outer(mean, depth)[:, :, None, None]

    totals = Totals(1e6 * mean[None], np.full((1, 3), 1e4), np.array([1e6]), np.array([1e6]))
    run = Run(0, sparse.csr_matrix(counts), depth, np.ones(18), slice(None))
    scores = Scoring.of(totals, np.zeros(1, int)).scores(run)
    for modelled, own in zip(_bounded_score(mean, *given), scores[1:3], strict=True):
        np.testing.assert_allclose(modelled[..., 0, 0].T, scores.matrix(own).toarray(), 1e-5, 1e-6)

    nodes, genes = DepthNodes(depth), np.arange(3)
    block = Block.of(CountMatrix(counts).rows(np.arange(18), genes))
    room, cells = Split.empty(18, block), _CellBlock.of(Strata(depth, None).per_cell, block, nodes)
    _Filler(Residuals(mean, phi * mean, phi), genes, nodes)(
        cells, 0, room.panels[0], room.corrections
    )
    assert_same(_cube_root_score(phi, *given)[0][..., 0, 0].T, room.panels[0, :, :3], 1e-4)
    assert _PRIOR_DF == _MOST_PRIOR_DF
