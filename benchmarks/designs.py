"""Covariates, differential networks and modules: false and true findings, and speed.

Usage: python benchmarks/designs.py DATA_FOLDER
"""

import sys
import warnings
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
from common import best_time, show
from scipy import sparse
from sklearn.metrics import adjusted_rand_score

import sc_coexpr as scx

KEY = "diff_coexpr"
MODULE = np.r_[np.tile([1, 2, 3, 0, 0], 30), np.zeros(350, int)]


def correlation(module, strengths):
    matrix = (module[:, None] == module) * np.r_[0, strengths][module]
    return np.where(np.eye(len(module)), 1, matrix)


def study(fit, rng, donors, n_cells, lost=False, depth=1.0, shift=0.0, strength=0.6):
    """Simulate two conditions. Donors differ in their means, and in their modules' strengths."""
    parts, by_condition = [], np.exp(rng.normal(0, shift, fit.n_vars))
    for condition, own_donors in enumerate(donors):
        for donor in own_donors:
            own, sample = np.random.default_rng([donor, *fit.shape]), fit.copy()
            sample.var["gamma_mean"] *= (
                np.exp(own.normal(0, 0.2, fit.n_vars)) * by_condition**condition
            )
            sample.obs["gamma_depth"] *= depth**condition
            strengths = np.clip(
                strength * (1 + own.normal(0, 0.15, 3) + rng.normal(0, 0.1, 3)), 0, 0.95
            )
            strengths[0] *= not (lost and condition)
            matrix = correlation(np.resize(MODULE, fit.n_vars), strengths)
            cells = scx.tl.simulate_copula(sample, n_cells, correlation=matrix, rng=rng)
            cells.obs["donor"], cells.obs["condition"] = f"d{donor}", condition
            parts.append(cells)
    return ad.concat(parts, index_unique="-")


def changes(cells, **options):
    options = {"reference": 0, "depth": "seq_depth"} | options
    scx.tl.differential_coexpression(cells, "condition", sample_key="donor", **options)
    return scx.get.edges(cells, key=KEY)


def differential(fit, rng):
    designs = {
        "8 and 8": (range(8), range(8, 16)),
        "8 paired": (range(8), range(8)),
        "8 and 8, 4 paired": (range(8), range(4, 12)),
        "3 and 3": (range(3), range(3, 6)),
    }
    for name, donors in designs.items():
        row = {"donors": name}
        for case, options in {
            "alike": {},
            "depth": {"depth": 0.4},
            "means": {"shift": 0.7},
        }.items():
            row[case] = max(len(changes(study(fit, rng, donors, 600, **options))) for _ in range(3))
        edges = changes(study(fit, rng, donors, 600, lost=True))
        true = (MODULE[edges["gene_1"].map(fit.var_names.get_loc).to_numpy(int)] == 1) & (
            MODULE[edges["gene_2"].map(fit.var_names.get_loc).to_numpy(int)] == 1
        )
        yield row | {
            "% found": true.sum() / 4.35,
            "% false": 100 * (~true).sum() / max(len(true), 1),
        }


def on_kang(monocytes, rng):
    options = {"reference": monocytes.obs["condition"].min(), "depth": None}
    found = {"as labelled": len(changes(monocytes, **options)), "half swapped": []}
    levels, donors = np.unique(monocytes.obs["condition"]), np.unique(monocytes.obs["donor"])
    for _ in range(5):
        mixed = monocytes.copy()
        swap = mixed.obs["donor"].isin(rng.permutation(donors)[:4]).to_numpy()
        mixed.obs["condition"] = levels[((mixed.obs["condition"] == levels[1]) ^ swap).astype(int)]
        found["half swapped"].append(len(changes(mixed, **options)))
    for name, covariates in {"pooled": None, "adjusted": ["donor", "condition"]}.items():
        found[name] = len(
            scx.get.edges(scx.tl.coexpression(monocytes, covariates=covariates, copy=True))
        )
    return found


def covariates(fit, rng):
    cells = study(fit, rng, [range(6)], 400, strength=0)
    for method in ("cscore", "rank"):
        runs = (
            scx.tl.coexpression(cells, method, covariates=c, copy=True) for c in (None, "donor")
        )
        yield {"method": method} | dict(
            zip(("plain", "adjusted"), (len(scx.get.edges(r)) for r in runs), strict=True)
        )


