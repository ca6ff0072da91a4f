"""The Transformer layers that every model here is built from."""

import math
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from inweave import kernels
from inweave.kernels.int8 import Int8Weight
from inweave.kernels.replay import Replayer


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

    def forward(
        self, x: Tensor, visible: Tensor, cache: Tensor | None, slots: Tensor | None, rows: Tensor | None
    ) -> Tensor:
        context = projected = self.enter(x)
        if cache is not None and slots is not None:
            kernels.cache_write(cache, projected, slots, rows)
            context = cache
        return self.leave(kernels.attention(projected, context, visible, self.shape.heads, self.shape.width, rows), x)


class CrossAttention(Sublayer):
    def __init__(self, shape: Shape) -> None:
        super().__init__(shape, shape.width, shape.width)
        self.context = Linear(shape.width, 2 * shape.width)

    def forward(self, x: Tensor, context: Tensor, visible: Tensor, rows: Tensor | None) -> Tensor:
        y = kernels.attention(self.enter(x), context, visible, self.shape.heads, self.shape.width, rows)
        return self.leave(y, x)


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


class Context(NamedTuple):
    """An encoder's output as a decoder's cross-attention reads it."""

    projected: Any  # for each layer, keys and values [sources, length, 2 * width]: a list, or stacked
    visible: Tensor  # [batch, 1]
    rows: Tensor | None = None  # the source of each row of the batch, if not the one in its place

    def select(self, rows: Tensor) -> "Context":
        return Context(self.projected, self.visible[rows], rows if self.rows is None else self.rows[rows])


class Cache(NamedTuple):
    """Where a pass stores its keys and values. `visible` then counts this cache's entries."""

    entries: Tensor  # from Stack.cache
    slots: Tensor  # [batch, length]
    rows: Tensor | None = None  # the cache row of each row of the batch, if not the one in its place


class Stack(nn.Module):
    """An encoder, a decoder or a causal LM's body: they differ in `visible` and in cross-attention."""

    BUCKET = 32  # lengths are rounded up to this, so that shapes recur
    REPLAYED = 1 << 17  # activations times layers up to which a pass on the CPU is worth recording

    def __init__(self, shape: Shape, depth: int, cross: bool = False) -> None:
        super().__init__()
        self.shape = shape
        self.layers: Any = nn.ModuleList(Layer(shape, cross) for _ in range(depth))
        self.norm = LayerNorm(shape.width, shape.eps) if shape.pre_norm else None
        self._replayer = Replayer()
        self._storage = torch.empty(0)

    def cache(self, batch: int, capacity: int, like: Tensor) -> Tensor:
        """Room for keys and values, on `like`'s device and in its type. It overwrites the previous cache."""
        capacity = max(capacity + -capacity % self.BUCKET, 4 * self.BUCKET if batch == 1 else 0)
        shape = len(self.layers), batch, capacity, 2 * self.shape.width
        size, held = math.prod(shape), self._storage
        if len(held) < size or (held.device, held.dtype) != (like.device, like.dtype):
            with torch.inference_mode(False):
                if like.is_cuda:
                    self._storage = torch.zeros(size, dtype=like.dtype, device=like.device)
                else:  # NumPy's zeros take no memory until they are written
                    self._storage = torch.from_numpy(np.zeros(size, np.float32)).to(like.dtype)
        return self._storage[:size].view(shape)

    def _worth_recording(self, x: Tensor, allowance: int = 1) -> bool:
        most = self.REPLAYED * allowance * (32 if x.is_cuda else 1)
        return not torch.is_grad_enabled() and x.numel() * len(self.layers) <= most

    def read(self, states: Tensor, lengths: Tensor) -> Context:
        """Project an encoder's output once, for all of this decoder's passes."""
        projected = [layer.cross.context(states) for layer in self.layers]
        if not self._worth_recording(states, 2):
            return Context(projected, lengths)
        return Context(F.pad(torch.stack(projected), (0, 0, 0, -states.shape[1] % self.BUCKET)), lengths)

    def forward(
        self,
        x: Tensor,
        visible: Tensor,
        context: Context | None = None,
        cache: Cache | None = None,
        depth: int | None = None,
    ) -> Tensor:
        """Run x [batch, length, width] through the first `depth` layers and the final norm."""
        entries, slots, rows = cache or (None, None, None)

        def step(x: Tensor, visible: Tensor, slots: Tensor | None, rows: Tensor | None, *source: Any) -> Tensor:
            for index, layer in enumerate(islice(self.layers, depth)):
                x = layer.attention(x, visible, None if entries is None else entries[index], slots, rows)
                if source:
                    x = layer.cross(x, source[0][index], *source[1:])
                x = layer.feed_forward(x)
            return x if self.norm is None else self.norm(x)

        inputs: Any = x, visible, slots, rows, *(context or ())
        if not self._worth_recording(x) or (context is not None and isinstance(context.projected, list)):
            return step(*inputs)
        return self._replayer(step, inputs, entries, depth)
