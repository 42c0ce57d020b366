"""The one definition of what is masked: people, and what they wear, hold or carry."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, Self

import numpy as np

from passerby.services.perception.detections import DUPLICATE_IOU, Detections, Detector
from passerby.services.perception.person_thresholds import (
    CONFIDENT_PERSON_SCORE,
    LIKELY_PERSON_SCORE,
    SUSPECTED_PERSON_SCORE,
)
from passerby.shared import geometry
from passerby.shared.geometry import Array, BoolArray, BoxArray, Boxes, ScoreArray
from passerby.shared.images import RgbImage

WORN_LABELS = ("backpack", "handbag", "suitcase", "tie", "umbrella")
_FREE_STANDING_LABELS = (
    *("airplane", "bicycle", "boat", "bus", "car", "motorcycle", "scooter", "train", "truck", "van"),
    *("bench", "fire hydrant", "parking meter", "stop sign", "traffic light"),
    *("bed", "chair", "couch", "dining table", "potted plant"),
    *("oven", "refrigerator", "sink", "toilet", "tv"),
    *("bear", "cow", "dog", "elephant", "giraffe", "horse", "sheep", "zebra"),
)
"""Objects that nobody carries. They are indexed even beside people, with the people masked."""

_MASK_MARGIN_FRACTION = 0.1
"""Masked beyond each side of a box, because boxes clip hair, hands and feet."""
_MASK_MARGIN_PIXELS = 2

_REACH_FRACTION = 0.12
"""How far beyond their box a person holds an object, as a fraction of the box's longer side."""
_MIN_WORN_SCORE = 0.1
"""The object score from which a box with one of `WORN_LABELS` is masked beside a person."""
_CONFIDENT_WORN_SCORE = 0.7
_MAX_CARRIED_AREA_RATIO = 2
"""An object this much larger than every person, such as a wall labelled "kite", is not carried."""
_CARRIER_MARGIN_FRACTION = 0.1
_MIN_ATTACHED_IOA = 0.4

_MIN_GROUP_MEMBER_IOA = 0.8
_MIN_GROUP_AREA_RATIO = 5
_MIN_GROUP_MEMBER_COUNT = 2
_NESTED_IOA = (1 + DUPLICATE_IOU) / 2

_MIN_EXTENDED_WIDTH_RATIO = 0.5
"""The minimum width of an extended box, as a fraction of its height."""
_MAX_HEAD_HEIGHT_PIXELS = 48
_BODY_HEIGHT_IN_HEADS = 3


@dataclass(frozen=True)
class RedactionPolicy:
    """The choices in `compute_redaction_regions` that depend on what the regions are used for."""

    suppression: Literal["none", "duplicates", "nested"] = "none"
    """The person boxes that are dropped. "duplicates" is NMS by IoU. "nested" drops a box inside a box of
    higher score, and a low-score box around several people."""
    extends_boxes: bool = False
    """Whether person boxes are extended to the feet and legs that a detector's box omits."""
    masks_large_worn_objects: bool = False
    """Whether a worn object, such as an umbrella, is masked even if it is far larger than any person."""


VIEW_POLICY = RedactionPolicy()
"""For the views that the guard stores or searches with: every suspected box is masked."""
FRAME_POLICY = RedactionPolicy("nested", extends_boxes=True, masks_large_worn_objects=True)
"""For whole frames and photos that are shown or published."""
INSTANCE_POLICY = RedactionPolicy("duplicates", masks_large_worn_objects=True)
"""For segmenting people one by one, which needs one tight box for each."""


def add_mask_margin(boxes: Boxes) -> Boxes:
    """Return `boxes` expanded by the margin that is masked around each."""
    return geometry.expand_boxes(boxes, _MASK_MARGIN_FRACTION, pixels=_MASK_MARGIN_PIXELS)


def _create_empty_boxes() -> Boxes:
    return geometry.to_boxes([])


