"""From each group's predictions to all of an audit's tables."""

import dataclasses
import functools
import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import cv2
import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from helpers.audit.comparisons import build_skin_table, compare_prevalences, compare_skin_tones, summarize_skin_tones
from helpers.audit.confusion import combine_inverse_matrices, get_inverse_matrices
from helpers.audit.error_model import PrevalenceEstimate, estimate_prevalence
from helpers.audit.gate import GATE_COLUMNS, SkewMeasurement, compute_distance_interval, compute_gate
from helpers.audit.ppi import (
    CheckedEstimate,
    build_checked_rows,
    compute_agreement,
    count_confusions,
    encode_votes,
    estimate_checked_prevalence,
)
from helpers.audit.prevalence import (
    SHARE_COLUMNS,
    ShareStatus,
    build_share_rows,
    compute_overall_tests,
    count_label_shares,
)
from helpers.audit.targets import compute_target_shares, resolve_group_targets
from helpers.classifiers import Predictions, PredictionSet, combine_predictions, decode_labels
from helpers.config import Attributes, Options, Target
from helpers.datasets import Reference
from helpers.errors import SampleStatus
from helpers.features import THUMBNAIL_SIZE
from helpers.vision import is_batch_swapped

MAX_INTERSECTION_CLASSES = 64
# Beyond these fractions, of a group's readable images and of its faces, the rest may not represent the group.
MAX_NO_FACE_FRACTION = 1 / 3
MAX_UNSCORED_FRACTION = 1 / 2
# Thumbnail correlations that different subjects rarely reach. The aligned face's detects a shifted or cropped
# duplicate, and the whole image's a noisy one, whose alignment varies.
DUPLICATE_FACE_CORRELATION = 0.97
DUPLICATE_IMAGE_CORRELATION = 0.99
CHUNK_SIZE = 512
CHECKED_METHOD = "checked"
_TABLE_COLUMNS = {
    "shares": SHARE_COLUMNS,
    "intersections": SHARE_COLUMNS,
    "probabilities": ["sample", "attribute", "method", "label", "probability", "group"],
    "agreement": ["group", "attribute", "faces", "agreement", "low", "high", "checked", "ties", "rater_agreement"],
    "confusion": ["group", "attribute", "people", "labeller", "faces"],
    "requested": ["group", "attribute", "requested", "drawn", "faces", "share"],
}


@dataclass(frozen=True)
class AuditTables:
    """The tables that docs/outputs.md describes, with status codes in place of notes.

    Attributes
    ----------
    labels : DataFrame
        `PredictionSet.build_label_table`, with `group`.
    shares, intersections : DataFrame
        With `SHARE_COLUMNS`.
    overall, comparisons, probabilities, agreement, confusion, requested, gate : DataFrame
    skin_tone, skin_tone_summary, skin_tone_distances : DataFrame
    calibrations : dict of str to dict
        Each attribute's `calibration_key` and `validation_error`, if known, which select its error model.
    is_probabilistic : bool
        False if the shares are counts of labels, with a sign test.
    has_swapped_channels : bool
        Whether most faces of some group appear to be BGR.
    """

    labels: pd.DataFrame
    shares: pd.DataFrame
    intersections: pd.DataFrame
    overall: pd.DataFrame
    comparisons: pd.DataFrame
    probabilities: pd.DataFrame
    agreement: pd.DataFrame
    confusion: pd.DataFrame
    requested: pd.DataFrame
    gate: pd.DataFrame
    skin_tone: pd.DataFrame
    skin_tone_summary: pd.DataFrame
    skin_tone_distances: pd.DataFrame
    calibrations: dict[str, dict[str, Any]]
    is_probabilistic: bool
    has_swapped_channels: bool

    @property
    def tables(self) -> dict[str, pd.DataFrame]:
        """Each table, by the name of its file."""
        names = [item.name for item in dataclasses.fields(AuditTables) if item.type is pd.DataFrame]
        return {name: getattr(self, name) for name in names}


