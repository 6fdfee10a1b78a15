"""Reading the command's input: AnnData's files, and those of Cell Ranger, STARsolo and GEO."""

import csv
import re
import warnings
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
from scipy import io, sparse

from .. import datasets
from .._anndata.names import listing, require
from .._anndata.read.faults import LARGEST_LOG, describe_fault
from .._counts.damage import check_stored, check_structure
from .._counts.sources import hdf5_names

_LOAD_UP_TO = 1 << 30
"""The counts of a larger .h5ad file stay on disk."""
_MATRIX_FILE = r"(?!\.)(.*)matrix\.mtx(\.gz)?"
"""A 10x matrix after any prefix. Hidden files, such as macOS adds to archives, are none."""


class _LayoutError(ValueError):
    """A path that holds no counts in a form that the command knows."""


def _named(folder: Path, pattern: str) -> list[Path]:
    return sorted(path for path in folder.iterdir() if re.fullmatch(pattern, path.name))


def _prefix(matrix: Path) -> str:
    return matrix.name.rpartition("matrix.mtx")[0]


def input_files(path: Path) -> list[Path]:
    """Return the files that belong to the input `path`."""
    if path.is_file() and re.fullmatch(_MATRIX_FILE, path.name):
        return [path, *_named(path.parent, r".*(barcodes|features|genes)\.tsv")]
    return [path, *(path.iterdir() if path.is_dir() else [])]


def _matrix_in(folder: Path) -> Path:
    matrices = _named(folder, _MATRIX_FILE)
    if not matrices:
        raise _LayoutError("it has no file whose name ends in matrix.mtx or matrix.mtx.gz.")
    if len({*map(_prefix, matrices)}) > 1:
        names = listing(path.name for path in matrices)
        raise _LayoutError(f"it has several matrices. Name one in place of the folder: {names}.")
    return matrices[0]


def _table_beside(matrix: Path, *kinds: str) -> pd.DataFrame:
    """Read the table that shares the prefix of `matrix`. Names such as NA and 1e5 stay text."""
    names = [f"{_prefix(matrix)}{kind}.tsv" for kind in kinds]
    if not (paths := _named(matrix.parent, rf"({'|'.join(map(re.escape, names))})(\.gz)?")):
        raise _LayoutError(f"there is no {' or '.join(names)} beside {matrix.name}.")
    options = {"header": None, "dtype": str, "na_filter": False, "quoting": csv.QUOTE_NONE}
    return pd.read_csv(paths[0], sep="\t", **options)


def _read_10x_files(matrix: Path) -> ad.AnnData:
    cells, genes = _table_beside(matrix, "barcodes"), _table_beside(matrix, "features", "genes")
    counts = sparse.csr_matrix(io.mmread(matrix).T, dtype=np.float32)
    if counts.shape != (len(cells), len(genes)):
        raise _LayoutError(
            f"{matrix.name} has {counts.shape[1]:,} rows and {counts.shape[0]:,} columns, "
            f"for {len(genes):,} genes and {len(cells):,} barcodes."
        )
    # The columns are id, symbol and type, as far as they go.
    var = genes.filter([0, 2]).rename(columns={0: "gene_ids", 2: "feature_types"})
    var.index = genes.iloc[:, :2].to_numpy()[:, -1]
    return ad.AnnData(counts, pd.DataFrame(index=cells[0].to_numpy()), var)


def _read_10x_h5(path: Path) -> ad.AnnData:
    """Read all genomes. Cell Ranger 2 has a group for each, and later versions one "matrix"."""
    from scanpy import read_10x_h5

    names = hdf5_names(path)
    if "matrix" in names:
        return read_10x_h5(path, gex_only=False)
    genomes = [read_10x_h5(path, genome=name) for name in names]
    return ad.concat(genomes, axis=1, join="outer", fill_value=0)


def _read_any(path: Path, *, in_memory: bool) -> ad.AnnData:
    suffix = path.suffix.lower()
    if suffix == ".zarr":
        return ad.read_zarr(path)
    if path.is_dir():
        return _read_10x_files(_matrix_in(path))
    if re.fullmatch(_MATRIX_FILE, path.name):
        return _read_10x_files(path)
    if suffix == ".h5":
        return _read_10x_h5(path)
    if suffix == ".h5ad":
        on_disk = not in_memory and path.stat().st_size > _LOAD_UP_TO
        return ad.read_h5ad(path, backed="r" if on_disk else None)
    raise _LayoutError("it is not an .h5ad, a .zarr, a 10x .h5 or a 10x folder.")


def _read_file(path: Path, *, in_memory: bool) -> ad.AnnData:
    if not path.exists():
        raise ValueError(f"{path} does not exist.")
    try:
        # The readers warn of old file formats and repeated names; neither affects the result.
        with warnings.catch_warnings(action="ignore"):
            adata = _read_any(path, in_memory=in_memory)
            adata.var_names = adata.var_names.astype(str)
            adata.var_names_make_unique()
    except Exception as error:
        explained = isinstance(error, _LayoutError | MemoryError) or getattr(error, "errno", None)
        cause = error if explained else f"it is damaged, or of another format ({error})."
        raise ValueError(f"Cannot read {path}: {cause}") from error
    return adata


def read(path: Path | None, layer: str | None, *, use_raw: bool, rounded: bool) -> ad.AnnData:
    """Return the cells in `path`, or the example's. Fractional counts are `rounded` on request."""
    adata = datasets.pbmc() if path is None else _read_file(path, in_memory=rounded)
    if layer is not None:
        require("layer", layer, list(adata.layers))
    if adata.isbacked or (use_raw and adata.raw is None):
        return adata
    counts = adata.layers[layer] if layer else (adata.raw if use_raw else adata).X
    is_zarr = path is not None and path.suffix.lower() == ".zarr"
    (check_stored if is_zarr else check_structure)(counts)
    # Only what the error would advise to round: normalised values stay, and are then refused.
    if rounded and "--round" in describe_fault(counts, "").command:
        values = counts.data if sparse.issparse(counts) else counts
        if "log1p" in adata.uns and values.max() < LARGEST_LOG:
            raise ValueError(
                "--round is for counts, and the file records that it holds logarithms."
            )
        np.rint(values, out=values)
    return adata
