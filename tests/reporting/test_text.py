import dataclasses
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from helpers.audit import compute_audit
from helpers.classifiers import Predictions, PredictionSet
from helpers.config import Options, Study
from helpers.datasets import Reference
from helpers.errors import SampleStatus
from helpers.features import FeatureBatch
from helpers.reporting import (
    SYNTHETIC_REFERENCE_NOTICE,
    build_share_display,
    describe_audit,
    describe_classifier,
    format_status,
    format_summary,
    summarize_replication,
)


def audit_counts(*group_counts, shift_score=0.0, is_synthetic_reference=False):
    """Audit groups that have the given numbers of samples in the classes a and b."""
    groups = {}
    for index, counts in enumerate(group_counts):
        batch = FeatureBatch.from_names([f"{index}/{row}" for row in range(sum(counts))])
        predictions = Predictions.from_probabilities(["a", "b"], np.eye(2).repeat(counts, 0), batch.status)
        predictions = dataclasses.replace(predictions, shift_scores=np.full(len(batch), shift_score))
        groups[f"g{index}"] = PredictionSet("resemblance", batch, {"x": predictions}, batch.details)
    tables = compute_audit(groups, Reference.create_empty(), Options())
    return describe_audit(tables, is_synthetic_reference=is_synthetic_reference, uses_network=False)


def test_every_status_has_distinct_text():
    assert len({format_status(status, "8x8") for status in SampleStatus}) == len(SampleStatus)


def test_verdict_names_skew_and_group_difference():
    skewed, even, difference = audit_counts([90, 10], [50, 50]).verdict
    assert skewed.startswith("In g0, x is skewed towards a, at 90%")
    assert even.startswith("In g1, x shows no clear skew")
    assert "g0 is 40 percentage points" in difference


def test_verdict_summarizes_many_groups():
    verdict = audit_counts(*[[50, 50]] * 4, [5, 95]).verdict
    assert verdict[0].startswith("X is skewed in 1 of 5 groups")
    assert "g4 is furthest from the target: x is skewed towards b" in verdict[0]


def test_tiny_p_value_is_shown_as_upper_bound():
    result = audit_counts([90, 10])
    assert build_share_display(result.shares)["p"].tolist() == ["< 0.0001"] * 2
    assert "against 0.50: p < 0.0001" in format_summary(result)


def test_distribution_shift_replaces_shares_with_note():
    result = audit_counts([5, 5], shift_score=1.1)
    assert result.shares["share"].isna().all()
    assert "too unlike the reference" in result.verdict[0]
    assert 'signature="deep"' in result.verdict[0]


def test_synthetic_reference_marks_verdict_and_every_table():
    result = audit_counts([5, 5], is_synthetic_reference=True)
    assert result.verdict[0] == SYNTHETIC_REFERENCE_NOTICE
    assert all(note.endswith("stand-ins") for table in result.tables.values() for note in table["note"])


def test_replication_summary_separates_successes_from_failures():
    table_one = pd.DataFrame({"attribute": ["gender", "race"], "method": "Ridge", "p-value": [0.5, 0.01]})
    aucs = pd.DataFrame({"attribute": ["gender", "race"], "folds": "by person", "AUC": 0.9})
    trials = pd.DataFrame({"true share": [0.1, 0.9], "batch share": [0.1, 0.9], "found": [0.45, 0.55], "class": "male"})
    trials = trials.assign(attribute="gender", method="paper", low=0, high=1, passes=True, accuracy=0.5)
    reproduced, not_reproduced = summarize_replication(table_one, aucs, trials)
    assert "split evenly for gender;" in reproduced
    assert reproduced.endswith("as well as published for gender and race.")
    assert "finds 55% male in batches known to be 90% so; Ridge's labels split unevenly for race" in not_reproduced


@pytest.mark.parametrize(
    ("labels", "expected"), [([], "No classifier"), (["male", "robot", ""], "counted: robot (1).")]
)
def test_classifier_description_reports_absence_and_unmatched_labels(demo_reference, labels, expected):
    label_table = pd.DataFrame({"label": labels, "attribute": "gender"})
    assert expected in describe_classifier(Study(classifier="tags.csv"), label_table, demo_reference)


def test_auditor_and_text_do_not_import_matplotlib():
    code = "import sys, helpers.runs.auditor; sys.exit('matplotlib' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
