"""The base of every settings model, and reading a settings file."""

import difflib
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self, get_args

from pydantic import BaseModel, ConfigDict, ValidationError, ValidationInfo, field_validator
from pydantic_core import ErrorDetails

from passerby.shared.errors import UsageError

_MAX_QUOTED_LENGTH = 80
_MAY_BE_SECRET = re.compile(r"@|(token|password|secret|key)\W*=", re.IGNORECASE)
_MAY_BE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}\.000")
_SYNTAX_HINTS = {
    r"[\u00a0\u200b\u202f]": "replace the no-break or zero-width space with a normal one",
    r"[\u2018\u2019\u201c\u201d\u201e]": 'use straight quotes (")',
    r'"[^"]*\\': "put a path with backslashes in single quotes, or use /",
    r"=\s*[+-]?\d+[, ']\d": "write a number with a decimal point and no thousands separator",
    r"=\s*(True|False|TRUE|FALSE|yes|no|on|off)\s*$": "write true or false",
    r"=\s*[^\s\d\"'\[{+-]": "put text in quotes",
    r"^[^=\[]*$": "write key = value",
}
"""The fix for a line that matches each pattern. The first match counts."""


def read_toml(file: Path) -> dict[str, Any]:
    text = ""
    try:
        text = file.read_text("utf-8-sig")
        values = tomllib.loads(text, parse_float=_parse_float)
        _check_strings(values, "")
    except UnicodeDecodeError as error:
        raise UsageError(f"cannot read the settings in {file}: it is not UTF-8: save it as UTF-8") from error
    except (OSError, ValueError, RecursionError) as error:
        raise UsageError(
            f"cannot read the settings in {file}: {error}{_explain_line(text, error)}"
        ) from error
    return values


def _parse_float(text: str) -> float | str:
    """Keep a value such as 20.000 as text, which a float field converts and an integer field refuses."""
    return text if _MAY_BE_THOUSANDS.fullmatch(text) else float(text)


def _check_strings(value: object, key: str) -> None:
    r"""Refuse control characters, into which TOML turns the backslashes of "models\new\best.pth"."""
    if isinstance(value, dict):
        for name, item in value.items():
            _check_strings(item, f"{key}.{name}" if key else name)
    elif isinstance(value, list):
        for item in value:
            _check_strings(item, key)
    elif isinstance(value, str) and re.search(r"[\b\t\n\f\r]", value):
        raise ValueError(
            f"{key}{_format_value(value)} contains a control character: "
            "put a path with backslashes in single quotes, or use /"
        )


def _explain_line(text: str, error: Exception) -> str:
    """Return the line that a syntax `error` names and its likely fix, for the end of a message."""
    position = re.search(r"\(at (?:line (\d+)|end of document)", str(error))
    if not position:
        return ""
    lines = text.split("\n") if position[1] else text.rstrip().split("\n")
    line = lines[int(position[1] or 0) - 1].strip()
    parts = [] if _MAY_BE_SECRET.search(line) else [line[:_MAX_QUOTED_LENGTH]]
    hints = [hint for pattern, hint in _SYNTAX_HINTS.items() if re.search(pattern, line)]
    if "overwrite a value" in str(error) or "twice" in str(error):
        hints = ["give each key and table once"]
    return "".join(f": {part}" for part in parts + hints[:1])


def _format_value(value: object) -> str:
    """Return "=value", or "" for a value that is no scalar or may contain credentials."""
    if not isinstance(value, str | int | float) or _MAY_BE_SECRET.search(str(value)):
        return ""
    return f"={repr(value)[:_MAX_QUOTED_LENGTH]}"


def _list_keys(model: type[BaseModel], prefix: str = "") -> list[str]:
    """Return the dotted keys of `model` and of its nested tables."""
    keys = []
    for name, field in model.model_fields.items():
        keys.append(prefix + name)
        for annotation in (field.annotation, *get_args(field.annotation)):
            if isinstance(annotation, type) and issubclass(annotation, BaseModel):
                keys += _list_keys(annotation, f"{prefix}{name}.")
    return keys


class SettingsModel(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True)

    @field_validator("*", mode="before")
    @classmethod
    def _refuse_ambiguous_numbers(cls, value: Any, info: ValidationInfo) -> Any:
        annotation = cls.model_fields[info.field_name or ""].annotation
        types = (annotation, *get_args(annotation))
        if isinstance(value, bool) and bool not in types and (int in types or float in types):
            raise ValueError("a number is expected")
        if isinstance(value, str) and int in types and _MAY_BE_THOUSANDS.fullmatch(value):
            raise ValueError(f"it is ambiguous: write {value.replace('.', '')} or {value.partition('.')[0]}")
        return value

    @classmethod
    def from_mapping(cls, values: Mapping[str, Any], file: Path | None = None) -> Self:
        """Validate `values`. An error names `file`, the settings file that they came from."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            faults = "; ".join(cls._format_fault(fault) for fault in error.errors())
            source = f" (with {file})" if file else ""
            raise UsageError(f"wrong settings{source}: {faults}") from error

    @classmethod
    def from_arguments(cls, **values: Any) -> Self:
        """Validate `values`, using the default for each one that is None."""
        return cls.from_mapping({key: value for key, value in values.items() if value is not None})

    @classmethod
    def _format_fault(cls, fault: ErrorDetails) -> str:
        key = ".".join(map(str, fault["loc"]))
        if fault["type"] != "extra_forbidden":
            value = _format_value(fault["input"])
            return f"{key}: {fault['msg']}" + (f" (got {value.removeprefix('=')})" if value else "")
        known_keys = _list_keys(cls)
        name = key.rpartition(".")[2].lower().replace("-", "_")
        in_other_table = [known for known in known_keys if known.rpartition(".")[2] == name]
        candidates = in_other_table or difflib.get_close_matches(key.lower(), known_keys, n=1)
        if not candidates:
            return f"{key}: unknown key"
        table, _, known_name = candidates[0].rpartition(".")
        if table:
            return f"{key}: unknown key: did you mean {known_name} under [{table}]?"
        position = " above the first [table]" if "." in key else ""
        return f"{key}: unknown key: did you mean {known_name}{position}?"
