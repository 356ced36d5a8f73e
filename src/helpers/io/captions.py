"""Read prompts from the files beside images: Hugging Face metadata tables and WebDataset captions."""

import dataclasses
import posixpath
import re
import unicodedata
from collections.abc import Mapping, Sequence
from pathlib import PurePosixPath

from helpers.errors import InputError
from helpers.io.archives import READ_ERRORS, MemberReader
from helpers.io.files import escape_filename
from helpers.io.images import get_image_suffixes
from helpers.io.prompts import get_record_prompt, normalize_prompt, parse_json, parse_parameters
from helpers.io.samples import LazyImage
from helpers.io.tables import decode_text, parse_table

METADATA_FILENAMES = ("metadata.csv", "metadata.jsonl", "metadata.parquet")
CAPTION_SUFFIXES = (".txt", ".json")
# The suffix of an image's name, with WebDataset's optional field name and a repeat counter.
IMAGE_SUFFIX_PATTERN = re.compile(r"(?i)(?:\.(?:rgb|color|image|img)(~\d+)?)?\.[^./]+$")


def get_sample_key(name: str) -> str:
    """Return the part of an image's name that its WebDataset files share.

    >>> get_sample_key("a/0.rgb.jpg"), get_sample_key("seed0.5.png")
    ('a/0', 'seed0.5')
    """
    return IMAGE_SUFFIX_PATTERN.sub(r"\1", name)


def is_metadata_table(name: str) -> bool:
    """Return whether the file `name` is named like a Hugging Face metadata table."""
    return posixpath.basename(name).lower() in METADATA_FILENAMES


def attach_captions(images: Sequence[LazyImage], readers: Mapping[str, MemberReader]) -> list[LazyImage]:
    """Give each image without a prompt the one in a metadata table, or else in its KEY.txt or KEY.json.

    Parameters
    ----------
    images : sequence of LazyImage
    readers : mapping of str to callable
        Reads each table and caption file, by a name relative to the same root as the images' names.
    """
    if not readers:
        return list(images)
    table_prompts, errors_by_prefix = _read_metadata_tables(readers)

    def attach_caption(image: LazyImage) -> LazyImage:
        filename = re.sub(r"#\d+$", "", image.name)
        prompts = table_prompts.get(_normalize_path(filename), set())
        try:
            if len(prompts) > 1:
                raise InputError("the metadata rows for the image have different prompts")
            prompt = next(iter(prompts), "") or _read_caption(filename, readers)
        except InputError as error:
            return dataclasses.replace(image, prompt_error=str(error))
        if prompt:
            return dataclasses.replace(image, prompt=prompt, prompt_error="")
        table_errors = (message for prefix, message in errors_by_prefix.items() if filename.startswith(prefix))
        return dataclasses.replace(image, prompt_error=image.prompt_error or next(table_errors, ""))

    return [image if image.prompt else attach_caption(image) for image in images]


def _read_metadata_tables(readers: Mapping[str, MemberReader]) -> tuple[dict[str, set[str]], dict[str, str]]:
    """Return the prompts listed for each path, and the error of each unreadable table by its directory prefix."""
    prompts: dict[str, set[str]] = {}
    errors_by_prefix = {}
    for name in filter(is_metadata_table, readers):
        prefix = name.removesuffix(posixpath.basename(name))
        try:
            table = parse_table(_read_content(readers[name], name), PurePosixPath(name), ["file_name"])
        except InputError as error:
            errors_by_prefix[prefix] = str(error).removesuffix(".")
            continue
        for row in table.to_dict("records"):
            if prompt := get_record_prompt(row):
                path = prefix + escape_filename(row["file_name"].replace("\\", "/"))
                prompts.setdefault(_normalize_path(path), set()).add(prompt)
    return prompts, errors_by_prefix


def _read_caption(filename: str, readers: Mapping[str, MemberReader]) -> str:
    if not filename.lower().endswith(get_image_suffixes()):  # A text beside a batch does not describe each image.
        return ""
    key = get_sample_key(filename)
    for suffix in CAPTION_SUFFIXES:
        if read_file := readers.get(key + suffix):
            label = f"the {suffix} file"  # One label for all files, so that their errors share a note.
            text = decode_text(_read_content(read_file, label), label)
            prompt = get_record_prompt(parse_json(text)) if suffix == ".json" else parse_parameters(text)
            if any(map(str.isalpha, prompt)):  # A file of numbers holds boxes or landmarks.
                return normalize_prompt(prompt)
    return ""


def _read_content(read_file: MemberReader, label: str) -> bytes:
    try:
        return read_file()
    except READ_ERRORS as error:
        raise InputError(f"{label} cannot be read ({getattr(error, 'strerror', None) or error})") from error


def _normalize_path(path: str) -> str:
    return unicodedata.normalize("NFC", posixpath.normpath(path))
