"""Notebooks under `run`, `sweep` and plain papermill."""

import hashlib
import json
import re
import shutil
import subprocess
import sys
import time

import nbformat
import pandas as pd
import pytest

from helpers import InputError
from helpers.io import get_resource_path
from helpers.runs import Page

NOTEBOOK_DIRECTORY = get_resource_path("notebooks")


def run_papermill(path, tmp_path, cwd=None, **parameters):
    options = [str(word) for pair in parameters.items() for word in ("-p", *pair)]
    command_line = [sys.executable, "-m", "papermill", path, tmp_path / "executed.ipynb", *options]
    return subprocess.run(command_line, cwd=cwd or tmp_path, capture_output=True, text=True)


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def list_outputs(path):
    return [output for cell in nbformat.read(path, 4).cells for output in cell.get("outputs", ())]


@pytest.fixture(scope="module")
def report(run_directory):
    return (run_directory / "report.html").read_text()


def test_manifest_lists_every_figure_and_table(run_directory):
    figures = ["1", "2", "3", "4", "5_left", "5_right", "6a", "6b", "6c", "6d", "7"]
    expected = {f"figures/figure{name}.{suffix}" for name in figures for suffix in ("png", "pdf")}
    expected |= {f"tables/table1.{suffix}" for suffix in ("csv", "md", "tex")}
    expected |= {f"notebooks/{path.name}" for path in NOTEBOOK_DIRECTORY.glob("*.ipynb")}
    manifest = json.loads((run_directory / "manifest.json").read_text())
    assert expected <= set(manifest["outputs"])
    assert all((run_directory / name).stat().st_size for name in expected)
    assert {"reference", "samples", "classifier"} <= set(manifest["input_hashes"])
    assert "numpy" in manifest["package_versions"]


def test_table_one_counts_match_labels(run_directory, read_output_table, face_labels):
    table_one = read_output_table(run_directory, "table1").query("attribute == 'gender'")
    labels = read_output_table(run_directory, "labels")
    male_counts = labels.query("attribute == 'gender' and label == 'male'")["method"].value_counts()
    assert table_one["count 1"].tolist()[1:] == [2, male_counts["paper"], male_counts["resemblance"]]
    assert abs(male_counts["resemblance"] - (face_labels["gender"] == "male").sum()) <= 2


def test_race_auc_exceeds_threshold(run_directory, read_output_table):
    assert read_output_table(run_directory, "auc").query("attribute == 'race'")["AUC"].min() > 0.9


def test_validation_ranks_methods_by_share_error(run_directory, read_output_table):
    errors = read_output_table(run_directory, "validation_shares").groupby("method")["mean error"].mean()
    assert errors["resemblance"] < 0.02 < errors["paper"]
    assert errors["coin"] > 0.1


def test_claims_and_validation_report_one_slope(run_directory, read_output_table):
    claims = read_output_table(run_directory, "claims").set_index("claim")["ours"]
    validation = read_output_table(run_directory, "validation_shares").query("method == 'paper'")
    assert claims.filter(like="Ridge's split reflects").tolist() == validation["slope"].tolist()


def test_edits_flip_fewer_resemblance_labels(run_directory, read_output_table):
    flip_rates = read_output_table(run_directory, "counterfactuals").groupby("method")["flipped"].mean()
    assert flip_rates["resemblance"] < 0.05 < flip_rates["paper"]


def test_report_is_self_contained(report):
    assert all(source.startswith(("data:", "#")) for source in re.findall(r'(?:src|href)="([^"]*)"', report))
    assert len(report) < 5e6


def test_report_escapes_names_and_shows_no_python_literal(report):
    assert not re.search(r"\[&#39;|\bNone\b|\bTrue\b|\bnan\b", re.sub(r'src="[^"]*"', "", report))
    assert "<b>" not in report
    assert "=&lt;b&gt;$x^$ {0}" in report


def test_report_shows_table_one_once_in_section_six(report):
    assert report.count("<figcaption>Table 1. Each") == 1
    assert report.index('id="part6"') < report.index("<figcaption>Table 1. Each") < report.index('id="part7"')


