"""Files as users have them, and advice that fits the command."""

import gzip
import io
import re
import subprocess
import sys

import anndata as ad
import h5py
import numpy as np
import pandas as pd
import pytest
from scipy.io import mmwrite

from sc_coexpr.__main__ import main
from sc_coexpr._command import read

PYTHON = re.compile(r"adata|anndata\.|\w=\S|\w\(\)|None|True|False|mask_var|n_top_genes|n_jobs")
NAMES = ["NA", "null", '"q', "1e5", "007"]


@pytest.fixture
def run(capsys):
    """Return a function that runs the command, and gives what it printed or its one-line error."""

    def run(*arguments, status=0):
        assert main([str(each) for each in (*arguments, "--max-padj", 1, "--top", 200)]) == status
        out, err = capsys.readouterr()
        assert not PYTHON.search(err)
        assert not status or len(err.splitlines()) == 1
        return err if status else out

    return run


@pytest.fixture
def save(tmp_path):
    def save(adata):
        adata.write_h5ad(tmp_path / "cells.h5ad")
        return tmp_path / "cells.h5ad"

    return save


@pytest.fixture
def expected(adata, run, save):
    adata.var_names = [*NAMES, *adata.var_names[5:]]
    printed = run(save(adata))
    assert set(NAMES) <= set(printed.split())
    return printed


def write_10x(adata, folder, prefix="", genes="features", columns=slice(3), suffix=""):
    types = adata.var.get("feature_types", ["Gene Expression"] * adata.n_vars)
    rows = zip(map("id{}".format, range(adata.n_vars)), adata.var_names, types, strict=True)
    mmwrite(matrix := io.BytesIO(), adata.X.T)
    for name, data in {
        "matrix.mtx": matrix.getvalue(),
        "barcodes.tsv": "\n".join(adata.obs_names).encode(),
        f"{genes}.tsv": "\n".join("\t".join(row[columns]) for row in rows).encode(),
    }.items():
        (folder / f"{prefix}{name}{suffix}").write_bytes(gzip.compress(data) if suffix else data)


@pytest.mark.parametrize("suffix", ["", ".gz"])
@pytest.mark.parametrize(("prefix", "genes"), [("", "features"), ("GSM1_a+[b].", "genes")])
@pytest.mark.parametrize("columns", [slice(3), slice(2), slice(1, 2)])
def test_10x_folders(adata, expected, run, tmp_path, prefix, genes, columns, suffix):
    write_10x(adata, tmp_path, prefix, genes, columns, suffix)
    (tmp_path / "._matrix.mtx").touch()
    assert run(tmp_path) == expected


def test_antibodies_in_a_folder_are_left_out(adata, expected, run, tmp_path):
    both = ad.concat([adata, adata[:, :3]], axis=1, index_unique="-")
    both.var_names = [*adata.var_names, "a", "b", "c"]
    both.var["feature_types"] = ["Gene Expression"] * 90 + ["Antibody Capture"] * 3
    write_10x(both, tmp_path)
    assert run(tmp_path) == expected


def test_a_folder_of_several_matrices(adata, expected, run, tmp_path):
    write_10x(adata, tmp_path, "a_")
    write_10x(adata[:100], tmp_path, "b_")
    assert "'a_matrix.mtx', 'b_matrix.mtx'" in run(tmp_path, status=1)
    assert run(tmp_path / "a_matrix.mtx") == expected
    onto_input = ["--edges", tmp_path / "a_features.tsv"]
    assert "not be overwritten" in run(tmp_path / "a_matrix.mtx", *onto_input, status=1)
    (tmp_path / "b_barcodes.tsv").replace(tmp_path / "a_barcodes.tsv")
    assert "90 genes and 100 barcodes" in run(tmp_path / "a_matrix.mtx", status=1)
    assert "no b_barcodes.tsv" in run(tmp_path / "b_matrix.mtx", status=1)


def test_an_h5_file_with_two_genomes(adata, expected, run, tmp_path):
    with h5py.File(tmp_path / "two.h5", "w") as file:
        for genome, part in {"hg19": adata[:, :40], "mm10": adata[:, 40:]}.items():
            for name in ("data", "indices", "indptr"):
                file[f"{genome}/{name}"] = getattr(part.X, name).astype(np.int32)
            file[f"{genome}/shape"] = part.shape[::-1]
            file[f"{genome}/barcodes"] = np.array(part.obs_names, "S")
            for name in ("genes", "gene_names"):
                file[f"{genome}/{name}"] = np.array(part.var_names, "S")
    assert run(tmp_path / "two.h5") == expected


