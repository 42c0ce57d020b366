"""The image and text encoders of SigLIP 2 B/16, as exportable modules built from its safetensors file."""

from pathlib import Path

import torch
from safetensors import safe_open
from torch import Tensor, nn
from torch.nn.functional import adaptive_avg_pool2d, conv2d, interpolate, layer_norm, normalize

from passerby.services.embedding import siglip_tokenizer
from passerby.services.embedding.transformer_block import TransformerBlock, create_linear
from passerby.services.embedding.view_calibration import load_calibration_batches
from passerby.shared.geometry import Array
from passerby.shared.runtime.torch_models import ExportableModel, Normalize

_WIDTH = 768
_BLOCK_COUNT = 12
_HEAD_COUNT = 12
_PATCH_SIDE_PIXELS = 16
_POSITION_GRID_SIDE = 14
_NORM_EPSILON = 1e-6
_LOCAL_FEATURE_BLOCK_COUNT = 10
"""The tokens after this many blocks match instances better than earlier or later ones."""
_LOCAL_GRID_SIDE = 7
_IMAGE_INT8_LAYERS = ("blocks.*.qkv", "blocks.*.out", "blocks.?.fc?", "blocks.11.fc?")
"""The MLP of block 10 stays in float. In int8, it lowers the cosine to the float vector to 0.92."""
_CALIBRATION_TEXTS = (
    "car",
    "a photo of a white van.",
    "a blurry low-resolution photo of a black suitcase.",
    "a person wearing a red jacket and blue jeans, walking a dog",
    "silver estate with a roof box and a dent in the left door, 2019",
    "ein blauer lastwagen",
    "vélo près de la porte",
    "una mujer con un bolso",
    "红色的汽车",
    "зелёный автобус",
    "حقيبة سوداء",
    "this is a photo of a yellow alarm clock on a table.",
)


class _Checkpoint:
    """Builds layers from the tensors in the file `weights` whose names start with `prefix`."""

    def __init__(self, weights: Path, prefix: str) -> None:
        self._file = safe_open(weights, "pt")
        self._prefix = prefix

    def read_tensor(self, name: str) -> Tensor:
        return self._file.get_tensor(f"{self._prefix}.{name}")

    def read_linear(self, *names: str) -> nn.Linear:
        """Return one layer that computes the outputs of all the layers `names`, concatenated."""
        weight = torch.cat([self.read_tensor(f"{name}.weight") for name in names])
        bias = torch.cat([self.read_tensor(f"{name}.bias") for name in names])
        return create_linear(weight, bias)

    def read_norm(self, name: str) -> nn.LayerNorm:
        norm = nn.LayerNorm(_WIDTH, _NORM_EPSILON)
        norm.load_state_dict({key: self.read_tensor(f"{name}.{key}") for key in ("weight", "bias")})
        return norm

    def read_mlp(self, name: str) -> tuple[nn.Module, nn.Module, nn.Module]:
        return self.read_linear(f"{name}.fc1"), nn.GELU("tanh"), self.read_linear(f"{name}.fc2")

    def read_blocks(self) -> list[TransformerBlock]:
        return [self._read_block(f"encoder.layers.{index}") for index in range(_BLOCK_COUNT)]

    def _read_block(self, name: str) -> TransformerBlock:
        return TransformerBlock(
            (self.read_norm(f"{name}.layer_norm1"), self.read_norm(f"{name}.layer_norm2")),
            self.read_linear(*(f"{name}.self_attn.{part}_proj" for part in "qkv")),
            self.read_linear(f"{name}.self_attn.out_proj"),
            self.read_mlp(f"{name}.mlp"),
            _HEAD_COUNT,
        )


class _AttentionPooling(nn.Module):
    """Pools tokens (N, tokens, channels) to (N, channels) by attention from one learned query.

    The query is constant, so it is folded into the key projection, and the value projection runs after
    pooling. Neither projection then runs for each token.
    """

    score_weights: Tensor
    value_weights: Tensor
    value_bias: Tensor

    def __init__(self, checkpoint: _Checkpoint) -> None:
        super().__init__()
        weights = checkpoint.read_tensor("head.attention.in_proj_weight").view(3, _HEAD_COUNT, -1, _WIDTH)
        biases = checkpoint.read_tensor("head.attention.in_proj_bias").view(3, _HEAD_COUNT, -1)
        query = weights[0] @ checkpoint.read_tensor("head.probe").flatten() + biases[0]
        # The key bias adds the same value to every score of a head, which the softmax ignores.
        score_weights = torch.einsum("hd,hdc->ch", query, weights[1]) / query.shape[1] ** 0.5
        self.register_buffer("score_weights", score_weights)
        self.register_buffer("value_weights", weights[2].transpose(1, 2).contiguous())
        self.register_buffer("value_bias", biases[2].flatten())
        self.out = checkpoint.read_linear("head.attention.out_proj")
        self.norm = checkpoint.read_norm("head.layernorm")
        self.mlp = nn.Sequential(*checkpoint.read_mlp("head.mlp"))

    def forward(self, tokens: Tensor) -> Tensor:
        attention = (tokens @ self.score_weights).softmax(1)
        pooled_tokens = attention.transpose(1, 2) @ tokens
        values = (pooled_tokens[:, :, None] @ self.value_weights).flatten(1) + self.value_bias
        states = self.out(values)
        return states + self.mlp(self.norm(states))


