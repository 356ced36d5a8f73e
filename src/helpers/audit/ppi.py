"""Prevalences as people perceive them, from human labels of a random subset and predictions for the rest.

This is prediction-powered inference with power tuning (PPI++; Angelopoulos, Duchi and Zrnic 2023). The human labels
measure the classifier's bias on the same samples, so the interval is valid for any classifier.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy  # Loads scipy.stats, which is slow, on first use.
from scipy.special import ndtr, ndtri

from helpers.audit.prevalence import ShareStatus
from helpers.audit.statistics import ALPHA, compute_binomial_interval, compute_effective_size
from helpers.classifiers import Predictions, decode_labels

TIED = -3
UNCHECKED = -2
NO_ANSWER = -1
TIE_LABEL = "(raters tie)"
MIN_CHECK_COUNT = 10
# The family-wise probability that a random subset is rejected as selected.
SELECTION_ALPHA = 0.001
CONFIDENCE_QUANTILES = (0.1, 0.25, 0.5)
# Added to the variance, because a subset without errors does not show that the error rate is zero.
ERROR_PSEUDOCOUNT = 0.5


class EncodedVotes(NamedTuple):
    """The votes on one attribute.

    Attributes
    ----------
    human_labels : int ndarray of shape (n,)
        The index of the class with most votes, `TIED`, `NO_ANSWER` or `UNCHECKED`.
    soft_labels : ndarray of shape (n, n_classes)
        One-hot for a majority, each class's fraction of the votes for a tie, and otherwise zero.
    rater_agreement : float
        The fraction of pairs of votes on a sample that agree, as in Krippendorff's alpha; NaN without a pair.
    """

    human_labels: np.ndarray
    soft_labels: np.ndarray
    rater_agreement: float


class CheckedEstimate(NamedTuple):
    """Prevalences as people perceive them.

    Attributes
    ----------
    prevalence : ndarray of shape (n_classes,)
    covariance : ndarray of shape (n_classes, n_classes)
    check_count, effective_size : float
        The equivalent numbers of independent checked faces, and of all faces.
    answered_fraction : float
        The fraction of the checked faces that people gave a class.
    """

    prevalence: np.ndarray
    covariance: np.ndarray
    check_count: float
    effective_size: float
    answered_fraction: float = 1.0

    def compute_set_sizes(self, class_masks: np.ndarray) -> np.ndarray:
        """Return the size of a random sample that would estimate each set of classes as precisely."""
        variances = np.vecdot(class_masks @ self.covariance, class_masks) + ERROR_PSEUDOCOUNT / self.check_count**2
        smoothed = (class_masks @ self.prevalence * self.check_count + 1) / (self.check_count + 2)
        return np.minimum(smoothed * (1 - smoothed) / variances * self.answered_fraction**2, self.effective_size)

    def compute_set_bounds(
        self, class_masks: np.ndarray, low_tail: float, high_tail: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return Wilson's bounds, which keep their coverage near 0 and 1, at these one-sided error probabilities."""
        prevalence = (class_masks @ self.prevalence).clip(0, 1)
        sizes = self.compute_set_sizes(class_masks)
        z = np.array([[ndtri(low_tail)], [-ndtri(high_tail)]])
        spread = z * np.sqrt(prevalence * (1 - prevalence) * sizes + z**2 / 4)
        low, high = (prevalence * sizes + z**2 / 2 + spread) / (sizes + z**2)
        return np.clip(low, 0, prevalence), np.clip(high, prevalence, 1)


def encode_votes(votes: pd.DataFrame, names: np.ndarray, classes: Sequence[str]) -> EncodedVotes:
    """Encode one attribute's rows of `read_ratings` for the samples in `names`. A vote may be outside `classes`."""
    votes = votes[votes["sample"].isin(names)]
    answers = votes[votes["label"] != ""]
    labels = list(dict.fromkeys([*classes, *answers["label"]]))
    vote_counts = answers.value_counts(["sample", "label"]).unstack(fill_value=0)
    counts = vote_counts.reindex(index=names, columns=labels, fill_value=0).to_numpy(float)
    totals = counts.sum(1)
    is_mode = (counts == counts.max(1, keepdims=True)) & (counts > 0)
    is_tied = is_mode.sum(1) > 1
    soft_labels = np.where(is_tied[:, None], counts / np.maximum(totals, 1)[:, None], is_mode)[:, : len(classes)]
    conditions = [~pd.Index(names).isin(votes["sample"]), is_tied, ~soft_labels.any(1)]
    human_labels = np.select(conditions, [UNCHECKED, TIED, NO_ANSWER], soft_labels.argmax(1))
    has_pair = totals > 1
    agreeing_votes = (counts * (counts - 1)).sum(1)[has_pair] / (totals[has_pair] - 1)
    rater_agreement = agreeing_votes.sum() / totals[has_pair].sum() if has_pair.any() else np.nan
    return EncodedVotes(human_labels, soft_labels, rater_agreement)


