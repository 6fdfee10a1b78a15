"""Edges among independent genes of every abundance, with the margins and depths of each data set.

Usage: python benchmarks/nulls.py DATA_FOLDER

The depth is the row sums. A correct test finds some edge in at most one run of 20.
"""

import sys
from pathlib import Path

import anndata as ad
import numpy as np
from common import show

import sc_coexpr as scx


def designs(cells, rng):
    """Yield each design's name, cells, methods and options."""
    n_cells, n_detected = cells.n_obs, cells.X.getnnz(axis=0)
    cells.obs["batch"] = rng.integers(np.clip(n_cells // 25, 2, 40), size=n_cells).astype(str)
    cells.obs["donor"], cells.obs["age"] = (
        rng.choice(list("abcd"), n_cells),
        rng.normal(size=n_cells),
    )
    some = {"mask_var": rng.random(cells.n_vars) < 2000 / cells.n_vars}
    rare = cells.var_names[np.argsort(np.where(n_detected, n_detected, np.inf))[[0, 40, 200]]]
    both = "cscore", "rank"
    yield "2,000 random genes", cells, both, some
    yield "30 cells", cells[:30].copy(), both, some
    yield "batches", cells, both, some | {"covariates": "batch"}
    yield "donor and age", cells, ["cscore"], some | {"covariates": ["donor", "age"]}
    yield "rare targets", cells, both, {"targets": rare}


def runs(path, seed):
    real, rng = ad.read_h5ad(path), np.random.default_rng(seed)
    scx.pp.fit_gamma_params(real)
    simulated = scx.tl.simulate_copula(real, min(real.n_obs, 12_000), correlation=None, rng=rng)
    for design, cells, methods, options in designs(simulated, rng):
        for method in methods:
            scx.tl.coexpression(cells, method, depth="row_sums", **options)
            estimates = scx.get.matrix(cells).to_numpy()
            size = np.sqrt(np.mean(estimates[~np.tri(*estimates.shape, dtype=bool)] ** 2))
            yield {
                "data": path.stem,
                "design": design,
                "method": method,
                "edges": len(scx.get.edges(cells)),
                "rms of shrunk": size if "mask_var" in options else np.nan,
            }


def main(folder):
    rows = [row for path in sorted(folder.glob("*.h5ad")) for row in runs(path, 0)]
    show(f"Of {len(rows)} runs, those with an edge", [row for row in rows if row["edges"]])
    sizes = np.nanquantile([row["rms of shrunk"] for row in rows], [0.5, 0.9, 1])
    print("\nRoot mean square of the shrunk estimates, median, 90% and most:", sizes.round(3))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
