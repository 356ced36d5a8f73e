"""The sentences and display tables of what follows an audit: the gate, and a rebalanced selection."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from helpers.audit import CHECKED_METHOD, GateDecision, SelectionTables, combine_decisions
from helpers.errors import format_option
from helpers.reporting.text import format_class_name, format_percent, join_words

MAX_DESCRIBED_ROWS = 4
_GATE_HEADLINES = {
    GateDecision.WITHIN: "Gate: within the limit. Every total variation from the target is below {limit}.",
    GateDecision.BEYOND: "Gate: beyond the limit of {limit} on total variation from the target.",
    GateDecision.INCONCLUSIVE: "Gate: inconclusive at the limit of {limit} on total variation from the target.",
}
CIRCULARITY_NOTICE = (
    "The labels chose these faces, so auditing them with the same labeller is circular: it only finds the labelled mix "
    "again. The expected mix and its 95% interval allow for the labeller's errors, at rates measured on other image "
    "styles. To measure the mix, have people check the selection."
)


@dataclass(frozen=True)
class SelectionResult(SelectionTables):
    """A rebalanced audit. Each inherited table has the columns of its CSV file, which docs/outputs.md describes.

    Attributes
    ----------
    verdict : list of str
        The result in sentences.
    """

    verdict: list[str]


def describe_gate(gate: pd.DataFrame) -> list[str]:
    """State the gate's decision, and the rows that caused it.

    Parameters
    ----------
    gate : DataFrame
        `AuditResult.gate`. Without rows, there is no sentence.
    """
    if gate.empty:
        return []
    decision = combine_decisions(gate)
    sentences = [_GATE_HEADLINES[decision].format(limit=f"{gate['max_skew'].iloc[0]:g}")]
    rows = gate[gate["decision"] == decision].sort_values("total_variation", ascending=False, na_position="first")
    for row in rows[:MAX_DESCRIBED_ROWS].to_dict("records"):
        subject = format_class_name(row["attribute"]) + (f" in {row['group']}" if gate["group"].nunique() > 1 else "")
        if pd.isna(row["total_variation"]):
            sentences.append(
                f"For {subject} there is no share to decide by. More faces of this kind would not give one."
            )
            continue
        source = ", as the people who checked perceive it," if row["method"] == CHECKED_METHOD else ""
        sentence = f"For {subject}{source} it is {row['total_variation']:.3f} ({_format_gate_interval(row)})."
        sentences.append(f"{sentence} {_describe_plan(row)}" if decision == GateDecision.INCONCLUSIVE else sentence)
    if len(rows) > MAX_DESCRIBED_ROWS:
        sentences.append(f"The gate table has {len(rows) - MAX_DESCRIBED_ROWS:,} more that are {decision}.")
    return sentences


def build_gate_display(gate: pd.DataFrame) -> pd.DataFrame:
    """Format each row of `AuditResult.gate` with its interval, and what would settle it."""
    rows = [
        (
            row["group"], format_class_name(row["attribute"]), row["decision"],
            "no share" if pd.isna(row["low"]) else f"{row['total_variation']:.3f}",
            "" if pd.isna(row["low"]) else _format_gate_interval(row), " or ".join(_list_plans(row)),
        )
        for row in gate.to_dict("records")
    ]  # fmt: skip
    return pd.DataFrame(rows, columns=["group", "attribute", "decision", "total variation", "interval", "to settle it"])


def describe_selection(tables: SelectionTables, count: int | None) -> SelectionResult:
    """Add the sentences to a selection's tables.

    Parameters
    ----------
    tables : SelectionTables
    count : int, optional
        The requested number of faces.
    """
    selection = tables.selection
    is_scored = selection["label"] != ""
    selected_count = selection["selected"].sum()
    attributes = [format_class_name(name) for name in tables.mix["attribute"].unique()]
    scope = attributes[-1] + (" in each group" if tables.mix["group"].nunique() > 1 else "")
    sentences = [
        f"Selected {selected_count:,} of {is_scored.sum():,} scored faces, whose labels meet the target for {scope}."
    ]
    if not selected_count:
        sentences = [f"No subset of the {is_scored.sum():,} scored faces meets the target for {scope}."]
    elif count and selected_count < count:
        sentences.append(f"No subset of the requested {count:,} does.")
    subset_sizes = tables.mix[tables.mix["kind"] == "subset"].groupby("group", sort=False)["faces"].sum()
    if selected_count and len(empty_groups := subset_sizes.index[subset_sizes == 0]):
        sentences.append(f"None could be selected from {len(empty_groups)} of the groups, such as {empty_groups[0]}.")
    if not subset_sizes.all() and len(attributes) > 1:
        option = format_option("attribute", tables.mix["attribute"].iloc[0])
        sentences.append(f"Balancing one attribute, as with {option}, needs fewer faces.")
    sentences += _describe_shortfalls(tables.shortfall)
    sentences += _describe_weights(tables)
    if not is_scored.all():
        sentences.append(
            f"{(~is_scored).sum():,} samples could not be scored. They have weight 0 and are not selected."
        )
    sentences += [*_describe_expected_mix(tables.mix), CIRCULARITY_NOTICE]
    return SelectionResult(**vars(tables), verdict=sentences)


def build_mix_display(mix: pd.DataFrame) -> pd.DataFrame:
    """Format the rows of `SelectionResult.mix` that have shares as percentages."""
    rows = mix.dropna(subset="expected")
    table = rows[["group", "kind"]].assign(
        attribute=rows["attribute"].map(format_class_name), **{"class": rows["label"].map(format_class_name)}
    )
    table = table.assign(
        faces=rows["faces"], **{name: rows[name].map(format_percent) for name in ("target", "labelled", "expected")}
    )
    table["95% interval"] = [
        f"{format_percent(low)} to {format_percent(high)}" for low, high in rows[["low", "high"]].to_numpy()
    ]
    return table if mix["group"].nunique() > 1 else table.drop(columns="group")


def _format_gate_interval(row: dict[Any, Any]) -> str:
    """Round outwards, so that an inconclusive interval still holds the limit."""
    low = np.floor(row["low"] * 1000) / 1000
    high = np.ceil(row["high"] * 1000) / 1000
    return f"{low:.3f} to {high:.3f}"


def _list_plans(row: dict[Any, Any]) -> list[str]:
    plans = [f"about {row['faces_needed']:,.0f} faces"] if pd.notna(row["faces_needed"]) else []
    if pd.notna(row["checks_needed"]):
        face_count = row["faces_needed_with_checks"]
        faces = f"these {face_count:,.0f} faces" if face_count == row["faces"] else f"{face_count:,.0f} faces"
        plans.append(f"about {row['checks_needed']:,.0f} checks by people among {faces}")
    return plans


def _describe_plan(row: dict[Any, Any]) -> str:
    if not (plans := _list_plans(row)):
        return "That is too near the limit for a million faces to settle."
    sentence = f"If the shares stay as they are, {' or '.join(plans)} would settle it."
    if pd.isna(row["faces_needed"]) and row["method"] != CHECKED_METHOD:
        sentence += " More faces alone would not, since the labeller may err or cannot score some."
    return sentence


def _describe_shortfalls(shortfall: pd.DataFrame) -> Iterator[str]:
    """Yield the classes that each group lacks, and the images that the scarcest needs."""
    short_rows = shortfall[shortfall["missing"] > 0].sort_values("images_to_generate", ascending=False, kind="stable")
    for group, rows in list(short_rows.groupby("group", sort=False))[:MAX_DESCRIBED_ROWS]:
        clauses = [
            f"{missing:,} {format_class_name(label)}" for label, missing in rows[["label", "missing"]].to_numpy()
        ]
        scarcest = rows.iloc[0]
        location = f" from {group}" if shortfall["group"].nunique() > 1 else ""
        sentence = f"To select {scarcest['goal']:,} faces{location} takes more of these: {join_words(clauses)}. "
        if rows["available"].all():
            yield f"{sentence}At the present mix, generate about {scarcest['images_to_generate']:,} more images."
        else:
            absent_label = format_class_name(rows.loc[rows["available"] == 0, "label"].iloc[0])
            yield (
                f"{sentence}No face is {absent_label}, so generate at least {scarcest['images_to_generate']:,} more "
                "images, or ask for those classes."
            )


def _describe_weights(tables: SelectionTables) -> Iterator[str]:
    weights = tables.selection["weight"]
    rows = tables.mix[tables.mix["kind"] == "weights"]
    unmet_rows = rows[~((rows["labelled"] - rows["target"]).abs() < 0.001)]
    if unmet_rows.empty:
        effective_size = weights.sum() ** 2 / np.square(weights).sum()
        yield f"The weights meet the target by the labels too, at an effective size of {effective_size:,.0f} faces."
    else:
        attributes = join_words(map(format_class_name, unmet_rows["attribute"].unique()))
        yield f"The weights cannot meet the target for {attributes}, since a class or a combination has no face."


def _describe_expected_mix(mix: pd.DataFrame) -> Iterator[str]:
    """Yield the class of each attribute whose expected share in the subset is furthest from its target."""
    rows = mix[mix["kind"] == "subset"].dropna(subset="expected")
    for attribute, attribute_rows in rows.groupby("attribute", sort=False):
        row = attribute_rows.iloc[(attribute_rows["expected"] - attribute_rows["target"]).abs().argmax()]
        location = f" in {row['group']}" if mix["group"].nunique() > 1 else ""
        expected, low, high, target = map(format_percent, row[["expected", "low", "high", "target"]])
        yield (
            f"For {format_class_name(attribute)}, the subset's expected mix is furthest from the target for "
            f"{format_class_name(row['label'])}{location}: {expected} ({low} to {high}) against {target}."
        )
