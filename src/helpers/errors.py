"""The user-facing exception, input limits, and sample status codes."""

import difflib
import importlib.util
import textwrap
from collections.abc import Iterable
from contextvars import ContextVar
from enum import IntEnum, auto

MAX_PIXELS_PER_IMAGE = 80_000_000
MAX_BYTES_PER_IMAGE = 512 * 2**20
MAX_ARCHIVE_BYTES = 200 * 2**30
MAX_MATRIX_ENTRIES = 200_000_000
MAX_REFERENCE_IMAGES = 10_000
MAX_TABLE_BYTES = 256 * 2**20
MAX_RATED_FACES = 2_000
MAX_FRAMES = 1_000
MAX_GROUPS = 100
MAX_SUGGESTION_LENGTH = 300
IS_COMMAND_LINE = ContextVar("is_command_line", default=False)


class SampleStatus(IntEnum):
    """Whether a sample has a label, or why it has none. `reporting.format_status` gives the text."""

    OK = 0
    LOW_MARGIN = auto()  # Scored and counted in a prevalence, but not labelled.
    UNREADABLE = auto()
    UNCUT_GRID = auto()
    NO_FACE = auto()
    OCCLUDED = auto()
    SWAPPED_CHANNELS = auto()
    OUT_OF_DISTRIBUTION = auto()
    UNASSIGNED = auto()  # The sign rule gives no class, as for a coefficient of zero.
    NO_PREDICTION = auto()  # An imported file has no label for the sample.
    NOT_RATED = auto()
    RATERS_UNSURE = auto()
    RATER_TIE = auto()
    OUTSIDE_CLASSES = auto()  # Rated below the midpoint on every class's scale.


class InputError(ValueError):
    """An error that the user can correct. The message names the cause and, where possible, the fix."""

    def _render_traceback_(self) -> list[str]:
        """Return what IPython shows in place of a traceback."""
        return [str(self)]


def format_suggestion(name: str, choices: Iterable[str]) -> str:
    """Suggest the choice nearest to a misspelt `name`, or list the choices.

    >>> format_suggestion("n_sample", ["seed", "n_samples"])
    "Did you mean 'n_samples'?"
    >>> format_suggestion("woman", ["female", "male"])
    'The choices are female, male.'
    """
    names = list(map(str, choices))
    if matches := difflib.get_close_matches(name, names, n=1):
        return f"Did you mean {matches[0]!r}?"
    listing = textwrap.shorten(", ".join(names), MAX_SUGGESTION_LENGTH, placeholder=" …")
    return f"The choices are {listing}." if names else ""


def format_option(name: str, value: object) -> str:
    """Format a setting as its reader types it: a flag in a command, or else a keyword or notebook parameter.

    >>> format_option("tile_size", "256")
    'tile_size="256"'
    """
    return f"--{name.replace('_', '-')} {value}" if IS_COMMAND_LINE.get() else f'{name}="{value}"'


def check_limit(count: int, limit: int, description: str, unit: str) -> None:
    """Raise `InputError` if `description` has more than `limit` of `unit`."""
    if count > limit:
        raise InputError(f"{description} has {count:,} {unit}; the limit is {limit:,}.")


def is_torch_installed() -> bool:
    """Return whether the `torch` extra can be imported."""
    return all(importlib.util.find_spec(name) for name in ("torch", "transformers"))


def require_torch(purpose: str) -> None:
    """Raise `InputError` unless PyTorch and transformers, which `purpose` needs, are installed."""
    if not is_torch_installed():
        raise InputError(
            f"{purpose} needs PyTorch and transformers, which docs/install.md shows how to add. In short: "
            "pip install torch transformers."
        )
