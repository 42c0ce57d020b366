"""The RPC handlers of the Search and Oversight services, and their proxy of the retrieval replica."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Concatenate

from google.protobuf.empty_pb2 import Empty
from grpc import ServicerContext as Context

from passerby.services.gateway.access import current_caller, require_role
from passerby.services.gateway.concurrency import ConcurrencyLimiter
from passerby.services.gateway.metrics import Metrics
from passerby.services.gateway.replica_calls import Parameters, ReplicaClient, Result, Target
from passerby.services.gateway.served_retrieval import ServedRetrieval
from passerby.services.gateway.settings import ServeSettings
from passerby.services.gateway.tokens import ROLES, TokenRegistry
from passerby.services.retrieval.requests import SearchQuery, check_example_count
from passerby.services.retrieval.service import ArchiveBackend
from passerby.services.storage.confirmation import ErasureOptions
from passerby.shared.errors import UsageError
from passerby.shared.media.photo import TooLargeError
from passerby.shared.media.query_image import read_query_image
from passerby.shared.rpc import paging
from passerby.shared.rpc.serialization import to_message_fields, to_record
from passerby.shared.version import VERSION
from passerby.v1 import oversight_pb2, resources_pb2, search_pb2

_MAX_QUERY_PIXELS = 64e6
"""Limit on the total of one search's examples. Each replica that handles them holds a decoded copy."""
_LARGE_QUERY_PIXELS = 13e6
"""Searches whose examples total more than this run one at a time."""
_MAX_CONCURRENT_PREVIEWS = 4
_MAX_TIMEOUT_SECONDS = 86_400
"""gRPC reports a huge remaining time for a call that has no deadline."""


def _forward_method(
    method: Callable[Concatenate[ServedRetrieval, Parameters], Result],
) -> Callable[Concatenate["RemoteRetrieval", Parameters], Result]:
    """Return a proxy method that has the signature of `method`, and runs it in the retrieval replica."""

    def call_replica(
        proxy: "RemoteRetrieval", /, *args: Parameters.args, **kwargs: Parameters.kwargs
    ) -> Result:
        return proxy.client.call_method(method, *args, **kwargs)

    return call_replica


class RemoteRetrieval(ArchiveBackend):
    """An `ArchiveBackend` that forwards each call through `client` to the retrieval replica."""

    def __init__(self, client: ReplicaClient[ServedRetrieval]) -> None:
        self.client = client

    search_sightings = _forward_method(ServedRetrieval.search_sightings)
    list_sightings = _forward_method(ServedRetrieval.list_sightings)
    get_sighting = _forward_method(ServedRetrieval.get_sighting)
    get_thumbnail = _forward_method(ServedRetrieval.get_thumbnail)
    get_thumbnails = _forward_method(ServedRetrieval.get_thumbnails)
    get_frame = _forward_method(ServedRetrieval.get_frame)
    get_clip = _forward_method(ServedRetrieval.get_clip)
    export_hits = _forward_method(ServedRetrieval.export_hits)
    get_overview = _forward_method(ServedRetrieval.get_overview)
    list_sources = _forward_method(ServedRetrieval.list_sources)
    filter_source_sizes = _forward_method(ServedRetrieval.filter_source_sizes)
    forget_sources = _forward_method(ServedRetrieval.forget_sources)
    get_retention = _forward_method(ServedRetrieval.get_retention)
    set_retention = _forward_method(ServedRetrieval.set_retention)
    set_clock = _forward_method(ServedRetrieval.set_clock)
    list_log_entries = _forward_method(ServedRetrieval.list_log_entries)
    verify_log = _forward_method(ServedRetrieval.verify_log)


def apply_deadline(client: ReplicaClient[Target], context: Context) -> ReplicaClient[Target]:
    """Return a copy of `client` whose calls time out at the deadline of the RPC in `context`."""
    return client.with_timeout(min(context.time_remaining(), _MAX_TIMEOUT_SECONDS))


class _RetrievalServicer:
    """Base class of the servicers that call the retrieval replica."""

    def __init__(self, retrieval: ReplicaClient[ServedRetrieval]) -> None:
        self._retrieval = retrieval

    def _get_backend(self, context: Context) -> RemoteRetrieval:
        """Return a proxy whose calls time out at the deadline of the RPC in `context`."""
        return RemoteRetrieval(apply_deadline(self._retrieval, context))


