"""Load samples from several sources, and assign each to a group."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

import pandas as pd

from helpers.config import Attributes, Options, normalize_class_name, normalize_column_name
from helpers.datasets import match_class_name
from helpers.errors import MAX_GROUPS, InputError, check_limit, format_option, format_suggestion
from helpers.io import SampleMatcher, SampleSet, escape_filename, read_table
from helpers.vision import load_samples

UNGROUPED = "(no group)"
GROUPING_KEYWORDS = ("folder", "file", "prompt")
SAMPLE_COLUMNS = ("sample", "file_name", "filename", "file", "path", "image")


class SampleSources:
    """Load paths as groups, each named by its last component. A group keeps its name in later calls.

    Single images, as a shell lists them for `faces/*.png`, share their directory's group.

    Parameters
    ----------
    options : Options
        Gives `tile_size` and `value_range`.
    """

    def __init__(self, options: Options):
        self._options = options
        self._group_names: dict[Path, str] = {}

    def gather_samples(self, paths: Sequence[str | Path]) -> tuple[SampleSet, dict[str, str]]:
        """Return the samples, and the group of each by name. With several groups, a name starts with its group's."""
        # Path.resolve would replace the name of a symbolic link.
        sources = [Path(os.path.abspath(Path(path).expanduser())) for path in paths]  # noqa: PTH100
        if repeated_sources := [source for source, count in Counter(sources).items() if count > 1]:
            raise InputError(f"The same samples are given twice: {repeated_sources[0]}.")
        load_options = self._options.model_dump(include={"tile_size", "value_range"})
        sample_sets = [load_samples(source, **load_options) for source in sources]
        roots = [
            source.parent if samples.names == [escape_filename(source.name)] else source
            for source, samples in zip(sources, sample_sets, strict=True)
        ]
        all_roots = list(dict.fromkeys([*self._group_names, *roots]))
        check_limit(len(all_roots), MAX_GROUPS, "The list of samples", "groups")
        self._group_names = dict(zip(all_roots, derive_group_names(all_roots), strict=True)) | self._group_names
        images = []
        skipped: dict[str, str] = {}
        groups: dict[str, str] = {}
        for root, samples in zip(roots, sample_sets, strict=True):
            group = self._group_names[root]
            samples = samples.add_prefix(group) if len(all_roots) > 1 else samples
            images += samples.pictures
            skipped |= samples.skipped
            groups |= dict.fromkeys(samples.names, group)
        if len(groups) < len(images):
            repeated_name, _ = Counter(image.name for image in images).most_common(1)[0]
            raise InputError(f"The same samples are given twice: {repeated_name}.")
        return SampleSet(images, skipped), groups


def derive_group_names(paths: Sequence[str | Path]) -> list[str]:
    """Return the shortest suffix of each path that no other path has.

    >>> derive_group_names(["a/out", "b/out", "c/other"])
    ['a/out', 'b/out', 'other']
    """
    all_parts = [Path(path).parts for path in paths]

    def find_unique_suffix(parts: tuple[str, ...]) -> tuple[str, ...]:
        lengths = range(1, len(parts) + 2)
        return next(parts[-n:] for n in lengths if sum(other[-n:] == parts[-n:] for other in all_parts) == 1)

    return [escape_filename("/".join(find_unique_suffix(parts))) for parts in all_parts]


def regroup_samples(
    samples: SampleSet, source_groups: dict[str, str], by: str | Path, columns: Sequence[str] = ()
) -> dict[str, str]:
    """Group samples as the `by` option asks.

    Parameters
    ----------
    samples : SampleSet
    source_groups : dict of str to str
        From `SampleSources.gather_samples`.
    by : str or Path
        "folder", "file", "prompt", or a table with one of `SAMPLE_COLUMNS`, whose order is kept.
        Different sources never share a group.
    columns : sequence of str
        The table's columns, whose values are crossed; by default `group`.

    Returns
    -------
    dict of str to str
        The group of each sample, by name.
    """
    if by == "prompt":
        groups = {image.name: image.prompt or UNGROUPED for image in samples.pictures}
        if set(groups.values()) == {UNGROUPED}:
            raise InputError(
                "No sample holds a prompt, which by='prompt' needs. "
                "docs/inputs.md lists where prompts are read from; for other samples, give a table."
            )
        groups = _prefix_sources(groups, source_groups)
    elif by in ("folder", "file"):
        groups = {name: _get_directory_name(name) or source_groups[name] for name in samples.names}
        # One directory of grids or arrays, such as a training run's snapshots, has a group in each file.
        if by == "file" or (len(set(groups.values())) == 1 and all("#" in name for name in groups)):
            file_names = {name: _get_file_name(name) for name in samples.names}
            groups |= {name: file_name for name, file_name in file_names.items() if file_name != name}
    elif Path(by).is_file():
        groups = _prefix_sources(_read_group_table(Path(by), source_groups, columns), source_groups)
    else:
        raise InputError(f"by={str(by)!r} must be folder, file, prompt or an existing table of sample and group.")
    check_limit(len(set(groups.values())), MAX_GROUPS, f"Grouping by {by}", "groups")
    return groups


