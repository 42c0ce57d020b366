"""The naming conventions for which the general rules are not enough. See docs/recording-times.md."""

import re
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Convention:
    """How one recorder names its files. The general rules supply whatever it leaves out."""

    pattern: str
    """It matches the end of a path without its extension, from the start of a component.

    The optional groups are `hour`, `minute` and `second` for a time that is spread over directories, `epoch`
    for Unix time, and `daylight_saving` for a marker that daylight-saving time was in effect.
    """
    camera: str = ""
    """A template for `re.Match.expand`. Empty for the general rules."""
    camera_is_in_device: bool = False
    """The camera is only unique within a device, whose name is the directory above the match."""
    utc_offset_hours: int | None = None
    is_month_first: bool = False
    has_start_in_metadata: bool = False
    """The container's creation time is the start of the recording, not the time of the export."""


_DATE = r"\d{4}-\d\d-\d\d"
_HOUR = r"(?P<hour>[01]\d|2[0-3])"
_MINUTE = r"(?P<minute>[0-5]\d)"
_SECOND = r"(?P<second>[0-5]\d)"
_CAMERA = r"(?P<camera>[^/]+?)"
_DAHUA_CHANNEL = rf"(?:{_DATE}/)?(?P<camera>\d{{1,3}})"
_UNIFI_TIME = rf"{_CAMERA}(?: -)? [1-9]\d?-[1-9]\d?-\d{{4}}, \d\d?\.\d\d\.\d\d"

CONVENTIONS = {
    "Frigate recording": Convention(
        rf"{_DATE}/{_HOUR}/{_CAMERA}/{_MINUTE}\.{_SECOND}", r"\g<camera>", utc_offset_hours=0
    ),
    "Frigate clip or snapshot": Convention(
        rf"{_CAMERA}-(?P<epoch>1\d{{9}})\.\d+-[a-z0-9]{{6}}(?:-clean)?", r"\g<camera>"
    ),
    "Frigate export": Convention(
        rf"{_CAMERA}_\d{{8}}_\d{{6}}-\d{{8}}_\d{{6}}_[a-z0-9]{{6}}", r"\g<camera>", has_start_in_metadata=True
    ),
    "Dahua video": Convention(
        rf"{_DAHUA_CHANNEL}/dav/(?:\d+(?:hour)?/)*{_HOUR}\.{_MINUTE}\.{_SECOND}[^/]*",
        r"\g<camera>",
        camera_is_in_device=True,
    ),
    "Dahua snapshot": Convention(
        rf"{_DAHUA_CHANNEL}/jpg/(?:\d\d/)*?{_HOUR}[/.]{_MINUTE}[/.]{_SECOND}(?:\[[^/]*)?",
        r"\g<camera>",
        camera_is_in_device=True,
    ),
    "Dahua FTP upload": Convention(
        rf"{_DATE}/(?:pic|video)_(?P<camera>\d{{3}})/(?:\d\d/)?[^/]+", r"\g<camera>", camera_is_in_device=True
    ),
    "Dahua snapshot with a full time": Convention(
        r"(?P<camera>\d{3})_\d{14}_?\[[^/]*", r"\g<camera>", camera_is_in_device=True
    ),
    "UniFi Protect in US Central Standard Time": Convention(
        rf"{_UNIFI_TIME}(?:\s?[AaPp][Mm])? CST[^/]*", r"\g<camera>", utc_offset_hours=-6, is_month_first=True
    ),
    "UniFi Protect": Convention(rf"{_UNIFI_TIME}[^/]*", r"\g<camera>", is_month_first=True),
    "Reolink SD card": Convention(
        rf"(?:Mp4Record[/_]{_DATE}[/_])?Rec[MS][0-9A-F]{{2}}_(?P<daylight_saving>DST)?\d{{8}}_\d{{6}}[^/]*",
        camera_is_in_device=True,
    ),
    "Reolink camera's FTP upload": Convention(rf"{_CAMERA}_00_\d{{14}}", r"\g<camera>"),
    "Tesla": Convention(
        rf"{_DATE}_\d\d-\d\d(?:-\d\d)?-(?P<camera>front|back|(?:left|right)_(?:repeater|pillar))",
        r"\g<camera>",
    ),
    "Dash camera with several lenses": Convention(
        r"(?:[A-Z]{2,4}_?)?\d{4}_?\d{4}[-_]\d{6}[-_]?\d*_?[NEPM]?(?P<camera>[FRBI])",
        r"\g<camera>",
        camera_is_in_device=True,
    ),
    "Channel as a bare number or letter": Convention(
        r"(?P<camera>\d\d?|[A-Z])_(?:19|20)\d\d-?\d\d-?\d\d[^/]*", r"\g<camera>", camera_is_in_device=True
    ),
    "Zone before the date": Convention(r"(?:GMT|UTC)[-_]?\d{8}[^/]*", utc_offset_hours=0),
    "Google Pixel": Convention(r"PXL_[^/]*", utc_offset_hours=0),
}


def match_convention(path: Path) -> tuple[Convention, re.Match[str]] | None:
    """Return the first convention that `path` follows, and the match in its text."""
    text = (path.parent / path.stem).as_posix()
    for convention in CONVENTIONS.values():
        if match := re.search(rf"(?<![^/]){convention.pattern}\Z", text):
            return convention, match
    return None
