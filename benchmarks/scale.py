"""Time and memory from disk and on a cluster, on cells from the simulator.

Usage: python benchmarks/scale.py DATA_FOLDER SCRATCH_FOLDER

Each run is a process of its own, so that its peak resident memory can be read. Linux only. The
depth is the row sums.
"""

import json
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import anndata as ad
import numpy as np
from common import show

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
        call(
            read(Path(path).with_stem(str(SIZES[0]))),
            key_added="coexpr",
            depth="row_sums",
            **options,
        )
        # Opening a file counts: a lazy object puts off work that a backed one does there.
        start, adata = time.perf_counter(), read(path)
        if place == "memory":
            start = time.perf_counter()
        call(adata, key_added="coexpr", depth="row_sums", **options)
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
    scx.tl.coexpression(adata, mask_var=adata.var_names[::170], shrink=False, correct_depth=False)
    counts = adata.X[:, adata.var["coexpr_tested"].to_numpy()].toarray().astype(float)
    sys.path.append(str(Path(__file__).parents[1] / "tests"))
    import naive

    order = np.argsort(adata.obs["seq_depth"].to_numpy())
    expected = naive.cscore(counts[order], adata.obs["seq_depth"].to_numpy()[order], "original")[0]
    return np.abs(scx.get.matrix(adata).to_numpy() - expected).max()


def main(folder, scratch):
    real = ad.read_h5ad(folder / "pbmc3k.h5ad")
    scx.pp.fit_gamma_params(real)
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
    both, everywhere = ("memory", "backed"), ("memory", "backed", "lazy", "2 workers")
    show("CS-CORE", [run(path, place, method="cscore") for path in paths[:2] for place in both])
    show("CS-CORE", [run(paths[2], place, method="cscore") for place in everywhere])
    designs = {"covariates": "donor"}, {"groupby": "arm", "reference": "0", "sample_key": "donor"}
    calls = {"method": "rank"}, *designs
    show("Other calls", [run(paths[1], place, **each) for each in calls for place in both])
    show("gzip", [run(scratch / "gzip.h5ad", place, method="cscore") for place in both])


if __name__ == "__main__":
    if sys.argv[1] == "--measure":
        measure(*sys.argv[2:4], json.loads(sys.argv[4]))
    else:
        main(Path(sys.argv[1]), Path(sys.argv[2]))