def test_report_opens_with_conclusions_and_one_figure(report):
    opening = report.split('class="opening"')[1].split("</div>")[0]
    prefixes = [" ".join(text.split()[:2]) for text in re.findall("<p>(.*?)</p>", opening)]
    assert prefixes == ["We reproduce", "This study", "What reproduced:", "What did", "By Resemblance,", "With tiles"]
    assert opening.count("<img") == 1


def test_figures_are_png_outputs(run_directory):
    outputs = list_outputs(run_directory / "notebooks" / "04_ridge.ipynb")
    assert sum("image/png" in output.get("data", ()) for output in outputs) == 6


def test_explorer_leaves_static_view(run_directory):
    assert "is nearest to" in (run_directory / "notebooks" / "10_explore.ipynb").read_text()


@pytest.mark.parametrize("subdirectory", ["", "figures"])
def test_page_refuses_published_directory(run_directory, subdirectory):
    with pytest.raises(InputError, match="holds a finished run"):
        Page(run_directory / subdirectory)


def test_killed_run_keeps_previous_results(run_command, spawn_command, study_path, run_directory, tmp_path):
    output_directory = shutil.copytree(run_directory, tmp_path / "out")
    arguments = ["run", study_path, "--out", output_directory, "--through", 2, "-p", "n_samples", 4]
    process = spawn_command(*arguments)
    while not list((output_directory / ".fictitious-faces" / "stages").glob("*/*/figures")):
        assert process.poll() is None
        time.sleep(0.02)
    process.kill()
    process.wait()
    for name in ("manifest.json", "report.html"):
        assert (output_directory / name).read_bytes() == (run_directory / name).read_bytes()
    run_command(*arguments)
    assert "4 of 16 fictitious faces" in (output_directory / "report.html").read_text()
    assert not (output_directory / "tables" / "parity.csv").exists()


def test_papermill_gives_same_table_as_run(study_path, run_directory, tmp_path):
    result = run_papermill(NOTEBOOK_DIRECTORY / "05_roc.ipynb", tmp_path, study=study_path, out="mine")
    assert result.returncode == 0, result.stderr
    assert (tmp_path / "mine/tables/auc.csv").read_bytes() == (run_directory / "tables/auc.csv").read_bytes()


def test_papermill_sets_undeclared_setting_and_reruns_executed_copy(run_directory, tmp_path):
    files = read_files(run_directory)
    result = run_papermill(
        "01_dataset.ipynb", tmp_path, cwd=run_directory / "notebooks", reference="demo", attributes="gender"
    )
    assert result.returncode == 0, result.stderr
    assert read_files(run_directory) == files
    assert "930 images" in (tmp_path / "executed.ipynb").read_text()


def test_bad_parameter_shows_one_sentence(tmp_path):
    assert run_papermill(NOTEBOOK_DIRECTORY / "02_samples.ipynb", tmp_path, n_samples="many").returncode
    ((message,),) = [output.traceback for output in list_outputs(tmp_path / "executed.ipynb")]
    assert message.startswith("n_samples = 'many'")


def test_custom_notebook_runs_with_study_settings(run_command, study_path, tmp_path, read_output_table):
    sources = [
        'out = ""\nseed = 5',
        "import pandas\nfrom helpers.runs.page import Page\n"
        "Page(out).table('mine', pandas.DataFrame({'seed': [seed]}), 'Mine.')",
    ]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, sources)))
    notebook.cells[0].metadata.tags = ["parameters"]
    nbformat.write(notebook, tmp_path / "my notes.ipynb")
    output = run_command("run", study_path, "-p", "notebooks", tmp_path, "-p", "seed", 2, "--out", tmp_path / "out")
    assert "sets seed = 5, but a run uses the study's: 2" in output
    assert read_output_table(tmp_path / "out", "mine")["seed"].tolist() == [2]
    assert "my notes</h2>" in (tmp_path / "out" / "report.html").read_text()


