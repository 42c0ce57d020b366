"""Selection of a source's recording time from the user's value, the path and the metadata."""

from dataclasses import dataclass, replace
from datetime import datetime, timedelta, tzinfo

from passerby.shared.local_time import describe_transition, list_interpretations, localize_user_time
from passerby.shared.media.photo import Photo
from passerby.shared.media.provenance import PathTime
from passerby.shared.media.video import Video
from passerby.shared.requests import Origin
from passerby.shared.timezones import parse_timezone

_TOLERANCE = timedelta(minutes=1)
"""The largest difference between a name and a metadata time that still describe the same moment."""
_UTC_OFFSET_STEP = timedelta(minutes=15)
_MAX_UTC_OFFSET = timedelta(hours=14)


@dataclass(frozen=True)
class MetadataTime:
    """The recording time inside a file."""

    value: datetime | None = None
    source: str = "metadata"
    is_photo: bool = False
    """EXIF holds the time of capture, whereas a video container may hold the time of an export."""

    @classmethod
    def from_media(cls, media: Photo | Video) -> "MetadataTime":
        if isinstance(media, Photo):
            return cls(media.recorded_at, is_photo=True)
        return cls(media.recorded_at, media.time_source)


@dataclass(frozen=True)
class RecordingTime:
    """A source's start, before its camera's clock correction."""

    value: datetime | None = None
    source: str = ""
    """See `Source.time_source`."""
    local_time: datetime | None = None
    """The naive time behind `value` if its zone was assumed, so that another zone can be applied later."""
    warning: str = ""


def get_timezone(origin: Origin) -> tzinfo | None:
    """Return the zone of naive times, or None for the system's."""
    return None if origin.timezone is None else parse_timezone(origin.timezone)


def get_user_time(origin: Origin) -> datetime | None:
    """Return `origin.recorded_at` as an aware time. Raises `UsageError` if it names no single instant."""
    if origin.recorded_at is None:
        return None
    return localize_user_time(origin.recorded_at, get_timezone(origin), "recorded_at")


def choose_recording_time(
    origin: Origin, path_time: PathTime, metadata: MetadataTime, duration_seconds: float
) -> RecordingTime:
    """Return the user's time, or else the path's, or else the metadata's. See docs/recording-times.md."""
    if user_time := get_user_time(origin):
        return RecordingTime(user_time, "user")
    zone = get_timezone(origin)
    if path_time.value is not None and not _prefers_metadata(path_time, metadata):
        return _localize_path_time(path_time, zone, metadata, duration_seconds)
    recording_time = RecordingTime()
    if metadata.value is not None:
        recording_time = localize_recording_time(metadata.value, metadata.source, zone)
    candidate_dates = [candidate.date() for candidate in path_time.candidates]
    is_confirmed = metadata.value is not None and metadata.value.date() in candidate_dates
    if len(candidate_dates) > 1 and not is_confirmed:
        warning = (
            f"the date in the path was ignored, because it is either {candidate_dates[0]} or "
            f"{candidate_dates[1]}: index the file again with --recorded-at"
        )
        return replace(recording_time, warning=warning)
    return recording_time


def localize_recording_time(value: datetime, source: str, zone: tzinfo | None) -> RecordingTime:
    """Place a naive `value` in `zone`. In a daylight-saving transition, use the earlier offset and warn."""
    if value.tzinfo is not None:
        return RecordingTime(value, source)
    try:
        interpretations = list_interpretations(value, zone)
    except (ValueError, OverflowError, OSError):
        return RecordingTime(warning=f"the recording time {value} was ignored, because it is out of range")
    warning = ""
    if len(interpretations) > 1:
        warning = (
            f"{value} {describe_transition(interpretations, zone)}, and was read as "
            f"{interpretations[0].isoformat()}: to correct it, index the file again with "
            f"--recorded-at {interpretations[1].isoformat()}"
        )
    return RecordingTime(interpretations[0], source, value, warning)


def _prefers_metadata(path_time: PathTime, metadata: MetadataTime) -> bool:
    name_value = path_time.value
    if name_value is None or metadata.value is None or name_value.tzinfo is not None:
        return False
    is_aware = metadata.value.tzinfo is not None
    if metadata.is_photo and (is_aware or path_time.source == "directory" or not path_time.has_seconds):
        return True
    difference = abs(metadata.value.replace(tzinfo=None, microsecond=0) - name_value)
    if is_aware and path_time.has_start_in_metadata:
        return difference <= _MAX_UTC_OFFSET and difference % _UTC_OFFSET_STEP == timedelta(0)
    # A zero offset is no evidence: many recorders write their local time into MP4's UTC field.
    if metadata.value.utcoffset():
        return difference <= _TOLERANCE
    return not is_aware and not path_time.has_seconds and difference <= _TOLERANCE


def _localize_path_time(
    path_time: PathTime, zone: tzinfo | None, metadata: MetadataTime, duration_seconds: float
) -> RecordingTime:
    (value,) = path_time.candidates
    recording_time = localize_recording_time(value, path_time.source, zone)
    if not recording_time.warning:
        return recording_time
    interpretations = list_interpretations(value, zone)
    supported = []
    if path_time.is_daylight_saving:
        supported = [min(interpretations)]  # the larger UTC offset gives the earlier instant
    elif metadata.value is not None and metadata.value.tzinfo is not None:
        # A container is stamped at the start or at the end of the recording.
        possible_starts = [metadata.value, metadata.value - timedelta(seconds=duration_seconds)]
        for interpretation in interpretations:
            if any(abs(interpretation - start) <= _TOLERANCE for start in possible_starts):
                supported.append(interpretation)
    if len(supported) == 1:
        return replace(recording_time, value=supported[0], warning="")
    return recording_time
