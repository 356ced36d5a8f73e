"""Audit a generator from Python: batch by batch with `Auditor`, or in one call with `label`."""

import copy
import dataclasses
import functools
import itertools
import reprlib
from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from natsort import natsorted

from helpers.audit import (
    GROUPING_KEYWORDS,
    UNGROUPED,
    SampleSources,
    compute_audit,
    read_requested_classes,
    regroup_samples,
    validate_target,
)
from helpers.classifiers import Pipeline, build_label_pipeline
from helpers.config import DEFAULT_REFERENCE, LabelOptions, Options
from helpers.datasets import REFERENCE_LOADERS, Reference, read_ratings
from helpers.errors import InputError, format_option
from helpers.features import FeatureBatch, concatenate_batches, get_feature_cache_directory
from helpers.io import IMAGE_KEYS, ArrayStream, LazyImage, SampleSet, contains_images, derive_unique_name
from helpers.reporting import (
    AuditResult,
    describe_audit,
    describe_children,
    describe_gate,
    describe_image_checks,
    describe_pipeline,
)
from helpers.vision import split_grids

STREAM_CHUNK_SIZE = 128
CHANGEABLE_OPTIONS = ("by", "by_column", "target", "max_skew")


class Grouping(NamedTuple):
    """The `by` and `by_column` options. An empty `by` keeps the groups that the samples came in."""

    by: str = ""
    columns: tuple[str, ...] = ()

    @classmethod
    def from_options(cls, by: str | Path | None, by_column: str | Sequence[str] | None) -> Self:
        """Validate the options. No table is read."""
        grouping = cls(
            str(by or ""), (by_column,) if by_column and isinstance(by_column, str) else tuple(by_column or ())
        )
        if grouping.is_table and not Path(grouping.by).is_file():
            raise InputError(
                f"by={grouping.by!r} must be folder, file, prompt or an existing table of sample and group."
            )
        if grouping.columns and not grouping.is_table:
            column_option = format_option("by_column", grouping.columns[0])
            raise InputError(f"{column_option} needs a table, as in {format_option('by', 'prompts.csv')}.")
        return grouping

    @property
    def is_table(self) -> bool:
        """Whether `by` is the path of a table."""
        return self.by not in ("", *GROUPING_KEYWORDS)


