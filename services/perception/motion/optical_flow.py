"""Tracks boxes between two frames by Median Flow (Kalal et al., 2010) on pyramidal Lucas-Kanade flow."""

import cv2
import numpy as np

from passerby.shared import geometry
from passerby.shared.geometry import Array, Boxes

_GRID_STEPS = np.linspace(0.25, 0.75, 4)
_GRID_POINTS = np.stack(np.meshgrid(_GRID_STEPS, _GRID_STEPS), -1).reshape(-1, 2)
"""(16, 2): the points that are tracked in each box, as fractions of its width and height."""
_LUCAS_KANADE_OPTIONS = {"winSize": (9, 9), "maxLevel": 2, "flags": cv2.OPTFLOW_USE_INITIAL_FLOW}
_MAX_FORWARD_BACKWARD_ERROR_PIXELS = 1
_MIN_VALID_POINT_COUNT = 4
_MIN_SCALE_CHANGE = 0.93
_MAX_SCALE_CHANGE = 1.07
_MIN_RADIUS_PIXELS = 1e-3


def track_boxes(source_image: Array, target_image: Array, boxes: Boxes, expected_shifts: Array) -> Boxes:
    """Return the position in `target_image` of each of the `boxes` in `source_image`.

    The images are uint8 (height, width), and `boxes` are in their pixels. `expected_shifts`, float (N, 2),
    is the initial estimate of each box's x and y displacement. A box is shifted and scaled by the median of
    the points that pass the forward-backward check, or by its expected shift if too few do.
    """
    start_points = (boxes[:, None, :2] + _GRID_POINTS * geometry.get_sizes(boxes)[:, None]).astype(np.float32)
    point_shifts = np.broadcast_to(expected_shifts[:, None], start_points.shape).astype(np.float32)
    end_points, is_found_forward = _track_points(
        source_image, target_image, start_points, start_points + point_shifts
    )
    return_points, is_found_backward = _track_points(
        target_image, source_image, end_points, end_points - point_shifts
    )
    errors = np.linalg.norm(return_points - start_points, axis=-1)
    is_valid = is_found_forward & is_found_backward & (errors < _MAX_FORWARD_BACKWARD_ERROR_PIXELS)

    is_tracked = is_valid.sum(1) >= _MIN_VALID_POINT_COUNT
    start_points = start_points[is_tracked]
    end_points = end_points[is_tracked]
    is_valid = is_valid[is_tracked, :, None]
    radius_ratios = _compute_radii(end_points, is_valid) / _compute_radii(start_points, is_valid)
    scales = np.clip(_compute_masked_median(radius_ratios, is_valid), _MIN_SCALE_CHANGE, _MAX_SCALE_CHANGE)
    shifts = _compute_masked_median(end_points - start_points, is_valid)

    new_boxes = boxes + np.tile(expected_shifts, 2)
    new_boxes[is_tracked] = geometry.expand_boxes(boxes[is_tracked], (scales - 1) / 2) + np.tile(shifts, 2)
    return new_boxes


def _compute_radii(points: Array, is_valid: Array) -> Array:
    """Return the distance of `points`, (N, P, 2), from the centroid of their box's valid ones, (N, P, 1)."""
    centroids = points.mean(1, where=is_valid, keepdims=True)
    return np.linalg.norm(points - centroids, axis=2, keepdims=True) + _MIN_RADIUS_PIXELS


def _compute_masked_median(values: Array, is_valid: Array) -> Array:
    """Return the median of `values`, (N, P, D), over the points where `is_valid`, (N, P, 1), as (N, D).

    NumPy's masked and NaN medians take ten times as long.
    """
    sorted_values = np.sort(np.where(is_valid, values, np.inf), 1)
    valid_counts = is_valid.sum((1, 2))
    rows = np.arange(len(is_valid))
    return (sorted_values[rows, (valid_counts - 1) // 2] + sorted_values[rows, valid_counts // 2]) / 2


def _track_points(
    source_image: Array, target_image: Array, points: Array, expected_points: Array
) -> tuple[Array, Array]:
    """Return where `points`, float32 (N, P, 2), lie in `target_image`, and which were found, bool (N, P)."""
    new_points, status, _ = cv2.calcOpticalFlowPyrLK(
        source_image,
        target_image,
        points.reshape(-1, 1, 2),
        expected_points.reshape(-1, 1, 2),
        **_LUCAS_KANADE_OPTIONS,
    )
    return new_points.reshape(points.shape), status.reshape(points.shape[:2]).astype(bool)
