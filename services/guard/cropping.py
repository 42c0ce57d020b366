"""Crops an object from a detection pass, and masks the people in the crop."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import cv2
import numpy as np

from passerby.services.perception.contrast import stretch_if_low_contrast
from passerby.services.perception.detection_pass import DetectionPass, add_low_contrast_detections
from passerby.services.perception.detections import Detections, Detector
from passerby.services.perception.person_thresholds import UPSCALED_PERSON_SCORE
from passerby.services.redaction.person_regions import PersonRegions
from passerby.shared import geometry
from passerby.shared.geometry import BoxArray, Boxes, Mask
from passerby.shared.images import FILL_GREY, RgbImage, get_image_size, resize_image, scale_size

THUMBNAIL_SIDE_PIXELS = 256
MAX_MASKED_FRACTION = 0.7
"""With more than this fraction of a crop masked, the rest is only the surroundings of a person."""
_MIN_CROP_SIDE_PIXELS = 5
_MAX_DISTANT_PERSON_HEIGHT_PIXELS = 40
_MIN_DISTANT_PERSON_ASPECT_RATIO = 1.5
_MIN_DETECTION_SCALE_FRACTION = 0.8
"""A crop is redetected if the detector saw it at less than this fraction of its stored resolution."""
_REDETECTION_SIDE_PIXELS = 352
_CONTEXT_FRACTION = 0.25
"""The context around a crop that is redetected, as a fraction of its longer side."""
_MIN_CONTEXT_PIXELS = 48


@dataclass(frozen=True)
class CandidateCrop:
    """A crop that may become a view. It still holds people's pixels, so it exists only in memory."""

    time: float
    box: BoxArray
    """In whole pixels of the source."""
    label: str
    context_image: RgbImage
    """The crop at the scale of its thumbnail, with context around it if it needs redetection."""
    box_in_context: BoxArray
    """The crop's box in pixels of `context_image`."""
    person_mask: Mask
    """Over the crop: people, and what they carry."""
    needs_redetection: bool
    background_mask: Mask | None = None
    """Over the crop: everything but the object, if it was segmented."""

    @property
    def masked_fraction(self) -> float:
        """The fraction of the crop that `person_mask` covers."""
        return float(self.person_mask.mean())

    @property
    def may_be_distant_person(self) -> bool:
        """Whether it is upright and so small that both checks would take a standing person for a bollard."""
        width, height = geometry.get_sizes(self.box)
        return bool(_MIN_DISTANT_PERSON_ASPECT_RATIO * width <= height <= _MAX_DISTANT_PERSON_HEIGHT_PIXELS)

    @property
    def masked_image(self) -> RgbImage:
        """The crop with people and any background filled with gray."""
        image = self.context_image[geometry.to_slices(self.box_in_context)].copy()
        mask = self.person_mask if self.background_mask is None else self.person_mask | self.background_mask
        image[mask] = FILL_GREY
        return image

    def mask_boxes(self, boxes: Boxes) -> Self:
        """Return a copy in which `boxes`, in pixels of the source, are also masked."""
        scales = np.tile(geometry.get_sizes(self.box_in_context) / geometry.get_sizes(self.box), 2)
        offset = np.tile(self.box_in_context[:2], 2)
        boxes_in_context = geometry.to_crop_coordinates(boxes, self.box, scales) + offset
        added_mask = _rasterize_boxes(boxes_in_context, self.box_in_context)
        return replace(self, person_mask=self.person_mask | added_mask)


