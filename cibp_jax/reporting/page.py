"""One self-contained HTML page, made of sections of text, tables and figures.

    figure, (axes,) = new_figure()
    axes.plot(steps, losses, color=colour(0))
    axes.set(xlabel="Step", ylabel="Loss")
    write_page(path, "Title", [Section("Training", [Text("…"), Figure("The loss.", figure)])])

Every string is shown as it is written: never as markup, mathtext or a spreadsheet formula.
"""

import base64
import csv
import dataclasses
import io
import re
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import jinja2
import matplotlib
import matplotlib.figure
import matplotlib.text
from matplotlib.axes import Axes
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.rcsetup import cycler

from cibp_jax import __version__
from cibp_jax.data.atomic import replacing
from cibp_jax.data.table import as_text
from cibp_jax.reporting.wording import number

# Okabe and Ito's colours, which stay apart under the common kinds of colour blindness.
PALETTE = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999")
MARKERS = ("o", "s", "^", "D", "v", "P", "X")
SEQUENTIAL = "viridis"
DIVERGING = "RdBu_r"

_STYLE: Any = {
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.prop_cycle": cycler(color=PALETTE),
    "svg.fonttype": "none",  # Text stays editable, and the browser finds glyphs for any script.
    "svg.hashsalt": "cibp_jax",  # The same results give the same bytes.
    "text.parse_math": False,
    "text.usetex": False,
}
_WIDE_INCHES = 5.5
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f]")  # XML cannot hold these.


@dataclasses.dataclass(frozen=True)
class Text:
    """A paragraph, or a bulleted list if given several strings."""

    text: str | Sequence[str]
    kind: Literal["plain", "note", "verdict", "warning", "heading"] = "plain"


@dataclasses.dataclass(frozen=True)
class Table:
    """Cells are text, numbers or None. The page rounds numbers; the CSV keeps every digit."""

    caption: str
    header: Sequence[str]
    rows: Sequence[Sequence[Any]]
    folded: bool = False  # Closed until the reader opens it.


@dataclasses.dataclass(frozen=True)
class Figure:
    """A figure from `new_figure`. Narrow ones sit side by side where there is room."""

    caption: str
    figure: matplotlib.figure.Figure


Block = Text | Table | Figure


@dataclasses.dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[Block]
    folded: bool = False  # Closed until the reader opens it, but open in print.


def colour(index: int) -> str:
    return PALETTE[index % len(PALETTE)]


def marker(index: int) -> str:
    """Repeats out of step with `colour`, so 56 series stay apart, and the first seven do in greyscale."""
    return MARKERS[index % len(MARKERS)]


def new_figure(
    rows: int = 1, columns: int = 1, size: tuple[float, float] = (4.4, 3.1), **subplot_options: Any
) -> tuple[matplotlib.figure.Figure, list[Axes]]:
    """A figure of `size` inches and its axes, row by row. Axes are slow: tile many pictures into one `imshow`."""
    with matplotlib.rc_context(_STYLE):
        figure = matplotlib.figure.Figure(figsize=size, dpi=72, layout="constrained")
        FigureCanvasSVG(figure)  # So that the layout measures text as the page will show it.
        return figure, list(figure.subplots(rows, columns, squeeze=False, **subplot_options).flat)


def write_page(path: str | Path, title: str, sections: Sequence[Section]) -> None:
    """Writes the page, replacing an earlier one only when the new one is complete."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("cibp_jax.reporting"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        number=number,
        svg_uri=_svg_uri,
        csv_uri=_csv_uri,
        block_type=lambda block: type(block).__name__,
        is_wide=lambda figure: figure.get_figwidth() > _WIDE_INCHES,
    )
    html = environment.get_template("page.html").render(title=title, sections=sections, version=__version__)
    with replacing(Path(path)) as scratch:
        scratch.write_text(html, encoding="utf-8")


def _data_uri(media_type: str, content: bytes) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode('ascii')}"


def _svg_uri(figure: matplotlib.figure.Figure) -> str:
    buffer = io.StringIO()
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        for text in figure.findobj(matplotlib.text.Text):
            text.set_parse_math(False)
        if layout := figure.get_layout_engine():  # Left to `savefig`, this would draw the figure twice.
            layout.execute(figure)
            figure.set_layout_engine(None)
        figure.savefig(buffer, format="svg", dpi=200, metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
    return _data_uri("image/svg+xml", _CONTROL_CHARACTERS.sub(" ", buffer.getvalue()).encode())


def _csv_uri(table: Table) -> str:
    buffer = io.StringIO()
    csv.writer(buffer).writerows(map(as_text, row) for row in (table.header, *table.rows))
    return _data_uri("text/csv;charset=utf-8", buffer.getvalue().encode("utf-8-sig"))
