"""Authentication, authorization and error reporting for every gRPC call."""

import logging
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any, Literal, TypeVar

import grpc

from passerby.services.gateway.tokens import TokenRegistry
from passerby.shared.errors import PasserbyError
from passerby.shared.rpc import serialization

RequiredRole = Literal["search", "index", "audit", "admin", "any"]
"""One of the token roles, or "any" for an RPC that every valid token may call."""
Handler = TypeVar("Handler", bound=Callable[..., Any])

current_caller: ContextVar[str] = ContextVar("caller")
"""The name of the token that authenticated the current call."""
_current_authenticator: ContextVar[Callable[[], object]] = ContextVar("authenticator")
"""Authenticates the token of the current call again."""

_HEALTH_PREFIX = "/grpc.health.v1.Health/"
_REFLECTION_PREFIX = "/grpc.reflection."

log = logging.getLogger(__name__)


def require_role(*roles: RequiredRole) -> Callable[[Handler], Handler]:
    """Return a decorator that makes `AuthInterceptor` require one of `roles` for an RPC handler."""

    def declare_role(handler: Handler) -> Handler:
        handler.accepted_roles = roles  # type: ignore[attr-defined]
        return handler

    return declare_role


def get_declared_roles(handler: Callable[..., Any]) -> tuple[RequiredRole, ...]:
    """Return the roles that `require_role` declared for `handler`, if any."""
    return getattr(handler, "accepted_roles", ())


def check_current_token() -> None:
    """Raise `UnauthenticatedError` if the token of the current call has been revoked since the call began.

    This runs for each streamed message. A handler calls it only if it can wait long between two messages.
    """
    _current_authenticator.get()()


class AuthInterceptor(grpc.ServerInterceptor):
    """Checks the token and the role of each call, and converts the handler's errors to gRPC statuses.

    Health checks need no token. A handler that declares no role needs "admin".
    """

    def __init__(self, tokens: TokenRegistry) -> None:
        self._tokens = tokens

    def intercept_service(self, continuation: Callable[[Any], Any], details: Any) -> Any:
        """Return the handler of the call in `details`, or one that rejects the call."""
        if details.method.startswith(_HEALTH_PREFIX):
            return continuation(details)
        try:
            authorization = dict(details.invocation_metadata).get("authorization", "")
            authenticate = partial(self._tokens.authenticate_header, authorization)
            principal = authenticate()
            rpc_handler = continuation(details)
            if rpc_handler is None:  # gRPC responds with UNIMPLEMENTED
                return None
            accepted_roles = _get_accepted_roles(details.method, rpc_handler)
            if "any" not in accepted_roles:
                principal.check_roles(accepted_roles)
        except PasserbyError as error:
            status = serialization.error_to_status(error)
            # A streaming handler can abort before the request body is read.
            return grpc.stream_stream_rpc_method_handler(lambda _, context: context.abort_with_status(status))
        return _wrap_handler(rpc_handler, principal.name, authenticate)


def _get_accepted_roles(method_path: str, rpc_handler: Any) -> tuple[RequiredRole, ...]:
    """Return the roles of which a caller of `method_path`, which is "/service/method", needs one."""
    if method_path.startswith(_REFLECTION_PREFIX):
        return ("any",)
    return get_declared_roles(_get_handler_function(rpc_handler)) or ("admin",)


def _get_handler_function(rpc_handler: Any) -> Callable[..., Any]:
    """Return the function of a `grpc.RpcMethodHandler`, in which exactly one of four fields is set."""
    return (
        rpc_handler.unary_unary
        or rpc_handler.unary_stream
        or rpc_handler.stream_unary
        or rpc_handler.stream_stream
    )


def _wrap_handler(rpc_handler: Any, caller_name: str, authenticate: Callable[[], object]) -> Any:
    """Return a copy of `rpc_handler` whose function runs inside `_enter_call`.

    `authenticate` is called for each streamed message, so that revoking a token ends its streams.
    """
    handler_function = _get_handler_function(rpc_handler)

    def authenticate_messages(messages: Iterator[Any]) -> Iterator[Any]:
        for message in messages:
            authenticate()
            yield message

    def handle_request(request: Any, context: grpc.ServicerContext) -> Any:
        _current_authenticator.set(authenticate)
        checked_request = authenticate_messages(request) if rpc_handler.request_streaming else request
        return handler_function(checked_request, context)

    def return_response(request: Any, context: grpc.ServicerContext) -> Any:
        with _enter_call(caller_name, context):
            return handle_request(request, context)

    def stream_responses(request: Any, context: grpc.ServicerContext) -> Iterator[Any]:
        with _enter_call(caller_name, context), closing(handle_request(request, context)) as responses:
            yield from authenticate_messages(responses)

    if rpc_handler.unary_unary:
        return rpc_handler._replace(unary_unary=return_response)
    if rpc_handler.stream_unary:
        return rpc_handler._replace(stream_unary=return_response)
    if rpc_handler.unary_stream:
        return rpc_handler._replace(unary_stream=stream_responses)
    return rpc_handler._replace(stream_stream=stream_responses)


@contextmanager
def _enter_call(caller_name: str, context: grpc.ServicerContext) -> Iterator[None]:
    """Set `current_caller`, and abort the call with a status on an error. Tracebacks are only logged."""
    current_caller.set(caller_name)
    try:
        yield
    except PasserbyError as error:
        context.abort_with_status(serialization.error_to_status(error))
    except grpc.RpcError:  # the client has disconnected
        raise
    except Exception:
        log.exception("unexpected error in an RPC handler")
        context.abort_with_status(
            serialization.error_to_status(PasserbyError("the server failed; its log has the cause"))
        )
