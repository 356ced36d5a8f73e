"""Every setting, once: its type, default and help. Commands, study files, notebooks and Python calls share them."""

import os
import re
import unicodedata
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    ValidatorFunctionWrapHandler,
    field_validator,
    model_validator,
)

from helpers.errors import InputError, format_suggestion

DEFAULT_MODEL = "google/siglip-base-patch16-224"
DEFAULT_REFERENCE = "london"
MIN_TILE_SIZE = 16
MISSING_VALUES = {"na", "n/a", "#n/a", "nan", "null", "-"}
PREDICTION_SUFFIXES = (".csv", ".tsv", ".xlsx", ".json")
METHOD_TITLES = {
    "human": "Human perception",
    "classifier": "Face classification",
    "paper": "Ridge",
    "paper_features": "Ridge on face features",
    "paper_repaired": "Ridge on face features, large λ",
    "resemblance": "Resemblance",
    "prompts": "Prompts",
    "checked": "Checked by people",
    "nearest": "Nearest neighbour",
    "coin": "Coin flip",
}

Attributes = Mapping[str, Sequence[str]]
ValueRange = Literal["0..1", "-1..1", "0..255", "0..65535", "imagenet"]
VALUE_RANGES = get_args(ValueRange)
Device = Literal["auto", "cpu", "cuda", "mps"]
FaceSelection = Literal["prominent", "largest", "all"]
ClassifierKind = Literal["prompts", "linear-head", "model", "predictions", "shipped", "none"]
NamedTarget = Literal["even", "reference"]
NAMED_TARGETS = get_args(NamedTarget)
TablePath = Annotated[str, Field(pattern=r"(?i)\.(csv|tsv|txt|xlsx|jsonl|parquet)$")]
Target = NamedTarget | dict[str, dict[str, float]] | TablePath


def _reject_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("should be a whole number")
    return value


Integer = Annotated[int, BeforeValidator(_reject_boolean)]
PositiveNumber = Annotated[float, Field(gt=0)]


