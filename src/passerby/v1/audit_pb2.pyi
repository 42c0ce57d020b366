from google.protobuf import empty_pb2 as _empty_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class StartAuditRequest(_message.Message):
    __slots__ = ("dataset", "graphs", "model", "store", "anonymize", "minutes", "max_risk")
    class Dataset(_message.Message):
        __slots__ = ("path", "graphs", "unlabelled", "crid", "attacker")
        PATH_FIELD_NUMBER: _ClassVar[int]
        GRAPHS_FIELD_NUMBER: _ClassVar[int]
        UNLABELLED_FIELD_NUMBER: _ClassVar[int]
        CRID_FIELD_NUMBER: _ClassVar[int]
        ATTACKER_FIELD_NUMBER: _ClassVar[int]
        path: str
        graphs: str
        unlabelled: bool
        crid: bool
        attacker: str
        def __init__(self, path: _Optional[str] = ..., graphs: _Optional[str] = ..., unlabelled: _Optional[bool] = ..., crid: _Optional[bool] = ..., attacker: _Optional[str] = ...) -> None: ...
    class Graphs(_message.Message):
        __slots__ = ("train", "query", "gallery", "crid")
        TRAIN_FIELD_NUMBER: _ClassVar[int]
        QUERY_FIELD_NUMBER: _ClassVar[int]
        GALLERY_FIELD_NUMBER: _ClassVar[int]
        CRID_FIELD_NUMBER: _ClassVar[int]
        train: str
        query: str
        gallery: str
        crid: bool
        def __init__(self, train: _Optional[str] = ..., query: _Optional[str] = ..., gallery: _Optional[str] = ..., crid: _Optional[bool] = ...) -> None: ...
    class Model(_message.Message):
        __slots__ = ("model", "people", "objects")
        MODEL_FIELD_NUMBER: _ClassVar[int]
        PEOPLE_FIELD_NUMBER: _ClassVar[int]
        OBJECTS_FIELD_NUMBER: _ClassVar[int]
        model: str
        people: str
        objects: str
        def __init__(self, model: _Optional[str] = ..., people: _Optional[str] = ..., objects: _Optional[str] = ...) -> None: ...
    class Store(_message.Message):
        __slots__ = ("people",)
        PEOPLE_FIELD_NUMBER: _ClassVar[int]
        people: str
        def __init__(self, people: _Optional[str] = ...) -> None: ...
    class Anonymize(_message.Message):
        __slots__ = ("path", "out", "treatment", "also", "corrections", "keep_audio", "rename", "unlabelled", "overwrite", "targets", "style", "export", "reason", "start", "end")
        PATH_FIELD_NUMBER: _ClassVar[int]
        OUT_FIELD_NUMBER: _ClassVar[int]
        TREATMENT_FIELD_NUMBER: _ClassVar[int]
        ALSO_FIELD_NUMBER: _ClassVar[int]
        CORRECTIONS_FIELD_NUMBER: _ClassVar[int]
        KEEP_AUDIO_FIELD_NUMBER: _ClassVar[int]
        RENAME_FIELD_NUMBER: _ClassVar[int]
        UNLABELLED_FIELD_NUMBER: _ClassVar[int]
        OVERWRITE_FIELD_NUMBER: _ClassVar[int]
        TARGETS_FIELD_NUMBER: _ClassVar[int]
        STYLE_FIELD_NUMBER: _ClassVar[int]
        EXPORT_FIELD_NUMBER: _ClassVar[int]
        REASON_FIELD_NUMBER: _ClassVar[int]
        START_FIELD_NUMBER: _ClassVar[int]
        END_FIELD_NUMBER: _ClassVar[int]
        path: str
        out: str
        treatment: str
        also: _containers.RepeatedScalarFieldContainer[str]
        corrections: str
        keep_audio: bool
        rename: bool
        unlabelled: bool
        overwrite: bool
        targets: _containers.RepeatedScalarFieldContainer[str]
        style: str
        export: str
        reason: str
        start: float
        end: float
        def __init__(self, path: _Optional[str] = ..., out: _Optional[str] = ..., treatment: _Optional[str] = ..., also: _Optional[_Iterable[str]] = ..., corrections: _Optional[str] = ..., keep_audio: _Optional[bool] = ..., rename: _Optional[bool] = ..., unlabelled: _Optional[bool] = ..., overwrite: _Optional[bool] = ..., targets: _Optional[_Iterable[str]] = ..., style: _Optional[str] = ..., export: _Optional[str] = ..., reason: _Optional[str] = ..., start: _Optional[float] = ..., end: _Optional[float] = ...) -> None: ...
    DATASET_FIELD_NUMBER: _ClassVar[int]
    GRAPHS_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    STORE_FIELD_NUMBER: _ClassVar[int]
    ANONYMIZE_FIELD_NUMBER: _ClassVar[int]
    MINUTES_FIELD_NUMBER: _ClassVar[int]
    MAX_RISK_FIELD_NUMBER: _ClassVar[int]
    dataset: StartAuditRequest.Dataset
    graphs: StartAuditRequest.Graphs
    model: StartAuditRequest.Model
    store: StartAuditRequest.Store
    anonymize: StartAuditRequest.Anonymize
    minutes: float
    max_risk: float
    def __init__(self, dataset: _Optional[_Union[StartAuditRequest.Dataset, _Mapping]] = ..., graphs: _Optional[_Union[StartAuditRequest.Graphs, _Mapping]] = ..., model: _Optional[_Union[StartAuditRequest.Model, _Mapping]] = ..., store: _Optional[_Union[StartAuditRequest.Store, _Mapping]] = ..., anonymize: _Optional[_Union[StartAuditRequest.Anonymize, _Mapping]] = ..., minutes: _Optional[float] = ..., max_risk: _Optional[float] = ...) -> None: ...

