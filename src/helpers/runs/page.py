"""`Page`: show a notebook's results and, if it has an output directory, save them."""

import base64
import html
import io
import json
from pathlib import Path
from typing import Any

import pandas as pd
from IPython.display import display
from matplotlib.figure import Figure
from PIL import Image

from helpers.errors import InputError
from helpers.io import STATE_DIRECTORY_NAME, write_file
from helpers.reporting import Files, ReportItem, create_figure_item, create_table_item, create_text_item
from helpers.runs.output_directory import MANIFEST_FILENAME, OutputDirectory

ITEMS_FILENAME = "items.jsonl"
LOCK_TIMEOUT_SECONDS = 30
PALETTE_SAMPLE_SIZE = 128


class Page:
    """Show sentences, figures and tables. An item replaces an earlier one of its name, so a cell can run twice.

    Parameters
    ----------
    out : str or Path
        The directory to save figures and tables in. If it is empty, nothing is written.
    """

    def __init__(self, out: object = ""):
        self._directories = [Path(str(out)).expanduser().resolve()] if out else []
        ancestors = [path for directory in self._directories for path in (directory, *directory.parents)]
        self._is_staging = any(path.name == STATE_DIRECTORY_NAME for path in ancestors)
        for path in () if self._is_staging else ancestors:
            if (path / STATE_DIRECTORY_NAME).is_dir() and (path / MANIFEST_FILENAME).exists():
                raise InputError(f"{path} holds a finished run, which a notebook never changes. Choose another `out`.")

    def say(self, *sentences: str, opening: bool = False) -> None:
        """Show each sentence. With `opening`, it goes to the top of a run's report."""
        for text in dict.fromkeys(sentences):
            _display_html(f"<p>{html.escape(text)}</p>", text)
            self._save_item(text, create_text_item(text) | {"opening": opening}, {})

    def figure(self, name: str, figure: Figure, caption: str, *, faces: bool = False, opening: bool = False) -> None:
        """Show a figure, and save it as figures/`name`. `faces` marks images that may not be yours to share."""
        formats = ("png", "pdf") if self._directories else ("png",)
        item, files = create_figure_item(name, figure, caption, faces=faces, formats=formats)
        # An indexed PNG at display size keeps a saved notebook small.
        image = Image.open(io.BytesIO(files[f"figures/{name}.png"])).convert("RGB")
        if faces:
            image.thumbnail((item["width"], image.height), Image.Resampling.LANCZOS)
            # Median cut is slow, so the palette comes from a subsample of the pixels.
            palette = image.resize((PALETTE_SAMPLE_SIZE,) * 2, Image.Resampling.NEAREST).quantize(256)
            image = image.quantize(palette=palette, dither=Image.Dither.NONE)
        else:
            image = image.quantize(256, Image.Quantize.FASTOCTREE)
        buffer = io.BytesIO()
        image.save(buffer, "PNG")
        bundle = {"image/png": base64.b64encode(buffer.getvalue()).decode(), "text/plain": caption}
        display(bundle, raw=True, metadata={"image/png": {"width": item["width"]}})
        _display_html(f"<p><i>{html.escape(caption)}</i></p>", caption)
        self._save_item(f"figure {name}", item | {"opening": opening}, files)

    def table(self, name: str, table: pd.DataFrame, caption: str = "", **options: Any) -> None:
        """Save a table as tables/`name`, and show it if it has a caption. `display_table` is shown in its place."""
        if any(table.index.names) or not pd.api.types.is_integer_dtype(table.index):  # More than row numbers.
            table = table.reset_index()
        item, files = create_table_item(name, table, caption, **options)
        if caption:
            _display_html(f"<p><i>{html.escape(caption)}</i></p>{item['html']}", caption)
        self._save_item(f"table {name}", item, files)

    def _save_item(self, key: str, item: ReportItem, files: Files) -> None:
        for directory in self._directories:
            if self._is_staging:  # `run` publishes the whole staging directory once.
                for name, content in files.items():
                    write_file(directory / name, content)
                with (directory / ITEMS_FILENAME).open("a", encoding="utf-8") as file:
                    print(json.dumps([key, item]), file=file)
            elif files:
                output_directory = OutputDirectory(directory, "notebook")
                with output_directory.acquire_lock(LOCK_TIMEOUT_SECONDS):
                    output_directory.publish_files(files, keep_existing=True)


def load_items(staging_directory: Path) -> list[ReportItem]:
    """Return the items that a notebook saved in `staging_directory`, the last of each name."""
    path = staging_directory / ITEMS_FILENAME
    lines = path.read_bytes().splitlines() if path.exists() else []
    return list(dict(map(json.loads, lines)).values())


def _display_html(markup: str, text: str) -> None:
    # The classes stop Jupyter from typesetting what lies between two dollar signs.
    markup = f'<div class="tex2jax_ignore mathjax_ignore">{markup}</div>'
    display({"text/html": markup, "text/plain": text}, raw=True)
