"""SAM as an exportable PyTorch model, from uint8 tiles to mask logits."""

from pathlib import Path

import torch
from segment_anything.modeling import Sam

from passerby.services.perception.segmentation.sam import load_sam
from passerby.services.perception.segmentation.tile_segmenter import TILE_MARGINS, TILE_SIZE
from passerby.shared.runtime.torch_models import IMAGENET_MEAN_AND_STD, ExportableModel, Normalize

_PATCH_SIDE_PIXELS = 16
_OFFSET_PATCHES = 24
"""The row and column, in SAM's 64 x 64 grid of patches, at which the tile's top left corner is placed."""


class _TileSam(torch.nn.Module):
    """`sam` reduced to the patches of one tile near the center of its input, with a fixed box prompt."""

    tokens: torch.Tensor
    positional_encoding: torch.Tensor
    no_mask: torch.Tensor

    def __init__(self, sam: Sam) -> None:
        super().__init__()
        self.normalize = Normalize(*IMAGENET_MEAN_AND_STD)
        self.encoder = sam.image_encoder
        self.decoder = sam.mask_decoder
        self.column_count, self.row_count = (side // _PATCH_SIDE_PIXELS for side in TILE_SIZE)
        rows = slice(_OFFSET_PATCHES, _OFFSET_PATCHES + self.row_count)
        columns = slice(_OFFSET_PATCHES, _OFFSET_PATCHES + self.column_count)
        self.encoder.pos_embed = torch.nn.Parameter(self.encoder.pos_embed[:, rows, columns])
        for block in self.encoder.blocks:
            # The tile is smaller than one attention window, so every block uses global attention.
            block.window_size = 0
            block.attn.rel_pos_h = _crop_relative_positions(block.attn.rel_pos_h, self.row_count)
            block.attn.rel_pos_w = _crop_relative_positions(block.attn.rel_pos_w, self.column_count)
        box_in_tile = torch.tensor([[*(TILE_MARGINS * TILE_SIZE), *((1 - TILE_MARGINS) * TILE_SIZE)]]).float()
        box = box_in_tile + _PATCH_SIDE_PIXELS * _OFFSET_PATCHES
        prompt_tokens = sam.prompt_encoder(None, box, None)[0][0]
        tokens = torch.cat([self.decoder.iou_token.weight, self.decoder.mask_tokens.weight, prompt_tokens])
        self.register_buffer("tokens", tokens.detach())
        positional_encoding = sam.prompt_encoder.get_dense_pe()[..., rows, columns]
        self.register_buffer("positional_encoding", positional_encoding.detach())
        self.register_buffer("no_mask", sam.prompt_encoder.no_mask_embed.weight.view(1, -1, 1, 1).detach())

    def forward(self, tiles: torch.Tensor) -> tuple[torch.Tensor]:
        """Return the mask logits, (N, 44, 24), of uint8 `tiles`, (N, 176, 96, 3)."""
        features = self.encoder(self.normalize(tiles)) + self.no_mask
        tokens, features = self.decoder.transformer(
            features, self.positional_encoding, self.tokens.expand(tiles.shape[0], -1, -1)
        )
        features = self.decoder.output_upscaling(features.transpose(1, 2).unflatten(2, (self.row_count, -1)))
        mask_weights = [
            head(tokens[:, 1 + index]) for index, head in enumerate(self.decoder.output_hypernetworks_mlps)
        ]
        # The maximum is the union of SAM's four candidate masks.
        return (torch.einsum("nkc,nchw->nkhw", torch.stack(mask_weights, 1), features).amax(1),)


def _crop_relative_positions(embeddings: torch.Tensor, patch_count: int) -> torch.nn.Parameter:
    """Return the relative position `embeddings` for the offsets that occur between `patch_count` patches."""
    center = len(embeddings) // 2
    return torch.nn.Parameter(embeddings[center - patch_count + 1 : center + patch_count])


def build_tile_segmenter_model(weights: Path) -> ExportableModel:
    """Return the tile model with SAM's `weights` file loaded."""
    width, height = TILE_SIZE
    return ExportableModel(
        _TileSam(load_sam(weights)),
        example_input=torch.zeros(2, height, width, 3, dtype=torch.uint8),
        input_shape=[-1, height, width, 3],
    )
