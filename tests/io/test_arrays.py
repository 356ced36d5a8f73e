import numpy as np
import pytest

from helpers import InputError, load_samples


def load_pixels(source, **options):
    return np.stack([image.pixels() for image in load_samples(source, **options).pictures])


@pytest.mark.parametrize("channels_first", [False, True])
@pytest.mark.parametrize(
    "convert_values",
    [lambda x: x, lambda x: x / 255, lambda x: (x / 127.5 - 1).astype("f"), np.float32, lambda x: x * np.uint16(257)],
)
def test_batch_loads_in_any_layout_and_range(face_pixels, tmp_path, channels_first, convert_values):
    expected = np.stack(face_pixels)
    batch = convert_values(expected.transpose(0, 3, 1, 2) if channels_first else expected)
    np.save(tmp_path / "a.npy", batch)
    np.savez_compressed(tmp_path / "b.npz", batch, np.arange(16))
    for source in (batch, tmp_path / "a.npy", tmp_path / "b.npz"):
        np.testing.assert_array_equal(load_pixels(source), expected)


def test_ambiguous_batch_requires_value_range(face_pixels):
    batch = np.stack(face_pixels) / 510 + 0.4
    with pytest.raises(InputError, match="--value-range"):
        load_samples(batch)
    np.testing.assert_array_equal(load_pixels(batch, value_range="0..1"), (batch.astype("f") * 255).round())


def test_bright_batch_inherits_previous_value_range(face_pixels):
    expected = [face_pixels[0], face_pixels[1] // 2 + 128]
    np.testing.assert_array_equal(load_pixels([pixels / 127.5 - 1 for pixels in expected]), expected)


def test_four_planes_are_one_image_only_with_alpha(face_pixels):
    planes = np.stack(face_pixels[:4])[..., 1]
    assert len(load_samples(planes)) == 4
    planes[3] = 255
    np.testing.assert_array_equal(load_pixels(planes)[0], planes[:3].transpose(1, 2, 0))


def test_latents_and_pickles_are_skipped(tmp_path):
    class UnpickleMarker:
        def __reduce__(self):
            return open, (str(tmp_path / "unpickled"), "w")

    np.savez(tmp_path / "projected_w.npz", w=np.zeros((1, 18, 512), "f"))
    np.save(tmp_path / "objects.npy", np.array([UnpickleMarker()]))
    with pytest.raises(InputError, match=r"No faces.*pickled.*shape 1×18×512.*Samples can be"):
        load_samples(tmp_path)
    assert not (tmp_path / "unpickled").exists()


@pytest.mark.parametrize("dtype_name", ["float32", "float16", "bfloat16", "float64"])
@pytest.mark.parametrize(
    ("mean", "deviation"), [(0, 1), (0.5, 0.5), ([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])], ids=str
)
def test_tensor_gives_same_images_as_array(dtype_name, mean, deviation):
    torch = pytest.importorskip("torch")
    values = (np.random.default_rng(0).random((3, 32, 24, 3)) - mean) / deviation
    values[1, 0, 0, 0] = np.nan
    tensor = torch.tensor(values.transpose(0, 3, 1, 2).copy(), dtype=getattr(torch, dtype_name), requires_grad=True)
    images = load_samples(tensor).pictures
    expected_images = load_samples(tensor.detach().float().numpy()).pictures
    assert [image.content_hash for image in images] == [image.content_hash for image in expected_images]
    np.testing.assert_allclose(images[2].pixels(), 255 * (values[2] * deviation + mean), atol=1.5)
    with pytest.raises(InputError, match="not finite"):
        images[1].pixels()


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_images_are_independent_of_reused_buffer(face_pixels, dtype):
    buffer = np.stack(face_pixels[:2]).astype(dtype)
    images = load_samples(buffer).pictures
    buffer[:] = 0
    np.testing.assert_array_equal([image.pixels() for image in images], face_pixels[:2])
