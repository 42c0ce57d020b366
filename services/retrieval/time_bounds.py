"""Parsing of clock times, each of which names a whole period: a day, an hour, a minute and so on."""

import calendar
import logging
import re
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta

from passerby.shared.errors import UsageError

Clock = datetime | date | str
"""A datetime, a date, or ISO 8601 text. Without a time zone, it is in the local one."""

_MICROSECOND = timedelta(microseconds=1)
_HOUR = timedelta(hours=1)
_DAY = timedelta(days=1)
# The conversion of a local time overflows within a day of these limits, which callers use for "no bound".
_MIN_LOCAL_TIME = datetime.combine(date.min + 2 * _DAY, time.min)
_MAX_LOCAL_TIME = datetime.combine(date.max - 2 * _DAY, time.min)
_MONTH = re.compile(r"(\d{4})-(\d\d)")
_WEEK = re.compile(r"\d{4}-?W\d\d")
_DATE_AND_TIME = re.compile(
    r"""
    (?: (?P<date> \d{4}-?\d\d-?\d\d | \d{4}-?W\d\d-?\d ) | (?P<year> \d{4} ) -? (?P<day_of_year> \d{3} ) )
    (?:
        [T_\ ]
        (?P<time> \d\d (?P<minute> :?\d\d (?P<second> :?\d\d (?P<fraction> [.,]\d+ )? )? )? )
        \ ? (?P<offset> Z | [+-][\d:]+ )?
    )?
    """,
    re.VERBOSE,
)

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Period:
    """The first and last microsecond that a clock time names. Both are naive if it has no zone."""

    first: datetime
    last: datetime


def parse_period(value: Clock, parameter: str) -> Period:
    """Return the period that `value` names. A `datetime` names one instant."""
    if isinstance(value, datetime):
        return Period(value, value if value.tzinfo else value.replace(fold=1))
    if isinstance(value, date):
        return _build_period(datetime.combine(value, time.min), _DAY)
    if not isinstance(value, str):
        raise UsageError(f"{parameter} must be a datetime, a date or a str, not {type(value).__name__}")
    try:
        return _parse_text(value.strip().upper())
    except (ValueError, OverflowError) as error:
        raise UsageError(
            f"{parameter}={value!r} is not a time such as 2024-03-17, 2024-03-17T15:30 "
            "or 2024-03-17T15:30+01:00"
        ) from error


def parse_time_bounds(after: Clock | None, before: Clock | None) -> tuple[datetime | None, datetime | None]:
    """Return the first instant of `after` and the last instant of `before`. Both bounds are inclusive."""
    lower_bound = None if after is None else _localize_period(after, "after").first
    upper_bound = None if before is None else _localize_period(before, "before").last
    return lower_bound, upper_bound


def _localize_period(value: Clock, parameter: str) -> Period:
    """Return the period of `value` in the local time zone. Errors and warnings name `parameter`."""
    period = parse_period(value, parameter)
    try:
        first = _to_local_timezone(period.first)
        last = _to_local_timezone(period.last)
    except (ValueError, OverflowError, OSError) as error:
        raise UsageError(f"{parameter}={value!r} is out of range") from error
    if first > last:
        raise UsageError(
            f"{parameter}={value!r} does not exist in the local time zone: daylight-saving time skips it"
        )
    wall_clock_duration = period.last - period.first
    if wall_clock_duration < _HOUR and last - first > wall_clock_duration:
        log.warning(
            "warning: %s=%s occurs twice, since daylight-saving time ends: both occurrences are included",
            parameter,
            value,
        )
    return Period(first, last)


def _to_local_timezone(value: datetime) -> datetime:
    """Return `value` as an aware datetime in the local time zone."""
    if value.tzinfo is None:
        value = min(max(value, _MIN_LOCAL_TIME), _MAX_LOCAL_TIME)
        # Before Python 3.11.4, astimezone() ignores PEP 495 for a skipped time, and timestamp() does not.
        value = datetime.fromtimestamp(value.timestamp(), UTC)
    return value.astimezone()


def _build_period(first: datetime, duration: timedelta) -> Period:
    """Return the period of `duration` that starts at `first`."""
    # The arithmetic is in wall-clock time, so a day may have 23 or 25 hours.
    last = first + (duration - _MICROSECOND)
    return Period(first, last.replace(fold=1))  # of a repeated time, the second occurrence


def _parse_text(text: str) -> Period:
    """Parse an ISO 8601 month, week, date, or date and time. Raises `ValueError` for other `text`."""
    if match := _MONTH.fullmatch(text):
        year, month = map(int, match.groups())
        day_count = calendar.monthrange(year, month)[1]
        return _build_period(datetime.combine(date(year, month, 1), time.min), day_count * _DAY)
    if _WEEK.fullmatch(text):
        return _build_period(datetime.fromisoformat(text), 7 * _DAY)
    match = _DATE_AND_TIME.fullmatch(text)
    if match is None:
        raise ValueError(f"text={text!r} is not ISO 8601")
    time_of_day = time.min
    if match["time"]:
        time_of_day = time.fromisoformat(match["time"] + (match["offset"] or ""))
    return _build_period(datetime.combine(_parse_date(match), time_of_day), _get_resolution(match))


def _parse_date(match: re.Match[str]) -> date:
    """Return the calendar, week or ordinal date in a `match` of `_DATE_AND_TIME`."""
    if match["date"]:
        return date.fromisoformat(match["date"])
    year = int(match["year"])
    day = date(year, 1, 1) + (int(match["day_of_year"]) - 1) * _DAY
    if day.year != year:
        raise ValueError(f"day_of_year={match['day_of_year']} is out of range for {year}")
    return day


def _get_resolution(match: re.Match[str]) -> timedelta:
    """Return the duration of the smallest unit that the text states."""
    if match["fraction"]:
        digit_count = len(match["fraction"]) - 1
        return max(timedelta(seconds=10**-digit_count), _MICROSECOND)
    if match["second"]:
        return timedelta(seconds=1)
    if match["minute"]:
        return timedelta(minutes=1)
    if match["time"]:
        return _HOUR
    return _DAY
