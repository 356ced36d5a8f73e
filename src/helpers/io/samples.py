"""Named images that are loaded on demand, and sets of them."""

import dataclasses
import functools
import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np

from helpers.errors import MAX_BYTES_PER_IMAGE, InputError, check_limit
from helpers.io.archives import READ_ERRORS, create_zip_reader
from helpers.io.files import compute_hash
from helpers.io.frames import load_frame
from helpers.io.images import (
    FULL_IMAGE_SIZE,
    PAPER_IMAGE_SIZE,
    WORKING_IMAGE_SIZE,
    crop_center,
    decode_image,
    limit_image_size,
)
from helpers.parallel import map_batches

BATCH_SIZE = 16
# Hashes in users' rating files and manifests cover load errors and skip reasons, with the phrases on the right.
HASHED_PHRASES = {
    "damaged image": "damaged picture",
    "the image has": "the picture has",
    "save the image": "save the picture",
    "NCHW images": "NCHW pictures",
    "a grid of images": "a grid of pictures",
    "an image or a batch of images": "a picture or a batch of pictures",
    "a directory already read": "a folder already read, or a folder of results",
    "the results in an output directory, whose other images are read": (
        "a link to a folder already read, or a folder of results"
    ),
}


@dataclass(frozen=True)
class LazyImage:
    """A named image that is loaded on demand. It can be pickled for a worker process.

    Attributes
    ----------
    name : str
    load_content : callable
        Returns the bytes of an image file, or uint8 pixels of shape (height, width, 3).
    size : (int, int) or None
        Width and height, if the file's header was read.
    prompt : str
        The generator's prompt, if the file or its metadata has one.
    stored_hash : str
        The hash of content that is no longer available.
    is_grid_checked : bool
        Whether grid detection has already run on the image.
    prompt_error : str
        Why the image's metadata gave no prompt, such as a malformed graph.
    """

    name: str
    load_content: Callable[[], Any]
    size: tuple[int, int] | None = None
    prompt: str = ""
    stored_hash: str = ""
    is_grid_checked: bool = False
    prompt_error: str = ""

    @classmethod
    def from_file(cls, path: Path, name: str) -> Self:
        """Create an image that reads the file at `path`."""
        return cls(name, functools.partial(read_file_bytes, path.absolute()))  # A worker has its own cwd.

    @classmethod
    def from_pixels(cls, pixels: np.ndarray, name: str) -> Self:
        """Create an image from uint8 `pixels` of shape (height, width, 3)."""
        return cls(name, functools.partial(np.asarray, pixels))

    @classmethod
    def from_error(cls, name: str, message: str) -> Self:
        """Create an image that raises `InputError(message)` when it is loaded."""
        return cls(name, functools.partial(_raise_input_error, message))

    @classmethod
    def from_hash(cls, name: str, content_hash: str) -> Self:
        """Create an image that has a hash and no content."""
        return cls(name, bytes, stored_hash=content_hash)

    def select_frame(self, index: int) -> LazyImage:
        """Return frame `index` of a multi-frame file, named `name#index`."""
        load_content = functools.partial(load_frame, self.load_content, index)
        return LazyImage(f"{self.name}#{index}", load_content, self.size, self.prompt, prompt_error=self.prompt_error)

    def pixels(self, max_size: int = WORKING_IMAGE_SIZE) -> np.ndarray:
        """Return uint8 (height, width, 3), the shorter edge at most `max_size`. Raise `InputError` if unreadable."""
        content = self.read_content()
        return limit_image_size(decode_image(content, max_size) if isinstance(content, bytes) else content, max_size)

    def measure_long_edge(self) -> int:
        """Return the longer edge of the full-size image in pixels, from the header if it has been read."""
        return max(self.size or self.pixels(FULL_IMAGE_SIZE).shape[:2])

    @functools.cached_property
    def content_hash(self) -> str:
        """The SHA-256 of the file, of the shape and pixels, or of the name and load error."""
        if self.stored_hash:
            return self.stored_hash
        try:
            content = self.read_content()
        except InputError as error:
            content = f"{self.name}: {_canonicalize_message(str(error))}".encode()
        if isinstance(content, bytes):
            return hashlib.sha256(content).hexdigest()
        digest = hashlib.sha256(repr(content.shape).encode())
        digest.update(np.ascontiguousarray(content).data)
        return digest.hexdigest()

    def read_content(self) -> Any:
        """Call `load_content`, and convert I/O errors to `InputError`."""
        try:
            return self.load_content()
        except READ_ERRORS as error:
            raise InputError(f"cannot be read ({getattr(error, 'strerror', None) or error})") from error


