"""The arguments of each kind of audit, validated before any model is loaded."""

import os
from pathlib import Path
from typing import Annotated, Final, Literal

from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo, field_validator

from passerby.shared.config.base import SettingsModel
from passerby.shared.config.perception import Phrase
from passerby.shared.errors import BadInputError, UsageError
from passerby.shared.media.files import expand_path
from passerby.shared.runtime.hub import strip_scheme

_DEFAULT_ANONYMIZATION_MAX_RISK = 0.03
_MAX_REASON_LENGTH = 10_000
DEFAULT_TARGETS: Final = ("people", "plates")


def _expand_path(path: object, info: ValidationInfo) -> object:
    return expand_path(path, info.field_name or "path") if isinstance(path, str | os.PathLike) else path


def _resolve_path(path: Path) -> Path:
    """Return `path` without symbolic links. Unlike `Path.resolve`, this does not raise on a link loop."""
    return Path(os.path.realpath(path))


AbsolutePath = Annotated[Path, BeforeValidator(_expand_path), AfterValidator(Path.absolute)]
Style = Literal["auto", "fill", "inpaint", "figure"]


class AuditRequest(SettingsModel):
    """The options that every kind of audit has."""

    minutes: float = Field(4, ge=0)
    """The time budget for slower attacks and checks. Cheap ones, and any requested by name, always run."""
    max_risk: float | None = Field(None, ge=0, le=1)
    """How far above chance the upper bound of an attack's interval may be: 0.03 is 3 points of mAP."""
    show_people: bool = False
    """Include images of people in the report."""
    cache: AbsolutePath | None = None
    """A directory in which to keep vectors and scene graphs for later audits."""
    overwrite: bool = False
    """Replace files in the output directory that passerby did not write, or that were edited since."""

    @property
    def inputs(self) -> list[Path]:
        """The files and directories that the request names, other than a store."""
        return [value for key, value in self if isinstance(value, Path) and key != "store"]


class DatasetAudit(AuditRequest):
    """The arguments of `audit dataset`."""

    path: AbsolutePath
    graphs: AbsolutePath | None = None
    """A file with the scene graphs of the dataset's images. Without it, the describer generates them."""
    unlabelled: bool = False
    """Do not read file or directory names as labels."""
    crid: bool = False
    """Also train cRID's published configuration."""
    attacker: AbsolutePath | None = None
    """The output directory of `train attacker`, whose model runs as one more attack."""


class GraphsAudit(AuditRequest):
    """The arguments of `audit graphs`. `train`, `query` and `gallery` are files of scene graphs."""

    train: AbsolutePath
    query: AbsolutePath
    gallery: AbsolutePath
    crid: bool = False


class ModelAudit(AuditRequest):
    """The arguments of `audit model`."""

    model: str = Field(min_length=1)
    """A model's name or directory, or an `.npz` file of vectors."""
    people: AbsolutePath | None = None
    objects: AbsolutePath | None = None

    @field_validator("model")
    @classmethod
    def _expand_home_directory(cls, model: str) -> str:
        location = strip_scheme(model)
        return model.removesuffix(location) + os.path.expanduser(location)  # noqa: PTH111

    @property
    def inputs(self) -> list[Path]:
        if self.is_local:
            return [*super().inputs, Path(strip_scheme(self.model)).absolute()]
        return super().inputs

    @property
    def is_local(self) -> bool:
        """Whether `model` is a path, and not the name of a model on a hub or in a library."""
        name = strip_scheme(self.model)
        return name.startswith((".", "/")) or name.endswith(".npz") or os.path.exists(name)  # noqa: PTH110 (Path.exists can raise)


class StoreAudit(AuditRequest):
    """The arguments of `audit store`."""

    people: AbsolutePath
    store: AbsolutePath


class Anonymization(AuditRequest):
    """The arguments of `anonymize`, which audits its own output."""

    path: AbsolutePath
    out: AbsolutePath
    treatment: Literal["auto", "head", "targeted", "silhouette", "box"] = "auto"
    targets: tuple[Literal["people", "plates"], ...] = Field(DEFAULT_TARGETS, min_length=1)
    """What to redact. A string is split at its commas."""
    style: Style = "auto"
    """What replaces the covered pixels. "auto" is "figure" for the person of a crop, and otherwise "fill"."""
    also: tuple[Phrase, ...] = ()
    """The names of objects to redact in addition to `targets`."""
    corrections: AbsolutePath | None = None
    keep_audio: bool = False
    export: Literal["coco", "yolo", "mot", "cvat"] | None = None
    """The format in which the covered regions are also written."""
    reason: str = Field("", max_length=_MAX_REASON_LENGTH)
    """Why the files are redacted, for the redaction log."""
    operator: str | None = None
    """Who redacts them. A server sets it to the name of the caller's token; otherwise it is the account's."""
    start: float = Field(0.0, ge=0)
    end: float | None = None
    """The part of each video that is written, in seconds from its first frame."""
    rename: bool = False
    unlabelled: bool = False

    @field_validator("targets", mode="before")
    @classmethod
    def _split_targets(cls, targets: object) -> object:
        return [name.strip() for name in targets.split(",")] if isinstance(targets, str) else targets

    @field_validator("targets")
    @classmethod
    def _require_people_for_treatment(cls, targets: tuple[str, ...], info: ValidationInfo) -> tuple[str, ...]:
        """Return `targets` in their canonical order."""
        treatment = info.data.get("treatment", "auto")
        if "people" not in targets and treatment != "auto":
            raise ValueError(f'it must include "people", to whom treatment={treatment!r} applies')
        return tuple(sorted(set(targets)))

    @field_validator("end")
    @classmethod
    def _require_end_after_start(cls, end: float | None, info: ValidationInfo) -> float | None:
        start = info.data.get("start", 0.0)
        if end is not None and end <= start:
            raise ValueError(f"it must be > start={start:g}")
        return end

    @property
    def limit(self) -> float:
        """The highest risk that passes: `max_risk`, or its default."""
        return _DEFAULT_ANONYMIZATION_MAX_RISK if self.max_risk is None else self.max_risk

    def validate_paths(self) -> None:
        """Raise if an input is missing, or overlaps a directory that outputs are written to."""
        input_root = _resolve_path(self.path)
        output_root = _resolve_path(self.out)
        if output_root.is_relative_to(input_root):
            raise UsageError(
                f"the output directory {self.out} lies inside the input {self.path}: name one outside it"
            )
        for name in ("files", "earlier"):
            directory = _resolve_path(output_root / name)
            contains_input = any(_resolve_path(path).is_relative_to(directory) for path in self.inputs)
            if contains_input or directory.is_relative_to(input_root):
                raise UsageError(
                    f"{output_root / name} is for treated files alone: "
                    "keep the input, corrections and cache outside it"
                )
        for input_path in (self.path, self.corrections):
            if input_path and not os.path.exists(input_path):  # noqa: PTH110 (Path.exists can raise)
                raise BadInputError(f"{input_path} does not exist")


REQUEST_TYPES: dict[str, type[AuditRequest]] = {
    "dataset": DatasetAudit,
    "graphs": GraphsAudit,
    "model": ModelAudit,
    "store": StoreAudit,
    "anonymize": Anonymization,
}
