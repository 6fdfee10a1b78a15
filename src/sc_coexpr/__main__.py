"""The sc-coexpr command: from a file of counts to its most strongly co-expressed pairs of genes."""

import argparse
import os
import sys
import warnings
from collections.abc import Sequence
from functools import partial

import pandas as pd

from . import get, tl
from ._anndata.names import for_command
from ._anndata.read.groups import Label, title_of
from ._anndata.store.stored import StoredNetwork, stored_groups
from ._command import write
from ._command.options import parse
from ._command.read import read

_PASSED_ON = (
    "method flavor shrink se layer use_raw gene_symbols depth groupby covariates targets "
    "correct_depth n_top_genes n_jobs"
)
"""The options that are parameters of `tl.coexpression`."""


def _run(args: argparse.Namespace) -> None:
    for path, suffixes in ((args.edges, write.TABLE_SUFFIXES), (args.heatmap, write.PLOT_SUFFIXES)):
        if path is not None:
            write.check_output(path, suffixes, args.file)
    adata = read(args.file, args.layer, use_raw=args.use_raw, rounded=args.round)
    tl.coexpression(adata, **{name: getattr(args, name) for name in _PASSED_ON.split()})
    groups: list[Label | None] = [*stored_groups(adata, "coexpr")] or [None]
    edges_of = partial(get.edges, adata, gene_symbols=args.gene_symbols, max_padj=args.max_padj)
    tables = [edges_of(group=group) for group in groups]
    labelled = (
        table.assign(group=title_of(group)) if group else table
        for group, table in zip(groups, tables, strict=True)
    )
    writers = {
        args.edges: partial(write.write_edges, pd.concat(labelled)),
        args.heatmap: partial(write.draw_heatmaps, adata, groups, args.gene_symbols),
    }
    write.save({path: writer for path, writer in writers.items() if path is not None})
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


def _report(kind: str, problem: BaseException | str) -> None:
    print(f"sc-coexpr: {kind}: {' '.join(for_command(problem).split())}", file=sys.stderr)


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    args = parse(argv)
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
        _report("error", error)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