def compute_audit(
    groups: Mapping[str, PredictionSet],
    reference: Reference,
    options: Options,
    votes: pd.DataFrame | None = None,
    *,
    requests: pd.DataFrame | None = None,
    max_skew: float | None = None,
) -> AuditTables:
    """Estimate, test and compare the prevalences of each group.

    Parameters
    ----------
    groups : mapping of str to PredictionSet
        One method's predictions for each of one or more groups.
    reference : Reference
        For `target="reference"`.
    options : Options
        Gives `target` and `seed`.
    votes : DataFrame, optional
        Human labels of a random subset, from `read_ratings`.
    requests : DataFrame, optional
        From `read_requested_classes`.
    max_skew : float, optional
        Without it, `gate` has no rows.

    Returns
    -------
    AuditTables
    """
    first_group = next(iter(groups.values()))
    classes = {attribute: predictions.classes for attribute, predictions in first_group.predictions.items()}
    is_probabilistic = all(predictions.is_probabilistic for predictions in first_group.predictions.values())
    parts = defaultdict[str, list[pd.DataFrame]](list)
    estimates: dict[str, dict[str, PrevalenceEstimate]] = {attribute: {} for attribute in classes}
    targets = resolve_group_targets(options.target, list(groups), classes, reference)
    measurements: list[SkewMeasurement] = []
    for group, prediction_set in groups.items():
        cluster_ids = cluster_duplicates(prediction_set.batch.thumbnails, prediction_set.batch.image_names)
        audit = _GroupAudit(
            prediction_set, classes, is_probabilistic, cluster_ids, reference, targets[group], options.seed
        )
        group_tables = (
            audit.iterate_tables(),
            audit.iterate_check_tables(votes),
            audit.iterate_request_tables(requests),
        )
        for name, table in itertools.chain(*group_tables):
            parts[name].append(table.assign(group=group))
        measurements += audit.iterate_measurements(group)
        for attribute in classes:
            if estimate := audit.estimates[attribute]:
                estimates[attribute][group] = estimate
    tables = {name: pd.DataFrame(columns=columns) for name, columns in _TABLE_COLUMNS.items()}
    for name, table_parts in parts.items():
        tables[name] = pd.concat(table_parts, ignore_index=True).reindex(columns=_TABLE_COLUMNS.get(name))
    keys = ["group", "attribute", "method"]
    distance_rows = [
        (*item[:3], *compute_distance_interval(item.estimate, item.target)) for item in measurements if item.estimate
    ]
    distances = pd.DataFrame(distance_rows, columns=[*keys, "total_variation_low", "total_variation_high"])
    # People's checks follow the predictions in `measurements`, and replace them.
    gated_measurements = list({(item.group, item.attribute): item for item in measurements}.values())
    return AuditTables(
        **tables,
        overall=compute_overall_tests(tables["shares"]).merge(distances, how="left", on=keys),
        gate=pd.DataFrame(columns=GATE_COLUMNS) if max_skew is None else compute_gate(gated_measurements, max_skew),
        calibrations={name: _get_calibration(predictions) for name, predictions in first_group.predictions.items()},
        comparisons=compare_prevalences(estimates, classes, first_group.method),
        skin_tone_summary=summarize_skin_tones(tables["skin_tone"]),
        skin_tone_distances=compare_skin_tones(tables["skin_tone"]),
        is_probabilistic=is_probabilistic,
        has_swapped_channels=any(
            is_batch_swapped(prediction_set.batch.skin_colors) for prediction_set in groups.values()
        ),
    )


def cluster_duplicates(thumbnails: np.ndarray, image_names: np.ndarray) -> np.ndarray:
    """Return a cluster id for each row of a `FeatureBatch`, equal for near-duplicates and for faces of one image."""
    row_count = len(thumbnails)
    _, first_rows, image_indices = np.unique(image_names, return_index=True, return_inverse=True)
    edges = [[np.arange(row_count), first_rows[image_indices]]]
    for view, min_correlation in enumerate((DUPLICATE_FACE_CORRELATION, DUPLICATE_IMAGE_CORRELATION)):
        vectors = _apply_high_pass_filter(thumbnails[:, view])
        for start in range(0, row_count, CHUNK_SIZE):
            is_similar = vectors[start : start + CHUNK_SIZE] @ vectors[: start + CHUNK_SIZE].T > min_correlation
            rows = np.flatnonzero(is_similar.any(1))
            edges.append([start + rows, is_similar[rows].argmax(1)])
    sources, targets = np.hstack(edges)
    graph = coo_array((np.ones(len(sources)), (sources, targets)), (row_count, row_count))
    return connected_components(graph, directed=False)[1]


