"""The first two stages of ResNet-50 with stripe pooling, as an exportable module."""

from pathlib import Path

import timm
import torch
from torch.nn.functional import avg_pool2d, normalize

from passerby.services.embedding.stripes import SIZE, STRIPE_COUNT, compute_center_weights
from passerby.shared.runtime.torch_models import IMAGENET_MEAN_AND_STD, ExportableModel, Normalize

_STAGE_STRIDES = (4, 8)


class _StripeEncoder(torch.nn.Module):
    """Maps uint8 images to the stripe features and feature maps that `extract_stripes_and_maps` returns."""

    def __init__(self, model_directory: Path) -> None:
        super().__init__()
        self.normalize = Normalize(*IMAGENET_MEAN_AND_STD)
        self.stages = timm.create_model(
            f"local-dir:{model_directory}", pretrained=True, features_only=True, out_indices=(1, 2)
        )

    def forward(self, images: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        stage_maps = self.stages(self.normalize(images))
        stage_stripes = []
        for stride, maps in zip(_STAGE_STRIDES, stage_maps, strict=True):
            column_weights = torch.tensor(compute_center_weights(SIZE[0] // stride), device=maps.device)
            row_features = (maps * column_weights).sum(3)
            stripes = row_features.unflatten(2, (STRIPE_COUNT, -1)).mean(3).float().sqrt()
            stage_stripes.append(normalize(stripes.flatten(1)).view_as(stripes))
        feature_maps = torch.cat([avg_pool2d(stage_maps[0], 2), stage_maps[1]], 1)
        stripe_features = torch.cat(stage_stripes, 1).transpose(1, 2).flatten(1)
        return stripe_features, feature_maps.permute(0, 2, 3, 1)


def build_stripes_model(weights: Path) -> ExportableModel:
    """Return the stripe encoder for the ResNet-50 in the file `weights`."""
    width, height = SIZE
    example_input = torch.zeros(2, height, width, 3, dtype=torch.uint8)
    return ExportableModel(_StripeEncoder(weights.parent), example_input, [-1, height, width, 3])