class Auditor:
    """Accumulate the features of generated faces, without their pixels, and audit them.

    Parameters
    ----------
    reference : str, Path or Reference
    by : str or Path, optional
        How to divide each source or `group` into groups; see `regroup_samples`.
    by_column : str or sequence of str, optional
        The columns of the table `by` whose values are the groups.
    checked : path or sequence of paths, optional
        Human labels of a random subset of the samples. One that names an image applies to its largest face.
    resume : str or Path, optional
        A directory in which to cache the samples' features. By default, those of arrays and PIL images are not.
    progress : bool
        Show a progress bar while reading files.
    **options
        The fields of `LabelOptions`, which docs/python.md lists.
    """

    def __init__(
        self,
        reference: str | Path | Reference = DEFAULT_REFERENCE,
        *,
        by: str | Path | None = None,
        by_column: str | Sequence[str] = (),
        checked: str | Path | Sequence[str | Path] | None = None,
        resume: str | Path | None = None,
        progress: bool = False,
        **options: Any,
    ):
        self.options = LabelOptions.validate_options(options)
        self._reference_source = reference
        self._grouping = Grouping.from_options(by, by_column)
        self._check_paths = [checked] if isinstance(checked, str | Path) else list(checked or ())
        self._cache_directory = Path(resume) if resume else None
        self._progress_title = "Labelling" if progress else ""
        self.reset()

    @functools.cached_property
    def pipeline(self) -> Pipeline:
        """The fitted pipeline, which is built on first use."""
        pipeline = build_label_pipeline(self._reference_source, self.options)
        validate_target(self.options.target, pipeline.classes, pipeline.training_set.reference)
        return pipeline.fit()

    def reset(self) -> None:
        """Discard the samples. The pipeline is kept."""
        self._batches: list[FeatureBatch] = []
        self._source_groups: dict[str, str] = {}
        self._prompts: dict[str, str] = {}
        self._notes: list[str] = []
        self._stream = ArrayStream(self.options.value_range)
        self._sources = SampleSources(self.options)

    def update(self, images: Any, group: object = None) -> None:
        """Add samples.

        Parameters
        ----------
        images : path, array, tensor, PIL image or SampleSet, or a list, iterator or data loader of them
        group : optional
            The name or number of their group, or a sequence with one for each image or path.
            By default each path is a group.
        """
        group_names = _parse_groups(group)
        if isinstance(images, Iterator):
            head = list(itertools.islice(images, 1))
            images = [*head, *images] if _contains_only_paths(head) else itertools.chain(head, images)
            if isinstance(images, list) and isinstance(group_names, str):
                images = natsorted(images)
        if isinstance(images, SampleSet):
            self._add_grouped_samples(images, group_names)
        elif _contains_only_paths(images):
            self._add_paths([images] if isinstance(images, str | Path) else images, group_names)
        else:
            self._add_arrays(images, group_names)

    def add_samples(self, samples: SampleSet, groups: dict[str, str]) -> None:
        """Add loaded samples, given the group of each by name, as `SampleSources.gather_samples` returns them."""
        source_groups: dict[str, str] = {}
        used_names = ChainMap(source_groups, self._source_groups)
        images = []
        for image in samples.pictures:
            # Rows with equal names would count as one image.
            name = derive_unique_name(image.name, used_names)
            source_groups[name] = groups[image.name]
            images.append(image if name == image.name else dataclasses.replace(image, name=name))
        if images:
            directory = self._cache_directory or get_feature_cache_directory()
            extractor = self.pipeline.extractor
            self._batches.append(
                extractor.extract_features(images, cache_directory=directory, progress=self._progress_title)
            )
        self._source_groups |= source_groups
        self._prompts |= {image.name: image.prompt for image in images if image.prompt}
        self._notes += samples.summarize_skipped()

    def compute(self, **changes: Any) -> AuditResult:
        """Audit every sample since the last `reset`.

        Parameters
        ----------
        **changes
            Other values of `by`, `by_column`, `target` and `max_skew`, for this call only. The features are reused.
        """
        if not self._batches:
            raise InputError("There are no faces to audit; call update first.")
        if unknown_names := changes.keys() - CHANGEABLE_OPTIONS:
            raise InputError(f"compute cannot change {min(unknown_names)!r}; it takes {', '.join(CHANGEABLE_OPTIONS)}.")
        grouping = self._grouping
        if "by" in changes or "by_column" in changes:
            grouping = Grouping.from_options(changes.pop("by", grouping.by), changes.pop("by_column", ()))
        options = LabelOptions.validate_options(self.options.model_dump() | changes)
        batches = self._group_batches(grouping)
        votes, check_notes = self._match_checks(list(batches.values())) if self._check_paths else (None, [])
        requests = None
        if grouping.is_table:
            requests = read_requested_classes(Path(grouping.by), self._get_source_groups(), self.pipeline.classes)
        result = audit_batches(self.pipeline, batches, options, votes, requests=requests, max_skew=options.max_skew)
        reference = self.pipeline.training_set.reference
        is_named_reference = isinstance(self._reference_source, str) and self._reference_source in REFERENCE_LOADERS
        child_note = describe_children(result.label_table, is_adult_reference=bool(reference) and is_named_reference)
        key_note = self._stream.summarize_ignored_input()
        notes = [*self._notes, key_note, *result.notes, child_note, *check_notes, *describe_pipeline(self.pipeline)]
        # The docs list the classes that a named reference excludes.
        if reference and not is_named_reference:
            notes += reference.describe_excluded_classes(self.pipeline.classes)
        return dataclasses.replace(result, notes=list(filter(None, notes)))

    def read_checks(self, samples: SampleSet) -> tuple[pd.DataFrame, str]:
        """Return the votes in `checked` and their description. A vote may be for a class that the audit excludes."""
        reference = self.pipeline.training_set.reference
        all_classes = reference.list_classes() if reference else {}
        classes = {
            name: sorted({*labels, *all_classes.get(name, ())}) for name, labels in self.pipeline.classes.items()
        }
        return read_ratings(self._check_paths, samples, classes)

    def predict_proba(self, images: Any) -> pd.DataFrame:
        """Compute class probabilities, without adding the samples to the audit.

        Parameters
        ----------
        images
            As for `update`.

        Returns
        -------
        DataFrame
            A row for each face, or image without one, and a column for each (attribute, class); NaN if not scored.
        """
        if self.pipeline.classifier.is_transductive:
            raise InputError(f"method={self.options.method!r} gives no probabilities.")
        auditor = copy.copy(self)
        auditor._grouping = Grouping()
        auditor.reset()
        auditor.update(images)
        if not auditor._batches:
            raise InputError("There are no faces to score; images is empty.")
        batch = concatenate_batches(auditor._batches)
        tables = {
            attribute: pd.DataFrame(predictions.probabilities, batch.names, predictions.classes)
            for attribute, predictions in self.pipeline.predict(batch).predictions.items()
        }
        return pd.concat(tables, axis=1, names=["attribute", "label"])

    def _add_paths(self, paths: Sequence[str | Path], group_names: str | list[str]) -> None:
        if not group_names:
            self.add_samples(*self._sources.gather_samples(paths))
        elif isinstance(group_names, list) and len(group_names) == len(paths):
            paths_by_group: dict[str, list[str | Path]] = {}
            for path, group in zip(paths, group_names, strict=True):
                paths_by_group.setdefault(group, []).append(path)
            for group, group_paths in paths_by_group.items():
                self._add_paths(group_paths, group)
        else:
            samples, _ = SampleSources(self.options).gather_samples(paths)
            self._add_grouped_samples(samples, group_names)

    def _add_grouped_samples(self, samples: SampleSet, group_names: str | list[str]) -> None:
        if group_names and isinstance(group_names, str):  # Two groups may have files with the same name.
            samples = samples.add_prefix(group_names)
        self.add_samples(samples, {image.name: group for image, group in _pair_groups(samples.pictures, group_names)})

    def _add_arrays(self, source: Any, group_names: str | list[str]) -> None:
        if self._grouping.by in ("folder", "file"):
            raise InputError(f"by={self._grouping.by!r} requires files. For arrays, pass group, or a table as by.")
        images = self._stream.iterate_images(source, group_names if isinstance(group_names, str) else "")
        tiles = (
            (tile, group, image.prompt)
            for image, group in _pair_groups(images, group_names)
            for tile in split_grids([image], self.options.tile_size)
        )
        extractor = self.pipeline.extractor
        batches = []
        source_groups: dict[str, str] = {}
        prompts: dict[str, str] = {}
        for chunk in itertools.batched(tiles, STREAM_CHUNK_SIZE, strict=False):
            unique_tiles = []
            for tile, group, prompt in chunk:
                name = derive_unique_name(tile.name, self._source_groups)
                source_groups[name] = group
                prompts[name] = prompt
                unique_tiles.append(dataclasses.replace(tile, name=name))
            batches.append(extractor.extract_features(unique_tiles, cache_directory=self._cache_directory, progress=""))
        # A count mismatch appears only at the end of a stream, and must leave no rows behind.
        self._batches += batches
        self._source_groups |= source_groups
        self._prompts |= prompts

    def _get_source_groups(self) -> dict[str, str]:
        default_group = UNGROUPED if len(set(self._source_groups.values())) > 1 else ""
        return {name: group or default_group for name, group in self._source_groups.items()}

    def _group_batches(self, grouping: Grouping) -> dict[str, FeatureBatch]:
        """Regroup the samples of all updates together, which keeps their sources apart."""
        groups = self._get_source_groups()
        if grouping.by:
            images = [LazyImage(name, bytes, prompt=self._prompts.get(name, "")) for name in groups]
            groups = regroup_samples(SampleSet(images), groups, *grouping)
        batch = concatenate_batches(self._batches)
        row_groups = np.array([groups[name] for name in batch.image_names], object)
        return {group: batch[row_groups == group] for group in dict.fromkeys(groups.values())}

    def _match_checks(self, batches: Sequence[FeatureBatch]) -> tuple[pd.DataFrame, list[str]]:
        """Return the votes, each with the name of a row of `batches`, and the notes on them."""
        rows = pd.concat(
            pd.DataFrame({"name": batch.names, "image": batch.image_names, "hash": batch.content_hashes}).assign(
                size=batch.boxes[:, 2]
            )
            for batch in batches
        )
        image_rows = rows.drop_duplicates("image")
        images = list(map(LazyImage.from_hash, image_rows["image"], image_rows["hash"], strict=True))
        votes, description = self.read_checks(SampleSet(images))
        largest_rows = rows.sort_values("size", ascending=False, kind="stable").drop_duplicates("image")
        row_names = votes["sample"].map(largest_rows.set_index("image")["name"]).fillna(votes["sample"])
        if unknown_names := sorted(set(row_names) - set(rows["name"])):
            raise InputError(
                f"checked names the face {unknown_names[0]}, which is not among those found with "
                f"detector={self.pipeline.extractor.detector.name!r} and faces={self.options.faces!r}. "
                "Use the settings with which the faces were rated."
            )
        image_check_note = describe_image_checks(row_names[row_names != votes["sample"]].nunique())
        # A rater's vote for a face sorts after, and overrides, their vote for its image.
        sorted_votes = votes.assign(sample=row_names).loc[votes["sample"].sort_values().index]
        unique_votes = sorted_votes.drop_duplicates(["rater", "sample", "attribute"], keep="last")
        return unique_votes, [description, image_check_note]


