"""A store's directory, and the operations that involve both its catalogue and its vector index."""

import json
import logging
import os
import shlex
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Self

import filelock

from passerby.services.embedding import siglip
from passerby.services.embedding.embedder import Embedder
from passerby.services.storage.catalogue import IN_JSON_LIST_SQL, Catalogue, Filters, to_blob
from passerby.services.storage.database import Database
from passerby.services.storage.directory import (
    CATALOGUE_FILE_NAMES,
    CATALOGUE_NAME,
    WRITER_LOCK_NAME,
    create_store_directory,
    validate_store_directory,
)
from passerby.services.storage.erasure import Erasure, IncompleteErasureError
from passerby.services.storage.job_table import IndexJobTable
from passerby.services.storage.query_log import QueryLog
from passerby.services.storage.vector_indexes.selection import IndexSelector
from passerby.services.storage.vector_indexes.server_binding import ServerBinding
from passerby.services.storage.vectors import VectorReader
from passerby.shared.config.settings import DEFAULT_EXACT_SCAN_BELOW, Settings, VectorIndexKind
from passerby.shared.errors import BusyError, StoreError
from passerby.shared.geometry import Vectors
from passerby.shared.images import from_jpeg

# The files and directories that a server keeps in the store's directory.
TOKEN_FILE_NAME = "token"
TOKEN_REGISTRY_FILE_NAME = "tokens.json"
SERVER_ADDRESS_FILE_NAME = "server.json"
UPLOADS_DIRECTORY_NAME = "passerby-uploads"
AUDITS_DIRECTORY_NAME = "passerby-audits"
_SERVER_ENTRY_NAMES = (
    TOKEN_FILE_NAME,
    TOKEN_REGISTRY_FILE_NAME,
    SERVER_ADDRESS_FILE_NAME,
    UPLOADS_DIRECTORY_NAME,
    AUDITS_DIRECTORY_NAME,
)

_VIEWS_PER_STATEMENT = 256
"""The batch size in a large transaction. SQLite keeps each statement's rollback journal in memory."""
_REEMBED_BATCH_SIZE = 64

log = logging.getLogger(__name__)


