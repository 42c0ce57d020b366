"""The gRPC methods as JSON over HTTP. Each call goes through the gRPC server, with the caller's own token."""

import asyncio
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import grpc
from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.responses import JSONResponse, StreamingResponse
from fastapi.staticfiles import StaticFiles
from google.protobuf import json_format, message_factory
from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect

from passerby.services.gateway.tokens import TokenRegistry
from passerby.services.gateway.web.image_preview import render_preview
from passerby.shared import errors
from passerby.shared.rpc import serialization
from passerby.v1 import audit_pb2, index_pb2, index_pb2_grpc, oversight_pb2, search_pb2

_METHOD_DESCRIPTORS = {
    f"{service.name}/{method.name}": method
    for module in (search_pb2, index_pb2, oversight_pb2, audit_pb2)
    for service in module.DESCRIPTOR.services_by_name.values()
    for method in service.methods
    if not method.client_streaming
}
"""The RPCs that take a single request, by their URL path under /api/."""
_HTTP_STATUSES = {
    errors.Refused: 422,
    errors.NotFoundError: 404,
    errors.BadInputError: 400,
    errors.UsageError: 400,
    errors.UnauthenticatedError: 401,
    errors.ForbiddenError: 403,
    errors.OverloadedError: 429,
    errors.ServiceError: 503,
    errors.PasserbyError: 500,
}
"""The first matching type applies, so a subclass must precede its base class."""
_MAX_PARSE_ERROR_LENGTH = 200


def create_bridge_app(channel: grpc.Channel, tokens: TokenRegistry) -> FastAPI:
    """Return an application that serves the page's files, and forwards POST /api/... to `channel`."""

    def authenticate_request(request: Request) -> list[tuple[str, str]]:
        """Return the gRPC metadata for `request`. The token is checked here, before the body is read."""
        authorization = request.headers.get("authorization", "")
        tokens.authenticate_header(authorization)
        return [("authorization", authorization)]

    router = APIRouter(prefix="/api")

    @router.post("/Index/Upload")
    async def forward_upload(request: Request) -> Response:
        """Upload the request's body. The query parameter `header` is `UploadRequest.Header` as JSON."""
        metadata = authenticate_request(request)
        header = _parse_message(request.query_params.get("header", "{}"), index_pb2.UploadRequest.Header)
        loop = asyncio.get_running_loop()
        body_chunks = request.stream()

        async def read_chunk() -> bytes | None:
            try:
                return await anext(body_chunks, None)
            except ClientDisconnect:  # the gRPC server then reports a truncated upload
                return None

        def generate_requests() -> Iterator[index_pb2.UploadRequest]:  # runs in a gRPC thread
            yield index_pb2.UploadRequest(header=header)
            while (chunk := asyncio.run_coroutine_threadsafe(read_chunk(), loop).result()) is not None:
                yield index_pb2.UploadRequest(chunk=chunk)

        call = index_pb2_grpc.IndexStub(channel).Upload.future(generate_requests(), metadata=metadata)
        return await _await_response(call)

    @router.post("/image-preview")
    async def preview_image(request: Request) -> Response:
        """Return the preview of the image file in the request's body. Requires the role "search"."""
        tokens.authenticate_header(request.headers.get("authorization", "")).check_roles(["search"])
        _check_content_length(request)
        return JSONResponse(await run_in_threadpool(render_preview, await request.body()))

    @router.post("/{method_name:path}")
    async def forward_call(method_name: str, request: Request) -> Response:
        """Call the RPC `method_name` with the JSON body. A stream is returned as JSON Lines."""
        metadata = authenticate_request(request)
        method = _METHOD_DESCRIPTORS.get(method_name)
        if not method:
            raise errors.NotFoundError(f"there is no method {method_name}")
        _check_content_length(request)
        request_class: Any = message_factory.GetMessageClass(method.input_type)
        response_class: Any = message_factory.GetMessageClass(method.output_type)
        message = _parse_message(await request.body(), request_class)
        method_path = f"/{method.containing_service.full_name}/{method.name}"
        stub_arguments = (method_path, request_class.SerializeToString, response_class.FromString)
        if method.server_streaming:
            responses = channel.unary_stream(*stub_arguments)(message, metadata=metadata)
            return StreamingResponse(_stream_json_lines(responses), media_type="application/jsonl")
        return await _await_response(channel.unary_unary(*stub_arguments).future(message, metadata=metadata))

    app = FastAPI(openapi_url=None)
    app.include_router(router)
    app.mount("/", StaticFiles(directory=Path(__file__).with_name("page"), html=True))
    app.add_exception_handler(errors.PasserbyError, _build_error_response)
    return app


def _check_content_length(request: Request) -> None:
    """Raise `OverloadedError` if the body of `request` is too large, or its length is not declared."""
    max_bytes = serialization.MAX_MESSAGE_BYTES
    content_length = request.headers.get("content-length")
    if content_length is None or int(content_length) >= max_bytes:
        raise errors.OverloadedError(
            f"content-length={content_length}: a request holds at most {max_bytes // 2**20} MiB"
        )


def _parse_message(json_text: str | bytes, message_class: Any) -> Any:
    """Return `json_text` as an instance of `message_class`, or raise `UsageError`."""
    try:
        return json_format.Parse(json_text, message_class())
    except (json_format.ParseError, ValueError) as error:
        cause = str(error)[:_MAX_PARSE_ERROR_LENGTH]
        raise errors.UsageError(f"the request cannot be read: {cause}") from error


def _to_json(message: Any) -> str:
    return json_format.MessageToJson(
        message, preserving_proto_field_name=True, indent=None, always_print_fields_with_no_presence=True
    )


async def _await_response(call: Any) -> Response:
    """Wait for the gRPC future `call`, and return its result as JSON or raise its error."""
    loop = asyncio.get_running_loop()
    finished = asyncio.Event()
    call.add_done_callback(lambda _: loop.call_soon_threadsafe(finished.set))
    await finished.wait()
    if call.exception():
        raise serialization.status_to_error(call, "the gateway")
    return Response(_to_json(call.result()), media_type="application/json")


def _stream_json_lines(call: Any) -> Iterator[str]:
    """Yield each response of the streaming `call` as a JSON line. An error becomes the last line."""
    try:
        for message in call:
            yield f"{_to_json(message)}\n"
    except grpc.RpcError as error:
        body = _build_error_body(serialization.status_to_error(error, "the gateway"))
        yield f"{json.dumps(body)}\n"
    finally:
        call.cancel()


def _build_error_body(error: Exception) -> dict[str, Any]:
    """Return the JSON object from which the page reads the HTTP status and message of `error`."""
    status = next(status for error_type, status in _HTTP_STATUSES.items() if isinstance(error, error_type))
    return {"failure": {"status": status, "message": serialization.to_message_fields(str(error))}}


def _build_error_response(_: Request, error: Exception) -> Response:
    body = _build_error_body(error)
    return JSONResponse(body, body["failure"]["status"])
