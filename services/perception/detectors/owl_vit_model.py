"""OWL-ViT's image encoder as an exportable PyTorch model, and its text encoder."""

from collections.abc import Sequence
from itertools import cycle
from pathlib import Path
from typing import Any

import torch
from torch.nn.functional import elu, normalize, scaled_dot_product_attention
from transformers import AutoTokenizer, OwlViTForObjectDetection
from transformers.image_utils import OPENAI_CLIP_MEAN, OPENAI_CLIP_STD

from passerby.shared.errors import UsageError
from passerby.shared.geometry import Array, Vectors
from passerby.shared.images import resize_image
from passerby.shared.runtime import calibration
from passerby.shared.runtime.torch_models import ExportableModel, Normalize, load_pretrained

_CALIBRATION_SIZES = ((768, 576), (384, 384), (512, 256))


class _OwlVitImageEncoder(torch.nn.Module):
    """The vision transformer and the detection heads of `model`, which predict one box per patch.

    It takes uint8 images (N, height, width, 3) whose sides are multiples of the patch size, up to the size
    on which the model was trained. A smaller image takes the top left part of the position grid, as if the
    patches of its padding were dropped, so the cost follows its area.
    """

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.normalize = Normalize(OPENAI_CLIP_MEAN, OPENAI_CLIP_STD)
        self.vision = model.owlvit.vision_model
        self.layer_norm = model.layer_norm
        self.class_head = model.class_head
        self.box_head = model.box_head
        self.grid_side = model.num_patches_width
        self.head_count = model.config.vision_config.num_attention_heads
        self.box_bias = torch.nn.Buffer(model.compute_box_bias(self.grid_side, self.grid_side))

    def forward(self, images: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """Return the weights (N, patches, D) and biases (N, patches, 1) of the class logits, and the boxes.

        A box is its center x, center y, width and height, as fractions of the training size.
        """
        embeddings = self.vision.embeddings
        positions = embeddings.position_embedding.weight
        patches = embeddings.patch_embedding(self.normalize(images))
        patch_tokens = patches.flatten(2).transpose(1, 2) + self._crop_grid(positions[1:], patches)
        class_token = (embeddings.class_embedding + positions[0]).expand(images.shape[0], 1, -1)
        states = self.vision.pre_layernorm(torch.cat([class_token, patch_tokens], 1))
        for layer in self.vision.encoder.layers:
            states = states + self._attend(layer.self_attn, layer.layer_norm1(states))
            states = states + layer.mlp(layer.layer_norm2(states))
        states = self.vision.post_layernorm(states)
        features = self.layer_norm(states[:, 1:] * states[:, :1])
        scales = elu(self.class_head.logit_scale(features)) + 1
        weights = normalize(self.class_head.dense0(features), dim=-1) * scales
        biases = self.class_head.logit_shift(features) * scales
        boxes = (self.box_head(features) + self._crop_grid(self.box_bias, patches)).sigmoid()
        return weights, biases, boxes

    def _crop_grid(self, rows: torch.Tensor, patches: torch.Tensor) -> torch.Tensor:
        """Return those of the per-patch `rows` that the feature map `patches`, (N, C, H, W), spans."""
        grid = rows.reshape(self.grid_side, self.grid_side, -1)
        return grid[: patches.shape[2], : patches.shape[3]].flatten(0, 1)

    def _attend(self, attention: Any, states: torch.Tensor) -> torch.Tensor:
        query, key, value = (
            projection(states).unflatten(2, (self.head_count, -1)).transpose(1, 2)
            for projection in (attention.q_proj, attention.k_proj, attention.v_proj)
        )
        return attention.out_proj(scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2))


def build_image_encoder(weights: Path) -> ExportableModel:
    """Return the image encoder in the file `weights`, and the settings for its int8 quantization."""
    return ExportableModel(
        _OwlVitImageEncoder(load_pretrained(OwlViTForObjectDetection, weights.parent)),
        example_input=torch.zeros(2, 96, 160, 3, dtype=torch.uint8),
        input_shape=[-1, -1, -1, 3],
        load_calibration_inputs=_load_calibration_batches,
        int8_layers=["vision.encoder.layers.*"],
    )


def _load_calibration_batches() -> list[Array]:
    """Return three crops of each calibration photo, one at each of `_CALIBRATION_SIZES`."""
    crops = calibration.load_calibration_crops()[:18]
    sizes = (size for size in cycle(_CALIBRATION_SIZES) for _ in range(6))
    return [resize_image(crop, size)[None] for crop, size in zip(crops, sizes, strict=False)]


def embed_prompts(directory: Path, prompts: Sequence[str]) -> Vectors:
    """Return the unit vector of each of `prompts` under the model in `directory`."""
    model = load_pretrained(OwlViTForObjectDetection, directory).owlvit.eval()
    tokenizer = load_pretrained(AutoTokenizer, directory)
    max_token_count = model.config.text_config.max_position_embeddings
    vectors = []
    for prompt in prompts:
        tokens = tokenizer(prompt, return_tensors="pt", verbose=False).input_ids
        if tokens.shape[1] > max_token_count:
            raise UsageError(
                f"the phrase {prompt!r} has {tokens.shape[1]} tokens, "
                f"but OWL-ViT accepts at most {max_token_count}"
            )
        with torch.inference_mode():
            vectors.append(model.text_projection(model.text_model(input_ids=tokens).pooler_output))
    return normalize(torch.cat(vectors), dim=-1).numpy()