class SearchServicer(_RetrievalServicer):
    """Handles the RPCs that protos/passerby/v1/search.proto documents."""

    def __init__(
        self, retrieval: ReplicaClient[ServedRetrieval], max_concurrent_searches: int, metrics: Metrics
    ) -> None:
        super().__init__(retrieval)
        self._metrics = metrics
        self._search_limiter = ConcurrencyLimiter(max_concurrent_searches, "searches")
        self._large_query_limiter = ConcurrencyLimiter(1, "large examples")
        self._preview_limiter = ConcurrencyLimiter(_MAX_CONCURRENT_PREVIEWS, "frames and clips")

    @require_role("search")
    def Search(self, request: search_pb2.SearchRequest, context: Context) -> search_pb2.SearchResponse:
        with self._search_limiter.acquire_slot(), self._metrics.measure_search(), ExitStack() as stack:
            try:
                query = _decode_query(request, _LARGE_QUERY_PIXELS)
            except TooLargeError:
                stack.enter_context(self._large_query_limiter.acquire_slot())
                query = _decode_query(request, _MAX_QUERY_PIXELS)
            hits = self._get_backend(context).search_sightings(query, current_caller.get())
        return search_pb2.SearchResponse(hits=to_message_fields(hits))

    @require_role("search")
    def ListSightings(
        self, request: search_pb2.ListSightingsRequest, context: Context
    ) -> search_pb2.ListSightingsResponse:
        list_sightings = partial(self._get_backend(context).list_sightings, to_record(request.scope))
        sightings, page_token = paging.fetch_page(request, "", list_sightings, "id")
        return search_pb2.ListSightingsResponse(
            sightings=to_message_fields(sightings), next_page_token=page_token
        )

    @require_role("search")
    def GetSighting(self, request: search_pb2.GetSightingRequest, context: Context) -> resources_pb2.Sighting:
        sighting = self._get_backend(context).get_sighting(request.id)
        return resources_pb2.Sighting(**to_message_fields(sighting))

    @require_role("search")
    def GetThumbnail(self, request: search_pb2.GetThumbnailRequest, context: Context) -> search_pb2.Thumbnail:
        return search_pb2.Thumbnail(jpeg=self._get_backend(context).get_thumbnail(request.view_id))

    @require_role("search")
    def BatchGetThumbnails(
        self, request: search_pb2.BatchGetThumbnailsRequest, context: Context
    ) -> search_pb2.Thumbnails:
        view_ids = list(request.view_ids)
        if len(view_ids) > paging.MAX_PAGE_SIZE:
            raise UsageError(
                f"view_ids has {len(view_ids)} items: one call gets at most {paging.MAX_PAGE_SIZE} thumbnails"
            )
        return search_pb2.Thumbnails(jpegs=self._get_backend(context).get_thumbnails(view_ids))

    @require_role("search")
    def GetFrame(self, request: search_pb2.GetFrameRequest, context: Context) -> search_pb2.Still:
        time = request.time if request.HasField("time") else None
        with self._preview_limiter.acquire_slot():
            still = self._get_backend(context).get_frame(
                request.view_id, time, current_caller.get(), request.purpose
            )
        return search_pb2.Still(**to_message_fields(still))

    @require_role("search")
    def GetClip(self, request: search_pb2.GetClipRequest, context: Context) -> search_pb2.Clip:
        with self._preview_limiter.acquire_slot():
            mp4 = self._get_backend(context).get_clip(request.view_id, current_caller.get(), request.purpose)
        return search_pb2.Clip(mp4=mp4)

    @require_role("search")
    def Export(self, request: search_pb2.ExportRequest, context: Context) -> search_pb2.CaseFile:
        choices = [to_record(choice) for choice in request.choices]
        case_file = self._get_backend(context).export_hits(
            choices, request.query, current_caller.get(), request.purpose, request.timezone or None
        )
        return search_pb2.CaseFile(**to_message_fields(case_file))

    @require_role("search")
    def GetOverview(self, request: Empty, context: Context) -> search_pb2.Overview:
        return search_pb2.Overview(**to_message_fields(self._get_backend(context).get_overview()))

    @require_role("search")
    def ListSources(
        self, request: search_pb2.ListSourcesRequest, context: Context
    ) -> search_pb2.ListSourcesResponse:
        name = request.source if request.HasField("source") else None
        list_sources = partial(self._get_backend(context).list_sources, name)
        sources, page_token = paging.fetch_page(request, "", list_sources, "id")
        return search_pb2.ListSourcesResponse(sources=to_message_fields(sources), next_page_token=page_token)

    @require_role("search")
    def FilterSourceSizes(self, request: search_pb2.FileSizes, context: Context) -> search_pb2.FileSizes:
        return search_pb2.FileSizes(sizes=self._get_backend(context).filter_source_sizes(set(request.sizes)))

    @require_role("admin")
    def ForgetSources(
        self, request: search_pb2.ForgetSourcesRequest, context: Context
    ) -> search_pb2.ForgetSourcesResponse:
        sources = self._get_backend(context).forget_sources(
            list(request.sources), current_caller.get(), request.purpose, _get_erasure_options(request)
        )
        return search_pb2.ForgetSourcesResponse(sources=to_message_fields(sources))


