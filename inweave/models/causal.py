"""A causal language model on our kernels."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from inweave import kernels
from inweave.models.blocks import Cache, Linear, Shape
from inweave.models.placement import Placement, ease_quantization
from inweave.models.stack import Stack


@dataclass(frozen=True)
class Size:
    shape: Shape
    layers: int
    vocabulary: int = 50257
    max_length: int = 1024
    end_of_text: int = 50256
    frequencies: tuple[float, ...] | None = None  # of rotary positions; None for learned ones


def gpt2_size(width: int, layers: int, heads: int, vocabulary: int = 50257, max_length: int = 1024) -> Size:
    return Size(Shape(width, 4 * width, heads, "gelu_tanh"), layers, vocabulary, max_length, vocabulary - 1)


SIZES = {
    "gpt2": gpt2_size(768, 12, 12),
    "gpt2-medium": gpt2_size(1024, 24, 16),
    "gpt2-large": gpt2_size(1280, 36, 20),
    "gpt2-xl": gpt2_size(1600, 48, 25),
}


class CausalLM(nn.Module):
    def __init__(self, size: Size) -> None:
        """The weights are uninitialized: see `random`, and `families.load_causal`."""
        super().__init__()
        self.size, width = size, size.shape.width
        self.stamp: str | None = None  # names the weights, if what is derived from them may be kept on disk
        self.tokens = nn.Parameter(torch.empty(size.vocabulary, width))
        self.positions = None if size.frequencies else nn.Parameter(torch.empty(size.max_length, width))
        self.body = Stack(size.shape, size.layers)
        self.head = Linear(width, size.vocabulary, bias=False)

    @classmethod
    def random(cls, size: Size, placement: Placement, seed: int = 0) -> "CausalLM":
        """For timing a size without its weights."""
        model, generator = cls(size).to(placement.device), torch.Generator(placement.device).manual_seed(seed)
        model.head.weight = model.tokens
        for weight in model.parameters():
            if weight.ndim == 2:
                weight.detach().uniform_(-0.035, 0.035, generator=generator)
        return model.placed(placement)

    def placed(self, placement: Placement) -> "CausalLM":
        if self.size.frequencies:
            angles = torch.arange(self.size.max_length)[:, None] * torch.tensor(self.size.frequencies)
            self.body.turns = torch.cat([angles.cos(), angles.sin()], 1)
        if placement.precision == "int8":
            ease_quantization(self.body.norm, self.head)
        return placement.apply(self)

    def embed(self, tokens: Tensor, positions: Tensor) -> Tensor:
        return kernels.embed(tokens, self.tokens, positions, self.positions, 1.0)

    def forward(self, tokens: Tensor) -> Tensor:
        """Logits [batch, length, vocabulary] for whole right-padded sequences."""
        return self.head(self.extend(self.tokens[tokens], 0))

    def extend(self, x: Tensor, start: int, cache: Tensor | None = None) -> Tensor:
        """Final states for token vectors x [batch, length, width], soft ones too, from position `start`."""
        positions = torch.arange(start, start + x.shape[1], device=x.device).expand(x.shape[:2])
        x = x if self.positions is None else x + self.positions[start : start + x.shape[1]]
        return self.body(x, positions + 1, cache=None if cache is None else Cache(cache, positions))
