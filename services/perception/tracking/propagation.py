"""Propagates detected boxes forward and backward by optical flow, into frames with no such detection."""

import math
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import cv2
import numpy as np

from passerby.services.perception.motion import optical_flow
from passerby.services.perception.person_thresholds import PROPAGATION_CERTAIN_SCORE, PROPAGATION_FIRM_SCORE
from passerby.services.perception.scheduling.keyframe_scheduler import BoxSelector, FrameRecord
from passerby.services.perception.tracking.association import associate_boxes
from passerby.shared import geometry
from passerby.shared.geometry import Array, BoxArray, Boxes, Mask, ScoreArray
from passerby.shared.images import get_image_size

_MAX_PROPAGATION_SECONDS = 2.0
"""A box is propagated this long in each direction, which bridges twice this time between two detections."""
_MIN_BUFFERED_FRAMES = 2
_MAX_BUFFERED_FRAMES = 240
_GROWTH_PER_SECOND = 0.12
"""The fraction of its size by which each side of a propagated box expands, to allow for drift."""
_MIN_SIZE_RATIO = 0.9
_MAX_SIZE_RATIO = 1.25
"""Limits relative to the detected size. Flow on a box that is mostly background changes it without bound."""
_MAX_CHANGED_FRACTION = 0.15
"""A box is unchanged if at most this fraction of its pixels differs from the frame of its detection."""
_MIN_REDETECTION_IOU = math.nextafter(0.45, 1)
"""A firm detection replaces a propagated box if their IoU exceeds 0.45."""
_SEARCHED_IOA = 0.99
"""A box was searched by an ROI pass if more than this fraction of it is inside the ROI."""
_DETECTION_MARGIN = 0.05
_REDUNDANT_FRACTION = 0.95
"""A box is redundant if firm detections, expanded by `_DETECTION_MARGIN`, cover more than this fraction."""
_EDGE_MARGIN_PIXELS = 2
_EDGE_MARGIN_FRACTION = 0.1
"""A box is at the frame's edge within `_EDGE_MARGIN_PIXELS` plus this fraction of its own size."""


@dataclass(eq=False)
class FrameRegions:
    """The boxes to redact in one frame."""

    record: FrameRecord
    gray_image: Array
    """uint8 (height, width): `record.small_image` in grayscale."""
    detected_boxes: Boxes
    """The boxes selected from this frame's own detections."""
    scores: ScoreArray
    """The score of each of `detected_boxes`."""
    propagated_boxes: list[Boxes] = field(default_factory=list)

    @property
    def inferred_boxes(self) -> Boxes:
        """The boxes that come from motion or from other frames, and not from this frame's detections."""
        return np.vstack([self.record.motion_boxes, *self.propagated_boxes])

    @property
    def all_boxes(self) -> Boxes:
        return np.vstack([self.detected_boxes, self.inferred_boxes])


@dataclass(eq=False)
class _PropagatedBox:
    """A box that is being propagated from the frame `origin`. Coordinates are motion frame pixels."""

    origin: FrameRecord
    detected_box: BoxArray
    score: float
    box: BoxArray
    """The position in the frame that the propagation has reached."""
    velocity: Array = field(default_factory=lambda: np.zeros(2))
    """float (2,): x and y, in pixels per frame."""

    def get_age_seconds(self, record: FrameRecord) -> float:
        """Return the time between `origin` and `record`, in either direction."""
        return abs(record.time - self.origin.time)

    def is_unchanged_in(self, record: FrameRecord) -> bool:
        """Return whether the pixels of `detected_box` are the same in `record` as in `origin`."""
        changed = record.differs_from(self.origin)[geometry.to_slices(self.detected_box)]
        return bool(changed.mean() <= _MAX_CHANGED_FRACTION)


def propagate_boxes(records: Iterable[FrameRecord], select_boxes: BoxSelector) -> Iterator[FrameRegions]:
    """Yield the regions of each of `records` in order, with the boxes from `select_boxes` propagated.

    The output lags by a few seconds of video, because a later detection adds boxes to earlier frames.
    """
    buffer: deque[FrameRegions] = deque()
    forward_boxes: list[_PropagatedBox] = []
    for record in records:
        current = _create_frame_regions(record, select_boxes)
        if buffer:
            forward_boxes = _propagate_one_frame(forward_boxes, buffer[-1], current)
        forward_boxes += _start_propagation(current)
        _propagate_backward(current, buffer)
        buffer.append(current)
        while _is_oldest_frame_complete(buffer):
            yield buffer.popleft()
    yield from buffer


def _create_frame_regions(record: FrameRecord, select_boxes: BoxSelector) -> FrameRegions:
    """Return the regions of `record` with only its own detections."""
    gray_image = cv2.cvtColor(record.small_image, cv2.COLOR_RGB2GRAY)
    if record.detections is None:
        return FrameRegions(record, gray_image, geometry.to_boxes([]), np.zeros(0))
    boxes, scores = select_boxes(record.detections, record.time)
    return FrameRegions(record, gray_image, boxes, scores)


def _is_oldest_frame_complete(buffer: deque[FrameRegions]) -> bool:
    """Return whether the first frame of `buffer` is beyond the reach of backward propagation."""
    if len(buffer) > _MAX_BUFFERED_FRAMES:
        return True
    buffered_seconds = buffer[-1].record.time - buffer[0].record.time
    return len(buffer) > _MIN_BUFFERED_FRAMES and buffered_seconds > _MAX_PROPAGATION_SECONDS


