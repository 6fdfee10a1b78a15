"""The command's outputs: tables that Cytoscape and spreadsheets open, and a heatmap."""

import io
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
from anndata import AnnData

from .. import pl
from .._anndata.read.groups import Label
from .._runtime.memory import require_memory
from .read import input_files

TABLE_SUFFIXES = (".xlsx", ".csv", ".tsv")
PLOT_SUFFIXES = (".png", ".pdf", ".svg")
REPORT_SUFFIXES = (".html", ".htm")
_BYTES_PER_SHEET_CELL = 300
"""XlsxWriter took 284 at its peak, on 100,000 edges."""
_SHEET_ROWS = 2**20 - 1
_NAME_COLUMNS = ("gene_1", "gene_2", "source", "target", "group")


def check_output(path: Path, suffixes: Sequence[str], source: Path | None) -> None:
    """Raise unless `path` can be written, and is no part of the input `source`."""
    inputs = input_files(source) if source is not None and path.exists() else []
    if any(each.exists() and path.samefile(each) for each in inputs):
        raise ValueError(f"{path} is part of the input, and will not be overwritten.")
    if path.suffix.lower() not in suffixes:
        raise ValueError(f"{path} must end in {', '.join(suffixes[:-1])} or {suffixes[-1]}.")
    if path.is_dir():
        raise ValueError(f"{path} is a folder.")
    if not os.access(path.parent, os.W_OK) or not path.parent.is_dir():
        raise ValueError(f"{path.parent} is not a folder that can be written to.")


def save(writers: Mapping[Path, Callable[[Path], None]]) -> None:
    """Write a draft beside each output, and move them into place once all are whole."""
    with ExitStack() as stack:
        drafts = {}
        for path, write in writers.items():
            try:
                folder = stack.enter_context(TemporaryDirectory(dir=path.parent))
                drafts[path] = Path(folder) / path.name
                write(drafts[path])
            except OSError as error:
                raise OSError(f"Cannot write {path}: {error.strerror or error}.") from error
        for path, draft in drafts.items():
            draft.replace(path)


def draw_heatmaps(
    adata: AnnData, groups: Sequence[Label | None], gene_symbols: str | None, path: Path
) -> None:
    """Draw a heatmap for each group, up to three abreast."""
    from matplotlib.figure import Figure

    columns = min(len(groups), 3)
    rows = -(-len(groups) // columns)
    figure = Figure(figsize=(9.3 * columns, 8.5 * rows), layout="constrained")
    for place, group in enumerate(groups, 1):
        ax = figure.add_subplot(rows, columns, place)
        pl.heatmap(adata, group=group, gene_symbols=gene_symbols, ax=ax)
    image = io.BytesIO()
    figure.savefig(image, format=path.suffix[1:].lower(), dpi=200 if len(groups) == 1 else 100)
    path.write_bytes(image.getbuffer())


def write_table(table: pd.DataFrame, subject: str, path: Path) -> None:
    """Write a table of the `subject`, "edges" or "modules", in the format that the suffix names.

    Only .xlsx can mark a cell as text, so that SEPT2 does not turn into a date. In the other two, a
    name that a spreadsheet would run as a formula gets a leading apostrophe.
    """
    suffix = path.suffix.lower()
    if suffix == ".xlsx":
        _write_workbook(table, subject, path)
        return
    guarded = {
        name: table[name].astype("category").map(_guard_formula, na_action="ignore")
        for name in table.columns.intersection(_NAME_COLUMNS)
    }
    table.assign(**guarded).to_csv(path, sep="," if suffix == ".csv" else "\t", index=False)


def _guard_formula(name: str) -> str:
    return f"'{name}" if name.lstrip().startswith(("=", "+", "-", "@")) else name


def _write_workbook(table: pd.DataFrame, subject: str, path: Path) -> None:
    from xlsxwriter import Workbook

    advice = "Write a .csv, or lower --max-padj."
    if len(table) > _SHEET_ROWS:
        raise ValueError(
            f"{len(table):,} rows do not fit the {_SHEET_ROWS:,} of a spreadsheet. {advice}"
        )
    require_memory(_BYTES_PER_SHEET_CELL * table.size, f"a sheet of {len(table):,} rows", advice)
    # In memory: on a full disk, XlsxWriter leaves files open that each fail again when collected.
    file = io.BytesIO()
    with Workbook(file, {"in_memory": True}) as book:
        sheet, text = book.add_worksheet(subject), book.add_format({"num_format": "@"})
        sheet.set_column(0, 1, 16, text)
        sheet.freeze_panes(1, 0)
        sheet.write_row(0, 0, table.columns)
        for row, values in enumerate(table.itertuples(index=False), 1):
            for column, value in enumerate(values):
                if isinstance(value, str):
                    sheet.write_string(row, column, value, text)
                elif value == value:  # an undefined estimate stays blank
                    sheet.write_number(row, column, value)
    path.write_bytes(file.getbuffer())
