"""Read users' CSV, xlsx, JSON Lines and parquet tables, match the paths in them to samples, and write CSV."""

import csv
import io
import itertools
import json
import re
import unicodedata
import zipfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path, PurePath
from typing import Any

import pandas as pd

from helpers.config import normalize_column_name
from helpers.errors import MAX_TABLE_BYTES, InputError, check_limit
from helpers.io.parquet import PARQUET_SUFFIX, read_scalar_columns

TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx")
MAX_HEADER_ROW = 20
FORMULA_PATTERN = re.compile(r"\s*[=+\-@]|[\t\r]")


def read_table(path: Path, required_columns: Sequence[str], *alternative_columns: Sequence[str]) -> pd.DataFrame:
    """Read a CSV, xlsx, JSON Lines or parquet table as text. Nested and binary values are omitted.

    Parameters
    ----------
    path : Path
    required_columns, *alternative_columns : sequence of str
        The header is the first row that has all the names of one of these, after `normalize_column_name`.

    Returns
    -------
    DataFrame
        Stripped strings, indexed by the row numbers that a spreadsheet shows; for JSON Lines and parquet, from 1.
    """
    if not path.is_file():
        raise InputError(f"{path} does not exist.")
    check_limit(path.stat().st_size, MAX_TABLE_BYTES, str(path), "bytes")
    if path.suffix.lower() == ".xlsx":
        return _find_table(path, _iterate_worksheets(path), (required_columns, *alternative_columns))
    return parse_table(path.read_bytes(), path, required_columns, *alternative_columns)


def parse_table(content: bytes, path: PurePath, *column_sets: Sequence[str]) -> pd.DataFrame:
    """Parse the `content` of a CSV, JSON Lines or parquet file as `read_table` does. `path` gives the format."""
    check_limit(len(content), MAX_TABLE_BYTES, str(path), "bytes")
    if path.suffix.lower() == PARQUET_SUFFIX:
        columns = read_scalar_columns(content, str(path))
        records = [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]
        return _convert_records(path, records, column_sets)
    text = decode_text(content, str(path))
    if path.suffix.lower() == ".jsonl":
        return _convert_records(path, _parse_json_lines(text, path), column_sets)
    try:
        return _find_table(path, _iterate_csv_readers(text), column_sets)
    except csv.Error as error:
        raise InputError(f"{path} is not a readable CSV file: {error}") from error


def read_worksheets(path: Path, required_columns: Sequence[str], optional_columns: Sequence[str] = ()) -> pd.DataFrame:
    """Read some columns of an xlsx workbook as text, from every worksheet that has them.

    Parameters
    ----------
    path : Path
    required_columns : sequence of str
        A worksheet's header is the first row that has all these names, after `normalize_column_name`.
    optional_columns : sequence of str
        Their cells are empty for a worksheet that lacks them.

    Returns
    -------
    DataFrame
        Stripped strings: the rows below each header, in worksheet order.
    """
    columns = [*required_columns, *optional_columns]
    records = []
    for rows in map(iter, _iterate_worksheets(path)):
        headers = (list(map(normalize_column_name, cells)) for cells in itertools.islice(rows, MAX_HEADER_ROW))
        if header := next((names for names in headers if set(required_columns) <= set(names)), None):
            records += [
                [cells[header.index(name)].strip() if name in header else "" for name in columns] for cells in rows
            ]
    if not records:
        raise InputError(f"{path} has no worksheet with rows under the columns {', '.join(required_columns)}.")
    return pd.DataFrame(records, columns=columns, dtype=object)


def read_text(path: Path) -> str:
    """Read a file in UTF-8, UTF-16 or Windows-1252. Raise `InputError` if it is none of these."""
    return decode_text(path.read_bytes(), str(path))


def decode_text(content: bytes, label: str) -> str:
    """Decode `content` as `read_text` does. Errors name the file as `label`."""
    if b"\0" not in content:  # Detection is slow, and UTF-16 without a byte order mark can be valid UTF-8.
        with suppress(UnicodeDecodeError):
            return content.decode("utf-8-sig")
    from charset_normalizer import from_bytes

    text = from_bytes(content, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1.0).best()
    if text is None:
        raise InputError(f"{label} is not a text file. Save it as UTF-8.")
    return str(text)


def format_csv(table: pd.DataFrame) -> str:
    """Format `table` as CSV. Text that a spreadsheet would evaluate as a formula gets a leading apostrophe.

    >>> print(format_csv(pd.DataFrame({"name": ["=1+1", "a"], "score": [-1.5, 2]})), end="")
    name,score
    '=1+1,-1.5
    a,2
    """
    text_columns = {
        name: column.map(_escape_formula) for name, column in table.items() if not pd.api.types.is_numeric_dtype(column)
    }
    escaped_table = table.assign(**text_columns).rename(columns=_escape_formula)
    return escaped_table.to_csv(index=False, float_format="%.6g", lineterminator="\n")