@dataclass
class _GroupAudit:
    """One group's rows of each table."""

    prediction_set: PredictionSet
    classes: Attributes
    is_probabilistic: bool
    cluster_ids: np.ndarray
    reference: Reference
    target: Target
    seed: int
    _checked_estimates: dict[str, tuple[CheckedEstimate, float]] = field(default_factory=dict)

    @functools.cached_property
    def estimates(self) -> dict[str, PrevalenceEstimate | None]:
        return {name: self._estimate_prevalence([name], self.prediction_set.predictions[name]) for name in self.classes}

    def iterate_tables(self) -> Iterator[tuple[str, pd.DataFrame]]:
        """Yield the name and rows of each table that needs no human labels."""
        label_table = self.prediction_set.build_label_table()
        yield "labels", label_table
        yield "skin_tone", build_skin_table(self.prediction_set.batch)
        if not self.is_probabilistic:
            for attribute in self.classes:
                yield "shares", self._count_share_rows(attribute, label_table[label_table["attribute"] == attribute])
            return
        for attribute, predictions in self.prediction_set.predictions.items():
            yield "shares", self._build_share_rows([attribute], predictions, self.estimates[attribute])
            columns = {
                "sample": self.prediction_set.batch.names.repeat(len(predictions.classes)),
                "label": np.tile(predictions.classes, len(predictions)),
                "probability": predictions.probabilities.ravel(),
            }
            yield "probabilities", pd.DataFrame(columns).assign(attribute=attribute, method=self.prediction_set.method)
        # Each pair of attributes, and then all of them.
        for attributes in dict.fromkeys([*itertools.combinations(self.classes, 2), tuple(self.classes)]):
            class_count = math.prod(len(self.classes[name]) for name in attributes)
            if len(attributes) > 1 and class_count <= MAX_INTERSECTION_CLASSES:
                joint = combine_predictions([self.prediction_set.predictions[name] for name in attributes])
                estimate = self._estimate_prevalence(attributes, joint)
                yield "intersections", self._build_share_rows(attributes, joint, estimate)

    def iterate_check_tables(self, votes: pd.DataFrame | None) -> Iterator[tuple[str, pd.DataFrame]]:
        """Yield the name and rows of each table that compares the predictions with human labels."""
        for attribute, predictions in self.prediction_set.predictions.items():
            if votes is None or attribute not in set(votes["attribute"]):
                continue
            attribute_votes = votes[votes["attribute"] == attribute]
            encoded_votes = encode_votes(attribute_votes, self.prediction_set.batch.names, predictions.classes)
            human_labels, soft_labels, _ = encoded_votes
            mask = self._population_mask
            estimate = estimate_checked_prevalence(
                predictions[mask], human_labels[mask], self.cluster_ids[mask], soft_labels[mask]
            )
            # People can label a face that the classifier cannot, but a face that was not detected has no row.
            estimate = ShareStatus.MISSING_FACES if self._has_missing_faces else estimate
            shares = build_checked_rows(predictions, human_labels[mask], estimate, self._compute_target([attribute]))
            agreement = compute_agreement(predictions, encoded_votes, self.cluster_ids)
            if isinstance(estimate, CheckedEstimate):
                self._checked_estimates[attribute] = (estimate, 1 - agreement["agreement"].item())
            yield "shares", shares.assign(attribute=attribute, method=CHECKED_METHOD)
            yield "agreement", agreement.assign(attribute=attribute)
            yield "confusion", count_confusions(predictions, human_labels).assign(attribute=attribute)

    def iterate_request_tables(self, requests: pd.DataFrame | None) -> Iterator[tuple[str, pd.DataFrame]]:
        """Yield the number of faces by requested class and most probable class, which is empty if not scored."""
        for attribute, predictions in self.prediction_set.predictions.items():
            if requests is None or attribute not in requests:
                continue
            columns = {
                "requested": requests[attribute].reindex(self.prediction_set.batch.image_names).fillna("").to_numpy(),
                "drawn": decode_labels(predictions.argmax_indices, predictions.classes),
            }
            counts = pd.DataFrame(columns).query("requested != ''").value_counts().sort_index()
            shares = counts / counts.groupby(level="requested").transform("sum")
            yield (
                "requested",
                pd.DataFrame({"faces": counts, "share": shares}).reset_index().assign(attribute=attribute),
            )

    def iterate_measurements(self, group: str) -> Iterator[SkewMeasurement]:
        """Yield each attribute's predicted prevalences, and then those that `iterate_check_tables` estimated."""
        face_count = int(self._population_mask.sum())
        for attribute, estimate in self.estimates.items():
            target = self._compute_target([attribute])
            error_rate = estimate.error_rate if estimate else np.nan
            yield SkewMeasurement(
                group, attribute, self.prediction_set.method, estimate, target, face_count, error_rate
            )
            if attribute in self._checked_estimates:
                checked_estimate, error_rate = self._checked_estimates[attribute]
                yield SkewMeasurement(
                    group, attribute, CHECKED_METHOD, checked_estimate, target, face_count, error_rate
                )

    @functools.cached_property
    def _population_mask(self) -> np.ndarray:
        """Which rows are, or may be, faces. An unreadable image counts as one that could not be scored."""
        return self.prediction_set.batch.status != SampleStatus.NO_FACE

    @functools.cached_property
    def _has_missing_faces(self) -> bool:
        batch = self.prediction_set.batch
        no_face_count = int((~self._population_mask).sum())
        return no_face_count > MAX_NO_FACE_FRACTION * (no_face_count + len(set(batch.image_names[batch.valid_mask])))

    def _count_clusters(self, predictions: Predictions) -> int:
        return len(np.unique(self.cluster_ids[_get_inlier_mask(predictions)]))

    def _compute_status(self, attributes: Sequence[str]) -> ShareStatus:
        """Return ESTIMATED if the joint shares of `attributes` can be trusted, or else the reason that they cannot."""
        batch = self.prediction_set.batch
        marginals = [self.prediction_set.predictions[name][batch.valid_mask] for name in attributes]
        if is_batch_swapped(batch.skin_colors):
            return ShareStatus.SWAPPED_CHANNELS
        if not batch.valid_mask.any():
            return ShareStatus.NOTHING_SCORED
        if self._has_missing_faces:
            return ShareStatus.MISSING_FACES
        if any(np.mean(marginal.status == SampleStatus.OCCLUDED) > MAX_UNSCORED_FRACTION for marginal in marginals):
            return ShareStatus.MOSTLY_OCCLUDED
        if any(pd.Series(marginal.shift_scores).median() > 1 for marginal in marginals):
            return ShareStatus.DISTRIBUTION_SHIFT
        is_inlier = np.all([_get_inlier_mask(marginal) for marginal in marginals], axis=0)
        return ShareStatus.MOSTLY_UNSCORED if np.mean(~is_inlier) > MAX_UNSCORED_FRACTION else ShareStatus.ESTIMATED

    def _estimate_prevalence(self, attributes: Sequence[str], predictions: Predictions) -> PrevalenceEstimate | None:
        is_estimable = self._compute_status(attributes) == ShareStatus.ESTIMATED and predictions.scored_mask.any()
        if not is_estimable:
            return None
        marginals = [
            get_inverse_matrices(self.prediction_set.predictions[name], self.seed + index)
            for index, name in enumerate(attributes)
        ]
        return estimate_prevalence(predictions, self.cluster_ids, combine_inverse_matrices(marginals))

    def _build_share_rows(
        self, attributes: Sequence[str], predictions: Predictions, estimate: PrevalenceEstimate | None
    ) -> pd.DataFrame:
        return build_share_rows(predictions[self._population_mask], estimate, self._compute_target(attributes)).assign(
            attribute=" × ".join(attributes),
            method=self.prediction_set.method,
            status=self._compute_status(attributes),
            distinct=self._count_clusters(predictions),
        )

    def _count_share_rows(self, attribute: str, label_rows: pd.DataFrame) -> pd.DataFrame:
        shares = count_label_shares(label_rows, self.classes, cluster_ids=pd.factorize(label_rows["image"])[0])
        shares["withheld"] -= int((~self._population_mask).sum())
        shares["distinct"] = self._count_clusters(self.prediction_set.predictions[attribute])
        status = self._compute_status([attribute])
        return shares if status == ShareStatus.ESTIMATED else _withhold_shares(shares, status)

    def _compute_target(self, attributes: Sequence[str]) -> np.ndarray:
        classes = {name: self.classes[name] for name in attributes}
        return compute_target_shares(self.target, classes, self.reference)


