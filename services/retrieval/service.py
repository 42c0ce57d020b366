"""The operations on a store: their protocol, and the implementation that checks and logs each query.

To add an operation, edit five handwritten files and run protos/generate:

1. protos/passerby/v1/*.proto: the RPC and its messages.
2. This file: `ArchiveBackend` and `RetrievalService`.
3. services/gateway/servicers.py: one line in `RemoteRetrieval`, and the RPC handler with its role.
4. src/passerby/client.py: the gRPC call.
5. src/passerby/archive.py: the public method.
"""

import math
import threading
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Protocol

from passerby.services.indexing.embedders import StoreEmbedders
from passerby.services.indexing.extractor import ExtractorBackend
from passerby.services.indexing.indexer import Indexer
from passerby.services.retrieval import ranking
from passerby.services.retrieval.previews import PreviewService
from passerby.services.retrieval.query_embedding import QueryEmbedder
from passerby.services.retrieval.reembedding import EmbedderComparison, Reembedding
from passerby.services.retrieval.requests import SearchQuery, check_text_length
from passerby.services.storage import integrity
from passerby.services.storage.catalogue import Filters
from passerby.services.storage.confirmation import ErasureOptions
from passerby.services.storage.retention import RetentionPolicy
from passerby.services.storage.store import Store
from passerby.shared.config.settings import Settings
from passerby.shared.errors import NotFoundError, Refused, UsageError
from passerby.shared.records import (
    CaseFile,
    Choice,
    Fault,
    Hit,
    LogEntry,
    Outcome,
    Overview,
    Progress,
    Sighting,
    Source,
    Still,
)
from passerby.shared.requests import Origin, Scope

_MAX_CLOCK_CORRECTION_SECONDS = 100 * 365 * 86_400
_MAX_LOGGED_SOURCE_COUNT = 100
"""Source ids logged for a search that is limited to a directory. The log cannot be pruned."""
_MAX_LISTED_CAMERA_COUNT = 20


class ArchiveBackend(Protocol):
    """The operations on a store that take one request and return one response.

    `RetrievalService` runs them in this process, the gateway's `RemoteRetrieval` forwards them to a Ray
    replica, and `Client` sends them over gRPC. `user` and `purpose` are written to the query log.
    """

    def search_sightings(self, query: SearchQuery, user: str) -> list[Hit]:
        """Return the best hits for `query`. Raises `Refused` if the query is for a person."""

    def list_sightings(self, scope: Scope) -> list[Sighting]:
        """Return the sightings in `scope`, ordered by id."""

    def get_sighting(self, sighting_id: str) -> Sighting:
        """Return one sighting, or raise `NotFoundError`."""

    def get_thumbnail(self, view_id: str) -> bytes:
        """Return the stored JPEG of a view."""

    def get_frame(self, view_id: str, time: float | None, user: str, purpose: str) -> Still:
        """Return the redacted frame of the view's source at `time` seconds, by default the view's time."""

    def get_clip(self, view_id: str, user: str, purpose: str) -> bytes:
        """Return a redacted MP4 of the seconds around a view."""

    def export_hits(
        self, choices: Sequence[Choice], query: str, user: str, purpose: str, timezone: str | None = None
    ) -> CaseFile:
        """Return `choices` as CSV and HTML. `query` describes the search that found them.

        Clock times are in `timezone`, by default that of the process that has the store.
        """

    def get_overview(self) -> Overview:
        """Return the store's counts, cameras and labels."""

    def list_sources(self, name: str | None = None, *, limit: int = -1) -> list[Source]:
        """Return up to `limit` sources (-1 for all) that match `name`: an id, a file or a directory."""

    def filter_source_sizes(self, sizes: Collection[int]) -> set[int]:
        """Return those of `sizes`, in bytes, that a source may have."""

    def forget_sources(
        self, names: Sequence[str], user: str, purpose: str, options: ErasureOptions
    ) -> list[Source]:
        """Erase and return the sources that match `names`. If one name is unknown, none is erased."""

    def get_retention(self) -> float:
        """Return the retention period in days, or 0 if there is none."""

    def set_retention(self, days: float, user: str, options: ErasureOptions) -> list[Source]:
        """Set the retention period, and erase and return the sources that are older than `days`."""

    def set_clock(self, camera: str, correction: float, user: str) -> None:
        """Set the `correction`, in seconds, that is added to the clock times of `camera`."""

    def list_log_entries(self) -> list[LogEntry]:
        """Return the query log, oldest entry first."""

    def verify_log(self, anchor: str | None) -> str:
        """Return the log's newest hash. Raises `StoreError` if its chain is broken or lacks `anchor`."""


