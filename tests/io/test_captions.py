import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from helpers.io import list_samples


def write_files(directory, texts, image_names):
    for name in [*texts, *image_names]:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
    for name, text in texts.items():
        (directory / name).write_text(text, encoding="utf-8-sig")
    for name in image_names:
        Image.new("RGB", (16, 16)).save(directory / name)


def get_prompts(directory, archive_format=""):
    path = directory
    if archive_format:
        path = directory.parent / shutil.make_archive(directory, archive_format, directory)
    return {image.name: image.prompt for image in list_samples(path).pictures}


@pytest.mark.parametrize("archive_format", ["", "zip", "gztar"])
def test_metadata_tables_apply_to_their_own_split(tmp_path, archive_format):
    texts = {
        "train/metadata.csv": 'file_name,text\n./a/0.png,"a doctor, old"\nmissing.png,a cook\n',
        "test/metadata.jsonl": '{"file_name": "a\\\\0.png", "text": "a face", "prompt": "a nurse", "boxes": [1]}\n',
    }
    expected = {"train/a/0.png": "a doctor, old", "test/a/0.png": "a nurse", "val/0.png": "a pilot", "train/0.png": ""}
    write_files(tmp_path / "data", texts, expected)
    pd.DataFrame({"file_name": ["0.png"], "caption": ["a pilot"]}).to_parquet(tmp_path / "data/val/metadata.parquet")
    assert get_prompts(tmp_path / "data", archive_format) == expected


@pytest.mark.parametrize("archive_format", ["", "tar"])
def test_caption_files_apply_to_their_own_key(tmp_path, archive_format):
    texts = {
        "0.txt": "a doctor\n",
        "1.json": '{"caption": "a nurse"}',
        "2.txt": "a cook\nNegative prompt: blurry\nSteps: 20",
        "3.txt": "0 0.5 0.5 0.2 0.2",
    }
    expected = {"0.jpg": "a doctor", "0.5.jpg": "", "1.rgb.jpg": "a nurse", "2.png": "a cook", "3.jpg": ""}
    write_files(tmp_path / "data", texts, expected)
    assert get_prompts(tmp_path / "data", archive_format) == expected


def test_text_beside_batch_is_not_a_prompt(tmp_path):
    write_files(tmp_path, {"batch.txt": "a doctor\na nurse"}, [])
    np.save(tmp_path / "batch.npy", np.zeros((2, 16, 16, 3), np.uint8))
    assert set(get_prompts(tmp_path).values()) == {""}


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("metadata.jsonl", '{"file_name": "0.png", "te', "line 1"),
        ("metadata.parquet", "text", "not a readable parquet file"),
        ("metadata.csv", "file_name,text\n0.png,a doctor\n0.png,a nurse", "different prompts"),
        ("0.json", "{", "not valid JSON"),
    ],
)
def test_unusable_metadata_gives_note_and_no_prompt(tmp_path, name, text, cause):
    write_files(tmp_path, {name: text}, ["0.png"])
    samples = list_samples(tmp_path)
    assert [image.prompt for image in samples.pictures] == [""]
    assert cause in samples.summarize_skipped()[-1]
    # `SampleSet.content_hash` covers this reason, and users' files store the hash.
    assert samples.skipped == {name: "not an image or a batch of images"}
