"""Writing an edge table to a file that Cytoscape and spreadsheets open."""

from pathlib import Path

import pandas as pd

TABLE_SUFFIXES = (".xlsx", ".csv", ".tsv")
_SHEET_ROWS = 2**20 - 1
_GENE_COLUMNS = ("gene_1", "gene_2")


def write_edges(edges: pd.DataFrame, path: Path) -> None:
    """Write `edges` in the format that the suffix names.

    Only .xlsx can mark a cell as text, so that SEPT2 does not turn into a date. In the other two, a
    name that a spreadsheet would run as a formula gets a leading apostrophe.
    """
    suffix = path.suffix.lower()
    if suffix == ".xlsx":
        _write_workbook(edges, path)
        return
    guarded = {
        name: edges[name].astype("category").map(_guard_formula, na_action="ignore")
        for name in edges.columns.intersection([*_GENE_COLUMNS, "group"])
    }
    edges.assign(**guarded).to_csv(path, sep="," if suffix == ".csv" else "\t", index=False)


def _guard_formula(name: str) -> str:
    return f"'{name}" if name.lstrip().startswith(("=", "+", "-", "@")) else name


def _write_workbook(edges: pd.DataFrame, path: Path) -> None:
    from xlsxwriter import Workbook

    if len(edges) > _SHEET_ROWS:
        raise ValueError(
            f"{len(edges):,} edges do not fit the {_SHEET_ROWS:,} rows of a spreadsheet. "
            "Write a .csv, or lower --max-padj."
        )
    with path.open("wb") as file, Workbook(file, {"constant_memory": True}) as book:
        sheet, text = book.add_worksheet("edges"), book.add_format({"num_format": "@"})
        sheet.set_column(0, len(_GENE_COLUMNS) - 1, 16, text)
        sheet.freeze_panes(1, 0)
        sheet.write_row(0, 0, edges.columns)
        for row, values in enumerate(edges.itertuples(index=False), 1):
            for column, value in enumerate(values):
                if isinstance(value, str):
                    sheet.write_string(row, column, value, text)
                elif value == value:  # an undefined estimate stays blank
                    sheet.write_number(row, column, value)
