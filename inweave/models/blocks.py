"""The Transformer layers that every model here is built from."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from inweave import kernels
from inweave.kernels.int8 import Int8Weight


class LayerNorm(nn.LayerNorm):
    @property
    def fused(self) -> kernels.Norm:
        return kernels.Norm(self.weight, self.bias, self.eps)

    def forward(self, x: Tensor) -> Tensor:
        return kernels.layer_norm(x, self.fused)


class Linear(nn.Module):
    """A matrix product whose weight is uninitialized until loaded or drawn, and can be packed to int8."""

    def __init__(self, inputs: int, outputs: int, bias: bool = True) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(outputs, inputs))
        self.bias = nn.Parameter(torch.zeros(outputs)) if bias else None
        self.packed: Int8Weight | None = None

    def pack(self) -> None:
        """Replace the weight by its int8 form."""
        self.packed = Int8Weight.quantize(self.weight.detach())
        del self.weight

    def forward(
        self,
        x: Tensor,
        norm: LayerNorm | None = None,
        activation: str | None = None,
        residual: Tensor | None = None,
    ) -> Tensor:
        fused = None if norm is None else norm.fused
        return kernels.linear(x, self.packed or self.weight, self.bias, fused, activation, residual)


@dataclass(frozen=True)
class Shape:
    """What the layers of one stack have in common."""

    width: int
    hidden: int
    heads: int
    activation: str = "relu"
    pre_norm: bool = True
    eps: float = 1e-5
    dropout: float = 0.0


class Sublayer(nn.Module):
    """Norm, a projection in, the subclass's own work, a projection out and the residual sum."""

    def __init__(self, shape: Shape, projected: int, mixed: int) -> None:
        super().__init__()
        self.shape = shape
        self.norm = LayerNorm(shape.width, shape.eps)
        self.into = Linear(shape.width, projected)
        self.out = Linear(mixed, shape.width)

    def enter(self, x: Tensor, activation: str | None = None) -> Tensor:
        return self.into(x, self.norm if self.shape.pre_norm else None, activation)

    def leave(self, y: Tensor, x: Tensor) -> Tensor:
        if self.training and self.shape.dropout:
            x = x + F.dropout(self.out(y), self.shape.dropout)
        else:
            x = self.out(y, residual=x)
        return x if self.shape.pre_norm else self.norm(x)


class SelfAttention(Sublayer):
    def __init__(self, shape: Shape) -> None:
        super().__init__(shape, 3 * shape.width, shape.width)

    def forward(self, x: Tensor, visible: Tensor, cache: Tensor | None, slots: Tensor | None) -> Tensor:
        context = projected = self.enter(x)
        if cache is not None and slots is not None:
            kernels.cache_write(cache, projected, slots)
            context = cache
        return self.leave(kernels.attention(projected, context, visible, self.shape.heads, self.shape.width), x)


class CrossAttention(Sublayer):
    def __init__(self, shape: Shape) -> None:
        super().__init__(shape, shape.width, shape.width)
        self.context = Linear(shape.width, 2 * shape.width)

    def forward(self, x: Tensor, context: Tensor, visible: Tensor) -> Tensor:
        return self.leave(kernels.attention(self.enter(x), context, visible, self.shape.heads, self.shape.width), x)


class FeedForward(Sublayer):
    def __init__(self, shape: Shape) -> None:
        super().__init__(shape, shape.hidden, shape.hidden)

    def forward(self, x: Tensor) -> Tensor:
        return self.leave(self.enter(x, self.shape.activation), x)


class Layer(nn.Module):
    def __init__(self, shape: Shape, cross: bool) -> None:
        super().__init__()
        self.attention = SelfAttention(shape)
        self.cross = CrossAttention(shape) if cross else None
        self.feed_forward = FeedForward(shape)


class Stack(nn.Module):
    """An encoder, a decoder or a causal LM's body: they differ in `visible` and in cross-attention."""

    def __init__(self, shape: Shape, depth: int, cross: bool = False) -> None:
        super().__init__()
        self.shape = shape
        self.layers = nn.ModuleList(Layer(shape, cross) for _ in range(depth))
        self.norm = LayerNorm(shape.width, shape.eps) if shape.pre_norm else None

    def cache_shape(self, batch: int, capacity: int) -> tuple[int, int, int, int]:
        return len(self.layers), batch, capacity, 2 * self.shape.width

    def forward(
        self,
        x: Tensor,
        visible: Tensor,
        cache: Tensor | None = None,
        slots: Tensor | None = None,
        context: Tensor | list[Tensor] | None = None,
        context_visible: Tensor | None = None,
        depth: int | None = None,
    ) -> Tensor:
        """Run x [batch, length, width] through the first `depth` layers and the final norm.

        With a zero-initialized `cache` (see `cache_shape`), the tokens are stored at `slots` and
        `visible` counts cache entries. `context` has each layer's projection of the encoder's output.
        """
        layer: Layer
        for index, layer in enumerate(list(self.layers)[:depth]):  # type: ignore[assignment]
            x = layer.attention(x, visible, None if cache is None else cache[index], slots)
            if layer.cross is not None and context is not None:
                x = layer.cross(x, context[index], context_visible)
            x = layer.feed_forward(x)
        return x if self.norm is None else self.norm(x)
