"""Array type aliases, and operations on xyxy boxes. Most accept one box (4,) as well as several (N, 4)."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
"""An array that no alias below describes. Its shape and dtype belong in the docstring."""
BoxArray = NDArray[Any]
"""float (4,): x1, y1, x2, y2, in pixels of the full frame unless stated."""
Boxes = NDArray[Any]
"""float (N, 4): one `BoxArray` per row."""
Mask = NDArray[Any]
"""bool (height, width)."""
ScoreArray = NDArray[Any]
"""float (N,): one score or probability per row."""
BoolArray = NDArray[Any]
"""bool (N,): one flag per row."""
Indices = NDArray[Any]
"""int (N,): row indices."""
Vectors = NDArray[Any]
"""float32 (N, D): one embedding or feature vector per row."""
Size = tuple[int, int]
"""(width, height)"""

_EPSILON = 1e-9
_EDGE_TOLERANCE_PIXELS = 3


def to_boxes(boxes: Any) -> Boxes:
    """Return one box or any sequence of boxes, even an empty one, as a float64 (N, 4) array."""
    return np.asarray(boxes, dtype=np.float64).reshape(-1, 4)


def get_frame_box(size: Size) -> BoxArray:
    """Return the box that covers a whole image of `size`."""
    return np.array([0.0, 0.0, *size])


def get_sizes(boxes: Boxes) -> Array:
    """Return the width and height of each box, (..., 2). An inverted box has size 0."""
    return np.maximum(boxes[..., 2:] - boxes[..., :2], 0)


def get_centers(boxes: Boxes) -> Array:
    """Return the x and y of each box's center, (..., 2)."""
    return (boxes[..., :2] + boxes[..., 2:]) / 2


def compute_areas(boxes: Boxes) -> Array:
    """Return the area of each box, (N,), or a scalar for one box."""
    return get_sizes(boxes).prod(-1)


def convert_cxcywh_to_xyxy(boxes: Array, size: Size) -> Boxes:
    """Convert (center x, center y, width, height), as fractions of an image of `size`, to pixel boxes."""
    centers = boxes[..., :2]
    half_sizes = boxes[..., 2:] / 2
    fractional_boxes = np.concatenate([centers - half_sizes, centers + half_sizes], -1)
    return clip_boxes(fractional_boxes * np.tile(size, 2), size)


def compute_intersections(first: Boxes, second: Boxes) -> Array:
    """Return the intersection area of every pair of boxes, (len(first), len(second))."""
    first = to_boxes(first)[:, None]
    second = to_boxes(second)[None]
    top_left = np.maximum(first[..., :2], second[..., :2])
    bottom_right = np.minimum(first[..., 2:], second[..., 2:])
    return np.maximum(bottom_right - top_left, 0).prod(-1)


def compute_iou(first: Boxes, second: Boxes) -> Array:
    """Return the intersection over union of every pair of boxes, (len(first), len(second))."""
    intersections = compute_intersections(first, second)
    unions = compute_areas(to_boxes(first))[:, None] + compute_areas(to_boxes(second))[None] - intersections
    return intersections / np.maximum(unions, _EPSILON)


def compute_ioa(inner: Boxes, outer: Boxes) -> Array:
    """Return the fraction of each `inner` box that lies in each `outer` box, (len(inner), len(outer))."""
    inner_areas = np.maximum(compute_areas(to_boxes(inner)), _EPSILON)
    return compute_intersections(inner, outer) / inner_areas[:, None]


def expand_boxes(boxes: Boxes, fraction: float | Array, pixels: float = 0.0) -> Boxes:
    """Move every edge outward by `fraction` of the box's width or height, plus `pixels`."""
    margins = get_sizes(boxes) * fraction + pixels
    return boxes + np.concatenate([-margins, margins], -1)


def expand_by_longer_side(boxes: Boxes, fraction: float) -> Boxes:
    """Move every edge outward by `fraction` of the box's longer side."""
    return boxes + fraction * get_sizes(boxes).max(-1, keepdims=True) * np.array([-1, -1, 1, 1])


def clip_boxes(boxes: Boxes, size: Size) -> Boxes:
    """Return `boxes` limited to an image of `size`."""
    return np.minimum(np.maximum(boxes, 0), (*size, *size))


def is_at_edge(boxes: Boxes, size: Size) -> BoolArray:
    """Return whether each box ends within three pixels of an edge of an image of `size`."""
    return np.asarray((np.abs(boxes - get_frame_box(size)) < _EDGE_TOLERANCE_PIXELS).any(-1))


def round_outward(boxes: Boxes) -> Boxes:
    """Return the smallest boxes with integer coordinates that contain `boxes`."""
    return np.concatenate([np.floor(boxes[..., :2]), np.ceil(boxes[..., 2:])], -1)


def compute_enclosing_box(boxes: Boxes) -> BoxArray:
    """Return the smallest box that contains all `boxes`, of which there must be at least one."""
    return np.concatenate([boxes[:, :2].min(0), boxes[:, 2:].max(0)])


def to_crop_coordinates(boxes: Boxes, crop_box: BoxArray, scale: float | Array = 1.0) -> Boxes:
    """Return `boxes` in the pixels of a crop that was taken at `crop_box` and then resized by `scale`."""
    return (boxes - np.tile(crop_box[:2], 2)) * scale


def to_slices(box: BoxArray) -> tuple[slice, slice]:
    """Return the row and column slices of every pixel that `box` touches."""
    x1, y1, x2, y2 = np.maximum(box, 0).tolist()
    return slice(int(y1), math.ceil(y2)), slice(int(x1), math.ceil(x2))


def get_overlap_slices(box: BoxArray, size: Size) -> tuple[tuple[slice, slice], tuple[slice, slice]]:
    """Return the overlap of an integer `box` and an image of `size`, as slices of each, image first."""
    overlap = clip_boxes(box, size)
    return to_slices(overlap), to_slices(to_crop_coordinates(overlap, box))


def mask_to_box(mask: Mask) -> BoxArray:
    """Return the bounding box of the true pixels of `mask`, of which there must be at least one."""
    columns = np.flatnonzero(mask.any(0))
    rows = np.flatnonzero(mask.any(1))
    return np.array([columns[0], rows[0], columns[-1] + 1, rows[-1] + 1], float)


def boxes_to_mask(boxes: Boxes, size: Size) -> Mask:
    """Return a mask of `size` that is true at every pixel that one of `boxes` touches."""
    mask = np.zeros(size[::-1], bool)
    for box in to_boxes(boxes):
        mask[to_slices(box)] = True
    return mask


def apply_nms(overlaps: Array, scores: ScoreArray) -> Indices:
    """Return the indices that greedy non-maximum suppression keeps, highest score first.

    `overlaps` is bool (N, N), and true where the box of the column suppresses the box of the row.
    """
    kept: list[int] = []
    for index in np.argsort(-scores, kind="stable"):
        if not overlaps[index, kept].any():
            kept.append(index)
    return np.array(kept, int)
