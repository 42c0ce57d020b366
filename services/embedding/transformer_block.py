"""A pre-norm transformer block made of `Linear` layers, which the int8 patterns match by name."""

import torch
from torch import nn
from torch.nn.functional import scaled_dot_product_attention


class TransformerBlock(nn.Module):
    """Self-attention without a mask, followed by an MLP.

    `qkv` computes the queries, keys and values in one product. `mlp` is (fc1, activation, fc2).
    `output_tokens` selects the tokens to compute, which saves work in a last block.
    """

    def __init__(
        self,
        norms: tuple[nn.Module, nn.Module],
        qkv: nn.Linear,
        out: nn.Linear,
        mlp: tuple[nn.Module, nn.Module, nn.Module],
        head_count: int,
    ) -> None:
        super().__init__()
        self.attention_norm, self.mlp_norm = norms
        self.qkv = qkv
        self.out = out
        self.fc1, self.activation, self.fc2 = mlp
        self.head_count = head_count
        self.output_tokens: slice | None = None

    def forward(self, states: torch.Tensor) -> torch.Tensor:
        """Transform `states`, which is (N, tokens, channels)."""
        projections = self.qkv(self.attention_norm(states)).chunk(3, 2)
        query, key, value = (part.unflatten(2, (self.head_count, -1)).transpose(1, 2) for part in projections)
        if self.output_tokens:
            states = states[:, self.output_tokens]
            query = query[:, :, self.output_tokens]
        attended = scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2)
        states = states + self.out(attended)
        return states + self.fc2(self.activation(self.fc1(self.mlp_norm(states))))


def create_linear(weight: torch.Tensor, bias: torch.Tensor) -> nn.Linear:
    """Return a linear layer with `weight`, which is (outputs, inputs), and `bias`."""
    layer = nn.Linear(weight.shape[1], weight.shape[0], device="meta")
    layer.weight = nn.Parameter(weight)
    layer.bias = nn.Parameter(bias)
    return layer
