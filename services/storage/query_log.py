"""The query log: a hash chain of entries, each of which records a user, an action and its outcome."""

import hashlib
import json
import math
import operator
import re
import threading
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime

from passerby.services.storage.database import Database
from passerby.shared.errors import StoreError, UsageError
from passerby.shared.records import LogEntry

_HASH_PATTERN = re.compile(r"[0-9a-f]{64}")
_MAX_MISTYPED_DIGIT_COUNT = 4
"""An anchor this close to an entry's hash was mistyped: a forger would still have to match 240 bits."""


class QueryLog:
    """The append-only `log` table. Each entry's hash covers the previous hash, so changes are detectable."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._forget_entry_numbers: dict[str, int] = {}
        """By source id, from the first `_scanned_count` entries. Indexing looks up every new file."""
        self._scanned_count = 0
        self._scan_lock = threading.Lock()

    def append_entry(
        self,
        user: str,
        action: str,
        purpose: str,
        query: dict[str, object],
        outcome: str,
        source_ids: Iterable[str] = (),
    ) -> None:
        """Append an entry with the current time. `source_ids` are the sources that `action` involved."""
        with self._database.begin_transaction():
            number = self._count_appended_entries() + 1
            fields = {
                "number": number,
                "time": datetime.now(UTC).isoformat(timespec="milliseconds"),
                "user": user,
                "action": action,
                "purpose": purpose,
                "query": query,
                "outcome": outcome,
                "sources": sorted(set(source_ids)),
            }
            entry_json = json.dumps(fields)
            previous_hash = self._database.fetch_value("SELECT hash FROM log ORDER BY number DESC LIMIT 1")
            entry_hash = _compute_entry_hash(previous_hash or "", entry_json)
            self._database.fetch_rows("INSERT INTO log VALUES (?, ?, ?)", [number, entry_json, entry_hash])

    def list_entries(self, after: int = 0, limit: int = -1, newest_first: bool = False) -> list[LogEntry]:
        """Return up to `limit` entries (-1 for all) that follow entry number `after` in the given order.

        `after=0` starts from the oldest entry, or from the newest if `newest_first` is true.
        """
        clause = "number < ? ORDER BY number DESC" if newest_first else "number > ? ORDER BY number"
        bound = math.inf if newest_first and not after else after
        rows = self._database.fetch_rows(f"SELECT * FROM log WHERE {clause} LIMIT ?", [bound, limit])
        return [_parse_entry(row["number"], row["entry"], row["hash"]) for row in rows]

    def find_forget_entry(self, source_id: str) -> int | None:
        """Return the number of the newest entry in which a user forgot `source_id`, or None."""
        sql = """SELECT * FROM log WHERE number > ? AND instr(entry, '"action": "forget"') ORDER BY number"""
        with self._scan_lock:
            appended_count = self._count_appended_entries()
            for row in self._database.fetch_rows(sql, [self._scanned_count]):
                with suppress(StoreError):  # `verify_chain` reports a damaged entry
                    entry = _parse_entry(row["number"], row["entry"], row["hash"])
                    self._forget_entry_numbers |= dict.fromkeys(entry.sources, entry.number)
            self._scanned_count = appended_count
            return self._forget_entry_numbers.get(source_id)

    def verify_chain(self, anchor: str | None = None) -> str:
        """Return the newest hash. Raises `StoreError` if the chain is broken or lacks the hash `anchor`.

        Write access is enough to replace the whole chain. Only an anchor kept elsewhere detects that.
        `anchor` may be in either letter case. Raises `UsageError` if it is malformed or evidently mistyped.
        """
        anchor = _normalize_anchor(anchor) if anchor else None
        with self._database.begin_transaction(write=False):
            rows = self._database.fetch_rows("SELECT * FROM log ORDER BY number")
            appended_count = self._count_appended_entries()
        previous_hash = ""
        for number, row in enumerate(rows, 1):
            if row["number"] != number or row["hash"] != _compute_entry_hash(previous_hash, row["entry"]):
                raise StoreError(f"the query log was changed: entry {number} is altered or missing")
            previous_hash = row["hash"]
        if appended_count != len(rows):
            raise StoreError(f"the query log was changed: it ends at entry {len(rows)} of {appended_count}")
        if anchor:
            _check_anchor(anchor, [row["hash"] for row in rows])
        return previous_hash

    def _count_appended_entries(self) -> int:
        """Return how many entries were ever appended, including any that were deleted since."""
        return self._database.fetch_value("SELECT seq FROM sqlite_sequence WHERE name = 'log'") or 0


def _normalize_anchor(anchor: str) -> str:
    """Return `anchor` as the log stores a hash. Raises `UsageError` if it is not a SHA-256 in hexadecimal."""
    normalized_anchor = anchor.strip().lower()
    if not _HASH_PATTERN.fullmatch(normalized_anchor):
        raise UsageError(f"anchor={anchor!r} is not a hash: it must be 64 hexadecimal digits")
    return normalized_anchor


def _check_anchor(anchor: str, hashes: list[str]) -> None:
    """Raise unless `anchor` is one of `hashes`, which are those of all entries in order."""
    if anchor in hashes:
        return
    for number, entry_hash in enumerate(hashes, 1):
        mismatch_count = sum(map(operator.ne, anchor, entry_hash))
        if mismatch_count <= _MAX_MISTYPED_DIGIT_COUNT:
            raise UsageError(
                f"anchor={anchor!r} is not a hash of this log, and seems mistyped: "
                f"it differs from that of entry {number} in {mismatch_count} of 64 digits"
            )
    raise StoreError(f"the query log was changed: no entry has the hash {anchor}")


def _parse_entry(number: int, entry_json: str, entry_hash: str) -> LogEntry:
    """Convert a row of the `log` table. Raises `StoreError` if `entry_json` is damaged."""
    try:
        fields = json.loads(entry_json)
        return LogEntry(**fields | {"hash": entry_hash, "sources": tuple(fields["sources"])})
    except (ValueError, TypeError, KeyError) as error:
        raise StoreError(
            f"entry {number} of the query log cannot be read: run `passerby log --verify`"
        ) from error


def _compute_entry_hash(previous_hash: str, entry_json: str) -> str:
    return hashlib.sha256(f"{previous_hash}{entry_json}".encode()).hexdigest()
