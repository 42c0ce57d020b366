"""The people and objects that anonymization covers in one image."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import cv2
import numpy as np
from scipy import ndimage

from passerby.services.anonymization.regions import PERSON_LABEL, Region, build_regions
from passerby.services.perception.detections import DUPLICATE_IOU, Detections
from passerby.services.perception.image_detection import MIN_UPRIGHT_ASPECT_RATIO
from passerby.services.perception.person_thresholds import (
    CONFIDENT_PERSON_SCORE,
    INSTANCE_PERSON_SCORE,
    LIKELY_PERSON_SCORE,
    RELIABLE_PERSON_SCORE,
    TINY_INSTANCE_PERSON_SCORE,
)
from passerby.services.perception.segmentation import tile_segmenter
from passerby.services.redaction.person_regions import (
    FRAME_POLICY,
    INSTANCE_POLICY,
    WORN_LABELS,
    PersonRegions,
    add_mask_margin,
    compute_redaction_regions,
    find_attached_objects,
    is_on_carrier,
)
from passerby.shared import geometry
from passerby.shared.geometry import Array, BoxArray, Boxes, Mask, ScoreArray, Size
from passerby.shared.images import RgbImage

_MIN_SEGMENTED_SIDE_PIXELS = 48
_TILE_BORDER_PIXELS = 6
_MIN_MASK_SPAN_FRACTION = 0.6
"""A segmentation mask is used only if it spans this fraction of its box's width and height."""
_MIN_CROP_SUBJECT_HEIGHT_FRACTION = 0.6
"""If no person is this tall in a crop, the whole crop is taken for the person."""
_COVERED_IOA = 0.8
"""A box with more than this fraction inside other people's boxes is probably a part of them."""
_MAX_CONFIDENT_IOA = 0.9
_RIDDEN_LABELS = ("bicycle", "motorcycle")
_MIN_RIDER_IOA = 0.25
_NO_PERSON_REVIEW_PRIORITY = 0.3


def _create_empty_boxes() -> Boxes:
    return geometry.to_boxes([])


@dataclass(frozen=True)
class PersonInstance:
    """One person to cover."""

    box: BoxArray
    is_confident: bool = True
    """Whether it is certainly one whole person on foot, so that a figure may be drawn in their place."""
    mask_logits: Array | None = None
    """float (height, width): the segmenter's output for the tile. Without it, the whole box is covered."""
    score: float | None = None
    """The detector's person score, or None for a person who was not detected."""

    @cached_property
    def tile_box(self) -> BoxArray:
        """The whole-pixel box that this instance's masks span. It may extend beyond the image."""
        return geometry.expand_boxes(tile_segmenter.get_tile_box(self.box), 0, _TILE_BORDER_PIXELS)

    @property
    def tile_size(self) -> Size:
        width, height = geometry.get_sizes(self.tile_box).astype(int)
        return width, height

    @property
    def is_upright(self) -> bool:
        width, height = geometry.get_sizes(self.box)
        return bool(height >= MIN_UPRIGHT_ASPECT_RATIO * width)

    @property
    def is_tiny(self) -> bool:
        """Whether the box is too small to segment."""
        return bool(geometry.get_sizes(self.box).max() < _MIN_SEGMENTED_SIDE_PIXELS)

    @cached_property
    def body_mask(self) -> Mask:
        """The segmentation mask over `tile_box`, or the box if that mask is missing or implausibly small."""
        if self.mask_logits is not None:
            inner_size = np.subtract(self.tile_size, 2 * _TILE_BORDER_PIXELS)
            logits = cv2.resize(self.mask_logits.astype(np.float32), inner_size)
            mask = np.pad(logits > 0, _TILE_BORDER_PIXELS)
            spans = np.array([mask.any(0).sum(), mask.any(1).sum()])
            if (spans >= _MIN_MASK_SPAN_FRACTION * geometry.get_sizes(self.box)).all():
                return ndimage.binary_fill_holes(mask)
        return self.boxes_to_mask(add_mask_margin(self.box))

    def boxes_to_mask(self, boxes: Boxes) -> Mask:
        """Return a mask over `tile_box` of `boxes`, which are in pixels of the image."""
        return geometry.boxes_to_mask(geometry.to_crop_coordinates(boxes, self.tile_box), self.tile_size)


