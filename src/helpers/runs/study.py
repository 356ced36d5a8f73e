"""Read and write study files, and load the reference and samples that a study names."""

import re
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from helpers.audit import derive_group_names, is_target_table
from helpers.config import Study
from helpers.datasets import (
    REFERENCE_LOADERS,
    SAMPLE_LOADERS,
    Reference,
    StudySamples,
    cache_reference_pixels,
    format_shadowing_note,
    open_reference,
)
from helpers.errors import InputError, format_suggestion
from helpers.features import validate_feature_name
from helpers.io import SampleSet, get_resource_path, read_text
from helpers.vision import load_samples

STUDY_DIRECTORY = get_resource_path("data") / "studies"
NAMED_STUDIES = tuple(sorted(path.stem for path in STUDY_DIRECTORY.glob("*.yaml")))


def load_study(source: str | Path = "demo", **overrides: Any) -> Study:
    """Load and validate a study's settings.

    Parameters
    ----------
    source : str or Path
        One of `NAMED_STUDIES`, or a YAML file. Paths in a file are relative to that file.
    **overrides
        Settings that replace the study's. Their paths are relative to the working directory.

    Returns
    -------
    Study
    """
    path = _find_study_file(source)
    file_settings = _resolve_paths(_parse_yaml(read_text(path), str(path)), path.parent)
    overrides = {name: _parse_override(name, value) for name, value in overrides.items()}
    study = Study.validate_options(file_settings | _resolve_paths(overrides, Path.cwd()))
    validate_feature_name(study.signature)
    validate_feature_name(study.paper_signature)
    if study.classifier in ("model", "predictions") and not study.classifier_source:
        raise InputError(f"classifier = {study.classifier!r} needs a classifier_source.")
    return study


def dump_study(study: Study, directory: Path) -> bytes:
    """Serialize `study` as a YAML file for `directory`, with paths that hold no user name."""

    def relativize_paths(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(relativize_paths, value))
        if not (isinstance(value, str) and (path := Path(value)).is_absolute()):
            return value
        if path.is_relative_to(Path.home()) and not directory.is_relative_to(Path.home()):
            return f"~/{path.relative_to(Path.home()).as_posix()}"
        # The prefix keeps a directory named like a built-in set from being read as that set.
        return f"./{path.relative_to(directory, walk_up=True).as_posix()}" if path.drive == directory.drive else value

    settings = {name: relativize_paths(value) for name, value in study.model_dump().items()}
    return yaml.safe_dump(settings, sort_keys=False, allow_unicode=True).encode()


def load_study_reference(study: Study) -> Reference:
    """Load the `Reference` that `study` names, with its views, attributes and framing applied."""
    reference = open_reference(study.reference, study.views).select_attributes(study.attributes)
    return reference.crop_heads() if study.framing == "head" else cache_reference_pixels(reference)


def load_study_samples(study: Study) -> StudySamples:
    """Load a seeded subset of `study.n_samples` samples. If there are fewer, load all and say so on stderr."""
    if study.samples in SAMPLE_LOADERS:
        samples = SAMPLE_LOADERS[study.samples](study.n_samples, study.seed)
    else:
        all_samples = load_samples(study.samples, tile_size=study.tile_size, value_range=study.value_range)
        samples = StudySamples(all_samples.pictures, all_samples.skipped).draw_subset(study.n_samples, study.seed)
    if (count := len(samples.pictures)) < study.n_samples:
        print(f"n_samples = {study.n_samples} exceeds the number of faces, so all {count} are used.", file=sys.stderr)
    return samples


def load_compared_samples(study: Study, other: str | Path) -> dict[str, SampleSet]:
    """Load the study's samples and `other`, a set's name or a path, in the same way, as two groups."""
    other_source = _resolve_paths({"samples": str(other)}, Path.cwd())["samples"]
    sources = [study.samples, other_source]
    names = ["first", "second"] if study.samples == other_source else derive_group_names(sources)
    return {
        name: load_study_samples(study.model_copy(update={"samples": source})).add_prefix(name)
        for name, source in zip(names, sources, strict=True)
    }


def _find_study_file(source: str | Path) -> Path:
    if source in NAMED_STUDIES:
        return STUDY_DIRECTORY / f"{source}.yaml"
    if not Path(source).is_file():
        suggestion = format_suggestion(str(source), NAMED_STUDIES)
        raise InputError(f"{source} is neither a study file nor a named study. {suggestion}")
    return Path(source).absolute()


def _parse_override(name: str, value: Any) -> Any:
    """Parse a list or mapping that a command line passed as text."""
    is_collection = isinstance(value, str) and re.fullmatch(r"\[.*\]|\{.*\}", value.strip())
    if is_collection and name not in ("reference", "samples"):
        return _parse_yaml(f"value: {value}", name)["value"]
    return str(value.absolute()) if isinstance(value, Path) else value


def _parse_yaml(text: str, location: str) -> dict[str, Any]:
    """Keep every scalar as a string until its setting's type is known, so that `007` and `no` are not converted."""
    try:
        node = yaml.compose(text, yaml.BaseLoader)
        settings = yaml.load(text, yaml.BaseLoader)
    except yaml.YAMLError as error:
        raise InputError(f"{location} is not valid YAML: {error}") from error
    if not isinstance(settings, dict):
        raise InputError(f"{location} must hold lines of the form `name: value`.")
    names = [key.value for key, _ in node.value] if node else []
    if duplicates := [name for name in names if names.count(name) > 1]:
        raise InputError(f"{location} sets {duplicates[0]} more than once.")
    return {name.strip(): value for name, value in settings.items()}


def _resolve_paths(settings: Mapping[str, Any], directory: Path) -> dict[str, Any]:
    """Validate `settings`, and resolve their paths against `directory`. A set's name takes precedence over a path."""

    def resolve_path(text: str) -> Path:
        return (directory / Path(text.replace("\\", "/")).expanduser()).resolve()

    resolved = Study.validate_options(settings).model_dump(exclude_unset=True)
    named_sets = {"reference": list(REFERENCE_LOADERS), "samples": list(SAMPLE_LOADERS)}
    path_settings = [*named_sets, "notebooks"]
    if resolved.get("classifier") == "predictions":
        path_settings.append("classifier_source")
    if resolved.get("detector") not in ("yunet", "haar"):
        path_settings.append("detector")
    if is_target_table(resolved.get("target", "even")):
        path_settings.append("target")
    for name, value in resolved.items():
        if name == "ratings":
            resolved[name] = [str(resolve_path(item)) for item in value]
        elif name in named_sets and value.lower() in named_sets[name]:
            resolved[name] = value.lower()
            if resolve_path(value).exists() and directory != STUDY_DIRECTORY:
                print(format_shadowing_note(value), file=sys.stderr)
        elif name in path_settings or (name in ("model", "classifier_source") and resolve_path(value).exists()):
            resolved[name] = str(resolve_path(value))
    return resolved
