"""The files that `search --out` and `sightings --out` write."""

import csv
import io
import re
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from passerby.contact_sheet import FIRST_SHEET_NAME, SHEET_PATTERN, is_contact_sheet
from passerby.shared.errors import BadInputError
from passerby.shared.outputs import OutputDirectory

if TYPE_CHECKING:
    from passerby.archive import Archive

_VIEW_ID = r"[0-9a-f]{14}-\d+-\d+"
SIGHTINGS_PATTERN = rf"{_VIEW_ID}\.jpg|{SHEET_PATTERN}"
SEARCH_PATTERN = rf"{SIGHTINGS_PATTERN}|{_VIEW_ID}\.mp4"
TABLE_NAME = "hits.csv"
PAGE_NAME = "hits.html"

_TABLE_HEADER = '\ufeff"number","score","match","label","camera","file","sha256",'.encode()


def check_search_directory(path: Path, *, overwrite: bool, inputs: Iterable[Path] = ()) -> None:
    """Raise `UsageError` if a search cannot write the files whose names do not depend on its hits."""
    directory = OutputDirectory(path, overwrite=overwrite, inputs=inputs, recognize=_is_summary_file)
    directory.check_replaceable([TABLE_NAME, PAGE_NAME, FIRST_SHEET_NAME])


def open_results_directory(
    archive: "Archive", path: Path, *, overwrite: bool, inputs: Iterable[Path]
) -> OutputDirectory:
    """Return the output directory, which also recognizes the results of a release without manifests."""
    is_recorded = OutputDirectory(path).is_recorded(FIRST_SHEET_NAME)
    has_unrecorded_results = not is_recorded and is_contact_sheet(path / FIRST_SHEET_NAME)

    def recognize_result(file: Path) -> bool:
        """Return whether `file`, which no manifest lists, was written by an earlier search."""
        if file.name in (TABLE_NAME, PAGE_NAME):
            return _is_summary_file(file)
        if not has_unrecorded_results:  # an unrecorded image among recorded ones is the user's copy
            return False
        if re.fullmatch(SHEET_PATTERN, file.name):
            return is_contact_sheet(file)
        if file.suffix == ".mp4":
            return _is_thumbnail(archive, file.with_suffix(".jpg")) and _has_mp4_header(file)
        return _is_thumbnail(archive, file)

    return OutputDirectory(path, overwrite=overwrite, inputs=inputs, recognize=recognize_result)


def _is_summary_file(file: Path) -> bool:
    """Return whether `file` is an exported table, an exported page or a contact sheet."""
    if file.name == TABLE_NAME:
        return _is_hits_table(file.read_bytes())
    if file.name == PAGE_NAME:
        return _is_hits_page(file.read_bytes())
    return is_contact_sheet(file)


def _is_hits_table(content: bytes) -> bool:
    """Return whether `content` has the columns and the consecutive row numbers of an exported table."""
    if not content.startswith(_TABLE_HEADER):
        return False
    try:
        header, *rows = csv.reader(io.StringIO(content.decode("utf-8-sig"), newline=""))
    except (ValueError, csv.Error):
        return False
    if header[-1] != "log_entry" or any(len(row) != len(header) for row in rows):
        return False
    return all(row[0] == str(number) for number, row in enumerate(rows, 1))


def _is_hits_page(content: bytes) -> bool:
    """Return whether `content` is a complete exported page."""
    has_title = b"<title>Sightings of objects</title>" in content
    return has_title and b", with passerby " in content and content.rstrip().endswith(b"</html>")


def _is_thumbnail(archive: "Archive", file: Path) -> bool:
    """Return whether `file` is identical to the thumbnail in `archive` of the view that its stem names."""
    try:
        return file.read_bytes() == archive.thumbnail(file.stem)
    except (OSError, BadInputError):
        return False


def _has_mp4_header(file: Path) -> bool:
    with file.open("rb") as stream:
        return stream.read(8).endswith(b"ftyp")
