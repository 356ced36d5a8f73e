"""The color of a face's skin, as measured and as it would be under even studio light."""

import cv2
import numpy as np

from helpers.vision.boxes import RotatedBox, crop_box
from helpers.vision.transforms import GAMMA

CROP_SIZE = 64
# The fraction of the highlights' color cast that is attributed to the illuminant and not to the scene.
ILLUMINANT_CAST_FRACTION = 0.5
# An intercept, then weights for measured lightness and for pigment. scripts/fit_skin_tone.py fits them.
STUDIO_LIGHTNESS_COEFFICIENTS = (55.88, 0.24, -38.24)
MIN_NATURAL_B_STAR = -6.0
MIN_SWAPPED_FACE_COUNT = 3  # One or two blue faces may be paint, light or a mask.
MAX_GRAY_CHROMA = 3.0
LINEAR_LEVELS = (np.arange(256, dtype=np.float32) / 255) ** np.float32(GAMMA) + np.float32(1e-3)

_y, _x = (np.indices((CROP_SIZE, CROP_SIZE)) + 0.5) / CROP_SIZE - 0.5
CHEEK_MASK = (np.abs(_x) < 0.3) & (_y > 0) & (_y < 0.14)
NOSE_MASK = (np.abs(_x) < 0.07) & (_y > -0.2) & (_y < 0.05)


def measure_skin_color(pixels: np.ndarray, box: RotatedBox) -> np.ndarray:
    """Measure the color of the cheeks and nose.

    Parameters
    ----------
    pixels : uint8 ndarray of shape (height, width, 3)
    box : RotatedBox

    Returns
    -------
    ndarray of shape (4,)
        CIE L*, a* and b*, then pigment: log(green / blue). Melanin absorbs blue most, and exposure cancels out.
    """
    skin = LINEAR_LEVELS[crop_box(pixels, box, CROP_SIZE)[CHEEK_MASK | NOSE_MASK]]
    # The interquartile mean by brightness excludes highlights, shadows and spectacle frames.
    color = skin[np.argsort(skin.sum(1), kind="stable")[len(skin) // 4 : -len(skin) // 4]].mean(0)
    scene = cv2.resize(pixels, (CROP_SIZE, CROP_SIZE), interpolation=cv2.INTER_AREA)
    highlight_color = cv2.LUT(scene, LINEAR_LEVELS**6).mean((0, 1)) ** (1 / 6)
    _, log_green, log_blue = np.log(color) - ILLUMINANT_CAST_FRACTION * np.log(highlight_color)
    lab = cv2.cvtColor(color[None, None].clip(0, 1) ** np.float32(1 / GAMMA), cv2.COLOR_RGB2Lab)[0, 0]
    return np.append(lab, log_green - log_blue)


def compute_studio_lightness(skin_colors: np.ndarray) -> np.ndarray:
    """Return L* corrected for illumination, shape (n,), from `skin_colors` (n, 4). NaN without natural color."""
    intercept, lightness_weight, pigment_weight = STUDIO_LIGHTNESS_COEFFICIENTS
    lightness = intercept + lightness_weight * skin_colors[:, 0] + pigment_weight * skin_colors[:, 3]
    return np.where(_has_natural_color(skin_colors), lightness.clip(0, 100), np.nan)


def compute_hue_angle(skin_colors: np.ndarray) -> np.ndarray:
    """Return degrees from red (0) to yellow (90), shape (n,), from `skin_colors` (n, 4). NaN without natural color."""
    hue_angle = np.degrees(np.arctan2(skin_colors[:, 2], skin_colors[:, 1]))
    return np.where(_has_natural_color(skin_colors), hue_angle, np.nan)


def is_batch_swapped(skin_colors: np.ndarray) -> bool:
    """Return whether most measured rows of `skin_colors` (n, 4) are blue, as if BGR were read as RGB."""
    blue_count = _is_blue(skin_colors).sum()
    return bool(blue_count >= MIN_SWAPPED_FACE_COUNT and blue_count > np.isfinite(skin_colors[:, 0]).sum() / 2)


def _is_blue(skin_colors: np.ndarray) -> np.ndarray:
    return (skin_colors[:, 2] < MIN_NATURAL_B_STAR) & (skin_colors[:, 1] < -0.5 * skin_colors[:, 2])


def _has_natural_color(skin_colors: np.ndarray) -> np.ndarray:
    return (np.hypot(skin_colors[:, 1], skin_colors[:, 2]) > MAX_GRAY_CHROMA) & ~_is_blue(skin_colors)
