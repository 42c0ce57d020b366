"""Reading a CSV file as a spreadsheet or a script saved it."""

import csv
import io
import lzma
import re
import unicodedata
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from pathlib import Path

from passerby.shared.datasets import numbers
from passerby.shared.datasets.columns import (
    BOX_ALIASES,
    LABEL_ALIASES,
    NUMERIC_KEYS,
    Aliases,
    Column,
    parse_header,
)
from passerby.shared.errors import BadInputError

_MAX_HEADER_LINE = 20
"""Lines, to allow for a title."""
_MAX_TEXT_LENGTH = 2**29
_DELIMITERS = ",;\t|"
_MAX_COORDINATE = 65_535
"""Pixels. No supported image is larger, so a coordinate such as 123.456 is a decimal."""
_MAX_QUOTED_LENGTH = 80

Record = tuple[int, list[str]]
"""The number of the line on which a CSV record starts, and its cells."""


class TableError(BadInputError):
    """A table, or a row of one, that cannot be read."""


class NoHeaderError(TableError):
    """A table without the columns that are needed."""


@dataclass
class Table:
    path: Path
    delimiter: str
    columns: list[Column]
    rows: list["Row"] = field(default_factory=list, repr=False)

    @cached_property
    def columns_by_key(self) -> dict[str, Column]:
        return {column.key: column for column in self.columns if column.key}

    @cached_property
    def decimal_mark(self) -> str:
        """The mark that the unambiguous numbers of the table agree on, or "" if there is none."""
        marks = set()
        for key in self.columns_by_key.keys() & set(NUMERIC_KEYS):
            max_value = _MAX_COORDINATE if key in BOX_ALIASES else float("inf")
            marks |= numbers.find_decimal_marks({row.get_cell(key) for row in self.rows}, max_value)
        return marks.pop() if len(marks) == 1 else ""

    @cached_property
    def has_uniform_rows(self) -> bool:
        return len({len(row.values) for row in self.rows}) == 1

    def add_row(self, line_number: int, values: list[str]) -> None:
        cells = {column.key: value for column, value in zip(self.columns, values, strict=False) if column.key}
        self.rows.append(Row(self, line_number, len(self.rows) + 1, values, cells))


@dataclass(frozen=True)
class Row:
    table: Table = field(repr=False, compare=False)
    line_number: int
    row_number: int
    """Among the data rows, from 1."""
    values: list[str]
    cells: dict[str, str]
    """By column key. A short row lacks the last keys."""

    def get_cell(self, key: str) -> str:
        return self.cells.get(key, "")

    @property
    def location(self) -> str:
        return f"{self.table.path}, line {self.line_number}, data row {self.row_number}"

    def make_error(self, cause: str) -> TableError:
        return TableError(f"{self.location}: {cause}")

    def format_cell(self, key: str) -> str:
        """Return the column's title and the cell's value, for an error message."""
        return f"{self.table.columns_by_key[key].title}={self.get_cell(key)[:_MAX_QUOTED_LENGTH]!r}"

    def check_cell_count(self) -> None:
        """Raise if the row has surplus cells, as when an unquoted delimiter has shifted its values."""
        columns = self.table.columns
        titled_count = max(index for index, column in enumerate(columns, 1) if column.key)
        surplus = [value for value in self.values[titled_count:] if value]
        # An empty surplus cell also results from a shift, if the row's last column is empty.
        is_longer = self.table.delimiter == "," and len(self.values) > len(columns)
        if surplus or (is_longer and not self.table.has_uniform_rows):
            value = surplus[0][:_MAX_QUOTED_LENGTH] if surplus else ""
            raise self.make_error(
                f"the row has more cells than the header's {titled_count} columns, such as {value!r}: "
                f"remove them, or quote each value that contains {self.table.delimiter!r}"
            )

    def parse_number(self, key: str, unit_suffix: str = "") -> float:
        text = self.get_cell(key).removesuffix(unit_suffix).strip()
        try:
            return numbers.parse_number(text, self._get_decimal_mark(text))
        except ValueError as error:
            raise self.make_error(f"{self.format_cell(key)} {error}") from error

    def parse_integer(self, key: str, minimum: int) -> int:
        number = self.parse_number(key)
        if not number.is_integer() or number < minimum:
            raise self.make_error(f"{self.format_cell(key)} must be an integer >= {minimum}")
        return int(number)

    def parse_label(self, key: str) -> str:
        """Return the cell as a label, without the thousands separators that a spreadsheet may add."""
        text = self.get_cell(key)
        if re.fullmatch(r"[1-9]\d{0,2}[.,]000", text):  # 1000, or 1 with three decimals
            return str(round(self.parse_number(key)))
        if re.fullmatch(r"[1-9]\d{0,2}([.,\u00a0\u202f])\d{3}(\1\d{3})*", text):
            return re.sub(r"\D", "", text)
        return normalize_label(text)

    def parse_seconds(self, key: str) -> float:
        text = self.get_cell(key)
        unit = self.table.columns_by_key[key].unit
        try:
            return numbers.parse_seconds(text, self._get_decimal_mark(text), unit)
        except ValueError as error:
            raise self.make_error(f"{self.format_cell(key)} {error}") from error

    def _get_decimal_mark(self, text: str) -> str:
        if self.table.decimal_mark:
            return self.table.decimal_mark
        # Locales that group thousands with "." do not delimit cells with "," or a space.
        if self.table.delimiter in ", " and "," not in text:
            return "."
        return ""


