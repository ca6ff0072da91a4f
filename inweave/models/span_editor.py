"""The default editor: it deletes whole words, opens gaps, and writes all open gaps side by side.

One decoder reads the state without a causal mask. A gap's tokens follow the state in the same
sequence, and see it and every gap's tokens up to their own offset.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from inweave.kernels.pointer import CASES, KEY, LATEST, TOKEN_BITS, Candidates
from inweave.kernels.replay import replayed
from inweave.models import evidence as ev
from inweave.models.blocks import Linear
from inweave.models.inputs import Example, lengths, on_device
from inweave.models.lexicon import Lexicon, host
from inweave.models.seq2seq import Architecture, Seq2Seq, gaps
from inweave.models.stack import Context
from inweave.models.vocabulary import PAD

_BANDS = 10  # of similarity
_OFFSETS = 32


class Encoded(NamedTuple):
    evidence: ev.Evidence
    context: Context
    candidates: Candidates


class Cursor(NamedTuple):
    """Places where a token is about to be written: integers for one, or tensors of one shape."""

    gap: Any  # the index of the state's token on the left
    offset: Any  # tokens written into the gap so far
    history: Any  # the packed tokens before the place
    right: Any  # the state's token on the right

    def lookups(self, max_length: int) -> tuple[Any, ...]:
        """What `embed_cursor` takes."""
        position, earlier = (self.gap + self.offset, self.history >> (LATEST - TOKEN_BITS) & (1 << TOKEN_BITS) - 1)
        limit = min if isinstance(position, int) else torch.clamp_max
        return (
            self.history >> LATEST,
            limit(position, max_length - 1),
            limit(self.offset, _OFFSETS - 1),
            earlier,
            self.right,
        )


class SpanEditor(Seq2Seq):
    def __init__(self, architecture: Architecture) -> None:
        super().__init__(architecture)
        width = architecture.decoder.width
        self.lexicon = Lexicon(architecture.vocabulary)
        self.mark_embedding = nn.Embedding(4 * (_BANDS + 1), width)
        self.offset_embedding = nn.Embedding(_OFFSETS, width)
        self.state_input = Linear(ev.STATE_FEATURES, width)
        self.span_input = Linear(2 * width, width)
        self.delete = Linear(width, 1)
        self.open = Linear(2 * width, 1)
        self.keys = Linear(width, 2 * KEY)
        self.queries = Linear(width, 2 * KEY + ev.CANDIDATE_FEATURES + ev.ORIGINS * CASES)
        self.reliance = nn.Parameter(torch.full((ev.ORIGINS,), 0.5))

    def _tensor(self, array: np.ndarray) -> Tensor:
        tensor = on_device(array, self.reliance.device, array.dtype.type)
        return tensor.to(self.reliance.dtype) if tensor.is_floating_point() else tensor

    def encode(self, examples: Sequence[Example]) -> Encoded:
        evidence = ev.gather_evidence(examples, self.lexicon.tables)
        columns = self._tensor(source_columns(evidence))
        visible = lengths(columns[0])
        states = self.encoder(self.embed_source(*columns), visible)
        keys = self.keys(states[:, : evidence.input_width])
        return Encoded(evidence, self.decoder.read(states, visible), self.candidates(evidence, keys))

    def candidates(self, evidence: ev.Evidence, keys: Tensor) -> Candidates:
        tokens, origins, histories = self._tensor(evidence.candidates)
        return Candidates(tokens, origins, histories, self._tensor(evidence.features), keys, self.reliance)

    def embed_source(self, tokens: Tensor, positions: Tensor, marks: Tensor) -> Tensor:
        return _plus(self.embedding(tokens, positions), self.mark_embedding.weight, marks, self.embedding.scale / 2)

    def state_features(self, state: Tensor, encoded: Encoded, rows: Tensor) -> Tensor:
        """For padded states."""
        sentences, found = host(rows).repeat(state.shape[1]), encoded.evidence
        features = ev.state_features(host(state).ravel(), sentences, found.support, found.candidates)
        return self._tensor(features.reshape(*state.shape, -1))

    def embed_state(self, tokens: Tensor, positions: Tensor, features: Tensor) -> Tensor:
        return self.state_input(features.to(self.reliance.dtype), residual=self.embedding(tokens, positions))

    def embed_cursor(self, latest: Tensor, position: Tensor, offset: Tensor, earlier: Tensor, right: Tensor) -> Tensor:
        """From `Cursor.lookups`, each [batch, places]."""
        scale = self.embedding.scale / 2
        x = _plus(self.embedding(latest, position), self.offset_embedding.weight, offset, scale)
        return self.span_input(_beside(self.embedding.weight, earlier, right, scale), residual=x)

    def deletions(self, hidden: Tensor) -> Tensor:
        """Logits [batch, length]."""
        return self.delete(hidden)[..., 0].float()

    def openings(self, hidden: Tensor) -> Tensor:
        """Logits [batch, length - 1]."""
        return self.open(gaps(hidden))[..., 0].float()

    def may_open(self, state: Tensor) -> Tensor:
        """No gap opens inside a word."""
        return (self.lexicon.word_starts(state) & (state != PAD))[:, 1:]


def source_columns(evidence: ev.Evidence) -> np.ndarray:
    """What `embed_source` takes: [3, batch, length]. A mark includes the band of the neighbor's similarity."""
    columns = evidence.encoder.copy()
    columns[2] += (evidence.similarity * _BANDS).astype(np.int64)[:, None] * 4
    return columns


@replayed
def _plus(x: Tensor, table: Tensor, index: Tensor, scale: float) -> Tensor:
    return x.add(F.embedding(index, table), alpha=scale)


@replayed
def _beside(table: Tensor, left: Tensor, right: Tensor, scale: float) -> Tensor:
    return F.embedding(torch.stack([left, right], 2), table).flatten(2) * scale
