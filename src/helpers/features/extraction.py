"""From images to features: decode, detect, crop and extract, in parallel batches and through a cache."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
from joblib import cpu_count

from helpers.config import FaceSelection
from helpers.errors import SampleStatus
from helpers.features.cache import get_feature_cache_directory, load_rows, store_rows
from helpers.features.cropping import FaceCropper, ImageCrops, create_rows
from helpers.features.spec import (
    FeatureBatch,
    FeatureSpec,
    concatenate_batches,
    trust_detections,
)
from helpers.io import (
    LazyImage,
    compute_hash,
    get_package_versions,
    get_resource_path,
    hash_file,
    hash_source_files,
)
from helpers.parallel import get_cluster_pool, get_process_pool, map_batches
from helpers.vision import (
    FaceDetector,
)

type BatchCropper = Callable[[Sequence[LazyImage]], list[ImageCrops]]
type BatchEncoder = Callable[[Sequence[ImageCrops]], list[FeatureBatch]]

BATCH_SIZE = 16
HASH_BATCH_SIZE = 64
# Threads share the interpreter's lock and cannot feed a GPU, but processes take seconds to start.
MIN_IMAGES_FOR_PROCESSES = 500
# As a fraction of the size of the largest face.
MIN_RELATIVE_FACE_SIZES = {"largest": 2.0, "prominent": 0.6, "all": 0.0}
PROGRESS_TITLE = "Extracting features"
_CODE_HASH = compute_hash(
    hash_source_files("features/*.py", "vision/*.py", "emd/*.py", "io/images.py", "io/samples.py"),
    [hash_file(get_resource_path("data") / name) for name in ("aligner.npy", "crop_checks.npz")],
    get_package_versions("numpy", "pillow", "opencv-contrib-python-headless", "onnxruntime", "torch", "transformers"),
)


@dataclass(frozen=True)
class FeatureExtractor:
    """Extract one type of features from images. It can be sent to another process.

    Parameters
    ----------
    spec : FeatureSpec
    detector : FaceDetector
    faces : {"largest", "prominent", "all"}
        Which faces of an image get a row, if `spec` crops a face.
    """

    spec: FeatureSpec
    detector: FaceDetector = FaceDetector()
    faces: FaceSelection = "largest"

    @property
    def metadata(self) -> dict[str, str]:
        """The feature type, the network and the detector, for manifests and cache keys."""
        detector = {"detector": self.detector.name} if self.spec.crop.uses_face else {}
        return {"signature": self.spec.name, **self.spec.metadata, **detector}

    def extract_features(
        self,
        images: Sequence[LazyImage],
        *,
        cache_directory: Path | Literal["default"] | None = "default",
        progress: str = PROGRESS_TITLE,
    ) -> FeatureBatch:
        """Extract the features of samples. One that cannot be used gets a status other than OK.

        Parameters
        ----------
        images : sequence of LazyImage
        cache_directory : Path, "default" or None
            Where results are stored by content. The default is `get_feature_cache_directory()`; None stores nothing.
        progress : str
            The title of the progress bar; empty for none.

        Returns
        -------
        FeatureBatch
            A row for each selected face, and for each image without one.
        """
        directory = get_feature_cache_directory() if cache_directory == "default" else cache_directory
        can_verify = self.spec.check_crops is not trust_detections
        cropper = FaceCropper(self.spec.crop, self.detector, self.faces == "all", include_whole_image=can_verify)
        return self._extract_rows(images, cropper.crop_samples, self._encode_samples, (), directory, progress)

    def extract_reference_features(self, images: Sequence[LazyImage], augmentation_count: int) -> FeatureBatch:
        """Extract the features of reference images, through the feature cache. An unreadable one raises `InputError`.

        Parameters
        ----------
        images : sequence of LazyImage
        augmentation_count : int

        Returns
        -------
        FeatureBatch
            `features` has shape (n, 1 + augmentation_count, ...). It holds no thumbnails or skin colors.
        """
        cropper = FaceCropper(self.spec.crop, self.detector)
        crop_batch = functools.partial(cropper.crop_references, augmentation_count=augmentation_count)
        directory = get_feature_cache_directory()
        return self._extract_rows(
            images, crop_batch, self._encode_references, (augmentation_count,), directory, PROGRESS_TITLE
        )

    def _extract_rows(
        self,
        images: Sequence[LazyImage],
        crop_batch: BatchCropper,
        encode_batch: BatchEncoder,
        key_parts: tuple[int, ...],
        cache_directory: Path | None,
        progress: str,
    ) -> FeatureBatch:
        """Compute the rows of each distinct image that the cache lacks. Only this process uses the cache."""
        if not images:
            return FeatureBatch.from_names([])
        settings_key = compute_hash(_CODE_HASH, self.metadata, self.faces, key_parts)

        def compute_keys(batch: Sequence[LazyImage]) -> list[str]:
            return [compute_hash(settings_key, image.content_hash, image.is_grid_checked) for image in batch]

        keys = list(
            itertools.chain.from_iterable(map_batches(compute_keys, images, HASH_BATCH_SIZE, progress and "Reading"))
        )
        distinct_images = dict(zip(keys, images, strict=True))
        entries = {
            key: rows for key in distinct_images if cache_directory and (rows := load_rows(cache_directory / key))
        }
        missing_keys = [key for key in distinct_images if key not in entries]
        if missing_keys:
            batches = self._compute_rows(
                [distinct_images[key] for key in missing_keys], crop_batch, encode_batch, progress
            )
            for key, rows in zip(missing_keys, itertools.chain.from_iterable(batches), strict=True):
                entries[key] = rows
                if cache_directory:
                    store_rows(cache_directory / key, rows)

        batch = concatenate_batches([entries[key] for key in keys])
        row_counts = [len(entries[key]) for key in keys]
        image_names = np.array([image.name for image in images], object).repeat(row_counts)
        content_hashes = np.array([image.content_hash for image in images], object).repeat(row_counts)
        return dataclasses.replace(
            batch, names=image_names + batch.names, image_names=image_names, content_hashes=content_hashes
        )

    def _compute_rows(
        self, images: Sequence[LazyImage], crop_batch: BatchCropper, encode_batch: BatchEncoder, progress: str
    ) -> Iterator[list[FeatureBatch]]:
        """Yield the rows of consecutive images, whose names are only suffixes."""
        pool = get_cluster_pool()
        # Several tasks for each worker, so that none waits long for the last.
        task_size = min(BATCH_SIZE, math.ceil(len(images) / 8 / (pool.worker_count if pool else cpu_count())))
        if pool or not self.spec.batch_size:
            run_task = functools.partial(_crop_and_encode, crop_batch, encode_batch)
            return map_batches(run_task, images, max(task_size, min(BATCH_SIZE, self.spec.batch_size)), progress, pool)
        # The workers crop the next images while the network runs here, on whole batches.
        pool = get_process_pool() if len(images) >= MIN_IMAGES_FOR_PROCESSES else None
        image_crops = itertools.chain.from_iterable(map_batches(crop_batch, images, task_size, progress, pool))
        return map(encode_batch, itertools.batched(image_crops, self.spec.batch_size, strict=False))

    def _encode_samples(self, images: Sequence[ImageCrops]) -> list[FeatureBatch]:
        """Return the rows of each image's selected faces, from left to right, or one row that says why it has none."""
        results = [image.rows for image in images]
        indices = [index for index, image in enumerate(images) if image.crops]
        if not indices:
            return results
        image_indices = np.repeat(indices, [len(images[index].crops) for index in indices])
        candidates = concatenate_batches([results[index] for index in indices])
        crops = [crop for image in images for crop in image.crops]
        candidates, is_selected = self._verify_candidates(candidates, crops, image_indices)
        for index in indices:
            rows = np.flatnonzero(is_selected & (image_indices == index))
            faces = candidates[rows[np.argsort(candidates.boxes[rows, 0], kind="stable")]]
            if len(faces) > 1:
                faces.names[:] = [f"#face{number}" for number in range(len(faces))]
            results[index] = faces or create_rows(SampleStatus.NO_FACE, pixel_hashes=results[index].pixel_hashes[0])
        return results

    def _verify_candidates(
        self, candidates: FeatureBatch, crops: Sequence[np.ndarray], image_indices: np.ndarray
    ) -> tuple[FeatureBatch, np.ndarray]:
        """Encode each image's candidates until one is a face, and then those large enough beside it.

        Returns the rows with their features and checks, and which of them are faces.
        """
        sizes = candidates.boxes[:, 2]
        is_undetected = np.isnan(sizes) & self.spec.crop.uses_face
        is_encoded = np.zeros(len(crops), bool)
        is_face = np.zeros(len(crops), bool)
        min_sizes = np.full(image_indices[-1] + 1, np.nan)
        while True:
            pending_rows = np.flatnonzero(~is_encoded)
            is_first = np.diff(image_indices[pending_rows], prepend=-1) > 0
            thresholds = min_sizes[image_indices[pending_rows]]
            rows = pending_rows[np.where(np.isnan(thresholds), is_first, sizes[pending_rows] >= thresholds)]
            if not len(rows):
                break
            features = self.spec.extract_features(np.stack([crops[row] for row in rows]))
            checks = self.spec.check_crops(features)
            if not is_encoded.any():
                candidates = dataclasses.replace(
                    candidates, features=np.zeros((len(crops), *features.shape[1:]), features.dtype)
                )
            candidates.features[rows] = features
            candidates.is_occluded[rows] = checks.is_occluded
            candidates.is_child[rows] = checks.is_child
            is_encoded[rows] = True
            is_face[rows] = checks.is_face & (checks.is_close_up | ~is_undetected[rows])
            np.fmax.at(min_sizes, image_indices[is_face], MIN_RELATIVE_FACE_SIZES[self.faces] * sizes[is_face])
        candidates.skin_colors[candidates.is_occluded] = np.nan
        return candidates, is_face

    def _encode_references(self, images: Sequence[ImageCrops]) -> list[FeatureBatch]:
        crops = [crop for image in images for crop in image.crops]
        features = self.spec.extract_features(np.stack(crops)) if crops else np.empty(0)
        image_features = np.split(features, np.cumsum([len(image.crops) for image in images])[:-1])
        return [
            dataclasses.replace(image.rows, features=variants[None]) if image.crops else image.rows
            for image, variants in zip(images, image_features, strict=True)
        ]


def _crop_and_encode(
    crop_batch: BatchCropper, encode_batch: BatchEncoder, images: Sequence[LazyImage]
) -> list[FeatureBatch]:
    return encode_batch(crop_batch(images))
