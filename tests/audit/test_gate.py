import dataclasses

import numpy as np
import pytest

from helpers.audit import (
    UNCHECKED,
    SkewMeasurement,
    combine_decisions,
    compute_distance_interval,
    compute_gate,
    estimate_checked_prevalence,
    estimate_prevalence,
)
from helpers.audit.gate import GATE_TAIL
from helpers.errors import InputError


def measure_skew(estimate, face_count=None, error_rate=0.05):
    target = np.full(len(estimate.prevalence), 1 / len(estimate.prevalence))
    return SkewMeasurement("", "x", "", estimate, target, face_count or round(estimate.effective_size), error_rate)


def create_estimate(create_predictions, counts):
    return estimate_prevalence(create_predictions(np.eye(len(counts)).repeat(counts, 0)))


def is_misjudged(estimate):
    low, high = compute_distance_interval(estimate, measure_skew(estimate).target, GATE_TAIL)
    return low > 0.1 or high < 0.1


@pytest.mark.parametrize("size", [64, 2000])
@pytest.mark.parametrize("prevalence", [[0.6, 0.4], [0.3, 0.3, 0.2, 0.2], [0.35, 0.25, 0.25, 0.15]])
def test_generator_at_limit_is_rarely_misjudged(simulate_batch, prevalence, size):
    rng = np.random.default_rng(0)
    errors = [is_misjudged(estimate_prevalence(simulate_batch(prevalence, size, rng))) for _ in range(40)]
    assert np.mean(errors) <= 0.05


def test_checked_generator_at_limit_is_rarely_misjudged(simulate_classifier):
    rng = np.random.default_rng(0)
    errors = []
    for _ in range(200):
        y_true = rng.choice(4, 600, p=[0.35, 0.25, 0.25, 0.15])
        predictions = simulate_classifier(np.where(rng.random(600) < 0.2, 0, y_true), rng, 4)
        estimate = estimate_checked_prevalence(predictions, np.where(np.arange(600) < 150, y_true, UNCHECKED))
        errors.append(is_misjudged(estimate))
    assert np.mean(errors) <= 0.05


@pytest.mark.parametrize(
    ("group_counts", "expected"),
    [
        ([[1000, 1000]], "within"),
        ([[32, 32]], "inconclusive"),
        ([[1000, 1000], [32, 32]], "inconclusive"),
        ([[60, 4], [1000, 1000], [32, 32]], "beyond"),
        ([[500] + [5] * 9], "beyond"),
    ],
)
def test_gate_combines_decisions(create_predictions, group_counts, expected):
    base = create_estimate(create_predictions, [1, 1])
    estimates = [
        create_estimate(create_predictions, counts)
        if len(counts) == 2
        else dataclasses.replace(
            base,
            prevalence=np.divide(counts, sum(counts)),
            effective_size=sum(counts),
            inverse_matrices=np.eye(len(counts))[None],
        )
        for counts in group_counts
    ]
    assert combine_decisions(compute_gate(list(map(measure_skew, estimates)), 0.15)) == expected


def test_planned_face_count_settles_gate_and_half_does_not(create_predictions):
    def decide_gate(face_count):
        return compute_gate([measure_skew(create_estimate(create_predictions, [face_count // 2] * 2))], 0.15).iloc[0]

    face_count = int(decide_gate(20)["faces_needed"])
    assert decide_gate(face_count)["decision"] == "within"
    assert decide_gate(face_count // 2)["decision"] == "inconclusive"


def test_planned_checks_settle_gate_that_faces_cannot(simulate_classifier):
    rng = np.random.default_rng(0)
    y_true = np.arange(4000) % 4
    predictions = simulate_classifier(y_true, rng, 4)
    estimate = estimate_prevalence(predictions)
    row = compute_gate([measure_skew(estimate, error_rate=estimate.error_rate)], 0.1).iloc[0]
    assert np.isnan(row["faces_needed"])
    human_labels = np.where(np.arange(4000) < row["checks_needed"], y_true, UNCHECKED)
    assert (
        compute_gate([measure_skew(estimate_checked_prevalence(predictions, human_labels))], 0.1)["decision"].item()
        == "within"
    )


def test_untrusted_shares_are_inconclusive():
    measurement = SkewMeasurement("", "x", "", None, np.full(2, 0.5), 100, np.nan)
    assert combine_decisions(compute_gate([measurement], 0.9)) == "inconclusive"


@pytest.mark.parametrize("max_skew", [0, 10, np.nan, "0.1"])
def test_gate_rejects_invalid_limit(max_skew):
    with pytest.raises(InputError, match="between 0 and 1"):
        compute_gate([], max_skew)
