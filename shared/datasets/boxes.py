"""Parsing the box in a row of a table."""

from passerby.shared.datasets.columns import PIXEL_UNITS
from passerby.shared.datasets.table import Row, Table, TableError
from passerby.shared.records import Box

_CORNER_KEYS = ("x1", "y1", "x2", "y2")
_SIZE_KEYS = ("x1", "y1", "width", "height")
_UNSUPPORTED_KEYS = {"bbox", "bounding box", "x0", "cx", "xc", "x center", "x centre", "center x"}
_MAX_FRACTION = 1.5
"""A box with no larger value is in fractions of the image, which may overshoot 1 at the border."""


class EmptyBoxError(TableError):
    """A box with a width or height of 0."""


def find_box_keys(table: Table) -> tuple[str, ...]:
    """Return the keys of the four box columns of `table`, or () if it has none."""
    columns = table.columns_by_key
    if columns.keys() >= set(_CORNER_KEYS):
        keys = _CORNER_KEYS
    elif columns.keys() >= set(_SIZE_KEYS) and "x0" not in columns:
        keys = _SIZE_KEYS
    elif columns.keys() & {"x1", *_UNSUPPORTED_KEYS}:  # "top" and "bottom" alone may be garments
        partial_keys = {*_CORNER_KEYS, *_SIZE_KEYS, *_UNSUPPORTED_KEYS}
        titles = ", ".join(column.title for column in table.columns if column.key in partial_keys)
        raise TableError(
            f"{table.path}: the columns {titles} do not define a box: "
            "use x1, y1, x2, y2 or x, y, width, height, in pixels from the top left corner"
        )
    else:
        return ()
    for key in keys:
        if columns[key].unit not in ("", *PIXEL_UNITS):
            raise TableError(f"{table.path}: the column {columns[key].title!r} must be in pixels: convert it")
    return keys


def parse_box(row: Row, keys: tuple[str, ...]) -> Box:
    """Return the xyxy box, in pixels, in the columns `keys` from `find_box_keys`."""
    values = [row.parse_number(key, unit_suffix="px") for key in keys]
    x1, y1, x2, y2 = values
    if keys == _SIZE_KEYS:
        x2 += x1
        y2 += y1
    is_fraction = max(map(abs, values)) <= _MAX_FRACTION
    if x1 < x2 and y1 < y2 and not is_fraction:
        return x1, y1, x2, y2
    cells = ", ".join(row.format_cell(key) for key in keys)
    if x1 == x2 or y1 == y2:
        raise EmptyBoxError(f"{row.location}: the box {cells} has no width or no height")
    if is_fraction:
        raise row.make_error(
            f"the box {cells} is in fractions of the image: multiply by its width and height to get pixels"
        )
    raise row.make_error(f"the box {cells} has a negative width or height: give the top left corner first")
