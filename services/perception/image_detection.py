"""Detection in one image: `detect_image`, and the plans that select its passes.

Photo indexing, image queries, previews, anonymization and audits all detect through `detect_image`.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import product
from typing import Literal

import numpy as np

from passerby.services.perception.detection_pass import (
    DetectionPass,
    compute_full_frame_scale,
    compute_photo_scale,
    detect_region,
)
from passerby.services.perception.detections import Detections, Detector
from passerby.services.perception.detectors.rotation import RotatedDetector, has_upright_person
from passerby.services.perception.person_thresholds import (
    CONFIDENT_PERSON_SCORE,
    SUSPECTED_PERSON_SCORE,
    UPSCALED_PERSON_SCORE,
)
from passerby.shared import geometry
from passerby.shared.geometry import BoxArray, Boxes, Size
from passerby.shared.images import RgbImage, get_image_size

MIN_UPRIGHT_ASPECT_RATIO = 1.4
"""Height over width, from which a person is assumed to stand, with the head at the top of the box."""
_MAX_PERSON_CROP_HEIGHT_PIXELS = 400

_MIN_SINGLE_PASS_SCALE = 0.65
"""An image that one pass sees at this fraction of its resolution, such as 1080p, needs no tiles."""
_TILE_SIDE_PIXELS = 1024
_TILE_OVERLAP_PIXELS = 96
_MAX_TILED_PIXELS = 24e6
"""The total area that the detector sees in tiles. A larger image is scaled down to it."""

_MIN_PANORAMA_ASPECT_RATIO = 3
_PANORAMA_SHORT_SIDE_PIXELS = 600
_MAX_PANORAMA_PIXELS = _MAX_TILED_PIXELS / 4

_MIN_UPSCALE_GAIN = 1.2
"""The upscaled pass runs only if its scale exceeds that of the first pass by this factor."""
_MAX_UPSCALE = 2.5
_MAX_UPSCALED_BOX_SIDE_PIXELS = 64
"""The first pass sees a larger person well enough."""


@dataclass(frozen=True)
class DetectionPlan:
    """The passes that `detect_image` runs.

    No plan can turn off the low-contrast passes: each pass restores the contrast of dark and washed-out
    regions, and searches them again.
    """

    tiling: Literal["never", "panoramas", "large_images"] = "never"
    """The images that are also searched tile by tile, for distant people."""
    rotation: Literal["never", "if_suspected", "always"] = "never"
    """When the image is also searched after a quarter turn each way. "if_suspected" does so if a person is
    suspected, and nobody is certainly upright."""
    upscaling: bool = False
    """Whether a small image is also searched enlarged, for tiny people."""
    scale: float | None = None
    """Detector pixels per image pixel in the first pass, or None for `compute_photo_scale`. It does not
    apply to the tiling "large_images", which chooses its own scales."""


SINGLE_PASS_PLAN = DetectionPlan()
GUARD_PLAN = DetectionPlan(tiling="panoramas", rotation="if_suspected")
"""For photo indexing and image queries, where the guard checks each crop again."""
FRAME_PLAN = DetectionPlan(tiling="large_images")
"""For a video frame that is published. Its neighbors supply the people whom it misses."""
PHOTO_PLAN = DetectionPlan(tiling="large_images", rotation="always", upscaling=True)
"""For a photo that is published or audited."""


def detect_image(
    detector: Detector,
    image: RgbImage,
    plan: DetectionPlan,
    roi: BoxArray | None = None,
    revise_upright_pass: Callable[[DetectionPass], DetectionPass] | None = None,
) -> DetectionPass:
    """Return what `detector` finds in `image` in all the passes of `plan`, in pixels of `image`.

    `roi` limits the search to that box, at the scale at which the whole image would be searched. Only
    `FRAME_PLAN` supports it. `revise_upright_pass` may edit the result of the first pass and its tiles,
    before that result decides whether the image is rotated.
    """
    if roi is not None and plan != FRAME_PLAN:
        raise ValueError(f"roi={roi.tolist()} requires FRAME_PLAN, but plan={plan}")
    if plan.tiling == "large_images":
        upright_pass = _detect_tiled(detector, image, roi)
    else:
        scale = plan.scale or compute_photo_scale(get_image_size(image))
        upright_pass = detect_region(detector, image, scale)
    if plan.tiling == "panoramas":
        upright_pass = _add_panorama_tiles(detector, upright_pass)
    if revise_upright_pass:
        upright_pass = revise_upright_pass(upright_pass)

    detections = upright_pass.detections
    if _needs_rotation(plan, detections):
        detections += _detect_rotated(detector, image, is_upright=has_upright_person(detections))
    if plan.upscaling and (upscaled_detections := _detect_upscaled(detector, image)) is not None:
        detections += upscaled_detections
    return replace(upright_pass, detections=detections)


def is_person_crop(size: Size) -> bool:
    """Return whether an image of `size` is small and upright enough to be the box of one person."""
    width, height = size
    return MIN_UPRIGHT_ASPECT_RATIO * width <= height <= _MAX_PERSON_CROP_HEIGHT_PIXELS


def get_search_scale(size: Size) -> float:
    """Return the highest scale at which `FRAME_PLAN` searches an image of `size`."""
    photo_scale = compute_photo_scale(size)
    if photo_scale >= _MIN_SINGLE_PASS_SCALE:
        return photo_scale
    return min(1.0, math.sqrt(_MAX_TILED_PIXELS / math.prod(size)))


def _detect_tiled(detector: Detector, image: RgbImage, roi: BoxArray | None) -> DetectionPass:
    """Search `roi` in one pass for near people and, if it is large, in overlapping tiles for distant ones.

    This follows SAHI (Akyon et al., 2022).
    """
    size = get_image_size(image)
    photo_scale = compute_photo_scale(size)
    search_scale = get_search_scale(size)
    if roi is None:
        roi = geometry.get_frame_box(size)
    fits_one_tile = geometry.get_sizes(roi).max() * search_scale <= _TILE_SIDE_PIXELS
    if search_scale == photo_scale or fits_one_tile:
        return detect_region(detector, image, search_scale, roi)
    width, height = geometry.get_sizes(roi).astype(int)
    tiles = _compute_tiles((width, height), search_scale) + np.tile(roi[:2], 2)
    return _add_tiles(detector, detect_region(detector, image, photo_scale, roi), tiles, search_scale)


def _add_panorama_tiles(detector: Detector, first_pass: DetectionPass) -> DetectionPass:
    """Add tiles to `first_pass` if its image is a panorama, which one pass sees only a few rows high."""
    size = get_image_size(first_pass.image)
    tile_scale = min(
        1.0, _PANORAMA_SHORT_SIDE_PIXELS / min(size), math.sqrt(_MAX_PANORAMA_PIXELS / math.prod(size))
    )
    is_panorama = max(size) >= _MIN_PANORAMA_ASPECT_RATIO * min(size)
    if not is_panorama or first_pass.scale >= _MIN_SINGLE_PASS_SCALE * tile_scale:
        return first_pass
    return _add_tiles(detector, first_pass, _compute_tiles(size, tile_scale), tile_scale)


def _add_tiles(detector: Detector, first_pass: DetectionPass, tiles: Boxes, scale: float) -> DetectionPass:
    """Return `first_pass` with the detections of each of `tiles`, searched at `scale`."""
    detections = first_pass.detections
    for tile in tiles:
        detections += detect_region(detector, first_pass.image, scale, tile).detections
    return replace(first_pass, scale=scale, detections=detections)


def _compute_tiles(size: Size, scale: float) -> Boxes:
    """Return overlapping boxes that cover an image of `size`, and each fit one tile at `scale`."""
    column_spans, row_spans = (_compute_tile_spans(side, scale) for side in size)
    tiles = [(x1, y1, x2, y2) for (x1, x2), (y1, y2) in product(column_spans, row_spans)]
    return geometry.clip_boxes(geometry.to_boxes(tiles), size)


def _compute_tile_spans(side: int, scale: float) -> list[tuple[float, float]]:
    """Return the start and end of each tile along an axis of `side` pixels."""
    overlap = _TILE_OVERLAP_PIXELS / scale
    tile_count = max(1, math.ceil((side - overlap) / (_TILE_SIDE_PIXELS / scale - overlap)))
    starts = np.arange(tile_count) * (side - overlap) / tile_count
    return [(start, start + (side - overlap) / tile_count + overlap) for start in starts]


def _needs_rotation(plan: DetectionPlan, upright_detections: Detections) -> bool:
    if plan.rotation == "if_suspected":
        has_suspect = bool((upright_detections.person_scores >= SUSPECTED_PERSON_SCORE).any())
        return has_suspect and not has_upright_person(upright_detections)
    return plan.rotation == "always"


def _detect_rotated(detector: Detector, image: RgbImage, is_upright: bool) -> Detections:
    """Return the lying people whom `detector` finds in `image` after a quarter turn.

    If `image` is not known to be upright and the turn certainly shows a person, the image is sideways, and
    every person is returned.
    """
    scale = compute_photo_scale(get_image_size(image))
    detections = detect_region(RotatedDetector(detector), image, scale).detections
    widths, heights = geometry.get_sizes(detections.boxes).T
    is_sideways = not is_upright and len(detections.select_people(CONFIDENT_PERSON_SCORE)) > 0
    is_lying = (detections.person_scores >= CONFIDENT_PERSON_SCORE) & (widths > heights)
    return detections[is_sideways | is_lying]


def _detect_upscaled(detector: Detector, image: RgbImage) -> Detections | None:
    """Return the small people in an enlarged `image`, or None if enlarging would add too little detail."""
    size = get_image_size(image)
    scale = min(compute_full_frame_scale(size), _MAX_UPSCALE)
    if scale <= _MIN_UPSCALE_GAIN * compute_photo_scale(size):
        return None
    detections = detect_region(detector, image, scale).detections
    is_small = geometry.get_sizes(detections.boxes).max(1) < _MAX_UPSCALED_BOX_SIDE_PIXELS
    return detections[(detections.person_scores >= UPSCALED_PERSON_SCORE) & is_small]
