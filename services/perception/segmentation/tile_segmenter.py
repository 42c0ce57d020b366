"""Fast person segmentation: SAM runs on a tile, a small crop around one box.

SAM's standard input is 1024 pixels square and takes seconds. A tile has a sixtieth of its patches.
"""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from passerby.shared import geometry
from passerby.shared.geometry import Array, BoxArray
from passerby.shared.images import RgbImage, get_image_size, resize_image
from passerby.shared.runtime import hub, network, registry
from passerby.shared.runtime.reference_image import PERSON_BOX, load_reference_image

TILE_SIZE = (96, 176)
TILE_MARGINS = np.array([0.1, 0.06])
"""The fraction of the tile's width and height that lies on each side of the box."""


def get_model_spec(model: str) -> registry.ModelSpec:
    """Return the specification of the tile network for the SAM weights that `model` names."""
    return registry.create_model_spec("tile-segmenter", fetch_sam_weights(model))


def check_segmenter(run_network: network.Network) -> bool:
    """Return whether the mask of the reference image's person includes the torso and excludes the corner."""
    (mask_logits,) = run_network(extract_tile(load_reference_image(), PERSON_BOX)[None])
    mask = mask_logits[0] > 0
    torso = mask[22:32, 6:16]
    background = mask[:4, :8]
    return bool(torso.mean() >= 0.9 and background.mean() <= 0.1)


def fetch_sam_weights(model: str) -> Path:
    """Return the weights file of `model`: a hub name, a directory, or an original `.pth` checkpoint."""
    return Path(model).absolute() if model.endswith(".pth") else hub.fetch_file(model, "model.safetensors")


def get_tile_box(box: BoxArray) -> BoxArray:
    """Return `box` expanded by the tile margins, in whole pixels. It may extend beyond the image."""
    margin = geometry.get_sizes(box) * TILE_MARGINS / (1 - 2 * TILE_MARGINS)
    return geometry.round_outward(box + np.r_[-margin, margin])


def extract_tile(image: RgbImage, box: BoxArray) -> RgbImage:
    """Return the tile of `box` in `image`, at `TILE_SIZE`. Beyond the image, the edge pixels are repeated."""
    tile_box = get_tile_box(box)
    clipped_box = geometry.clip_boxes(tile_box, get_image_size(image))
    left, top, right, bottom = np.abs(tile_box - clipped_box).astype(int)
    crop = image[geometry.to_slices(clipped_box)]
    return resize_image(cv2.copyMakeBorder(crop, top, bottom, left, right, cv2.BORDER_REPLICATE), TILE_SIZE)


class TileSegmenter:
    """Segments the person in tiles from `extract_tile`. The network is loaded on first use."""

    def __init__(self, model: str, device: network.Device) -> None:
        self._model_spec = get_model_spec(model)
        self._device = device

    def __call__(self, tiles: Sequence[RgbImage]) -> Array:
        """Return the mask logits of `tiles` at a quarter of their size, as float (N, 44, 24)."""
        return network.load_network(self._model_spec, self._device)(np.stack(tiles))[0]


registry.register_model(
    registry.ModelDefinition(
        "tile-segmenter",
        f"{__package__}.tile_segmenter_model:build_tile_segmenter_model",
        dependencies=(__name__, f"{__package__}.sam"),
        known_answer_check=check_segmenter,
    )
)