def dominant_genes(monocytes, rng):
    fit = scx.pp.fit_gamma_params(monocytes, copy=True)
    cells = scx.tl.simulate_copula(fit, 10_000, correlation=None, rng=rng)
    runs = {d: scx.tl.coexpression(cells, depth=d, copy=True) for d in ("row_sums", "robust")}
    return {depth: len(scx.get.edges(run)) for depth, run in runs.items()}


def modules(fit, rng):
    for n_cells, strength in [(300, 0.6), (1000, 0.6), (1000, 0.3), (20_000, 0.6), (2000, 0)]:
        matrix, row = correlation(MODULE, [strength] * 3), {"cells": n_cells, "r": strength}
        cells = scx.tl.simulate_copula(fit, n_cells, correlation=matrix, rng=rng)
        for method in ("cscore", "rank"):
            scx.tl.coexpression(cells, method)
            scx.tl.gene_modules(cells)
            labels = cells.var["module"].cat.codes
            row |= {
                f"{method} ARI": adjusted_rand_score(MODULE, labels),
                f"{method} n": labels.max() + 1,
            }
        yield row


def speed(pbmc, fit, rng):
    def ratio(work, adata, call, **plain):
        ours, base = best_time(call, 3), best_time(lambda: scx.tl.coexpression(adata, **plain), 3)
        return {"work": work, "s": ours, "plain call, s": base, "ratio": ours / base}

    three = ["a", "b", "c"]
    pbmc.obs[three] = rng.normal(size=(pbmc.n_obs, 3))
    yield ratio(
        "3 columns",
        pbmc,
        lambda: scx.tl.coexpression(pbmc, n_top_genes=1000, covariates=three),
        n_top_genes=1000,
    )
    big = ad.AnnData(sparse.vstack([pbmc.X] * 10, format="csr"))
    big.obs["batch"] = pd.Categorical(rng.integers(50, size=big.n_obs))
    for method in ("cscore", "rank"):
        options = {"method": method, "n_top_genes": 2000}
        yield ratio(
            f"50 levels, {method}",
            big,
            lambda o=options: scx.tl.coexpression(big, covariates="batch", **o),
            **options,
        )
    cells = study(fit, rng, [range(13), range(13)], 385)
    yield ratio("differential", cells, lambda: changes(cells))
    yield ratio("one target", pbmc, lambda: scx.tl.coexpression(pbmc, targets="FOXP3"))
    yield ratio("modules", pbmc, lambda: scx.tl.gene_modules(pbmc))


def main(folder):
    warnings.filterwarnings("ignore", "Skipped samples")
    rng = np.random.default_rng(0)
    kang = ad.read_h5ad(folder / "kang_ifnb_2800.h5ad")
    monocytes = kang[kang.obs["cell_type"] == "CD14 Mono"].copy()
    monocytes.obs["condition"] = monocytes.obs["condition"].astype(str)
    control = monocytes[monocytes.obs["condition"] == monocytes.obs["condition"].min()].copy()
    scx.tl.coexpression(control)
    scx.tl.gene_modules(control)
    print(control.var.loc[["ISG15", "IFIT1", "IFIT3", "MX1"], ["module", "module_strength"]])
    print("Edges among Kang's monocytes:", on_kang(monocytes, rng))
    print("Edges of 10,000 simulated monocytes, by depth:", dominant_genes(control, rng))
    fit = scx.pp.fit_gamma_params(monocytes, copy=True)
    fit = fit[:, np.argsort(-fit.var["gamma_mean"].to_numpy())[:1000]].copy()
    show("Edges of independent genes whose means shift between donors", covariates(fit, rng))
    show(
        "Changes: most edges in 3 null runs, then a lost module",
        differential(fit[:, :500].copy(), rng),
    )
    show("Three planted modules of 30 among 500 genes", modules(fit[:, :500].copy(), rng))
    show("Speed", speed(ad.read_h5ad(folder / "pbmc3k.h5ad"), fit, rng))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
