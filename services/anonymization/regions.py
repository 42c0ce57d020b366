"""A covered region, and the record of a file's regions that the ledger stores."""

import gzip
import io
import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np
from pycocotools import mask as coco_mask

from passerby.services.perception.tracking.iou_tracker import IouTracker
from passerby.shared import geometry
from passerby.shared.geometry import BoxArray, Boxes, Mask, ScoreArray, Size

PERSON_LABEL = "person"
"""Includes what a person carries, and the motion around them."""
MANUAL_LABEL = "manual"
UNSPECIFIED_LABEL = "unspecified"
"""A propagated box that may be a person or an object of `--also`."""
_CONTAINED_IOA = 0.999


@dataclass(frozen=True, eq=False)
class Region:
    """Pixels of one image that are covered."""

    label: str
    box: BoxArray
    score: float | None = None
    """The detector's score, or None for a box that is labelled, manual, carried or propagated."""
    mask: Mask | None = None
    """Over `box`, which then has whole pixels. Without it, all of `box` is covered."""


def build_regions(label: str, boxes: Boxes, scores: ScoreArray | None = None) -> list[Region]:
    """Return a region for each of `boxes`. A score of 0, like no `scores`, means that there is none."""
    scores = np.zeros(len(boxes)) if scores is None else scores
    return [Region(label, box, float(score) or None) for box, score in zip(boxes, scores, strict=True)]


def regions_to_mask(regions: Sequence[Region], size: Size) -> Mask:
    """Return the pixels that `regions` cover in an image of `size`."""
    mask = geometry.boxes_to_mask(
        geometry.to_boxes([region.box for region in regions if region.mask is None]), size
    )
    for region in regions:
        if region.mask is not None:
            image_slices, region_slices = geometry.get_overlap_slices(region.box, size)
            mask[image_slices] |= region.mask[region_slices]
    return mask


class RegionRecorder:
    """Collects the regions of one file as compressed JSON Lines, with one line per frame."""

    def __init__(self) -> None:
        self.region_counts: Counter[str] = Counter()
        """By label, summed over the frames."""
        self._buffer = io.BytesIO()
        self._stream = gzip.GzipFile(fileobj=self._buffer, mode="wb", compresslevel=1, mtime=0)
        self._trackers: defaultdict[str, IouTracker] = defaultdict(IouTracker)
        self._track_ids: defaultdict[tuple[str, int], int] = defaultdict(count(1).__next__)

    def add_frame(self, time: float, size: Size, regions: Sequence[Region]) -> None:
        """Record the `regions` of the next frame, of `size`, which the output shows at `time` seconds."""
        rows: list[dict[str, Any]] = []
        for label in sorted({region.label for region in regions} | set(self._trackers)):
            distinct = _remove_contained([region for region in regions if region.label == label])
            label_rows = [row for region in distinct if (row := _serialize_region(region, size))]
            boxes = geometry.to_boxes([row["box"] for row in label_rows])
            for row, track in zip(
                label_rows, self._trackers[label].assign_track_ids(boxes, time), strict=True
            ):
                rows.append(row | {"track": self._track_ids[label, track]})
        self.region_counts.update(row["label"] for row in rows)
        self._stream.write(
            json.dumps({"time": round(time, 3), "size": size, "regions": rows}).encode() + b"\n"
        )

    def finish_record(self) -> bytes:
        """Return the record for `read_frames`. No frame can be added afterwards."""
        self._stream.close()
        return self._buffer.getvalue()


def read_frames(record: bytes) -> Iterator[dict[str, Any]]:
    """Yield the "time", "size" and "regions" of each frame in the `record` of a `RegionRecorder`.

    A region has a "label", a "track", a "box" of whole pixels, a "score" and a "mask" in COCO's run-length
    encoding. The last two may be None.
    """
    with gzip.GzipFile(fileobj=io.BytesIO(record)) as stream:
        yield from map(json.loads, stream)


def _remove_contained(regions: list[Region]) -> list[Region]:
    """Return `regions` without those that lie wholly in a covered box among the others."""
    boxes = geometry.to_boxes([region.box for region in regions])
    is_box = np.array([region.mask is None for region in regions], bool)
    is_contained = (geometry.compute_ioa(boxes, boxes) > _CONTAINED_IOA) & is_box
    return [regions[index] for index in geometry.apply_nms(is_contained, geometry.compute_areas(boxes))]


def _serialize_region(region: Region, size: Size) -> dict[str, Any] | None:
    """Return `region` as JSON values, or None if it covers no pixel of an image of `size`."""
    box = geometry.round_outward(geometry.clip_boxes(region.box, size))
    encoded_mask = None
    if region.mask is not None:
        mask = regions_to_mask([region], size)
        if not mask.any():
            return None
        box = geometry.mask_to_box(mask)
        encoded_mask = coco_mask.encode(np.asfortranarray(mask, np.uint8))["counts"].decode()
    if not geometry.compute_areas(box):
        return None
    score = None if region.score is None else round(region.score, 3)
    return {"label": region.label, "box": box.astype(int).tolist(), "score": score, "mask": encoded_mask}
