"""Background subtraction that finds objects left in front of a fixed camera, of any class."""

import cv2
import numpy as np

from passerby.services.perception.motion.change_detection import (
    FULL_CONTRAST_THRESHOLD,
    remove_isolated_pixels,
)
from passerby.services.perception.motion.motion_model import (
    MotionModel,
    compensate_exposure,
    compute_pixel_difference,
)
from passerby.shared import geometry
from passerby.shared.geometry import Boxes, Mask
from passerby.shared.images import RgbImage

_MIN_STATIC_SECONDS = 1.0
_MAX_ACTIVE_FRACTION = 0.05
"""A foreground component is static if at most this fraction of it is changing or inside a person's box."""
_THRESHOLD_MARGIN_LEVELS = 4
"""A foreground pixel exceeds the motion threshold by more than this."""
_MIN_AREA_PIXELS = 30
"""In the motion frame."""
_MAX_AREA_FRACTION = 0.25
"""A larger fraction of the frame is a change of illumination, or a camera that was turned."""
_MIN_EDGE_RATIO = 1.5
_MIN_EDGE_GAIN_LEVELS = 8
"""An object's contour exceeds `_MIN_EDGE_RATIO` times the background's gradient by this, at full contrast."""
_MAX_BACKGROUND_CORRELATION = 0.9
"""A region that correlates more with the background has only changed in tone, as in night mode."""
_CORRELATION_MARGIN_PIXELS = 2
_NEIGHBORHOOD_KERNEL = np.ones((3, 3), np.uint8)


class StaticObjectDetector:
    """Compares the frames of `motion` with a background image that absorbs whatever stops moving."""

    def __init__(self, motion: MotionModel) -> None:
        self._motion = motion
        self._background = motion.image.copy()

    def find_new_objects(self, person_boxes: Boxes) -> Boxes:
        """Return the boxes of the objects that have become static, and update the background.

        Each object is returned once. One that overlaps `person_boxes` is returned after the person leaves.
        """
        motion = self._motion
        if motion.time < _MIN_STATIC_SECONDS:
            return geometry.to_boxes([])
        background = compensate_exposure(self._background, motion.image)
        difference = compute_pixel_difference(motion.image, background)
        foreground = remove_isolated_pixels(difference > motion.threshold + _THRESHOLD_MARGIN_LEVELS)
        if not foreground.any():
            return geometry.to_boxes([])
        closed = cv2.morphologyEx(
            foreground.view(np.uint8), cv2.MORPH_CLOSE, _NEIGHBORHOOD_KERNEL, iterations=2
        )
        label_count, labels, statistics, _ = cv2.connectedComponentsWithStats(closed)
        areas = statistics[:, cv2.CC_STAT_AREA]
        active = motion.get_change_mask(motion.time - _MIN_STATIC_SECONDS) | motion.boxes_to_mask(
            person_boxes
        )
        is_static = np.bincount(labels[active], minlength=label_count) <= _MAX_ACTIVE_FRACTION * areas
        is_static[0] = False  # Label 0 is the background.

        boxes = []
        for label in np.flatnonzero(is_static & (areas >= _MIN_AREA_PIXELS)):
            mask = labels == label
            if self._is_new_object(mask, background):
                boxes.append(motion.mask_to_box(mask))
        update_mask = is_static[labels] | ~(active | foreground)
        cv2.copyTo(motion.image, update_mask.view(np.uint8), background)
        self._background = background
        return geometry.to_boxes(boxes)

    def _is_new_object(self, mask: Mask, background: RgbImage) -> bool:
        """Return whether `mask` is an added object, and not a removed one, a shadow or a change of tone."""
        image = self._motion.image
        min_gain = _MIN_EDGE_GAIN_LEVELS * np.median(self._motion.threshold[mask]) / FULL_CONTRAST_THRESHOLD
        min_gradient = _MIN_EDGE_RATIO * _measure_contour_gradient(background, mask) + min_gain
        return bool(
            mask.mean() <= _MAX_AREA_FRACTION
            and _measure_contour_gradient(image, mask) > min_gradient
            and not _has_same_structure(image, background, mask)
        )


def _has_same_structure(image: RgbImage, background: RgbImage, mask: Mask) -> bool:
    """Return whether `image` and `background` are strongly correlated in the bounding box of `mask`."""
    window = geometry.to_slices(
        geometry.expand_boxes(geometry.mask_to_box(mask), 0, _CORRELATION_MARGIN_PIXELS)
    )
    current = cv2.cvtColor(image[window], cv2.COLOR_RGB2GRAY)
    previous = cv2.cvtColor(background[window], cv2.COLOR_RGB2GRAY)
    if current.std() == 0 or previous.std() == 0:
        return False
    return bool(np.corrcoef(current.ravel(), previous.ravel())[0, 1] > _MAX_BACKGROUND_CORRELATION)


def _measure_contour_gradient(image: RgbImage, mask: Mask) -> float:
    """Return the mean morphological gradient of `image` along the contour of `mask`, in levels."""
    contour = cv2.morphologyEx(mask.view(np.uint8), cv2.MORPH_GRADIENT, _NEIGHBORHOOD_KERNEL).view(bool)
    gradient = cv2.morphologyEx(image, cv2.MORPH_GRADIENT, _NEIGHBORHOOD_KERNEL)
    return float(gradient[contour].max(1).mean())
