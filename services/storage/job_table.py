"""The `jobs` table, which holds a server's index jobs and audit jobs so that they survive a restart.

A job starts as "running" and changes its state once, to "done", "cancelled" or "failed". Each table object
sees the jobs of one kind only, because the two kinds require different roles.
"""

import json
import os
import secrets
import sqlite3
import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, ClassVar, Literal

from passerby.services.storage.catalogue import IN_JSON_LIST_SQL
from passerby.services.storage.database import Database
from passerby.shared.errors import NotFoundError
from passerby.shared.media.files import InputFile
from passerby.shared.media.time_selection import get_user_time
from passerby.shared.records import Job, Outcome
from passerby.shared.requests import Origin

JobState = Literal["running", "done", "cancelled", "failed"]

_INDEX_JOB_RETENTION_SECONDS = 7 * 86_400
"""An index job that has ended is deleted this long after its start."""
_MAX_OUTCOMES_PER_PAGE = 1000


@dataclass(frozen=True)
class JobRecord:
    """A row of `jobs`. `error_type` and `audit_kind` are empty for an index job."""

    id: str
    state: JobState
    error: str
    error_type: str
    """The name of a class in `shared.errors`."""
    audit_kind: str
    user: str


class BaseJobTable:
    """The states and state changes that all kinds of jobs share."""

    _KIND: ClassVar[str]
    """The value of the `kind` column."""
    _NOUN: ClassVar[str]
    """What error messages call a job of this kind."""
    _PAGE_SQL: ClassVar[str]
    """The condition and order that select the jobs after the job `:after_id`."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def get_record(self, job_id: str) -> JobRecord:
        """Return the row of the job `job_id`. Raises `NotFoundError` if there is none."""
        rows = self._database.fetch_rows(
            "SELECT id, state, error, error_type, audit_kind, user FROM jobs WHERE id = ? AND kind = ?",
            [job_id, self._KIND],
        )
        if not rows:
            raise NotFoundError(f"the server has no {self._NOUN} {job_id}")
        return JobRecord(*rows[0])

    def get_state(self, job_id: str) -> JobState | None:
        """Return the state of the job `job_id`, or None if there is no such job."""
        sql = "SELECT state FROM jobs WHERE id = ? AND kind = ?"
        return self._database.fetch_value(sql, [job_id, self._KIND])

    def is_running(self, job_id: str) -> bool:
        """Return whether the job `job_id` is queued or in progress."""
        return self.get_state(job_id) == "running"

    def list_job_ids(self, after_id: str, limit: int) -> list[str]:
        """Return up to `limit` ids that follow `after_id` ("" for the first page), oldest first."""
        rows = self._database.fetch_rows(
            f"SELECT id FROM jobs WHERE kind = :kind AND {self._PAGE_SQL} LIMIT :limit",
            {"kind": self._KIND, "after_id": after_id, "limit": limit},
        )
        return [row["id"] for row in rows]

    def list_running_job_ids(self) -> list[str]:
        """Return the ids of the jobs that have not ended, oldest first."""
        sql = "SELECT id FROM jobs WHERE kind = ? AND state = 'running' ORDER BY started, rowid"
        return [row["id"] for row in self._database.fetch_rows(sql, [self._KIND])]

    def end_job(self, job_id: str, state: JobState, error: str = "", error_type: str = "") -> None:
        """Give the job `job_id` its final `state`. A job that has already ended is not changed."""
        self._database.fetch_rows(
            "UPDATE jobs SET state = ?, error = ?, error_type = ?"
            " WHERE id = ? AND kind = ? AND state = 'running'",
            [state, error, error_type, job_id, self._KIND],
        )

    def delete_job(self, job_id: str) -> None:
        """Delete the row of the job `job_id`, if it exists."""
        self._database.fetch_rows("DELETE FROM jobs WHERE id = ? AND kind = ?", [job_id, self._KIND])

    def _insert_job(self, job_id: str, **columns: Any) -> None:
        """Insert a job that starts now. `columns` add values to the row or replace these defaults."""
        defaults = {"kind": self._KIND, "state": "running", "error": "", "started": time.time(), "marks": 0}
        row = {"id": job_id, **defaults, **columns}
        placeholders = ", ".join(f":{column}" for column in row)
        self._database.fetch_rows(f"INSERT INTO jobs ({', '.join(row)}) VALUES ({placeholders})", row)


class AuditJobTable(BaseJobTable):
    """Audit jobs, which stay until they are deleted.

    A row holds neither the request nor an error message. Both can contain the path of a source, and the
    catalogue must not keep that after `forget`.
    """

    _KIND = "audit"
    _NOUN = "audit"
    # An id begins with the start time, so a page can also follow a job that was deleted meanwhile.
    _PAGE_SQL = "id > :after_id ORDER BY id"

    def add_job(self, job_id: str, audit_kind: str, user: str) -> None:
        """Insert a running audit of `audit_kind`, such as "dataset", that `user` requested."""
        self._insert_job(job_id, audit_kind=audit_kind, user=user)

    def import_job(self, record: JobRecord, started_at: datetime) -> None:
        """Insert a job that an earlier release recorded outside the catalogue. `record.error` is omitted."""
        self._insert_job(
            record.id,
            state=record.state,
            error_type=record.error_type,
            audit_kind=record.audit_kind,
            user=record.user,
            started=started_at.timestamp(),
        )


@dataclass(frozen=True)
class FileTask:
    """One file of an index job."""

    job_id: str
    position: int
    """The index of the file in its job."""
    file: InputFile
    size: int
    """The file's weight in the job's progress: its size in bytes plus one, so an empty file counts too."""
    origin: Origin
    user: str
    """Who started the job. Empty for a job of an earlier release."""


@dataclass
class _FileTotals:
    """The number and the summed `FileTask.size` of an index job's files."""

    file_count: int
    size: int
    finished_file_count: int
    finished_size: int
    failed_file_count: int


