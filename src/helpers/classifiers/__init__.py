"""Classifiers behind one protocol, and the pipelines that join each to its features."""

from helpers.classifiers.base import Classifier, Predictions, combine_predictions, decode_labels
from helpers.classifiers.baselines import LinearProbe, NearestNeighborClassifier, RandomClassifier
from helpers.classifiers.coefficient_sign import (
    CoefficientSignClassifier,
    RegressionData,
    assign_labels,
    build_regression_data,
    fit_regression,
)
from helpers.classifiers.factory import (
    build_classifier_pipeline,
    build_label_pipeline,
    build_lookup_pipeline,
    build_paper_pipeline,
    build_precomputed_pipeline,
    build_resemblance_pipeline,
    compute_feature_distances,
    open_label_reference,
)
from helpers.classifiers.kernel import KernelLogisticClassifier, compute_kernel
from helpers.classifiers.pipeline import BOX_COLUMNS, Pipeline, PredictionSet
from helpers.classifiers.training_set import TrainingSet, build_training_set
from helpers.classifiers.zero_shot import CLASS_DESCRIPTIONS, ZeroShotClassifier, resolve_prompt_classes

__all__ = [
    "BOX_COLUMNS",
    "CLASS_DESCRIPTIONS", "Classifier", "CoefficientSignClassifier", "KernelLogisticClassifier", "LinearProbe",
    "NearestNeighborClassifier", "Pipeline", "PredictionSet", "Predictions", "RandomClassifier", "RegressionData",
    "TrainingSet", "ZeroShotClassifier", "assign_labels", "build_classifier_pipeline", "build_label_pipeline",
    "build_lookup_pipeline", "build_paper_pipeline", "build_precomputed_pipeline", "build_regression_data",
    "build_resemblance_pipeline", "build_training_set", "combine_predictions", "compute_feature_distances",
    "compute_kernel", "decode_labels", "fit_regression", "open_label_reference", "resolve_prompt_classes",
]  # fmt: skip
