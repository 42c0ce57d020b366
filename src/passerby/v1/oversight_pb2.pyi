from google.protobuf import empty_pb2 as _empty_pb2
from google.protobuf import struct_pb2 as _struct_pb2
from passerby.v1 import resources_pb2 as _resources_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Retention(_message.Message):
    __slots__ = ("days", "dry_run", "yes", "confirmed_ids")
    DAYS_FIELD_NUMBER: _ClassVar[int]
    DRY_RUN_FIELD_NUMBER: _ClassVar[int]
    YES_FIELD_NUMBER: _ClassVar[int]
    CONFIRMED_IDS_FIELD_NUMBER: _ClassVar[int]
    days: float
    dry_run: bool
    yes: bool
    confirmed_ids: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, days: _Optional[float] = ..., dry_run: _Optional[bool] = ..., yes: _Optional[bool] = ..., confirmed_ids: _Optional[_Iterable[str]] = ...) -> None: ...

class SetRetentionResponse(_message.Message):
    __slots__ = ("forgotten",)
    FORGOTTEN_FIELD_NUMBER: _ClassVar[int]
    forgotten: _containers.RepeatedCompositeFieldContainer[_resources_pb2.Source]
    def __init__(self, forgotten: _Optional[_Iterable[_Union[_resources_pb2.Source, _Mapping]]] = ...) -> None: ...

class Caller(_message.Message):
    __slots__ = ("name", "roles", "upload_limit_mb", "keeps_uploads", "server_version")
    NAME_FIELD_NUMBER: _ClassVar[int]
    ROLES_FIELD_NUMBER: _ClassVar[int]
    UPLOAD_LIMIT_MB_FIELD_NUMBER: _ClassVar[int]
    KEEPS_UPLOADS_FIELD_NUMBER: _ClassVar[int]
    SERVER_VERSION_FIELD_NUMBER: _ClassVar[int]
    name: str
    roles: _containers.RepeatedScalarFieldContainer[str]
    upload_limit_mb: float
    keeps_uploads: bool
    server_version: str
    def __init__(self, name: _Optional[str] = ..., roles: _Optional[_Iterable[str]] = ..., upload_limit_mb: _Optional[float] = ..., keeps_uploads: _Optional[bool] = ..., server_version: _Optional[str] = ...) -> None: ...

class LogEntry(_message.Message):
    __slots__ = ("number", "time", "user", "action", "purpose", "query", "outcome", "sources", "hash")
    NUMBER_FIELD_NUMBER: _ClassVar[int]
    TIME_FIELD_NUMBER: _ClassVar[int]
    USER_FIELD_NUMBER: _ClassVar[int]
    ACTION_FIELD_NUMBER: _ClassVar[int]
    PURPOSE_FIELD_NUMBER: _ClassVar[int]
    QUERY_FIELD_NUMBER: _ClassVar[int]
    OUTCOME_FIELD_NUMBER: _ClassVar[int]
    SOURCES_FIELD_NUMBER: _ClassVar[int]
    HASH_FIELD_NUMBER: _ClassVar[int]
    number: int
    time: str
    user: str
    action: str
    purpose: str
    query: _struct_pb2.Struct
    outcome: str
    sources: _containers.RepeatedScalarFieldContainer[str]
    hash: str
    def __init__(self, number: _Optional[int] = ..., time: _Optional[str] = ..., user: _Optional[str] = ..., action: _Optional[str] = ..., purpose: _Optional[str] = ..., query: _Optional[_Union[_struct_pb2.Struct, _Mapping]] = ..., outcome: _Optional[str] = ..., sources: _Optional[_Iterable[str]] = ..., hash: _Optional[str] = ...) -> None: ...

class ListLogEntriesRequest(_message.Message):
    __slots__ = ("page_size", "page_token", "newest_first")
    PAGE_SIZE_FIELD_NUMBER: _ClassVar[int]
    PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    NEWEST_FIRST_FIELD_NUMBER: _ClassVar[int]
    page_size: int
    page_token: str
    newest_first: bool
    def __init__(self, page_size: _Optional[int] = ..., page_token: _Optional[str] = ..., newest_first: _Optional[bool] = ...) -> None: ...

class ListLogEntriesResponse(_message.Message):
    __slots__ = ("entries", "next_page_token")
    ENTRIES_FIELD_NUMBER: _ClassVar[int]
    NEXT_PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    entries: _containers.RepeatedCompositeFieldContainer[LogEntry]
    next_page_token: str
    def __init__(self, entries: _Optional[_Iterable[_Union[LogEntry, _Mapping]]] = ..., next_page_token: _Optional[str] = ...) -> None: ...

class VerifyLogRequest(_message.Message):
    __slots__ = ("anchor",)
    ANCHOR_FIELD_NUMBER: _ClassVar[int]
    anchor: str
    def __init__(self, anchor: _Optional[str] = ...) -> None: ...

class VerifyLogResponse(_message.Message):
    __slots__ = ("newest_hash",)
    NEWEST_HASH_FIELD_NUMBER: _ClassVar[int]
    newest_hash: str
    def __init__(self, newest_hash: _Optional[str] = ...) -> None: ...

class SetClockRequest(_message.Message):
    __slots__ = ("camera", "correction")
    CAMERA_FIELD_NUMBER: _ClassVar[int]
    CORRECTION_FIELD_NUMBER: _ClassVar[int]
    camera: str
    correction: float
    def __init__(self, camera: _Optional[str] = ..., correction: _Optional[float] = ...) -> None: ...
