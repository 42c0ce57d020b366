"""Validating and creating the directory of a store."""

import os
import re
from contextlib import suppress
from pathlib import Path

import psutil

from passerby.shared.errors import StoreError

CATALOGUE_NAME = "catalogue.sqlite"
CATALOGUE_FILE_NAMES = tuple(CATALOGUE_NAME + suffix for suffix in ("", "-wal", "-shm", "-journal"))
WRITER_LOCK_NAME = ".writer.lock"

_METADATA_NAMES = frozenset(
    {
        "$RECYCLE.BIN",
        ".DS_Store",
        ".Spotlight-V100",
        ".TemporaryItems",
        ".Trashes",
        ".directory",
        ".fseventsd",
        ".gitignore",
        ".gitkeep",
        ".keep",
        ".localized",
        "System Volume Information",
        "Thumbs.db",
        "desktop.ini",
        "lost+found",
    }
)
_METADATA_PREFIXES = ("._", ".Trash-")

_NETWORK_FILE_SYSTEMS = frozenset(
    {
        "afpfs",
        "afs",
        "beegfs",
        "blobfuse",
        "blobfuse2",
        "ceph",
        "ceph-fuse",
        "cifs",
        "curlftpfs",
        "davfs",
        "gcsfuse",
        "glusterfs",
        "goofys",
        "gpfs",
        "gvfsd-fuse",
        "juicefs",
        "kio-fuse",
        "lustre",
        "ncpfs",
        "nfs",
        "nfs4",
        "rclone",
        "s3fs",
        "smb3",
        "smbfs",
        "smbnetfs",
        "sshfs",
        "webdav",
    }
)
_REMOTE_DEVICE = re.compile(r"//|[^/]+:|mountpoint-s3$")
"""The device of a remote FUSE mount, such as `//host/share`, `user@host:path` or `https://host`."""


def is_system_metadata(name: str) -> bool:
    """Return whether an operating system, a file manager or Git adds an entry called `name` on its own."""
    return name in _METADATA_NAMES or name.startswith(_METADATA_PREFIXES)


def validate_store_directory(directory: Path, create: bool) -> bool:
    """Return whether `directory` holds a store, without writing anything.

    Raises `StoreError` if `directory` is read-only or on a network file system, or if it holds no store
    and either `create` is false or it is not empty.
    """
    try:
        # Listed first: a concurrent creator adds other entries only after it has initialized the catalogue.
        foreign_names = _list_foreign_names(directory)
        catalogue = directory / CATALOGUE_NAME
        has_catalogue = catalogue.exists()
        is_initialized = has_catalogue and catalogue.stat().st_size > 0
    except OSError as error:
        raise StoreError(f"cannot use {directory} as a store: {error.strerror}") from error
    if not create and (not has_catalogue or (foreign_names and not is_initialized)):
        raise StoreError(f"there is no store in {directory}: make one with `passerby index`")
    if foreign_names and not is_initialized:
        raise StoreError(
            f"cannot create a store in {directory}: it is not empty (it contains {foreign_names[0]!r}). "
            f"Use a new or empty directory, such as {directory / 'passerby-store'}"
        )
    if file_system := _find_network_file_system(catalogue):
        remedy = "copy the directory to a local disk" if has_catalogue else "use a directory on a local disk"
        raise StoreError(
            f"cannot use {directory} as a store: it is on a network file system ({file_system}), "
            f"where SQLite's locks do not hold and the catalogue can be corrupted: {remedy}"
        )
    if not all(os.access(path, os.W_OK) for path in (directory, catalogue) if path.exists()):
        raise StoreError(
            f"the store in {directory} is read-only, and even a search writes to its log: use a copy"
        )
    return has_catalogue


def create_store_directory(directory: Path) -> None:
    """Create `directory` with mode 0700. One that exists gets that mode only if it has no entries."""
    try:
        directory.mkdir(0o700, parents=True, exist_ok=True)
        if not any(directory.iterdir()):
            with suppress(PermissionError):  # a group-writable volume may have another owner
                directory.chmod(0o700)
    except OSError as error:
        raise StoreError(f"cannot use {directory} as a store: {error.strerror}") from error


def _list_foreign_names(directory: Path) -> list[str]:
    """Return the sorted entry names, except system metadata, catalogue files and the writer lock."""
    try:
        names = {entry.name for entry in directory.iterdir()}
    except FileNotFoundError:
        return []
    names -= {*CATALOGUE_FILE_NAMES, WRITER_LOCK_NAME}
    return sorted(name for name in names if not is_system_metadata(name))


def _find_network_file_system(path: Path) -> str | None:
    """Return the type of the file system that holds `path`, which need not exist, if that is remote."""
    path = Path(os.path.realpath(path))
    try:
        partitions = psutil.disk_partitions(all=True)
    except OSError:  # a sandbox may have no mount table
        return None
    mounts = {Path(partition.mountpoint): partition for partition in partitions}  # the last mount wins
    mount = next((mounts[parent] for parent in (path, *path.parents) if parent in mounts), None)
    if mount is None:
        return None
    file_system: str = mount.fstype.lower()
    is_remote_fuse = "fuse" in file_system and _REMOTE_DEVICE.match(mount.device) is not None
    is_remote_drive = "remote" in mount.opts.split(",")  # Windows
    if file_system.removeprefix("fuse.") in _NETWORK_FILE_SYSTEMS or is_remote_fuse or is_remote_drive:
        return file_system
    return None
