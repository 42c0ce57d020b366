"""Confining an unexpected exception to the file that caused it."""

import errno
import logging
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager

from passerby.shared.errors import BadInputError, PasserbyError

_FILE_SYSTEM_ERRNOS = {errno.ENOSPC, errno.EDQUOT, errno.EROFS}

log = logging.getLogger(__name__)


@contextmanager
def convert_file_errors() -> Iterator[None]:
    """Raise `BadInputError` for any unexpected exception while one file is processed.

    Decoders raise arbitrary types for malformed data. Errors that would recur for every file pass
    through unchanged: those of the product itself, of its databases and of a full or read-only disk.
    """
    try:
        yield
    except (PasserbyError, sqlite3.Error):
        raise
    except Exception as error:
        if isinstance(error, OSError) and error.errno in _FILE_SYSTEM_ERRNOS:
            raise
        log.debug("unexpected error in one file", exc_info=error)
        raise BadInputError(f"{type(error).__name__}: {error}") from error
