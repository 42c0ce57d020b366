"""Frame differencing for a fixed camera: records when each pixel last changed.

It works on the motion frame, a downscaled copy of each video frame.
"""

import cv2
import numpy as np

from passerby.services.perception.motion.change_detection import (
    FULL_CONTRAST_THRESHOLD,
    compute_channel_maximum,
    compute_motion_threshold,
    remove_isolated_pixels,
)
from passerby.shared import geometry
from passerby.shared.geometry import Array, BoxArray, Boxes, Mask, Size
from passerby.shared.images import RgbImage, get_image_size, scale_size

THRESHOLD_UPDATE_SECONDS = 0.5
"""The contrast of the footage is measured again after this long."""
_DOWNSCALE_FACTOR = 3
_MIN_LONGER_SIDE_PIXELS = 320
_MAX_LONGER_SIDE_PIXELS = 640
_EXPOSURE_SAMPLE_ROWS = 24
"""The approximate number of rows from which the exposure gain is estimated."""
_EXPOSURE_CHECK_FRACTION = 0.01
"""If more of the pixels change at once, the cause may be the camera's automatic exposure."""
_ILLUMINATION_WINDOW = (21, 21)
"""Motion frame pixels over which a change of illumination is taken to be uniform."""
_DARK_OFFSET_LEVELS = 8
"""Added to both images before they are divided, so that noise in dark areas is not amplified."""
_SHADOW_RESIDUE_FRACTION = 0.08
"""The fraction of a pixel's level that a soft shadow leaves unexplained by a uniform change of light."""
_EDGE_DILATION_KERNEL = np.ones((5, 5), np.uint8)
_STILL_CHANGE_FRACTION = 0.15
"""A box is still while less than this fraction of its pixels changes."""
_PATCH_SIZE = (16, 16)
_PATCH_CHANGE_FRACTION = _STILL_CHANGE_FRACTION / 2
"""A box matches a patch while less than this fraction of the patch differs."""


def get_motion_frame_size(size: Size) -> Size:
    """Return the motion frame size for a frame of `size`: a third of it, within limits."""
    longer_side = min(max(max(size) / _DOWNSCALE_FACTOR, _MIN_LONGER_SIDE_PIXELS), _MAX_LONGER_SIDE_PIXELS)
    return scale_size(size, longer_side / max(size))


def compute_pixel_difference(first: RgbImage, second: RgbImage) -> Array:
    """Return the largest absolute difference in any channel, as uint8 (height, width).

    Brightness alone is not enough: a red car can be as bright as the road.
    """
    return compute_channel_maximum(cv2.absdiff(first, second))


