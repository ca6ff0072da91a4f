"""The Transformer layers that every model here is built from."""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from inweave import kernels
from inweave.kernels.cpu.vector import HALVES
from inweave.kernels.int8 import Int8Weight
from inweave.kernels.replay import Replayer, moved, next_layer, zeros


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
        self, x: Tensor, visible: Tensor, cache: "Cache | None", turns: Tensor | None, distances: Tensor | None,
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
    paths: Tensor | None = None  # if given, `entries` is a single row, and `rows` are rows of this table of its slots


class Stack(nn.Module):
    """An encoder, a decoder or a causal LM's body: they differ in `visible` and in cross-attention."""

    BUCKET = 32  # lengths are rounded up to this, so that shapes recur
    REPLAYED = 1 << 16  # activations up to which a pass is worth recording on the CPU
    GRAPHED = 2048  # tokens up to which it is on a GPU

    turns: Tensor | None  # rotary positions
    distances: Tensor | None  # a bias on self-attention by distance

    def __init__(self, shape: Shape, depth: int, cross: bool = False) -> None:
        super().__init__()
        self.shape = shape
        self.layers: Any = nn.ModuleList(Layer(shape, cross) for _ in range(depth))
        self.norm = shape.norm() if shape.pre_norm else None
        self.register_buffer("turns", None)
        self.register_buffer("distances", None)
        self._replayer = Replayer()
        self._storage: dict[str | None, tuple[Tensor, Tensor]] = {}  # by use: the memory, and its latest view
        # A spare cache line before each entry keeps one head's keys from falling into a few of a cache's sets.
        self._columns = 2 * shape.keys + 32 * (shape.keys % 64 == 0)

    def room(self, batch: int, capacity: int, like: Tensor) -> Tensor:
        """Zeros for keys and values, on `like`'s device."""
        shape = len(self.layers), batch, capacity, self._columns
        with torch.inference_mode(False):
            return like.new_zeros(shape) if like.is_cuda else zeros(math.prod(shape), self._type(like)).view(shape)

    def _type(self, like: Tensor) -> torch.dtype:
        """Beside int8 weights, keys and values are halves."""
        return torch.float16 if HALVES and self.layers[0].attention.into.packed else like.dtype

    def cache(self, batch: int, capacity: int, like: Tensor, use: str | None = None) -> Tensor:
        """Room in the place of the previous one for this use, so that recorded passes can keep reading it.

        A named use keeps the previous shape too, if that is large enough.
        """
        capacity = max(capacity + -capacity % self.BUCKET, 4 * self.BUCKET if batch <= 2 else 0)
        shape = len(self.layers), batch, capacity, self._columns
        size, (held, last) = math.prod(shape), self._storage.get(use, (None, None))
        if held is None or len(held) < size or (held.device, held.dtype) != (like.device, self._type(like)):
            held = self.room(batch, capacity, like).view(-1)
        elif use and last is not None and last.shape[1] >= batch and last.shape[2] >= capacity:
            return last
        self._storage[use] = _, room = held, held[:size].view(shape)
        return room

    def read(self, states: Tensor, lengths: Tensor) -> Context:
        """Project an encoder's output once, for all of this decoder's passes in training."""
        return Context([layer.cross.context(states) for layer in self.layers], lengths)

    def replays(self, tokens: int, device: torch.device) -> bool:
        return tokens <= (self.GRAPHED if device.type == "cuda" else self.REPLAYED // self.shape.width)

    def by_token(
        self, step: Callable[..., Tensor], table: np.ndarray, features: np.ndarray | None,
        resident: Sequence[Tensor], name: Hashable,
    ) -> Tensor:  # fmt: skip
        """Replay step(table, features): from the host's integers [columns, tokens] and floats [tokens, any], to a row
        for each token, which the next pass may overwrite. On a GPU the last token is repeated so that shapes recur.
        """
        device, count = resident[0].device, table.shape[1]
        if device.type == "cuda" and count > 2:
            picks = np.arange(count + -count % (16 if count < 64 else 64))
            table = table.take(picks, 1, mode="clip")
            features = None if features is None else features.take(picks, 0, mode="clip")
        inputs = [x if x is None else torch.from_numpy(np.ascontiguousarray(x)) for x in (table, features)]
        if not self.replays(count, device):
            return step(*moved(inputs, device))[:count]
        states = self._replayer(step, device, inputs, resident, name)
        return states if len(states) == count else states[:count]

    def forward(
        self,
        x: Tensor,
        visible: Tensor,
        context: Context | None = None,
        cache: Cache | None = None,
        depth: int | None = None,
        kept: Tensor | None = None,
    ) -> Tensor:
        """Run x [batch, length, width] through the first `depth` layers and the final norm.

        If only the `kept` rows are wanted, the last layer just stores the others' keys and values.
        """
        entries, slots, rows, paths = cache or (None, None, None, None)
        (projected, *source), last = context or (None,), self.layers[-1]

        def step(x: Tensor, visible: Tensor, slots: Tensor | None, rows: Tensor | None, *source: Any) -> Tensor:
            for index, layer in enumerate(islice(self.layers, depth)):
                next_layer()
                own = None if entries is None or slots is None else Cache(entries[index], slots, rows, paths)
                x = layer.attention(x, visible, own, self.turns, self.distances, kept if layer is last else None)
                if projected is not None:
                    x = layer.cross(x, projected[index], *source)
                x = layer.feed_forward(x)
            return x if self.norm is None else self.norm(x)

        inputs: Any = x, visible, slots, rows, *source
        if torch.is_grad_enabled() or x.numel() > self.REPLAYED or context is not None or rows is not None:
            return step(*inputs)  # in training, or inside a step of `by_token`
        return self._replayer(step, x.device, inputs, (entries,), depth).clone()
