"""Runs the detector on one region of an image at a chosen scale, and computes the standard scales."""

import math
from dataclasses import dataclass, replace

import numpy as np
from PIL.Image import Resampling

from passerby.services.perception.contrast import find_low_contrast_regions, stretch_if_low_contrast
from passerby.services.perception.detections import ConfidenceLevel, Detections, Detector
from passerby.services.perception.person_thresholds import STRETCHED_PERSON_SCORE
from passerby.shared import geometry
from passerby.shared.geometry import BoxArray, Mask, Size
from passerby.shared.images import RgbImage, get_image_size, resize_image

_FULL_FRAME_SHORTER_SIDE_PIXELS = 800
_FULL_FRAME_MAX_SIDE_PIXELS = 1333
_ROI_AREA_PIXELS = 220_000
"""The target area of the detector's input in an ROI pass: about a quarter of a full-frame pass."""
_MAX_PHOTO_UPSCALE = 3.0
_MIN_PHOTO_SIDE_PIXELS = 192
"""A tiny photo is upscaled beyond `_MAX_PHOTO_UPSCALE` until its longer side has this length."""
_STRIDE_PIXELS = 32
"""The backbone's stride. Rounding to it also limits the number of input sizes that OpenVINO compiles."""
_MIN_INPUT_SIDE_PIXELS = 2 * _STRIDE_PIXELS
_MIN_UNPADDED_SIDE_PIXELS = 256
"""An input with a shorter side gets a black border."""
_MIN_STRETCHED_SIDE_PIXELS = 192
"""The minimum side of the crop around a low-contrast region."""
_IN_REGION_FRACTION = 0.3
"""A box belongs to a low-contrast region if more than this fraction of its pixels does."""
_KNOWN_OBJECT_IOA = 0.5
"""A box in a stretched region is a duplicate if more than this fraction of it is in a confident object."""


@dataclass(frozen=True)
class DetectionPass:
    """An image and the result of running the detector on it. Views are cropped only from such images."""

    image: RgbImage
    time: float
    """Seconds from the start of the video, or 0 for a photo."""
    region: BoxArray
    """The part of `image` that was searched."""
    scale: float
    """Detector input pixels per pixel of `image`."""
    detections: Detections
    """In pixels of `image`."""


def compute_full_frame_scale(size: Size) -> float:
    """Return the scale that gives an image of `size` the resolution on which DETR was trained."""
    return min(_FULL_FRAME_SHORTER_SIDE_PIXELS / min(size), _FULL_FRAME_MAX_SIDE_PIXELS / max(size))


def compute_roi_scale(size: Size, region: BoxArray) -> float:
    """Return the scale of an ROI pass on `region` of a frame of `size`.

    A smaller region of a large frame gets a higher scale, up to the frame's native resolution.
    """
    frame_scale = math.sqrt(_ROI_AREA_PIXELS / math.prod(size))
    region_scale = math.sqrt(_ROI_AREA_PIXELS / geometry.compute_areas(region))
    return max(frame_scale, min(1.0, region_scale))


def compute_photo_scale(size: Size) -> float:
    """Return the scale for a photo of `size`: native, or higher if small, up to the full-frame scale."""
    max_upscale = max(_MAX_PHOTO_UPSCALE, _MIN_PHOTO_SIDE_PIXELS / max(size))
    upscale = min(compute_roi_scale(size, geometry.get_frame_box(size)), max_upscale)
    return min(max(upscale, 1.0), compute_full_frame_scale(size))


def expand_region(region: BoxArray, min_side: float, size: Size) -> BoxArray:
    """Return `region` with sides of at least `min_side`, shifted to lie in an image of `size`."""
    sides = np.minimum(np.maximum(geometry.get_sizes(region), min_side), size)
    corner = np.clip(geometry.get_centers(region) - sides / 2, 0, size - sides)
    return geometry.clip_boxes(np.concatenate([corner, corner + sides]), size)


