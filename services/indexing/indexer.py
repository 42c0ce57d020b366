"""Indexing files into a store. Each source is stored completely or not at all."""

import threading
from collections.abc import Callable, Generator, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Literal
from weakref import WeakValueDictionary

from passerby.services.indexing.embedders import StoreEmbedders
from passerby.services.indexing.extractor import ExtractionBatch, ExtractionSummary
from passerby.services.indexing.origins import (
    OriginUpdater,
    apply_user_origin,
    derive_origin,
    list_path_aliases,
)
from passerby.services.storage.catalogue import derive_source_id
from passerby.services.storage.origin_table import OriginTable
from passerby.services.storage.retention import RetentionPolicy
from passerby.services.storage.store import Store
from passerby.shared.errors import BadInputError, ModelError, StoreError, UnavailableError, UsageError
from passerby.shared.media import files
from passerby.shared.media.reading import build_failure_outcome, validate_input_file
from passerby.shared.media.time_selection import MetadataTime, get_user_time
from passerby.shared.records import Outcome, Progress, Source
from passerby.shared.requests import Origin


class Indexer:
    """Runs `extract_sightings` on files, and writes the results to `store`.

    `method` is the `Settings.method` of the extractor. An `origin` parameter holds the camera, the
    recording time and the time zone that the user gave, if any. If it changes a stored source, the query
    log records that under the name `user`.
    """

    def __init__(
        self,
        store: Store,
        embedders: StoreEmbedders,
        extract_sightings: Callable[[Path], Generator[ExtractionBatch | ExtractionSummary]],
        method: str,
    ) -> None:
        self._store = store
        self._catalogue = store.catalogue
        self._embedders = embedders
        self._extract_sightings = extract_sightings
        self._method = method
        self._retention = RetentionPolicy(store)
        self._origin_table = OriginTable(store.database)
        self._origin_updater = OriginUpdater(store, self._retention)
        # One lock for each SHA-256 in progress, so that two threads never index the same content at once.
        self._content_locks: WeakValueDictionary[str, threading.Semaphore] = WeakValueDictionary()
        self._content_locks_mutex = threading.Lock()

    def find_files(
        self,
        paths: Sequence[Path],
        origin: Origin,
        excluded_paths: Sequence[Path] = (),
        path_validator: files.PathValidator = lambda path: "",
    ) -> list[files.InputFile]:
        """Return the files to index under `paths`, except `excluded_paths` and the store's own files.

        An ambiguous time in `origin` or a mismatched embedder raises here, before any file is indexed.
        """
        get_user_time(origin)
        if self._store.embedder_name:
            self._embedders.get_search_embedder()
        input_files = files.find_files(paths, [*self._store.own_paths, *excluded_paths], path_validator)
        origin.check_against(input_files)
        return input_files

    def index_paths(
        self, paths: Sequence[Path], origin: Origin, report_progress: Callable[[Progress], None], user: str
    ) -> list[Outcome]:
        """Index the files under `paths`, update the vector index, and return one outcome for each file.

        A file that fails does not stop the others, but an error of the store or of a model does.
        """

        def report_file_progress(path: Path, to_overall: Callable[[float], float], fraction: float) -> None:
            report_progress(Progress(str(path), to_overall(fraction)))

        input_files = self.find_files(paths, origin)
        outcomes = []
        with self._store.acquire_writer_lock():
            for file, to_overall in files.attach_progress_scales(input_files):
                report_fraction = partial(report_file_progress, file.path, to_overall)
                outcome = self.index_file(file, origin, report_fraction, user)
                outcomes.append(outcome)
                report_progress(Progress(str(file.path), to_overall(1), outcome))
            self._store.update_index()
        return outcomes

    def index_file(
        self, file: files.InputFile, origin: Origin, report_progress: Callable[[float], None], user: str = ""
    ) -> Outcome:
        """Index `file`, unless its content is already stored. Thread-safe; requires the writer lock."""
        try:
            validate_input_file(file)
            size_and_mtime = files.get_size_and_mtime(file.path)
            sha256 = files.compute_sha256(file.path)
            with self._content_locks_mutex:
                content_lock = self._content_locks.setdefault(sha256, threading.Semaphore())
            with content_lock:
                if known_sources := self._catalogue.list_sources(derive_source_id(sha256)):
                    return self._update_known_source(file, known_sources[0], origin, user)
                return self._index_new_file(file, sha256, size_and_mtime, origin, report_progress)
        except (StoreError, ModelError, UsageError, UnavailableError):
            raise
        except Exception as error:
            return build_failure_outcome(file, error)

    def _update_known_source(
        self, file: files.InputFile, source: Source, origin: Origin, user: str
    ) -> Outcome:
        """Update the paths and the origin of `source`, which has the content of `file`, and skip the file."""
        self._origin_table.add_paths(source.id, list_path_aliases(file))
        if source.method != self._method:
            raise BadInputError(
                f"already indexed with {source.method}: forget it first, or use another store"
            )
        path = file.known_as or file.path.resolve()
        stored_path = Path(source.path)
        # A recorder may have written a new file at the stored path. For an upload, that cannot be checked.
        was_moved = (
            not file.known_as and stored_path != path and not _has_checksum(stored_path, source.sha256)
        )
        warning = self._origin_updater.update_origin(source, file, origin, user)
        if was_moved:
            with self._store.database.begin_transaction():
                self._catalogue.amend_source(source.id, path)
                self._origin_table.add_paths(source.id, [stored_path])
        for prefix_source_id in self._find_prefix_sources(file, path):
            self._replace_prefix_source(prefix_source_id, source.id)
        reason = (
            "already indexed" if was_moved or stored_path == path else f"already indexed as {stored_path}"
        )
        return Outcome(str(file.known_as or file.path), "skipped", reason, source.id, warning=warning)

    def _index_new_file(
        self,
        file: files.InputFile,
        sha256: str,
        size_and_mtime: tuple[int, int],
        origin: Origin,
        report_progress: Callable[[float], None],
    ) -> Outcome:
        """Store `file` as a new source, unless it has expired or changes while it is read."""
        path = file.known_as or file.path.resolve()
        display_path = str(file.known_as or file.path)
        source_id = derive_source_id(sha256)
        expired_reason = f"older than the retention period of {self._retention.get_days():g} days"
        expired_outcome = Outcome(display_path, "skipped", expired_reason, source_id)
        path_origin = derive_origin(path, origin, MetadataTime())
        exif_may_override = path.suffix.lower() in files.PHOTO_SUFFIXES and not origin.recorded_at
        if not exif_may_override and self._retention.is_certainly_expired(
            path_origin.camera, path_origin.time.value
        ):
            return expired_outcome
        self._catalogue.begin_source(sha256, path, path_origin.camera, self._method, size_and_mtime[0])
        try:
            with files.require_unchanged(file.path, size_and_mtime):
                summary, sighting_count = self._extract_and_store(file.path, source_id, report_progress)
                prefix_source_ids = self._find_prefix_sources(file, path)
            source_origin = derive_origin(path, origin, summary.metadata_time, summary.seconds)
            with self._store.database.begin_transaction():
                for prefix_source_id in prefix_source_ids:
                    # The complete file inherits the camera and time of its prefix, unless `origin` sets them.
                    inherited_origin = self._origin_table.get_origin(prefix_source_id)
                    if inherited_origin.time.value is None:
                        inherited_origin = replace(inherited_origin, time=source_origin.time)
                    source_origin = apply_user_origin(inherited_origin, origin)
                    self._replace_prefix_source(prefix_source_id, source_id)
                self._origin_table.set_origin(source_id, source_origin)
                self._origin_table.add_paths(source_id, list_path_aliases(file))
                self._catalogue.finish_source(
                    source_id, summary.seconds, summary.people_kept_out, summary.damage
                )
                if self._retention.find_expired_sources(source_id):
                    self._catalogue.remove_sources([source_id])
                    return expired_outcome
        except BaseException:
            with suppress(StoreError):  # on a full disk, the next writer deletes the unfinished source
                self._catalogue.remove_sources([source_id])
            raise
        status: Literal["partial", "indexed"] = "partial" if summary.damage else "indexed"
        return Outcome(
            display_path,
            status,
            summary.damage or ("" if sighting_count else summary.empty_reason),
            source_id,
            sighting_count,
            summary.people_kept_out,
            summary.seconds,
            "; ".join(filter(None, [source_origin.time.warning, self._describe_erasure(source_id)])),
        )

    def _describe_erasure(self, source_id: str) -> str:
        """Return a warning if a user forgot the source `source_id`, which is now indexed again, or ""."""
        entry_number = self._store.log.find_forget_entry(source_id)
        if entry_number is None:
            return ""
        return f"it had been forgotten (query log entry {entry_number}), and is now indexed again"

    def _find_prefix_sources(self, file: files.InputFile, path: Path) -> list[str]:
        """Return the ids of the sources at `path` whose content is a prefix of `file`.

        Such a source was indexed while the file was still being copied.
        """
        shorter_sources = self._catalogue.find_shorter_sources(path, file.path.stat().st_size)
        return [
            derive_source_id(sha256)
            for sha256, size in shorter_sources
            if files.compute_sha256(file.path, size) == sha256
        ]

    def _replace_prefix_source(self, prefix_source_id: str, source_id: str) -> None:
        """Delete `prefix_source_id`, move its paths to `source_id`, and log the replacement."""
        with self._store.database.begin_transaction():
            self._origin_table.add_paths(source_id, self._origin_table.get_paths(prefix_source_id))
            self._catalogue.remove_sources([prefix_source_id])
            self._store.log.append_entry(
                "index", "replace", "", {"by": source_id}, "done", [prefix_source_id]
            )

    def _extract_and_store(
        self, path: Path, source_id: str, report_progress: Callable[[float], None]
    ) -> tuple[ExtractionSummary, int]:
        """Store the sightings of the file at `path` batch by batch. Return the summary and their count."""
        sighting_count = 0
        with closing(self._extract_sightings(path)) as results:
            result = next(results)
            while isinstance(result, ExtractionBatch):
                if result.sightings:
                    views = [view for sighting in result.sightings for view in sighting.views]
                    self._catalogue.add_sightings(
                        source_id, result.sightings, self._embedders.extract_view_features(views)
                    )
                    sighting_count += len(result.sightings)
                report_progress(result.done)
                result = next(results)
        return result, sighting_count


def _has_checksum(path: Path, sha256: str) -> bool:
    """Return whether `path` is a file with the checksum `sha256`."""
    return path.is_file() and files.compute_sha256(path) == sha256
