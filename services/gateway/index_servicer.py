"""The RPC handlers of the Index service, and the storage of uploaded files."""

import secrets
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path

from grpc import ServicerContext as Context

from passerby.services.gateway.access import current_caller, require_role
from passerby.services.gateway.concurrency import ConcurrencyLimiter
from passerby.services.gateway.replica_calls import ReplicaClient
from passerby.services.gateway.servicers import apply_deadline
from passerby.services.gateway.settings import ServeSettings
from passerby.services.indexing.jobs import IndexJobs
from passerby.services.storage.catalogue import derive_source_id
from passerby.shared.errors import BadInputError, ForbiddenError, OverloadedError, StoreError, UsageError
from passerby.shared.media.files import PHOTO_SUFFIXES, VIDEO_SUFFIXES, RootValidator, compute_sha256
from passerby.shared.media.provenance import find_camera_in_path
from passerby.shared.records import Job
from passerby.shared.rpc import paging
from passerby.shared.rpc.serialization import to_message_fields, to_record
from passerby.v1 import index_pb2

_MAX_CONCURRENT_STREAMS = 32
"""Limit on uploads and job watchers together, which leaves server threads for other calls."""
_MAX_DIRECTORY_ENTRY_COUNT = 500
_KEPT_DIRECTORY_COUNT = 5
"""Directories of the client's path that a kept upload retains, because they may hold its recording date."""


class IndexServicer:
    """Handles the RPCs that protos/passerby/v1/index.proto documents."""

    def __init__(
        self, jobs: ReplicaClient[IndexJobs], upload_directory: Path, settings: ServeSettings
    ) -> None:
        self._jobs = jobs
        self._upload_directory = upload_directory
        self._settings = settings
        self._stream_limiter = ConcurrencyLimiter(_MAX_CONCURRENT_STREAMS, "uploads and watchers")

    @require_role("index")
    def IndexPaths(self, request: index_pb2.IndexPathsRequest, context: Context) -> index_pb2.Job:
        paths = [Path(path) for path in request.paths]
        jobs = apply_deadline(self._jobs, context)
        job = jobs.call_method(IndexJobs.index_paths, paths, to_record(request.origin), current_caller.get())
        return _to_job_message(job)

    @require_role("index")
    def Upload(self, requests: Iterator[index_pb2.UploadRequest], context: Context) -> index_pb2.Job:
        header = next(requests, index_pb2.UploadRequest()).header
        self._validate_header(header)
        client_path = Path(header.path)
        origin = to_record(header.origin)
        user = current_caller.get()
        has_media_suffix = client_path.suffix.lower() in PHOTO_SUFFIXES | VIDEO_SUFFIXES
        suffix = client_path.suffix if has_media_suffix else ""
        upload_path = self._upload_directory / f"{secrets.token_hex(16)}{suffix}"
        try:
            with self._stream_limiter.acquire_slot():
                _receive_file(requests, upload_path, header.size)
            if self._settings.keep_uploads:
                kept_path = _keep_upload(upload_path, self._settings.keep_uploads, client_path)
                origin = replace(origin, camera=origin.camera or find_camera_in_path(client_path))
                jobs = apply_deadline(self._jobs, context)
                return _to_job_message(jobs.call_method(IndexJobs.index_paths, [kept_path], origin, user))
            jobs = apply_deadline(self._jobs, context)
            job = jobs.call_method(IndexJobs.index_upload, upload_path, client_path, origin, user)
            return _to_job_message(job)
        except BaseException:
            upload_path.unlink(missing_ok=True)
            raise

    @require_role("index", "audit")
    def ListFolder(self, request: index_pb2.ListFolderRequest, context: Context) -> index_pb2.Folder:
        roots = self._settings.roots
        if not request.path:
            return index_pb2.Folder(paths=to_message_fields([f"{root}/" for root in roots]))
        directory = Path(request.path)
        path_validator = RootValidator(roots, self._upload_directory)
        if reason := path_validator(directory):
            raise ForbiddenError(f"{directory}: {reason}")
        allowed_entries = (entry for entry in sorted(directory.glob("[!.]*")) if not path_validator(entry))
        paths = [
            f"{entry}/" if entry.is_dir() else str(entry)
            for entry in islice(allowed_entries, _MAX_DIRECTORY_ENTRY_COUNT)
        ]
        return index_pb2.Folder(paths=to_message_fields(paths))

    @require_role("index")
    def GetJob(self, request: index_pb2.JobRequest, context: Context) -> index_pb2.Job:
        return _to_job_message(apply_deadline(self._jobs, context).call_method(IndexJobs.get_job, request.id))

    @require_role("index")
    def CancelJob(self, request: index_pb2.JobRequest, context: Context) -> index_pb2.Job:
        return _to_job_message(
            apply_deadline(self._jobs, context).call_method(IndexJobs.cancel_job, request.id)
        )

    @require_role("index")
    def ListJobs(self, request: index_pb2.ListJobsRequest, context: Context) -> index_pb2.ListJobsResponse:
        def list_jobs(after: str, limit: int) -> list[Job]:
            return apply_deadline(self._jobs, context).call_method(IndexJobs.list_jobs, after, limit)

        jobs, page_token = paging.fetch_page(request, "", list_jobs, "id")
        return index_pb2.ListJobsResponse(jobs=to_message_fields(jobs), next_page_token=page_token)

    @require_role("index")
    def WatchJob(self, request: index_pb2.JobRequest, context: Context) -> Iterator[index_pb2.JobUpdate]:
        cursor = 0
        with self._stream_limiter.acquire_slot():
            while context.is_active():
                jobs = apply_deadline(self._jobs, context)
                job, outcomes, cursor = jobs.call_method(IndexJobs.watch_job, request.id, cursor)
                messages = {
                    position: index_pb2.Outcome(**to_message_fields(outcome))
                    for position, outcome in outcomes.items()
                }
                yield index_pb2.JobUpdate(job=to_message_fields(job), outcomes=messages)
                if job.state != "running" and not outcomes:
                    return

    def _validate_header(self, header: index_pb2.UploadRequest.Header) -> None:
        """Raise if an upload's `header` lacks a valid path or size, or exceeds `upload_limit_mb`."""
        if not header.path or "\0" in header.path or header.size <= 0:
            raise UsageError(
                "an upload must begin with a header that gives the file's path and size, "
                f"not path={header.path!r}, size={header.size}"
            )
        limit_mb = self._settings.upload_limit_mb
        if header.size > limit_mb * 1e6:
            raise OverloadedError(
                f"the file ({header.size} bytes) is larger than the server's limit of {limit_mb:g} MB"
            )


