"""Validation of the Python API's arguments, and their conversion to built-in types.

SQLite, JSON and protobuf each reject some NumPy scalars, so none may pass this module.
"""

import numbers
from collections.abc import Iterable
from decimal import Decimal
from typing import Any

import numpy as np

from passerby.shared.errors import UsageError
from passerby.shared.media.files import PathLike, expand_path
from passerby.shared.records import Hit, Outcome, Sighting, Source, View

SourceLike = PathLike | Source | Outcome
"""A source's id, a file, a directory, or the record of a source."""
SightingLike = str | Sighting | Hit
ViewLike = str | View | Hit


def to_float(value: Any, parameter: str) -> float:
    """Return `value` as a float. `parameter` is its name in errors, as in every function here."""
    number = _unwrap_scalar(value)
    if isinstance(number, bool) or not isinstance(number, numbers.Real | Decimal):
        raise _build_type_error(parameter, "a number", value)
    try:
        return float(number)
    except (OverflowError, ValueError) as error:
        raise UsageError(f"{parameter} is out of range: {error}") from error


def to_int(value: Any, parameter: str) -> int:
    """Return `value` as an int. A float is accepted if it has no fractional part."""
    number = to_float(value, parameter)
    if not number.is_integer():
        raise UsageError(f"{parameter}={number} must be an integer")
    return int(number)


def to_bool(value: Any, parameter: str) -> bool:
    """Reject everything but a bool, since `yes="no"` is truthy."""
    flag = _unwrap_scalar(value)
    if not isinstance(flag, bool):
        raise _build_type_error(parameter, "True or False", value)
    return flag


def to_text(value: Any, parameter: str) -> str:
    if not isinstance(value, str):
        raise _build_type_error(parameter, "a str", value)
    return str(value) if isinstance(value, np.str_) else value


def to_optional_text(value: Any, parameter: str) -> str | None:
    return None if value is None else to_text(value, parameter)


def to_box(value: Any) -> list[float]:
    """Return the coordinates in `value` as floats. Their count is checked when the image is read."""
    if not _is_collection(value):
        raise _build_type_error("box", "four numbers", value)
    return [to_float(coordinate, "each coordinate of box") for coordinate in value]


def to_list(value: Any) -> list[Any]:
    """Return the items of a collection, or else a list of `value` alone."""
    return list(value) if _is_collection(value) else [value]


def to_hits(value: Any) -> list[Hit]:
    """Return `value`, one `Hit` or a collection of them, as a list."""
    hits = to_list(value)
    for hit in hits:
        if not isinstance(hit, Hit):
            raise _build_type_error("each item of hits", "a Hit", hit)
    return hits


def check_callback(value: Any, parameter: str) -> None:
    if value is not None and not callable(value):
        raise _build_type_error(parameter, "callable", value)


def get_view_id(value: ViewLike) -> str:
    if isinstance(value, Hit):
        return value.view.id
    if isinstance(value, View):
        return value.id
    if not isinstance(value, str):
        raise _build_type_error("view_id", "a str, a View or a Hit", value)
    return str(value)


def get_sighting_id(value: SightingLike, parameter: str) -> str:
    if isinstance(value, Hit):
        return value.sighting.id
    if isinstance(value, Sighting):
        return value.id
    if not isinstance(value, str):
        raise _build_type_error(parameter, "a str, a Sighting or a Hit", value)
    return str(value)


def get_source_name(value: SourceLike, parameter: str) -> str:
    """Return a source's id, or an expanded path."""
    if isinstance(value, Sighting | Hit):  # forget(sighting) would erase more than it names
        raise UsageError(f"{parameter} takes a source, not a {type(value).__name__}: pass its source_id")
    if isinstance(value, Source):
        return value.id
    if isinstance(value, Outcome):
        if value.source_id is None:
            raise UsageError(f"{parameter}: the Outcome of {value.path} has no source_id")
        return value.source_id
    return expand_path(value, parameter)


def _is_collection(value: Any) -> bool:
    value = _unwrap_scalar(value)
    return isinstance(value, Iterable) and not isinstance(value, str | bytes)


def _unwrap_scalar(value: Any) -> Any:
    """Return the built-in value of a NumPy scalar or of a zero-dimensional array or tensor."""
    if isinstance(value, np.generic) or getattr(value, "ndim", None) == 0:
        return value.item()
    return value


def _build_type_error(parameter: str, expected: str, value: object) -> UsageError:
    return UsageError(f"{parameter} must be {expected}, not {type(value).__name__}")
