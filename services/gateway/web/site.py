"""The HTTP server of the web page, with its protection against requests from other sites."""

import socket
import threading
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress

import grpc
import uvicorn
from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from passerby.services.gateway.settings import HOST, ServeSettings
from passerby.services.gateway.tokens import TokenRegistry
from passerby.services.gateway.web import bridge
from passerby.shared.rpc import serialization

_DEFAULT_PORT = 8000
_SHUTDOWN_TIMEOUT_SECONDS = 5
_SECURITY_HEADERS = {
    # Styles may be inline because a report, shown in a frame with no scripts, carries its own.
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; connect-src 'self'; img-src 'self' data: blob:; "
        "style-src 'self' 'unsafe-inline'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "cross-origin-opener-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
    "x-content-type-options": "nosniff",
    "cache-control": "no-store",
}


@contextmanager
def run_web_server(grpc_address: str, tokens: TokenRegistry, settings: ServeSettings) -> Iterator[str]:
    """Serve the page in a thread for the block, and yield its URL. API calls go to `grpc_address`."""
    with (
        _create_listener(settings.web_port) as listener,
        grpc.insecure_channel(grpc_address, serialization.CHANNEL_OPTIONS) as channel,
    ):
        allowed_hosts = {HOST, "localhost", *settings.web_hosts}
        app = _add_security_middleware(bridge.create_bridge_app(channel, tokens), allowed_hosts)
        config = uvicorn.Config(
            app,
            loop="asyncio",
            ws="none",
            lifespan="off",
            log_config=None,
            access_log=False,
            timeout_graceful_shutdown=1,
        )
        server = uvicorn.Server(config)
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            yield f"http://{HOST}:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join(_SHUTDOWN_TIMEOUT_SECONDS)


def _create_listener(port: int | None) -> socket.socket:
    """Return a loopback socket that listens on `port`. None means the default port, or else a free one."""
    if port is None:
        with suppress(OSError):
            return _create_listener(_DEFAULT_PORT)
    listener = socket.create_server((HOST, port or 0))
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _add_security_middleware(app: ASGIApp, allowed_hosts: Collection[str]) -> ASGIApp:
    """Return `app` wrapped so that it rejects requests from other sites and sends security headers.

    The Host check prevents DNS rebinding, and the Origin check prevents cross-site requests.
    """

    async def handle_request(scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_SECURITY_HEADERS)
            await send(message)

        headers = Headers(scope=scope)
        responder = app
        host = headers.get("host", "").lower()
        if host.partition(":")[0] not in allowed_hosts:
            responder = PlainTextResponse(
                "This server does not answer to that name: see web_hosts in its settings.", 403
            )
        elif headers.get("origin", f"http://{host}") not in {f"http://{host}", f"https://{host}"}:
            responder = PlainTextResponse("Other sites may not call this server.", 403)
        await responder(scope, receive, send_with_headers)

    return handle_request
