"""The general rules that take a camera's name from a file's name and directories."""

import re

from passerby.shared.media.name_times import NameTime

_CHANNEL = re.compile(r"(?<![a-z])(?:camera|channel|cam|ch)[-_ ]?\d{1,3}(?!\d)", re.IGNORECASE)

_SEPARATORS = "-_.,@()[] "
_EVENT_WORDS = "alarm|alert|clip|event|main|mdalarm|motion|record|recording|schedule|snap|snapshot|sub"
_GENERIC_WORDS = (
    # Cameras, phones and their modes
    "img|vid|mvimg|pxl|dsc[fn]?|dji|gopr|gopro|g[hx]|mvi|mov|pict?|pano|burst|cover|hdr|lapse|timelapse|wa|wp",
    "win|pro|ios|portrait|night|trim|live|cam|camera|ipc|nvr|dvr|dashcam|rec|no|ev|evt|normal|norm|manual|parking",
    # Programs
    "whatsapp|signal|telegram|vlcsnap|vlc|obs|replay|zoom|gmt|rpreplay|final|resized|scaled|compressed",
    "image|photo|foto|picture|video|movie|file|frame|capture|segment|seg|chunk|part|stream|footage|detection",
    "export|output|out|download|upload|copy|edit|edited|original|cropped|thumb|thumbnail|preview|untitled",
    # Screenshots
    "screen|shot|screenshot|screenrecord|screenrecorder|screenrecording|screencast|screencapture|from|at|of",
    "bildschirmfoto|bildschirmaufnahme|vom|(?:[dl]\\W)?(?:é|e\u0301)cran|enregistrement|captura|de|pantalla|tela",
    "schermata|schermafbeelding|снимок|экрана|スクリーンショット|截屏|屏幕截图|스크린샷",
    _EVENT_WORDS,
)
_GENERIC_TOKEN = re.compile(rf"(?:{'|'.join(_GENERIC_WORDS)})?\d*", re.IGNORECASE)
_TOKEN_SEPARATOR = re.compile(r"[-_.,@()\[\]\s]+")
_TRAILING_NOISE = re.compile(rf"(?:[-_.](?:{_EVENT_WORDS}|0\d{{3,}}))+$", re.IGNORECASE)
"""An event type or a counter after the camera's name."""
_RANDOM_ID = re.compile(r"[0-9a-f]{8}-[0-9a-f]{4}-|[0-9a-f]{16}", re.IGNORECASE)
_NUMBERED_DEVICE = re.compile(
    r"\d{1,3}(?:\.\d{1,3}){3}|^(?:ipc|nvr|dvr|dashcam|stream)[-_ ]?\d{1,3}(?!\d)", re.IGNORECASE
)
"""An IP address, or a generic word that a number makes specific."""
_NAME_AFTER_TIME = re.compile(r"(?:[-_.]| - )([^\W\d_]{3,}(?:[-_ ][^\W\d_]+)*[-_ ]?\d{0,2})")
_NAME_AND_CAMERA_NUMBER = re.compile(r"([^\W\d_].*)[-_ ]cam(?:era)?[-_ ]?\d{1,3}", re.IGNORECASE)


def choose_camera(name: str, label: str, directory_names: list[str]) -> str:
    """Return the channel in `name`, or else `label`, or else the last of `directory_names`.

    `name` excludes the date and time, whose digits would read as a channel number.
    """
    directory_name = directory_names[-1] if directory_names else "unknown"
    named_camera = _NAME_AND_CAMERA_NUMBER.fullmatch(label)
    if named_camera and not _is_generic(named_camera[1]):  # north_cam1 and south_cam1 are two cameras
        return label
    if channel := _CHANNEL.search(name):
        return channel[0]
    if label and not _CHANNEL.fullmatch(directory_name):
        return label
    return directory_name


def find_camera_label(name_time: NameTime) -> str:
    """Return the text before the time, or after it if the name starts with it, unless it is generic."""
    label = name_time.prefix.strip(_SEPARATORS)
    if not label and (match := _NAME_AFTER_TIME.fullmatch(name_time.suffix)):
        label = match[1].strip(_SEPARATORS)
    label = _TRAILING_NOISE.sub("", label)
    if _NUMBERED_DEVICE.search(label):
        return label
    if _is_generic(label) or len(label) < 2 or _RANDOM_ID.search(label):
        return ""
    if "(" in label and ")" not in label:
        return label + ")"
    return label


def _is_generic(label: str) -> bool:
    return all(_GENERIC_TOKEN.fullmatch(token) for token in _TOKEN_SEPARATOR.split(label))
