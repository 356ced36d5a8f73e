"""Every sentence on results and statuses, for the terminal, the tables and the reports."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scipy

from helpers.audit import (
    ALPHA,
    CHECKED_METHOD,
    MIN_CHECK_COUNT,
    AuditTables,
    GateDecision,
    ShareStatus,
    combine_decisions,
)
from helpers.classifiers import BOX_COLUMNS, Pipeline
from helpers.config import METHOD_TITLES, Study
from helpers.datasets import Reference
from helpers.errors import InputError, SampleStatus, format_option
from helpers.evaluation import MIN_RECOVERY_SLOPE, PUBLISHED_AUC, SUBJECT_FOLDS, summarize_trials

MAX_DESCRIBED_GROUPS = 4
NO_FACE_STATUSES = (SampleStatus.UNREADABLE, SampleStatus.UNCUT_GRID, SampleStatus.NO_FACE)
SYNTHETIC_REFERENCE_NOTICE = (
    "The reference faces are generated stand-ins, not real people, so these results only show the method at work."
)
SYNTHETIC_REFERENCE_MARK = "the reference is generated stand-ins"
_SWAPPED_CHANNELS_WARNING = (
    "Most of these faces have blue skin: the channels look like BGR, as OpenCV holds them. Give them as RGB."
)
_FALLBACK_DETECTOR_NOTE = (
    "YuNet's weights were unavailable, so faces were detected by Haar cascades, which miss many faces in scenes. "
    "Download face_detection_yunet_2023mar.onnx from huggingface.co/opencv/face_detection_yunet, and name it "
    "as {detector}, or put it in yunet/ under FICTITIOUS_FACES_DATA."
)
_METHOD_WARNINGS = {
    "paper": "Ridge, the paper's method, is pulled towards an even split unless it has face features and a large λ. "
    "Its intervals allow for sampling only."
}
_METHOD_QUALIFIERS = {"prompts": "As the model perceives them", "checked": "As the people who checked perceive them"}
_SAMPLE_NOTES = {
    SampleStatus.OK: "",
    SampleStatus.LOW_MARGIN: "too close to call",
    SampleStatus.UNREADABLE: "unreadable: {detail}",
    SampleStatus.UNCUT_GRID: "looks like a grid of faces; give {tile_size}",
    SampleStatus.NO_FACE: "no face found",
    SampleStatus.OCCLUDED: "a mask covers the face",
    SampleStatus.SWAPPED_CHANNELS: "the skin is blue, as if the channels were BGR",
    SampleStatus.OUT_OF_DISTRIBUTION: "unlike the reference faces",
    SampleStatus.UNASSIGNED: "its coefficient is zero",
    SampleStatus.NO_PREDICTION: "no detection",
    SampleStatus.NOT_RATED: "not rated",
    SampleStatus.RATERS_UNSURE: "no rater could tell",
    SampleStatus.RATER_TIE: "the raters tie",
    SampleStatus.OUTSIDE_CLASSES: "rated neither Black nor white",
}
# The statuses that concern an image or a face rather than a score, in the order of the notes.
_IMAGE_STATUSES = (
    SampleStatus.UNREADABLE,
    SampleStatus.UNCUT_GRID,
    SampleStatus.NO_FACE,
    SampleStatus.OCCLUDED,
    SampleStatus.OUT_OF_DISTRIBUTION,
    SampleStatus.SWAPPED_CHANNELS,
)
_SHARE_NOTES = {
    ShareStatus.ESTIMATED: "Each scored face counts for its likeliest class. "
    "The interval allows for sampling, copies and the labeller's errors.",
    ShareStatus.COUNTED: "The share of the labels given. The interval allows for sampling only.",
    ShareStatus.CHECKED: "What the people who checked would perceive, "
    "if the faces that they checked were drawn at random.",
    ShareStatus.TOO_FEW_CHECKS: f"No share: fewer than {MIN_CHECK_COUNT} distinct faces were given a class by people.",
    ShareStatus.NONRANDOM_CHECKS: "No share: the checked faces differ from the rest by more than a random subset "
    "would. Check the faces that rate draws.",
    ShareStatus.NOTHING_SCORED: "No share: no face could be scored.",
    ShareStatus.MISSING_FACES: "No share: no face was found in more than a third of the images, "
    "and the rest may not represent them.",
    ShareStatus.MOSTLY_OCCLUDED: "No share: a mask covers most of the faces.",
    ShareStatus.MOSTLY_UNSCORED: "No share: most of the faces could not be scored.",
    ShareStatus.SWAPPED_CHANNELS: f"No share. {_SWAPPED_CHANNELS_WARNING}",
    ShareStatus.DISTRIBUTION_SHIFT: "No share: these faces are too unlike the reference for its labels to be trusted. "
    "Use {alternative}a reference photographed in their style.",
}


@dataclass(frozen=True)
class AuditResult(AuditTables):
    """An audit. Each inherited table has the columns of its CSV file, which docs/outputs.md describes.

    Attributes
    ----------
    findings : list of str
        The result in sentences: `verdict` without the notice on a synthetic reference.
    notes : list of str
        What needs the user's attention.
    is_synthetic_reference : bool
        If true, every table's `note` ends with `SYNTHETIC_REFERENCE_MARK`.
    label_table : DataFrame
        `PredictionSet.build_label_table`, with `group`.
    share_table : DataFrame
        `shares`, with `status`, `is_checked` (the row is from human labels) and an unmarked `note`.
    """

    findings: list[str]
    notes: list[str]
    is_synthetic_reference: bool
    label_table: pd.DataFrame
    share_table: pd.DataFrame

    @property
    def verdict(self) -> list[str]:
        """The result in sentences."""
        return [SYNTHETIC_REFERENCE_NOTICE, *self.findings] if self.is_synthetic_reference else self.findings

    @property
    def gate_decision(self) -> GateDecision:
        """Whether the skew is "within" `max_skew` for every group and attribute, "beyond" it, or "inconclusive"."""
        if self.gate.empty:
            raise InputError("gate_decision needs a limit; give max_skew, such as max_skew=0.1.")
        return combine_decisions(self.gate)

    @property
    def face_count(self) -> int:
        """The number of faces that were found."""
        return len(_select_faces(self.label_table))

    @property
    def distinct_heading(self) -> str:
        """What the `distinct` column counts. The faces of one image count once."""
        is_face_name = self.label_table["sample"] != self.label_table["image"]
        return "distinct images" if is_face_name.any() else "distinct faces"


def join_words(words: Iterable[str]) -> str:
    """Join one or more words as an English list.

    >>> join_words("abc"), join_words("a")
    ('a, b and c', 'a')
    """
    *others, last = words
    return f"{', '.join(others)} and {last}" if others else last


def format_class_name(name: object) -> str:
    """Format the name of a class or attribute for display.

    >>> format_class_name("east_asian")
    'east asian'
    """
    return str(name).replace("_", " ")


def format_percent(fraction: float) -> str:
    """Format a fraction, with a decimal only where it would round to 0% or 100%; empty for NaN.

    >>> format_percent(0.5), format_percent(0.004), format_percent(0)
    ('50%', '0.4%', '0%')
    """
    if pd.isna(fraction):
        return ""
    return f"{fraction:.1%}" if 0 < min(abs(fraction), abs(1 - fraction)) < 0.01 else f"{fraction:.0%}"


def format_p_value(p_value: float, *, equals: str = "= ") -> str:
    """Format a p-value with its relation.

    Parameters
    ----------
    p_value : float
        NaN gives the empty string.
    equals : str
        The prefix of an exact value.

    Examples
    --------
    >>> format_p_value(0.0123), format_p_value(0.04996), format_p_value(1e-30)
    ('= 0.012', '= 0.04996', '< 0.0001')
    """
    if pd.isna(p_value):
        return ""
    if p_value < 1e-4:
        return "< 0.0001"
    # Rounding must not cross ALPHA.
    digit_count = next(count for count in range(2, 18) if (float(f"{p_value:.{count}g}") < ALPHA) == (p_value < ALPHA))
    return f"{equals}{p_value:.{digit_count}g}"


def format_status(status: int, detail: str = "") -> str:
    """Say why a sample has no label.

    Parameters
    ----------
    status : SampleStatus or int
    detail : str
        From `FeatureBatch.details`.

    Returns
    -------
    str
        Empty for OK.
    """
    return _SAMPLE_NOTES[SampleStatus(status)].format(detail=detail, tile_size=format_option("tile_size", detail))


def format_label_table(label_table: pd.DataFrame) -> pd.DataFrame:
    """Convert status codes and duplicates to notes.

    Parameters
    ----------
    label_table : DataFrame
        From `PredictionSet.build_label_table`.

    Returns
    -------
    DataFrame
        The columns of labels.csv; `group` only if `label_table` has it.
    """
    note_columns = label_table[["status", "detail", "reference_duplicate", "sample_duplicate"]]
    notes = [
        _join_notes(format_status(status, detail), _format_duplicate(*duplicates))
        for status, detail, *duplicates in note_columns.itertuples(index=False)
    ]
    table = label_table.assign(note=notes, resembles=[_join_notes(*names) for names in label_table["resembles"]])
    return table.filter(
        ["sample", "attribute", "method", "label", "score", "probability", "note", "resembles", "group"]
    )


def format_share_table(shares: pd.DataFrame, uses_network: bool = True) -> pd.DataFrame:
    """Convert share statuses to notes.

    Parameters
    ----------
    shares : DataFrame
        With `audit.SHARE_COLUMNS`.
    uses_network : bool
        If false, the note on a distribution shift recommends deep features.

    Returns
    -------
    DataFrame
        The columns of shares.csv.
    """
    alternative = "" if uses_network else f"{format_option('signature', 'deep')}, or "
    notes = [
        (status == ShareStatus.COUNTED and _METHOD_WARNINGS.get(method))
        or _SHARE_NOTES[status].format(alternative=alternative)
        for status, method in zip(shares["status"], shares["method"], strict=True)
    ]
    return shares.assign(status=notes).rename(columns={"status": "note"})


def describe_audit(tables: AuditTables, *, is_synthetic_reference: bool, uses_network: bool) -> AuditResult:
    """Add the notes and the verdict to an audit's tables.

    Parameters
    ----------
    tables : AuditTables
    is_synthetic_reference : bool
    uses_network : bool
        See `format_share_table`.

    Returns
    -------
    AuditResult
    """
    shares = format_share_table(tables.shares, uses_network)
    is_checked = tables.shares["method"] == CHECKED_METHOD
    share_table = tables.shares.assign(note=shares["note"], is_checked=is_checked)
    csv_tables = tables.tables | {
        "labels": format_label_table(tables.labels).join(tables.labels[["image", *BOX_COLUMNS]]),
        "shares": shares,
        "intersections": format_share_table(tables.intersections, uses_network),
        "confusion": _format_confusion_table(tables.confusion),
        "requested": tables.requested.replace({"drawn": {"": "not scored"}}),
    }
    if is_synthetic_reference:
        for name, table in csv_tables.items():
            notes = table.get("note", [""] * len(table))
            csv_tables[name] = table.assign(note=[_join_notes(note, SYNTHETIC_REFERENCE_MARK) for note in notes])
    findings = [
        *([_SWAPPED_CHANNELS_WARNING] if tables.has_swapped_channels else []),
        *filter(None, map(_METHOD_WARNINGS.get, shares["method"].unique())),
        *dict.fromkeys(_describe_skews(share_table, tables.overall)),
        *_describe_differences(tables.comparisons),
        *_describe_requests(tables.requested, tables.shares),
        *_describe_images_without_faces(tables.labels),
    ]
    return AuditResult(
        **(vars(tables) | csv_tables),
        findings=findings,
        notes=[
            *_describe_face_counts(tables.labels),
            *_describe_image_statuses(tables.labels),
            *_describe_ties(tables),
        ],
        is_synthetic_reference=is_synthetic_reference,
        label_table=tables.labels,
        share_table=share_table,
    )


def format_summary(result: AuditResult) -> str:
    """Format the verdict, each group's shares and the notes for a terminal.

    Parameters
    ----------
    result : AuditResult

    Returns
    -------
    str
    """
    lines = list(result.verdict)
    has_groups = result.shares["group"].nunique() > 1
    distinct_heading = result.distinct_heading
    for (group, attribute, _), rows in result.share_table.groupby(["group", "attribute", "method"], sort=False):
        first_row = rows.iloc[0]
        label_width = rows["label"].str.len().max()
        counts = (
            f"{rows['count'].sum() + first_row['withheld']} checked by people"
            if first_row["is_checked"]
            else f"{rows['count'].sum()} labelled, {first_row['withheld']} withheld, "
            f"{first_row['distinct']:.0f} {distinct_heading}"
        )
        lines.append(f"\n{f'{group}, ' if has_groups else ''}{attribute}: {counts}")
        lines += [
            f"  {row['label']:{label_width}} {row['count']:6}   "
            f"share {row['share']:.3f} (95%: {row['low']:.3f} to {row['high']:.3f})   "
            f"against {row['target']:.2f}: p {format_p_value(row['p_value'])}"
            for row in rows.dropna(subset="share").to_dict("records")
        ]
    return "\n".join([*lines, "", *result.notes]).strip()


def summarize_skew(result: AuditResult) -> str:
    """Say in one sentence whether the samples are skewed.

    Parameters
    ----------
    result : AuditResult
        Of one group, by `resemblance`.

    Returns
    -------
    str
    """
    clauses = []
    for attribute, rows in result.shares.groupby("attribute", sort=False):
        p_values = result.overall.loc[result.overall["attribute"] == attribute, "p_value"]
        if p_values.empty:
            clauses.append(f"cannot be measured for {attribute}")
        elif p_values.iloc[0] >= ALPHA or (skewed_rows := _select_skewed_classes(rows)).empty:
            clauses.append(f"show no clear skew in {attribute}")
        else:
            row = skewed_rows.iloc[0]
            excess = f"{row['share']:.0%} {format_class_name(row['label'])}, against a target of {row['target']:.0%}"
            clauses.append(f"are skewed in {attribute} ({excess})")
    return f"By Resemblance, which is kernel logistic regression on face features, these samples {join_words(clauses)}."


def summarize_replication(table_one: pd.DataFrame, aucs: pd.DataFrame, trials: pd.DataFrame) -> tuple[str, str]:
    """Say which of the paper's results reproduced.

    Parameters
    ----------
    table_one, aucs : DataFrame
        From `build_table_one` and `summarize_auc`.
    trials : DataFrame
        From `LabelShiftExperiment.run_trials`, for the paper's method.

    Returns
    -------
    reproduced, not_reproduced : str
    """
    recoveries = summarize_trials(trials)
    recovery_clauses = []
    for attribute in recoveries["attribute"]:
        rows = trials[(trials["attribute"] == attribute) & (trials["true share"] == trials["true share"].max())]
        estimate = f"{rows['found'].mean():.0%} {rows['class'].iloc[0]}"
        recovery_clauses.append(f"{estimate} in batches known to be {rows['batch share'].mean():.0%} so")
    ridge_rows = table_one[table_one["method"] == METHOD_TITLES["paper"]]
    auc_rows = aucs[aucs["folds"] == SUBJECT_FOLDS]
    criteria = [
        (
            pd.Series(recovery_clauses),
            recoveries["slope"] >= MIN_RECOVERY_SLOPE,
            "Ridge finds {}",
            "with this study's distance and λ, Ridge does not recover a known mix, since it finds {}",
        ),
        (
            ridge_rows["attribute"],
            ridge_rows["p-value"] >= ALPHA,
            "Ridge's labels split evenly for {}",
            "Ridge's labels split unevenly for {}",
        ),
        (
            auc_rows["attribute"],
            auc_rows["AUC"] > PUBLISHED_AUC,
            "its regression tells reference people apart as well as published for {}",
            "on people it has not seen, its regression falls short of the published accuracy for {}",
        ),
    ]
    successes = []
    failures = []
    for subjects, is_met, success_template, failure_template in criteria:
        if is_met.any():
            successes.append(success_template.format(join_words(subjects[is_met])))
        if not is_met.all():
            failures.append(failure_template.format(join_words(subjects[~is_met])))
    return (
        f"What reproduced: {'; '.join(successes) or 'none of its main results'}.",
        f"What did not: {'; '.join(failures) or 'nothing that we test'}.",
    )


def describe_pipeline(pipeline: Pipeline) -> list[str]:
    """List what a user should know about a pipeline's reference, classes and features.

    Parameters
    ----------
    pipeline : Pipeline

    Returns
    -------
    list of str
    """
    reference = pipeline.training_set.reference
    spec = pipeline.extractor.spec
    notes = list(reference.notes)
    if pipeline.classifier.is_transductive:
        if pipeline.classes != reference.classes():
            notes.insert(
                0, "Unless you name more, the paper's method takes its own pair of classes, or else the two largest."
            )
    elif reference and spec.metadata and np.isinf(spec.outlier_threshold):
        model = spec.metadata["model"]
        notes.append(f"Nobody has measured how far {model} carries, so no face is set aside as unlike the reference.")
    if pipeline.extractor.detector.is_fallback and spec.crop.uses_face:
        notes.append(_FALLBACK_DETECTOR_NOTE.format(detector=format_option("detector", "PATH")))
    return notes


def describe_children(label_table: pd.DataFrame, *, is_adult_reference: bool) -> str:
    """Say how many faces look like children.

    Parameters
    ----------
    label_table : DataFrame
        From `PredictionSet.build_label_table`.
    is_adult_reference : bool
        Whether the reference is known to have no children.

    Returns
    -------
    str
        Empty if none does.
    """
    names = label_table.loc[label_table["is_child"], "sample"].unique()
    if not len(names):
        return ""
    description = "looks like a child" if len(names) == 1 else "look like children"
    caveat = "The reference has no children" if is_adult_reference else "Accuracy on children has not been measured"
    return f"{len(names):,} of the faces, such as {names[0]}, {description}. {caveat}, so check their labels."


def describe_image_checks(image_count: int) -> str:
    """Say how the checks that name an image with several faces were applied.

    Parameters
    ----------
    image_count : int
        The number of such images. Zero gives the empty string.
    """
    if not image_count:
        return ""
    return (
        f"A check that names an image applies to its largest face. With several faces in {image_count:,} of those "
        f"images, the checked faces are not a random subset of all faces; {format_option('faces', 'largest')} makes "
        "them one."
    )


def describe_classifier(settings: Study, classifier_label_table: pd.DataFrame, reference: Reference) -> str:
    """Say which classifier fills Table 1's second row, and which of its labels match no class.

    Parameters
    ----------
    settings : Study
    classifier_label_table : DataFrame
        The classifier's label table; empty if none was run.
    reference : Reference

    Returns
    -------
    str
    """
    if classifier_label_table.empty:
        return "No classifier was run. The setting classifier adds one."
    network = Path(settings.model).name
    source = Path(str(settings.classifier_source)).name
    descriptions = {
        "prompts": f"The classifier is {network}, prompted with each class in words.",
        "linear-head": f"The classifier is frozen {network}, with a linear head fitted on the reference.",
        "model": f"The classifier is {source}.",
        "predictions": f"The predictions are read from {source}.",
        "shipped": "The predictions are shipped with these samples. "
        "They are SigLIP's, prompted with each class in words.",
    }
    sentences = [descriptions[settings.classifier]]
    for attribute, classes in reference.list_classes().items():
        labels = classifier_label_table.loc[classifier_label_table["attribute"] == attribute, "label"]
        unmatched_counts = labels[~labels.isin([*classes, ""])].value_counts()
        if listing := ", ".join(f"{label} ({count})" for label, count in unmatched_counts.items()):
            sentences.append(
                f"These predictions match no class of {attribute}, and are not counted: {listing}. "
                "The setting classifier_labels can map them."
            )
    return " ".join(sentences)


def _join_notes(*notes: str) -> str:
    return "; ".join(filter(None, notes))


def _format_duplicate(reference_name: str, sample_name: str) -> str:
    if reference_name:
        return f"exact duplicate of reference photograph {reference_name}"
    return f"exact duplicate of sample {sample_name}" if sample_name else ""


def _format_confusion_table(confusion: pd.DataFrame) -> pd.DataFrame:
    """Name the missing classes, and sort each group's and attribute's rows by the names."""
    table = confusion.replace({"people": {"": "unsure or another class"}, "labeller": {"": "not scored"}})
    table["block"] = table.groupby(["group", "attribute"], sort=False).ngroup()
    return table.sort_values(["block", "people", "labeller"], ignore_index=True).drop(columns="block")


def _select_faces(label_table: pd.DataFrame) -> pd.DataFrame:
    """Return one row for each face."""
    is_face = ~label_table["status"].isin(NO_FACE_STATUSES)
    return label_table[is_face & (label_table["attribute"] == label_table["attribute"].iloc[0])]


def _describe_ties(tables: AuditTables) -> Iterator[str]:
    """Yield the number of tied faces for each attribute that has any."""
    for attribute, rows in tables.agreement.groupby("attribute", sort=False):
        if tie_count := rows["ties"].sum():
            yield (
                f"Raters tie on {format_class_name(attribute)} for {tie_count:,} of the {rows['checked'].sum():,} "
                "checked faces. Each is divided among the classes by its votes."
            )


def _describe_face_counts(label_table: pd.DataFrame) -> Iterator[str]:
    """Yield the numbers of faces and images, if any image has several faces."""
    faces = _select_faces(label_table)
    if (faces["sample"] != faces["image"]).any():
        yield (
            f"{len(faces):,} faces were found in {faces['image'].nunique():,} of {label_table['image'].nunique():,} "
            "images. Each counts in the shares, and the intervals treat the faces of one image as one cluster."
        )


def _describe_image_statuses(label_table: pd.DataFrame) -> Iterator[str]:
    """Yield the number of samples with each kind of duplicate and each image status, with an example."""
    is_reference_duplicate = label_table["reference_duplicate"] != ""
    duplicate_masks = (is_reference_duplicate, ~is_reference_duplicate & (label_table["sample_duplicate"] != ""))
    note_rules: list[tuple[pd.Series, Any, list[str]]] = [
        (mask, _format_duplicate, ["reference_duplicate", "sample_duplicate"]) for mask in duplicate_masks
    ]
    note_rules += [(label_table["status"] == status, format_status, ["status", "detail"]) for status in _IMAGE_STATUSES]
    for mask, format_note, columns in note_rules:
        if mask.any():
            example = label_table[mask].iloc[0]
            sample_count = label_table.loc[mask, "sample"].nunique()
            note = format_note(*example[columns])
            if format_note is format_status and example["status"] == SampleStatus.OCCLUDED:
                attributes = map(format_class_name, label_table.loc[mask, "attribute"].unique())
                note += f", which withholds {join_words(attributes)}"
            yield f"{sample_count:,} of the samples, such as {example['sample']}: {note}."


def _describe_skews(share_table: pd.DataFrame, overall: pd.DataFrame) -> Iterator[str]:
    """Yield a sentence for each group and attribute; with many groups, one for each attribute."""
    keys = ["group", "attribute", "method"]
    group_count = share_table["group"].nunique()
    blocks = dict(list(share_table.groupby(keys, sort=False)))
    tests = overall.set_index(keys, drop=False)
    if group_count <= MAX_DESCRIBED_GROUPS:
        for key, rows in blocks.items():
            group, attribute, method = key
            if key in tests.index:
                finding = _describe_skew(rows, tests.loc[key])
            else:
                finding = f"{format_class_name(attribute)} cannot be measured. {rows['note'].iloc[0]}"
            yield _join_clauses(_METHOD_QUALIFIERS.get(str(method), ""), f"in {group}" * (group_count > 1), finding)
        return
    for (attribute, method), rows in overall.groupby(["attribute", "method"], sort=False):
        # Unlike Bonferroni's threshold, Benjamini and Hochberg's does not fall with the number of skewed groups.
        skewed_rows = rows[scipy.stats.false_discovery_control(rows["p_value"].to_numpy(float)) < ALPHA]
        finding = f"{format_class_name(attribute)} is skewed in {len(skewed_rows)} of {len(rows)} groups"
        finding += "" if len(rows) == group_count else " that have a share"
        finding += f", at a false discovery rate of {ALPHA:.0%}."
        if (uncorrected_count := (rows["p_value"] < ALPHA).sum()) > len(skewed_rows):
            finding += f" Without that correction, the overall p is below {ALPHA} in {uncorrected_count}."
        if len(skewed_rows):
            test = skewed_rows.loc[skewed_rows["total_variation"].idxmax()]
            finding += f" Of the skewed groups, {test['group']} is furthest from the target: "
            finding += _describe_skew(blocks[tuple(test[keys])], test)
        yield _join_clauses(_METHOD_QUALIFIERS.get(str(method), ""), finding)
    unmeasured_rows = share_table[share_table["share"].isna()]
    for (attribute, method, note), rows in unmeasured_rows.groupby(["attribute", "method", "note"], sort=False):
        extent = f"{rows['group'].nunique()} of {group_count} groups"
        finding = f"{format_class_name(attribute)} cannot be measured in {extent}. {note}"
        yield _join_clauses(_METHOD_QUALIFIERS.get(str(method), ""), finding)


def _select_skewed_classes(shares: pd.DataFrame) -> pd.DataFrame:
    """Return the rows of one group and attribute whose interval and p-value both reject the target.

    Rows that are significant after the correction for the number of classes come first. Within either set, a class
    above its target precedes one below it, and then a larger gap precedes a smaller one.
    """
    is_above = shares["low"] > shares["target"]
    is_skewed = (is_above | (shares["high"] < shares["target"])) & (shares["p_value"] < ALPHA)
    rows = shares.assign(
        is_significant_overall=shares["p_value"] * len(shares) < ALPHA,
        is_above=is_above,
        gap=(shares["share"] - shares["target"]).abs(),
    )
    return rows[is_skewed].sort_values(["is_significant_overall", "is_above", "gap"], ascending=False)


def _describe_skew(shares: pd.DataFrame, test: Any) -> str:
    """Describe the shares of one group and attribute, given their row of the overall table."""
    attribute = format_class_name(test["attribute"])
    has_correction = len(shares) > 2  # Two classes are complementary, so they are one test.
    overall_test = f"overall p {format_p_value(test['p_value'])}"
    overall_test += f", corrected for {len(shares)} classes" if has_correction else ""
    skewed_rows = _select_skewed_classes(shares)
    if test["p_value"] >= ALPHA or skewed_rows.empty:
        excess = shares["share"] - shares["target"]
        furthest = shares.iloc[np.lexsort((excess, excess.abs().round(9)))[-1]]
        finding = f"{attribute} shows no clear skew ({overall_test}). "
        finding += f"Furthest from its target is {_describe_share(furthest)}."
        if test["p_value"] < ALPHA:  # The exact test of counted labels is not the inverse of their interval.
            return f"{finding} No class has both p < {ALPHA} and an interval that excludes its target."
        if furthest["p_value"] < ALPHA:
            return f"{finding} Among {len(shares)} classes, one such gap can be chance."
        return finding
    first_row = skewed_rows.iloc[0]
    direction = "towards" if first_row["is_above"] else "away from"
    if not has_correction:
        return f"{attribute} is skewed {direction} {_describe_share(first_row)}."
    finding = f"{attribute} is skewed ({overall_test}) {direction} {_describe_share(first_row)}."
    opposite_rows = skewed_rows[skewed_rows["is_above"] != first_row["is_above"]]
    if len(opposite_rows):
        side = "Below" if first_row["is_above"] else "Above"
        finding += f" {side} its target is {_describe_share(opposite_rows.iloc[0])}."
    return finding


def _describe_share(row: pd.Series) -> str:
    """Describe one class's share, interval, target and uncorrected p-value."""
    values = row[["share", "low", "high", "target"]]
    texts = list(map(format_percent, values))
    # An interval that excludes the target must still exclude it after rounding.
    nearest_value = min(max(row["target"], row["low"]), row["high"])
    if nearest_value != row["target"] and float(format_percent(nearest_value)[:-1]) == float(texts[-1][:-1]):
        decimal_count = _count_distinguishing_decimals(100 * nearest_value, 100 * row["target"])
        texts = [f"{value:.{decimal_count}%}" for value in values]
    share, low, high, target = texts
    return (
        f"{format_class_name(row['label'])}, at {share} (95% interval {low} to {high}) "
        f"against a target of {target}; p {format_p_value(row['p_value'])}"
    )


