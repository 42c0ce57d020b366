"""Index jobs: a server indexes their files in the background, several at a time."""

import logging
import re
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from passerby.services.indexing.indexer import Indexer
from passerby.services.storage.job_runner import JobRunner
from passerby.services.storage.job_table import FileTask, IndexJobTable
from passerby.services.storage.store import Store
from passerby.shared.errors import ForbiddenError, OverloadedError, UnavailableError, UsageError
from passerby.shared.media.files import InputFile, RootValidator
from passerby.shared.media.reading import build_failure_outcome
from passerby.shared.records import Job, Outcome
from passerby.shared.requests import Origin

_MAX_ATTEMPTS = 6
"""Attempts at a file whose worker is lost. They are limited because the file may be the cause."""
_MAX_PENDING_FILES = 1_000_000
_INDEX_UPDATE_DELAY_SECONDS = 0.2
"""The vector index is updated once the queue has been empty for this long."""
_WATCH_TIMEOUT_SECONDS = 0.5
_CLOSE_TIMEOUT_SECONDS = 5
_STALE_UPLOAD_AGE_SECONDS = 600
"""An upload that was modified more recently may still be in transfer."""
_UPLOAD_NAME = re.compile(r"[0-9a-f]{32}(\.\w+)?")
"""The name that the gateway gives to an upload. Any other file in its directory is the user's."""

log = logging.getLogger(__name__)


class _TaskInterrupted(BaseException):
    """The job has ended or the server is stopping. An `Exception` would be recorded as the file's failure."""


