"""AttnLRP (Achtibat et al., 2024) as gradient times input, with modified gradients for three operations.

The authors' library, LXT, is not used: it patches model classes for the whole process, and supports neither
open_clip nor timm.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from passerby.services.embedding.backbones import Backbone
from passerby.shared.geometry import Array
from passerby.shared.images import RgbImage

_HEAT_MAP_SHAPE = (10, 5)
"""Rows and columns. The grid is coarse, so that nobody can be recognized from a heat map."""
_MEAN_PIXEL_VALUE = 255 * 0.45
"""Approximately what the models subtract from their input."""


class AttnLrpRules(TorchFunctionMode):
    """A context in which attention, layer normalization and activations have AttnLRP's gradients.

    Forward values are unchanged. Convolutions and ReLUs need no rule.
    """

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if func is functional.scaled_dot_product_attention:
            # Each of the two matrix products divides its relevance equally between its factors.
            query, key, value, *other_args = args
            query = _scale_gradient(query, 1 / 4)
            key = _scale_gradient(key, 1 / 4)
            value = _scale_gradient(value, 1 / 2)
            return func(query, key, value, *other_args, **kwargs)
        if func is functional.layer_norm:
            # The standard deviation is treated as a constant, which makes the operation linear.
            inputs = args[0]
            weight = kwargs.get("weight")
            variance = inputs.var(-1, correction=0, keepdim=True)
            deviation = (variance + kwargs.get("eps", 1e-5)).sqrt().detach()
            linear = (inputs - inputs.mean(-1, keepdim=True)) / deviation * (1 if weight is None else weight)
            return func(*args, **kwargs).detach() + linear - linear.detach()
        if func in (functional.gelu, functional.silu):
            # The activation is treated as its input times a constant gate, which is 0.5 at zero.
            inputs = args[0]
            outputs = func(inputs.detach().clone(), *args[1:], **kwargs)
            gate = (outputs / inputs).nan_to_num(0.5).detach()
            return inputs * gate
        if func is torch.sigmoid:  # the gate of CLIP's QuickGELU
            return func(*args).detach()
        return func(*args, **kwargs)


def _scale_gradient(tensor: Tensor, factor: float) -> Tensor:
    """Return a tensor with the value of `tensor`, whose gradient is multiplied by `factor`."""
    return tensor.detach() + factor * (tensor - tensor.detach())


def compute_heat_map(backbone: Backbone, image: RgbImage, target: Array) -> Array:
    """Return how much each grid cell of `image` adds to the dot product of its features with `target`.

    `target` is float32 (D,). The result is float32, of `_HEAT_MAP_SHAPE`.
    """
    backbone.requires_grad_(False)
    pixels = backbone.to_batch([image]).float().requires_grad_()
    with AttnLrpRules():
        similarity = (backbone(pixels) * torch.tensor(target)).sum()
    (gradient,) = torch.autograd.grad(similarity, pixels)
    relevance = (gradient * (pixels.detach() - _MEAN_PIXEL_VALUE)).sum(3)
    return functional.adaptive_avg_pool2d(relevance, _HEAT_MAP_SHAPE)[0].numpy()
