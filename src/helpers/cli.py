"""The `fictitious-faces` command: options and messages. Each subcommand imports what it needs only when it runs."""

import atexit
import functools
import gc
import io
import math
import sys
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from typing import Any, get_args

import click

from helpers.config import DEFAULT_REFERENCE, LabelOptions, Options, parse_target
from helpers.errors import IS_COMMAND_LINE, InputError, require_torch

DIRECTORY = click.Path(file_okay=False, path_type=Path)
FILE = click.Path(dir_okay=False, path_type=Path)
REFERENCE_HELP = (
    "london, demo, a table with a path column, a directory for each class, "
    "or a directory of the London Set, Face Place or the Chicago Face Database."
)
SAMPLES_HELP = "Generated faces: a directory, image, grid, zip, tar, .npy or .npz."
FLAGS_BY_SETTING = {"attributes": "--attribute"}
REPEATABLE_METAVARS = {"attributes": "NAME[=A,B]", "target": "MIX|TABLE"}
GATE_EXIT_CODES = {"within": 0, "beyond": 3, "inconclusive": 4}
KIMG_OPTION = click.option(
    "--kimg",
    type=click.FloatRange(0),
    nargs=3,
    default=(60, 130, 60),
    help="Thousands of images for each stage: blends at 64 px, blends at 128 px, and adversarial training.",
)
THROUGH_OPTION = click.option(
    "--through", type=click.IntRange(1), help="The last notebook to run; 6 ends the paper.  [default: all]"
)
PARAMETER_OPTION = click.option(
    "-p", "--parameter", "parameters", nargs=2, multiple=True, metavar="NAME VALUE", help="Change a setting."
)


class CommandGroup(click.Group):
    """Report the errors that a user can correct as one message, without a traceback."""

    def invoke(self, context: click.Context) -> object:
        token = IS_COMMAND_LINE.set(True)
        try:
            return super().invoke(context)
        except InputError as error:
            raise click.ClickException(str(error)) from error
        except OSError as error:
            message = f"{error.strerror}: {error.filename}" if error.filename else str(error)
            raise click.ClickException(message) from error
        except MemoryError as error:
            raise click.ClickException("Out of memory. Use fewer or smaller images.") from error
        finally:
            IS_COMMAND_LINE.reset(token)


def add_setting_options(*names: str) -> Callable[[Any], Any]:
    """Add an option for each setting in `names`. An omitted one arrives blank, and takes its default in `config`."""

    def decorate_command(command: Any) -> Any:
        for name in reversed(names):
            field = LabelOptions.model_fields[name]
            choices = [choice for choice in get_args(field.annotation) if isinstance(choice, str)]
            default_text = f"  [default: {field.default}]" if field.default not in (None, {}) else ""
            command = click.option(
                FLAGS_BY_SETTING.get(name, f"--{name.replace('_', '-')}"),
                name,
                multiple=name in REPEATABLE_METAVARS,
                metavar=REPEATABLE_METAVARS.get(name) or "|".join(choices) or name.split("_")[-1].upper(),
                help=f"{field.description}{default_text}",
            )(command)
        return command

    return decorate_command


def collect_overrides(parameters: tuple[tuple[str, str], ...]) -> dict[str, Any]:
    """Return the last value of each `-p` setting, or all values of a repeated `ratings`."""
    overrides: dict[str, Any] = dict(parameters)
    if len(ratings := [value for name, value in parameters if name == "ratings"]) > 1:
        overrides["ratings"] = ratings
    return overrides


