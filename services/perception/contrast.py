"""Finds underexposed and washed-out parts of an image, and the linear contrast stretch that restores each."""

from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np

from passerby.shared import geometry
from passerby.shared.geometry import Array, Boxes, Mask
from passerby.shared.images import RgbImage, get_image_size, scale_size

_MAX_GAIN = 20.0
"""A higher gain shows the detector little but quantization steps."""
_MAX_NEUTRAL_CAST = 10
"""Levels. Black points that differ by more are a colour cast, such as dust, which the stretch removes."""
_MIN_SPAN = 3
"""Levels. An area with a smaller span is uniform, like a letterbox, and has nothing to restore."""
_MAX_LOW_CONTRAST_SPAN = 64
"""Levels. An image whose pixels all lie within this span is stretched as a whole."""
_MAX_DARK_LEVEL = 32
_MAX_DARK_MEDIAN = 20
"""A connected area under `_MAX_DARK_LEVEL` is underexposed if its median is at most this."""
_MIN_DARK_AREA_PIXELS = 2400
"""Pixels of the image. Lower values find smaller dark areas and cost more detector calls."""
_LARGE_AREA_FRACTION = 0.25
"""A dark area above this fraction of the image is underexposed whatever its median."""
_MIN_LIT_FRACTION = 0.25
"""An image is tested for being washed out only if at least this fraction of it is not dark."""
_MAX_WASHED_OUT_DEVIATION = 10
_MIN_WASHED_OUT_FRACTION = 0.8
"""An image is washed out if this fraction of it is within `_MAX_WASHED_OUT_DEVIATION` of its median."""
_CELL_SIDE_PIXELS = 4
"""Pixels. Regions are found on the mean of each cell, which suppresses noise."""
_OPENING_KERNEL = np.ones((5, 5), np.uint8)


@dataclass(frozen=True)
class LevelRange:
    """The input levels that a contrast stretch maps to 0..255."""

    low: Array
    """The black point of each channel, (3,)."""
    gain: float

    @classmethod
    def from_extremes(cls, low: Array, high: Array) -> Self:
        """Return the range that covers `low` to `high`, the extreme levels of each channel, (3,)."""
        if np.ptp(low) <= _MAX_NEUTRAL_CAST:
            low = np.full(3, low.min())
        span = float((high - low).max())
        gain = min(255 / span, _MAX_GAIN)
        unused_levels = 255 / gain - span
        return cls(np.maximum(low - unused_levels / 2, 0), gain)

    def stretch_image(self, image: RgbImage) -> RgbImage:
        """Return `image` with this range mapped to 0..255. Levels outside it are clipped."""
        levels = (np.arange(256)[:, None] - self.low) * self.gain
        lookup_table = levels.clip(0, 255).round().astype(np.uint8)
        return cv2.LUT(np.ascontiguousarray(image), lookup_table[None])


@dataclass(frozen=True)
class LowContrastRegion:
    """The pixels of an image that have low contrast, and the range of levels that they occupy."""

    mask: Mask
    levels: LevelRange


def stretch_if_low_contrast(image: RgbImage) -> RgbImage:
    """Return `image` stretched to the full range if all of it has low contrast, and otherwise unchanged."""
    smoothed = cv2.blur(np.ascontiguousarray(image), (3, 3))
    extremes = np.array([cv2.minMaxLoc(channel)[:2] for channel in cv2.split(smoothed)])
    span = np.ptp(extremes, axis=1).max()
    if not _MIN_SPAN <= span <= _MAX_LOW_CONTRAST_SPAN:
        return image
    return LevelRange.from_extremes(extremes[:, 0], extremes[:, 1]).stretch_image(image)


def list_contrast_variants(image: RgbImage, min_fraction: float) -> list[RgbImage]:
    """Return a stretched copy of `image` for each low-contrast region that fills `min_fraction` of it."""
    stretched = stretch_if_low_contrast(image)
    if stretched is not image:
        return [stretched]
    regions = find_low_contrast_regions(image)
    return [region.levels.stretch_image(image) for region in regions if region.mask.mean() >= min_fraction]