def extract_crop(
    detection_pass: DetectionPass,
    box: BoxArray,
    label: str,
    people: PersonRegions,
    object_mask: Mask | None = None,
) -> CandidateCrop | None:
    """Return the crop of `box` with `people` masked. `object_mask` segments the object in the whole image.

    Return None if the box is too small, the detector did not see all of it, or people fill it.
    """
    size = get_image_size(detection_pass.image)
    box = geometry.round_outward(geometry.clip_boxes(box, size))
    sides = geometry.get_sizes(box)
    if sides.min() < _MIN_CROP_SIDE_PIXELS or geometry.compute_ioa(box, detection_pass.region)[0, 0] < 1:
        return None
    thumbnail_scale = min(1.0, THUMBNAIL_SIDE_PIXELS / sides.max())
    needs_redetection = detection_pass.scale < _MIN_DETECTION_SCALE_FRACTION * thumbnail_scale

    margin = max(_CONTEXT_FRACTION * sides.max(), _MIN_CONTEXT_PIXELS) if needs_redetection else 0
    context_box = geometry.round_outward(geometry.clip_boxes(geometry.expand_boxes(box, 0, margin), size))
    pixels = detection_pass.image[geometry.to_slices(context_box)]
    context_image = resize_image(pixels, scale_size(get_image_size(pixels), thumbnail_scale)).copy()
    context_size = get_image_size(context_image)
    scales = np.tile(context_size / geometry.get_sizes(context_box), 2)
    scaled_box = geometry.to_crop_coordinates(box, context_box, scales).round(3)
    box_in_context = geometry.clip_boxes(geometry.round_outward(scaled_box), context_size)

    people_in_context = geometry.to_crop_coordinates(people.mask_boxes, context_box, scales)
    person_mask = _rasterize_boxes(people_in_context, box_in_context)
    if person_mask.mean() > MAX_MASKED_FRACTION:
        return None
    background_mask = None
    if object_mask is not None:
        cropped_mask = object_mask[geometry.to_slices(box)].view(np.uint8)
        background_mask = cv2.resize(cropped_mask, person_mask.shape[::-1]) == 0
    return CandidateCrop(
        detection_pass.time,
        box,
        label,
        context_image,
        box_in_context,
        person_mask,
        needs_redetection,
        background_mask,
    )


def redetect_upscaled_crops(
    crops: Sequence[CandidateCrop], detector: Detector
) -> list[tuple[CandidateCrop, PersonRegions] | None]:
    """Run `detector` on an enlarged copy of each of `crops` that needs it, and mask whoever it finds.

    Return each crop with the newly found people, in pixels of its `context_image`, or None if people fill it.
    """
    pending_images = [crop.context_image for crop in crops if crop.needs_redetection]
    pending_detections = iter(_detect_upscaled(pending_images, detector))
    results: list[tuple[CandidateCrop, PersonRegions] | None] = []
    for crop in crops:
        people = PersonRegions()
        if crop.needs_redetection:
            scale = max(get_image_size(crop.context_image)) / _REDETECTION_SIDE_PIXELS
            detections = next(pending_detections).transform_boxes(np.full(2, scale), np.zeros(2))
            people = PersonRegions.from_detections(detections)
            person_mask = crop.person_mask | _rasterize_boxes(people.mask_boxes, crop.box_in_context)
            crop = replace(crop, person_mask=person_mask, needs_redetection=False)
        results.append((crop, people) if crop.masked_fraction <= MAX_MASKED_FRACTION else None)
    return results


def has_person_when_enlarged(view: RgbImage, detector: Detector) -> bool:
    """Return whether `view` can be enlarged at least twofold, and `detector` then finds a person in it."""
    if 2 * max(get_image_size(view)) > _REDETECTION_SIDE_PIXELS:
        return False
    (detections,) = _detect_upscaled([view], detector)
    return bool((detections.person_scores >= UPSCALED_PERSON_SCORE).any())


def _detect_upscaled(images: Sequence[RgbImage], detector: Detector) -> list[Detections]:
    """Return the detections of each of `images`, in pixels of its copy at `_REDETECTION_SIDE_PIXELS`."""
    if not images:
        return []
    upscaled_images = []
    for image in images:
        size = get_image_size(image)
        upscaled = resize_image(image, scale_size(size, _REDETECTION_SIDE_PIXELS / max(size)))
        upscaled_images.append(stretch_if_low_contrast(upscaled))
    batch_detections = detector.detect([_pad_to_square(image) for image in upscaled_images])
    return [
        add_low_contrast_detections(detector, image, detections)
        for image, detections in zip(upscaled_images, batch_detections, strict=True)
    ]


def _pad_to_square(image: RgbImage) -> RgbImage:
    """Return `image` padded at the right and bottom to a fixed square, so that several form one batch."""
    width, height = get_image_size(image)
    side = _REDETECTION_SIDE_PIXELS
    return np.pad(image, ((0, side - height), (0, side - width), (0, 0)))


def _rasterize_boxes(boxes: Boxes, crop_box: BoxArray) -> Mask:
    """Return a mask of `boxes` over `crop_box`. Both are in pixels of the same image."""
    width, height = geometry.get_sizes(crop_box).astype(int)
    # Resizing blends each pixel into its neighbors, so the mask extends one pixel further.
    boxes_in_crop = geometry.expand_boxes(geometry.to_crop_coordinates(boxes, crop_box), 0, 1)
    return geometry.boxes_to_mask(boxes_in_crop, (width, height))
