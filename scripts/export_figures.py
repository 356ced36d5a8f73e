"""Run the named studies, and refresh figures/, the notebooks' outputs, and the generated parts of the docs.

Usage: python scripts/export_figures.py [--reuse] [demo london omi audit]

`--reuse` exports the runs that are already in results/. `audit`, the README's example, is made only when named. It
needs dalle3/ under FICTITIOUS_FACES_DATA.
"""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import nbformat
from PIL import Image

from helpers.runs import NAMED_STUDIES

PROJECT_DIRECTORY = Path(__file__).parents[1]
DOCUMENT_PATHS = [PROJECT_DIRECTORY / "README.md", PROJECT_DIRECTORY / "docs" / "paper.md"]
# `<!-- table STUDY NAME -->` or `<!-- text STUDY PATTERN -->`, up to `<!-- end -->`.
REGION_PATTERN = re.compile(r"(<!-- (table|text) (\w+) (.+?) -->\n).*?(<!-- end -->)", re.DOTALL)
WIDGET_MIME_TYPE = "application/vnd.jupyter.widget-view+json"


def run_command(*arguments):
    subprocess.run([sys.executable, "-m", "helpers", *arguments], check=True)


def export_figures(study, run_directory):
    """Copy the paper's figures and table, and any other figure that the documents show."""
    manifest = json.loads((run_directory / "manifest.json").read_text())
    documents = "".join(path.read_text() for path in DOCUMENT_PATHS)
    # Only the demo's figures show no real person and no face under another licence.
    excluded_names = [] if study == "demo" else manifest["figures_with_faces"]
    output_directory = PROJECT_DIRECTORY / "figures" / study
    shutil.rmtree(output_directory, ignore_errors=True)
    output_directory.mkdir(parents=True)
    for name in manifest["outputs"]:
        path = run_directory / name
        is_displayed = f"figures/{study}/{path.name}" in documents
        if name not in excluded_names and (is_displayed or re.fullmatch(r"figure\d.*\.png", path.name)):
            Image.open(path).convert("RGB").quantize(256).save(output_directory / path.name, optimize=True)
        elif path.stem == "table1":
            shutil.copy(path, output_directory)


def export_notebooks(run_directory):
    """Copy the executed notebooks, without what papermill added and without widgets, which need a live kernel."""
    for path in (run_directory / "notebooks").iterdir():
        notebook = nbformat.read(path, 4)
        notebook.metadata = {"kernelspec": notebook.metadata.kernelspec, "language_info": {"name": "python"}}
        notebook.cells = [cell for cell in notebook.cells if "injected-parameters" not in cell.metadata.get("tags", ())]
        for cell in notebook.cells:
            cell.metadata = {"tags": cell.metadata.tags} if cell.metadata.get("tags") else {}
        for execution_count, cell in enumerate((cell for cell in notebook.cells if cell.cell_type == "code"), 1):
            cell.execution_count = execution_count
            cell.outputs = [
                output
                for output in cell.outputs
                if output.get("name") != "stderr" and WIDGET_MIME_TYPE not in output.get("data", ())
            ]
            for output in cell.outputs:
                if "execution_count" in output:
                    output.execution_count = execution_count
        nbformat.write(notebook, PROJECT_DIRECTORY / "notebooks" / path.name)


def list_notebook_sentences(run_directory):
    return [
        output.data.get("text/plain", "")
        for path in sorted((run_directory / "notebooks").iterdir())
        for cell in nbformat.read(path, 4).cells
        for output in cell.get("outputs", ())
        if output.output_type == "display_data"
    ]


def update_documents(study, run_directory, sentences):
    """Fill each of the study's regions with a table, or with the sentences that match a pattern."""

    def fill_region(match):
        opening, kind, region_study, argument, closing = match.groups()
        if region_study != study:
            return match[0]
        if kind == "table":
            content = (run_directory / "tables" / f"{argument}.md").read_text()
        else:
            content = "\n".join(f"> {sentence}\n" for sentence in sentences if re.search(argument, sentence))
        if not content:
            raise ValueError(f"No sentence of study={study!r} matches {argument!r}.")
        return f"{opening}\n{content}\n{closing}"

    for path in DOCUMENT_PATHS:
        path.write_text(REGION_PATTERN.sub(fill_region, path.read_text()))


def export_audit():
    samples = Path(os.environ["FICTITIOUS_FACES_DATA"], "dalle3", "images", "nurse")
    audit_directory = PROJECT_DIRECTORY / "results" / "audit"
    run_command("label", "--samples", samples, "--target", "gender=female:0.85,male:0.15", "--out", audit_directory)
    shutil.copy(audit_directory / "figures" / "shares.png", PROJECT_DIRECTORY / "figures" / "audit")
    manifest = json.loads((audit_directory / "manifest.json").read_text())
    update_documents("audit", audit_directory, manifest["verdict"] + manifest["notes"])


def main():
    for name in [argument for argument in sys.argv[1:] if argument != "--reuse"] or NAMED_STUDIES:
        if name == "audit":
            export_audit()
            continue
        run_directory = PROJECT_DIRECTORY / "results" / name
        if "--reuse" not in sys.argv:
            run_command("run", name, "--out", run_directory)
        export_figures(name, run_directory)
        update_documents(name, run_directory, list_notebook_sentences(run_directory))
        if name == "demo":
            export_notebooks(run_directory)


if __name__ == "__main__":
    main()
