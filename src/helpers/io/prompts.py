"""Read the prompt that a generator stores in an image file's PNG text chunks or EXIF tags."""

import json
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import IO, Any, NamedTuple

from PIL import ExifTags, Image, PngImagePlugin

from helpers.errors import InputError
from helpers.io.comfyui import find_graph_prompt
from helpers.io.images import DECODE_ERRORS

# Keys of JSON objects and columns of tables, in order of precedence.
PROMPT_KEYS = ("positive_prompt", "prompt", "text", "caption")
PNG_TEXT_KEYS = ("parameters", "invokeai_metadata", "prompt")
PNG_TEXT_CHUNK_TYPES = (b"tEXt", b"zTXt", b"iTXt")
PNG_SIGNATURE_SIZE = 8
PNG_CRC_SIZE = 4
PNG_TAIL_SIZE = 512
# The last 16 bytes of data before the final CRC and the IEND chunk.
PNG_LAST_DATA_SLICE = slice(-32, -16)
CONTROL_BYTE_PATTERN = re.compile(rb"[\x00-\x08\x0e-\x1f]")
# The UserComment tag in either byte order, or the prefix of ComfyUI's graph.
EXIF_MARKERS = (b"\x92\x86", b"\x86\x92", b"prompt:")
CHARSET_PREFIX_SIZE = 8
SETTINGS_PATTERN = re.compile(r"(?m)^(?:Negative prompt|Steps):")
RAW_PROMPT_PATTERN = re.compile(r'(?m)^Steps: .*?, Raw prompt: ("(?:\\.|[^\\"])*"|[^,"\n]*)')
JSON_OBJECT_PATTERN = re.compile(r'\s*\{\s*"')


class EmbeddedPrompt(NamedTuple):
    """The prompt in an image file.

    Attributes
    ----------
    text : str
    error : str
        Why the file's metadata gave no prompt. Empty if it gave one, or if there is no metadata.
    is_invokeai : bool
        Whether InvokeAI wrote the file, and therefore a thumbnail of it.
    """

    text: str = ""
    error: str = ""
    is_invokeai: bool = False


def read_prompt(image: Image.Image, file: IO[bytes] | None = None) -> EmbeddedPrompt:
    """Read the positive prompt without decoding pixels.

    Parameters
    ----------
    image : PIL image
    file : binary file, optional
        The file of `image`, to search for PNG text chunks after the pixel data.
    """
    texts = {key: image.info[key] for key in PNG_TEXT_KEYS if key in image.info}
    if not texts and "exif" in image.info:
        texts = _read_exif_texts(image.info["exif"])
    if not texts and file and image.format == "PNG":
        texts = _read_trailing_texts(file)
    is_invokeai = "invokeai_metadata" in texts
    error_message = ""
    for key, text in texts.items():
        try:
            if prompt := normalize_prompt(_parse_text(key, str(text))):
                return EmbeddedPrompt(prompt, is_invokeai=is_invokeai)
        except InputError as error:
            error_message = str(error)
    return EmbeddedPrompt(error=error_message, is_invokeai=is_invokeai)


def parse_parameters(text: str) -> str:
    """Return the prompt in a web UI's `parameters` text, without the negative prompt and the settings."""
    # Fooocus adds a different expansion to each image's prompt, and records the user's text as a setting.
    if match := RAW_PROMPT_PATTERN.search(text):
        return str(parse_json(match[1])) if match[1].startswith('"') else match[1]
    return SETTINGS_PATTERN.split(text, maxsplit=1)[0]


def parse_json(text: str) -> Any:
    """Parse `text`, or raise `InputError`."""
    try:
        return json.loads(text, strict=False)
    except (ValueError, RecursionError) as error:
        raise InputError("the metadata is not valid JSON") from error


