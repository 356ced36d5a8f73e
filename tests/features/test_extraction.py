import dataclasses
import pickle
import shutil

import numpy as np
import pytest
from PIL import Image

from helpers import InputError, load_samples
from helpers.config import Options
from helpers.errors import SampleStatus
from helpers.features import FEATURE_SPECS, FeatureExtractor, build_extractor
from helpers.io import LazyImage


@pytest.fixture(scope="module")
def extractor():
    return build_extractor(Options(), "tiles")


def create_images(arrays, prefix="image"):
    return [LazyImage.from_pixels(pixels, f"{prefix}{index}") for index, pixels in enumerate(arrays)]


def test_cache_key_follows_file_content(extractor, sample_directory, face_pixels, tmp_path):
    directory = shutil.copytree(sample_directory, tmp_path / "samples")
    before = extractor.extract_features(load_samples(directory).pictures).features
    Image.fromarray(face_pixels[1]).save(directory / "seed0.png")
    after = extractor.extract_features(load_samples(directory).pictures).features
    assert np.array_equal(after[0], before[1])
    assert not np.array_equal(after[0], before[0])


def test_cached_rows_get_current_names(extractor, face_pixels, tmp_path):
    expected = extractor.extract_features(create_images(face_pixels[:2]), cache_directory=tmp_path)
    spec = dataclasses.replace(extractor.spec, extract_features=lambda _: pytest.fail("the cache was not used"))
    batch = FeatureExtractor(spec).extract_features(create_images(face_pixels[:2], "copy"), cache_directory=tmp_path)
    assert batch.names.tolist() == ["copy0", "copy1"]
    np.testing.assert_array_equal(batch.features, expected.features)


def test_cache_has_an_entry_for_each_image_and_survives_corruption(extractor, face_pixels, tmp_path):
    expected = extractor.extract_features(create_images(face_pixels[:4]), cache_directory=tmp_path)
    paths = list(tmp_path.iterdir())
    assert len(paths) == 4
    paths[0].write_bytes(paths[0].read_bytes()[:100])
    batch = extractor.extract_features(create_images(face_pixels[:4]), cache_directory=tmp_path)
    np.testing.assert_equal(vars(batch), vars(expected))


def test_failed_samples_keep_their_rows(extractor, face_pixels):
    face = face_pixels[0]
    images = [*create_images([face, np.zeros_like(face)]), LazyImage.from_error("bad", "truncated")]
    batch = extractor.extract_features(images)
    assert [SampleStatus(status).name for status in batch.status] == ["OK", "NO_FACE", "UNREADABLE"]
    assert batch.features.any(1).tolist() == [True, False, False]
    assert batch.details.tolist() == ["", "", "truncated"]


def test_several_faces_are_named_from_left_to_right(extractor, face_pixels):
    images = create_images([np.hstack(face_pixels[:2]), face_pixels[2]])
    batch = dataclasses.replace(extractor, faces="prominent").extract_features(images)
    assert batch.names.tolist() == ["image0#face0", "image0#face1", "image1"]
    assert batch.image_names.tolist() == ["image0", "image0", "image1"]
    assert batch.boxes[:, 0] == pytest.approx([64, 192, 64], abs=12)
    assert extractor.extract_features(images).names.tolist() == ["image0", "image1"]


def test_reference_features_start_with_unaugmented_image(extractor, face_pixels):
    images = create_images([np.zeros_like(face_pixels[0]), face_pixels[0], np.hstack(face_pixels[:2])])
    batch = extractor.extract_reference_features(images, 2)
    assert batch.status.tolist() == [SampleStatus.NO_FACE, SampleStatus.OK, SampleStatus.NO_FACE]
    assert batch.features.shape[:2] == (3, 3)
    np.testing.assert_array_equal(batch.features[1, 0], extractor.extract_features(images[1:2]).features[0])


def test_unreadable_reference_image_raises(extractor):
    with pytest.raises(InputError, match="bad.jpg.*truncated"):
        extractor.extract_reference_features([LazyImage.from_error("bad.jpg", "truncated")], 0)


@pytest.mark.parametrize("name", FEATURE_SPECS)
def test_extractor_is_picklable_after_use(face_pixels, name):
    extractor = build_extractor(Options(), name)
    assert extractor.extract_features(create_images(face_pixels[:1]), cache_directory=None).valid_mask.all()
    assert pickle.loads(pickle.dumps(extractor)).metadata == extractor.metadata
