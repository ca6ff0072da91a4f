"""The Transformer layers that every model here is built from."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from inweave import kernels
from inweave.kernels.int8 import Int8Weight


class LayerNorm(nn.LayerNorm):
    """With no bias it is RMS norm."""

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
        self, x: Tensor, norm: LayerNorm | None = None, activation: str | None = None, residual: Tensor | None = None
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
    rms: bool = False  # RMS norm in place of layer norm
    gated: bool = False  # the feed-forward layer has a gate
    group: int = 1  # heads that share one key and value
    head_size: int | None = None  # if it is not width / heads

    @property
    def queries(self) -> int:
        """The columns of all heads' queries."""
        return self.heads * self.head_size if self.head_size else self.width

    @property
    def keys(self) -> int:
        return self.queries // self.group

    def norm(self) -> LayerNorm:
        return LayerNorm(self.width, self.eps, bias=not self.rms)


class Cache(NamedTuple):
    """Where a pass stores its keys and values. `visible` then counts this cache's entries."""

    entries: Tensor  # from Stack.cache
    slots: Tensor  # [batch, length]
    rows: Tensor | None = None  # the cache row of each row of the batch, if not the one in its place
    paths: Tensor | None = None  # if given, `entries` is a single row, and `rows` are rows of this table of its slots


class Sublayer(nn.Module):
    """Norm, a projection in, the subclass's own work, a projection out and the residual sum."""

    def __init__(self, shape: Shape, projected: int, mixed: int) -> None:
        super().__init__()
        self.shape = shape
        self.norm = shape.norm()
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
        super().__init__(shape, shape.queries + 2 * shape.keys, shape.queries)

    def forward(
        self, x: Tensor, visible: Tensor, cache: Cache | None, turns: Tensor | None, distances: Tensor | None,
        kept: Tensor | None = None,
    ) -> Tensor:  # fmt: skip
        shape, projected = self.shape, self.enter(x)
        if turns is not None:
            projected = kernels.rotate(projected, visible, turns, shape.heads + shape.heads // shape.group)
        context, slots, rows, paths = cache or (projected, None, None, None)
        if slots is not None and paths is None:
            kernels.cache_write(context, projected, slots, rows)
        elif slots is not None:
            kernels.cache_write(context, projected.flatten(0, 1)[None], slots.view(1, -1))
        if kept is not None and rows is not None:
            x, projected, visible, rows = x[kept], projected[kept], visible[kept], rows[kept]
        y = kernels.attention(
            projected, context, visible, shape.heads, shape.queries, rows, paths, shape.group, distances
        )
        return self.leave(y, x)


class CrossAttention(Sublayer):
    def __init__(self, shape: Shape) -> None:
        super().__init__(shape, shape.queries, shape.queries)
        self.context = Linear(shape.width, 2 * shape.queries)

    def forward(self, x: Tensor, context: Tensor, visible: Tensor, rows: Tensor | None) -> Tensor:
        y = kernels.attention(self.enter(x), context, visible, self.shape.heads, self.shape.queries, rows)
        return self.leave(y, x)


class FeedForward(Sublayer):
    def __init__(self, shape: Shape) -> None:
        super().__init__(shape, shape.hidden * (1 + shape.gated), shape.hidden)

    def forward(self, x: Tensor) -> Tensor:
        activation = self.shape.activation
        return self.leave(kernels.gate(self.enter(x), activation) if self.shape.gated else self.enter(x, activation), x)


class Layer(nn.Module):
    def __init__(self, shape: Shape, cross: bool) -> None:
        super().__init__()
        self.attention = SelfAttention(shape)
        self.cross = CrossAttention(shape) if cross else None
        self.feed_forward = FeedForward(shape)
