"""Parsing numbers and times as people and spreadsheets write them. An ambiguous value is an error."""

import math
import re
from collections.abc import Iterable

SECONDS_PER_UNIT = {
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1.0),
    **dict.fromkeys(("ms", "msec", "millisecond", "milliseconds"), 0.001),
    **dict.fromkeys(("min", "mins", "minute", "minutes"), 60.0),
}

_DECIMAL = re.compile(r"[+-]?(?:\d+(?:[.,]\d*)?|[.,]\d+)(?:[eE][+-]?\d+)?")
_GROUPED = re.compile(
    r"(?P<integer>[+-]?[1-9]\d{0,2}(?P<separator>[.,'\u2019\s])\d{3}(?:(?P=separator)\d{3})*)"
    r"(?:(?!(?P=separator))(?P<mark>[.,])(?P<fraction>\d*))?"
)
_AMBIGUOUS = re.compile(r"[+-]?[1-9]\d{0,2}(?P<mark>[.,])\d{3}")
_CLOCK_TIME = re.compile(
    r"(?:(?P<hours>\d+):(?=[0-5]?\d:))?(?P<minutes>\d+):(?P<seconds>[0-5]\d(?:[.,]\d+)?)"
)
_UNIT_SUFFIX = re.compile(r"(?P<number>.*\d)\s*(?P<unit>[a-z]+)")


def parse_number(text: str, decimal_mark: str = "") -> float:
    """Return the finite number in `text`, or raise `ValueError` with the cause and the fix.

    `decimal_mark` is "." or "," if the file's convention is known. Only a value such as 1,200 needs it.
    """
    text = text.replace("\u2212", "-")
    ambiguous = _AMBIGUOUS.fullmatch(text)
    if ambiguous and not decimal_mark:
        integer, fraction = text.split(ambiguous["mark"])
        raise ValueError(
            f"is ambiguous: write {integer}{fraction} for thousands, or {integer}.{fraction}0 for decimals"
        )
    grouped = _GROUPED.fullmatch(text)
    if grouped and not (ambiguous and ambiguous["mark"] == decimal_mark):
        integer = grouped["integer"].replace(grouped["separator"], "")
        number = float(f"{integer}.{grouped['fraction'] or 0}")
    elif _DECIMAL.fullmatch(text):
        number = float(text.replace(",", "."))
    else:
        raise ValueError("is not a number: write it like 1200 or 12.5")
    if not math.isfinite(number):
        raise ValueError("is too large")
    return number


def parse_seconds(text: str, decimal_mark: str = "", column_unit: str = "") -> float:
    """Return the seconds in `text`: a number in `column_unit`, a number with a unit, or [H:]MM:SS[.F]."""
    if ":" in text:
        clock_time = _CLOCK_TIME.fullmatch(text)
        if not clock_time:
            raise ValueError("is not a time from the first frame: write it like 72.5, 1:12.5 or 0:01:12.5")
        minutes = 60 * int(clock_time["hours"] or 0) + int(clock_time["minutes"])
        return 60 * minutes + float(clock_time["seconds"].replace(",", "."))
    unit = column_unit
    suffixed = _UNIT_SUFFIX.fullmatch(text.lower())
    if suffixed and suffixed["unit"] in SECONDS_PER_UNIT:
        text = suffixed["number"]
        unit = suffixed["unit"]
    return parse_number(text, decimal_mark) * SECONDS_PER_UNIT.get(unit, 1.0)


def find_decimal_marks(texts: Iterable[str], max_value: float = math.inf) -> set[str]:
    """Return the decimal marks of the unambiguous numbers in `texts`.

    A mark is also unambiguous if the value would exceed `max_value` were it a thousands separator.
    """
    marks = set()
    for text in texts:
        if ambiguous := _AMBIGUOUS.fullmatch(text):
            if abs(int(text.replace(ambiguous["mark"], ""))) > max_value:
                marks.add(ambiguous["mark"])
        elif _DECIMAL.fullmatch(text):
            marks.update(mark for mark in ".," if mark in text)
        elif (grouped := _GROUPED.fullmatch(text)) and grouped["mark"]:
            marks.add(grouped["mark"])
    return marks
