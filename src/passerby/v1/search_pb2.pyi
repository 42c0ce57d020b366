from google.protobuf import empty_pb2 as _empty_pb2
from passerby.v1 import resources_pb2 as _resources_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class SearchRequest(_message.Message):
    __slots__ = ("examples", "text", "like", "limit", "scope", "purpose")
    EXAMPLES_FIELD_NUMBER: _ClassVar[int]
    TEXT_FIELD_NUMBER: _ClassVar[int]
    LIKE_FIELD_NUMBER: _ClassVar[int]
    LIMIT_FIELD_NUMBER: _ClassVar[int]
    SCOPE_FIELD_NUMBER: _ClassVar[int]
    PURPOSE_FIELD_NUMBER: _ClassVar[int]
    examples: _containers.RepeatedCompositeFieldContainer[Example]
    text: str
    like: str
    limit: int
    scope: _resources_pb2.Scope
    purpose: str
    def __init__(self, examples: _Optional[_Iterable[_Union[Example, _Mapping]]] = ..., text: _Optional[str] = ..., like: _Optional[str] = ..., limit: _Optional[int] = ..., scope: _Optional[_Union[_resources_pb2.Scope, _Mapping]] = ..., purpose: _Optional[str] = ...) -> None: ...

class Example(_message.Message):
    __slots__ = ("photo", "box")
    PHOTO_FIELD_NUMBER: _ClassVar[int]
    BOX_FIELD_NUMBER: _ClassVar[int]
    photo: bytes
    box: _containers.RepeatedScalarFieldContainer[float]
    def __init__(self, photo: _Optional[bytes] = ..., box: _Optional[_Iterable[float]] = ...) -> None: ...

class SearchResponse(_message.Message):
    __slots__ = ("hits",)
    HITS_FIELD_NUMBER: _ClassVar[int]
    hits: _containers.RepeatedCompositeFieldContainer[Hit]
    def __init__(self, hits: _Optional[_Iterable[_Union[Hit, _Mapping]]] = ...) -> None: ...

class Hit(_message.Message):
    __slots__ = ("score", "strong", "sighting", "view")
    SCORE_FIELD_NUMBER: _ClassVar[int]
    STRONG_FIELD_NUMBER: _ClassVar[int]
    SIGHTING_FIELD_NUMBER: _ClassVar[int]
    VIEW_FIELD_NUMBER: _ClassVar[int]
    score: float
    strong: bool
    sighting: _resources_pb2.Sighting
    view: _resources_pb2.View
    def __init__(self, score: _Optional[float] = ..., strong: _Optional[bool] = ..., sighting: _Optional[_Union[_resources_pb2.Sighting, _Mapping]] = ..., view: _Optional[_Union[_resources_pb2.View, _Mapping]] = ...) -> None: ...

class ListSightingsRequest(_message.Message):
    __slots__ = ("page_size", "page_token", "scope")
    PAGE_SIZE_FIELD_NUMBER: _ClassVar[int]
    PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    SCOPE_FIELD_NUMBER: _ClassVar[int]
    page_size: int
    page_token: str
    scope: _resources_pb2.Scope
    def __init__(self, page_size: _Optional[int] = ..., page_token: _Optional[str] = ..., scope: _Optional[_Union[_resources_pb2.Scope, _Mapping]] = ...) -> None: ...

class ListSightingsResponse(_message.Message):
    __slots__ = ("sightings", "next_page_token")
    SIGHTINGS_FIELD_NUMBER: _ClassVar[int]
    NEXT_PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    sightings: _containers.RepeatedCompositeFieldContainer[_resources_pb2.Sighting]
    next_page_token: str
    def __init__(self, sightings: _Optional[_Iterable[_Union[_resources_pb2.Sighting, _Mapping]]] = ..., next_page_token: _Optional[str] = ...) -> None: ...

class GetSightingRequest(_message.Message):
    __slots__ = ("id",)
    ID_FIELD_NUMBER: _ClassVar[int]
    id: str
    def __init__(self, id: _Optional[str] = ...) -> None: ...

