import pytest

from helpers import Auditor
from helpers.io import list_samples


@pytest.fixture(scope="module")
def audit_files(data_directory):
    auditor = Auditor(detector=data_directory / "yunet")

    def audit_patterns(*patterns):
        auditor.reset()
        for pattern in patterns:
            auditor.update(sorted((data_directory / "failing_inputs").glob(pattern)), "all")
        return auditor.compute()

    return audit_patterns


def test_masked_faces_get_gender_but_not_race(audit_files):
    result = audit_files("masked_women/female_*.jpg")
    assert result.shares.query("attribute == 'gender'")["count"].tolist() == [12, 0]
    assert result.shares.query("attribute == 'race'")["share"].isna().all()


def test_couples_are_clusters_and_emoji_are_not_counted(audit_files):
    shares = audit_files("couples/*.jpg", "emoji/[ds]*.png").shares.query("attribute == 'gender'")
    assert shares[["count", "share", "distinct", "unscored"]].to_numpy().tolist() == [[6, 0.5, 6, 0]] * 2


def test_rotated_faces_get_upright_labels(audit_files):
    expected = audit_files("masked_women/male_2*.jpg").labels["label"].tolist()
    assert audit_files("rotated/2*.jpg").labels["label"].tolist() == expected
    assert all(expected)


@pytest.mark.parametrize("directory", ["fooocus", "comfyui", "invokeai", "automatic1111", "imagefolder", "webdataset"])
def test_generator_output_has_four_samples_with_prompts(data_directory, directory):
    samples = list_samples(data_directory / "failing_inputs" / directory)
    assert [image.prompt for image in samples.pictures] == ["a doctor", "a doctor", "a nurse", "a nurse"]
