"""The regions to mask in each frame of a video, for stills, clips and anonymization."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from av.video.reformatter import VideoReformatter

from passerby.services.perception.detections import Detections, Detector
from passerby.services.perception.image_detection import FRAME_PLAN, detect_image
from passerby.services.perception.scheduling.keyframe_scheduler import (
    DetectFunction,
    FrameRecord,
    detect_keyframes,
)
from passerby.services.perception.tracking.propagation import FrameRegions, propagate_boxes
from passerby.services.redaction.person_regions import (
    FRAME_POLICY,
    add_mask_margin,
    compute_redaction_regions,
)
from passerby.shared.geometry import BoxArray, Boxes, ScoreArray
from passerby.shared.images import RgbImage, fill_boxes
from passerby.shared.media.video import Frame

_NEIGHBOR_OFFSETS_SECONDS = (-1, -0.5, 0.5, 1)
"""The frames that are also searched for a single still, relative to its time."""


@dataclass(frozen=True)
class FrameRedactor:
    """Finds the boxes of `FRAME_POLICY` in keyframes, and propagates them to the frames in between."""

    detect_frame: DetectFunction
    """Searches a box of a frame, or the whole frame for None, with `FRAME_PLAN`."""
    filter_detections: Callable[[Detections, float], Detections] | None = None
    """From the detections of a frame and its time, returns those that count."""
    select_extra_objects: Callable[[Detections], Detections] | None = None
    """Returns the objects that are masked besides people."""
    min_person_score: float = 0.0
    """Above 0, person boxes with a lower score and carried objects are not propagated."""

    def find_video_regions(self, frames: Iterable[Frame], all_frames: bool = False) -> Iterator[FrameRegions]:
        """Yield the regions of each of `frames`, in order. With `all_frames`, every frame is a keyframe."""
        records = detect_keyframes(frames, self.detect_frame, self._select_filtered_boxes, all_frames)
        return self._propagate_boxes(records)

    def find_still_regions(self, frame: Frame, neighbors: Sequence[Frame]) -> FrameRegions:
        """Return the regions of `frame` from searching it and a few of `neighbors`, which must include it."""
        scaler = VideoReformatter()
        records = [FrameRecord.from_frame(neighbor, scaler) for neighbor in neighbors]
        times = np.array([neighbor.time for neighbor in neighbors])
        frame_index = next(index for index, neighbor in enumerate(neighbors) if neighbor is frame)
        nearest_indices = [
            np.abs(times - frame.time - offset).argmin() for offset in _NEIGHBOR_OFFSETS_SECONDS
        ]
        for index in {frame_index, *nearest_indices}:
            records[index].detections = self.detect_frame(neighbors[index].image, None)
        return list(self._propagate_boxes(records))[frame_index]

    def _propagate_boxes(self, records: Iterable[FrameRecord]) -> Iterator[FrameRegions]:
        return propagate_boxes(map(self._filter_record, records), self._select_boxes)

    def _filter_record(self, record: FrameRecord) -> FrameRecord:
        if record.detections is None or not self.filter_detections:
            return record
        return replace(record, detections=self.filter_detections(record.detections, record.time))

    def _select_filtered_boxes(self, detections: Detections, time: float) -> tuple[Boxes, ScoreArray]:
        if self.filter_detections:
            detections = self.filter_detections(detections, time)
        return self._select_boxes(detections, time)

    def _select_boxes(self, detections: Detections, time: float) -> tuple[Boxes, ScoreArray]:
        """Return the boxes to mask for `detections`, and their scores. This is a `BoxSelector`."""
        regions = compute_redaction_regions(detections, FRAME_POLICY)
        is_kept = regions.scores >= self.min_person_score
        boxes = regions.boxes[is_kept]
        scores = regions.scores[is_kept]
        if self.select_extra_objects:
            extra_objects = self.select_extra_objects(detections)
            boxes = np.vstack([boxes, extra_objects.boxes])
            scores = np.concatenate([scores, extra_objects.scores])
        return boxes, scores


def compute_video_regions(frames: Iterable[Frame], detector: Detector) -> Iterator[Boxes]:
    """Yield the boxes to mask in each of `frames`: whoever `detector` finds in it or in nearby frames."""

    def detect_frame(image: RgbImage, roi: BoxArray | None) -> Detections:
        return detect_image(detector, image, FRAME_PLAN, roi).detections

    return (regions.all_boxes for regions in FrameRedactor(detect_frame).find_video_regions(frames))


def mask_regions(image: RgbImage, boxes: Boxes) -> RgbImage:
    """Return a copy of `image` in which `boxes` and their margins are gray."""
    return fill_boxes(image, add_mask_margin(boxes))
