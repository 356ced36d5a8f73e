import dataclasses
import pickle
from unittest import mock

import numpy as np
import pytest
from PIL import Image

from helpers.errors import InputError, SampleStatus
from helpers.io import LazyImage, decode_image, encode_image, tile_images
from helpers.vision import COUNTERFACTUAL_EDITS, RotatedBox, decode_sample, detect_main_face, grids, load_samples


def load_pixels(source, **options):
    return np.stack([image.pixels() for image in load_samples(source, **options).pictures])


def write_grid(path, tiles, column_count):
    path.write_bytes(encode_image(tile_images(np.stack(tiles), column_count)))


@pytest.fixture
def blurred_faces(face_pixels):
    return np.stack([np.asarray(Image.fromarray(face).resize((3, 3)).resize((128, 128))) for face in face_pixels])


@pytest.fixture
def snapshot_path(face_pixels, tmp_path):
    """A training snapshot that divides evenly into tiles of 128 and of 256 pixels."""
    write_grid(tmp_path / "fakes000200.png", face_pixels * 30, 30)
    return tmp_path / "fakes000200.png"


def test_load_samples_drops_blank_tiles_of_torchvision_grid(face_pixels, tmp_path):
    tiles = np.pad(np.stack(face_pixels[:10] + [0 * face_pixels[0]] * 2), ((0, 0), (2, 0), (2, 0), (0, 0)))
    (tmp_path / "000100.png").write_bytes(encode_image(np.pad(tile_images(tiles, 4), ((0, 2), (0, 2), (0, 0)))))
    np.testing.assert_array_equal(load_pixels(tmp_path), face_pixels[:10])


