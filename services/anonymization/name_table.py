"""`names.csv`, which maps each input to the random name that `--rename` gave its output."""

import csv
import io
from collections.abc import Iterable
from pathlib import Path

from passerby.services.audit.requests import Anonymization
from passerby.shared.outputs import OutputDirectory
from passerby.shared.spreadsheet import to_csv

_NAME = "names.csv"
_HEADER = ["original", "file"]


class NameTable:
    def __init__(self, request: Anonymization) -> None:
        """Raise `UsageError` if the request would replace a foreign file. Creates and changes nothing."""
        self._directory = OutputDirectory(
            request.out, overwrite=request.overwrite, inputs=request.inputs, recognize=_is_name_table
        )
        if request.rename:
            self._directory.check_replaceable([_NAME])

    def write_rows(self, rows: Iterable[tuple[str, str]]) -> None:
        self._directory.write_files([(_NAME, to_csv(_HEADER, sorted(rows)))])

    def remove_file(self) -> None:
        self._directory.write_files([], stale_pattern=r"names\.csv")


def _is_name_table(file: Path) -> bool:
    """Recognize the unedited file of a release that kept no manifest."""
    content = file.read_bytes()
    try:
        rows = list(csv.reader(io.StringIO(content.decode("utf-8-sig"), newline="")))[1:]
    except (ValueError, csv.Error):
        return False
    return all(len(row) == len(_HEADER) for row in rows) and to_csv(_HEADER, rows) == content