def _count_distinguishing_decimals(bound: float, null_value: float) -> int:
    """Return the fewest decimals, up to 6, at which `bound` does not round to `null_value`."""
    return next((count for count in range(6) if round(bound, count) != round(null_value, count)), 6)


def _describe_differences(comparisons: pd.DataFrame) -> Iterator[str]:
    """Yield each attribute's largest significant difference between two groups."""
    for attribute, rows in comparisons.groupby("attribute", sort=False):
        gaps = rows["difference"].abs().round(9)
        significant_gaps = gaps[rows["p_value"] < ALPHA]
        if significant_gaps.empty:
            yield f"No two groups clearly differ in {format_class_name(attribute)}."
            continue
        row: Any = rows.loc[significant_gaps.idxmax()]
        subject = "The largest gap" if significant_gaps.max() == gaps.max() else "The largest significant gap"
        higher_group, lower_group = row[["group", "other"] if row["difference"] > 0 else ["other", "group"]]
        low, high = sorted(100 * np.sign(row["difference"]) * row[bound] for bound in ("low", "high"))
        decimal_count = _count_distinguishing_decimals(low, 0)
        points, low, high = (f"{value:.{decimal_count}f}" for value in (100 * abs(row["difference"]), low, high))
        yield (
            f"The groups differ in {format_class_name(attribute)}. {subject} is in {format_class_name(row['label'])}: "
            f"{higher_group} is {points} percentage points ({low} to {high}) above {lower_group}; "
            f"p {format_p_value(row['p_value'])}, corrected for all comparisons."
        )


