"""Request values that every layer and the gRPC messages share."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from passerby.shared.errors import UsageError
from passerby.shared.media.files import InputFile
from passerby.shared.records import COLORS
from passerby.shared.timezones import parse_timezone

_COLOR_ALIASES = {"gray": "grey", "silver": "grey"}


@dataclass(frozen=True)
class Origin:
    """The camera and time that the user gives for files. They override the files' names and metadata."""

    camera: str | None = None
    recorded_at: datetime | None = None
    timezone: str | None = None
    """The zone of recording times that carry none: an IANA name or a UTC offset. By default the system's."""

    def __post_init__(self) -> None:
        if self.timezone is not None:
            parse_timezone(self.timezone)

    def check_against(self, files: Sequence[InputFile]) -> None:
        """Raise `UsageError` if `recorded_at` would apply to more than one of `files`."""
        if self.recorded_at and sum(file.has_media_name for file in files) > 1:
            raise UsageError(
                "a recording time belongs to one file: index the files one at a time to give theirs"
            )


@dataclass(frozen=True)
class Scope:
    """A filter on sightings. `source` is an id, or the absolute path of a file or directory."""

    camera: str | None = None
    source: str | None = None
    label: str | None = None
    after: datetime | None = None
    before: datetime | None = None
    source_ids: tuple[str, ...] = ()
    """Sources that count as part of `source`, because it holds a copy of them or a link to them."""
    color: str | None = None
    """One of `COLORS`. It may be given in any case, or as "gray" or "silver"."""

    def __post_init__(self) -> None:
        if self.color is not None:
            object.__setattr__(self, "color", _normalize_color(self.color))
        if self.source_ids and self.source is None:
            raise UsageError("source_ids extends source, which is missing")
        if self.after and self.before and self.after.timestamp() > self.before.timestamp():
            raise UsageError(f"no time is both after {self.after} and before {self.before}")


def _normalize_color(name: str) -> str:
    """Return the member of `COLORS` that `name` denotes, or raise `UsageError`."""
    color = name.strip().lower()
    color = _COLOR_ALIASES.get(color, color)
    if color not in COLORS:
        raise UsageError(f"color={name!r} must be one of {', '.join(COLORS)}")
    return color
