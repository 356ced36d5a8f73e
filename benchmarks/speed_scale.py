"""How `label`, the gate, regrouping and `select` grow from 2,000 to 20,000 images."""

import numpy as np
import pandas as pd
from face_sets import load_pairs
from PIL import Image
from timing import activate_empty_cache, print_timing, time_command

from helpers.datasets import open_reference
from helpers.parallel import map_batches

IMAGE_COUNTS = (2000, 20_000)
GROUP_COUNT = 10


def write_samples(directory, images, count):
    """Write `count` distinct JPEG files, each a copy with its own noise, in `GROUP_COUNT` subdirectories."""
    sources = [image.pixels() for image in images]
    names = [f"step{index % GROUP_COUNT}/{index}.jpg" for index in range(count)]

    def write_batch(indices):
        for index in indices:
            source = sources[index % len(sources)]
            pixels = (source + np.random.default_rng(index).integers(-4, 5, source.shape)).clip(0, 255)
            (directory / names[index]).parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels.astype(np.uint8)).save(directory / names[index])

    if not directory.exists():
        list(map_batches(write_batch, range(count), 100))
    return names


def benchmark_scale(scratch_directory, signature, kind):
    reference = open_reference("demo")
    images = reference.pictures if kind == "portraits" else list(load_pairs()["image"])
    cache_directory = activate_empty_cache(scratch_directory)
    audit_directory = cache_directory / "audit"
    options = ["--signature", signature, "--reference", "demo" if signature == "tiles" else "london"]
    options += ["--out", audit_directory]
    write_samples(cache_directory / "warm-up", images, 4)
    time_command("label", "--samples", cache_directory / "warm-up", *options)  # Fits the reference.
    for count in IMAGE_COUNTS:
        directory = scratch_directory / f"{kind}{count}"
        # The larger set has another source at each index, so the smaller one's features do not serve it.
        names = write_samples(directory, images[:: 1 if count == IMAGE_COUNTS[0] else -1], count)
        command = ("label", "--samples", directory, *options)
        usage = time_command(*command, "--by", "folder")
        size = (audit_directory / "report.html").stat().st_size / 1e6
        remark = f"peak {usage.peak_gigabytes:.2f} GB; report {size:.1f} MB"
        print_timing(f"`label`, `{signature}`, {count:,} {kind} in ten groups", usage.seconds, remark)
        if kind != "portraits":
            continue
        table_path = cache_directory / "groups.csv"
        pd.DataFrame({"sample": names, "job": np.arange(count) % 7}).to_csv(table_path, index=False)
        command += ("--by", table_path, "--by-column", "job")
        print_timing("regrouping them, with the report", time_command(*command).seconds)
        print_timing("the same with a gate", time_command(*command, "--max-skew", 0.3).seconds)
        print_timing(
            "`select`", time_command("select", "--audit", audit_directory, "--out", cache_directory / "subset").seconds
        )
