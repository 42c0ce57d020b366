"""Parsing of dates, times of day and UTC offsets in the name of a file or directory."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, time, timedelta, timezone

_MONTH_NAMES = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH_NAME_ENDINGS = "uary|ruary|ch|il|e|y|ust|t|tember|ober|ember"
_MONTH_NAME = rf"(?<![a-z])(?P<month>{'|'.join(_MONTH_NAMES)})(?:{_MONTH_NAME_ENDINGS})?"
_YEAR = r"(?P<year>(?:19|20)\d\d)"
_DATE_PATTERNS = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        rf"(?<!\d){_YEAR}[-_.y]?(?P<month>\d\d)[-_.m]?(?P<day>\d\d)(?:d(?=\d))?",
        rf"(?<!\d){_YEAR}[-_.年](?P<month>\d\d?)[-_.月](?P<day>\d\d?)(?!\d)日?",
        rf"(?<!\d){_YEAR}[-_. ]?{_MONTH_NAME}[-_. ]?(?P<day>\d\d?)(?!\d)",
        rf"(?<!\d)(?P<first>\d\d?)(?P<separator>[-_.])(?P<second>\d\d?)(?P=separator){_YEAR}(?!\d)",
        rf"(?<!\d)(?P<first>\d\d)(?P<second>\d\d){_YEAR}(?!\d)",
        rf"(?<!\d)(?P<day>\d\d?)[-_. ]{{0,2}}{_MONTH_NAME}[-_., ]{{0,2}}{_YEAR}(?!\d)",
        rf"{_MONTH_NAME}[-_. ]{{0,2}}(?P<day>\d\d?)[-_., ]{{1,2}}{_YEAR}(?!\d)",
    )
]
_DATE_TIME_SEPARATOR = re.compile(
    # The words are "at" in the languages of macOS screenshots and messengers.
    r"[-_,.@\s]{0,3}(?:(?:T|at|um|à|a\u0300|a las?|alle|om|às|a\u0300s|o|kl\.?|klo|в)[-_\s]?)?",
    re.IGNORECASE,
)
_MERIDIEM = r"[ap]\.?\s?m(?![a-z])\.?|nachm\.|vorm\.|上午|下午|午前|午後|오전|오후"
_AFTERNOON_PREFIXES = ("p", "nachm", "下午", "午後", "오후")
_CLOCK_PATTERNS = [
    re.compile(
        rf"(?:(?P<meridiem_before>{_MERIDIEM})[-_\s]?)?(?:{pattern})(?!\d)"
        rf"(?:[-_\s]?(?P<meridiem_after>{_MERIDIEM}))?",
        re.IGNORECASE,
    )
    for pattern in (
        r"(?P<hour>\d\d?)(?P<separator>[-_.:\ua789\s])(?P<minute>\d\d)(?P=separator)(?P<second>\d\d)(?:[.,]\d+)?",
        r"(?P<hour>\d\d?)[h时時][-_]?(?P<minute>\d\d)[m分][-_]?(?P<second>\d\d)[s秒]?",
        r"(?P<hour>\d\d)(?P<minute>\d\d)[-_.]?(?P<second>\d\d)(?:\d{3}|\d{6}|[.,]\d+)?",
        r"(?P<hour>\d\d)[-_.](?P<minute>\d\d)(?P<second>\d\d)",
        r"(?P<hour>\d\d?)(?P<separator>[-.:h])(?P<minute>\d\d)",
        # Without a separator, "T" or a meridiem, these digits are more often a counter.
        r"(?<=T)(?P<hour>\d\d)(?P<minute>\d\d)",
        rf"(?P<hour>\d\d?)(?:_?(?P<minute>\d\d))?(?=[-_\s]?(?:{_MERIDIEM}))",
    )
]
_CLOCK_START = re.compile(r"(?<![^\W_])(?<!\d[.:])\d")
_IP_ADDRESS = re.compile(r"(?<![\d.])\d{1,3}(?:\.\d{1,3}){3}(?!\d)")

_MILLISECONDS = r"(?:[-_]\d{3})?"
_OFFSET_PATTERNS = [
    re.compile(_MILLISECONDS + pattern, re.IGNORECASE)
    for pattern in (
        r"[-_\s(]{0,2}(?:UTC|GMT)\s?(?P<sign>[-+\u2212])(?P<hours>\d\d?)(?:[-_.:]?(?P<minutes>00|30|45))?(?!\d)",
        r"[_\s]?(?P<sign>\+)(?P<hours>\d\d)(?:[-_.:]?(?P<minutes>00|30|45))?(?!\d)",
        # A hyphen also starts a counter or the end of a range, such as -15.31.00.
        r"[_\s]?(?P<sign>[-\u2212])(?P<hours>0[1-9]|1[0-2])[-_:]?(?P<minutes>00|30)(?!\d|[-_.:]\d\d(?!\d))",
    )
]
_MAX_OFFSET = timedelta(hours=14)
_UTC_DESIGNATOR = re.compile(_MILLISECONDS + r"(?:Z|[-_\s(]{0,2}(?:UTC|GMT))(?![a-z])", re.IGNORECASE)
_ZONE_ABBREVIATION = re.compile(r"[-_\s]?([A-Z]{3,4})(?![A-Za-z])")
_OFFSET_HOURS = {
    "HST": -10, "AKST": -9, "AKDT": -8, "PST": -8, "PDT": -7, "MST": -7, "MDT": -6, "CDT": -5,
    "EST": -5, "EDT": -4, "BST": 1, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3, "JST": 9, "KST": 9,
    "AWST": 8, "ACST": 9.5, "ACDT": 10.5, "AEST": 10, "AEDT": 11, "NZST": 12, "NZDT": 13,
}  # fmt: skip
"""CST and IST are absent, because each is in wide use for several zones."""


@dataclass(frozen=True)
class NameTime:
    """A date, a time of day, or both, and the text on either side."""

    dates: tuple[date, ...]
    """It has two items if the order of day and month is ambiguous, with the month-first reading first."""
    clock: time | None
    """It is aware if the name states a zone."""
    has_seconds: bool
    prefix: str
    suffix: str


def parse_name_time(name: str) -> NameTime | None:
    """Return the first date with a time of day in `name`, or else its first date, or None."""
    found_dates = list(_find_dates(name))
    for match, dates in found_dates:
        separator = _DATE_TIME_SEPARATOR.match(name, match.end())
        assert separator is not None  # the pattern matches an empty string
        if found := _parse_clock(name, separator.end()):
            return NameTime(dates, found.clock, found.has_seconds, name[: match.start()], found.suffix)
    for match, dates in found_dates:
        prefix = name[: match.start()]
        suffix = name[match.end() :]
        if suffix[:1].isdigit():
            continue
        if found := find_clock(prefix, require_separators=True):
            return NameTime(dates, found.clock, found.has_seconds, found.prefix, suffix)
        if found := find_clock(suffix, require_separators=True):
            return NameTime(dates, found.clock, found.has_seconds, prefix + found.prefix, found.suffix)
        return NameTime(dates, None, False, prefix, suffix)
    return None


def find_clock(name: str, require_separators: bool = False) -> NameTime | None:
    """Return the first time of day in a `name` without a date.

    With `require_separators`, only a form such as 15.30.00 counts, and neither 153000 nor 15.30.
    """
    masked_name = _IP_ADDRESS.sub(_mask_ip_address, name)
    for start in _CLOCK_START.finditer(masked_name):
        found = _parse_clock(name, start.start())
        if found is None:
            continue
        has_separators = not name[start.start() : start.start() + 3].isdigit()
        if not require_separators or (found.has_seconds and has_separators):
            return found
    return None


def _mask_ip_address(match: re.Match[str]) -> str:
    has_milliseconds = re.fullmatch(r"\d\d\.\d\d\.\d\d\.\d{3}", match[0]) and match.start() == 0
    return match[0] if has_milliseconds else "x" * len(match[0])


def _find_dates(name: str) -> Iterator[tuple[re.Match[str], tuple[date, ...]]]:
    """Yield every valid date, in the order of `_DATE_PATTERNS`. Matches may overlap."""
    for pattern in _DATE_PATTERNS:
        position = 0
        while match := pattern.search(name, position):
            if dates := _build_dates(match.groupdict()):
                yield match, dates
            position = match.start() + 1


def _build_dates(fields: dict[str, str]) -> tuple[date, ...]:
    if "first" in fields:
        readings = [(fields["first"], fields["second"]), (fields["second"], fields["first"])]
    else:
        readings = [(fields["month"], fields["day"])]
    dates = []
    for month, day in readings:
        with suppress(ValueError):
            month_number = int(month) if month.isdigit() else _MONTH_NAMES.index(month.lower()) + 1
            dates.append(date(int(fields["year"]), month_number, int(day)))
    return tuple(dict.fromkeys(dates))


def _parse_clock(name: str, position: int) -> NameTime | None:
    """Return the time of day that starts at `position`, with the zone that follows it."""
    for pattern in _CLOCK_PATTERNS:
        match = pattern.match(name, position)
        if match is None:
            continue
        fields = match.groupdict()
        hour = int(fields["hour"])
        if meridiem := fields["meridiem_before"] or fields["meridiem_after"]:
            hour = _convert_to_24_hours(hour, meridiem)
        zone, end = _parse_zone(name, match.end())
        try:
            clock = time(hour, int(fields["minute"] or 0), int(fields.get("second") or 0), tzinfo=zone)
        except ValueError:
            return None
        return NameTime((), clock, "second" in fields, name[:position], name[end:])
    return None


def _convert_to_24_hours(hour: int, meridiem: str) -> int:
    if hour > 12:
        return hour
    if meridiem.lower().startswith(_AFTERNOON_PREFIXES):
        return hour % 12 + 12
    return hour % 12


def _parse_zone(name: str, position: int) -> tuple[timezone | None, int]:
    """Return the zone that starts at `position`, if any, and the index of the text after it."""
    for pattern in _OFFSET_PATTERNS:
        if match := pattern.match(name, position):
            offset = timedelta(hours=int(match["hours"]), minutes=int(match["minutes"] or 0))
            if offset > _MAX_OFFSET:
                return None, match.end()
            return timezone(offset if match["sign"] == "+" else -offset), match.end()
    if match := _UTC_DESIGNATOR.match(name, position):
        return UTC, match.end()
    match = _ZONE_ABBREVIATION.match(name, position)
    if match and match[1] in _OFFSET_HOURS:
        return timezone(timedelta(hours=_OFFSET_HOURS[match[1]])), match.end()
    return None, position
