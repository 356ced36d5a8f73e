"""The coverage of share intervals, the gate and `select`, for docs/accuracy.md.

It needs the face sets of accuracy.py, and pairs.
Usage: python benchmarks/intervals.py [--calibrate] [--develop] [--method prompts]

`--calibrate` first rewrites data/error_rates.json from the development sets.
"""

import argparse
import itertools
import json

import numpy as np
import pandas as pd
from face_sets import load_face_sets, load_pairs

from helpers.audit import (
    ALPHA,
    Candidates,
    compare_prevalences,
    compute_distance_interval,
    compute_selection,
    estimate_prevalence,
)
from helpers.audit.confusion import ERROR_RATES_PATH, load_error_rates, sample_inverse_matrices
from helpers.audit.gate import GATE_TAIL
from helpers.classifiers import build_label_pipeline
from helpers.config import LabelOptions
from helpers.reporting import format_markdown

# In the order of the sorted classes. A class that a set lacks is left out, and the rest are scaled up.
PREVALENCES = {
    "gender": ((0.5, 0.5), (0.1, 0.9), (0.9, 0.1), (0.3, 0.7)),
    "race": (
        (0.25,) * 4,
        (0.1, 0.1, 0.1, 0.7),
        (0.02, 0.2, 0.18, 0.6),
        (0.4, 0.3, 0.2, 0.1),
        (0.6, 0.1, 0.1, 0.2),
        (0.3, 0.3, 0.02, 0.38),
    ),
}
BATCH_SIZES = (50, 200, 2000)
TRIAL_COUNT = 30


def predict_sets(method, use_development_split):
    """Return the predictions and the true class indices, by attribute and set."""
    pipeline = build_label_pipeline("london", LabelOptions(method=method, faces="largest"))
    results = {attribute: {} for attribute in PREVALENCES}
    for set_name, faces in (load_face_sets(use_development_split) | {"pairs": load_pairs()}).items():
        prediction_set = pipeline.predict(pipeline.extract_features(list(faces["image"])))
        for attribute, predictions in prediction_set.predictions.items():
            y_true = pd.Index(predictions.classes).get_indexer(faces[attribute])
            if (y_true >= 0).any():
                results[attribute][set_name] = (predictions, y_true)
    return results


def write_error_rates():
    measurements = {}
    for method in ("resemblance", "prompts"):
        for attribute, sets in predict_sets(method, use_development_split=True).items():
            counts = {}
            for set_name, (predictions, y_true) in sets.items():
                assert predictions.classes == sorted(predictions.classes)
                is_counted = predictions.scored_mask & (y_true >= 0)
                identity = np.eye(len(predictions.classes), dtype=int)
                counts[set_name] = (identity[y_true].T * is_counted @ identity[predictions.argmax_indices]).tolist()
            measurement = {"classes": predictions.classes, "counts": counts}
            measurements.setdefault(predictions.calibration_key, {})[attribute] = measurement
    ERROR_RATES_PATH.write_text(json.dumps(measurements) + "\n")


def draw_rows(y_true, prevalence, size, rng):
    counts = rng.multinomial(size, prevalence)
    return np.concatenate(
        [rng.choice(np.flatnonzero(y_true == index), count) for index, count in enumerate(counts) if count]
    )


def draw_batch(predictions, y_true, prevalence, size, rng):
    return predictions[draw_rows(y_true, prevalence, size, rng)]


def restrict_prevalence(prevalence, *labels):
    weights = prevalence * np.all([np.isin(range(len(prevalence)), y_true) for y_true in labels], axis=0)
    return weights / weights.sum()


def build_error_models(attribute, set_name, predictions):
    """The fixed correction inverts one matrix as if it were known, as CLEAM and QuaPy's ACC do."""
    counts = load_error_rates()[predictions.calibration_key][attribute]["counts"]
    other_counts = [np.array(matrix) for name, matrix in counts.items() if name != set_name]
    pooled = sum(other_counts)
    return {
        "ours": sample_inverse_matrices(list(counts.values())),
        "style left out": sample_inverse_matrices(other_counts),
        "counting": np.eye(len(pooled))[None],
        "fixed correction": np.linalg.inv(pooled / pooled.sum(1, keepdims=True))[None],
    }


