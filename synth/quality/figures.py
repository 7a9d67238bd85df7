"""The layout, colours and output formats of all plots."""

import html
import io
import math

import numpy as np
from matplotlib import rc_context
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from synth.core.arrays import Array

REAL = "#1f5f8b"
SYNTHETIC = "#d1601a"
UNSEEN = "#4f9a5b"
GREY = "#777777"
WIDTH = 11.0  # inches
DPI = 120
MAX_POINTS = 4000


def create_panels(rows: int, columns: int, *, height: float, **sharing: bool | str) -> tuple[Figure, Array]:
    """Return a figure and its (row, column) axes. Each row is `height` inches high."""
    figure = Figure(figsize=(WIDTH, rows * height + 0.7), layout="constrained")
    grid = figure.subplots(rows, columns, squeeze=False, **sharing)  # type: ignore[call-overload]
    for axes in grid.flat:
        axes.spines[["top", "right"]].set_visible(False)
        axes.tick_params(labelsize=8)
    return figure, grid


def format_plot_label(text: str, *, width: int = 28) -> str:
    """Collapse whitespace in `text`, elide its middle beyond `width` characters, and escape mathtext."""
    text = " ".join(text.split())
    if len(text) > width:
        text = f"{text[: width // 4]}…{text[width // 4 + 1 - width :]}"
    return text.replace("$", r"\$")


def decimate_trace(values: Array, rate: float) -> tuple[Array, Array]:
    """Return the times in seconds and the values to plot, with min-max decimation above `MAX_POINTS`."""
    starts = np.arange(0, len(values), math.ceil(len(values) / MAX_POINTS))
    if len(starts) == len(values):
        return starts / rate, values
    extremes = np.column_stack([np.minimum.reduceat(values, starts), np.maximum.reduceat(values, starts)])
    return starts.repeat(2) / rate, extremes.ravel()


def _fix_layout(figure: Figure) -> None:
    """Compute the layout once. `savefig` would draw the figure an extra time, in every format."""
    for axes in figure.axes:  # positioning a label measures every tick, even if it has no text
        for axis in axes.xaxis, axes.yaxis:
            if not axis.get_label_text():
                axis.set_label_coords(0.5, 0.5)
    if engine := figure.get_layout_engine():
        FigureCanvasAgg(figure)  # which keeps one renderer, and with it the measured sizes of texts
        engine.execute(figure)
        with rc_context({"figure.autolayout": False, "figure.constrained_layout.use": False}):
            figure.set_layout_engine(None)


def render_png(figure: Figure) -> bytes:
    figure.set_dpi(DPI)
    _fix_layout(figure)
    figure.savefig(buffer := io.BytesIO(), format="png", dpi=DPI, metadata={"Software": None})
    return buffer.getvalue()


def render_all_formats(figure: Figure) -> dict[str, bytes]:
    """Return reproducible PNG, SVG and PDF bytes, by file extension."""
    contents = {"png": render_png(figure)}
    with rc_context({"svg.hashsalt": "imfsynth"}):
        for extension, metadata in (("svg", {"Date": None}), ("pdf", {"CreationDate": None})):
            figure.savefig(buffer := io.BytesIO(), format=extension, metadata=metadata)
            contents[extension] = buffer.getvalue()
    return contents


def wrap_in_iframe(page: str) -> str:
    """Embed the HTML `page` in a sandboxed iframe, so that its CSS does not affect a notebook."""
    return f'<iframe sandbox srcdoc="{html.escape(page)}" style="width:100%;height:80vh;border:0"></iframe>'
