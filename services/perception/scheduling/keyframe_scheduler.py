"""Schedules the detector for redaction, where every frame is published.

The rule: each pixel of each frame is searched by the detector, or is unchanged from a frame in which the
detector searched it and found nobody there, or is covered. Keyframes are searched whole. Between two
keyframes, changes beside a person are covered, and the detector runs on the region of every other change.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain, pairwise
from typing import Self

import cv2
import numpy as np
from av.video.reformatter import VideoReformatter

from passerby.services.perception.detection_pass import expand_region
from passerby.services.perception.detections import Detections
from passerby.services.perception.image_detection import get_search_scale
from passerby.services.perception.motion.change_detection import ChangeDetector, compute_motion_threshold
from passerby.services.perception.motion.motion_model import compute_pixel_difference, get_motion_frame_size
from passerby.services.perception.person_thresholds import KEYFRAME_PERSON_SCORE
from passerby.shared import geometry
from passerby.shared.geometry import Array, BoxArray, Boxes, Mask, ScoreArray, Size
from passerby.shared.images import RgbImage, get_image_size, resize_image, scale_size
from passerby.shared.media.video import Frame

_KEYFRAME_INTERVAL_SECONDS = 0.75
_TIME_TOLERANCE_SECONDS = 1e-3
_MAX_PENDING_FRAMES = 24
_MAX_REUSE_SECONDS = 3.0
"""An unchanged keyframe reuses detections up to this age. A new search can find a person that one missed."""
_REFERENCE_COUNT = 8
"""Searched frames that are kept, so that a blinking light is searched only once in each of its states."""
_MIN_CHANGED_PIXELS = 4
"""In the comparison image. A person whom the detector can find changes more."""
_PERSON_MARGIN_FRACTION = 0.4
"""A change within this fraction of a person's longer side from their box is covered, not searched."""
_MIN_ROI_SIDE_PIXELS = 320
_ROI_MARGIN_PIXELS = 48
"""Both in pixels of the detector's input. The detector needs context around a change."""
_ROI_MARGIN_FRACTION = 0.1
_MAX_ROI_FRACTION = 0.6
"""A larger region saves little, so the whole frame is searched."""
_NEIGHBORHOOD_KERNEL = np.ones((3, 3), np.uint8)

DetectFunction = Callable[[RgbImage, BoxArray | None], Detections]
"""Searches a box of an image, or all of it for None. Returns boxes in pixels of the image."""
BoxSelector = Callable[[Detections, float], tuple[Boxes, ScoreArray]]
"""From the detections of a frame and its time, returns the boxes to cover and their scores."""


@dataclass(eq=False)
class FrameRecord:
    """What box propagation needs of one frame. Boxes are in full-frame pixels."""

    time: float
    small_image: RgbImage
    """The blurred motion frame."""
    box_scale: Array
    """float (4,): multiplies a box from full-frame pixels into pixels of `small_image`."""
    detections: Detections | None = None
    """None if the detector did not run on this frame."""
    roi: BoxArray | None = None
    """The box to which `detections` are limited, or None if the whole frame was searched."""
    motion_boxes: Boxes = field(default_factory=lambda: geometry.to_boxes([]))
    """Boxes around the pixels that were neither searched nor unchanged. They must be covered."""

    @classmethod
    def from_frame(cls, frame: Frame, scaler: VideoReformatter) -> Self:
        """Return a record of `frame` with no detections. `scaler` is reused between frames."""
        return cls.from_image(frame, frame.scale_to(get_motion_frame_size(frame.size), scaler))

    @classmethod
    def from_image(cls, frame: Frame, image: RgbImage) -> Self:
        """Return a record of `frame` from `image`, a copy of it at the motion frame size or larger."""
        small_image = cv2.blur(resize_image(image, get_motion_frame_size(frame.size)), (3, 3))
        return cls(frame.time, small_image, np.tile(np.array(get_image_size(small_image)) / frame.size, 2))

    def boxes_to_mask(self, boxes: Boxes) -> Mask:
        """Return the mask of the full-frame `boxes` at the size of `small_image`."""
        return geometry.boxes_to_mask(
            geometry.to_boxes(boxes) * self.box_scale, get_image_size(self.small_image)
        )

    def differs_from(self, other: "FrameRecord") -> Mask:
        """Return the pixels of `small_image` that differ from `other` by more than its motion threshold."""
        return compute_pixel_difference(self.small_image, other.small_image) > other.motion_threshold

    @cached_property
    def motion_threshold(self) -> Array:
        """uint8 (height, width): the difference above which each pixel has changed."""
        return compute_motion_threshold(self.small_image)