class AuditJob(_message.Message):
    __slots__ = ("id", "kind", "user", "state", "error", "stage", "done")
    ID_FIELD_NUMBER: _ClassVar[int]
    KIND_FIELD_NUMBER: _ClassVar[int]
    USER_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    STAGE_FIELD_NUMBER: _ClassVar[int]
    DONE_FIELD_NUMBER: _ClassVar[int]
    id: str
    kind: str
    user: str
    state: str
    error: str
    stage: str
    done: float
    def __init__(self, id: _Optional[str] = ..., kind: _Optional[str] = ..., user: _Optional[str] = ..., state: _Optional[str] = ..., error: _Optional[str] = ..., stage: _Optional[str] = ..., done: _Optional[float] = ...) -> None: ...

class AuditRequest(_message.Message):
    __slots__ = ("id",)
    ID_FIELD_NUMBER: _ClassVar[int]
    id: str
    def __init__(self, id: _Optional[str] = ...) -> None: ...

class ListAuditsRequest(_message.Message):
    __slots__ = ("page_size", "page_token")
    PAGE_SIZE_FIELD_NUMBER: _ClassVar[int]
    PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    page_size: int
    page_token: str
    def __init__(self, page_size: _Optional[int] = ..., page_token: _Optional[str] = ...) -> None: ...

class ListAuditsResponse(_message.Message):
    __slots__ = ("audits", "next_page_token")
    AUDITS_FIELD_NUMBER: _ClassVar[int]
    NEXT_PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    audits: _containers.RepeatedCompositeFieldContainer[AuditJob]
    next_page_token: str
    def __init__(self, audits: _Optional[_Iterable[_Union[AuditJob, _Mapping]]] = ..., next_page_token: _Optional[str] = ...) -> None: ...

class Report(_message.Message):
    __slots__ = ("html", "json")
    HTML_FIELD_NUMBER: _ClassVar[int]
    JSON_FIELD_NUMBER: _ClassVar[int]
    html: bytes
    json: bytes
    def __init__(self, html: _Optional[bytes] = ..., json: _Optional[bytes] = ...) -> None: ...

class DescribeRequest(_message.Message):
    __slots__ = ("photos",)
    PHOTOS_FIELD_NUMBER: _ClassVar[int]
    photos: _containers.RepeatedScalarFieldContainer[bytes]
    def __init__(self, photos: _Optional[_Iterable[bytes]] = ...) -> None: ...

class DescribeResponse(_message.Message):
    __slots__ = ("graphs", "method")
    GRAPHS_FIELD_NUMBER: _ClassVar[int]
    METHOD_FIELD_NUMBER: _ClassVar[int]
    graphs: _containers.RepeatedScalarFieldContainer[str]
    method: str
    def __init__(self, graphs: _Optional[_Iterable[str]] = ..., method: _Optional[str] = ...) -> None: ...
