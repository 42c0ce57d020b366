"""Which pixels of a frame a store exposes, measured on the stored JPEGs and not on the guard's masks."""

from collections.abc import Iterable
from dataclasses import dataclass

import cv2
import numpy as np

from passerby.shared import geometry
from passerby.shared.geometry import Mask, Size
from passerby.shared.images import FILL_GREY, RgbImage, from_jpeg, get_image_size, resize_image
from passerby.shared.records import Box

MIN_EXPOSED_FRACTION = 0.1
"""A person counts as exposed if more than this fraction of their pixels is visible."""
_FILL_TOLERANCE_LEVELS = 6
"""How far JPEG compression may move a masked pixel from `FILL_GREY`."""


@dataclass(frozen=True)
class ReconstructedFrame:
    """A frame reassembled from its stored views. It is gray wherever `visible_mask` is false."""

    image: RgbImage
    visible_mask: Mask

    @classmethod
    def from_views(cls, views: Iterable[tuple[Box, bytes]], size: Size) -> "ReconstructedFrame":
        """Return a frame of `size` with the unmasked pixels of `views`, each a box and its JPEG thumbnail."""
        width, height = size
        image = np.full((height, width, 3), FILL_GREY, np.uint8)
        visible_mask = np.zeros((height, width), bool)
        for box, jpeg in views:
            thumbnail = from_jpeg(jpeg)
            slices = geometry.to_slices(np.array(box))
            is_gray = np.abs(thumbnail.astype(int) - FILL_GREY).max(2) <= _FILL_TOLERANCE_LEVELS
            # Only solid patches count as masked: a gray coat has isolated pixels of the fill color.
            is_masked = cv2.morphologyEx(is_gray.view(np.uint8), cv2.MORPH_OPEN, np.ones((3, 3), np.uint8))
            view_size = get_image_size(image[slices])
            is_visible = cv2.resize(is_masked, view_size, interpolation=cv2.INTER_NEAREST) == 0
            image[slices][is_visible] = resize_image(thumbnail, view_size)[is_visible]
            visible_mask[slices] |= is_visible
        return cls(image, visible_mask)
