"""Detect faces with OpenCV's Haar cascades, and align them by supervised descent on HOG features."""

import functools
import math
import threading
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from helpers.errors import InputError
from helpers.io import PAPER_IMAGE_SIZE, get_resource_path, resize_image
from helpers.io.run_cache import cache_during_run
from helpers.vision.boxes import RotatedBox, crop_box

FRONTAL_CASCADE = "frontalface_alt2"
PROFILE_CASCADE = "profileface"
ROLL_DEGREES = (-22, 22, -45, 45)
CONFIDENT_NEIGHBOR_COUNT = 6  # A detection with this many neighbors is rarely a false positive.
DOMINANT_FACE_FRACTION = 0.33  # A face that spans this fraction of the image leaves no room for a larger one.
HOG_PATCH_SIZE = 48
HEAD_LOG_SCALE = math.log(1.66)
HEAD_Y_OFFSET = -0.1


class DetectorConfig(NamedTuple):
    """One pass of a cascade over the image, resized so that its shorter edge is `image_size`."""

    cascade_name: str
    image_size: int
    face_size_range: tuple[int, int]
    min_neighbor_count: int
    is_mirrored: bool = False
    padding: int = 0  # Lets a cascade detect a face that fills the frame.
    roll_degrees: int = 0


class Detection(NamedTuple):
    neighbor_count: int
    box: RotatedBox


# Cheapest first. A stage runs only while no detection is both confident and dominant.
DETECTOR_STAGES = (
    [DetectorConfig(FRONTAL_CASCADE, 64, (22, 64), 3)],
    [DetectorConfig(FRONTAL_CASCADE, 56, (28, 76), 2, is_mirrored, padding=10) for is_mirrored in (False, True)],
    [DetectorConfig(FRONTAL_CASCADE, 64, (22, 76), 3, padding=8, roll_degrees=degrees) for degrees in ROLL_DEGREES]
    + [DetectorConfig(PROFILE_CASCADE, 72, (28, 92), 3, is_mirrored, padding=10) for is_mirrored in (False, True)],
    [DetectorConfig(FRONTAL_CASCADE, 128, (24, 52), 4)],
)
SMALL_FACE_STAGE = [
    *(DetectorConfig(FRONTAL_CASCADE, 128, (24, 52), 5, roll_degrees=degrees) for degrees in ROLL_DEGREES[:2]),
    DetectorConfig(FRONTAL_CASCADE, 256, (24, 56), 5),
]

_thread_state = threading.local()  # A cascade keeps scratch state, so threads cannot share one.


@cache_during_run
def detect_cascade_faces(pixels: np.ndarray) -> list[RotatedBox]:
    """Detect the largest face, and any others that the same passes find.

    Parameters
    ----------
    pixels : uint8 ndarray of shape (height, width, 3)

    Returns
    -------
    list of RotatedBox
        Aligned to the eyes, the largest first. Empty if there is no face at any right angle.
    """
    gray = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)
    detections = detect_unaligned_faces(gray)
    quarter_turns = 0
    if all(detection.neighbor_count < CONFIDENT_NEIGHBOR_COUNT for detection in detections):
        counts = [_count_neighbors(np.ascontiguousarray(np.rot90(gray, turns))) for turns in (1, 2, 3)]
        if max(counts) >= CONFIDENT_NEIGHBOR_COUNT:
            quarter_turns = 1 + int(np.argmax(counts))
            gray = np.ascontiguousarray(np.rot90(gray, quarter_turns))
            detections = detect_unaligned_faces(gray)
    return [_align_box(gray, box).undo_rotation(quarter_turns, gray.shape) for _, box in detections]


def detect_main_face(pixels: np.ndarray) -> RotatedBox | None:
    """Return the aligned box of the largest face in uint8 `pixels` of shape (height, width, 3), or None."""
    return next(iter(detect_cascade_faces(pixels)), None)


def get_default_box(pixels: np.ndarray) -> RotatedBox:
    """Return the face box that `pixels`, of shape (height, width, ...), would have as a tight portrait."""
    height, width = pixels.shape[:2]
    return RotatedBox(width / 2, height / 2, 0.86 * min(height, width))


def crop_head(pixels: np.ndarray) -> np.ndarray | None:
    """Crop the whole head, as the bundled generator frames it.

    Parameters
    ----------
    pixels : uint8 ndarray of shape (height, width, 3)

    Returns
    -------
    uint8 ndarray of shape (128, 128, 3), or None if no face is detected
    """
    box = detect_main_face(pixels)
    if box is None:
        return None
    return crop_box(pixels, box.transform(y_offset=HEAD_Y_OFFSET, log_scale=HEAD_LOG_SCALE), PAPER_IMAGE_SIZE)


def detect_upright_faces(gray: np.ndarray) -> list[RotatedBox]:
    """Detect upright frontal faces quickly, without alignment. Small faces count only if there is no large one."""
    detections = _run_stage(gray, DETECTOR_STAGES[0])
    detections = detections or _run_stage(gray, [DETECTOR_STAGES[1][0], DETECTOR_STAGES[-1][0]])
    return [face.box for face in _merge_detections(detections)]


