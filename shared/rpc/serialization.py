"""Conversion between records and protobuf messages, and between errors and gRPC statuses.

A record and its message have the same name and the same field names.
"""

from dataclasses import fields, is_dataclass
from datetime import UTC, datetime
from typing import Any

import grpc
from google.protobuf import any_pb2, json_format
from google.protobuf.message import Message
from google.rpc import error_details_pb2, status_pb2
from grpc_status import rpc_status

from passerby.shared import errors, records, requests

MAX_MESSAGE_BYTES = 64 * 2**20
CHANNEL_OPTIONS = [("grpc.max_receive_message_length", MAX_MESSAGE_BYTES), ("grpc.enable_http_proxy", 0)]

_RECORD_TYPES: dict[str, Any] = {
    name: member
    for module in (records, requests)
    for name, member in vars(module).items()
    if is_dataclass(member)
}
"""The record for a message is the dataclass of the same name."""
_MAX_STATUS_MESSAGE_LENGTH = 1000
"""A status is sent in a header, whose size is limited."""
_CODE = grpc.StatusCode
_ERRORS_BY_REASON: dict[str, tuple[type[errors.PasserbyError], grpc.StatusCode]] = {
    "REFUSED": (errors.Refused, _CODE.FAILED_PRECONDITION),
    "NOT_FOUND": (errors.NotFoundError, _CODE.NOT_FOUND),
    "BAD_INPUT": (errors.BadInputError, _CODE.INVALID_ARGUMENT),
    "CONFIRMATION_REQUIRED": (errors.ConfirmationRequiredError, _CODE.INVALID_ARGUMENT),
    "USAGE": (errors.UsageError, _CODE.INVALID_ARGUMENT),
    "UNAUTHENTICATED": (errors.UnauthenticatedError, _CODE.UNAUTHENTICATED),
    "FORBIDDEN": (errors.ForbiddenError, _CODE.PERMISSION_DENIED),
    "OVERLOADED": (errors.OverloadedError, _CODE.RESOURCE_EXHAUSTED),
    "UNAVAILABLE": (errors.UnavailableError, _CODE.UNAVAILABLE),
    "DEADLINE": (errors.DeadlineError, _CODE.DEADLINE_EXCEEDED),
    "INTERNAL": (errors.PasserbyError, _CODE.INTERNAL),
    "STORE": (errors.StoreError, _CODE.INTERNAL),
    "MODEL": (errors.ModelError, _CODE.INTERNAL),
    "TRAINING": (errors.TrainingError, _CODE.INTERNAL),
    "GUARD": (errors.GuardError, _CODE.INTERNAL),
}


def to_message_fields(value: Any) -> Any:
    """Return `value`, a record or a container of records, as arguments for a message's constructor."""
    if is_dataclass(value):
        return {field.name: to_message_fields(getattr(value, field.name)) for field in fields(value)}
    if isinstance(value, dict):
        return {key: to_message_fields(item) for key, item in value.items()}
    if isinstance(value, list | tuple | frozenset):
        return [to_message_fields(item) for item in value]
    # A file's name need not be UTF-8, and a protobuf string must be.
    return value.encode(errors="backslashreplace").decode() if isinstance(value, str) else value


def to_record(message: Any) -> Any:
    """Return `message` as a record, a datetime or a dict. A scalar is returned unchanged."""
    if not isinstance(message, Message):
        return message
    descriptor: Any = message.DESCRIPTOR
    if descriptor.name == "Timestamp":
        return _to_local_datetime(message)
    if descriptor.name == "Struct":
        return json_format.MessageToDict(message)
    values = {field.name: _convert_field(message, field) for field in descriptor.fields}
    return _RECORD_TYPES[descriptor.name](**values)


def error_to_status(error: errors.PasserbyError) -> grpc.Status:
    """Return the status of `error`, with an `ErrorInfo` whose reason identifies the error's type."""
    reasons = {error_type: reason for reason, (error_type, _) in _ERRORS_BY_REASON.items()}
    reason = next(reasons[base] for base in type(error).__mro__ if base in reasons)
    _, status_code = _ERRORS_BY_REASON[reason]
    detail = any_pb2.Any()
    detail.Pack(error_details_pb2.ErrorInfo(reason=reason, domain="passerby"))
    message = to_message_fields(str(error))[:_MAX_STATUS_MESSAGE_LENGTH]
    return rpc_status.to_status(
        status_pb2.Status(code=status_code.value[0], message=message, details=[detail])
    )


def status_to_error(call: Any, address: str) -> errors.PasserbyError:
    """Return the error that the failed `call` to `address` encodes. This inverts `error_to_status`."""
    error_info = error_details_pb2.ErrorInfo()
    status = rpc_status.from_call(call)
    has_error_info = status and any(detail.Unpack(error_info) for detail in status.details)
    if has_error_info and error_info.reason in _ERRORS_BY_REASON:
        error_type, _ = _ERRORS_BY_REASON[error_info.reason]
        return error_type(status.message)
    # gRPC itself ended the call, so only the status code is known.
    message = f"the call to {address} failed: {call.details()}"
    for error_type, status_code in _ERRORS_BY_REASON.values():
        if status_code == call.code() and issubclass(error_type, errors.ServiceError):
            return error_type(message)
    return errors.ServiceError(message)


def _convert_field(message: Message, field: Any) -> Any:
    """Return one `field` of `message` for a record: a tuple if it is repeated, and None if it is absent."""
    value = getattr(message, field.name)
    if field.is_repeated:
        return tuple(map(to_record, value))
    if field.has_presence and not message.HasField(field.name):
        return None
    return to_record(value)


def _to_local_datetime(timestamp: Any) -> datetime:
    try:
        return timestamp.ToDatetime(UTC).astimezone()
    except (ValueError, OverflowError) as error:
        raise errors.UsageError(f"the time seconds={timestamp.seconds} is out of range: {error}") from error
