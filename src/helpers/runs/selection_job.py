"""`select`: rebalance a finished audit, from its result or its output directory."""

import dataclasses
import functools
import itertools
import json
import math
import os
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from helpers.audit import (
    CHECKED_METHOD,
    MAX_INTERSECTION_CLASSES,
    Candidates,
    SampleSources,
    compute_selection,
    compute_target_shares,
    resolve_group_targets,
)
from helpers.classifiers import Predictions
from helpers.config import Options, Target
from helpers.datasets import Reference
from helpers.errors import InputError, SampleStatus, check_limit, format_option, format_suggestion
from helpers.io import (
    LazyImage,
    SampleSet,
    derive_unique_name,
    encode_image,
    format_csv,
    get_cache_directory,
    hash_file,
    write_file,
)
from helpers.reporting import SYNTHETIC_REFERENCE_NOTICE, AuditResult, SelectionResult, describe_selection
from helpers.runs.output_directory import MANIFEST_FILENAME, OutputDirectory, attach_manifest, build_manifest

COPY_DIRECTORY_NAME = "samples"
POOLED_GROUP = "all"
INTERSECTION_PATTERN = r"[ _]*[×*][ _]*"


class AuditRecord(NamedTuple):
    """What `select` needs of an audit. `AuditResult` has the same attributes."""

    labels: pd.DataFrame
    probabilities: pd.DataFrame
    shares: pd.DataFrame
    intersections: pd.DataFrame
    calibrations: Mapping[str, Mapping[str, Any]]
    is_synthetic_reference: bool


def select(
    audit: AuditResult | str | Path,
    *,
    target: Any = None,
    attribute: str | Sequence[str] = (),
    count: int | None = None,
    pool: bool = False,
    seed: int = 0,
) -> SelectionResult:
    """Choose a subset of an audit's faces, and weights for all of them, that meet a target mix in each group.

    Parameters
    ----------
    audit : AuditResult, or the output directory of `label`
    target : optional
        As for `label`, or the shares of an intersection: "gender*race=female*black:0.4,...". By default, the audit's.
    attribute : str or sequence of str
        The attributes to balance, with their intersections. By default those that `target` states, or else all.
    count : int, optional
        The number of faces to select, divided evenly among the groups. By default, as many as the target allows.
    pool : bool
        Treat all groups as one.
    seed : int

    Returns
    -------
    SelectionResult
    """
    options = Options.validate_options({"target": target, "attributes": attribute, "seed": seed})
    if count is not None and not (isinstance(count, int | np.integer) and count > 0):
        raise InputError(f"{count=} must be a positive whole number.")
    record = audit if isinstance(audit, AuditResult) else load_audit_record(Path(audit))
    if record.probabilities.empty:
        raise InputError("select needs probabilities, which the paper's method does not give. Use another method.")
    shares = record.shares[record.shares["method"] != CHECKED_METHOD]
    all_classes = {str(name): list(rows["label"].unique()) for name, rows in shares.groupby("attribute", sort=False)}
    classes = _choose_classes(all_classes, options)
    untrusted_rows = shares[shares["attribute"].isin(classes) & shares["share"].isna()]
    for row in untrusted_rows[:1].to_dict("records"):
        other_attributes = [name for name in classes if name not in set(untrusted_rows["attribute"])]
        advice = (
            f" To balance the rest, give {format_option('attribute', other_attributes[0])}." if other_attributes else ""
        )
        raise InputError(
            f"The audit cannot measure {row['attribute']} in {row['group'] or 'the samples'}. {row['note']}{advice}"
        )

    samples = record.labels.drop_duplicates("sample")[["sample", "image", "group"]].reset_index(drop=True)
    group_names = list(samples["group"].unique())
    if "target" in options.model_fields_set:
        targets = _compute_stated_targets(options.target, [POOLED_GROUP] if pool else group_names, classes, all_classes)
    else:
        targets = _get_audit_targets(pd.concat([shares, record.intersections]), classes)
        if pool and not np.allclose(np.ptp(list(targets.values()), axis=0), 0):
            raise InputError("The audit's groups have different targets, so pooling them needs a target.")
        targets[POOLED_GROUP] = targets.get(POOLED_GROUP, next(iter(targets.values())))
    predictions = {name: _restore_predictions(record, name, labels, samples) for name, labels in classes.items()}
    group_rows = {POOLED_GROUP: samples.index.to_numpy()} if pool else samples.groupby("group", sort=False).indices
    groups = {
        str(group): Candidates(
            samples.iloc[rows], {name: item[rows] for name, item in predictions.items()}, targets[str(group)]
        )
        for group, rows in group_rows.items()
    }
    result = describe_selection(compute_selection(groups, count, options.seed), count)
    return dataclasses.replace(
        result, verdict=[SYNTHETIC_REFERENCE_NOTICE] * record.is_synthetic_reference + result.verdict
    )


