"""The gRPC client of the Search, Index and Oversight services."""

import os
from collections import deque
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from google.protobuf.empty_pb2 import Empty

from passerby.connection import Connection, to_png
from passerby.services.retrieval.requests import SearchQuery
from passerby.services.retrieval.service import ArchiveSession, EmbedderComparison
from passerby.services.storage.confirmation import ErasureOptions
from passerby.shared.errors import BadInputError, ForbiddenError, OverloadedError, ServiceError, UsageError
from passerby.shared.media import files
from passerby.shared.media.query_image import QueryImage
from passerby.shared.media.reading import build_failure_outcome, validate_input_file
from passerby.shared.records import (
    CaseFile,
    Choice,
    Fault,
    Hit,
    LogEntry,
    Outcome,
    Overview,
    Progress,
    Sighting,
    Source,
    Still,
)
from passerby.shared.requests import Origin, Scope
from passerby.shared.rpc.serialization import to_message_fields, to_record
from passerby.v1 import (
    index_pb2,
    index_pb2_grpc,
    oversight_pb2,
    oversight_pb2_grpc,
    search_pb2,
    search_pb2_grpc,
)

ProgressCallback = Callable[[Progress], None]

_UPLOAD_CHUNK_BYTES = 2**20
_MAX_PENDING_UPLOAD_COUNT = 16
"""Uploaded files that may await indexing at once: enough to keep several replicas busy."""


