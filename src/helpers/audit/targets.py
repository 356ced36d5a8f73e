"""The shares that an audit tests against: even, the reference's, stated, or read from a table for each group."""

import itertools
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from helpers.config import NAMED_TARGETS, Attributes, Target, normalize_class_name, normalize_column_name
from helpers.datasets import Reference, match_class_name
from helpers.errors import InputError, format_suggestion
from helpers.io import read_table

type Mix = dict[str, dict[str, float]]

ALL_GROUPS = ("", "*")
SUM_TOLERANCE = 0.011


def compute_target_shares(target: Target, classes: Attributes, reference: Reference) -> np.ndarray:
    """Return the target of each combination of `classes`. An attribute that `target` does not name is uniform."""
    if target == "reference":
        if not reference:
            raise InputError("This method uses no reference, so target must be 'even' or stated, not 'reference'.")
        is_first_image = ~pd.Series(reference.people).duplicated().to_numpy()
        subject_counts = reference.labels[list(classes)][is_first_image].value_counts()
        weights = np.array([subject_counts.get(labels, 0) for labels in itertools.product(*classes.values())], float)
    else:
        marginals = [_get_marginal_target(target, attribute, labels) for attribute, labels in classes.items()]
        weights = np.prod(list(itertools.product(*marginals)), axis=1)
    return weights / weights.sum()


def validate_target(target: Target, classes: Attributes, reference: Reference) -> None:
    """Raise `InputError` unless `target` gives a share for every class.

    Parameters
    ----------
    target : "even", "reference", the path of a table, or mapping of attribute to class to float
    classes : mapping of str to sequence of str
    reference : Reference
        Empty for a method that uses none.
    """
    if is_target_table(target):
        read_target_table(Path(str(target)), classes)
    for attribute in target if isinstance(target, Mapping) else ():
        if attribute not in classes:
            suggestion = format_suggestion(attribute, classes)
            raise InputError(f"The target names {attribute!r}, which is not in use. {suggestion}")
    for attribute, labels in classes.items():
        compute_target_shares(target, {attribute: labels}, reference)


def is_target_table(target: Target) -> bool:
    """Return whether `target` is the path of a table."""
    return isinstance(target, str) and target not in NAMED_TARGETS


def resolve_group_targets(
    target: Target, groups: Sequence[str], classes: Attributes, reference: Reference
) -> dict[str, Target]:
    """Validate `target`, and give each group its own.

    Parameters
    ----------
    target : Target
        In a table, a row's group is a group's name, the part after or before a slash, or empty for every group.
        For each attribute, the most specific one applies.
    groups : sequence of str
    classes : mapping of str to sequence of str
    reference : Reference

    Returns
    -------
    dict of str to Target
        None of them is a table.
    """
    if not is_target_table(target):
        validate_target(target, classes, reference)
        return dict.fromkeys(groups, target)
    mixes = read_target_table(Path(str(target)), classes)
    targets: dict[str, Target] = {}
    for group in groups:
        name = _normalize_group_name(group)
        slashes = [match.start() for match in re.finditer("/", name)]
        keys = ["", *(name[:index] for index in slashes), *(name[index + 1 :] for index in slashes[::-1]), name]
        if mixes.keys().isdisjoint(keys):
            raise InputError(
                f"{target} has no target for the group {group!r}. Add one, or a row with the group * for all others."
            )
        targets[group] = {attribute: shares for key in keys for attribute, shares in mixes.get(key, {}).items()}
    # A misspelt group would silently get the target of all the others.
    names = [f"/{_normalize_group_name(group)}/" for group in groups]
    for key in mixes if "" in mixes else ():
        if key and not any(f"/{key}/" in name for name in names):
            raise InputError(f"{target} has a target for {key!r}, which is no group. {format_suggestion(key, groups)}")
    return targets


def read_target_table(path: Path, classes: Attributes) -> dict[str, Mix]:
    """Read each group's shares, from a row for each class or a column for each class. One class may be omitted."""
    table = read_table(path.expanduser(), ["group"])
    mixes: dict[str, Mix] = {}
    for row, attribute, label, text in _iterate_target_cells(path, table, classes):
        group = _normalize_group_name(str(table.loc[row, "group"]))
        shares = mixes.setdefault("" if group in ALL_GROUPS else group, {}).setdefault(attribute, {})
        try:
            share = float(text.removesuffix("%").replace(",", ".")) / (100 if text.endswith("%") else 1)
        except ValueError:
            share = math.nan
        if not 0 <= share <= 1:
            raise InputError(f"{path}, row {row}: the share {text!r} must be from 0 to 1, or a percentage such as 70%.")
        if shares.setdefault(label, share) != share:
            raise InputError(f"{path}, row {row}: {label} has two targets in the group {group!r}.")
    for group, mix in mixes.items():
        for attribute, shares in mix.items():
            if len(missing_labels := set(classes[attribute]) - set(shares)) == 1:
                shares[missing_labels.pop()] = max(0, 1 - sum(shares.values()))
            try:
                _get_marginal_target(mix, attribute, classes[attribute])
            except InputError as error:
                raise InputError(f"{path}, group {group or '*'!r}: {error}") from None
    return mixes


def _iterate_target_cells(path: Path, table: pd.DataFrame, classes: Attributes) -> Iterator[tuple[int, str, str, str]]:
    """Yield the row number, attribute, class and text of each share."""

    def find_classes(attribute: str, label: str) -> list[tuple[str, str]]:
        attributes = [name for name in classes if normalize_column_name(attribute) in ("", name)]
        pairs = [(name, match_class_name(normalize_class_name(label), classes[name])) for name in attributes]
        return [(name, label) for name, label in pairs if label in classes[name]]

    all_classes = "; ".join(f"{attribute}: {', '.join(labels)}" for attribute, labels in classes.items())
    label_column = next((name for name in ("label", "class") if name in table), "")
    share_column = next((name for name in ("target", "share") if name in table), "")
    if label_column and share_column:
        attributes = table.get("attribute", [""] * len(table))
        cells = list(zip(table.index, attributes, table[label_column], table[share_column], strict=True))
    else:
        class_columns = [name for name in table if find_classes("", str(name))]
        cells = [(row, "", name, text) for name in class_columns for row, text in table[name].items() if text]
    if not cells:
        raise InputError(
            f"{path} needs the columns group, attribute, label and share, or a column for each class ({all_classes})."
        )
    for row, attribute, label, text in cells:
        if len(matches := find_classes(attribute, label)) != 1:
            name = f"{attribute} {label}".strip()
            raise InputError(f"{path}, row {row}: {name!r} must name exactly one class in use ({all_classes}).")
        yield row, *matches[0], text


def _normalize_group_name(name: str) -> str:
    return " ".join(name.removeprefix("'").casefold().split())  # `format_csv` may have added the apostrophe.


def _get_marginal_target(target: Target, attribute: str, classes: Sequence[str]) -> list[float]:
    if not isinstance(target, Mapping) or attribute not in target:
        return [1.0] * len(classes)
    shares = target[attribute]
    is_normalized = math.isclose(sum(shares.values()), 1, abs_tol=SUM_TOLERANCE)
    if set(shares) != set(classes) or min(shares.values()) < 0 or not is_normalized:
        raise InputError(
            f"The target for {attribute} needs shares that sum to 1, for {', '.join(classes)}; got {shares}."
        )
    return [shares[label] for label in classes]