def test_format_one_directory_and_settings_load(run_command, tmp_path):
    files = {
        "run-settings.yaml": b"reference: demo\nattributes: {}\ntile_size: null\nratings: []\nclassifier: shipped\n"
        b"classifier_labels: {}\nsignature: tiles\nmodel: facebook/dinov2-small\nn_samples: 9\nnotebooks: null\n",
        "manifest.json": b'{"format_version": 1}',
    }
    (tmp_path / ".fictitious-faces" / "stages" / "emd-0a").mkdir(parents=True)
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    hashes = {name: [hashlib.sha256(content).hexdigest()] for name, content in files.items()}
    file_index = {"format_version": 1, "command": "run", "files": hashes}
    (tmp_path / ".fictitious-faces" / "ledger.json").write_text(json.dumps(file_index))
    run_command("run", tmp_path / "run-settings.yaml", "--out", tmp_path, "--through", 2)
    assert "This study labels 9 of" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("1 / 0", "ZeroDivisionError"),
        ("raise SystemExit(0)", "exited before its last cell"),
        ("import helpers.faces", "'helpers.faces'. If an earlier release copied this notebook"),
    ],
)
def test_failed_notebook_is_reported_and_kept(run_command, tmp_path, source, cause):
    run_command("init", tmp_path)
    path = tmp_path / "notebooks" / "01_dataset.ipynb"
    notebook = nbformat.read(path, 4)
    notebook.cells.insert(2, nbformat.v4.new_code_cell(source))
    nbformat.write(notebook, path)
    output = run_command("run", tmp_path / "study.yaml", "--out", tmp_path / "out", "--through", 1, exit_code=1)
    assert "01_dataset.ipynb failed" in output
    assert cause in output
    assert "Traceback" not in output
    assert (tmp_path / "out" / "failed" / "01_dataset.ipynb").exists()


def test_init_copies_clean_notebooks_once(run_command, tmp_path):
    run_command("init", tmp_path)
    path = tmp_path / "notebooks" / "04_ridge.ipynb"
    assert 'study = "../study.yaml"' in nbformat.read(path, 4).cells[1].source
    assert not list_outputs(path)
    assert "already exists" in run_command("init", tmp_path, exit_code=1)


def test_sweep_repeats_run_and_gives_ranges(run_command, study_path, run_directory, tmp_path, read_output_table):
    run_command("sweep", study_path, "--seeds", 2, "--out", tmp_path)
    table_one = read_output_table(tmp_path, "sweep_table1").query("seed == 0").drop(columns="seed")
    pd.testing.assert_frame_equal(table_one, read_output_table(run_directory, "table1"))
    claims = read_output_table(tmp_path, "claims").set_index("claim")
    assert claims.loc["Ridge labels every face: gender", "verdict"] == "holds in 2 of 2"
    lowest, highest = claims.loc["The regression is reliable: gender", ["lowest", "highest"]]
    assert lowest < highest


def test_saved_lasso_reaches_every_result(run_command, study_path, run_directory, tmp_path, read_output_table):
    run_command("init", tmp_path)
    for path in (tmp_path / "notebooks").iterdir():
        if path.name[:2] not in ("04", "05", "06", "08"):
            path.unlink()
    path = tmp_path / "notebooks" / "04_ridge.ipynb"
    path.write_text(
        path.read_text().replace("**settings.solver_options)", "**settings.solver_options | dict(alpha=1))")
    )
    arguments = [study_path, "-p", "notebooks", tmp_path / "notebooks", "-p", "attributes", "gender"]
    run_command("run", *arguments, "--out", tmp_path / "out")
    run_command("sweep", *arguments, "--seeds", 1, "--out", tmp_path / "sweep")

    labels = read_output_table(tmp_path / "out", "labels").query("method == 'paper'")
    labelled_count = labels["label"].notna().sum()
    assert labelled_count < 16
    assert f"does not agree: {labelled_count} of 16 do" in (tmp_path / "out" / "report.html").read_text()
    for directory, name in (("out", "table1"), ("sweep", "sweep_table1")):
        assert (
            read_output_table(tmp_path / directory, name).query("method == 'Ridge'")["#detection"].item()
            == labelled_count
        )
    assert read_output_table(tmp_path / "out", "auc")["AUC"][0] != read_output_table(run_directory, "auc")["AUC"][0]
    assert (
        read_output_table(tmp_path / "out", "validation_accuracy").query("method == 'paper'")["withheld"].item() > 0.2
    )
