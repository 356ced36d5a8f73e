import dataclasses

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from helpers import label, load_samples
from helpers.classifiers import KernelLogisticClassifier, build_resemblance_pipeline, build_training_set, training_set
from helpers.classifiers.kernel import _compute_sample_weights, _RowLabels, fit_temperature
from helpers.config import Options
from helpers.features import build_extractor


@pytest.fixture(scope="module")
def pipeline(small_reference):
    return build_resemblance_pipeline(small_reference, build_extractor(Options(), "tiles"))


@pytest.fixture(scope="module")
def images(face_pixels):
    return load_samples(face_pixels).pictures


def test_labels_match_generated_classes(pipeline, images, face_labels):
    labels = pipeline.predict_labels(images).query("attribute == 'gender'")
    assert (labels["label"] == face_labels["gender"]).mean() > 0.85


def test_contributors_have_predicted_class(pipeline, images):
    reference = pipeline.training_set.reference
    genders = dict(zip(reference.names, reference.labels["gender"], strict=True))
    rows = pipeline.predict_labels(images).query("attribute == 'gender' and label != ''")
    assert len(rows) > 10
    for row in rows.itertuples():
        assert [genders[name] for name in row.resembles] == [row.label] * 3


@settings(max_examples=5)
@given(st.permutations(range(16)), st.integers(1, 16))
def test_predictions_are_independent_of_batch(pipeline, images, order, batch_size):
    expected = pipeline.predict_labels(images).set_index(["sample", "attribute"])
    actual = pipeline.predict_labels([images[index] for index in order[:batch_size]]).set_index(["sample", "attribute"])
    assert actual["probability"].notna().all()
    pd.testing.assert_frame_equal(actual, expected.loc[actual.index])


def test_custom_kernel_bypasses_cached_fit(pipeline, images):
    classifier = KernelLogisticClassifier(lambda distances, bandwidth: np.exp(-4 * distances / bandwidth))
    default_fit = pipeline.fit().classifiers_["gender"].parameters_
    custom_fit = pipeline.replace_classifier("custom", classifier).fit().classifiers_["gender"].parameters_
    assert not np.allclose(custom_fit.dual_coefficients, default_fit.dual_coefficients, rtol=0.1)


@settings(max_examples=3)
@given(st.permutations(["a", "b", "c", "d"]), st.sampled_from([{"method": "paper"}, {"signature": "tiles"}]))
def test_renaming_classes_changes_only_names(small_reference, face_pixels, names, options):
    renaming = dict(zip(["female", "male", "black", "white"], names[::-1], strict=True))
    renamed_reference = dataclasses.replace(small_reference, labels=small_reference.labels.replace(renaming))
    expected = label(small_reference, face_pixels, **options).labels
    actual = label(renamed_reference, face_pixels, **options).labels
    assert (expected["label"] != "").mean() > 0.5
    assert actual["label"].tolist() == expected["label"].replace(renaming).tolist()
    np.testing.assert_allclose(actual["probability"], expected["probability"], atol=0.01)


def test_distribution_shift_suppresses_shares(small_reference, face_pixels):
    tinted = [(pixels * np.array([0.7, 1.0, 0.3])).astype(np.uint8) for pixels in face_pixels]
    shares = label(small_reference, tinted, signature="tiles").shares
    assert shares[["share", "low", "high"]].isna().all(axis=None)
    assert 'signature="deep"' in shares["note"][0]


def test_fit_temperature_recovers_equal_prior_probabilities():
    rng = np.random.default_rng(0)
    y = (rng.random(200_000) < 0.9).astype(int)
    x = rng.normal(2 * y - 1)  # The true log odds at equal priors are 2x.
    inverse_temperature, _ = fit_temperature(np.c_[0 * x, 5 * x], y, 0.5 / np.bincount(y)[y], subject_count=200_000)
    assert inverse_temperature == pytest.approx(0.4, abs=0.02)


def test_sample_weights_balance_strata():
    strata = np.repeat([0, 1, 2, 3], [35, 4, 5, 8])
    weights = _compute_sample_weights(_RowLabels(strata // 2, np.arange(52), strata), np.ones(52, bool))
    np.testing.assert_allclose(np.bincount(strata, weights), 0.25)


def test_large_reference_keeps_one_augmentation(small_reference, monkeypatch):
    monkeypatch.setattr(training_set, "TARGET_ROW_COUNT", 10)
    assert build_training_set(small_reference, build_extractor(Options(), "tiles")).variants_per_image == 2


def test_duplicate_subjects_do_not_make_samples_outliers(small_reference, face_pixels, face_labels, tmp_path):
    rows = []
    for index, (image, gender) in enumerate(
        zip(small_reference.pictures, small_reference.labels["gender"], strict=True)
    ):
        for quality in (90, 95):
            name = f"{index}_{quality}.jpg"
            Image.fromarray(image.pixels()).save(tmp_path / name, quality=quality)
            rows.append({"path": name, "gender": gender})
    pd.DataFrame(rows).to_csv(tmp_path / "twice.csv", index=False)
    shares = label(tmp_path / "twice.csv", face_pixels, signature="tiles").shares.set_index("label")["share"]
    assert shares["male"] == pytest.approx((face_labels["gender"] == "male").mean(), abs=0.15)
