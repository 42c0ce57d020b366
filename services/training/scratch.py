"""A training run's private directory for crops, features and checkpoints."""

import re
import shutil
from pathlib import Path

SCRATCH_NAME = ".passerby-scratch"

_RELEASED_SCRATCH_NAME = ".scratch"
_RELEASED_ENTRY_PATTERN = r"cache|plan\.pt|checkpoints|progress\.json|\.progress\.json\.draft|meeting-\w{16}"


def remove_released_scratch(parent_directory: Path) -> None:
    """Remove the people's data that a killed run of release 0.1.0 left in `.scratch`, but no user's files."""
    directory = parent_directory / _RELEASED_SCRATCH_NAME
    if directory.is_symlink() or not directory.is_dir():
        return
    if directory.stat().st_mode & 0o777 != 0o700:
        return
    if not all(re.fullmatch(_RELEASED_ENTRY_PATTERN, entry.name) for entry in directory.iterdir()):
        return
    if (directory / "plan.pt").is_file() or (directory / "cache/cache.sqlite").is_file():
        shutil.rmtree(directory, ignore_errors=True)
