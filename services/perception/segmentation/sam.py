"""Box-prompted segmentation with SAM ViT-B (Kirillov et al., 2023) at its full input resolution."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import cv2
import numpy as np
import safetensors.torch
import torch
from segment_anything import SamPredictor, sam_model_registry
from segment_anything.modeling import Sam

from passerby.services.perception.segmentation.tile_segmenter import fetch_sam_weights
from passerby.shared import geometry
from passerby.shared.errors import ModelError
from passerby.shared.geometry import Array, Boxes, Mask, Size
from passerby.shared.images import FILL_GREY, RgbImage, get_image_size, resize_image, scale_size
from passerby.shared.runtime.network import Device
from passerby.shared.runtime.torch_models import enter_inference_mode

_CANVAS_SIDE_PIXELS = 1024
# Substitutions, applied in order, from the weight names of transformers to those of segment-anything.
_WEIGHT_RENAMES = (
    (r"^vision_encoder", "image_encoder"),
    (r"image_encoder\.layers", "image_encoder.blocks"),
    (r"patch_embed\.projection", "patch_embed.proj"),
    (r"neck\.conv1", "neck.0"),
    (r"neck\.layer_norm1", "neck.1"),
    (r"neck\.conv2", "neck.2"),
    (r"neck\.layer_norm2", "neck.3"),
    (r"mask_embed\.conv1", "mask_downscaling.0"),
    (r"mask_embed\.layer_norm1", "mask_downscaling.1"),
    (r"mask_embed\.conv2", "mask_downscaling.3"),
    (r"mask_embed\.layer_norm2", "mask_downscaling.4"),
    (r"mask_embed\.conv3", "mask_downscaling.6"),
    (r"upscale_conv1", "output_upscaling.0"),
    (r"upscale_layer_norm", "output_upscaling.1"),
    (r"upscale_conv2", "output_upscaling.3"),
    (r"\.layer_norm", ".norm"),
    (r"(head|mlps\.\d)\.layers\.0", r"\1.layers.1"),
    (r"proj_in", "layers.0"),
    (r"proj_out", "layers.2"),
    (r"\.point_embed\.", ".point_embeddings."),
    (r"^shared_image_embedding.*", "prompt_encoder.pe_layer.positional_encoding_gaussian_matrix"),
)


class Segmenter:
    """Runs SAM on `device`. `model` is as for `fetch_sam_weights`."""

    def __init__(self, model: str, device: Device) -> None:
        self._device = device
        self._predictor = SamPredictor(load_sam(fetch_sam_weights(model)).to(device))

    def segment_boxes(self, image: RgbImage, boxes: Boxes) -> Array:
        """Return the mask of the object in each of `boxes` of `image`, as bool (N, height, width)."""
        with enter_inference_mode(self._device):
            self._predictor.set_image(image)
            masks = [self._predictor.predict(box=box, multimask_output=False)[0][0] for box in boxes]
            self._predictor.reset_image()
        return np.stack(masks)

    def segment_packed_images(
        self, images: Sequence[RgbImage], boxes: Sequence[Boxes], cell_size: Size
    ) -> Iterator[list[Mask]]:
        """Yield, for each of `images`, one mask for each of its `boxes`.

        SAM takes seconds per input, so the images are scaled to fit `cell_size` and packed into a grid.
        """
        column_count = _CANVAS_SIDE_PIXELS // cell_size[0]
        row_count = _CANVAS_SIDE_PIXELS // cell_size[1]
        corners = [np.array([x, y]) * cell_size for y in range(row_count) for x in range(column_count)]
        for start in range(0, len(images), len(corners)):
            batch = slice(start, start + len(corners))
            yield from self._segment_canvas(images[batch], boxes[batch], corners, cell_size)

    def _segment_canvas(
        self, images: Sequence[RgbImage], boxes: Sequence[Boxes], corners: list[Array], cell_size: Size
    ) -> Iterator[list[Mask]]:
        """Draw `images` on one canvas at `corners`, (x, y), and yield the masks of each image's `boxes`."""
        canvas = np.full((_CANVAS_SIDE_PIXELS, _CANVAS_SIDE_PIXELS, 3), FILL_GREY, np.uint8)
        windows = []
        canvas_boxes = []
        for image, image_boxes, corner in zip(images, boxes, corners, strict=False):
            scale = min(np.array(cell_size) / get_image_size(image))
            resized = resize_image(image, scale_size(get_image_size(image), scale))
            window = geometry.to_slices(np.r_[corner, corner + get_image_size(resized)])
            canvas[window] = resized
            windows.append(window)
            canvas_boxes.append(image_boxes * scale + np.tile(corner, 2))
        prompts = np.vstack(canvas_boxes)
        canvas_masks: Iterator[Mask] = iter(self.segment_boxes(canvas, prompts) if len(prompts) else ())
        for image, image_boxes, window in zip(images, boxes, windows, strict=False):
            cell_masks: list[Mask] = [next(canvas_masks)[window] for _ in image_boxes]
            yield [cv2.resize(mask.astype(np.uint8), get_image_size(image)) > 0 for mask in cell_masks]


def load_sam(weights_path: Path) -> Sam:
    """Return SAM ViT-B with the weights at `weights_path`."""
    sam = sam_model_registry["vit_b"]()
    try:
        sam.load_state_dict(_load_state_dict(weights_path))
    except (OSError, RuntimeError) as error:
        raise ModelError(f"{weights_path} does not contain the weights of SAM ViT-B") from error
    return sam


def _load_state_dict(weights_path: Path) -> dict[str, torch.Tensor]:
    """Read an original `.pth` checkpoint or a transformers file, with segment-anything's weight names."""
    if weights_path.suffix == ".pth":
        return torch.load(weights_path, map_location="cpu", weights_only=True)
    state_dict = {}
    for name, tensor in safetensors.torch.load_file(weights_path).items():
        for pattern, replacement in _WEIGHT_RENAMES:
            name = re.sub(pattern, replacement, name)
        state_dict[name] = tensor
    return state_dict