def estimate_checked_shares(
    predictions: Predictions,
    human_labels: np.ndarray,
    target: np.ndarray,
    cluster_ids: np.ndarray | None = None,
    soft_labels: np.ndarray | None = None,
) -> pd.DataFrame:
    """Estimate each class's prevalence among the samples to which people would give a class.

    Parameters
    ----------
    predictions : Predictions
    human_labels : int ndarray of shape (n,)
        A class index, `TIED`, `NO_ANSWER` or `UNCHECKED`.
    target : ndarray of shape (n_classes,)
    cluster_ids : int ndarray of shape (n,), optional
        Equal for duplicates and for faces of one image. By default every row is independent.
    soft_labels : ndarray of shape (n, n_classes), optional
        See `EncodedVotes`. By default, the one-hot encoding of `human_labels`.

    Returns
    -------
    DataFrame
        A row of shares.csv for each class; only the counts if fewer than `MIN_CHECK_COUNT` clusters have a class, or
        if the checked samples are not a random subset.
    """
    return build_checked_rows(
        predictions,
        human_labels,
        estimate_checked_prevalence(predictions, human_labels, cluster_ids, soft_labels),
        target,
    )


def build_checked_rows(
    predictions: Predictions, human_labels: np.ndarray, estimate: CheckedEstimate | ShareStatus, target: np.ndarray
) -> pd.DataFrame:
    """Build the rows of `estimate_checked_shares` from the result of `estimate_checked_prevalence`."""
    table = pd.DataFrame({"label": predictions.classes, "target": target})
    table["count"] = np.bincount(human_labels[human_labels >= 0], minlength=len(target))
    table["withheld"] = int(np.isin(human_labels, (NO_ANSWER, TIED)).sum())
    if isinstance(estimate, ShareStatus):
        return table.assign(status=estimate)
    class_masks = np.eye(len(target))
    low, high = estimate.compute_set_bounds(class_masks, ALPHA / 2, ALPHA / 2)
    null_standard_error = np.sqrt(np.maximum(target * (1 - target), 1e-12) / estimate.compute_set_sizes(class_masks))
    p_values = 2 * ndtr(-np.abs(estimate.prevalence - target) / null_standard_error)
    return table.assign(share=estimate.prevalence, low=low, high=high, p_value=p_values, status=ShareStatus.CHECKED)


def estimate_checked_prevalence(
    predictions: Predictions,
    human_labels: np.ndarray,
    cluster_ids: np.ndarray | None = None,
    soft_labels: np.ndarray | None = None,
) -> CheckedEstimate | ShareStatus:
    """Return the estimate behind `estimate_checked_shares`, or the reason that there is none."""
    class_count = len(predictions.classes)
    cluster_ids = np.arange(len(human_labels)) if cluster_ids is None else cluster_ids
    soft_labels = human_labels[:, None] == np.arange(class_count) if soft_labels is None else soft_labels
    if len(np.unique(cluster_ids[soft_labels.any(1)])) < MIN_CHECK_COUNT:
        return ShareStatus.TOO_FEW_CHECKS
    is_checked = human_labels != UNCHECKED
    check_count = compute_effective_size(cluster_ids[is_checked])
    if _compute_selection_p_value(predictions, is_checked, is_checked.sum() / check_count) < SELECTION_ALPHA:
        return ShareStatus.NONRANDOM_CHECKS

    y_proba = np.nan_to_num(predictions.probabilities, nan=1 / class_count)
    y_true = soft_labels[is_checked]
    is_answered = y_true.sum(1, keepdims=True)
    weights = _compute_power_tuning_weights(y_true, y_proba[is_checked], y_proba[~is_checked])
    unchecked_proba = np.zeros((1, class_count)) if is_checked.all() else y_proba[~is_checked]
    rectified_means = y_true.mean(0) + weights * (unchecked_proba.mean(0) - y_proba[is_checked].mean(0))
    # The checked samples are known, so only the unchecked samples' totals are estimated, within their feasible range.
    unchecked_totals = np.maximum(0, rectified_means * len(is_checked) - y_true.sum(0))
    unchecked_totals *= min(1, (~is_checked).sum() / max(unchecked_totals.sum(), 1e-12))
    totals = y_true.sum(0) + unchecked_totals
    prevalence = totals / totals.sum()

    residuals = y_true - prevalence * is_answered - weights * y_proba[is_checked]
    covariance = _compute_clustered_covariance(residuals, weights * unchecked_proba, is_checked, cluster_ids)
    return CheckedEstimate(prevalence, covariance, check_count, compute_effective_size(cluster_ids), is_answered.mean())


