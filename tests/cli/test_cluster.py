"""`label` on a real Dask cluster of two processes."""

import os
import pickle
import shutil
import signal
from unittest import mock

import joblib
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from PIL import Image

import helpers
from helpers.features import classical, extraction, siglip


@pytest.fixture(scope="module")
def client():
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(**options) as cluster, Client(cluster) as cluster_client:
        yield cluster_client


@pytest.fixture
def samples(sample_directory, tmp_path):
    directory = shutil.copytree(sample_directory, tmp_path / "samples")
    Image.fromarray(np.zeros((128, 128, 3), np.uint8)).save(directory / "no_face.png")
    (directory / "broken.png").write_bytes(b"not an image")
    return directory


def test_prompts_on_cluster_equal_local_tables(client, samples, tmp_path):
    paths = [samples / name for name in ("seed0.png", "seed1.png", "no_face.png")]
    options = {"method": "prompts", "attributes": ["gender"], "detector": "haar"}
    expected = helpers.label("london", paths, resume=tmp_path / "local", **options)
    with (
        joblib.parallel_config(backend="dask"),
        mock.patch.object(siglip, "load_vision_session", side_effect=AssertionError("the caller ran the network")),
        mock.patch.object(extraction, "map_batches", wraps=extraction.map_batches) as map_batches,
    ):
        result = helpers.label("london", paths, resume=tmp_path / "remote", **options)
    for name, table in expected.tables.items():
        pd.testing.assert_frame_equal(result.tables[name], table)
    assert len(pickle.dumps(map_batches.call_args.args[:2])) < 10_000


def test_scheduler_survives_killed_worker(client, run_command, reference_table, samples, tmp_path, monkeypatch):
    options = ("--samples", samples, "--reference", reference_table, "--signature", "tiles")
    monkeypatch.setenv("FICTITIOUS_FACES_CACHE", str(tmp_path / "local_cache"))
    run_command("label", *options, "--out", tmp_path / "local")
    monkeypatch.setenv("FICTITIOUS_FACES_CACHE", str(tmp_path / "remote_cache"))
    process_ids = [min(client.run(os.getpid).values())]
    store_rows = extraction.store_rows

    def kill_worker_and_store_rows(*arguments):
        if process_ids:
            os.kill(process_ids.pop(), signal.SIGKILL)
        store_rows(*arguments)

    monkeypatch.setattr(extraction, "store_rows", kill_worker_and_store_rows)
    with mock.patch.object(classical, "_encode_cells", side_effect=AssertionError("the caller extracted features")):
        run_command("label", *options, "--out", tmp_path / "remote", "--scheduler", client.scheduler.address)
    assert not process_ids
    for path in (tmp_path / "local" / "tables").iterdir():
        assert (tmp_path / "remote" / "tables" / path.name).read_bytes() == path.read_bytes()


def test_invalid_scheduler_address_is_reported(run_command, samples, tmp_path):
    options = ("--samples", samples, "--out", tmp_path / "out", "--scheduler", "tcp://127.0.0.1:port")
    assert "Cannot connect to a Dask scheduler" in run_command("label", *options, exit_code=1)
