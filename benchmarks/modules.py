"""Modules: whether they hold in other cells, whether planted ones are found, and their cost.

Usage: python benchmarks/modules.py FOLDER [halves] [planted] [speed]

The first two parts also run under release 0.2.0, for comparison.
"""

import sys
import time
import warnings
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
from common import REAL_TYPES, real_cells, show, upper
from scipy import sparse
from sklearn.metrics import adjusted_rand_score

import sc_coexpr as scx


def with_modules(cells, **options):
    covariates = "donor" if "donor" in cells.obs else None
    scx.tl.coexpression(cells, covariates=covariates, **options)
    scx.tl.gene_modules(cells)
    return cells


def halves(folder):
    """A module holds if its pairs' summed z in the other half is over 3; a gene, if over 1.64."""
    for name, *cell_type in REAL_TYPES:
        cells = real_cells(folder, name, *cell_type)
        order = np.random.default_rng(0).permutation(cells.n_obs)
        first = with_modules(cells[order[::2]].copy(), n_top_genes=3000)
        second = with_modules(cells[order[1::2]].copy(), mask_var=first.var["coexpr_tested"])
        z, modules, genes = scx.get.matrix(second, "z"), [], []
        for _, members in scx.get.modules(first).groupby("source")["target"]:
            known = z.index.intersection(members)
            block = z.loc[known, known].to_numpy()
            modules.append(upper(block).sum() / np.sqrt(len(upper(block))) > 3)
            genes += list(block.sum(axis=1) / np.sqrt(len(known) - 1) > 1.64)
        both = pd.concat([first.var["module"], second.var["module"]], axis=1).dropna()
        yield {
            "cells": " ".join(cell_type),
            "modules": len(modules),
            "that hold": sum(modules),
            "genes": len(genes),
            "of which hold": sum(genes),
            "ARI of the halves": adjusted_rand_score(*both.T.to_numpy()) if len(both) else np.nan,
        }


def simulated(rng, n_cells, module, strength, means):
    """Draw log-normal Poisson counts. Genes that share a `module` above 0 are correlated."""
    shared = rng.normal(size=(n_cells, module.max() + 1))[:, module]
    share = strength * (module > 0)
    normal = np.sqrt(share) * shared + np.sqrt(1 - share) * rng.normal(size=shared.shape)
    depth = rng.lognormal(0, 0.4, (n_cells, 1))
    return sparse.csr_matrix(rng.poisson(depth * means * np.exp(0.7 * normal)), dtype=np.float32)


def planted():
    for n_cells, strength in [
        (300, 0),
        (3000, 0),
        (300, 0.5),
        (1000, 0.3),
        (1000, 0.5),
        (5000, 0.3),
    ]:
        found = []
        for seed in range(5):
            rng = np.random.default_rng(seed)
            module = rng.permutation(np.repeat(range(5), [810, 100, 50, 30, 10]))
            counts = simulated(rng, n_cells, module, strength, np.geomspace(5, 0.2, 1000))
            labels = with_modules(ad.AnnData(counts)).var["module"].cat.codes
            found.append((labels.max() + 1, adjusted_rand_score(module, labels)))
        n_modules, agreement = np.mean(found, axis=0)
        yield {"cells": n_cells, "r": strength, "modules": n_modules, "ARI": agreement}


def study(n_types=20, n_cells=600, n_genes=8000):
    rng, means = np.random.default_rng(0), np.geomspace(8, 0.01, n_genes)
    module = np.r_[np.repeat(range(1, 9), 40), np.zeros(1180, int)]
    parts = [
        simulated(rng, n_cells, np.r_[rng.permutation(module), [0] * (n_genes - 1500)], 0.5, means)
        for _ in range(n_types)
    ]
    cells = ad.AnnData(sparse.vstack(parts, "csr"))
    cells.obs["cell_type"] = np.repeat(range(n_types), n_cells)
    cells.obs["donor"] = pd.Categorical(rng.integers(20, size=cells.n_obs))
    return cells


def seconds(function, *arguments, **options):
    start = time.perf_counter()
    function(*arguments, **options)
    return time.perf_counter() - start


def speed(folder):
    studies = {name: real_cells(folder, name) for name in ("velmeshev_asd", "kang_ifnb_2800")}
    design = {"groupby": "cell_type", "covariates": "donor"}
    scx.tl.coexpression(studies["kang_ifnb_2800"], n_top_genes=500, **design)  # to warm up
    scx.tl.gene_modules(studies["kang_ifnb_2800"])
    for name, cells in (studies | {"simulated, 20 types": study()}).items():
        yield {
            "study": name,
            "networks": seconds(scx.tl.coexpression, cells, **design),
            "modules": seconds(scx.tl.gene_modules, cells),
            "summary": seconds(scx.get.module_summary, cells),
            "overlap": seconds(scx.get.module_overlap, cells),
            "consensus": seconds(scx.tl.consensus_modules, cells),
            "modules found": cells.obsm["X_module"].shape[1],
        }


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "Found no module|Skipped groups|The groups share no")
    folder, parts = Path(sys.argv[1]), sys.argv[2:] or ["halves", "planted", "speed"]
    if "halves" in parts:
        show("Modules of half of a cell type, in the other half", halves(folder))
    if "planted" in parts:
        show("Modules of 100, 50, 30 and 10 among 1,000 genes, in 5 runs", planted())
    if "speed" in parts:
        show("Seconds for every cell type of a study", speed(folder))
