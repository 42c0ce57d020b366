"""Wraps an open_clip, timm or DINOv2 model as a module that maps uint8 images to feature vectors."""

import logging
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from passerby.services.embedding.model_lookup import SHORT_NAMES, ModelFiles, locate_model
from passerby.shared.errors import ModelError
from passerby.shared.geometry import Size, Vectors
from passerby.shared.images import RgbImage, resize_image
from passerby.shared.runtime.torch_models import (
    IMAGENET_MEAN_AND_STD,
    Normalize,
    enter_inference_mode,
    load_pretrained,
)

_BLOCK_PREFIX_PATTERN = re.compile(r".*?(?:blocks|layer\d?)\.\d+\.")
"""Matches a parameter's name up to its block index, such as "network.layer4.1."."""
_DEFAULT_DINOV2_SIZE = (224, 224)


class Backbone(nn.Module):
    """Maps uint8 images (N, height, width, 3) to features (N, D).

    `size` is the input size, and `select_features` takes the features from the output of `network`.
    """

    def __init__(
        self, network: nn.Module, normalize: nn.Module, size: Size, select_features: Callable[[Any], Tensor]
    ) -> None:
        super().__init__()
        self.network = network
        self.normalize = normalize
        self.size = size
        self._select_features = select_features

    def forward(self, images: Tensor) -> Tensor:
        return self._select_features(self.network(self.normalize(images)))

    def to_batch(self, images: Sequence[RgbImage]) -> Tensor:
        """Resize `images` to the input size, and stack them in one tensor on this module's device."""
        batch = np.stack([resize_image(image, self.size) for image in images])
        return torch.tensor(batch, device=next(self.parameters()).device)

    def extract_features(self, images: Sequence[RgbImage]) -> Vectors:
        """Return the features of `images`, computed in one batch without gradients."""
        batch = self.to_batch(images)
        with enter_inference_mode("cuda" if batch.is_cuda else "cpu"):
            return self(batch).float().cpu().numpy()

    def unfreeze_last_blocks(self, block_count: int) -> None:
        """Make the last `block_count` blocks and the layers after them trainable, and freeze the rest.

        If the network has no recognizable blocks, every parameter is trainable.
        """
        prefixes = [_get_block_prefix(name) for name, _ in self.named_parameters()]
        block_prefixes = list(dict.fromkeys(filter(None, prefixes)))
        last_block_prefixes = block_prefixes[-block_count:]
        is_trainable = not block_prefixes
        for prefix, parameter in zip(prefixes, self.parameters(), strict=True):
            if prefix in last_block_prefixes:
                is_trainable = True
            parameter.requires_grad_(is_trainable)


def load_backbone(name: str, size: Size | None = None, pretrained: bool = True) -> Backbone:
    """Return the model `name` in evaluation mode, with the input size `size` if the model allows that.

    With `pretrained=False` the weights are random, and a name in `SHORT_NAMES` needs no download.
    """
    if not pretrained and name in SHORT_NAMES:
        if name == "clip":
            return _load_open_clip_backbone("ViT-B-16-quickgelu", size, pretrained)
        return _load_timm_backbone(SHORT_NAMES[name].removeprefix("timm/"), size, pretrained)
    files = locate_model(name)
    local_name = f"local-dir:{files.weights.parent}"
    try:
        if files.library == "timm":
            return _load_timm_backbone(local_name, size, pretrained)
        if files.library == "open_clip":
            return _load_open_clip_backbone(local_name, size, pretrained)
        return _load_dinov2_backbone(files, size, pretrained)
    except (RuntimeError, OSError, ValueError, KeyError) as error:
        raise ModelError(f"cannot load {name}: {error}") from error


def _load_timm_backbone(name: str, size: Size | None, pretrained: bool) -> Backbone:
    """Load a timm model without its classifier. `size` is ignored if the model's input size is fixed."""
    import timm

    network = timm.create_model(name, pretrained=pretrained, num_classes=0)
    config = timm.data.resolve_model_data_config(network)
    if not size or network.pretrained_cfg.get("fixed_input_size"):
        _, height, width = config["input_size"]
        size = (width, height)
    return Backbone(network, Normalize(config["mean"], config["std"]), size, _get_whole_output).eval()


def _load_open_clip_backbone(name: str, size: Size | None, pretrained: bool) -> Backbone:
    """Load the image encoder of an open_clip model. `size` applies only to the original architecture."""
    import open_clip

    from passerby.services.embedding.clip_model import ClipImageEncoder, has_original_architecture

    # open_clip warns about random weights even when they were requested.
    logging.getLogger("open_clip").setLevel(logging.ERROR)
    clip = open_clip.create_model(name, load_weights=pretrained, require_pretrained=pretrained)
    config = clip.visual.preprocess_cfg
    height, width = map(int, np.broadcast_to(config["size"], 2))
    native_size = (width, height)
    if has_original_architecture(clip):
        return Backbone(ClipImageEncoder(clip), nn.Identity(), size or native_size, _get_first_output).eval()
    return Backbone(
        clip.visual, Normalize(config["mean"], config["std"]), native_size, _get_whole_output
    ).eval()


def _load_dinov2_backbone(files: ModelFiles, size: Size | None, pretrained: bool) -> Backbone:
    from transformers import Dinov2Config, Dinov2Model

    if pretrained:
        network = load_pretrained(Dinov2Model, files.weights.parent)
    else:
        network = Dinov2Model(Dinov2Config(**files.config))
    normalize = Normalize(*IMAGENET_MEAN_AND_STD)
    return Backbone(network, normalize, size or _DEFAULT_DINOV2_SIZE, _get_pooler_output).eval()


def _get_block_prefix(parameter_name: str) -> str | None:
    """Return the part of `parameter_name` that identifies its block, or None outside the blocks."""
    match = _BLOCK_PREFIX_PATTERN.match(parameter_name)
    return match[0] if match else None


def _get_whole_output(output: Tensor) -> Tensor:
    return output


def _get_first_output(output: tuple[Tensor]) -> Tensor:
    return output[0]


def _get_pooler_output(output: Any) -> Tensor:
    return output.pooler_output
