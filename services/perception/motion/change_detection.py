"""Measures change between two frames relative to their own contrast and noise."""

import cv2
import numpy as np

from passerby.services.perception.contrast import find_low_contrast_regions
from passerby.shared.geometry import Array, Mask
from passerby.shared.images import RgbImage

FULL_CONTRAST_THRESHOLD = 20
"""Levels of 255 in any channel. In a well-exposed image, neither noise nor compression changes more."""
_MIN_THRESHOLD = 2
"""Levels. Rounding and the conversion from YUV cause differences up to this."""
_STRETCHED_THRESHOLD = 30
"""The threshold in a low-contrast region, in levels after its contrast stretch."""
_MIN_REGION_FRACTION = 0.1
"""A smaller low-contrast region is a dark object, and keeps `FULL_CONTRAST_THRESHOLD`."""
_NOISE_FACTOR = 5
"""A difference counts from this multiple of the median difference, which estimates the noise."""
_MIN_DETAIL_THRESHOLD = 1.5
_LOCAL_CONTRAST_FRACTION = 0.1
"""Compression errors grow with the local contrast. A difference counts from this fraction of it."""
_LOCAL_CONTRAST_KERNEL = np.ones((7, 7), np.uint8)
_MIN_LOW_CONTRAST_PIXELS = 20
"""The area from which a change over a lowered motion threshold counts. Smaller ones are noise."""
_MIN_DETAIL_PIXELS = 40
"""The area from which a change under the motion threshold counts. Smaller ones are compression errors."""
_GROUPING_KERNEL = np.ones((5, 5), np.uint8)
_ILLUMINATION_WINDOW = (15, 15)
"""Pixels over which a change of illumination is taken to be uniform."""


def compute_channel_maximum(image: Array) -> Array:
    """Return the maximum over the channels of `image`, (height, width, 3), as (height, width)."""
    red, green, blue = cv2.split(image)
    return cv2.max(cv2.max(red, green), blue)


def remove_isolated_pixels(mask: Mask) -> Mask:
    """Return `mask` after a 3 x 3 median filter."""
    return cv2.medianBlur(mask.view(np.uint8), 3).view(bool)


def compute_motion_threshold(image: RgbImage, previous_image: RgbImage | None = None) -> Array:
    """Return the difference above which a pixel of `image` has changed, as uint8 of shape (height, width).

    It is lower where `image` is dark or washed out. With `previous_image`, it stays above the noise there.
    """
    threshold = np.full(image.shape[:2], FULL_CONTRAST_THRESHOLD, np.uint8)
    for region in find_low_contrast_regions(image):
        if region.mask.mean() < _MIN_REGION_FRACTION:
            continue
        level = max(_STRETCHED_THRESHOLD / region.levels.gain, _MIN_THRESHOLD)
        if previous_image is not None:
            difference = compute_channel_maximum(cv2.absdiff(image, previous_image))
            level = max(level, _NOISE_FACTOR * float(np.median(difference[region.mask])))
        threshold[region.mask] = round(min(level, FULL_CONTRAST_THRESHOLD))
    return threshold


class ChangeDetector:
    """Compares images with one fixed `reference`, so that slow drift accumulates until it is detected.

    It is more sensitive than motion detection: it reports every change that noise, compression and a
    smooth change of illumination do not explain.
    """

    def __init__(self, reference: RgbImage) -> None:
        self._reference = reference
        smoothed = cv2.blur(reference, (3, 3))
        self._motion_threshold = compute_motion_threshold(smoothed)
        local_contrast = cv2.morphologyEx(smoothed, cv2.MORPH_GRADIENT, _LOCAL_CONTRAST_KERNEL)
        self._compression_error = compute_channel_maximum(local_contrast) * np.float32(
            _LOCAL_CONTRAST_FRACTION
        )

    def find_changed_pixels(self, image: RgbImage) -> Mask:
        """Return the pixels in which `image` differs from the reference, which has the same size."""
        signed_difference = cv2.blur(cv2.subtract(image, self._reference, dtype=cv2.CV_32F), (3, 3))
        difference = compute_channel_maximum(np.abs(signed_difference))
        illumination = cv2.blur(signed_difference, _ILLUMINATION_WINDOW)
        high_pass = compute_channel_maximum(cv2.absdiff(signed_difference, illumination))
        # The minimum removes the halo that the high-pass filter leaves around a strong change.
        detail = cv2.min(difference, high_pass)
        noise = float(np.median(high_pass[::4, ::4]))
        detail_threshold = np.maximum(
            self._compression_error, max(_NOISE_FACTOR * noise, _MIN_DETAIL_THRESHOLD)
        )
        changed = remove_isolated_pixels(difference > FULL_CONTRAST_THRESHOLD)
        changed |= _remove_small_components(difference > self._motion_threshold, _MIN_LOW_CONTRAST_PIXELS)
        changed |= _remove_small_components(detail > detail_threshold, _MIN_DETAIL_PIXELS)
        return changed


def _remove_small_components(mask: Mask, min_pixel_count: int) -> Mask:
    """Return `mask` with only the groups of nearby pixels that have at least `min_pixel_count` pixels."""
    mask = remove_isolated_pixels(mask)
    if np.count_nonzero(mask) < min_pixel_count:
        return np.zeros_like(mask)
    label_count, labels = cv2.connectedComponents(cv2.dilate(mask.view(np.uint8), _GROUPING_KERNEL))
    pixel_counts = np.bincount(labels[mask], minlength=label_count)
    return mask & (pixel_counts >= min_pixel_count)[labels]
