"""Print the most strongly co-expressed pairs of genes in a file of single-cell counts."""

import argparse
import os
import sys
import warnings
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NoReturn

import pandas as pd
from anndata import AnnData, read_h5ad, read_zarr

from . import __version__, datasets, get, pl, tl
from ._anndata.read.groups import Label, title_of
from ._anndata.store.stored import StoredNetwork, stored_groups
from ._export import TABLE_SUFFIXES, write_edges
from .stats._estimators import ESTIMATORS

_LOAD_UP_TO = 1 << 30
"""The counts of a larger .h5ad file stay on disk."""
_PLOT_SUFFIXES = (".png", ".pdf", ".svg")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {message} (see --help)\n")


def _parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = _Parser(prog="sc-coexpr", description=__doc__)
    add = parser.add_argument
    add(
        "file",
        nargs="?",
        type=Path,
        help="an .h5ad, a .zarr, a 10x .h5 or a 10x folder (default: 700 example blood cells)",
    )
    add("--method", choices=list(ESTIMATORS), default="cscore", help="default: cscore")
    add(
        "--flavor",
        choices=["calibrated", "original"],
        default="calibrated",
        help="default: calibrated",
    )
    add("--groupby", action="append", metavar="COLUMN", help="one network a group; may be repeated")
    add(
        "--covariate",
        action="append",
        dest="covariates",
        metavar="COLUMN",
        help="an obs column to adjust for; may be repeated",
    )
    add(
        "--target",
        action="append",
        dest="targets",
        metavar="GENE",
        help="test this gene against all others; may be repeated",
    )
    add("--shrink", action="store_true", help="report shrunk estimates, which have less error")
    add("--se", action="store_true", help="add standard errors and 95%% intervals (cscore only)")
    add("--layer", help="the layer that holds the counts (default: X)")
    add("--depth", metavar="COLUMN", help="an obs column, row_sums or robust (default: inferred)")
    add("--n-top-genes", type=int, default=5000, metavar="N", help="genes to test (default: 5000)")
    add("--max-padj", type=float, default=0.05, metavar="FDR", help="default: 0.05")
    add("--top", type=int, default=20, metavar="N", help="pairs to print (default: 20)")
    add(
        "--edges",
        type=Path,
        metavar="PATH",
        help="write every edge: .xlsx (for spreadsheets: gene names stay text), .csv or .tsv",
    )
    add("--heatmap", type=Path, metavar="PATH", help="draw the heatmap: .png, .pdf or .svg")
    add("--n-jobs", type=int, metavar="N", help="threads (default: all cores)")
    add("--version", action="version", version=__version__)
    args = parser.parse_args(argv)
    if not 0 <= args.max_padj <= 1:
        parser.error("--max-padj must lie between 0 and 1")
    if args.heatmap and args.targets:
        parser.error("--heatmap needs all pairs of its genes, so it cannot go with --target")
    if args.top < 0:
        parser.error("--top must not be negative")
    return args


def _check_output(path: Path, suffixes: Sequence[str], source: Path | None) -> None:
    if source is not None and path.exists():
        inputs = [source, *(source.iterdir() if source.is_dir() else [])]
        if any(each.exists() and path.samefile(each) for each in inputs):
            raise ValueError(f"{path} is part of the input, and will not be overwritten.")
    if path.suffix.lower() not in suffixes:
        raise ValueError(f"{path} must end in {', '.join(suffixes[:-1])} or {suffixes[-1]}.")
    if path.is_dir():
        raise ValueError(f"{path} is a folder.")
    if not os.access(path.parent, os.W_OK) or not path.parent.is_dir():
        raise ValueError(f"{path.parent} is not a folder that can be written to.")