def label(reference: str | Path | Reference, samples: Any, **options: Any) -> AuditResult:
    """Label each sample by the reference faces that it resembles, and estimate each class's prevalence.

    Parameters
    ----------
    reference : str, Path or Reference
    samples
        Anything that `Auditor.update` takes, or a mapping of group names to such values.
    **options
        The keyword arguments of `Auditor`. `progress` is true by default.

    Returns
    -------
    AuditResult
    """
    options.setdefault("progress", True)
    auditor = Auditor(reference, **options)
    is_grouped = isinstance(samples, Mapping) and not _is_single_batch(samples)
    for group, images in samples.items() if is_grouped else [(None, samples)]:
        auditor.update(images, group)
    return auditor.compute()


def audit_batches(
    pipeline: Pipeline,
    batches: Mapping[str, FeatureBatch],
    options: Options,
    votes: pd.DataFrame | None = None,
    *,
    requests: pd.DataFrame | None = None,
    max_skew: float | None = None,
) -> AuditResult:
    """Predict and audit the features of each group.

    Parameters
    ----------
    pipeline : Pipeline
    batches : mapping of str to FeatureBatch
        By group.
    options : Options
        Gives `target` and `seed`.
    votes : DataFrame, optional
        Human labels of a random subset, from `read_ratings`.
    requests : DataFrame, optional
        From `read_requested_classes`.
    max_skew : float, optional
        The gate's limit on total variation.

    Returns
    -------
    AuditResult
    """
    reference = pipeline.training_set.reference
    groups = {group: pipeline.predict(batch) for group, batch in batches.items()}
    tables = compute_audit(groups, reference, options, votes, requests=requests, max_skew=max_skew)
    uses_network = bool(pipeline.extractor.spec.metadata)
    result = describe_audit(tables, is_synthetic_reference=reference.is_synthetic, uses_network=uses_network)
    return dataclasses.replace(result, findings=[*describe_gate(result.gate), *result.findings])