@dataclass(frozen=True)
class RedactionTargets:
    """Everything that a treatment covers in one image."""

    people: list[PersonInstance]
    carried_boxes: Boxes = field(default_factory=_create_empty_boxes)
    fill_regions: list[Region] = field(default_factory=list)
    """Boxes that every treatment covers whole: low-score people, plates, other objects and corrections."""
    review_priority: float = 0.0
    """From 0 to 1: how urgently a human should check this image."""
    is_crop: bool = False
    """Whether the whole image is the box of one person."""
    frame_regions: list[Region] = field(default_factory=list)
    """The boxes of `FRAME_POLICY`, which the box treatment covers as previews and videos do."""

    @classmethod
    def from_detections(
        cls, detections: Detections, size: Size, labelled_boxes: Sequence[BoxArray], is_crop: bool
    ) -> Self:
        """Return the targets in an image of `size`: the people in `detections` and in `labelled_boxes`.

        With `is_crop`, the whole image is a person unless one of those is nearly as tall as the image.
        """
        regions = compute_redaction_regions(detections, INSTANCE_POLICY)
        scores = regions.suspected_scores
        boxes, missed_boxes = _merge_labelled_boxes(regions, labelled_boxes)
        if is_crop:
            reliable_boxes = np.vstack([boxes[scores >= RELIABLE_PERSON_SCORE], *missed_boxes])
            heights = geometry.get_sizes(reliable_boxes)[:, 1]
            if not (heights > _MIN_CROP_SUBJECT_HEIGHT_FRACTION * size[1]).any():
                missed_boxes.append(geometry.get_frame_box(size))
        min_confident_score = RELIABLE_PERSON_SCORE if is_crop else CONFIDENT_PERSON_SCORE
        people = _select_instances(missed_boxes, boxes, scores, size, min_confident_score)
        if not is_crop:
            people = _demote_riders(people, detections)
        carrier_boxes = np.vstack([boxes[scores >= LIKELY_PERSON_SCORE], *missed_boxes])
        targets = cls(
            people,
            _select_carried_boxes(detections, regions, carrier_boxes, is_crop),
            review_priority=1.0 if missed_boxes else compute_review_priority(detections),
            is_crop=is_crop,
        )
        if is_crop:
            return targets
        return targets._add_frame_regions(compute_redaction_regions(detections, FRAME_POLICY))

    @property
    def person_boxes(self) -> Boxes:
        return geometry.to_boxes([person.box for person in self.people])

    def add_fill_regions(self, regions: Sequence[Region]) -> Self:
        """Return a copy in which every treatment also covers `regions`."""
        return replace(self, fill_regions=[*self.fill_regions, *regions])

    def add_masks(self, image: RgbImage, segment_tiles: Callable[[list[RgbImage]], Iterable[Array]]) -> Self:
        """Return a copy in which each person who is not tiny has the mask logits from `segment_tiles`."""
        tiles = [
            tile_segmenter.extract_tile(image, person.box) for person in self.people if not person.is_tiny
        ]
        mask_logits = iter(segment_tiles(tiles) if tiles else ())
        people = [
            person if person.is_tiny else replace(person, mask_logits=next(mask_logits))
            for person in self.people
        ]
        return replace(self, people=people)

    def _add_frame_regions(self, regions: PersonRegions) -> Self:
        """Return a copy that omits nobody whom a preview masks by `regions`.

        A person whose score is too low for an instance is covered as a box.
        """
        is_faint = regions.suspected_scores < INSTANCE_PERSON_SCORE
        is_faint &= geometry.compute_ioa(regions.suspected_boxes, self.person_boxes).sum(1) <= _COVERED_IOA
        faint_boxes = add_mask_margin(regions.suspected_boxes[is_faint])
        targets = self.add_fill_regions(
            build_regions(PERSON_LABEL, faint_boxes, regions.suspected_scores[is_faint])
        )
        return replace(targets, frame_regions=build_regions(PERSON_LABEL, regions.mask_boxes, regions.scores))


