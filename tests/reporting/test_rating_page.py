"""The rating page, in a browser with a mobile viewport."""

import json
import re
import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from helpers import InputError, label, load_samples
from helpers.datasets import load_human_annotations, read_ratings
from helpers.evaluation import build_table_one
from helpers.runs import load_study, load_study_reference, load_study_samples


class RatingTab:
    """One browser tab, whose clock moves only through `advance_clock`."""

    def __init__(self, page, export_directory):
        self.page = page
        self.export_directory = export_directory

    def submit_name(self, name):
        self.page.fill("#rater", name)
        self.page.keyboard.press("Enter")

    def advance_clock(self):
        self.page.evaluate("window.now += 1000")

    def press_keys(self, *keys):
        for key in keys:
            self.advance_clock()
            self.page.keyboard.press(key)

    def export_ratings(self, filename="export.csv"):
        with self.page.expect_download() as download:
            self.page.tap("#export")
        download.value.save_as(self.export_directory / filename)
        return pd.read_csv(self.export_directory / filename)

    @property
    def question(self):
        return self.page.inner_text("#question")


@pytest.fixture
def open_tab(run_command, reference_table, sample_directory, mobile_context, tmp_path):
    page_path = tmp_path / "rate.html"
    run_command("rate", "--reference", reference_table, "--samples", sample_directory, "--count", 6, "--out", page_path)

    def open_rating_tab(rater_name):
        tab = RatingTab(mobile_context.new_page(), tmp_path / "ratings")
        tab.page.add_init_script("window.now = 0; performance.now = () => window.now")
        tab.page.goto(page_path.as_uri())
        tab.submit_name(rater_name)
        return tab

    return open_rating_tab


@pytest.fixture
def scene_directory(face_pixels, tmp_path):
    """An image with two faces."""
    scene = np.full((150, 330, 3), 220, np.uint8)
    scene[:128, :128] = face_pixels[0]
    scene[22:, 190:318] = face_pixels[1]
    (tmp_path / "scenes").mkdir()
    Image.fromarray(scene).save(tmp_path / "scenes" / "pair.png")
    return tmp_path / "scenes"


def read_page_ids(path):
    return json.loads(re.search(r"pageIds = (.*);", path.read_text("utf-8"))[1])


def test_exports_reach_table_one(open_tab, reference_table, sample_directory, tmp_path):
    first_tab = open_tab("=first")
    second_tab = open_tab("second")
    first_tab.press_keys(*"222222", "Enter", "0")
    for _ in range(5):
        first_tab.advance_clock()
        first_tab.page.tap("#choices button:has-text('Black')")
    second_tab.press_keys(*"222221")
    first_tab.export_ratings("first.csv")
    second_tab.export_ratings("second.csv")

    study = load_study(reference=reference_table, samples=sample_directory, n_samples=6, ratings=tmp_path / "ratings")
    reference = load_study_reference(study)
    annotations = load_human_annotations(study, reference, load_study_samples(study))
    table_one = build_table_one(annotations.labels.assign(method="human"), reference.get_class_pairs())
    rows = table_one.query("method == 'Human perception'")
    assert rows[["count 0", "count 1"]].to_numpy().tolist() == [[0, 5], [5, 0]]


def test_scene_faces_have_same_names_as_in_label(open_tab, run_command, scene_directory, small_reference, tmp_path):
    (tmp_path / "rate.html").unlink()  # The fixture wrote a page of portraits.
    run_command("rate", "--samples", scene_directory, "-p", "signature", "tiles", "--out", tmp_path / "rate.html")
    tab = open_tab("sam")
    outline_centers = []
    for _ in range(2):
        assert tab.page.is_hidden("#scene")
        tab.page.tap("#toggle-scene")
        assert tab.page.is_visible("#scene")
        assert tab.page.is_hidden("#face")
        outline_centers.append(tab.page.eval_on_selector("#outline", "e => e.getBBox().x + e.getBBox().width / 2"))
        tab.press_keys("1")
    centers_by_name = dict(zip(tab.export_ratings()["sample"], outline_centers, strict=True))
    assert centers_by_name == pytest.approx({"pair.png#face0": 64, "pair.png#face1": 254}, abs=15)
    assert set(label(small_reference, scene_directory, signature="tiles").labels["sample"]) == set(centers_by_name)