class OversightServicer(_RetrievalServicer):
    """Handles the RPCs that protos/passerby/v1/oversight.proto documents."""

    def __init__(
        self, retrieval: ReplicaClient[ServedRetrieval], tokens: TokenRegistry, settings: ServeSettings
    ) -> None:
        super().__init__(retrieval)
        self._tokens = tokens
        self._settings = settings

    @require_role("any")
    def GetCaller(self, request: Empty, context: Context) -> oversight_pb2.Caller:
        roles = []
        for principal in self._tokens.list_principals():
            if principal.name == current_caller.get():
                roles = [role for role in ROLES if principal.has_role(role)]
        return oversight_pb2.Caller(
            name=current_caller.get(),
            roles=roles,
            upload_limit_mb=self._settings.upload_limit_mb,
            keeps_uploads=bool(self._settings.keep_uploads),
            server_version=VERSION,
        )

    @require_role("audit")
    def ListLogEntries(
        self, request: oversight_pb2.ListLogEntriesRequest, context: Context
    ) -> oversight_pb2.ListLogEntriesResponse:
        list_entries = partial(self._get_backend(context).list_log_entries, newest_first=request.newest_first)
        entries, page_token = paging.fetch_page(request, 0, list_entries, "number")
        return oversight_pb2.ListLogEntriesResponse(
            entries=to_message_fields(entries), next_page_token=page_token
        )

    @require_role("audit")
    def VerifyLog(
        self, request: oversight_pb2.VerifyLogRequest, context: Context
    ) -> oversight_pb2.VerifyLogResponse:
        anchor = request.anchor if request.HasField("anchor") else None
        return oversight_pb2.VerifyLogResponse(newest_hash=self._get_backend(context).verify_log(anchor))

    @require_role("audit")
    def GetRetention(self, request: Empty, context: Context) -> oversight_pb2.Retention:
        return oversight_pb2.Retention(days=self._get_backend(context).get_retention())

    @require_role("admin")
    def SetRetention(
        self, request: oversight_pb2.Retention, context: Context
    ) -> oversight_pb2.SetRetentionResponse:
        options = _get_erasure_options(request)
        sources = self._get_backend(context).set_retention(request.days, current_caller.get(), options)
        return oversight_pb2.SetRetentionResponse(forgotten=to_message_fields(sources))

    @require_role("admin")
    def SetClock(self, request: oversight_pb2.SetClockRequest, context: Context) -> Empty:
        self._get_backend(context).set_clock(request.camera, request.correction, current_caller.get())
        return Empty()


def _decode_query(request: search_pb2.SearchRequest, max_pixels: float) -> SearchQuery:
    """Return `request` as a query. Raises `TooLargeError` if its examples total over `max_pixels`."""
    check_example_count(request.examples)
    examples = []
    remaining_pixels = max_pixels
    for message in request.examples:
        example = read_query_image(message.photo, message.box or None, None, remaining_pixels)
        remaining_pixels -= example.image[..., 0].size
        examples.append(replace(example, file=None))  # replicas need only the decoded pixels
    return SearchQuery(
        examples,
        request.text if request.HasField("text") else None,
        request.like if request.HasField("like") else None,
        request.limit if request.HasField("limit") else SearchQuery.limit,
        to_record(request.scope),
        request.purpose,
    )


def _get_erasure_options(
    request: search_pb2.ForgetSourcesRequest | oversight_pb2.Retention,
) -> ErasureOptions:
    """Return the erasure options of `request`. An absent `yes` means true, as older clients expect."""
    yes = request.yes if request.HasField("yes") else True
    return ErasureOptions(request.dry_run, yes, frozenset(request.confirmed_ids))
