"""Edges and estimates with row sums as the only depth, against those with the true depth.

Usage: python benchmarks/depth.py DATA_FOLDER [cscore|rank]
"""

import sys
import warnings
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
from common import REAL_TYPES, real_cells, show, upper
from scipy import sparse

import sc_coexpr as scx

MONOCYTES, T_CELLS = ("kang_ifnb_2800", "CD14 Mono"), ("pbmc3k", "Naive CD4 T")
XENIUM, BULK = ("xenium_breast",), ("bulk_montgomery_pickrell",)
# The source; cells; its top genes, and how many of them are drawn; programmes, their size and share
CASES = [
    (MONOCYTES, 200, 13_000, 13_000, 3, 40, 0.2),
    (MONOCYTES, 2000, 13_000, 13_000, 1, 40, 0.14),
    (MONOCYTES, 20_000, 13_000, 13_000, 1, 40, 0.07),
    (T_CELLS, 700, 12_000, 12_000, 5, 30, 0.3),
    (T_CELLS, 20_000, 8000, 2000, 5, 30, 0.3),
    (T_CELLS, 20_000, 8000, 2000, 0, 0, 0),
    (T_CELLS, 100_000, 3000, 500, 2, 30, 0.2),
    (MONOCYTES, 300, 100, 100, 2, 12, 0.3),
    (MONOCYTES, 100_000, 100, 100, 5, 6, 0.3),
    (MONOCYTES, 100_000, 100, 100, 0, 0, 0),
    (XENIUM, 200, 313, 313, 2, 20, 0.3),
    (XENIUM, 3000, 313, 313, 5, 15, 0.3),
    (XENIUM, 100_000, 313, 313, 5, 15, 0.3),
    (XENIUM, 100_000, 313, 313, 0, 0, 0),
    (XENIUM, 1000, 313, 100, 1, 20, 0.3),
    (XENIUM, 100_000, 313, 100, 3, 10, 0.3),
]
HARD = {
    "one programme in 70% of the genes": (MONOCYTES, 2000, 600, 600, 1, 420, 0.7),
    "five programmes in all genes": (MONOCYTES, 2000, 600, 600, 5, 120, 1),
    "bulk, 129 samples": (BULK, 129, 2000, 2000, 5, 60, 0.3),
}


def draw(folder, source, n_cells, n_top, n_genes, n_programmes, size, share, rng):
    """Simulate programmes of latent correlation 0.5 among the most abundant genes."""
    fit = scx.pp.fit_gamma_params(real_cells(folder, *source), depth="row_sums", copy=True)
    top = np.argsort(-fit.var["gamma_mean"].to_numpy())[:n_top]
    fit = fit[:, top[np.sort(rng.permutation(len(top))[:n_genes])]].copy()
    programme, n_members = np.zeros(fit.n_vars, int), n_programmes * size
    members = np.sort(rng.permutation(min(max(300, n_members), fit.n_vars))[:n_members])
    programme[members] = rng.permutation(np.repeat(np.arange(1, n_programmes + 1), size))
    mean, inside = fit.var["gamma_mean"].to_numpy(), programme > 0
    if 0 < share < 1:
        shares = np.where(inside, share / mean[inside].sum(), (1 - share) / mean[~inside].sum())
        fit.var["gamma_mean"] = mean * shares * mean.sum()
    fit.var["gamma_shape"] = np.minimum(fit.var["gamma_shape"], np.where(inside, 4, 30))
    matrix = (np.equal.outer(programme[members], programme[members]) + np.eye(n_members)) / 2
    matrix = pd.DataFrame(matrix, *[fit.var_names[members]] * 2) if n_members else None
    cells = scx.tl.simulate_copula(fit, n_cells, correlation=matrix, rng=rng)
    adata = ad.AnnData(cells.X, var=pd.DataFrame({"programme": programme}, cells.var_names))
    return adata, cells.obs["seq_depth"].to_numpy(), cells.varp