def add_study_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the STUDY argument, and pass the options that change its settings as one `overrides` dictionary."""

    @click.argument("study", default="demo")
    @click.option("--reference", metavar="PATH", help=REFERENCE_HELP)
    @click.option("--samples", metavar="PATH", multiple=True, help=SAMPLES_HELP)
    @add_setting_options("tile_size", "value_range", "device")
    @PARAMETER_OPTION
    @functools.wraps(command)
    def invoke_command(parameters: tuple[tuple[str, str], ...], samples: tuple[str, ...], **arguments: Any) -> None:
        if len(samples) > 1:
            raise click.UsageError(
                f"This command takes one set of samples; --samples was given {len(samples)} times. "
                "Give the directory that holds them all, or compare them with label."
            )
        options = {name: arguments.pop(name) for name in ("reference", "tile_size", "value_range", "device")}
        options["samples"] = samples[0] if samples else None
        overrides = collect_overrides(parameters)
        overrides |= {name: value for name, value in options.items() if value is not None}
        command(overrides=overrides, **arguments)

    return invoke_command


def warn_if_shadowed(reference: str) -> None:
    """Print a note if `reference` is both the name of a set and an existing path."""
    from helpers.datasets import REFERENCE_LOADERS, format_shadowing_note

    if reference in REFERENCE_LOADERS and Path(reference).exists():
        click.echo(format_shadowing_note(reference), err=True)


@click.group(cls=CommandGroup, context_settings={"show_default": True, "help_option_names": ["-h", "--help"]})
@click.version_option(package_name="fictitious-faces")
def main() -> None:
    """Label fictitious faces by their resemblance to real ones, and reproduce the paper that proposed it.

    For synthetic faces only: it is no tool for inferring anything about real people.
    """
    atexit.register(gc.freeze)  # Skips half a second of garbage collection at exit.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # Redirected output on Windows is cp1252, which cannot encode "≤".


@main.command("run")
@add_study_options
@click.option("--out", "output_path", type=DIRECTORY, help="The output directory.  [default: results/STUDY]")
@THROUGH_OPTION
def run_notebooks(study: str, overrides: dict[str, Any], output_path: Path | None, through: int | None) -> None:
    """Run a study's notebooks and write its report.

    STUDY is a YAML file, or demo (offline, the default), london or omi.
    """
    from helpers.runs import REPORT_FILENAME, OutputDirectory, get_default_output_directory, load_study, run_study

    settings = load_study(study, **overrides)
    output_directory = OutputDirectory(output_path or get_default_output_directory(study), "run")
    output_directory.check_samples_path(settings.samples)
    run_study(settings, output_directory, through)
    click.echo(f"Open {output_directory.root / REPORT_FILENAME}")


@main.command("paper")
@click.argument("source", metavar="FACEPLACE")
@click.option("--out", "output_path", type=DIRECTORY, help="The output directory.  [default: results/paper]")
@KIMG_OPTION
@THROUGH_OPTION
@add_setting_options("device")
@PARAMETER_OPTION
def run_paper_protocol(
    source: str, output_path: Path | None, kimg: tuple[float, ...], through: int | None, device: str | None,
    parameters: tuple[tuple[str, str], ...],
) -> None:  # fmt: skip
    """Train a generator on Face Place, and run the notebooks on its faces.

    FACEPLACE is a directory of the set's zip archives, one archive, or the unpacked directory. The same command
    resumes an interrupted run.
    """
    if not source:
        raise click.UsageError("FACEPLACE must not be empty.")
    require_torch("Training")
    from helpers.runs import OutputDirectory, get_default_output_directory, run_paper_job

    overrides = collect_overrides(parameters) | ({"device": device} if device else {})
    output_directory = OutputDirectory(output_path or get_default_output_directory("paper"), "paper")
    report_path = run_paper_job(Path(source).expanduser(), output_directory, overrides, kimg=kimg, through=through)
    click.echo(f"Open {report_path}")


@main.command("sweep")
@add_study_options
@click.option("--seeds", "seed_count", type=click.IntRange(1), default=20, help="Sweep seeds from 0 up to this many.")
@click.option("--over", nargs=2, metavar="NAME A,B,…", help="Sweep this setting's values instead.")
@click.option("--out", "output_path", type=DIRECTORY, help="The output directory.  [default: results/STUDY-sweep]")
def sweep_setting(
    study: str, overrides: dict[str, Any], seed_count: int, over: tuple[str, str] | None, output_path: Path | None
) -> None:
    """Show how Table 1, the AUC and the claims vary."""
    from helpers.reporting import format_cell
    from helpers.runs import OutputDirectory, get_default_output_directory, run_sweep

    setting = over[0] if over else "seed"
    values = [value.strip() for value in over[1].split(",")] if over else list(map(str, range(seed_count)))
    output_directory = OutputDirectory(output_path or Path(f"{get_default_output_directory(study)}-sweep"), "sweep")
    claims = run_sweep(study, overrides, setting, values, output_directory)
    click.echo(claims[["claim", "measure", "lowest", "highest", "verdict"]].map(format_cell).to_string(index=False))
    click.echo(f"Results are in {output_directory.root}")


@main.command("init")
@click.argument("directory", type=DIRECTORY)
def initialize_study(directory: Path) -> None:
    """Copy the notebooks and a study file into DIRECTORY, to edit."""
    from helpers.runs import copy_template

    click.echo(f"Edit {copy_template(directory)} and the notebooks beside it, then give it to `fictitious-faces run`.")


@main.command("rate")
@add_study_options
@click.option("--out", "output_path", type=FILE, default="rate.html", help="The page to write.")
@click.option(
    "--count", "n_samples", type=click.IntRange(2), help="How many images to sample.  [default: the study's n_samples]"
)
@add_setting_options("seed", "attributes", "method", "detector", "faces")
def create_rating_page(
    study: str, overrides: dict[str, Any], output_path: Path, method: str | None, faces: str | None, **options: Any
) -> None:
    """Write an offline page on which a person labels a random subset of the samples."""
    from helpers.runs import load_study
    from helpers.runs.rating_job import write_rating_page

    is_default_study = click.get_current_context().get_parameter_source("study") is click.core.ParameterSource.DEFAULT
    if is_default_study and "samples" in overrides:  # Rate the classes and faces that `label` will use.
        overrides = {"reference": DEFAULT_REFERENCE, "detector": LabelOptions().detector} | overrides
    settings = load_study(study, **overrides | {name: value for name, value in options.items() if value})
    label_settings = settings.model_dump(include={"detector", "model", "device"}) | {"method": method, "faces": faces}
    if "signature" in overrides or not (is_default_study and "samples" in overrides):
        label_settings["signature"] = settings.signature
    samples, face_names = write_rating_page(settings, LabelOptions.validate_options(label_settings), output_path)
    count_text = f"{len(samples):,} of {len(samples.all_names):,} faces."
    if not set(face_names) <= set(samples.names):
        count_text = (
            f"{len(face_names):,} faces from {len(samples):,} of {len(samples.all_names):,} images. "
            "For run, which counts one face per image, add --faces largest."
        )
    click.echo(
        f"{output_path} shows {count_text} "
        "Send it to each rater, and put their exports in a directory.\n"
        "Then give that directory to label as --checked DIRECTORY, or to run as -p ratings DIRECTORY."
    )


@main.command("classify")
@add_study_options
@click.option("--out", "output_path", type=FILE, required=True, help="The CSV file to write.")
def classify_samples(study: str, overrides: dict[str, Any], output_path: Path) -> None:
    """Save a classifier's predictions, for use without the classifier."""
    from helpers.runs import load_study
    from helpers.runs.rating_job import write_predictions

    description = write_predictions(load_study(study, **overrides), output_path)
    click.echo(f"{description} Use its predictions with: -p classifier {output_path}")


