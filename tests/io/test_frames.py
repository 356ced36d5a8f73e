import pickle
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest
from PIL import ExifTags, Image

from helpers import InputError
from helpers.io import decode_image, frames, list_samples

FRAME_COUNT = 12
SUFFIXES = ["gif", "webp", "png", "avif", "tiff"]


def write_animation(path, seed=0):
    """Frames that differ in one row each, with transparency and an EXIF orientation."""
    rng = np.random.default_rng(seed)
    pixels = np.zeros((32, 48, 4), np.uint8)
    images = []
    for index in range(FRAME_COUNT):
        pixels[2 * index] = rng.integers(128, 256, (48, 4))
        images.append(Image.fromarray(pixels.copy()))
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    images[0].save(path, save_all=True, append_images=images[1:], exif=exif, speed=10)
    return path


def read_outcome(load_pixels, *arguments):
    try:
        return load_pixels(*arguments).tolist()
    except InputError as error:
        return str(error)


def decode_separately(path):
    return [read_outcome(decode_image, path.read_bytes(), None, index) for index in range(FRAME_COUNT)]


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_frames_are_decoded_once_in_any_order_from_any_thread(tmp_path, monkeypatch, suffix):
    path = write_animation(tmp_path / f"a.{suffix}")
    monkeypatch.setattr(frames, "decode_frame", decode_frame := mock.Mock(wraps=frames.decode_frame))
    monkeypatch.setattr(frames, "decode_image", None)
    images = [pickle.loads(pickle.dumps(image)) for image in list_samples(path).pictures]
    with ThreadPoolExecutor(4) as executor:
        outcomes = list(executor.map(read_outcome, [image.pixels for image in reversed(images)]))
    assert outcomes[::-1] == decode_separately(path)
    assert decode_frame.call_count == FRAME_COUNT


def test_truncated_animation_keeps_frames_before_damage(tmp_path):
    path = write_animation(tmp_path / "a.png")
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    outcomes = [read_outcome(image.pixels) for image in list_samples(path).pictures]
    assert outcomes == decode_separately(path)
    assert (type(outcomes[0]), type(outcomes[-1])) == (list, str)


def test_frames_follow_replaced_file(tmp_path):
    path = write_animation(tmp_path / "a.gif")
    image = list_samples(path).pictures[3]
    old_pixels = image.pixels().tolist()
    write_animation(tmp_path / "b.gif", seed=1).replace(path)
    assert image.pixels().tolist() == decode_separately(path)[3] != old_pixels


def test_frames_load_without_free_disk_space(tmp_path, monkeypatch):
    monkeypatch.setattr(frames, "MAX_FREE_SPACE_FRACTION", 0)
    path = write_animation(tmp_path / "a.gif")
    assert [image.pixels().tolist() for image in list_samples(path).pictures] == decode_separately(path)
