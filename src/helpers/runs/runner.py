"""Execute a directory of notebooks through papermill, two at a time."""

import ast
import contextlib
import math
import os
import re
import subprocess
import sys
import tempfile
import textwrap
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Self

import nbformat
import papermill
from joblib import cpu_count
from jupyter_client.kernelspec import KernelSpec
from jupyter_client.manager import KernelManager
from natsort import natsorted
from nbclient.exceptions import DeadKernelError

from helpers.config import Study
from helpers.errors import InputError
from helpers.io import get_resource_path
from helpers.io.run_cache import RUN_CACHE_VARIABLE
from helpers.runs.notebook import DIRECTORY_VARIABLE, PARAMETER_DEFAULTS
from helpers.runs.output_directory import SETTINGS_FILENAME

EXECUTED_FILENAME = "executed.ipynb"
RESET_STATEMENT = "get_ipython().reset()"
OUTDATED_NOTEBOOK_HINT = (
    "If an earlier release copied this notebook, run `fictitious-faces init` in a new directory and copy the study "
    "file there, or delete the study's `notebooks` line to use the bundled notebooks."
)


class NotebookError(InputError):
    """A notebook stopped before its last cell."""

    def __init__(self, path: Path, cause: str):
        super().__init__(f"{path.name} failed: {cause}")
        self.path = path


