"""`resemblance`: kernel logistic regression on the EMD to the reference images."""

import dataclasses
import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from scipy.special import log_softmax, softmax

from helpers.classifiers.base import Predictions, decode_labels
from helpers.classifiers.training_set import TrainingSet
from helpers.errors import InputError, SampleStatus
from helpers.features import FeatureBatch
from helpers.io import compute_hash, get_cache_directory, get_package_versions, hash_source_files, load_or_compute
from helpers.ridge import KernelLogisticRegression, person_folds

INNER_FOLD_COUNT = 5
# A stratum with fewer subjects is down-weighted, so that one subject cannot represent a whole class.
MIN_FULL_STRATUM_SIZE = 4
MAX_INVERSE_TEMPERATURE = 100
CONTRIBUTOR_COUNT = 3
CHUNK_SIZE = 1024
# As a fraction of the median distance; the London Set's value. Near-duplicate subjects would otherwise shrink the
# impostor distance until every new face is an outlier.
MIN_IMPOSTOR_DISTANCE = 0.25
_CODE_HASH = compute_hash(
    hash_source_files("emd/*.py", "ridge/*.py", "classifiers/kernel.py", "features/*.py"),
    get_package_versions("numpy", "scipy"),
)


def compute_kernel(distances: np.ndarray, bandwidth: float) -> np.ndarray:
    """Convert distances to similarities.

    Parameters
    ----------
    distances : ndarray
    bandwidth : float

    Returns
    -------
    ndarray of the same shape, in (0, 1]
    """
    return np.exp(-distances / bandwidth)


class KernelParameters(NamedTuple):
    """A fitted model. `dual_coefficients` has shape (n_feature_rows, n_classes), and `intercepts` (n_classes,)."""

    dual_coefficients: np.ndarray
    intercepts: np.ndarray
    inverse_temperature: float
    selected_lambda: float
    validation_error: float


class _RowLabels(NamedTuple):
    """Integer codes for each feature row. A stratum is a combination of all attributes; class -1 is not trained on."""

    class_indices: np.ndarray
    subject_ids: np.ndarray
    strata: np.ndarray


