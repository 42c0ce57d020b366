"""Regions that a reviewer has added or cleared after inspecting an earlier run."""

from dataclasses import dataclass, field

from passerby.services.perception.detections import Detections
from passerby.shared import geometry
from passerby.shared.errors import BadInputError
from passerby.shared.geometry import Boxes, Size
from passerby.shared.records import Box

_MIN_CLEARED_IOA = 0.7
"""A detection with more than this fraction inside a cleared box is dropped."""
_TIME_TOLERANCE_SECONDS = 0.05
"""Reviewers type times as a video player shows them, which is rounded."""


@dataclass(frozen=True)
class Correction:
    """A box that is covered, or exempt from covering, from `start` to `end` seconds."""

    adds: bool
    """True to cover the box, False to drop the detections in it."""
    box: Box
    start: float
    end: float
    location: str = field(default="", compare=False, repr=False)
    """The file and line that it was read from. It is not part of an output's signature."""


@dataclass(frozen=True)
class Corrections:
    """The corrections of one file."""

    rows: tuple[Correction, ...] = ()

    def validate_bounds(self, size: Size, duration: float | None) -> None:
        """Raise `BadInputError` if a row is wholly outside an image of `size` or starts after `duration` s.

        Otherwise a correction that has no effect would appear to have been applied.
        """
        frame_box = geometry.get_frame_box(size)
        for row in self.rows:
            if not geometry.compute_intersections(geometry.to_boxes(row.box), frame_box).any():
                raise BadInputError(
                    f"{row.location}: the box {row.box} lies outside the image, "
                    f"which is {size[0]} x {size[1]} pixels"
                )
            if duration is not None and row.start > duration:
                raise BadInputError(
                    f"{row.location}: start={row.start:g} s is after the end, at {duration:g} s"
                )

    def get_added_boxes(self, time: float) -> Boxes:
        """Return the boxes to cover at `time` seconds."""
        return self._get_boxes(time, adds=True)

    def get_cleared_boxes(self, time: float) -> Boxes:
        """Return the boxes in which detections are dropped at `time` seconds."""
        return self._get_boxes(time, adds=False)

    def remove_cleared(self, detections: Detections, time: float) -> Detections:
        """Return `detections` without those that lie in a box that is cleared at `time` seconds."""
        ioas = geometry.compute_ioa(detections.boxes, self.get_cleared_boxes(time))
        return detections[~(ioas > _MIN_CLEARED_IOA).any(1)]

    def _get_boxes(self, time: float, adds: bool) -> Boxes:
        boxes = []
        for row in self.rows:
            is_active = row.start - _TIME_TOLERANCE_SECONDS <= time <= row.end + _TIME_TOLERANCE_SECONDS
            if is_active and row.adds == adds:
                boxes.append(row.box)
        return geometry.to_boxes(boxes)
