"""False edges, and whether estimates mean what they say, on simulated cells with common faults.

Usage: python benchmarks/known_truth.py DATA_FOLDER

Six modules of 40 genes, of latent correlations from 0.2 to 0.8, among the top 1,500 genes of a real
cell type. The depth is the row sums.
"""

import sys
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
from common import real_cells, show, upper
from scipy import sparse, stats

import sc_coexpr as scx

SOURCES = [("kang_ifnb_2800", "CD14 Mono", 600), ("pbmc3k", "Naive CD4 T", 3000)]
FAULTS = ["none", "log-normal", "foreign cells", "deep cell", 2, 20, 500, "numeric"]
N_GENES = 1500


def expression(normal, cv2, law):
    if law == "log-normal":
        return np.exp(np.sqrt(np.log1p(cv2)) * normal) / np.sqrt(1 + cv2)
    grid = np.linspace(-6, 6, 121)
    table = stats.gamma.ppf(stats.norm.cdf(grid)[:, None], 1 / cv2) * cv2
    return np.transpose([np.interp(v, grid, own) for v, own in zip(normal.T, table.T, strict=True)])


def latent(n_cells, module, rng):
    share = np.r_[0, np.linspace(0.2, 0.8, 6)][module]
    shared = rng.normal(size=(n_cells, 7))[:, module]
    return np.sqrt(share) * shared + np.sqrt(1 - share) * rng.normal(size=shared.shape)


def true_correlation(module, cv2, law, rng):
    genes, truth = np.flatnonzero(module), np.zeros((len(module),) * 2)
    levels = expression(latent(100_000, module[genes], rng), cv2[genes], law)
    truth[np.ix_(genes, genes)] = np.corrcoef(levels.T) * (module[genes, None] == module[genes])
    return upper(truth)


def with_fault(means, fault, rng):
    n_cells, obs = len(means), {}
    if fault == "foreign cells":
        means[: n_cells // 100] = rng.permuted(means[: n_cells // 100], axis=1)
    elif fault == "deep cell":
        means[0] *= 1000
    elif fault == "numeric":
        obs["x"] = rng.normal(size=n_cells)
        means *= np.exp(np.outer(obs["x"], rng.normal(0, 0.3, N_GENES)))
    elif isinstance(fault, int):
        obs["x"] = pd.Categorical(np.arange(n_cells) % min(fault, n_cells // 4))
        means *= rng.lognormal(0, 0.4, (fault, N_GENES))[obs["x"].codes]
    return ad.AnnData(sparse.csr_matrix(rng.poisson(means)), obs=obs)


def figures(adata, truth, method):
    scx.tl.coexpression(adata, method, covariates=list(adata.obs))
    every = {"index": adata.var_names, "columns": adata.var_names}
    estimate = upper(scx.get.matrix(adata).reindex(**every, fill_value=0))
    is_edge = upper(scx.get.matrix(adata, "padj").reindex(**every, fill_value=1)) <= 0.05
    bins = pd.Series(truth - estimate).groupby(np.floor(estimate * 10)).agg(["mean", "size"])
    gaps = bins.query("size >= 30")["mean"]
    return {
        "true edges": np.sum(is_edge & (truth != 0)),
        "% false": 100 * np.sum(is_edge & (truth == 0)) / max(is_edge.sum(), 1),
        "truth - estimate, worst bin": gaps[gaps.abs().idxmax()],
        "at": gaps.abs().idxmax() / 10,
        "rms, null pairs": np.sqrt(np.mean(estimate[truth == 0] ** 2)),
        "MSE x 1e4": 1e4 * np.mean((estimate - truth) ** 2),
    }


def cases(folder, method):
    for name, cell_type, n_cells in SOURCES:
        rng = np.random.default_rng(0)
        fit = scx.pp.fit_gamma_params(real_cells(folder, name, cell_type), copy=True)
        top = fit.var.nlargest(N_GENES, "gamma_mean")
        mean, cv2 = top["gamma_mean"].to_numpy(), np.clip(1 / top["gamma_shape"].to_numpy(), 0.1, 3)
        module = np.zeros(N_GENES, int)
        module[rng.choice(N_GENES, 240, replace=False)] = np.repeat(np.arange(1, 7), 40)
        truths = {law: true_correlation(module, cv2, law, rng) for law in ("gamma", "log-normal")}
        for fault in FAULTS:
            law = fault if fault == "log-normal" else "gamma"
            depth = rng.choice(fit.obs["gamma_depth"], n_cells)
            means = depth[:, None] * mean * expression(latent(n_cells, module, rng), cv2, law)
            adata = with_fault(means, fault, rng)
            label = f"{fault} levels" if isinstance(fault, int) else fault
            yield {"cells": n_cells, "fault": label, **figures(adata, truths[law], method)}


if __name__ == "__main__":
    show("Known modules", cases(Path(sys.argv[1]), *sys.argv[2:] or ["cscore"]))
