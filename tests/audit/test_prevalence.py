import dataclasses

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from helpers.audit import (
    build_share_rows,
    compute_distance_interval,
    compute_overall_tests,
    count_label_shares,
    estimate_prevalence,
    validate_target,
)
from helpers.audit.confusion import load_error_rates
from helpers.classifiers import Predictions, build_label_pipeline
from helpers.config import LabelOptions
from helpers.datasets import Reference
from helpers.errors import InputError, SampleStatus


def test_prevalence_is_unbiased_by_underconfident_predictions(create_predictions):
    estimate = estimate_prevalence(create_predictions(np.repeat([[0.7, 0.3], [0.3, 0.7]], [3000, 7000], axis=0)))
    assert estimate.prevalence[0] == 0.3
    assert estimate.low[0] < 0.3 < estimate.high[0]
    assert estimate.compute_p_values(np.array([0.3001, 0.6999]))[0] > 0.05
    assert estimate.compute_p_values(np.array([0.5, 0.5]))[0] < 0.05


def test_prevalence_counts_low_margin_rows_but_not_unscored_rows(create_predictions):
    predictions = create_predictions([[0.51, 0.49], [0, 1], [np.nan] * 2])
    assert estimate_prevalence(predictions).prevalence.tolist() == [0.5, 0.5]


@given(
    counts=st.lists(st.integers(0, 60), min_size=2, max_size=4).filter(sum),
    target=st.floats(0, 1),
    validation_error=st.floats(0, 0.3),
)
def test_interval_agrees_with_p_value(create_predictions, counts, target, validation_error):
    estimate = estimate_prevalence(create_predictions(np.eye(len(counts)).repeat(counts, 0), validation_error))
    for value in (target, *estimate.low, *estimate.high, *estimate.low - 1e-9, *estimate.high + 1e-9):
        is_outside = (value < estimate.low) | (value > estimate.high)
        assert ((estimate.compute_p_values(np.full(len(counts), value)) < 0.05) == is_outside).all()


@pytest.mark.parametrize("signal", [2, 3])
@pytest.mark.parametrize("prevalence", [(0.25,) * 4, (0.02, 0.1, 0.18, 0.7), (0.1, 0.9)])
def test_interval_covers_true_prevalence(simulate_batch, prevalence, signal):
    rng = np.random.default_rng(0)
    estimates = [estimate_prevalence(simulate_batch(prevalence, 200, rng, signal)) for _ in range(50)]
    low = np.array([estimate.low for estimate in estimates])
    high = np.array([estimate.high for estimate in estimates])
    assert np.mean((low <= prevalence) & (prevalence <= high)) >= 0.92
    assert np.mean(high - low) < (0.24 if signal == 3 else 0.3)


@pytest.fixture
def simulate_overall_tests(simulate_batch):
    def run_trials(prevalence, trial_count):
        rng = np.random.default_rng(0)
        tables = []
        for trial in range(trial_count):
            predictions = simulate_batch(prevalence, 200, rng)
            shares = build_share_rows(predictions, estimate_prevalence(predictions), np.full(4, 0.25))
            tables.append(shares.assign(group=trial, attribute="x", method="m"))
        return compute_overall_tests(pd.concat(tables))

    return run_trials


def test_overall_test_keeps_its_size(simulate_overall_tests):
    assert (simulate_overall_tests(np.full(4, 0.25), 150)["p_value"] < 0.05).mean() <= 0.07


def test_overall_test_detects_rare_class(simulate_overall_tests):
    overall = simulate_overall_tests((0.02, 0.32, 0.33, 0.33), 20)
    assert (overall["p_value"] < 0.05).all()


def test_overall_distances_match_closed_form():
    shares = pd.DataFrame({"share": [1.0, 0], "target": 0.5, "p_value": 0.01})
    overall = compute_overall_tests(shares.assign(group="", attribute="x", method="m"))
    distances = overall[["fairness_discrepancy", "kl_divergence", "total_variation"]].iloc[0]
    assert distances.tolist() == pytest.approx([0.5**0.5, np.log(2), 0.5])


