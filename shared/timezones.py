"""Parsing of the time zone that a user names."""

import re
import zoneinfo
from datetime import UTC, timedelta, timezone, tzinfo

from passerby.shared.errors import UsageError

_UTC_OFFSET = re.compile(r"(?:UTC|GMT)?([+-])(\d{1,2})(?::?([0-5]\d))?", re.ASCII | re.IGNORECASE)
_MAX_UTC_OFFSET = timedelta(hours=14)


def parse_timezone(name: str) -> tzinfo:
    """Return the zone for an IANA name, in any letter case, or for a UTC offset.

    "+01:00", "UTC+1" and "GMT+0100" are all one hour east of UTC. Raises `UsageError` for anything else.
    """
    text = name.strip()
    if text.upper() in {"Z", "UTC"}:
        return UTC
    if match := _UTC_OFFSET.fullmatch(text):
        sign, hours, minutes = match.groups(default="0")
        offset = timedelta(hours=int(hours), minutes=int(minutes))
        if offset > _MAX_UTC_OFFSET:
            raise UsageError(f"timezone={name!r} must be within 14 hours of UTC")
        return timezone(-offset if sign == "-" else offset)
    try:
        return zoneinfo.ZoneInfo(text)
    except (zoneinfo.ZoneInfoNotFoundError, ValueError, OSError):
        for key in zoneinfo.available_timezones():
            if key.lower() == text.lower():
                return zoneinfo.ZoneInfo(key)
    raise UsageError(
        f"timezone={name!r} is unknown: give an IANA name such as Europe/Berlin, or an offset such as +01:00"
    )
