"""Loading and running PyTorch models, and describing them for conversion."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import torch

from passerby.shared.errors import ModelError
from passerby.shared.geometry import Array
from passerby.shared.runtime.network import Device, Network

IMAGENET_MEAN_AND_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
"""Per RGB channel, for values from 0 to 1."""


@contextmanager
def enter_inference_mode(device: Device) -> Iterator[None]:
    """Disable gradients while open, and autocast to float16 if `device` is "cuda"."""
    with torch.inference_mode(), torch.autocast(device, torch.float16, enabled=device == "cuda"):
        yield


def silence_transformers() -> None:
    from transformers.utils import logging

    logging.disable_progress_bar()
    logging.set_verbosity_error()


def load_pretrained(model_class: Any, directory: Path, **options: Any) -> Any:
    """Load a model or processor of the transformers class `model_class` from `directory`, offline."""
    silence_transformers()
    try:
        return model_class.from_pretrained(directory, local_files_only=True, **options)
    except (OSError, ValueError, RuntimeError) as error:
        raise ModelError(f"cannot load the model in {directory}: {error}") from error


@dataclass(frozen=True)
class ExportableModel:
    """A PyTorch module, with what is needed to trace and quantize it."""

    module: torch.nn.Module
    """Takes one tensor and returns a tuple of tensors."""
    example_input: torch.Tensor
    input_shape: Sequence[int]
    """The input's shape, with -1 where it varies."""
    load_calibration_inputs: Callable[[], list[Array]] = list
    """Returns the batches on which int8 is calibrated. Only the CPU path is quantized."""
    int8_layers: Sequence[str] = ()
    """Glob patterns for the names of the linear layers to quantize."""
    float_layer_patterns: Sequence[str] = ()
    """If set, NNCF also quantizes every layer except those that these regular expressions match."""

    def to_network(self, device: Device) -> Network:
        """Return a function that runs the module in PyTorch on `device`."""
        module = self.module.eval().to(device)

        def run_batch(batch: Array) -> list[Array]:
            with enter_inference_mode(device):
                outputs = module(torch.tensor(batch, device=device))
            return [output.float().cpu().numpy() for output in outputs]

        return run_batch


class Normalize(torch.nn.Module):
    """Converts uint8 (N, H, W, 3) to the normalized float (N, 3, H, W) that a backbone expects."""

    mean: torch.Tensor
    std: torch.Tensor

    def __init__(self, mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__()
        self.register_buffer("mean", 255 * torch.tensor(mean).view(1, 3, 1, 1))
        self.register_buffer("std", 255 * torch.tensor(std).view(1, 3, 1, 1))

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return (images.permute(0, 3, 1, 2).float() - self.mean) / self.std


def build_model(builder: str, weights: Path) -> ExportableModel:
    """Import the function that `builder` names as "module:function", and call it with `weights`."""
    return resolve_name(builder)(weights)
