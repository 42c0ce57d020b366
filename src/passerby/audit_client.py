"""The gRPC client of the Audit service."""

from collections.abc import Callable, Sequence
from contextlib import suppress

from passerby.connection import Connection, to_png
from passerby.services.audit.requests import REQUEST_TYPES, Anonymization, AuditRequest
from passerby.services.scene_graph import repair
from passerby.services.scene_graph.graph import SceneGraph
from passerby.shared.errors import ServiceError, UsageError
from passerby.shared.images import RgbImage
from passerby.shared.rpc.serialization import to_message_fields
from passerby.v1 import audit_pb2, audit_pb2_grpc


class AuditClient(Connection):
    """Runs audits on the server at `address`, and implements `DescriberBackend` with its describer."""

    def __init__(self, address: str) -> None:
        super().__init__(address)
        self._stub = audit_pb2_grpc.AuditStub(self._channel)

    def run_audit(
        self, request: AuditRequest, report_progress: Callable[[str, float], None]
    ) -> dict[str, bytes]:
        """Run `request` as a job on the server, and return the report's files by name.

        `report_progress` receives each stage and its completed fraction. Ctrl-C cancels the job; a lost
        connection does not.
        """
        job = self._call_rpc(self._stub.StartAudit, _to_start_message(request))
        job_request = audit_pb2.AuditRequest(id=job.id)
        try:
            with self._translate_errors():
                for update in self._stub.WatchAudit(job_request, metadata=self._metadata):
                    report_progress(update.stage, update.done)
        except KeyboardInterrupt:
            with suppress(ServiceError):
                self._call_rpc(self._stub.CancelAudit, job_request)
            raise
        if update.state == "cancelled":
            raise ServiceError(f"the audit {job.id} was cancelled")
        report = self._call_rpc(self._stub.GetReport, job_request)
        return {"report.html": report.html, "report.json": report.json}

    def get_cache_key(self) -> str:
        """Return the string that identifies the server's describer and its settings."""
        return self._call_rpc(self._stub.Describe, audit_pb2.DescribeRequest()).method

    def describe_images(self, images: Sequence[RgbImage]) -> list[SceneGraph | None]:
        """Return the scene graph of each of `images`, or None where the describer produced none."""
        request = audit_pb2.DescribeRequest(photos=[to_png(image) for image in images])
        response = self._call_rpc(self._stub.Describe, request, use_deadline=False)
        return [repair.parse_graph(graph) if graph else None for graph in response.graphs]


def _to_start_message(request: AuditRequest) -> audit_pb2.StartAuditRequest:
    """Convert `request` to its protobuf message. Raises `UsageError` for options that a server lacks."""
    fields = to_message_fields(request.model_dump(mode="json", exclude_none=True, exclude={"store"}))
    if fields.pop("show_people"):
        raise UsageError("show_people=True is not supported: a server shows no people")
    if "cache" in fields:
        raise UsageError(f"cache={fields['cache']} is not supported: a server keeps no cache")
    if "operator" in fields:
        raise UsageError(f"operator={fields['operator']!r} is not supported: a server logs the token's name")
    overwrite = fields.pop("overwrite")
    common_fields = {name: fields.pop(name) for name in AuditRequest.model_fields if name in fields}
    if isinstance(request, Anonymization):  # for any other kind, the client writes the output directory
        fields["overwrite"] = overwrite
    kind = next(name for name, request_type in REQUEST_TYPES.items() if isinstance(request, request_type))
    return audit_pb2.StartAuditRequest(**common_fields, **{kind: fields})
