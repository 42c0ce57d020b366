import datetime

from google.protobuf import timestamp_pb2 as _timestamp_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Source(_message.Message):
    __slots__ = ("id", "path", "sha256", "camera", "recorded_at", "seconds", "status", "reason", "sightings", "people_kept_out", "method", "time_source", "time_warning")
    ID_FIELD_NUMBER: _ClassVar[int]
    PATH_FIELD_NUMBER: _ClassVar[int]
    SHA256_FIELD_NUMBER: _ClassVar[int]
    CAMERA_FIELD_NUMBER: _ClassVar[int]
    RECORDED_AT_FIELD_NUMBER: _ClassVar[int]
    SECONDS_FIELD_NUMBER: _ClassVar[int]
    STATUS_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    SIGHTINGS_FIELD_NUMBER: _ClassVar[int]
    PEOPLE_KEPT_OUT_FIELD_NUMBER: _ClassVar[int]
    METHOD_FIELD_NUMBER: _ClassVar[int]
    TIME_SOURCE_FIELD_NUMBER: _ClassVar[int]
    TIME_WARNING_FIELD_NUMBER: _ClassVar[int]
    id: str
    path: str
    sha256: str
    camera: str
    recorded_at: _timestamp_pb2.Timestamp
    seconds: float
    status: str
    reason: str
    sightings: int
    people_kept_out: int
    method: str
    time_source: str
    time_warning: str
    def __init__(self, id: _Optional[str] = ..., path: _Optional[str] = ..., sha256: _Optional[str] = ..., camera: _Optional[str] = ..., recorded_at: _Optional[_Union[datetime.datetime, _timestamp_pb2.Timestamp, _Mapping]] = ..., seconds: _Optional[float] = ..., status: _Optional[str] = ..., reason: _Optional[str] = ..., sightings: _Optional[int] = ..., people_kept_out: _Optional[int] = ..., method: _Optional[str] = ..., time_source: _Optional[str] = ..., time_warning: _Optional[str] = ...) -> None: ...

class Sighting(_message.Message):
    __slots__ = ("id", "source", "label", "start", "end", "views", "source_id", "camera", "clock_start", "clock_end", "color", "confidence")
    ID_FIELD_NUMBER: _ClassVar[int]
    SOURCE_FIELD_NUMBER: _ClassVar[int]
    LABEL_FIELD_NUMBER: _ClassVar[int]
    START_FIELD_NUMBER: _ClassVar[int]
    END_FIELD_NUMBER: _ClassVar[int]
    VIEWS_FIELD_NUMBER: _ClassVar[int]
    SOURCE_ID_FIELD_NUMBER: _ClassVar[int]
    CAMERA_FIELD_NUMBER: _ClassVar[int]
    CLOCK_START_FIELD_NUMBER: _ClassVar[int]
    CLOCK_END_FIELD_NUMBER: _ClassVar[int]
    COLOR_FIELD_NUMBER: _ClassVar[int]
    CONFIDENCE_FIELD_NUMBER: _ClassVar[int]
    id: str
    source: str
    label: str
    start: float
    end: float
    views: _containers.RepeatedCompositeFieldContainer[View]
    source_id: str
    camera: str
    clock_start: _timestamp_pb2.Timestamp
    clock_end: _timestamp_pb2.Timestamp
    color: str
    confidence: float
    def __init__(self, id: _Optional[str] = ..., source: _Optional[str] = ..., label: _Optional[str] = ..., start: _Optional[float] = ..., end: _Optional[float] = ..., views: _Optional[_Iterable[_Union[View, _Mapping]]] = ..., source_id: _Optional[str] = ..., camera: _Optional[str] = ..., clock_start: _Optional[_Union[datetime.datetime, _timestamp_pb2.Timestamp, _Mapping]] = ..., clock_end: _Optional[_Union[datetime.datetime, _timestamp_pb2.Timestamp, _Mapping]] = ..., color: _Optional[str] = ..., confidence: _Optional[float] = ...) -> None: ...

class View(_message.Message):
    __slots__ = ("id", "time", "box")
    ID_FIELD_NUMBER: _ClassVar[int]
    TIME_FIELD_NUMBER: _ClassVar[int]
    BOX_FIELD_NUMBER: _ClassVar[int]
    id: str
    time: float
    box: _containers.RepeatedScalarFieldContainer[float]
    def __init__(self, id: _Optional[str] = ..., time: _Optional[float] = ..., box: _Optional[_Iterable[float]] = ...) -> None: ...

class Scope(_message.Message):
    __slots__ = ("camera", "source", "label", "after", "before", "source_ids", "color")
    CAMERA_FIELD_NUMBER: _ClassVar[int]
    SOURCE_FIELD_NUMBER: _ClassVar[int]
    LABEL_FIELD_NUMBER: _ClassVar[int]
    AFTER_FIELD_NUMBER: _ClassVar[int]
    BEFORE_FIELD_NUMBER: _ClassVar[int]
    SOURCE_IDS_FIELD_NUMBER: _ClassVar[int]
    COLOR_FIELD_NUMBER: _ClassVar[int]
    camera: str
    source: str
    label: str
    after: _timestamp_pb2.Timestamp
    before: _timestamp_pb2.Timestamp
    source_ids: _containers.RepeatedScalarFieldContainer[str]
    color: str
    def __init__(self, camera: _Optional[str] = ..., source: _Optional[str] = ..., label: _Optional[str] = ..., after: _Optional[_Union[datetime.datetime, _timestamp_pb2.Timestamp, _Mapping]] = ..., before: _Optional[_Union[datetime.datetime, _timestamp_pb2.Timestamp, _Mapping]] = ..., source_ids: _Optional[_Iterable[str]] = ..., color: _Optional[str] = ...) -> None: ...
