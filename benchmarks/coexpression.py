"""Time and memory of `tl.coexpression`, beside whichever peers are installed.

Usage: python benchmarks/coexpression.py DATA_FOLDER

The peers are the CS-CORE authors' Python package (importable as CSCORE), and R's latentcor and
pcaPP. R is timed on every 25th gene, and scaled up by the number of pairs.
"""

import contextlib
import io
import os
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

import anndata as ad
import numpy as np
from common import best_time, n_bytes, peak_bytes, r_time, show
from scipy import sparse

import sc_coexpr as scx

WORK = [
    ("cscore", "calibrated", 1, 5000),
    ("cscore", "calibrated", 10, 2000),
    ("cscore", "shrink", 1, 5000),
    ("cscore", "se", 1, 5000),
    ("rank", "calibrated", 1, 5000),
    ("rank", "original", 1, 5000),
]
SETTINGS = [(m, f) for m in ("cscore", "rank") for f in ("calibrated", "original")]


def peer_time(method, flavor, counts, depth):
    if method == "cscore":
        if not find_spec("CSCORE"):
            return "CSCORE", np.nan
        np.Inf = np.inf  # noqa: NPY201 - the package predates NumPy 2
        from CSCORE import CSCORE_IRLS

        with contextlib.redirect_stdout(io.StringIO()), np.errstate(all="ignore"):
            return "CSCORE", best_time(lambda: CSCORE_IRLS(counts, depth), 2)
    shares = counts[:, ::25].toarray() / depth[:, None]
    shares = shares[:, (shares == 0).any(axis=0)]
    peer, call = (
        ("pcaPP", "cor.fk(x)")
        if flavor == "original"
        else ("latentcor", "latentcor(x, types = 'tru', use.nearPD = FALSE)")
    )
    with tempfile.NamedTemporaryFile() as file:
        np.savetxt(file.name, shares)
        seconds = r_time(peer, f"x <- as.matrix(read.table('{file.name}'))", call)
    return peer, seconds * np.prod(
        (counts.shape[1] - np.r_[0, 1]) / (shares.shape[1] - np.r_[0, 1])
    )


def against_peers(counts, name, method, flavor, copies, n_genes):
    adata = ad.AnnData(sparse.vstack([counts] * copies, format="csr"))
    options = {flavor: True} if flavor in ("shrink", "se") else {"flavor": flavor}

    def call():
        adata.varp.clear()
        scx.tl.coexpression(adata, method, n_top_genes=n_genes, **options)

    seconds, peak = best_time(call), peak_bytes(call)[0]
    result = sum(n_bytes(matrix) for matrix in adata.varp.values())
    top = adata.X[:, adata.var["coexpr_tested"].to_numpy()]
    peer, theirs = peer_time(method, flavor, top, adata.X.sum(axis=1).A1.astype(float))
    return {
        "data": name,
        "work": f"{method}, {flavor}, {adata.n_obs} x {n_genes}",
        "seconds": seconds,
        "peer": peer,
        "peer seconds": theirs,
        "ratio": theirs / seconds,
        "peak MB": peak / 1e6,
        "input MB": n_bytes(adata.X) / 1e6,
        "result MB": result / 1e6,
    }


def in_new_process(setup, statement, **environment):
    code = f"import time; {setup}; t = time.time(); {statement}; print(time.time() - t)"
    run = subprocess.run(
        [sys.executable, "-c", code], env=os.environ | environment, capture_output=True, check=True
    )
    return float(run.stdout)


def small_calls(counts):
    adata = ad.AnnData(counts[:200, np.argsort(-counts.sum(axis=0).A1)[:100]])
    setup = "import sc_coexpr as scx; adata = scx.datasets.pbmc()"
    for method, flavor in SETTINGS:
        call = f"scx.tl.coexpression(adata, {method!r}, flavor={flavor!r})"
        with tempfile.TemporaryDirectory() as cache:
            first, cached = (in_new_process(setup, call, NUMBA_CACHE_DIR=cache) for _ in range(2))
        warm = best_time(lambda m=method, f=flavor: scx.tl.coexpression(adata, m, flavor=f), 20)
        yield {
            "work": f"{method}, {flavor}",
            "200 x 100, ms": 1000 * warm,
            "very first call, s": first,
            "first call of a process, s": cached,
        }


def readers(counts):
    adata = scx.tl.coexpression(ad.AnnData(counts), copy=True)
    calls = {
        "get.matrix": lambda: scx.get.matrix(adata),
        "get.matrix, padj": lambda: scx.get.matrix(adata, "padj"),
        "get.edges": lambda: scx.get.edges(adata),
        "pl.heatmap": lambda: scx.pl.heatmap(adata, show=False),
    }
    return [{"call": name, "seconds": best_time(call, 3)} for name, call in calls.items()]


def main(folder):
    data = {name: ad.read_h5ad(folder / f"{name}.h5ad").X for name in ("pbmc3k", "kang_ifnb_2800")}
    show("Whole calls", [against_peers(x, n, *work) for work in WORK for n, x in data.items()])
    show("Small and first calls", small_calls(data["pbmc3k"]))
    show("Reading a network of 5,000 genes", readers(data["pbmc3k"]))
    seconds = min(in_new_process("import anndata", "import sc_coexpr") for _ in range(3))
    print(f"\nImport, after anndata: {seconds:.2f} s")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
