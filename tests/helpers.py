"""Data and comparisons that several test files use."""

from pathlib import Path

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

import sc_coexpr as scx


def reference(name):
    return pd.read_csv(Path(__file__).parent / "reference" / f"{name}.csv")


def simulate(n_cells, n_genes, *, module=0, top=20.0, bottom=0.05, spread=0.4, seed=0):
    """Return log-normal Poisson counts, with the true depth in obs["depth"]."""
    rng = np.random.default_rng(seed)
    depth = np.rint(rng.lognormal(8, spread, n_cells)) + 1
    normal = rng.normal(size=(n_cells, n_genes))
    normal[:, :module] = (normal[:, :module] + rng.normal(size=(n_cells, 1))) / np.sqrt(2)
    level = np.geomspace(top, bottom, n_genes) * np.exp(0.7 * normal)
    return AnnData(
        sparse.csr_matrix(rng.poisson(depth[:, None] / 3000 * level)),
        obs=pd.DataFrame({"depth": depth}, index=[f"c{i}" for i in range(n_cells)]),
        var=pd.DataFrame(index=[f"g{j}" for j in range(n_genes)]),
    )


def network(adata, method="cscore", **options):
    """Return the estimates, plain unless asked otherwise, and z of a fresh run, stacked."""
    result = scx.tl.coexpression(adata, method, copy=True, **{"shrink": False} | options)
    return np.stack([scx.get.matrix(result, value) for value in ("estimate", "z")])


def assert_same(found, expected, atol=1e-4):
    assert np.isfinite(np.asarray(found)).all()
    np.testing.assert_allclose(found, expected, rtol=0, atol=atol)


def upper(matrix):
    return np.asarray(matrix)[np.triu_indices(len(matrix), 1)]


def margins(mean, shape):
    """Return an object with the given Gamma margins, to simulate from."""
    mean, shape = np.broadcast_arrays(mean, shape)
    depth = np.random.default_rng(0).lognormal(0, 0.4, 300)
    return AnnData(
        obs=pd.DataFrame({"gamma_depth": depth}).rename(index=str),
        var=pd.DataFrame({"gamma_mean": mean, "gamma_shape": shape}).rename(index="g{}".format),
    )


def places(adata, edges):
    """Return the positions in `var` of each edge's first and second gene."""
    return np.array([adata.var_names.get_indexer(edges[end]) for end in ("gene_1", "gene_2")])


def independent(rng, n_cells, n_genes, depth):
    """Return the Poisson means of independent genes of every abundance, and the true depths."""
    share, shape = rng.lognormal(0, 1.5, n_genes), rng.uniform(1, 8, n_genes)
    depths = depth * rng.lognormal(0, 0.4, n_cells)
    levels = rng.gamma(shape, share / share.sum() / shape, (n_cells, n_genes))
    return levels * depths[:, None], depths


def cells_of(counts, **obs):
    index = [f"c{i}" for i in range(len(counts))]
    var = pd.DataFrame(index=[f"g{j}" for j in range(counts.shape[1])])
    return AnnData(sparse.csr_matrix(counts), pd.DataFrame(obs, index), var)
