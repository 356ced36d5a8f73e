"""Atomic writes, content hashes, resource and cache directories, and safe file names."""

import hashlib
import os
import re
import uuid
import zipfile
from collections.abc import Callable, Container, Iterator, Mapping
from contextlib import contextmanager, suppress
from importlib import metadata
from pathlib import Path, PurePath
from typing import Any

import numpy as np
from platformdirs import user_cache_path

from helpers.errors import InputError

type Arrays = dict[str, np.ndarray]

PACKAGE_DIRECTORY = Path(__file__).parents[1]
STATE_DIRECTORY_NAME = ".fictitious-faces"
FILE_INDEX_FILENAME = "ledger.json"


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a hidden temporary path beside `path`, which replaces `path` only if the block completes."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".partial-{uuid.uuid4().hex[:8]}{path.suffix}")
    try:
        yield temporary_path
        temporary_path.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), str(path)) from error  # ENOSPC names no file.
    finally:
        with suppress(OSError):
            temporary_path.unlink()


def write_file(path: Path, content: bytes) -> None:
    """Write `content` to `path` atomically, creating parent directories."""
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(content)


def create_file(path: Path, content: bytes) -> None:
    """Write `content` to `path`. Raise `InputError` if `path` exists with other content."""
    if not path.exists():
        write_file(path, content)
    elif path.read_bytes() != content:
        raise InputError(f"{path} already exists, and will not be overwritten. Move it, or choose another --out.")


def hash_file(path: Path) -> str:
    """Return the hexadecimal SHA-256 of the file at `path`."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def get_file_version(path: Path) -> tuple[int, ...]:
    """Return a cache key that changes when the file at `path` is replaced, as it can be while a kernel runs."""
    stat = path.stat()
    return stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns


def compute_hash(*parts: object) -> str:
    """Return the hexadecimal SHA-256 of `parts`: strings, numbers, and lists or dictionaries of them."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def hash_source_files(*patterns: str) -> str:
    """Hash the package's source files, so that a code change invalidates cached results.

    Call it at import time: a kernel keeps running the code that it loaded, whatever is on disk later.

    Parameters
    ----------
    *patterns : str
        Glob patterns relative to `PACKAGE_DIRECTORY`. One without a match raises `FileNotFoundError`.
    """
    hashes: list[str] = []
    for pattern in patterns:
        if not (paths := sorted(PACKAGE_DIRECTORY.glob(pattern))):
            raise FileNotFoundError(f"pattern={pattern!r} matches no file in the package.")
        hashes += map(hash_file, paths)
    return compute_hash(hashes)


def get_package_versions(*packages: str) -> dict[str, str]:
    """Return the version of each of `packages` that is installed."""
    distributions = {name: list(metadata.distributions(name=name)) for name in packages}
    return {name: matches[0].version for name, matches in distributions.items() if matches}


def get_resource_path(name: str) -> Path:
    """Return the directory "notebooks" or "data": inside the package in a wheel, otherwise in the repository root."""
    wheel_path = PACKAGE_DIRECTORY / "shipped" / name
    return wheel_path if wheel_path.is_dir() else PACKAGE_DIRECTORY.parents[1] / name


def get_cache_directory() -> Path:
    """Return $FICTITIOUS_FACES_CACHE, or the platform's user cache directory."""
    return Path(os.environ.get("FICTITIOUS_FACES_CACHE") or user_cache_path("fictitious-faces"))


def load_arrays(path: Path, *names: str) -> Arrays:
    """Load the arrays `names` from the .npz file at `path`, or all of them if none is named."""
    with np.load(path, allow_pickle=False) as archive:
        return {name: archive[name] for name in names or archive}


def load_or_compute(
    directory: Path | None, compute_key: Callable[[], str], compute_arrays: Callable[[], Arrays]
) -> Arrays:
    """Load arrays from a cache, or compute and store them. A corrupt or read-only cache counts as a miss.

    Parameters
    ----------
    directory : Path or None
        None disables the cache, and `compute_key` is then not called.
    compute_key : callable
        Returns the stem of the .npz file.
    compute_arrays : callable
        Returns a dict of str to ndarray.
    """
    if directory is None:
        return compute_arrays()
    path = directory / f"{compute_key()}.npz"
    with suppress(OSError, ValueError, EOFError, zipfile.BadZipFile):
        return load_arrays(path)
    arrays = compute_arrays()
    with suppress(OSError), write_atomically(path) as temporary_path:
        np.savez(temporary_path, **arrays)  # type: ignore[arg-type]
    return arrays


def escape_filename(name: str) -> str:
    r"""Replace control characters, and bytes that are not UTF-8, by %XX.

    >>> escape_filename("a\rb\udce9.png")
    'a%0Db%E9.png'
    """
    return re.sub("[\x00-\x1f\x7f\udc80-\udcff]", lambda match: f"%{ord(match[0]) & 255:02X}", name)


def derive_unique_name(name: str, used_names: Container[str]) -> str:
    """Return `name`, with a counter before its suffix if it is in `used_names`.

    >>> derive_unique_name("a/1.png", {"a/1.png", "a/1~2.png"})
    'a/1~3.png'
    """
    stem, suffix = os.path.splitext(name)  # noqa: PTH122
    counter = 1
    while name in used_names:
        counter += 1
        name = f"{stem}~{counter}{suffix}"
    return name


def strip_directories(value: Any) -> Any:
    """Replace each absolute path in nested settings by its last component, which holds no user name.

    >>> strip_directories({"samples": ["/home/name/faces", "out/a"], "seed": 0})
    {'samples': ['faces', 'out/a'], 'seed': 0}
    """
    if isinstance(value, Mapping):
        return {name: strip_directories(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(strip_directories, value))
    is_external = isinstance(value, str) and (PurePath(value).is_absolute() or ".." in PurePath(value).parts)
    return PurePath(value).name if is_external else value
