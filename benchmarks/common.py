"""Real cells, timing, memory and calls to R, for the scripts in this folder."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
import tracemalloc
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
from scipy import sparse

REAL_TYPES = [
    ("pbmc3k", "Naive CD4 T"),
    ("pbmc3k", "Memory CD4 T"),
    ("pbmc3k", "CD14+ Mono"),
    ("pbmc3k", "B"),
    ("kang_ifnb_2800", "CD14 Mono", "ctrl"),
    ("kang_ifnb_2800", "CD14 Mono", "stim"),
    ("kang_ifnb_2800", "CD4 Naive T"),
    ("velmeshev_asd", "Microglia"),
    ("velmeshev_asd", "AST-FB"),
    ("velmeshev_asd", "Endothelial"),
]


def real_cells(folder, name, cell_type=None, condition=None):
    cells = ad.read_h5ad(folder / f"{name}.h5ad")
    for column, value in (("cell_type", cell_type), ("condition", condition)):
        cells = cells if value is None else cells[cells.obs[column] == value]
    return cells.copy()


def upper(matrix):
    return np.asarray(matrix)[~np.tri(len(matrix), dtype=bool)]


def best_time(function, repeats=5):
    """Return the shortest of several runs, after one that warms up."""
    times = []
    for _ in range(repeats + 1):
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return min(times[1:])


def peak_bytes(function):
    """Return the most memory that a call holds at once, and its result."""
    tracemalloc.start()
    result = function()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak, result


def n_bytes(matrix):
    if sparse.issparse(matrix):
        return matrix.data.nbytes + matrix.indices.nbytes + matrix.indptr.nbytes
    return matrix.nbytes


def in_release(source, adata, options, repeats=3):
    """Return the best time of `tl.coexpression` in the release whose `source` folder is given."""
    if source is None:
        return np.nan
    with tempfile.TemporaryDirectory() as folder:
        adata.write_h5ad(path := f"{folder}/cells.h5ad")
        code = (
            "import anndata, sc_coexpr; from common import best_time; "
            f"adata = anndata.read_h5ad({path!r}); "
            "call = lambda: (adata.varp.clear(), "
            f"sc_coexpr.tl.coexpression(adata, **{options!r})); "
            f"print(best_time(call, {repeats}))"
        )
        paths = os.pathsep.join([source, str(Path(__file__).parent)])
        run = subprocess.check_output(
            [sys.executable, "-c", code],
            env=os.environ | {"PYTHONPATH": paths},
            stderr=subprocess.DEVNULL,
        )
    return float(run)


def r_time(package, setup, call, repeats=2):
    """Return the best time of an R call, or NaN if no Rscript on the PATH has `package`."""
    code = (
        f"suppressMessages(library({package})); {setup}; "
        f"cat(min(replicate({repeats}, system.time({call})[['elapsed']])))"
    )
    for folder in os.get_exec_path():
        if rscript := shutil.which("Rscript", path=folder):
            run = subprocess.run([rscript, "-e", code], capture_output=True, text=True)
            if run.returncode == 0:
                return float(run.stdout.split()[-1])
    return np.nan


def show(title, rows):
    table = pd.DataFrame(rows).to_string(index=False, float_format="{:.4g}".format, na_rep="-")
    print(f"\n{title}\n{table}", flush=True)