def test_portrait_has_no_scene_button(open_tab):
    tab = open_tab("sam")
    tab.press_keys("s")
    assert tab.page.is_hidden("#toggle-scene")
    assert tab.page.is_visible("#face")


def test_page_id_depends_on_face_selection(run_command, scene_directory, tmp_path):
    for faces in ("prominent", "largest"):
        options = ["--faces", faces, "--detector", "haar", "-p", "signature", "tiles"]
        run_command("rate", "--samples", scene_directory, *options, "--out", tmp_path / f"{faces}.html")
    assert set(read_page_ids(tmp_path / "prominent.html")).isdisjoint(read_page_ids(tmp_path / "largest.html"))


def test_export_escapes_formula_in_rater_name(open_tab):
    tab = open_tab("=first")
    tab.press_keys("1")
    assert tab.export_ratings()["rater"][0] == "'=first"


def test_question_order_differs_between_raters(open_tab):
    sample_orders = []
    for rater_name in ("=first", "second"):
        tab = open_tab(rater_name)
        tab.press_keys(*"222222")
        sample_orders.append(tab.export_ratings()["sample"].tolist())
    assert sample_orders[0] != sample_orders[1]


def test_older_tab_keeps_answers_of_newer_tab(open_tab):
    older_tab = open_tab("sam")
    older_tab.press_keys("1", "ArrowLeft")
    newer_tab = open_tab("sam")
    newer_tab.page.tap("#resume")
    newer_tab.press_keys(*"222")
    older_tab.page.wait_for_function("document.getElementById('progress').value === 4")
    older_tab.press_keys("0")
    assert older_tab.export_ratings()["label"].tolist() == ["can't tell", "male", "male", "male"]


def test_storage_is_not_accessed_before_name_entry(open_tab, mobile_context):
    # Chromium at times gives a local file that uses storage while loading a private copy, whose answers are then lost.
    mobile_context.add_init_script("""
        window.events = new Set();
        const logAccess = kind => events.add(`${kind} ${document.getElementById("rater")?.value ? "after" : "before"}`);
        const getStorage = Object.getOwnPropertyDescriptor(window, "localStorage").get;
        const addListener = addEventListener;
        Object.defineProperty(window, "localStorage", { get: () => (logAccess("open"), getStorage.call(window)) });
        window.addEventListener = (type, ...rest) => {
            if (type === "storage") logAccess("listen");
            addListener(type, ...rest);
        };
    """)
    assert sorted(open_tab("sam").page.evaluate("[...events]")) == ["listen after", "open after"]


def test_back_and_forward_navigation_keeps_answers(open_tab):
    tab = open_tab("sam")
    tab.press_keys(*"121", "ArrowLeft")
    tab.page.tap("#back")
    tab.press_keys("Enter", "Enter")
    assert tab.question.startswith("2 of 12")
    assert tab.page.inner_text("[aria-pressed=true]").strip() == "Male"
    tab.press_keys("ArrowRight", "ArrowRight", "ArrowRight")
    assert tab.question.startswith("4 of 12")
    assert tab.export_ratings()["label"].tolist() == ["female", "male", "female"]


def test_double_tap_records_one_answer(open_tab):
    tab = open_tab("sam")
    tab.advance_clock()
    for _ in range(2):
        tab.page.tap("#choices button")
    assert len(tab.export_ratings()) == 1


def test_layout_fits_mobile_viewports(open_tab):
    tab = open_tab("a rater with a very long name or code")
    tab.press_keys("1")
    assert tab.page.is_hidden("#storage-warning")
    for width, height in ((390, 664), (320, 500), (568, 260), (844, 340)):
        tab.page.set_viewport_size({"width": width, "height": height})
        assert tab.page.evaluate("document.documentElement.scrollWidth") <= width
        assert tab.page.evaluate("document.documentElement.scrollHeight") <= height
        assert tab.page.locator("#face").bounding_box()["height"] >= 200


def test_navigation_from_pause_skips_no_face(open_tab):
    tab = open_tab("sam")
    tab.press_keys(*"111111", "ArrowLeft")
    assert tab.question.startswith("6 of 12")
    tab.press_keys("ArrowRight", "Enter", "1", "ArrowLeft", "ArrowLeft")
    assert "changes here, to gender" in tab.question
    tab.press_keys("ArrowLeft")
    assert tab.question.startswith("6 of 12")
    tab.press_keys("ArrowRight", "ArrowRight")
    assert tab.question.startswith("7 of 12")


