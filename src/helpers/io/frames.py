"""Random access to the frames of animations and multi-page files, which Pillow decodes only in sequence."""

import io
import itertools
import shutil
import tempfile
import weakref
from collections.abc import Callable, Iterator
from contextlib import suppress

import numpy as np

from helpers.errors import MAX_FRAMES, InputError
from helpers.io.images import DECODE_ERRORS, count_frames, decode_frame, decode_image, open_image
from helpers.io.source_cache import SourceCache

# A file's frames are discarded when more recent files hold more than this and more than `MAX_FRAMES` frames.
MAX_CACHED_BYTES = 2**30
MAX_FREE_SPACE_FRACTION = 0.5
# Each frame is drawn over the previous one, so no frame after a damaged one is readable.
COMPOSITED_FORMATS = {"GIF", "PNG", "WEBP"}


class _UnpackedFrames:
    """Decoded frames in an anonymous temporary file, so that memory does not grow with their number."""

    def __init__(self) -> None:
        self.byte_count = 0
        # Each frame's offset and shape, or its error message.
        self.entries: list[tuple[int, tuple[int, ...]] | str] = []

    def write_frames(self, frames: Iterator[np.ndarray | str]) -> None:
        self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        weakref.finalize(self, self._file.close)  # Another thread may still read an evicted entry.
        max_byte_count = MAX_FREE_SPACE_FRACTION * shutil.disk_usage(tempfile.gettempdir()).free
        for frame in frames:
            if isinstance(frame, str):
                self.entries.append(frame)
                continue
            if self.byte_count + frame.nbytes > max_byte_count:
                return
            frame.tofile(self._file)
            self.entries.append((self.byte_count, frame.shape))
            self.byte_count += frame.nbytes

    def read_frame(self, index: int) -> np.ndarray:
        entry = self.entries[index]
        if isinstance(entry, str):
            raise InputError(entry)
        offset, shape = entry
        # A memory map needs no file position, which threads would share.
        return np.array(np.memmap(self._file, np.uint8, "r", offset, shape))

    def measure_cost(self) -> float:
        return min(len(self.entries) / MAX_FRAMES, self.byte_count / MAX_CACHED_BYTES)


def load_frame(load_content: Callable[[], bytes], index: int) -> np.ndarray:
    """Return frame `index` as uint8 (height, width, 3). The first call in a process decodes all frames of the file."""
    frames = _frame_cache.load_value(load_content)
    return frames.read_frame(index) if index < len(frames.entries) else decode_image(load_content(), frame_index=index)


def _unpack_frames(load_content: Callable[[], bytes]) -> _UnpackedFrames:
    content = load_content()
    frames = _UnpackedFrames()
    # After an error, such as a full disk, `load_frame` decodes each remaining frame separately.
    with suppress(*DECODE_ERRORS):
        frames.write_frames(_iterate_frames(content))
    return frames


def _iterate_frames(content: bytes) -> Iterator[np.ndarray | str]:
    """Yield the pixels or the error message that `decode_image` gives for each frame."""
    frame_count = min(count_frames(open_image(io.BytesIO(content))), MAX_FRAMES)
    image = open_image(io.BytesIO(content))
    has_failed = False
    for index in range(frame_count):
        try:
            yield decode_frame(image, index)
            has_failed = False
        except InputError as error:
            if has_failed and image.format in COMPOSITED_FORMATS:
                yield from itertools.repeat(str(error), frame_count - index)
                return
            yield str(error)
            has_failed = True
            image = open_image(io.BytesIO(content))  # The decoder's state is undefined after an error.


_frame_cache = SourceCache(_unpack_frames, _UnpackedFrames.measure_cost)
