"""Audit jobs: a server runs them in the background, one at a time."""

import logging
from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from passerby.services.audit.requests import REQUEST_TYPES, AuditRequest
from passerby.services.gateway.audit_directory import AuditDirectory
from passerby.services.gateway.audit_migration import migrate_job_files
from passerby.services.storage.database import Database
from passerby.services.storage.directory import CATALOGUE_NAME
from passerby.services.storage.job_runner import JobRunner
from passerby.services.storage.job_table import AuditJobTable, JobState
from passerby.shared import errors
from passerby.shared.errors import (
    ForbiddenError,
    OverloadedError,
    PasserbyError,
    StoreError,
    UnavailableError,
    UsageError,
)
from passerby.shared.media.files import PathValidator

AuditUpdates = Generator[tuple[str, float] | dict[str, bytes] | None]
"""Yields (stage, completed fraction), or None if nothing changed, and finally the report's files by name."""

_MAX_RUNNING_JOBS = 16
"""Includes the queued jobs."""
_WATCH_TIMEOUT_SECONDS = 1.0
_WRITE_RETRY_INTERVAL_SECONDS = 1.0
_INTERNAL_ERROR_MESSAGE = "the server failed; its log has the cause"

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class AuditJob:
    """The state and progress of an audit. The fields are those of the proto message `AuditJob`."""

    id: str
    kind: str
    user: str
    state: JobState
    error: str = ""
    stage: str = ""
    done: float = 0.0
    """The completed fraction of `stage`."""


