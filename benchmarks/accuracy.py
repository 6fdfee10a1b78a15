"""The error of each estimator, with and without shrinkage, and the coverage of the intervals.

Usage: python benchmarks/accuracy.py DATA_FOLDER
"""

import sys
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
from common import show

import sc_coexpr as scx

METHODS = ["cscore_shrunk", "rank", "rank_shrunk", "pearson", "spearman", "identity"]
CASES = [
    ("modules", 600, 1000),
    ("modules", 2000, 1000),
    ("modules", 100, 300),
    ("modules", 50_000, 300),
    ("modules", 1000, 20),
    ("dense", 2000, 300),
    ("dense", 50_000, 300),
    ("dense", 100, 20),
    ("dense", 1000, 20),
    ("banded", 2000, 300),
    ("banded", 1000, 20),
    ("pairs", 2000, 300),
]


def truth(kind, n_genes, rng):
    if kind == "modules":
        module = np.arange(n_genes) % max(n_genes // 100, 1) + 1
        module = rng.permutation(module * (np.arange(n_genes) < 0.3 * n_genes))
        matrix = 0.6 * ((module[:, None] == module) & (module > 0))
    elif kind == "dense":
        n_factors = n_genes // 4 + 3
        matrix = 0.9 * np.corrcoef(
            rng.normal(size=(n_genes, n_factors)) / np.arange(1, n_factors + 1) ** 0.5
        )
    elif kind == "banded":
        matrix = 0.8 ** np.abs(np.arange(n_genes)[:, None] - np.arange(n_genes))
    else:
        matrix = np.zeros((n_genes, n_genes))
        first, second = rng.permutation(100)[:20].reshape(2, -1)
        matrix[first, second] = matrix[second, first] = 0.85
    np.fill_diagonal(matrix, 1)
    return matrix


def simulated(fit, rng):
    for kind, n_cells, n_genes in CASES:
        correlation = pd.DataFrame(truth(kind, n_genes, rng), *[fit.var_names[:n_genes]] * 2)
        options = {"correlation": correlation, "truth": "true_coexpr", "depth": "row_sums"}
        methods, n_replicates = ["cscore", *METHODS], 20 if n_genes == 20 else 3
        table = scx.tl.compare_estimators(
            fit, n_cells, methods=methods, n_replicates=n_replicates, rng=rng, **options
        )
        errors = (table["rmse"] ** 2).groupby(table["method"]).mean()
        ratios = errors[METHODS] / errors["cscore"]
        yield {"truth": f"{kind}, {n_cells} x {n_genes}", "MSE": errors["cscore"], **ratios}


def estimates(cells, method, **options):
    matrix = scx.get.matrix(scx.tl.coexpression(cells, method.split("_")[0], copy=True, **options))
    return matrix.to_numpy()[~np.tri(len(matrix), dtype=bool)]


def held_out(microglia, rng):
    """Estimate on 800 cells thinned by half; score against CS-CORE on the rest, at full depth."""
    errors = []
    for _ in range(5):
        some, rest = (
            microglia[part].copy() for part in np.split(rng.permutation(len(microglia)), [800])
        )
        scx.pp.thin_counts(some, 0.5, rng=rng)
        target = estimates(rest, "cscore", shrink=False)
        found = {
            method: estimates(some, method, layer="thinned", shrink="shrunk" in method)
            for method in ("cscore", *METHODS[:3])
        }
        errors.append({m: np.mean((e - target) ** 2) for m, e in (found | {"identity": 0}).items()})
    errors = pd.DataFrame(errors).mean()
    return {"truth": "held-out microglia", "MSE": errors["cscore"], **errors[1:] / errors["cscore"]}


def coverage(rng):
    for shape, mean in [
        (1, 0.5),
        (3, 0.5),
        (1, 5),
        (3, 5),
        (1, 50),
        (3, 0.1),
        (1, 0.1),
        (0.3, 0.05),
    ]:
        fit = ad.AnnData(
            obs=pd.DataFrame({"gamma_depth": rng.lognormal(0, 0.4, 500)}).rename(index=str),
            var=pd.DataFrame({"gamma_mean": mean, "gamma_shape": [shape] * 500}).rename(index=str),
        )
        row = {"shape": shape, "mean": mean}
        for r in (0, 0.4, 0.8):
            covered = []
            for _ in range(8):
                pairs = np.kron(np.eye(250), [[1, r], [r, 1]])
                cells = scx.tl.simulate_copula(fit, 1000, correlation=pairs, rng=rng)
                scx.tl.coexpression(cells, depth="row_sums", se=True)
                edges, true = scx.get.edges(cells, max_padj=1), cells.varp["true_coexpr"][0, 1]
                edges = edges[edges["gene_1"].astype(int) ^ 1 == edges["gene_2"].astype(int)]
                covered.append(np.mean((edges["ci_low"] <= true) & (true <= edges["ci_high"])))
            row[f"% at {r}"] = 100 * np.mean(covered)
        yield row


def main(folder):
    rng = np.random.default_rng(0)
    kang = ad.read_h5ad(folder / "kang_ifnb_2800.h5ad")
    fit = scx.pp.fit_gamma_params(kang[kang.obs["cell_type"] == "CD14 Mono"], copy=True)
    fit = fit[:, np.argsort(-fit.var["gamma_mean"].to_numpy())].copy()
    rows = [held_out(ad.read_h5ad(folder / "microglia_500genes.h5ad"), rng), *simulated(fit, rng)]
    show("CS-CORE's mean squared error, and each method's over it", rows)
    show("Coverage of the 95% intervals, in 1,000 cells", coverage(rng))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
