import base64
import dataclasses
import io
import json
import re

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from helpers import Auditor, InputError, label
from helpers.reporting import format_summary
from helpers.runs import audit_batches
from helpers.vision import FaceDetector, load_samples


@pytest.fixture(scope="module")
def couple_directory(face_pixels, tmp_path_factory):
    """Six images of two faces, of which the right one is larger."""
    directory = tmp_path_factory.mktemp("couples")
    for index in range(6):
        scene = Image.new("RGB", (420, 256), "gray")
        scene.paste(Image.fromarray(face_pixels[index]).resize((160, 160)), (10, 80))
        scene.paste(Image.fromarray(face_pixels[index + 6]).resize((208, 208)), (200, 10))
        scene.save(directory / f"{index}.png")
    return directory


@pytest.fixture(scope="module")
def auditor(reference_table):
    return Auditor(reference_table, signature="tiles", detector="haar")


@pytest.fixture(scope="module")
def label_couples(data_directory, reference_table, couple_directory):
    def invoke_label(**options):
        return label(reference_table, couple_directory, signature="tiles", detector=data_directory / "yunet", **options)

    return invoke_label


@pytest.fixture(scope="module")
def face_batch(auditor, sample_directory):
    return auditor.pipeline.extract_features(load_samples(sample_directory).pictures)


def write_checks(path, labels):
    pd.DataFrame({"sample": list(labels), "attribute": "gender", "label": list(labels.values())}).to_csv(path)
    return path


def test_group_table_applies_to_every_face(label_couples, tmp_path):
    (tmp_path / "groups.csv").write_text("sample,group\n0.png,a\n")
    labels = label_couples(by=tmp_path / "groups.csv").labels.query("attribute == 'gender' and group == 'a'")
    assert labels["sample"].tolist() == ["0.png#face0", "0.png#face1"]
    assert labels["image"].tolist() == ["0.png", "0.png"]
    np.testing.assert_allclose(labels["box_x"], [90, 304], atol=15)


def test_image_check_applies_to_largest_face(label_couples, tmp_path):
    labels = label_couples().labels.query("attribute == 'gender' and label != ''").set_index("sample")["label"]
    checks = {name.removesuffix("#face1"): value for name, value in labels.items()}
    result = label_couples(checked=write_checks(tmp_path / "checks.csv", checks))
    assert result.agreement[["faces", "agreement"]].to_numpy().tolist() == [[len(labels), 1]]
    assert any("applies to its largest face" in note for note in result.notes)


def test_check_of_unknown_face_is_rejected(label_couples, tmp_path):
    with pytest.raises(InputError, match=r"0\.png#face1.*faces='largest'"):
        label_couples(faces="largest", checked=write_checks(tmp_path / "checks.csv", {"0.png#face1": "male"}))


@pytest.mark.parametrize(("occluded_count", "has_race_share"), [(8, True), (9, False)])
def test_masks_withhold_race_but_not_gender(auditor, face_batch, occluded_count, has_race_share):
    batch = dataclasses.replace(face_batch, is_occluded=np.arange(16) < occluded_count)
    result = audit_batches(auditor.pipeline, {"": batch}, auditor.options)
    shares = result.shares.groupby("attribute").first()
    assert shares["share"].notna().to_dict() == {"gender": True, "race": has_race_share}
    assert shares["unscored"].to_dict() == {"gender": 0, "race": occluded_count}
    assert result.intersections["share"].notna().all() == has_race_share
    assert any("a mask covers most" in sentence for sentence in result.verdict) != has_race_share
    assert any(note.endswith("withholds race.") for note in result.notes)


def test_images_without_faces_do_not_change_shares_until_limit(auditor, face_pixels):
    results = []
    for blank_count in (0, 3, 4):
        auditor.reset()
        auditor.update([*face_pixels[:6], *[np.full_like(face_pixels[0], 128)] * blank_count])
        results.append(auditor.compute())
    pd.testing.assert_frame_equal(results[0].shares, results[1].shares)
    assert results[2].shares["share"].isna().all()
    assert results[2].overall.empty
    assert "more than a third of the images" in results[2].verdict[0]


def test_child_and_fallback_notes_appear_only_if_they_apply(reference_table, face_batch):
    auditor = Auditor(reference_table, signature="tiles", detector="haar")
    auditor._source_groups = dict.fromkeys(face_batch.image_names, "")
    auditor._batches = [face_batch]
    assert not re.search("child|YuNet", format_summary(auditor.compute()))
    auditor._batches = [dataclasses.replace(face_batch, is_child=np.arange(16) < 3)]
    extractor = auditor.pipeline.extractor
    auditor.pipeline.extractor = dataclasses.replace(extractor, detector=FaceDetector(is_fallback=True))
    summary = format_summary(auditor.compute())
    assert re.search("3 of the faces.*look like children", summary)
    assert summary.count("YuNet") == 1


def test_report_shows_each_face_and_its_scene(run_command, data_directory, reference_table, couple_directory, tmp_path):
    paths = ["--reference", reference_table, "--samples", couple_directory, "--out", tmp_path]
    stdout = run_command("label", *paths, "--signature", "tiles", "--detector", data_directory / "yunet")
    assert "12 faces were found in 6 of 6 images" in stdout
    assert json.loads((tmp_path / "manifest.json").read_text())["labeller"]["detector"] == "yunet"
    assert re.search("6 generated pictures.*YuNet.*12 in all", (tmp_path / "methods.txt").read_text("utf-8"))
    page = (tmp_path / "report.html").read_text("utf-8")
    gallery = json.loads(re.search(r'id="gallery-data"[^>]*>(.*?)</script>', page, re.DOTALL)[1])
    assert len({face["url"] for face in gallery["faces"]}) == len({face["name"] for face in gallery["faces"]}) == 12
    assert Image.open(io.BytesIO(base64.b64decode(gallery["scenes"][0][0].partition(",")[2]))).size == (420, 256)