def count_confusions(predictions: Predictions, human_labels: np.ndarray) -> pd.DataFrame:
    """Count the checked samples by human label and most probable class. A missing class is the empty string."""
    is_checked = human_labels != UNCHECKED
    majority_labels = decode_labels(np.maximum(human_labels[is_checked], NO_ANSWER), predictions.classes)
    columns = {
        "people": np.where(human_labels[is_checked] == TIED, TIE_LABEL, majority_labels),
        "labeller": decode_labels(predictions.argmax_indices[is_checked], predictions.classes),
    }
    return pd.DataFrame(columns).value_counts().sort_index().reset_index(name="faces")


def compute_agreement(predictions: Predictions, votes: EncodedVotes, cluster_ids: np.ndarray) -> pd.DataFrame:
    """Compute how often the most probable class equals the human label.

    An unscored sample is an error. A tied sample is correct by the fraction of its votes for that class.
    """
    is_answered = votes.soft_labels.any(1)
    is_predicted = predictions.argmax_indices[:, None] == np.arange(len(predictions.classes))
    agreement = votes.soft_labels[is_predicted].sum() / votes.soft_labels.sum() if is_answered.any() else np.nan
    size = compute_effective_size(cluster_ids[is_answered])
    low, high = compute_binomial_interval(np.nan_to_num(agreement) * size, size)
    row = {"faces": is_answered.sum(), "agreement": agreement, "low": low, "high": high}
    return pd.DataFrame([row]).assign(
        checked=(votes.human_labels != UNCHECKED).sum(),
        ties=(votes.human_labels == TIED).sum(),
        rater_agreement=votes.rater_agreement,
    )


def _compute_selection_p_value(predictions: Predictions, is_checked: np.ndarray, design_effect: float) -> float:
    """Test whether the checked samples differ from the rest in predicted class, in being scored or in confidence.

    Each indicator gets Fisher's exact test, with Bonferroni's correction. Counts are divided by `design_effect`,
    because the samples of a cluster may be drawn together.
    """
    if is_checked.all():
        return 1.0
    confidence = np.nan_to_num(predictions.probabilities).max(1)
    is_predicted = predictions.argmax_indices[:, None] == np.arange(-1, len(predictions.classes))
    indicators = np.hstack([is_predicted, confidence[:, None] < np.quantile(confidence, CONFIDENCE_QUANTILES)])
    checked_positive, checked_negative, unchecked_positive, unchecked_negative = (
        np.rint((indicators[mask] == value).sum(0) / design_effect).astype(int)
        for mask in (is_checked, ~is_checked)
        for value in (True, False)
    )
    checked_total = checked_positive + checked_negative
    total = checked_total + unchecked_positive + unchecked_negative
    parameters = (total, checked_positive + unchecked_positive, checked_total)
    lower_tails = scipy.stats.hypergeom.cdf(checked_positive, *parameters)
    upper_tails = scipy.stats.hypergeom.sf(checked_positive - 1, *parameters)
    return min(1.0, 2 * indicators.shape[1] * float(np.minimum(lower_tails, upper_tails).min()))


def _compute_clustered_covariance(
    residuals: np.ndarray, unchecked_terms: np.ndarray, is_checked: np.ndarray, cluster_ids: np.ndarray
) -> np.ndarray:
    """Return the cluster-robust covariance of the mean of `residuals` plus the mean of `unchecked_terms`."""
    cluster_count = len(np.unique(cluster_ids[is_checked]))
    bessel_factor = np.sqrt(cluster_count / max(1, cluster_count - 1))
    influences = np.zeros((len(is_checked), residuals.shape[1]))
    influences[is_checked] = bessel_factor * (residuals - residuals.mean(0)) / len(residuals)
    influences[~is_checked] = (unchecked_terms - unchecked_terms.mean(0)) / len(unchecked_terms)
    cluster_influences = pd.DataFrame(influences).groupby(cluster_ids).sum().to_numpy()
    return cluster_influences.T @ cluster_influences


def _compute_power_tuning_weights(
    y_true: np.ndarray, checked_proba: np.ndarray, unchecked_proba: np.ndarray
) -> np.ndarray:
    """Return the weight of the predictions that minimizes each class's variance, clipped to [0, 1] as in ppi_py."""
    if not len(unchecked_proba):
        return np.zeros(y_true.shape[1])
    covariance = ((y_true - y_true.mean(0)) * (checked_proba - checked_proba.mean(0))).mean(0)
    variance = np.vstack([checked_proba, unchecked_proba]).var(0, ddof=1)
    return np.clip(covariance / ((1 + len(y_true) / len(unchecked_proba)) * variance + 1e-12), 0, 1)
