"""Temporary directories for data derived from people, inside a job's private cache directory.

The system's temporary directory is not used, because nothing would delete what a killed process left there.
"""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import filelock

from passerby.shared.errors import UsageError
from passerby.shared.outputs import create_directory

_DIRECTORY_PREFIX = "passerby-scratch-"
_LOCK_NAME = "in-use.lock"


@contextmanager
def open_scratch_directory(job_directory: Path) -> Iterator[Path]:
    """Yield a new directory with mode 0700 in `job_directory`, and delete it on exit.

    If the process is killed, the next call of `remove_stale_scratch_directories` deletes it.
    """
    if job_directory.is_symlink() or job_directory.is_file():
        raise UsageError(f"{job_directory} exists and is not a directory: move it, or pass another --out")
    with (
        create_directory(job_directory),
        tempfile.TemporaryDirectory(prefix=_DIRECTORY_PREFIX, dir=job_directory) as directory,
        _create_lock(Path(directory)),
    ):
        yield Path(directory)


def remove_stale_scratch_directories(job_directory: Path) -> None:
    """Delete the scratch directories in `job_directory` that no running job uses. Links are not followed."""
    if job_directory.is_symlink():
        return
    for directory in list(job_directory.glob(f"{_DIRECTORY_PREFIX}*")):
        if directory.is_symlink() or not directory.is_dir() or _is_in_use(directory):
            continue
        shutil.rmtree(directory)
        with suppress(OSError):  # it stays if it holds anything else
            job_directory.rmdir()


def _create_lock(directory: Path) -> filelock.BaseFileLock:
    """Return the lock that marks `directory` as in use. The system releases it when its process ends."""
    return filelock.FileLock(directory / _LOCK_NAME, mode=0o600, blocking=False)


def _is_in_use(directory: Path) -> bool:
    try:
        with _create_lock(directory):
            return False
    except filelock.Timeout:
        return True