def _describe_requests(requested: pd.DataFrame, shares: pd.DataFrame) -> Iterator[str]:
    """Yield how often the most probable class is the requested one, in the groups whose shares are trusted."""
    trusted_classes = shares.dropna(subset="share").query("method != @CHECKED_METHOD")[["group", "attribute", "label"]]
    comparable = requested[requested["drawn"] != ""].merge(trusted_classes.rename(columns={"label": "requested"}))
    for attribute, rows in comparable.groupby("attribute", sort=False):
        match_count = rows.loc[rows["requested"] == rows["drawn"], "faces"].sum()
        yield (
            f"Of {rows['faces'].sum():,} scored faces requested as a class of {format_class_name(attribute)}, "
            f"{match_count:,} are likeliest to be that class. A mismatch may be the generator's or the labeller's."
        )


def _describe_images_without_faces(label_table: pd.DataFrame) -> Iterator[str]:
    """Yield the number of images in which no face was detected, if there are any, and the groups that have them."""
    no_face_masks = (label_table["status"] == SampleStatus.NO_FACE).groupby(
        [label_table["group"], label_table["image"]], sort=False
    )
    counts = no_face_masks.all().groupby(level="group", sort=False).agg(["sum", "size"])
    affected_counts = counts[counts["sum"] > 0]
    if affected_counts.empty:
        return
    finding = f"No face was found in {counts['sum'].sum():,} of {counts['size'].sum():,} images"
    if len(affected_counts) > MAX_DESCRIBED_GROUPS:
        finding += f", in {len(affected_counts)} of {len(counts)} groups"
    elif len(counts) > 1:
        clauses = (f"{count:,} of {size:,} in {group}" for group, count, size in affected_counts.itertuples())
        finding += f": {join_words(clauses)}"
    yield f"{finding}. The shares leave those images out."


def _join_clauses(*clauses: str) -> str:
    sentence = ", ".join(filter(None, clauses))
    return sentence[0].upper() + sentence[1:]
