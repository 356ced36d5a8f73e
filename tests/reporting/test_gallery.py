"""The faces behind a report's numbers: their selection, their encoding, and the page in a browser."""

import base64
import dataclasses
import io
import re

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import helpers
from helpers.errors import SampleStatus
from helpers.io import LazyImage
from helpers.reporting import build_audit_files, build_comparison_display
from helpers.reporting.gallery import build_gallery
from helpers.reporting.thumbnails import FaceView, create_views, encode_thumbnails
from helpers.vision import RotatedBox

GROUPS = [f"</script> a close-up portrait of a {job}, highly detailed, 8k, sharp focus" for job in ("nurse", "pilot")]
MANIFEST = {
    "parameters": {"method": "resemblance", "seed": 0},
    "labeller": {"signature": "tiles"},
    "reference": {},
    "package_versions": {"fictitious-faces": "0"},
}


@pytest.fixture(scope="module")
def images(sample_directory):
    return helpers.load_samples(sample_directory).pictures


@pytest.fixture(scope="module")
def result(small_reference, sample_directory, images, tmp_path_factory):
    """Two groups of eight checked faces. Only seed0.png is a close call, for gender."""
    directory = tmp_path_factory.mktemp("tables")
    table = pd.DataFrame({"sample": [image.name for image in images]})
    table.assign(group=GROUPS * 8).to_csv(directory / "groups.csv", index=False)
    table.assign(attribute="gender", label=["female", "male"] * 8).to_csv(directory / "checks.csv", index=False)
    options = {"signature": "tiles", "by": directory / "groups.csv", "checked": directory / "checks.csv"}
    result = helpers.label(small_reference, sample_directory, **options)
    labels = result.label_table
    is_close = (labels["sample"] == "seed0.png") & (labels["attribute"] == "gender")
    status = np.where(is_close, SampleStatus.LOW_MARGIN, SampleStatus.OK)
    return dataclasses.replace(
        result, label_table=labels.assign(status=status, label=labels["label"].mask(is_close, ""))
    )


@pytest.fixture(scope="module")
def likeliest_classes(result):
    probabilities = result.probabilities
    rows = probabilities.loc[probabilities.groupby(["sample", "attribute"])["probability"].idxmax()]
    return rows.pivot(index=["sample", "group"], columns="attribute", values="label").reset_index("group")


@pytest.fixture(scope="module")
def report_files(result, images):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("helpers.reporting.html.MAX_TABLE_ROWS", 5)
        return build_audit_files(result, images, MANIFEST)


@pytest.fixture
def page(report_files, mobile_context, tmp_path):
    (tmp_path / "report.html").write_bytes(report_files["report.html"])
    page = mobile_context.new_page()
    page.set_viewport_size({"width": 320, "height": 500})
    page.goto((tmp_path / "report.html").as_uri())
    return page


def list_gallery_names(page):
    sections = page.locator("#gallery section").all()
    return [set(section.locator(".face span").all_inner_texts()) for section in sections]


def test_shares_open_their_faces(page, result, likeliest_classes):
    share_table = result.share_table
    tables = {
        "with a test against": share_table[~share_table["is_checked"]],
        "who checked perceive": share_table[share_table["is_checked"]],
        "each combination": result.intersections,
    }
    for caption, shares in tables.items():
        figure = page.locator(".table", has_text=caption)
        if len(shares) > 5:
            figure.locator(".more-rows").tap()
        for index in (0, len(shares) - 1):
            group, attribute, label = shares[["group", "attribute", "label"]].iloc[index]
            rows = likeliest_classes[likeliest_classes["group"] == group]
            expected = set(rows.index[rows[attribute.split(" × ")].agg(" × ".join, axis=1) == label])
            figure.locator(".face-link").nth(index).press("Enter")
            assert list_gallery_names(page) == [expected]
            assert page.inner_text("#gallery .full-name") == f"Full name: {group}"
            page.keyboard.press("Escape")


def test_difference_opens_both_groups(page, result, likeliest_classes):
    row = build_comparison_display(result.comparisons).iloc[0]
    page.locator(".table", has_text="Differences in").locator(".face-link").first.tap()
    rows = likeliest_classes[likeliest_classes[row["attribute"]] == row["class"]]
    assert list_gallery_names(page) == [
        set(rows.index[rows["group"] == row[name]]) for name in ("higher in", "than in")
    ]


def test_filtered_row_opens_marked_close_call_and_enlarges_it(page, likeliest_classes):
    figure = page.locator(".table", has_text="with a test against")
    figure.locator(".row-filter").fill(f"nurse {likeliest_classes['gender']['seed0.png']}")
    figure.locator("tbody tr").tap()
    assert page.locator("#gallery .close-call span").all_inner_texts() == ["seed0.png"]
    page.tap("#gallery .close-call")
    assert page.inner_text("#viewer-name") == "seed0.png"
    assert page.locator("#viewer-face").bounding_box()["width"] > 250
    page.tap("#viewer .bar button")
    assert page.is_hidden("#viewer")
    assert page.is_visible("#gallery")


def test_enlarged_figure_has_cue_and_close_control(page):
    assert "Enlarge" in page.inner_text(".zoom")
    page.tap(".zoom")
    assert page.inner_text("#figure-hint") == "Scroll to see the rest"
    page.tap("#close-figure")
    assert page.locator(".zoom.large").count() == 0


def test_tables_start_with_short_group_label_and_have_key(report_files):
    key = pd.read_csv(io.BytesIO(report_files["tables/group_key.csv"]))
    assert key.to_numpy().tolist() == [["nurse", GROUPS[0]], ["pilot", GROUPS[1]]]
    for name in ("agreement", "confusion"):
        assert re.search(r"(?m)^nurse & gender & .*\d\\%", report_files[f"tables/{name}.tex"].decode())


def test_each_thumbnail_is_embedded_once(report_files, images):
    assert report_files["report.html"].count(b"data:image/webp") == len(images)


def test_large_audit_keeps_close_call_and_a_face_of_each_cell(result, images, monkeypatch):
    monkeypatch.setattr("helpers.reporting.gallery.MAX_COMPLETE_FACES", 0)
    monkeypatch.setattr("helpers.reporting.gallery.MAX_EMBEDDED_FACES", 14)
    data = build_gallery(result, create_views(result.label_table, images), [], []).data
    assert len(data["faces"]) <= 14
    assert "seed0.png" in [face["name"] for face in data["faces"]]
    for group, classes, face_count, _ in data["cells"]:
        faces = [face for face in data["faces"] if face["group"] == group and face["classes"].keys() >= set(classes)]
        assert bool(faces) == bool(face_count)


def test_scene_is_decoded_once_and_fits_byte_budget():
    pixels = np.random.default_rng(0).integers(0, 256, (400, 800, 3), np.uint8)
    loads = []
    image = LazyImage("a.png", lambda: loads.append(1) or pixels, (800, 400))
    views = [FaceView(f"a.png#face{index}", image, RotatedBox(x, 200, 200, 0)) for index, x in enumerate((200, 600))]
    first, second = encode_thumbnails(views, 6000, set()).values()
    assert len(loads) == 1
    assert first.scene is second.scene
    assert len(first.url) + len(second.url) + len(first.scene.url) <= 6000
    assert np.mean(second.outline[::2]) / second.scene.width == pytest.approx(0.75, abs=0.01)
    scene = Image.open(io.BytesIO(base64.b64decode(first.scene.url.split(",")[1])))
    assert scene.width / scene.height == pytest.approx(2, abs=0.1)
