"""Time and memory of whole studies: networks by group, covariates, targets and all genes.

Usage: python benchmarks/designs.py DATA_FOLDER [SOURCE_FOLDER_OF_0.2.0]
"""

import sys
import time
import warnings
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
from common import best_time, in_release, n_bytes, peak_bytes, real_cells, show
from scipy import sparse

import sc_coexpr as scx


def simulated(real, n_cells, rng, mask_var=None):
    """Draw cells with the margins and the network of `real`, and only row sums for a depth."""
    scx.pp.fit_gamma_params(real)
    scx.tl.coexpression(real, n_top_genes=1000)
    cells = scx.tl.simulate_copula(real, n_cells, mask_var=mask_var, rng=rng)
    return ad.AnnData(cells.X, var=cells.var[[]])


def study(folder, rng):
    """Return 20 types of 640 cells, from 20 donors."""
    kang = real_cells(folder, "kang_ifnb_2800")
    sources = np.resize(kang.obs["cell_type"].value_counts().index[:5], 20)
    types = [simulated(kang[kang.obs["cell_type"] == name].copy(), 640, rng) for name in sources]
    adata = ad.concat(types, label="cell_type", index_unique="-")
    adata.obs["donor"] = pd.Categorical(rng.integers(20, size=adata.n_obs))
    return adata


def by_group(name, adata, earlier):
    options = {"groupby": "cell_type", "covariates": "donor"}
    seconds = best_time(lambda: scx.tl.coexpression(adata.copy(), **options), 2)
    before = in_release(earlier, adata, options | {"shrink": True}, repeats=1)
    scx.tl.coexpression(adata, **options)
    size = sum(map(n_bytes, adata.varp.values())) + sum(
        np.sum(table.memory_usage(index=False)) if hasattr(table, "index") else table.nbytes
        for table in adata.varm.values()
    )
    row = {"study": name, "s": seconds, "0.2.0, s": before, "ratio": before / seconds}
    return row | {"result MB": size / 1e6, "edges": len(scx.get.edges(adata))}


def covariates(folder, rng):
    pbmc = real_cells(folder, "pbmc3k")
    for adata, n_genes in ((pbmc.copy(), 5000), (simulated(pbmc, 27_000, rng), 2000)):
        adata.obs["donor"] = pd.Categorical(rng.integers(20, size=adata.n_obs))
        adata.obs["age"] = rng.normal(size=adata.n_obs)
        calls = {
            "20 donors": {"covariates": "donor"},
            "and a number": {"covariates": ["donor", "age"]},
            "one target": {"targets": "CD79A"},
            "uncorrected": {"correct_depth": False},
        }
        plain, *others = (
            best_time(lambda a=adata, n=n_genes, o=o: scx.tl.coexpression(a, n_top_genes=n, **o), 3)
            for o in ({}, *calls.values())
        )
        ratios = {name: seconds / plain for name, seconds in zip(calls, others, strict=True)}
        yield {"cells x genes": f"{adata.n_obs} x {n_genes}", "plain, s": plain, **ratios}


def all_genes(folder, rng):
    """Test 30,000 genes of 100,000 cells: monocytes' genes, and weak ones once more."""
    real = real_cells(folder, "kang_ifnb_2800", "CD14 Mono")
    adata = simulated(real, 100_000, rng)
    weak = real.var["gamma_mean"].where(real.var["gamma_mean"] > 0).nsmallest(9000).index
    more = [
        scx.tl.simulate_copula(
            real,
            100_000,
            correlation=None,
            mask_var=weak,
            depth=np.ravel(adata.X.sum(axis=1)),
            rng=rng,
        ).X
        for _ in range(2)
    ]
    counts = sparse.hstack([adata.X, *more], "csr")
    adata = ad.AnnData(counts[:, np.flatnonzero(counts.getnnz(axis=0))[:30_000]])
    start = time.perf_counter()
    peak, _ = peak_bytes(lambda: scx.tl.coexpression(adata, n_top_genes=None, store="edges"))
    row = {"genes": adata.n_vars, "s": time.perf_counter() - start, "peak MB": peak / 1e6}
    return row | {"edges": len(scx.get.edges(adata))}


def main(folder, earlier=None):
    rng = np.random.default_rng(0)
    studies = {"velmeshev_asd": real_cells(folder, "velmeshev_asd"), "20 x 20": study(folder, rng)}
    show("By group, with donors", [by_group(*each, earlier) for each in studies.items()])
    show("Time over the plain call's", covariates(folder, rng))
    show("All genes of 100,000 cells, edges only", [all_genes(folder, rng)])


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main(Path(sys.argv[1]), *sys.argv[2:])
