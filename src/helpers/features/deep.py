"""`deep` and `quick`: a pre-trained network's embedding of the face, and each channel's quantiles over the patches."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from array_api_compat import array_namespace, to_device

from helpers.config import DEFAULT_MODEL
from helpers.emd import compute_quantile_emd, encode_quantiles
from helpers.errors import InputError, require_torch
from helpers.features import siglip
from helpers.features.hub import NetworkConfig, build_model_metadata
from helpers.features.spec import CropSpec, FeatureSpec
from helpers.features.text import check_crops, encode_class_prompts, subtract_mask_offset

type ImageEncoder = Callable[[np.ndarray], tuple[Any, Any]]  # NumPy arrays, or tensors on any device.

QUICK_IMAGE_SIZE = 160
PATCH_ATOM_COUNT = 2
# Quantization levels per unit of root mean square: the weights of the two parts in the distance.
EMBEDDING_GAIN = 12
PATCH_GAIN = 6
# Large, and not cross-validated: in-domain folds underestimate the out-of-domain error of a small λ.
FIXED_LAMBDA = 2e-3
# A wide kernel changes little when a domain shift moves every face away from the reference.
BANDWIDTH_FACTOR = 8


def build_deep_spec(network: NetworkConfig) -> FeatureSpec:
    """Build `deep`, on any backbone. No weights are loaded."""
    if network.uses_onnx:
        encode_images: ImageEncoder = siglip.encode_images
        image_size = siglip.IMAGE_SIZE
        precision = "int8"
        batch_size = 0
    else:
        require_torch(f"Running {network.model} on PyTorch")
        from helpers.features.torch_backend import TorchBackbone

        backbone = TorchBackbone.from_pretrained(network.model, network.device)
        encode_images = backbone.encode_images
        image_size = backbone.image_size
        precision = backbone.precision
        batch_size = backbone.batch_size
    spec = FeatureSpec(
        name="deep",
        extract_features=functools.partial(extract_deep_features, encode_images=encode_images),
        compute_distances=compute_quantile_emd,
        crop=CropSpec(image_size, uses_face=True, log_scale=0.25, clip_to_image=True),
        text_encoder=functools.partial(encode_class_prompts, model=network.model),
        metadata=build_model_metadata(network.model, precision),
        bandwidth_factor=BANDWIDTH_FACTOR,
        lambdas=(FIXED_LAMBDA,),
        batch_size=batch_size,
    )
    if network.model != DEFAULT_MODEL:
        return spec
    # The crop checks and the thresholds were measured for the default model, and are valid for no other.
    return dataclasses.replace(
        spec,
        check_crops=check_crops,
        correct_occlusion=subtract_mask_offset,
        outlier_threshold=7.0,
        shift_threshold=4.5,
    )


def build_quick_spec(network: NetworkConfig) -> FeatureSpec:
    """Build `quick`: `deep` on a smaller crop, in half the time and slightly less accurate."""
    if network.model != DEFAULT_MODEL or network.device not in ("auto", "cpu"):
        raise InputError(
            "signature='quick' runs only the default model on the CPU. "
            f"For model={network.model!r} and device={network.device!r}, use deep."
        )
    spec = build_deep_spec(network._replace(device="cpu"))
    return dataclasses.replace(spec, name="quick", crop=dataclasses.replace(spec.crop, image_size=QUICK_IMAGE_SIZE))


def extract_deep_features(crops: np.ndarray, encode_images: ImageEncoder) -> np.ndarray:
    """Return one uint8 vector for each crop. It starts with the embedding, as one atom in each channel."""
    embeddings, patch_tokens = encode_images(crops)
    parts = (
        encode_quantiles(_scale_to_rms(embeddings[..., None], EMBEDDING_GAIN), 1),
        encode_quantiles(_scale_to_rms(patch_tokens.mT, PATCH_GAIN), PATCH_ATOM_COUNT),
    )
    return np.hstack([np.asarray(to_device(part, "cpu")).reshape(len(crops), -1) for part in parts])


def _scale_to_rms(values: Any, target_rms: float) -> Any:
    xp = array_namespace(values)
    return values * (target_rms / xp.sqrt(xp.mean(xp.square(values), axis=(1, 2), keepdims=True)))
