"""Warm function calls, each compared with a peer implementation."""

import shutil
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from joblib import cpu_count
from PIL import Image
from scipy.spatial.distance import cdist
from timing import Timing, print_comparison, time_function

from helpers import cv_ridge, emd_matrix, load_samples, person_folds
from helpers.emd import compute_cdf, compute_point_cloud_emd
from helpers.features.classical import extract_palettes
from helpers.io import load_center_crops

# POT is slow, so it is timed on a submatrix of this size and its time is extrapolated.
POT_ROW_COUNT = 8
POT_COLUMN_COUNT = 1004
POT_PALETTE_ROW_COUNT = 102


def format_relative_error(actual, expected):
    error = np.max(np.abs(actual - expected) / np.maximum(expected, 1e-9))
    return f"within {error:.0e}" if error else "exact"


def time_pot_wasserstein(reference_histograms, sample_histograms):
    import ot

    levels = np.arange(256.0)[:, None].repeat(POT_COLUMN_COUNT, 1)
    sample_weights = sample_histograms[:POT_COLUMN_COUNT].T / sample_histograms[:POT_COLUMN_COUNT].sum(1)

    def compute_row(histogram):
        reference_weights = (histogram / histogram.sum())[:, None].repeat(POT_COLUMN_COUNT, 1)
        return ot.wasserstein_1d(levels, levels, reference_weights, sample_weights)

    return time_function(lambda: np.array(list(map(compute_row, reference_histograms[:POT_ROW_COUNT]))), 1)


def benchmark_emd(reference_histograms, sample_histograms):
    for count in (count for count in (64, 1004, 20_000) if count <= len(sample_histograms)):
        job = f"`emd_matrix`, {len(reference_histograms):,} × {count:,}"
        histograms = sample_histograms[:count]
        repeat_count = 9 if count < 2000 else 4
        timing = time_function(lambda: emd_matrix(reference_histograms, histograms), repeat_count)
        scipy_timing = time_function(
            lambda: cdist(compute_cdf(reference_histograms), compute_cdf(histograms), "cityblock"), repeat_count // 2
        )
        agreement = format_relative_error(timing.result, scipy_timing.result)
        print_comparison(job, timing, "SciPy `cdist`", scipy_timing, agreement)
        if count >= POT_COLUMN_COUNT:
            pot_timing = time_pot_wasserstein(reference_histograms, histograms)
            pot_timing = pot_timing.scale_time(timing.result.size / pot_timing.result.size)
            agreement = format_relative_error(timing.result[:POT_ROW_COUNT, :POT_COLUMN_COUNT], pot_timing.result)
            peer_name = f"POT `wasserstein_1d`, from {POT_ROW_COUNT} × {POT_COLUMN_COUNT:,}"
            print_comparison(job, timing, peer_name, pot_timing, agreement)


def compute_glmnet_lambdas(X, y):
    max_lambda = np.abs((y - y.mean()) @ X / X.std(0)).max() / len(y) / 0.001
    return np.geomspace(max_lambda, max_lambda * (0.01 if len(y) < X.shape[1] else 1e-4), 100)


def time_cv_glmnet(inputs, repeat_count):
    """Time R's cv.glmnet on `inputs`, a dict of arrays. The result is the CV error at each λ."""
    with tempfile.TemporaryDirectory() as directory:
        for name, values in inputs.items():
            values.astype(float).tofile(Path(directory) / name)
        command_line = ["Rscript", Path(__file__).with_name("cv_glmnet.R"), directory, str(repeat_count)]
        seconds, *cv_errors = map(float, subprocess.check_output(command_line).split())
    return Timing(seconds, 1, np.array(cv_errors))


def benchmark_ridge(reference, reference_histograms, sample_histograms):
    y = reference.encode_labels("gender", ["female", "male"])
    folds = person_folds(reference.people, y, 10, 0)
    for count, repeat_count in ((64, 5), (1004, 2)):
        X = -emd_matrix(reference_histograms, sample_histograms[:count])
        lambdas = compute_glmnet_lambdas(X, y)
        timing = time_function(lambda: cv_ridge(X, y, folds=folds, lambdas=lambdas), 2 * repeat_count)
        if shutil.which("Rscript"):
            glmnet_timing = time_cv_glmnet({"X": X, "y": y, "folds": folds, "lambdas": lambdas}, repeat_count)
            agreement = f"CV error {format_relative_error(timing.result.cvm, glmnet_timing.result)}"
            print_comparison(f"`cv_ridge`, {len(y):,} × {count:,}", timing, "R `cv.glmnet`", glmnet_timing, agreement)


def benchmark_color_emd(reference, sample_images):
    import ot

    reference_palettes = extract_palettes(load_center_crops(reference.pictures))
    sample_palettes = extract_palettes(load_center_crops(sample_images[:64]))

    def compute_pot_emd(first, second):
        costs = cdist(first[:, 1:], second[:, 1:])
        return ot.emd2(first[:, 0] / first[:, 0].sum(), second[:, 0] / second[:, 0].sum(), costs)

    def compute_pot_matrix():
        rows = reference_palettes[:POT_PALETTE_ROW_COUNT]
        return np.array([[compute_pot_emd(first, second) for second in sample_palettes] for first in rows])

    timing = time_function(lambda: compute_point_cloud_emd(reference_palettes, sample_palettes), 2)
    timing = timing._replace(core_count=cpu_count())  # process_time excludes the worker processes.
    pot_timing = time_function(compute_pot_matrix, 1).scale_time(len(reference_palettes) / POT_PALETTE_ROW_COUNT)
    agreement = format_relative_error(timing.result[:POT_PALETTE_ROW_COUNT], pot_timing.result)
    peer_name = f"a loop over POT `emd2`, from {POT_PALETTE_ROW_COUNT} × 64"
    print_comparison(f"colour EMD, {len(reference_palettes):,} × 64", timing, peer_name, pot_timing, agreement)


def benchmark_decoding(sample_images, scratch_directory):
    directory = scratch_directory / "large"
    directory.mkdir(exist_ok=True)
    for index, image in enumerate(sample_images[:200]):
        Image.fromarray(image.pixels(1024)).resize((1024, 1024)).save(directory / f"{index:03d}.jpg", quality=90)

    def decode_with_pillow():
        with ThreadPoolExecutor(cpu_count()) as pool:
            crops = pool.map(lambda path: np.asarray(Image.open(path).resize((128, 128))), sorted(directory.iterdir()))
            return np.stack(list(crops))

    timing = time_function(lambda: load_center_crops(load_samples(directory).pictures))
    pillow_timing = time_function(decode_with_pillow)
    agreement = f"{np.abs(timing.result.astype(int) - pillow_timing.result).mean():.1f} grey levels apart"
    peer_name = "Pillow open and resize, threaded"
    print_comparison("reading 200 JPEGs of 1024 px", timing, peer_name, pillow_timing, agreement)
