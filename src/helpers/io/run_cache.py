"""Share the results of pure functions among the notebooks of one run."""

import functools
import os
import pickle
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import joblib

from helpers.io.files import write_file

# `run` sets it for its kernels to a private directory that it deletes afterwards, so a key needs no hash of the code.
RUN_CACHE_VARIABLE = "FICTITIOUS_FACES_RUN_CACHE"


def cache_during_run[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Compute `function` once for equal arguments, in any kernel of a run. Outside a run, it is always called.

    Parameters
    ----------
    function : callable
        A module-level function whose result depends only on its arguments.

    Returns
    -------
    callable
    """

    @functools.wraps(function)
    def load_or_call(*args: P.args, **kwargs: P.kwargs) -> R:
        if not (directory := os.environ.get(RUN_CACHE_VARIABLE)):
            return function(*args, **kwargs)
        try:
            path = Path(directory, joblib.hash((function.__module__, function.__qualname__, args, kwargs), "sha1"))
        except pickle.PicklingError, TypeError:  # An argument such as an instance of a notebook's own class.
            return function(*args, **kwargs)
        with suppress(OSError):
            return pickle.loads(path.read_bytes())
        result = function(*args, **kwargs)
        with suppress(OSError):
            write_file(path, pickle.dumps(result))
        return result

    return load_or_call
