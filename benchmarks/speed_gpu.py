"""Labelling on a CUDA GPU, from files beside the peer with a DataLoader, and from tensors beside the network alone.

Usage: python benchmarks/speed_gpu.py [MODEL]
"""

import multiprocessing
import sys
import tempfile
from pathlib import Path

import numpy as np
import peer
import torch
from joblib import cpu_count
from PIL import Image
from timing import HEADER, activate_empty_cache, print_comparison, time_function
from torch.utils.data import DataLoader
from transformers import AutoModel

from helpers import Auditor
from helpers.datasets import open_reference
from helpers.parallel import map_batches

FILE_COUNTS = (1000, 8000)
TENSOR_COUNT = 4096
BATCH_SIZE = 128


def write_portraits(directory, faces, count):
    """Write distinct JPEG files of 1024 px. Noise gives them the size of a generator's."""
    noise = np.random.default_rng(0).normal(0, 4, (1024 + count // len(faces), 1024, 3)).astype(np.float32)

    def write_batch(indices):
        for index in indices:
            pixels = np.asarray(Image.fromarray(faces[index % len(faces)]).resize((1024, 1024)))
            pixels = pixels + noise[index // len(faces) :][:1024]
            Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(directory / f"{index}.jpg", quality=90)

    directory.mkdir()
    list(map_batches(write_batch, range(count), 16))


def run_benchmarks(scratch_directory, model):
    faces = [image.pixels() for image in open_reference("demo").pictures]
    network = AutoModel.from_pretrained(model, dtype=torch.bfloat16).cuda()
    auditor = Auditor("demo", model=model, value_range="-1..1")

    def run_audit(samples):
        activate_empty_cache(scratch_directory)
        auditor.reset()
        auditor.update(samples)
        return auditor.compute()

    def run_peer(paths):
        context = multiprocessing.get_context("fork")
        options = {"num_workers": cpu_count(), "pin_memory": True, "multiprocessing_context": context}
        return peer.embed_images(network, DataLoader(peer.ImageFiles(paths, model), 32, **options)).cpu()

    print(HEADER)
    for count in FILE_COUNTS:
        directory = scratch_directory / str(count)
        write_portraits(directory, faces, count)
        timing = time_function(lambda: run_audit(directory), 2)  # noqa: B023
        peer_timing = time_function(lambda: run_peer(sorted(directory.iterdir())), 2)  # noqa: B023
        remark = f"{timing.result.face_count:,} faces found"
        print_comparison(f"{count:,} files of 1024 px", timing, "SigLIP, bfloat16, DataLoader", peer_timing, remark)

    pixels = torch.from_numpy(np.stack([faces[index % len(faces)] for index in range(TENSOR_COUNT)])).cuda()
    tensors = torch.nn.functional.interpolate(pixels.permute(0, 3, 1, 2) / 127.5 - 1, 256, mode="bilinear")
    tensors += 0.02 * torch.randn_like(tensors)
    crops = tensors[..., 16:-16, 16:-16].split(BATCH_SIZE)
    network_timing = time_function(lambda: peer.embed_images(network, crops).cpu(), 2)
    timing = time_function(lambda: run_audit(iter(tensors.split(BATCH_SIZE))), 2)
    remark = f"{timing.result.face_count:,} faces found"
    print_comparison(f"{TENSOR_COUNT:,} tensors of 256 px", timing, "the network alone", network_timing, remark)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        run_benchmarks(Path(temporary_directory), sys.argv[1] if sys.argv[1:] else peer.MODEL)
