"""The output directory. A file appears in `files/` only when complete, and a ledger records its origin."""

import hmac
import json
import os
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, Literal

import filelock

from passerby.services.anonymization import ledger_schema
from passerby.services.anonymization.correction_history import CorrectionHistory
from passerby.services.anonymization.signatures import Signature, compute_file_digest
from passerby.shared.errors import BadInputError, StoreError, UsageError
from passerby.shared.private_files import sync_directory

FileState = Literal["intact", "edited", "deleted"]


@dataclass(frozen=True)
class LedgerEntry:
    """The ledger's row for one written file."""

    name: str
    """Of the input, relative to the input directory."""
    output: str
    """Relative to `files/`."""
    request_hash: str
    method: str | None
    """None for an entry of ledger format 0 whose corrections are unknown."""
    sha256: str
    record: dict[str, Any]


@dataclass(frozen=True)
class PreservedFile:
    """An output that this run leaves as it is, since writing it again would discard the user's work."""

    name: str
    output: str
    state: FileState
    is_outdated: bool
    """Whether the current request differs, or may differ, from the one that it was written for."""


class Output:
    """A locked output directory and its SQLite ledger. Create it with `open_output`."""

    def __init__(
        self, directory: Path, input_path: Path, ledger: sqlite3.Connection, overwrite: bool
    ) -> None:
        self.files = directory / "files"
        self.earlier = directory / "earlier"
        self.corrections = CorrectionHistory(ledger)
        self._draft_path = directory / ".draft"
        self._db = ledger
        self._overwrite = overwrite
        self._secret = ledger_schema.initialize_ledger(ledger, directory, input_path)
        self._resolve_pending_entry()
        self._resolve_retiring_entries()
        self.files.mkdir(exist_ok=True)

    def compute_alias(self, name: str) -> str:
        """Return a random name for the input `name`: an HMAC whose key is in the ledger, so reruns agree."""
        return hmac.new(self._secret, os.fsencode(name), "sha256").hexdigest()[:20]

    def get_entries(self) -> list[LedgerEntry]:
        rows = self._db.execute("SELECT name, output, signature, method, sha256, record FROM written")
        return [
            LedgerEntry(
                os.fsdecode(name), os.fsdecode(output), request_hash, method, sha256, json.loads(text)
            )
            for name, output, request_hash, method, sha256, text in rows
        ]

    def set_signature(self, name: str, signature: Signature) -> None:
        """Replace the signature in the ledger entry of the input `name`."""
        self._db.execute(
            "UPDATE written SET signature = ?, method = ? WHERE name = ?",
            [signature.request_hash, signature.method, os.fsencode(name)],
        )

    def reconcile_files(
        self, signatures: Mapping[str, Signature], are_annotations: bool = False
    ) -> dict[str, PreservedFile]:
        """Move each output that does not match `signatures` to `earlier/`, until something replaces it.

        Return, by input name, the outputs that are exempt because they hold the user's work. The outputs
        considered are those that `signatures` names, and either all annotation files or all media files.
        """
        preserved = {}
        for entry in self.get_entries():
            expected = signatures.get(entry.name)
            if expected is None and entry.record.get("is_annotation", False) != are_annotations:
                continue
            state = self._get_state(entry)
            if state == "intact" and expected == (entry.request_hash, entry.method):
                continue
            has_unknown_corrections = entry.method is None and expected is not None
            if self._overwrite or (state == "intact" and not has_unknown_corrections):
                self._retire_entry(entry)
            elif expected or state == "edited":
                is_outdated = expected is not None and expected.request_hash != entry.request_hash
                preserved[entry.name] = PreservedFile(entry.name, entry.output, state, is_outdated)
        return preserved

    def find_foreign_files(self) -> list[str]:
        """Return the paths, relative to `files/`, of the files and links there that have no ledger entry."""
        outputs = {os.fsdecode(row[0]) for row in self._db.execute("SELECT output FROM written")}
        paths = [path for path in self.files.rglob("*") if path.is_symlink() or not path.is_dir()]
        return sorted({path.relative_to(self.files).as_posix() for path in paths} - outputs)

    def get_record(self, name: str) -> dict[str, Any] | None:
        """Return the stored record of the input `name`, or None if it has not been written."""
        row = self._db.execute("SELECT record FROM written WHERE name = ?", [os.fsencode(name)]).fetchone()
        return json.loads(row[0]) if row else None

    def store_regions(self, name: str, record: bytes) -> None:
        """Store the `record` of a `RegionRecorder` for the input `name`, before its draft is published."""
        self._db.execute("REPLACE INTO regions VALUES (?, ?)", [os.fsencode(name), record])

    def get_regions(self, name: str) -> bytes:
        return self._db.execute("SELECT record FROM regions WHERE name = ?", [os.fsencode(name)]).fetchone()[
            0
        ]

    def store_run(self, run: dict[str, Any], run_id: int | None = None) -> int | None:
        """Append `run` to the redaction log, or replace the entry `run_id`. Return the entry's id."""
        return self._db.execute("REPLACE INTO log VALUES (?, ?)", [run_id, json.dumps(run)]).lastrowid

    def get_runs(self) -> list[dict[str, Any]]:
        """Return the entries of the redaction log, oldest first."""
        return [json.loads(run) for (run,) in self._db.execute("SELECT run FROM log ORDER BY id")]

    def record_rejection(self, treatment: str, risk: float) -> None:
        """Store the excessive `risk` of `treatment`, so that no rerun replaces a heavier one with it."""
        self._db.execute("REPLACE INTO rejected VALUES (?, ?)", [treatment, risk])

    def get_rejected_treatments(self, limit: float) -> set[str]:
        """Return the labels of the rejected treatments whose risk exceeds `limit`."""
        return {row[0] for row in self._db.execute("SELECT treatment FROM rejected WHERE risk > ?", [limit])}

    @contextmanager
    def open_draft(self) -> Iterator[IO[bytes]]:
        """Yield a temporary file, which is deleted on exit unless `publish_draft` has moved it."""
        try:
            with self._draft_path.open("w+b") as file:
                yield file
        finally:
            self._resolve_pending_entry()

    def check_writable(self, output: str) -> None:
        """Raise `BadInputError` if writing `files/output` would replace another file or leave `files/`."""
        path = self.files / output
        if self._db.execute("SELECT 1 FROM written WHERE output = ?", [os.fsencode(output)]).fetchone():
            raise BadInputError(f"another file is already written as {output}")
        if not path.parent.resolve().is_relative_to(self.files.resolve()):
            raise BadInputError(f"{path.parent} is a link to a directory outside {self.files}: remove it")
        if os.path.lexists(path) and not self._overwrite:
            raise BadInputError(
                f"{path} exists and was not written by passerby: move it, or pass --overwrite to replace it"
            )

    def publish_draft(
        self, draft: IO[bytes], name: str, output: str, signature: Signature, record: dict[str, Any]
    ) -> None:
        """Move `draft` to `files/output`, and add the ledger entry of the input `name`, crash-safely."""
        draft.flush()
        os.fsync(draft.fileno())
        self.check_writable(output)
        path = self.files / output
        path.parent.mkdir(parents=True, exist_ok=True)
        sync_directory(self._draft_path.parent)
        self._db.execute(
            "INSERT INTO written (name, output, signature, method, sha256, record, is_pending) "
            "VALUES (?, ?, ?, ?, ?, ?, 1)",
            [
                os.fsencode(name),
                os.fsencode(output),
                signature.request_hash,
                signature.method,
                compute_file_digest(self._draft_path),
                json.dumps(record),
            ],
        )
        self._draft_path.replace(path)
        sync_directory(path.parent)
        self._remove_earlier_copy(name)

    def _resolve_pending_entry(self) -> None:
        """Finish or roll back the last `publish_draft`. The draft exists only if it was not renamed."""
        if self._draft_path.exists():
            self._db.execute("DELETE FROM written WHERE is_pending")
            self._draft_path.unlink()
        else:
            self._db.execute("UPDATE written SET is_pending = 0 WHERE is_pending")

    def _resolve_retiring_entries(self) -> None:
        """Finish or roll back a `_retire_entry` that was interrupted."""
        for (output,) in self._db.execute("SELECT output FROM written WHERE is_retiring").fetchall():
            if os.path.lexists(self.files / os.fsdecode(output)):
                self._db.execute("UPDATE written SET is_retiring = 0 WHERE output = ?", [output])
            else:
                self._db.execute("DELETE FROM written WHERE output = ?", [output])

    def _get_state(self, entry: LedgerEntry) -> FileState:
        """Return whether the user has edited or deleted the file of `entry`."""
        path = self.files / entry.output
        if not os.path.lexists(path):
            return "deleted"
        if entry.sha256 and not path.is_symlink() and compute_file_digest(path) == entry.sha256:
            return "intact"
        return "edited"

    def _retire_entry(self, entry: LedgerEntry) -> None:
        """Move the entry's file to `earlier/`, and delete the entry."""
        path = self.files / entry.output
        # With this mark, a kill after the move does not look like a deletion by the user.
        self._db.execute("UPDATE written SET is_retiring = 1 WHERE name = ?", [os.fsencode(entry.name)])
        if os.path.lexists(path):
            self._remove_earlier_copy(entry.name)
            copy_name = entry.name
            while os.path.lexists(self.earlier / copy_name):
                copy_name += ".previous"
            self._db.execute(
                "REPLACE INTO earlier VALUES (?, ?, ?)",
                [os.fsencode(entry.name), os.fsencode(copy_name), compute_file_digest(path)],
            )
            (self.earlier / copy_name).parent.mkdir(parents=True, exist_ok=True)
            path.replace(self.earlier / copy_name)
        self._db.execute("DELETE FROM written WHERE name = ?", [os.fsencode(entry.name)])
        self._db.execute("DELETE FROM regions WHERE name = ?", [os.fsencode(entry.name)])
        _remove_empty_parents(self.files, Path(entry.output))

    def _remove_earlier_copy(self, name: str) -> None:
        """Remove the output of the input `name` from `earlier/`, unless it was changed there."""
        row = self._db.execute(
            "SELECT path, sha256 FROM earlier WHERE name = ?", [os.fsencode(name)]
        ).fetchone()
        if not row:
            return
        copy = self.earlier / os.fsdecode(row[0])
        if row[1] and compute_file_digest(copy) == row[1]:
            copy.unlink()
            _remove_empty_parents(self.earlier.parent, copy.relative_to(self.earlier.parent))
        self._db.execute("DELETE FROM earlier WHERE name = ?", [os.fsencode(name)])


