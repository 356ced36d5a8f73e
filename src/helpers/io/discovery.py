"""List the images in directories, archives, array files and parquet shards, in natural sort order."""

import functools
import io
import json
import os
import posixpath
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import IO

from natsort import natsorted

from helpers.errors import MAX_FRAMES, InputError
from helpers.io.archives import (
    READ_ERRORS,
    TAR_SUFFIXES,
    ZIP_SUFFIXES,
    MemberReader,
    iterate_tar_members,
    iterate_zip_members,
)
from helpers.io.arrays import CorruptArrayError, NotImagesError, list_array_images, map_array_file
from helpers.io.captions import CAPTION_SUFFIXES, attach_captions, is_metadata_table
from helpers.io.derivatives import MAP_PATTERN, find_auxiliary_maps, remove_copies
from helpers.io.files import FILE_INDEX_FILENAME, STATE_DIRECTORY_NAME, derive_unique_name, escape_filename
from helpers.io.images import DECODE_ERRORS, count_frames, get_image_suffixes, open_image
from helpers.io.parquet import PARQUET_SUFFIX, iterate_shard_images, list_image_columns
from helpers.io.prompts import read_prompt
from helpers.io.samples import LazyImage, SampleSet, read_file_bytes

ARCHIVE_SUFFIXES = ZIP_SUFFIXES + TAR_SUFFIXES
CONTAINER_SUFFIXES = (*ARCHIVE_SUFFIXES, ".npy", PARQUET_SUFFIX)
HIDDEN_PATTERN = re.compile(r"(?:^|/)(?:__MACOSX(?:/|$)|\.(?!\.?(?:/|$)))")
NOT_IMAGE_REASON = "not an image or a batch of images"
# The snapshots that this command writes are samples.
TRAIN_COMMAND = "train"
SKIP_REASONS_BY_STEM = {
    "reals": "shows real people",
    "fakes_init": "drawn by an untrained network",
    "fakes000000": "drawn by an untrained network",
}
ACCEPTED_INPUTS_HINT = (
    "Samples can be images (PNG, JPEG, WebP, AVIF, GIF, TIFF, BMP and Pillow's other formats), .npy or .npz "
    "batches, zip or tar archives, parquet shards, or a directory of these."
)


def list_samples(path: Path, value_range: str | None = None) -> SampleSet:
    """List the images under `path`, with their prompts. A grid is listed as one image.

    Only headers are read, except that a possible JPEG copy or thumbnail is compared with its original.

    Parameters
    ----------
    path : Path
        A directory, an archive, an array file, a parquet shard or an image file.
        `InputError` is raised if it has no image.
    value_range : str, optional
        The range of arrays that are not uint8. By default it is inferred.
    """
    collector = _ImageCollector(value_range)
    if path.is_dir():
        collector.add_directory(path)
    elif path.exists():
        collector.add_file(path, escape_filename(path.name), is_root=True)
    else:
        raise InputError(f"The samples {escape_filename(str(path))} do not exist.")
    collector.resolve_related_files()
    images = natsorted(collector.images, key=lambda image: (image.name.lower(), image.name))
    samples = _skip_redundant_grids(images, collector.skipped)
    if not samples.pictures:
        cause = f"No faces found in {escape_filename(str(path))}."
        raise InputError(" ".join([cause, *samples.summarize_skipped(), ACCEPTED_INPUTS_HINT]))
    return samples


def _skip_redundant_grids(images: list[LazyImage], skipped: dict[str, str]) -> SampleSet:
    """Stable Diffusion web UIs save each image twice: alone in txt2img-images, and in a grid in txt2img-grids."""
    names = [image.name for image in images if "/" in image.name]
    prefixes = {match[1] for name in names if (match := re.match(r"(.*)-images/", name))}
    grid_names = {name for name in names if (match := re.match(r"(.*)-grids/", name)) and match[1] in prefixes}
    skipped = skipped | dict.fromkeys(sorted(grid_names), "a grid of images that are also saved alone")
    return SampleSet([image for image in images if image.name not in grid_names], skipped)


