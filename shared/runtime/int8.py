"""Quantizes linear layers to int8, as 1 x 1 convolutions.

With AVX2, OpenVINO multiplies int8 matrices no faster than float ones, but convolves them twice as fast.
"""

from collections.abc import Iterable
from fnmatch import fnmatch

import torch
from torch import nn
from torch.nn.functional import conv2d

from passerby.shared.geometry import Array

_ACTIVATION_LEVELS = 255
_WEIGHT_LEVELS = 63
"""Seven bits. A CPU without VNNI adds two products in 16 bits, which eight-bit weights would overflow."""


class _InputObserver:
    """Records the range and mean of each input channel of a layer during calibration."""

    def __init__(self, layer: nn.Linear) -> None:
        self._batch_statistics: list[torch.Tensor] = []
        layer.register_forward_pre_hook(lambda _, inputs: self._record_batch(inputs[0].flatten(0, -2)))

    def _record_batch(self, rows: torch.Tensor) -> None:
        self._batch_statistics.append(torch.stack([rows.amin(0), rows.mean(0), rows.amax(0)]))

    def compute_min_mean_max(self) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        minima, means, maxima = torch.stack(self._batch_statistics, 1)
        return minima.amin(0), means.mean(0), maxima.amax(0)


class _Int8Linear(nn.Module):
    """Replaces a linear layer. Tensors are (N, tokens, channels), but channels-first inside an MLP.

    Channels with wide ranges move part of that range into their weights, as in SmoothQuant (Xiao et al.,
    2023). After the MLP's activation a few tokens are far larger than the rest, so there each token has its
    own scale.
    """

    def __init__(self, layer: nn.Linear, observer: _InputObserver, starts_mlp: bool, ends_mlp: bool) -> None:
        super().__init__()
        self.starts_mlp = starts_mlp
        self.ends_mlp = ends_mlp
        low, mean, high = observer.compute_min_mean_max()
        weight = layer.weight
        input_range = (high - low).clamp(min=1e-3)
        alpha = 0.3 if ends_mlp else 0.5
        input_step = input_range**alpha / weight.square().mean(0).sqrt().clamp(min=1e-5) ** (1 - alpha)
        input_step *= (input_range / input_step).max() / _ACTIVATION_LEVELS
        if ends_mlp:
            input_origin = low.min().expand_as(low)
        else:
            input_origin = (low + high - _ACTIVATION_LEVELS * input_step) / 2
        weight_scale = (weight * input_step).abs().amax(1).clamp(min=1e-12) / _WEIGHT_LEVELS
        codes = (weight * input_step / weight_scale[:, None]).round()
        # Bias correction: the mean input gives exactly its float output.
        bias = weight @ mean + layer.bias - weight_scale * (codes @ ((mean - input_origin) / input_step))
        self.codes = codes.to(torch.int8)[..., None, None]
        self.scale = weight_scale.view(-1, 1, 1, 1)
        channel_shape = (1, -1, 1, 1) if ends_mlp else (-1,)
        self.gain = (1 / input_step).view(channel_shape)
        self.offset = (-input_origin / input_step).view(channel_shape)
        self.bias = bias.view(1, -1, 1, 1)

    def forward(self, states: torch.Tensor) -> torch.Tensor:
        states = states * self.gain + self.offset
        weight = self.codes.float() * self.scale
        if self.ends_mlp:
            token_scale = states.amax(1, keepdim=True).clamp(min=1e-3) / _ACTIVATION_LEVELS
            states = (
                conv2d(_quantize_activations(states * (1 / token_scale)), weight) * token_scale + self.bias
            )
        else:
            states = conv2d(_quantize_activations(states[:, None]).permute(0, 3, 1, 2), weight) + self.bias
        return states if self.starts_mlp else states[:, :, 0].transpose(1, 2)


def _quantize_activations(states: torch.Tensor) -> torch.Tensor:
    """Round `states` to integers from 0 to 255, with the operation that OpenVINO converts to uint8."""
    return torch.fake_quantize_per_tensor_affine(states, 1.0, 0, 0, _ACTIVATION_LEVELS)


def quantize_linear_layers(model: nn.Module, patterns: Iterable[str], calibration: Iterable[Array]) -> None:
    """Replace the linear layers of `model` whose names match `patterns`, calibrated on these batches.

    Layers named "fc1" and "fc2" must be the two halves of an MLP.
    """
    layers = {
        name: layer
        for name, layer in model.named_modules()
        if isinstance(layer, nn.Linear) and any(fnmatch(name, pattern) for pattern in patterns)
    }
    observers = {name: _InputObserver(layer) for name, layer in layers.items()}
    for batch in calibration:
        model(torch.tensor(batch))
    for name, layer in layers.items():
        quantized = _Int8Linear(layer, observers[name], name.endswith("fc1"), name.endswith("fc2"))
        model.set_submodule(name, quantized)
