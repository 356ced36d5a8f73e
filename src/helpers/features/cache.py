"""One small file of feature rows for each image. Unlike an .npz file, it needs no zip reader."""

import json
from contextlib import suppress
from pathlib import Path

import numpy as np
import safetensors.numpy

from helpers.features.spec import FeatureBatch
from helpers.io import get_cache_directory, write_file

TEXT_KEY = "texts"


def get_feature_cache_directory() -> Path:
    """Return the directory in which features persist between runs."""
    return get_cache_directory() / "signatures"


def load_rows(path: Path) -> FeatureBatch | None:
    """Return what `store_rows` wrote to `path`, or None if the file is absent or corrupt."""
    try:
        arrays = safetensors.numpy.load(path.read_bytes())
        texts = json.loads(arrays.pop(TEXT_KEY).tobytes())
        return FeatureBatch(**arrays, **{name: np.array(values, object) for name, values in texts.items()})
    except OSError, ValueError, KeyError, TypeError, safetensors.SafetensorError:
        return None


def store_rows(path: Path, rows: FeatureBatch) -> None:
    """Write `rows` to `path`, unless the cache is read-only or full."""
    texts = {name: column.tolist() for name, column in vars(rows).items() if column.dtype == object}
    arrays = {name: np.ascontiguousarray(column) for name, column in vars(rows).items() if name not in texts}
    arrays[TEXT_KEY] = np.frombuffer(json.dumps(texts).encode(), np.uint8)
    with suppress(OSError):
        write_file(path, safetensors.numpy.save(arrays))
