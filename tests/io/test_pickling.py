import pickle
import shutil
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from operator import attrgetter

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from helpers import load_samples
from helpers.io import encode_image, tile_images

BATCH = np.random.default_rng(0).integers(0, 256, (4, 32, 32, 3), np.uint8)
GRID = tile_images(BATCH, 2)
MAX_OVERHEAD_BYTES = 700


@pytest.fixture(scope="module")
def worker():
    with ProcessPoolExecutor(1, get_context("spawn")) as executor:
        yield executor


@pytest.fixture(scope="module")
def source_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("sources")
    contents = list(map(encode_image, BATCH))
    (directory / "files").mkdir()
    for index, content in enumerate(contents):
        (directory / "files" / f"{index}.png").write_bytes(content)
    for archive_format in ("zip", "tar", "gztar"):
        shutil.make_archive(directory / "a", archive_format, directory / "files")
    np.save(directory / "a.npy", BATCH / 255)
    np.savez_compressed(directory / "a.npz", BATCH)
    rows = [{"bytes": content, "path": "a.png"} for content in contents]
    pq.write_table(pa.table({"image": rows}), directory / "a.parquet")
    (directory / "grid.png").write_bytes(encode_image(GRID))
    first_frame, *other_frames = map(Image.fromarray, BATCH)
    first_frame.save(directory / "a.webp", save_all=True, append_images=other_frames, lossless=True)
    return directory


@pytest.mark.parametrize(
    "name", ["files", "a.zip", "a.tar", "a.tar.gz", "a.npy", "a.npz", "a.parquet", "grid.png", "a.webp"]
)
def test_image_from_path_pickles_small_and_loads_in_worker(source_directory, worker, name):
    images = load_samples(source_directory / name, tile_size=32).pictures
    assert max(len(pickle.dumps(image)) for image in images) < MAX_OVERHEAD_BYTES
    worker_hashes = list(worker.map(attrgetter("content_hash"), images))
    assert worker_hashes == [image.content_hash for image in images]
    np.testing.assert_array_equal([image.pixels() for image in images], BATCH)


@pytest.mark.parametrize(("source", "tile_size"), [(BATCH, None), (BATCH / 255, None), (GRID, 32)])
def test_in_memory_image_pickles_only_its_pixels(source, tile_size):
    contents = list(map(pickle.dumps, load_samples(source, tile_size=tile_size).pictures))
    assert max(map(len, contents)) < BATCH[0].nbytes + MAX_OVERHEAD_BYTES
    np.testing.assert_array_equal([pickle.loads(content).pixels() for content in contents], BATCH)