def detect_keyframes(
    frames: Iterable[Frame], detect: DetectFunction, select_boxes: BoxSelector, all_frames: bool
) -> Iterator[FrameRecord]:
    """Yield a record for each of `frames` in order, with the results of `detect` wherever it ran.

    `select_boxes` chooses the detections to cover. With `all_frames`, every frame is a keyframe.
    """
    scaler = VideoReformatter()
    scheduler = _KeyframeScheduler(detect, select_boxes)
    pending: list[_PendingFrame] = []
    keyframe_time = -np.inf
    for frame, next_frame in pairwise(chain(frames, [None])):
        assert frame
        pending.append(_PendingFrame(frame, scaler))
        is_due = frame.time - keyframe_time > _KEYFRAME_INTERVAL_SECONDS - _TIME_TOLERANCE_SECONDS
        precedes_gap = next_frame is None or next_frame.time - frame.time > _KEYFRAME_INTERVAL_SECONDS
        if all_frames or is_due or precedes_gap or len(pending) >= _MAX_PENDING_FRAMES:
            scheduler.process_interval(pending)
            yield from (pending_frame.record for pending_frame in pending)
            pending = []
            keyframe_time = frame.time


class _PendingFrame:
    """A frame and its comparison image, which is large enough to show the smallest detectable person."""

    def __init__(self, frame: Frame, scaler: VideoReformatter) -> None:
        self.frame = frame
        size = max(get_motion_frame_size(frame.size), scale_size(frame.size, 1 / 3))
        self.image = frame.scale_to(size, scaler)
        self.record = FrameRecord.from_image(frame, self.image)
        self.scale = np.tile(np.array(size) / frame.size, 2)
        self.unverified = np.ones(self.image.shape[:2], bool)
        """The pixels that may show a person."""

    def boxes_to_mask(self, boxes: Boxes) -> Mask:
        """Return the mask of the full-frame `boxes` at the size of the comparison image."""
        return geometry.boxes_to_mask(geometry.to_boxes(boxes) * self.scale, get_image_size(self.image))


@dataclass(frozen=True)
class _Reference:
    """A frame that the detector has searched. Masks have the size of the comparison image."""

    time: float
    detections: Detections
    change_detector: ChangeDetector
    clear_mask: Mask
    """The pixels that were searched and are in no selected box."""
    coverable_mask: Mask
    """The selected boxes and the surroundings of people."""

    def verify_pixels(self, pending: _PendingFrame) -> None:
        """Mark the pixels of `pending` as verified that are clear here and have not changed."""
        if not (pending.unverified & self.clear_mask).any():
            return
        changed = self.change_detector.find_changed_pixels(pending.image)
        # Dilated, so that a person cannot match one reference in some pixels and another in the rest.
        changed = cv2.dilate(changed.view(np.uint8), _NEIGHBORHOOD_KERNEL).view(bool)
        pending.unverified &= changed | ~self.clear_mask