def test_label_shares_exclude_labels_outside_the_pair():
    label_table = pd.DataFrame({"attribute": "x", "method": "m", "label": ["a", "a", "a", "b", "c", ""]})
    shares = count_label_shares(label_table, {"x": ["a", "b"]})
    assert shares[["share", "withheld", "p_value"]].to_numpy().tolist() == [[0.75, 2, 0.625], [0.25, 2, 0.625]]


def test_label_shares_use_replacement_sign_test():
    label_table = pd.DataFrame({"attribute": "x", "method": "m", "label": ["a", "b"]})
    shares = count_label_shares(label_table, {"x": ["a", "b"]}, lambda labels, classes: 0.123)
    assert (shares["p_value"] == 0.123).all()


@pytest.mark.parametrize(
    ("target", "message"),
    [("reference", "no reference"), ({"y": {"a": 1}}, "not in use"), ({"x": {"a": 0.7, "b": 0.7}}, "sum to 1")],
)
def test_validate_target_rejects_invalid_target(target, message):
    with pytest.raises(InputError, match=message):
        validate_target(target, {"x": ["a", "b"]}, Reference.create_empty())


def test_counted_shares_treat_cluster_as_one_observation():
    label_table = pd.DataFrame({"attribute": "x", "method": "paper", "label": list("aaaaab")})
    rows = np.arange(6).repeat(3)
    expected = count_label_shares(label_table, {"x": ["a", "b"]})
    actual = count_label_shares(label_table.iloc[rows], {"x": ["a", "b"]}, cluster_ids=rows)
    np.testing.assert_allclose(actual[["low", "high", "p_value"]], expected[["low", "high", "p_value"]])


def test_unscored_faces_cannot_create_a_finding(create_predictions):
    predictions = create_predictions(np.eye(2).repeat([40, 120], 0).tolist() + [[np.nan] * 2] * 80)
    target = np.full(2, 0.5)
    assert (estimate_prevalence(predictions).compute_p_values(target) < 0.05).all()  # 80 images without a face.
    status = np.where(predictions.scored_mask, predictions.status, SampleStatus.OUT_OF_DISTRIBUTION)
    assert (estimate_prevalence(dataclasses.replace(predictions, status=status)).compute_p_values(target) > 0.5).all()


@pytest.mark.parametrize("attribute", ["gender", "race"])
def test_interval_covers_prevalence_in_every_measured_style(attribute):
    rng = np.random.default_rng(0)
    calibration_key, measurements = next(iter(load_error_rates().items()))
    classes = measurements[attribute]["classes"]
    prevalence = np.append(np.full(len(classes) - 1, 0.1), 1 - 0.1 * (len(classes) - 1))
    for style in ("OMI", "FairFace"):
        counts = np.array(measurements[attribute]["counts"][style])
        predicted_counts = rng.multinomial(2000, prevalence @ (counts / counts.sum(1, keepdims=True)))
        probabilities = np.eye(len(classes)).repeat(predicted_counts, 0)
        predictions = Predictions.from_probabilities(classes, probabilities, np.zeros(2000, np.uint8))
        estimate = estimate_prevalence(dataclasses.replace(predictions, calibration_key=calibration_key))
        assert ((estimate.low <= prevalence) & (prevalence <= estimate.high)).all()


def test_default_classifier_has_measured_error_rates():
    pipeline = build_label_pipeline("london", LabelOptions()).fit()
    assert pipeline.classifiers_["race"].calibration_key_ in load_error_rates()


@pytest.mark.parametrize(("counts", "distance"), [([100] * 4, 0), ([400, 0, 0, 0], 0.75), ([200, 200, 0, 0], 0.5)])
def test_distance_interval_holds_total_variation(create_predictions, counts, distance):
    estimate = estimate_prevalence(create_predictions(np.eye(4).repeat(counts, 0)))
    low, high = compute_distance_interval(estimate, np.full(4, 0.25))
    assert low <= distance <= high
    assert (low > 0) == (distance > 0)