def _start_propagation(regions: FrameRegions) -> list[_PropagatedBox]:
    """Return a new `_PropagatedBox` for each detected box of `regions`."""
    boxes = regions.detected_boxes * regions.record.box_scale
    return [
        _PropagatedBox(regions.record, detected_box=box, score=score, box=box)
        for box, score in zip(boxes, regions.scores, strict=True)
    ]


def _propagate_backward(current: FrameRegions, earlier_frames: deque[FrameRegions]) -> None:
    """Add the detected boxes of `current` to `earlier_frames`, newest first, until none remains active."""
    active_boxes = _start_propagation(current)
    source = current
    for target in reversed(earlier_frames):
        active_boxes = _propagate_one_frame(active_boxes, source, target)
        if not active_boxes:
            break
        source = target


def _propagate_one_frame(
    active_boxes: list[_PropagatedBox], source: FrameRegions, target: FrameRegions
) -> list[_PropagatedBox]:
    """Move `active_boxes` from `source` to the adjacent `target`. Add and return those that remain active."""
    if not active_boxes:
        return []
    old_boxes = np.array([active.box for active in active_boxes])
    velocities = np.array([active.velocity for active in active_boxes])
    flow_boxes = optical_flow.track_boxes(source.gray_image, target.gray_image, old_boxes, velocities)

    detected_sizes = geometry.get_sizes(np.array([active.detected_box for active in active_boxes]))
    sizes = np.clip(
        geometry.get_sizes(flow_boxes), _MIN_SIZE_RATIO * detected_sizes, _MAX_SIZE_RATIO * detected_sizes
    )
    centers = geometry.get_centers(flow_boxes)
    new_boxes = np.hstack([centers - sizes / 2, centers + sizes / 2])
    shifts = centers - geometry.get_centers(old_boxes)
    for active, box, shift in zip(active_boxes, new_boxes, shifts, strict=True):
        active.box = box
        active.velocity = shift

    if target.record.detections is not None:
        active_boxes = _remove_superseded_boxes(active_boxes, flow_boxes, target)
    active_boxes = _remove_expired_boxes(active_boxes, target.record)
    if active_boxes:
        target.propagated_boxes.append(_compute_output_boxes(active_boxes, target.record))
    return active_boxes


def _remove_superseded_boxes(
    active_boxes: list[_PropagatedBox], flow_boxes: Boxes, target: FrameRegions
) -> list[_PropagatedBox]:
    """Return the `active_boxes` that the detection pass on `target` does not make unnecessary.

    `flow_boxes` are their positions in `target` before the size limits were applied.
    """
    record = target.record
    firm_boxes = target.detected_boxes[target.scores >= PROPAGATION_FIRM_SCORE]
    firm_mask = record.boxes_to_mask(geometry.expand_boxes(firm_boxes, _DETECTION_MARGIN))
    ious = geometry.compute_iou(flow_boxes, firm_boxes * record.box_scale)
    association = associate_boxes(ious, _MIN_REDETECTION_IOU, one_to_one=False)
    redetected_indices = {row for row, _ in association.matches}
    is_searched = np.ones(len(active_boxes), bool)
    if record.roi is not None:
        is_searched = geometry.compute_ioa(flow_boxes, record.roi * record.box_scale)[:, 0] > _SEARCHED_IOA

    remaining_boxes = []
    for index, active in enumerate(active_boxes):
        # A low-score box lasts for as many seconds as its score, and then until the next detection pass.
        is_weak = active.score < min(PROPAGATION_FIRM_SCORE, active.get_age_seconds(record))
        if is_searched[index] and (index in redetected_indices or is_weak):
            continue
        if not _is_covered(active.box, firm_mask):
            remaining_boxes.append(active)
    return remaining_boxes


def _is_covered(box: BoxArray, mask: Mask) -> bool:
    window = mask[geometry.to_slices(box)]
    return bool(window.size > 0 and window.mean() > _REDUNDANT_FRACTION)


def _remove_expired_boxes(active_boxes: list[_PropagatedBox], record: FrameRecord) -> list[_PropagatedBox]:
    """Return the `active_boxes` that are within the time limit at `record`, or are certain and unchanged.

    A box that is kept beyond the time limit returns to the position at which it was detected.
    """
    remaining_boxes = []
    for active in active_boxes:
        if active.get_age_seconds(record) <= _MAX_PROPAGATION_SECONDS:
            remaining_boxes.append(active)
        elif active.score >= PROPAGATION_CERTAIN_SCORE and active.is_unchanged_in(record):
            active.box = active.detected_box
            remaining_boxes.append(active)
    return remaining_boxes


def _compute_output_boxes(active_boxes: list[_PropagatedBox], record: FrameRecord) -> Boxes:
    """Return the boxes to redact in `record` for `active_boxes`, expanded by age, in full-frame pixels."""
    boxes = np.array([active.box for active in active_boxes])
    detected_boxes = np.array([active.detected_box for active in active_boxes])
    ages = np.array([active.get_age_seconds(record) for active in active_boxes])
    # Optical flow loses a person who is leaving the frame, so the detected position is redacted too.
    edge_distances = np.abs(detected_boxes - geometry.get_frame_box(get_image_size(record.small_image)))
    edge_margins = _EDGE_MARGIN_PIXELS + _EDGE_MARGIN_FRACTION * np.tile(
        geometry.get_sizes(detected_boxes), 2
    )
    is_leaving = (edge_distances < edge_margins).any(1) & (ages < _MAX_PROPAGATION_SECONDS / 2)
    boxes = np.vstack([boxes, detected_boxes[is_leaving]])
    ages = np.concatenate([ages, ages[is_leaving]])
    growth = _GROWTH_PER_SECOND * np.minimum(ages, _MAX_PROPAGATION_SECONDS)
    return geometry.expand_boxes(boxes, growth[:, None]) / record.box_scale
