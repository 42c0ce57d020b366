"""A minimal IoU tracker. Its track ids stand in for identities when a video's risk is measured."""

from itertools import count

from passerby.services.perception.tracking.association import associate_boxes
from passerby.shared import geometry
from passerby.shared.geometry import Boxes

_MAX_TRACK_GAP_SECONDS = 5.0
"""After a longer gap in the recording, a person at the same position gets a new track id."""
_BOX_BUFFER = 0.25
"""The fraction of its longer side by which each box is expanded before association."""
_MATCH_IOU = 0.25
"""An assigned pair of buffered boxes shares a track id above this IoU."""


class IouTracker:
    """Associates the boxes of consecutive keyframes by buffered IoU, with no motion model."""

    def __init__(self) -> None:
        self._previous_boxes = geometry.to_boxes([])
        self._previous_ids: list[int] = []
        self._previous_time = 0.0
        self._unused_ids = count()

    def assign_track_ids(self, boxes: Boxes, time: float) -> list[int]:
        """Return a track id for each of `boxes`, the people in the keyframe at `time` seconds."""
        if time - self._previous_time > _MAX_TRACK_GAP_SECONDS:
            self._previous_boxes = geometry.to_boxes([])
        ious = geometry.compute_iou(
            geometry.expand_by_longer_side(boxes, _BOX_BUFFER),
            geometry.expand_by_longer_side(self._previous_boxes, _BOX_BUFFER),
        )
        # As in SORT (Bewley et al., 2016), the threshold applies after the assignment.
        matched_ids = {
            row: self._previous_ids[column]
            for row, column in associate_boxes(ious).matches
            if ious[row, column] > _MATCH_IOU
        }
        track_ids = [
            matched_ids[row] if row in matched_ids else next(self._unused_ids) for row in range(len(boxes))
        ]
        self._previous_boxes = boxes
        self._previous_ids = track_ids
        self._previous_time = time
        return track_ids