class InterpreterKernelManager(KernelManager):
    """A kernel in this interpreter, whichever `python3` kernelspec the user has registered."""

    @property
    def kernel_spec(self) -> KernelSpec:
        argv = [sys.executable, "-P", "-m", "ipykernel_launcher", "-f", "{connection_file}"]
        return KernelSpec(argv=argv, language="python", display_name="Python 3")

    @classmethod
    def launch_kernel(cls, notebook_directory: Path, cache_directory: str = "") -> Self:
        """Start a kernel that imports definitions from `notebook_directory`, and shares `cache_directory`, if any."""
        manager = cls(client_class="jupyter_client.asynchronous.AsyncKernelClient")
        environment = {"OPENBLAS_NUM_THREADS": str(max(1, cpu_count() // 2)), **os.environ}
        manager.start_kernel(
            extra_arguments=["--HistoryManager.enabled=False"],
            env=environment | {DIRECTORY_VARIABLE: str(notebook_directory), RUN_CACHE_VARIABLE: cache_directory},
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        return manager


def get_notebook_directory(settings: Study) -> Path:
    """Return the directory of the study's notebooks."""
    return Path(settings.notebooks or get_resource_path("notebooks"))


def find_notebooks(settings: Study, through: int | None) -> list[Path]:
    """List the study's notebooks, or only those whose names start with a number up to `through`."""
    directory = get_notebook_directory(settings)
    paths = natsorted(directory.glob("[!.]*.ipynb"))
    numbers = [int(match[0]) if (match := re.match(r"\d+", path.name)) else math.inf for path in paths]
    selected_paths = [path for path, number in zip(paths, numbers, strict=True) if through is None or number <= through]
    if not selected_paths:
        raise InputError(f"notebooks={directory} holds no notebook to run.")
    return selected_paths


def execute_notebooks(paths: list[Path], settings: Study, staging_directory: Path) -> None:
    """Execute each notebook with `staging_directory / its stem` as `out`, and write the executed copy there."""
    queue = deque(paths)
    kernels: list[InterpreterKernelManager] = []

    def launch_kernel(cache_directory: str = "") -> InterpreterKernelManager:
        kernels.append(kernel := InterpreterKernelManager.launch_kernel(paths[0].parent, cache_directory))
        return kernel

    def process_queue(pop_notebook: Callable[[], Path]) -> None:
        shared_kernel = None
        while True:
            try:
                path = pop_notebook()
            except IndexError:
                return
            start_time = time.monotonic()
            # Bundled notebooks share imports and results. Any other might patch the package, so it shares neither.
            bundled_path = get_resource_path("notebooks") / path.name
            if bundled_path.exists() and _list_sources(bundled_path) == _list_sources(path):
                kernel = shared_kernel = shared_kernel or launch_kernel(run_cache_directory)
            else:
                kernel = launch_kernel()
            if cause := _execute_notebook(path, settings, staging_directory, kernel):
                queue.clear()
                raise NotebookError(path, cause)
            if kernel is not shared_kernel:
                kernel.shutdown_kernel(now=True)
            print(f"{path.name} took {time.monotonic() - start_time:.1f} s\n", end="", file=sys.stderr, flush=True)

    with (
        tempfile.TemporaryDirectory(dir=staging_directory, ignore_cleanup_errors=True) as run_cache_directory,
        ThreadPoolExecutor() as pool,
    ):
        try:
            # One worker starts from each end: neighbours need the same cached results, and would both compute them.
            workers = [pool.submit(process_queue, pop) for pop in (queue.popleft, queue.pop)[: cpu_count()]]
            for worker in workers:
                worker.result()
        finally:
            queue.clear()
            for kernel in kernels:
                if kernel.has_kernel:
                    kernel.shutdown_kernel(now=True)


def _execute_notebook(path: Path, settings: Study, staging_directory: Path, kernel: KernelManager) -> str:
    """Return the cause of the notebook's failure; empty on success."""
    output_directory = staging_directory / path.stem
    output_directory.mkdir()
    notebook = nbformat.read(path, 4)
    values = settings.model_dump()
    declared_values = _read_parameters(notebook)
    for name, value in declared_values.items():
        if name in values and value not in (values[name], PARAMETER_DEFAULTS.get(name), "", None):
            print(f"{path.name} sets {name} = {value}, but a run uses the study's: {values[name]}.", file=sys.stderr)
    values |= {"study": str(staging_directory / SETTINGS_FILENAME), "out": str(output_directory)}
    notebook.cells.append(nbformat.v4.new_code_cell(RESET_STATEMENT))
    notebook.metadata.kernelspec = {"name": "python3", "language": "python", "display_name": "Python 3"}
    executed_path = output_directory / EXECUTED_FILENAME
    try:
        executed = papermill.execute_notebook(
            notebook,
            str(executed_path).replace("{", "{{").replace("}", "}}"),  # papermill passes paths through str.format.
            {name: value for name, value in values.items() if name in declared_values},
            km=kernel,
            progress_bar=False,
            request_save_on_cell_execute=False,
        )
    except papermill.PapermillExecutionError as error:
        if error.ename in ("ImportError", "ModuleNotFoundError") and re.search(r"'helpers[.']", error.evalue):
            return f"{error.evalue.partition(' (')[0]}. {OUTDATED_NOTEBOOK_HINT}"
        is_input_error = error.ename == InputError.__name__
        return error.evalue if is_input_error else textwrap.shorten(f"{error.ename}: {error.evalue}", 300)
    except DeadKernelError:
        return "its kernel died, perhaps for lack of memory."
    if not executed.cells.pop().execution_count:
        return "it exited before its last cell."
    # The published copy can be run again in its directory, and then writes nothing.
    for cell in executed.cells:
        if "injected-parameters" in cell.metadata.get("tags", ()):
            cell.source = re.sub(r"(?m)^study = .*", f'study = "../{SETTINGS_FILENAME}"', cell.source)
            cell.source = re.sub(r"(?m)^out = .*", 'out = ""', cell.source)
    executed.metadata.pop("papermill")
    nbformat.write(executed, executed_path)
    return ""


def _list_sources(path: Path) -> list[str]:
    return [cell.source for cell in nbformat.read(path, 4).cells]


def _read_parameters(notebook: nbformat.NotebookNode) -> dict[str, object]:
    """Return each name that the parameters cell assigns, with its value if that is a literal."""
    source = "\n".join(cell.source for cell in notebook.cells if "parameters" in cell.metadata.get("tags", ()))
    values: dict[str, object] = {}
    for name, expression in re.findall(r"(?m)^(\w+)(?::[^=]+)? *= *(.*)", source):
        values[name] = None
        with contextlib.suppress(ValueError, SyntaxError):
            values[name] = ast.literal_eval(expression)
    return values