def _merge_labelled_boxes(
    regions: PersonRegions, labelled_boxes: Sequence[BoxArray]
) -> tuple[Boxes, list[BoxArray]]:
    """Return the suspected boxes, each grown to include its label, and the labels that match none."""
    boxes = regions.suspected_boxes.copy()
    missed_boxes = []
    is_reliable = regions.suspected_scores >= RELIABLE_PERSON_SCORE
    for labelled_box in labelled_boxes:
        ious = np.where(is_reliable, geometry.compute_iou(labelled_box, regions.suspected_boxes)[0], 0)
        if ious.max(initial=0) > DUPLICATE_IOU:
            # Even a matching detection may omit the head.
            index = ious.argmax()
            boxes[index] = geometry.compute_enclosing_box(np.stack([labelled_box, boxes[index]]))
        else:
            missed_boxes.append(labelled_box)
    return boxes, missed_boxes


def _select_instances(
    missed_boxes: Sequence[BoxArray], boxes: Boxes, scores: ScoreArray, size: Size, min_confident_score: float
) -> list[PersonInstance]:
    """Return an instance for each of `missed_boxes`, and for each of `boxes` whose score suffices."""
    instances: list[PersonInstance] = []
    for box, detected_score in [
        *((box, None) for box in missed_boxes),
        *zip(boxes, scores.tolist(), strict=True),
    ]:
        score = 1 if detected_score is None else detected_score
        box = geometry.clip_boxes(box, size)
        earlier_boxes = geometry.to_boxes([instance.box for instance in instances])
        covered_fraction = geometry.compute_ioa(box, earlier_boxes).sum()
        if covered_fraction > _COVERED_IOA:
            min_score = LIKELY_PERSON_SCORE
        elif PersonInstance(box).is_tiny:
            min_score = TINY_INSTANCE_PERSON_SCORE
        else:
            min_score = INSTANCE_PERSON_SCORE
        if geometry.get_sizes(box).min() >= 1 and score >= min_score:
            is_confident = bool(score >= min_confident_score and covered_fraction < _MAX_CONFIDENT_IOA)
            instances.append(PersonInstance(box, is_confident, score=detected_score))
    return instances


def _demote_riders(people: Sequence[PersonInstance], detections: Detections) -> list[PersonInstance]:
    """Return `people` with riders marked as not confident, since a figure can only stand."""
    vehicles = detections[detections.is_confident & np.isin(detections.labels, _RIDDEN_LABELS)]
    return [
        replace(person, is_confident=False)
        if (geometry.compute_ioa(person.box, vehicles.boxes) > _MIN_RIDER_IOA).any()
        else person
        for person in people
    ]


def _select_carried_boxes(
    detections: Detections, regions: PersonRegions, carrier_boxes: Boxes, is_crop: bool
) -> Boxes:
    """Return the carried boxes of `regions`, and those of the `detections` attached to `carrier_boxes`."""
    carried_boxes = regions.carried_boxes
    labels: tuple[str, ...] = WORN_LABELS
    if is_crop:
        # Everything in a crop is within reach of its person, so only what lies on them counts. That includes
        # their bicycle, which recurs in their other crops.
        carried_boxes = carried_boxes[is_on_carrier(carried_boxes, carrier_boxes)]
        labels = (*WORN_LABELS, *_RIDDEN_LABELS)
    return np.vstack(
        [carried_boxes, detections.boxes[find_attached_objects(detections, carrier_boxes, labels)]]
    )


def compute_review_priority(detections: Detections) -> float:
    """Return, from 0 to 1, how likely it is that `detections` misses a person.

    It is highest for a person score near 0.5 away from the confident people, and raised if there are none.
    """
    confident_boxes = detections.boxes[detections.person_scores >= CONFIDENT_PERSON_SCORE]
    is_separate = geometry.compute_ioa(detections.boxes, confident_boxes).sum(1) < _COVERED_IOA
    scores = detections.person_scores[is_separate]
    uncertainties = 4 * scores * (1 - scores)
    min_priority = 0.0 if len(confident_boxes) else _NO_PERSON_REVIEW_PRIORITY
    return float(max([min_priority, *uncertainties]))
