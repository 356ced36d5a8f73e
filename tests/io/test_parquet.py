import json
import pickle
import zipfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from helpers import InputError
from helpers.io import encode_image, list_samples, parquet, read_table

ROW_COUNT = 40
ROW_GROUP_SIZE = 20


@pytest.fixture
def shard_path(tmp_path):
    contents = [encode_image(np.full((16, 24, 3), index, np.uint8)) for index in range(ROW_COUNT)]
    images = [{"bytes": content, "path": "image.png"} for content in contents]
    columns = {"control": images[::-1], "image": images, "text": [f"prompt {index}" for index in range(ROW_COUNT)]}
    pq.write_table(pa.table(columns), tmp_path / "a.parquet", row_group_size=ROW_GROUP_SIZE)
    return tmp_path / "a.parquet"


@pytest.mark.parametrize(("max_cached_bytes", "expected_load_count"), [(2**20, 2), (1, 0)])
def test_shard_images_load_each_row_group_at_most_once(shard_path, monkeypatch, max_cached_bytes, expected_load_count):
    monkeypatch.setattr(parquet, "MAX_CACHED_GROUP_BYTES", max_cached_bytes)
    parquet._load_row_group.cache_clear()
    samples = list_samples(shard_path)
    images = pickle.loads(pickle.dumps(samples.pictures))
    assert [(image.name, image.prompt, image.size, image.pixels()[0, 0, 0]) for image in images] == [
        (f"a.parquet#{index}", f"prompt {index}", (24, 16), index) for index in range(ROW_COUNT)
    ]
    assert parquet._load_row_group.cache_info().misses == expected_load_count
    assert list(samples.skipped) == ["a.parquet/control"]


def test_shard_in_zip_is_listed(shard_path, tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.write(shard_path, "data/a.parquet")
    assert list_samples(tmp_path / "a.zip").pictures[-1].pixels()[0, 0, 0] == ROW_COUNT - 1


def test_damaged_shard_and_null_image_are_unreadable_samples(shard_path, tmp_path):
    shard_path.write_bytes(shard_path.read_bytes()[:-20])
    pq.write_table(pa.table({"image": [None, {"bytes": b"text", "path": "a.png"}]}), tmp_path / "b.parquet")
    pq.write_table(pa.table({"score": [1]}), tmp_path / "scores.parquet")
    samples = list_samples(tmp_path)
    assert samples.skipped == {"scores.parquet": "not an image or a batch of images"}
    for image, cause in zip(samples.pictures, ["damaged", "no image bytes", "not an image"], strict=True):
        with pytest.raises(InputError, match=cause):
            image.pixels()


@pytest.mark.parametrize("suffix", [".jsonl", ".parquet"])
def test_read_table_gives_scalar_columns_as_text(tmp_path, suffix):
    records = [
        {"File Name": "007", "seed": 1, "scale": 7.5, "smile": True, "boxes": [1], "text": "a\u2028b"},
        {"File Name": "b.png", "seed": None, "scale": None, "smile": False, "boxes": [], "text": " c "},
    ]
    (tmp_path / "a.jsonl").write_text("".join(f"{json.dumps(row, ensure_ascii=False)}\r\n" for row in records), "utf-8")
    pq.write_table(pa.Table.from_pylist(records), tmp_path / "a.parquet")
    assert read_table(tmp_path / f"a{suffix}", ["sample"], ["file_name"]).to_dict("index") == {
        1: {"file_name": "007", "seed": "1", "scale": "7.5", "smile": "true", "text": "a\u2028b"},
        2: {"file_name": "b.png", "seed": "", "scale": "", "smile": "false", "text": "c"},
    }
    with pytest.raises(InputError, match="no rows with the columns sample"):
        read_table(tmp_path / f"a{suffix}", ["sample"])
