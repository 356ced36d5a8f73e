"""The description of a feature type, and a batch of extracted features."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np

from helpers.errors import InputError, SampleStatus
from helpers.io import Arrays

THUMBNAIL_SIZE = 24
SKIN_COLOR_SIZE = 4


@dataclass(frozen=True)
class CropSpec:
    """The square region of an image from which features are extracted.

    Attributes
    ----------
    image_size : int
        Edge length of the crop in pixels.
    uses_face : bool
        Crop around the detected face. Otherwise the crop is the central square of the image.
    log_scale, y_offset : float
        Log enlargement of the face box, and its downward shift as a fraction of its size.
    clip_to_image : bool
        Move and shrink the box so that it lies inside the image.
    """

    image_size: int
    uses_face: bool = False
    log_scale: float = 0.0
    y_offset: float = 0.03
    clip_to_image: bool = False


def raise_missing_text_encoder(class_prompts: Sequence[Sequence[str]]) -> np.ndarray:
    """Raise `InputError`: the default text encoder, for features that share no space with text."""
    raise InputError("Prompts need a signature with a text encoder; use signature='deep'.")


class CropChecks(NamedTuple):
    """Boolean arrays of shape (n,): whether each crop shows a person's face, and nothing but that; a mask; a child."""

    is_face: np.ndarray
    is_close_up: np.ndarray
    is_occluded: np.ndarray
    is_child: np.ndarray


def trust_detections(features: np.ndarray) -> CropChecks:
    """Accept every detected face and no other crop: the default for features that cannot tell."""
    return CropChecks(np.ones(len(features), bool), *np.zeros((3, len(features)), bool))


@dataclass(frozen=True)
class FeatureSpec:
    """One feature type, which the `signature` setting selects by name.

    Attributes
    ----------
    name : str
    extract_features : callable
        Maps uint8 crops of shape (n, image_size, image_size, 3) to features of shape (n, ...).
    compute_distances : callable
        Maps features (n, ...) and (m, ...) to their EMD matrix of shape (n, m).
    crop : CropSpec
    text_encoder : callable
        Maps the prompts of each class to directions of shape (n_classes, n_channels); see `compute_text_probabilities`.
    check_crops : callable
        Maps features to `CropChecks`.
    correct_occlusion : callable
        Maps the features of masked faces to an estimate of those without the mask.
    metadata : mapping of str to str
        Whatever else determines the features, for manifests and cache keys. Empty for classical features.
    outlier_threshold, shift_threshold : float
        The largest novelty of a labelled face, and the largest median novelty of a batch that gets a prevalence.
    bandwidth_factor : float
        The kernel bandwidth divided by the median distance between reference images.
    lambdas : tuple of float
        Decreasing penalties from which the kernel classifier selects. Empty if the distance gives no valid kernel.
    batch_size : int
        The crops that `extract_features` takes at once on a whole device. 0 if it uses one core, and runs in workers.
    """

    name: str
    extract_features: Callable[[np.ndarray], np.ndarray]
    compute_distances: Callable[[np.ndarray, np.ndarray], np.ndarray]
    crop: CropSpec
    text_encoder: Callable[[Sequence[Sequence[str]]], np.ndarray] = raise_missing_text_encoder
    check_crops: Callable[[np.ndarray], CropChecks] = trust_detections
    correct_occlusion: Callable[[np.ndarray], np.ndarray] = np.asarray
    metadata: Mapping[str, str] = field(default_factory=dict)
    outlier_threshold: float = np.inf
    shift_threshold: float = np.inf
    bandwidth_factor: float = 1.0
    lambdas: tuple[float, ...] = (1e-3, 1e-4, 1e-5)
    batch_size: int = 0


@dataclass(frozen=True)
class FeatureBatch:
    """One row for each face or failed image. It holds no image.

    Attributes
    ----------
    names, image_names : object ndarray of shape (n,)
        They are equal unless the image has several faces, which get the suffixes #face0, #face1, … from left to right.
    features : ndarray of shape (n, ...)
        Zero where `status` is not OK, and of shape (n, 0) if no row is.
    status : uint8 ndarray of shape (n,)
        `SampleStatus` values.
    details : object ndarray of shape (n,)
        The decoder's message for UNREADABLE, and the tile size for UNCUT_GRID. Empty otherwise.
    boxes : ndarray of shape (n, 4)
        The fields of each face's `RotatedBox`, in pixels of the full-size image; NaN without a detection.
    content_hashes, pixel_hashes : object ndarray of shape (n,)
        Hashes of the stored and of the decoded image. The second is empty if decoding failed.
    thumbnails : uint8 ndarray of shape (n, 2, THUMBNAIL_SIZE ** 2)
        The face and the whole image in grayscale, for duplicate detection.
    skin_colors : ndarray of shape (n, 4)
        The result of `measure_skin_color`; NaN without a detection, or if a mask covers the skin.
    is_occluded, is_child : bool ndarray of shape (n,)
        See `CropChecks`.
    """

    names: np.ndarray
    image_names: np.ndarray
    features: np.ndarray
    status: np.ndarray
    details: np.ndarray
    boxes: np.ndarray
    content_hashes: np.ndarray
    pixel_hashes: np.ndarray
    thumbnails: np.ndarray
    skin_colors: np.ndarray
    is_occluded: np.ndarray
    is_child: np.ndarray

    @classmethod
    def from_names(cls, names: Sequence[str], **columns: np.ndarray) -> Self:
        """Create a batch of rows with status OK, in which every field that is not in `columns` is empty."""
        row_count = len(names)
        defaults: Arrays = {
            "image_names": np.array(names, object),
            "is_occluded": np.zeros(row_count, bool),
            "is_child": np.zeros(row_count, bool),
            "features": np.zeros((row_count, 0), np.uint8),
            "status": np.full(row_count, SampleStatus.OK, np.uint8),
            "boxes": np.full((row_count, 4), np.nan),
            "thumbnails": np.zeros((row_count, 2, THUMBNAIL_SIZE**2), np.uint8),
            "skin_colors": np.full((row_count, SKIN_COLOR_SIZE), np.nan),
        }
        defaults |= {name: np.full(row_count, "", object) for name in ("details", "content_hashes", "pixel_hashes")}
        return cls(np.array(names, object), **(defaults | columns))

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, rows: np.ndarray | slice) -> FeatureBatch:
        return FeatureBatch(**{name: column[rows] for name, column in vars(self).items()})

    @property
    def valid_mask(self) -> np.ndarray:
        """Which rows have features."""
        return self.status == SampleStatus.OK


def concatenate_batches(batches: Sequence[FeatureBatch]) -> FeatureBatch:
    """Join batches of one feature type.

    Parameters
    ----------
    batches : non-empty sequence of FeatureBatch

    Returns
    -------
    FeatureBatch
    """
    columns = {name: [vars(batch)[name] for batch in batches] for name in vars(batches[0])}
    template = max(columns["features"], key=np.size)
    columns["features"] = [
        features if features.size else np.zeros((len(features), *template.shape[1:]), template.dtype)
        for features in columns["features"]
    ]
    return FeatureBatch(**{name: np.concatenate(parts) for name, parts in columns.items()})
