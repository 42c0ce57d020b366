"""Stills and clips of a source with every person masked. No other pixels leave this module."""

import io
from collections.abc import Iterator
from pathlib import Path

from passerby.services.perception.detections import Detections, Detector
from passerby.services.perception.image_detection import FRAME_PLAN, PHOTO_PLAN, DetectionPlan, detect_image
from passerby.services.redaction.frame_redaction import FrameRedactor, compute_video_regions, mask_regions
from passerby.services.redaction.person_regions import FRAME_POLICY, compute_redaction_regions
from passerby.shared.errors import BadInputError
from passerby.shared.geometry import BoxArray, Boxes
from passerby.shared.hashing import compute_short_hash
from passerby.shared.images import RgbImage, get_image_size, shrink_to_fit, to_jpeg
from passerby.shared.media.photo import Photo
from passerby.shared.media.reading import open_media
from passerby.shared.media.video import Frame, Video
from passerby.shared.media.writing import write_video
from passerby.shared.records import Still

_MAX_STILL_SIDE_PIXELS = 2560
_MAX_CACHED_IMAGES = 64
_CONTEXT_SECONDS = 1.0
"""The time on each side that is also searched, because any one detection pass may miss a person."""
_SAMPLE_INTERVAL_SECONDS = 0.0999
_TIME_TOLERANCE_SECONDS = 1e-3


class StillRenderer:
    """Renders masked stills. It caches recent detections, so a step in time usually needs one new pass."""

    def __init__(self, detector: Detector) -> None:
        self._detector = detector
        self._redactor = FrameRedactor(self._detect_frame)
        self._cache: dict[tuple[DetectionPlan, int], Detections] = {}

    def __call__(self, path: Path, time: float) -> Still:
        """Return the photo at `path`, or the frame of that video at `time` seconds, with people masked."""
        with open_media(path) as media:
            if isinstance(media, Photo):
                detections = self._detect_cached(media.image, PHOTO_PLAN)
                return _build_still(
                    media.image, compute_redaction_regions(detections, FRAME_POLICY).boxes, 0.0
                )
            neighbors = list(_sample_frames(media, time - _CONTEXT_SECONDS, time + _CONTEXT_SECONDS, time))
            started_count = sum(neighbor.time <= time + _TIME_TOLERANCE_SECONDS for neighbor in neighbors)
            frame = neighbors[max(started_count - 1, 0)]
            if frame.time < time - _CONTEXT_SECONDS:
                # `time` is in a gap of the recording, so `neighbors` lacks the frames before this one.
                return self(path, frame.time)
            regions = self._redactor.find_still_regions(frame, neighbors)
            return _build_still(frame.image, regions.all_boxes, frame.time)

    def _detect_frame(self, image: RgbImage, roi: BoxArray | None) -> Detections:
        """Search all of `image`, which includes any `roi`."""
        return self._detect_cached(image, FRAME_PLAN)

    def _detect_cached(self, image: RgbImage, plan: DetectionPlan) -> Detections:
        key = (plan, compute_short_hash(image))
        detections = self._cache.get(key)
        if detections is None:
            detections = detect_image(self._detector, image, plan).detections
            recent_entries = list(self._cache.items())[-_MAX_CACHED_IMAGES:]
            self._cache = dict(recent_entries) | {key: detections}
        return detections


def render_clip(path: Path, start: float, end: float, detector: Detector) -> bytes:
    """Return a masked, silent MP4 of `path` from `start` to `end` seconds, at about ten frames a second."""
    with open_media(path) as media:
        if isinstance(media, Photo):
            raise BadInputError(f"a photo has no clip, so start={start:g} s and end={end:g} s select nothing")
        frames = list(_sample_frames(media, start - _CONTEXT_SECONDS, end + _CONTEXT_SECONDS, start))
        if not any(_overlaps_interval(frame, start, end) for frame in frames):
            raise BadInputError(f"the recording has no frame between start={start:g} s and end={end:g} s")
        masked_frames = (
            (frame, mask_regions(frame.image, boxes))
            for frame, boxes in zip(frames, compute_video_regions(frames, detector), strict=True)
            if _overlaps_interval(frame, start, end)
        )
        buffer = io.BytesIO()
        write_video(buffer, ".mp4", media, masked_frames)
    return buffer.getvalue()


def _build_still(image: RgbImage, boxes: Boxes, time: float) -> Still:
    """Return `image` as a `Still` at `time`, with `boxes` masked."""
    jpeg = to_jpeg(shrink_to_fit(mask_regions(image, boxes), _MAX_STILL_SIDE_PIXELS))
    return Still(jpeg, time, *get_image_size(image))


def _overlaps_interval(frame: Frame, start: float, end: float) -> bool:
    return start <= frame.time + frame.duration and frame.time <= end


def _sample_frames(video: Video, start: float, end: float, required_time: float) -> Iterator[Frame]:
    """Yield one frame per sample interval from `start` to `end`, and the frame shown at `required_time`."""
    previous = None
    for frame in video.decode_frames_from(max(start, 0)):
        if previous and frame.time >= start:
            # The grid is fixed, so that overlapping requests use the same frames.
            ends_interval = previous.time // _SAMPLE_INTERVAL_SECONDS < frame.time // _SAMPLE_INTERVAL_SECONDS
            is_required = previous.time <= required_time + _TIME_TOLERANCE_SECONDS < frame.time
            if ends_interval or is_required:
                yield previous
        previous = frame
        if frame.time > end:
            break
    if previous is None:
        raise BadInputError(f"no frame of that time could be decoded: start={start:g} s, end={end:g} s")
    yield previous