def parse_group_numbers(groups: Sequence[str]) -> dict[str, float]:
    """Parse the one number in which the groups' names differ, as those of checkpoints do.

    Parameters
    ----------
    groups : sequence of str

    Returns
    -------
    dict of str to float
        In increasing order. Empty if the names differ in any other way.

    Examples
    --------
    >>> parse_group_numbers(["run2/step10", "run2/step9.5"]), parse_group_numbers(["a1", "b2"])
    ({'run2/step9.5': 9.5, 'run2/step10': 10.0}, {})
    """
    token_lists = [re.split(r"(\d+(?:\.\d+)?)", group) for group in groups]
    if len(set(map(len, token_lists))) != 1:
        return {}
    varying_indices = [index for index, tokens in enumerate(zip(*token_lists, strict=True)) if len(set(tokens)) > 1]
    if len(varying_indices) != 1 or varying_indices[0] % 2 == 0:  # re.split puts the numbers at odd indices.
        return {}
    numbers = {group: float(tokens[varying_indices[0]]) for group, tokens in zip(groups, token_lists, strict=True)}
    return dict(sorted(numbers.items(), key=lambda item: item[1]))


def read_requested_classes(path: Path, source_groups: dict[str, str], classes: Attributes) -> pd.DataFrame:
    """Read the classes that each image was requested with, from columns named like `requested_gender` or `gender`.

    Parameters
    ----------
    path : Path
    source_groups : dict of str to str
        As for `regroup_samples`.
    classes : mapping of str to sequence of str

    Returns
    -------
    DataFrame
        Indexed by image name, with a column for each attribute that the table has. A value need not be a class.
    """
    table = _read_sample_table(path, source_groups)
    requests = {}
    for attribute, labels in classes.items():
        if column := next((name for name in (f"requested_{attribute}", attribute) if name in table), ""):
            spellings = {text: match_class_name(normalize_class_name(text), labels) for text in set(table[column])}
            requests[attribute] = _get_unique_values(path, table[column].map(spellings), f"values of {column}")
    return pd.DataFrame(requests)


def _prefix_sources(groups: dict[str, str], source_groups: dict[str, str]) -> dict[str, str]:
    if len(set(source_groups.values())) == 1:
        return groups
    return {name: f"{source_groups[name]}/{group}" for name, group in groups.items()}


def _read_group_table(path: Path, source_groups: dict[str, str], columns: Sequence[str]) -> dict[str, str]:
    table = _read_sample_table(path, source_groups)
    columns = [normalize_column_name(name) for name in columns or ["group"]]
    for name in columns:
        if name not in table:
            option = format_option("by_column", "NAME")
            raise InputError(
                f"{path} has no column {name!r}; choose one with {option}. {format_suggestion(name, table)}"
            )
    row_groups = [
        "/".join(escape_filename(" ".join(text.split())) or UNGROUPED for text in texts)
        for texts in table[columns].to_numpy()
    ]
    groups = _get_unique_values(path, pd.Series(row_groups, table.index), "groups")
    return groups | {name: UNGROUPED for name in source_groups if name not in groups}


def _get_unique_values(path: Path, values: pd.Series, description: str) -> dict[str, str]:
    """Return each sample's value in a column of `_read_sample_table`. Rows that contradict raise `InputError`."""
    unique_values: dict[str, str] = {}
    for (name, row), value in zip(values.index, values, strict=True):
        if unique_values.setdefault(name, value) != value:
            raise InputError(
                f"{path}, row {row}: {name} is in two {description}, {unique_values[name]!r} and {value!r}."
            )
    return unique_values


def _read_sample_table(path: Path, source_groups: dict[str, str]) -> pd.DataFrame:
    """Read a table, indexed by sample name and row number. A row may name a grid or array that contains many."""
    table = read_table(path, *([name] for name in SAMPLE_COLUMNS))
    names = list(source_groups)
    members: dict[str, list[str]] = {}
    # A path relative to the sources applies to each source that has it.
    relative_members: dict[str, list[str]] = {}
    has_several_sources = len(set(source_groups.values())) > 1
    for name, source in source_groups.items():
        relative_name = name.removeprefix(f"{source}/") if has_several_sources else name
        for key in dict.fromkeys([relative_name, _get_file_name(relative_name)]):
            members.setdefault(f"{source}/{key}" if has_several_sources else key, []).append(name)
            if has_several_sources:
                relative_members.setdefault(key, []).append(name)
    matcher = SampleMatcher(list(members))
    matches = []
    for row, text in table[next(name for name in SAMPLE_COLUMNS if name in table)].items():
        if text in relative_members and text not in members:
            row_names = relative_members[text]
        else:
            row_names = members.get(matcher.find_sample(text, f"{path}, row {row}") or "", [])
        matches += [(name, row) for name in row_names]
    if not matches:
        raise InputError(f"{path} lists none of the samples, which are named like {names[0]}.")
    return table.loc[[row for _, row in matches]].set_axis(pd.MultiIndex.from_tuples(matches))


def _get_file_name(sample_name: str) -> str:
    return re.sub(r"#\d+$", "", sample_name)


def _get_directory_name(sample_name: str) -> str:
    return str(PurePosixPath(re.sub(r"(\.npz)/[^/]*$", r"\1", sample_name)).parent).removeprefix(".")
