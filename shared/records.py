"""The values that the Python API returns and `--json` prints.

Boxes are (x1, y1, x2, y2) in pixels of the image as a player shows it. Times are seconds from the
first frame. Clock times carry their time zone.
"""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal

Box = tuple[float, float, float, float]

UNKNOWN_LABEL = "object"
"""The label of an object whose class is unknown."""
COLORS = ("black", "white", "grey", "red", "orange", "yellow", "green", "blue", "purple", "pink", "brown")


@dataclass(frozen=True)
class View:
    """One stored image of a sighting."""

    id: str
    time: float
    box: Box


@dataclass(frozen=True)
class Sighting:
    """One object, tracked through one source."""

    id: str
    source: str
    label: str
    start: float
    end: float
    views: tuple[View, ...]
    source_id: str
    camera: str
    clock_start: datetime | None
    clock_end: datetime | None
    color: str | None = None
    """One of `COLORS`. None if the color is unclear or unrecorded, or the footage is monochrome."""
    confidence: float | None = None
    """The estimated probability that the best label is right. None if it is unrecorded."""


@dataclass(frozen=True)
class Hit:
    """A sighting that a search found, with the view that matched best."""

    score: float
    strong: bool
    sighting: Sighting
    view: View


@dataclass(frozen=True)
class Still:
    """A frame with its people masked. The JPEG of a very large frame is scaled down."""

    jpeg: bytes
    time: float
    width: int
    height: int


@dataclass(frozen=True)
class Choice:
    """A hit that is to be exported."""

    view_id: str
    score: float
    strong: bool


@dataclass(frozen=True)
class CaseFile:
    csv: bytes
    html: bytes


@dataclass(frozen=True)
class Overview:
    """What a store holds, for choosing filters."""

    sources: int
    sightings: int
    people_kept_out: int
    cameras: tuple[str, ...]
    labels: tuple[str, ...]
    undated: int
    """Sources with no recording time, which a filter by time leaves out."""


@dataclass(frozen=True)
class Source:
    """One indexed video or photo. `recorded_at` includes its camera's clock correction."""

    id: str
    path: str
    sha256: str
    camera: str
    recorded_at: datetime | None
    seconds: float
    status: Literal["indexed", "partial"]
    reason: str
    sightings: int
    people_kept_out: int
    method: str
    """The profile and vocabulary that it was indexed with."""
    time_source: str = ""
    """Where `recorded_at` came from: "user", "name", "directory", "metadata", "stream" or "unknown".

    It is empty if there is no recording time.
    """
    time_warning: str = ""
    """A warning about `recorded_at`, such as an ambiguous daylight-saving time."""


@dataclass(frozen=True)
class Outcome:
    """What indexing did with one file."""

    path: str
    status: Literal["indexed", "partial", "skipped", "failed"]
    reason: str = ""
    """Why the status is not "indexed", or why an indexed file has no sightings."""
    source_id: str | None = None
    sightings: int = 0
    people_kept_out: int = 0
    seconds: float = 0.0
    warning: str = ""
    """A warning about a file that was stored, such as an ambiguous daylight-saving time."""


@dataclass(frozen=True)
class Progress:
    """The progress of indexing. `done` runs from 0 to 1 over all files."""

    path: str
    done: float
    outcome: Outcome | None = None
    """Given once for each file, when it is finished."""


@dataclass(frozen=True)
class Fault:
    """A problem that `check` found in a store."""

    problem: str
    mended: bool


@dataclass(frozen=True)
class Job:
    """An indexing job on a server."""

    id: str
    state: Literal["running", "done", "cancelled", "failed"]
    error: str
    done: float
    files: int
    files_finished: int
    files_failed: int = 0
    """The finished files whose status is "failed" or "partial"."""


@dataclass(frozen=True)
class LogEntry:
    """One entry of the query log. `hash` covers every other field and the entry before."""

    number: int
    time: str
    user: str
    action: str
    purpose: str
    query: dict[str, object]
    outcome: str
    sources: tuple[str, ...]
    hash: str
