"""A SQLite cache of model outputs for images of people, from which an interrupted job resumes."""

import logging
import os
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from passerby.shared.errors import BadInputError, StoreError, UsageError
from passerby.shared.geometry import Array
from passerby.shared.hashing import compute_cache_key
from passerby.shared.outputs import create_directory

_FILE_NAME = "cache.sqlite"
_TABLE = "results (key BLOB PRIMARY KEY, value BLOB NOT NULL)"
_PERSISTENT_VERSION = 1
"""The `user_version` of a cache that was named with `--cache`. No job removes it."""

log = logging.getLogger(__name__)


class ResultCache:
    """Byte strings, keyed by a namespace and the content of an image."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._db = connection
        self._db.execute(f"CREATE TABLE IF NOT EXISTS {_TABLE}")

    def get_or_compute(
        self,
        namespace: str,
        images: Sequence[Array],
        compute: Callable[[list[Array]], Sequence[bytes | None]],
        batch_size: int,
        report_progress: Callable[[int, int], None],
    ) -> list[bytes | None]:
        """Return a result for each of `images`, calling `compute` once for each image that is not cached.

        A result of None is a failure, and is not cached. `report_progress` receives the number of computed
        and of missing results, before each batch and at the end.
        """
        keys = [compute_cache_key(namespace, image) for image in images]
        results = {key: self._get_result(key) for key in keys}
        missing = {key: image for key, image in zip(keys, images, strict=True) if results[key] is None}
        missing_keys = list(missing)
        for start in range(0, len(missing_keys), batch_size):
            report_progress(start, len(missing_keys))
            batch_keys = missing_keys[start : start + batch_size]
            computed = dict(zip(batch_keys, compute([missing[key] for key in batch_keys]), strict=True))
            results |= computed
            self.store_results({key: value for key, value in computed.items() if value is not None})
        report_progress(len(missing_keys), len(missing_keys))
        return [results[key] for key in keys]

    def store_results(self, results: dict[bytes, bytes]) -> None:
        with self._db:
            self._db.executemany("REPLACE INTO results VALUES (?, ?)", results.items())

    def _get_result(self, key: bytes) -> bytes | None:
        row = self._db.execute("SELECT value FROM results WHERE key = ?", [key]).fetchone()
        return row and row[0]


@contextmanager
def open_job_cache(
    job_directory: Path, persistent_directory: Path | None = None, announce: bool = False
) -> Iterator[ResultCache]:
    """Yield the cache in `persistent_directory`, or else a temporary one in `job_directory`.

    A temporary cache is deleted unless the job fails in a way that can be resumed. With `announce`, a
    warning then says where it remains.
    """
    directory = persistent_directory or job_directory
    file = directory / _FILE_NAME
    if not persistent_directory and (job_directory.is_symlink() or job_directory.is_file()):
        raise UsageError(
            f"{job_directory} exists and is not a directory: move it, or pass another with --cache"
        )
    is_new = not os.path.lexists(file)
    if not is_new and _read_cache_version(file) is None:
        raise UsageError(f"{file} is not a passerby cache: move it, or pass another directory with --cache")
    with create_directory(directory):
        if is_new:
            file.touch(0o600)
        try:
            with closing(sqlite3.connect(file, timeout=60)) as connection:
                cache = ResultCache(connection)
                if persistent_directory and _read_cache_version(file) != _PERSISTENT_VERSION:
                    connection.execute(f"PRAGMA user_version = {_PERSISTENT_VERSION}")
                yield cache
        except BaseException as error:
            is_invalid_input = isinstance(error, BadInputError | UsageError)
            if is_new and (_is_empty(file) or (is_invalid_input and not persistent_directory)):
                file.unlink(missing_ok=True)
            elif not persistent_directory and announce:
                log.warning(
                    "Data computed from people stays in %s, so that a rerun can resume.", job_directory
                )
            if isinstance(error, sqlite3.Error):
                raise StoreError(f"cannot use the cache in {directory}: {error}") from error
            raise
        _remove_temporary_cache(job_directory)


@contextmanager
def open_memory_cache() -> Iterator[ResultCache]:
    """Yield a cache that writes nothing to disk."""
    with closing(sqlite3.connect(":memory:")) as connection:
        yield ResultCache(connection)


def _read_cache_version(file: Path) -> int | None:
    """Return the `user_version` of a passerby cache, or None if `file` is anything else."""
    if file.is_symlink() or not file.is_file():
        return None
    try:
        with closing(sqlite3.connect(file, timeout=60)) as connection:
            statements = connection.execute("SELECT sql FROM sqlite_master WHERE sql IS NOT NULL").fetchall()
            (version,) = connection.execute("PRAGMA user_version").fetchone()
    except sqlite3.OperationalError as error:  # locked or unreadable
        raise StoreError(f"cannot use the cache in {file.parent}: {error}") from error
    except sqlite3.DatabaseError:
        return None
    if statements == [(f"CREATE TABLE {_TABLE}",)] or file.stat().st_size == 0:
        return version
    return None


def _is_empty(file: Path) -> bool:
    if not file.exists():
        return True
    try:
        with closing(sqlite3.connect(file, timeout=60)) as connection:
            return connection.execute("SELECT 1 FROM results LIMIT 1").fetchone() is None
    except sqlite3.Error:
        return False


def _remove_temporary_cache(directory: Path) -> None:
    file = directory / _FILE_NAME
    if directory.is_symlink() or _read_cache_version(file) in (None, _PERSISTENT_VERSION):
        return
    file.unlink(missing_ok=True)
    with suppress(OSError):
        directory.rmdir()
