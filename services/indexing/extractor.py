"""Runs perception and the guard on a file or a query image. It has no access to the store."""

from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Protocol

from passerby.services.embedding.embedder import Embedder
from passerby.services.guard import photo_filter
from passerby.services.guard.privacy_guard import ClearedSighting, ClearedView, PrivacyGuard
from passerby.services.guard.track_filter import TrackFilter
from passerby.services.guard.view_selection import SightingCandidate, ViewSelectionPolicy
from passerby.services.perception.detection_pass import compute_full_frame_scale
from passerby.services.perception.detections import Detector
from passerby.services.perception.detectors.detr import Detr
from passerby.services.perception.detectors.rotation import RotationFallbackDetector
from passerby.services.perception.person_thresholds import LIKELY_PERSON_SCORE
from passerby.services.perception.scheduling.motion_scheduler import TrackingUpdate, track_video
from passerby.services.redaction import previews
from passerby.services.redaction.person_regions import GuardedDetector
from passerby.shared.config.settings import Settings
from passerby.shared.images import get_image_size
from passerby.shared.media.photo import Photo
from passerby.shared.media.query_image import QueryImage
from passerby.shared.media.reading import open_media
from passerby.shared.media.time_selection import MetadataTime
from passerby.shared.media.video import Video
from passerby.shared.records import Still
from passerby.shared.runtime.network import choose_device

_CANDIDATE_BATCH_SIZE = 16
"""The number of candidates that the guard checks together."""
_PAPER_PROFILE_MAX_VIEWS = 600
"""Five minutes of an object at two frames a second. Views wait in memory until their track ends."""
_REJECTED_REASON = "every view of it may show a person, or only the surroundings of one"
_NO_OBJECT_REASON = "no object was found, apart from what people wear or carry"


@dataclass(frozen=True)
class ExtractionBatch:
    """Some cleared sightings of a source."""

    sightings: list[ClearedSighting]
    done: float
    """The fraction of the source that has been read."""


@dataclass(frozen=True)
class ExtractionSummary:
    """What is known once a source has been read to its end."""

    seconds: float
    """The decoded duration. A photo has 0."""
    metadata_time: MetadataTime
    people_kept_out: int
    damage: str = ""
    """Describes the part of the file that could not be decoded, if any."""
    empty_reason: str = ""
    """Why nothing was stored. It applies only if no batch had a sighting."""


class ExtractorBackend(Protocol):
    """An `Extractor`, in this process or another."""

    def extract_sightings(self, path: Path) -> Generator[ExtractionBatch | ExtractionSummary]: ...

    def validate_query_image(self, example: QueryImage) -> list[ClearedView]: ...

    def render_still(self, path: Path, time: float) -> Still: ...

    def render_clip(self, path: Path, start: float, end: float) -> bytes: ...