class Options(BaseModel):
    """The settings that `run` and `label` share."""

    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True, allow_inf_nan=False)

    attributes: dict[str, list[str]] = Field(
        default={},
        description="Use only this attribute, or these of its classes. For a number, give the edges of its bins.",
    )
    signature: str = Field(
        default="deep", description="The features: deep, quick, tiles, histogram, colour or spatial."
    )
    model: str = Field(default=DEFAULT_MODEL, description="The network behind deep: a Hugging Face id or a directory.")
    device: Device = Field(
        default="auto", description="Where the network computes. With auto, a GPU if PyTorch has one."
    )
    detector: str = Field(
        default="yunet", description="The face detector: yunet, haar, or the path of YuNet's weights."
    )
    target: Target = Field(
        default="even",
        description="Shares to test: even, reference, gender=female:0.7,male:0.3, or a table of groups' targets.",
    )
    tile_size: str | None = Field(
        default=None, description="The size of one face in a grid, in pixels: 256 or 512x768."
    )
    value_range: ValueRange | None = Field(default=None, description="The range of an array's values.")
    seed: Integer = Field(default=0, ge=0, lt=2**31, description="Seeds every random choice.")
    lambda_rule: Literal["min", "1se"] | PositiveNumber = Field(
        default="min", description="The paper's penalty: min, 1se, or a positive number on glmnet's scale."
    )
    alpha: float = Field(default=0, ge=0, le=1, description="The paper's mixing parameter: 0 is ridge, 1 the lasso.")

    @classmethod
    def validate_options(cls, settings: Mapping[str, Any]) -> Self:
        """Build an instance. A blank value takes its default, and a misspelt or ill-typed one raises `InputError`."""
        for name in settings:
            if name not in cls.model_fields:
                raise InputError(f"There is no setting {name!r}. {format_suggestion(name.lower(), cls.model_fields)}")
        # NumPy and PyTorch values compare elementwise, so they are converted first.
        values = {name: value.tolist() if hasattr(value, "tolist") else value for name, value in settings.items()}
        values = {name: value for name, value in values.items() if value not in (None, "", "null", "~", ())}
        try:
            return cls(**values)
        except ValidationError as error:
            failure = error.errors()[0]
            choices = re.findall(r"'([^']+)'", str(failure.get("ctx", {}).get("expected", "")))
            message = failure["msg"].removeprefix("Value error, ").removeprefix("Input ").rstrip(".?")
            location = f"{failure['loc'][0]} = {values[str(failure['loc'][0])]!r}: " if failure["loc"] else ""
            punctuation = "?" if failure["msg"].endswith("?") else "."
            suggestion = format_suggestion(str(failure["input"]), choices)
            raise InputError(f"{location}{message}{punctuation} {suggestion}".strip()) from None

    @field_validator("attributes", mode="before")
    @classmethod
    def _parse_attributes(cls, value: Any) -> Any:
        return parse_attributes(value)

    @field_validator("target", mode="before")
    @classmethod
    def _parse_target(cls, value: Any) -> Any:
        if isinstance(value, list | tuple):
            value = ";".join(map(str, value))
        if isinstance(value, Path):
            return str(value)
        if isinstance(value, str) and "=" in value and not os.path.isfile(value):  # noqa: PTH113
            return parse_target(value.split(";"))
        if isinstance(value, Mapping) and all(isinstance(shares, Mapping) for shares in value.values()):
            return {
                normalize_column_name(attribute): {normalize_class_name(label): shares[label] for label in shares}
                for attribute, shares in value.items()
            }
        return value

    @field_validator("tile_size", mode="before")
    @classmethod
    def _parse_tile_size(cls, value: Any) -> str:
        sizes = [*map(str, value)] if isinstance(value, list | tuple) else re.split(r"\s*[x×X]\s*", str(value).strip())
        if len(sizes) > 2 or not all(size.isdecimal() and int(size) >= MIN_TILE_SIZE for size in sizes):
            raise ValueError(f"should be {MIN_TILE_SIZE} or more pixels, as 256 or 512x768")
        return "x".join(sizes)

    @field_validator("lambda_rule", mode="wrap")
    @classmethod
    def _parse_lambda_rule(cls, value: Any, validate_value: ValidatorFunctionWrapHandler) -> Any:
        try:
            return validate_value(value)
        except ValidationError:
            raise ValueError("should be min, 1se or a positive number") from None

    @field_validator("model", "detector", mode="before")
    @classmethod
    def _convert_path(cls, value: Any) -> str:
        return str(value)


class LabelOptions(Options):
    """The settings of `label` and `Auditor`."""

    method: Literal["resemblance", "paper", "prompts"] = Field(
        default="resemblance", description="Resemblance to the reference, the paper's rule, or zero-shot text prompts."
    )

    faces: FaceSelection = Field(
        default="prominent",
        description="Which faces of an image count. Prominent ones are about as large as the largest.",
    )
    max_skew: Annotated[float, Field(gt=0, lt=1)] | None = Field(
        default=None,
        description="A limit on the total variation from the target. Exit status: 0 within, 3 beyond, 4 inconclusive.",
    )

    @model_validator(mode="before")
    @classmethod
    def _set_default_signature(cls, values: dict[str, Any]) -> dict[str, Any]:
        return {"signature": "histogram"} | values if values.get("method") == "paper" else values

    @model_validator(mode="after")
    def _check_method_options(self) -> Self:
        if self.method != "paper" and (self.lambda_rule != "min" or self.alpha):
            raise ValueError(f"lambda_rule and alpha apply only to method='paper'; got method={self.method!r}")
        if self.method == "paper" and self.target != "even":
            raise ValueError(f"The paper's method tests an even split only; target={self.target!r}")
        if self.method == "paper" and self.max_skew:
            raise ValueError("max_skew needs intervals that allow for errors, which method='paper' does not have")
        return self


