"""DETR as an exportable PyTorch model, from uint8 images to class probabilities and boxes."""

from pathlib import Path

import torch
from transformers import DetrForObjectDetection

from passerby.shared.images import resize_image
from passerby.shared.runtime import calibration
from passerby.shared.runtime.torch_models import IMAGENET_MEAN_AND_STD, ExportableModel, Normalize


class _Detr(torch.nn.Module):
    """DETR from `model_directory`, with input normalization and the softmax included."""

    def __init__(self, model_directory: Path) -> None:
        super().__init__()
        self.normalize = Normalize(*IMAGENET_MEAN_AND_STD)
        self.detr = DetrForObjectDetection.from_pretrained(model_directory)

    def forward(self, images: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        output = self.detr(pixel_values=self.normalize(images))
        return output.logits.float().softmax(-1), output.pred_boxes


def build_detr_model(weights: Path) -> ExportableModel:
    """Return DETR with the `weights` file loaded, and the settings for its int8 quantization."""
    return ExportableModel(
        _Detr(weights.parent),
        example_input=torch.zeros(2, 320, 480, 3, dtype=torch.uint8),
        input_shape=[-1, -1, -1, 3],
        load_calibration_inputs=lambda: [
            resize_image(crop, (480, 384))[None] for crop in calibration.load_calibration_crops()
        ],
        int8_layers=["*.mlp.fc?"],
        float_layer_patterns=[r".*(encoder\.layers|decoder|class_labels|bbox_pred|input_proj).*"],
    )
