"""A stack of layers, with the caches and the recorded passes that inference keeps for it."""

import math
from collections.abc import Callable, Hashable, Sequence
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from inweave.kernels.cpu.vector import HALVES
from inweave.kernels.replay import Replayer, moved, next_layer, zeros
from inweave.models.blocks import Cache, Layer, Shape


class Context(NamedTuple):
    """An encoder's output as a decoder's cross-attention reads it."""

    projected: Any  # for each layer, keys and values [sources, length, 2 * width]: a list, or stacked
    visible: Tensor  # [batch, 1]
    rows: Tensor | None = None  # the source of each row of the batch, if not the one in its place

    def select(self, rows: Tensor) -> "Context":
        return Context(self.projected, self.visible[rows], rows if self.rows is None else self.rows[rows])


def rounded(tokens: int, device: torch.device) -> int:
    """The size of a pass. On a GPU spare tokens cost nothing, and each new size costs a graph."""
    return tokens + -tokens % (16 if tokens < 64 else 64) if device.type == "cuda" and tokens > 2 else tokens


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
        for each token, which the next pass may overwrite. The last token is repeated up to the `rounded` size.
        """
        device, count = resident[0].device, table.shape[1]
        if (size := rounded(count, device)) > count:
            picks = np.arange(size)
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

        def step(x: Tensor, visible: Tensor, slots: Tensor | None) -> Tensor:
            for index, layer in enumerate(islice(self.layers, depth)):
                next_layer()
                own = None if entries is None or slots is None else Cache(entries[index], slots, rows, paths)
                x = layer.attention(x, visible, own, self.turns, self.distances, kept if layer is last else None)
                if projected is not None:
                    x = layer.cross(x, projected[index], *source)
                x = layer.feed_forward(x)
            return x if self.norm is None else self.norm(x)

        if torch.is_grad_enabled() or x.numel() > self.REPLAYED or context is not None or rows is not None:
            return step(x, visible, slots)  # in training, or inside a step of `by_token`
        return self._replayer(step, x.device, (x, visible, slots), (entries,), depth).clone()
