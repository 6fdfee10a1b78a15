"""Time and memory from disk and on a cluster, on cells from the simulator.

Usage: python benchmarks/scale.py DATA_FOLDER SCRATCH_FOLDER

Each run is a process of its own, so that its peak resident memory can be read. Linux only.
"""

import json
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import anndata as ad
import numpy as np
from common import n_bytes, peak_bytes, show

import sc_coexpr as scx

SIZES = [10_000, 100_000, 1_000_000]


def measure(path, place, options):
    with ExitStack() as stack:
        if place.endswith("workers"):
            from distributed import Client

            cluster = {"n_workers": int(place[0]), "threads_per_worker": 1, "host": "127.0.0.1"}
            stack.enter_context(Client(dashboard_address=None, memory_limit=0, **cluster))
        read = {
            "memory": ad.read_h5ad,
            "backed": lambda path: ad.read_h5ad(path, backed="r"),
        }.get(place, ad.experimental.read_lazy)
        call = scx.tl.differential_coexpression if "reference" in options else scx.tl.coexpression
        call(read(Path(path).with_stem(str(SIZES[0]))), key_added="coexpr", **options)
        adata, start = read(path), time.perf_counter()
        call(adata, key_added="coexpr", **options)
        seconds = time.perf_counter() - start
    status = Path("/proc/self/status").read_text().split()
    np.save(Path(path).with_name(f"{place}.npy"), adata.varp["coexpr"])
    print(json.dumps({"s": seconds, "peak MB": int(status[status.index("VmHWM:") + 1]) / 1e3}))


def run(path, place, **options):
    command = [sys.executable, __file__, "--measure", str(path), place, json.dumps(options)]
    figures = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    found, expected = (np.load(path.with_name(f"{each}.npy")) for each in (place, "memory"))
    label = {"cells": path.stem, "call": " ".join(options.values()), "place": place}
    return label | figures | {"off memory's by": np.abs(found - expected).max()}


def float64_error(adata):
    """Return how far a few genes' estimates are from sums taken in double precision."""
    scx.tl.coexpression(adata, mask_var=adata.var_names[::170])
    counts = adata.X[:, adata.var["coexpr_tested"].to_numpy()].toarray().astype(float)
    sys.path.append(str(Path(__file__).parents[1] / "tests"))
    import naive

    order = np.argsort(adata.obs["seq_depth"].to_numpy())
    expected = naive.cscore(counts[order], adata.obs["seq_depth"].to_numpy()[order], "original")[0]
    return np.abs(scx.get.matrix(adata).to_numpy() - expected).max()


def all_genes(real):
    """Simulate 20,000 genes by repeating the 10,000 strongest, and test all pairs."""
    genes = np.tile(np.argsort(-real.var["gamma_mean"].to_numpy())[:10_000], 2)
    fit = ad.AnnData(obs=real.obs, var=real.var.iloc[genes].reset_index().rename(index=str))
    cells = scx.tl.simulate_copula(fit, 10_000, correlation=None, rng=0)
    for method in ("cscore", "rank"):
        scx.tl.coexpression(cells, method, n_top_genes=500)  # compiles
        cells.varp.clear()
        start = time.perf_counter()
        peak, _ = peak_bytes(lambda m=method: scx.tl.coexpression(cells, m, n_top_genes=None))
        size = sum(map(n_bytes, cells.varp.values()))
        yield {"method": method, "s": time.perf_counter() - start, "peak / result": peak / size}


def main(folder, scratch):
    real = ad.read_h5ad(folder / "pbmc3k.h5ad")
    scx.pp.fit_gamma_params(real)
    show("20,000 genes of 10,000 cells", all_genes(real))
    scx.tl.coexpression(real, n_top_genes=300)
    top = real.var_names[np.argsort(-real.var["gamma_mean"].to_numpy())[:2000]]
    paths = [scratch / f"{n_cells}.h5ad" for n_cells in SIZES]
    for path in paths:
        if not path.exists():
            cells = scx.tl.simulate_copula(real, int(path.stem), mask_var=top, rng=0)
            cells.varp.clear()
            for name, n_levels in (("donor", 5), ("arm", 2)):
                cells.obs[name] = (np.arange(cells.n_obs) % n_levels).astype(str)
            cells.write_h5ad(path)
            if path == paths[1]:
                cells.write_h5ad(scratch / "gzip.h5ad", compression="gzip")
            print(f"{path.stem} cells: {float64_error(cells):.2g} from float64", flush=True)
            del cells
    for method in ("cscore", "rank"):
        show(
            method,
            [run(path, place, method=method) for path in paths for place in ("memory", "backed")],
        )
    both = "memory", "backed"
    show("gzip", [run(scratch / "gzip.h5ad", place, method="cscore") for place in both])
    designs = {"covariates": "donor"}, {"groupby": "arm", "reference": "0", "sample_key": "donor"}
    show("designs", [run(paths[-1], place, **each) for each in designs for place in both])
    places = ("memory", "lazy", "1 workers", "2 workers")
    show("read_lazy", [run(paths[-1], place, method="cscore") for place in places])
    show("read_lazy, rank", [run(paths[-1], place, method="rank") for place in places])


if __name__ == "__main__":
    if sys.argv[1] == "--measure":
        measure(*sys.argv[2:4], json.loads(sys.argv[4]))
    else:
        main(Path(sys.argv[1]), Path(sys.argv[2]))