class GetThumbnailRequest(_message.Message):
    __slots__ = ("view_id",)
    VIEW_ID_FIELD_NUMBER: _ClassVar[int]
    view_id: str
    def __init__(self, view_id: _Optional[str] = ...) -> None: ...

class Thumbnail(_message.Message):
    __slots__ = ("jpeg",)
    JPEG_FIELD_NUMBER: _ClassVar[int]
    jpeg: bytes
    def __init__(self, jpeg: _Optional[bytes] = ...) -> None: ...

class BatchGetThumbnailsRequest(_message.Message):
    __slots__ = ("view_ids",)
    VIEW_IDS_FIELD_NUMBER: _ClassVar[int]
    view_ids: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, view_ids: _Optional[_Iterable[str]] = ...) -> None: ...

class Thumbnails(_message.Message):
    __slots__ = ("jpegs",)
    class JpegsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: bytes
        def __init__(self, key: _Optional[str] = ..., value: _Optional[bytes] = ...) -> None: ...
    JPEGS_FIELD_NUMBER: _ClassVar[int]
    jpegs: _containers.ScalarMap[str, bytes]
    def __init__(self, jpegs: _Optional[_Mapping[str, bytes]] = ...) -> None: ...

class GetFrameRequest(_message.Message):
    __slots__ = ("view_id", "time", "purpose")
    VIEW_ID_FIELD_NUMBER: _ClassVar[int]
    TIME_FIELD_NUMBER: _ClassVar[int]
    PURPOSE_FIELD_NUMBER: _ClassVar[int]
    view_id: str
    time: float
    purpose: str
    def __init__(self, view_id: _Optional[str] = ..., time: _Optional[float] = ..., purpose: _Optional[str] = ...) -> None: ...

class Still(_message.Message):
    __slots__ = ("jpeg", "time", "width", "height")
    JPEG_FIELD_NUMBER: _ClassVar[int]
    TIME_FIELD_NUMBER: _ClassVar[int]
    WIDTH_FIELD_NUMBER: _ClassVar[int]
    HEIGHT_FIELD_NUMBER: _ClassVar[int]
    jpeg: bytes
    time: float
    width: int
    height: int
    def __init__(self, jpeg: _Optional[bytes] = ..., time: _Optional[float] = ..., width: _Optional[int] = ..., height: _Optional[int] = ...) -> None: ...

class GetClipRequest(_message.Message):
    __slots__ = ("view_id", "purpose")
    VIEW_ID_FIELD_NUMBER: _ClassVar[int]
    PURPOSE_FIELD_NUMBER: _ClassVar[int]
    view_id: str
    purpose: str
    def __init__(self, view_id: _Optional[str] = ..., purpose: _Optional[str] = ...) -> None: ...

class Clip(_message.Message):
    __slots__ = ("mp4",)
    MP4_FIELD_NUMBER: _ClassVar[int]
    mp4: bytes
    def __init__(self, mp4: _Optional[bytes] = ...) -> None: ...

class ExportRequest(_message.Message):
    __slots__ = ("choices", "query", "purpose", "timezone")
    CHOICES_FIELD_NUMBER: _ClassVar[int]
    QUERY_FIELD_NUMBER: _ClassVar[int]
    PURPOSE_FIELD_NUMBER: _ClassVar[int]
    TIMEZONE_FIELD_NUMBER: _ClassVar[int]
    choices: _containers.RepeatedCompositeFieldContainer[Choice]
    query: str
    purpose: str
    timezone: str
    def __init__(self, choices: _Optional[_Iterable[_Union[Choice, _Mapping]]] = ..., query: _Optional[str] = ..., purpose: _Optional[str] = ..., timezone: _Optional[str] = ...) -> None: ...

class Choice(_message.Message):
    __slots__ = ("view_id", "score", "strong")
    VIEW_ID_FIELD_NUMBER: _ClassVar[int]
    SCORE_FIELD_NUMBER: _ClassVar[int]
    STRONG_FIELD_NUMBER: _ClassVar[int]
    view_id: str
    score: float
    strong: bool
    def __init__(self, view_id: _Optional[str] = ..., score: _Optional[float] = ..., strong: _Optional[bool] = ...) -> None: ...