def detect_region(
    detector: Detector, image: RgbImage, scale: float, region: BoxArray | None = None, time: float = 0.0
) -> DetectionPass:
    """Run `detector` on `region` of `image`, or on all of it, resized by `scale`.

    Low-contrast content is searched after a contrast stretch. `time` is only copied to the result.
    """
    size = get_image_size(image)
    region = geometry.get_frame_box(size) if region is None else geometry.round_outward(region)
    region_size = geometry.get_sizes(region)
    is_full_frame = scale == compute_full_frame_scale(size) and (region_size == size).all()
    # A full-frame pass is sized as in DETR's own preprocessing, which does not round to the stride.
    step = 1 if is_full_frame else _STRIDE_PIXELS
    width, height = (_round_input_side(side * scale, step) for side in region_size)
    resized = resize_image(image[geometry.to_slices(region)], (width, height), Resampling.BILINEAR)
    normalized = stretch_if_low_contrast(resized)
    detections = _detect_with_border(detector, normalized)
    if normalized is resized:
        detections = add_low_contrast_detections(detector, resized, detections)
    detections = detections.transform_boxes(region_size / np.array([width, height]), region[:2])
    return DetectionPass(image, time, region, scale, detections)


def add_low_contrast_detections(detector: Detector, image: RgbImage, detections: Detections) -> Detections:
    """Return `detections` and what `detector` finds in the stretched low-contrast regions of `image`."""
    size = get_image_size(image)
    # Dark clothes of a person who is already detected need no second pass.
    person_boxes = detections.boxes[detections.person_scores >= STRETCHED_PERSON_SCORE]
    for region in find_low_contrast_regions(image, excluded_boxes=person_boxes):
        box = geometry.expand_boxes(geometry.mask_to_box(region.mask), 0, _STRIDE_PIXELS)
        box = expand_region(geometry.clip_boxes(box, size), _MIN_STRETCHED_SIDE_PIXELS, size)
        box = geometry.round_outward(box)
        stretched = region.levels.stretch_image(image[geometry.to_slices(box)])
        width, height = (_round_input_side(side, _STRIDE_PIXELS) for side in get_image_size(stretched))
        candidates = _detect_with_border(
            detector, resize_image(stretched, (width, height), Resampling.BILINEAR)
        )
        candidates = candidates.transform_boxes(geometry.get_sizes(box) / np.array([width, height]), box[:2])
        detections += _select_new_detections(candidates, detections, region.mask)
    return detections


def _round_input_side(side: float, step: int) -> int:
    """Return `side` rounded to a multiple of `step`, and at least the minimum side of a detector input."""
    return max(_MIN_INPUT_SIDE_PIXELS, round(side / step) * step)


def _select_new_detections(candidates: Detections, known: Detections, region_mask: Mask) -> Detections:
    """Return the `candidates` in `region_mask` that are people, or certain objects that `known` lacks.

    Outside `region_mask` the stretched image is clipped, so `candidates` are not reliable there.
    """
    windows = (region_mask[geometry.to_slices(box)] for box in candidates.boxes)
    is_in_region = np.array([window.sum() > _IN_REGION_FRACTION * window.size for window in windows], bool)
    is_person = candidates.person_scores >= STRETCHED_PERSON_SCORE
    known_ioas = geometry.compute_ioa(candidates.boxes, known.boxes[known.is_confident])
    is_known_object = (known_ioas > _KNOWN_OBJECT_IOA).any(1)
    is_new_object = (candidates.confidence_levels == ConfidenceLevel.CERTAIN) & ~is_known_object
    return candidates[is_in_region & (is_person | is_new_object)]


def _detect_with_border(detector: Detector, image: RgbImage) -> Detections:
    """Run `detector` on `image`, padded with a black border if it is small.

    DETR classifies a small close-up of legs as a cat. With a border, it finds three in four of those people.
    """
    size = get_image_size(image)
    border = _STRIDE_PIXELS if min(size) < _MIN_UNPADDED_SIDE_PIXELS else 0
    (detections,) = detector.detect([np.pad(image, ((border, border), (border, border), (0, 0)))])
    return replace(detections, boxes=geometry.clip_boxes(detections.boxes - border, size))
