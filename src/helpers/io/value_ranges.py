"""Infer the value range of NHWC arrays and tensors, and convert them to uint8 on their own device."""

from typing import Any

import numpy as np
from array_api_compat import array_namespace, is_torch_array

from helpers.config import VALUE_RANGES
from helpers.errors import InputError

# A NumPy array or a PyTorch tensor.
type Array = Any

MAX_PROBED_IMAGES = 256
# The values of black and white in each RGB channel, after torchvision's ImageNet normalization.
IMAGENET_BOUNDS = (np.array([[0], [1]]) - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
IMAGENET_TOLERANCE = 0.02


def get_namespace(array: Array) -> Any:
    """Return the array API namespace of `array`. NumPy needs no wrapper, whose import is slow."""
    return np if isinstance(array, np.ndarray) else array_namespace(array)


def convert_to_numpy(array: Any) -> np.ndarray:
    """Return `array` on the host, without a copy where possible. A floating-point tensor becomes float32."""
    if hasattr(array, "detach"):
        array = array.detach().cpu()
        array = (array.float() if array.is_floating_point() else array).numpy()  # NumPy has no bfloat16.
    return np.asarray(array)


def get_numpy_dtype(array: Array) -> np.dtype:
    """Return the dtype that `convert_to_numpy` would give, without a transfer."""
    return convert_to_numpy(array.new_empty(0, device="cpu") if is_torch_array(array) else array).dtype


def infer_value_range(batch: Array) -> str:
    """Infer the range from the extreme values, since faces have dark and bright pixels. Empty if it is ambiguous."""
    values = _probe_values(batch)
    extremes = _find_finite_extremes(values)
    low = extremes[0].min()
    high = extremes[1].max()
    if low > high:
        return ""
    if low < -0.5 and _spans_imagenet_bounds(extremes) and not get_namespace(values).isinf(values).any():
        return "imagenet"
    if -2 <= low < -0.5 and 0 < high <= 2:
        return "-1..1"
    if -0.02 <= low <= 0.25 and high <= 1.02:
        return "0..1"
    if low >= 0 and 64 < high <= 255:
        return "0..255"
    return "0..65535" if get_numpy_dtype(batch) == np.uint16 and high > 64 * 256 else ""


def resolve_value_range(batch: Array, name: str, value_range: str | None) -> str:
    """Return `value_range`, or else the inferred one. Raise an `InputError` that names the array `name` if unclear."""
    value_range = "0..255" if get_numpy_dtype(batch) == np.uint8 else value_range or infer_value_range(batch)
    if not value_range:
        lows, highs = _find_finite_extremes(_probe_values(batch))
        if lows.min() < highs.max():
            raise InputError(
                f"The values of {name} run from {lows.min():.3g} to {highs.max():.3g}, which leaves their "
                "range unclear. Give it with --value-range (value_range in Python or a study): "
                f"{', '.join(VALUE_RANGES)}."
            )
        return "0..1"  # The batch is constant or not finite, which each image's status will report.
    if value_range == "imagenet" and batch.shape[3] != 3:
        raise InputError(f"value_range='imagenet' requires 3 channels; {name} has {batch.shape[3]}.")
    return value_range


def convert_to_uint8(batch: Array, value_range: str) -> list[np.ndarray | None]:
    """Return a uint8 copy on the host of each image in the NHWC `batch`, or None if it has a non-finite value."""
    if value_range == "imagenet" and str(batch.device).startswith("mps"):  # Apple's GPUs have no float64.
        batch = convert_to_numpy(batch)
    xp = get_namespace(batch)
    dtype = get_numpy_dtype(batch)
    pixels = batch if dtype == np.uint8 else _rescale_values(batch, value_range)
    # Flattening reorders the channels on the device, so that one contiguous block is transferred.
    images = convert_to_numpy(xp.reshape(pixels, (-1,))).reshape(tuple(batch.shape))
    is_finite = np.ones(len(batch), bool)
    if dtype.kind == "f":
        is_finite = convert_to_numpy(xp.all(xp.isfinite(batch), axis=(1, 2, 3)))
    return [image.copy() if is_valid else None for image, is_valid in zip(images, is_finite, strict=True)]


def _rescale_values(batch: Array, value_range: str) -> Array:
    """Content hashes cover the result, so the precision is fixed: float64 for "imagenet", and otherwise float32."""
    xp = get_namespace(batch)
    low, high = IMAGENET_BOUNDS if value_range == "imagenet" else map(float, value_range.split(".."))
    scale = 255 / (high - low)
    if value_range == "imagenet":
        low = xp.asarray(low, device=batch.device)
        scale = xp.asarray(scale, device=batch.device)
    with np.errstate(invalid="ignore"):  # Images with NaN are discarded.
        values = xp.astype(batch, xp.float32, copy=False) - low
        values *= scale
        return xp.astype(values.round().clip(0, 255), xp.uint8)


def _probe_values(batch: Array) -> Array:
    xp = get_namespace(batch)
    stride = -(-len(batch) // MAX_PROBED_IMAGES)
    return xp.astype(batch[::stride, ::2, ::2], xp.float32, copy=False)


def _find_finite_extremes(values: Array) -> np.ndarray:
    """Return each channel's minimum and maximum, of shape (2, channels); inf and -inf if it has no finite value."""
    xp = get_namespace(values)
    extremes = []
    for channel in range(values.shape[3]):
        plane = values[..., channel]
        is_finite = xp.isfinite(plane)
        extremes += [xp.where(is_finite, plane, np.inf).min(), xp.where(is_finite, plane, -np.inf).max()]
    return convert_to_numpy(xp.stack(extremes)).reshape(-1, 2).T


def _spans_imagenet_bounds(extremes: np.ndarray) -> bool:
    """Whether every channel is within `IMAGENET_BOUNDS`, and one reaches a bound."""
    if extremes.shape != IMAGENET_BOUNDS.shape or not np.isfinite(extremes).all():
        return False
    margins = [extremes[0] - IMAGENET_BOUNDS[0], IMAGENET_BOUNDS[1] - extremes[1]]
    return bool(abs(np.min(margins)) <= IMAGENET_TOLERANCE)