class _KeyframeScheduler:
    """Applies the rule of this module to one keyframe interval at a time."""

    def __init__(self, detect: DetectFunction, select_boxes: BoxSelector) -> None:
        self._detect = detect
        self._select_boxes = select_boxes
        self._keyframe_reference: _Reference | None = None
        self._recent_references: deque[_Reference] = deque(maxlen=_REFERENCE_COUNT)

    def process_interval(self, pending: list[_PendingFrame]) -> None:
        """Complete the records of `pending`: the frames after one keyframe, up to and including the next."""
        *between, keyframe = pending
        previous_reference = self._keyframe_reference
        older_references = [older for older in self._recent_references if older is not previous_reference]
        reference = self._process_keyframe(keyframe)
        if not between:
            return
        assert previous_reference, "the first frame is a keyframe"
        coverable = previous_reference.coverable_mask | reference.coverable_mask
        for frame in between:
            previous_reference.verify_pixels(frame)
            if reference is not previous_reference:
                reference.verify_pixels(frame)
            for older in reversed(older_references):
                if _needs_search(frame, coverable) and frame.record.time - older.time < _MAX_REUSE_SECONDS:
                    older.verify_pixels(frame)

        unsearched = [frame for frame in between if _needs_search(frame, coverable)]
        while unsearched:
            # The middle frame is the most likely to explain the others.
            frame = unsearched.pop(len(unsearched) // 2)
            reference = self._search_changes(frame, frame.unverified & ~coverable)
            coverable |= reference.coverable_mask
            for other in unsearched:
                if _needs_search(other, coverable):
                    reference.verify_pixels(other)
            unsearched = [other for other in unsearched if _needs_search(other, coverable)]
        for frame in between:
            frame.record.motion_boxes = _find_component_boxes(frame.unverified & coverable) / frame.scale

    def _process_keyframe(self, keyframe: _PendingFrame) -> _Reference:
        """Search `keyframe`, unless it is unchanged from the last keyframe that was searched."""
        reference = self._keyframe_reference
        if (
            reference
            and keyframe.record.time - reference.time < _MAX_REUSE_SECONDS
            and not reference.change_detector.find_changed_pixels(keyframe.image).any()
        ):
            keyframe.record.detections = reference.detections
            return reference
        self._keyframe_reference = self._search_frame(keyframe, roi=None)
        return self._keyframe_reference

    def _search_changes(self, pending: _PendingFrame, changed: Mask) -> _Reference:
        """Run the detector on a region around the `changed` mask."""
        roi = _choose_roi(geometry.mask_to_box(changed) / pending.scale, pending.frame.size)
        reference = self._search_frame(pending, roi)
        if roi is not None:
            # The rest of the region is only context: a person there may be cut off, and is covered already.
            windows = (changed[geometry.to_slices(box)] for box in reference.detections.boxes * pending.scale)
            is_on_change = np.array([window.any() for window in windows], bool)
            pending.record.detections = reference.detections[is_on_change]
        return reference

    def _search_frame(self, pending: _PendingFrame, roi: BoxArray | None) -> _Reference:
        """Run the detector on `roi` of `pending`, or on all of it, and keep the frame as a reference."""
        record = pending.record
        record.detections = self._detect(pending.frame.image, roi)
        record.roi = roi
        searched = pending.boxes_to_mask(geometry.get_frame_box(pending.frame.size) if roi is None else roi)
        boxes, scores = self._select_boxes(record.detections, record.time)
        selected = pending.boxes_to_mask(boxes)
        surroundings = geometry.expand_by_longer_side(
            boxes[scores >= KEYFRAME_PERSON_SCORE], _PERSON_MARGIN_FRACTION
        )
        reference = _Reference(
            record.time,
            record.detections,
            ChangeDetector(pending.image),
            clear_mask=searched & ~selected,
            coverable_mask=selected | pending.boxes_to_mask(surroundings),
        )
        pending.unverified &= ~reference.clear_mask
        self._recent_references.append(reference)
        return reference


def _needs_search(frame: _PendingFrame, coverable: Mask) -> bool:
    """Return whether `frame` has enough unverified pixels outside `coverable` to show a person."""
    return bool(np.count_nonzero(frame.unverified & ~coverable) >= _MIN_CHANGED_PIXELS)


def _choose_roi(changed_box: BoxArray, size: Size) -> BoxArray | None:
    """Return a box with context around `changed_box`, or None if the whole frame costs little more."""
    scale = get_search_scale(size)
    roi = geometry.expand_boxes(changed_box, _ROI_MARGIN_FRACTION, _ROI_MARGIN_PIXELS / scale)
    roi = expand_region(geometry.clip_boxes(roi, size), _MIN_ROI_SIDE_PIXELS / scale, size)
    if geometry.compute_areas(roi) > _MAX_ROI_FRACTION * size[0] * size[1]:
        return None
    return geometry.round_outward(roi)


def _find_component_boxes(mask: Mask) -> Boxes:
    """Return the bounding box of each connected component of `mask`."""
    statistics = cv2.connectedComponentsWithStats(mask.view(np.uint8))[2][1:, :4]
    return np.hstack([statistics[:, :2], statistics[:, :2] + statistics[:, 2:]]).astype(float)
