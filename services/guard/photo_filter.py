"""The guard's rules for a single image, whether it is indexed or used as a query."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from passerby.services.guard import cropping, person_classifier
from passerby.services.guard.cropping import CandidateCrop
from passerby.services.guard.view_selection import SightingCandidate, ViewSelectionPolicy
from passerby.services.perception.detection_pass import DetectionPass
from passerby.services.perception.detections import ConfidenceLevel, Detections
from passerby.services.perception.person_thresholds import (
    LIKELY_PERSON_SCORE,
    LOOKALIKE_HALVES_PERSON_SCORE,
    SUSPECTED_PERSON_SCORE,
)
from passerby.services.redaction.person_regions import PersonRegions, add_mask_margin
from passerby.shared import geometry
from passerby.shared.geometry import BoxArray, Boxes
from passerby.shared.images import RgbImage, get_image_size
from passerby.shared.records import UNKNOWN_LABEL

_MAX_BYSTANDER_FRACTION = 0.4
"""With more than this fraction of an image or of its center masked, its subject is the people."""
_MAX_CROP_SIDE_PIXELS = 160
"""A photo no larger than this is a crop of one object, and contains no others."""
_CLOSED_VEHICLE_LABELS = ("car", "truck", "bus", "train")
_MIN_VEHICLE_FRACTION = 0.3
_MIN_VEHICLE_AREA_RATIO = 4
"""A vehicle must be this many times as large as every likely person to be the subject."""
_MAX_VEHICLE_MASKED_FRACTION = 0.6
_MIN_SUBJECT_FRACTION = 0.1
"""The fraction of an image that its largest object must fill to be its subject."""
_SUBJECT_DUPLICATE_IOU = 0.9
"""From this IoU with its subject, the whole image adds nothing as a second view."""
_MIN_PART_IOA = 0.8
"""A box with more than this fraction inside another box is a part of that object."""
_LOOKALIKE_IOU = 0.5
"""Boxes with a higher IoU are the same lookalike."""
_MAX_LOOKALIKE_COUNT = 4
_FIRM_OBJECT_SCORE = 0.7
_MIN_DIFFICULT_SCENE_SIDE_PIXELS = 24
"""In a difficult scene, neither check can tell an object with a shorter side from a rider or a pedestrian."""

CropMasker = Callable[[CandidateCrop], CandidateCrop | None]
"""Returns a crop with further pixels masked, or None if too little of it is left."""


def relabel_lookalikes(
    detection_pass: DetectionPass, is_lookalike: Callable[[RgbImage, float], bool]
) -> DetectionPass:
    """Return `detection_pass` with "person" boxes relabelled as objects, if all large ones are lookalikes.

    `is_lookalike(image, max_probability)` must recognize each large box as, say, a plush toy or a shoe. It
    would also accept a hand that holds one, so each half of a high-score box must pass too. A small box is
    relabelled only if it has a low score and lies inside a relabelled box.
    """
    detections = detection_pass.detections
    suspects = detections[detections.person_scores >= SUSPECTED_PERSON_SCORE]
    shorter_sides = geometry.get_sizes(suspects.boxes).min(1)
    large = suspects[shorter_sides >= person_classifier.LARGE_VIEW_MIN_SIDE_PIXELS]
    is_duplicate = geometry.compute_iou(large.boxes, large.boxes) > _LOOKALIKE_IOU
    large = large[geometry.apply_nms(is_duplicate, large.person_scores)]
    if not 0 < len(large) <= _MAX_LOOKALIKE_COUNT:
        return detection_pass

    checks = [(box, person_classifier.MAX_LOOKALIKE_PROBABILITY) for box in large.boxes]
    for box in large.boxes[large.person_scores > LOOKALIKE_HALVES_PERSON_SCORE]:
        checks += [(half, person_classifier.PERSON_PROBABILITY) for half in _split_box(box)]
    for box, max_probability in checks:
        if not is_lookalike(detection_pass.image[geometry.to_slices(box)], max_probability):
            return detection_pass
    return replace(detection_pass, detections=_relabel_as_objects(detections, large.boxes))


def _relabel_as_objects(detections: Detections, lookalike_boxes: Boxes) -> Detections:
    """Return `detections` with the person score moved to the object score for `lookalike_boxes`."""
    is_same_box = (geometry.compute_iou(detections.boxes, lookalike_boxes) > _LOOKALIKE_IOU).any(1)
    is_part = (geometry.compute_ioa(detections.boxes, lookalike_boxes) > _MIN_PART_IOA).any(1)
    is_relabelled = is_same_box | (is_part & (detections.person_scores < LIKELY_PERSON_SCORE))
    was_person = detections.person_scores > detections.scores
    scores = np.where(is_relabelled, detections.scores + detections.person_scores, detections.scores)
    is_firm = is_relabelled & (scores > _FIRM_OBJECT_SCORE)
    return replace(
        detections,
        labels=np.where(is_relabelled & was_person, UNKNOWN_LABEL, detections.labels),
        scores=scores,
        person_scores=np.where(is_relabelled, 0, detections.person_scores),
        confidence_levels=np.where(is_firm, ConfidenceLevel.FIRM, detections.confidence_levels),
    )


def _split_box(box: BoxArray) -> list[BoxArray]:
    """Return the two halves of `box` along its longer side."""
    size = geometry.get_sizes(box)
    offset = size * np.eye(2)[size.argmax()] / 2
    return [box - np.r_[0, 0, offset], box + np.r_[offset, 0, 0]]


@dataclass(frozen=True)
class PhotoCrops:
    """The candidate crops of one image."""

    detection_pass: DetectionPass
    policy: ViewSelectionPolicy
    objects: list[CandidateCrop]
    """Largest first."""
    full_image: CandidateCrop | None
    """The whole image, by which an object that no detector knows can be found. None if people dominate it."""
    people: PersonRegions
    is_crop: bool
    """Whether the image is so small that it shows a single object."""
    is_vehicle_photo: bool
    """Whether a closed vehicle is its subject. Masks over the windows then do not make people the subject."""

    def mask_boxes(self, boxes: Sequence[BoxArray]) -> Self:
        """Return a copy with `boxes` masked in `full_image`, which is dropped if too little is left."""
        if not self.full_image:
            return self
        full_image = self.full_image.mask_boxes(add_mask_margin(geometry.to_boxes(boxes)))
        height, width = full_image.person_mask.shape
        center_mask = full_image.person_mask[
            height // 3 : height - height // 3, width // 3 : width - width // 3
        ]
        is_crowded = max(full_image.masked_fraction, center_mask.mean()) > _MAX_BYSTANDER_FRACTION
        is_crop_with_person = self.is_crop and full_image.masked_fraction > 0
        is_dropped = is_crowded or is_crop_with_person
        if self.is_vehicle_photo:
            is_dropped = full_image.masked_fraction > _MAX_VEHICLE_MASKED_FRACTION
        return replace(self, full_image=None if is_dropped else full_image)

    @property
    def subject(self) -> CandidateCrop | None:
        """The largest object, if it is prominent and at least as large as all the others together."""
        if not self.full_image or not self.objects:
            return None
        largest_area, *other_areas = (geometry.compute_areas(crop.box) for crop in self.objects)
        min_area = max(_MIN_SUBJECT_FRACTION * geometry.compute_areas(self.full_image.box), sum(other_areas))
        return None if largest_area < min_area else self.objects[0]

    @property
    def widest_view(self) -> CandidateCrop | None:
        """`full_image`, or the subject if that is nearly the same crop."""
        if self.full_image and self.subject:
            iou = geometry.compute_iou(self.full_image.box, self.subject.box)[0, 0]
            if iou >= _SUBJECT_DUPLICATE_IOU:
                return self.subject
        return self.full_image


def extract_photo_crops(
    detection_pass: DetectionPass, policy: ViewSelectionPolicy, as_query: bool = False
) -> PhotoCrops:
    """Return masked crops of the unattended objects in `detection_pass`, and of its whole image.

    With `as_query`, only people are masked: not what they carry, nor objects that may be distant people.
    """
    size = get_image_size(detection_pass.image)
    is_crop = max(size) <= _MAX_CROP_SIDE_PIXELS
    people = PersonRegions.from_detections(detection_pass.detections)
    objects = _select_unattended_objects(detection_pass.detections, people, is_crop)
    if as_query:
        people = people.drop_carried_boxes()
    masks = policy.segment_boxes(detection_pass.image, objects.boxes)
    crops = [
        cropping.extract_crop(detection_pass, box, label, people, mask)
        for box, label, mask in zip(objects.boxes, objects.labels.tolist(), masks, strict=True)
    ]
    full_image = cropping.extract_crop(detection_pass, geometry.get_frame_box(size), UNKNOWN_LABEL, people)

    object_crops = [crop for crop in crops if crop and not crop.may_be_distant_person]
    distant_boxes = [crop.box for crop in [*crops, full_image] if crop and crop.may_be_distant_person]
    photo = PhotoCrops(
        detection_pass,
        policy,
        object_crops,
        full_image,
        people,
        is_crop,
        _is_vehicle_photo(detection_pass, people),
    )
    return photo.mask_boxes([] if as_query else distant_boxes)


def _is_vehicle_photo(detection_pass: DetectionPass, people: PersonRegions) -> bool:
    """Return whether a firmly detected closed vehicle fills much of the image, far more than `people`."""
    objects = detection_pass.detections.select_objects()
    is_vehicle = np.isin(objects.labels, _CLOSED_VEHICLE_LABELS) & (
        objects.confidence_levels >= ConfidenceLevel.FIRM
    )
    vehicle_area = geometry.compute_areas(objects.boxes[is_vehicle]).max(initial=0)
    person_area = geometry.compute_areas(people.likely_boxes).max(initial=0)
    image_area = detection_pass.image[..., 0].size
    return bool(
        vehicle_area >= max(_MIN_VEHICLE_FRACTION * image_area, _MIN_VEHICLE_AREA_RATIO * person_area)
    )


def restrict_difficult_scene(photo: PhotoCrops) -> PhotoCrops:
    """Return the crops of `photo` that may be stored although the detector misses many of its people.

    These exclude the whole image and tiny objects. Every other object is redetected on an enlarged crop.
    """
    # No crop is trusted to have been searched at a sufficient scale.
    photo = extract_photo_crops(replace(photo.detection_pass, scale=0.0), photo.policy)
    objects = [
        crop
        for crop in photo.objects
        if geometry.get_sizes(crop.box).min() >= _MIN_DIFFICULT_SCENE_SIDE_PIXELS
    ]
    return replace(photo, objects=objects, full_image=None)


def _select_unattended_objects(detections: Detections, people: PersonRegions, is_crop: bool) -> Detections:
    """Return the firm `detections` that `people` do not carry, largest first. A crop has none."""
    objects = detections.select_objects()
    is_unattended = ~people.find_carried_objects(objects.boxes, objects.labels)
    objects = objects[(objects.confidence_levels >= ConfidenceLevel.FIRM) & is_unattended & (not is_crop)]
    # With no tracker to confirm them, the parts of one bicycle would each become a sighting.
    is_inside = geometry.compute_ioa(objects.boxes, objects.boxes) > _MIN_PART_IOA
    has_same_label = objects.labels[:, None] == objects.labels
    objects = objects[geometry.apply_nms(is_inside & has_same_label, objects.scores)]
    return objects[np.argsort(-geometry.compute_areas(objects.boxes))]


def build_candidates(photo: PhotoCrops) -> list[SightingCandidate]:
    """Return one candidate for each object of `photo`.

    The whole image is a second view of its subject, or a candidate of its own if it has no subject.
    """
    crop_groups = [[crop] for crop in photo.objects]
    if photo.full_image:
        if not photo.subject:
            crop_groups.append([photo.full_image])
        elif photo.widest_view is photo.full_image:
            crop_groups[0].append(photo.full_image)
    candidates = []
    for crops in crop_groups:
        candidate = SightingCandidate(0.0, 0.0, len(crops), merges_similar_views=False)
        for crop in crops:
            candidate.add_crop(crop)
        candidates.append(candidate)
    return candidates


def build_crop_masker(photo: PhotoCrops, passed_crops: Sequence[CandidateCrop]) -> CropMasker:
    """Return a function that masks, in a crop, the objects of `photo` that are not among `passed_crops`.

    Such an object may be a person, so no other view may show it or what it carries.
    """
    masked_fractions = {
        tuple(crop.box): crop.masked_fraction for crop in passed_crops if crop is not photo.full_image
    }
    rejected_boxes = geometry.to_boxes(
        [crop.box for crop in photo.objects if tuple(crop.box) not in masked_fractions]
    )
    people = PersonRegions(rejected_boxes, rejected_boxes, suspected_scores=np.ones(len(rejected_boxes)))
    carried_crops = [crop for crop in photo.objects if people.find_carried_objects(crop.box, [crop.label])[0]]
    people = people.add_carried_boxes(geometry.to_boxes([crop.box for crop in carried_crops]))
    # Redetection found a person in these objects. The whole image is not redetected, so it must mask them.
    occupied_boxes = [
        crop.box for crop in photo.objects if masked_fractions.get(tuple(crop.box), 0) > crop.masked_fraction
    ]
    full_image = None
    if not any(crop is photo.subject for crop in carried_crops):
        full_image = photo.mask_boxes([*rejected_boxes, *people.carried_boxes, *occupied_boxes]).full_image

    def mask_crop(crop: CandidateCrop) -> CandidateCrop | None:
        if crop is photo.full_image:
            return full_image
        crop = crop.mask_boxes(people.mask_boxes)
        return crop if crop.masked_fraction <= cropping.MAX_MASKED_FRACTION else None

    return mask_crop