class Client(Connection, ArchiveSession):
    """Implements `ArchiveSession`, which documents the methods, over gRPC.

    The `user` arguments are not sent: the server logs the name of the token.
    """

    def __init__(
        self, address: str, token: str | None, ca: str | os.PathLike[str] | None = None, timeout: float = 120
    ) -> None:
        super().__init__(address, token, ca, timeout)
        self._search_stub = search_pb2_grpc.SearchStub(self._channel)
        self._index_stub = index_pb2_grpc.IndexStub(self._channel)
        self._oversight_stub = oversight_pb2_grpc.OversightStub(self._channel)

    def index_paths(
        self, paths: Sequence[Path], origin: Origin, report_progress: ProgressCallback, user: str
    ) -> list[Outcome]:
        """Index `paths` on the server, and return the outcome of each file.

        The server reads them itself if they are under its roots, and it is local or none of them exists here.
        Otherwise the files are uploaded.
        """
        if origin.timezone is not None:
            self._require_current_server("timezone")
        # A path that exists here may name a different file on a remote server.
        if self._is_local_server or not any(path.exists() for path in paths):
            job_id = self._start_index_job(paths, origin)
            if job_id is not None:
                with self._cancel_on_interrupt([job_id]):
                    return self._wait_for_job(job_id, report_progress)
        return self._upload_files(files.find_files(paths, ()), origin, report_progress)

    def search_sightings(self, query: SearchQuery, user: str) -> list[Hit]:
        request = search_pb2.SearchRequest(
            examples=[_encode_example(example) for example in query.examples],
            text=to_message_fields(query.text),
            like=to_message_fields(query.like),
            limit=query.limit,
            scope=to_message_fields(query.scope),
            purpose=to_message_fields(query.purpose),
        )
        return [to_record(hit) for hit in self._call_rpc(self._search_stub.Search, request).hits]

    def list_sightings(self, scope: Scope) -> list[Sighting]:
        request = search_pb2.ListSightingsRequest(scope=to_message_fields(scope))
        return self._list_records(self._search_stub.ListSightings, request, lambda page: page.sightings)

    def get_sighting(self, sighting_id: str) -> Sighting:
        request = search_pb2.GetSightingRequest(id=to_message_fields(sighting_id))
        return to_record(self._call_rpc(self._search_stub.GetSighting, request))

    def get_thumbnail(self, view_id: str) -> bytes:
        request = search_pb2.GetThumbnailRequest(view_id=to_message_fields(view_id))
        return self._call_rpc(self._search_stub.GetThumbnail, request).jpeg

    def get_frame(self, view_id: str, time: float | None, user: str, purpose: str) -> Still:
        request = search_pb2.GetFrameRequest(
            view_id=to_message_fields(view_id), time=time, purpose=to_message_fields(purpose)
        )
        return to_record(self._call_rpc(self._search_stub.GetFrame, request))

    def get_clip(self, view_id: str, user: str, purpose: str) -> bytes:
        request = search_pb2.GetClipRequest(
            view_id=to_message_fields(view_id), purpose=to_message_fields(purpose)
        )
        return self._call_rpc(self._search_stub.GetClip, request, use_deadline=False).mp4

    def export_hits(
        self, choices: Sequence[Choice], query: str, user: str, purpose: str, timezone: str | None = None
    ) -> CaseFile:
        request = search_pb2.ExportRequest(
            choices=to_message_fields(choices),
            query=to_message_fields(query),
            purpose=to_message_fields(purpose),
            timezone=timezone,
        )
        return to_record(self._call_rpc(self._search_stub.Export, request))

    def get_overview(self) -> Overview:
        return to_record(self._call_rpc(self._search_stub.GetOverview, Empty()))

    def list_sources(self, name: str | None = None, *, limit: int = -1) -> list[Source]:
        request = search_pb2.ListSourcesRequest(source=to_message_fields(name), page_size=max(limit, 0))
        return self._list_records(self._search_stub.ListSources, request, lambda page: page.sources)

    def filter_source_sizes(self, sizes: Collection[int]) -> set[int]:
        self._require_current_server("matching a directory by content")
        request = search_pb2.FileSizes(sizes=sizes)
        return set(self._call_rpc(self._search_stub.FilterSourceSizes, request).sizes)

    def forget_sources(
        self, names: Sequence[str], user: str, purpose: str, options: ErasureOptions
    ) -> list[Source]:
        self._check_erasure_support(options)
        request = search_pb2.ForgetSourcesRequest(
            sources=to_message_fields(names), purpose=to_message_fields(purpose), **to_message_fields(options)
        )
        response = self._call_rpc(self._search_stub.ForgetSources, request, use_deadline=False)
        return [to_record(source) for source in response.sources]

    def get_retention(self) -> float:
        return self._call_rpc(self._oversight_stub.GetRetention, Empty()).days

    def set_retention(self, days: float, user: str, options: ErasureOptions) -> list[Source]:
        self._check_erasure_support(options)
        request = oversight_pb2.Retention(days=days, **to_message_fields(options))
        response = self._call_rpc(self._oversight_stub.SetRetention, request, use_deadline=False)
        return [to_record(source) for source in response.forgotten]

    def set_clock(self, camera: str, correction: float, user: str) -> None:
        request = oversight_pb2.SetClockRequest(camera=to_message_fields(camera), correction=correction)
        self._call_rpc(self._oversight_stub.SetClock, request)

    def list_log_entries(self) -> list[LogEntry]:
        request = oversight_pb2.ListLogEntriesRequest()
        return self._list_records(self._oversight_stub.ListLogEntries, request, lambda page: page.entries)

    def verify_log(self, anchor: str | None) -> str:
        request = oversight_pb2.VerifyLogRequest(anchor=to_message_fields(anchor))
        return self._call_rpc(self._oversight_stub.VerifyLog, request).newest_hash

    def reembed_views(
        self,
        embedder: str | None,
        people: Path | None,
        user: str,
        report_progress: Callable[[float], None],
        compare_embedders: EmbedderComparison,
    ) -> int:
        """Raise `UsageError`: a server does not offer this operation."""
        raise UsageError("a store cannot be embedded again while it is served: stop the server first")

    def check_store(self, report_progress: Callable[[float], None]) -> list[Fault]:
        """Raise `UsageError`: a server does not offer this operation."""
        raise UsageError("a store cannot be checked while it is served: stop the server first")

    def _check_erasure_support(self, options: ErasureOptions) -> None:
        """Raise `ServiceError` if the server would ignore a dry run or a confirmation in `options`."""
        if options.dry_run or not options.yes:
            self._require_current_server("dry_run or the confirmation of an erasure")

    def _require_current_server(self, feature: str) -> None:
        """Raise `ServiceError`, naming `feature`, if the server is too old to report its version.

        Such a server ignores the fields that it does not know, so its dry run would erase.
        """
        if not self._call_rpc(self._oversight_stub.GetCaller, Empty()).server_version:
            raise ServiceError(
                f"the server at {self._address} does not support {feature}: upgrade and restart it"
            )

    def _start_index_job(self, paths: Sequence[Path], origin: Origin) -> str | None:
        """Return the id of a job in which the server reads `paths`, or None if they must be uploaded."""
        path_strings = [str(path) for path in paths]
        request = index_pb2.IndexPathsRequest(
            paths=to_message_fields(path_strings), origin=to_message_fields(origin)
        )
        if list(request.paths) != path_strings:  # a path is not UTF-8, so it was escaped
            return None
        try:
            return self._call_rpc(self._index_stub.IndexPaths, request).id
        except ForbiddenError:
            return None

    def _upload_files(
        self, input_files: list[files.InputFile], origin: Origin, report_progress: ProgressCallback
    ) -> list[Outcome]:
        """Upload and index `input_files`, and return their outcomes in order. Uploads overlap indexing."""
        origin.check_against(input_files)
        outcomes: list[Outcome] = []
        pending_uploads: deque[str | Outcome] = deque()
        remaining_files = deque(input_files)

        def report_file_progress(path: str, to_overall: Callable[[float], float], progress: Progress) -> None:
            report_progress(Progress(path, to_overall(progress.done)))

        with self._cancel_on_interrupt(pending_uploads):
            for file, to_overall in files.attach_progress_scales(input_files):
                while remaining_files and len(pending_uploads) < _MAX_PENDING_UPLOAD_COUNT:
                    pending_uploads.append(self._upload_file(remaining_files.popleft(), origin))
                path = str(file.path)
                outcome = self._wait_for_upload(
                    pending_uploads[0], partial(report_file_progress, path, to_overall)
                )
                outcomes.append(replace(outcome, path=path))
                pending_uploads.popleft()  # only now, so that Ctrl-C during the wait cancels its job
                report_progress(Progress(path, to_overall(1), outcomes[-1]))
        return outcomes

    def _upload_file(self, file: files.InputFile, origin: Origin) -> str | Outcome:
        """Upload `file`, and return the id of its job, or its outcome if it was rejected."""

        def generate_requests(size: int) -> Iterator[index_pb2.UploadRequest]:
            header = {"path": str(file.path.resolve()), "size": size, "origin": origin}
            yield index_pb2.UploadRequest(header=to_message_fields(header))
            with file.path.open("rb") as stream:
                while chunk := stream.read(_UPLOAD_CHUNK_BYTES):
                    yield index_pb2.UploadRequest(chunk=chunk)

        try:
            validate_input_file(file)
            requests = generate_requests(file.path.stat().st_size)
            return self._call_rpc(self._index_stub.Upload, requests, use_deadline=False).id
        except (BadInputError, OverloadedError) as error:
            return build_failure_outcome(file, error)

    def _wait_for_upload(self, upload: str | Outcome, report_progress: ProgressCallback) -> Outcome:
        """Return the outcome of `upload`, a result of `_upload_file`, once its job has ended.

        The outcome is "failed" if the source was erased in the meantime.
        """
        if isinstance(upload, Outcome):
            return upload
        outcomes = self._wait_for_job(upload, report_progress)
        return outcomes[0] if outcomes else Outcome("", "failed", "it was forgotten meanwhile")

    def _wait_for_job(self, job_id: str, report_progress: ProgressCallback) -> list[Outcome]:
        """Return the job's outcomes in file order. Raises `ServiceError` if it fails or is cancelled."""
        outcomes: dict[int, Outcome] = {}
        with self._translate_errors():
            for update in self._index_stub.WatchJob(index_pb2.JobRequest(id=job_id), metadata=self._metadata):
                report_progress(Progress("", update.job.done))
                for position, message in sorted(update.outcomes.items()):
                    outcomes[position] = to_record(message)
                    report_progress(Progress(message.path, update.job.done, outcomes[position]))
        if update.job.state != "done":
            raise ServiceError(f"job {job_id} {update.job.state}: {update.job.error}".removesuffix(": "))
        return [outcomes[position] for position in sorted(outcomes)]

    @contextmanager
    def _cancel_on_interrupt(self, jobs: Sequence[str | Outcome]) -> Iterator[None]:
        """On Ctrl-C, cancel the job ids that `jobs` then holds. A lost connection cancels nothing."""
        try:
            yield
        except KeyboardInterrupt:
            for job in jobs:
                if isinstance(job, str):
                    with suppress(ServiceError):
                        self._call_rpc(self._index_stub.CancelJob, index_pb2.JobRequest(id=job))
            raise


def _encode_example(example: QueryImage) -> search_pb2.Example:
    """Return `example` as a message with its original file, or with a PNG if it has no file."""
    file_content = example.file.read_bytes() if isinstance(example.file, Path) else example.file
    box = None if example.box is None else example.box.tolist()
    return search_pb2.Example(photo=file_content or to_png(example.image), box=box)