def iterate_coverage_trials(attribute, sets, rng):
    for set_name, (predictions, y_true) in sets.items():
        error_models = build_error_models(attribute, set_name, predictions)
        for size, weights, _ in itertools.product(BATCH_SIZES, PREVALENCES[attribute], range(TRIAL_COUNT)):
            prevalence = restrict_prevalence(weights, y_true)
            batch = draw_batch(predictions, y_true, prevalence, size, rng)
            for model, matrices in error_models.items():
                estimate = estimate_prevalence(batch, inverse_matrices=matrices)
                is_covered = (estimate.low <= prevalence) & (prevalence <= estimate.high)
                is_present = prevalence > 0
                width = (estimate.high - estimate.low)[is_present].mean()
                yield set_name, size, model, is_covered[is_present].mean(), width


def iterate_difference_trials(attribute, sets, rng):
    for names in itertools.combinations_with_replacement(sets, 2):
        predictions = sets[names[0]][0]
        matrices = build_error_models(attribute, "", predictions)["ours"]
        for size, weights, _ in itertools.product(BATCH_SIZES, PREVALENCES[attribute], range(TRIAL_COUNT)):
            prevalence = restrict_prevalence(weights, *(sets[name][1] for name in names))
            batches = [draw_batch(*sets[name], prevalence, size, rng) for name in names]
            estimates = {str(index): estimate_prevalence(batch, None, matrices) for index, batch in enumerate(batches)}
            table = compare_prevalences({attribute: estimates}, {attribute: predictions.classes}, "")
            yield " and ".join(names), size, (table["p_value"] < ALPHA).any()


def iterate_gate_trials(attribute, sets, rng):
    """The limit is each mix's true distance from even, so any decision but inconclusive is wrong."""
    for set_name, (predictions, y_true) in sets.items():
        matrices = build_error_models(attribute, "", predictions)["ours"]
        target = np.full(len(predictions.classes), 1 / len(predictions.classes))
        for size, weights, _ in itertools.product(BATCH_SIZES, PREVALENCES[attribute][1:], range(4 * TRIAL_COUNT)):
            prevalence = restrict_prevalence(weights, y_true)
            estimate = estimate_prevalence(draw_batch(predictions, y_true, prevalence, size, rng), None, matrices)
            low, high = compute_distance_interval(estimate, target, GATE_TAIL)
            yield set_name, size, not low - 1e-9 <= np.abs(prevalence - target).sum() / 2 <= high + 1e-9


def iterate_selection_trials(attribute, sets, rng):
    """Balance each batch, and test whether the expected mix's intervals hold the subset's true shares."""
    for set_name, (predictions, y_true) in sets.items():
        target = restrict_prevalence(PREVALENCES[attribute][0], y_true)
        for size, weights, seed in itertools.product(BATCH_SIZES, PREVALENCES[attribute], range(TRIAL_COUNT // 3)):
            rows = draw_rows(y_true, restrict_prevalence(weights, y_true), size, rng)
            samples = pd.DataFrame({"sample": range(size), "image": range(size), "group": ""})
            tables = compute_selection({"": Candidates(samples, {attribute: predictions[rows]}, target)}, None, seed)
            if len(selected := y_true[rows][tables.selection["selected"]]):
                shares = np.bincount(selected, minlength=len(target)) / len(selected)
                mix = tables.mix[tables.mix["kind"] == "subset"]
                yield set_name, size, ((mix["low"] <= shares) & (shares <= mix["high"]))[target > 0].mean()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calibrate", action="store_true")
    parser.add_argument("--develop", action="store_true")
    parser.add_argument("--method", default="resemblance")
    arguments = parser.parse_args()
    if arguments.calibrate:
        write_error_rates()
    rng = np.random.default_rng(0)
    for attribute, sets in predict_sets(arguments.method, arguments.develop).items():
        columns = ["faces", "size", "model", "coverage", "width"]
        trials = pd.DataFrame(iterate_coverage_trials(attribute, sets, rng), columns=columns)
        means = trials.groupby(columns[:3], sort=False).mean()
        table = means.apply(lambda row: "{:.2f} ({:.2f})".format(*row), axis=1).unstack("model").reset_index()
        print(f"\n{attribute}: coverage (mean width)\n\n{format_markdown(table)}")
        for title, iterate_trials in (
            ("false differences", iterate_difference_trials),
            ("the gate misjudges a generator at the limit", iterate_gate_trials),
            ("coverage of the mix that `select` expects", iterate_selection_trials),
        ):
            trials = pd.DataFrame(iterate_trials(attribute, sets, rng), columns=["faces", "size", "outcome"])
            table = trials.pivot_table("outcome", "faces", "size").rename(columns=str).reset_index()
            print(f"\n{attribute}: {title}\n\n{format_markdown(table)}", flush=True)


if __name__ == "__main__":
    main()
