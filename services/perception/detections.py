"""The `Detector` protocol, and the `Detections` that a detector returns."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from enum import IntEnum
from typing import Protocol, Self

import numpy as np

from passerby.shared import geometry
from passerby.shared.geometry import Array, BoolArray, Boxes, Indices, ScoreArray
from passerby.shared.images import RgbImage
from passerby.shared.records import UNKNOWN_LABEL

DUPLICATE_IOU = 0.7
"""Non-maximum suppression removes the lower-scoring of two boxes above this IoU."""
_UNLABELLED_SCORE = 0.5


class ConfidenceLevel(IntEnum):
    """An object score on a scale that is comparable between detectors. `FAINT` starts no track."""

    FAINT = 0
    LIKELY = 1
    FIRM = 2
    CERTAIN = 3


@dataclass(frozen=True)
class Detections:
    """A table with one row per box. Each row is scored twice: as an object and as a person."""

    boxes: Boxes
    """In pixels of the image."""
    labels: Array
    """str (N,): the most probable class other than "person"."""
    scores: ScoreArray
    """The probability that the box contains an object."""
    person_scores: ScoreArray
    """The probability that the box contains a person."""
    confidence_levels: Array
    """int (N,): the `ConfidenceLevel` of each of `scores`."""

    @classmethod
    def from_unlabelled_boxes(cls, boxes: Boxes) -> Self:
        """Return objects of unknown class for `boxes` that did not come from a detector."""
        boxes = geometry.to_boxes(boxes)
        row_count = len(boxes)
        return cls(
            boxes,
            labels=np.full(row_count, UNKNOWN_LABEL),
            scores=np.full(row_count, _UNLABELLED_SCORE),
            person_scores=np.zeros(row_count),
            confidence_levels=np.full(row_count, ConfidenceLevel.FIRM),
        )

    @property
    def is_confident(self) -> BoolArray:
        """Which rows pass their detector's threshold for an object."""
        return self.confidence_levels >= ConfidenceLevel.LIKELY

    def __len__(self) -> int:
        return len(self.boxes)

    def __getitem__(self, rows: BoolArray | Indices | np.bool) -> Self:
        """Return the selected `rows`."""
        return type(self)(*(getattr(self, column.name)[rows] for column in fields(self)))

    def __add__(self, other: Self) -> Self:
        """Return these rows followed by those of `other`."""
        names = [column.name for column in fields(self)]
        return type(self)(*(np.concatenate([getattr(self, name), getattr(other, name)]) for name in names))

    def transform_boxes(self, scale: Array, origin: Array) -> Self:
        """Return these rows with their boxes multiplied by `scale` and shifted by `origin`, both (x, y)."""
        return replace(self, boxes=self.boxes * np.tile(scale, 2) + np.tile(origin, 2))

    def select_objects(self) -> Self:
        """Return the rows that score higher as an object than as a person, after class-agnostic NMS."""
        objects = self[self.scores > self.person_scores]
        return objects.apply_nms(objects.scores)

    def select_people(self, min_score: float) -> Self:
        """Return the rows whose person score reaches `min_score` and their object score, after NMS."""
        people = self[(self.person_scores >= min_score) & (self.person_scores >= self.scores)]
        return people.apply_nms(people.person_scores)

    def apply_nms(self, scores: ScoreArray) -> Self:
        """Return the rows that non-maximum suppression by `scores` keeps, highest score first."""
        is_duplicate = geometry.compute_iou(self.boxes, self.boxes) > DUPLICATE_IOU
        return self[geometry.apply_nms(is_duplicate, scores)]


class Detector(Protocol):
    """A model that finds objects and people in images."""

    def detect(self, images: Sequence[RgbImage]) -> list[Detections]:
        """Return the detections in each of `images`, which the caller has resized to one size."""
