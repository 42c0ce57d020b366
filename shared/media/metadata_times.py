"""The recording time that a video container states."""

import re
from datetime import UTC, datetime

from av.container import InputContainer

_MIN_YEAR = 1981
"""A clock that was never set gives 1904, 1970 or 1980."""
_UNSET_DAHUA_YEAR = 2000
_LOCAL_TIME_CAMERAS = re.compile(r"gopro|ambarella|novatek|fujifilm|nikon|niko$", re.IGNORECASE)
"""Cameras, and chipsets of dash cameras, that write local time into MP4's UTC field."""
_CAMERA_TAGS = ("make", "encoder", "handler_name", "original_format", "comment", "compatible_brands")
_GOPRO_FIRMWARE = re.compile(r"HD\d\.\d\d\.|H(?P<year>\d\d)\.\d\d\.")
_FIRST_GOPRO_UTC_YEAR = 22
"""HERO11, with firmware H22, is the first GoPro that has a time zone setting and writes UTC."""


def read_recording_time(container: InputContainer, stream_start_seconds: float | None) -> datetime | None:
    """Return an aware time if the file states a zone or is in UTC, and otherwise naive local time.

    `stream_start_seconds` is the first timestamp of a stream whose timestamps are local clock time.
    """
    if stream_start_seconds is not None:
        stream_time = datetime.fromtimestamp(stream_start_seconds, UTC).replace(tzinfo=None)
        return stream_time if stream_time.year > _UNSET_DAHUA_YEAR else None
    tags = {key.lower(): value for key, value in container.metadata.items()}
    if apple_time := _parse_time(tags.get("com.apple.quicktime.creationdate", "")):
        return apple_time
    creation_time = _parse_time(tags.get("creation_time", ""))
    if creation_time and _writes_local_time(container):
        return creation_time.replace(tzinfo=None)
    return creation_time


def _parse_time(text: str) -> datetime | None:
    first_value = text.split(";")[0]  # FFmpeg joins the values of a tag that a file states twice
    try:
        time = datetime.fromisoformat(first_value.strip("\0 "))
    except ValueError:
        return None
    return time if time.year >= _MIN_YEAR else None


def _writes_local_time(container: InputContainer) -> bool:
    all_metadata = [container.metadata, *(stream.metadata for stream in container.streams)]
    tags = [(key.lower(), value) for metadata in all_metadata for key, value in metadata.items()]
    if firmware := _GOPRO_FIRMWARE.match(dict(tags).get("firmware", "")):
        return int(firmware["year"] or 0) < _FIRST_GOPRO_UTC_YEAR
    return any(key in _CAMERA_TAGS and _LOCAL_TIME_CAMERAS.search(value) for key, value in tags)
