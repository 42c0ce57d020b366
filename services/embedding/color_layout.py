"""A color layout descriptor for thumbnails. It separates objects of one class, even in tiny views."""

from itertools import product

import cv2
import numpy as np

from passerby.shared.geometry import Array
from passerby.shared.images import RgbImage

_LAYOUT_SIDE_PIXELS = 16
_MARGIN_PIXELS = 2
"""The border of a layout that is ignored, because it is mostly background."""
_COMPARISON_SIDE_PIXELS = 6
_CHROMA_WEIGHT = 1.5
_DISTANCE_SCALE = 3
"""The similarity is 0 from a distance of 1 / this."""
_ALIGNMENTS = list(product((0, 1), (-1, 0, 1), (-1, 0, 1)))
"""The (expansion, shift_x, shift_y) values, in layout pixels, at which a query is compared."""


def compute_color_layout(image: RgbImage) -> Array:
    """Return `image` resized to 16 x 16 and converted to CIELAB, as a flat uint8 array (768,)."""
    resized = cv2.resize(image, (_LAYOUT_SIDE_PIXELS, _LAYOUT_SIDE_PIXELS), interpolation=cv2.INTER_AREA)
    return cv2.cvtColor(resized, cv2.COLOR_RGB2LAB).ravel()


def compute_color_similarity(stored_layouts: Array, query_layouts: Array) -> Array:
    """Return the similarities (N, Q), from 0 to 1, of `stored_layouts` (N, 768) to `query_layouts` (Q, 768).

    Two boxes never frame an object identically, so each pair is scored at the best of `_ALIGNMENTS`.
    """
    stored_features = np.stack([_extract_layout_features(layout) for layout in stored_layouts])
    distances = []
    for layout in query_layouts:
        query_features = np.stack([_extract_layout_features(layout, *alignment) for alignment in _ALIGNMENTS])
        distances.append(np.abs(stored_features[:, None] - query_features).sum(2).min(1))
    return np.maximum(1 - _DISTANCE_SCALE * np.stack(distances, 1), 0)


def _extract_layout_features(layout: Array, expansion: int = 0, shift_x: int = 0, shift_y: int = 0) -> Array:
    """Return a 6 x 6 lightness grid and the mean chroma, float (38,), of the central window of `layout`.

    The window grows by `expansion` pixels on each side, and moves by `shift_x` and `shift_y` pixels.
    """
    start = _MARGIN_PIXELS - expansion
    stop = _LAYOUT_SIDE_PIXELS - _MARGIN_PIXELS + expansion
    lab_image = layout.reshape(_LAYOUT_SIDE_PIXELS, _LAYOUT_SIDE_PIXELS, 3)
    window = lab_image[start + shift_y : stop + shift_y, start + shift_x : stop + shift_x]
    grid_size = (_COMPARISON_SIDE_PIXELS, _COMPARISON_SIDE_PIXELS)
    cells = cv2.resize(window / 255, grid_size, interpolation=cv2.INTER_AREA).reshape(-1, 3)
    lightness = cells[:, 0] / len(cells)
    chroma = cells[:, 1:].mean(0) * _CHROMA_WEIGHT / 2
    return np.append(lightness, chroma)