def get_record_prompt(record: Any) -> str:
    """Return the first non-blank string under one of `PROMPT_KEYS`, in any case, in a JSON object or a table row."""
    if not isinstance(record, Mapping):
        return ""
    texts = {key.lower(): value for key, value in record.items() if isinstance(value, str) and value.strip()}
    return next((normalize_prompt(texts[key]) for key in PROMPT_KEYS if key in texts), "")


def normalize_prompt(text: str) -> str:
    """Collapse whitespace, and replace unpaired surrogates, which JSON allows and UTF-8 does not."""
    return " ".join(text.replace("\0", " ").split()).encode(errors="replace").decode()


def _parse_text(key: str, text: str) -> str:
    if key == "prompt":
        return find_graph_prompt(parse_json(text))
    if key == "parameters" and (not JSON_OBJECT_PATTERN.match(text) or SETTINGS_PATTERN.search(text)):
        return parse_parameters(text)
    record = parse_json(text)
    if not isinstance(record, dict) or not any(name.lower() in PROMPT_KEYS for name in record):
        raise InputError("the JSON metadata has no known prompt key")
    return get_record_prompt(record)


def _read_exif_texts(content: Any) -> dict[str, str]:
    """Return the generator's EXIF text under the key that it has in a PNG file."""
    if not isinstance(content, bytes) or not any(marker in content for marker in EXIF_MARKERS):
        return {}
    exif = Image.Exif()
    with suppress(*DECODE_ERRORS):
        exif.load(content)
        if str(model := exif.get(ExifTags.Base.Model)).startswith("prompt:"):
            return {"prompt": str(model).removeprefix("prompt:")}
        # Fooocus writes the tag in the first IFD.
        for tags in (exif.get_ifd(ExifTags.IFD.Exif), exif):
            for text in _list_comment_decodings(tags.get(ExifTags.Base.UserComment)):
                # Cameras and editors also write comments, which have no settings.
                if SETTINGS_PATTERN.search(text) or (JSON_OBJECT_PATTERN.match(text) and 'prompt"' in text.lower()):
                    return {"parameters": text}
    return {}


def _list_comment_decodings(comment: Any) -> list[str]:
    """Writers disagree on the byte order of UNICODE, so both are candidates."""
    if isinstance(comment, str):
        comment = comment.encode("latin-1", "replace")  # Pillow decodes ASCII tags as Latin-1.
    if not isinstance(comment, bytes):
        return []
    encodings = ("utf-16-be", "utf-16-le", "utf-8") if comment.startswith(b"UNICODE\0") else ("utf-8",)
    if comment.startswith((b"UNICODE\0", b"ASCII\0", bytes(CHARSET_PREFIX_SIZE))):
        comment = comment[CHARSET_PREFIX_SIZE:]
    # UTF-16 in the other byte order decodes to CJK characters, which match no pattern.
    return [comment.decode(encoding, "replace").strip("\0\ufeff") for encoding in encodings]


def _read_trailing_texts(file: IO[bytes]) -> dict[str, Any]:
    """Read the text chunks after IDAT. Visiting each chunk is slow, so the end of the file must first show text."""
    file.seek(max(0, file.seek(0, os.SEEK_END) - PNG_TAIL_SIZE))
    tail = file.read()
    if CONTROL_BYTE_PATTERN.search(tail[PNG_LAST_DATA_SLICE]) and not any(map(tail.__contains__, PNG_TEXT_CHUNK_TYPES)):
        return {}
    file.seek(PNG_SIGNATURE_SIZE)
    stream = PngImagePlugin.PngStream(file)
    with suppress(*DECODE_ERRORS):
        while (chunk := stream.read())[0] != b"IEND":
            chunk_type, offset, length = chunk
            if chunk_type in PNG_TEXT_CHUNK_TYPES:
                stream.call(chunk_type, offset, length)
            file.seek(offset + length + PNG_CRC_SIZE)
    return {key: stream.im_text[key] for key in PNG_TEXT_KEYS if key in stream.im_text}
