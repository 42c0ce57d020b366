"""The gRPC server that clients connect to.

It runs in the gateway replica instead of behind Ray Serve's gRPC proxy, because that proxy listens on every
interface, accepts some calls without a token, and sends tracebacks to clients.
"""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import grpc
import prometheus_client
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from passerby.services.gateway import server_discovery
from passerby.services.gateway.access import AuthInterceptor
from passerby.services.gateway.audit_servicer import AuditServicer
from passerby.services.gateway.index_servicer import IndexServicer
from passerby.services.gateway.metrics import Metrics
from passerby.services.gateway.replica_calls import ReplicaClient
from passerby.services.gateway.served_retrieval import ServedRetrieval
from passerby.services.gateway.servicers import OversightServicer, SearchServicer
from passerby.services.gateway.settings import HOST, ServeSettings
from passerby.services.gateway.tokens import TokenRegistry
from passerby.services.gateway.web import site
from passerby.services.indexing.jobs import IndexJobs
from passerby.shared.errors import PasserbyError
from passerby.shared.rpc import serialization
from passerby.v1 import audit_pb2_grpc, index_pb2_grpc, oversight_pb2_grpc, search_pb2_grpc

MAX_CONCURRENT_CALLS = 64
"""gRPC rejects further calls with RESOURCE_EXHAUSTED."""
SERVICE_NAMES = ("passerby.v1.Search", "passerby.v1.Index", "passerby.v1.Oversight", "passerby.v1.Audit")

_STATUS_TIMEOUT_SECONDS = 10
_HEALTHY_POLL_SECONDS = 5
_UNHEALTHY_POLL_SECONDS = 0.2
_SHUTDOWN_GRACE_SECONDS = 2


class GrpcServer:
    """Runs the gRPC server, the web server and the metrics exporter on loopback until `close`."""

    def __init__(
        self,
        store_directory: Path,
        upload_directory: Path,
        settings: ServeSettings,
        retrieval: ReplicaClient[ServedRetrieval],
        jobs: ReplicaClient[IndexJobs],
        audit_servicer: AuditServicer,
    ) -> None:
        self._cleanup = ExitStack()
        upload_directory.mkdir(0o700, exist_ok=True)
        tokens = TokenRegistry(store_directory)
        tokens.ensure_owner()
        status_client = jobs.with_timeout(_STATUS_TIMEOUT_SECONDS)
        metrics = Metrics(lambda: status_client.call_method(IndexJobs.get_load))

        server = _create_server(tokens)
        search_servicer = SearchServicer(retrieval, settings.most_searches, metrics)
        search_pb2_grpc.add_SearchServicer_to_server(search_servicer, server)
        index_pb2_grpc.add_IndexServicer_to_server(IndexServicer(jobs, upload_directory, settings), server)
        oversight_servicer = OversightServicer(retrieval, tokens, settings)
        oversight_pb2_grpc.add_OversightServicer_to_server(oversight_servicer, server)
        audit_pb2_grpc.add_AuditServicer_to_server(audit_servicer, server)
        health_servicer = self._start_health_checks(status_client)
        health_pb2_grpc.add_HealthServicer_to_server(health_servicer, server)
        reflection.enable_server_reflection(
            [*SERVICE_NAMES, health.SERVICE_NAME, reflection.SERVICE_NAME], server
        )

        port = server.add_insecure_port(f"{HOST}:{settings.port}")
        self.address = f"{HOST}:{port}"
        server.start()
        self._cleanup.callback(lambda: server.stop(grace=_SHUTDOWN_GRACE_SECONDS).wait())
        self._cleanup.callback(health_servicer.enter_graceful_shutdown)
        self.web_address = self._cleanup.enter_context(site.run_web_server(self.address, tokens, settings))
        self._cleanup.enter_context(server_discovery.register_server(store_directory, self.address))
        if settings.metrics_port:
            exporter, _ = prometheus_client.start_http_server(settings.metrics_port, HOST, metrics.registry)
            self._cleanup.callback(exporter.shutdown)

    def close(self) -> None:
        self._cleanup.close()

    def _start_health_checks(self, jobs: ReplicaClient[IndexJobs]) -> health.HealthServicer:
        """Return a health servicer that a background thread updates until `close`."""
        servicer = health.HealthServicer()
        stopped = threading.Event()
        self._cleanup.callback(stopped.set)
        threading.Thread(target=_poll_health, args=(servicer, jobs, stopped), daemon=True).start()
        return servicer


def _create_server(tokens: TokenRegistry) -> grpc.Server:
    """Return a server, not yet started, that authenticates its calls against `tokens`."""
    return grpc.server(
        ThreadPoolExecutor(MAX_CONCURRENT_CALLS, "call"),
        interceptors=[AuthInterceptor(tokens)],
        maximum_concurrent_rpcs=MAX_CONCURRENT_CALLS,
        options=[
            ("grpc.so_reuseport", 0),
            ("grpc.max_receive_message_length", serialization.MAX_MESSAGE_BYTES),
        ],
    )


def _poll_health(
    servicer: health.HealthServicer, jobs: ReplicaClient[IndexJobs], stopped: threading.Event
) -> None:
    """Until `stopped` is set, report SERVING whenever the retrieval replica responds."""
    statuses = health_pb2.HealthCheckResponse
    is_healthy = False
    while True:
        for service_name in ("", *SERVICE_NAMES):
            servicer.set(service_name, statuses.SERVING if is_healthy else statuses.NOT_SERVING)
        if stopped.wait(_HEALTHY_POLL_SECONDS if is_healthy else _UNHEALTHY_POLL_SECONDS):
            return
        try:
            jobs.call_method(IndexJobs.get_load)
            is_healthy = True
        except PasserbyError:
            is_healthy = False
