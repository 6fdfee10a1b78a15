"""Speed of thinning, voom and the power study, and the study's results on real data.

Usage: python benchmarks/differential_expression.py DATA_FOLDER [speed | grid | null | donors]

R's limma and edgeR are timed if they are installed.
"""

import sys
import tempfile
from pathlib import Path

import anndata as ad
import numpy as np
from common import best_time, r_time, real_cells, show

import sc_coexpr as scx

SIZES = [10, 20, 40, 80, 200, 500]
STUDIES = [
    ("pbmc3k", 1),
    ("tung_ipsc", 1),
    ("deng_reads", 1),
    ("bulk_montgomery_pickrell", 1),
    ("bulk_montgomery_pickrell", 0.01),
    ("bulk_montgomery_pickrell", 0.001),
]


def thinning(data):
    rng = np.random.default_rng(0)
    for name, adata in data.items():
        ours = best_time(lambda a=adata: scx.pp.thin_counts(a, 0.5))
        injected = best_time(lambda a=adata: scx.tl.inject_de_signal(a))
        plain = best_time(lambda a=adata: rng.binomial(a.X.data, 0.5))
        times = {"thin_counts": ours, "Generator.binomial": plain, "inject_de_signal": injected}
        yield {"data": name, "non-zeros": adata.X.nnz, **times, "ratio": plain / ours}


def voom_times(adata, n_per_group, normalization):
    """Return our time and R's, on one data set."""
    counts = scx.tl.null_dataset(adata, n_per_group, rng=0).X.toarray()
    design = np.c_[np.ones(len(counts)), np.arange(len(counts)) % 2]
    ours = best_time(lambda: scx.stats.voom_test(counts, design, normalization=normalization))
    y = "calcNormFactors(DGEList(x))" if normalization == "tmm" else "x"
    with tempfile.NamedTemporaryFile() as file:
        np.savetxt(file.name, counts, "%d")
        setup = f"x <- t(read.table('{file.name}')); d <- cbind(1, rep(0:1, {n_per_group}))"
        return ours, r_time("edgeR", setup, f"eBayes(lmFit(voom({y}, d), d))", 5)


def speed(adata):
    for normalization in ("total", "tmm"):
        label = {"normalization": normalization}
        for n in (50, 500):
            ours, theirs = voom_times(adata, n, normalization)
            yield label | {"work": f"voom, {2 * n}", "s": ours, "R": theirs, "ratio": theirs / ours}
        grid = label | {"n_per_group": SIZES[2:], "null_fraction": [0.5, 0.9, 1], "effect_sd": 1}
        ours = best_time(lambda grid=grid: scx.tl.de_power(adata, **grid), 1)
        theirs = 150 * sum(voom_times(adata, n, normalization)[1] for n in SIZES[2:])
        yield label | {"work": "grid", "s": ours, "R": theirs, "ratio": theirs / ours}


def studies(data):
    for name, keep in STUDIES:
        sizes = [n for n in SIZES if 2 * n <= data[name].n_obs]
        grid = {"n_per_group": sizes, "null_fraction": [0.5, 0.9, 1], "effect_sd": 1, "fdr": 0.05}
        table = scx.tl.de_power(data[name], keep=keep, test=["voom", "score"], rng=0, **grid)
        for (n, test), rows in table.groupby(["n_per_group", "test"], sort=False):
            means = rows.groupby("null_fraction")[["tpr", "fdp", "tpr_at_fpr"]].mean().round(3)
            figures = {f"{column} {share}": v for (share, column), v in means.stack().items()}
            yield {"data": name, "keep": keep, "n": n, "test": test, **figures}


def all_null(data):
    """With no effects a replicate's FDP is 0 or 1, so 50 replicates give it to only ±0.03."""
    for name, keep in STUDIES:
        sizes = [n for n in SIZES[:5] if 2 * n <= data[name].n_obs]
        grid = {"n_per_group": sizes, "null_fraction": 1, "effect_sd": 1, "fdr": 0.05, "keep": keep}
        table = scx.tl.de_power(data[name], test="score", n_replicates=400, rng=1, **grid)
        yield {"data": name, "keep": keep, **table.groupby("n_per_group")["fdp"].mean()}


def donors(folder):
    grid = {"n_per_group": [4, 8], "null_fraction": 0.9, "effect_sd": 1, "fdr": 0.05}
    cells = real_cells(folder, "velmeshev_asd", "AST-FB")
    table = scx.tl.de_power(cells, sample_key="donor", test=["voom", "score"], rng=0, **grid)
    return table.groupby(["n_per_group", "test"], as_index=False)[["tpr", "fdp"]].mean()


def tung(adata):
    table = scx.tl.de_power(
        adata,
        n_per_group=50,
        null_fraction=0.5,
        effect_sd=[1, 2, 4],
        fdr=[0.01, 0.05, 0.1],
        min_detected=0,
        normalization="total",
        n_replicates=200,
        rng=0,
    )
    return table.groupby(["effect_sd", "fdr"], as_index=False)[["tpr", "tpr_at_fpr"]].mean()


def main(folder, parts):
    data = {name: ad.read_h5ad(folder / f"{name}.h5ad") for name in dict(STUDIES)}
    if "speed" in parts:
        show("Thinning, seconds", thinning(data))
        show("voom on 1,000 genes of pbmc3k, and the grid of 600 data sets", speed(data["pbmc3k"]))
    if "grid" in parts:
        show("The reference grid at the 5% level, by null fraction", studies(data))
        show("tung_ipsc, as R was run", tung(data["tung_ipsc"]))
    if "null" in parts:
        show("The score test's FDP with no effects, in 400 replicates", all_null(data))
    if "donors" in parts:
        show("Donors of velmeshev_asd's astrocytes, at the 5% level", donors(folder))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:] or ["speed", "grid", "null", "donors"])
