"""The parts of an HTML page. Whatever comes from the data is escaped here."""

import io
import re
import warnings
from collections.abc import Callable, Iterable, Sequence
from html import escape
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; color: #222; background: white;
       max-width: 76rem; margin: 2rem auto; padding: 0 1rem }
h2 { margin-top: 2.5rem; border-bottom: 2px solid #ddd }
table { border-collapse: collapse; font-size: 13px; margin: 0.8rem 0 }
th, td { padding: 0.2rem 0.6rem; border-bottom: 1px solid #e4e4e4; text-align: left }
th { vertical-align: bottom; border-color: #888 }
.number { text-align: right; font-variant-numeric: tabular-nums }
.wide { overflow-x: auto }
.warning { background: #fff6dd; padding: 0.4rem 0.7rem }
figure { margin: 1.2rem 0; break-inside: avoid }
figcaption, .legend { color: #555; font-size: 13px; max-width: 56rem }
svg { max-width: 100%; height: auto }
summary { cursor: pointer }
"""


class Html(str):
    """Text that is markup already."""


def tag(name: str, *content: object, **attributes: str) -> Html:
    """Return an element. Its content is escaped unless it is `Html`; write ``class_`` for class."""
    named = "".join(f' {key.rstrip("_")}="{escape(text)}"' for key, text in attributes.items())
    inner = "".join(each if isinstance(each, Html) else escape(str(each)) for each in content)
    return Html(f"<{name}{named}>{inner}</{name}>")


def table(header: Sequence[str], rows: Iterable[Sequence[object]], texts: Sequence[str]) -> Html:
    """Return a table whose columns are aligned as numbers, but for those named in `texts`."""
    kinds = ["text" if name in texts else "number" for name in header]

    def line(cell: str, values: Sequence[object]) -> Html:
        return tag("tr", *(tag(cell, v, class_=k) for v, k in zip(values, kinds, strict=True)))

    lines = (line("td", row) for row in rows)
    return tag("div", tag("table", line("th", header), *lines), class_="wide")


def figure(draw: "Callable[[], Axes]", caption: str) -> Html:
    """Return a plot as inline SVG, in which names stay text."""
    from matplotlib import pyplot as plt

    drawn, file = draw().figure, io.StringIO()
    try:
        with plt.rc_context({"svg.fonttype": "none"}), warnings.catch_warnings():
            # The browser draws the letters, from fonts of its own.
            warnings.filterwarnings("ignore", "Glyph .* missing")
            no_metadata = dict.fromkeys(["Creator", "Date", "Format", "Type"])
            drawn.savefig(file, format="svg", metadata=no_metadata)  # type: ignore[union-attr]
    finally:
        plt.close(drawn)  # type: ignore[arg-type]
    # HTML needs neither XML's prologue nor its namespaces.
    svg = re.sub(r' xmlns(:xlink)?="[^"]*"', "", file.getvalue().partition("<svg")[2], count=2)
    return tag("figure", Html(f"<svg{svg}"), tag("figcaption", caption))


def document(title: str, body: Iterable[Html]) -> str:
    """Return a page that loads nothing and runs nothing."""
    head = Html(
        '<meta charset="utf-8"><meta name="viewport" content="width=device-width">'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
    )
    head = tag("head", head, tag("title", title), tag("style", Html(_STYLE)))
    return f"<!DOCTYPE html>\n{tag('html', head, tag('body', *body), lang='en')}\n"
