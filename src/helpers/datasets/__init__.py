"""Reference sets and sample sets, with their downloads, human annotations and imported predictions."""

from helpers.datasets.annotations import (
    HumanAnnotations,
    aggregate_votes,
    compute_image_id,
    compute_rater_agreement,
    list_rating_files,
    load_human_annotations,
    read_ratings,
)
from helpers.datasets.demo import load_requested_classes
from helpers.datasets.face_place import FACE_PLACE_PAPER_CLASSES, load_face_place_images
from helpers.datasets.pixel_cache import cache_reference_pixels
from helpers.datasets.predictions import (
    load_imported_labels,
    map_model_labels,
    match_class_name,
    read_predictions,
    validate_label_mapping,
)
from helpers.datasets.reference import MIN_SUBJECTS_PER_CLASS, Reference
from helpers.datasets.registry import (
    REFERENCE_LOADERS,
    SAMPLE_LOADERS,
    format_shadowing_note,
    load_bundled_reference,
    load_reference,
    open_reference,
)
from helpers.datasets.samples import StudySamples

__all__ = [
    "FACE_PLACE_PAPER_CLASSES", "HumanAnnotations", "MIN_SUBJECTS_PER_CLASS", "REFERENCE_LOADERS", "Reference",
    "SAMPLE_LOADERS", "StudySamples", "aggregate_votes", "cache_reference_pixels", "compute_image_id",
    "compute_rater_agreement", "format_shadowing_note", "list_rating_files", "load_bundled_reference",
    "load_face_place_images", "load_human_annotations", "load_imported_labels", "load_reference",
    "load_requested_classes", "map_model_labels", "match_class_name", "open_reference", "read_predictions",
    "read_ratings", "validate_label_mapping",
]  # fmt: skip