class SampleMatcher:
    r"""Match the paths in one file to sample names by suffix, since a tool may have used another base directory.

    Parameters
    ----------
    sample_names : sequence of str
        All names, including those outside a drawn subset, so that their rows match no other sample.
    rename : callable
        Maps a sample name to the form that the file uses.

    Examples
    --------
    >>> SampleMatcher(["a/1.png", "b/1.png"]).find_sample(r"C:\out\b\1.PNG", "row 2")
    'b/1.png'
    """

    def __init__(self, sample_names: Sequence[str], rename: Callable[[str], str] = str):
        self._candidates_by_filename: dict[str, list[tuple[str, list[str]]]] = defaultdict(list)
        self._matched_paths: dict[str, str] = {}
        for name in sample_names:
            parts = _split_path(rename(name))
            self._candidates_by_filename[parts[-1]].append((name, parts))

    def find_sample(self, text: str, location: str) -> str | None:
        """Return the sample that the path `text` names, or None. Ambiguity raises an `InputError` with `location`."""
        name = self._find_longest_match(text, location)
        if not name:
            return name
        previous_text = self._matched_paths.setdefault(name, text)
        if _split_path(previous_text) != _split_path(text):
            raise InputError(
                f"{location}: both {previous_text!r} and {text!r} could be the sample {name}. "
                "Remove the other directory's rows."
            )
        return name

    def _find_longest_match(self, text: str, location: str) -> str | None:
        text_parts = _split_path(text)
        matches = [
            (name, len(parts))
            for name, parts in self._candidates_by_filename[text_parts[-1]]
            if text_parts[-len(parts) :] == parts[-len(text_parts) :]
        ]
        # Prefer the longest name that `text` contains in full.
        max_depth = max((depth for _, depth in matches if depth <= len(text_parts)), default=0)
        names = [name for name, depth in matches if not max_depth or depth == max_depth]
        if text in names:
            return text
        if len(names) > 1:
            raise InputError(f"{location}: {text!r} could be {names[0]} or {names[1]}. Add its directory to the path.")
        return names[0] if names else None


def _split_path(text: str) -> list[str]:
    # `format_csv` may have added a leading apostrophe.
    return unicodedata.normalize("NFC", text).removeprefix("'").replace("\\", "/").lower().split("/")


def _escape_formula(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and FORMULA_PATTERN.match(cell) else cell


def _find_table(
    path: PurePath, candidates: Iterable[Iterable[list[str]]], column_sets: Sequence[Sequence[str]]
) -> pd.DataFrame:
    for rows in candidates:
        numbered_rows = enumerate(rows, start=1)
        for _, cells in itertools.islice(numbered_rows, MAX_HEADER_ROW):
            header = list(map(normalize_column_name, cells))
            if any(set(columns) <= set(header) for columns in column_sets):
                return _build_table(path, header, numbered_rows)
    raise InputError(f"{path} has no header row with the columns {_format_column_sets(column_sets)}.")


def _format_column_sets(column_sets: Sequence[Sequence[str]]) -> str:
    return " or ".join(", ".join(columns) for columns in column_sets)


def _parse_json_lines(text: str, path: PurePath) -> list[dict[str, Any]]:
    """Return the scalar values of each line. Numbers keep their text, and a blank line gives an empty record."""
    decoder = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=lambda _: None)
    records = []
    for line_number, line in enumerate(text.split("\n"), start=1):  # `splitlines` also splits at U+2028.
        try:
            record = decoder.decode(line.strip() or "{}")
        except ValueError, RecursionError:
            record = None
        if not isinstance(record, dict):
            raise InputError(f"{path}, line {line_number}: not a JSON object.")
        records.append({key: value for key, value in record.items() if not isinstance(value, list | dict)})
    return records


def _convert_records(
    path: PurePath, records: list[dict[str, Any]], column_sets: Sequence[Sequence[str]]
) -> pd.DataFrame:
    keys = list(dict.fromkeys(itertools.chain.from_iterable(records)))
    header = list(map(normalize_column_name, keys))
    if not any(set(columns) <= set(header) for columns in column_sets):
        raise InputError(f"{path} has no rows with the columns {_format_column_sets(column_sets)}.")
    rows = ([_format_scalar(record.get(key)) for key in keys] for record in records)
    return _build_table(path, header, enumerate(rows, start=1))


def _format_scalar(value: Any) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    # JSON allows unpaired surrogates, which cannot be written as UTF-8.
    return "" if value is None else str(value).encode(errors="replace").decode()


def _iterate_csv_readers(text: str) -> Iterator[Iterable[list[str]]]:
    for delimiter in ",;\t|":
        yield csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)


def _iterate_worksheets(path: Path) -> Iterator[Iterable[list[str]]]:
    import openpyxl

    try:
        with zipfile.ZipFile(path) as archive:
            unpacked_size = sum(member.file_size for member in archive.infolist())
        check_limit(unpacked_size, MAX_TABLE_BYTES, f"Unpacked, {path}", "bytes")
        workbook = openpyxl.load_workbook(path, data_only=True)
    except (zipfile.BadZipFile, KeyError) as error:
        raise InputError(f"{path} is not a readable xlsx workbook.") from error
    for worksheet in workbook.worksheets:
        yield (list(map(_get_cell_text, row)) for row in worksheet.iter_rows())


def _get_cell_text(cell: Any) -> str:
    text = "" if cell.value is None else str(cell.value)
    # An id displayed as 007 is stored as 7 with the number format 000.
    return text.zfill(len(cell.number_format)) if text.isdigit() and set(cell.number_format) == {"0"} else text


def _build_table(path: PurePath, header: list[str], numbered_rows: Iterator[tuple[int, list[str]]]) -> pd.DataFrame:
    columns = [name for name in header if name]
    if duplicates := sorted({name for name in columns if columns.count(name) > 1}):
        raise InputError(f"{path} has more than one column named {duplicates[0]!r}.")
    rows = {}
    for row_number, raw_cells in numbered_rows:
        cells = [cell.strip() for cell in raw_cells] + [""] * (len(header) - len(raw_cells))
        if any(cells[len(header) :]):
            raise InputError(f"{path}, row {row_number}: more cells than the header has columns. Is a quote missing?")
        if any(cells) and list(map(normalize_column_name, raw_cells)) != header:
            rows[row_number] = [cell for cell, name in zip(cells, header, strict=False) if name]
    if not rows:
        raise InputError(f"{path} has a header and no rows.")
    return pd.DataFrame(list(rows.values()), index=list(rows), columns=columns, dtype=object)
