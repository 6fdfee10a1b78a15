"""Modules as the plots of networks show them."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from anndata import AnnData

from .._anndata.store.stored import StoredNetwork
from .._runtime.types import Array
from ..stats.modules.sets import GeneSet, spread_over
from ._figure import points_across

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_COLOURS = [
    *(f"C{k}" for k in range(10) if k != 7),  # C7 is grey
    *("navy", "gold", "lightgreen", "lightsalmon", "thistle", "tan", "magenta", "lightblue"),
]
_LABEL_POINTS = 8


def colours(codes: Iterable[int]) -> list[str]:
    """Return a colour for each module, by its place; grey for −1."""
    return ["0.85" if code < 0 else _COLOURS[code % len(_COLOURS)] for code in codes]


def _spaced(places: Array, gap: float, low: float, high: float) -> Array:
    """Move ascending places as little as possible, to lie within bounds and a `gap` apart."""
    from scipy.optimize import isotonic_regression

    steps = gap * np.arange(len(places))
    return isotonic_regression(places - steps).x.clip(low, max(high - steps[-1], low)) + steps


class Modules:
    """The module of each of a network's genes, or −1, and its strength there."""

    def __init__(self, adata: AnnData, network: StoredNetwork, sets: list[GeneSet]) -> None:
        self.names = [each.name for each in sets]
        self.codes, self.strength = (
            each[network.genes] for each in spread_over(sets, adata.n_vars)
        )

    def in_turn(self, n_genes: int | None, evidence: Array) -> Array:
        """Return each module's strongest gene, then each one's second, and so on.

        Genes in no module come last, by falling `evidence`.
        """
        merit = pd.Series(np.where(self.codes < 0, evidence, self.strength))
        turn = merit.groupby(self.codes).rank("first", ascending=False)
        return np.lexsort((self.codes, turn, self.codes < 0))[:n_genes]

    def draw_bars(self, ax: "Axes", rows: Array) -> None:
        """Put a named bar for each module beside a heatmap, whose `rows` are sorted by module."""
        codes, starts, sizes = np.unique(self.codes[rows], return_index=True, return_counts=True)
        codes, starts, sizes = (each[codes >= 0] for each in (codes, starts, sizes))
        if not len(codes):
            return
        bars = ax.inset_axes((1.005, 0, 0.025, 1), ylim=ax.get_ylim(), xlim=(0, 1))
        bars.set_axis_off()
        height = points_across(ax)
        font = min(_LABEL_POINTS, height / len(codes) / 1.2)
        middles = starts + (sizes - 1) / 2
        places = _spaced(middles, 1.2 * font * len(rows) / height, 0, len(rows) - 1)
        for k, colour in enumerate(colours(codes)):
            bars.axhspan(starts[k] - 0.5, starts[k] + sizes[k] - 0.5, color=colour, linewidth=0)
            bars.plot([1, 2], [middles[k], places[k]], color=colour, linewidth=0.7, clip_on=False)
            name = self.names[codes[k]]
            bars.text(2.2, places[k], name, va="center", fontsize=font, parse_math=False)