def _remove_empty_parents(root: Path, removed: Path) -> None:
    """Remove the empty parents of `removed` under `root`. Their names may be people's names."""
    with suppress(OSError):
        for directory in removed.parents[:-1]:
            (root / directory).rmdir()


def _check_unused(directory: Path) -> None:
    """Raise `UsageError` if `directory` has no ledger but has files under the names that a run uses."""
    ledger = directory / ledger_schema.LEDGER_NAME
    if ledger.exists() and ledger.stat().st_size:
        return
    for name in ("files", "names.csv", "earlier", ".draft"):
        path = directory / name
        if path.is_file() or any(path.glob("*")):
            raise UsageError(f"{path} was not made by `anonymize`: use another --out, or pass --overwrite")


@contextmanager
def open_output(directory: Path, input_path: Path, overwrite: bool = False) -> Iterator[Output]:
    """Create and lock `directory` as the output for `input_path`. Raise `StoreError` if a write fails."""
    ledger_path = directory / ledger_schema.LEDGER_NAME
    with ExitStack() as stack:
        try:
            if not overwrite:
                _check_unused(directory)
            directory.mkdir(0o700, parents=True, exist_ok=True)
            stack.enter_context(filelock.FileLock(directory / ".lock", mode=0o600, blocking=False))
            if not ledger_path.exists():  # the migration reads its modification time
                ledger_path.touch(0o600)
            ledger = stack.enter_context(closing(sqlite3.connect(ledger_path, isolation_level=None)))
            yield Output(directory, input_path.resolve(), ledger, overwrite)
        except filelock.Timeout as error:
            raise StoreError(f"another command is writing to {directory}") from error
        except (OSError, sqlite3.Error) as error:
            raise StoreError(f"cannot write to {directory}: {error}") from error
