"""Images in arrays, tensors, PIL images, .npy files and iterables of them, in any common layout and value range."""

import dataclasses
import functools
import math
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from pathlib import Path
from typing import Any

import numpy as np
from array_api_compat import is_torch_array
from PIL import Image, ImageOps

from helpers.errors import MAX_PIXELS_PER_IMAGE, InputError, check_limit
from helpers.io.images import DECODE_ERRORS, convert_to_rgb
from helpers.io.prompts import read_prompt
from helpers.io.samples import LazyImage, summarize_prompt_errors
from helpers.io.value_ranges import (
    Array,
    convert_to_numpy,
    convert_to_uint8,
    get_namespace,
    get_numpy_dtype,
    infer_value_range,
    resolve_value_range,
)

IMAGE_KEYS = ("image", "images", "img", "pixel_values")
CHANNEL_COUNTS = (1, 3, 4)
MIN_IMAGE_SIZE = 16
# Bounds the temporary memory of a conversion, on the host or on a GPU.
MAX_CHUNK_VALUE_COUNT = 2**22


class NotImagesError(InputError):
    """The input holds something else, such as latents or labels."""


class CorruptArrayError(InputError):
    """An array file cannot be loaded."""


class ArrayStream:
    """Convert in-memory input to images named `array#0`, `array#1`, … in order of arrival.

    Parameters
    ----------
    value_range : str, optional
        One of `VALUE_RANGES`, for arrays that are not uint8. By default it is inferred from the values.
    """

    def __init__(self, value_range: str | None = None):
        self._ignored_keys: set[str] = set()
        self._value_range = value_range
        self._inferred_ranges: dict[str, str] = {}
        self._image_count = 0
        self._prompt_errors: dict[str, str] = {}

    def iterate_images(self, source: Any, group: str = "") -> Iterator[LazyImage]:
        """Yield the images in `source`. Within an iterable, any other item yields an unreadable image.

        Parameters
        ----------
        source : array, tensor, PIL image, mapping with one of `IMAGE_KEYS`, or iterable of these
        group : str
            An inferred value range carries over to later batches of the same group.
        """
        for image in self._iterate_unnamed(source, group):
            name = f"array#{self._image_count}"
            if image.prompt_error:
                self._prompt_errors[name] = image.prompt_error
            yield dataclasses.replace(image, name=name)
            self._image_count += 1

    def summarize_ignored_input(self) -> str:
        """Return sentences on the keys of mappings that held further images, and on unread prompts; or ""."""
        keys = ", ".join(map(repr, sorted(self._ignored_keys)))
        notes = [f"Skipped the values under {keys}: only one key of a batch is read as images."] if keys else []
        return " ".join(notes + summarize_prompt_errors(self._prompt_errors))

    def _iterate_unnamed(self, source: Any, group: str) -> Iterator[LazyImage]:
        if isinstance(source, str | os.PathLike):
            raise InputError(
                f"A list of samples must hold arrays, tensors or PIL images, not the path {str(source)!r}. "
                "For files, pass their directory."
            )
        if isinstance(source, Image.Image):
            yield _convert_pil_image(source)
        elif hasattr(source, "shape"):
            yield from self._split_array(_normalize_array(source), group)
        elif isinstance(source, Mapping) and (key := next((key for key in IMAGE_KEYS if key in source), None)):
            self._ignored_keys |= {str(name) for name in source if name != key and contains_images(source[name])}
            yield from self._iterate_unnamed(source[key], group)
        elif _is_labeled_batch(source):
            yield from self._iterate_unnamed(source[0], group)
        elif isinstance(source, Iterable | Sized) and not isinstance(source, bytes | Mapping):
            for item in source:  # type: ignore[union-attr]
                try:
                    yield from self._iterate_unnamed(item, group)
                except NotImagesError as error:
                    yield LazyImage.from_error("", str(error))
        else:
            raise NotImagesError(f"a {type(source).__name__} is not an array, a tensor or a PIL image")

    def _split_array(self, array: Array, group: str) -> list[LazyImage]:
        value_range = self._value_range
        batch = _convert_to_nhwc(array)
        if not value_range and get_numpy_dtype(batch) != np.uint8:
            previous_range = self._inferred_ranges.get(group, "")
            value_range = infer_value_range(batch)
            # A bright batch has an ambiguous range, or resembles 0..1, so the group's previous range takes precedence.
            is_narrower = (previous_range, value_range) in (("-1..1", "0..1"), ("imagenet", "-1..1"))
            if not value_range or is_narrower:
                value_range = previous_range
            self._inferred_ranges[group] = value_range
        value_range = _validate_batch(batch, "the array", value_range)
        if isinstance(batch, np.memmap):  # It may exceed memory, so each image is converted on demand.
            return [LazyImage("", functools.partial(_convert_image, image, value_range)) for image in batch]
        # Converting now also copies the values, which matters since an iterator may reuse its buffer.
        chunk_size = max(1, MAX_CHUNK_VALUE_COUNT // math.prod(batch.shape[1:]))
        return [
            LazyImage("", functools.partial(_convert_channels, pixels))
            for start in range(0, len(batch), chunk_size)
            for pixels in convert_to_uint8(batch[start : start + chunk_size], value_range)
        ]


def contains_images(source: Any) -> bool:
    """Return whether `source` may hold in-memory images, as opposed to labels or captions. No iterator is consumed."""
    if hasattr(source, "shape"):
        return len(source.shape) > 2 or (len(source.shape) == 2 and str(source.dtype).endswith("uint8"))
    if isinstance(source, Mapping):
        return not set(source).isdisjoint(IMAGE_KEYS)
    if isinstance(source, list | tuple):
        return any(map(contains_images, source))
    return isinstance(source, Image.Image | Iterable | Sized) and not isinstance(source, str | bytes)


def map_array_file(path: Path) -> np.ndarray:
    """Memory-map a .npy file. It is mapped again for each image, so that pages already read are released."""
    try:
        return np.load(path, mmap_mode="r", allow_pickle=False)
    except (ValueError, EOFError) as error:
        if "Python objects" in str(error):  # NumPy has no exception type for this.
            raise NotImagesError("holds pickled objects, which are never loaded") from error
        raise CorruptArrayError("a damaged or truncated array file") from error


def list_array_images(load_array: Callable[[], np.ndarray], name: str, value_range: str | None) -> list[LazyImage]:
    """Return the images of the array, named `name#0`, `name#1`, …."""
    batch = _convert_to_nhwc(load_array())
    load_image = functools.partial(_load_array_image, load_array, _validate_batch(batch, name, value_range))
    return [LazyImage(f"{name}#{index}", functools.partial(load_image, index)) for index in range(len(batch))]


def _validate_batch(batch: Array, name: str, value_range: str | None) -> str:
    """Check the image size, and return the value range."""
    check_limit(batch.shape[1] * batch.shape[2], MAX_PIXELS_PER_IMAGE, f"Each image of {name}", "pixels")
    return resolve_value_range(batch, name, value_range)


def _convert_to_nhwc(array: Array) -> Array:
    """Return (n, height, width, channels) from one image or a batch, with channels first, last or absent."""
    batch = array[None, ..., None] if array.ndim == 2 else array
    if array.ndim == 3:
        if array.shape[2] in CHANNEL_COUNTS or array.shape[0] == 3 or _has_alpha_plane(array):
            batch = array[None]
        elif array.shape[1] == array.shape[2]:
            batch = array[..., None]
    if batch.ndim == 4 and batch.shape[3] not in CHANNEL_COUNTS:
        batch = get_namespace(batch).permute_dims(batch, (0, 2, 3, 1))
    dtype = get_numpy_dtype(array)
    has_image_shape = batch.ndim == 4 and batch.shape[3] in CHANNEL_COUNTS and min(batch.shape[1:3]) >= MIN_IMAGE_SIZE
    is_latent_matrix = array.ndim == 2 and dtype != np.uint8 and array.shape[0] != array.shape[1]
    if not has_image_shape or is_latent_matrix or dtype.kind not in "uif" or not len(batch):
        shape = "×".join(map(str, array.shape)) or "one number"
        raise NotImagesError(f"an array of {dtype} with shape {shape}, which is neither NHWC nor NCHW images")
    return batch


def _has_alpha_plane(planes: Array) -> bool:
    """Distinguish one RGBA image from four grayscale ones: an alpha channel is nearly binary."""
    if len(planes) != 4 or 0 in planes.shape:
        return False
    alpha = convert_to_numpy(planes[3])
    return bool(np.isin(alpha, (alpha.min(), alpha.max())).mean() > 0.9)


def _load_array_image(load_array: Callable[[], np.ndarray], value_range: str, index: int) -> np.ndarray:
    return _convert_image(_convert_to_nhwc(load_array())[index], value_range)


def _convert_image(values: np.ndarray, value_range: str) -> np.ndarray:
    return _convert_channels(convert_to_uint8(np.asarray(values)[None], value_range)[0])


def _convert_channels(pixels: np.ndarray | None) -> np.ndarray:
    """Return a new RGB array from one result of `convert_to_uint8`, with transparency composited on white."""
    if pixels is None:
        raise InputError("has values that are not finite")
    if pixels.shape[2] == 4:
        alpha = pixels[..., 3:] / 255
        return (pixels[..., :3] * alpha + 255 * (1 - alpha)).round().astype(np.uint8)
    return pixels.copy() if pixels.shape[2] == 3 else pixels.repeat(3, axis=2)


def _normalize_array(array: Any) -> Array:
    """Return a tensor on its own device, or a NumPy array."""
    if is_torch_array(array):
        tensor: Array = array.detach()
        # Few operations support 8-bit floats, and a float64 beyond float32's range counts as not finite.
        return tensor.float() if tensor.is_floating_point() and tensor.itemsize in (1, 8) else tensor
    return array if isinstance(array, np.memmap) else convert_to_numpy(array)


def _convert_pil_image(image: Image.Image) -> LazyImage:
    try:
        converted_image = LazyImage.from_pixels(convert_to_rgb(ImageOps.exif_transpose(image)), "")
        prompt = read_prompt(image)
        return dataclasses.replace(converted_image, prompt=prompt.text, prompt_error=prompt.error)
    except (InputError, *DECODE_ERRORS) as error:
        return LazyImage.from_error("", str(error))


def _is_labeled_batch(source: Any) -> bool:
    """Whether `source` is images followed by labels, captions or other metadata, as a data loader yields."""
    if not (isinstance(source, list | tuple) and len(source) > 1):
        return False
    images, *other_items = source
    is_batch = getattr(images, "ndim", 0) == 4

    def is_metadata(item: Any) -> bool:
        if hasattr(item, "shape"):
            return item.ndim <= 2 and item.shape[:1] in ((), (len(images),) if is_batch else ())
        if isinstance(item, list | tuple):
            return is_batch and all(map(is_metadata, item))
        return isinstance(item, int | float | str) or (isinstance(item, Mapping) and set(item).isdisjoint(IMAGE_KEYS))

    return (hasattr(images, "shape") or isinstance(images, Image.Image)) and all(map(is_metadata, other_items))
