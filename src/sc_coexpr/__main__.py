"""The sc-coexpr command: from a file of counts to its co-expressed pairs and modules of genes."""

import argparse
import os
import sys
import warnings
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from . import tl
from ._anndata.names import for_command
from ._anndata.read.groups import stack, title_of
from ._anndata.store.stored_groups import StoredNetworks
from ._command import report, write
from ._command.options import parse
from ._command.read import read
from ._command.results import GroupResult, pair_formats

_PASSED_ON = (
    "method flavor shrink se layer use_raw gene_symbols depth groupby covariates targets "
    "correct_depth store n_top_genes n_jobs"
)
"""The options that are parameters of `tl.coexpression`."""
_EXAMPLE_TYPES = ["CD14+ Monocyte", "CD19+ B", "Dendritic"]
"""The example's other cell types have under 70 cells each."""


def _run(args: argparse.Namespace, warned: Sequence[str]) -> None:
    outputs = [
        (args.edges, write.TABLE_SUFFIXES),
        (args.modules, write.TABLE_SUFFIXES),
        (args.heatmap, write.PLOT_SUFFIXES),
        (args.report, write.REPORT_SUFFIXES),
    ]
    for path, suffixes in outputs:
        if path is not None:
            write.check_output(path, suffixes, args.file)
    adata = read(args.file, args.layer, use_raw=args.use_raw, rounded=args.round)
    is_demo = args.file is None and not args.targets
    if is_demo and not args.groupby:
        adata = adata[adata.obs["cell_type"].isin(_EXAMPLE_TYPES)].copy()
        args.groupby = ["cell_type"]
    tl.coexpression(adata, **{name: getattr(args, name) for name in _PASSED_ON.split()})
    if has_modules := bool(is_demo or args.modules or args.report):
        tl.gene_modules(adata, n_jobs=args.n_jobs)
    results = [
        GroupResult.of(adata, network, args.gene_symbols, args.max_padj, has_modules=has_modules)
        for network in StoredNetworks(adata, "coexpr")
    ]

    def write_table(subject: str, path: Path) -> None:
        tables = (each.labelled(getattr(each, subject)) for each in results)
        write.write_table(stack(tables), subject, path)

    groups = [each.label or None for each in results]
    writers = {
        args.edges: partial(write_table, "edges"),
        args.modules: partial(write_table, "modules"),
        args.heatmap: partial(write.draw_heatmaps, adata, groups, args.gene_symbols),
        args.report: partial(report.write_report, adata, results, args, warned),
    }
    write.save({path: writer for path, writer in writers.items() if path is not None})
    for each in results:
        _print(each, args)


def _print(result: GroupResult, args: argparse.Namespace) -> None:
    print(
        f"{title_of(result.label)}: "
        * bool(result.label)
        + f"{len(result.edges):,} edges at FDR {args.max_padj:g} among {result.n_genes:,} genes in "
        f"{result.n_cells:,} cells ({args.method}; depth: {result.depth})"
    )
    n_pairs = args.top if args.top is not None else 20 if result.summary is None else 5
    if len(shown := result.edges.head(n_pairs)):
        print(shown.to_string(index=False, formatters=pair_formats(shown)))
    if result.summary is not None:
        print("Modules and their hubs:" if len(result.summary) else "No module.")
        for row in result.summary.itertuples():
            note = f"  [{row.note}]" if row.note else ""
            print(f"  {row.module:<3} {row.n_genes:>5,} genes  {row.hubs}{note}")
        print()


def _say(kind: str, problem: BaseException | str) -> str:
    """Print an error or a warning as one line, and return its text."""
    text = " ".join(for_command(problem).split())
    print(f"sc-coexpr: {kind}: {text}", file=sys.stderr)
    return text


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    args = parse(argv)
    warned: list[str] = []
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: warned.append(_say("warning", message))
            _run(args, warned)
    except KeyboardInterrupt:
        _say("error", "interrupted")
        return 130
    except BrokenPipeError:  # piped into `head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (ValueError, TypeError, MemoryError, OSError) as error:
        _say("error", error)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