@pytest.mark.parametrize("on_disk", [False, True])
def test_raw_counts_with_ids(adata, expected, run, save, on_disk, tmp_path, monkeypatch):
    monkeypatch.setattr(read, "_LOAD_UP_TO", 0 if on_disk else np.inf)
    adata.var["symbol"], adata.var_names = list(adata.var_names), [f"id{j}" for j in range(90)]
    adata.raw, adata.X = adata.copy(), adata.X.log1p()
    path, options = save(adata), ["--raw", "--gene-symbols", "symbol"]
    assert "pass --raw" in run(path, status=1)
    assert "--gene-symbols symbol" in run(path, "--raw", "--target", "g7", status=1)
    outputs = ["--edges", tmp_path / "e.csv", "--heatmap", tmp_path / "h.svg"]
    assert run(path, *options, *outputs) == expected
    assert "g7" in set(pd.read_csv(tmp_path / "e.csv")["gene_1"])
    assert "<!-- g7 -->" in (tmp_path / "h.svg").read_text()


@pytest.mark.parametrize("place", ["X", "dense", "layer", "raw"])
def test_rounding(adata, expected, run, save, place, monkeypatch):
    monkeypatch.setattr(read, "_LOAD_UP_TO", 0)
    assert run(save(adata), "--round") == expected
    adata.X = adata.X.astype(np.float32)
    adata.X.data += np.random.default_rng(0).uniform(-0.4, 0.4, adata.X.nnz)
    adata.layers["soupx"], adata.raw = adata.X.copy(), adata.copy()
    adata.X = adata.X.toarray() if place == "dense" else adata.X
    options = [save(adata), *{"layer": ["--layer", "soupx"], "raw": ["--raw"]}.get(place, [])]
    assert "pass --round" in run(*options, status=1)
    assert run(*options, "--round") == expected


@pytest.mark.parametrize("corrected", [False, True])
@pytest.mark.parametrize("genes", [slice(None), slice(30)])
def test_logarithms_are_not_rounded(adata, run, save, genes, corrected):
    adata.X = adata.X.astype(np.float32)
    adata.X.data *= np.random.default_rng(0).uniform(1 - 0.2 * corrected, 1, adata.X.nnz)
    adata.X = adata.X.multiply(1e4 / adata.X.sum(axis=1)).tocsr().log1p()
    adata.uns["log1p"] = {}
    assert "log" in run(save(adata[:, genes].copy()), "--round", status=1).split("error:")[1]


@pytest.mark.parametrize(
    "options",
    [
        ["--raw"],
        ["--layer", "x"],
        ["--gene-symbols", "x"],
        ["--depth", "x"],
        ["--target", "x"],
        ["--groupby", "x"],
        ["--groupby", "name"],
        ["--groupby", "depth"],
        ["--covariate", "name"],
        ["--covariate", "depth", "--method", "rank"],
        ["--method", "rank", "--se"],
    ],
)
def test_advice_is_for_the_command(adata, run, save, options):
    adata.obs["name"] = list(adata.obs_names)
    run(save(adata), *options, status=1)


@pytest.mark.filterwarnings("ignore:.*(zarr|Zarr|shard)")
def test_damaged_files(adata, run, save, tmp_path):
    with h5py.File(save(adata), "r+") as file:
        file["X/indices"][1000] = 2**30
    for options in ([], ["--round"]):
        assert "damaged" in run(tmp_path / "cells.h5ad", *options, status=1)
    adata.X.data[2000:4000] = 0
    adata.write_zarr(tmp_path / "cells.zarr")
    assert "damaged" in run(tmp_path / "cells.zarr", status=1)


@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on the size of files")
def test_a_full_disk(adata, save, tmp_path):
    path = save(adata)
    outputs = [["--edges", "e.xlsx"], ["--edges", "e.csv"], ["--heatmap", "h.pdf"]]
    code = f"""
import gc, resource, matplotlib.font_manager
from sc_coexpr.__main__ import main
resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
for output in {outputs}:
    assert main([{str(path)!r}, "--max-padj", "1", *output]) == 1
    gc.collect()
"""
    command = [
        sys.executable,
        "-B",
        "-c",
        f"import os, sc_coexpr; os.chdir({str(tmp_path)!r}){code}",
    ]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.stderr.splitlines() == [
        f"sc-coexpr: error: Cannot write {name}: File too large." for _, name in outputs
    ]
    assert list(tmp_path.iterdir()) == [path]
