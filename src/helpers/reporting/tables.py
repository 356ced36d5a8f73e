"""Format a table as Markdown, LaTeX or HTML, with every cell escaped."""

import html
import re

import pandas as pd

from helpers.config import METHOD_TITLES
from helpers.reporting.text import format_class_name

NAME_COLUMNS = ("class", "label", "subgroup", "people", "labeller", "measure")
MAX_SHORT_CELL_LENGTH = 28
MARKDOWN_SPECIAL_PATTERN = re.compile(r"([\\`*_\[\]|$~!])")
LATEX_UNSUPPORTED_PATTERN = re.compile("[^\x20-\x7e\xc0-\xcf\xd1-\xdd\xdf-\xef\xf1-\xfd]")
LATEX_REPLACEMENTS = {
    "\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "<": r"\textless{}",
    ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "*": "{*}", "≥": r"$\geq$", "≤": r"$\leq$",
    "β": r"$\beta$", "λ": r"$\lambda$", "±": r"$\pm$", "°": r"$^\circ$", "×": r"$\times$", "−": "$-$", "–": "--",
    "½": "1/2", "…": "...", "’": "'", "“": "``", "”": "''",
}  # fmt: skip
LATEX_ESCAPES = str.maketrans(LATEX_REPLACEMENTS | {character: f"\\{character}" for character in "&%$#_{}"})


def prepare_display_table(table: pd.DataFrame) -> pd.DataFrame:
    """Replace method names by their titles, and underscores by spaces in headings and class names.

    Parameters
    ----------
    table : DataFrame
    """
    columns = {
        name: table[name].map(lambda cell: format_class_name(cell) if isinstance(cell, str) else cell)
        for name in NAME_COLUMNS
        if name in table
    }
    if "method" in table:
        columns["method"] = table["method"].replace(METHOD_TITLES)
    return table.assign(**columns).rename(columns=lambda name: METHOD_TITLES.get(name, format_class_name(name)))


def format_markdown(table: pd.DataFrame) -> str:
    """Format a Markdown pipe table.

    Parameters
    ----------
    table : DataFrame
    """
    header, *rows = (list(map(_escape_markdown, row)) for row in format_cells(table))
    separator = ["---:" if is_numeric else "---" for is_numeric in _get_numeric_mask(table)]
    return "".join(f"| {' | '.join(row)} |\n" for row in (header, separator, *rows))


def format_latex(table: pd.DataFrame, caption: str = "") -> str:
    """Format a LaTeX `tabular` that needs no package.

    Parameters
    ----------
    table : DataFrame
    caption : str
        If it is not empty, the result is a `table` float.
    """
    numeric_mask = _get_numeric_mask(table)
    alignments = "".join("r" if is_numeric else "l" for is_numeric in numeric_mask)
    cells = [list(map(escape_latex, row)) for row in format_cells(table)]
    if caption:
        headings = zip(cells[0], numeric_mask, strict=True)
        cells[0] = [_wrap_heading(heading) if is_numeric else heading for heading, is_numeric in headings]
    header, *rows = (" & ".join(row) + r" \\" for row in cells)
    lines = [rf"\begin{{tabular}}{{{alignments}}}", r"\hline", header, r"\hline", *rows, r"\hline", r"\end{tabular}"]
    if caption:
        style = r"\centering\footnotesize\setlength{\tabcolsep}{3pt}"
        lines = [r"\begin{table}", style, rf"\caption{{{escape_latex(caption)}}}", *lines, r"\end{table}"]
    return "\n".join([*lines, ""])


def escape_latex(text: str) -> str:
    """Escape text for pdfLaTeX.

    Parameters
    ----------
    text : str
        A character that pdfLaTeX cannot typeset becomes its code point.
    """
    return LATEX_UNSUPPORTED_PATTERN.sub(lambda match: f"(U+{ord(match[0]):04X})", text.translate(LATEX_ESCAPES))


def format_html(table: pd.DataFrame) -> str:
    """Format an HTML table whose cells have the class `short` or `long`, and `number` in numeric columns.

    Parameters
    ----------
    table : DataFrame
    """
    numeric_mask = _get_numeric_mask(table)

    def format_row(cells: list[str], tag: str) -> str:
        elements = []
        for cell, is_numeric in zip(cells, numeric_mask, strict=True):
            css_classes = ("long" if len(cell) > MAX_SHORT_CELL_LENGTH else "short") + " number" * is_numeric
            elements.append(f'<{tag} class="{css_classes}">{html.escape(cell)}</{tag}>')
        return f"<tr>{''.join(elements)}</tr>"

    header, *rows = format_cells(table)
    head = format_row(header, "th")
    body = "".join(format_row(row, "td") for row in rows)
    # The classes stop Jupyter from typesetting what lies between two dollar signs.
    return f'<table class="tex2jax_ignore mathjax_ignore"><thead>{head}</thead><tbody>{body}</tbody></table>'


def format_cell(value: object) -> str:
    """Format a value on one line, and a float to two or three significant digits.

    Parameters
    ----------
    value : scalar

    Examples
    --------
    >>> [format_cell(value) for value in (0.5, 0.000617, 64.0, None, 1234.5)]
    ['0.5', '0.00062', '64', '', '1234']
    """
    if pd.isna(value):
        return ""
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:.0f}" if abs(value) >= 1000 else f"{value:.2g}" if abs(value) < 0.1 else f"{value:.3g}"
    return " ".join(str(value).split())


def _escape_markdown(text: str) -> str:
    return MARKDOWN_SPECIAL_PATTERN.sub(r"\\\1", html.escape(text, quote=False))


def _wrap_heading(heading: str) -> str:
    """Split a LaTeX heading over two lines, so that it does not push the table past the margin."""
    words = heading.split(" ")
    first_line = " ".join(words[: len(words) // 2])
    second_line = " ".join(words[len(words) // 2 :])
    return rf"\shortstack[r]{{\strut {first_line}\\{{}}{second_line}}}" if first_line else heading


def format_cells(table: pd.DataFrame) -> list[list[str]]:
    """Return the headings, and then each row, as text."""
    return [list(map(format_cell, row)) for row in (table.columns, *table.astype(object).to_numpy())]


def _get_numeric_mask(table: pd.DataFrame) -> list[bool]:
    return [pd.api.types.is_numeric_dtype(dtype) for dtype in table.dtypes]
