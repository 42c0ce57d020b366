"""Startup and clean shutdown of `passerby serve`."""

import logging
import os
import signal
import socket
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from pathlib import Path

from passerby.services.embedding.trained import load_embedder
from passerby.services.gateway import server_discovery
from passerby.services.gateway.settings import HOST, ServedSettings, ServeSettings
from passerby.services.gateway.tokens import TokenRegistry
from passerby.services.indexing.embedders import StoreEmbedders
from passerby.services.storage.store import Store
from passerby.shared.errors import ServiceError, StoreError, UsageError
from passerby.shared.runtime import ray_isolation

_STOP_TIMEOUT_SECONDS = 20


def run_server(
    store_directory: Path, settings: ServedSettings, cluster: str | None, on_ready: Callable[[str, str], None]
) -> None:
    """Serve a store until SIGTERM or Ctrl-C.

    `cluster` is the address of a Ray cluster whose head is this machine, or None to start a private Ray.
    `on_ready` receives the gRPC address and the URL of the web page.
    """
    _check_store(store_directory, settings)
    _check_ports(settings.serve)
    with suppress(KeyboardInterrupt), ExitStack() as cleanup:
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        cleanup.enter_context(ray_isolation.open_ray_session(cluster, max(2, os.cpu_count() or 2)))
        from ray import serve

        from passerby.services.gateway import application

        logging.getLogger("ray.serve").setLevel(logging.ERROR)
        serve.start(proxy_location="Disabled", logging_config={"log_level": "ERROR"})
        if cluster:
            cleanup.callback(serve.delete, application.APPLICATION_NAME)
        try:
            gateway = serve.run(
                application.build_application(store_directory, settings),
                name=application.APPLICATION_NAME,
                route_prefix=None,
            )
        except RuntimeError as error:
            cause = str(error).strip().splitlines()[-1]
            raise ServiceError(f"the service did not start: {cause}") from error
        cleanup.callback(lambda: gateway.stop_service.remote().result(timeout_s=_STOP_TIMEOUT_SECONDS))
        on_ready(*gateway.get_addresses.remote().result())
        while True:
            signal.pause()


def _check_store(store_directory: Path, settings: ServedSettings) -> None:
    """Raise if the store cannot be served. In a starting replica the same error would be slow and obscure."""
    if server := server_discovery.find_server(store_directory):
        address, _ = server
        raise StoreError(f"{store_directory} is already being served at {address}")
    keep_directory = settings.serve.keep_uploads
    if keep_directory and keep_directory.is_relative_to(store_directory.resolve()):
        raise UsageError(
            f"keep_uploads={str(keep_directory)!r}: "
            "uploads show people, so they cannot be kept inside the store"
        )
    with (
        closing(Store.from_settings(store_directory, settings, create=True)) as store,
        store.acquire_writer_lock(),
    ):
        server_discovery.check_address_file(store_directory)
        TokenRegistry(store_directory).check_files()
        embedders = StoreEmbedders(store, settings, lambda name: load_embedder(name, settings.device))
        embedders.get_search_embedder()  # raises if it is not the store's embedder


def _check_ports(settings: ServeSettings) -> None:
    """Raise `ServiceError` if a port that `settings` names cannot be bound."""
    for port in filter(None, (settings.port, settings.web_port, settings.metrics_port)):
        try:
            socket.create_server((HOST, port)).close()
        except OSError as error:
            raise ServiceError(f"cannot listen on port {port}: {os.strerror(error.errno or 0)}") from error
