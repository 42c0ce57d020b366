"""Correction of the cameras and times of sources from before format 3.

Those stores do not record which values the user gave. A value counts as derived, and is replaced, only if
the rules of formats 1 and 2 reproduce it.
"""

import re
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime, tzinfo
from pathlib import Path

from passerby.services.storage.origin_table import SourceOrigin
from passerby.shared.media import provenance
from passerby.shared.media.time_selection import MetadataTime, choose_recording_time, get_timezone
from passerby.shared.requests import Origin

_TIME_TOLERANCE_SECONDS = 0.001
_FORMAT_2_TIME = re.compile(
    r"(?<!\d)((?:19|20)\d\d)[-_.]?(\d\d)[-_.]?(\d\d)(?:[-_T ]| at )?"
    r"(\d\d)[-_.:h]?(\d\d)[-_.:m]?(\d\d)(?:\d{3})?(Z)?(?!\d)(?!\s[AP]M)"
)
_FORMAT_2_CHANNEL = re.compile(r"(?<![a-z])(?:camera|channel|cam|ch)[-_ ]?\d{1,3}(?!\d)", re.IGNORECASE)


def needs_migration(stored: SourceOrigin) -> bool:
    """Return whether `stored` has a camera or a time from before format 3."""
    return "unknown" in {stored.camera_source, stored.time.source}


def migrate_origin(
    stored: SourceOrigin, path: Path, metadata: MetadataTime, duration_seconds: float, origin: Origin
) -> SourceOrigin:
    """Return `stored` with its derived values derived again. `path` is the source's stored path."""
    migrated = stored
    if stored.camera_source == "unknown":
        if stored.camera == _derive_format_2_camera(path):
            migrated = replace(migrated, camera=provenance.find_camera_in_path(path), camera_source="path")
        else:
            migrated = replace(migrated, camera_source="user")
    if _is_derived_time(stored, path, metadata, get_timezone(origin)):
        time = choose_recording_time(origin, provenance.parse_path_time(path), metadata, duration_seconds)
        if time.value is not None or stored.time.value is None:
            migrated = replace(migrated, time=time)
    return migrated


def _is_derived_time(stored: SourceOrigin, path: Path, metadata: MetadataTime, zone: tzinfo | None) -> bool:
    """Return whether `stored` has no time, or the one that format 2 read from `path` or `metadata`."""
    if stored.time.value is None:
        return True
    if stored.time.source != "unknown":
        return False
    name_time = _derive_format_2_time(path)
    derived = name_time or metadata.value
    if derived is None:
        return False
    candidates = [derived]
    if derived.tzinfo is None:
        candidates.append(derived.replace(tzinfo=zone))  # it may have been indexed with TZ set
        if name_time is None and not metadata.is_photo:
            candidates.append(derived.replace(tzinfo=UTC))  # every MP4 time was read as UTC
    stored_timestamp = stored.time.value.timestamp()
    return any(
        abs(candidate.timestamp() - stored_timestamp) < _TIME_TOLERANCE_SECONDS for candidate in candidates
    )


def _derive_format_2_time(path: Path) -> datetime | None:
    """Return the time that format 2 read from the file name in `path`, if any."""
    for match in _FORMAT_2_TIME.finditer(path.stem):
        year, month, day, hour, minute, second = map(int, match.groups()[:6])
        is_utc = match[7] or path.name.startswith("PXL_")
        with suppress(ValueError):
            return datetime(year, month, day, hour, minute, second, tzinfo=UTC if is_utc else None)
    return None


def _derive_format_2_camera(path: Path) -> str:
    """Return the camera that format 2 derived from `path`: a channel in the name, or else the directory."""
    channel = _FORMAT_2_CHANNEL.search(path.stem)
    name = channel[0] if channel else path.parent.name or "unknown"
    return name.encode(errors="replace").decode()
