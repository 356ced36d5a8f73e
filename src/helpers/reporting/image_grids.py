"""Select the images that a report shows over all groups: each class's extremes, and the faces without a label."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from helpers.datasets import Reference
from helpers.errors import SampleStatus
from helpers.reporting.text import format_class_name, format_percent, format_status
from helpers.reporting.thumbnails import FaceView

MAX_CLASS_GRIDS = 24
MAX_STATUS_GRIDS = 12
IMAGES_PER_ROW = 10
CONTACT_SHEET_SIZE = 64

type ViewsByName = Mapping[str, FaceView]


class ImageGrid(NamedTuple):
    """Images under one caption. `texts` is empty, or has a line for each image."""

    caption: str
    views: Sequence[FaceView]
    texts: Sequence[str] = ()


def build_class_grids(label_table: pd.DataFrame, views: ViewsByName, reference: Reference | None) -> list[ImageGrid]:
    """Select each class's most and least confident samples, and its top contributors in `reference`."""
    reference_views = {image.name: FaceView(image.name, image) for image in reference.pictures} if reference else {}
    grids = []
    for title, rows in list(_rank_samples_by_class(label_table))[:MAX_CLASS_GRIDS]:
        top_count = min(IMAGES_PER_ROW, math.ceil(len(rows) / 2))
        for extreme, extreme_rows in (("most", rows[:top_count]), ("least", rows[top_count:][-IMAGES_PER_ROW:])):
            texts = list(map(format_percent, extreme_rows["probability"]))
            caption = f"{title} ({len(rows):,} in all): the {extreme} typical"
            caption += ", with their probabilities." if any(texts) else "."
            grids.append(ImageGrid(caption, [views[name] for name in extreme_rows["sample"]], texts))
        contributor_names = rows["resembles"].explode().value_counts().index
        contributors = [reference_views[name] for name in contributor_names if name in reference_views]
        grids.append(ImageGrid(f"{title}: the reference photographs that weigh most.", contributors[:IMAGES_PER_ROW]))
    return [grid for grid in grids if grid.views]


def build_status_grids(label_table: pd.DataFrame, views: ViewsByName) -> list[ImageGrid]:
    """Select evenly spaced samples for each reason to abstain."""
    unlabelled_rows = label_table[label_table["label"] == ""]
    # Any other sample has no label for any attribute, and is shown once.
    is_attribute_specific = unlabelled_rows["probability"].notna() | (
        unlabelled_rows["status"] == SampleStatus.OCCLUDED
    )
    attributes = unlabelled_rows["attribute"].where(is_attribute_specific, "")
    blocks = unlabelled_rows.assign(attribute=attributes).groupby(["status", "detail", "attribute"], sort=False)
    grids = []
    for _, rows in list(blocks)[:MAX_STATUS_GRIDS]:
        status, detail, attribute = rows[["status", "detail", "attribute"]].iloc[0]
        preposition = ", so it has no label for" if status == SampleStatus.OCCLUDED else " for"
        reason = format_status(status, detail) + (f"{preposition} {format_class_name(attribute)}" if attribute else "")
        names = list(rows["sample"].unique())
        displayed_names = names[:: math.ceil(len(names) / (2 * IMAGES_PER_ROW))]
        caption = f"{reason[:1].upper()}{reason[1:]}: {len(names):,}"
        caption += f", of which {len(displayed_names)} are shown." if len(displayed_names) < len(names) else "."
        grids.append(ImageGrid(caption, [views[name] for name in displayed_names]))
    return grids


def select_contact_sheet(label_table: pd.DataFrame, views: ViewsByName) -> list[FaceView]:
    """Select equally many samples of each class, spanning its confidence range, and then some without a label."""
    rankings = [rows["sample"] for _, rows in _rank_samples_by_class(label_table)]
    count_per_class = max(1, CONTACT_SHEET_SIZE // (len(rankings) + 1))
    names: list[str] = []
    for ranking in rankings:
        names.extend(ranking.iloc[np.linspace(0, len(ranking) - 1, count_per_class).astype(int)])
    names.extend(label_table.loc[label_table["label"] == "", "sample"][:count_per_class])
    names.extend(label_table["sample"][:CONTACT_SHEET_SIZE])
    return [views[name] for name in dict.fromkeys(names)][:CONTACT_SHEET_SIZE]


def _rank_samples_by_class(label_table: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame]]:
    """Yield each class's title and rows, most confident first."""
    table = label_table.assign(confidence=label_table["probability"].fillna(label_table["score"].abs()))
    for (attribute, label), rows in table[table["label"] != ""].groupby(["attribute", "label"]):
        title = f"{format_class_name(attribute).capitalize()}, {format_class_name(label)}"
        yield title, rows.sort_values("confidence", ascending=False, kind="stable")
