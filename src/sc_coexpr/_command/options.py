"""The command's options."""

import argparse
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import NoReturn

from .. import __version__
from ..stats._estimators import ESTIMATORS
from ..stats.network.fdr import KEPT_FDR

_PURPOSE = "Find the co-expressed pairs and modules of genes in a file of single-cell counts."


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {message} (see --help)\n")


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    """Return the options in `argv`, or exit with a one-line error."""
    parser = _Parser(prog="sc-coexpr", description=_PURPOSE)
    add = parser.add_argument
    add(
        "file",
        nargs="?",
        type=Path,
        help="an .h5ad, a .zarr, a 10x .h5 or a 10x folder (default: three types of blood cells)",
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
    switch = partial(add, action=argparse.BooleanOptionalAction)
    switch("--shrink", help="shrunk estimates, which have less error (default: if calibrated)")
    switch("--correct-depth", default=True, help="remove the error of the depth (default: yes)")
    add("--se", action="store_true", help="add standard errors and 95%% intervals (cscore only)")
    add(
        "--store",
        choices=["all", "edges"],
        help="keep all pairs in memory, or only those up to FDR 0.1 (default: as needed)",
    )
    place = parser.add_mutually_exclusive_group().add_argument
    place("--layer", help="the layer that holds the counts (default: X)")
    place("--raw", action="store_true", dest="use_raw", help="the counts are in .raw")
    add("--round", action="store_true", help="round fractional counts (SoupX, alevin, kallisto)")
    add("--gene-symbols", metavar="COLUMN", help="a var column to name genes by")
    add("--depth", metavar="COLUMN", help="an obs column or row_sums (default: inferred)")
    add("--n-top-genes", type=int, default=5000, metavar="N", help="genes to test (default: 5000)")
    add("--max-padj", type=float, default=0.05, metavar="FDR", help="default: 0.05")
    add("--top", type=int, metavar="N", help="pairs to print (default: 20, or 5 with modules)")
    add(
        "--edges",
        type=Path,
        metavar="PATH",
        help="write every edge: .xlsx (for spreadsheets: gene names stay text), .csv or .tsv",
    )
    add("--modules", type=Path, metavar="PATH", help="write every module's genes, as for --edges")
    add("--report", type=Path, metavar="PATH", help="write one .html page of tables and figures")
    add("--heatmap", type=Path, metavar="PATH", help="draw the heatmap: .png, .pdf or .svg")
    add("--n-jobs", type=int, metavar="N", help="threads (default: all cores)")
    add("--version", action="version", version=__version__)
    args = parser.parse_args(argv)
    if not 0 <= args.max_padj <= 1:
        parser.error("--max-padj must lie between 0 and 1")
    for name in ("heatmap", "modules", "report"):
        if getattr(args, name) and args.targets:
            parser.error(f"--{name} needs all pairs of its genes, so it cannot go with --target")
    if args.edges and args.modules and args.edges.resolve() == args.modules.resolve():
        parser.error("--edges and --modules must be different files")
    if args.max_padj > KEPT_FDR:
        if args.store == "edges":
            parser.error(f"--max-padj over {KEPT_FDR:g} cannot go with --store edges")
        args.store = "all"
    if args.top is not None and args.top < 0:
        parser.error("--top must not be negative")
    if args.n_top_genes < 2:
        parser.error("--n-top-genes must be at least 2")
    if args.n_jobs is not None and args.n_jobs < 1 and args.n_jobs != -1:
        parser.error("--n-jobs must be at least 1")
    return args
