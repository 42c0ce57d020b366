"""Atomic and durable writes of files that only their owner can read."""

import os
from contextlib import suppress
from pathlib import Path


def write_private(file: Path, content: bytes, *, durable: bool = True) -> None:
    """Replace `file` atomically. For passerby's own directories: `--out` goes through `OutputDirectory`.

    With `durable=False`, a power failure may lose the write.
    """
    draft = file.with_name(f".{file.name}.draft")
    draft.unlink(missing_ok=True)
    try:
        create_private_file(draft, content, durable=durable)
        draft.replace(file)
    finally:
        draft.unlink(missing_ok=True)
    if durable:
        sync_directory(file.parent)


def create_private_file(path: Path, content: bytes, *, durable: bool = True) -> None:
    """Create `path` with mode 0600. Raises `FileExistsError` if it exists, even as a symbolic link."""
    with open(path, "xb", opener=_open_private) as file:
        file.write(content)
        if durable:
            file.flush()
            os.fsync(file.fileno())


def sync_directory(directory: Path) -> None:
    """Flush the entries of `directory` to disk, on file systems that support it."""
    with suppress(OSError):
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _open_private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)
