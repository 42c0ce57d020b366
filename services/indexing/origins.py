"""Assignment and correction of the camera, the recording time and the paths of sources."""

from dataclasses import replace
from pathlib import Path

from passerby.services.indexing.origin_migration import migrate_origin, needs_migration
from passerby.services.storage.origin_table import OriginTable, SourceOrigin
from passerby.services.storage.retention import RetentionPolicy
from passerby.services.storage.store import Store
from passerby.shared.errors import BadInputError
from passerby.shared.local_time import list_interpretations
from passerby.shared.media import files, provenance
from passerby.shared.media.reading import open_media
from passerby.shared.media.time_selection import (
    MetadataTime,
    RecordingTime,
    choose_recording_time,
    get_timezone,
    get_user_time,
    localize_recording_time,
)
from passerby.shared.records import Source
from passerby.shared.requests import Origin


def derive_origin(
    path: Path, origin: Origin, metadata: MetadataTime, duration_seconds: float = 0.0
) -> SourceOrigin:
    """Return the camera and the recording time of a new source at `path`."""
    time = choose_recording_time(origin, provenance.parse_path_time(path), metadata, duration_seconds)
    if origin.camera:
        return SourceOrigin(origin.camera, "user", time)
    return SourceOrigin(provenance.find_camera_in_path(path), "path", time)


def apply_user_origin(stored: SourceOrigin, origin: Origin) -> SourceOrigin:
    """Return `stored` with the camera, the recording time and the zone that the user gave."""
    if origin.camera:
        stored = replace(stored, camera=origin.camera, camera_source="user")
    if user_time := get_user_time(origin):
        return replace(stored, time=RecordingTime(user_time, "user"))
    zone = get_timezone(origin)
    local_time = stored.time.local_time
    if zone is None or local_time is None:
        return stored
    interpretations = list_interpretations(local_time, zone)
    if len(interpretations) > 1 and stored.time.value in interpretations and not stored.time.warning:
        return stored  # evidence resolved the daylight-saving transition
    return replace(stored, time=localize_recording_time(local_time, stored.time.source, zone))


def list_path_aliases(file: files.InputFile) -> set[Path]:
    """Return the absolute paths that lead to `file`: as given, and with each symbolic link resolved."""
    if file.known_as:
        return {file.known_as}
    path = file.path.absolute()
    aliases = {ancestor.resolve() / path.relative_to(ancestor) for ancestor in (path, *path.parents)}
    return {alias for alias in aliases if ".." not in alias.parts}


class OriginUpdater:
    """Updates a source whose file is indexed again."""

    def __init__(self, store: Store, retention: RetentionPolicy) -> None:
        self._store = store
        self._retention = retention
        self._table = OriginTable(store.database)

    def update_origin(self, source: Source, file: files.InputFile, origin: Origin, user: str) -> str:
        """Apply the `origin` that `user` gave, and correct a source from before format 3.

        Return a warning that includes what `origin` changed, or "".
        """
        updated = apply_user_origin(self._table.get_origin(source.id), origin)
        warnings = []
        with self._store.database.begin_transaction():
            if amended_source := self._save_origin(source.id, updated):
                warnings = _describe_changes(source, amended_source)
                query = _build_log_fields(amended_source, updated)
                query["previous_recorded_at"] = _format_recorded_at(source)
                if amended_source.camera != source.camera:
                    query["previous_camera"] = source.camera
                self._store.log.append_entry(user or "index", "amend", "", query, "done", [source.id])
        warnings.append(self._migrate_source(source, file, updated, origin))
        return "; ".join(filter(None, warnings))

    def _migrate_source(
        self, source: Source, file: files.InputFile, updated: SourceOrigin, origin: Origin
    ) -> str:
        """Correct `updated`, the stored origin of `source`, if it predates format 3. Return any warning."""
        if not needs_migration(updated):
            return updated.time.warning
        with open_media(file.path) as media:
            metadata = MetadataTime.from_media(media)
        migrated = migrate_origin(updated, Path(source.path), metadata, source.seconds, origin)
        has_changed = (migrated.camera, migrated.time.value) != (updated.camera, updated.time.value)
        if has_changed and self._store.catalogue.get_clock_correction(updated.camera):
            # The correction may compensate for the old time, and would not follow a new camera name.
            return (
                f"its camera and time were not corrected, because camera {updated.camera!r} has a clock "
                "correction: set that to 0, index the file again, and then set any that is still needed"
            )
        try:
            with self._store.database.begin_transaction():
                if amended_source := self._save_origin(source.id, migrated):
                    query = _build_log_fields(amended_source, migrated)
                    self._store.log.append_entry("index", "amend", "", query, "done", [source.id])
        except BadInputError as error:
            return f"its camera and time were not corrected, because {error}"
        return migrated.time.warning

    def _save_origin(self, source_id: str, origin: SourceOrigin) -> Source | None:
        """Store `origin` for `source_id`. Return the source if its camera or time has changed."""
        previous = self._table.get_origin(source_id)
        if origin == previous:
            return None
        with self._retention.guard_time_changes(source_id):
            self._table.set_origin(source_id, origin)
        if (origin.camera, origin.time.value) == (previous.camera, previous.time.value):
            return None
        return self._store.catalogue.list_sources(source_id)[0]


def _format_recorded_at(source: Source) -> str | None:
    return None if source.recorded_at is None else source.recorded_at.isoformat()


def _build_log_fields(source: Source, origin: SourceOrigin) -> dict[str, object]:
    """Return the new camera and time of `source`, whose origin is `origin`, for the query log."""
    # A camera from the path is part of a file name, and `forget` cannot erase a log entry.
    camera = None if origin.camera_source == "path" else source.camera
    return {"camera": camera, "recorded_at": _format_recorded_at(source)}


def _describe_changes(previous: Source, amended: Source) -> list[str]:
    """Return a phrase for the camera and for the recording time, if it differs between the two sources."""
    changes = []
    if amended.camera != previous.camera:
        changes.append(f"its camera was changed from {previous.camera!r} to {amended.camera!r}")
    if amended.recorded_at != previous.recorded_at:
        previous_time = _format_recorded_at(previous) or "unknown"
        changes.append(f"its time was changed from {previous_time} to {_format_recorded_at(amended)}")
    return changes
