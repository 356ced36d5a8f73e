"""Timing and table rows for the speed benchmarks."""

import contextlib
import io
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

HEADER = "| job | ours | peer | peer's time | ratio | cores, ours / peer | agreement |\n" + "| --- " * 7 + "|"
# A child's peak memory starts at its parent's, so a small intermediate process launches the command.
LAUNCHER_SOURCE = """
import resource, subprocess, sys
assert subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL).returncode in (0, 3, 4)  # 3 and 4 are the gate's.
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


class Timing(NamedTuple):
    """Wall time, the mean number of busy cores (0 if not measured), and the timed function's result."""

    seconds: float
    core_count: float = 0.0
    result: Any = None

    def scale_time(self, factor):
        return self._replace(seconds=self.seconds * factor)


class ProcessUsage(NamedTuple):
    seconds: float
    peak_gigabytes: float


def activate_empty_cache(scratch_directory):
    """Set FICTITIOUS_FACES_CACHE to a new directory, and return it."""
    directory = tempfile.mkdtemp(dir=scratch_directory)
    os.environ["FICTITIOUS_FACES_CACHE"] = directory
    return Path(directory)


def time_function(function, repeat_count=3, quiet=False):
    """Return the `Timing` of the fastest call, which is a warm one if `repeat_count` > 1."""
    measurements = []
    for _ in range(repeat_count):
        wall_start = time.perf_counter()
        cpu_start = time.process_time()
        with contextlib.redirect_stdout(io.StringIO() if quiet else sys.stdout):
            result = function()
        seconds = time.perf_counter() - wall_start
        measurements.append((seconds, (time.process_time() - cpu_start) / seconds))
    return Timing(*min(measurements), result)


def time_command(*arguments):
    return time_process(sys.executable, "-m", "helpers", *arguments)


def time_process(*arguments):
    start = time.perf_counter()
    command_line = [sys.executable, "-c", LAUNCHER_SOURCE, *map(str, arguments)]
    kibibytes = int(subprocess.check_output(command_line, stderr=subprocess.DEVNULL))
    return ProcessUsage(time.perf_counter() - start, kibibytes * 1024 / 1e9)


def format_duration(seconds):
    return f"{float(f'{seconds:.3g}'):,g} s" if seconds >= 1 else f"{1000 * seconds:.3g} ms"


def print_comparison(job, timing, peer_name, peer_timing, agreement):
    speedup = peer_timing.seconds / timing.seconds
    ratio = f"{speedup:,.0f}×" if speedup >= 20 else f"{speedup:.1f}×"
    cores = f"{timing.core_count:.1f} / {peer_timing.core_count:.1f}" if timing.core_count else ""
    cells = [job, format_duration(timing.seconds), peer_name, format_duration(peer_timing.seconds), ratio, cores]
    print(f"| {' | '.join(cells)} | {agreement} |", flush=True)


def print_timing(job, seconds, remark=""):
    print(f"| {job} | {format_duration(seconds)} | | | | | {remark} |", flush=True)
