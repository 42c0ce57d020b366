"""The connection to a store's SQLite file, from which the vector index can always be rebuilt."""

import sqlite3
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import product
from pathlib import Path
from typing import Any

from passerby.services.storage.schema import APPLICATION_ID, FORMAT, get_upgrade_statements
from passerby.services.storage.vacuum import vacuum_database
from passerby.shared.errors import BadInputError, StoreError

_LOCK_TIMEOUT_SECONDS = 60.0
_RETRY_INTERVAL_SECONDS = 0.05
_PAGE_SIZE_BYTES = 16_384
"""With SQLite's default of 4096, two vectors would just fail to fit in one page."""

Parameters = Sequence[Any] | Mapping[str, Any]


class Database:
    """One thread-safe connection in WAL mode, so other processes can read while it writes."""

    def __init__(self, file: Path) -> None:
        """Open the database at `file`, and create or migrate its tables if needed."""
        self.file = file
        self._lock = threading.RLock()
        self._change_count = 0
        with self._use_connection():
            if not file.exists():
                file.touch(0o600)  # SQLite gives its -wal and -shm files the same mode
            self._connection = sqlite3.connect(
                file, timeout=_LOCK_TIMEOUT_SECONDS, isolation_level=None, check_same_thread=False
            )
            self._connection.row_factory = sqlite3.Row
            try:
                self._initialize_connection()
            except BaseException:
                self._connection.close()
                raise

    def _initialize_connection(self) -> None:
        """Set the pragmas, bring the schema to the current format, and install the change triggers."""
        # Sorts and statement journals would otherwise spill to the system's temporary directory.
        self.fetch_rows("PRAGMA temp_store = MEMORY")
        self._migrate_schema()
        self._connection.executescript("PRAGMA foreign_keys = ON; PRAGMA secure_delete = ON;")
        # `PRAGMA data_version` ignores this connection's own changes, so triggers count those.
        self._connection.create_function("count_change", 0, self._count_change)
        for table, event in product(("sources", "source_paths", "clocks"), ("INSERT", "UPDATE", "DELETE")):
            self.fetch_rows(
                f"CREATE TEMP TRIGGER {table}_{event} AFTER {event} ON {table}"
                " BEGIN SELECT count_change(); END"
            )

    def _migrate_schema(self) -> None:
        """Create or upgrade the tables. Raises `StoreError` for a newer format or another program's file."""
        with self.begin_transaction(write=False):
            application_id = self.fetch_value("PRAGMA application_id")
            stored_format = self.fetch_value("PRAGMA user_version")
            is_empty = not self.fetch_value("SELECT count(*) FROM sqlite_schema")
        if is_empty:
            self.fetch_rows(f"PRAGMA page_size = {_PAGE_SIZE_BYTES}")
            self._enable_wal()
        elif application_id != APPLICATION_ID:
            raise StoreError(f"{self.file} is not a passerby store")
        elif not 1 <= stored_format <= FORMAT:
            raise StoreError(
                f"the store in {self.file.parent} has format {stored_format}, and this release reads up to "
                f"{FORMAT}: upgrade passerby"
            )
        if stored_format < FORMAT:
            with self.begin_transaction():  # another process may have migrated it meanwhile
                for statement in get_upgrade_statements(self.fetch_value("PRAGMA user_version")):
                    self.fetch_rows(statement)

    def _enable_wal(self) -> None:
        """Switch to WAL mode, with retries: SQLite does not wait for a concurrent creator's lock here."""
        deadline = time.monotonic() + _LOCK_TIMEOUT_SECONDS
        while True:
            try:
                self._connection.executescript("PRAGMA journal_mode = WAL")
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    raise
                time.sleep(_RETRY_INTERVAL_SECONDS)
            else:
                return

    def _count_change(self) -> None:
        self._change_count += 1

    @property
    def data_version(self) -> tuple[int, int]:
        """A cache key that changes whenever any process changes a source or a clock."""
        return self.fetch_value("PRAGMA data_version"), self._change_count

    def close(self) -> None:
        with self._lock:
            self._connection.close()

    def fetch_rows(self, sql: str, parameters: Parameters = ()) -> list[sqlite3.Row]:
        """Execute `sql`, which may also be a write, and return all of its result rows."""
        with self._use_connection():
            return self._connection.execute(sql, parameters).fetchall()

    def fetch_value(self, sql: str, parameters: Parameters = ()) -> Any:
        """Execute `sql`, and return the first column of its first row, or None."""
        rows = self.fetch_rows(sql, parameters)
        return rows[0][0] if rows else None

    def get_setting(self, key: str) -> Any:
        """Return the value of `key` in the `meta` table, or None."""
        return self.fetch_value("SELECT value FROM meta WHERE key = ?", [key])

    def set_setting(self, key: str, value: object) -> None:
        """Store `value` under `key` in the `meta` table."""
        self.fetch_rows("REPLACE INTO meta VALUES (?, ?)", [key, value])

    @contextmanager
    def begin_transaction(self, write: bool = True) -> Iterator[None]:
        """Run the block in a transaction, or on a snapshot if `write` is false. A nested call joins it."""
        with self._use_connection():
            if self._connection.in_transaction:
                yield
                return
            with self._connection:
                self._connection.execute("BEGIN IMMEDIATE" if write else "BEGIN")
                yield

    def purge_deleted_rows(self) -> None:
        """Erase the bytes of deleted rows from the database file and its WAL.

        `secure_delete` is not enough: rows that moved between pages leave copies that only VACUUM clears.
        """
        with self._use_connection():
            try:
                vacuum_database(self.file, _LOCK_TIMEOUT_SECONDS)
            except sqlite3.Error:
                with suppress(StoreError):  # frees the space that the partial copy took
                    self._truncate_wal()
                raise
            self._truncate_wal()

    def _truncate_wal(self) -> None:
        """Empty the WAL, with retries: SQLite waits for readers, but not for another process's checkpoint."""
        deadline = time.monotonic() + _LOCK_TIMEOUT_SECONDS
        while self.fetch_value("PRAGMA wal_checkpoint(TRUNCATE)"):
            if time.monotonic() > deadline:
                raise StoreError(f"another process is still reading {self.file}")
            time.sleep(_RETRY_INTERVAL_SECONDS)

    @contextmanager
    def _use_connection(self) -> Iterator[None]:
        """Hold the connection's lock, and translate SQLite's errors into passerby's."""
        try:
            with self._lock:
                yield
        except UnicodeEncodeError as error:
            raise BadInputError(f"{error.object!r} is not valid text") from error
        except (sqlite3.Error, OSError) as error:
            raise StoreError(f"cannot use the store in {self.file.parent}: {error}") from error
