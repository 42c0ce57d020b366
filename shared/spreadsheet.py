"""Writes CSV files in which a spreadsheet shows text as text."""

import csv
import io
import re
from collections.abc import Iterable, Sequence


def to_csv(header: Sequence[str], rows: Iterable[Sequence[object]]) -> bytes:
    """Return `header` and `rows` as CSV, in UTF-8 with a byte-order mark and with formulas escaped."""
    text = io.StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(header)
    writer.writerows(map(_escape_formula, row) for row in rows)
    return text.getvalue().encode("utf-8-sig", "backslashreplace")


def _escape_formula(cell: object) -> object:
    """Return `cell` with an apostrophe before any text that a spreadsheet would evaluate."""
    # Where the separator is a semicolon, a spreadsheet begins a new cell after each one.
    return re.sub(r'(^|[;\t\r\n])(?=[\s"]*[=+@-])', r"\1'", cell) if isinstance(cell, str) else cell