def score(adata, truths, method, **options):
    """Return the true edges, the false ones, and the estimates' mean squared error."""
    scx.tl.coexpression(adata, method, n_top_genes=1000, **options)
    edges, tested = scx.get.edges(adata), adata.var["coexpr_tested"].to_numpy()
    first, second = (adata.var["programme"][edges[end]].to_numpy() for end in ("gene_1", "gene_2"))
    truth = sparse.csr_array(truths["true_coexpr" if method == "cscore" else "true_copula"])
    error = np.mean(upper(scx.get.matrix(adata) - truth[tested][:, tested].toarray()) ** 2)
    true = (first == second) & (first > 0)
    return true.sum(), (~true).sum(), error


def compare(folder, case, method, rng):
    adata, true_depth, truths = draw(folder, *case, rng)
    dominant = np.argsort(-np.ravel(adata.X.sum(axis=0)))[:10]
    less_ten = np.ravel(adata.X.sum(axis=1) - adata.X[:, dominant].sum(axis=1))
    best, plain, trimmed = (
        score(adata, truths, method, depth=depth, correct_depth=False, mask_var=adata.var_names)
        for depth in (true_depth, "row_sums", less_ten)
    )
    default, exact = (score(adata, truths, method, depth=depth) for depth in (None, true_depth))
    runs = {"true depth": best, "row sums": plain, "less 10 genes": trimmed, "corrected": default}
    return {
        "source": case[0][-1],
        "cells x genes": f"{case[1]} x {adata.n_vars}",
        "programmes": f"{case[4]} x {case[5]}, {case[6]:.0%}",
        **{name: f"{run[0]} + {run[1]}" for name, run in runs.items()},
        "true depth, corrected": f"{exact[0]} + {exact[1]}",
        "MSE over the true depth's": default[2] / best[2],
        "the same, uncorrected": plain[2] / best[2],
    }


def noisy_depth(folder, method, rng):
    for case in REAL_TYPES:
        cells, row = real_cells(folder, *case), {"cell type": " ".join(case[1:])}
        noisy = np.ravel(cells.X.sum(axis=1)) * rng.lognormal(0, 0.25, cells.n_obs)
        genes = scx.tl.coexpression(cells, n_top_genes=2000, copy=True).var["coexpr_tested"]
        for name, corrects in (("uncorrected", False), ("corrected", True)):
            found = []
            for depth in (None, noisy):
                scx.tl.coexpression(
                    cells, method, mask_var=genes, depth=depth, correct_depth=corrects
                )
                found.append(set(map(tuple, scx.get.edges(cells).iloc[:, :2].to_numpy())))
            row[name] = len(found[0] & found[1]) / len(found[0] | found[1])
        yield row


def mixtures(folder, method, rng):
    """Score two cell types against their network with the true depth."""
    adata, depth, _ = draw(folder, MONOCYTES, 2000, 1000, 1000, 0, 0, 0, rng)
    means = np.outer(depth / depth.mean(), np.ravel(adata.X.mean(axis=0)))
    for share in (0.3, 1):
        folds = np.where(rng.random(adata.n_vars) < share, rng.lognormal(0, 0.7, adata.n_vars), 1)
        levels = rng.gamma(5, 0.2, means.shape) * np.where(np.arange(2000)[:, None] % 2, folds, 1)
        cells, found = ad.AnnData(rng.poisson(means * levels)), []
        for options in ({"depth": depth, "correct_depth": False}, {"correct_depth": False}, {}):
            scx.tl.coexpression(cells, method, **options)
            found.append(upper(scx.get.matrix(cells)))
        errors = (np.sqrt(np.mean((each - found[0]) ** 2)) for each in found[1:])
        yield {
            "genes that differ": share,
            **dict(zip(("row sums", "corrected"), errors, strict=True)),
        }


def main(folder, method="cscore"):
    rng = np.random.default_rng(0)
    show("True + false edges", (compare(folder, case, method, rng) for case in CASES))
    hard = ({"case": name, **compare(folder, case, method, rng)} for name, case in HARD.items())
    show("Where most genes are not unrelated, or samples are few", hard)
    show("A mixture: rms distance from the true depth's estimates", mixtures(folder, method, rng))
    show("Edges in common after noise of sd 0.25 in log depth", noisy_depth(folder, method, rng))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main(Path(sys.argv[1]), *sys.argv[2:])
