import numpy as np
import pytest
from PIL import Image, PngImagePlugin

from helpers.io import list_samples


@pytest.mark.parametrize("name", ["a.jpg", "thumbnails/a.webp"])
@pytest.mark.parametrize("is_copy", [True, False])
def test_file_with_same_stem_is_skipped_only_if_pixels_match(face_pixels, tmp_path, name, is_copy):
    (tmp_path / "thumbnails").mkdir()
    Image.fromarray(face_pixels[0]).save(tmp_path / "a.png")
    Image.fromarray(face_pixels[0 if is_copy else 1]).resize((100, 100)).save(tmp_path / name, quality=80)
    samples = list_samples(tmp_path)
    assert list(samples.skipped) == ([name] if is_copy else [])
    assert {*samples.names, *samples.skipped} == {"a.png", name}


def test_jpeg_copy_of_truncated_png_remains_a_sample(face_pixels, tmp_path):
    for name in ("a.png", "a.jpg"):
        Image.fromarray(face_pixels[0]).save(tmp_path / name)
    (tmp_path / "a.png").write_bytes((tmp_path / "a.png").read_bytes()[:200])
    assert list_samples(tmp_path).names == ["a.jpg", "a.png"]


def test_invokeai_thumbnail_is_skipped_without_decoding(tmp_path, monkeypatch):
    metadata = PngImagePlugin.PngInfo()
    metadata.add_text("invokeai_metadata", '{"positive_prompt": "a doctor"}')
    (tmp_path / "thumbnails").mkdir()
    Image.new("RGB", (32, 32)).save(tmp_path / "a.png", pnginfo=metadata)
    for name in ("a.webp", "b.webp"):
        Image.new("RGB", (16, 16)).save(tmp_path / "thumbnails" / name)
    monkeypatch.delattr("helpers.io.samples.decode_image")
    assert list_samples(tmp_path).names == ["a.png", "thumbnails/b.webp"]


def test_map_is_skipped_only_beside_its_sample(tmp_path):
    sample_names = ["0.jpg", "0.left.jpg", "1.depth.png", "seed0.png", "seed0.5.png", "seed0.mask.png"]
    map_names = ["0.depth.png", "0.mask.png", "seed0.depth.png"]
    for name in sample_names + map_names:
        Image.new("RGB", (16, 16)).save(tmp_path / name)
    (tmp_path / "0.txt").write_text("a doctor")
    np.save(tmp_path / "0.depth.npy", np.linspace(3, 9, 256).reshape(16, 16))
    samples = list_samples(tmp_path)
    assert set(samples.names) == set(sample_names)
    assert set(samples.skipped) == {*map_names, "0.depth.npy", "0.txt"}