def _read(path: Path | None) -> AnnData:
    if path is None:
        return datasets.pbmc()
    if not path.exists():
        raise ValueError(f"{path} does not exist.")
    if not path.is_dir() and path.suffix.lower() not in (".h5ad", ".h5"):
        raise ValueError(f"{path} is not an .h5ad, a .zarr, a 10x .h5 or a 10x folder.")
    try:
        # The readers warn of old file formats and repeated names; neither affects the result.
        with warnings.catch_warnings(action="ignore"):
            if path.suffix.lower() == ".h5ad":
                adata = read_h5ad(path, backed="r" if path.stat().st_size > _LOAD_UP_TO else None)
            elif path.suffix.lower() == ".zarr":
                adata = read_zarr(path)
            else:
                import scanpy as sc

                adata = sc.read_10x_mtx(path) if path.is_dir() else sc.read_10x_h5(path)
            adata.var_names = adata.var_names.astype(str)
            adata.var_names_make_unique()
    except Exception as error:
        raise ValueError(f"Cannot read {path}: {error}") from error
    return adata


def _save(
    adata: AnnData,
    groups: list[Label | None],
    edges: pd.DataFrame,
    table: Path | None,
    plot: Path | None,
) -> None:
    """Write drafts beside the outputs, and move them into place once all are whole."""
    with ExitStack() as stack:
        drafts = {
            path: Path(stack.enter_context(TemporaryDirectory(dir=path.parent))) / path.name
            for path in (table, plot)
            if path is not None
        }
        if table is not None:
            write_edges(edges, drafts[table])
        if plot is not None:
            from matplotlib.figure import Figure

            columns = min(len(groups), 3)
            rows = -(-len(groups) // columns)
            figure = Figure(figsize=(9.3 * columns, 8.5 * rows), layout="constrained")
            for place, group in enumerate(groups, 1):
                pl.heatmap(adata, group=group, ax=figure.add_subplot(rows, columns, place))
            figure.savefig(drafts[plot], dpi=200 if len(groups) == 1 else 100)
        for path, draft in drafts.items():
            draft.replace(path)


def _run(args: argparse.Namespace) -> None:
    for path, suffixes in ((args.edges, TABLE_SUFFIXES), (args.heatmap, _PLOT_SUFFIXES)):
        if path is not None:
            _check_output(path, suffixes, args.file)
    adata = _read(args.file)
    names = "method flavor shrink se layer depth groupby covariates targets n_top_genes n_jobs"
    tl.coexpression(adata, **{name: getattr(args, name) for name in names.split()})
    groups: list[Label | None] = [*stored_groups(adata, "coexpr")] or [None]
    tables = [get.edges(adata, group=group, max_padj=args.max_padj) for group in groups]
    labelled = (
        table.assign(group=title_of(group)) if group else table
        for group, table in zip(groups, tables, strict=True)
    )
    _save(adata, groups, pd.concat(labelled), args.edges, args.heatmap)
    for group, table in zip(groups, tables, strict=True):
        _print(StoredNetwork(adata, "coexpr", group), table, args)


def _print(network: StoredNetwork, edges: pd.DataFrame, args: argparse.Namespace) -> None:
    print(
        f"{title_of(network.label)}: "
        * bool(network.label)
        + f"{len(edges):,} edges at FDR {args.max_padj:g} among {len(network.names):,} genes in "
        f"{network.record['n_cells']:,} cells ({args.method}; depth: {network.params['depth']})"
    )
    if len(shown := edges.head(args.top)):
        formats = dict.fromkeys(shown.columns[2:], "{:.3f}")
        formats |= {"z": "{:.1f}", "pvalue": "{:.2g}", "padj": "{:.2g}"}
        print(shown.to_string(index=False, formatters={k: v.format for k, v in formats.items()}))


def _report(kind: str, problem: object) -> None:
    print(f"sc-coexpr: {kind}: {' '.join(str(problem).split())}", file=sys.stderr)


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    args = _parse(argv)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: _report("warning", message)
            _run(args)
    except KeyboardInterrupt:
        _report("error", "interrupted")
        return 130
    except BrokenPipeError:  # piped into `head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (ValueError, TypeError, MemoryError, OSError) as error:
        # The library's advice names a parameter, which here is an option.
        _report("error", str(error).replace("pass layer=", "pass --layer "))
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