def read_text(path: Path) -> str:
    try:
        with (lzma.open if path.suffix == ".xz" else open)(
            path, "rt", encoding="utf-8-sig", newline=""
        ) as file:
            text = file.read(_MAX_TEXT_LENGTH + 1)
    except UnicodeDecodeError as error:
        raise TableError(f"{path} is not UTF-8: save it as CSV UTF-8") from error
    except (OSError, EOFError, lzma.LZMAError) as error:
        raise TableError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from error
    if len(text) > _MAX_TEXT_LENGTH:
        raise TableError(f"{path} is longer than {_MAX_TEXT_LENGTH // 2**20} MiB")
    if "\0" in text[:1024]:
        raise TableError(f"{path} is not UTF-8 text, since it contains NUL bytes: save it as CSV UTF-8")
    return text


def read_table(path: Path, required_keys: Collection[str], aliases: Aliases = LABEL_ALIASES) -> Table:
    """Return the rows under the first line that has a column for each of `required_keys`."""
    lines = io.StringIO(read_text(path), newline="").readlines()
    csv.field_size_limit(_MAX_TEXT_LENGTH)
    header_index, table = _find_header(path, lines, required_keys, aliases)
    keys = [column.key for column in table.columns]
    for index, column in enumerate(table.columns):
        if column.key and column.key in keys[:index]:
            raise TableError(
                f"{path}, line {header_index + 1}: columns {keys.index(column.key) + 1} and {index + 1} "
                f"are both {column.title!r}: remove or rename one"
            )
    titles = [column.title for column in table.columns]
    for line_number, values in read_records(path, lines, table.delimiter, header_index + 1):
        if values != titles:  # concatenated files repeat the header
            table.add_row(line_number, values)
    return table


def read_records(path: Path, lines: Sequence[str], delimiter: str, start_index: int = 0) -> Iterator[Record]:
    """Yield the records of `lines[start_index:]`, except blank ones and comments."""
    # Without `strict`, an unclosed quote would absorb all later rows into one cell.
    reader = csv.reader(
        islice(lines, start_index, None), delimiter=delimiter, skipinitialspace=True, strict=True
    )
    line_number = start_index + 1
    try:
        for cells in reader:
            values = [_strip_cell(cell) for cell in cells]
            is_comment = bool(values) and values[0].startswith("#") and not any(values[1:])
            if any(values) and not is_comment:
                yield line_number, values
            line_number = start_index + reader.line_num + 1
    except csv.Error as error:
        raise TableError(
            f"{path}, line {line_number}: a quoted value is not closed directly before a delimiter "
            f'({error}): close it, and write a quote inside it as ""'
        ) from error


def _strip_cell(cell: str) -> str:
    """Remove surrounding whitespace, including the zero-width characters that pasting leaves."""
    return cell.strip().strip("\ufeff\u200b").strip()


def _find_header(
    path: Path, lines: Sequence[str], required_keys: Collection[str], aliases: Aliases
) -> tuple[int, Table]:
    missing_keys = list(required_keys)
    detail = ""
    for index, line in enumerate(lines[:_MAX_HEADER_LINE]):
        for delimiter in _DELIMITERS:
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            columns = parse_header([_strip_cell(cell) for cell in cells], aliases)
            keys = {column.key for column in columns}
            missing_here = [key for key in required_keys if key not in keys]
            if not missing_here:
                return index, Table(path, delimiter, columns)
            if len(missing_here) < len(missing_keys):
                missing_keys = missing_here
                detail = f" (line {index + 1} lacks {', '.join(missing_keys)})"
    raise NoHeaderError(f"{path} has no header line with these columns: {', '.join(required_keys)}{detail}")


def normalize_label(cell: str) -> str:
    """A spreadsheet turns 0007 into 7, and a data frame turns 7 into 7.0. All are one label."""
    number = re.fullmatch(r"(-?)0*(\d+)(?:\.0*|,0{1,2})?", cell)
    if number:
        return number[1] + number[2]
    return "" if cell in {"nan", "NaN", "#N/A"} else unicodedata.normalize("NFC", cell)
