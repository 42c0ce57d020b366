"""A gRPC channel to a running server, which raises the server's errors with their original types."""

import io
import ipaddress
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import grpc
from PIL import Image

from passerby.arguments import to_float, to_optional_text, to_text
from passerby.shared.errors import UsageError
from passerby.shared.images import RgbImage
from passerby.shared.media.files import expand_path
from passerby.shared.rpc import paging, serialization


class Connection:
    """Base class of the gRPC clients. It uses TLS unless the host is loopback and there is no `ca`."""

    def __init__(
        self,
        address: str,
        token: str | None = None,
        ca: str | os.PathLike[str] | None = None,
        timeout: float | None = 120,
    ) -> None:
        """Open a channel to `address`, which is HOST:PORT.

        `token` defaults to $PASSERBY_TOKEN, and `ca`, the path of a certificate to trust, to $PASSERBY_CA.
        `timeout` is the deadline of each call in seconds.
        """
        token = (to_optional_text(token, "token") or os.environ.get("PASSERBY_TOKEN", "")).strip()
        ca = ca or os.environ.get("PASSERBY_CA")
        host, _, port = to_text(address, "address").rpartition(":")
        if not host or not port.isdigit() or "/" in host:
            raise UsageError(f"address={address!r} is not HOST:PORT")
        if not (token.isascii() and token.isprintable()):
            raise UsageError("token must contain only printable ASCII characters")
        self._address = address
        self._is_local_server = _is_loopback(host)
        self._timeout_seconds = None if timeout is None else to_float(timeout, "timeout")
        self._metadata = [("authorization", f"Bearer {token}")]
        if self._is_local_server and not ca:
            self._channel = grpc.insecure_channel(address, serialization.CHANNEL_OPTIONS)
        else:
            credentials = grpc.ssl_channel_credentials(_read_certificate(ca) if ca else None)
            self._channel = grpc.secure_channel(address, credentials, serialization.CHANNEL_OPTIONS)

    def close(self) -> None:
        self._channel.close()

    def _list_records(
        self, method: Any, request: Any, get_messages: Callable[[Any], Iterable[Any]]
    ) -> list[Any]:
        """Return the records from all pages of a list RPC, or from the first if `request` has a page size.

        `get_messages` returns the items of one response.
        """
        first_page_only = bool(request.page_size)
        request.page_size = request.page_size or paging.MAX_PAGE_SIZE
        records = []
        while True:
            response = self._call_rpc(method, request)
            records += [serialization.to_record(message) for message in get_messages(response)]
            if first_page_only or not response.next_page_token:
                return records
            request.page_token = response.next_page_token

    def _call_rpc(self, method: Any, request: Any, use_deadline: bool = True) -> Any:
        """Return the response of the stub's `method`. With `use_deadline=False` there is no timeout."""
        timeout_seconds = self._timeout_seconds if use_deadline else None
        with self._translate_errors():
            return method(request, metadata=self._metadata, timeout=timeout_seconds)

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        """Convert a `grpc.RpcError` to the `PasserbyError` that its status encodes."""
        try:
            yield
        except grpc.RpcError as error:
            raise serialization.status_to_error(error, self._address) from None


def to_png(image: RgbImage) -> bytes:
    """Return `image` encoded as PNG, with the fastest compression level."""
    buffer = io.BytesIO()
    Image.fromarray(image).save(buffer, "PNG", compress_level=1)
    return buffer.getvalue()


def _read_certificate(ca: str | os.PathLike[str]) -> bytes:
    path = Path(expand_path(ca, "ca"))
    try:
        return path.read_bytes()
    except OSError as error:
        raise UsageError(f"cannot read the certificate ca={str(path)!r}: {error.strerror}") from error


def _is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    return host == "localhost"
