"""Time and memory of `tl.coexpression`, beside whichever peers are installed.

Usage: python benchmarks/coexpression.py DATA_FOLDER [SOURCE_FOLDER_OF_0.2.0]

The peers are the CS-CORE authors' packages (CSCORE, in Python and in R), py-hdwgcna, and R's
latentcor and pcaPP. R is timed on every 10th or 25th gene, and scaled by the number of pairs.
"""

import contextlib
import io
import os
import subprocess
import sys
import tempfile
import time
from importlib.util import find_spec
from pathlib import Path

import anndata as ad
import numpy as np
from common import best_time, in_release, n_bytes, peak_bytes, r_time, real_cells, show

import sc_coexpr as scx

SIZES = [
    ("pbmc3k", 2700, 5000),
    ("kang_ifnb_2800", 2800, 5000),
    ("velmeshev_asd", 3000, 5000),
    ("pbmc3k", 27_000, 2000),
    ("kang_ifnb_2800", 14_000, 2000),
    ("velmeshev_asd", 18_000, 2000),
]
"""Each data set's cells are cut or repeated to that number."""


def python_cscore(counts, depth):
    if not find_spec("CSCORE"):
        return np.nan
    np.Inf = np.inf  # noqa: NPY201 - the package predates NumPy 2
    from CSCORE import CSCORE_IRLS

    with contextlib.redirect_stdout(io.StringIO()), np.errstate(all="ignore"):
        return best_time(lambda: CSCORE_IRLS(counts, depth), 1)


def in_r(package, table, call):
    with tempfile.NamedTemporaryFile() as file:
        np.asarray(table, float).T.tofile(file.name)
        setup = f"x <- matrix(readBin('{file.name}', 'double', {table.size}), {len(table)})"
        return r_time(package, setup, call, repeats=1)


def network_call(adata, **options):
    return lambda: (adata.varp.clear(), scx.tl.coexpression(adata, **options))


def tested_counts(adata):
    return adata.X[:, adata.var["coexpr_tested"].to_numpy()], adata.X.sum(axis=1).A1.astype(float)


def against_cscore(counts, name, n_cells, n_genes, earlier):
    adata = ad.AnnData(counts[np.arange(n_cells) % counts.shape[0]])
    call, rank_call = (
        network_call(adata, method=m, n_top_genes=n_genes) for m in ("cscore", "rank")
    )
    call()
    peak, (top, depth) = peak_bytes(call)[0], tested_counts(adata)
    # In turns, so that a slow spell of the machine falls on all alike.
    rounds = [
        (
            in_release(earlier, adata, {"n_top_genes": n_genes, "shrink": True}, 5),
            best_time(rank_call, 2),
            best_time(call),
            python_cscore(top, depth),
        )
        for _ in range(2)
    ]
    before, rank, seconds, in_python = np.min(rounds, axis=0)
    some = np.c_[depth, top[:, ::10].toarray()]
    r = 100 * in_r("CSCORE", some, "CSCORE_IRLS_cpp(x[, -1], x[, 1])") if n_genes > 2000 else np.nan
    return {
        "data": f"{name}, {n_cells} x {n_genes}",
        "seconds": seconds,
        "Python CSCORE, s": in_python,
        "over ours": in_python / seconds,
        "R CSCORE over ours": r / seconds,
        "0.2.0 shrunk over ours": before / seconds,
        "rank over CS-CORE": rank / seconds,
        "peak MB": peak / 1e6,
        "result MB": sum(map(n_bytes, adata.varp.values())) / 1e6,
    }


def against_rank_peers(counts):
    adata = ad.AnnData(counts)
    peers = {
        "calibrated": ("latentcor", "latentcor(x, types = 'tru', use.nearPD = FALSE)"),
        "original": ("pcaPP", "cor.fk(x)"),
    }
    for flavor, (peer, call) in peers.items():
        seconds = best_time(network_call(adata, method="rank", flavor=flavor), 2)
        top, depth = tested_counts(adata)
        shares = top[:, ::25].toarray() / depth[:, None]
        shares = shares[:, (shares == 0).any(axis=0)]
        scale = np.prod((top.shape[1] - np.r_[0, 1]) / (shares.shape[1] - np.r_[0, 1]))
        theirs = in_r(peer, shares, call) * scale
        yield {
            "flavor": flavor,
            "s": seconds,
            "peer": peer,
            "peer s": theirs,
            "ratio": theirs / seconds,
        }


def against_hdwgcna(folder):
    """Find the modules of Kang's monocytes, among the genes that its own default selects."""
    cells = real_cells(folder, "kang_ifnb_2800", "CD14 Mono")
    genes = cells.X.getnnz(axis=0) >= 0.05 * cells.n_obs

    def ours():
        own = scx.tl.coexpression(cells, mask_var=genes, covariates="condition", copy=True)
        scx.tl.gene_modules(own)

    row = {"genes": genes.sum(), "s": best_time(ours), "py-hdwgcna, s": np.nan}
    if find_spec("py_hdWGCNA"):
        import scanpy as sc
        from py_hdWGCNA import HDWGCNA

        scaled = sc.pp.log1p(sc.pp.normalize_total(cells, copy=True), copy=True)
        cells.obsm["pca"] = cells.obsm["X_pca"] = sc.pp.pca(scaled.X[:, genes], 30)
        start = time.perf_counter()
        with contextlib.redirect_stdout(io.StringIO()):
            peer = HDWGCNA(cells).setup_for_wgcna(gene_select="fraction", fraction=0.05)
            peer.metacells_by_groups(group_by=["cell_type", "condition"], target_metacells=1000)
            peer.normalize_metacells()
            peer.set_dat_expr(group_name="CD14 Mono", group_by="cell_type")
            peer.test_soft_powers().construct_network()
        row["py-hdwgcna, s"] = time.perf_counter() - start
    return [row]


def in_new_process(setup, statement, **environment):
    code = f"import time; {setup}; t = time.time(); {statement}; print(time.time() - t)"
    run = subprocess.run(
        [sys.executable, "-c", code], env=os.environ | environment, capture_output=True, check=True
    )
    return float(run.stdout)


def small_calls(counts):
    adata = ad.AnnData(counts[:200, np.argsort(-counts.sum(axis=0).A1)[:100]])
    setup = "import sc_coexpr as scx; adata = scx.datasets.pbmc()"
    for method in ("cscore", "rank"):
        call = f"scx.tl.coexpression(adata, {method!r})"
        with tempfile.TemporaryDirectory() as cache:
            first, cached = (in_new_process(setup, call, NUMBA_CACHE_DIR=cache) for _ in range(2))
        warm = best_time(lambda m=method: scx.tl.coexpression(adata, m), 20)
        yield {
            "method": method,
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


def main(folder, earlier=None):
    data = {name: ad.read_h5ad(folder / f"{name}.h5ad").X for name, *_ in SIZES}
    show("The default call", [against_cscore(data[size[0]], *size, earlier) for size in SIZES])
    show("The rank estimator on pbmc3k", against_rank_peers(data["pbmc3k"]))
    show("Network and modules", against_hdwgcna(folder))
    show("Small and first calls", small_calls(data["pbmc3k"]))
    show("Reading a network of 5,000 genes", readers(data["pbmc3k"]))
    seconds = min(in_new_process("import anndata", "import sc_coexpr") for _ in range(3))
    print(f"\nImport, after anndata: {seconds:.2f} s")


if __name__ == "__main__":
    main(Path(sys.argv[1]), *sys.argv[2:])
