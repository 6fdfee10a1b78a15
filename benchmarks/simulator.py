"""Speed, memory and realism of the copula simulator.

Usage: python benchmarks/simulator.py DATA_FOLDER

scdesigner is timed if it is installed.
"""

import contextlib
import io
import sys
import time
from importlib.util import find_spec
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
from common import best_time, n_bytes, peak_bytes, show
from scipy import sparse, stats

import sc_coexpr as scx

CELL_TYPES = [
    ("pbmc3k", "Naive CD4 T"),
    ("pbmc3k", "CD14+ Mono"),
    ("pbmc3k", "B"),
    ("kang_ifnb_2800", "CD14 Mono"),
    ("kang_ifnb_2800", "CD4 Naive T"),
]


def top(adata, n_genes):
    adata.obs["total_counts"] = adata.X.sum(axis=1).A1
    return adata[:, np.sort(np.argsort(-adata.X.sum(axis=0).A1)[:n_genes])].copy()


def plain_scipy(fit, correlation, n_cells):
    rng = np.random.default_rng(0)
    normal = rng.standard_normal((n_cells, fit.n_vars)) @ np.linalg.cholesky(correlation).T
    shape, rate = fit.var[["gamma_shape", "gamma_rate"]].to_numpy().T
    level = stats.gamma.ppf(stats.norm.cdf(normal), shape, scale=1 / rate)
    depth = rng.choice(fit.obs["gamma_depth"], n_cells)
    return sparse.csr_matrix(rng.poisson(depth[:, None] * level))


def whole_job(adata):
    scx.pp.fit_gamma_params(adata)
    scx.tl.coexpression(adata)
    return scx.tl.simulate_copula(adata, rng=0)


def scdesigner(adata):
    from scdesigner.simulators import NegBinCopula

    with contextlib.redirect_stdout(io.StringIO()):
        model = NegBinCopula()
        model.fit(adata)
        return model.sample()


def speed(real):
    adata = top(real, 1000)
    fresh = adata.copy()
    correlation = whole_job(adata).varp["true_copula"] * 0.99 + 0.01 * np.eye(1000)
    np.fill_diagonal(correlation, 1)
    ours = best_time(lambda: scx.tl.simulate_copula(adata, 10_000, correlation=correlation))
    theirs = best_time(lambda: plain_scipy(adata, correlation, 10_000), 2)
    yield {"work": "10,000 x 1,000", "s": ours, "SciPy or peer, s": theirs, "ratio": theirs / ours}
    ours = best_time(lambda: whole_job(adata))
    theirs = best_time(lambda: scdesigner(fresh), 1) if find_spec("scdesigner") else np.nan
    yield {"work": "whole job", "s": ours, "SciPy or peer, s": theirs, "ratio": theirs / ours}
    yield {"work": "fit all genes", "s": best_time(lambda: scx.pp.fit_gamma_params(real))}


def scale(real):
    adata = top(real, 2000)
    whole_job(adata)
    for n_cells in (1, 100_000, 1_000_000):
        start = time.perf_counter()
        peak, cells = peak_bytes(lambda n=n_cells: scx.tl.simulate_copula(adata, n, rng=0))
        seconds, size = time.perf_counter() - start, n_bytes(cells.X)
        yield {"cells": n_cells, "s": seconds, "X, MB": size / 1e6, "peak / X": peak / size}


def summaries(adata):
    counts = adata.X.toarray()
    return np.array([(counts == 0).mean(axis=0), np.log(counts.var(axis=0) + 1e-3)])


def realism(adata, rng):
    """Return the distance from held-out cells, over that between the two real halves."""
    for flavor in ("calibrated", "original"):
        ratios = []
        for _ in range(5):
            first, second = (adata[h] for h in np.array_split(rng.permutation(adata.n_obs), 2))
            fit = scx.pp.fit_gamma_params(first, flavor=flavor, copy=True)
            new = scx.tl.simulate_copula(fit, 10 * fit.n_obs, correlation=None, rng=rng)
            ours, floor = (np.abs(summaries(x) - summaries(second)).mean(1) for x in (new, first))
            ratios.append(ours / floor)
        yield flavor, np.mean(ratios, axis=0), np.max(ratios, axis=0)


def main(folder):
    data = {name: ad.read_h5ad(folder / f"{name}.h5ad") for name in dict(CELL_TYPES)}
    rng, rows = np.random.default_rng(0), []
    for name, cell_type in CELL_TYPES:
        cells = top(data[name][data[name].obs["cell_type"] == cell_type].copy(), 2000)
        rows += [(cell_type, flavor, *mean, *most) for flavor, mean, most in realism(cells, rng)]
    columns = ["cells", "flavor", "zeros", "log variance", "worst zeros", "worst log variance"]
    show("Realism, over 5 splits", pd.DataFrame(rows, columns=columns))
    show("Speed", speed(data["pbmc3k"]))
    show("2,000 correlated genes, with memory traced", scale(data["pbmc3k"]))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
