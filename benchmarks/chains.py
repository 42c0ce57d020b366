"""A reference tracker that links one detector's boxes into chains, against which the product is scored.

It shares no logic with the product's tracker: it uses dense optical flow on every frame.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import cv2
import numpy as np
from scipy.optimize import linear_sum_assignment

from passerby.shared import geometry
from passerby.shared.geometry import BoxArray, Boxes
from passerby.shared.images import scale_size
from passerby.shared.media.video import Frame, Video
from passerby.shared.records import Sighting

_SAMPLE_INTERVAL_SECONDS = 0.5
_MAX_GAP_SECONDS = 1.6
_MIN_UNATTENDED_COUNT = 3
"""Three sampled frames span one second."""
_STATIONARY_IOU = 0.7
_DUPLICATE_IOU = 0.6
_MIN_LINK_IOU = 0.25
_FLOW_SIDE_PIXELS = 320


@dataclass(frozen=True)
class FrameDetections:
    """The detections above 0.5 in one frame, highest score first."""

    time: float
    boxes: Boxes
    labels: list[str]


@dataclass(eq=False)
class Chain:
    """The detections of one object over time."""

    label: str
    box: BoxArray
    """The position that optical flow predicts for the current frame."""
    times: list[float] = field(default_factory=list)
    boxes: list[BoxArray] = field(default_factory=list)
    alone: list[bool] = field(default_factory=list)
    """Whether each of `boxes` overlaps no person's box."""

    @property
    def is_unattended(self) -> bool:
        """Whether it was detected apart from every person for a second in total."""
        return sum(self.alone) >= _MIN_UNATTENDED_COUNT

    @property
    def is_stationary(self) -> bool:
        if len(self.boxes) <= 2:
            return False
        return bool(geometry.compute_iou(self.boxes[0], self.boxes[-1])[0, 0] > _STATIONARY_IOU)

    def matches_any_sighting(self, sightings: list[Sighting]) -> bool:
        """Return whether a concurrent one of `sightings` has a view at its interpolated or its usual box."""
        boxes = geometry.to_boxes(self.boxes)
        for sighting in sightings:
            if sighting.start > self.times[-1] + 0.5 or sighting.end < self.times[0] - 0.5:
                continue
            for view in sighting.views:
                view_box = np.array(view.box)
                interpolated_box = np.array([np.interp(view.time, self.times, values) for values in boxes.T])
                is_concurrent = self.times[0] - 0.25 <= view.time <= self.times[-1] + 0.25
                if is_concurrent and geometry.compute_iou(view_box, interpolated_box)[0, 0] >= 0.4:
                    return True
                if np.median(geometry.compute_iou(view_box, boxes)) >= 0.5:
                    return True
        return False


def link_detections(path: Path, samples: list[FrameDetections]) -> list[Chain]:
    """Link `samples`, the detections in the video at `path`, into one chain per object, by DIS flow."""
    flow = cv2.DISOpticalFlow_create(cv2.DISOPTICAL_FLOW_PRESET_FAST)
    flow.setFinestScale(0)
    flow.setPatchSize(6)
    chains: list[Chain] = []
    pending_samples = list(samples)
    previous_gray = None
    with Video(path) as video:
        for frame in video.decode_frames():
            scale = _FLOW_SIDE_PIXELS / max(frame.size)
            gray = cv2.cvtColor(cv2.resize(frame.image, scale_size(frame.size, scale)), cv2.COLOR_RGB2GRAY)
            active_chains = [chain for chain in chains if frame.time - chain.times[-1] <= _MAX_GAP_SECONDS]
            if active_chains:
                shifts = flow.calc(previous_gray, gray, None)
                for chain in active_chains:
                    inner_box = geometry.expand_boxes(chain.box, -0.25) * scale
                    inner_shifts = shifts[geometry.to_slices(inner_box)].reshape(-1, 2)
                    if len(inner_shifts):
                        chain.box = chain.box + np.tile(np.median(inner_shifts, 0), 2) / scale
            if pending_samples and frame.time >= pending_samples[0].time - 1e-3:
                # A stationary object stays one chain through any gap. It matches only by its last detection.
                dormant_chains = [
                    chain for chain in chains if chain not in active_chains and chain.is_stationary
                ]
                for chain in dormant_chains:
                    chain.box = np.zeros(4)
                chains += _extend_chains(active_chains + dormant_chains, pending_samples.pop(0))
            if not pending_samples:
                break
            previous_gray = gray
    return chains


def _extend_chains(chains: list[Chain], sample: FrameDetections) -> list[Chain]:
    """Append each object in `sample` to the matching one of `chains`. Return new chains for the others."""
    is_person = np.array([label == "person" for label in sample.labels], bool)
    person_boxes = sample.boxes[is_person]
    boxes = sample.boxes[~is_person]
    kept_indices = geometry.apply_nms(
        geometry.compute_iou(boxes, boxes) > _DUPLICATE_IOU, -np.arange(len(boxes))
    )
    boxes = boxes[kept_indices]
    labels = np.array(sample.labels)[~is_person][kept_indices]
    ious = geometry.compute_iou(geometry.to_boxes([chain.box for chain in chains]), boxes)
    last_ious = geometry.compute_iou(geometry.to_boxes([chain.boxes[-1] for chain in chains]), boxes)
    ious = np.maximum(ious, np.where(last_ious > _STATIONARY_IOU, last_ious, 0))
    ious[ious < _MIN_LINK_IOU] = 0
    pairs = zip(*linear_sum_assignment(-ious), strict=True)
    chain_by_box_index = {column: chains[row] for row, column in pairs if ious[row, column]}
    new_chains = []
    for index, box in enumerate(boxes):
        chain = chain_by_box_index.get(index)
        if chain is None:
            chain = Chain(str(labels[index]), box)
            new_chains.append(chain)
        chain.box = box
        chain.times.append(sample.time)
        chain.boxes.append(box)
        chain.alone.append(not geometry.compute_intersections(box, person_boxes).any())
    return new_chains


def sample_frames(video: Video) -> Iterator[Frame]:
    """Yield two frames per second of `video`."""
    next_time = 0.0
    for frame in video.decode_frames():
        if frame.time >= next_time - 1e-3:
            next_time += _SAMPLE_INTERVAL_SECONDS
            yield frame