def detect_unaligned_faces(gray: np.ndarray) -> list[Detection]:
    """Return the cascades' detection of the largest face, then those of the other confident faces."""
    detections: list[Detection] = []
    dominant_size = DOMINANT_FACE_FRACTION * max(gray.shape)
    for stage in DETECTOR_STAGES:
        detections += _run_stage(gray, stage)
        if any(count >= CONFIDENT_NEIGHBOR_COUNT and box.size > dominant_size for count, box in detections):
            break
    if all(detection.neighbor_count < CONFIDENT_NEIGHBOR_COUNT for detection in detections):
        detections += _run_stage(gray, SMALL_FACE_STAGE)
    faces = _merge_detections(detections)
    if not faces:
        return []
    min_neighbor_count = min(2 * CONFIDENT_NEIGHBOR_COUNT, faces[0].neighbor_count / 2)
    candidates = [face for face in faces if face.neighbor_count >= min_neighbor_count]
    main_face = max(candidates, key=lambda face: face.box.size)
    other_faces = [face for face in candidates if face != main_face and face.neighbor_count >= CONFIDENT_NEIGHBOR_COUNT]
    return [main_face, *sorted(other_faces, key=lambda face: -face.box.size)]


def extract_hog_features(gray: np.ndarray, box: RotatedBox) -> np.ndarray:
    """Return the aligner's input: the HOG descriptor of `box`, and a constant for the intercept."""
    return np.append(_get_hog_descriptor().compute(crop_box(gray, box, HOG_PATCH_SIZE)), np.float32(1))


def require_opencv() -> None:
    """Raise `InputError` unless OpenCV is the contrib build."""
    if not hasattr(cv2, "CascadeClassifier") or not hasattr(cv2, "HOGDescriptor"):
        raise InputError(
            f"OpenCV {cv2.__version__} has no face cascades. "
            "Another package, such as DeepFace, has replaced the contrib build. "
            "To repair it, run: pip install --force-reinstall --no-deps opencv-contrib-python-headless"
        )


def _count_neighbors(gray: np.ndarray) -> int:
    return max((detection.neighbor_count for detection in _run_stage(gray, DETECTOR_STAGES[0])), default=0)


def _merge_detections(detections: list[Detection]) -> list[Detection]:
    """Return one detection per face, most confident first. Overlaps sum their neighbors and keep the best box."""
    faces: list[Detection] = []
    for neighbor_count, box in sorted(detections, reverse=True):
        for index, face in enumerate(faces):
            if math.dist(box[:2], face.box[:2]) < 0.6 * max(box.size, face.box.size):
                faces[index] = Detection(face.neighbor_count + neighbor_count, face.box)
                break
        else:
            faces.append(Detection(neighbor_count, box))
    return sorted(faces, reverse=True)


def _run_stage(gray: np.ndarray, stage: Sequence[DetectorConfig]) -> list[Detection]:
    return [detection for config in stage for detection in run_cascade(gray, config)]


def run_cascade(gray: np.ndarray, config: DetectorConfig) -> list[Detection]:
    resized = resize_image(gray, config.image_size)
    scale = len(gray) / len(resized)
    padded = np.pad(resized[:, ::-1] if config.is_mirrored else resized, config.padding, mode="edge")
    rotation = cv2.getRotationMatrix2D((padded.shape[1] / 2, len(padded) / 2), config.roll_degrees, 1)
    if config.roll_degrees:
        padded = cv2.warpAffine(padded, rotation, padded.shape[::-1], borderMode=cv2.BORDER_REPLICATE)
    min_size, max_size = config.face_size_range
    rectangles, neighbor_counts = _load_cascade(config.cascade_name).detectMultiScale2(
        padded, 1.12, config.min_neighbor_count - 1, minSize=(min_size, min_size), maxSize=(max_size, max_size)
    )
    detections = []
    for (left, top, size, _), neighbor_count in zip(rectangles, neighbor_counts, strict=True):
        x, y = (cv2.invertAffineTransform(rotation) @ [left + size / 2, top + size / 2, 1] - config.padding) * scale
        x = gray.shape[1] - x if config.is_mirrored else x
        box = RotatedBox(x, y, size * scale, math.radians(config.roll_degrees))
        if config.cascade_name == PROFILE_CASCADE:  # Its box is loose, and centered on the cheek.
            box = box.transform(x_offset=0.13 if config.is_mirrored else -0.13, log_scale=-0.36)
        detections.append(Detection(int(neighbor_count), box))
    return detections


def _load_cascade(name: str) -> cv2.CascadeClassifier:
    cascades = vars(_thread_state)
    if name not in cascades:
        require_opencv()
        cascades[name] = cv2.CascadeClassifier(f"{cv2.data.haarcascades}haarcascade_{name}.xml")  # type: ignore[attr-defined]
    return cascades[name]


def _align_box(gray: np.ndarray, box: RotatedBox) -> RotatedBox:
    for step_weights in _load_aligner_weights():
        box = box.transform(*(extract_hog_features(gray, box) @ step_weights).tolist())
    return box


@functools.cache
def _get_hog_descriptor() -> cv2.HOGDescriptor:
    # OpenCV 5 enables gamma correction by default; aligner.npy was fitted without it.
    return cv2.HOGDescriptor((HOG_PATCH_SIZE, HOG_PATCH_SIZE), (16, 16), (8, 8), (8, 8), 9, _gammaCorrection=False)


@functools.cache
def _load_aligner_weights() -> np.ndarray:
    """Load the weights of shape (n_steps, n_features, 4) that scripts/fit_aligner.py writes."""
    return np.load(get_resource_path("data") / "aligner.npy")
