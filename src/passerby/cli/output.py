"""Terminal output: results go to standard output, and messages and progress to standard error."""

import io
import json
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from datetime import datetime
from typing import Any

from rich import progress
from rich.cells import cell_len
from rich.console import Console

from passerby.shared.records import Sighting

Columns = dict[str, Callable[[Any], object]]
"""Maps each column's header to the function that returns its cell for a record."""


def escape_unencodable_output() -> None:
    """Make the standard streams print a character outside their encoding as an escape, instead of raising."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")


def escape_control_characters(text: object) -> str:
    """Return `text` with non-printable characters escaped, so that it cannot control a terminal."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in str(text))


def print_message(message: object) -> None:
    """Print `message` on standard error, with control characters escaped."""
    print(escape_control_characters(message), file=sys.stderr)


def print_json(record: Any) -> None:
    """Print the dataclass instance `record` as one line of JSON."""
    print(json.dumps(asdict(record), default=datetime.isoformat), flush=True)


def print_records(records: Sequence[Any], as_json: bool, columns: Columns) -> None:
    """Print `records` as JSON Lines if `as_json`, otherwise as a table with `columns`."""
    if as_json:
        for record in records:
            print_json(record)
    else:
        print_table(records, columns)


def print_table(records: Sequence[Any], columns: Columns) -> None:
    """Print a header and one aligned row for each of `records`, or nothing if there are none.

    Cells are never truncated or wrapped, so that ids can be copied.
    """
    if not records:
        return
    rows = [list(columns)]
    for record in records:
        rows.append([_format_cell(get_cell(record)) for get_cell in columns.values()])
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        padded_cells = (
            cell + " " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)
        )
        print("  ".join(padded_cells).rstrip())


def _format_cell(value: object) -> str:
    """Return the text as it will be printed, so that escapes count toward the column's width."""
    encoding = sys.stdout.encoding or "utf-8"
    return escape_control_characters(value).encode(encoding, "backslashreplace").decode(encoding)


def format_clock_time(time: datetime | None) -> str:
    """Return `time` in ISO 8601 format, to the second, or "-" for None."""
    return time.isoformat(" ", "seconds") if time else "-"


def format_time_span(sighting: Sighting) -> str:
    """Return the start and end of `sighting` in seconds, or "-" if it is in a photo."""
    return f"{sighting.start:.1f}-{sighting.end:.1f} s" if sighting.end else "-"


def format_count(count: int, noun: str, plural: str = "") -> str:
    """Return `count` and `noun`, such as "1 view" or "2 views". `plural` is for an irregular noun."""
    if count == 1:
        return f"{count} {noun}"
    return f"{count} {plural or noun + 's'}"


def format_file_counts(success_status: str, status_counts: Counter[Any]) -> str:
    """Return a sentence with the number of files that have `success_status` and each other status."""
    statuses = (success_status, "partial", "skipped", "failed")
    counts = ", ".join(f"{status_counts[status]} {status}" for status in statuses)
    return f"Files: {counts}."


@contextmanager
def show_progress_bar() -> Iterator[Callable[[str, float], None]]:
    """Show a progress bar if standard error is a terminal, and yield the function that updates it."""
    console = Console(stderr=True)
    columns = (
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeRemainingColumn(),
        progress.TextColumn("left  {task.description}", markup=False),
    )
    with progress.Progress(
        *columns,
        console=console,
        transient=True,
        disable=not console.is_terminal,
        redirect_stdout=sys.stdout.isatty(),
    ) as bar:
        task_id = bar.add_task("", total=1)

        def report_progress(description: str, fraction_done: float) -> None:
            bar.update(task_id, description=escape_control_characters(description), completed=fraction_done)

        yield report_progress
