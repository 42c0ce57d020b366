"""A report's files in the output directory."""

import json
import re
from collections.abc import Iterable
from pathlib import Path

from passerby.shared.outputs import OutputDirectory

REPORT_NAMES = ("report.html", "report.json")
_JSON_KEYS = {"kind", "subject", "verdict", "attacks", "strongest", "chance", "version", "time"}
_HTML_ENDING = re.compile(rb"<footer>passerby \S+, \S+</footer>\s</body>\s</html>\s?\Z")


def open_report_directory(path: Path, *, overwrite: bool, inputs: Iterable[Path]) -> OutputDirectory:
    """Return the directory to write `REPORT_NAMES` to. Raises `UsageError` if they cannot be written."""
    directory = OutputDirectory(path, overwrite=overwrite, inputs=inputs, recognize=_is_report)
    directory.check_replaceable(REPORT_NAMES)
    return directory


def _is_report(file: Path) -> bool:
    content = file.read_bytes()
    if file.name == "report.html":
        return content.startswith(b"<!doctype html>") and _HTML_ENDING.search(content) is not None
    try:
        report = json.loads(content)
    except ValueError:
        return False
    if not isinstance(report, dict) or not _JSON_KEYS.issubset(report):
        return False
    return json.dumps(report, indent=1).encode() == content
