"""A coloured table with a row for each module, which grows with its rows and columns."""

import textwrap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from .._anndata.read.gene_sets import title_of_set
from .._anndata.store.stored_modules import StoredModules
from .._runtime.types import Array
from ._figure import panels

if TYPE_CHECKING:
    from matplotlib.axes import Axes

FONT = 8
_ROW_INCHES = 0.19
_LETTER_INCHES = 0.075
_MOST_INCHES = 60
_LONGEST = 48


def row_titles(modules: StoredModules, names: pd.Index, n_hubs: int) -> list[str]:
    """Name each module, by its group if there are several, and by some hubs. Raise if none."""
    if not modules.sets:
        raise ValueError(f"There is no module to draw under {modules.key!r}.")
    titles = [title_of_set(each) if modules.groups else each.name for each in modules.sets]
    hubs = [", ".join(names[each.genes[:n_hubs]].astype(str)) for each in modules.sets]
    return [f"{title} ({own})" if own else title for title, own in zip(titles, hubs, strict=True)]


def inches_of(texts: Sequence[str]) -> float:
    """Return the room that the longest of some labels takes."""
    return _LETTER_INCHES * max(map(len, texts), default=0)


@contextmanager
def grid(
    ax: "Axes | None",
    show: bool | None,
    values: Array,
    rows: Sequence[str],
    columns: Sequence[str],
    scale_label: str,
    column_inches: float = _ROW_INCHES,
    **colouring: Any,
) -> Iterator["Axes"]:
    """Draw `values` with their labels and a colour bar, and yield the Axes to add to."""
    rows, columns = (
        [text if len(text) <= _LONGEST else f"{text[: _LONGEST - 1]}…" for text in each]
        for each in (rows, columns)
    )
    upright = inches_of(columns) > column_inches
    width, height = max(column_inches * len(columns), 1), _ROW_INCHES * max(len(rows), 5)
    size = width + inches_of(rows) + 1.6, height + upright * inches_of(columns) + 0.8
    with panels(ax, show, size=(min(size[0], _MOST_INCHES), min(size[1], _MOST_INCHES))) as (ax,):
        image = ax.imshow(values, aspect="auto", interpolation="nearest", **colouring)
        style: dict[str, Any] = {"fontsize": FONT, "parse_math": False}
        ax.set_xticks(range(len(columns)), columns, rotation=90 * upright, **style)
        ax.set_yticks(range(len(rows)), rows, **style)
        ax.tick_params(length=0)
        ax.grid(visible=False)
        shape: dict[str, Any] = {"shrink": min(1.6 / height, 1), "aspect": 12, "anchor": (0, 1)}
        shape |= {"pad": 0.1 / width, "fraction": 0.15 / width}
        under, over = bool((values < image.norm.vmin).any()), bool((values > image.norm.vmax).any())
        beyond = ("neither", "min", "max", "both")[under + 2 * over]
        bar = ax.figure.colorbar(image, ax=ax, extend=beyond, **shape)
        bar.set_label(textwrap.fill(scale_label, 22), size=FONT)
        bar.ax.tick_params(labelsize=FONT)
        yield ax


def part_groups(ax: "Axes", modules: StoredModules) -> None:
    """Draw a line between the rows of one group and those of the next."""
    places = [modules.labels.index(each.group) for each in modules.sets]
    for row in np.flatnonzero(np.diff(places)):
        ax.axhline(row + 0.5, color="black", linewidth=0.6)