class CaseFile(_message.Message):
    __slots__ = ("csv", "html")
    CSV_FIELD_NUMBER: _ClassVar[int]
    HTML_FIELD_NUMBER: _ClassVar[int]
    csv: bytes
    html: bytes
    def __init__(self, csv: _Optional[bytes] = ..., html: _Optional[bytes] = ...) -> None: ...

class Overview(_message.Message):
    __slots__ = ("sources", "sightings", "people_kept_out", "cameras", "labels", "undated")
    SOURCES_FIELD_NUMBER: _ClassVar[int]
    SIGHTINGS_FIELD_NUMBER: _ClassVar[int]
    PEOPLE_KEPT_OUT_FIELD_NUMBER: _ClassVar[int]
    CAMERAS_FIELD_NUMBER: _ClassVar[int]
    LABELS_FIELD_NUMBER: _ClassVar[int]
    UNDATED_FIELD_NUMBER: _ClassVar[int]
    sources: int
    sightings: int
    people_kept_out: int
    cameras: _containers.RepeatedScalarFieldContainer[str]
    labels: _containers.RepeatedScalarFieldContainer[str]
    undated: int
    def __init__(self, sources: _Optional[int] = ..., sightings: _Optional[int] = ..., people_kept_out: _Optional[int] = ..., cameras: _Optional[_Iterable[str]] = ..., labels: _Optional[_Iterable[str]] = ..., undated: _Optional[int] = ...) -> None: ...

class ListSourcesRequest(_message.Message):
    __slots__ = ("page_size", "page_token", "source")
    PAGE_SIZE_FIELD_NUMBER: _ClassVar[int]
    PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    SOURCE_FIELD_NUMBER: _ClassVar[int]
    page_size: int
    page_token: str
    source: str
    def __init__(self, page_size: _Optional[int] = ..., page_token: _Optional[str] = ..., source: _Optional[str] = ...) -> None: ...

class ListSourcesResponse(_message.Message):
    __slots__ = ("sources", "next_page_token")
    SOURCES_FIELD_NUMBER: _ClassVar[int]
    NEXT_PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    sources: _containers.RepeatedCompositeFieldContainer[_resources_pb2.Source]
    next_page_token: str
    def __init__(self, sources: _Optional[_Iterable[_Union[_resources_pb2.Source, _Mapping]]] = ..., next_page_token: _Optional[str] = ...) -> None: ...

class FileSizes(_message.Message):
    __slots__ = ("sizes",)
    SIZES_FIELD_NUMBER: _ClassVar[int]
    sizes: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, sizes: _Optional[_Iterable[int]] = ...) -> None: ...

class ForgetSourcesRequest(_message.Message):
    __slots__ = ("sources", "purpose", "dry_run", "yes", "confirmed_ids")
    SOURCES_FIELD_NUMBER: _ClassVar[int]
    PURPOSE_FIELD_NUMBER: _ClassVar[int]
    DRY_RUN_FIELD_NUMBER: _ClassVar[int]
    YES_FIELD_NUMBER: _ClassVar[int]
    CONFIRMED_IDS_FIELD_NUMBER: _ClassVar[int]
    sources: _containers.RepeatedScalarFieldContainer[str]
    purpose: str
    dry_run: bool
    yes: bool
    confirmed_ids: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, sources: _Optional[_Iterable[str]] = ..., purpose: _Optional[str] = ..., dry_run: _Optional[bool] = ..., yes: _Optional[bool] = ..., confirmed_ids: _Optional[_Iterable[str]] = ...) -> None: ...

class ForgetSourcesResponse(_message.Message):
    __slots__ = ("sources",)
    SOURCES_FIELD_NUMBER: _ClassVar[int]
    sources: _containers.RepeatedCompositeFieldContainer[_resources_pb2.Source]
    def __init__(self, sources: _Optional[_Iterable[_Union[_resources_pb2.Source, _Mapping]]] = ...) -> None: ...
