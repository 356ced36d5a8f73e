"""Run any vision model that transformers can load, and select PyTorch's device. Needs the `torch` extra."""

import functools
import json
import sys
import threading
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
import transformers
from PIL import Image

from helpers.errors import InputError
from helpers.features.hub import fetch_model_file, get_model_revision

BATCH_SIZES = {"cpu": 4, "mps": 16, "cuda": 64}

_inference_lock = threading.Lock()  # PyTorch already parallelizes one batch over every core.


@functools.cache
def resolve_device(device: str = "auto") -> torch.device:
    """Return `device`, or for "auto" the first available GPU. Fall back to the CPU if it cannot compute."""
    if device == "auto":
        device = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
    try:
        # An unsupported GPU reports that it is available, and fails at its first operation.
        (torch.ones(2, 2, device=device) @ torch.ones(2, 2, device=device)).sum().item()
    except (RuntimeError, AssertionError) as error:
        print(f"PyTorch cannot use {device} here, so it uses the CPU: {str(error).splitlines()[0]}", file=sys.stderr)
        device = "cpu"
    return torch.device(device)


def has_fast_bfloat16(device: torch.device) -> bool:
    """Return whether `device` multiplies bfloat16 matrices in hardware."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def enable_autocast(device: torch.device) -> torch.autocast:
    """Return a context that uses bfloat16 where it is fast. Casts are not cached, since training changes weights."""
    device_type = "cuda" if device.type == "cuda" else "cpu"
    return torch.autocast(device_type, torch.bfloat16, enabled=has_fast_bfloat16(device), cache_enabled=False)


@dataclass(frozen=True)
class TorchBackbone:
    """A vision model with its published input size and pixel normalization. The weights load on first use."""

    model: str
    device: str
    image_size: int
    image_mean: tuple[float, ...]
    image_std: tuple[float, ...]

    @classmethod
    def from_pretrained(cls, model: str, device: str = "auto") -> Self:
        """Read the preprocessor_config.json of a hub id or directory."""
        config = json.loads(fetch_model_file(model, "preprocessor_config.json").read_bytes())
        size = (config.get("do_center_crop", True) and config.get("crop_size")) or config.get("size")
        image_size = size.get("height", size.get("shortest_edge")) if isinstance(size, dict) else size
        if not isinstance(image_size, int) or not {"image_mean", "image_std"} <= set(config):
            raise InputError(f"The preprocessor_config.json of {model=} must give size, image_mean and image_std.")
        if not config.get("do_normalize", True):
            return cls(model, device, image_size, (0,), (1,))
        return cls(model, device, image_size, tuple(config["image_mean"]), tuple(config["image_std"]))

    @property
    def precision(self) -> str:
        """The data type of the matrix products."""
        return "bfloat16" if has_fast_bfloat16(resolve_device(self.device)) else "float32"

    @property
    def batch_size(self) -> int:
        """The number of crops in every pass of the network."""
        return BATCH_SIZES[resolve_device(self.device).type]

    def encode_images(self, crops: np.ndarray) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the embeddings (n, n_channels) and the patch tokens (n, n_patches, n_channels) of uint8 crops."""
        device = resolve_device(self.device)
        with _inference_lock, torch.inference_mode(), enable_autocast(device):
            outputs = list(map(self._encode_batch, torch.from_numpy(crops).to(device).split(self.batch_size)))
        embeddings, patch_tokens = (torch.cat(parts)[: len(crops)].float() for parts in zip(*outputs, strict=True))
        return embeddings, patch_tokens

    def _encode_batch(self, crops: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        network = load_network(transformers.AutoModel, self.model, self.device)
        encoder = getattr(network, "vision_model", network)  # CLIP and SigLIP also hold a text encoder.
        # A kernel's rounding depends on the batch's shape, so padding keeps a face's features independent of the rest.
        crops = torch.cat([crops, crops.new_zeros(self.batch_size - len(crops), *crops.shape[1:])])
        mean, std = torch.tensor([self.image_mean, self.image_std], dtype=torch.float32, device=crops.device)
        try:
            output = encoder(pixel_values=((crops / 255 - mean) / std).permute(0, 3, 1, 2))
            embeddings, patch_tokens = _split_tokens(output, encoder.config, self.image_size)
        except (AttributeError, TypeError, ValueError, RuntimeError) as error:
            raise InputError(
                f"model={self.model!r} does not turn a {self.image_size} px image into patch tokens: "
                f"{str(error).splitlines()[0]}"
            ) from error
        if hasattr(network, "visual_projection"):  # Projects into CLIP's joint image and text space.
            embeddings = network.visual_projection(output.pooler_output)
        return embeddings, patch_tokens


@torch.inference_mode()
def encode_texts(texts: list[str], model: str) -> tuple[np.ndarray, float]:
    """Return the embeddings (n, n_channels), and the scale that turns a cosine similarity into a logit."""
    network = load_network(transformers.AutoModel, model, "cpu")
    if not hasattr(network, "get_text_features"):
        raise InputError(f"{model=} has no text encoder. Prompts need a model such as SigLIP or CLIP.")
    tokenizer = transformers.AutoTokenizer.from_pretrained(model, **_get_load_options(model))
    # SigLIP was trained on padded text, and pools the last position.
    output = network.get_text_features(**tokenizer(texts, padding="max_length", truncation=True, return_tensors="pt"))
    return getattr(output, "pooler_output", output).numpy(), float(network.logit_scale.exp())


def load_label_names(model: str, device: str) -> list[str]:
    """Return the label of each output of an image classifier."""
    config = load_network(transformers.AutoModelForImageClassification, model, device).config
    if not any("Classification" in name for name in config.architectures or ()):
        raise InputError(f"{model!r} has no trained classification head. To use it as a backbone, set model={model!r}.")
    return [config.id2label[index] for index in range(config.num_labels)]


def classify_images(crops: np.ndarray, model: str, device: str) -> np.ndarray:
    """Return an image classifier's probabilities (n, n_labels), after the model's own preprocessing."""
    with _inference_lock, torch.inference_mode():
        network = load_network(transformers.AutoModelForImageClassification, model, device)
        processor = _load_processor(model, get_model_revision(model))
        inputs = processor([Image.fromarray(crop) for crop in crops], return_tensors="pt")
        return network(**inputs.to(network.device)).logits.softmax(1).cpu().numpy()


def load_network(auto_class: Any, model: str, device: str = "auto") -> Any:
    """Load a vision model by hub id or directory. Only safetensors weights are opened, and no remote code is run."""
    return _load_revision(auto_class, model, get_model_revision(model), device)


@functools.lru_cache(maxsize=2)
def _load_revision(auto_class: Any, model: str, _revision: str, device: str) -> Any:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    options = _get_load_options(model)
    try:
        network = auto_class.from_pretrained(model, use_safetensors=True, dtype=torch.float32, **options)
    except (OSError, ValueError, ImportError) as error:
        raise InputError(f"Cannot load {model=}: {str(error).strip().splitlines()[0]}") from error
    if getattr(network, "vision_model", network).main_input_name != "pixel_values":
        raise InputError(f"{model=} is not an image model.")
    return network.eval().to(resolve_device(device))


@functools.lru_cache(maxsize=2)
def _load_processor(model: str, _revision: str) -> Any:
    from transformers.models.auto.image_processing_auto import AutoImageProcessor

    return AutoImageProcessor.from_pretrained(model, **_get_load_options(model))


def _get_load_options(model: str) -> dict[str, Any]:
    return {"revision": None if Path(model).is_dir() else get_model_revision(model), "trust_remote_code": False}


def _split_tokens(output: Any, config: Any, image_size: int) -> tuple[torch.Tensor, torch.Tensor]:
    tokens = output.last_hidden_state
    if tokens.ndim == 4:
        tokens = tokens.flatten(2).mT
    # A class token, and perhaps register tokens, precede the patch tokens.
    patch_size = getattr(config, "patch_size", None)
    prefix_length = tokens.shape[1] - (image_size // patch_size) ** 2 if isinstance(patch_size, int) else 0
    if prefix_length > 0:
        return tokens[:, 0], tokens[:, prefix_length:]
    pooled_output = getattr(output, "pooler_output", None)
    return tokens.mean(1) if pooled_output is None else pooled_output.flatten(1), tokens
