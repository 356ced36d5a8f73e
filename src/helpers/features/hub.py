"""Locate a pre-trained model's files, and identify the model by their content."""

import functools
import platform
import shutil
import sys
from pathlib import Path
from typing import NamedTuple

from helpers.config import DEFAULT_MODEL
from helpers.errors import InputError, is_torch_installed
from helpers.io import compute_hash, hash_file, strip_directories

GPU_DEVICE_PATHS = ("/dev/nvidiactl", "/dev/kfd", "/dev/dxg")  # CUDA, ROCm and WSL.
COPY_TEST_MODEL = "facebook/dinov2-small"
PINNED_REVISIONS = {
    DEFAULT_MODEL: "7fd15f0689c79d79e38b1c2e2e2370a7bf2761ed",
    COPY_TEST_MODEL: "ed25f3a31f01632728cabb09d1542f84ab7b0056",
}


class NetworkConfig(NamedTuple):
    """The argument of each factory in `FEATURE_SPECS`.

    Attributes
    ----------
    model : str
        A Hugging Face id or a directory.
    device : {"auto", "cpu", "cuda", "mps"}
    """

    model: str = DEFAULT_MODEL
    device: str = "auto"

    @property
    def uses_onnx(self) -> bool:
        """Whether the built-in ONNX graph runs the model. Otherwise PyTorch does."""
        return self.model == DEFAULT_MODEL and (self.device == "cpu" or (self.device == "auto" and not has_torch_gpu()))


@functools.cache
def has_torch_gpu() -> bool:
    """Return whether PyTorch can compute on a GPU. It takes seconds to import, so a driver is looked for first."""
    is_apple_silicon = (sys.platform, platform.machine()) == ("darwin", "arm64")
    has_driver = is_apple_silicon or shutil.which("nvidia-smi") or any(Path(path).exists() for path in GPU_DEVICE_PATHS)
    if not (has_driver and is_torch_installed()):
        return False
    from helpers.features.torch_backend import resolve_device

    return resolve_device("auto").type != "cpu"


def get_model_revision(model: str) -> str:
    """Return a hub model's commit, pinned or as first downloaded; for a directory, a hash of its files."""
    if Path(model).is_dir():
        paths = [path for path in sorted(Path(model).iterdir()) if path.is_file()]
        return _hash_model_files(tuple((path, path.stat().st_ctime_ns) for path in paths))
    return PINNED_REVISIONS.get(model) or fetch_model_file(model, "config.json").parent.name


def build_model_metadata(model: str, precision: str) -> dict[str, str]:
    """Return the `FeatureSpec.metadata` of a network's features."""
    return {"model": strip_directories(model), "revision": get_model_revision(model), "precision": precision}


def fetch_model_file(model: str, filename: str) -> Path:
    """Return the path of one of the model's files, which is downloaded only if it is not on disk."""
    if Path(model).is_dir():
        path = Path(model) / filename
        if not path.is_file():
            raise InputError(f"The directory model={model!r} has no {filename}.")
        return path
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    revision = PINNED_REVISIONS.get(model)
    try:
        cache_entry = try_to_load_from_cache(model, filename, revision=revision)
        if isinstance(cache_entry, str):
            return Path(cache_entry)
        return Path(hf_hub_download(model, filename, revision=revision))
    except Exception as error:  # The hub raises its own exceptions, its HTTP client's, and validation errors.
        raise InputError(
            f"model={model!r} is not a directory, and the Hugging Face hub did not supply its {filename}: "
            f"{str(error).splitlines()[0]}"
        ) from error


@functools.lru_cache(maxsize=4)
def _hash_model_files(paths_and_ctimes: tuple[tuple[Path, int], ...]) -> str:
    return compute_hash([hash_file(path) for path, _ in paths_and_ctimes])
