"""The files of one audit job: its request, its cache, and its report or error message.

All of them can name a source, so they are kept here and not in the catalogue.
"""

import json
import logging
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from passerby.shared.private_files import sync_directory, write_private

log = logging.getLogger(__name__)

_REQUEST_NAME = "request.json"
_ERROR_NAME = "error.txt"
_REPORT_NAMES = {"html": "report.html", "json": "report.json"}


class AuditDirectory:
    """The directory `path`, which is named after the job's id."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.cache_path = path / "cache"

    def write_request(self, fields: Mapping[str, Any]) -> None:
        """Create the directory if it is missing, and store the request's `fields` as JSON."""
        self.path.parent.mkdir(0o700, exist_ok=True)
        self.path.mkdir(0o700, exist_ok=True)
        write_private(self.path / _REQUEST_NAME, json.dumps(fields).encode())
        sync_directory(self.path.parent)

    def read_request(self) -> dict[str, Any]:
        """Return the fields that `write_request` stored."""
        return json.loads((self.path / _REQUEST_NAME).read_bytes())

    def write_error(self, message: str) -> None:
        """Store the error `message`, which may contain a file name that is not valid UTF-8."""
        write_private(self.path / _ERROR_NAME, message.encode(errors="surrogatepass"))

    def read_error(self) -> str | None:
        """Return the message that `write_error` stored, or None if it cannot be read."""
        try:
            return (self.path / _ERROR_NAME).read_bytes().decode(errors="surrogatepass")
        except (OSError, UnicodeDecodeError):
            return None

    def write_report(self, contents: Mapping[str, bytes]) -> None:
        """Store the report's files. `contents` maps each file name to its bytes."""
        for name, content in contents.items():
            write_private(self.path / name, content)

    def read_report(self) -> dict[str, bytes]:
        """Return the report's bytes under the keys "html" and "json"."""
        return {key: (self.path / name).read_bytes() for key, name in _REPORT_NAMES.items()}

    def delete_cache(self) -> None:
        """Delete the cache, which holds data derived from images of people. A failure is logged."""
        shutil.rmtree(self.cache_path, ignore_errors=True)
        if self.cache_path.exists():
            log.warning("warning: cannot delete %s, which holds data derived from people", self.cache_path)

    def delete_files(self) -> None:
        """Delete the job's files, and the directory unless a user has put other files in it."""
        self.delete_cache()
        for name in (*_REPORT_NAMES.values(), _ERROR_NAME, _REQUEST_NAME):
            (self.path / name).unlink(missing_ok=True)
        with suppress(OSError):
            self.path.rmdir()
