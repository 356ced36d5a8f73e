"""The tables of docs/performance.md. Run it on an otherwise idle machine, with R's glmnet on the PATH.

Usage: python benchmarks/speed.py [--scratch DIRECTORY] [--scale-signature NAME] [--before COMMAND] [PART ...]

FICTITIOUS_FACES_DATA must hold london, omi, dalle3 and pairs. --scratch keeps the generated inputs for the next run.
--before names an earlier release's `fictitious-faces`, to time its demo too. speed_gpu.py times a GPU.
"""

import argparse
import functools
import shlex
import sys
import tempfile
from pathlib import Path

import numpy as np
import speed_functions
import speed_labelling
from speed_scale import benchmark_scale
from timing import HEADER, Timing, activate_empty_cache, print_comparison, print_timing, time_command, time_process

from helpers import grey_histograms
from helpers.datasets import omi, open_reference
from helpers.io import get_resource_path, load_center_crops

HISTOGRAM_COUNT = 20_000


def benchmark_demo(scratch_directory, baseline_command):
    def time_run(*command):
        return Timing(time_process(*command, "run", "--out", activate_empty_cache(scratch_directory) / "out").seconds)

    timing = time_run(sys.executable, "-m", "helpers")
    if baseline_command:
        baseline_timing = time_run(*shlex.split(baseline_command))
        print_comparison("`run`, demo, empty cache", timing, "the earlier release", baseline_timing, "")
    else:
        print_timing("`run`, demo, empty cache", timing.seconds)
    print_timing("`--help`", min(time_command("--help").seconds for _ in range(3)))


def benchmark_notebooks(scratch_directory):
    output_path = activate_empty_cache(scratch_directory) / "out.ipynb"
    for path in sorted(get_resource_path("notebooks").glob("*.ipynb")):
        print_timing(
            f"`{path.name}` under papermill", time_process(sys.executable, "-m", "papermill", path, output_path).seconds
        )


@functools.cache
def load_faces():
    return open_reference("london"), omi.load_samples(omi.FACE_COUNT, 0).pictures


@functools.cache
def compute_histograms():
    """Return the London Set's histograms, and those of OMI's faces followed by ever smaller crops of them."""
    reference, sample_images = load_faces()
    crops = load_center_crops(sample_images)
    margins = range(HISTOGRAM_COUNT // len(crops) + 1)
    histograms = np.vstack([grey_histograms(np.ascontiguousarray(crops[:, margin:, margin:])) for margin in margins])
    return grey_histograms(load_center_crops(reference.pictures)), histograms[:HISTOGRAM_COUNT]


def list_benchmarks(scratch_directory, scale_signature, baseline_command):
    return {
        "labelling": lambda: speed_labelling.benchmark_labelling(scratch_directory),
        "process": lambda: speed_labelling.benchmark_process(scratch_directory),
        "animations": lambda: speed_labelling.benchmark_animations(scratch_directory),
        "demo": lambda: benchmark_demo(scratch_directory, baseline_command),
        "notebooks": lambda: benchmark_notebooks(scratch_directory),
        "emd": lambda: speed_functions.benchmark_emd(*compute_histograms()),
        "ridge": lambda: speed_functions.benchmark_ridge(load_faces()[0], *compute_histograms()),
        "colour": lambda: speed_functions.benchmark_color_emd(*load_faces()),
        "reading": lambda: speed_functions.benchmark_decoding(load_faces()[1], scratch_directory),
        "portraits": lambda: benchmark_scale(scratch_directory, scale_signature, "portraits"),
        "scenes": lambda: benchmark_scale(scratch_directory, scale_signature, "scenes"),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", choices=list(list_benchmarks(None, None, None)))
    parser.add_argument("--scratch", type=Path)
    parser.add_argument("--scale-signature", default="tiles")
    parser.add_argument("--before")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        scratch_directory = arguments.scratch or Path(temporary_directory)
        scratch_directory.mkdir(exist_ok=True)
        benchmarks = list_benchmarks(scratch_directory, arguments.scale_signature, arguments.before)
        print(HEADER)
        for part in arguments.parts or benchmarks:
            benchmarks[part]()
