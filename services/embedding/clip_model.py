"""The image and text encoders of an open_clip model, as exportable modules that output unit vectors."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import open_clip
import torch
from torch.nn.functional import interpolate, normalize

from passerby.services.embedding.transformer_block import TransformerBlock, create_linear
from passerby.services.embedding.view_calibration import load_calibration_batches
from passerby.shared.errors import ModelError
from passerby.shared.runtime.torch_models import ExportableModel, Normalize


class ClipImageEncoder(torch.nn.Module):
    """CLIP's vision transformer with interpolated position embeddings.

    It takes uint8 images (N, height, width, 3) of any size that is a multiple of the patch size.
    """

    def __init__(self, clip: open_clip.CLIP) -> None:
        super().__init__()
        self.visual = clip.visual
        self.normalize = Normalize(clip.visual.preprocess_cfg["mean"], clip.visual.preprocess_cfg["std"])

    def forward(self, images: torch.Tensor) -> tuple[torch.Tensor]:
        visual = self.visual
        position_embeddings = visual.positional_embedding
        patches = visual.conv1(self.normalize(images))
        position_grid = position_embeddings[1:].T.reshape(1, -1, *visual.grid_size)
        patches = patches + interpolate(position_grid, patches.shape[2:], mode="bicubic")
        class_token = (visual.class_embedding + position_embeddings[0]).expand(images.shape[0], 1, -1)
        tokens = torch.cat([class_token, patches.flatten(2).transpose(1, 2)], 1)
        states = visual.transformer(visual.ln_pre(tokens))
        vectors = visual.ln_post(states[:, 0]) @ visual.proj
        return (normalize(vectors.float(), dim=-1),)


class _ClipTextEncoder(torch.nn.Module):
    """CLIP's text transformer for unpadded token ids (N, length). open_clip itself always pads to 77."""

    def __init__(self, clip: open_clip.CLIP) -> None:
        """Wrap `clip`, and delete its visual encoder in place."""
        super().__init__()
        del clip.visual
        self.clip = clip

    def forward(self, tokens: torch.Tensor) -> tuple[torch.Tensor]:
        """Return unit vectors (N, dimensions). Each row of `tokens` must end with the end-of-text token."""
        clip = self.clip
        length = tokens.shape[1]
        states = clip.token_embedding(tokens) + clip.positional_embedding[:length]
        states = clip.transformer(states, attn_mask=clip.attn_mask[:length, :length])
        vectors = clip.ln_final(states[:, -1]) @ clip.text_projection
        return (normalize(vectors.float(), dim=-1),)


def build_image_encoder(weights: Path) -> ExportableModel:
    """Return the floating-point image encoder of the model in the file `weights`."""
    return ExportableModel(
        ClipImageEncoder(_load_clip(weights)), torch.zeros(2, 160, 160, 3, dtype=torch.uint8), [-1, -1, -1, 3]
    )


def build_int8_image_encoder(weights: Path) -> ExportableModel:
    """Return the image encoder in `weights`, prepared for int8. Its last block quantizes only `qkv`."""
    model: Any = build_image_encoder(weights)
    blocks = [_convert_block(block) for block in model.module.visual.transformer.resblocks]
    blocks[-1].output_tokens = slice(0, 1)  # nothing reads the tokens after the class token
    model.module.visual.transformer = torch.nn.Sequential(*blocks)
    last_index = len(blocks) - 1
    int8_layers = [f"*.transformer.{index}.*" for index in range(last_index)]
    int8_layers.append(f"*.{last_index}.qkv")
    return replace(model, load_calibration_inputs=load_calibration_batches, int8_layers=int8_layers)


def _convert_block(block: Any) -> TransformerBlock:
    """Return an open_clip transformer `block` in the form that can be quantized."""
    attention = block.attn
    qkv = create_linear(attention.in_proj_weight, attention.in_proj_bias)
    fc1, activation, fc2 = block.mlp
    return TransformerBlock(
        (block.ln_1, block.ln_2), qkv, attention.out_proj, (fc1, activation, fc2), attention.num_heads
    )


def build_text_encoder(weights: Path) -> ExportableModel:
    """Return the text encoder of the model in the file `weights`."""
    return ExportableModel(
        _ClipTextEncoder(_load_clip(weights)), torch.zeros(2, 7, dtype=torch.int64), [-1, -1]
    )


def has_original_architecture(clip: open_clip.CLIP) -> bool:
    """Return whether `clip` has a ViT with class-token pooling, and pools text at the end-of-text token."""
    return (
        isinstance(clip.visual, open_clip.transformer.VisionTransformer)
        and clip.visual.pool_type == "tok"
        and getattr(clip, "text_pool_type", "") == "argmax"
    )


def _load_clip(weights: Path) -> open_clip.CLIP:
    """Load the open_clip model in the directory of `weights`. It must have the original architecture."""
    clip = open_clip.create_model(f"local-dir:{weights.parent}", require_pretrained=True)
    if not has_original_architecture(clip):
        raise ModelError(f"{weights.parent} does not have CLIP's own vision transformer and text encoder")
    return clip