def test_load_samples_keeps_dark_portrait_whole(face_pixels, tmp_path):
    (tmp_path / "dark.png").write_bytes(encode_image(face_pixels[0] // 8))  # 128 px is also seven padded tiles of 16.
    assert load_samples(tmp_path).names == ["dark.png"]


@pytest.mark.parametrize("tile_size", [None, 128])
def test_load_samples_resolves_ambiguous_layout_by_faces(face_pixels, snapshot_path, tile_size):
    samples = load_samples(snapshot_path.parent, tile_size=tile_size)
    assert len(samples) == 480
    assert samples.names[33] == "fakes000200.png#033"
    np.testing.assert_array_equal(samples.pictures[33].pixels(), face_pixels[1])


def test_unpickled_tiles_share_one_decoding_of_current_file(face_pixels, tmp_path, monkeypatch):
    write_grid(tmp_path / "grid.png", face_pixels[:4], 2)
    tiles = [pickle.loads(pickle.dumps(tile)) for tile in load_samples(tmp_path, tile_size=128).pictures]
    write_grid(tmp_path / "grid.png", face_pixels[4:8], 2)
    monkeypatch.setattr("helpers.io.samples.decode_image", decode_spy := mock.Mock(wraps=decode_image))
    np.testing.assert_array_equal([tile.pixels() for tile in tiles], face_pixels[4:8])
    assert decode_spy.call_count == 1


def test_load_samples_caches_layout_by_content(face_pixels, tmp_path, monkeypatch):
    write_grid(tmp_path / "sheet.png", face_pixels[:4], 2)
    load_samples(tmp_path)
    monkeypatch.setattr(grids, "detect_grid", mock.Mock(return_value=None))
    np.testing.assert_array_equal(load_pixels(tmp_path), face_pixels[:4])
    write_grid(tmp_path / "sheet.png", [np.zeros_like(face_pixels[0])] * 4, 2)
    assert load_samples(tmp_path).names == ["sheet.png"]


def test_load_samples_rejects_wrong_tile_size(snapshot_path):
    with pytest.raises(InputError, match="grid of 128x128 tiles, not of size 100"):
        load_samples(snapshot_path.parent, tile_size=100)


@pytest.mark.parametrize(
    ("column_count", "row_count", "padding", "extra_height"),
    [(2, 2, 0, 0), (4, 4, 0, 0), (8, 1, 0, 0), (5, 3, 8, 0), (3, 2, 0, 64), (2, 3, 5, 64)],
)
def test_load_samples_splits_grid_of_any_shape(face_pixels, tmp_path, column_count, row_count, padding, extra_height):
    faces = np.stack(face_pixels[: column_count * row_count])
    tiles = np.pad(faces, ((0, 0), (0, extra_height), (0, 0), (0, 0)), mode="edge")
    grid = tile_images(np.pad(tiles, ((0, 0), (padding, 0), (padding, 0), (0, 0))), column_count)
    (tmp_path / "sheet.png").write_bytes(encode_image(np.pad(grid, ((0, padding), (0, padding), (0, 0)))))
    for tile_size in (None, f"128x{128 + extra_height}"):
        np.testing.assert_array_equal(load_pixels(tmp_path, tile_size=tile_size), tiles)


def test_load_samples_applies_later_layout_to_faceless_snapshot(face_pixels, blurred_faces, tmp_path):
    write_grid(tmp_path / "fakes000001.png", blurred_faces, 4)
    write_grid(tmp_path / "fakes000100.png", face_pixels, 4)
    np.testing.assert_array_equal(load_pixels(tmp_path)[:16], blurred_faces)


def test_load_samples_trusts_tile_size_without_faces(blurred_faces, tmp_path):
    write_grid(tmp_path / "small.png", blurred_faces[:, ::8, ::8], 4)
    assert len(load_samples(tmp_path / "small.png", tile_size=16)) == 16


def test_load_samples_splits_grid_of_small_tiles(face_pixels, tmp_path):
    tiles = np.stack(face_pixels * 4)[:, ::2, ::2]
    write_grid(tmp_path / "fakes000100.png", tiles, 8)
    np.testing.assert_array_equal(load_pixels(tmp_path), tiles)


def test_load_samples_drops_blank_tile_of_2x2_grid(face_pixels, tmp_path):
    write_grid(tmp_path / "sheet.png", face_pixels[:3], 2)
    np.testing.assert_array_equal(load_pixels(tmp_path), face_pixels[:3])


@pytest.mark.parametrize(
    ("filename", "tile_size", "expected_count"), [("pair.png", None, 1), ("pair.png", 128, 2), ("grid-1.png", None, 2)]
)
def test_load_samples_splits_two_faces_only_by_name_or_tile_size(
    face_pixels, tmp_path, filename, tile_size, expected_count
):
    write_grid(tmp_path / filename, face_pixels[:2], 2)
    assert len(load_samples(tmp_path, tile_size=tile_size)) == expected_count


def test_load_samples_keeps_couples_whole(data_directory):
    samples = load_samples(data_directory / "failing_inputs" / "couples")
    assert [decode_sample(image).status for image in samples.pictures] == [SampleStatus.OK] * 6


@pytest.mark.parametrize(
    "boxes",
    [[], [(128, 110, 120)], [(64, 120, 70), (192, 120, 70)], [(40, 90, 30), (100, 130, 35), (140, 95, 30)]],
    ids=["faceless", "portrait", "couple", "group"],
)
def test_find_uncut_grid_does_not_decode_without_lattice(boxes):
    image = LazyImage.from_error("scene.png", "The image must not be decoded.")
    assert not grids.find_uncut_grid(image, np.zeros((256, 256, 3), np.uint8), [RotatedBox(*box) for box in boxes])


def test_decode_sample_reports_in_memory_grid(face_pixels):
    (image,) = load_samples([tile_images(np.stack(face_pixels[:4]), 2)]).pictures
    sample = decode_sample(image)
    assert (sample.status, sample.detail) == (SampleStatus.UNCUT_GRID, "128x128")


@pytest.mark.parametrize("tile_size", [256, 512])
def test_decode_sample_reports_grid_left_by_oversized_tiles(face_pixels, tmp_path, tile_size):
    write_grid(tmp_path / "grid.png", face_pixels, 4)
    sample = decode_sample(load_samples(tmp_path, tile_size=tile_size).pictures[0])
    assert (sample.status, sample.detail) == (SampleStatus.UNCUT_GRID, "128x128")


def test_find_uncut_grid_skips_checked_image(face_pixels):
    image = LazyImage.from_pixels(tile_images(np.stack(face_pixels[:4]), 2), "sheet")
    boxes = [RotatedBox(x, y, 76) for x in (64, 192) for y in (70, 198)]
    assert grids.find_uncut_grid(image, image.pixels(), boxes) == "128x128"
    assert not grids.find_uncut_grid(dataclasses.replace(image, is_grid_checked=True), image.pixels(), boxes)


def test_decode_sample_accepts_single_faces(demo_reference):
    assert all(decode_sample(image).status == SampleStatus.OK for image in demo_reference.pictures[::4])


def test_detect_grid_rejects_portrait_with_dimensions_of_grid(face_pixels, tmp_path):
    wide_portrait = np.pad(face_pixels[0], ((0, 0), (48, 48), (0, 0)), mode="edge")
    Image.fromarray(wide_portrait).resize((3584, 2048)).save(tmp_path / "wide.jpg")
    (image,) = load_samples(tmp_path).pictures
    assert len(decode_sample(image).boxes) == 1


@pytest.mark.parametrize("tile_size", [None, 1024])
def test_detect_grid_rejects_portrait_with_textured_background(data_directory, tile_size):
    (image,) = load_samples(data_directory / "full-size" / "sd3" / "26.jpg", tile_size=tile_size).pictures
    assert len(decode_sample(image).boxes) == 1


def test_detect_grid_rejects_counterfactual_edits(face_pixels):
    for pixels in face_pixels[:4]:
        box = detect_main_face(pixels)
        assert not any(grids.detect_grid(edit.apply_edit(pixels, box)) for edit in COUNTERFACTUAL_EDITS)