class Study(Options):
    """The settings of `run` and the notebooks. docs/settings.md explains each."""

    reference: str = "demo"
    views: Literal["all", "front"] = "all"
    framing: Literal["whole", "head"] = "whole"
    samples: str = "demo"
    n_samples: Integer = Field(default=64, ge=2, le=20_000)
    distance: str = "grey"
    n_folds: Integer = Field(default=10, ge=3)
    loss: Literal["logistic", "squared"] = "logistic"
    solver: Literal["native", "glmnet"] = "native"
    n_lambdas: Integer = Field(default=100, ge=0)
    extra_lambdas: list[PositiveNumber] = []
    tolerance: PositiveNumber = 2e-8
    ratings: list[str] = []
    panel_size: Integer = Field(default=10, ge=1)
    classifier: ClassifierKind = "prompts"
    classifier_source: str | None = None
    classifier_labels: dict[str, str] = {}
    n_splits: Integer = Field(default=10, ge=1)
    notebooks: str | None = None

    @property
    def paper_signature(self) -> str:
        """The name of the features behind `distance`."""
        return "histogram" if self.distance == "grey" else self.distance

    @property
    def solver_options(self) -> dict[str, Any]:
        """Keyword arguments for `cv_ridge`. A numeric `lambda_rule` is added to the grid."""
        fixed_lambdas = [] if isinstance(self.lambda_rule, str) else [self.lambda_rule]
        options = self.model_dump(include={"loss", "solver", "alpha", "n_lambdas", "tolerance"})
        return options | {"extra_lambdas": [*self.extra_lambdas, *fixed_lambdas]}

    @field_validator("ratings", mode="before")
    @classmethod
    def _wrap_single_path(cls, value: Any) -> Any:
        return [value] if isinstance(value, str) else value

    @model_validator(mode="before")
    @classmethod
    def _expand_classifier_path(cls, values: dict[str, Any]) -> dict[str, Any]:
        """`classifier: PATH` gives both the kind and the source."""
        source = values.get("classifier", "none")
        if source in get_args(ClassifierKind):
            return values
        kind = "predictions" if str(source).lower().endswith(PREDICTION_SUFFIXES) else "model"
        return values | {"classifier": kind, "classifier_source": source}


def normalize_class_name(text: str) -> str:
    """Return one spelling of a class, whatever its case and spacing; empty for a missing value.

    >>> [normalize_class_name(text) for text in ("Male", " MALE ", "N/A")]
    ['male', 'male', '']
    """
    name = " ".join(unicodedata.normalize("NFKC", text).lower().split()).removesuffix(".")
    return "" if name in MISSING_VALUES else name


def normalize_column_name(text: str) -> str:
    """Return `text` in lower case, with underscores for spaces."""
    return "_".join(unicodedata.normalize("NFKC", text).lower().split())


def parse_attributes(value: Any) -> dict[str, Any]:
    """Parse a string, list or mapping of attributes into the classes of each.

    >>> parse_attributes(["Gender", "race=Black, white"])
    {'gender': [], 'race': ['black', 'white']}
    """
    if isinstance(value, str | list | tuple):
        items = value.split(";") if isinstance(value, str) else map(str, value)
        value = dict(item.partition("=")[::2] for item in items if item.strip())
    if not isinstance(value, Mapping):
        raise InputError('should be written as "gender;race=black,white", or as a list or mapping')
    return {normalize_column_name(str(name)): _parse_classes(classes) for name, classes in value.items()}


def parse_target(items: Sequence[str]) -> dict[str, dict[str, float]]:
    """Parse the class shares of several attributes.

    >>> parse_target(["gender=female:0.7,male:0.3"])
    {'gender': {'female': 0.7, 'male': 0.3}}
    """
    target = {}
    try:
        for item in items:
            attribute, shares = item.split("=", 1)
            pairs = (part.rsplit(":", 1) for part in shares.split(","))
            target[normalize_column_name(attribute)] = {
                normalize_class_name(name): float(share) for name, share in pairs
            }
    except ValueError as error:
        raise InputError(f"Write shares as gender=female:0.7,male:0.3, not {' '.join(items)!r}.") from error
    return target


def _parse_classes(classes: Any) -> Any:
    labels = classes.split(",") if isinstance(classes, str) else classes or []
    if not isinstance(labels, list | tuple):
        return labels  # pydantic reports the wrong type.
    return list(dict.fromkeys(filter(None, (normalize_class_name(str(label)) for label in labels))))
