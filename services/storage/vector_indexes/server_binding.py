"""Which Milvus server and collections a store uses, and which it still has to drop.

A store's collections are named `PREFIX_GENERATION` (`PREFIX` alone in released versions). The prefix belongs
to one catalogue file, so a copy of the store takes a new one when it is first opened.
"""

import json
import logging
import secrets
from contextlib import closing
from dataclasses import asdict, dataclass
from pathlib import Path

from passerby.services.storage.database import Database
from passerby.services.storage.vector_indexes.milvus_engines import MilvusEngine, MilvusLite, MilvusServer
from passerby.shared.errors import StoreError

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Binding:
    uri: str
    prefix: str
    directory: str = ""
    """With `device` and `inode`, it identifies the catalogue file. Released versions stored none of them."""
    device: int = 0
    inode: int = 0

    def get_marker_path(self, directory: Path) -> Path:
        """Return the empty file which shows other copies that the store in `directory` uses `prefix`."""
        return directory / f".{self.prefix}"


class ServerBinding:
    """The Milvus server of a store, as recorded in the `meta` table of `database`."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._directory = database.file.parent.resolve()

    @property
    def uri(self) -> str | None:
        return self._database.get_setting("milvus_uri") or None

    def create_engine(self, generation: int) -> MilvusEngine:
        """Return the engine for `generation`: on the bound server, or Milvus Lite if there is none."""
        if binding := self._read_binding():
            return MilvusServer(binding.uri, f"{binding.prefix}_{generation}")
        return MilvusLite()

    def validate_uri(self, requested_uri: str | None) -> None:
        """Raise `StoreError` unless the store can change to `requested_uri`, so that no typo is stored."""
        stored_uri = self.uri
        if not requested_uri or requested_uri == stored_uri:
            return
        connection_error = _find_connection_error(requested_uri)
        if stored_uri and (connection_error or not _find_connection_error(stored_uri)):
            raise StoreError(
                f"the store's vectors are on the Milvus server at {stored_uri}, not at {requested_uri}: "
                'to leave that server, set milvus_uri = ""'
            )
        if connection_error:
            raise StoreError(f"cannot use milvus_uri={requested_uri!r}: {connection_error}")

    def needs_update(self, requested_uri: str | None) -> bool:
        """Return whether `requested_uri`, or a copy or move of the store, changes the stored binding."""
        binding = self._read_binding()
        if binding is None:
            return bool(requested_uri)
        return requested_uri not in (None, binding.uri) or binding != self._create_binding(
            binding.uri, binding.prefix
        )

    def update_binding(self, requested_uri: str | None) -> bool:
        """Bind this catalogue file to `requested_uri`, and return whether that outdates the index.

        None keeps the stored server, and "" leaves it. Call it in a transaction.
        """
        previous = self._read_binding()
        uri = self.uri if requested_uri is None else requested_uri
        if previous and previous.uri == uri and self._is_same_file(previous):
            self._write_binding(self._create_binding(previous.uri, previous.prefix))
            return False
        if previous:
            retired = [*self._read_retired(), previous]
            self._write_retired(retired)
            previous.get_marker_path(self._directory).unlink(missing_ok=True)
        if uri:
            self._write_binding(self._create_binding(uri, f"passerby_{secrets.token_hex(8)}"))
        else:
            self._database.fetch_rows(
                "DELETE FROM meta WHERE key IN ('milvus_uri', 'milvus_collection', 'milvus_owner')"
            )
        return bool(previous or uri)

    def drop_outdated_collections(self, generation: int) -> None:
        """Drop this store's collections except that of `generation`. Requires the writer lock.

        A retired prefix is dropped unless the store that this one was copied from still uses it.
        Raises `StoreError` if the current server fails; a former server's failure is a warning.
        """
        binding = self._read_binding()
        retired = self._read_retired()
        orphaned = [former for former in retired if not self._is_used_by_original(former)]
        if binding:
            # The current server may be a former one at a new address.
            prefixes = [binding.prefix, *(former.prefix for former in orphaned)]
            with closing(MilvusServer(binding.uri, f"{binding.prefix}_{generation}")) as server:
                server.drop_other_collections(prefixes)
        for former in orphaned:
            if binding is None or former.uri != binding.uri:
                try:
                    with closing(MilvusServer(former.uri, "")) as server:
                        server.drop_other_collections([former.prefix])
                except StoreError as error:
                    log.warning("The store's former server may still hold %s*: %s", former.prefix, error)
                    continue
            with self._database.begin_transaction():
                self._write_retired([other for other in self._read_retired() if other != former])

    def _is_used_by_original(self, binding: _Binding) -> bool:
        """Return whether the store that this one was copied from still uses `binding`."""
        if not binding.directory:
            return False
        try:
            return binding.get_marker_path(Path(binding.directory)).exists()
        except PermissionError:  # another account's store
            return True

    def _is_same_file(self, binding: _Binding) -> bool:
        """Return whether `binding` was made for this catalogue file.

        A rename changes the directory, and a reboot may change the device. A copy changes the inode.
        """
        current = self._create_binding(binding.uri, binding.prefix)
        is_same_location = current.device == binding.device or current.directory == binding.directory
        return current.inode == binding.inode and is_same_location

    def _create_binding(self, uri: str, prefix: str) -> _Binding:
        """Return a binding of `uri` and `prefix` to the catalogue file at its current location."""
        status = self._database.file.stat()
        return _Binding(uri, prefix, str(self._directory), status.st_dev, status.st_ino)

    def _read_binding(self) -> _Binding | None:
        with self._database.begin_transaction(write=False):
            uri = self.uri
            prefix = self._database.get_setting("milvus_collection")
            owner = json.loads(self._database.get_setting("milvus_owner") or "{}")
        return _Binding(uri, prefix, **owner) if uri else None

    def _write_binding(self, binding: _Binding) -> None:
        binding.get_marker_path(self._directory).touch(0o600)
        owner = {"directory": binding.directory, "device": binding.device, "inode": binding.inode}
        self._database.set_setting("milvus_uri", binding.uri)
        self._database.set_setting("milvus_collection", binding.prefix)
        self._database.set_setting("milvus_owner", json.dumps(owner))

    def _read_retired(self) -> list[_Binding]:
        """Return the former bindings whose collections have not been dropped yet."""
        return [
            _Binding(**fields) for fields in json.loads(self._database.get_setting("milvus_retired") or "[]")
        ]

    def _write_retired(self, bindings: list[_Binding]) -> None:
        self._database.set_setting("milvus_retired", json.dumps([asdict(binding) for binding in bindings]))


def _find_connection_error(uri: str) -> str | None:
    """Return why the server at `uri` is unreachable, or None if it responds."""
    with closing(MilvusServer(uri, "")) as server:
        try:
            server.list_collections()
        except StoreError as error:
            return str(error)
    return None