@main.command("label")
@click.option("--samples", metavar="PATH", required=True, multiple=True, help=f"{SAMPLES_HELP} Each path is a group.")
@click.argument("extra_samples", nargs=-1, metavar="")  # A shell expands `--samples runs/*` into many arguments.
@click.option("--out", "output_path", type=DIRECTORY, required=True, help="The output directory.")
@click.option("--reference", metavar="PATH", default=DEFAULT_REFERENCE, help=REFERENCE_HELP)
@click.option(
    "--by",
    metavar="folder|file|prompt|TABLE",
    help="Make groups within the samples. A table has the columns sample and group.",
)
@click.option(
    "--by-column", metavar="NAME", multiple=True, help="Group by this column of the table. Several are crossed."
)
@click.option(
    "--checked",
    metavar="PATH",
    multiple=True,
    help="Human labels of a random subset: a table, or a directory of exports from rate.",
)
@add_setting_options(*LabelOptions.model_fields)
@click.option("--scheduler", metavar="ADDRESS", help="Extract features on this Dask scheduler's cluster.")
@click.option("--show-reference", is_flag=True, help="Show reference images in the report.")
def label_samples(
    reference: str,
    samples: tuple[str, ...],
    extra_samples: tuple[str, ...],
    output_path: Path,
    scheduler: str | None,
    **options: Any,
) -> None:
    """Label a generator's faces, estimate each class's share, and write a report."""
    from helpers.parallel import connect_scheduler
    from helpers.reporting import format_summary
    from helpers.runs import REPORT_FILENAME, OutputDirectory, run_label_job

    warn_if_shadowed(reference)
    output_directory = OutputDirectory(output_path, "label")
    sample_paths = [*samples, *extra_samples]
    for path in sample_paths:
        output_directory.check_samples_path(path)
    with connect_scheduler(scheduler) if scheduler else nullcontext():
        result = run_label_job(output_directory, reference, sample_paths, **options)
    click.echo(f"{format_summary(result)}\n\nOpen {output_directory.root / REPORT_FILENAME}")
    if len(result.gate):
        click.get_current_context().exit(GATE_EXIT_CODES[result.gate_decision])