@dataclass(frozen=True)
class PersonRegions:
    """The boxes of the people in one image, and of what they carry."""

    likely_boxes: Boxes = field(default_factory=_create_empty_boxes)
    """People from `LIKELY_PERSON_SCORE`."""
    suspected_boxes: Boxes = field(default_factory=_create_empty_boxes)
    """People from `SUSPECTED_PERSON_SCORE`, the likely ones included."""
    carried_boxes: Boxes = field(default_factory=_create_empty_boxes)
    """Objects that they wear, hold or carry."""
    suspected_scores: ScoreArray = field(default_factory=lambda: np.zeros(0))
    """The person score of each of `suspected_boxes`. A tracked box has 1."""

    @classmethod
    def from_detections(
        cls, detections: Detections, tracked_boxes: Boxes | Sequence[BoxArray] = ()
    ) -> "PersonRegions":
        """Return the regions that the guard masks: `compute_redaction_regions` with `VIEW_POLICY`."""
        return compute_redaction_regions(detections, VIEW_POLICY, tracked_boxes)

    @property
    def boxes(self) -> Boxes:
        """The suspected boxes, then the carried ones."""
        return np.vstack([self.suspected_boxes, self.carried_boxes])

    @property
    def scores(self) -> ScoreArray:
        """The person score of each of `boxes`. A carried object has 0."""
        return np.concatenate([self.suspected_scores, np.zeros(len(self.carried_boxes))])

    @property
    def mask_boxes(self) -> Boxes:
        """`boxes` with their margin: the pixels to mask."""
        return add_mask_margin(self.boxes)

    def add_carried_boxes(self, boxes: Boxes) -> Self:
        """Return a copy in which `boxes` are also masked as carried objects."""
        return replace(self, carried_boxes=np.vstack([self.carried_boxes, boxes]))

    def drop_carried_boxes(self) -> Self:
        """Return a copy that masks only people: a query may show a carried bag, to find where it was left."""
        return replace(self, carried_boxes=_create_empty_boxes())

    def find_carried_objects(self, boxes: Boxes, labels: Array | Sequence[str]) -> BoolArray:
        """Return which of `boxes`, with the (N,) `labels`, are worn, held or carried by these people.

        An object must be within reach of a likely person. For `WORN_LABELS`, a suspected person suffices.
        """
        is_near_likely = _is_within_reach(boxes, self.likely_boxes)
        is_near_suspected = _is_within_reach(boxes, self.suspected_boxes)
        is_free_standing = np.array([label in _FREE_STANDING_LABELS for label in labels], bool)
        is_worn = np.array([label in WORN_LABELS for label in labels], bool)
        return (is_near_likely & ~is_free_standing) | (is_near_suspected & is_worn)


def compute_redaction_regions(
    detections: Detections, policy: RedactionPolicy, tracked_boxes: Boxes | Sequence[BoxArray] = ()
) -> PersonRegions:
    """Return the boxes to mask, under `policy`, in the image of `detections`.

    `tracked_boxes` are people whom a tracker knows to be there, even if the detector missed them.
    """
    tracked_boxes = geometry.to_boxes(tracked_boxes)
    suspects = detections[detections.person_scores >= SUSPECTED_PERSON_SCORE]
    likely_boxes = np.vstack([suspects.boxes[suspects.person_scores >= LIKELY_PERSON_SCORE], tracked_boxes])
    carriers = PersonRegions(likely_boxes, np.vstack([suspects.boxes, tracked_boxes]))
    carried_boxes = _select_carried_boxes(detections, carriers, policy)

    if policy.suppression == "duplicates":
        suspects = suspects.apply_nms(suspects.person_scores)
    elif policy.suppression == "nested":
        suspects = _suppress_nested_boxes(suspects)
    suspected_boxes = _extend_boxes(suspects.boxes) if policy.extends_boxes else suspects.boxes
    return PersonRegions(
        likely_boxes,
        np.vstack([suspected_boxes, tracked_boxes]),
        carried_boxes,
        np.concatenate([suspects.person_scores, np.ones(len(tracked_boxes))]),
    )


def find_attached_objects(
    detections: Detections, carrier_boxes: Boxes, labels: Sequence[str] = WORN_LABELS
) -> BoolArray:
    """Return which `detections` have one of `labels` and lie on one of `carrier_boxes`.

    A confident worn object, such as an umbrella overhead, need only touch a carrier.
    """
    has_label = np.isin(detections.labels, labels) & (detections.scores >= _MIN_WORN_SCORE)
    is_confident = np.isin(detections.labels, WORN_LABELS) & (detections.scores >= _CONFIDENT_WORN_SCORE)
    touches_carrier = geometry.compute_intersections(detections.boxes, carrier_boxes).any(1)
    return (has_label & is_on_carrier(detections.boxes, carrier_boxes)) | (is_confident & touches_carrier)


