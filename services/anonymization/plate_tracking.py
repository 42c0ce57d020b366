"""Finds the plates of a video's vehicles a few times a second, and moves each with its vehicle in between."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

import cv2
import numpy as np
from av.video.reformatter import VideoReformatter

from passerby.services.perception.detections import Detections
from passerby.services.perception.detectors.plates import build_plates, select_vehicles
from passerby.services.perception.motion import optical_flow
from passerby.services.perception.scheduling.keyframe_scheduler import FrameRecord
from passerby.services.perception.tracking.propagation import FrameRegions
from passerby.shared import geometry
from passerby.shared.geometry import Array, BoxArray, Boxes
from passerby.shared.images import RgbImage, get_image_size, scale_size
from passerby.shared.media.video import Frame

_SEARCH_INTERVAL_SECONDS = 0.3
"""A vehicle whose pixels change is searched this often. A higher value is faster, but lets plates drift."""
_STATIONARY_SEARCH_INTERVAL_SECONDS = 5.0
_MIN_PROPAGATION_SECONDS = 0.4
_MAX_PROPAGATION_SECONDS = 1.5
_PROPAGATION_SECONDS_PER_SCORE = 4.0
"""A plate is propagated in each direction for its score times this, within those limits. The time for which
its vehicle's pixels do not change is not counted."""
_MAX_SIZE_RATIO = 1.5
"""Relative to the detected size. Flow on a box that holds no plate changes its size without bound."""
_MAX_BUFFERED_PIXELS = 250e6
"""Limits the memory of the frames that wait for backward propagation: 30 frames of 4K."""
_MIN_VEHICLE_IOU = 0.6
"""A detected vehicle with a lower IoU with every track is searched at once, so a lost track is replaced."""
_MIN_PLATE_IOU = 0.3
_MAX_CHANGED_FRACTION = 0.005
_GROWTH_PER_SECOND = 0.15
"""The fraction of its size by which each side of a propagated plate expands, to allow for drift."""
_MAX_PARKED_SHIFT_FRACTION = 0.03
"""A vehicle that has moved by less than this fraction of its size may only be occluded."""
_FLOW_SIDE_PIXELS = 960
_MAX_PLATE_HEIGHT_FRACTION = 0.3
_MIN_LARGE_PLATE_ASPECT_RATIO = 1.5
"""A box that is taller than that fraction of its vehicle is a plate only from this width / height."""

PlateSearch = Callable[[RgbImage, Boxes], list[Detections]]
"""Returns the plates of each vehicle box in an image."""


@dataclass(eq=False)
class TrackedFrame:
    """A frame with its regions, and the plates that are detected in it or propagated to it."""

    regions: FrameRegions
    frame: Frame
    scaler: VideoReformatter
    plates: Detections = field(default_factory=lambda: build_plates(geometry.to_boxes([]), np.zeros(0)))
    detected_plate_boxes: Boxes = field(default_factory=lambda: geometry.to_boxes([]))

    @cached_property
    def gray_image(self) -> Array:
        """uint8 (height, width): the frame at a size at which optical flow can follow a plate."""
        size = scale_size(self.frame.size, min(1, _FLOW_SIDE_PIXELS / max(self.frame.size)))
        return cv2.cvtColor(self.frame.scale_to(size, self.scaler), cv2.COLOR_RGB2GRAY)


@dataclass(eq=False)
class _VehicleTrack:
    """A vehicle that was searched in the frame `origin`. Coordinates are full-frame pixels."""

    origin: FrameRecord
    detected_box: BoxArray
    detected_plates: Detections
    box: BoxArray
    plate_boxes: Boxes
    """The current position of each of `detected_plates`."""
    age_seconds: float = 0.0
    """The time since the vehicle last looked as it does in `origin`."""
    velocity: Array = field(default_factory=lambda: np.zeros(2))
    """float (2,): x and y, in motion frame pixels per frame."""

    def advance_frame(self, source: TrackedFrame, target: TrackedFrame) -> None:
        """Move the vehicle and its plates from `source` to the adjacent frame `target`."""
        record = target.regions.record
        changed = record.differs_from(self.origin)[geometry.to_slices(self.detected_box * record.box_scale)]
        if np.count_nonzero(changed) <= _MAX_CHANGED_FRACTION * changed.size:
            self.box = self.detected_box
            self.plate_boxes = self.detected_plates.boxes
            self.age_seconds = 0.0
            return
        self.age_seconds += abs(target.frame.time - source.frame.time)
        small_box = self.box * record.box_scale
        (new_small_box,) = optical_flow.track_boxes(
            source.regions.gray_image, target.regions.gray_image, small_box[None], self.velocity[None]
        )
        self.velocity = geometry.get_centers(new_small_box) - geometry.get_centers(small_box)
        self.box = new_small_box / record.box_scale
        if len(self.plate_boxes):
            # The vehicle's shift is the initial estimate for a plate, and the result if its flow fails.
            scale = np.array(get_image_size(target.gray_image)) / target.frame.size
            shifts = np.tile(self.velocity / record.box_scale[:2] * scale, (len(self.plate_boxes), 1))
            boxes = optical_flow.track_boxes(
                source.gray_image, target.gray_image, self.plate_boxes * np.tile(scale, 2), shifts
            ) / np.tile(scale, 2)
            detected_sizes = geometry.get_sizes(self.detected_plates.boxes)
            sizes = geometry.get_sizes(boxes).clip(detected_sizes, _MAX_SIZE_RATIO * detected_sizes)
            centers = geometry.get_centers(boxes)
            self.plate_boxes = np.hstack([centers - sizes / 2, centers + sizes / 2])

    def remove_plates(self, detected_boxes: Boxes) -> None:
        """Stop propagating the plates that have expired, or that one of `detected_boxes` replaces."""
        max_ages = _PROPAGATION_SECONDS_PER_SCORE * self.detected_plates.scores
        is_current = self.age_seconds <= max_ages.clip(_MIN_PROPAGATION_SECONDS, _MAX_PROPAGATION_SECONDS)
        is_replaced = (geometry.compute_iou(self.plate_boxes, detected_boxes) > _MIN_PLATE_IOU).any(1)
        is_kept = is_current & ~is_replaced
        self.plate_boxes = self.plate_boxes[is_kept]
        self.detected_plates = self.detected_plates[is_kept]

    def is_search_due(self, time: float) -> bool:
        is_old = time - self.origin.time >= _STATIONARY_SEARCH_INTERVAL_SECONDS
        return is_old or self.age_seconds >= _SEARCH_INTERVAL_SECONDS

    def compute_covered_plates(self) -> Detections:
        """Return the plates at their current positions, expanded by their age."""
        boxes = geometry.expand_boxes(self.plate_boxes, _GROWTH_PER_SECOND * self.age_seconds)
        plates = replace(self.detected_plates, boxes=boxes)
        shift = np.abs(geometry.get_centers(self.box) - geometry.get_centers(self.detected_box))
        is_parked = (shift < _MAX_PARKED_SHIFT_FRACTION * geometry.get_sizes(self.detected_box)).all()
        # Whatever passes in front of a parked vehicle drags the flow of its plate along.
        return plates + self.detected_plates if is_parked and self.age_seconds else plates


