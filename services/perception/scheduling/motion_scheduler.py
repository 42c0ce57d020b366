"""Schedules the detector for indexing: it runs only on the frames and regions where something moves.

A full-frame pass runs at a fixed interval and at full resolution. Between those, motion triggers an ROI
pass, which searches only the changed region, at a lower resolution.
"""

from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import chain, pairwise

import cv2
import numpy as np
from av.video.reformatter import VideoReformatter

from passerby.services.perception.detection_pass import (
    DetectionPass,
    compute_full_frame_scale,
    compute_roi_scale,
    detect_region,
    expand_region,
)
from passerby.services.perception.detections import ConfidenceLevel, Detector
from passerby.services.perception.motion.change_detection import (
    FULL_CONTRAST_THRESHOLD,
    compute_motion_threshold,
)
from passerby.services.perception.motion.motion_model import (
    THRESHOLD_UPDATE_SECONDS,
    MotionModel,
    find_sharp_changes,
    get_motion_frame_size,
)
from passerby.services.perception.motion.static_objects import StaticObjectDetector
from passerby.services.perception.tracking.track import Track, get_track_boxes
from passerby.services.perception.tracking.tracker import Tracker
from passerby.services.perception.tracking.tracker_config import TrackerConfig
from passerby.shared import geometry
from passerby.shared.config.perception import ScanSettings
from passerby.shared.geometry import Array, BoxArray, Boxes, Mask
from passerby.shared.images import RgbImage
from passerby.shared.media.video import Frame, Video
from passerby.shared.prefetch import prefetch_items

_SAMPLE_INTERVAL_SECONDS = 0.06
"""The minimum time between the frames that are added to the motion model."""
_PREFETCH_FRAME_COUNT = 8
_YUV_TOLERANCE_LEVELS = (12, 5, 5)
"""Differences of Y, U and V that together stay under the motion threshold at full contrast."""
_TIME_TOLERANCE = 1e-3
"""Absorbs the rounding of timestamps when they are compared with a schedule."""
_MAX_FRAME_INTERVAL_SECONDS = 5.0
"""A longer time between two frames is a gap in the recording, which only a stationary object outlasts."""
_MIN_CHANGED_PIXELS = 12
"""The number of changed motion frame pixels that triggers a detection pass."""
_CAMERA_MOTION_FRACTION = 0.3
"""If more of the frame changes between two detection passes, the camera itself is moving."""
_PERSON_MARGIN_FRACTION = 0.35
"""A change within this fraction of a person's longer side, such as a shadow, is attributed to them."""
_NEW_OBJECT_SECONDS = 8.5
"""For this long after an object has come to rest, every detection pass includes it."""
_MAX_FALSE_TRIGGERS = 4
"""A pixel stops triggering after it has changed, with no track on it, at this many consecutive passes."""
_ROI_MARGIN_FRACTION = 0.1
_ROI_MARGIN_FRAME_FRACTION = 0.04
"""The ROI is expanded by `_ROI_MARGIN_FRACTION` of its size plus this fraction of the frame's longer side."""
_MIN_ROI_SIDE_PIXELS = 256
"""In pixels of the detector's input."""


@dataclass(frozen=True)
class TrackingUpdate:
    """The result of one detection pass. Tracks and `motion` are mutable: read them before the next update."""

    detection_pass: DetectionPass
    is_full_frame: bool
    visible_tracks: list[Track]
    person_boxes: Boxes
    """The box of every person track, including those that this pass missed."""
    ended_tracks: list[Track]
    motion: MotionModel


def track_video(
    video: Video,
    detector: Detector,
    settings: ScanSettings,
    gated: bool,
    tracker_config: TrackerConfig | None = None,
) -> Generator[TrackingUpdate | float]:
    """Yield a `TrackingUpdate` for each detection pass on `video`, and the time of each other sampled frame.

    With `gated`, motion decides when and where `detector` runs. Otherwise a full-frame pass runs every
    `settings.interval`. A track that appears in no `ended_tracks` lasts to the end of the video.
    """
    scheduler = None
    with closing(prefetch_items(_sample_frames(video), depth=_PREFETCH_FRAME_COUNT)) as samples:
        for sample, next_sample in pairwise(chain(samples, [None])):
            assert sample
            frame, small_image = sample
            if scheduler is None:
                motion = MotionModel(small_image, frame.size)
                scheduler = _MotionScheduler(motion, detector, settings, gated, tracker_config)
            is_last = next_sample is None or next_sample[0].time - frame.time > _MAX_FRAME_INTERVAL_SECONDS
            yield scheduler.process_frame(frame, small_image, is_last) or frame.time