def compensate_exposure(previous_image: RgbImage, image: RgbImage) -> RgbImage:
    """Return `previous_image` scaled to the exposure of `image`, by the median ratio of their levels."""
    step = max(1, len(image) // _EXPOSURE_SAMPLE_ROWS)
    levels = image[::step, ::step] + np.float32(1)
    previous_levels = previous_image[::step, ::step] + np.float32(1)
    gains = np.sort((levels / previous_levels).ravel())
    return cv2.convertScaleAbs(previous_image, alpha=float(gains[len(gains) // 2]))


def find_sharp_changes(previous_image: RgbImage, image: RgbImage, threshold: Array) -> Mask:
    """Return the pixels near an edge in the difference between `previous_image` and `image`.

    A change of illumination or a soft shadow has no such edge. `threshold` is the motion threshold of each
    pixel, uint8 (height, width).
    """
    previous_levels = previous_image + np.float32(_DARK_OFFSET_LEVELS)
    local_mean = cv2.blur(image + np.float32(_DARK_OFFSET_LEVELS), _ILLUMINATION_WINDOW)
    previous_local_mean = cv2.blur(previous_levels, _ILLUMINATION_WINDOW)
    expected = cv2.convertScaleAbs(previous_levels * local_mean / previous_local_mean - _DARK_OFFSET_LEVELS)
    # A shadow scales the brightness, so on a bright surface its residue is large even in fog.
    shadow_residue = cv2.convertScaleAbs(compute_channel_maximum(image), alpha=_SHADOW_RESIDUE_FRACTION)
    edge_threshold = np.maximum(threshold // 2, np.minimum(shadow_residue, FULL_CONTRAST_THRESHOLD // 2))
    edges = remove_isolated_pixels(compute_pixel_difference(image, expected) > edge_threshold)
    return cv2.dilate(edges.view(np.uint8), _EDGE_DILATION_KERNEL).view(bool)


class MotionModel:
    """The time of the last change of each pixel, in a video whose frames have `size`.

    Boxes are in full-frame pixels. Images and masks have the size of `small_image`, the first motion frame.
    """

    def __init__(self, small_image: RgbImage, size: Size) -> None:
        self.size = size
        self.box_scale = np.tile(np.array(get_image_size(small_image)) / size, 2)
        """float (4,): multiplies a box from full-frame pixels into motion frame pixels."""
        self.time = 0.0
        self._input_image = small_image
        self.image = cv2.blur(small_image, (3, 3))
        self.gray_image = cv2.cvtColor(small_image, cv2.COLOR_RGB2GRAY)
        # Each pixel is compared with its value at its last change, so that slow movement accumulates.
        self._reference = self.image.copy()
        self._change_times = np.zeros(small_image.shape[:2])
        self.threshold = compute_motion_threshold(self.image)
        """The difference above which each pixel has changed. It is lower where the contrast is low."""
        self._threshold_time = 0.0
        self._threshold_image = self.image

    def add_frame(self, small_image: RgbImage, time: float) -> None:
        """Advance to the motion frame `small_image` at `time` seconds, and record the pixels that changed."""
        self.time = time
        if small_image is self._input_image:
            return
        self._input_image = small_image
        self.image = cv2.blur(small_image, (3, 3))
        self.gray_image = cv2.cvtColor(small_image, cv2.COLOR_RGB2GRAY)
        if time - self._threshold_time >= THRESHOLD_UPDATE_SECONDS:
            self.threshold = compute_motion_threshold(self.image, self._threshold_image)
            self._threshold_time = time
            self._threshold_image = self.image
        changed = compute_pixel_difference(self.image, self._reference) > self.threshold
        changed_count = np.count_nonzero(changed)
        if changed_count > _EXPOSURE_CHECK_FRACTION * changed.size:
            compensated_reference = compensate_exposure(self._reference, self.image)
            still_changed = compute_pixel_difference(self.image, compensated_reference) > self.threshold
            if np.count_nonzero(still_changed) < changed_count:
                changed = still_changed
                self._reference = compensated_reference
        if changed_count:
            cv2.copyTo(self.image, changed.view(np.uint8), self._reference)
            self._change_times[changed] = time

    def get_change_mask(self, time: float) -> Mask:
        """Return the pixels that have changed after `time`, without isolated ones."""
        return remove_isolated_pixels(self._change_times > time)

    def is_still(self, box: BoxArray, since: float) -> bool:
        """Return whether few of the pixels in `box` have changed after the time `since`."""
        change_times = self._change_times[self._to_slices(box)]
        return int(np.count_nonzero(change_times > since)) < _STILL_CHANGE_FRACTION * change_times.size

    def get_stationary_time(self, box: BoxArray) -> float:
        """Return the time since which `box` has been still."""
        change_times = self._change_times[self._to_slices(box)]
        if not change_times.size:
            return self.time
        return float(np.quantile(change_times, 1 - _STILL_CHANGE_FRACTION, method="higher"))

    def find_motion_boxes(self, box: BoxArray, since: float) -> Boxes:
        """Return one box around the pixels in `box` that changed after `since`, or no box if none did."""
        changed = self.get_change_mask(since) & self.boxes_to_mask(box)
        return geometry.to_boxes(self.mask_to_box(changed) if changed.any() else [])

    def boxes_to_mask(self, boxes: Boxes) -> Mask:
        """Return the motion frame mask of the full-frame `boxes`."""
        return geometry.boxes_to_mask(geometry.to_boxes(boxes) * self.box_scale, get_image_size(self.image))

    def mask_to_box(self, mask: Mask) -> BoxArray:
        """Return the full-frame bounding box of the motion frame `mask`, which must not be empty."""
        return geometry.mask_to_box(mask) / self.box_scale

    def extract_patch(self, box: BoxArray) -> RgbImage:
        """Return the current content of `box`, resized to 16 x 16 pixels."""
        pixels = self.image[self._to_slices(box)]
        return cv2.resize(pixels if pixels.size else self.image, _PATCH_SIZE, interpolation=cv2.INTER_AREA)

    def matches_patch(self, box: BoxArray, patch: RgbImage) -> bool:
        """Return whether the content of `box` equals `patch`, apart from a change of exposure."""
        current_patch = self.extract_patch(box)
        thresholds = self.threshold[self._to_slices(box)]
        threshold = np.median(thresholds) if thresholds.size else FULL_CONTRAST_THRESHOLD
        difference = compute_pixel_difference(current_patch, compensate_exposure(patch, current_patch))
        return bool((difference > threshold).mean() < _PATCH_CHANGE_FRACTION)

    def _to_slices(self, box: BoxArray) -> tuple[slice, slice]:
        return geometry.to_slices(box * self.box_scale)