def track_plates(
    frames: Iterable[tuple[FrameRegions, Frame]], search: PlateSearch | None
) -> Iterator[TrackedFrame]:
    """Yield each of `frames` in order, with the plates that `search` finds. With None, it has no plates.

    The output lags, because a plate is also propagated to the frames before it was first detected.
    """
    scaler = VideoReformatter()
    buffer: deque[TrackedFrame] = deque()
    tracks: list[_VehicleTrack] = []
    for regions, frame in frames:
        current = TrackedFrame(regions, frame, scaler)
        if search is None:
            yield current
            continue
        for track in tracks:
            track.advance_frame(buffer[-1], current)
        new_tracks = _search_due_vehicles(current, tracks, search)
        for track in tracks:
            track.remove_plates(current.detected_plate_boxes)
        tracks = [track for track in tracks if _is_needed(track, frame.time)] + new_tracks
        for track in tracks:
            current.plates += track.compute_covered_plates()
        for track in new_tracks:
            _propagate_backward(replace(track), current, buffer)
        buffer.append(current)
        while len(buffer) > 1 and (
            frame.time - buffer[0].frame.time > _MAX_PROPAGATION_SECONDS
            or len(buffer) * math.prod(frame.size) > _MAX_BUFFERED_PIXELS
        ):
            yield buffer.popleft()
    yield from buffer


def _search_due_vehicles(
    current: TrackedFrame, tracks: list[_VehicleTrack], search: PlateSearch
) -> list[_VehicleTrack]:
    """Return a new track for each vehicle in `current` that none of `tracks` has searched recently."""
    record = current.regions.record
    if record.detections is None:
        return []
    vehicle_boxes = select_vehicles(record.detections)
    recent_boxes = geometry.to_boxes([track.box for track in tracks if not track.is_search_due(record.time)])
    recent_boxes = geometry.clip_boxes(recent_boxes, current.frame.size)
    due_boxes = vehicle_boxes[~(geometry.compute_iou(vehicle_boxes, recent_boxes) >= _MIN_VEHICLE_IOU).any(1)]
    if not len(due_boxes):
        return []
    # `Frame.image` would keep a full RGB copy in the buffer.
    plates_by_vehicle = search(current.frame.scale_to(current.frame.size, VideoReformatter()), due_boxes)
    plates_by_vehicle = list(map(_remove_body_panels, plates_by_vehicle, due_boxes))
    current.detected_plate_boxes = np.vstack([plates.boxes for plates in plates_by_vehicle])
    return [
        _VehicleTrack(record, box, plates, box, plates.boxes)
        for box, plates in zip(due_boxes, plates_by_vehicle, strict=True)
    ]


def _remove_body_panels(plates: Detections, vehicle_box: BoxArray) -> Detections:
    """Return `plates` without the front and rear of a vehicle in side view, which also score as plates."""
    widths, heights = geometry.get_sizes(plates.boxes).T
    is_small = heights <= _MAX_PLATE_HEIGHT_FRACTION * geometry.get_sizes(vehicle_box)[1]
    return plates[is_small | (widths >= _MIN_LARGE_PLATE_ASPECT_RATIO * heights)]


def _is_needed(track: _VehicleTrack, time: float) -> bool:
    """Return whether `track` still has a plate to cover, or still postpones a search."""
    return len(track.plate_boxes) > 0 or not track.is_search_due(time)


def _propagate_backward(
    track: _VehicleTrack, current: TrackedFrame, earlier_frames: deque[TrackedFrame]
) -> None:
    """Add the plates of `track` to `earlier_frames`, newest first, up to their previous detection."""
    source = current
    for target in reversed(earlier_frames):
        if not len(track.plate_boxes):
            return
        track.advance_frame(source, target)
        track.remove_plates(target.detected_plate_boxes)
        target.plates += track.compute_covered_plates()
        source = target
