"""Reading a CSV file of corrections."""

import difflib
import math
import posixpath
import unicodedata
from collections import defaultdict
from collections.abc import Collection
from pathlib import Path

from passerby.services.anonymization.corrections import Correction
from passerby.shared.datasets.boxes import find_box_keys, parse_box
from passerby.shared.datasets.columns import BOX_ALIASES, FILE_ALIASES, TIME_KEYS, Aliases
from passerby.shared.datasets.numbers import SECONDS_PER_UNIT
from passerby.shared.datasets.table import Row, Table, TableError, read_table

_ALIASES: Aliases = {
    "file": (*FILE_ALIASES["file"], "video"),
    **BOX_ALIASES,
    "start": ("start", "start time", "starttime", "time start", "from", "begin"),
    "end": ("end", "end time", "endtime", "time end", "to", "until", "stop"),
}
_COMMENT_KEYS = {"note", "notes", "comment", "comments", "remark", "remarks", "reason", "description"}
_CLOCK_UNITS = {"m:ss", "mm:ss", "h:mm:ss", "hh:mm:ss"}


def read_corrections(file: Path, root: Path, names: Collection[str]) -> dict[str, list[Correction]]:
    """Return the corrections in `file` by input name. `names` are the inputs' paths relative to `root`."""
    table = read_table(file, ["file", "action"], _ALIASES)
    box_keys = find_box_keys(table)
    if not box_keys:
        raise TableError(f"{file} has no box: add the columns x1, y1, x2 and y2")
    _check_columns(table, box_keys)
    names_by_nfc = defaultdict(list)
    for name in names:
        names_by_nfc[unicodedata.normalize("NFC", name)].append(name)
    corrections = defaultdict(list)
    for row in table.rows:
        row.check_cell_count()
        name = _find_input_name(row, root, names_by_nfc)
        action = row.get_cell("action").lower()
        if action not in {"add", "clear"}:
            raise row.make_error(f"{row.format_cell('action')} must be 'add' or 'clear'")
        box = parse_box(row, box_keys)
        start, end = _parse_interval(row)
        corrections[name].append(Correction(action == "add", box, start, end, row.location))
    return dict(corrections)


def _check_columns(table: Table, box_keys: tuple[str, ...]) -> None:
    """Refuse any column that would be ignored, since it may have been meant to limit a `clear`."""
    known_keys = {"file", "action", *box_keys, *TIME_KEYS, *_COMMENT_KEYS}
    last_titled_index = max(index for index, column in enumerate(table.columns) if column.key)
    for index, column in enumerate(table.columns[: last_titled_index + 1]):
        if column.key in TIME_KEYS and column.unit not in {"", *SECONDS_PER_UNIT, *_CLOCK_UNITS}:
            raise TableError(
                f"{table.path}: the column {column.title!r} has an unsupported unit: "
                f"give seconds from the first frame, in a column named {column.key!r}"
            )
        if column.key in known_keys:
            continue
        is_data_frame_index = index == 0 and column.key in {"", "unnamed: 0"}
        is_spacer = not column.key and not any(any(row.values[index : index + 1]) for row in table.rows)
        if not (is_data_frame_index or is_spacer):
            raise TableError(
                f"{table.path}: column {index + 1}, {column.title!r}, is unknown or redundant: "
                "the columns are file, action, x1, y1, x2, y2, start, end and comment"
            )


def _find_input_name(row: Row, root: Path, names_by_nfc: dict[str, list[str]]) -> str:
    text = row.get_cell("file")
    relative_name = posixpath.normpath(text.replace("\\", "/")).removeprefix(f"{root}/")
    for spelling in (text, relative_name):
        matches = names_by_nfc.get(unicodedata.normalize("NFC", spelling), [])
        if spelling in matches:
            return spelling
        if len(matches) == 1:
            return matches[0]
    similar_names = difflib.get_close_matches(relative_name, names_by_nfc, n=1)
    example = f", such as {similar_names[0]}" if similar_names else ""
    raise row.make_error(
        f"the input has no file {text or repr(text)}: give a path relative to {root}{example}"
    )


def _parse_interval(row: Row) -> tuple[float, float]:
    """Return the start and end in seconds. An empty cell leaves that side unbounded."""
    missing_keys = [key for key in TIME_KEYS if key in row.table.columns_by_key and key not in row.cells]
    if missing_keys and any(row.get_cell(key) for key in TIME_KEYS):
        raise row.make_error(
            f"the row has {len(row.values)} cells and lacks {missing_keys[0]!r}, so its values may be "
            f"shifted: add the missing value, or a final {row.table.delimiter!r} for an empty one"
        )
    start = row.parse_seconds("start") if row.get_cell("start") else 0.0
    end = row.parse_seconds("end") if row.get_cell("end") else math.inf
    for key, seconds in (("start", start), ("end", end)):
        if seconds < 0:
            raise row.make_error(f"{row.format_cell(key)} must be >= 0")
    if end < start:
        raise row.make_error(f"{row.format_cell('end')} must be >= {row.format_cell('start')}")
    return start, end
