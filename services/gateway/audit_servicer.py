"""The gRPC handlers of the Audit service."""

import io
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from google.protobuf.empty_pb2 import Empty
from grpc import ServicerContext as Context

from passerby.services.gateway.access import check_current_token, current_caller, require_role
from passerby.services.gateway.audit_jobs import AuditJob, AuditJobs
from passerby.services.gateway.concurrency import ConcurrencyLimiter
from passerby.services.scene_graph.describer import BATCH_SIZE, DescriberBackend
from passerby.shared.errors import UsageError
from passerby.shared.media.photo import read_photo
from passerby.shared.rpc import paging
from passerby.shared.rpc.serialization import to_message_fields
from passerby.v1 import audit_pb2

_MAX_PHOTO_PIXELS = 4e6
_MAX_WATCH_CALLS = 8
_MAX_DESCRIBE_CALLS = 4
_NON_PATH_FIELDS = frozenset({"export", "model", "reason", "style", "treatment"})
"""The string fields of a request that need not be paths."""


class AuditServicer:
    """Serves audit jobs from `jobs`, and scene graphs from `describer`. audit.proto documents each RPC."""

    def __init__(self, jobs: AuditJobs, describer: DescriberBackend) -> None:
        self._jobs = jobs
        self._describer = describer
        self._watch_limiter = ConcurrencyLimiter(_MAX_WATCH_CALLS, "watchers")
        self._describe_limiter = ConcurrencyLimiter(_MAX_DESCRIBE_CALLS, "descriptions")

    @require_role("audit")
    def StartAudit(self, request: audit_pb2.StartAuditRequest, context: Context) -> audit_pb2.AuditJob:
        kind = request.WhichOneof("kind")
        if not kind:
            raise UsageError("kind is not set: set one of dataset, graphs, model, store or anonymize")
        fields = _get_scalar_fields(request) | _get_scalar_fields(getattr(request, kind))
        for name, value in fields.items():
            is_path = isinstance(value, str) and name not in _NON_PATH_FIELDS
            if is_path and not Path(value).is_absolute():
                raise UsageError(f"{name}={value!r} must be an absolute path")
        return _to_job_message(self._jobs.start_job(kind, fields, current_caller.get()))

    @require_role("audit")
    def GetAudit(self, request: audit_pb2.AuditRequest, context: Context) -> audit_pb2.AuditJob:
        return _to_job_message(self._jobs.get_job(request.id))

    @require_role("audit")
    def ListAudits(
        self, request: audit_pb2.ListAuditsRequest, context: Context
    ) -> audit_pb2.ListAuditsResponse:
        jobs, page_token = paging.fetch_page(request, "", self._jobs.list_jobs, "id")
        return audit_pb2.ListAuditsResponse(audits=to_message_fields(jobs), next_page_token=page_token)

    @require_role("audit")
    def WatchAudit(self, request: audit_pb2.AuditRequest, context: Context) -> Iterator[audit_pb2.AuditJob]:
        with self._watch_limiter.acquire_slot():
            job = self._jobs.get_job(request.id)
            yield _to_job_message(job)
            while job.state == "running" and context.is_active():
                check_current_token()
                previous_job = job
                job = self._jobs.watch_job(previous_job)
                if job != previous_job:
                    yield _to_job_message(job)

    @require_role("audit")
    def CancelAudit(self, request: audit_pb2.AuditRequest, context: Context) -> audit_pb2.AuditJob:
        return _to_job_message(self._jobs.cancel_job(request.id))

    @require_role("audit")
    def GetReport(self, request: audit_pb2.AuditRequest, context: Context) -> audit_pb2.Report:
        return audit_pb2.Report(**self._jobs.get_report(request.id))

    @require_role("audit")
    def DeleteAudit(self, request: audit_pb2.AuditRequest, context: Context) -> Empty:
        self._jobs.delete_job(request.id)
        return Empty()

    @require_role("audit")
    def Describe(self, request: audit_pb2.DescribeRequest, context: Context) -> audit_pb2.DescribeResponse:
        if len(request.photos) > BATCH_SIZE:
            raise UsageError(f"one call describes at most {BATCH_SIZE} photos, got {len(request.photos)}")
        with self._describe_limiter.acquire_slot():
            images = [read_photo(io.BytesIO(photo), _MAX_PHOTO_PIXELS).image for photo in request.photos]
            graphs = self._describer.describe_images(images) if images else []
        return audit_pb2.DescribeResponse(
            graphs=[graph.to_json() if graph else "" for graph in graphs],
            method=self._describer.get_cache_key(),
        )


def _get_scalar_fields(message: Any) -> dict[str, Any]:
    """Return the fields that are set in the protobuf `message`, except nested messages."""
    fields = {}
    for field, value in message.ListFields():
        if not field.message_type:
            fields[field.name] = list(value) if field.is_repeated else value
    return fields


def _to_job_message(job: AuditJob) -> audit_pb2.AuditJob:
    return audit_pb2.AuditJob(**to_message_fields(job))
