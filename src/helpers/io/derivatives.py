"""Find the files that generators and data sets derive from a sample: JPEG copies, thumbnails and depth maps."""

import dataclasses
import math
import posixpath
import re
from collections.abc import Collection, Container, Iterable, Sequence

import cv2
import numpy as np

from helpers.errors import InputError
from helpers.io.captions import CAPTION_SUFFIXES, get_sample_key
from helpers.io.samples import BATCH_SIZE, LazyImage
from helpers.parallel import map_batches

JPEG_SUFFIXES = (".jpg", ".jpeg")
ORIGINAL_SUFFIXES = (".png", ".webp", ".avif")
THUMBNAIL_PATTERN = re.compile(r"(.*/)?thumbnails/(.+)\.webp")
MAP_FIELDS = ("depth", "depthmap", "disparity", "seg", "segmentation", "parsing", "matte", "canny", "openpose")
# These words can also describe a portrait, so they count only in a WebDataset sample.
AMBIGUOUS_MAP_FIELDS = ("mask", "alpha", "normal", "normals", "edge", "edges", "pose")
MAP_PATTERN = re.compile(rf"(?i)\.({'|'.join(MAP_FIELDS + AMBIGUOUS_MAP_FIELDS)})(?:_map)?(~\d+)?\.[^./]+$")
COMPARISON_SIZE = 32
# In 8-bit levels at COMPARISON_SIZE. Lossy compression and rescaling stay below both.
MAX_MEAN_DIFFERENCE = 3
MAX_PIXEL_DIFFERENCE = 24
ASPECT_RATIO_TOLERANCE = 0.02


def find_auxiliary_maps(names: Iterable[str], image_names: Iterable[str], caption_names: Container[str]) -> list[str]:
    """Return those of `names` that are named like KEY.depth.png, where KEY has an image among `image_names`."""
    matches = [match for name in names if (match := MAP_PATTERN.search(name))]
    image_keys = set(map(get_sample_key, image_names)) if matches else set()
    map_names = []
    for match in matches:
        key = match.string[: match.start()] + (match[2] or "")
        has_caption = any(key + suffix in caption_names for suffix in CAPTION_SUFFIXES)
        if key in image_keys and (has_caption or match[1].lower() in MAP_FIELDS):
            map_names.append(match.string)
    return map_names


def remove_copies(
    images: Sequence[LazyImage], invokeai_names: Collection[str]
) -> tuple[list[LazyImage], dict[str, str]]:
    """Remove JPEG copies and thumbnails. An original without a prompt takes its copy's.

    Parameters
    ----------
    images : sequence of LazyImage
    invokeai_names : collection of str
        The images that have InvokeAI's metadata. Their thumbnails are identified without decoding pixels.

    Returns
    -------
    The other images, and the reason for each removed name.
    """
    images_by_name = {image.name: image for image in images}
    pairs = [
        (images_by_name[name], image)
        for image in images
        for name in _list_original_names(image.name)
        if name in images_by_name and _have_compatible_headers(images_by_name[name], image)
    ]

    def filter_copies(batch: Sequence[tuple[LazyImage, LazyImage]]) -> list[tuple[LazyImage, LazyImage]]:
        return [
            (original, copy)
            for original, copy in batch
            if (original.name in invokeai_names and not _is_jpeg(copy.name)) or _have_similar_pixels(original, copy)
        ]

    reasons = {}
    prompts = {}
    for batch in map_batches(filter_copies, pairs, BATCH_SIZE) if pairs else ():
        for original, copy in batch:
            reasons[copy.name] = f"a {'JPEG copy' if _is_jpeg(copy.name) else 'thumbnail'} of another sample"
            if copy.prompt and not original.prompt:
                prompts[original.name] = copy.prompt
    remaining_images = [
        dataclasses.replace(image, prompt=prompts[image.name], prompt_error="") if image.name in prompts else image
        for image in images
        if image.name not in reasons
    ]
    return remaining_images, reasons


def _is_jpeg(name: str) -> bool:
    return name.lower().endswith(JPEG_SUFFIXES)


def _list_original_names(name: str) -> list[str]:
    if _is_jpeg(name):
        stem = posixpath.splitext(name)[0]
        return [stem + suffix for suffix in ORIGINAL_SUFFIXES]
    match = THUMBNAIL_PATTERN.fullmatch(name) if name.endswith(".webp") else None
    return [f"{match[1] or ''}{match[2]}.png"] if match else []


def _have_compatible_headers(original: LazyImage, copy: LazyImage) -> bool:
    if not (original.size and copy.size) or (original.prompt and copy.prompt and original.prompt != copy.prompt):
        return False
    width, height = original.size
    copy_width, copy_height = copy.size
    return copy_width <= width and math.isclose(
        width * copy_height, height * copy_width, rel_tol=ASPECT_RATIO_TOLERANCE
    )


def _have_similar_pixels(original: LazyImage, copy: LazyImage) -> bool:
    try:
        original_pixels, copy_pixels = (
            cv2.resize(image.pixels(), (COMPARISON_SIZE, COMPARISON_SIZE), interpolation=cv2.INTER_AREA)
            for image in (original, copy)
        )
    except InputError:  # The readable file must remain a sample.
        return False
    differences = np.abs(original_pixels.astype(int) - copy_pixels)
    return bool(differences.mean() <= MAX_MEAN_DIFFERENCE and differences.max() <= MAX_PIXEL_DIFFERENCE)
