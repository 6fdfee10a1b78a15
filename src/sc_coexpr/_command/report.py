"""The report: one page with each group's modules, figures and strongest pairs."""

import argparse
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
from anndata import AnnData

from .. import __version__, get, pl
from .._anndata.read.groups import label_of, title_of
from .page import Html, document, figure, table, tag
from .results import GroupResult, pair_formats

_PAIRS = 20
_SUMMARY_COLUMNS = {
    "module": ("Module", "{}"),
    "n_genes": ("Genes", "{:,}"),
    "hubs": ("Hubs", "{}"),
    "coherence": ("Coherence", "{:.2f}"),
    "ribosomal_share": ("Ribo.", "{:.0%}"),
    "mitochondrial_share": ("Mito.", "{:.0%}"),
    "depth_correlation": ("With depth", "{:.2f}"),
    "n_cells": ("Cells", "{:,}"),
    "n_donors": ("Donors", "{:,}"),
    "explanation": ("Explained by", "{}"),
    "highest_in": ("Highest in", "{}"),
    "note": ("Note", "{}"),
}
_LEGEND = (
    "A module is a set of genes that rise and fall together from cell to cell, and its hubs are "
    "the genes that follow it most closely. Coherence is the mean correlation between its genes. "
    "Ribo. and Mito. are its shares of ribosomal and mitochondrial genes, and With depth is the "
    "correlation of its score with sequencing depth. Cells are the fewest that hold half the "
    "variance of its score, and Donors those that they come from. A module that few cells carry, "
    "and that belongs to another cell type or differs by donor, may be doublets or ambient RNA."
)


def _explanation(row: Any) -> str | None:
    if pd.isna(row.explained_by):
        return None
    level = "" if pd.isna(row.explained_level) else f": {row.explained_level}"
    return f"{row.explained_by}{level} ({row.explained_share:.0%})"


def _summary_table(summary: pd.DataFrame) -> Html:
    summary = summary.assign(
        explanation=[_explanation(row) for row in summary.itertuples()],
        highest_in=summary["highest_in"].map(lambda g: title_of(label_of(g)), na_action="ignore"),
    )
    shown = summary[list(_SUMMARY_COLUMNS)].dropna(axis=1, how="all").astype(object)
    titles, formats = zip(*(_SUMMARY_COLUMNS[name] for name in shown), strict=True)
    rows = (
        ["" if pd.isna(v) else text.format(v) for v, text in zip(row, formats, strict=True)]
        for row in shown.itertuples(index=False)
    )
    return table(titles, rows, [title for title, text in _SUMMARY_COLUMNS.values() if text == "{}"])


def _pair_table(edges: pd.DataFrame) -> Html:
    shown = edges.assign(**{name: edges[name].map(f) for name, f in pair_formats(edges).items()})
    return table(list(shown), shown.itertuples(index=False), ["gene_1", "gene_2"])


def _title(result: GroupResult) -> str:
    return title_of(result.label) if result.label else "All cells"


def _section(adata: AnnData, result: GroupResult, gene_symbols: str | None) -> Iterator[Html]:
    assert result.summary is not None
    assert result.modules is not None
    own: dict[str, Any] = {"group": result.label or None, "gene_symbols": gene_symbols}
    counts = f"{result.n_cells:,} cells, {result.n_genes:,} genes, {len(result.edges):,} edges."
    yield tag("p", counts, " No module was found." * result.summary.empty)
    if len(result.summary):
        yield _summary_table(result.summary)
        yield figure(
            partial(pl.network, adata, show=False, **own),
            "The hubs of each module, with their strongest edges.",
        )
        yield figure(
            partial(pl.heatmap, adata, show=False, **own),
            "The correlations among the strongest genes of each module.",
        )
        members = result.modules.groupby("source", sort=False)["target"].agg(", ".join)
        header = ["Module", "Genes, strongest first"]
        lists = table(header, members.items(), header)
        yield tag("details", tag("summary", "Every module's genes"), lists)
    if len(strongest := result.edges.head(_PAIRS)):
        yield tag("details", tag("summary", "The strongest pairs"), _pair_table(strongest))


def _overview(
    adata: AnnData, results: Sequence[GroupResult], gene_symbols: str | None
) -> Iterator[Html]:
    sizes = [0 if each.summary is None else len(each.summary) for each in results]
    rows = (
        [
            tag("a", _title(each), href=f"#group-{k}"),
            *(f"{n:,}" for n in (each.n_cells, each.n_genes, len(each.edges), sizes[k])),
        ]
        for k, each in enumerate(results)
    )
    yield table(["Group", "Cells", "Genes", "Edges", "Modules"], rows, ["Group"])
    yield tag("p", _LEGEND, class_="legend")
    options: dict[str, Any] = {"gene_symbols": gene_symbols, "show": False}
    if len(results) > 1 and any(sizes):
        yield tag("h2", "Across groups")
        yield figure(
            partial(pl.module_scores, adata, **options),
            "Each module's mean score in each group. A frame marks the group that it was found in.",
        )
        if len(get.module_overlap(adata)):
            yield figure(
                partial(pl.module_overlap, adata, **options),
                "The genes that modules share. A block is a programme of several groups, and a dot "
                "marks an overlap that is significant at a false discovery rate of 5%.",
            )


def write_report(
    adata: AnnData,
    results: Sequence[GroupResult],
    args: argparse.Namespace,
    warned: Sequence[str],
    path: Path,
) -> None:
    """Write the page, which repeats the warnings that the run has given."""
    title = f"Co-expression in {args.file.name if args.file else 'example blood cells'}"
    settings = {
        "Method": f"{args.method}, {args.flavor}",
        "Groups": ", ".join(args.groupby or ["none"]),
        "Covariates": ", ".join(args.covariates or ["none"]),
        "Depth": results[0].depth,
        "False discovery rate of the edges": f"{args.max_padj:g}",
        "Version of sc_coexpr": __version__,
    }
    body = [
        tag("h1", title),
        tag("p", *(f"{name}: {value}. " for name, value in settings.items())),
        *(tag("p", text, class_="warning") for text in warned),
        *_overview(adata, results, args.gene_symbols),
    ]
    for k, each in enumerate(results):
        body += [
            tag("h2", _title(each), id=f"group-{k}"),
            *_section(adata, each, args.gene_symbols),
        ]
    path.write_text(document(title, body), "utf-8", errors="replace")
