"""Discovery of the server that is serving a store, through an address file and a lock in the store."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import filelock

from passerby.services.storage.store import SERVER_ADDRESS_FILE_NAME, TOKEN_FILE_NAME
from passerby.shared.errors import StoreError
from passerby.shared.private_files import write_private

_LOCK_FILE_NAME = ".server.lock"
_ADDRESS_FILE_PATTERN = re.compile(r'\{"address": "([\d.]+:\d+)"\}')
"""Exactly what `register_server` writes."""


@contextmanager
def register_server(store_directory: Path, address: str) -> Iterator[None]:
    """Publish `address` in the store, and hold the server lock, for the duration of the block."""
    with filelock.FileLock(store_directory / _LOCK_FILE_NAME, mode=0o600, timeout=5, thread_local=False):
        check_address_file(store_directory)
        write_private(store_directory / SERVER_ADDRESS_FILE_NAME, json.dumps({"address": address}).encode())
        try:
            yield
        finally:
            (store_directory / SERVER_ADDRESS_FILE_NAME).unlink(missing_ok=True)


def check_address_file(store_directory: Path) -> None:
    """Raise `StoreError` if `register_server` would overwrite a file that passerby did not write."""
    address_file = store_directory / SERVER_ADDRESS_FILE_NAME
    if os.path.lexists(address_file) and _read_address(store_directory) is None:
        raise StoreError(f"{address_file} is not a server address that passerby wrote: rename the file")


def find_server(store_directory: Path) -> tuple[str, str] | None:
    """Return the address of the store's server and the owner's token, or None if no server is running.

    A killed server leaves its address file behind, but releases the lock.
    """
    address = _read_address(store_directory)
    if address is None:
        return None
    with suppress(OSError):
        try:
            with filelock.FileLock(store_directory / _LOCK_FILE_NAME, mode=0o600, blocking=False):
                return None
        except filelock.Timeout:
            if not (store_directory / TOKEN_FILE_NAME).exists():
                raise StoreError(
                    f"{store_directory} is being served at {address}: use --server and a token"
                ) from None
            return address, (store_directory / TOKEN_FILE_NAME).read_text().strip()
    return None


def _read_address(store_directory: Path) -> str | None:
    """Return the address in the address file, or None if the file is missing or has another format."""
    try:
        match = _ADDRESS_FILE_PATTERN.fullmatch((store_directory / SERVER_ADDRESS_FILE_NAME).read_text())
    except (OSError, ValueError):
        return None
    return match[1] if match else None
