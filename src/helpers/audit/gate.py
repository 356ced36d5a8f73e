"""The total variation from a target: its interval, and the decision whether it is within a limit."""

import bisect
import dataclasses
import itertools
from collections.abc import Callable, Sequence
from enum import StrEnum
from typing import NamedTuple

import numpy as np
import pandas as pd

from helpers.audit.error_model import PrevalenceEstimate
from helpers.audit.ppi import MIN_CHECK_COUNT, CheckedEstimate
from helpers.audit.statistics import ALPHA
from helpers.errors import InputError

type Estimate = PrevalenceEstimate | CheckedEstimate

MAX_SUBSET_CLASSES = 8
# Below ALPHA / 2, since the error model is a mixture of styles, and the hardest style fills one tail.
GATE_TAIL = 0.02
PLANNED_SIZES = [round(digits * 10**power) for power in range(1, 6) for digits in (1, 1.5, 2, 3, 4, 5, 6, 8)]
GATE_COLUMNS = [
    "group", "attribute", "method", "decision", "max_skew", "total_variation", "low", "high", "faces", "faces_needed",
    "checks_needed", "faces_needed_with_checks",
]  # fmt: skip


class GateDecision(StrEnum):
    """Where an interval lies relative to the limit. Of several decisions, the last in this order holds."""

    WITHIN = "within"
    INCONCLUSIVE = "inconclusive"
    BEYOND = "beyond"


class SkewMeasurement(NamedTuple):
    """One method's evidence on one attribute of one group.

    Attributes
    ----------
    group, attribute, method : str
    estimate : PrevalenceEstimate, CheckedEstimate or None
        None if the shares cannot be trusted.
    target : ndarray of shape (n_classes,)
    face_count : int
    error_rate : float
        How often the classifier is expected to disagree with people.
    """

    group: str
    attribute: str
    method: str
    estimate: Estimate | None
    target: np.ndarray
    face_count: int
    error_rate: float


def compute_distance_interval(
    estimate: Estimate, target: np.ndarray, tail: float = ALPHA / 2, test_count: int = 1
) -> tuple[float, float]:
    """Compute an interval for the total variation from `target`: the largest excess of any set of classes.

    Parameters
    ----------
    estimate : PrevalenceEstimate or CheckedEstimate
    target : ndarray of shape (n_classes,)
    tail : float
        The probability that either end is wrong.
    test_count : int
        The Bonferroni factor of the lower end.

    Returns
    -------
    low, high : float
    """
    if len(target) > MAX_SUBSET_CLASSES:  # There are too many sets, so the classes' simultaneous bounds are added.
        bounds = estimate.compute_set_bounds(np.eye(len(target)), tail / len(target) / test_count, tail / len(target))
        low, high = (bounds - target).clip(0).sum(1)
        return float(low), float(min(high, 1))
    class_masks = np.array(list(itertools.product([0, 1], repeat=len(target)))[1:-1])
    # Any set may raise the lower end by chance, except with its complement. The upper end needs only the largest.
    bounds = estimate.compute_set_bounds(class_masks, tail / (len(class_masks) / 2) / test_count, tail)
    low, high = (bounds - class_masks @ target).max(1).clip(0)
    return float(low), float(high)


def compute_gate(measurements: Sequence[SkewMeasurement], max_skew: float) -> pd.DataFrame:
    """Decide whether each total variation is within `max_skew`.

    One measurement beyond the limit fails the gate, so the lower ends are corrected for their number. Passing needs
    every upper end, which needs no correction.

    Parameters
    ----------
    measurements : sequence of SkewMeasurement
    max_skew : float
        Between 0 and 1.

    Returns
    -------
    DataFrame
        With `GATE_COLUMNS`. The last three are NaN unless that many would settle an inconclusive row.
    """
    if not (isinstance(max_skew, int | float) and 0 < max_skew < 1):
        raise InputError(f"{max_skew=} must be a number between 0 and 1, such as 0.1.")
    rows = [_decide_measurement(measurement, max_skew, len(measurements)) for measurement in measurements]
    return pd.DataFrame(rows, columns=GATE_COLUMNS)


def combine_decisions(gate: pd.DataFrame) -> GateDecision:
    """Return the decision on all rows of `gate`, a result of `compute_gate`."""
    return max(map(GateDecision, gate["decision"]), key=list(GateDecision).index)


def _decide_measurement(measurement: SkewMeasurement, max_skew: float, test_count: int) -> dict[str, object]:
    estimate = measurement.estimate
    row = measurement._asdict() | {"max_skew": max_skew, "faces": measurement.face_count}
    if estimate is None:
        return row | {"decision": GateDecision.INCONCLUSIVE}

    def is_decisive(candidate: Estimate) -> bool:
        low, high = compute_distance_interval(candidate, measurement.target, GATE_TAIL, test_count)
        return low > max_skew or high < max_skew

    low, high = compute_distance_interval(estimate, measurement.target, GATE_TAIL, test_count)
    row |= {"total_variation": np.abs(estimate.prevalence - measurement.target).sum() / 2, "low": low, "high": high}
    if low > max_skew or high < max_skew:
        return row | {"decision": GateDecision.BEYOND if low > max_skew else GateDecision.WITHIN}
    return row | {"decision": GateDecision.INCONCLUSIVE} | _plan_sample_sizes(measurement, estimate, is_decisive)


def _plan_sample_sizes(
    measurement: SkewMeasurement, estimate: Estimate, is_decisive: Callable[[Estimate], bool]
) -> dict[str, object]:
    """Find the numbers of faces and checks at which the present prevalences would give a decision."""
    prevalence = estimate.prevalence
    independence = estimate.effective_size / measurement.face_count
    # The fraction of a label's variance that the predictions leave unexplained, if errors are symmetric.
    residual_ratio = 1 - max(0, 1 - measurement.error_rate / (1 - 1 / len(prevalence))) ** 2

    def is_decisive_with_checks(face_count: float, check_count: float) -> bool:
        variance_factor = (residual_ratio / check_count + (1 - residual_ratio) / face_count) / independence
        covariance = (np.diag(prevalence) - np.outer(prevalence, prevalence)) * variance_factor
        return is_decisive(
            CheckedEstimate(prevalence, covariance, check_count * independence, face_count * independence)
        )

    plan: dict[str, object] = {}
    if isinstance(estimate, PrevalenceEstimate):
        plan["faces_needed"] = _find_first_size(
            lambda size: is_decisive(dataclasses.replace(estimate, effective_size=size * independence)),
            measurement.face_count + 1,
        )
    min_face_count = _find_first_size(lambda size: is_decisive_with_checks(size, size), MIN_CHECK_COUNT)
    if np.isfinite(min_face_count):
        # At the smallest number of faces all would need a check, and faces cost less than checks.
        face_count = measurement.face_count if min_face_count <= measurement.face_count else 2 * min_face_count
        present_count = estimate.check_count / independence if isinstance(estimate, CheckedEstimate) else 0
        check_count = _find_first_size(
            lambda size: is_decisive_with_checks(face_count, min(size, face_count)),
            max(MIN_CHECK_COUNT, present_count + 1),
        )
        plan |= {"checks_needed": np.fmin(check_count, face_count), "faces_needed_with_checks": face_count}
    return plan


def _find_first_size(is_sufficient: Callable[[int], bool], min_size: float) -> float:
    sizes = [size for size in PLANNED_SIZES if size >= min_size]
    if not sizes or not is_sufficient(sizes[-1]):
        return np.nan
    return sizes[bisect.bisect_left(sizes, True, key=is_sufficient)]
