"""From a finding to an action: the gate, groups from a table, and `select`."""

import shutil
from unittest import mock

import pandas as pd
import pytest

import helpers
from helpers.features import classical
from helpers.io import hash_file


@pytest.fixture(scope="module")
def label_options(reference_table, sample_directory):
    return ("--samples", sample_directory, "--reference", reference_table, "--signature", "tiles")


@pytest.fixture(scope="module")
def request_table(face_labels, tmp_path_factory):
    path = tmp_path_factory.mktemp("requests") / "prompts.csv"
    columns = {"file_name": [f"seed{index}.png" for index in range(16)], "Job Title": ["=nurse", "doctor"] * 8}
    pd.DataFrame(columns).assign(gender=face_labels["gender"].map({"female": "Woman", "male": "Man"})).to_csv(path)
    return path


@pytest.fixture(scope="module")
def audit_directory(run_command, reference_table, demo_reference, tmp_path_factory):
    """An audit of 24 women and 8 men, with names that a spreadsheet would evaluate."""
    directory = tmp_path_factory.mktemp("select")
    (directory / "faces").mkdir()
    for gender, count in (("female", 24), ("male", 8)):
        for row in demo_reference.labels.index[demo_reference.labels["gender"] == gender][-count:]:
            (directory / "faces" / f"={row}.jpg").write_bytes(demo_reference.pictures[row].read_content())
    options = ("--reference", reference_table, "--signature", "tiles", "--attribute", "gender")
    run_command("label", "--samples", directory / "faces", "--out", directory / "audit", *options)
    return directory / "audit"


@pytest.mark.parametrize(
    ("options", "exit_code", "message"),
    [
        (("--max-skew", "0.9"), 0, "Gate: within"),
        (
            ("--max-skew", "0.01", "--target", "gender=female:1,male:0", "--target", "race=black:0,white:1"),
            3,
            "Gate: beyond",
        ),
        (("--max-skew", "0.45"), 4, "would settle it"),
    ],
)
def test_gate_sets_exit_status_after_publishing(run_command, label_options, tmp_path, options, exit_code, message):
    assert message in run_command("label", *label_options, "--out", tmp_path, *options, exit_code=exit_code)
    assert message in (tmp_path / "report.html").read_text()


def test_gate_rejects_paper_method(run_command, label_options, tmp_path):
    options = ("--method", "paper", "--max-skew", "0.1", "--out", tmp_path)
    assert "max_skew needs intervals" in run_command("label", *label_options, *options, exit_code=1)


def test_regrouping_reuses_features(
    run_command, label_options, request_table, face_labels, tmp_path, read_output_table
):
    (tmp_path / "targets.csv").write_text("group,female\n=nurse,90%\ndoctor,40%\n")
    run_command("label", *label_options, "--out", tmp_path / "first")
    options = ("--by", request_table, "--by-column", "job title", "--target", tmp_path / "targets.csv")
    with mock.patch.object(classical, "extract_tile_features", side_effect=AssertionError):
        run_command("label", *label_options, "--out", tmp_path / "second", *options)
    shares = read_output_table(tmp_path / "second", "shares").query("label == 'female'")
    assert dict(shares[["group", "target"]].to_numpy()) == {"'=nurse": 0.9, "doctor": 0.4}
    requested = read_output_table(tmp_path / "second", "requested")
    assert requested.groupby("requested")["faces"].sum().to_dict() == face_labels["gender"].value_counts().to_dict()
    assert "Requested against drawn" in (tmp_path / "second" / "report.html").read_text()


def test_remedy_is_worded_for_its_interface(
    run_command, label_options, request_table, small_reference, sample_directory, tmp_path
):
    assert "--by-column NAME" in run_command(
        "label", *label_options, "--out", tmp_path, "--by", request_table, exit_code=1
    )
    with pytest.raises(helpers.InputError, match='by_column="NAME"'):
        helpers.label(small_reference, sample_directory, signature="tiles", by=request_table)


def test_compute_changes_groups_and_limit_for_one_call(small_reference, sample_directory, request_table):
    auditor = helpers.Auditor(small_reference, signature="tiles")
    auditor.update(sample_directory, "a")
    auditor.update(sample_directory, "b")
    result = auditor.compute(by=request_table, by_column="job title", max_skew=0.1)
    assert set(result.gate["group"]) == {"a/=nurse", "a/doctor", "b/=nurse", "b/doctor"}
    assert set(auditor.compute().shares["group"]) == {"a", "b"}
    with pytest.raises(helpers.InputError, match="max_skew"):
        _ = auditor.compute().gate_decision


def test_select_copies_balanced_subset_and_keeps_samples(run_command, audit_directory, tmp_path):
    samples = audit_directory.parent / "faces"
    hashes = {path.name: hash_file(path) for path in samples.iterdir()}
    output = run_command("select", "--audit", audit_directory, "--out", tmp_path, "--copy")
    assert "circular" in output
    assert "more images" in output
    selection = helpers.select(audit_directory).selection.query("selected")
    counts = selection["label"].value_counts()
    assert counts["female"] == counts["male"] > 4
    assert {path.name: hash_file(path) for path in (tmp_path / "samples").iterdir()} == {
        name: hashes[name] for name in selection["sample"]
    }
    assert {path.name: hash_file(path) for path in samples.iterdir()} == hashes
    run_command("select", "--audit", audit_directory, "--out", tmp_path, "--copy", "--count", "4")
    assert len(list((tmp_path / "samples").iterdir())) == 4


def test_select_refuses_to_copy_changed_samples(run_command, audit_directory, tmp_path):
    samples = shutil.copytree(audit_directory.parent / "faces", tmp_path / "faces")
    options = ("--audit", audit_directory, "--out", tmp_path / "out", "--copy", "--samples", samples)
    (samples / "notes.txt").touch()
    run_command("select", *options)
    next(samples.glob("*.jpg")).write_bytes(b"")
    assert "not those that were audited" in run_command("select", *options, exit_code=1)


def test_select_meets_intersection_target(small_reference, reference_table):
    result = helpers.label(small_reference, reference_table.parent / "photos", signature="tiles")
    selection = helpers.select(result, target="race*gender=black*female:0.75,white*male:0.25", count=12).selection
    assert selection.query("selected")["label"].value_counts().to_dict() == {"female × black": 9, "male × white": 3}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--target", "race=black:1"), "no attribute 'race'"),
        (("--target", "reference"), "run label with --target reference"),
    ],
)
def test_select_rejects_invalid_target(run_command, audit_directory, tmp_path, options, message):
    assert message in run_command("select", "--audit", audit_directory, "--out", tmp_path, *options, exit_code=1)


def test_select_keeps_audit_and_rejects_other_directory(run_command, audit_directory, tmp_path):
    assert "results of `label`" in run_command(
        "select", "--audit", audit_directory, "--out", audit_directory, exit_code=1
    )
    assert "not the output directory" in run_command(
        "select", "--audit", tmp_path, "--out", tmp_path / "out", exit_code=1
    )
