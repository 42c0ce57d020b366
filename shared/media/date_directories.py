"""Parsing of directory trees that are ordered by date and hour."""

import re
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path

from passerby.shared.media.name_times import parse_name_time

_YEAR = r"(?P<year>(?:19|20)\d\d)"
_DATE_PATTERNS = [
    re.compile(pattern + "/", re.IGNORECASE)
    for pattern in (
        _YEAR + r"(?:/|[-_.y]?)(?P<month>\d\d)[-_.m/]?(?P<day>\d\d)(?:[-_.dT\s]?(?P<hour>[01]\d|2[0-3])h?)?",
        _YEAR + r"[-_./](?P<month>\d\d?)[-_./](?P<day>\d\d?)",
        _YEAR + r"/(?P<month>0?[1-9]|1[0-2])",
        _YEAR + r"[-_.]?(?P<month>0[1-9]|1[0-2])",
        _YEAR,
    )
]
"""Each matches one to three directories."""
_HOUR = re.compile(r"([01]?\d|2[0-3])(?:h|hour|[-_.:]?00)?", re.IGNORECASE)
_MINUTE = re.compile(r"[0-5]\d")
_MAX_DIRECTORIES_BELOW_DATE = 2
"""Not counting an hour or a minute. A date further above a file is usually that of a backup or a case."""


@dataclass
class DirectoryTree:
    """What the directories above a file state."""

    dates: tuple[date, ...] = ()
    hour: int | None = None
    minute: int | None = None
    names: list[str] = field(default_factory=list)
    """The other directories, outermost first."""

    def set_date(self, dates: tuple[date, ...], hour: int | None = None) -> None:
        self.dates = dates
        self.hour = hour
        self.minute = None


def parse_directories(directory: Path, file_hour: int | None = None) -> DirectoryTree:
    """Split `directory` into its date, hour and minute and the remaining names.

    `file_hour` is the hour in the file's name. A number that differs from it is a channel, not an hour.
    """
    parts = [part for part in directory.parts if part != directory.anchor]
    tree = DirectoryTree()
    depth_below_date = 0
    while parts:
        if part_count := _read_numeric_date(parts, tree):
            parts = parts[part_count:]
            depth_below_date = 0
            continue
        part = parts.pop(0)
        hour = _HOUR.fullmatch(part)
        if found := parse_name_time(part):
            label = f"{found.prefix.strip('-_., ')} {found.suffix.strip('-_., ')}".strip()
            if label:
                tree.names.append(label)
            # A labelled directory, such as "case 2024-03-17", dates only the files directly in it.
            depth_below_date = _MAX_DIRECTORIES_BELOW_DATE if label else 0
            tree.set_date(found.dates if found.clock is None else ())
        elif tree.dates and tree.hour is None and hour and _is_hour(int(hour[1]), file_hour):
            tree.hour = int(hour[1])
        elif tree.hour is not None and tree.minute is None and _MINUTE.fullmatch(part):
            tree.minute = int(part)
        else:
            tree.names.append(part)
            depth_below_date += 1
            if depth_below_date > _MAX_DIRECTORIES_BELOW_DATE:
                tree.set_date(())
    return tree


def _read_numeric_date(parts: list[str], tree: DirectoryTree) -> int:
    """Set the date of `tree` from the start of `parts`. Return the number of parts that it takes up."""
    text = "/".join(parts) + "/"
    for pattern in _DATE_PATTERNS:
        match = pattern.match(text)
        if match is None:
            continue
        fields = match.groupdict()
        with suppress(ValueError):
            dates: tuple[date, ...] = ()
            if "day" in fields:
                dates = (date(int(fields["year"]), int(fields["month"]), int(fields["day"])),)
            tree.set_date(dates, int(fields["hour"]) if fields.get("hour") else None)
            return match[0].count("/")
    return 0


def _is_hour(number: int, file_hour: int | None) -> bool:
    # A segment that starts at the end of an hour may be filed under the next one, and the reverse.
    return file_hour is None or (number - file_hour) % 24 in {0, 1, 23}
