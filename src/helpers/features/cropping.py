"""From an image to the crops of its faces: the half of feature extraction that needs no network."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from helpers.errors import SampleStatus
from helpers.features.spec import THUMBNAIL_SIZE, CropSpec, FeatureBatch
from helpers.io import LazyImage, crop_center, load_reference_pixels
from helpers.vision import (
    FaceDetector,
    RotatedBox,
    augment_image,
    crop_box,
    decode_sample,
    detect_faces,
    get_default_box,
    hash_pixels,
    measure_skin_color,
)

MAX_BYSTANDER_SIZE = 0.75


class ImageCrops(NamedTuple):
    """One image's rows without features, and their uint8 crops. A row whose status is not OK has no crop."""

    rows: FeatureBatch
    crops: Sequence[np.ndarray] = ()


@dataclass(frozen=True)
class FaceCropper:
    """Decode, detect and crop. A worker process can load it without PyTorch.

    Parameters
    ----------
    crop : CropSpec
    detector : FaceDetector
    include_small : bool
        Also search for faces that are much smaller than the largest.
    include_whole_image : bool
        Offer the middle of an image without a detection, since detectors miss some faces that fill the frame.
    """

    crop: CropSpec
    detector: FaceDetector
    include_small: bool = False
    include_whole_image: bool = False

    def crop_samples(self, images: Sequence[LazyImage]) -> list[ImageCrops]:
        """Return a row and a crop for each candidate face of each image, largest first."""
        return list(map(self._crop_sample, images))

    def crop_references(self, images: Sequence[LazyImage], augmentation_count: int) -> list[ImageCrops]:
        """Return one row for each image, with the crops of its face and of its augmentations."""
        return [self._crop_reference(image, augmentation_count) for image in images]

    def _crop_sample(self, image: LazyImage) -> ImageCrops:
        sample = decode_sample(image, self.detector, include_small=self.include_small)
        if sample.status != SampleStatus.OK:
            return ImageCrops(create_rows(sample.status, details=sample.detail))
        if self.crop.uses_face and not sample.boxes and not self.include_whole_image:
            return ImageCrops(create_rows(SampleStatus.NO_FACE, pixel_hashes=sample.pixel_hash))
        detections = sample.boxes if self.crop.uses_face else sample.boxes[:1]
        boxes = detections or [get_default_box(sample.pixels)]
        rows = create_rows(SampleStatus.OK, len(boxes), pixel_hashes=sample.pixel_hash)
        gray_image = cv2.cvtColor(sample.pixels, cv2.COLOR_RGB2GRAY)
        rows.thumbnails[:, 0] = [crop_box(gray_image, box, THUMBNAIL_SIZE).ravel() for box in boxes]
        rows.thumbnails[:, 1] = crop_center(gray_image, THUMBNAIL_SIZE).ravel()
        if detections:
            rows.skin_colors[:] = [measure_skin_color(sample.pixels, box) for box in boxes]
        if detections and self.crop.uses_face:
            rows.boxes[:] = boxes
            rows.boxes[:, :3] *= image.measure_long_edge() / max(sample.pixels.shape[:2])
        return ImageCrops(rows, [crop_image(sample.pixels, box, self.crop) for box in boxes])

    def _crop_reference(self, image: LazyImage, augmentation_count: int) -> ImageCrops:
        pixels = load_reference_pixels(image)
        pixel_hash = hash_pixels(pixels)
        box = get_default_box(pixels)
        if self.crop.uses_face:
            # Augmentations are tuned to the working size.
            boxes = detect_faces(LazyImage.from_pixels(pixels, image.name), self.detector).boxes
            if not boxes or any(other.size > MAX_BYSTANDER_SIZE * boxes[0].size for other in boxes[1:]):
                return ImageCrops(create_rows(SampleStatus.NO_FACE, pixel_hashes=pixel_hash))
            box = boxes[0]
        rng = np.random.default_rng(int(pixel_hash, 16))  # Seeded by content, so the name and index have no effect.
        variants = [(pixels, box), *augment_image(pixels, box, augmentation_count, rng)]
        crops = [crop_image(*variant, self.crop) for variant in variants]
        return ImageCrops(create_rows(SampleStatus.OK, pixel_hashes=pixel_hash), crops)


def crop_image(pixels: np.ndarray, box: RotatedBox, crop: CropSpec) -> np.ndarray:
    """Return the region `crop` of uint8 `pixels` of shape (height, width, 3), for the face in `box`."""
    if not crop.uses_face:
        return crop_center(pixels, crop.image_size)
    box = box.transform(y_offset=crop.y_offset, log_scale=crop.log_scale)
    return crop_box(pixels, box.clip_to_image(pixels) if crop.clip_to_image else box, crop.image_size)


def create_rows(status: SampleStatus, row_count: int = 1, **texts: str) -> FeatureBatch:
    """Return unnamed rows with one status, and one value in each text column of `texts`."""
    columns = {name: np.full(row_count, text, object) for name, text in texts.items()}
    return FeatureBatch.from_names([""] * row_count, status=np.full(row_count, status, np.uint8), **columns)
