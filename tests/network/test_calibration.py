"""The defaults on genes whose truth is known, with the margins and depths of real cells."""

import numpy as np
import pytest
from anndata import AnnData
from helpers import simulate, upper

import sc_coexpr as scx


def like(pbmc, n_cells, law="log-normal", module=None):
    """Simulate from the dendritic cells. Genes that share a `module` above 0 are correlated."""
    rng = np.random.default_rng(0)
    real = pbmc[pbmc.obs["cell_type"] == "Dendritic"]
    depth = real.obs["n_counts"].to_numpy(float)
    mean = np.maximum(real.X.toarray().sum(axis=0), 3) / depth.sum()
    cv2 = rng.uniform(0.2, 2, len(mean))
    if law == "gamma":
        level = rng.gamma(1 / cv2, cv2, (n_cells, len(mean)))
    else:
        normal = rng.normal(size=(n_cells, len(mean)))
        if module is not None:
            shared = rng.normal(size=(n_cells, module.max() + 1))[:, module]
            normal = np.where(module > 0, (normal + shared) / np.sqrt(2), normal)
        level = np.exp(np.sqrt(np.log1p(cv2)) * normal) / np.sqrt(1 + cv2)
    depth = rng.choice(depth, n_cells)
    return AnnData(rng.poisson(depth[:, None] * mean * level)), depth


def assert_no_network(adata):
    pvalues = upper(scx.get.matrix(adata, "pvalue"))
    assert 0.02 < np.mean(pvalues < 0.05) < 0.06
    assert np.mean(pvalues < 1e-4) < 2e-4
    assert len(scx.get.edges(adata)) <= 3


@pytest.mark.parametrize("law", ["gamma", "log-normal"])
@pytest.mark.parametrize("n_cells", [200, 2000])
def test_independent_genes_give_no_network(pbmc, method, n_cells, law):
    adata, depth = like(pbmc, n_cells, law)
    scx.tl.coexpression(adata, method, depth=depth)
    assert_no_network(adata)
    if method == "rank":
        estimates = upper(scx.get.matrix(adata))
        assert abs(estimates.mean()) < 0.02
        assert np.mean(np.abs(estimates) > 0.9) < 0.001


@pytest.mark.parametrize(("n_cells", "n_counts"), [(200, 5), (3000, 1.5), (3000, 5), (30_000, 5)])
def test_very_rare_genes_give_no_network(method, n_cells, n_counts):
    mean = n_counts / n_cells
    adata = simulate(n_cells, 2500 if n_cells < 10_000 else 500, top=2 * mean, bottom=0.4 * mean)
    scx.tl.coexpression(adata, method, depth="depth")
    assert len(scx.get.edges(adata)) <= 3


def test_rare_genes_need_more_than_one_shared_cell(method):
    counts = np.zeros((3000, 4))
    counts[[5, 100, 200], 0] = counts[[5, 300, 400], 1] = 1
    counts[1000:2000:200, 2:] = 1
    adata = AnnData(counts)
    scx.tl.coexpression(adata, method, depth=simulate(3000, 1).obs["depth"].to_numpy())
    pvalues = scx.get.matrix(adata, "pvalue").to_numpy()
    assert pvalues[0, 1] > 1 / 3000  # the least that any test of one meeting can give
    assert pvalues[2, 3] < 1e-5


def test_depths_over_four_decades_give_no_network(method):
    adata = simulate(3000, 700, top=0.5, bottom=0.003, spread=1.8)
    scx.tl.coexpression(adata, method, depth="depth")
    assert_no_network(adata)


def test_planted_modules_are_found(pbmc, method):
    module = np.where(np.arange(pbmc.n_vars) % 3 == 0, np.arange(pbmc.n_vars) % 5 + 1, 0)
    adata, depth = like(pbmc, 1000, module=module)

    def true_and_false(**options):
        scx.tl.coexpression(adata, depth=depth, **options)
        edges = scx.get.edges(adata)
        first, second = (module[edges[name].to_numpy(int)] for name in ("gene_1", "gene_2"))
        true = (first == second) & (first > 0)
        return true.sum(), (~true).mean()

    n_true, false_share = true_and_false(method=method)
    assert n_true >= 0.8 * true_and_false(flavor="original")[0] > 500
    assert false_share <= 0.08


@pytest.mark.parametrize(
    ("n_batches", "size", "spread"), [(100, 20, 1), (100, 20, 1.8), (40, 10, 3)]
)
def test_small_batches_of_very_uneven_depth_give_no_network(method, n_batches, size, spread):
    adata = simulate(n_batches * size, 400, bottom=0.03, spread=spread)
    adata.obs["batch"] = (np.arange(adata.n_obs) % n_batches).astype(str)
    scx.tl.coexpression(adata, method, depth="depth", covariates="batch", shrink=True)
    assert len(scx.get.edges(adata)) <= 3
    assert abs(upper(scx.get.matrix(adata, "unshrunk")).mean()) < 0.05


def test_cells_that_all_differ_widely_in_depth_give_no_evidence(method):
    depth = 8.0 ** np.arange(10)
    adata = AnnData(np.random.default_rng(0).poisson(depth[:, None] * np.ones(20)))
    scx.tl.coexpression(adata, method, depth=depth, shrink=True)
    assert not adata.varp["coexpr_z"].any()
    assert np.isfinite(adata.varp["coexpr"]).all()
