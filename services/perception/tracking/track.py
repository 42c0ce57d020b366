"""The record of one tracked person or object. `Tracker` creates and updates it."""

from dataclasses import dataclass, field
from enum import Enum, auto

import numpy as np

from passerby.shared import geometry
from passerby.shared.geometry import Array, BoxArray, Boxes
from passerby.shared.images import RgbImage


class TrackState(Enum):
    """The motion state of a track. A track that has ended keeps its last state."""

    MOVING = auto()
    """The initial state. The track needs detections to stay alive."""
    STATIONARY = auto()
    """Its pixels have stopped changing. It stays visible without detections while they are unchanged."""


@dataclass(eq=False)
class Track:
    """One person or object over time. Times are seconds from the start of the video."""

    track_id: int
    """Unique within one `Tracker`, and counted from 0 in order of creation."""
    box: BoxArray
    """The current estimate of its position."""
    label: str
    score: float
    confidence_level: int
    """`label`, `score` and this `ConfidenceLevel` are the object reading of the last matched detection."""
    is_person: bool
    """Once true, it stays true."""
    last_seen_time: float
    """When it was last known to be visible: detected, or stationary with unchanged pixels."""
    last_detected_box: BoxArray
    patch: RgbImage
    """The appearance of `last_detected_box`, from `MotionModel.extract_patch`."""
    last_detected_time: float
    last_verified_time: float
    """When a detection pass last confirmed `last_detected_box`, by a detection or by `patch`."""
    start_time: float
    hit_count: int = 1
    """The number of detections, including the one that started the track."""
    state: TrackState = TrackState.MOVING
    stationary_since: float | None = None
    """When background subtraction reported it as a new static object, or None if it never did."""
    miss_count: int = 0
    """Consecutive detection passes that missed a person, or a stationary object that was not occluded."""
    velocity: Array = field(default_factory=lambda: np.zeros(2))
    """float (2,): x and y, in motion frame pixels per second."""

    @property
    def is_stationary(self) -> bool:
        return self.state is TrackState.STATIONARY

    @property
    def is_stationary_object(self) -> bool:
        return self.is_stationary and not self.is_person


def get_track_boxes(tracks: list[Track]) -> Boxes:
    """Return the current box of each of `tracks`."""
    return geometry.to_boxes([track.box for track in tracks])
