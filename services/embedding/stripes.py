"""Features of a standing person in eight horizontal stripes.

Clothing stays at the same height when a person turns, so the stripes are comparable across viewpoints.
"""

from collections.abc import Sequence

import cv2
import numpy as np

from passerby.shared.geometry import Array, Vectors
from passerby.shared.images import RgbImage, resize_image
from passerby.shared.runtime import hub, network, registry

MODEL = "timm/resnet50.a1_in1k"
"""Only its first two stages are used, because the later ones have learned to ignore color."""
SIZE = (64, 128)
"""The (width, height) to which every crop is resized."""
STRIPE_COUNT = 8
GRID = (16, 8)
"""The rows and columns of a feature map."""
CHANNEL_COUNT = 768
REGIONS = {"head and hair": (0, 1), "upper body": (1, 4), "lower body": (4, 7), "feet": (7, 8)}
"""The range of stripe indices, (start, stop), of each body region."""

_CENTER_SIGMA_FRACTION = 0.25
_BINS_PER_STRIPE = 256
_SATURATION_THRESHOLDS = (25, 60, 130)
"""Separate gray from the three saturation levels."""
_HIGH_FOUR_BITS = 0b11110000
_CUDA_BATCH_SIZE = 256
_CPU_BATCH_SIZE = 8


def compute_center_weights(width: int) -> Array:
    """Return Gaussian column weights, float32 (width,), with sum 1. A crop's sides are mostly background."""
    offsets = (np.arange(width) + 0.5) / width - 0.5
    weights = np.exp(-0.5 * (offsets / _CENTER_SIGMA_FRACTION) ** 2)
    return (weights / weights.sum()).astype(np.float32)


def compute_color_histograms(images: Sequence[RgbImage]) -> Vectors:
    """Return, for each of `images`, the square roots of its stripes' center-weighted HSV histograms.

    A histogram has 16 gray bins, and 16 hues x 3 saturation levels x 4 brightness levels.
    """
    width, height = SIZE
    stripe_indices = np.arange(height) * STRIPE_COUNT // height
    bin_offsets = _BINS_PER_STRIPE * stripe_indices[:, None]
    pixel_weights = np.tile(compute_center_weights(width), height)
    histograms = []
    for image in images:
        hue, saturation, value = cv2.split(cv2.cvtColor(resize_image(image, SIZE), cv2.COLOR_RGB2HSV_FULL))
        saturation_level = np.digitize(saturation, _SATURATION_THRESHOLDS)
        # A bin index has 4 bits of hue, 2 of saturation and 2 of brightness. Grays use saturation level 0.
        color_bins = (hue & _HIGH_FOUR_BITS) + 4 * saturation_level + (value >> 6)
        gray_bins = value & _HIGH_FOUR_BITS
        bins = np.where(saturation_level, color_bins, gray_bins) + bin_offsets
        histograms.append(np.bincount(bins.ravel(), pixel_weights, _BINS_PER_STRIPE * STRIPE_COUNT))
    return np.sqrt(histograms, dtype=np.float32)


def get_model_spec() -> registry.ModelSpec:
    """Return the specification of the ResNet-50 stripe network, downloading its files if necessary."""
    hub.fetch_file(MODEL, "config.json")
    return registry.create_model_spec("stripes", hub.fetch_file(MODEL, "model.safetensors"))


def extract_stripes_and_maps(images: Sequence[RgbImage], device: network.Device) -> tuple[Vectors, Array]:
    """Return the ResNet-50 stripe features and feature maps of `images`.

    Their shapes are (N, STRIPE_COUNT * CHANNEL_COUNT), ordered by stripe, and (N, *GRID, CHANNEL_COUNT).
    """
    encoder = network.load_network(get_model_spec(), device)
    batch_size = _CUDA_BATCH_SIZE if device == "cuda" else _CPU_BATCH_SIZE
    stripe_features = []
    feature_maps = []
    for start in range(0, len(images), batch_size):
        batch = np.stack([resize_image(image, SIZE) for image in images[start : start + batch_size]])
        batch_features, batch_maps = encoder(batch)
        stripe_features.append(batch_features)
        feature_maps.append(batch_maps)
    return np.concatenate(stripe_features), np.concatenate(feature_maps)


registry.register_model(
    registry.ModelDefinition(
        "stripes", f"{__package__}.stripes_model:build_stripes_model", dependencies=(__name__,)
    )
)
