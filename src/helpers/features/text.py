"""Compare the image embedding in `deep` features with the same network's text embeddings."""

import functools
import threading
from collections.abc import Sequence

import numpy as np
from scipy.special import softmax
from threadpoolctl import threadpool_limits

from helpers.config import DEFAULT_MODEL
from helpers.features import siglip
from helpers.features.hub import get_model_revision
from helpers.features.spec import CropChecks
from helpers.io import (
    Arrays,
    compute_hash,
    get_cache_directory,
    get_resource_path,
    hash_source_files,
    load_arrays,
    load_or_compute,
)

CROP_CHECKS_PATH = get_resource_path("data") / "crop_checks.npz"
# A missed mask gives a wrong race label, and a false one only withholds it, so that threshold is low.
CROP_CHECK_THRESHOLDS = {"is_face": 0.5, "is_close_up": 0.5, "is_occluded": 0.15, "is_child": 0.5}

_CODE_HASH = hash_source_files("features/*.py")
_encoder_lock = threading.Lock()


def compute_text_probabilities(features: np.ndarray, directions: np.ndarray) -> np.ndarray:
    """Classify images by the similarity of their embeddings to text.

    Parameters
    ----------
    features : uint8 ndarray of shape (n, n_features)
        The first `n_channels` columns are the image embedding, with 128 for zero.
    directions : ndarray of shape (n_classes, n_channels)
        The result of `FeatureSpec.text_encoder`.

    Returns
    -------
    ndarray of shape (n, n_classes)
    """
    embeddings = features[:, : directions.shape[1]] - 128.0
    return softmax(_normalize_rows(embeddings) @ directions.T, axis=1)


def check_crops(features: np.ndarray) -> CropChecks:
    """Classify each row of the default model's `features` by the prompts of scripts/build_crop_checks.py."""
    arrays = _load_crop_checks()
    probabilities = {
        name: compute_text_probabilities(features, arrays[f"{name}/directions"]) @ arrays[f"{name}/is_positive"]
        for name in CropChecks._fields
    }
    return CropChecks(
        **{name: probability > CROP_CHECK_THRESHOLDS[name] for name, probability in probabilities.items()}
    )


def subtract_mask_offset(features: np.ndarray) -> np.ndarray:
    """Subtract a mask's mean effect from `deep` features. Without this, many masked men are labelled female."""
    return np.clip(features - _load_crop_checks()["mask_offset"], 0, 255).astype(np.uint8)


def encode_class_prompts(class_prompts: Sequence[Sequence[str]], model: str) -> np.ndarray:
    """Return each class's mean text embedding, scaled so that its product with a unit image embedding is a logit."""
    with _encoder_lock:
        return _load_directions(tuple(map(tuple, class_prompts)), model)


@functools.cache
def _load_crop_checks() -> Arrays:
    return load_arrays(CROP_CHECKS_PATH)


@functools.lru_cache(maxsize=8)
def _load_directions(class_prompts: tuple[tuple[str, ...], ...], model: str) -> np.ndarray:
    def compute_directions() -> Arrays:
        embeddings, logit_scale = _encode_texts([prompt for prompts in class_prompts for prompt in prompts], model)
        boundaries = np.cumsum([len(prompts) for prompts in class_prompts])[:-1]
        class_means = [rows.mean(0) for rows in np.split(_normalize_rows(embeddings), boundaries)]
        return {"directions": logit_scale * _normalize_rows(np.stack(class_means))}

    key = compute_hash(_CODE_HASH, class_prompts, model, get_model_revision(model))
    return load_or_compute(get_cache_directory() / "prompts", lambda: key, compute_directions)["directions"]


def _encode_texts(texts: list[str], model: str) -> tuple[np.ndarray, float]:
    if model == DEFAULT_MODEL:
        with threadpool_limits(1, user_api="blas"):  # As in `siglip.load_vision_session`.
            return siglip.encode_texts(texts)
    from helpers.features import torch_backend

    return torch_backend.encode_texts(texts, model)


def _normalize_rows(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)
