"""The Python API: validates and converts the caller's arguments, and passes them to an `ArchiveBackend`."""

import getpass
import math
import os
import threading
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import Self

from passerby import arguments
from passerby.arguments import SightingLike, SourceLike, ViewLike
from passerby.services.retrieval.content_matching import resolve_source_name
from passerby.services.retrieval.requests import SearchQuery, check_example_count
from passerby.services.retrieval.service import ArchiveSession
from passerby.services.retrieval.time_bounds import Clock, parse_period, parse_time_bounds
from passerby.services.storage.confirmation import ErasureOptions
from passerby.shared.config.settings import expand_model_name
from passerby.shared.errors import UsageError
from passerby.shared.local_time import localize_user_time
from passerby.shared.media.files import PathLike, expand_path, to_path_list
from passerby.shared.media.query_image import ImageLike, read_query_image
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
from passerby.shared.timezones import parse_timezone


class Archive:
    """Footage that can be searched for objects. Get one from `passerby.open` or `passerby.connect`."""

    def __init__(self, open_retrieval: Callable[[bool], ArchiveSession], lazy: bool = False) -> None:
        """`open_retrieval(may_create)` opens the backend: now, or with `lazy` on first use."""
        self._open_retrieval = open_retrieval
        self._opening_lock = threading.Lock()
        self._opened_retrieval = None if lazy else open_retrieval(True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the store, or the connection to its server."""
        if self._opened_retrieval is not None:
            self._opened_retrieval.close()

    def index(
        self,
        paths: PathLike | Iterable[PathLike],
        *,
        camera: str | None = None,
        recorded_at: Clock | None = None,
        timezone: str | None = None,
        progress: Callable[[Progress], None] | None = None,
    ) -> list[Outcome]:
        """Index videos, photos and directories, and return one outcome per file. A bad file stops no other.

        A file that is already indexed is skipped, but takes the `camera` and `recorded_at` given.
        `timezone`, an IANA name or a UTC offset, is the zone of every time that carries none.
        """
        timezone = arguments.to_optional_text(timezone, "timezone")
        camera = arguments.to_optional_text(camera, "camera")
        origin = Origin(camera or None, _parse_recorded_at(recorded_at, timezone), timezone)
        arguments.check_callback(progress, "progress")
        report_progress = progress or _ignore_progress
        absolute_paths = [Path(path).absolute() for path in to_path_list(paths)]
        retrieval = self._get_retrieval(create=True)
        outcomes = []
        if absolute_paths:
            outcomes = retrieval.index_paths(absolute_paths, origin, report_progress, _get_account_name())
        for directory in _find_directories_without_media(absolute_paths, outcomes):
            failure = Outcome(str(directory), "failed", "the directory holds no video or photo")
            outcomes.append(failure)
            report_progress(Progress(str(directory), 1.0, failure))
        return outcomes

    def search(
        self,
        image: ImageLike | list[ImageLike] | tuple[ImageLike, ...] | None = None,
        *,
        box: Sequence[float] | None = None,
        at: float | None = None,
        text: str | None = None,
        like: SightingLike | None = None,
        limit: int = 10,
        camera: str | None = None,
        source: SourceLike | None = None,
        label: str | None = None,
        color: str | None = None,
        after: Clock | None = None,
        before: Clock | None = None,
        purpose: str = "",
    ) -> list[Hit]:
        """Return up to `limit` hits for a query, best first. Raises `Refused` if it is for a person.

        The query is one of `image` (one or more images of one object), `text` and `like` (a sighting).
        `box` selects the object in an image, and `at` the frame of a video, in seconds. The filters are
        those of `sightings`. `purpose` is written to the query log.
        """
        images = _to_image_list(image)
        if (box is not None or at is not None) and len(images) != 1:
            raise UsageError(f"box and at require exactly one example image, not {len(images)}")
        box = None if box is None else arguments.to_box(box)
        at = None if at is None else arguments.to_float(at, "at")
        if at is not None and not 0 <= at < math.inf:
            raise UsageError(f"at={at:g} must be a finite number of seconds from 0")
        check_example_count(images)  # before any is decoded
        query = SearchQuery(
            [read_query_image(example, box, at) for example in images],
            arguments.to_optional_text(text, "text"),
            None if like is None else arguments.get_sighting_id(like, "like"),
            arguments.to_int(limit, "limit"),
            self._build_scope(camera, source, label, color, after, before),
            _validate_purpose(purpose),
        )
        return self._retrieval.search_sightings(query, _get_account_name())

    def sightings(
        self,
        *,
        camera: str | None = None,
        source: SourceLike | None = None,
        label: str | None = None,
        color: str | None = None,
        after: Clock | None = None,
        before: Clock | None = None,
    ) -> list[Sighting]:
        """Return the sightings that match the filters, ordered by file and time.

        `after` and `before` include the whole day or minute that they name.
        """
        sightings = self._retrieval.list_sightings(
            self._build_scope(camera, source, label, color, after, before)
        )
        return sorted(sightings, key=lambda sighting: (sighting.source, sighting.source_id, sighting.start))

    def sighting(self, sighting_id: SightingLike) -> Sighting:
        """Return one sighting, or raise `NotFoundError`."""
        return self._retrieval.get_sighting(arguments.get_sighting_id(sighting_id, "sighting_id"))

    def thumbnail(self, view_id: ViewLike) -> bytes:
        """Return the JPEG that was embedded for a view."""
        return self._retrieval.get_thumbnail(arguments.get_view_id(view_id))

    def frame(self, view_id: ViewLike, time: float | None = None, *, purpose: str = "") -> Still:
        """Return a view's frame, or the one at `time` (within 30 s of its sighting), with people masked."""
        time = None if time is None else arguments.to_float(time, "time")
        return self._retrieval.get_frame(
            arguments.get_view_id(view_id), time, _get_account_name(), _validate_purpose(purpose)
        )

    def clip(self, view_id: ViewLike, *, purpose: str = "") -> bytes:
        """Return three seconds around a view as an MP4, with people masked."""
        return self._retrieval.get_clip(
            arguments.get_view_id(view_id), _get_account_name(), _validate_purpose(purpose)
        )

    def export(self, hits: Iterable[Hit], *, query: str = "", purpose: str = "") -> CaseFile:
        """Return `hits` as a CSV table and a printable HTML page. `query` describes the search."""
        choices = [Choice(hit.view.id, hit.score, hit.strong) for hit in arguments.to_hits(hits)]
        return self._retrieval.export_hits(
            choices, arguments.to_text(query, "query"), _get_account_name(), _validate_purpose(purpose)
        )

    def overview(self) -> Overview:
        """Return the store's counts, cameras and labels."""
        return self._retrieval.get_overview()

    def sources(self) -> list[Source]:
        """Return the indexed videos and photos, ordered by path."""
        return sorted(self._retrieval.list_sources(), key=lambda source: source.path)

    def forget(
        self,
        sources: SourceLike | Iterable[SourceLike],
        *,
        purpose: str = "",
        dry_run: bool = False,
        yes: bool = True,
        confirmed: Iterable[Source | str] = (),
    ) -> list[Source]:
        """Erase sources, given as records, ids, files or directories. If one is unknown, none is erased.

        `dry_run` returns the sources and changes nothing. With `yes=False`, erasing several sources that
        are over half of the store raises `ConfirmationRequiredError`. If `confirmed`, the result of a dry
        run, is given too, those sources may be erased and any other raises that error.
        """
        options = _build_erasure_options(dry_run, yes, confirmed)
        names = []
        for source in arguments.to_list(sources):
            names += resolve_source_name(arguments.get_source_name(source, "each source"), self._retrieval)
        return self._retrieval.forget_sources(names, _get_account_name(), _validate_purpose(purpose), options)

    def set_clock(self, camera: str, correction: float) -> None:
        """Add `correction` seconds to every clock time of `camera`, replacing any earlier correction."""
        correction = arguments.to_float(correction, "correction")
        self._retrieval.set_clock(arguments.to_text(camera, "camera"), correction, _get_account_name())

    def reembed(
        self,
        embedder: PathLike | None = None,
        *,
        people: PathLike | None = None,
        progress: Callable[[float], None] | None = None,
    ) -> int:
        """Embed every thumbnail again with `embedder`, which later searches use. Return the view count.

        By default, a store moves from the original CLIP to the default embedder, and keeps any other.
        An embedder other than the default is first tested on the labelled dataset `people`. Raises `Refused`
        if it re-identifies them better than the current one.
        """
        name = None if embedder is None else expand_model_name(embedder, "embedder")
        people_path = Path(expand_path(people, "people")) if people else None
        arguments.check_callback(progress, "progress")
        from passerby.services.audit.embedder_validation import compare_embedders

        retrieval = self._get_retrieval(create=True)
        return retrieval.reembed_views(
            name, people_path, _get_account_name(), progress or _ignore_progress, compare_embedders
        )

    def retention(self) -> float:
        """Return the number of days after which a source is erased, or 0 for no limit."""
        return self._retrieval.get_retention()

    def set_retention(
        self, days: float, *, dry_run: bool = False, yes: bool = True, confirmed: Iterable[Source | str] = ()
    ) -> list[Source]:
        """Erase sources older than `days`, now and in future. Return those that this call erased.

        The options are those of `forget`. The period is set only if the erasure is carried out.
        """
        days = arguments.to_float(days, "days")
        options = _build_erasure_options(dry_run, yes, confirmed)
        return self._get_retrieval(create=not options.dry_run).set_retention(
            days, _get_account_name(), options
        )

    def check(self, *, progress: Callable[[float], None] | None = None) -> list[Fault]:
        """Verify the store, rebuild what can be rebuilt, and return the faults found."""
        arguments.check_callback(progress, "progress")
        return self._retrieval.check_store(progress or _ignore_progress)

    def log(self) -> list[LogEntry]:
        """Return the query log, oldest entry first."""
        return self._retrieval.list_log_entries()

    def verify_log(self, anchor: str | None = None) -> str:
        """Return the log's newest hash. Raises `StoreError` if it was changed or lacks the hash `anchor`."""
        return self._retrieval.verify_log(arguments.to_optional_text(anchor, "anchor"))

    @property
    def _retrieval(self) -> ArchiveSession:
        return self._get_retrieval(create=False)

    def _get_retrieval(self, create: bool) -> ArchiveSession:
        """Return the backend, opening it if necessary. `create` permits creating the store."""
        with self._opening_lock:
            if self._opened_retrieval is None:
                self._opened_retrieval = self._open_retrieval(create)
            return self._opened_retrieval

    def _build_scope(
        self,
        camera: str | None,
        source: SourceLike | None,
        label: str | None,
        color: str | None,
        after: Clock | None,
        before: Clock | None,
    ) -> Scope:
        """Validate the filter arguments of `search` and `sightings`, and return them as a `Scope`."""
        lower_bound, upper_bound = parse_time_bounds(after, before)
        scope = Scope(
            camera=arguments.to_optional_text(camera, "camera"),
            label=arguments.to_optional_text(label, "label"),
            color=arguments.to_optional_text(color, "color"),
            after=lower_bound,
            before=upper_bound,
        )
        if source is None:
            return scope
        name, *source_ids = resolve_source_name(arguments.get_source_name(source, "source"), self._retrieval)
        return replace(scope, source=name, source_ids=tuple(source_ids))


def _find_directories_without_media(paths: list[Path], outcomes: list[Outcome]) -> list[Path]:
    """Return those of `paths` under which `outcomes` lists files, but no video or photo."""
    has_media: dict[Path, bool] = {}
    for outcome in outcomes:
        is_media = outcome.status != "skipped" or bool(outcome.source_id)
        for path in (Path(outcome.path), *Path(outcome.path).parents):
            has_media[path] = has_media.get(path) or is_media
    return [path for path in paths if has_media.get(path) is False]


def _to_image_list(image: ImageLike | list[ImageLike] | tuple[ImageLike, ...] | None) -> list[ImageLike]:
    if image is None:
        return []
    return list(image) if isinstance(image, list | tuple) else [image]


def _parse_recorded_at(value: Clock | None, timezone: str | None) -> datetime | None:
    """Return `value` as an aware datetime. `timezone` applies if `value` has no UTC offset."""
    if value is None:
        return None
    zone = None if timezone is None else parse_timezone(timezone)
    recorded_at = localize_user_time(parse_period(value, "recorded_at").first, zone, "recorded_at")
    try:
        return recorded_at.astimezone()
    except (ValueError, OverflowError, OSError) as error:
        raise UsageError(f"recorded_at={value!r} is out of range") from error


def _build_erasure_options(dry_run: bool, yes: bool, confirmed: Iterable[Source | str]) -> ErasureOptions:
    confirmed_ids = [
        arguments.get_source_name(source, "confirmed") for source in arguments.to_list(confirmed)
    ]
    return ErasureOptions(
        arguments.to_bool(dry_run, "dry_run"), arguments.to_bool(yes, "yes"), frozenset(confirmed_ids)
    )


def _validate_purpose(purpose: str | None) -> str:
    return arguments.to_optional_text(purpose, "purpose") or ""


def _get_account_name() -> str:
    """Return the name of the account that runs this process. `getpass` alone would trust $USER."""
    try:
        import pwd

        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        return f"uid {os.getuid()}"
    except ImportError:
        return getpass.getuser()


def _ignore_progress(_: object) -> None:
    pass
