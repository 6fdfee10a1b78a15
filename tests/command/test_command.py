import gzip
import re
import subprocess
import sys
from html.parser import HTMLParser

import h5py
import numpy as np
import openpyxl
import pandas as pd
import pytest
from scipy import io

import sc_coexpr as scx
from sc_coexpr.__main__ import main
from sc_coexpr._command import write

ODD_NAMES = ["SEPT2", "=1+1", "@cmd", "1e5", 'a,"b"']


@pytest.fixture
def h5ad(adata, tmp_path):
    adata.var_names = [*ODD_NAMES, *adata.var_names[5:]]
    adata.obs["total_counts"] = adata.obs["depth"]
    adata.write_h5ad(tmp_path / "cells.h5ad")
    return tmp_path / "cells.h5ad"


def run(*arguments):
    return main([str(argument) for argument in arguments])


def test_the_example_data(pbmc):
    assert pbmc.shape == (700, 765)
    assert 0.15 < pbmc.X.sum() / pbmc.obs["n_counts"].sum() < 0.25
    done = subprocess.run([sys.executable, "-m", "sc_coexpr"], capture_output=True, text=True)
    assert done.returncode == 0
    assert (done.stderr, done.stdout.count("Modules and their hubs")) == ("", 3)
    assert "genes in 240 cells (cscore; depth: obs['n_counts'])" in done.stdout
    assert re.search(r"M\d +\d+ genes +HLA-D", done.stdout)


def test_workbook_keeps_names_as_text(adata, h5ad, tmp_path):
    assert run(h5ad, "--edges", tmp_path / "e.xlsx", "--heatmap", tmp_path / "h.png") == 0
    assert (tmp_path / "h.png").read_bytes().startswith(b"\x89PNG")
    rows = list(openpyxl.load_workbook(tmp_path / "e.xlsx").active.iter_rows(min_row=2))
    expected = scx.get.edges(scx.tl.coexpression(adata, copy=True))
    assert [row[0].value for row in rows] == expected["gene_1"].tolist()
    assert set(ODD_NAMES) <= set(expected["gene_1"])
    assert {cell.data_type for row in rows for cell in row[:2]} == {"s"}
    np.testing.assert_allclose([row[5].value for row in rows], expected["padj"])


@pytest.mark.parametrize(("suffix", "separator"), [("csv", ","), ("tsv", "\t")])
def test_text_tables_hold_no_formula(h5ad, tmp_path, suffix, separator):
    assert run(h5ad, "--method", "rank", "--edges", tmp_path / f"e.{suffix}") == 0
    table = pd.read_csv(tmp_path / f"e.{suffix}", sep=separator)
    assert {"SEPT2", "'=1+1", "'@cmd", 'a,"b"'} <= set(table["gene_1"])


def test_10x_formats(adata, tmp_path, capsys):
    names, folder = ["g1", *adata.var_names[1:]], tmp_path / "matrix"
    folder.mkdir()
    features = {
        "id": list(adata.var_names),
        "name": names,
        "feature_type": ["Gene Expression"] * 90,
    }
    for name, table in (("features", features), ("barcodes", adata.obs_names)):
        pd.DataFrame(table).to_csv(folder / f"{name}.tsv.gz", sep="\t", header=False, index=False)
    with gzip.open(folder / "matrix.mtx.gz", "wb") as file:
        io.mmwrite(file, adata.X.T)
    with h5py.File(tmp_path / "matrix.h5", "w") as file:
        for name in ("data", "indices", "indptr"):
            file[f"matrix/{name}"] = getattr(adata.X, name)
        file["matrix/shape"], file["matrix/barcodes"] = (90, 300), np.array(adata.obs_names, "S")
        for name, values in {**features, "genome": ["hg"] * 90}.items():
            file[f"matrix/features/{name}"] = np.array(values, "S")
    n_edges = len(scx.get.edges(scx.tl.coexpression(adata, copy=True)))
    for path in (folder, tmp_path / "matrix.h5"):
        assert run(path) == 0
        assert capsys.readouterr().out.startswith(f"{n_edges:,} edges")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing.h5ad"], "does not exist"),
        (["broken.h5ad"], "Cannot read"),
        (["link.csv"], "is not an .h5ad"),
        (["."], "Cannot read"),
        (["cells.h5ad", "--layer", "x"], "Unknown layer"),
        (["cells.h5ad", "--edges", "cells.h5ad"], "will not be overwritten"),
        (["cells.h5ad", "--edges", "link.csv"], "will not be overwritten"),
        ([".", "--edges", "link.csv"], "will not be overwritten"),
        (["cells.h5ad", "--edges", "e.txt"], "must end in"),
        (["cells.h5ad", "--report", "r.pdf"], "must end in"),
        (["cells.h5ad", "--modules", "link.csv"], "will not be overwritten"),
        (["cells.h5ad", "--heatmap", "nowhere/h.png"], "not a folder"),
        (["cells.h5ad", "--edges", "e.xlsx", "--heatmap", "h.png"], "do not fit"),
    ],
)
def test_errors_are_one_line_and_write_nothing(h5ad, arguments, message, capsys, monkeypatch):
    monkeypatch.chdir(h5ad.parent)
    monkeypatch.setattr(write, "_SHEET_ROWS", 3)
    h5ad.with_name("broken.h5ad").write_bytes(h5ad.read_bytes()[:5000])
    h5ad.with_name("link.csv").hardlink_to(h5ad)
    before = {path: path.read_bytes() for path in h5ad.parent.iterdir()}
    assert run(*arguments) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert {path: path.read_bytes() for path in h5ad.parent.iterdir()} == before


