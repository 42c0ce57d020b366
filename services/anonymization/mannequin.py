"""Inpaints a person away, and draws in their place a generic mannequin of their size and stride."""

from typing import Any

import cv2
import numpy as np

from passerby.services.anonymization.targets import PersonInstance
from passerby.shared import geometry
from passerby.shared.geometry import Array, Mask
from passerby.shared.images import FILL_GREY, RgbImage, get_image_size, scale_size

_SKIN_RGB = (190, 145, 120)
_HAIR_RGB = (40, 32, 30)
_SHIRT_RGB = (60, 60, 66)
_TROUSERS_RGB = (50, 58, 82)
_SHOES_RGB = (30, 30, 30)
_CANVAS_HEIGHT_PIXELS = 256
"""The height at which the mannequin is drawn, before it is scaled to the person's box."""
_BLUR_SIGMA_PIXELS = 0.01 * _CANVAS_HEIGHT_PIXELS
_SHADING_SIGMA_PIXELS = 0.025 * _CANVAS_HEIGHT_PIXELS
_LIGHT_OFFSET_PIXELS = (-_CANVAS_HEIGHT_PIXELS // 60, -_CANVAS_HEIGHT_PIXELS // 40)
"""Rows and columns: the light comes from the upper left."""
_AMBIENT_LIGHT = 0.45
_DIRECT_LIGHT = 0.55
_INPAINT_CONTEXT_PIXELS = 4
_COARSE_LEVEL_WEIGHT = 0.05


def inpaint_mask(image: RgbImage, mask: Mask) -> None:
    """Fill the `mask` pixels of `image`, in place, with a smooth blend of the pixels around them."""
    if not mask.any():
        return
    slices = geometry.to_slices(geometry.expand_boxes(geometry.mask_to_box(mask), 0, _INPAINT_CONTEXT_PIXELS))
    is_known = ~mask[slices]
    premultiplied = np.dstack([image[slices] * is_known[..., None], is_known]).astype(np.float32)
    filled = _interpolate_colors(premultiplied).round().astype(np.uint8)
    np.copyto(image[slices], filled, where=~is_known[..., None])


def _interpolate_colors(premultiplied: Array) -> Array:
    """Return float (height, width, 3) colors without gaps, by pull-push interpolation (Gortler et al., 1996).

    `premultiplied` is float32 (height, width, 4): the colors times their weight, then that weight.
    """
    colors = premultiplied[..., :3]
    weights = premultiplied[..., 3:]
    if max(premultiplied.shape[:2]) <= 2:
        mean_color = colors.sum((0, 1)) / weights.sum() if weights.any() else FILL_GREY
        return np.broadcast_to(mean_color, colors.shape)
    coarse_colors = _interpolate_colors(cv2.pyrDown(premultiplied)).astype(np.float32)
    coarse_colors = cv2.resize(coarse_colors, get_image_size(premultiplied))
    coarse_weights = _COARSE_LEVEL_WEIGHT * (1 - weights)
    return (colors + coarse_weights * coarse_colors) / (weights + coarse_weights)


def draw_mannequin(image: RgbImage, person: PersonInstance, is_treated_row: Array) -> None:
    """Draw a mannequin over `person` in `image`, in place.

    `is_treated_row` is bool (tile height, 1): the rows of the person's tile that are drawn.
    """
    scale = _CANVAS_HEIGHT_PIXELS / geometry.get_sizes(person.box)[1]
    canvas_width, canvas_height = scale_size(person.tile_size, scale)
    canvas = np.zeros((canvas_height, canvas_width, 4), np.uint8)
    origin = (person.box[:2] - person.tile_box[:2]) * scale
    for color, radius, *joints in _build_limbs(person):
        points = (origin + _CANVAS_HEIGHT_PIXELS * np.array(joints)).round().astype(np.int32)
        cv2.polylines(canvas, [points], False, (*color, 255), round(2 * radius * _CANVAS_HEIGHT_PIXELS))

    # It is lit from one side and slightly blurred, because a detector takes a crisp drawing for a toy.
    coverage = cv2.GaussianBlur(canvas[..., 3] / np.float32(255), (0, 0), _SHADING_SIGMA_PIXELS)
    light = _AMBIENT_LIGHT + _DIRECT_LIGHT * np.roll(coverage, _LIGHT_OFFSET_PIXELS, (0, 1))
    canvas[..., :3] = canvas[..., :3] * light[..., None]
    blurred = cv2.GaussianBlur(canvas, (0, 0), _BLUR_SIGMA_PIXELS)
    tile = cv2.resize(blurred, person.tile_size, interpolation=cv2.INTER_AREA)
    tile *= is_treated_row[..., None]

    image_slices, tile_slices = geometry.get_overlap_slices(person.tile_box, get_image_size(image))
    colors = tile[tile_slices][..., :3]
    alpha = tile[tile_slices][..., 3:] / 255
    image[image_slices] = (colors + image[image_slices] * (1 - alpha)).clip(0, 255)


def _build_limbs(person: PersonInstance) -> list[tuple[Any, ...]]:
    """Return the mannequin's strokes from back to front, each as a color, a radius and (x, y) joints.

    Lengths are in person heights, from the top left corner of the box.
    """
    head_x = _measure_mask_row(person, 0.07)[1]
    chest_x = _measure_mask_row(person, 0.28)[1]
    hips_x = _measure_mask_row(person, 0.5)[1]
    knee_row = _measure_mask_row(person, 0.72)
    foot_row = _measure_mask_row(person, 0.92)
    head_x, chest_x = np.clip([head_x, chest_x], hips_x - 0.03, hips_x + 0.03)
    limbs: list[tuple[Any, ...]] = []
    for side in (-1, 1):
        knee_x = _locate_leg(knee_row, hips_x, side)
        foot_x = _locate_leg(foot_row, hips_x, side)
        shoulder = (chest_x + side * 0.095, 0.215)
        elbow = (chest_x + side * 0.13, 0.35)
        hand = (hips_x + side * 0.135, 0.49)
        limbs += [
            (_SHOES_RGB, 0.022, (foot_x, 0.965), (foot_x + side * 0.025, 0.975)),
            (_TROUSERS_RGB, 0.035, (knee_x, 0.72), (foot_x, 0.925)),
            (_TROUSERS_RGB, 0.048, (hips_x + side * 0.042, 0.52), (knee_x, 0.71)),
            (_SKIN_RGB, 0.022, shoulder, elbow, hand),
            (_SKIN_RGB, 0.024, hand, (hand[0], 0.52)),
            (_SHIRT_RGB, 0.033, (chest_x, 0.19), shoulder, (chest_x + side * 0.12, 0.3)),
        ]
    return [
        *limbs,
        (_SHIRT_RGB, 0.092, (chest_x, 0.26), (hips_x, 0.44)),
        (_SKIN_RGB, 0.022, (chest_x, 0.17), (head_x, 0.12)),
        (_HAIR_RGB, 0.056, (head_x, 0.055), (head_x, 0.07)),
        (_SKIN_RGB, 0.042, (head_x, 0.082), (head_x, 0.103)),
    ]


def _locate_leg(mask_row: Array, hips_x: float, side: int) -> float:
    """Return the x of the left (`side` -1) or right (1) leg, just inside that end of `mask_row`."""
    edge_distance = side * (mask_row[1 + side] - hips_x)
    return hips_x + side * np.clip(edge_distance - 0.04, 0.035, 0.11)


def _measure_mask_row(person: PersonInstance, y: float) -> Array:
    """Return float (3,): the left end, median and right end of the body mask at `y`, in person heights."""
    width, height = geometry.get_sizes(person.box)
    left, top = person.box[:2] - person.tile_box[:2]
    columns = np.flatnonzero(person.body_mask[int(top + y * height)]) - left
    positions = np.quantile(columns, [0, 0.5, 1]) if len(columns) else np.full(3, width / 2)
    return positions / height