def _parse_groups(group: object) -> str | list[str]:
    """Return the name of all the images' group, or a list with a name for each image."""
    group = group.tolist() if hasattr(group, "tolist") else group
    if isinstance(group, str | bytes) or not isinstance(group, Iterable):
        return "" if group is None else str(group)
    names = list(map(_parse_groups, group))
    if not names or isinstance(group, Mapping | Set) or not all(isinstance(name, str) for name in names):
        raise InputError(f"group={reprlib.repr(group)} must be a name, a number or a flat, non-empty sequence of them.")
    return names[0] if len(names) == 1 else list(map(str, names))


def _pair_groups(images: Iterable[LazyImage], group_names: str | list[str]) -> Iterator[tuple[LazyImage, str]]:
    if isinstance(group_names, str):
        yield from zip(images, itertools.repeat(group_names))
        return
    for index, (image, group) in enumerate(itertools.zip_longest(images, group_names)):
        if image is None or group is None:
            image_count = index if image is None else f"more than {index}"
            raise InputError(f"group has {len(group_names)} values for {image_count} images; it needs one per image.")
        yield image, group


def _is_single_batch(samples: Mapping[Any, Any]) -> bool:
    """Whether `samples` is one batch with its labels or captions, as opposed to samples by group."""
    keys = [
        key
        for key, value in samples.items()
        if isinstance(value, str | Path) or contains_images(value) or _contains_existing_path(value)
    ]
    return len(keys) == 1 and keys[0] in IMAGE_KEYS and not _contains_only_paths(samples[keys[0]])


def _contains_existing_path(value: Any) -> bool:
    return _contains_only_paths(value) and any(Path(item).exists() for item in value)


def _contains_only_paths(images: Any) -> bool:
    items = images if isinstance(images, list | tuple) else [images]
    return bool(items) and all(isinstance(item, str | Path) for item in items)
