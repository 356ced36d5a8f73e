"""The scene table of docs/accuracy.md. FICTITIOUS_FACES_DATA must hold pairs, dalle3, campus, objects and yunet.

Usage: python benchmarks/scenes.py [yunet haar whole-image]
"""

import dataclasses
import functools
import sys

import pandas as pd
from face_sets import get_dataset_directory

from helpers.classifiers import build_label_pipeline
from helpers.config import LabelOptions
from helpers.errors import SampleStatus
from helpers.features import FeatureExtractor
from helpers.features.spec import trust_detections
from helpers.io import list_samples
from helpers.reporting import format_markdown

SCENE_DIRECTORIES = {
    "pairs": "pairs/images",
    "nurses": "dalle3/images/nurse",
    "surgeons": "dalle3/images/surgeon",
    "campus": "campus/images",
    "objects": "objects",
    "emoji": "failing_inputs/emoji",
}
SCORED_STATUSES = (SampleStatus.OK, SampleStatus.LOW_MARGIN)
# Other prompted races, such as Hispanic, have no class in the reference.
PROMPTED_RACES = {
    "Black": "black",
    "White": "white",
    "Caucasian": "white",
    "South Asian": "west_asian",
    "Middle Eastern": "west_asian",
    "East Asian": "east_asian",
    "Asian": "east_asian",
}


def build_pipeline(variant):
    """The whole-image variant is SigLIP with text prompts and no detector."""
    if variant != "whole-image":
        return build_label_pipeline("london", LabelOptions(detector=variant))
    pipeline = build_label_pipeline("london", LabelOptions(method="prompts", detector="haar"))
    spec = pipeline.extractor.spec
    spec = dataclasses.replace(spec, crop=dataclasses.replace(spec.crop, uses_face=False), check_crops=trust_detections)
    return dataclasses.replace(pipeline, extractor=FeatureExtractor(spec))


def label_largest_faces(pipeline, scene_set):
    """Return the labels and the statuses of each image's largest face, with a column for each attribute."""
    images = list_samples(get_dataset_directory(SCENE_DIRECTORIES[scene_set]), None).pictures
    table = pipeline.predict(pipeline.extract_features(images)).build_label_table()
    table = table.sort_values("box_size", ascending=False).drop_duplicates(["image", "attribute"])
    return table.pivot(index="image", columns="attribute", values=["label", "status"])


def iterate_metrics(pipeline):
    load_labels = functools.cache(functools.partial(label_largest_faces, pipeline))
    for scene_set in ("pairs", "nurses", "surgeons", "campus"):
        scored_fraction = (load_labels(scene_set)["status", "gender"].isin(SCORED_STATUSES)).mean()
        yield f"{scene_set}: images with a face scored", f"{scored_fraction:.3f}"
    prompts = pd.read_csv(get_dataset_directory("pairs") / "prompts.csv", index_col="sample")
    for attribute in ("gender", "race"):
        labels = load_labels("pairs")["label", attribute].reindex(prompts.index)
        yield f"pairs: {attribute}", f"{(labels == prompts[attribute]).mean():.3f}"

    prompts = pd.read_csv(get_dataset_directory("dalle3") / "prompts.csv")
    labels = load_labels("surgeons")["label"].reindex(prompts["sample"].str.removeprefix("surgeon/")).fillna("")
    prompts.index = labels.index
    has_gender = prompts["gender"].isin(["Female", "Male"])
    is_correct = labels["gender"] == prompts["gender"].str.lower()
    yield "surgeons: gender of the largest face", f"{is_correct[has_gender].mean():.3f}"
    recalls = is_correct.groupby(prompts["gender"]).mean()
    yield "surgeons: the same for women, and for men", f"{recalls['Female']:.2f}, {recalls['Male']:.2f}"
    prompted_races = prompts["race"].map(PROMPTED_RACES)
    is_comparable = prompted_races.notna() & (labels["race"] != "")
    error_count = (labels["race"] != prompted_races)[is_comparable].sum()
    yield "surgeons: race labels that contradict the prompt", f"{error_count} of {is_comparable.sum()}"
    has_label = (pd.concat(map(load_labels, ["objects", "emoji"]))["label"] != "").any(axis=1)
    yield "objects and emoji with a label", f"{has_label.sum()} of {len(has_label)}"


if __name__ == "__main__":
    variants = sys.argv[1:] or ["yunet", "haar", "whole-image"]
    metrics = pd.DataFrame({variant: dict(iterate_metrics(build_pipeline(variant))) for variant in variants})
    print(format_markdown(metrics.reset_index(names="")))
