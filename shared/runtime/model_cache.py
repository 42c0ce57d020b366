"""The directory that holds what is computed from models. Entries are written durably and verified on use."""

import hashlib
import json
import logging
import os
import shutil
from collections.abc import Callable
from pathlib import Path

import filelock
import platformdirs
import xxhash

from passerby.shared.errors import ModelError
from passerby.shared.media.files import compute_sha256

_MANIFEST_NAME = "checksums.json"

log = logging.getLogger(__name__)


def compute_fingerprint(file: Path) -> str:
    """Return the SHA-256 of a weights `file`, which is read again only after it has been written to."""

    def write_digest(directory: Path) -> None:
        # Otherwise the digest could describe pages that a power cut keeps from reaching the disk.
        _sync_path(file)
        (directory / "sum").write_text(compute_sha256(file))

    status = file.stat()
    key = (file.resolve(), status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    return (get_or_build("sha256", key, write_digest) / "sum").read_text()


def get_cache_directory() -> Path:
    directory = os.environ.get("PASSERBY_CACHE") or platformdirs.user_cache_path("passerby")
    return Path(directory).expanduser().absolute()


def get_or_build(name: str, key: object, build: Callable[[Path], object]) -> Path:
    """Return the directory that `build` has filled for `repr(key)`, building it if missing or damaged."""
    root = get_cache_directory()
    entry = root / f"{name}-{hashlib.sha256(repr(key).encode()).hexdigest()[:16]}"
    if _is_intact(entry):
        return entry
    try:
        root.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(entry.with_suffix(".lock")):
            if not _is_intact(entry):
                _build_entry(entry, build)
    except OSError as error:
        raise ModelError(f"cannot write to the model cache {root}: {error}") from error
    return entry


def _build_entry(entry: Path, build: Callable[[Path], object]) -> None:
    if (entry / _MANIFEST_NAME).exists():
        log.warning("The cache entry %s does not match its checksums, and is being rebuilt.", entry)
    draft = entry.with_suffix(".draft")
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir()
    build(draft)
    checksums = {file.name: _compute_checksum(file) for file in draft.iterdir()}
    (draft / _MANIFEST_NAME).write_text(json.dumps(checksums))
    for path in (*draft.iterdir(), draft):
        _sync_path(path)
    shutil.rmtree(entry, ignore_errors=True)
    draft.rename(entry)
    _sync_path(entry.parent)


def _is_intact(entry: Path) -> bool:
    try:
        checksums = json.loads((entry / _MANIFEST_NAME).read_bytes())
        return all(_compute_checksum(entry / name) == expected for name, expected in checksums.items())
    except (OSError, ValueError):
        return False


def _compute_checksum(file: Path) -> str:
    """Return the XXH3 of `file`. SHA-256 is too slow for hundreds of megabytes at every start."""
    digest = xxhash.xxh3_128()
    with file.open("rb") as stream:
        while block := stream.read(2**20):
            digest.update(block)
    return digest.hexdigest()


def _sync_path(path: Path) -> None:
    """Flush a file or a directory to the disk. Windows cannot do so through a read-only descriptor."""
    if os.name == "posix":
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
