"""The lifecycle of background jobs: listing, cancelling, waiting for a change, stopping and resuming."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Generic, TypeVar

from passerby.services.storage.job_table import BaseJobTable, JobState
from passerby.shared.errors import NotFoundError

JobT = TypeVar("JobT")
TableT = TypeVar("TableT", bound=BaseJobTable)


class JobRunner(ABC, Generic[JobT, TableT]):
    """Runs the jobs of one `table` on `worker_count` threads. A subclass supplies the work.

    One process runs all jobs of a kind: the retrieval replica runs index jobs and the gateway replica runs
    audits. States are therefore stored in SQLite, while progress and notifications stay in memory.
    """

    def __init__(self, table: TableT, worker_count: int, thread_name_prefix: str) -> None:
        self._table = table
        self._workers = ThreadPoolExecutor(worker_count, thread_name_prefix)
        self._stopping = threading.Event()
        self._changed = threading.Condition()
        """Guards the in-memory progress, and is notified when a job changes."""

    @abstractmethod
    def get_job(self, job_id: str) -> JobT:
        """Return the state and progress of the job `job_id`. Raises `NotFoundError` if there is none."""

    @abstractmethod
    def _submit_job(self, job_id: str) -> None:
        """Queue the remaining work of the running job `job_id` on the worker threads."""

    def list_jobs(self, after_id: str, limit: int) -> list[JobT]:
        """Return up to `limit` jobs that follow `after_id` ("" for the first page), oldest first."""
        jobs = []
        for job_id in self._table.list_job_ids(after_id, limit):
            with suppress(NotFoundError):  # another thread has just deleted it
                jobs.append(self.get_job(job_id))
        return jobs

    def cancel_job(self, job_id: str) -> JobT:
        """Cancel the job `job_id` unless it has ended, and return it. Its work stops at the next update."""
        self._end_job(job_id, "cancelled")
        return self.get_job(job_id)

    def stop_workers(self) -> None:
        """Stop all work without waiting for it. The jobs stay "running", so the next runner resumes them."""
        self._stopping.set()
        self._workers.shutdown(wait=False, cancel_futures=True)

    def _resume_jobs(self) -> None:
        """Queue the jobs that were running when the previous runner stopped or crashed."""
        for job_id in self._table.list_running_job_ids():
            self._submit_job(job_id)

    def _should_continue(self, job_id: str) -> bool:
        """Return whether a worker should keep working on the job `job_id`."""
        return not self._stopping.is_set() and self._table.is_running(job_id)

    def _end_job(self, job_id: str, state: JobState, error: str = "", error_type: str = "") -> None:
        """Give the job `job_id` its final `state` unless it has one, and wake the waiting threads."""
        with self._changed:
            self._table.end_job(job_id, state, error, error_type)
            self._changed.notify_all()

    def _wait_for_change(self, job_id: str, has_changed: Callable[[], bool], timeout_seconds: float) -> None:
        """Block until `has_changed()` is true, the job `job_id` has ended, or the timeout has passed."""
        with self._changed:
            self._changed.wait_for(
                lambda: not self._table.is_running(job_id) or has_changed(), timeout_seconds
            )
