"""Detects people in images from a camera that is mounted sideways. DETR misses one in six of them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from passerby.services.perception.detections import Detections, Detector
from passerby.services.perception.person_thresholds import CONFIDENT_PERSON_SCORE, ROTATED_PERSON_SCORE
from passerby.shared import geometry
from passerby.shared.geometry import Size
from passerby.shared.images import RgbImage, get_image_size

_UPRIGHT_ASPECT_RATIO = 1.2
"""A confident person box above this height / width shows that the image is upright."""
_ELONGATED_ASPECT_RATIO = 1.7
"""A person box counts as horizontal or vertical above this ratio of its sides."""


class RotatedDetector:
    """Runs `detector` on each image rotated by 90 degrees in both directions, and returns only people."""

    def __init__(self, detector: Detector) -> None:
        self._detector: Detector = (
            detector.upright_detector if isinstance(detector, RotationFallbackDetector) else detector
        )

    def detect(self, images: Sequence[RgbImage]) -> list[Detections]:
        return [self._detect_people(image) for image in images]

    def _detect_people(self, image: RgbImage) -> Detections:
        """Return the people in both rotations of `image`, in its own pixels, with object scores of 0."""
        width, height = get_image_size(image)
        counterclockwise, clockwise = self._detector.detect([np.rot90(image), np.rot90(image, -1)])
        x1, y1, x2, y2 = counterclockwise.boxes.astype(np.float64).T
        counterclockwise = replace(counterclockwise, boxes=np.stack([width - y2, x1, width - y1, x2], 1))
        x1, y1, x2, y2 = clockwise.boxes.astype(np.float64).T
        clockwise = replace(clockwise, boxes=np.stack([y1, height - x2, y2, height - x1], 1))
        people = (counterclockwise + clockwise).select_people(ROTATED_PERSON_SCORE)
        return replace(
            people,
            scores=np.zeros_like(people.scores),
            confidence_levels=np.zeros_like(people.confidence_levels),
        )


class RotationFallbackDetector:
    """Runs `detector`, and adds the results of a `RotatedDetector` where most person boxes are horizontal."""

    def __init__(self, detector: Detector) -> None:
        self.upright_detector = detector
        self._rotated_detector = RotatedDetector(detector)

    def detect(self, images: Sequence[RgbImage]) -> list[Detections]:
        results = []
        for image, detections in zip(images, self.upright_detector.detect(images), strict=True):
            if _are_most_people_horizontal(detections, get_image_size(image)):
                detections += self._rotated_detector.detect([image])[0]
            results.append(detections)
        return results


def has_upright_person(detections: Detections) -> bool:
    """Return whether `detections` include a confident, standing person, so that the image is not sideways."""
    widths, heights = geometry.get_sizes(detections.select_people(CONFIDENT_PERSON_SCORE).boxes).T
    return bool((heights > _UPRIGHT_ASPECT_RATIO * widths).any())


def _are_most_people_horizontal(detections: Detections, size: Size) -> bool:
    """Return whether `detections` in an image of `size` have more horizontal person boxes than vertical."""
    boxes = detections.select_people(ROTATED_PERSON_SCORE).boxes
    widths, heights = geometry.get_sizes(boxes).T
    # A horizontal box at the edge is usually an arm that reaches into the image.
    is_horizontal = (widths > _ELONGATED_ASPECT_RATIO * heights) & ~geometry.is_at_edge(boxes, size)
    is_vertical = heights > _ELONGATED_ASPECT_RATIO * widths
    return bool(is_horizontal.sum() > is_vertical.sum())