def _sample_frames(video: Video) -> Iterator[tuple[Frame, RgbImage]]:
    """Yield frames of `video` at the sample interval, each with its image at the motion frame size.

    While the video does not change, the same image object is yielded, which `MotionModel` skips.
    """
    scaler = VideoReformatter()
    next_sample_time = 0.0
    reference_planes = None
    contrast = 1.0
    contrast_time = -np.inf
    for frame in video.decode_frames():
        if frame.time < next_sample_time:
            continue
        next_sample_time = frame.time + _SAMPLE_INTERVAL_SECONDS
        small_size = get_motion_frame_size(frame.size)
        planes = frame.subsample_planes(2 * max(1, max(frame.size) // max(small_size)))
        if not _are_planes_unchanged(planes, reference_planes, contrast):
            small_image = frame.scale_to(small_size, scaler)
            reference_planes = planes
        if frame.time - contrast_time >= THRESHOLD_UPDATE_SECONDS:
            contrast = compute_motion_threshold(small_image).min() / FULL_CONTRAST_THRESHOLD
            contrast_time = frame.time
        yield frame, small_image


def _are_planes_unchanged(
    planes: list[Array] | None, reference_planes: list[Array] | None, contrast: float
) -> bool:
    """Return whether the YUV `planes` equal `reference_planes`, within tolerances scaled by `contrast`."""
    if not planes or not reference_planes:
        return False
    return all(
        plane.shape == reference.shape and cv2.norm(plane, reference, cv2.NORM_INF) <= tolerance * contrast
        for plane, reference, tolerance in zip(planes, reference_planes, _YUV_TOLERANCE_LEVELS, strict=True)
    )


class _MotionScheduler:
    """Decides for each sampled frame whether and where the detector runs, and updates the tracker."""

    def __init__(
        self,
        motion: MotionModel,
        detector: Detector,
        settings: ScanSettings,
        gated: bool,
        tracker_config: TrackerConfig | None,
    ) -> None:
        self._motion = motion
        self._detector = detector
        self._settings = settings
        self._gated = gated
        self._tracker = Tracker(motion, settings.interval, tracker_config)
        self._static_detector = StaticObjectDetector(motion)
        self._next_check_time = 0.0
        self._last_pass_time = -np.inf
        self._last_pass_image = motion.image
        self._last_full_frame_time = -np.inf
        self._last_all_changes_time = -np.inf
        """When a pass last included every changed pixel, and not only the sharp changes."""
        self._person_path_mask = np.zeros(motion.gray_image.shape, bool)
        """The pixels near which a person has been since the last pass."""
        self._false_trigger_counts = np.zeros(motion.gray_image.shape, int)

    def process_frame(self, frame: Frame, small_image: RgbImage, is_last: bool) -> TrackingUpdate | None:
        """Advance to `frame`. Return the update if a detection pass ran on it, and otherwise None.

        `is_last` is true for the last frame of the video, and for the last frame before a gap.
        """
        motion = self._motion
        tracker = self._tracker
        settings = self._settings
        time = frame.time
        follows_gap = time - motion.time > _MAX_FRAME_INTERVAL_SECONDS
        motion.add_frame(small_image, time)
        interrupted_tracks: list[Track] = []
        if follows_gap:
            interrupted_tracks = tracker.end_tracks_at_gap()
            self._next_check_time = time
            self._last_full_frame_time = -np.inf
        tracker.predict_tracks()
        self._person_path_mask |= motion.boxes_to_mask(self._get_person_surroundings())
        if time < self._next_check_time - _TIME_TOLERANCE and not (is_last and self._gated):
            return None
        interval_index = np.floor(time / settings.interval + _TIME_TOLERANCE)
        self._next_check_time = (interval_index + 1) * settings.interval

        change_mask = motion.get_change_mask(self._last_pass_time)
        sharp_mask = change_mask
        if change_mask.any():
            sharp_mask = change_mask & find_sharp_changes(
                self._last_pass_image, motion.image, motion.threshold
            )
        static_boxes = self._static_detector.find_new_objects(tracker.get_person_boxes())
        is_idle_pass_due = is_last or time - self._last_pass_time >= settings.idle_interval - _TIME_TOLERANCE
        is_forced = not self._gated or follows_gap or len(static_boxes) > 0
        if not (is_forced or self._is_pass_triggered(change_mask, sharp_mask, is_idle_pass_due)):
            return None

        is_full_frame = not self._gated or time - self._last_full_frame_time >= settings.survey_interval
        if is_full_frame:
            detection_pass = self._run_full_frame_pass(frame)
        else:
            search_mask = self._select_changes_to_search(change_mask, sharp_mask, is_idle_pass_due)
            detection_pass = self._run_roi_pass(frame, self._choose_roi(search_mask, static_boxes))
        visible_tracks, ended_tracks = tracker.update_tracks(detection_pass, static_boxes)
        self._record_pass(change_mask, visible_tracks)
        return TrackingUpdate(
            detection_pass,
            is_full_frame,
            visible_tracks,
            tracker.get_person_boxes(),
            interrupted_tracks + ended_tracks,
            motion,
        )

    def _run_full_frame_pass(self, frame: Frame) -> DetectionPass:
        self._last_full_frame_time = frame.time
        self._last_all_changes_time = frame.time
        return detect_region(
            self._detector, frame.image, compute_full_frame_scale(frame.size), time=frame.time
        )

    def _run_roi_pass(self, frame: Frame, roi: BoxArray) -> DetectionPass:
        return detect_region(self._detector, frame.image, compute_roi_scale(frame.size, roi), roi, frame.time)

    def _record_pass(self, change_mask: Mask, visible_tracks: list[Track]) -> None:
        """Count a false trigger wherever no track explains `change_mask`, and start the next interval."""
        explained_mask = self._motion.boxes_to_mask(get_track_boxes(visible_tracks)) | self._person_path_mask
        self._false_trigger_counts = np.where(
            change_mask & ~explained_mask, self._false_trigger_counts + 1, 0
        )
        self._person_path_mask[:] = False
        self._last_pass_time = self._motion.time
        self._last_pass_image = self._motion.image

    def _is_pass_triggered(self, change_mask: Mask, sharp_mask: Mask, is_idle_pass_due: bool) -> bool:
        """Return whether the changes since the last pass, or the tracks, require a detection pass.

        If `is_idle_pass_due`, any change counts. Otherwise it must be sharp and not near a person.
        """
        if is_idle_pass_due:
            # Until the track of a missed person has ended, it masks any object that they left behind.
            has_missed_person = any(
                track.is_person and track.last_detected_time < self._last_pass_time
                for track in self._tracker.tracks
            )
            return (
                has_missed_person
                or len(self._get_new_static_boxes()) > 0
                or change_mask.sum() >= _MIN_CHANGED_PIXELS
            )
        unexplained_mask = change_mask & ~self._person_path_mask
        if unexplained_mask.mean() > _CAMERA_MOTION_FRACTION:
            return True
        trigger_mask = unexplained_mask & sharp_mask & (self._false_trigger_counts < _MAX_FALSE_TRIGGERS)
        return trigger_mask.sum() >= _MIN_CHANGED_PIXELS or len(self._find_new_objects_near_people()) > 0

    def _get_person_surroundings(self) -> Boxes:
        return geometry.expand_by_longer_side(self._tracker.get_person_boxes(), _PERSON_MARGIN_FRACTION)

    def _get_new_static_boxes(self) -> list[BoxArray]:
        """Return the boxes of the tracks that background subtraction reported recently.

        The first view of such an object often includes its owner, so it gets further detection passes.
        """
        return [
            track.box
            for track in self._tracker.tracks
            if track.stationary_since is not None
            and self._motion.time - track.stationary_since < _NEW_OBJECT_SECONDS
        ]

    def _find_new_objects_near_people(self) -> Boxes:
        """Return the boxes of new stationary objects beside a person, who may soon pick them up again."""
        min_start_time = max(self._motion.time - _NEW_OBJECT_SECONDS, 0)
        new_tracks = [
            track
            for track in self._tracker.tracks
            if track.is_stationary_object
            and track.start_time > min_start_time
            and track.confidence_level == ConfidenceLevel.CERTAIN
        ]
        boxes = get_track_boxes(new_tracks)
        return boxes[geometry.compute_intersections(boxes, self._get_person_surroundings()).any(1)]

    def _select_changes_to_search(self, change_mask: Mask, sharp_mask: Mask, is_idle_pass_due: bool) -> Mask:
        """Return the pixels that an ROI pass must include: `sharp_mask`, or periodically every change.

        A change that is too faint to distinguish from a shadow is thus searched once per idle interval,
        however much else is moving.
        """
        time = self._motion.time
        previous_time = self._last_all_changes_time
        is_due = is_idle_pass_due or time - previous_time >= self._settings.idle_interval - _TIME_TOLERANCE
        if sharp_mask.any() and not is_due and change_mask.mean() <= _CAMERA_MOTION_FRACTION:
            return sharp_mask
        self._last_all_changes_time = time
        return self._motion.get_change_mask(previous_time)

    def _choose_roi(self, search_mask: Mask, static_boxes: Boxes) -> BoxArray:
        """Return a box with context around `search_mask`, `static_boxes`, all people and all new objects.

        It also includes the whole of each moving track that overlaps one of those.
        """
        motion = self._motion
        box_groups = [
            static_boxes,
            *self._get_new_static_boxes(),
            self._find_new_objects_near_people(),
            self._tracker.get_person_boxes(),
        ]
        if search_mask.any():
            box_groups.append(motion.mask_to_box(search_mask))
        required_boxes = np.vstack(box_groups)
        moving_tracks = [
            track
            for track in self._tracker.tracks
            if track.miss_count == 0 and not motion.is_still(track.box, self._last_pass_time)
        ]
        moving_boxes = get_track_boxes(moving_tracks)
        is_overlapping = geometry.compute_intersections(moving_boxes, required_boxes).any(1)
        roi = geometry.compute_enclosing_box(np.vstack([required_boxes, moving_boxes[is_overlapping]]))
        roi = geometry.expand_boxes(roi, _ROI_MARGIN_FRACTION, _ROI_MARGIN_FRAME_FRACTION * max(motion.size))
        return expand_region(roi, _MIN_ROI_SIDE_PIXELS / compute_roi_scale(motion.size, roi), motion.size)
