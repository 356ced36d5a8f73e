"""Feature types, which the `signature` setting selects by name, and their extraction from images."""

from helpers.features.cache import get_feature_cache_directory
from helpers.features.classical import grey_histograms
from helpers.features.cropping import crop_image
from helpers.features.extraction import FeatureExtractor
from helpers.features.hub import COPY_TEST_MODEL, NetworkConfig
from helpers.features.registry import (
    FEATURE_SPECS,
    build_extractor,
    load_pretrained_classifier,
    signatures_of,
    validate_feature_name,
)
from helpers.features.spec import THUMBNAIL_SIZE, CropSpec, FeatureBatch, FeatureSpec, concatenate_batches
from helpers.features.text import compute_text_probabilities

__all__ = [
    "COPY_TEST_MODEL", "FEATURE_SPECS", "THUMBNAIL_SIZE", "CropSpec", "FeatureBatch", "FeatureExtractor",
    "FeatureSpec", "NetworkConfig", "build_extractor", "compute_text_probabilities", "concatenate_batches",
    "crop_image", "get_feature_cache_directory", "grey_histograms", "load_pretrained_classifier", "signatures_of",
    "validate_feature_name",
]  # fmt: skip