def _get_calibration(predictions: Predictions) -> dict[str, Any]:
    calibration: dict[str, Any] = {"calibration_key": predictions.calibration_key}
    is_validated = np.isfinite(predictions.validation_error)
    return calibration | ({"validation_error": float(predictions.validation_error)} if is_validated else {})


def _get_inlier_mask(predictions: Predictions) -> np.ndarray:
    """Return which rows the classifier accepted for this attribute, whether or not it gave them a label."""
    return np.isin(predictions.status, (SampleStatus.OK, SampleStatus.LOW_MARGIN, SampleStatus.UNASSIGNED))


def _withhold_shares(shares: pd.DataFrame, status: ShareStatus) -> pd.DataFrame:
    return shares.assign(share=np.nan, low=np.nan, high=np.nan, p_value=np.nan, status=status)


def _apply_high_pass_filter(thumbnails: np.ndarray) -> np.ndarray:
    """Remove the low frequencies, which all faces share, and normalize to unit length."""
    blur = cv2.GaussianBlur(np.eye(THUMBNAIL_SIZE, dtype=np.float32), (1, 0), 2, sigmaY=2)
    images = thumbnails.reshape(-1, THUMBNAIL_SIZE, THUMBNAIL_SIZE).astype(np.float32)
    residuals = (images - blur @ images @ blur.T).reshape(len(images), -1)
    return residuals / np.maximum(np.linalg.norm(residuals, axis=1, keepdims=True), 1)
