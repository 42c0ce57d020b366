"""The camera and the recording time that a file's name and directories state."""

import re
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta, timezone
from pathlib import Path

from passerby.shared.media.camera_names import choose_camera, find_camera_label
from passerby.shared.media.date_directories import DirectoryTree, parse_directories
from passerby.shared.media.files import PHOTO_SUFFIXES
from passerby.shared.media.name_times import NameTime, find_clock, parse_name_time
from passerby.shared.media.recorders import Convention, match_convention

_MINUTE_AND_SECOND = re.compile(r"([0-5]\d)[-_.:m]([0-5]\d)(?:s\d*)?", re.IGNORECASE)
_TWO_DIGITS = re.compile(r"[0-5]\d")
_ZERO_PADDED_COUNTER = re.compile(r"00\d{4}")


@dataclass(frozen=True)
class PathTime:
    """The recording time in a path."""

    candidates: tuple[datetime, ...] = ()
    """One time, none, or two if the order of day and month is ambiguous. Naive unless the zone is known."""
    source: str = ""
    """Either "name", or "directory" if the date is a directory's."""
    has_seconds: bool = True
    is_daylight_saving: bool = False
    has_start_in_metadata: bool = False

    @property
    def value(self) -> datetime | None:
        return self.candidates[0] if len(self.candidates) == 1 else None


def parse_path_time(path: Path) -> PathTime:
    """Return the time in `path`, by a recorder's convention and the general rules."""
    convention, match = match_convention(path) or (Convention(""), None)
    fields = match.groupdict() if match else {}
    if "epoch" in fields:
        return PathTime((datetime.fromtimestamp(int(fields["epoch"]), UTC),), "name")
    name_time, tree = _parse_path(path)
    if match and "hour" in fields:
        clock = time(int(fields["hour"]), int(fields["minute"]), int(fields["second"]))
        name_time = NameTime((), clock, True, "", "")
        first_directory = Path(match[0]).parts[0]
        tree = parse_directories(Path(match.string[: match.start()], first_directory))
    if name_time is None or name_time.clock is None:
        return PathTime()
    clock = name_time.clock
    if clock.tzinfo is None and convention.utc_offset_hours is not None:
        clock = clock.replace(tzinfo=timezone(timedelta(hours=convention.utc_offset_hours)))
    dates = _choose_dates(name_time.dates, tree.dates, convention.is_month_first)
    return PathTime(
        candidates=tuple(datetime.combine(day, clock) for day in dates),
        source="name" if name_time.dates else "directory",
        has_seconds=name_time.has_seconds,
        is_daylight_saving=bool(fields.get("daylight_saving")),
        has_start_in_metadata=convention.has_start_in_metadata,
    )


def find_time_in_path(path: Path) -> datetime | None:
    """Return the time in `path`, unless it is ambiguous. It is naive unless the path implies a zone."""
    return parse_path_time(path).value


def find_camera_in_path(path: Path) -> str:
    """Return the camera in `path`, by a recorder's convention or else the general rules."""
    convention, match = match_convention(path) or (Convention(""), None)
    camera = match.expand(convention.camera) if match else ""
    if match and convention.camera_is_in_device:
        device_names = parse_directories(Path(match.string[: match.start()])).names[-1:]
        camera = "-".join(name for name in [*device_names, camera] if name) or "unknown"
    if not camera:
        name_time, tree = _parse_path(path)
        if name_time is None:
            camera = choose_camera(path.stem, "", tree.names)
        else:
            # Beside only a date, the text in a photo's name is a title.
            is_title = name_time.clock is None and _is_photo(path)
            label = "" if is_title else find_camera_label(name_time)
            camera = choose_camera(f"{name_time.prefix}/{name_time.suffix}", label, tree.names)
    return camera.encode(errors="replace").decode()  # a file name need not be valid UTF-8


def _parse_path(path: Path) -> tuple[NameTime | None, DirectoryTree]:
    """Apply the general rules. A time of day without a date counts only below a date directory."""
    name_time = parse_name_time(path.stem)
    tree = parse_directories(path.parent)
    if name_time is None and tree.dates:
        if relative_time := _parse_time_within_hour(path, tree):
            return relative_time, tree
        name_time = find_clock(path.stem)
        if name_time and _is_counter(path, name_time, tree):
            name_time = None
    if name_time and name_time.clock:
        tree = parse_directories(path.parent, name_time.clock.hour)
    return name_time, tree


def _parse_time_within_hour(path: Path, tree: DirectoryTree) -> NameTime | None:
    """Parse a name that continues its directories' time: 15/30.00.mp4, 15/30.mp4 or 15/30/00.jpg."""
    if tree.hour is None:
        return None
    if match := _MINUTE_AND_SECOND.fullmatch(path.stem):
        return NameTime((), time(tree.hour, int(match[1]), int(match[2])), True, "", "")
    if not _TWO_DIGITS.fullmatch(path.stem):
        return None
    if tree.minute is not None:
        return NameTime((), time(tree.hour, tree.minute, int(path.stem)), True, "", "")
    if _is_photo(path):  # photos are numbered
        return None
    return NameTime((), time(tree.hour, int(path.stem)), False, "", "")


def _is_counter(path: Path, name_time: NameTime, tree: DirectoryTree) -> bool:
    """Return whether a time without a date is more likely a number, as in frame_000123 or clip_1-02."""
    digits = path.stem.removeprefix(name_time.prefix).removesuffix(name_time.suffix)
    if not name_time.has_seconds:
        return bool(name_time.prefix or name_time.suffix) and not re.search("[ap]", digits, re.IGNORECASE)
    if tree.hour == 0 or not _ZERO_PADDED_COUNTER.match(digits):
        return False
    has_generic_prefix = bool(name_time.prefix) and not find_camera_label(name_time)
    return _is_photo(path) or has_generic_prefix


def _choose_dates(
    name_dates: tuple[date, ...], directory_dates: tuple[date, ...], is_month_first: bool
) -> tuple[date, ...]:
    if not name_dates:
        return directory_dates
    confirmed_dates = tuple(day for day in name_dates if day in directory_dates)
    if len(confirmed_dates) == 1:
        return confirmed_dates
    return name_dates[:1] if is_month_first else name_dates


def _is_photo(path: Path) -> bool:
    return path.suffix.lower() in PHOTO_SUFFIXES