class IndexJobs(JobRunner[Job, IndexJobTable]):
    """Runs the index jobs of `store`, starting with those that a previous server left unfinished.

    It holds the store's writer lock until `close`, and reads only files under `roots` and uploads.
    """

    def __init__(
        self, store: Store, indexer: Indexer, worker_count: int, roots: Sequence[Path], upload_directory: Path
    ) -> None:
        super().__init__(IndexJobTable(store.database), worker_count, "job")
        self._store = store
        self._indexer = indexer
        self._path_validator = RootValidator(roots, upload_directory)
        self._upload_directory = upload_directory.resolve()
        self._task_progress: dict[FileTask, float] = {}
        """The completed fraction of each file in progress."""
        self._pending_file_count = 0
        self._indexed_seconds = 0.0
        self._writer_lock = ExitStack()
        self._writer_lock.enter_context(store.acquire_writer_lock())
        upload_directory.mkdir(0o700, exist_ok=True)
        self._delete_stale_uploads(upload_directory)
        self._resume_jobs()

    def close(self) -> None:
        """Stop the workers, wait briefly for them, and release the writer lock."""
        self.stop_workers()
        with self._changed:
            self._changed.wait_for(lambda: not self._task_progress, _CLOSE_TIMEOUT_SECONDS)
        self._writer_lock.close()

    def index_paths(self, paths: Sequence[Path], origin: Origin, user: str) -> Job:
        """Start a job for the files at or under `paths`. Raises `ForbiddenError` outside the roots."""
        if not paths:
            raise UsageError("paths is empty: name at least one path")
        for path in paths:
            if problem := self._path_validator(path):
                raise ForbiddenError(f"{path}: {problem}")
        files = self._indexer.find_files(paths, origin, [self._upload_directory], self._path_validator)
        return self._start_job(files, origin, user)

    def index_upload(self, upload_path: Path, client_path: Path, origin: Origin, user: str) -> Job:
        """Start a job that indexes `upload_path` under the name `client_path`, and then deletes it."""
        return self._start_job([InputFile(upload_path, known_as=client_path)], origin, user)

    def get_job(self, job_id: str) -> Job:
        return self._table.get_job(job_id, dict(self._task_progress))

    def watch_job(self, job_id: str, after_sequence: int) -> tuple[Job, dict[int, Outcome], int]:
        """Wait up to half a second for outcomes that follow the sequence number `after_sequence`.

        Return the job, those outcomes by file position, and the `after_sequence` of the next call.
        """

        def has_new_outcomes() -> bool:
            outcomes, _ = self._table.list_outcomes(job_id, after_sequence)
            return bool(outcomes)

        self._wait_for_change(job_id, has_new_outcomes, _WATCH_TIMEOUT_SECONDS)
        # The job is read first, so that no outcome is missing when it is reported as ended.
        job = self.get_job(job_id)
        outcomes, last_sequence = self._table.list_outcomes(job_id, after_sequence)
        return job, outcomes, last_sequence

    def get_load(self) -> tuple[int, float]:
        """Return the number of files queued or in progress, and the seconds of footage indexed so far."""
        return self._pending_file_count, self._indexed_seconds

    def _delete_stale_uploads(self, upload_directory: Path) -> None:
        """Delete the old uploads in `upload_directory` that no running job needs."""
        pending_paths = {task.file.path for task in self._table.list_pending_tasks()}
        for path in set(upload_directory.iterdir()) - pending_paths:
            is_upload = _UPLOAD_NAME.fullmatch(path.name) and path.is_file()
            if is_upload and time.time() - path.stat().st_mtime > _STALE_UPLOAD_AGE_SECONDS:
                path.unlink()

    def _start_job(self, files: Sequence[InputFile], origin: Origin, user: str) -> Job:
        if self._pending_file_count + len(files) > _MAX_PENDING_FILES:
            raise OverloadedError(
                f"the server queues at most {_MAX_PENDING_FILES} files; {self._pending_file_count} are "
                f"pending and this job has {len(files)}: try again later"
            )
        job_id = self._table.add_job(files, origin, user)
        self._submit_job(job_id)
        return self.get_job(job_id)

    def _submit_job(self, job_id: str) -> None:
        tasks = self._table.list_pending_tasks(job_id)
        with self._changed:
            self._pending_file_count += len(tasks)
        for task in tasks:
            self._workers.submit(self._run_task, task)

    def _run_task(self, task: FileTask) -> None:
        """Index the file of `task` and record its outcome. An unexpected error fails the whole job."""
        indexed_seconds = 0.0
        try:
            outcome = self._index_with_retries(task)
            self._table.finish_task(task, outcome)
            indexed_seconds = outcome.seconds
        except _TaskInterrupted:
            pass
        except Exception as error:
            log.exception("job %s failed", task.job_id)
            self._end_job(task.job_id, "failed", build_failure_outcome(task.file, error).reason)
        finally:
            is_upload = task.file.known_as is not None
            if is_upload and not self._stopping.is_set():  # a stopped job needs its upload to resume
                task.file.path.unlink(missing_ok=True)
            with self._changed:
                self._task_progress.pop(task, None)
                self._pending_file_count -= 1
                self._indexed_seconds += indexed_seconds
                self._changed.notify_all()
        self._update_index_if_idle()

    def _update_index_if_idle(self) -> None:
        """Update the vector index if the queue stays empty. An update per file would fragment it."""
        if self._pending_file_count:
            return
        is_stopping = self._stopping.wait(_INDEX_UPDATE_DELAY_SECONDS)
        if is_stopping or self._pending_file_count:
            return
        try:
            self._store.update_index()
        except Exception:
            log.exception("updating the vector index failed")

    def _index_with_retries(self, task: FileTask) -> Outcome:
        """Index the file of `task`, retrying with exponential backoff when its worker is lost."""

        def report_progress(fraction: float) -> None:
            if not self._should_continue(task.job_id):
                raise _TaskInterrupted
            self._task_progress[task] = fraction

        for attempt in range(_MAX_ATTEMPTS):
            report_progress(0.0)
            try:
                return self._indexer.index_file(
                    self._revalidate_file(task.file), task.origin, report_progress, task.user
                )
            except UnavailableError as error:  # the indexer has removed the partial source
                log.warning("job %s, file %d: %s", task.job_id, task.position, error)
                self._stopping.wait(2**attempt)
        report_progress(0.0)
        failure = UnavailableError(f"its worker was lost {_MAX_ATTEMPTS} times")
        return build_failure_outcome(task.file, failure)

    def _revalidate_file(self, file: InputFile) -> InputFile:
        """Return `file` with its current `problem`: a symbolic link may have changed since the job began."""
        if file.known_as:  # an upload, which lies outside the roots
            return replace(file, problem="")
        return replace(file, problem=file.problem or self._path_validator(file.path))