@main.command("select")
@click.option("--audit", "audit_path", type=DIRECTORY, required=True, help="The output directory of label.")
@click.option("--out", "output_path", type=DIRECTORY, required=True, help="The output directory.")
@click.option(
    "--target",
    metavar="MIX|TABLE",
    multiple=True,
    help="The mix to meet, written as for label.  [default: the audit's]",
)
@click.option(
    "--attribute", metavar="NAME", multiple=True, help="Balance this attribute.  [default: those of --target, or all]"
)
@click.option("--count", type=click.IntRange(1), help="How many faces to select.  [default: as many as possible]")
@click.option("--pool", is_flag=True, help="Balance all groups together instead of each one.")
@click.option("--seed", type=click.IntRange(0), default=0, help="Seeds the subset.")
@click.option("--copy", is_flag=True, help="Copy the selected images to samples/ in the output directory.")
@click.option("--samples", metavar="PATH", multiple=True, help="For --copy: the audit's samples, if they have moved.")
def select_samples(audit_path: Path, output_path: Path, **options: Any) -> None:
    """Choose a subset of an audit's faces, and weights, that meet a target mix."""
    from helpers.runs import OutputDirectory, run_selection_job

    output_directory = OutputDirectory(output_path, "select")
    result = run_selection_job(audit_path.expanduser(), output_directory, **options)
    click.echo(
        "\n".join([*result.verdict, "", f"The selection is in {output_directory.root / 'tables' / 'selection.csv'}"])
    )


@main.command("train")
@click.option("--reference", "source", metavar="PATH", required=True, help=REFERENCE_HELP)
@click.option(
    "--out",
    "output_path",
    type=DIRECTORY,
    required=True,
    help="The directory for weights and snapshots. A run in it is resumed.",
)
@KIMG_OPTION
@click.option("--views", type=click.Choice(["front", "all"]), default="front")
@click.option("--unconditional", is_flag=True, help="Ignore the reference's attributes.")
@add_setting_options("attributes", "seed", "device")
def train_model(
    source: str, output_path: Path, kimg: tuple[float, ...], views: str, unconditional: bool, **options: Any
) -> None:
    """Train a small StyleGAN2 on a reference set's head crops."""
    require_torch("Training")
    from helpers.datasets import open_reference
    from helpers.runs import OutputDirectory
    from helpers.stylegan import SNAPSHOT_DIRECTORY_NAME, WEIGHTS_FILENAME, build_training_data, train_generator

    settings = Options.validate_options(options)
    output_directory = OutputDirectory(output_path, "train")
    checkpoint_path = output_directory.checkpoint_path
    warn_if_shadowed(source)
    reference = open_reference(source, views)
    if not unconditional:
        reference = reference.select_attributes(settings.attributes)
    data = build_training_data(reference, conditional=not unconditional)
    click.echo(f"Training on {len(data.images)} head crops, with {len(data.conditions)} classes.")
    with output_directory.acquire_lock():
        output_directory.check_writable([] if checkpoint_path.exists() else [WEIGHTS_FILENAME, SNAPSHOT_DIRECTORY_NAME])
        train_generator(
            data, output_directory.root, checkpoint_path, kimg=kimg, seed=settings.seed, device=settings.device
        )
    click.echo(f"The weights are in {output_directory.root / WEIGHTS_FILENAME}")


@main.command("generate")
@click.option(
    "--out", "output_path", type=DIRECTORY, required=True, help="The directory for seed0000.png, seed0001.png, …"
)
@click.option("--weights", "weights_path", type=FILE, help="A file written by train.  [default: the bundled generator]")
@click.option("--count", "image_count", type=click.IntRange(1), default=64)
@click.option("--first-seed", type=click.IntRange(0), default=0)
@click.option(
    "--truncation",
    type=click.FloatRange(0, 3),
    help="Lower is cleaner and less varied.  [default: stored with the weights]",
)
@click.option(
    "--crossover", type=click.IntRange(1, 6), help="Switch to a second style of the same class at this layer."
)
@click.option(
    "--mix", multiple=True, metavar="NAME=A:0.9,B:0.1", help="Class shares.  [default: those of the training set]"
)
@click.option(
    "--keep-copies", is_flag=True, help="Skip the test for copies of the training faces, which takes most of the time."
)
@add_setting_options("device")
def generate_faces(
    output_path: Path, weights_path: Path | None, image_count: int, first_seed: int, mix: tuple[str, ...],
    keep_copies: bool, device: str | None, **options: Any,
) -> None:  # fmt: skip
    """Generate faces with a trained StyleGAN."""
    require_torch("Generating")
    from helpers.io import get_resource_path
    from helpers.stylegan import WEIGHTS_FILENAME, GeneratorModel, generate_images

    class_mix = parse_target(mix)
    for attribute, shares in class_mix.items():
        if not (min(shares.values()) >= 0 and 0 < sum(shares.values()) < math.inf):
            raise InputError(f"--mix shares must be finite, non-negative and not all zero; {attribute}={shares}.")
    settings = Options.validate_options({"device": device})
    model = GeneratorModel.load(weights_path or get_resource_path("data") / WEIGHTS_FILENAME, settings.device)
    seeds = range(first_seed, first_seed + image_count)
    table_path = generate_images(model, seeds, output_path, mix=class_mix, reject_copies=not keep_copies, **options)
    click.echo(f"Wrote {image_count} faces to {output_path}. {table_path.name} lists the requested classes of each.")
