"""What notebooks share: their parameters as settings, and the steps of the method that their cells define."""

import ast
import dataclasses
import dis
import json
import linecache
import os
from collections.abc import Iterator, Mapping, Sequence
from contextvars import ContextVar
from pathlib import Path
from types import CodeType
from typing import Any

import pandas as pd
from IPython.core.inputtransformer2 import TransformerManager

from helpers.audit import count_label_shares
from helpers.classifiers import (
    CoefficientSignClassifier,
    KernelLogisticClassifier,
    Pipeline,
    build_classifier_pipeline,
    build_lookup_pipeline,
    build_precomputed_pipeline,
    build_resemblance_pipeline,
    open_label_reference,
)
from helpers.config import Study
from helpers.datasets import Reference, StudySamples, load_human_annotations
from helpers.errors import InputError, format_suggestion
from helpers.evaluation import SignTest, build_table_one, join_published_table
from helpers.features import build_extractor
from helpers.io import get_resource_path
from helpers.io.run_cache import cache_during_run
from helpers.reporting import format_label_table, format_share_table
from helpers.ridge import cv_ridge
from helpers.runs.page import Page
from helpers.runs.study import load_study, load_study_reference

DIRECTORY_VARIABLE = "FICTITIOUS_FACES_NOTEBOOKS"
# `run` names its notebook directory in the kernel's environment, and `sweep` in this variable.
NOTEBOOK_DIRECTORY = ContextVar("notebook_directory", default="")
PAPERMILL_CELL_PREFIX = "# Parameters"
# The values in the bundled notebooks' parameter cells. An unedited one does not override the study.
PARAMETER_DEFAULTS = {
    "seed": 0, "n_samples": 64, "distance": "grey", "n_folds": 10, "loss": "logistic", "alpha": 0, "lambda_rule": "min",
    "panel_size": 10, "n_splits": 4, "target": "even",
}  # fmt: skip
DEFINITION_NOTEBOOKS = {
    "compute_distances": "03_emd.ipynb",
    "fit_regression": "04_ridge.ipynb",
    "assign_labels": "04_ridge.ipynb",
    "compute_sign_test": "06_fairness.ipynb",
    "compute_kernel": "07_resemblance.ipynb",
}


def load_notebook_settings(namespace: Mapping[str, Any], other_parameters: Sequence[str] = ()) -> Study:
    """Load the notebook's study, with its parameters on top. Any setting can be a parameter.

    Parameters
    ----------
    namespace : mapping
        The notebook's `globals()`. IPython's input history in it tells which names the parameters cell last assigned,
        so a name that is left over from an earlier execution cannot hide a typo.
    other_parameters : sequence of str
        The notebook's parameters that are no settings, besides `study` and `out`.

    Returns
    -------
    Study
    """
    declared_names, injected_names = _find_parameter_names(namespace)
    valid_names = [*Study.model_fields, *other_parameters, "study", "out"]
    overrides = {}
    for name in sorted(declared_names | injected_names):
        value = namespace[name]
        if name not in valid_names:
            raise InputError(f"There is no parameter {name!r}. {format_suggestion(name, valid_names)}")
        if name == "samples" and isinstance(value, int):
            raise InputError(f"samples = {value} must be a set's name or a path. Did you mean 'n_samples'?")
        is_unedited = name not in injected_names and value == PARAMETER_DEFAULTS.get(name, "")
        if name in Study.model_fields and not is_unedited:
            overrides[name] = value
    study = load_study(namespace["study"])
    settings = load_study(namespace["study"], **overrides)
    for name in sorted(declared_names | injected_names):
        if name in overrides and name in study.model_fields_set and getattr(settings, name) != getattr(study, name):
            print(f"This notebook's {name} = {namespace[name]} replaces the study's {getattr(study, name)}.")
        elif name not in overrides and name in PARAMETER_DEFAULTS and getattr(study, name) != namespace[name]:
            print(f"The study's {name} = {getattr(study, name)} is used, since this notebook's is at its default.")
    return settings


