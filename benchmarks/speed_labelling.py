"""Labelling portraits, scenes and animations, beside zero-shot SigLIP through transformers."""

import shutil
import sys

import numpy as np
from face_sets import get_dataset_directory
from PIL import Image
from timing import (
    Timing,
    activate_empty_cache,
    print_comparison,
    print_timing,
    time_command,
    time_function,
    time_process,
)

from helpers import Auditor
from helpers.datasets import omi, open_reference

PORTRAIT_COUNT = 64
SCENE_STRIDE = 5
FRAME_COUNTS = (40, 160)


def write_portraits(scratch_directory):
    """Write faces of OMI's test split as 1024 px JPEG files, and return their directory."""
    directory = scratch_directory / "portraits"
    directory.mkdir(exist_ok=True)
    for image in omi.load_samples(omi.FACE_COUNT, 0).pictures[-PORTRAIT_COUNT:]:
        Image.fromarray(image.pixels(1024)).resize((1024, 1024)).save(directory / image.name, quality=90)
    return directory


def time_peer(paths, precision):
    """Return the peer's time for each face, with its gender indices. Loading and text encoding are not timed."""
    import peer
    import torch

    network = peer.AutoModel.from_pretrained(peer.MODEL, dtype=getattr(torch, precision))
    directions = peer.embed_prompts(network)
    peer.embed_images(network, peer.DataLoader(peer.ImageFiles(paths[:1], peer.MODEL)))
    loader = peer.DataLoader(peer.ImageFiles(paths, peer.MODEL), 8)
    timing = time_function(lambda: (peer.embed_images(network, loader) @ directions.T).argmax(1).numpy(), 1)
    return timing.scale_time(1 / len(paths))


def time_audit(auditor, samples, scratch_directory):
    """Time listing, detection, features and the audit, with a loaded network and no cached feature."""
    activate_empty_cache(scratch_directory)
    auditor.reset()
    return time_function(lambda: auditor.update(samples) or auditor.compute(), 1)


def benchmark_labelling(scratch_directory):
    import torch

    from helpers.features.torch_backend import has_fast_bfloat16

    directory = write_portraits(scratch_directory)
    paths = sorted(directory.iterdir())
    peer_timings = {"SigLIP, float32": time_peer(paths, "float32")}
    if has_fast_bfloat16(torch.device("cpu")):
        peer_timings["SigLIP, bfloat16"] = time_peer(paths, "bfloat16")
    else:
        peer_timings["SigLIP, emulated bfloat16, 2 faces"] = time_peer(paths[:2], "bfloat16")
    for signature in ("quick", "deep"):
        auditor = Auditor(signature=signature)
        time_audit(auditor, paths[0], scratch_directory)
        timing = time_audit(auditor, directory, scratch_directory)
        timing = timing.scale_time(1 / timing.result.face_count)
        male_rows = timing.result.probabilities.query("label == 'male'")
        is_male = male_rows["probability"].groupby(male_rows["sample"].str.split("#").str[0]).max().to_numpy() > 0.5
        for peer_name, peer_timing in peer_timings.items():
            agreement = f"{(is_male[: len(peer_timing.result)] == peer_timing.result).mean():.0%} of gender labels"
            print_comparison(f"a portrait, `{signature}`", timing, peer_name, peer_timing, agreement)

    scene_directory = scratch_directory / "dalle3"
    scene_directory.mkdir(exist_ok=True)
    for index, path in enumerate(sorted(get_dataset_directory("dalle3").rglob("*.jpg"))[::-SCENE_STRIDE]):
        shutil.copy(path, scene_directory / f"{index}.jpg")
    scene_timing = time_audit(auditor, scene_directory, scratch_directory)
    face_count = scene_timing.result.face_count
    face_seconds = scene_timing.seconds / face_count
    remark = f"{face_seconds / timing.seconds:.2f} times a portrait; {face_count} faces in {index + 1} scenes"
    print_timing("a face of a `dalle3` scene", face_seconds, remark)


def benchmark_process(scratch_directory):
    directory = write_portraits(scratch_directory)
    peer_path = __file__.replace("speed_labelling", "peer")
    peer_timing = Timing(min(time_process(sys.executable, peer_path, directory).seconds for _ in range(2)))
    cache_directory = activate_empty_cache(scratch_directory)
    options = ("label", "--samples", directory, "--out", cache_directory / "out")
    for state in ("empty cache", "cached graph"):
        shutil.rmtree(cache_directory / "signatures", ignore_errors=True)
        usage = time_command(*options)
        job = f"`label`, {PORTRAIT_COUNT} portraits, {state}"
        print_comparison(job, Timing(usage.seconds), "peer.py", peer_timing, f"peak {usage.peak_gigabytes:.2f} GB")
    print_timing("the same with cached features, and a gate", time_command(*options, "--max-skew", 0.99).seconds)
    options = ("--audit", cache_directory / "out", "--out", cache_directory / "selection", "--attribute", "gender")
    print_timing("`select --copy` on that audit", time_command("select", *options, "--copy").seconds)


def benchmark_animations(scratch_directory):
    frames = [
        Image.fromarray(image.pixels()).resize((512, 512))
        for image in open_reference("demo").pictures[: max(FRAME_COUNTS)]
    ]
    auditor = Auditor("demo", signature="tiles")
    time_audit(auditor, np.asarray(frames[0]), scratch_directory)
    for suffix in ("gif", "webp"):
        seconds = []
        for count in FRAME_COUNTS:
            path = scratch_directory / f"frames{count}.{suffix}"
            frames[0].save(path, save_all=True, append_images=frames[1:count])
            seconds.append(time_audit(auditor, path, scratch_directory).seconds)
        remark = f"{seconds[1] / seconds[0]:.1f} times {FRAME_COUNTS[0]} frames"
        print_timing(f"{FRAME_COUNTS[1]} frames of {suffix}, `tiles`", seconds[1], remark)
