"""The schema of an output directory's ledger, and its migration from format 0."""

import os
import secrets
import sqlite3
from pathlib import Path

from passerby.services.anonymization.signatures import compute_file_digest
from passerby.shared.errors import UsageError

LEDGER_NAME = ".ledger"
_FORMAT = 1

_FORMAT_0_STATEMENTS = (
    "CREATE TABLE IF NOT EXISTS run (input BLOB NOT NULL, secret BLOB NOT NULL)",
    "CREATE TABLE IF NOT EXISTS written "
    "(name BLOB PRIMARY KEY, output BLOB UNIQUE, signature TEXT, record TEXT)",
    "CREATE TABLE IF NOT EXISTS rejected (treatment TEXT PRIMARY KEY, risk REAL NOT NULL)",
)
_FORMAT_1_STATEMENTS = (
    "ALTER TABLE written ADD COLUMN method TEXT",
    # Of the output as it was written. Empty if it was edited before the migration.
    "ALTER TABLE written ADD COLUMN sha256 TEXT NOT NULL DEFAULT ''",
    "ALTER TABLE written ADD COLUMN is_pending INTEGER NOT NULL DEFAULT 0",
    "ALTER TABLE written ADD COLUMN is_retiring INTEGER NOT NULL DEFAULT 0",
    "CREATE INDEX pending_entries ON written (is_pending) WHERE is_pending",
    "CREATE TABLE earlier (name BLOB PRIMARY KEY, path BLOB NOT NULL, sha256 TEXT NOT NULL)",
    "CREATE TABLE corrections "
    "(source BLOB NOT NULL, name BLOB NOT NULL, input_sha256 TEXT NOT NULL, correction TEXT NOT NULL)",
)
_ADDED_TABLE_STATEMENTS = (
    "CREATE TABLE IF NOT EXISTS regions (name BLOB PRIMARY KEY, record BLOB NOT NULL)",
    "CREATE TABLE IF NOT EXISTS log (id INTEGER PRIMARY KEY, run TEXT NOT NULL)",
)
"""Tables that need no migration, and so no new format."""


def initialize_ledger(ledger: sqlite3.Connection, directory: Path, input_path: Path) -> bytes:
    """Create or migrate the ledger of `directory` in one transaction, and return its secret."""
    ledger_mtime_ns = (directory / LEDGER_NAME).stat().st_mtime_ns
    with ledger:
        ledger.execute("BEGIN IMMEDIATE")
        (ledger_format,) = ledger.execute("PRAGMA user_version").fetchone()
        if ledger_format > _FORMAT:
            raise UsageError(f"{directory} has ledger format {ledger_format}: upgrade passerby")
        for statement in (*_FORMAT_0_STATEMENTS, *_ADDED_TABLE_STATEMENTS):
            ledger.execute(statement)
        run = ledger.execute("SELECT input, secret FROM run").fetchone()
        if run and run[0] != os.fsencode(input_path):
            raise UsageError(f"{directory} holds what was made from {os.fsdecode(run[0])}: use another --out")
        if ledger_format == 0:
            for statement in _FORMAT_1_STATEMENTS:
                ledger.execute(statement)
            if run:
                _migrate_entries(ledger, directory, ledger_mtime_ns)
            ledger.execute(f"PRAGMA user_version = {_FORMAT}")
        if not run:
            run = (os.fsencode(input_path), secrets.token_bytes(32))
            ledger.execute("INSERT INTO run VALUES (?, ?)", run)
    return run[1]


def _migrate_entries(ledger: sqlite3.Connection, directory: Path, ledger_mtime_ns: int) -> None:
    """Record the digest of each format 0 output that was not edited.

    Format 0 has no digests. It wrote each output before its entry, in rowid order, so an output was
    edited if it is newer than the ledger or than the output of a later entry.
    """
    was_interrupted = not (directory / "report.json").exists()
    entries = ledger.execute("SELECT name, output FROM written ORDER BY rowid DESC").fetchall()
    max_mtime_ns = ledger_mtime_ns
    for index, (name, output) in enumerate(entries):
        path = directory / "files" / os.fsdecode(output)
        if not os.path.lexists(path):
            was_moved = (directory / "earlier" / os.fsdecode(name)).exists()
            if was_interrupted and (index == 0 or was_moved):  # killed between the entry and the rename
                ledger.execute("DELETE FROM written WHERE name = ?", [name])
        elif path.lstat().st_mtime_ns <= max_mtime_ns:
            max_mtime_ns = path.lstat().st_mtime_ns
            ledger.execute("UPDATE written SET sha256 = ? WHERE name = ?", [compute_file_digest(path), name])
    for path in (directory / "earlier").rglob("*"):
        if path.is_file() and path.stat().st_mtime_ns <= ledger_mtime_ns:
            name = os.fsencode(path.relative_to(directory / "earlier").as_posix())
            ledger.execute("INSERT INTO earlier VALUES (?, ?, ?)", [name, name, compute_file_digest(path)])