def import_definition(name: str, settings: Study, reference: Reference) -> Any:
    """Import a step of the method from the notebook that defines it, as that notebook was last saved.

    Only the top-level statements that assign `name`, or a name that it depends on, are executed.

    Parameters
    ----------
    name : str
        A key of `DEFINITION_NOTEBOOKS`.
    settings : Study
    reference : Reference
        They replace the other notebook's `settings`, parameters and `reference`.

    Returns
    -------
    callable
    """
    path = _find_notebook(DEFINITION_NOTEBOOKS[name], settings)
    namespace = settings.model_dump(include={*PARAMETER_DEFAULTS, "signature"})
    namespace |= {"settings": settings, "reference": reference, "out": "", "__name__": path.stem}
    statements = list(_compile_statements(path))
    required_names: set[str] = set()
    new_names = {name}
    while new_names:
        required_names |= new_names
        new_names = {read for _, assigned, reads in statements if assigned & required_names for read in reads}
        new_names -= required_names | set(namespace)
    for code, assigned_names, _ in statements:
        if assigned_names & required_names:
            exec(code, namespace)
    # Several notebooks solve the same regressions. Only the solver's results are shared: the definition always runs.
    if namespace.get("cv_ridge") is cv_ridge:
        namespace["cv_ridge"] = cache_during_run(cv_ridge)
    if name not in namespace:
        raise InputError(f"{path.name} must define {name}, which later notebooks import.")
    return namespace[name]


def load_sign_classifier(reference: Reference, settings: Study) -> CoefficientSignClassifier:
    """Return the paper's classifier, with notebook 4's `fit_regression` and `assign_labels`."""
    steps = [import_definition(name, settings, reference) for name in ("fit_regression", "assign_labels")]
    return CoefficientSignClassifier(settings, *steps)


def load_paper_pipeline(reference: Reference, settings: Study) -> Pipeline:
    """Return the paper's method, with notebook 3's `compute_distances` and notebook 4's classifier."""
    compute_distances = import_definition("compute_distances", settings, reference)
    return build_precomputed_pipeline(reference, compute_distances, load_sign_classifier(reference, settings))


def load_resemblance_pipeline(reference: Reference, settings: Study) -> Pipeline:
    """Return the `resemblance` method, with notebook 7's `compute_kernel`."""
    classifier = KernelLogisticClassifier(import_definition("compute_kernel", settings, reference), settings.seed)
    return build_resemblance_pipeline(reference, build_extractor(settings), classifier)


def load_audit_pipeline(settings: Study) -> Pipeline:
    """Return `label`'s method, with notebook 7's `compute_kernel`: prominent faces, and no needless download."""
    extractor = build_extractor(settings, faces="prominent")
    is_unmodified = (settings.views, settings.framing) == ("all", "whole")
    reference = (
        open_label_reference(settings.reference, settings, extractor)
        if is_unmodified
        else load_study_reference(settings)
    )
    return dataclasses.replace(load_resemblance_pipeline(reference, settings), extractor=extractor)


def predict_table_one_labels(reference: Reference, samples: StudySamples, settings: Study) -> pd.DataFrame:
    """Return the label table of the paper's three methods: raters and a classifier, if there are any, and Ridge."""
    annotations = load_human_annotations(settings, reference, samples)
    pipelines = [
        annotations and build_lookup_pipeline("human", reference, annotations.labels),
        build_classifier_pipeline(settings, reference, samples),
        load_paper_pipeline(reference, settings),
    ]
    tables = [pipeline.predict_labels(samples.pictures) for pipeline in pipelines if pipeline and pipeline.classes]
    return pd.concat(tables, ignore_index=True)


def show_table_one(page: Page, labels: pd.DataFrame, reference: Reference, compute_sign_test: SignTest) -> pd.DataFrame:
    """Build Table 1 from a label table, show it beside the paper's, and return it."""
    table_one = build_table_one(labels, reference.get_class_pairs(), compute_sign_test)
    caption = "Table 1. Each method's split of the samples and its sign test, beside the paper's."
    page.table("table1", table_one, caption, display_table=join_published_table(table_one))
    return table_one


