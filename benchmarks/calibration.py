"""False and true edges on genes simulated with the margins and depths of real cell types.

Usage: python benchmarks/calibration.py DATA_FOLDER

The depth is the row sums.
"""

import sys
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
from scipy import sparse, stats

import sc_coexpr as scx

CASES = [
    ("kang_ifnb_2800", "CD16 Mono", 225),
    ("kang_ifnb_2800", "CD14 Mono", 900),
    ("kang_ifnb_2800", "CD4 Naive T", 2000),
    ("pbmc3k", "B", 200),
    ("pbmc3k", "Naive CD4 T", 700),
    ("pbmc3k", "CD14+ Mono", 2000),
]
SETTINGS = [(m, f) for f in ("calibrated", "original") for m in ("cscore", "rank")]


def margins(adata, n_genes):
    """Return the depths, and the mean and squared CV of the top genes, by plain moments."""
    counts = adata.X.toarray().astype(float)
    depth = counts.sum(axis=1)
    counts = counts[:, np.argsort(-(counts / depth[:, None]).mean(axis=0))[:n_genes]]
    mean = counts.sum(axis=0) / depth.sum()
    expected = np.outer(depth, mean)
    excess = ((counts - expected) ** 2 - expected).sum(axis=0) / (expected**2).sum(axis=0)
    return depth, mean, np.clip(excess, 0.01, None)


def simulate(depth, mean, cv2, law, module, rng):
    """Draw counts; genes with the same `module` above 0 have a latent correlation of 0.5."""
    normal = rng.normal(size=(len(depth), len(mean)))
    shared = rng.normal(size=(len(depth), module.max() + 1))[:, module]
    normal = np.where(module > 0, (normal + shared) / np.sqrt(2), normal)
    if law == "log-normal":
        sd = np.sqrt(np.log1p(cv2))
        level = np.exp(sd * normal - sd**2 / 2)
    elif module.any():
        level = stats.gamma.ppf(stats.norm.cdf(normal), 1 / cv2) * cv2
    else:
        level = rng.gamma(1 / cv2, cv2, normal.shape)
    return ad.AnnData(sparse.csr_matrix(rng.poisson(depth[:, None] * mean * level)))


def null_figures(adata):
    upper = np.triu(np.ones((adata.uns["coexpr"]["n_genes"],) * 2, bool), 1)
    pvalue, estimate = (scx.get.matrix(adata, v).to_numpy()[upper] for v in ("pvalue", "estimate"))
    return {
        "% p<0.05": 100 * np.mean(pvalue < 0.05),
        "x nominal at 1e-4": np.mean(pvalue < 1e-4) / 1e-4,
        "edges": len(scx.get.edges(adata)),
        "mean estimate": estimate.mean(),
        "% beyond 0.9": 100 * np.mean(np.abs(estimate) > 0.9),
    }


def power_figures(adata, module):
    edges = scx.get.edges(adata)
    first, second = (module[edges[c].to_numpy(int)] for c in ("gene_1", "gene_2"))
    true = (first == second) & (first > 0)
    false_share = np.cumsum(~true) / np.arange(1, len(true) + 1)
    return {
        "true": true.sum(),
        "% false": 100 * false_share[-1],
        "true, if cut at 8% false": np.cumsum(true)[false_share <= 0.08].max(initial=0),
    }


def main(folder):
    rng = np.random.default_rng(0)
    null, power = [], []
    for name, cell_type, n_cells in CASES:
        real = ad.read_h5ad(folder / f"{name}.h5ad")
        depth, mean, cv2 = margins(real[real.obs["cell_type"] == cell_type], 5000)
        depth = rng.choice(depth, n_cells)
        module = np.zeros(1000, int)
        module[rng.choice(1000, 300, replace=False)] = np.repeat(np.arange(1, 7), 50)
        for law in ("gamma", "log-normal"):
            independent = simulate(depth, mean, cv2, law, np.zeros(len(mean), int), rng)
            planted = simulate(depth, mean[:1000], cv2[:1000], law, module, rng)
            for method, flavor in SETTINGS:
                case = {"cells": f"{n_cells} {cell_type}", "law": law}
                case |= {"method": method, "flavor": flavor}
                for adata in (independent, planted):
                    scx.tl.coexpression(adata, method, flavor=flavor)
                null.append(case | null_figures(independent))
                power.append(case | power_figures(planted, module))
    power = pd.DataFrame(power)
    baseline = power.query("method == 'cscore' and flavor == 'original'")["true"].to_numpy()
    power["% of original"] = 100 * power["true"] / np.repeat(baseline, len(SETTINGS))
    for table in (pd.DataFrame(null), power):
        table = table.sort_values(["flavor", "method"], kind="stable")
        print(table.to_string(index=False, float_format="{:.3g}".format), end="\n\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