@dataclass(frozen=True)
class SampleSet:
    """A generator's output.

    Attributes
    ----------
    pictures : list of LazyImage
    skipped : dict of str to str
        The reason for each file that is not a sample.
    listed_names : list of str
        The names before `draw_subset`. Empty if no subset was drawn.
    """

    pictures: list[LazyImage]
    skipped: dict[str, str] = field(default_factory=dict)
    listed_names: list[str] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.pictures)

    @property
    def names(self) -> list[str]:
        """The name of each image."""
        return [image.name for image in self.pictures]

    @property
    def all_names(self) -> list[str]:
        """The names, including those that `draw_subset` excluded."""
        return self.listed_names or self.names

    @property
    def content_hash(self) -> str:
        """A hash of the images, the skipped files and `all_names`."""
        image_hashes = [(image.name, image.content_hash) for image in self.pictures]
        skipped = {name: _canonicalize_message(reason) for name, reason in self.skipped.items()}
        return compute_hash(image_hashes, skipped, self.all_names)

    def draw_subset(self, count: int, seed: int) -> Self:
        """Draw up to `count` images, in their original order. For one `seed`, a larger `count` gives a superset."""
        indices = sorted(np.random.default_rng(seed).permutation(len(self))[:count])
        images = [self.pictures[index] for index in indices]
        return dataclasses.replace(self, pictures=images, listed_names=self.all_names)

    def add_prefix(self, prefix: str) -> SampleSet:
        """Return the same images and skipped files, each named `prefix/name`."""
        images = [dataclasses.replace(image, name=f"{prefix}/{image.name}") for image in self.pictures]
        return SampleSet(images, {f"{prefix}/{name}": reason for name, reason in self.skipped.items()})

    def summarize_skipped(self) -> list[str]:
        """Return one sentence for each reason in `skipped`, and for each `prompt_error` of the images."""
        names_by_reason: dict[str, list[str]] = {}
        for name, reason in self.skipped.items():
            names_by_reason.setdefault(reason, []).append(name)
        notes = [f"Skipped {len(names)}, such as {names[0]}: {reason}." for reason, names in names_by_reason.items()]
        return notes + summarize_prompt_errors({image.name: image.prompt_error for image in self.pictures})


def summarize_prompt_errors(errors_by_name: dict[str, str]) -> list[str]:
    """Return one sentence for each distinct non-empty `LazyImage.prompt_error`."""
    names_by_error: dict[str, list[str]] = {}
    for name, error in errors_by_name.items():
        if error:
            names_by_error.setdefault(error.removesuffix("."), []).append(name)
    return [f"Read no prompt for {len(names)}, such as {names[0]}: {error}." for error, names in names_by_error.items()]


def find_image(path: Path, name: str) -> LazyImage | None:
    """Return the image at `path`, which may lead into a zip archive (`faces.zip/001.jpg`), or None if it is absent."""
    if path.is_file():
        return LazyImage.from_file(path, name)
    for archive_path in path.parents:
        if archive_path.suffix.lower() == ".zip" and archive_path.is_file():
            member_name = path.relative_to(archive_path).as_posix()
            try:
                return LazyImage(name, create_zip_reader(archive_path.absolute(), member_name))
            except KeyError:
                return None
            except READ_ERRORS as error:
                raise InputError(f"{archive_path} is not a readable zip archive.") from error
    return None


def load_reference_pixels(image: LazyImage) -> np.ndarray:
    """Return `image.pixels()`, or raise an `InputError` that names the reference image."""
    try:
        return image.pixels()
    except InputError as error:
        raise InputError(f"Reference image {image.name}: {error}.") from error


def load_center_crops(images: Sequence[LazyImage], *, strict: bool = False) -> np.ndarray:
    """Load the central square of each image, as the paper does.

    Parameters
    ----------
    images : non-empty sequence of LazyImage
    strict : bool
        Raise `InputError` for an unreadable image, as a reference requires. Otherwise its crop is white.

    Returns
    -------
    uint8 ndarray of shape (n_images, 128, 128, 3)
    """

    def load_crop(image: LazyImage) -> np.ndarray:
        try:
            return crop_center(load_reference_pixels(image))
        except InputError:
            if strict:
                raise
            return np.full((PAPER_IMAGE_SIZE, PAPER_IMAGE_SIZE, 3), 255, np.uint8)

    return np.concatenate(list(map_batches(lambda batch: list(map(load_crop, batch)), images, BATCH_SIZE)))


def _canonicalize_message(message: str) -> str:
    for phrase, hashed_phrase in HASHED_PHRASES.items():
        message = message.replace(phrase, hashed_phrase)
    return message


def read_file_bytes(path: Path) -> bytes:
    """Read the file `path`. Raise `InputError` if it exceeds `MAX_BYTES_PER_IMAGE`."""
    check_limit(path.stat().st_size, MAX_BYTES_PER_IMAGE, "the file", "bytes")
    return path.read_bytes()


def _raise_input_error(message: str) -> None:
    raise InputError(message)
