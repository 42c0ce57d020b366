"""Random data augmentation for training. Every function draws only from the generator `rng`."""

import cv2
import numpy as np
from torch import Tensor

from passerby.shared.images import (
    FILL_GREY,
    RgbImage,
    from_jpeg,
    get_image_size,
    resize_image,
    scale_size,
    to_jpeg,
)

_FULL_WIDTH_PROBABILITY = 0.35
_PART_MASK_PROBABILITY = 0.7
_OBJECT_MASK_PROBABILITY = 0.15
_FLIP_PROBABILITY = 0.5
_ERASE_PROBABILITY = 0.5
_MAX_SHIFT_FRACTION = 0.08
_MIN_DISTANT_SIDE_PIXELS = 14
_MAX_DISTANT_SIDE_PIXELS = 96
_POLYGON_VERTEX_COUNT = 12


def crop_random_part(person: RgbImage, rng: np.random.Generator) -> RgbImage:
    """Return a full-width band of `person`, or a patch the size of a shirt or bag, as in a partial query."""
    if rng.random() < _FULL_WIDTH_PROBABILITY:
        return _crop_random_window(person, 1, rng.uniform(0.15, 0.6), rng)
    patch = _crop_random_window(person, rng.uniform(0.3, 0.8), rng.uniform(0.15, 0.45), rng)
    return _mask_outside_random_polygon(patch, rng) if rng.random() < _PART_MASK_PROBABILITY else patch


def simulate_distance(image: RgbImage, rng: np.random.Generator) -> RgbImage:
    """Return a cropped, downscaled and degraded copy of the object `image`, as a distant camera would see it.

    Parts of people are small and poorly framed. Otherwise a model could tell them from objects by size.
    """
    window = _crop_random_window(image, rng.uniform(0.4, 1), rng.uniform(0.4, 1), rng)
    window_size = get_image_size(window)
    longer_side = np.exp(rng.uniform(np.log(_MIN_DISTANT_SIDE_PIXELS), np.log(_MAX_DISTANT_SIDE_PIXELS)))
    scale = min(longer_side / max(window_size), 1)
    degraded = _degrade_image(resize_image(window, scale_size(window_size, scale)), rng)
    return (
        _mask_outside_random_polygon(degraded, rng) if rng.random() < _OBJECT_MASK_PROBABILITY else degraded
    )


def augment_person_crop(crop: RgbImage, rng: np.random.Generator) -> RgbImage:
    """Return `crop` with a random shift, horizontal flip and erased rectangle (Luo et al., 2019)."""
    height, width = crop.shape[:2]
    padding = round(_MAX_SHIFT_FRACTION * width)
    padded = cv2.copyMakeBorder(
        crop, padding, padding, padding, padding, cv2.BORDER_CONSTANT, value=(FILL_GREY, FILL_GREY, FILL_GREY)
    )
    if rng.random() < _FLIP_PROBABILITY:
        padded = cv2.flip(padded, 1)
    top, left = rng.integers(2 * padding + 1, size=2)
    augmented = padded[top : top + height, left : left + width]
    if rng.random() < _ERASE_PROBABILITY:
        erased_window = _crop_random_window(augmented, rng.uniform(0.2, 0.9), rng.uniform(0.1, 0.45), rng)
        erased_window[:] = FILL_GREY
    return augmented


def augment_feature_map(feature_map: Tensor, rng: np.random.Generator) -> None:
    """Randomly flip, vertically shift and partly erase `feature_map`, (16, 8, channels), in place."""
    # The bounds are in the order of the names, and the upper ones are exclusive.
    flip, row_shift, erase, top, left, height, width = rng.integers(
        low=(0, -1, 0, 0, 0, 2, 2), high=(2, 2, 2, 13, 6, 8, 6)
    )
    flipped = feature_map.flip(1) if flip else feature_map
    feature_map.copy_(flipped.roll(int(row_shift), 0))
    if erase:
        feature_map[top : top + height, left : left + width] = 0


def _degrade_image(image: RgbImage, rng: np.random.Generator) -> RgbImage:
    """Return `image` with the faded colors, blur and JPEG artifacts of surveillance footage."""
    saturation = rng.uniform(0.3, 1)
    contrast = rng.uniform(0.6, 1)
    brightness_offset = rng.uniform(0, 40)
    blur_sigma = rng.uniform(0.1, 1)
    gray = image.mean(2, keepdims=True)
    faded = (gray + saturation * (image - gray)) * contrast + brightness_offset
    blurred = cv2.GaussianBlur(faded.clip(0, 255).astype(np.uint8), (0, 0), blur_sigma)
    return from_jpeg(to_jpeg(blurred))


def _crop_random_window(
    image: RgbImage, width_fraction: float, height_fraction: float, rng: np.random.Generator
) -> RgbImage:
    """Return a view, not a copy, of a randomly placed window with these fractions of the size of `image`."""
    image_shape = np.array(image.shape[:2])
    height, width = np.ceil(image_shape * (height_fraction, width_fraction)).astype(int)
    top, left = rng.integers(image_shape - (height, width) + 1)
    return image[top : top + height, left : left + width]


def _mask_outside_random_polygon(image: RgbImage, rng: np.random.Generator) -> RgbImage:
    """Return `image` with gray outside a random polygon around its center, like a segmented cut-out."""
    angles = np.linspace(0, 2 * np.pi, _POLYGON_VERTEX_COUNT, endpoint=False)
    radius_fractions = rng.uniform(0.35, 0.7, (_POLYGON_VERTEX_COUNT, 1))
    offsets = np.stack([np.cos(angles), np.sin(angles)], 1) * radius_fractions
    vertices = ((0.5 + offsets) * get_image_size(image)).astype(np.int32)
    mask = cv2.fillPoly(np.zeros(image.shape[:2], np.uint8), [vertices], 1)
    return np.where(mask[..., None], image, np.uint8(FILL_GREY))
