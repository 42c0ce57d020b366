"""The replicas behind the Audit service. They start on demand."""

import threading
from collections.abc import AsyncIterator, Generator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import aclosing
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ray.serve.handle import DeploymentHandle

from passerby.services.audit.requests import AuditRequest
from passerby.services.gateway import replica
from passerby.services.gateway.remote_models import RemoteDescriber, RemoteEncoders
from passerby.services.gateway.replica_calls import MethodCall
from passerby.services.gateway.settings import ServedSettings
from passerby.services.scene_graph.describer import Describer
from passerby.shared.errors import PasserbyError
from passerby.shared.media.files import PathValidator

if TYPE_CHECKING:
    from passerby.services.anonymization.auditor import AnonymizingAuditor

_PROGRESS_INTERVAL_SECONDS = 0.3


class SceneGraphReplica:
    """Hosts a `Describer`, at low priority."""

    def __init__(self, settings: ServedSettings) -> None:
        replica.confine_replica()
        replica.lower_process_priority()
        self._describer = Describer(settings.describer, settings.device)

    def call_method(self, call: MethodCall[Describer]) -> Any:
        return call.apply_to(self._describer)


class AuditReplica:
    """Hosts an auditor, at low priority. Its models run in the `embedding` and `scene_graph` deployments."""

    def __init__(
        self,
        settings: ServedSettings,
        path_validator: PathValidator,
        embedding: DeploymentHandle,
        scene_graph: DeploymentHandle,
    ) -> None:
        from passerby.services.anonymization.auditor import AnonymizingAuditor

        replica.confine_replica()
        replica.lower_process_priority()
        describer = RemoteDescriber(settings, scene_graph)
        self._auditor = AnonymizingAuditor(settings, RemoteEncoders(embedding), describer, path_validator)

    async def stream_method(self, call: "MethodCall[AnonymizingAuditor]") -> AsyncIterator[Any]:
        async with aclosing(call.stream_from(self._auditor)) as updates:
            async for update in updates:
                yield update


def stream_audit(
    auditor: "AnonymizingAuditor", request: AuditRequest, cache_directory: Path
) -> Generator[tuple[str, float] | dict[str, bytes]]:
    """Run `request`. Yield (stage, fraction done) a few times a second, and last the report's files.

    Closing the generator cancels the audit at its next progress report.
    """
    latest_progress = ("Starting", 0.0)
    cancelled = threading.Event()

    def report_progress(stage: str, done_fraction: float) -> None:
        nonlocal latest_progress
        if cancelled.is_set():
            raise _CancelledError
        latest_progress = (stage, done_fraction)

    executor = ThreadPoolExecutor(1)
    report_files = executor.submit(auditor.run_request, request, cache_directory, report_progress)
    try:
        while not wait([report_files], timeout=_PROGRESS_INTERVAL_SECONDS).done:
            yield latest_progress
        yield report_files.result()
    finally:
        cancelled.set()
        executor.shutdown(wait=False)


class _CancelledError(PasserbyError):
    """Stops an audit whose caller has cancelled or disconnected."""