class AuditJobs(JobRunner[AuditJob, AuditJobTable]):
    """Runs the audit jobs of a store, starting with those that a previous server left unfinished.

    `audits_directory` lies directly in the directory of an existing store. `path_validator` restricts the
    paths in a request. `run_audit` takes a request and a cache directory, and does the work.
    """

    def __init__(
        self,
        audits_directory: Path,
        path_validator: PathValidator,
        run_audit: Callable[[AuditRequest, Path], AuditUpdates],
    ) -> None:
        self._audits_directory = audits_directory
        self._store_directory = audits_directory.parent
        self._path_validator = path_validator
        self._run_audit = run_audit
        self._progress: dict[str, tuple[str, float]] = {}
        """The stage and its completed fraction, by job id."""
        # The retrieval replica holds the writer lock in another process. Like the query log, jobs need none.
        self._database = Database(self._store_directory / CATALOGUE_NAME)
        super().__init__(AuditJobTable(self._database), 1, "audit")
        try:
            migrate_job_files(audits_directory, self._table)
            self._resume_jobs()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        """Stop the worker and close the connection to the catalogue."""
        self.stop_workers()
        with self._changed:
            self._database.close()

    def start_job(self, kind: str, fields: dict[str, Any], user: str) -> AuditJob:
        """Queue an audit for `user`. `kind` is a key of `REQUEST_TYPES`, and `fields` are its request's."""
        if kind == "store":
            fields = fields | {"store": self._store_directory}
        elif kind == "anonymize":
            fields = fields | {"operator": user}
        request = REQUEST_TYPES[kind].from_mapping(fields)
        for path in request.inputs:
            if problem := self._path_validator(path):
                raise ForbiddenError(f"{path}: {problem}")
        job_id = f"{datetime.now(UTC):%Y%m%d-%H%M%S-%f}"  # jobs are listed in id order
        with self._changed, self._database.begin_transaction():
            if len(self._table.list_running_job_ids()) >= _MAX_RUNNING_JOBS:
                raise OverloadedError(
                    f"the server queues at most {_MAX_RUNNING_JOBS} audits: try again later"
                )
            self._table.add_job(job_id, kind, user)
            self._get_directory(job_id).write_request(request.model_dump(mode="json"))
            job = self.get_job(job_id)
        self._submit_job(job_id)
        return job

    def get_job(self, job_id: str) -> AuditJob:
        with self._changed:
            record = self._table.get_record(job_id)
            stage, fraction = self._progress.get(job_id, ("Waiting", 0.0))
        job = AuditJob(record.id, record.audit_kind, record.user, record.state)
        if job.state == "running":
            return replace(job, stage=stage, done=fraction)
        if job.state == "done":
            return replace(job, done=1.0)
        if job.state == "failed":
            message = self._get_directory(job_id).read_error()
            return replace(job, error=_INTERNAL_ERROR_MESSAGE if message is None else message)
        return job

    def watch_job(self, known_job: AuditJob) -> AuditJob:
        """Return the job as soon as it differs from `known_job`, or after one second."""
        job_id = known_job.id
        self._wait_for_change(job_id, lambda: self.get_job(job_id) != known_job, _WATCH_TIMEOUT_SECONDS)
        return self.get_job(job_id)

    def get_report(self, job_id: str) -> dict[str, bytes]:
        """Return the report under the keys "html" and "json". For a failed job, raise its error."""
        record = self._table.get_record(job_id)
        if record.state == "failed":
            error_class = getattr(errors, record.error_type, PasserbyError)
            raise error_class(self.get_job(job_id).error)
        if record.state != "done":
            raise UsageError(f"the audit {job_id} is {record.state}, and has no report")
        return self._get_directory(job_id).read_report()

    def delete_job(self, job_id: str) -> None:
        """Cancel the job `job_id` if it is running, and delete its files and its row."""
        with self._changed:
            self.cancel_job(job_id)
            # The row is deleted last, so that the call can be repeated after a failure.
            self._get_directory(job_id).delete_files()
            self._table.delete_job(job_id)

    def _get_directory(self, job_id: str) -> AuditDirectory:
        return AuditDirectory(self._audits_directory / job_id)

    def _submit_job(self, job_id: str) -> None:
        self._workers.submit(self._run_job, job_id)

    def _run_job(self, job_id: str) -> None:
        """Run the job `job_id` on the worker thread, record its result, and delete its cache."""
        try:
            self._consume_updates(job_id)
        except Exception as error:
            if not self._stopping.is_set():  # a shutdown makes the audit fail, but it will resume
                self._record_failure(job_id, error)
        finally:
            with self._changed:
                self._progress.pop(job_id, None)
            if not self._stopping.is_set():
                self._get_directory(job_id).delete_cache()

    def _consume_updates(self, job_id: str) -> None:
        """Run the audit and publish its progress until it yields its report or the job is stopped."""
        if not self._should_continue(job_id):
            return
        directory = self._get_directory(job_id)
        request_type = REQUEST_TYPES[self._table.get_record(job_id).audit_kind]
        request = request_type.from_mapping(directory.read_request())
        with closing(self._run_audit(request, directory.cache_path)) as updates:
            for update in updates:
                with self._changed:  # excludes `delete_job`, so no file is written after it
                    if not self._should_continue(job_id):
                        return
                    if isinstance(update, dict):
                        directory.write_report(update)
                        self._end_job_with_retries(job_id, "done")
                    elif update:
                        self._progress[job_id] = update
                        self._changed.notify_all()
        if self._should_continue(job_id):
            raise UnavailableError(f"the audit {job_id} stopped without a report")

    def _record_failure(self, job_id: str, error: Exception) -> None:
        """End the job `job_id` as failed. The details of an unexpected `error` go to the log only."""
        if not isinstance(error, PasserbyError):
            log.error("audit %s failed", job_id, exc_info=error)
            error = PasserbyError(_INTERNAL_ERROR_MESSAGE)
        class_names = [error_class.__name__ for error_class in type(error).__mro__]
        error_type = next(name for name in class_names if hasattr(errors, name))
        with self._changed:
            if not self._should_continue(job_id):
                return
            try:
                self._get_directory(job_id).write_error(str(error))
            except OSError as write_error:
                log.warning("audit %s failed with %r, which was not stored: %s", job_id, error, write_error)
            self._end_job_with_retries(job_id, "failed", error_type)

    def _end_job_with_retries(self, job_id: str, state: JobState, error_type: str = "") -> None:
        """Store the final `state`. Call it while holding `_changed`.

        The retrieval replica may lock the catalogue for longer than SQLite waits, as when `forget` runs
        VACUUM on a large store, and that must not lose the result of an audit.
        """
        while not self._stopping.is_set():
            try:
                self._end_job(job_id, state, error_type=error_type)
            except StoreError as error:
                log.warning("audit %s: storing the state %r failed; retrying: %s", job_id, state, error)
                self._changed.wait(_WRITE_RETRY_INTERVAL_SECONDS)
            else:
                return
