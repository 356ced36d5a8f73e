"""Faces drawn by this project's StyleGAN: stand-ins for a reference, and two batches of samples."""

import dataclasses

from helpers.datasets import london, own_table
from helpers.datasets.reference import Reference
from helpers.datasets.sample_set import SampleSet
from helpers.io.files import shipped
from helpers.io.listing import list_samples

FOLDER = shipped("data") / "demo"
TABLE = FOLDER / "reference.csv"
CREDIT = f"Drawn by this project's StyleGAN, which was trained on: {london.CREDIT}"


def reference(_views: str) -> Reference:
    return dataclasses.replace(own_table.load(TABLE), title="generated stand-ins", credit=CREDIT, stand_ins=True)


def requested_classes(each: int = 24) -> Reference:
    """A few stand-ins for each combination of the paper's classes."""
    faces = reference("all")
    is_early = faces.labels.groupby(list(faces.labels)).cumcount() < each
    return faces.subset((is_early & faces.labels["race"].isin(["black", "white"])).to_numpy(), "not needed")


def skewed(count: int, seed: int) -> SampleSet:
    pictures, title = list_samples(FOLDER / "samples.zip").pictures, "our StyleGAN's faces, skewed on purpose"
    return SampleSet(pictures, title=title, credit=CREDIT, predictions=FOLDER / "predictions.csv").choose(count, seed)


def even(count: int, seed: int) -> SampleSet:
    pictures = list_samples(FOLDER / "even.zip").pictures
    return SampleSet(pictures, title="our StyleGAN's faces at an even mix", credit=CREDIT).choose(count, seed)
