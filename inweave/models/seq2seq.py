"""The encoder-decoder under every translation model, and its two standard forms."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from inweave import kernels
from inweave.models.blocks import LayerNorm, Linear, Shape
from inweave.models.inputs import Example, Ids, lengths, padded, places
from inweave.models.stack import Context, Stack

MAX_INSERTIONS = 255


@dataclass(frozen=True)
class Architecture:
    """The fields after `max_length` differ from their defaults only in others' checkpoints."""

    encoder: Shape
    decoder: Shape
    encoder_layers: int
    decoder_layers: int
    vocabulary: int
    max_length: int = 512
    source_vocabulary: int | None = None  # set if the three embedding matrices are separate
    learned_positions: bool = False
    scale_embeddings: bool = True
    embedding_norms: tuple[bool, bool] = (False, False)
    exits: tuple[int, int, int] | None = None  # decoder depths for deleting, inserting and filling
    own_stacks: tuple[bool, bool] = (False, False)  # whether deleting and inserting have their own layers
    relative: bool = False  # positions are a bias on attention, not an embedding


def sinusoids(length: int, width: int) -> Tensor:
    """fairseq's table: all sines, then all cosines, with the first token at position 2."""
    frequencies = torch.exp(torch.arange(width // 2) * -(math.log(10_000) / (width // 2 - 1)))
    angles = torch.arange(2, length + 2)[:, None] * frequencies
    return torch.cat([angles.sin(), angles.cos()], 1)


class Embedding(nn.Module):
    positions: Tensor | None

    def __init__(self, architecture: Architecture, size: int, normed: bool) -> None:
        super().__init__()
        width, self.dropout = architecture.encoder.width, architecture.encoder.dropout
        self.weight = nn.Parameter(torch.empty(size, width))
        self.scale = math.sqrt(width) if architecture.scale_embeddings else 1.0
        self.norm = LayerNorm(width) if normed else None
        table = None if architecture.relative else sinusoids(architecture.max_length, width)
        self.register_buffer("positions", table, architecture.learned_positions)

    def forward(self, tokens: Tensor, positions: Tensor | None = None) -> Tensor:
        positions = places(tokens) if positions is None else positions
        x = kernels.embed(tokens, self.weight, positions, self.positions, self.scale)
        x = x if self.norm is None else self.norm(x)
        return nn.functional.dropout(x, self.dropout) if self.training and self.dropout else x


class Seq2Seq(nn.Module):
    """Weights are uninitialized until loaded, or drawn by `randomize`."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.architecture = a = architecture
        self.embedding = self.source_embedding = Embedding(a, a.vocabulary, a.embedding_norms[1])
        self.encoder = Stack(a.encoder, a.encoder_layers)
        self.decoder = Stack(a.decoder, a.decoder_layers, cross=True)
        self.output = Linear(a.decoder.width, a.vocabulary, bias=False)
        if a.source_vocabulary is None:
            self.output.weight = self.embedding.weight
        else:
            self.source_embedding = Embedding(a, a.source_vocabulary, a.embedding_norms[0])

    @property
    def device(self) -> torch.device:
        return self.embedding.weight.device

    def randomize(self) -> None:
        for name, weight in self.named_parameters():
            if weight.ndim == 2:
                scale = 1.0 if "embedding" in name else 0.25 if name.endswith(".out.weight") else 0.7
                nn.init.normal_(weight, std=scale * weight.shape[1] ** -0.5)

    def encode_tokens(self, source: Tensor) -> tuple[Tensor, Tensor]:
        """The encoder's states, and the sources' lengths."""
        visible = lengths(source)
        return self.encoder(self.source_embedding(source), visible), visible


class Autoregressive(Seq2Seq):
    """As in fairseq, the source has no opening boundary and the decoder starts from the closing one."""

    @staticmethod
    def source_of(example: Example) -> Ids:
        return example.source[1:]

    def encode(self, examples: Sequence[Example]) -> Context:
        source = padded(list(map(self.source_of, examples)), self.device)
        return self.decoder.read(*self.encode_tokens(source))


class Levenshtein(Seq2Seq):
    """The Levenshtein Transformer, which is also the NeighborEdit paper's model."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__(architecture)
        a = architecture
        self.delete = Linear(a.decoder.width, 2, bias=False)
        self.insert = Linear(2 * a.decoder.width, MAX_INSERTIONS + 1, bias=False)
        exits = a.exits or (a.decoder_layers,) * 3
        own = zip(exits[:2], a.own_stacks, strict=True)
        self.stacks = nn.ModuleDict({str(i): Stack(a.decoder, n, cross=True) for i, (n, has) in enumerate(own) if has})
        # The stack and depth that deleting, inserting and filling each read.
        self.routes = [(str(i) if str(i) in self.stacks else "", depth) for i, depth in enumerate(exits)]

    def stack(self, name: str) -> Stack:
        return self.stacks[name] if name else self.decoder  # type: ignore[return-value]

    def encode(self, examples: Sequence[Example]) -> dict[str, Context]:
        encoded = self.encode_tokens(padded([example.source for example in examples], self.device))
        return {name: self.stack(name).read(*encoded) for name in ("", *self.stacks)}

    def decode(self, state: Tensor, contexts: dict[str, Context], route: tuple[str, int]) -> Tensor:
        name, depth = route
        return self.stack(name)(self.embedding(state), lengths(state), contexts[name], depth=depth)


def gaps(hidden: Tensor) -> Tensor:
    """The two states around each gap: [batch, length - 1, 2 * width]."""
    return torch.cat([hidden[:, :-1], hidden[:, 1:]], 2)