def run_selection_job(
    audit_path: Path, output_directory: OutputDirectory, *, copy: bool, samples: Sequence[str], **options: Any
) -> SelectionResult:
    """Run `select`, and publish its tables and manifest.

    Parameters
    ----------
    audit_path : Path
    output_directory : OutputDirectory
    copy : bool
        Also write the selected images under samples/.
    samples : sequence of str
        The audit's sample paths, if they have moved.
    **options
        The keyword arguments of `select`.

    Returns
    -------
    SelectionResult
    """
    audit_manifest = _load_manifest(audit_path)
    paths = list(samples) or _recall_sample_paths(audit_manifest)
    for path in paths:
        output_directory.check_samples_path(path)
    result = select(audit_path, **options)
    image_names = result.selection.loc[result.selection["selected"], "image"].unique()
    copies = _list_copies(paths, audit_manifest, list(image_names)) if copy else {}
    tables = {"selection": result.selection, "mix": result.mix, "shortfall": result.shortfall}
    files = {f"tables/{name}.csv": format_csv(table).encode() for name, table in tables.items()}
    input_hashes = {"audit": hash_file(audit_path / MANIFEST_FILENAME)}
    manifest = build_manifest("select", {"audit": str(audit_path), **options}, input_hashes, verdict=result.verdict)
    with output_directory.acquire_lock():
        output_directory.publish_files({**attach_manifest(files, manifest), **copies})
    return result


def load_audit_record(directory: Path) -> AuditRecord:
    """Read the tables that `label` wrote to `directory`."""
    manifest = _load_manifest(directory)
    if "tables/probabilities.csv" not in manifest["outputs"]:
        raise InputError(f"{directory} has no probabilities.csv, which select needs. Run label again.")
    numeric_columns = {
        "labels": [],
        "probabilities": ["probability"],
        "shares": ["share", "target"],
        "intersections": ["target"],
    }
    tables = {}
    for name, columns in numeric_columns.items():
        path = directory / "tables" / f"{name}.csv"
        if hash_file(path) != manifest["outputs"].get(f"tables/{name}.csv"):
            raise InputError(
                f"{path} has been changed since label wrote it. Run label again, with another output directory."
            )
        tables[name] = _read_output_table(path, columns)
    tables["labels"]["image"] = tables["labels"].get("image", tables["labels"]["sample"])  # Absent in release 0.2.0.
    is_synthetic = bool(manifest.get("reference", {}).get("stand_ins"))
    return AuditRecord(**tables, calibrations=manifest.get("calibrations", {}), is_synthetic_reference=is_synthetic)


def record_sample_paths(samples_hash: str, paths: Sequence[str]) -> None:
    """Store where an audit's samples are. The cache holds this, since a manifest must not reveal a user's paths."""
    absolute_paths = [os.path.abspath(Path(path).expanduser()) for path in paths]  # noqa: PTH100
    with suppress(OSError):
        write_file(get_cache_directory() / "sources" / samples_hash, json.dumps(absolute_paths).encode())


def _recall_sample_paths(manifest: Mapping[str, Any]) -> list[str]:
    with suppress(OSError, ValueError):
        return json.loads((get_cache_directory() / "sources" / manifest["input_hashes"]["samples"]).read_bytes())
    return np.atleast_1d(manifest["parameters"]["samples"]).tolist()


def _load_manifest(directory: Path) -> dict[str, Any]:
    with suppress(FileNotFoundError, NotADirectoryError, ValueError, KeyError, AttributeError):
        manifest = json.loads((directory / MANIFEST_FILENAME).read_bytes())
        if manifest.get("command", "label") == "label" and manifest["outputs"]:  # Release 0.1.0 names no command.
            return manifest
    raise InputError(f"{directory} is not the output directory of a finished label command.")


def _read_output_table(path: Path, numeric_columns: Sequence[str]) -> pd.DataFrame:
    """Invert `format_csv`."""
    table = pd.read_csv(path, dtype=str, keep_default_na=False).replace(r"^'(?=\s*[=+\-@])", "", regex=True)
    return table.assign(**{name: pd.to_numeric(table[name], errors="coerce") for name in numeric_columns})


