"""Redacted frames and clips around a view, and exports of hits. Each is logged before it is returned."""

from collections.abc import Callable, Sequence
from pathlib import Path

from passerby.services.indexing.extractor import ExtractorBackend
from passerby.services.retrieval import case_file
from passerby.services.retrieval.requests import MAX_HIT_COUNT, MAX_TEXT_LENGTH, check_text_length
from passerby.services.storage.store import Store
from passerby.shared.errors import BadInputError, NotFoundError, UsageError
from passerby.shared.media import files
from passerby.shared.records import CaseFile, Choice, Hit, Sighting, Source, Still, View
from passerby.shared.timezones import parse_timezone

MAX_OFFSET_SECONDS = 30
"""Frames are shown up to this long before and after a sighting."""
_CLIP_SECONDS = 3
_TIME_TOLERANCE_SECONDS = 1e-3
"""Allows for a time that was rounded for display or to float32."""
_MAX_QUERY_DESCRIPTION_LENGTH = 10 * MAX_TEXT_LENGTH


class PreviewService:
    """Serves previews and exports from `store`. `user` and `purpose` go into the query log."""

    def __init__(
        self, store: Store, extractor: ExtractorBackend, enforce_retention: Callable[[], None]
    ) -> None:
        self._store = store
        self._catalogue = store.catalogue
        self._extractor = extractor
        self._enforce_retention = enforce_retention

    def get_frame(self, view_id: str, time: float | None, user: str, purpose: str) -> Still:
        """Return the redacted frame at `time` seconds in the source of `view_id`, or at the view."""
        self._begin_request(purpose)
        sighting, view, source = self._find_view(view_id)
        if time is None:
            time = view.time
        else:
            _check_frame_time(time, sighting, source)
        path = _locate_original_file(source)
        with files.require_unchanged(path):
            still = self._extractor.render_still(path, time)
        self._log_action(user, "frame", purpose, {"view": view.id, "time": still.time}, [source])
        return still

    def get_clip(self, view_id: str, user: str, purpose: str) -> bytes:
        """Return a redacted video of `_CLIP_SECONDS` around `view_id`."""
        self._begin_request(purpose)
        _, view, source = self._find_view(view_id)
        start_seconds = max(view.time - _CLIP_SECONDS / 2, 0)
        path = _locate_original_file(source)
        with files.require_unchanged(path):
            clip = self._extractor.render_clip(path, start_seconds, start_seconds + _CLIP_SECONDS)
        self._log_action(user, "clip", purpose, {"view": view.id}, [source])
        return clip

    def export_hits(
        self, choices: Sequence[Choice], query: str, user: str, purpose: str, timezone: str | None = None
    ) -> CaseFile:
        """Return a case file of the hits in `choices`. `query` describes the search that found them."""
        self._begin_request(purpose)
        zone = parse_timezone(timezone) if timezone else None
        if len(choices) > MAX_HIT_COUNT:
            raise UsageError(f"an export holds at most {MAX_HIT_COUNT} hits, not {len(choices)}")
        if len(query) > _MAX_QUERY_DESCRIPTION_LENGTH:
            raise UsageError(
                f"query holds at most {_MAX_QUERY_DESCRIPTION_LENGTH} characters, not {len(query)}"
            )
        with self._store.database.begin_transaction():
            exported_hits = [
                self._load_exported_hit(choice, with_thumbnail=index < case_file.MAX_THUMBNAIL_COUNT)
                for index, choice in enumerate(choices)
            ]
            logged_views = [_format_choice(choice) for choice in choices]
            sources = [exported.source for exported in exported_hits]
            self._log_action(user, "export", purpose, {"views": logged_views}, sources)
            (log_entry,) = self._store.log.list_entries(limit=1, newest_first=True)
        embedder_name = str(self._store.embedder_name or "")
        fingerprint = str(self._store.fingerprint or "")
        return case_file.build_case_file(exported_hits, query, log_entry, embedder_name, fingerprint, zone)

    def _begin_request(self, purpose: str) -> None:
        """Validate `purpose`, and erase expired sources so that the request cannot read them."""
        check_text_length(purpose, "purpose")
        self._enforce_retention()

    def _load_exported_hit(self, choice: Choice, with_thumbnail: bool) -> case_file.ExportedHit:
        """Read the view that `choice` names from the catalogue."""
        sighting, view, source = self._find_view(choice.view_id)
        thumbnail = self._catalogue.get_thumbnail(view.id) if with_thumbnail else None
        return case_file.ExportedHit(Hit(choice.score, choice.strong, sighting, view), source, thumbnail)

    def _find_view(self, view_id: str) -> tuple[Sighting, View, Source]:
        """Return the view `view_id` with its sighting and source, or raise `NotFoundError`."""
        sighting_id = view_id.rpartition("-")[0]
        for sighting in self._catalogue.get_sightings([sighting_id]):
            for view in sighting.views:
                if view.id == view_id:
                    return sighting, view, self._catalogue.list_sources(sighting.source_id)[0]
        raise NotFoundError(f"the store has no view {view_id}")

    def _log_action(
        self, user: str, action: str, purpose: str, query: dict[str, object], sources: list[Source]
    ) -> None:
        """Append a completed `action` on `sources` to the query log."""
        self._store.log.append_entry(user, action, purpose, query, "done", [source.id for source in sources])


def _format_choice(choice: Choice) -> str:
    """Return `choice` as text for the query log: its view id, score and strength."""
    strength = "strong" if choice.strong else "weak"
    return f"{choice.view_id} {choice.score:g} {strength}"


def _check_frame_time(time: float, sighting: Sighting, source: Source) -> None:
    """Raise `UsageError` unless `time` is inside `source` and within `MAX_OFFSET_SECONDS` of `sighting`."""
    last_frame_time = max(source.seconds, sighting.end)
    min_time = max(sighting.start - MAX_OFFSET_SECONDS, 0)
    max_time = min(sighting.end + MAX_OFFSET_SECONDS, last_frame_time)
    if not min_time - _TIME_TOLERANCE_SECONDS <= time <= max_time + _TIME_TOLERANCE_SECONDS:
        raise UsageError(
            f"time={time:g} must be from {round(min_time, 3)} to {round(max_time, 3)} s: the source's last "
            f"frame is at {round(last_frame_time, 3)} s, and frames are shown up to {MAX_OFFSET_SECONDS} s "
            "before and after a sighting"
        )


def _locate_original_file(source: Source) -> Path:
    """Return the path of `source`. Raises `NotFoundError` unless the file there has the indexed checksum.

    The checksum matters because an upload may have been given the name of any other file.
    """
    path = Path(source.path)
    if not path.is_absolute():
        raise NotFoundError(f"{path} was uploaded, and the server did not keep it")
    try:
        files.stat_readable_file(path)
        is_unchanged = files.compute_cached_sha256(path) == source.sha256
    except (BadInputError, ValueError):
        is_unchanged = False
    if not is_unchanged:
        raise NotFoundError(
            f"{path} has been moved, changed or deleted since it was indexed. "
            "Index it again from where it is now."
        )
    return path