class Extractor:
    """Produces cleared views and masked previews. Each model is loaded on first use.

    `embedder` must be the guard's own model.
    """

    def __init__(self, settings: Settings, embedder: Embedder) -> None:
        self._settings = settings
        self._embedder = embedder
        self._is_fast_profile = settings.profile == "fast"

    def extract_sightings(self, path: Path) -> Generator[ExtractionBatch | ExtractionSummary]:
        """Yield the sightings of the photo or video at `path` in batches, then one summary."""
        with open_media(path) as media:
            if isinstance(media, Photo):
                yield from self._extract_from_photo(media)
            else:
                yield from self._extract_from_video(media)

    def load_models(self, indexing: bool) -> None:
        """Load the models for image queries now and, if `indexing`, also those for indexing."""
        _ = self.guard
        if indexing:
            _ = self._view_policy

    def validate_query_image(self, example: QueryImage) -> list[ClearedView]:
        """Return the views of `example` that a search may use. Raise `Refused` if it shows a person."""
        return self.guard.validate_query_image(example.image, example.box)

    def render_still(self, path: Path, time: float) -> Still:
        """Return the frame of `path` at `time` seconds, with people masked."""
        return self._still_renderer(path, time)

    def render_clip(self, path: Path, start: float, end: float) -> bytes:
        """Return an MP4 of `path` from `start` to `end` seconds, with people masked."""
        return previews.render_clip(path, start, end, self.detector)

    def _extract_from_photo(self, photo: Photo) -> Iterator[ExtractionBatch | ExtractionSummary]:
        scale = None if self._is_fast_profile else compute_full_frame_scale(get_image_size(photo.image))
        detection_pass = self.guard.detect_photo(photo.image, scale)
        crops = photo_filter.extract_photo_crops(detection_pass, self._view_policy)
        yield ExtractionBatch(self.guard.filter_photo_crops(crops), 1.0)
        person_count = len(detection_pass.detections.select_people(LIKELY_PERSON_SCORE))
        has_candidates = bool(crops.objects or crops.full_image)
        empty_reason = _REJECTED_REASON if has_candidates else _explain_no_candidates(crops)
        yield ExtractionSummary(0.0, MetadataTime.from_media(photo), person_count, photo.damage, empty_reason)

    def _extract_from_video(self, video: Video) -> Iterator[ExtractionBatch | ExtractionSummary]:
        track_filter = TrackFilter(self._view_policy)
        duration = video.duration
        pending_candidates: list[SightingCandidate] = []
        has_candidates = False
        updates = track_video(video, self.detector, self._settings.scan, gated=self._is_fast_profile)
        with closing(updates):
            for update in updates:
                if isinstance(update, TrackingUpdate):
                    pending_candidates += track_filter.process_update(update)
                    time = update.detection_pass.time
                else:
                    time = update  # No detection pass ran, so only the time is reported.
                sightings = []
                if len(pending_candidates) >= _CANDIDATE_BATCH_SIZE:
                    sightings = self.guard.filter_candidates(pending_candidates)
                    has_candidates = True
                    pending_candidates = []
                yield ExtractionBatch(sightings, min(time / duration, 1.0) if duration else 0.0)
        pending_candidates += track_filter.flush_candidates()
        yield ExtractionBatch(self.guard.filter_candidates(pending_candidates), 1.0)
        empty_reason = _REJECTED_REASON if has_candidates or pending_candidates else _NO_OBJECT_REASON
        yield ExtractionSummary(
            video.decoded_seconds,
            MetadataTime.from_media(video),
            track_filter.people_kept_out,
            video.damage,
            empty_reason,
        )

    @cached_property
    def guard(self) -> PrivacyGuard:
        return PrivacyGuard(self.detector, self._embedder)

    @cached_property
    def detector(self) -> Detector:
        """DETR, or the open-vocabulary detector together with the people whom DETR finds."""
        settings = self._settings
        device = choose_device(settings.device)
        if not (settings.grounding_dino and settings.vocabulary):
            return RotationFallbackDetector(Detr(device))
        from passerby.services.perception.detectors.open_vocabulary import OpenVocabularyDetector

        return GuardedDetector(
            OpenVocabularyDetector(settings.vocabulary, settings.grounding_dino, device),
            RotationFallbackDetector(Detr(device)),
        )

    @cached_property
    def _still_renderer(self) -> previews.StillRenderer:
        return previews.StillRenderer(self.detector)

    @cached_property
    def _view_policy(self) -> ViewSelectionPolicy:
        """A few boxes per object in the fast profile, and every segmented crop in the paper profile."""
        if self._is_fast_profile:
            return ViewSelectionPolicy(self._settings.views)
        from passerby.services.perception.segmentation.sam import Segmenter

        segmenter = Segmenter(self._settings.segmenter, choose_device(self._settings.device))
        return ViewSelectionPolicy(
            _PAPER_PROFILE_MAX_VIEWS, merges_similar_views=False, segmenter=segmenter.segment_boxes
        )


def _explain_no_candidates(photo: photo_filter.PhotoCrops) -> str:
    """Return why `photo` has no crop to check."""
    if len(photo.people.boxes):
        return "people, or shapes that may be people, fill too much of it, and no other object was found"
    return "it is too small to tell an object from a person"
