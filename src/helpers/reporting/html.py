"""Report items and HTML pages. Templates escape every value."""

import base64
import io
import json
from collections.abc import Mapping, Sequence
from typing import Any

import jinja2
import numpy as np
import pandas as pd
from jinja2.utils import htmlsafe_json_dumps
from matplotlib.figure import Figure
from PIL import Image

from helpers.io import encode_image, escape_filename, format_csv
from helpers.plots import render_figure
from helpers.reporting.tables import format_cells, format_html, format_latex, format_markdown, prepare_display_table

type ReportItem = dict[str, Any]
type Files = dict[str, bytes]

RESEMBLANCE_DEFINITION = "A label means “most resembles the reference faces of that class”."
CSS_PIXELS_PER_INCH = 110
MAX_TABLE_ROWS = 40
MAX_EMBEDDED_ROWS = 30_000

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("helpers.reporting"), autoescape=True, undefined=jinja2.StrictUndefined
)
_TEMPLATES.filters["compact_json"] = lambda value: htmlsafe_json_dumps(value, json.dumps, separators=(",", ":"))


def create_text_item(text: str) -> ReportItem:
    """Create a report's paragraph.

    Parameters
    ----------
    text : str
    """
    return {"kind": "text", "text": text}


def create_figure_item(
    name: str, figure: Figure, caption: str, *, faces: bool = False, formats: tuple[str, ...] = ("png", "pdf")
) -> tuple[ReportItem, Files]:
    """Create a report's figure, and its files under figures/.

    Parameters
    ----------
    name : str
        The stem of the file names.
    figure : Figure
    caption : str
    faces : bool
        Whether the figure contains face images, whose licence may forbid sharing.
    formats : tuple of str
        Must include "png".
    """
    files = {f"figures/{name}.{extension}": render_figure(figure, extension) for extension in formats}
    # The page embeds a smaller copy: JPEG suits faces, and a 128-color palette suits plots.
    image = Image.open(io.BytesIO(files[f"figures/{name}.png"])).convert("RGB")
    buffer = io.BytesIO()
    if faces:
        image.save(buffer, "JPEG", quality=82)
    else:
        image.quantize(128, Image.Quantize.FASTOCTREE).save(buffer, "PNG")
    width = round(CSS_PIXELS_PER_INCH * figure.get_figwidth())
    metadata = {"caption": caption, "faces": faces, "width": width, "files": list(files)}
    return {"kind": "figure", "image": encode_data_url(buffer.getvalue()), **metadata}, files


def create_table_item(
    name: str,
    table: pd.DataFrame,
    caption: str = "",
    *,
    display_table: pd.DataFrame | None = None,
    as_latex_float: bool = False,
) -> tuple[ReportItem, Files]:
    """Create a report's table, and its files under tables/.

    Parameters
    ----------
    name : str
        The stem of the file names.
    table : DataFrame
        The content of the CSV file.
    caption : str
        If it is empty, there is no HTML, Markdown or LaTeX.
    display_table : DataFrame, optional
        Replaces `table` in those three formats.
    as_latex_float : bool
        Make the LaTeX table a float with its caption.
    """
    files = {f"tables/{name}.csv": format_csv(table).encode()}
    markup = ""
    if caption:
        display_table = prepare_display_table(table if display_table is None else display_table)
        markup = format_html(display_table)
        files[f"tables/{name}.md"] = format_markdown(display_table).encode()
        files[f"tables/{name}.tex"] = format_latex(display_table, caption if as_latex_float else "").encode()
    return {"kind": "table", "caption": caption, "html": markup, "files": list(files)}, files


def create_paged_table_item(
    table: pd.DataFrame, caption: str, csv_path: str, link_column: str = "", links: Sequence[Sequence[int]] = ()
) -> ReportItem:
    """Create a table that shows its first MAX_TABLE_ROWS rows, and the others through a filter or on request.

    Parameters
    ----------
    table : DataFrame
        From `prepare_display_table`.
    caption : str
    csv_path : str
        The relative path of the file with every row.
    link_column : str
        The column whose values open the gallery. Empty for none.
    links : sequence of sequence of int
        For each row, the indices of the gallery's cells that it opens.
    """
    _, *rows = format_cells(table.head(MAX_EMBEDDED_ROWS))
    # Group labels and percentages repeat, so each distinct text is stored once.
    text_indices: dict[str, int] = {}
    encoded_rows = [[text_indices.setdefault(text, len(text_indices)) for text in row] for row in rows]
    data = {
        "texts": list(text_indices),
        "rows": encoded_rows,
        "rowCount": len(table),
        "pageSize": MAX_TABLE_ROWS,
        "linkColumn": list(table).index(link_column) if link_column else -1,
        "links": links[:MAX_EMBEDDED_ROWS],
    }
    markup = format_html(table.head(MAX_TABLE_ROWS))
    return {"kind": "table", "caption": caption, "html": markup, "data": data, "csv_path": csv_path}


def render_report(
    title: str,
    opening: Sequence[ReportItem],
    sections: Mapping[str, Sequence[ReportItem]],
    settings: Mapping[str, Any],
    credits: Sequence[str],
    *,
    notice: str = "",
    label_definition: str = RESEMBLANCE_DEFINITION,
    gallery: Mapping[str, Any] | None = None,
) -> bytes:
    """Render a self-contained HTML report. Empty sections, settings and credits are omitted.

    Parameters
    ----------
    title : str
    opening : sequence of ReportItem
        The items above the table of contents.
    sections : mapping of str to sequence of ReportItem
    settings : mapping
    credits : sequence of str
    notice, label_definition : str
        A highlighted warning, and the sentence that defines a label.
    gallery : mapping, optional
        `Gallery.data`, with the groups' short labels in `groupLabels`. Image grids and table links refer to it.
    """
    return render_template(
        "report.html",
        title=title,
        opening=opening,
        sections={name: items for name, items in sections.items() if items},
        settings={name: text for name, value in settings.items() if (text := format_setting(value))},
        credits=list(dict.fromkeys(filter(None, credits))),
        notice=notice,
        label_definition=label_definition,
        gallery=gallery,
    )


def render_template(template: str, **values: object) -> bytes:
    """Render a template as UTF-8.

    Parameters
    ----------
    template : str
        A file name in templates/.
    **values
        The template's variables.
    """
    return _TEMPLATES.get_template(template).render(**values).encode(errors="replace")


def encode_data_url(image: np.ndarray | bytes, quality: int = 92) -> str:
    """Encode an image as a `data:` URL.

    Parameters
    ----------
    image : uint8 ndarray of shape (height, width, 3), or bytes
        Pixels, or the content of a PNG, WebP or JPEG file.
    quality : int
        The JPEG quality for pixels.
    """
    content = image if isinstance(image, bytes) else encode_image(image, "JPEG", quality)
    subtype = "png" if content[1:4] == b"PNG" else "webp" if content[8:12] == b"WEBP" else "jpeg"
    return f"data:image/{subtype};base64,{base64.b64encode(content).decode()}"


def format_setting(value: Any) -> str:
    """Format a nested value as plain text; empty for None and False.

    >>> format_setting({"gender": [], "race": ["black", "white"]})
    'gender; race: black, white'
    """
    if isinstance(value, Mapping):
        return "; ".join(f"{name}: {format_setting(item)}".removesuffix(": ") for name, item in value.items())
    if isinstance(value, list | tuple):
        return ", ".join(map(format_setting, value))
    return "" if value is None or value is False else "yes" if value is True else escape_filename(str(value))
