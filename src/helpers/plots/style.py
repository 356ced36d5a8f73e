"""The style and layout that all figures share."""

import functools
import io
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import matplotlib.style
import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties, findfont, get_font
from matplotlib.text import Text
from numpy.typing import ArrayLike

matplotlib.style.use(Path(__file__).with_name("paper.mplstyle"))
warnings.filterwarnings("ignore", "Glyph .* missing from font")

PAGE_WIDTH = 7.0
GRAY = "#777777"


def create_subplots(
    columns: int = 1, *, rows: int = 1, height: float = 3.0, width: float | None = None, **options: Any
) -> tuple[Figure, np.ndarray]:
    """Return a figure and a flat array of its axes. `height` is that of one row, in inches."""
    figure = Figure((width or PAGE_WIDTH / 2 * max(columns, 1.3), height * rows))
    return figure, figure.subplots(rows, columns, squeeze=False, **options).ravel()


def create_canvas(width: float, height: float, **options: Any) -> tuple[Figure, Axes]:
    """Return a figure of this size in inches, filled by one set of hidden axes."""
    figure = Figure((width, height))
    figure.set_layout_engine("none")
    axes = figure.add_axes((0, 0, 1, 1), **options)
    axes.set_axis_off()
    return figure, axes


def render_figure(figure: Figure, format: str) -> bytes:
    """Encode a figure without a timestamp, so that equal figures give equal files.

    Parameters
    ----------
    figure : Figure
        Its layout is frozen, so that a second format need not compute it again, and missing glyphs are escaped.
    format : {"png", "pdf"}
    """
    for text in figure.findobj(Text):
        text.set_text(escape_missing_glyphs(text.get_text()))
    buffer = io.BytesIO()
    options = {"metadata": {"CreationDate": None}} if format == "pdf" else {"pil_kwargs": {"compress_level": 2}}
    if layout_engine := figure.get_layout_engine():
        layout_engine.execute(figure)
    # `savefig` draws twice if there is any layout engine, even the placeholder that "none" installs.
    with matplotlib.rc_context({"figure.constrained_layout.use": False, "figure.autolayout": False}):
        figure.set_layout_engine(None)
        figure.savefig(buffer, format=format, **options)
    return buffer.getvalue()


def is_drawable(text: str) -> bool:
    """Return whether the figures' font has a glyph for every character of `text`."""
    return set(text) <= _load_font_characters()


def escape_missing_glyphs(text: str) -> str:
    """Replace each character that the font would draw as a box by its code point.

    >>> escape_missing_glyphs("λ 顔")
    'λ (U+9854)'
    """
    return "".join(letter if letter == "\n" or is_drawable(letter) else f"(U+{ord(letter):04X})" for letter in text)


@functools.cache
def _load_font_characters() -> frozenset[str]:
    return frozenset(map(chr, get_font(findfont(FontProperties())).get_charmap()))


def truncate_text(text: str, max_length: int) -> str:
    """Drop the start of `text`, which file names tend to share, after escaping missing glyphs.

    >>> truncate_text("a/very/long/name.png", 9)
    '…name.png'
    """
    text = escape_missing_glyphs(text)
    return text if len(text) <= max_length else "…" + text[1 - max_length :]


def compute_error_bars(rows: pd.DataFrame, column: str) -> np.ndarray:
    """Return the distances from `column` to `low` and `high`, of shape (2, n_rows)."""
    return np.abs(rows[["low", "high"]].to_numpy(float).T - rows[column].to_numpy(float))


def compute_series_offset(series_index: int, series_count: int) -> float:
    """Return the shift that separates several series in one categorical row."""
    return 0.7 * ((series_index + 0.5) / series_count - 0.5)


def draw_intervals(axes: Axes, y: ArrayLike, rows: pd.DataFrame, column: str, **style: Any) -> Any:
    return axes.errorbar(rows[column], y, xerr=compute_error_bars(rows, column), ls="", ms=4, lw=1, **style)


def add_shared_legend(figure: Figure, panels: np.ndarray) -> None:
    handles = {
        label: handle for axes in panels for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    is_wide = figure.get_figwidth() > 5
    column_count = (5 if sum(map(len, handles)) < 75 else 3) if is_wide else 2
    figure.legend(handles.values(), handles, loc="outside lower center", ncols=column_count)


def add_explicit_legend(figure: Figure, handles: Sequence[Artist], labels: Sequence[str]) -> None:
    """Add a legend with as many columns as fit. Unlike an automatic one, it keeps labels that start with "_"."""
    column_width = 0.55 + 0.068 * max(map(len, labels))
    column_count = min(5, max(1, int(figure.get_figwidth() / column_width)))
    figure.set_figheight(figure.get_figheight() + 0.17 * ((len(labels) - 1) // column_count))
    figure.legend(handles, labels, loc="outside lower center", ncols=column_count)