def is_on_carrier(boxes: Boxes, carrier_boxes: Boxes) -> BoolArray:
    """Return which of `boxes` have more than `_MIN_ATTACHED_IOA` of their area on one of `carrier_boxes`."""
    expanded_carriers = geometry.expand_boxes(carrier_boxes, _CARRIER_MARGIN_FRACTION)
    return np.asarray((geometry.compute_ioa(boxes, expanded_carriers) > _MIN_ATTACHED_IOA).any(1))


def _is_within_reach(boxes: Boxes, person_boxes: Boxes) -> BoolArray:
    reach_boxes = geometry.expand_by_longer_side(person_boxes, _REACH_FRACTION)
    return np.asarray(geometry.compute_intersections(boxes, reach_boxes).any(1))


def _select_carried_boxes(detections: Detections, carriers: PersonRegions, policy: RedactionPolicy) -> Boxes:
    """Return the boxes of the `detections` that `carriers` wear, hold or carry."""
    may_be_worn = np.isin(detections.labels, WORN_LABELS) & (detections.scores >= _MIN_WORN_SCORE)
    objects = detections[detections.is_confident | may_be_worn]
    max_area = _MAX_CARRIED_AREA_RATIO * geometry.compute_areas(carriers.suspected_boxes).max(initial=0)
    is_carried = carriers.find_carried_objects(objects.boxes, objects.labels)
    is_carried &= geometry.compute_areas(objects.boxes) <= max_area
    if policy.masks_large_worn_objects:
        is_carried |= find_attached_objects(objects, carriers.likely_boxes)
    return objects.boxes[is_carried]


def _suppress_nested_boxes(suspects: Detections) -> Detections:
    """Return `suspects` without boxes inside a box of higher score, and without low-score group boxes.

    A box around a whole group would mask the street between people who each have their own box.
    """
    member_boxes = suspects.select_people(CONFIDENT_PERSON_SCORE).boxes
    is_inside = geometry.compute_ioa(member_boxes, suspects.boxes) > _MIN_GROUP_MEMBER_IOA
    min_group_areas = _MIN_GROUP_AREA_RATIO * geometry.compute_areas(member_boxes)[:, None]
    member_counts = (is_inside & (geometry.compute_areas(suspects.boxes) > min_group_areas)).sum(0)
    is_likely = suspects.person_scores >= LIKELY_PERSON_SCORE
    suspects = suspects[is_likely | (member_counts < _MIN_GROUP_MEMBER_COUNT)]
    is_nested = geometry.compute_ioa(suspects.boxes, suspects.boxes) > _NESTED_IOA
    return suspects[geometry.apply_nms(is_nested, suspects.person_scores)]


def _extend_boxes(boxes: Boxes) -> Boxes:
    """Return the person `boxes` extended to the body parts that they may omit."""
    widths, heights = geometry.get_sizes(boxes).T
    # The box of a person seen from the side is narrow, and omits the trailing foot.
    side_margins = (_MIN_EXTENDED_WIDTH_RATIO * heights - widths).clip(0) / 2
    extended = boxes + np.outer(side_margins, [-1, 0, 1, 0])
    # A small square box is a head above a sign or a wall, below which the legs may show.
    is_head = (heights < _MAX_HEAD_HEIGHT_PIXELS) & (heights < 2 * widths) & (widths < 2 * heights)
    extended[is_head, 3] += _BODY_HEIGHT_IN_HEADS * heights[is_head]
    return extended


class GuardedDetector:
    """A detector that the user configured, plus every box that the guard's own detector would mask.

    No vocabulary, threshold or set of weights can therefore make the guard see fewer people.
    """

    def __init__(self, user_detector: Detector, guard_detector: Detector) -> None:
        self._user_detector = user_detector
        self._guard_detector = guard_detector

    def detect(self, images: Sequence[RgbImage]) -> list[Detections]:
        """Return the joined detections of both detectors for each of `images`."""
        pairs = zip(self._user_detector.detect(images), self._guard_detector.detect(images), strict=True)
        return [user_rows + _select_masked_rows(guard_rows) for user_rows, guard_rows in pairs]


def _select_masked_rows(detections: Detections) -> Detections:
    """Return the people and carried objects in `detections`, as rows that are masked but never indexed."""
    carried = Detections.from_unlabelled_boxes(PersonRegions.from_detections(detections).carried_boxes)
    carried = replace(carried, person_scores=np.full(len(carried), SUSPECTED_PERSON_SCORE))
    rows = detections[detections.person_scores >= SUSPECTED_PERSON_SCORE] + carried
    return replace(
        rows, scores=np.zeros_like(rows.scores), confidence_levels=np.zeros_like(rows.confidence_levels)
    )
