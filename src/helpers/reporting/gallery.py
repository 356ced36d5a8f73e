"""The faces behind each share. A cell is one group's faces of one class, or of one combination of classes."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from helpers.errors import SampleStatus
from helpers.io import LazyImage
from helpers.reporting.html import ReportItem
from helpers.reporting.image_grids import ImageGrid
from helpers.reporting.text import AuditResult, format_class_name
from helpers.reporting.thumbnails import FaceView, Scene, encode_thumbnails

IMAGE_BYTE_BUDGET = 6_000_000
# An audit of at most this many samples shows them all.
MAX_COMPLETE_FACES = 500
MAX_EMBEDDED_FACES = 2000
# Positions in a cell, from its least to its most confident face: the median, both ends, and then bisection.
SPREAD_QUANTILES = (0.5, 0, 1, *(odd / 2**depth for depth in range(2, 6) for odd in range(1, 2**depth, 2)))
INTERSECTION_SEPARATOR = " × "
LIKELIEST_CLASS_EXPLANATION = (
    "Each face appears under the labeller's likeliest class, with that class's probability. "
    "A close call has no label, but is counted here."
)
LABEL_EXPLANATION = "Each face appears under the labeller's label."
CHECK_EXPLANATION = " The answers of the people who checked are not shown."

type CellKey = tuple[str, str, str]


class Cell(NamedTuple):
    """`classes` has an (attribute, label) for each attribute. `samples` are in increasing order of confidence."""

    group: str
    classes: tuple[tuple[str, str], ...]
    samples: list[str]
    close_call_count: int


@dataclass(frozen=True)
class Gallery:
    """A report's embedded faces.

    Attributes
    ----------
    data : dict
        What templates/gallery.js reads.
    cell_indices : dict
        The index in `data["cells"]` of each (group, attribute, label) of the shares and intersections.
    face_indices : dict of FaceView to int
        The index in `data["faces"]`.
    contact_images : list of LazyImage
        The decoded faces of the contact sheet.
    """

    data: dict[str, Any]
    cell_indices: dict[CellKey, int]
    face_indices: dict[FaceView, int]
    contact_images: list[LazyImage]

    def create_grid_item(self, grid: ImageGrid) -> ReportItem:
        """Create a report item that refers to embedded faces."""
        faces = itertools.zip_longest(map(self.face_indices.get, grid.views), grid.texts, fillvalue="")
        return {"kind": "faces", "caption": grid.caption, "faces": list(faces)}


def build_gallery(
    result: AuditResult,
    views: Mapping[str, FaceView],
    grid_views: Sequence[FaceView],
    contact_views: Sequence[FaceView],
) -> Gallery:
    """Select faces from every cell, and encode each once.

    Parameters
    ----------
    result : AuditResult
    views : mapping of str to FaceView
        Of every sample.
    grid_views, contact_views : sequence of FaceView
        The images of the grids and of the contact sheet, which are always included.
    """
    assignments = _assign_classes(result)
    cells = dict(_iterate_cells(result, assignments))
    required_views = dict.fromkeys([*grid_views, *contact_views])
    names = list(views) if len(views) <= MAX_COMPLETE_FACES else _select_samples(list(cells.values()))
    selected_views = list(required_views | dict.fromkeys(views[name] for name in names))[:MAX_EMBEDDED_FACES]
    thumbnails = encode_thumbnails(selected_views, IMAGE_BYTE_BUDGET, set(contact_views))

    group_indices = {group: index for index, group in enumerate(result.label_table["group"].unique())}
    sample_groups = dict(result.label_table[["sample", "group"]].to_numpy())
    classes = dict.fromkeys(pair for cell in cells.values() for pair in cell.classes)
    class_indices = {pair: index for index, pair in enumerate(classes)}
    scenes: dict[Scene, int] = {}
    faces = []
    faces_by_sample = {}
    for view, thumbnail in thumbnails.items():
        face: dict[str, Any] = {"name": view.name, "url": thumbnail.url, "classes": {}}
        if thumbnail.scene:
            face |= {"scene": scenes.setdefault(thumbnail.scene, len(scenes)), "outline": thumbnail.outline}
        if views.get(view.name) is view:  # A reference image may have a sample's name.
            face["group"] = group_indices[sample_groups[view.name]]
            faces_by_sample[view.name] = face
        faces.append(face)
    embedded_rows = assignments[assignments["sample"].isin(faces_by_sample.keys())]
    for row in embedded_rows.to_dict("records"):
        class_index = class_indices[row["attribute"], row["label"]]
        faces_by_sample[row["sample"]]["classes"][class_index] = [round(row["confidence"], 4), int(row["is_close"])]
    explanation = LIKELIEST_CLASS_EXPLANATION if result.is_probabilistic else LABEL_EXPLANATION
    data = {
        "isProbabilistic": result.is_probabilistic,
        "explanation": explanation + (CHECK_EXPLANATION if len(result.agreement) else ""),
        "groups": list(group_indices),
        "classes": [list(map(format_class_name, pair)) for pair in classes],
        "cells": [
            [group_indices[group], [class_indices[pair] for pair in pairs], len(samples), close_call_count]
            for group, pairs, samples, close_call_count in cells.values()
        ],
        "faces": faces,
        "scenes": list(scenes),
    }
    return Gallery(
        data,
        cell_indices={key: index for index, key in enumerate(cells)},
        face_indices={view: index for index, view in enumerate(thumbnails)},
        contact_images=[
            LazyImage.from_pixels(np.asarray(thumbnails[view].pixels), view.name) for view in contact_views
        ],
    )


def _assign_classes(result: AuditResult) -> pd.DataFrame:
    """Return the `label` that each sample counts for in each attribute, its `confidence`, and `is_close`."""
    labels = result.label_table
    table = labels[["sample", "attribute", "group"]].assign(is_close=labels["status"] == SampleStatus.LOW_MARGIN)
    if not result.is_probabilistic:
        return table.assign(label=labels["label"], confidence=labels["score"].abs().fillna(0))[labels["label"] != ""]
    # The stable sort resolves a tie as argmax does.
    ranked_rows = result.probabilities.dropna(subset="probability").sort_values(
        "probability", ascending=False, kind="stable"
    )
    likeliest_rows = ranked_rows.drop_duplicates(["sample", "attribute"]).rename(columns={"probability": "confidence"})
    return table.merge(likeliest_rows[["sample", "attribute", "label", "confidence"]], on=["sample", "attribute"])


def _iterate_cells(result: AuditResult, assignments: pd.DataFrame) -> Iterator[tuple[CellKey, Cell]]:
    """Yield a cell, which may be empty, for each row of the shares and then of the intersections."""
    classes = result.share_table.groupby("attribute", sort=False)["label"].unique().to_dict()
    tables = {name: assignments[assignments["attribute"] == name].set_index("sample") for name in classes}
    groups = result.share_table["group"].unique()
    titles = {*classes, *result.intersections["attribute"]}
    for attributes in dict.fromkeys([*zip(classes), *itertools.combinations(classes, 2), tuple(classes)]):
        title = INTERSECTION_SEPARATOR.join(attributes)
        if title not in titles:
            continue
        joint = pd.concat([tables[name] for name in attributes], axis=1, join="inner")
        is_close = joint[["is_close"]].to_numpy(bool).any(axis=1)
        order = np.lexsort((joint[["confidence"]].to_numpy(float).prod(axis=1), ~is_close))
        keys = np.column_stack([joint[["group"]].to_numpy()[:, 0], joint[["label"]].to_numpy()])
        row_indices: dict[tuple[str, ...], list[int]] = {}
        for index, key in zip(order.tolist(), keys[order].tolist(), strict=True):
            row_indices.setdefault(tuple(key), []).append(index)
        names = joint.index.to_numpy()
        for group, *labels in itertools.product(groups, *(classes[name] for name in attributes)):
            rows = row_indices.get((group, *labels), [])
            pairs = tuple(zip(attributes, labels, strict=True))
            cell = Cell(group, pairs, names[rows].tolist(), int(is_close[rows].sum()))
            yield (group, title, INTERSECTION_SEPARATOR.join(labels)), cell


def _select_samples(cells: Sequence[Cell]) -> list[str]:
    """Take one more face from every cell in each round, so that any prefix of the result is spread over the cells."""
    selected: dict[str, None] = {}
    for round_index, quantile in enumerate(SPREAD_QUANTILES):
        for cell in cells:
            # The faces of single classes fill most intersections, which take their own only if they fall behind.
            is_covered = len(cell.classes) > 1 and sum(name in selected for name in cell.samples) >= round_index
            if cell.samples and not is_covered:
                selected[cell.samples[round(quantile * (len(cell.samples) - 1))]] = None
        if len(selected) >= MAX_EMBEDDED_FACES:
            break
    return list(selected)