class Store:
    """An open store: the catalogue, the query log, the vector index and the writer lock."""

    def __init__(
        self,
        directory: Path,
        create: bool,
        milvus_uri: str | None = None,
        *,
        vector_index: VectorIndexKind = "auto",
        exact_scan_below: int = DEFAULT_EXACT_SCAN_BELOW,
    ) -> None:
        """Open the store in `directory`, creating it if there is none and `create` is true.

        The other parameters are the fields of `Settings` with the same names. `milvus_uri=None` keeps
        the server that the store already uses, if any.
        """
        self.directory = directory.absolute()
        if not validate_store_directory(self.directory, create):
            create_store_directory(self.directory)
        self.database = Database(self.directory / CATALOGUE_NAME)
        self.catalogue = Catalogue(self.database)
        self.log = QueryLog(self.database)
        self.vectors = VectorReader(self.database)
        self._writer_lock = filelock.FileLock(
            self.directory / WRITER_LOCK_NAME, mode=0o600, blocking=False, thread_local=False
        )
        self._writer_lock_mutex = threading.Lock()  # the threads of this process share `_writer_lock`
        self._index_write_mutex = threading.Lock()  # serializes index updates and erasure
        try:
            self._server = ServerBinding(self.database)
            self._indexes = IndexSelector(
                self.directory, self.vectors, self._server, vector_index, exact_scan_below
            )
            self._erasure = Erasure(self.database, self._indexes, self._server)
            self._bind_server(milvus_uri)
        except BaseException:
            self.database.close()
            raise

    @classmethod
    def from_settings(cls, directory: Path, settings: Settings, *, create: bool) -> Self:
        """Open the store in `directory` with the vector index that `settings` configure."""
        return cls(
            directory,
            create,
            settings.milvus_uri,
            vector_index=settings.vector_index,
            exact_scan_below=settings.exact_scan_below,
        )

    def close(self) -> None:
        self._indexes.close()
        self.database.close()

    @property
    def own_paths(self) -> list[Path]:
        """The files and directories that passerby writes in the store's directory."""
        paths = [self.directory / name for name in (*CATALOGUE_FILE_NAMES, *_SERVER_ENTRY_NAMES)]
        return paths + self._indexes.directories

    @property
    def embedder_name(self) -> str | None:
        """The embedder that computed the stored vectors, or None in a new store."""
        return self.database.get_setting("embedder")

    @property
    def fingerprint(self) -> str | None:
        """The SHA-256 of that embedder's weights."""
        return self.database.get_setting("fingerprint")

    @contextmanager
    def acquire_writer_lock(self) -> Iterator[None]:
        """Hold the lock that excludes other writing processes. Raises `BusyError` if one of them holds it.

        The lock is reentrant. The outermost acquisition cleans up after a writer that was killed.
        """
        with self._writer_lock_mutex:
            is_outermost = not self._writer_lock.is_locked
            try:
                self._writer_lock.acquire()
            except filelock.Timeout as error:
                raise BusyError(
                    f"another command is writing to {self.directory}: try again when it ends"
                ) from error
            except OSError as error:
                raise StoreError(
                    f"cannot write to the store in {self.directory}: {error.strerror}"
                ) from error
        try:
            if is_outermost:
                self.catalogue.remove_unfinished()
                self._retry_erasure()
            yield
        finally:
            with self._writer_lock_mutex:
                self._writer_lock.release()

    def require_embedder(self, embedder: Embedder) -> None:
        """Raise `StoreError` unless the stored vectors come from `embedder`. A new store records it."""
        if self.fingerprint is None:
            self._record_embedder(embedder)
        stored_fingerprint = str(self.fingerprint)
        if stored_fingerprint != embedder.fingerprint:
            command = shlex.join(
                ["passerby", "reembed", "--store", os.fspath(self.directory), "--embedder", embedder.name]
            )
            if embedder.name != siglip.MODEL:
                command += " --people PATH"
            raise StoreError(
                f"the store's vectors come from {self.embedder_name} ({stored_fingerprint[:12]}), "
                f"not from {embedder.name} ({embedder.fingerprint[:12]}). "
                f"To embed its thumbnails again, run: {command}"
            )

    def find_nearest_rows(self, queries: Vectors, count: int, filters: Filters) -> list[int]:
        """Return rows that pass `filters` and include the `count` nearest to any of `queries`."""
        return self._indexes.find_nearest_rows(self._generation, queries, count, filters)

    def update_index(self) -> None:
        """Add new rows to the vector index in use, and delete any other. Requires the writer lock."""
        with self._index_write_mutex:
            self._indexes.update_index(self._generation)

    def rebuild_index(self) -> None:
        """Delete the vector index and build it again. Requires the writer lock.

        Raises `IncompleteErasureError`, after rebuilding, if old data remains.
        """
        with self.database.begin_transaction():
            self._invalidate_index()
        self._erase_and_update_index()

    def forget_sources(self, source_ids: Sequence[str], write_log_entry: Callable[[], None]) -> None:
        """Delete the sources `source_ids`, and erase their bytes from the catalogue and every index.

        `write_log_entry` runs in the transaction that deletes them. Raises `IncompleteErasureError` if
        they are deleted but some of their bytes remain.
        """
        with self.acquire_writer_lock():
            with self.database.begin_transaction():
                IndexJobTable(self.database).remove_mentions(source_ids)
                for source_id in source_ids:
                    self._delete_views(source_id)
                self.catalogue.remove_sources(source_ids)
                self._invalidate_index()
                write_log_entry()
            self._erase_and_update_index()

    def finish_pending_erasure(self) -> None:
        """Complete a `forget` that was interrupted after it deleted its rows. A failure is only logged."""
        was_locked = self._writer_lock.is_locked
        with self.acquire_writer_lock():
            if was_locked:  # otherwise `acquire_writer_lock` has just retried the erasure
                self._retry_erasure()

    def reembed_views(self, embedder: Embedder, report_progress: Callable[[float], None]) -> int:
        """Replace all vectors with `embedder`'s embeddings of the thumbnails, and return the view count.

        The old vectors stay in use until all new ones are computed.
        """
        with self.acquire_writer_lock():
            view_count = self._compute_next_vectors(embedder, report_progress)
            with self.database.begin_transaction():
                self._promote_next_vectors()
                if not embedder.has_patch_codes:
                    self.database.fetch_rows("DELETE FROM patch_codes")
                self._record_embedder(embedder)
                self._invalidate_index()
            self._retry_erasure()
            self.update_index()
        return view_count

    @property
    def _generation(self) -> int:
        return self.database.get_setting("generation") or 0

    def _bind_server(self, milvus_uri: str | None) -> None:
        """Record `milvus_uri` in the catalogue, so that every later `forget` also erases on that server."""
        if self._server.needs_update(milvus_uri):
            self._server.validate_uri(milvus_uri)
            with self.database.begin_transaction():
                if self._server.update_binding(milvus_uri):
                    self._invalidate_index()

    def _delete_views(self, source_id: str) -> None:
        """Delete the views of `source_id` in batches, with their thumbnails, vectors and patch codes."""
        sql = "SELECT row FROM sightings JOIN views ON views.sighting = sightings.id WHERE source = ?"
        rows = [row for (row,) in self.database.fetch_rows(sql, [source_id])]
        for start in range(0, len(rows), _VIEWS_PER_STATEMENT):
            batch = rows[start : start + _VIEWS_PER_STATEMENT]
            self.database.fetch_rows(f"DELETE FROM views WHERE row {IN_JSON_LIST_SQL}", [json.dumps(batch)])

    def _compute_next_vectors(self, embedder: Embedder, report_progress: Callable[[float], None]) -> int:
        """Fill the `next_vectors` table with the embeddings of all thumbnails, and return their count.

        Patch codes are written in place: only one embedder has any, and only its searches read them.
        """
        database = self.database
        database.fetch_rows("DELETE FROM next_vectors")
        total_count = database.fetch_value("SELECT count(*) FROM thumbnails")
        embedded_count = 0
        last_row = 0
        sql = "SELECT * FROM thumbnails WHERE row > ? ORDER BY row LIMIT ?"
        while thumbnails := database.fetch_rows(sql, [last_row, _REEMBED_BATCH_SIZE]):
            features = embedder.extract_features([from_jpeg(thumbnail["jpeg"]) for thumbnail in thumbnails])
            with database.begin_transaction():
                for thumbnail, vector, codes in zip(thumbnails, *features, strict=True):
                    values = [thumbnail["row"], to_blob(vector)]
                    database.fetch_rows("INSERT INTO next_vectors VALUES (?, ?)", values)
                    self.catalogue.write_patch_codes(thumbnail["row"], codes)
            embedded_count += len(thumbnails)
            last_row = thumbnails[-1]["row"]
            report_progress(embedded_count / total_count)
        return total_count

    def _promote_next_vectors(self) -> None:
        """Move all rows of `next_vectors` into `vectors`, in batches."""
        sql = "SELECT max(row) FROM (SELECT row FROM next_vectors ORDER BY row LIMIT ?)"
        while last_row := self.database.fetch_value(sql, [_VIEWS_PER_STATEMENT]):
            self.database.fetch_rows(
                "REPLACE INTO vectors SELECT * FROM next_vectors WHERE row <= ?", [last_row]
            )
            self.database.fetch_rows("DELETE FROM next_vectors WHERE row <= ?", [last_row])

    def _record_embedder(self, embedder: Embedder) -> None:
        """Store the name and the fingerprint of `embedder` in the catalogue."""
        fingerprint = embedder.fingerprint  # may hash the weights, so it is read outside the transaction
        with self.database.begin_transaction():
            self.database.set_setting("embedder", embedder.name)
            self.database.set_setting("fingerprint", fingerprint)

    def _invalidate_index(self) -> None:
        """Start a new index generation, and schedule the erasure of the old ones. Requires a transaction."""
        self.database.set_setting("generation", self._generation + 1)
        self._erasure.schedule_steps()

    def _erase_and_update_index(self) -> None:
        """Run the pending erasure, and update the index even if that raises `IncompleteErasureError`."""
        try:
            with self._index_write_mutex:
                self._erasure.run_pending_steps()
        except IncompleteErasureError:
            self.update_index()
            raise
        self.update_index()

    def _retry_erasure(self) -> None:
        """Run any pending erasure. A failure is only logged, so that it blocks no other write."""
        try:
            with self._index_write_mutex:
                self._erasure.run_pending_steps()
        except IncompleteErasureError as error:
            log.warning("%s", error)
