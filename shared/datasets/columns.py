"""Mapping the titles in a table's header to column keys and units."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from passerby.shared.datasets.numbers import SECONDS_PER_UNIT

Aliases = Mapping[str, Sequence[str]]
"""The accepted titles of each column key, in order of precedence."""

FILE_ALIASES: Aliases = {
    "file": ("file", "filename", "file name", "path", "filepath", "file path", "image", "picture"),
}
BOX_ALIASES: Aliases = {
    "x1": ("x1", "xmin", "x min", "bb left", "bbox left", "bbox x", "left", "x"),
    "y1": ("y1", "ymin", "y min", "bb top", "bbox top", "bbox y", "y", "top"),
    "x2": ("x2", "xmax", "x max", "right"),
    "y2": ("y2", "ymax", "y max", "bottom"),
    # "width" beside "bbox width" or "w" is the image's.
    "width": ("bb width", "bbox width", "bbox w", "w", "width"),
    "height": ("bb height", "bbox height", "bbox h", "h", "height"),
}
LABEL_ALIASES: Aliases = {
    **FILE_ALIASES,
    **BOX_ALIASES,
    "identity": ("identity", "person id", "person", "pid", "id", "label"),
    "camera": ("camera", "camera id", "cam", "camid", "cam id"),
    "role": ("role", "split", "set"),
    "frame": ("frame", "frame index", "frame number", "frame id"),
}
TIME_KEYS = ("start", "end")
NUMERIC_KEYS = (*BOX_ALIASES, *TIME_KEYS, "frame")
PIXEL_UNITS = ("px", "pixel", "pixels")

_SUFFIX_UNITS = "|".join([*SECONDS_PER_UNIT, *PIXEL_UNITS, "frame", "frames"])
_BRACKETED_UNIT = re.compile(r"(?P<name>.+?) ?[(\[](?:in )?(?P<unit>.+)[)\]]")
_SUFFIXED_UNIT = re.compile(rf"(?P<name>.+?) (?:in )?(?P<unit>{_SUFFIX_UNITS})")


@dataclass(frozen=True)
class Column:
    key: str
    """The key of its alias, or else its title in lower case. Empty if it has no title."""
    title: str
    """As the file spells it."""
    unit: str = ""


def parse_header(titles: Sequence[str], aliases: Aliases) -> list[Column]:
    """Return a column for each of `titles`. Equal titles get equal keys."""
    numeric_names = {name for key in NUMERIC_KEYS for name in aliases.get(key, ())}
    names_and_units = [_split_unit(_normalize_title(title), numeric_names) for title in titles]
    names = {name for name, _ in names_and_units}
    if {"left", "top"} <= names:  # "y" is then a world coordinate, as in MOTChallenge
        names.discard("y")
    keys = {}
    for key, candidates in aliases.items():
        present = [name for name in candidates if name in names]
        if present and key in present[1:]:
            keys[key] = f"other {key}"
        if present:
            keys[present[0]] = key
    return [
        Column(keys.get(name, name), title, unit)
        for title, (name, unit) in zip(titles, names_and_units, strict=True)
    ]


def _normalize_title(title: str) -> str:
    title = unicodedata.normalize("NFC", title).lstrip("#")
    return re.sub(r"[\s_-]+", " ", title).strip().lower()


def _split_unit(title: str, numeric_names: set[str]) -> tuple[str, str]:
    for pattern in (_BRACKETED_UNIT, _SUFFIXED_UNIT):
        match = pattern.fullmatch(title)
        if match and match["name"] in numeric_names:
            return match["name"], match["unit"].strip()
    return title, ""