def _choose_classes(all_classes: dict[str, list[str]], options: Options) -> dict[str, list[str]]:
    stated_keys = options.target if isinstance(options.target, Mapping) else ()
    stated_names = [name for key in stated_keys for name in re.split(INTERSECTION_PATTERN, key)]
    names = [*options.attributes, *stated_names] or list(all_classes)
    for name in names:
        if name not in all_classes:
            raise InputError(f"The audit has no attribute {name!r}. {format_suggestion(name, all_classes)}")
        if options.attributes.get(name):
            raise InputError(f"select takes {name} without classes. To leave a class out, give it a target of 0.")
    classes = {name: labels for name, labels in all_classes.items() if name in names}
    check_limit(math.prod(map(len, classes.values())), MAX_INTERSECTION_CLASSES, " × ".join(classes), "combinations")
    return classes


def _compute_stated_targets(
    target: Target, groups: Sequence[str], classes: dict[str, list[str]], all_classes: dict[str, list[str]]
) -> dict[str, np.ndarray]:
    if target == "reference":
        raise InputError(
            f"To match the reference, run label with {format_option('target', target)}, and select without a target."
        )
    if isinstance(target, Mapping) and (keys := [key for key in target if re.search(INTERSECTION_PATTERN, key)]):
        names = re.split(INTERSECTION_PATTERN, keys[0])
        if len(target) > 1 or sorted(names) != sorted(classes):
            raise InputError(f"A target for {keys[0]} must be the only one, and name each balanced attribute once.")
        cells = [
            "*".join(dict(zip(classes, labels, strict=True))[name] for name in names)
            for labels in itertools.product(*classes.values())
        ]
        shares = {re.sub(INTERSECTION_PATTERN, "*", cell): share for cell, share in target[keys[0]].items()}
        joint_target = {keys[0]: dict.fromkeys(cells, 0.0) | shares}
        return dict.fromkeys(groups, compute_target_shares(joint_target, {keys[0]: cells}, Reference.create_empty()))
    targets = resolve_group_targets(target, groups, all_classes, Reference.create_empty())
    return {group: compute_target_shares(item, classes, Reference.create_empty()) for group, item in targets.items()}


def _get_audit_targets(shares: pd.DataFrame, classes: dict[str, list[str]]) -> dict[str, np.ndarray]:
    rows = shares[shares["attribute"] == " × ".join(classes)]
    if rows.empty:
        raise InputError(
            f"The audit has no target for {' × '.join(classes)}. Give {format_option('target', 'even')}, or another."
        )
    return {
        str(group): (values / values.sum()).to_numpy() for group, values in rows.groupby("group", sort=False)["target"]
    }


def _restore_predictions(
    record: AuditRecord | AuditResult, attribute: str, classes: list[str], samples: pd.DataFrame
) -> Predictions:
    rows = record.probabilities[record.probabilities["attribute"] == attribute]
    probabilities = (
        rows.pivot(index="sample", columns="label", values="probability")
        .loc[samples["sample"], classes]
        .to_numpy(float)
    )
    status = np.where(np.isnan(probabilities[:, 0]), SampleStatus.NO_PREDICTION, SampleStatus.OK)
    predictions = Predictions.from_probabilities(classes, probabilities, status)
    return dataclasses.replace(predictions, **record.calibrations.get(attribute, {}))


def _list_copies(
    paths: Sequence[str], manifest: Mapping[str, Any], image_names: Sequence[str]
) -> dict[str, Callable[[], bytes]]:
    """Map the path of each selected image's copy to a function that loads it."""
    advice = "Give the paths that label had, in its order, with --samples."
    if missing_paths := [path for path in paths if not Path(path).expanduser().exists()]:
        raise InputError(f"The audit's samples are not at {missing_paths[0]}. {advice}")
    options = Options.validate_options(
        {name: manifest["parameters"].get(name) for name in ("tile_size", "value_range")}
    )
    samples, _ = SampleSources(options).gather_samples(paths)
    if {samples.content_hash, SampleSet(samples.pictures).content_hash}.isdisjoint(manifest["input_hashes"].values()):
        raise InputError(f"The images at {', '.join(paths)} are not those that were audited. {advice}")
    images = {image.name: image for image in samples.pictures}
    copies: dict[str, Callable[[], bytes]] = {}
    for name in image_names:
        # A member of an archive may have any name, and must stay inside the directory.
        parts = [re.sub(r"[:\\]|^\.\.$", "_", part) for part in PurePosixPath(name.lstrip("/")).parts]
        suffix = ".png" if re.search(r"#\d+$", name) and not isinstance(images[name].read_content(), bytes) else ""
        path = derive_unique_name("/".join([COPY_DIRECTORY_NAME, *parts]) + suffix, copies)
        copies[path] = functools.partial(_load_image_file, images[name])
    return copies


def _load_image_file(image: LazyImage) -> bytes:
    content = image.read_content()
    return content if isinstance(content, bytes) else encode_image(content)
