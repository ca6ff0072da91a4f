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
from inweave.models import evidence as ev
from inweave.models.blocks import Context, Linear
from inweave.models.inputs import Example, lengths
from inweave.models.lexicon import Lexicon, host
from inweave.models.seq2seq import Architecture, Seq2Seq, gaps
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
        return torch.from_numpy(array).to(
            self.reliance.device, self.reliance.dtype if array.dtype.kind == "f" else None
        )

    def _plus(self, x: Tensor, table: nn.Embedding, index: Tensor) -> Tensor:
        return x.add(F.embedding(index, table.weight), alpha=self.embedding.scale / 2)

    def encode(self, examples: Sequence[Example]) -> Encoded:
        evidence = ev.gather_evidence(examples, self.lexicon.tables)
        tokens, positions, marks = self._tensor(evidence.encoder)
        band = self._tensor((evidence.similarity * _BANDS).astype(np.int64)[:, None] * 4)
        visible = lengths(tokens)
        states = self.encoder(self._plus(self.embedding(tokens, positions), self.mark_embedding, band + marks), visible)
        tokens, origins, histories = self._tensor(evidence.candidates)
        keys = self.keys(states[:, : evidence.input_width])
        candidates = Candidates(tokens, origins, histories, self._tensor(evidence.features), keys, self.reliance)
        return Encoded(evidence, self.decoder.read(states, visible), candidates)

    def embed_state(self, state: Tensor, encoded: Encoded, rows: Tensor) -> Tensor:
        features = ev.state_features(host(state), host(rows), encoded.evidence.support, encoded.evidence.candidates)
        return self.state_input(self._tensor(features), residual=self.embedding(state))

    def embed_cursor(self, lookups: Tensor) -> Tensor:
        """From `Cursor.lookups`, stacked: [5, batch, places]."""
        around = F.embedding(lookups[3:].permute(1, 2, 0), self.embedding.weight).flatten(2)
        x = self._plus(self.embedding(lookups[0], lookups[1]), self.offset_embedding, lookups[2])
        return self.span_input(around * (self.embedding.scale / 2), residual=x)

    def deletions(self, hidden: Tensor) -> Tensor:
        """Logits [batch, length]."""
        return self.delete(hidden)[..., 0].float()

    def openings(self, hidden: Tensor, state: Tensor) -> Tensor:
        """Logits [batch, length - 1]. No gap opens inside a word."""
        allowed = (self.lexicon.word_starts(state) & (state != PAD))[:, 1:]
        return self.open(gaps(hidden))[..., 0].float().where(allowed, -torch.inf)
