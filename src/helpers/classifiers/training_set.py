"""Reference images with their features and classes: what a classifier is fitted to."""

import dataclasses
import json
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import pandas as pd

from helpers.datasets import Reference
from helpers.errors import MAX_MATRIX_ENTRIES, SampleStatus, check_limit
from helpers.features import FeatureBatch, FeatureExtractor, FeatureSpec
from helpers.io import Arrays, load_arrays
from helpers.vision import AUGMENTATIONS

# A kernel fit is cubic in the row count, and a large reference needs fewer augmentations of each image.
TARGET_ROW_COUNT = 2600


@dataclass(frozen=True)
class TrainingSet:
    """The reference images that have features.

    Attributes
    ----------
    reference : Reference
    classes : dict of str to list of str
        The classes to predict for each attribute.
    spec : FeatureSpec
    features : ndarray of shape (n_images, variants_per_image, ...)
        The first variant is the image itself, and the others are augmentations.
    pixel_hashes : ndarray of shape (n_images,)
    mask : bool ndarray of shape (n_images,)
        The images that a classifier may fit to.
    bundled_arrays : dict of str to ndarray
        The bundled file that the features came from, if any. It also holds fitted parameters.
    cache : dict
        Results that depend on no label. The copies that `restrict_images` returns share it.
    """

    reference: Reference
    classes: dict[str, list[str]]
    spec: FeatureSpec
    features: np.ndarray
    pixel_hashes: np.ndarray
    mask: np.ndarray
    bundled_arrays: Arrays = field(default_factory=dict)
    cache: dict[Hashable, Any] = field(default_factory=dict)

    @classmethod
    def from_classes(cls, reference: Reference, classes: dict[str, list[str]], spec: FeatureSpec) -> Self:
        """Create a training set without features, for a classifier that needs none."""
        image_count = len(reference)
        features = np.zeros((image_count, 1, 0))
        return cls(reference, classes, spec, features, np.full(image_count, ""), np.ones(image_count, bool))

    @property
    def variants_per_image(self) -> int:
        """The number of feature rows of each image."""
        return self.features.shape[1]

    @property
    def feature_rows(self) -> np.ndarray:
        """The features of all variants, of shape (n_images * variants_per_image, ...)."""
        return self.features.reshape(-1, *self.features.shape[2:])

    def restrict_images(self, names: Sequence[str] | np.ndarray) -> Self:
        """Return a copy whose `mask` selects only the images with these names."""
        selected_names = set(np.asarray(names).tolist())
        return dataclasses.replace(self, mask=np.array([name in selected_names for name in self.reference.names], bool))

    def encode_labels(self, attribute: str) -> np.ndarray:
        """Return each image's index in `classes[attribute]`; -1 for another class or outside `mask`."""
        return np.where(self.mask, self.reference.encode_labels(attribute, self.classes[attribute]), -1)

    def compute_distances(self, batch: FeatureBatch, *, augmented: bool = False) -> np.ndarray:
        """Compute the distance from each row of `batch` to each reference image.

        Parameters
        ----------
        batch : FeatureBatch
        augmented : bool
            Give a column for each of `feature_rows`, and not only for each image.

        Returns
        -------
        ndarray of shape (len(batch), n_columns)
            NaN in the rows that have no features.
        """
        targets = self.feature_rows if augmented else self.features[:, 0]
        check_limit(len(batch) * len(targets), MAX_MATRIX_ENTRIES, "The distance matrix", "entries")
        distances = np.full((len(batch), len(targets)), np.nan)
        if batch.valid_mask.any():
            distances[batch.valid_mask] = self.spec.compute_distances(batch.features[batch.valid_mask], targets)
        return distances

    def get_batch(self, names: Sequence[str]) -> FeatureBatch:
        """Return the features of the named reference images; NO_FACE for those that are not in this set."""
        indices = self.reference.get_image_indices(names)
        status = np.where(indices >= 0, SampleStatus.OK, SampleStatus.NO_FACE).astype(np.uint8)
        return FeatureBatch.from_names(names, features=self.features[indices, 0], status=status)

    def memoize_result[T](self, key: Hashable, compute_result: Callable[[], T]) -> T:
        """Return `cache[key]`, which `compute_result` fills on first use."""
        if key not in self.cache:
            self.cache[key] = compute_result()
        return self.cache[key]


def build_training_set(reference: Reference, extractor: FeatureExtractor, *, augment: bool = True) -> TrainingSet:
    """Load the bundled features of `reference`, or extract them.

    Parameters
    ----------
    reference : Reference
        Profiles, and images without exactly one face, are left out if the features use a face crop.
    extractor : FeatureExtractor
    augment : bool
        Add augmentations of each face crop. Bundled features always have them.

    Returns
    -------
    TrainingSet
        With every class that has enough subjects.
    """
    spec = extractor.spec
    if spec.crop.uses_face:
        reference = reference.filter_poses("no_profiles")
    bundled_arrays = load_bundled_arrays(reference, extractor)
    indices = pd.Index(bundled_arrays.get("names", [])).get_indexer(pd.Index(reference.names))
    if indices.min() >= 0:
        features = bundled_arrays["offsets"][indices] + bundled_arrays["median"]
        pixel_hashes = bundled_arrays["pixel_hashes"][indices]
    else:
        augmentation_count = int(np.clip(TARGET_ROW_COUNT // len(reference) - 1, 1, len(AUGMENTATIONS)))
        # Features of the whole image would be dominated by the replaced background.
        is_augmented = augment and spec.crop.uses_face
        batch = extractor.extract_reference_features(reference.pictures, augmentation_count if is_augmented else 0)
        reference = reference.select_images(batch.valid_mask, "no single face found")
        features = batch.features[batch.valid_mask]
        pixel_hashes = batch.pixel_hashes[batch.valid_mask]
    mask = np.ones(len(reference), bool)
    return TrainingSet(reference, reference.classes(), spec, features, pixel_hashes, mask, bundled_arrays)


def load_bundled_arrays(reference: Reference, extractor: FeatureExtractor) -> Arrays:
    """Load the bundled features of `reference`.

    Parameters
    ----------
    reference : Reference
    extractor : FeatureExtractor

    Returns
    -------
    dict of str to ndarray
        Empty unless they were made with the same feature type and network, at any precision and with any detector.
    """
    path = reference.bundled_features.get(extractor.spec.name)
    if path is None:
        return {}
    metadata = json.loads(load_arrays(path, "metadata")["metadata"].item())
    ignored_keys = {"precision": "", "detector": ""}
    is_compatible = metadata | ignored_keys == extractor.metadata | ignored_keys
    return load_arrays(path) if is_compatible else {}
