"""Signatures, by which a rerun decides whether an output is up to date."""

import hashlib
import json
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

from passerby.services.anonymization.cached_detector import METHOD_VERSION
from passerby.services.anonymization.rendering import AnonymizationInput
from passerby.services.anonymization.treatments import Treatment
from passerby.services.audit.requests import DEFAULT_TARGETS, Anonymization
from passerby.shared.config.settings import Settings
from passerby.shared.datasets.file_errors import convert_file_errors
from passerby.shared.errors import BadInputError
from passerby.shared.media import files
from passerby.shared.media.reading import validate_input_file


class Signature(NamedTuple):
    request_hash: str
    """Changes with the input's content and with anything that the user requests for it."""
    method: str
    """Changes when an upgrade of passerby would write the output differently."""


@dataclass(frozen=True)
class InputVersion:
    """The content of an input at the start of a run. The defaults stand for a file that cannot be read."""

    sha256: str = ""
    state: tuple[int, int] | None = None
    """Its size and modification time, which detect a change later in the run."""


def compute_file_digest(path: Path) -> str:
    """Return the SHA-256 of `path`, or "" unless it is a readable regular file."""
    try:
        return files.compute_sha256(path) if path.is_file() else ""
    except OSError:
        return ""


def read_input_version(found: files.InputFile) -> InputVersion:
    try:
        with convert_file_errors():
            validate_input_file(found)
            state = files.get_size_and_mtime(found.path)
    except BadInputError:  # reported when the file is written
        return InputVersion()
    return InputVersion(compute_file_digest(found.path), state)


def get_method() -> str:
    return f"{version('passerby')} {METHOD_VERSION}"


def compute_request_hash(
    request: Anonymization,
    settings: Settings,
    file: AnonymizationInput,
    input_sha256: str,
    treatment: Treatment,
) -> str:
    grounding_dino = settings.grounding_dino
    fields = {
        "input_sha256": input_sha256,
        "corrections": sorted({(row.adds, row.box, row.start, row.end) for row in file.corrections.rows}),
        "labelled_boxes": list(file.labelled_boxes.items()),
        "is_crop": file.is_crop,
        "requested_treatment": request.treatment,
        "treatment": treatment.label,
        "also": sorted(set(request.also)),
        "keep_audio": request.keep_audio,
        "rename": request.rename,
        "segmenter": settings.segmenter,
        "grounding_dino": grounding_dino.fill_released_defaults().model_dump() if grounding_dino else None,
    }
    # An option is added only if it is set, so that the hashes of earlier releases stay valid.
    if request.targets != DEFAULT_TARGETS:
        fields["targets"] = request.targets
    if request.style != "auto":
        fields["style"] = request.style
    if request.rename and file.keeps_directory:
        fields["keeps_directory"] = True
    if (request.start or request.end) and file.path.suffix.lower() not in files.PHOTO_SUFFIXES:
        fields["time_range"] = [request.start, request.end]
    return hashlib.sha256(json.dumps(fields).encode()).hexdigest()
