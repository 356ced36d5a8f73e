"""Decode images to 8-bit RGB, encode them, and resize them with their aspect ratio preserved."""

import functools
import io
import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

import cv2
import numpy as np
from PIL import Image, ImageOps

from helpers.errors import MAX_PIXELS_PER_IMAGE, InputError, check_limit

PAPER_IMAGE_SIZE = 128
WORKING_IMAGE_SIZE = 256
FULL_IMAGE_SIZE = 2**31
MAX_UPSCALE_FACTOR = 4
# Formats that run another program, or that Pillow identifies but cannot decode.
UNSAFE_FORMATS = {"EPS", "WMF", "BUFR", "GRIB", "HDF5", "MPEG", "IPTC"}
# In other formats, further frames are previews or layers of one image.
MULTI_FRAME_FORMATS = {"TIFF", "WEBP", "GIF", "PNG", "AVIF"}
DECODE_ERRORS = (OSError, ValueError, SyntaxError, EOFError, TypeError, IndexError, RuntimeError, struct.error)

# MAX_PIXELS_PER_IMAGE is lower than Pillow's limit, and gives a clearer message.
warnings.simplefilter("ignore", Image.DecompressionBombWarning)


@functools.cache
def get_image_formats() -> tuple[str, ...]:
    Image.init()
    formats = [name for name in Image.ID if name not in UNSAFE_FORMATS]
    # A format without a magic number must parse a file to reject it, so it is tried last.
    return tuple(sorted(formats, key=lambda name: Image.OPEN[name][1] is None))


@functools.cache
def get_image_suffixes() -> tuple[str, ...]:
    """Return the lower-case suffixes, such as ".png", of the formats that `decode_image` accepts."""
    formats = (*get_image_formats(), "MPO")
    return tuple(suffix for suffix, name in Image.registered_extensions().items() if name in formats)


def open_image(file: IO[bytes]) -> Image.Image:
    """Read the header only. Raise `InputError` for an unknown format or too many pixels."""
    try:
        image = Image.open(file, formats=get_image_formats())
    except Image.DecompressionBombError as error:
        raise InputError(f"the image exceeds the limit of {MAX_PIXELS_PER_IMAGE:,} pixels") from error
    except DECODE_ERRORS as error:
        raise InputError("not an image in a format that Pillow reads") from error
    check_limit(image.width * image.height, MAX_PIXELS_PER_IMAGE, "the image", "pixels")
    return image


def count_frames(image: Image.Image) -> int:
    return getattr(image, "n_frames", 1) if image.format in MULTI_FRAME_FORMATS else 1


def decode_image(content: bytes, draft_size: int | None = None, frame_index: int = 0) -> np.ndarray:
    """Decode an image file and apply its EXIF orientation. Raise `InputError` if it is unreadable.

    Parameters
    ----------
    content : bytes
    draft_size : int, optional
        Decode a JPEG at the smallest scale at which both edges have at least this length.
    frame_index : int

    Returns
    -------
    uint8 ndarray of shape (height, width, 3)
    """
    image = open_image(io.BytesIO(content))
    with _convert_decode_errors():
        _seek_frame(image, frame_index)
        if draft_size:
            image.draft(None, (draft_size, draft_size))
        ImageOps.exif_transpose(image, in_place=True)
        return convert_to_rgb(image)


def decode_frame(image: Image.Image, index: int) -> np.ndarray:
    """Decode frame `index` as `decode_image` does, and leave `image` usable for later frames."""
    with _convert_decode_errors():
        _seek_frame(image, index)
        frame = image.copy()
        ImageOps.exif_transpose(frame, in_place=True)
        return convert_to_rgb(frame)


def _seek_frame(image: Image.Image, index: int) -> None:
    if index:
        image.seek(index)
        check_limit(image.width * image.height, MAX_PIXELS_PER_IMAGE, "the image", "pixels")


@contextmanager
def _convert_decode_errors() -> Iterator[None]:
    try:
        yield
    except DECODE_ERRORS as error:
        raise InputError(f"damaged image ({error})") from error


def convert_to_rgb(image: Image.Image) -> np.ndarray:
    """Return uint8 RGB pixels, with transparency composited on white."""
    if image.mode.startswith(("I", "F")):  # Pillow's conversion clips high bit depths at 255.
        values = np.asarray(image)
        if not values.min() >= 0:
            raise InputError("has pixels that are negative or not numbers; save the image with 8 or 16 bits")
        is_16_bit = image.mode.startswith("I;16") or values.max() > 255
        white_level = 65535 if is_16_bit else 255 if values.max() > 1 else 1
        image = Image.fromarray((values * (255 / white_level)).round().clip(0, 255).astype(np.uint8))
    if image.mode in ("La", "RGBa"):  # Premultiplied alpha converts only to straight alpha.
        image = image.convert(image.mode.upper())
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))


def encode_image(pixels: np.ndarray, image_format: str = "PNG", quality: int = 92) -> bytes:
    """Encode uint8 `pixels` of shape (height, width, 3) in a Pillow format. `quality` applies to lossy formats."""
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, image_format, quality=quality, compress_level=1)
    return buffer.getvalue()


def limit_image_size(pixels: np.ndarray, max_size: int) -> np.ndarray:
    """Downscale `pixels` of shape (height, width, ...) so that the shorter edge is at most `max_size`."""
    return pixels if min(pixels.shape[:2]) <= max_size else resize_image(pixels, max_size)


def resize_image(pixels: np.ndarray, size: int) -> np.ndarray:
    """Scale the shorter edge of `pixels` of shape (height, width, ...) to `size`, enlarging at most fourfold."""
    height, width = pixels.shape[:2]
    scale = min(MAX_UPSCALE_FACTOR, size / min(height, width))
    interpolation = cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR
    return cv2.resize(pixels, (round(width * scale), round(height * scale)), interpolation=interpolation)


def crop_center(pixels: np.ndarray, size: int = PAPER_IMAGE_SIZE) -> np.ndarray:
    """Return the central square of `pixels` of shape (height, width, ...), resized to (size, size, ...)."""
    height, width = pixels.shape[:2]
    edge = min(height, width)
    top = (height - edge) // 2
    left = (width - edge) // 2
    return cv2.resize(pixels[top : top + edge, left : left + edge], (size, size), interpolation=cv2.INTER_AREA)


def tile_images(images: np.ndarray, column_count: int) -> np.ndarray:
    """Arrange `images` of shape (n, height, width, 3) in one image of `column_count` columns, padded with white."""
    image_count, height, width, _ = images.shape
    padded = np.pad(images, ((0, -image_count % column_count), (0, 0), (0, 0), (0, 0)), constant_values=255)
    return padded.reshape(-1, column_count, height, width, 3).swapaxes(1, 2).reshape(-1, column_count * width, 3)