def test_enter_on_export_exports_during_pause(open_tab):
    tab = open_tab("sam")
    tab.press_keys(*"111111")
    tab.page.focus("#export")
    with tab.page.expect_download(timeout=5000):
        tab.press_keys("Enter")
    assert "The question changes" in tab.question


def test_azerty_digit_key_needs_no_shift(open_tab):
    tab = open_tab("sam")
    tab.advance_clock()
    tab.page.evaluate("document.dispatchEvent(new KeyboardEvent('keydown', {key: '&', code: 'Digit1'}))")
    assert tab.export_ratings()["label"].tolist() == ["female"]


def test_attribute_change_pauses_input(open_tab):
    tab = open_tab("sam")
    tab.press_keys(*"111111", *"111")
    assert "The question changes" in tab.question
    assert tab.export_ratings()["label"].tolist() == ["female"] * 6


def test_resume_prompt_names_rater_and_allows_another_name(open_tab):
    open_tab("Sam").press_keys("1")
    tab = open_tab("sam")
    assert "1 answers by “Sam”" in tab.page.inner_text("#stored-summary")
    tab.page.tap("#use-other-name")
    tab.submit_name("Samira")
    assert tab.page.inner_text("#current-rater") == "Samira"
    assert tab.question.startswith("1 of")
    tab.page.tap("#change-rater")
    assert tab.page.is_visible("#rater")


def test_page_id_ignores_skipped_files(run_command, sample_directory, tmp_path):
    directory = shutil.copytree(sample_directory, tmp_path / "samples")
    run_command("rate", "--samples", directory, "--out", tmp_path / "before.html")
    (directory / ".DS_Store").touch()
    run_command("rate", "--samples", directory, "--out", tmp_path / "after.html")
    assert read_page_ids(tmp_path / "before.html")[0] == read_page_ids(tmp_path / "after.html")[0]


def test_version_1_storage_key_is_resumed(open_tab, tmp_path):
    storage_key = f"{read_page_ids(tmp_path / 'rate.html')[1]} sam"
    store_item = "([key, value]) => localStorage.setItem(key, value)"
    open_tab("anyone").page.evaluate(store_item, [storage_key, json.dumps(["male", "female"])])
    tab = open_tab("Sam")
    tab.page.tap("#resume")
    assert tab.question.startswith("3 of")
    assert tab.export_ratings()["label"].tolist() == ["male", "female"]


def test_export_is_matched_by_image_content(open_tab, sample_directory, demo_reference, tmp_path):
    tab = open_tab("sam")
    tab.press_keys("1")
    sample_name = tab.export_ratings()["sample"][0]
    classes = {"gender": ["female", "male"]}
    directory = shutil.copytree(sample_directory, tmp_path / "other")
    (directory / sample_name).rename(directory / "renamed.png")
    votes, _ = read_ratings([tmp_path / "ratings"], load_samples(directory), classes)
    assert votes["sample"].tolist() == ["renamed.png"]
    (directory / "renamed.png").unlink()
    (directory / sample_name).write_bytes(demo_reference.pictures[0].read_content())
    with pytest.raises(InputError, match="another image"):
        read_ratings([tmp_path / "ratings"], load_samples(directory), classes)


def test_page_lists_requested_attributes(run_command, sample_directory, tmp_path):
    options = ["--attribute", "glasses", "--attribute", "age=young,old", "--attribute", "gender"]
    run_command("rate", "--samples", sample_directory, *options, "--out", tmp_path / "rate.html")
    markup = (tmp_path / "rate.html").read_text("utf-8")
    classes = dict(json.loads(re.search(r"const attributes = (.*);", markup)[1]))
    assert classes == {"gender": ["female", "male"], "glasses": ["glasses", "no glasses"], "age": ["young", "old"]}


def test_page_for_prompts_uses_prompt_classes(run_command, sample_directory, tmp_path):
    page_path = tmp_path / "rate.html"
    arguments = ["rate", "--samples", sample_directory, "--count", 4, "--method", "prompts", "--out", page_path]
    assert "in words" in run_command(*arguments, "--attribute", "age=25,35", exit_code=1)
    run_command(*arguments, "--attribute", "age")
    assert "middle-aged" in page_path.read_text("utf-8")