class _ImageCollector:
    def __init__(self, value_range: str | None):
        self.value_range = value_range
        self.images: list[LazyImage] = []
        self.skipped: dict[str, str] = {}
        self._used_names: set[str] = set()
        self._caption_readers: dict[str, MemberReader] = {}
        self._invokeai_names: set[str] = set()
        # Arrays named like depth maps. Their value range would be refused, so they are opened last, if at all.
        self._deferred_arrays: dict[str, Path] = {}

    def resolve_related_files(self) -> None:
        """Once all files are added, attach captions, and skip the files that derive from another sample."""
        image_names = [image.name for image in self.images]
        map_names = find_auxiliary_maps([*image_names, *self._deferred_arrays], image_names, self._caption_readers)
        self.skipped |= dict.fromkeys(map_names, "a depth map, mask or other annotation of another sample")
        for name, path in self._deferred_arrays.items():
            if name not in self.skipped:
                self._read_array(path, name)
        images = attach_captions(
            [image for image in self.images if image.name not in self.skipped], self._caption_readers
        )
        self.images, copy_reasons = remove_copies(images, self._invokeai_names)
        self.skipped |= copy_reasons

    def add_directory(self, root: Path) -> None:
        visited = set()
        result_paths: set[Path] = set()
        output_directories: list[Path] = []

        def get_prefix(directory: Path) -> str:
            return "" if directory == root else escape_filename(f"{directory.relative_to(root).as_posix()}/")

        def record_error(error: OSError) -> None:
            name = get_prefix(Path(error.filename)) or "./"
            if _is_hidden(name):
                self.skipped[name] = "hidden or system file"
            else:
                self.images.append(LazyImage.from_error(name, f"a directory that cannot be listed ({error.strerror})"))

        for directory_name, subdirectories, filenames in os.walk(root, onerror=record_error, followlinks=True):
            directory = Path(directory_name)
            prefix = get_prefix(directory)
            if directory.resolve() in visited:
                self.skipped[prefix] = "a link to a directory already read"
                subdirectories.clear()
                continue
            visited.add(directory.resolve())
            if prefix and STATE_DIRECTORY_NAME in subdirectories:
                self.skipped[prefix] = "the results in an output directory, whose other images are read"
                subdirectories.remove(STATE_DIRECTORY_NAME)
                output_directories.append(directory)
                result_paths |= _list_result_paths(directory)
            if any(map(directory.is_relative_to, output_directories)):
                # One entry covers them, so that a run's results do not change the hash of its samples.
                filenames = [
                    filename
                    for filename in filenames
                    if directory / filename not in result_paths and _may_contain_images(directory / filename)
                ]
            subdirectories.sort()
            for filename in sorted(filenames):
                self.add_file(directory / filename, prefix + escape_filename(filename))

    def add_file(self, path: Path, name: str, *, is_root: bool = False) -> None:
        read_file = functools.partial(read_file_bytes, path)
        unique_name = self._register_file(name, CONTAINER_SUFFIXES, read_file)
        if not unique_name:
            return
        prefix = "" if is_root and not name.lower().endswith(".npz") else f"{unique_name}/"
        try:
            if name.lower().endswith(ZIP_SUFFIXES):
                self._add_zip(path, prefix)
            elif name.lower().endswith(TAR_SUFFIXES):
                self._add_tar(path, prefix)
            elif name.lower().endswith(".npy"):
                self._add_array(path, unique_name)
            elif name.lower().endswith(PARQUET_SUFFIX):
                self._add_shard(path, unique_name)
            else:
                self._add_image(LazyImage(unique_name, read_file), lambda: path.open("rb"))
        except READ_ERRORS as error:
            self._add_read_error(unique_name, error)

    def _add_tar(self, path: Path, prefix: str) -> None:
        for member_name, read_member in iterate_tar_members(path):
            if name := self._register_file(prefix + _normalize_member_name(member_name), (), read_member):
                self._add_image(LazyImage(name, read_member), functools.partial(_open_member, read_member))

    def _add_zip(self, path: Path, prefix: str) -> None:
        for member_name, read_member, extract_member in iterate_zip_members(path):
            name = self._register_file(
                prefix + _normalize_member_name(member_name), (".npy", ".npz", PARQUET_SUFFIX), read_member
            )
            try:
                if name.lower().endswith(".npz"):
                    self._add_zip(extract_member(), f"{name}/")
                elif name.lower().endswith(".npy"):
                    self._add_array(extract_member(), re.sub(r"(\.npz/.*)\.npy$", r"\1", name))
                elif name.lower().endswith(PARQUET_SUFFIX):
                    self._add_shard(extract_member(), name)
                elif name:
                    self._add_image(LazyImage(name, read_member), functools.partial(_open_member, read_member))
            except READ_ERRORS as error:
                self._add_read_error(name, error)

    def _add_shard(self, path: Path, name: str) -> None:
        columns = list_image_columns(path)
        if not columns:
            self.skipped[name] = NOT_IMAGE_REASON
            return
        for column in columns[1:]:
            self.skipped[f"{name}/{escape_filename(column)}"] = "only one image column of a shard is read"
        for index, (content, read_image, prompt) in enumerate(iterate_shard_images(path, columns[0])):
            if content:
                image = LazyImage(f"{name}#{index}", read_image, prompt=prompt)
                self._add_image(image, functools.partial(io.BytesIO, content))
            else:
                self.images.append(LazyImage.from_error(f"{name}#{index}", "the row has no image bytes"))

    def _add_read_error(self, name: str, error: Exception) -> None:
        cause = getattr(error, "strerror", None) or error
        self.images.append(LazyImage.from_error(name, f"damaged or missing ({cause})"))

    def _add_array(self, path: Path, name: str) -> None:
        if MAP_PATTERN.search(name):
            self._deferred_arrays[name] = path
        else:
            self._read_array(path, name)

    def _read_array(self, path: Path, name: str) -> None:
        try:
            self.images += list_array_images(functools.partial(map_array_file, path), name, self.value_range)
        except NotImagesError as error:
            self.skipped[name] = str(error)
        except CorruptArrayError as error:
            self.images.append(LazyImage.from_error(name, str(error)))
        except READ_ERRORS as error:
            self._add_read_error(name, error)

    def _add_image(self, image: LazyImage, open_file: Callable[[], IO[bytes]]) -> None:
        try:
            with open_file() as file:
                header = open_image(file)
                prompt = read_prompt(header, file)
                text = prompt.text or image.prompt
                error = "" if text else prompt.error
                image = LazyImage(image.name, image.load_content, header.size, text, prompt_error=error)
                if prompt.is_invokeai:
                    self._invokeai_names.add(image.name)
                frame_count = count_frames(header)
        except (InputError, *READ_ERRORS, *DECODE_ERRORS):
            frame_count = 1  # The error recurs on decoding, where it becomes the sample's status.
        if frame_count > MAX_FRAMES:
            self.images.append(LazyImage.from_error(image.name, f"{frame_count:,} frames; the limit is {MAX_FRAMES:,}"))
        else:
            self.images += [image] if frame_count == 1 else map(image.select_frame, range(frame_count))

    def _register_file(self, name: str, container_suffixes: tuple[str, ...], read_file: MemberReader) -> str:
        """Return a unique name for the file. If it is not a sample, record the reason and return an empty string."""
        unique_name = derive_unique_name(name, self._used_names)
        self._used_names.add(unique_name)
        stem = posixpath.splitext(posixpath.basename(name))[0].lower()
        if _is_hidden(name):
            self.skipped[unique_name] = "hidden or system file"
        elif name.endswith(CAPTION_SUFFIXES) or is_metadata_table(name):
            self._caption_readers[unique_name] = read_file
            self.skipped[unique_name] = NOT_IMAGE_REASON
        elif not name.lower().endswith(get_image_suffixes() + container_suffixes):
            self.skipped[unique_name] = NOT_IMAGE_REASON
        elif stem in SKIP_REASONS_BY_STEM:
            self.skipped[unique_name] = SKIP_REASONS_BY_STEM[stem]
        return "" if unique_name in self.skipped else unique_name


def _is_hidden(name: str) -> bool:
    return bool(HIDDEN_PATTERN.search(name))


def _may_contain_images(path: Path) -> bool:
    if path.suffix.lower() == PARQUET_SUFFIX:
        with suppress(OSError):
            return bool(list_image_columns(path))
    return path.name.lower().endswith(get_image_suffixes() + CONTAINER_SUFFIXES)


def _normalize_member_name(name: str) -> str:
    return escape_filename(name.replace("\\", "/"))


def _list_result_paths(output_directory: Path) -> set[Path]:
    """Return the files that a command wrote and that are not samples, from the file index or else the manifest."""
    index_path = output_directory / STATE_DIRECTORY_NAME / FILE_INDEX_FILENAME
    for path, key in ((index_path, "files"), (output_directory / "manifest.json", "outputs")):
        with suppress(OSError, ValueError, KeyError, TypeError):
            record = json.loads(path.read_bytes())
            paths = {output_directory / name for name in record[key]}
            return set() if record.get("command") == TRAIN_COMMAND else paths
    return set()


def _open_member(read_member: Callable[[], bytes]) -> IO[bytes]:
    return io.BytesIO(read_member())