def find_low_contrast_regions(
    image: RgbImage, excluded_boxes: Boxes | None = None
) -> list[LowContrastRegion]:
    """Return the underexposed part of `image` and its washed-out part, each only if it exists.

    Pixels outside a region, such as a lamp or a timestamp, do not affect its levels. Dark pixels in
    `excluded_boxes` are ignored.
    """
    size = get_image_size(image)
    cells = cv2.resize(
        np.ascontiguousarray(image), scale_size(size, 1 / _CELL_SIDE_PIXELS), interpolation=cv2.INTER_AREA
    )
    brightness = cv2.max(cv2.max(cells[..., 0], cells[..., 1]), cells[..., 2])
    is_dark = brightness <= _MAX_DARK_LEVEL
    candidates = is_dark
    if excluded_boxes is not None:
        candidates = is_dark & ~geometry.boxes_to_mask(
            excluded_boxes / _CELL_SIDE_PIXELS, get_image_size(cells)
        )
    regions = []
    for cell_mask in (
        _find_underexposed_cells(brightness, candidates),
        _find_washed_out_cells(cells, is_dark),
    ):
        levels = _measure_levels(cells, cell_mask)
        if levels:
            mask = cv2.resize(cell_mask.view(np.uint8), size, interpolation=cv2.INTER_NEAREST)
            regions.append(LowContrastRegion(mask.view(bool), levels))
    return regions


def _find_underexposed_cells(brightness: Array, candidates: Mask) -> Mask:
    """Return the connected areas of `candidates` that are large and dark in `brightness`, uint8 per cell."""
    opened = cv2.morphologyEx(candidates.view(np.uint8), cv2.MORPH_OPEN, _OPENING_KERNEL, borderValue=0)
    _, labels, statistics, _ = cv2.connectedComponentsWithStats(opened)
    min_cell_count = min(_MIN_DARK_AREA_PIXELS / _CELL_SIDE_PIXELS**2, brightness.size / 2)
    underexposed = np.zeros(brightness.shape, bool)
    for label in 1 + np.flatnonzero(statistics[1:, cv2.CC_STAT_AREA] >= min_cell_count):
        component = labels == label
        is_large = component.mean() > _LARGE_AREA_FRACTION
        if is_large or np.median(brightness[component]) <= _MAX_DARK_MEDIAN:
            underexposed |= component
    return underexposed


def _find_washed_out_cells(cells: RgbImage, is_dark: Mask) -> Mask:
    """Return the `cells` near the median color if most of them are, and otherwise an empty mask.

    Cells in `is_dark` are not counted, so that a letterbox does not hide fog.
    """
    lit_fraction = 1 - is_dark.mean()
    if lit_fraction < _MIN_LIT_FRACTION:
        return np.zeros_like(is_dark)
    lower = np.median(cells[~is_dark][::4], axis=0) - _MAX_WASHED_OUT_DEVIATION
    is_near_median = (cv2.inRange(cells, lower, lower + 2 * _MAX_WASHED_OUT_DEVIATION) > 0) & ~is_dark
    if is_near_median.mean() < _MIN_WASHED_OUT_FRACTION * lit_fraction:
        return np.zeros_like(is_dark)
    return is_near_median


def _measure_levels(cells: RgbImage, cell_mask: Mask) -> LevelRange | None:
    """Return the levels of the masked cells, or None if they are uniform."""
    # Cells on the boundary are mixed with what lies outside.
    interior = cv2.erode(cell_mask.view(np.uint8), np.ones((3, 3), np.uint8)).view(bool)
    values = cells[interior]
    if not len(values) or np.ptp(values, axis=0).max() < _MIN_SPAN:
        return None
    low, high = np.quantile(values, [0.005, 0.995], axis=0)
    # A small person can be darker or brighter than all but a few cells.
    headroom = 2
    return LevelRange.from_extremes(np.maximum(low - headroom, 0), high + headroom)
