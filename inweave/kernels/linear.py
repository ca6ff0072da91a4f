"""A Transformer's matrix product, with the steps around it fused in."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from inweave.kernels.backend import operation
from inweave.kernels.int8 import Int8Weight

ACTIVATIONS = {
    None: lambda x: x,
    "relu": F.relu,
    "gelu": F.gelu,
    "gelu_tanh": lambda x: F.gelu(x, approximate="tanh"),
    "silu": F.silu,
}


class Norm(NamedTuple):
    weight: Tensor
    bias: Tensor | None  # None for RMS norm, which does not subtract the mean
    eps: float


def check_linear(x: Tensor, weight: Tensor | Int8Weight, residual: Tensor | None) -> None:
    outputs, inputs = weight.shape
    if x.shape[-1] != inputs or (residual is not None and residual.shape != (*x.shape[:-1], outputs)):
        raise ValueError(
            f"an input of shape {list(x.shape)} or its residual does not fit a {outputs} x {inputs} weight"
        )


@operation(differentiable=True)
def layer_norm(x: Tensor, norm: Norm) -> Tensor:
    """Normalize the last dimension of `x`."""
    if norm.bias is None:
        return F.rms_norm(x, x.shape[-1:], norm.weight, norm.eps)
    return F.layer_norm(x, x.shape[-1:], norm.weight, norm.bias, norm.eps)


@operation(differentiable=True)
def linear(
    x: Tensor,
    weight: Tensor | Int8Weight,
    bias: Tensor | None = None,
    norm: Norm | None = None,
    activation: str | None = None,
    residual: Tensor | None = None,
) -> Tensor:
    """residual + activation(norm(x) @ weight.T + bias), for x [..., in] and weight [out, in]."""
    if norm is not None:
        x = layer_norm(x, norm)
    matrix = weight if isinstance(weight, torch.Tensor) else weight.dequantize()
    y = ACTIVATIONS[activation](F.linear(x, matrix, bias))
    return y if residual is None else residual + y


@operation(differentiable=True)
def gate(x: Tensor, activation: str) -> Tensor:
    """The activation of the first half of the last dimension, times the second half."""
    gates, values = x.chunk(2, -1)
    return ACTIVATIONS[activation](gates) * values


@operation(differentiable=True)
def embed(tokens: Tensor, table: Tensor, positions: Tensor, position_table: Tensor | None, scale: float) -> Tensor:
    """scale * table[tokens] + position_table[positions], for int64 [batch, length] indices."""
    x = F.embedding(tokens, table) * scale
    return x if position_table is None else x + F.embedding(positions, position_table)