@dataclass
class KernelLogisticClassifier:
    """Ridge logistic regression on a kernel among the reference images, calibrated on held-out subjects.

    Parameters
    ----------
    compute_kernel : callable
        Maps distances and a bandwidth to a positive definite kernel.
    seed : int
        Seeds the calibration folds.
    """

    compute_kernel: Callable[[np.ndarray, float], np.ndarray] = compute_kernel
    seed: int = 0
    is_transductive = False

    def fit(self, training_set: TrainingSet, attribute: str) -> Self:
        """Fit one attribute, or load the parameters of an identical earlier fit."""
        spec = training_set.spec
        if not spec.lambdas:
            raise InputError(f"signature={spec.name!r} suits the paper's method only.")
        self.training_set_ = training_set
        self.attribute_ = attribute
        self._row_labels = _encode_rows(training_set, attribute)
        distances = training_set.memoize_result(
            "distances", lambda: spec.compute_distances(training_set.features[:, 0], training_set.feature_rows)
        )
        median_distance, self._impostor_distance = training_set.memoize_result(
            "scales", lambda: _compute_distance_scales(training_set, distances, self._row_labels.subject_ids)
        )
        self.bandwidth_ = spec.bandwidth_factor * median_distance
        self._mean_kernel_row = training_set.memoize_result(
            ("mean", self.compute_kernel), lambda: self.compute_kernel(distances, self.bandwidth_).mean(0)
        )
        # Stored fits are valid for the default kernel only, which a notebook may have redefined.
        probe = distances[:CONTRIBUTOR_COUNT]
        is_default = np.allclose(self.compute_kernel(probe, self.bandwidth_), compute_kernel(probe, self.bandwidth_))
        self.parameters_ = self._load_or_solve() if is_default else self.solve_parameters()
        is_bundled = is_default and training_set.mask.all() and training_set.bundled_arrays
        self.calibration_key_ = f"london {spec.name} {len(training_set.features)}" if is_bundled else ""
        return self

    def predict(self, batch: FeatureBatch) -> Predictions:
        """Score each row alone, at equal class priors. Outliers are not scored."""
        chunks = [self._score_chunk(batch[start : start + CHUNK_SIZE]) for start in range(0, len(batch), CHUNK_SIZE)]
        probabilities, novelty, contributor_indices = map(np.concatenate, zip(*chunks, strict=True))
        training_set = self.training_set_
        status = np.where(novelty > training_set.spec.outlier_threshold, SampleStatus.OUT_OF_DISTRIBUTION, batch.status)
        return dataclasses.replace(
            Predictions.from_probabilities(training_set.classes[self.attribute_], probabilities, status),
            shift_scores=novelty / training_set.spec.shift_threshold,
            contributors=decode_labels(contributor_indices, training_set.reference.names),
            validation_error=float(self.parameters_.validation_error),
            calibration_key=self.calibration_key_,
        )

    def compute_fit_key(self) -> str:
        """Hash everything but the code and the kernel that determines `parameters_`."""
        spec = self.training_set_.spec
        feature_hash = hashlib.sha256(np.ascontiguousarray(self.training_set_.features).data).hexdigest()
        row_labels = [column.tolist() for column in self._row_labels]
        return compute_hash(feature_hash, row_labels, spec.lambdas, spec.bandwidth_factor, self.seed)

    def solve_parameters(self) -> KernelParameters:
        """Fit each class against the rest, and select λ and the temperature by out-of-fold log loss."""
        y, subject_ids, _ = self._row_labels
        lambdas = self.training_set_.spec.lambdas
        class_count = len(self.training_set_.classes[self.attribute_])
        rows = np.flatnonzero(y >= 0)
        folds = np.full(len(y), -1)
        folds[rows] = person_folds(subject_ids[rows], y[rows], INNER_FOLD_COUNT, self.seed)
        # No row is in fold INNER_FOLD_COUNT, so the last problem is the fit to all rows.
        training_masks = [(y >= 0) & (folds != fold) for fold in range(INNER_FOLD_COUNT + 1)]
        weights = np.array([_compute_sample_weights(self._row_labels, mask) for mask in training_masks])

        regression = self.training_set_.memoize_result(("regression", self.compute_kernel), self._factorize_kernel)
        # With two classes, one binary fit gives both logits.
        positive_classes = [1] if class_count == 2 else range(class_count)
        to_logits = np.array([[-0.5, 0.5]]) if class_count == 2 else np.eye(class_count)
        paths = [
            regression.fit_path(np.broadcast_to(y == positive_class, weights.shape), weights, lambdas)
            for positive_class in positive_classes
        ]
        held_out_scores = np.array([[fit.predictions[folds[rows], rows] for fit in path] for path in paths])
        logits = held_out_scores.transpose(1, 2, 0) @ to_logits  # (n_lambdas, n_rows, n_classes)
        subject_count = len(set(subject_ids[rows]))
        calibrations = [fit_temperature(layer, y[rows], weights[-1, rows], subject_count) for layer in logits]
        best_index = int(np.argmin([log_loss for _, log_loss in calibrations]))
        dual_coefficients, intercepts = regression.compute_dual_coefficients(
            np.array([path[best_index].coefs[-1] for path in paths]),
            np.array([path[best_index].intercepts[-1] for path in paths]),
        )
        return KernelParameters(
            dual_coefficients=dual_coefficients @ to_logits,
            intercepts=intercepts @ to_logits,
            inverse_temperature=calibrations[best_index][0],
            selected_lambda=lambdas[best_index],
            validation_error=float(weights[-1, rows] @ (logits[best_index].argmax(1) != y[rows])),
        )

    def _load_or_solve(self) -> KernelParameters:
        key = self.compute_fit_key()
        arrays = {
            name.removeprefix(f"{key}/"): array
            for name, array in self.training_set_.bundled_arrays.items()
            if name.startswith(key)
        }
        arrays = arrays or load_or_compute(
            get_cache_directory() / "fits",
            lambda: compute_hash(key, _CODE_HASH),
            lambda: self.solve_parameters()._asdict(),
        )
        return KernelParameters(**arrays)  # type: ignore[arg-type]

    def _factorize_kernel(self) -> KernelLogisticRegression:
        features = self.training_set_.feature_rows
        chunks = np.split(features, range(CHUNK_SIZE, len(features), CHUNK_SIZE))
        distance_chunks = (self.training_set_.spec.compute_distances(chunk, features) for chunk in chunks)
        kernel_chunks = [self.compute_kernel(chunk, self.bandwidth_).astype(np.float32) for chunk in distance_chunks]
        return KernelLogisticRegression.from_kernel(np.vstack(kernel_chunks))

    def _score_chunk(self, batch: FeatureBatch) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the probabilities, the novelty, and the indices of the top contributors."""
        distances = self.training_set_.compute_distances(batch, augmented=True)
        kernel = self.compute_kernel(distances, self.bandwidth_)
        logits = kernel @ self.parameters_.dual_coefficients + self.parameters_.intercepts
        probabilities = softmax(self.parameters_.inverse_temperature * logits, axis=1)
        novelty = distances.min(1) / self._impostor_distance
        return probabilities, novelty, self._find_top_contributors(kernel, logits.argmax(1))

    def _find_top_contributors(self, kernel: np.ndarray, y_pred: np.ndarray) -> np.ndarray:
        """Find the images of the predicted class whose terms raise a score most above that of a typical face."""
        y = self.training_set_.encode_labels(self.attribute_)
        typical_kernel = self._mean_kernel_row * (kernel.mean(1, keepdims=True) / self._mean_kernel_row.mean())
        row_terms = (kernel - typical_kernel) * self.parameters_.dual_coefficients.T[y_pred]
        image_terms = row_terms.reshape(len(kernel), len(y), -1).sum(2)
        return np.argsort(np.where(y == y_pred[:, None], -image_terms, np.inf), axis=1)[:, :CONTRIBUTOR_COUNT]


def fit_temperature(
    logits: np.ndarray, y_true: np.ndarray, sample_weight: np.ndarray, subject_count: int
) -> tuple[float, float]:
    """Fit temperature scaling by weighted log loss, with label smoothing 0.5 / (subject_count + 1) after Platt.

    Parameters
    ----------
    logits : ndarray of shape (n, n_classes)
        Out-of-fold scores.
    y_true, sample_weight : ndarray of shape (n,)
    subject_count : int

    Returns
    -------
    inverse_temperature, log_loss : float
    """
    from scipy.optimize import minimize_scalar

    label_smoothing = 0.5 / (subject_count + 1)
    class_count = logits.shape[1]
    smoothed_labels = np.eye(class_count)[y_true] * (1 - label_smoothing) + label_smoothing / class_count
    targets = smoothed_labels * sample_weight[:, None]
    result = minimize_scalar(
        lambda factor: -(targets * log_softmax(factor * logits, axis=1)).sum(), bounds=(0, MAX_INVERSE_TEMPERATURE)
    )
    return float(result.x), float(result.fun)


def _encode_rows(training_set: TrainingSet, attribute: str) -> _RowLabels:
    reference = training_set.reference
    other_binned_attributes = [name for name in reference.binned_attributes if name != attribute]
    strata, _ = pd.MultiIndex.from_frame(reference.labels.drop(columns=other_binned_attributes)).factorize()
    subject_ids, _ = pd.factorize(reference.people)
    columns = (training_set.encode_labels(attribute), subject_ids, strata)
    return _RowLabels(*(column.repeat(training_set.variants_per_image) for column in columns))


def _compute_sample_weights(row_labels: _RowLabels, mask: np.ndarray) -> np.ndarray:
    """Give equal weight to each class, to each stratum in a class, and to each subject in a stratum."""
    class_indices, subject_ids, strata = (pd.factorize(column[mask])[0] for column in row_labels)
    row_weights = 1 / np.bincount(subject_ids)[subject_ids]
    stratum_sizes = np.bincount(strata, row_weights)[strata]
    row_weights *= np.minimum(stratum_sizes, MIN_FULL_STRATUM_SIZE) / stratum_sizes
    weights = np.zeros(len(mask))
    weights[mask] = row_weights / np.bincount(class_indices, row_weights)[class_indices]
    return weights / weights.sum()


def _compute_distance_scales(
    training_set: TrainingSet, distances: np.ndarray, subject_ids: np.ndarray
) -> tuple[float, float]:
    """Return the median distance between images, and the median distance to the nearest row of another subject."""
    step = training_set.variants_per_image
    median_distance = max(float(np.median(distances[:, ::step])), 1e-6)
    impostor_distances = np.where(subject_ids[::step, None] == subject_ids, np.inf, distances).min(1)
    return median_distance, max(float(np.median(impostor_distances)), MIN_IMPOSTOR_DISTANCE * median_distance)
