"""Making and showing figures, the same way for every plot."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis

_NO_SCREEN = ("agg", "cairo", "pdf", "pgf", "ps", "svg", "template")


@contextmanager
def panels(
    ax: "Axes | Sequence[Axes] | None",
    show: bool | None,
    count: int = 1,
    *,
    columns: int = 4,
    size: tuple[float, float] = (3.2, 3.1),
) -> Iterator["list[Axes]"]:
    """Yield `count` Axes to draw on, the caller's or new ones of `size`, then show the figure."""
    from matplotlib import pyplot as plt

    if ax is None:
        columns = min(columns, count)
        rows = -(-count // columns)
        figure = plt.figure(figsize=(size[0] * columns, size[1] * rows), layout="constrained")
        axes = [figure.add_subplot(rows, columns, k + 1) for k in range(count)]
    elif len(axes := list(np.ravel(np.array(ax, object)))) != count:
        raise ValueError(f"ax must be {count} Axes, one for each panel, not {len(axes)}.")
    yield axes
    if show or (show is None and ax is None and plt.get_backend().lower() not in _NO_SCREEN):
        plt.show()


def points_across(ax: "Axes") -> float:
    """Return the side, in points, of the square that is left of `ax` once it has its labels."""
    return 0.8 * min(ax.bbox.size) * 72 / ax.figure.dpi


def dots(ax: "Axes", x: object, y: object, **style: object) -> None:
    """Scatter points, fainter the more there are."""
    n_points = max(np.size(np.asarray(x)), 1)
    opacity = float(np.clip(20 / np.sqrt(n_points), 0.05, 0.8))
    ax.plot(x, y, ".", ms=4, mew=0, alpha=opacity, rasterized=True, **style)  # type: ignore[arg-type]


def plain_log_ticks(axis: "Axis") -> None:
    """Label a log axis with a few plain numbers; matplotlib's overlap on a narrow range."""
    from matplotlib import ticker

    low, high = axis.get_view_interval()
    decades = 10.0 ** np.arange(np.floor(np.log10(low)), np.log10(high))
    ladders = [np.outer(decades, steps).ravel() for steps in (range(1, 10), (1, 2, 5), (1, 3))]
    ladders += [decades[np.log10(decades).round() % step == 0] for step in range(1, 9)]
    visible = [ticks[(ticks >= low) & (ticks <= high)] for ticks in ladders]
    ticks = next((each for each in visible if len(each) <= 4), visible[-1])
    short = ticker.EngFormatter(sep="")
    axis.set_ticks(ticks, [short(tick) if tick >= 1000 else f"{tick:g}" for tick in ticks])
    axis.set_minor_formatter(ticker.NullFormatter())


def diagonal(ax: "Axes", low: float, high: float) -> None:
    """Give both axes one range, and draw the line on which they agree."""
    margin = 0.04 * (high - low) or 0.04
    ax.axline((low, low), slope=1, color="0.3", linewidth=0.8, linestyle="--")
    ax.set(xlim=(low - margin, high + margin), ylim=(low - margin, high + margin))