def save_label_tables(
    page: Page, labels: pd.DataFrame, reference: Reference, compute_sign_test: SignTest
) -> pd.DataFrame:
    """Save a label table as labels.csv, and each method's counts as shares.csv. Return the counts."""
    shares = format_share_table(count_label_shares(labels, reference.get_class_pairs(), compute_sign_test))
    page.table("labels", format_label_table(labels))
    page.table("shares", shares)
    return shares


def _list_assigned_names(source: str) -> set[str]:
    """Return the names that the top-level assignments of a cell's `source` bind."""
    assignments = (node for node in _parse_cell(source) if isinstance(node, ast.Assign | ast.AnnAssign))
    return {name for node in assignments for name in _list_global_names(_compile_statement(node, "<cell>"))[0]}


def _find_parameter_names(namespace: Mapping[str, Any]) -> tuple[set[str], set[str]]:
    """Return the names of the latest parameters cell, and those that papermill injected after it."""
    injected_names: set[str] = set()
    for source in reversed(namespace.get("In", ())):
        names = _list_assigned_names(source)
        if source.startswith(PAPERMILL_CELL_PREFIX):
            injected_names |= names
        elif "study" in names:
            return names, injected_names
    # A notebook that was exported as a script has no history.
    return set(Study.model_fields) & set(namespace), injected_names


def _find_notebook(filename: str, settings: Study) -> Path:
    """JupyterLab runs a notebook in its own directory, and papermill in the caller's."""
    job_directory = NOTEBOOK_DIRECTORY.get() or os.environ.get(DIRECTORY_VARIABLE)
    directories = [job_directory] if job_directory else [Path.cwd(), Path.cwd() / "notebooks", settings.notebooks]
    paths = (Path(directory, filename) for directory in directories if directory)
    return next((path for path in paths if path.is_file()), get_resource_path("notebooks") / filename)


def _compile_statements(path: Path) -> Iterator[tuple[CodeType, set[str], set[str]]]:
    """Yield each top-level statement, with the global names that it assigns or modifies and those that it reads."""
    # Importing nbformat's schema validator would cost each kernel a second.
    for index, cell in enumerate(json.loads(path.read_bytes())["cells"]):
        if cell["cell_type"] == "code":
            source = "".join(cell["source"])
            filename = f"<{path.name}, cell {index + 1}>"
            linecache.cache[filename] = (len(source), None, source.splitlines(keepends=True), filename)
            try:
                statements = _parse_cell(source, strict=True)
            except SyntaxError as error:
                raise InputError(f"{filename} has a syntax error in line {error.lineno}: {error.msg}.") from None
            for statement in statements:
                code = _compile_statement(statement, filename)
                assigned_names, read_names = _list_global_names(code)
                # `weights[0] = 1` changes `weights` without binding it.
                for target in getattr(statement, "targets", [getattr(statement, "target", None)]):
                    if isinstance(target, ast.Subscript | ast.Attribute) and isinstance(target.value, ast.Name):
                        assigned_names.add(target.value.id)
                yield code, assigned_names, read_names


def _parse_cell(source: str, *, strict: bool = False) -> list[ast.stmt]:
    try:
        return ast.parse(TransformerManager().transform_cell(source)).body
    except SyntaxError:
        if strict:
            raise
        return []


def _compile_statement(statement: ast.stmt, filename: str) -> CodeType:
    return compile(ast.Module([statement], []), filename, "exec", flags=ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)


def _list_global_names(code: CodeType) -> tuple[set[str], set[str]]:
    """Return the global names that a statement assigns, and those that it or its nested functions read."""
    instructions = list(dis.get_instructions(code))
    assigned_names = {item.argval for item in instructions if item.opname in ("STORE_NAME", "STORE_GLOBAL")}
    read_names = {item.argval for item in instructions if item.opname in ("LOAD_NAME", "LOAD_GLOBAL")}
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            read_names |= _list_global_names(constant)[1]
    return assigned_names, read_names
