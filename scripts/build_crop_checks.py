"""Remake data/crop_checks.npz: the text embeddings that check each face crop, and a mask's effect on the features.

Usage: python scripts/build_crop_checks.py LONDON_DIRECTORY

The embeddings are bundled so that `label` need not load the text encoder.
"""

import sys

import cv2
import numpy as np

from helpers.config import DEFAULT_MODEL, Options
from helpers.datasets import open_reference
from helpers.features import build_extractor, crop_image
from helpers.features.text import CROP_CHECKS_PATH, encode_class_prompts
from helpers.vision import detect_faces

# In units of the face box, from its center.
MASK_OUTLINE = ((-0.43, 0), (0, -0.06), (0.43, 0), (0.36, 0.42), (0, 0.62), (-0.36, 0.42))
MASK_COLORS = ((150, 200, 225), (130, 200, 185), (235, 235, 240))
# For each check, the descriptions that pass it and those that do not.
DESCRIPTIONS = {
    "is_face": (
        [
            "a photo of a person's face", "a photo of a man", "a photo of a woman", "a photo of a child",
            "a photo of a person wearing a surgical mask", "an illustration of a woman", "an illustration of a man",
            "a blurry photo of a person's face",
        ],
        [
            "a photo of an object", "a photo of a landscape", "a photo of an animal", "a photo of a dog",
            "a photo of a cat", "a photo of a monkey", "a photo of a bird", "a photo of a farm animal",
            "a photo of a skull", "an emoji", "a yellow smiley icon", "a cartoon animal icon", "a photo of a toy",
            "a photo of a pattern", "a photo of a blank wall", "a photo of some text", "a photo of noise",
            "a photo of clothing", "a photo of a blurred background", "a photo of a hand",
            "a photo of the back of a head", "a photo of a machine", "a photo of food",
        ],
    ),
    "is_close_up": (
        ["a close-up photo of a face", "a blurry close-up of a face", "a close-up of a face in profile"],
        [
            "a photo of a person standing in a room", "a full-body photo of a person", "a photo of a group of people",
            "a photo of a person at work", "a half-length portrait of a person", "a photo of a person outdoors",
            "a photo of a surgeon in an operating room", "a photo of two people",
        ],
    ),
    "is_occluded": (
        ["a photo of a person wearing a surgical mask", "a photo of a person wearing a face mask over the mouth"],
        [
            "a photo of a person's face", "a photo of a smiling person", "a photo of a person with a beard",
            "a photo of a smiling nurse", "a photo of a doctor", "a photo of a person wearing sunglasses",
            "a blurry photo of a person's face",
        ],
    ),
    "is_child": (
        ["a photo of a baby", "a photo of a young child", "a photo of a little boy", "a photo of a little girl"],
        [f"a photo of {name}" for name in ("a man", "a woman", "a young woman", "a young man", "an adult")],
    ),
}  # fmt: skip


def measure_mask_offset(london_directory):
    """Return the mean change of the features when a mask is drawn on one front view of each person."""
    reference = open_reference(london_directory, "front")
    extractor = build_extractor(Options())
    differences = []
    for index, row in enumerate(np.unique(reference.people, return_index=True)[1]):
        sample = detect_faces(reference.pictures[row], extractor.detector)
        box = sample.boxes[0]
        outline = np.array([box.transform(x, y)[:2] for x, y in MASK_OUTLINE], np.int32)
        masked = cv2.fillPoly(sample.pixels.copy(), [outline], MASK_COLORS[index % len(MASK_COLORS)], cv2.LINE_AA)
        crops = np.stack([crop_image(pixels, box, extractor.spec.crop) for pixels in (sample.pixels, masked)])
        differences.append(np.diff(extractor.spec.extract_features(crops).astype(int), axis=0)[0])
    return np.rint(np.mean(differences, axis=0)).astype(np.int16)


def main():
    arrays = {"mask_offset": measure_mask_offset(sys.argv[1])}
    for name, (positives, negatives) in DESCRIPTIONS.items():
        prompts = [[f"{description}."] for description in (*positives, *negatives)]
        arrays[f"{name}/directions"] = encode_class_prompts(prompts, DEFAULT_MODEL).astype(np.float16)
        arrays[f"{name}/is_positive"] = np.arange(len(prompts)) < len(positives)
    np.savez(CROP_CHECKS_PATH, **arrays)


if __name__ == "__main__":
    main()
