"""The samples of a dataset, and functions that select among them."""

import unicodedata
from collections import Counter
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, NamedTuple, TypeVar

import numpy as np

from passerby.shared.records import Box

T = TypeVar("T")
Role = Literal["", "train", "query", "gallery"]

ROLES: dict[str, Role] = {
    "bounding_box_train": "train",
    "train": "train",
    "bounding_box_test": "gallery",
    "gallery": "gallery",
    "test": "gallery",
    "query": "query",
}
JUNK_IDENTITY = "-1"
"""In a file name it excludes the image, as in Market-1501's protocol. Elsewhere it marks a distractor."""
FROM_TRACKS = (
    "Each person's first views are matched against their last in the same video. Light, camera and clothes "
    "are the same in both, which flatters the attacker."
)
_VIEWS_PER_TRACK_END = 3
_VIEWS_PER_IDENTITY = 4


@dataclass(frozen=True)
class Sample:
    """One person or object in one image."""

    path: Path
    identity: str = ""
    """Empty for a distractor."""
    camera: str = ""
    """Empty where it is unknown."""
    role: Role = ""
    box: Box | None = None
    """None for the whole image."""
    frame: int | None = None
    """The index of the frame in a video, from 0."""
    mask: tuple[Path, int] | None = None
    """The path of a label image, and this sample's label in it."""
    is_person: bool = False
    """True for a person in a dataset of objects."""
    groups: tuple[tuple[str, str], ...] = ()
    """The further columns of a table of labels, such as ("site", "north")."""


class SkippedInput(NamedTuple):
    """A file or row that was not used, and the cause."""

    name: str
    cause: str


@dataclass
class Dataset:
    """The labelled samples and unlabelled files under `root`. `layout` describes their format to users."""

    root: Path
    layout: str
    samples: list[Sample] = field(default_factory=list)
    unlabelled: list[Path] = field(default_factory=list)
    problems: list[SkippedInput] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    unidentified_samples: list[Sample] = field(default_factory=list)
    """Rows that are valid except for an empty identity. They locate a person but cannot be scored."""
    box_errors: dict[Path, str] = field(default_factory=dict)
    """For each media file with a labelled box that cannot be read, the first error."""
    ignored_tables: dict[Path, str] = field(default_factory=dict)
    """For each CSV file that was not read as labels, the reason."""

    def get_relative_name(self, path: Path) -> str:
        return str(path.relative_to(self.root) if path.is_relative_to(self.root) else path)

    @property
    def first_problem(self) -> str:
        """The first skipped input and its cause as a suffix for an error message, or "" if there is none."""
        return ": {}: {}".format(*self.problems[0]) if self.problems else ""

    def record_skipped(self, path: Path, cause: object) -> None:
        self.problems.append(SkippedInput(self.get_relative_name(path), str(cause)))


def sample_evenly(items: list[T], max_count: int) -> list[T]:
    """Return at most `max_count` of `items`, evenly spaced from the first to the last."""
    indices = np.linspace(0, len(items) - 1, min(max_count, len(items))).round().astype(int)
    return [items[index] for index in indices]


def group_by_identity(samples: list[Sample]) -> dict[str, list[int]]:
    """Return the row indices of each identity in `samples`. Distractors are omitted."""
    rows_by_identity: dict[str, list[int]] = {}
    for row, sample in enumerate(samples):
        if sample.identity:
            rows_by_identity.setdefault(sample.identity, []).append(row)
    return rows_by_identity


def sample_track_ends(samples: list[Sample]) -> dict[int, Sample]:
    """Return a few samples from the first and the last third of each track, by row index.

    Their cameras become "early" and "late", so that the protocol matches one end against the other.
    """
    selected: dict[int, Sample] = {}
    for rows in group_by_identity(samples).values():
        if len(rows) < 2:
            continue
        third = max(len(rows) // 3, 1)
        for camera, end_rows in (("early", rows[:third]), ("late", rows[-third:])):
            for row in sample_evenly(end_rows, _VIEWS_PER_TRACK_END):
                selected[row] = replace(samples[row], camera=camera)
    return selected


def sample_identities(samples: list[Sample], max_count: int) -> dict[int, Sample]:
    """Return at most `max_count` samples by row index: a few of each of many identities, across cameras."""
    if len(samples) <= max_count:
        return dict(enumerate(samples))
    groups = list(group_by_identity(samples).values())
    groups = [rows for rows in groups if len(rows) > 1] or groups
    views_per_identity = min(_VIEWS_PER_IDENTITY, max(map(len, groups), default=1))
    groups = sample_evenly(groups, max_count // views_per_identity)
    selected = {}
    for rows in groups:
        rows_by_camera = sorted(rows, key=lambda row: samples[row].camera)
        for row in sample_evenly(rows_by_camera, max_count // len(groups)):
            selected[row] = replace(samples[row], role="")
    return selected


def pair_paths(first: list[Path], second: list[Path]) -> dict[int, int]:
    """Map indices of `first` to indices of `second` whose last one to three path parts match uniquely."""
    pairs: dict[int, int] = {}
    first = [Path(unicodedata.normalize("NFC", str(path))) for path in first]
    second = [Path(unicodedata.normalize("NFC", str(path))) for path in second]
    for depth in (1, 2, 3):
        first_suffixes = [path.parts[-depth:] for path in first]
        second_suffixes = [path.parts[-depth:] for path in second]
        counts = Counter(first_suffixes + second_suffixes)
        second_indices = {suffix: index for index, suffix in enumerate(second_suffixes)}
        for index, suffix in enumerate(first_suffixes):
            if counts[suffix] == 2 and suffix in second_indices:
                pairs[index] = second_indices[suffix]
    return pairs