def _to_job_message(job: Job) -> index_pb2.Job:
    return index_pb2.Job(**to_message_fields(job))


def _keep_upload(upload_path: Path, keep_directory: Path, client_path: Path) -> Path:
    """Move `upload_path` under `keep_directory`, and return its new path.

    Each upload gets its own subdirectory, since two may have the same name. The subdirectory is named by
    a hash of the content and of `client_path`, so a repeated upload is kept once.
    """
    try:
        relative_path = _get_kept_path(client_path)
        upload_id = derive_source_id(compute_sha256(upload_path) + str(relative_path))
        final_directory = keep_directory / f"upload-{upload_id}"
        with tempfile.TemporaryDirectory(prefix=".upload-", dir=keep_directory) as temporary_directory:
            staging_directory = Path(temporary_directory, "draft")
            staging_directory.mkdir(0o700)
            (staging_directory / relative_path).parent.mkdir(parents=True, exist_ok=True)
            shutil.move(upload_path, staging_directory / relative_path)
            with suppress(OSError):  # the same upload was kept before
                staging_directory.rename(final_directory)
        return final_directory / relative_path
    except OSError as error:
        raise StoreError(f"the server cannot keep the upload: {error.strerror}") from error


def _get_kept_path(client_path: Path) -> Path:
    """Return the end of `client_path`, relative and without leading dots, so it cannot leave a directory."""
    parent = client_path.parent.relative_to(client_path.anchor)
    directories = [part.lstrip(".") for part in parent.parts[-_KEPT_DIRECTORY_COUNT:]]
    return Path(*directories, client_path.name.lstrip(".") or "upload")


def _receive_file(
    requests: Iterator[index_pb2.UploadRequest], upload_path: Path, expected_bytes: int
) -> None:
    """Write the chunks in `requests` to `upload_path`. They must total exactly `expected_bytes`."""
    received_bytes = 0
    try:
        upload_path.touch(0o600)
        with upload_path.open("wb") as file:
            for request in requests:
                received_bytes += len(request.chunk)
                if received_bytes > expected_bytes:
                    raise BadInputError(
                        f"the upload is longer than the {expected_bytes} bytes that its header gave"
                    )
                file.write(request.chunk)
    except OSError as error:
        raise StoreError(f"the server cannot keep the upload: {error.strerror}") from error
    if received_bytes < expected_bytes:
        raise BadInputError(f"the upload was cut short, after {received_bytes} of {expected_bytes} bytes")