class IndexJobTable(BaseJobTable):
    """Index jobs and their files. Forgetting a source deletes the rows of `job_files` that name it."""

    _KIND = "index"
    _NOUN = "job"
    _PAGE_SQL = "rowid > coalesce((SELECT rowid FROM jobs WHERE id = :after_id), 0) ORDER BY rowid"

    def __init__(self, database: Database) -> None:
        super().__init__(database)
        self._cached_totals: dict[str, _FileTotals] = {}
        """By the id of a running job, whose progress a client requests after every file."""

    def add_job(self, files: Sequence[InputFile], origin: Origin, user: str = "") -> str:
        """Insert a running job that indexes `files` for `user`, and return its id. Deletes expired jobs."""
        job_id = secrets.token_hex(8)
        sizes = [file.size + 1 for file in files]
        user_time = get_user_time(origin)
        recorded_at = user_time.timestamp() if user_time else None
        with self._database.begin_transaction():
            self._database.fetch_rows(
                "DELETE FROM jobs WHERE kind = ? AND state != 'running' AND started < ?",
                [self._KIND, time.time() - _INDEX_JOB_RETENTION_SECONDS],
            )
            self._insert_job(
                job_id, camera=origin.camera, recorded_at=recorded_at, timezone=origin.timezone, user=user
            )
            for position, (file, size) in enumerate(zip(files, sizes, strict=True)):
                path = os.fsencode(file.path)
                known_as = os.fsencode(file.known_as) if file.known_as else None
                self._database.fetch_rows(
                    "INSERT INTO job_files (job, position, path, known_as, expected, problem, size)"
                    " VALUES (?, ?, ?, ?, ?, ?, ?)",
                    [job_id, position, path, known_as, file.has_media_name, file.problem, size],
                )
        return job_id

    def list_pending_tasks(self, job_id: str | None = None) -> list[FileTask]:
        """Return the files without an outcome of the running job `job_id`, or of all running jobs."""
        job_condition = "AND id = ?" if job_id else ""
        rows = self._database.fetch_rows(
            "SELECT * FROM jobs JOIN job_files ON job = id WHERE state = 'running' AND outcome IS NULL"
            f" {job_condition} ORDER BY started, position",
            [job_id] if job_id else [],
        )
        return [_parse_task(row) for row in rows]

    def finish_task(self, task: FileTask, outcome: Outcome) -> None:
        """Record the `outcome` of `task`, and end its job if no other file is pending."""
        with self._database.begin_transaction():
            # `marks` counts a job's outcomes, and `finished` is the sequence number of one outcome.
            sequence = self._database.fetch_value(
                "UPDATE jobs SET marks = marks + 1 WHERE id = ? RETURNING marks", [task.job_id]
            )
            self._database.fetch_rows(
                "UPDATE job_files SET outcome = ?, source = (SELECT id FROM sources WHERE id = ?),"
                " finished = ? WHERE job = ? AND position = ?",
                [json.dumps(asdict(outcome)), outcome.source_id, sequence, task.job_id, task.position],
            )
            if totals := self._cached_totals.get(task.job_id):
                totals.finished_file_count += 1
                totals.finished_size += task.size
                totals.failed_file_count += outcome.status in {"failed", "partial"}
            has_pending_files = self._database.fetch_value(
                "SELECT 1 FROM job_files WHERE job = ? AND finished IS NULL LIMIT 1", [task.job_id]
            )
            if not has_pending_files:
                self.end_job(task.job_id, "done")

    def end_job(self, job_id: str, state: JobState, error: str = "", error_type: str = "") -> None:
        with self._database.begin_transaction():
            super().end_job(job_id, state, error, error_type)
            self._cached_totals.pop(job_id, None)

    def get_job(self, job_id: str, task_progress: Mapping[FileTask, float]) -> Job:
        """Return the job `job_id`. `task_progress` has the completed fraction of each file in progress."""
        with self._database.begin_transaction(write=False):
            record = self.get_record(job_id)
            if record.state == "running":
                if job_id not in self._cached_totals:
                    self._cached_totals[job_id] = self._compute_totals(job_id)
                totals = self._cached_totals[job_id]
            else:
                totals = self._compute_totals(job_id)
            partial_size = sum(
                task.size * fraction for task, fraction in task_progress.items() if task.job_id == job_id
            )
            completed_fraction = min((totals.finished_size + partial_size) / max(totals.size, 1), 1.0)
            return Job(
                id=job_id,
                state=record.state,
                error=record.error,
                done=1.0 if record.state == "done" else completed_fraction,
                files=totals.file_count,
                files_finished=totals.finished_file_count,
                files_failed=totals.failed_file_count,
            )

    def list_outcomes(self, job_id: str, after_sequence: int) -> tuple[dict[int, Outcome], int]:
        """Return one page of the outcomes that follow the sequence number `after_sequence`.

        The result is the outcomes by file position, and the `after_sequence` of the next page.
        """
        rows = self._database.fetch_rows(
            "SELECT * FROM job_files WHERE job = ? AND finished > ? ORDER BY finished LIMIT ?",
            [job_id, after_sequence, _MAX_OUTCOMES_PER_PAGE],
        )
        outcomes = {row["position"]: Outcome(**json.loads(row["outcome"])) for row in rows}
        last_sequence = rows[-1]["finished"] if rows else after_sequence
        return outcomes, last_sequence

    def remove_mentions(self, source_ids: Sequence[str]) -> None:
        """Delete the failed or abandoned job files that have a path of one of the sources `source_ids`.

        Those rows have no foreign key to the source, so deleting the source does not cascade to them.
        """
        ids_json = json.dumps(source_ids)
        path_rows = self._database.fetch_rows(
            f"SELECT path FROM sources WHERE id {IN_JSON_LIST_SQL}"
            f" UNION SELECT path FROM source_paths WHERE source {IN_JSON_LIST_SQL}",
            [ids_json, ids_json],
        )
        source_paths = {row["path"] for row in path_rows}
        unlinked_files = self._database.fetch_rows(
            "SELECT rowid, coalesce(known_as, path) FROM job_files WHERE source IS NULL"
            " AND (outcome NOT NULL OR job IN (SELECT id FROM jobs WHERE state != 'running'))"
        )
        for row_id, path in unlinked_files:
            is_resolvable = b"\0" not in path
            if path in source_paths or (is_resolvable and os.path.realpath(path) in source_paths):
                self._database.fetch_rows("DELETE FROM job_files WHERE rowid = ?", [row_id])

    def _compute_totals(self, job_id: str) -> _FileTotals:
        (row,) = self._database.fetch_rows(
            "SELECT count(*), total(size), count(finished), total(size * (finished IS NOT NULL)),"
            " total(json_extract(outcome, '$.status') IN ('failed', 'partial'))"
            " FROM job_files WHERE job = ?",
            [job_id],
        )
        return _FileTotals(*map(int, row))


def _parse_task(row: sqlite3.Row) -> FileTask:
    """Convert a `row` of `jobs` joined with `job_files` to a task."""
    path = Path(os.fsdecode(row["path"]))
    known_as = Path(os.fsdecode(row["known_as"])) if row["known_as"] else None
    recorded_at = None if row["recorded_at"] is None else datetime.fromtimestamp(row["recorded_at"], UTC)
    file = InputFile(path, bool(row["expected"]), row["problem"], known_as)
    origin = Origin(row["camera"], recorded_at, row["timezone"])
    return FileTask(row["job"], row["position"], file, row["size"], origin, row["user"])