class _ImageEncoder(nn.Module):
    """The vision transformer, for uint8 images (N, side, side, 3) whose side is a multiple of 16."""

    patch_weight: Tensor
    patch_bias: Tensor
    position_grid: Tensor

    def __init__(self, checkpoint: _Checkpoint) -> None:
        super().__init__()
        self.normalize = Normalize((0.5, 0.5, 0.5), (0.5, 0.5, 0.5))
        self.register_buffer("patch_weight", checkpoint.read_tensor("embeddings.patch_embedding.weight"))
        self.register_buffer("patch_bias", checkpoint.read_tensor("embeddings.patch_embedding.bias"))
        positions = checkpoint.read_tensor("embeddings.position_embedding.weight")
        self.register_buffer("position_grid", positions.T.reshape(1, _WIDTH, _POSITION_GRID_SIDE, -1))
        self.blocks = nn.Sequential(*checkpoint.read_blocks())
        self.norm = checkpoint.read_norm("post_layernorm")
        self.pooling = _AttentionPooling(checkpoint)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Return unit vectors (N, channels), and the local features (N, 49, channels) of a 7 x 7 grid."""
        patches = conv2d(self.normalize(images), self.patch_weight, self.patch_bias, _PATCH_SIDE_PIXELS)
        patches = patches + interpolate(self.position_grid, patches.shape[2:], mode="bicubic")
        states = patches.flatten(2).transpose(1, 2)
        states = self.blocks[:_LOCAL_FEATURE_BLOCK_COUNT](states)
        feature_map = layer_norm(states, (_WIDTH,)).transpose(1, 2).reshape_as(patches)
        local_features = adaptive_avg_pool2d(feature_map, _LOCAL_GRID_SIDE).flatten(2).transpose(1, 2)
        states = self.blocks[_LOCAL_FEATURE_BLOCK_COUNT:](states)
        return normalize(self.pooling(self.norm(states)).float(), dim=-1), local_features


class _TextEncoder(nn.Module):
    """The text transformer, for the token embeddings (N, 64, channels) from `siglip_tokenizer`."""

    positions: Tensor

    def __init__(self, checkpoint: _Checkpoint) -> None:
        super().__init__()
        self.register_buffer("positions", checkpoint.read_tensor("embeddings.position_embedding.weight"))
        blocks = checkpoint.read_blocks()
        blocks[-1].output_tokens = slice(-1, None)
        self.blocks = nn.Sequential(*blocks)
        self.norm = checkpoint.read_norm("final_layer_norm")
        self.head = checkpoint.read_linear("head")

    def forward(self, token_embeddings: Tensor) -> tuple[Tensor]:
        states = self.blocks(token_embeddings + self.positions)
        return (normalize(self.head(self.norm(states[:, -1])).float(), dim=-1),)


def build_image_encoder(weights: Path) -> ExportableModel:
    """Return the image encoder of the model in the file `weights`, prepared for int8."""
    return ExportableModel(
        _ImageEncoder(_Checkpoint(weights, "vision_model")),
        torch.zeros(2, 160, 160, 3, dtype=torch.uint8),
        [-1, -1, -1, 3],
        load_calibration_inputs=load_calibration_batches,
        int8_layers=_IMAGE_INT8_LAYERS,
    )


def build_text_encoder(weights: Path) -> ExportableModel:
    """Return the text encoder of the model in the file `weights`, prepared for int8."""

    def load_calibration_inputs() -> list[Array]:
        tokenizer = siglip_tokenizer.SiglipTokenizer(weights)
        return [tokenizer.embed_tokens(text)[None] for text in _CALIBRATION_TEXTS]

    return ExportableModel(
        _TextEncoder(_Checkpoint(weights, "text_model")),
        torch.zeros(2, siglip_tokenizer.CONTEXT_LENGTH, _WIDTH),
        [-1, siglip_tokenizer.CONTEXT_LENGTH, _WIDTH],
        load_calibration_inputs=load_calibration_inputs,
        int8_layers=["blocks.*"],
    )