class ArchiveSession(ArchiveBackend, Protocol):
    """An `ArchiveBackend` that an `Archive` owns: it also runs long operations and can be closed.

    These methods take callbacks, which cannot be sent to a replica. A server indexes through jobs instead.
    """

    def index_paths(
        self, paths: Sequence[Path], origin: Origin, report_progress: Callable[[Progress], None], user: str
    ) -> list[Outcome]:
        """Index the files and directories in `paths`, and return one outcome per file."""

    def reembed_views(
        self,
        embedder: str | None,
        people: Path | None,
        user: str,
        report_progress: Callable[[float], None],
        compare_embedders: EmbedderComparison,
    ) -> int:
        """Embed every view again with `embedder`, and return the view count.

        Any but the default embedder must first pass `compare_embedders` on the labelled dataset `people`.
        """

    def check_store(self, report_progress: Callable[[float], None]) -> list[Fault]:
        """Verify the store, rebuild what can be rebuilt, and return the faults found."""

    def close(self) -> None:
        """Close the store or the connection."""


class RetrievalService(ArchiveSession):
    """Runs the operations on `store` in this process. The protocols above document them.

    The list methods also take `after`, the key of the previous page's last item, and `limit`.
    """

    def __init__(
        self, store: Store, settings: Settings, embedders: StoreEmbedders, extractor: ExtractorBackend
    ) -> None:
        self._store = store
        self._catalogue = store.catalogue
        self._settings = settings
        self._embedders = embedders
        self.query_embedder = QueryEmbedder(embedders, extractor, store.vectors)
        self.indexer = Indexer(store, embedders, extractor.extract_sightings, settings.method)
        self._retention = RetentionPolicy(store)
        self._previews = PreviewService(store, extractor, self._retention.enforce_if_due)
        # The store's lock admits every thread of its process, and a check must hold until its erasure.
        self._erasure_lock = threading.Lock()

    def close(self) -> None:
        self._store.close()

    def enforce_retention_if_due(self) -> None:
        """Erase the sources that are past the retention period, unless that was checked recently."""
        self._retention.enforce_if_due()

    def index_paths(
        self, paths: Sequence[Path], origin: Origin, report_progress: Callable[[Progress], None], user: str
    ) -> list[Outcome]:
        return self.indexer.index_paths(paths, origin, report_progress, user)

    def search_sightings(self, query: SearchQuery, user: str) -> list[Hit]:
        """Return the best hits for `query`, but only after the query has been written to the log."""
        self.enforce_retention_if_due()
        filters = Filters()
        try:
            filters = self._build_filters(query.scope)
            self._embedders.get_search_embedder()  # raises if it is not the store's embedder
            if query.like is not None:
                self.get_sighting(query.like)  # raises if it is unknown, or its source is unfinished
            scorer = self.query_embedder.create_scorer(query)
            hits = ranking.rank_sightings(self._store, scorer, filters, query.limit, query.like)
        except Refused as refusal:
            self._log_search(query, filters, user, f"refused: {refusal}")
            raise
        except Exception as error:
            self._log_search(query, filters, user, f"failed: {type(error).__name__}")
            raise
        strong_count = sum(hit.strong for hit in hits)
        self._log_search(query, filters, user, f"answered: {strong_count} strong of {len(hits)} hits", hits)
        return hits

    def list_sightings(self, scope: Scope, after: str = "", limit: int = -1) -> list[Sighting]:
        self.enforce_retention_if_due()
        return self._catalogue.list_sightings(self._build_filters(scope), after, limit)

    def get_sighting(self, sighting_id: str) -> Sighting:
        self.enforce_retention_if_due()
        sightings = self._catalogue.get_sightings([sighting_id])
        if not sightings:
            raise NotFoundError(f"the store has no sighting {sighting_id}")
        return sightings[0]

    def get_thumbnail(self, view_id: str) -> bytes:
        self.enforce_retention_if_due()
        return self._catalogue.get_thumbnail(view_id)

    def get_thumbnails(self, view_ids: Sequence[str]) -> dict[str, bytes]:
        """Return the stored JPEGs by view id. Unknown ids are omitted."""
        return self._catalogue.get_thumbnails(view_ids)

    def get_frame(self, view_id: str, time: float | None, user: str, purpose: str) -> Still:
        return self._previews.get_frame(view_id, time, user, purpose)

    def get_clip(self, view_id: str, user: str, purpose: str) -> bytes:
        return self._previews.get_clip(view_id, user, purpose)

    def export_hits(
        self, choices: Sequence[Choice], query: str, user: str, purpose: str, timezone: str | None = None
    ) -> CaseFile:
        return self._previews.export_hits(choices, query, user, purpose, timezone)

    def get_overview(self) -> Overview:
        return self._catalogue.get_overview()

    def list_sources(self, name: str | None = None, after: str = "", limit: int = -1) -> list[Source]:
        self.enforce_retention_if_due()
        return self._catalogue.list_sources(name, after, limit)

    def filter_source_sizes(self, sizes: Collection[int]) -> set[int]:
        source_sizes = self._catalogue.get_source_sizes()
        if None in source_sizes:  # format 1 recorded no sizes
            return set(sizes)
        return {size for size in sizes if size in source_sizes}

    def forget_sources(
        self, names: Sequence[str], user: str, purpose: str, options: ErasureOptions
    ) -> list[Source]:
        check_text_length(purpose)
        if options.dry_run:
            return list(self._find_sources(names).values())
        self._store.finish_pending_erasure()
        with self._erasure_lock, self._store.acquire_writer_lock():
            sources = self._find_sources(names)
            options.check_confirmation(sources, self._catalogue.count_sources())
            self._store.forget_sources(
                list(sources),
                lambda: self._store.log.append_entry(user, "forget", purpose, {}, "done", sources),
            )
        return list(sources.values())

    def get_retention(self) -> float:
        return self._retention.get_days()

    def set_retention(self, days: float, user: str, options: ErasureOptions) -> list[Source]:
        with self._erasure_lock:
            return self._retention.set_days(days, user, options)

    def set_clock(self, camera: str, correction: float, user: str) -> None:
        if not math.isfinite(correction) or abs(correction) > _MAX_CLOCK_CORRECTION_SECONDS:
            raise UsageError(f"correction={correction:g} must be a number of seconds, within a hundred years")
        self._require_camera(camera)
        with self._retention.guard_time_changes():
            self._catalogue.set_clock(camera, correction)
            self._store.log.append_entry(
                user, "clock", "", {"camera": camera, "correction": correction}, "done"
            )

    def list_log_entries(self, after: int = 0, limit: int = -1, newest_first: bool = False) -> list[LogEntry]:
        return self._store.log.list_entries(after, limit, newest_first)

    def verify_log(self, anchor: str | None) -> str:
        return self._store.log.verify_chain(anchor)

    def reembed_views(
        self,
        embedder: str | None,
        people: Path | None,
        user: str,
        report_progress: Callable[[float], None],
        compare_embedders: EmbedderComparison,
    ) -> int:
        reembedding = Reembedding(
            self._store, self._settings, self._embedders, people, user, compare_embedders
        )
        return reembedding.reembed_views(embedder, report_progress)

    def check_store(self, report_progress: Callable[[float], None]) -> list[Fault]:
        return integrity.check_store(self._store, self._embedders.get_search_embedder, report_progress)

    def _log_search(
        self, query: SearchQuery, filters: Filters, user: str, outcome: str, hits: Sequence[Hit] = ()
    ) -> None:
        """Append a search and its `outcome` to the query log."""
        scoped_source_ids: list[str] = []
        if filters.source:
            source_filters = Filters(source=filters.source, source_ids=filters.source_ids)
            scoped_source_ids = self._catalogue.list_source_ids(source_filters, _MAX_LOGGED_SOURCE_COUNT + 1)
        log_fields = _build_log_fields(query, filters, scoped_source_ids)
        hit_source_ids = [hit.sighting.source_id for hit in hits]
        self._store.log.append_entry(user, "search", query.purpose, log_fields, outcome, hit_source_ids)

    def _build_filters(self, scope: Scope) -> Filters:
        """Return the catalogue filters for `scope`.

        An unknown camera, source or label raises `NotFoundError`, because an empty result would suggest
        that the object is absent.
        """
        if scope.camera is not None:
            self._require_camera(scope.camera)
        if scope.source is not None:
            self._require_source(scope.source)
        if scope.label is not None:
            self._require_label(scope.label)
        if scope.color is not None and self._catalogue.list_sightings_without_color(1):
            raise UsageError(
                f"color={scope.color!r} would miss the sightings that were indexed without colors: "
                "run `passerby reembed` to classify them"
            )
        return Filters(**vars(scope))

    def _find_sources(self, names: Sequence[str]) -> dict[str, Source]:
        """Return the sources that match `names`, by id. Raises `NotFoundError` if a name matches none."""
        for name in names:
            self._require_source(name)
        return {source.id: source for name in names for source in self._catalogue.list_sources(name)}

    def _require_camera(self, camera: str) -> None:
        if not self._catalogue.list_source_ids(Filters(camera), 1):
            cameras = ", ".join(self._catalogue.list_cameras()[:_MAX_LISTED_CAMERA_COUNT])
            raise NotFoundError(f"the store has no camera {camera!r}; it has: {cameras}")

    def _require_source(self, name: str) -> None:
        if not self._catalogue.list_source_ids(Filters(source=name), 1):
            raise NotFoundError(f"the store has no source {name}")

    def _require_label(self, label: str) -> None:
        if not self._catalogue.list_sightings(Filters(label=label), limit=1):
            labels = ", ".join(self.get_overview().labels) or "none"
            raise NotFoundError(f"the store has no label {label!r}; it has: {labels}")


def _build_log_fields(query: SearchQuery, filters: Filters, source_ids: list[str]) -> dict[str, object]:
    """Return the non-empty fields of a search for the log: images as pixel hashes, and sources as ids."""
    fields = {
        "examples": [example.digest for example in query.examples],
        "boxes": [example.box.tolist() for example in query.examples if example.box is not None],
        "text": query.text,
        "like": query.like,
        "limit": query.limit,
        "camera": filters.camera,
        "sources": sorted(source_ids[:_MAX_LOGGED_SOURCE_COUNT]),
        "more_sources": len(source_ids) > _MAX_LOGGED_SOURCE_COUNT,
        "label": filters.label,
        "color": filters.color,
        "after": filters.after and filters.after.astimezone().isoformat(),
        "before": filters.before and filters.before.astimezone().isoformat(),
    }
    return {key: value for key, value in fields.items() if value}
