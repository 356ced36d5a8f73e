"""Build the pipeline of each labelling method from settings."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from helpers.classifiers.base import Classifier
from helpers.classifiers.baselines import LinearProbe, LookupClassifier, PretrainedClassifier
from helpers.classifiers.coefficient_sign import CoefficientSignClassifier
from helpers.classifiers.kernel import KernelLogisticClassifier
from helpers.classifiers.pipeline import ImageDistance, LookupPipeline, Pipeline, PrecomputedPipeline
from helpers.classifiers.training_set import TrainingSet, build_training_set, load_bundled_arrays
from helpers.classifiers.zero_shot import ZeroShotClassifier, resolve_prompt_classes
from helpers.config import LabelOptions, Options, Study
from helpers.datasets import (
    Reference,
    StudySamples,
    load_bundled_reference,
    load_imported_labels,
    map_model_labels,
    open_reference,
    validate_label_mapping,
)
from helpers.features import FeatureExtractor, build_extractor, load_pretrained_classifier
from helpers.io import LazyImage


def build_resemblance_pipeline(
    reference: Reference, extractor: FeatureExtractor, classifier: Classifier | None = None
) -> Pipeline:
    """Build the `resemblance` method, over every class with enough subjects.

    Parameters
    ----------
    reference : Reference
    extractor : FeatureExtractor
    classifier : Classifier, optional
        By default `KernelLogisticClassifier()`.

    Returns
    -------
    Pipeline
    """
    training_set = build_training_set(reference, extractor)
    return Pipeline("resemblance", extractor, training_set, classifier or KernelLogisticClassifier())


def build_paper_pipeline(reference: Reference, extractor: FeatureExtractor, classifier: Classifier) -> Pipeline:
    """Build the paper's method on the EMD between the extractor's features, over two classes of each attribute.

    Parameters
    ----------
    reference : Reference
    extractor : FeatureExtractor
    classifier : Classifier
        Usually a `CoefficientSignClassifier`.

    Returns
    -------
    Pipeline
    """
    training_set = build_training_set(reference, extractor, augment=False)
    pipeline = Pipeline("paper", extractor, training_set, classifier)
    return pipeline.select_classes(training_set.reference.get_class_pairs())


def build_precomputed_pipeline(
    reference: Reference, compute_distances: ImageDistance, classifier: Classifier
) -> PrecomputedPipeline:
    """Build the paper's method on any distance between images, over two classes of each attribute.

    Parameters
    ----------
    reference : Reference
    compute_distances : callable
        See `PrecomputedPipeline`.
    classifier : Classifier
        Usually a `CoefficientSignClassifier`.

    Returns
    -------
    PrecomputedPipeline
    """
    pipeline = build_paper_pipeline(reference, build_extractor(Options(), "histogram"), classifier)
    spec = dataclasses.replace(pipeline.training_set.spec, compute_distances=lambda distances, _: distances)
    training_set = dataclasses.replace(pipeline.training_set, spec=spec)
    return PrecomputedPipeline(
        pipeline.method, pipeline.extractor, training_set, classifier, compute_distances=compute_distances
    )


def compute_feature_distances(
    reference_images: Sequence[LazyImage], sample_images: Sequence[LazyImage], reference: Reference, settings: Study
) -> np.ndarray:
    """Compute the EMD between the features that `settings.distance` names.

    Parameters
    ----------
    reference_images : sequence of LazyImage
        Images of `reference`, whose features may be bundled.
    sample_images : sequence of LazyImage
    reference : Reference
    settings : Study

    Returns
    -------
    ndarray of shape (len(reference_images), len(sample_images))
        NaN for an image without features.
    """
    extractor = build_extractor(settings, settings.paper_signature)
    training_set = build_training_set(reference, extractor, augment=False)
    reference_hashes = {image.name: image.content_hash for image in reference.pictures}
    if all(reference_hashes.get(image.name) == image.content_hash for image in sample_images):
        batch = training_set.get_batch([image.name for image in sample_images])
    else:
        batch = extractor.extract_features(sample_images)
    rows = training_set.reference.get_image_indices([image.name for image in reference_images])
    return np.where(rows[:, None] >= 0, training_set.compute_distances(batch).T[rows], np.nan)


def build_lookup_pipeline(method: str, reference: Reference, table: pd.DataFrame) -> LookupPipeline:
    """Build a method from stored labels.

    Parameters
    ----------
    method : str
    reference : Reference
    table : DataFrame
        See `LookupClassifier`. Only the reference's attributes that it covers are predicted.

    Returns
    -------
    LookupPipeline
    """
    classes = {name: labels for name, labels in reference.classes().items() if name in set(table["attribute"])}
    extractor = build_extractor(Options(), "histogram")
    training_set = TrainingSet.from_classes(reference, classes, extractor.spec)
    return LookupPipeline(method, extractor, training_set, LookupClassifier(table))


def build_classifier_pipeline(settings: Study, reference: Reference, samples: StudySamples) -> Pipeline | None:
    """Build Table 1's ordinary face classifier.

    Parameters
    ----------
    settings : Study
        `classifier` selects the kind.
    reference : Reference
    samples : StudySamples

    Returns
    -------
    Pipeline or None
        None if the study has no classifier.
    """
    validate_label_mapping(settings.classifier_labels, reference)
    classes = reference.classes(dict.fromkeys(reference.classes(), ()))
    source = str(settings.classifier_source)
    match settings.classifier:
        case "prompts" | "linear-head":
            extractor = build_extractor(settings, "deep")
            classifier = ZeroShotClassifier(min_margin=0) if settings.classifier == "prompts" else LinearProbe()
            training_set = build_training_set(reference, extractor, augment=False)
            return Pipeline("classifier", extractor, training_set, classifier).select_classes(classes)
        case "model":
            extractor, model_labels = load_pretrained_classifier(source, settings.device)
            output_labels = map_model_labels(model_labels, reference.list_classes(), settings.classifier_labels, source)
            classes = {name: classes[name] for name in output_labels}
            training_set = TrainingSet.from_classes(reference, classes, extractor.spec)
            return Pipeline("classifier", extractor, training_set, PretrainedClassifier(output_labels))
        case "predictions":
            path = Path(source)
        case "shipped" if samples.predictions_path and reference.is_synthetic:
            path = samples.predictions_path
        case _:
            return None
    table = load_imported_labels(path, samples, reference.list_classes(), settings.classifier_labels)
    return build_lookup_pipeline("classifier", reference, table)


def build_label_pipeline(source: str | Path | Reference, options: LabelOptions) -> Pipeline:
    """Build the method that `label` was asked for.

    Parameters
    ----------
    source : str, Path or Reference
        The reference's name or path. Its images are downloaded only if no bundled features can replace them.
    options : LabelOptions

    Returns
    -------
    Pipeline
    """
    extractor = build_extractor(options, faces=options.faces)
    if options.method == "prompts":
        classes = resolve_prompt_classes(options.attributes)
        training_set = TrainingSet.from_classes(Reference.create_empty(), classes, extractor.spec)
        return Pipeline(options.method, extractor, training_set, ZeroShotClassifier())
    if options.method == "resemblance":
        reference = open_label_reference(source, options, extractor)
        return build_resemblance_pipeline(reference, extractor, KernelLogisticClassifier(seed=options.seed))
    settings = Study(seed=options.seed, lambda_rule=options.lambda_rule, alpha=options.alpha)
    if not isinstance(options.lambda_rule, str):
        settings = settings.model_copy(update={"n_lambdas": 0})
    reference = open_label_reference(source, options, extractor)
    pipeline = build_paper_pipeline(reference, extractor, CoefficientSignClassifier(settings))
    requested_classes = {name: list(labels) for name, labels in reference.selected_classes.items() if len(labels) > 2}
    return pipeline.select_classes(pipeline.classes | requested_classes)


def open_label_reference(source: str | Path | Reference, options: Options, extractor: FeatureExtractor) -> Reference:
    """Open a reference with `options.attributes`, without its images if bundled features replace them."""
    if isinstance(source, Reference):
        return source.select_attributes(options.attributes)
    reference = load_bundled_reference(source, options.attributes)
    if reference is None or not load_bundled_arrays(reference, extractor):
        reference = open_reference(source, "no_profiles" if extractor.spec.crop.uses_face else "all")
    return reference.select_attributes(options.attributes)
