"""An output directory: its layout, its lock, the index of the files that may be replaced, and its manifest."""

import hashlib
import json
import platform
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from helpers.errors import InputError
from helpers.io import STATE_DIRECTORY_NAME, get_package_versions, hash_file, strip_directories, write_file

FORMAT_VERSION = 1
MANIFEST_FILENAME = "manifest.json"
REPORT_FILENAME = "report.html"
SETTINGS_FILENAME = "run-settings.yaml"
INTERRUPTED_NOTICE = (
    "A run was interrupted while replacing the results in this directory, so old and new files are mixed. Run it again."
)
MANIFEST_PACKAGES = (
    "fictitious-faces", "numpy", "scipy", "pandas", "numba", "pillow", "opencv-contrib-python-headless", "pot",
    "glmstar", "scikit-learn", "matplotlib", "papermill", "onnxruntime", "torch", "transformers",
)  # fmt: skip

type FileHashes = dict[str, list[str]]


def get_default_output_directory(study: str | Path) -> Path:
    """Return results/<name> under the working directory, for a `study` given by name or by path."""
    return Path.cwd() / "results" / Path(study).stem


class OutputDirectory:
    """The results of one command. Unpublished work stays in the hidden `state_directory`.

    Parameters
    ----------
    root : str or Path
    command : str
        The command that writes here. Another command's results are never replaced.
    """

    def __init__(self, root: str | Path, command: str):
        self.root = Path(root).expanduser().resolve()
        self.command = command
        self.state_directory = self.root / STATE_DIRECTORY_NAME
        self.staging_directory = self.state_directory / "stages"
        self.checkpoint_path = self.state_directory / "checkpoint.pt"
        self._index_path = self.state_directory / "ledger.json"

    @contextmanager
    def acquire_lock(self, timeout_seconds: float = 0) -> Iterator[None]:
        """Hold an exclusive lock, which the operating system releases if the process is killed."""
        try:
            self.state_directory.mkdir(parents=True, exist_ok=True)
            lock = FileLock(self.state_directory / "lock", timeout=timeout_seconds)
            lock.acquire()
        except Timeout:
            raise InputError(f"Another run is writing to {self.root}. Wait for it, or choose another --out.") from None
        except OSError as error:
            raise InputError(f"Cannot write to {self.root}: {error.strerror}.") from error
        try:
            if self._read_index().get("unfinished"):
                print(f"{self.root}: {INTERRUPTED_NOTICE}", file=sys.stderr)
            yield
        finally:
            lock.release()

    def check_samples_path(self, samples: str) -> None:
        """Raise `InputError` if `samples` is this directory, where the next run would read figures as samples."""
        if Path(samples).expanduser().resolve() == self.root and self.root.is_dir():
            raise InputError(f"--out must not be the samples' directory, {self.root}. It may be a new subdirectory.")

    def check_writable(self, names: Iterable[str]) -> None:
        """Raise `InputError` if one of these relative paths exists and is not an unmodified output."""
        file_hashes = self._load_file_hashes()
        for name in names:
            path = self.root / name
            is_parent_file = path.parent.exists() and not path.parent.is_dir()
            if is_parent_file or (path.exists(follow_symlinks=False) and not self._is_unmodified(name, file_hashes)):
                raise InputError(
                    f"{path.parent if is_parent_file else path} was not written by fictitious-faces, or has been "
                    "changed since, so it will not be overwritten. Move it, or choose another --out."
                )

    def publish_files(self, files: Mapping[str, bytes | Callable[[], bytes]], keep_existing: bool = False) -> None:
        """Write all files to a temporary directory, then rename them. Until the last rename, the report is a notice.

        Parameters
        ----------
        files : mapping of str to bytes or callable
            The content of each relative path, or a function that loads it.
        keep_existing : bool
            Keep earlier outputs that are not in `files`. Modified outputs are always kept.
        """
        self.check_writable(files)
        file_hashes = self._load_file_hashes()
        other_names = [] if keep_existing else [name for name in file_hashes if name not in files]
        stale_paths = [self.root / name for name in other_names if self._is_unmodified(name, file_hashes)]
        writes = sorted(files.items(), key=lambda item: item[0] == REPORT_FILENAME)
        if REPORT_FILENAME in files:
            writes.insert(0, (REPORT_FILENAME, f"<!doctype html><p>{INTERRUPTED_NOTICE}".encode()))
        temporary_directory = self.state_directory / "incoming"
        shutil.rmtree(temporary_directory, ignore_errors=True)
        for index, (name, source) in enumerate(writes):
            content = source() if callable(source) else source
            write_file(temporary_directory / str(index), content)
            (self.root / name).parent.mkdir(parents=True, exist_ok=True)
            file_hashes.setdefault(name, []).append(hashlib.sha256(content).hexdigest())
        self._write_index(file_hashes, unfinished=True)  # During the renames, old and new hashes are both valid.
        for index, (name, _) in enumerate(writes):
            for path in stale_paths if index == len(writes) - 1 else ():
                path.unlink()
            (temporary_directory / str(index)).replace(self.root / name)
        for directory in {path.parent for path in stale_paths}:
            if not any(directory.iterdir()):
                directory.rmdir()
        self._write_index({name: hashes[-1:] for name, hashes in file_hashes.items() if name not in other_names})

    def _is_unmodified(self, name: str, file_hashes: FileHashes) -> bool:
        path = self.root / name
        is_inside_root = ".." not in Path(name).parts and not Path(name).is_absolute()
        return is_inside_root and path.is_file(follow_symlinks=False) and hash_file(path) in file_hashes.get(name, ())

    def _load_file_hashes(self) -> FileHashes:
        file_index = self._read_index()
        if file_index.get("format_version", 0) > FORMAT_VERSION:
            raise InputError(f"{self.root} was written by a newer release of fictitious-faces.")
        if (command := file_index.get("command", self.command)) != self.command:
            raise InputError(f"{self.root} holds the results of `{command}`. Choose another output directory.")
        return file_index.get("files", {})

    def _read_index(self) -> dict[str, Any]:
        """Read the file index, or rebuild it from the manifest if it is corrupt."""
        if not self._index_path.exists():
            return {}
        with suppress(ValueError):
            return json.loads(self._index_path.read_bytes())
        with suppress(OSError, ValueError, KeyError):
            manifest = json.loads((self.root / MANIFEST_FILENAME).read_bytes())
            hashes = manifest["outputs"] | {MANIFEST_FILENAME: hash_file(self.root / MANIFEST_FILENAME)}
            file_hashes = {name: [content_hash] for name, content_hash in hashes.items()}
            return {"files": file_hashes, "command": manifest.get("command", self.command)}
        return {}

    def _write_index(self, file_hashes: FileHashes, **flags: bool) -> None:
        file_index = {"format_version": FORMAT_VERSION, "command": self.command, "files": file_hashes, **flags}
        write_file(self._index_path, json.dumps(file_index).encode())


def build_manifest(
    command: str, parameters: Mapping[str, Any], input_hashes: Mapping[str, Any], **extra: Any
) -> dict[str, Any]:
    """Return every field of the manifest except `outputs`."""
    return {
        "format_version": FORMAT_VERSION,
        "command": command,
        "parameters": strip_directories(parameters),
        "seeds": {"seed": parameters["seed"]},
        "input_hashes": input_hashes,
        "package_versions": {"python": platform.python_version(), **get_package_versions(*MANIFEST_PACKAGES)},
        **extra,
    }


def attach_manifest(files: Mapping[str, bytes], manifest: Mapping[str, Any]) -> dict[str, bytes]:
    """Return `files` plus `manifest` as JSON, with their hashes as its `outputs`."""
    outputs = {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}
    return {**files, MANIFEST_FILENAME: json.dumps({**manifest, "outputs": outputs}, indent=1).encode()}
