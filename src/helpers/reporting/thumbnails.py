"""Encode faces and their scenes for a page, within a byte budget, decoding each image once."""

import functools
import math
from collections.abc import Sequence, Set
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np
import pandas as pd

from helpers.classifiers import BOX_COLUMNS
from helpers.errors import InputError
from helpers.io import FULL_IMAGE_SIZE, PAPER_IMAGE_SIZE, LazyImage, crop_center, encode_image
from helpers.parallel import map_batches
from helpers.reporting.html import encode_data_url
from helpers.vision import RotatedBox, crop_box

BATCH_SIZE = 16
MAX_THUMBNAIL_SIZE = 256
MAX_SCENE_PIXELS = 512 * 320
MIN_PIXELS = 16 * 16
THUMBNAIL_LOG_SCALE = 0.5  # Adds the hair and chin to a face's box.
# A thumbnail wider than this fraction of its image's longer edge shows the scene already.
MAX_SCENE_COVERAGE = 0.6
WEBP_QUALITY = 65
# Of a typical face's data URL at WEBP_QUALITY. It gives the first size to try.
BYTES_PER_PIXEL = 0.25
OUTLINE_CORNERS = ((-0.6, -0.6), (0.6, -0.6), (0.6, 0.6), (-0.6, 0.6))


@dataclass(frozen=True, eq=False)
class FaceView:
    """A sample in its image. `box` is in pixels of the full-size image, and None without a detection."""

    name: str
    image: LazyImage
    box: RotatedBox | None = None


class Scene(NamedTuple):
    """A whole image. The size is that of the coordinates of its faces' outlines."""

    url: str
    width: int
    height: int


class Thumbnail(NamedTuple):
    """An encoded face. `scene` is None, and `outline` empty, if the face fills its image or has no box."""

    url: str
    scene: Scene | None
    outline: list[int]
    pixels: np.ndarray | None


def create_views(label_table: pd.DataFrame, images: Sequence[LazyImage]) -> dict[str, FaceView]:
    """Return the view of each sample of `label_table`, by name."""
    images_by_name = {image.name: image for image in images}
    rows = label_table.drop_duplicates("sample")[["sample", "image", *BOX_COLUMNS]]
    return {
        name: FaceView(name, images_by_name[image_name], None if math.isnan(box[0]) else RotatedBox(*box))
        for name, image_name, *box in rows.itertuples(index=False)
    }


def encode_thumbnails(
    views: Sequence[FaceView], byte_budget: int, retained_views: Set[FaceView]
) -> dict[FaceView, Thumbnail]:
    """Encode every view, at a size that keeps all the data URLs within `byte_budget`.

    Parameters
    ----------
    views : sequence of FaceView
        Without repeats. An unreadable image gives a white thumbnail.
    byte_budget : int
    retained_views : set of FaceView
        Those whose thumbnail also keeps its `pixels`, of shape (128, 128, 3).
    """
    views_by_image: dict[int, list[FaceView]] = {}
    for view in views:
        views_by_image.setdefault(id(view.image), []).append(view)
    encode_batch = functools.partial(_encode_batch, byte_budget // max(1, len(views)))
    jobs = [[(view, view in retained_views) for view in image_views] for image_views in views_by_image.values()]
    thumbnails = [item for batch in map_batches(encode_batch, jobs, BATCH_SIZE, "Thumbnails") for item in batch]
    return dict(zip((view for job in jobs for view, _ in job), thumbnails, strict=True))


def _encode_batch(bytes_per_face: int, jobs: Sequence[Sequence[tuple[FaceView, bool]]]) -> list[Thumbnail]:
    return [thumbnail for job in jobs for thumbnail in _encode_faces(job, bytes_per_face)]


def _encode_faces(job: Sequence[tuple[FaceView, bool]], bytes_per_face: int) -> list[Thumbnail]:
    """Encode the views of one image. They share its scene, which takes half of their budget."""
    views = [view for view, _ in job]
    size = int(np.clip(math.sqrt(bytes_per_face / BYTES_PER_PIXEL), PAPER_IMAGE_SIZE, MAX_THUMBNAIL_SIZE))
    try:
        pixels, scale = _decode_reduced(views, size)
        boxes = [view.box and view.box.scale_coordinates(scale) for view in views]
    except InputError:
        pixels = np.full((PAPER_IMAGE_SIZE, PAPER_IMAGE_SIZE, 3), 255, np.uint8)
        boxes = [None] * len(views)
    height, width = pixels.shape[:2]
    max_face_size = MAX_SCENE_COVERAGE * max(height, width) / math.exp(THUMBNAIL_LOG_SCALE)
    scene = None
    if any(box and (box.size <= max_face_size or views[0].name != views[0].image.name) for box in boxes):
        bytes_per_face //= 2
        scene = Scene(_encode_within(pixels, bytes_per_face * len(views), MAX_SCENE_PIXELS), width, height)
    thumbnails = []
    for (_, is_retained), box in zip(job, boxes, strict=True):
        if box:
            head = box.transform(log_scale=THUMBNAIL_LOG_SCALE).clip_to_image(pixels)
            face = crop_box(pixels, head, int(np.clip(head.size, PAPER_IMAGE_SIZE, size)))
        else:
            face = crop_center(pixels, min(size, height, width))
        corners = [box.transform(x, y)[:2] for x, y in OUTLINE_CORNERS] if box and scene else []
        outline = [round(value) for corner in corners for value in corner]
        url = _encode_within(face, bytes_per_face, size**2)
        thumbnails.append(Thumbnail(url, scene, outline, crop_center(face) if is_retained else None))
    return thumbnails


def _decode_reduced(views: Sequence[FaceView], size: int) -> tuple[np.ndarray, float]:
    """Return the image, reduced until its smallest face has `size` pixels, and its scale against the full size."""
    image = views[0].image
    box_sizes = [view.box.size * math.exp(THUMBNAIL_LOG_SCALE) for view in views if view.box]
    if not box_sizes:
        return image.pixels(size), 1
    if not image.size:
        return image.pixels(FULL_IMAGE_SIZE), 1
    pixels = image.pixels(max(size, math.ceil(size * min(image.size) / min(box_sizes))))
    return pixels, max(pixels.shape[:2]) / max(image.size)


def _encode_within(pixels: np.ndarray, max_bytes: int, max_pixels: int) -> str:
    """Return a WebP data URL, downscaled until it has at most `max_bytes`."""
    height, width = pixels.shape[:2]
    pixel_count = min(height * width, max_pixels, max_bytes / BYTES_PER_PIXEL)
    while True:
        scale = math.sqrt(pixel_count / (height * width))
        shape = (max(1, round(width * scale)), max(1, round(height * scale)))
        resized = cv2.resize(pixels, shape, interpolation=cv2.INTER_AREA)
        url = encode_data_url(encode_image(resized, "WEBP", WEBP_QUALITY))
        if len(url) <= max_bytes or pixel_count <= MIN_PIXELS:
            return url
        pixel_count *= 0.85 * max_bytes / len(url)