@pytest.mark.parametrize(
    ("options", "parameters"),
    [
        ([], {}),
        (["--store", "edges"], {"store": "edges"}),
        (["--shrink"], {"shrink": True}),
        (["--no-shrink", "--no-correct-depth"], {"shrink": False, "correct_depth": False}),
    ],
)
def test_switches_and_their_defaults_are_the_librarys(adata, h5ad, tmp_path, options, parameters):
    assert run(h5ad, *options, "--edges", tmp_path / "e.csv") == 0
    expected = scx.get.edges(scx.tl.coexpression(adata, copy=True, **parameters))
    pd.testing.assert_frame_equal(
        pd.read_csv(tmp_path / "e.csv").iloc[:, 2:], expected.iloc[:, 2:], check_dtype=False
    )


@pytest.mark.parametrize(
    "options",
    [
        "--method pearson",
        "--report r.html --target CD79A",
        "--edges same.csv --modules ./same.csv",
        "--store edges --max-padj 0.5",
    ],
)
def test_a_bad_option_is_one_line(options, capsys):
    with pytest.raises(SystemExit, match="2"):
        run(*options.split())
    assert len(capsys.readouterr().err.splitlines()) == 1


def test_groups_and_covariates(adata, tmp_path, capsys):
    adata.obs["type"], adata.obs["batch"] = np.resize(["NK/T", "=B"], 300), np.arange(300) % 3 == 0
    adata.write_h5ad(tmp_path / "cells.h5ad")
    options = ["--groupby", "type", "--covariate", "batch", "--depth", "depth", "--shrink"]
    outputs = ["--edges", tmp_path / "e.csv", "--heatmap", tmp_path / "h.png"]
    assert run(tmp_path / "cells.h5ad", *options, *outputs) == 0
    scx.tl.coexpression(adata, groupby="type", covariates="batch", depth="depth")
    sizes = {group: len(scx.get.edges(adata, group=group)) for group in ("=B", "NK/T")}
    assert f"NK/T: {sizes['NK/T']} edges" in capsys.readouterr().out
    written = pd.read_csv(tmp_path / "e.csv")["group"].value_counts().to_dict()
    assert written == {"'=B": sizes["=B"], "NK/T": sizes["NK/T"]}


class Page(HTMLParser):
    """The tags of a page, the addresses in it, and its texts by their tag."""

    def __init__(self, path):
        super().__init__()
        self.tags, self.addresses, self.texts = [], [], set()
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.addresses += [value for name, value in attrs if name.endswith(("href", "src"))]

    def handle_data(self, data):
        self.texts.add((self.tags[-1] if self.tags else None, data))


@pytest.mark.filterwarnings("default:(Skipped groups|Found no module)")
def test_modules_and_a_report_for_every_group(adata, tmp_path):
    gene, label = "<script>a()</script>", "<b>NK/T & $x$"
    adata.var_names = [gene, "=1+1", *adata.var_names[2:]]
    adata.obs["type"] = [label] * 140 + ["B"] * 145 + ["few"] * 12 + ["tiny"] * 3
    adata.write_h5ad(tmp_path / "cells.h5ad")
    outputs = ["--modules", tmp_path / "m.csv", "--report", tmp_path / "r.html"]
    assert run(tmp_path / "cells.h5ad", "--groupby", "type", "--depth", "depth", *outputs) == 0
    table = pd.read_csv(tmp_path / "m.csv")
    assert table.columns.tolist() == ["source", "target", "weight", "group"]
    assert set(table["group"]) == {label, "B"}
    assert {gene, "'=1+1", *adata.var_names[2:10]} <= set(table["target"])
    page = Page(tmp_path / "r.html")
    assert not {"script", "b", "link"} & set(page.tags)
    assert all(address.startswith(("#", "data:")) for address in page.addresses)
    assert {("h2", label), ("h2", "few"), ("text", label), ("text", gene)} <= page.texts
    assert any("'tiny'" in text for _, text in page.texts)


@pytest.mark.filterwarnings("default:Found no module")
def test_a_report_of_cells_with_no_edge(adata, tmp_path):
    adata[:, 10:].copy().write_h5ad(tmp_path / "cells.h5ad")
    outputs = ["--modules", tmp_path / "m.xlsx", "--report", tmp_path / "r.html"]
    assert run(tmp_path / "cells.h5ad", "--depth", "depth", *outputs) == 0
    assert pd.read_excel(tmp_path / "m.xlsx").shape == (0, 3)
    assert any("Found no module" in text for _, text in Page(tmp_path / "r.html").texts)


@pytest.mark.filterwarnings("ignore:.*(zarr|Zarr|shard)")
def test_a_zarr_store_with_counts_in_a_layer(adata, tmp_path, capsys):
    adata.layers["counts"], adata.X = adata.X, adata.X.log1p()
    adata.write_zarr(tmp_path / "cells.zarr")
    assert run(tmp_path / "cells.zarr") == 1
    assert "pass --layer 'counts'" in capsys.readouterr().err
    assert run(tmp_path / "cells.zarr", "--layer", "counts") == 0
    assert "among 90 genes in 300 cells" in capsys.readouterr().out
