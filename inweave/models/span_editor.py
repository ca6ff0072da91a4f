"""The default editor: it deletes whole words, opens gaps, and writes all open gaps side by side.

One decoder reads the state without a causal mask. A gap's tokens follow the state in the same
sequence, and see it and every gap's tokens up to their own offset.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from inweave.models import evidence as ev
from inweave.models.blocks import Context, Linear
from inweave.models.inputs import Example, lengths
from inweave.models.seq2seq import Architecture, Seq2Seq, gaps
from inweave.models.vocabulary import BOS, EOS, PAD

POINTER = 48  # width of a pointer's query
_BANDS = 10  # of similarity
_CASES = ev.ORIGINS * (ev.HISTORY + 1) * 2  # origin, tokens of history matched, whether it closes the gap
_LATEST = ev.TOKEN_BITS * (ev.HISTORY - 1)


class Encoded(NamedTuple):
    evidence: ev.Evidence
    context: Context
    keys: Tensor  # [batch, input length, 2 * POINTER], for copying a token and for translating it


class Cursor(NamedTuple):
    """Places where a token is about to be written. All fields have one shape."""

    gap: Tensor  # the index of the state's token on the left
    offset: Tensor  # tokens written into the gap so far
    history: Tensor  # the packed tokens before the place
    right: Tensor  # the state's token on the right


class Choices(NamedTuple):
    """A distribution over tokens, in which EOS closes the gap.

    A token weighs its probability under the output layer, plus exp(score) of each candidate that holds it.
    """

    hidden: Tensor  # [n, width]
    candidates: Tensor  # [n, c]
    bonus: Tensor
    reliance: Tensor

    def scores(self, log_probabilities: Tensor) -> Tensor:
        """From the output layer's log-probability of each candidate."""
        return self.bonus + self.reliance * log_probabilities


class SpanEditor(Seq2Seq):
    def __init__(self, architecture: Architecture) -> None:
        super().__init__(architecture)
        width = architecture.decoder.width
        self.lexicon = ev.Lexicon(architecture.vocabulary)
        self.mark_embedding = nn.Embedding(4 * (_BANDS + 1), width)
        self.offset_embedding = nn.Embedding(32, width)
        self.state_input = Linear(ev.STATE_FEATURES, width)
        self.span_input = Linear(2 * width, width)
        self.delete = Linear(width, 1)
        self.open = Linear(2 * width, 1)
        self.keys = Linear(width, 2 * POINTER)
        self.queries = Linear(width, 2 * POINTER + ev.CANDIDATE_FEATURES + _CASES)
        self.reliance = nn.Parameter(torch.full((ev.ORIGINS,), 0.5))  # of a candidate on its vocabulary score

    def encode(self, examples: Sequence[Example]) -> Encoded:
        evidence = self.lexicon(examples)
        band = (evidence.similarity.float() * _BANDS).long()[:, None]
        x = self.embedding(evidence.tokens, evidence.positions) + self._small(
            self.mark_embedding, band * 4 + evidence.marks
        )
        visible = lengths(evidence.tokens)
        states = self.encoder(x, visible)
        return Encoded(
            evidence, self.decoder.read(states, visible), self.keys(states[:, : evidence.input_width])
        )

    def _small(self, table: nn.Embedding, index: Tensor) -> Tensor:
        return F.embedding(index, table.weight) * (self.embedding.scale / 2)

    def embed_state(self, state: Tensor, encoded: Encoded, rows: Tensor) -> Tensor:
        return self.state_input(
            ev.state_features(encoded.evidence, state, rows), residual=self.embedding(state)
        )

    def embed_cursor(self, cursor: Cursor) -> Tensor:
        latest = cursor.history >> _LATEST
        earlier = (cursor.history >> (_LATEST - ev.TOKEN_BITS)) & ((1 << ev.TOKEN_BITS) - 1)
        around = F.embedding(torch.stack([earlier, cursor.right], 2), self.embedding.weight).flatten(2)
        position = (cursor.gap + cursor.offset).clamp(max=self.architecture.max_length - 1)
        x = self.embedding(latest, position) + self._small(self.offset_embedding, cursor.offset.clamp(max=31))
        return self.span_input(around * (self.embedding.scale / 2), residual=x)

    def deletions(self, hidden: Tensor) -> Tensor:
        """Logits [batch, length]."""
        return self.delete(hidden)[..., 0].float()

    def openings(self, hidden: Tensor, state: Tensor) -> Tensor:
        """Logits [batch, length - 1]. No gap opens inside a word."""
        allowed = (self.lexicon.word_starts(state) & (state != PAD))[:, 1:]
        return self.open(gaps(hidden))[..., 0].float().masked_fill(~allowed, -torch.inf)

    def choices(
        self, hidden: Tensor, cursor: Cursor, encoded: Encoded, rows: Tensor, real: Tensor
    ) -> Choices:
        """What to write at the `real` ones of [batch, places]; row b belongs to sentence rows[b]."""
        evidence = encoded.evidence
        copy, translate, weights, cases = self.queries(hidden).split(
            [POINTER, POINTER, ev.CANDIDATE_FEATURES, _CASES], 2
        )
        copy_keys, translate_keys = encoded.keys[rows].mT.chunk(2, 1)
        pointed = torch.cat([copy @ copy_keys, *[translate @ translate_keys] * ev.OFFERED], 2) * POINTER**-0.5
        scores = weights @ evidence.features[rows].mT
        scores = (scores + F.pad(pointed, (0, scores.shape[2] - pointed.shape[2])))[real].float()

        sentence = rows[:, None].expand_as(real)[real]
        candidates, origins = evidence.candidates[sentence], evidence.origins[sentence]
        differing = evidence.histories[sentence] ^ cursor.history[real][:, None]
        unmatched = torch.bucketize(
            differing, 1 << torch.arange(ev.HISTORY, device=real.device) * ev.TOKEN_BITS, right=True
        )
        closes = (candidates == cursor.right[real][:, None]) & (origins != 1)
        absent = (candidates == PAD) | (candidates == BOS)
        candidates = candidates.masked_fill(closes, EOS)

        scores = scores + cases[real].float().gather(1, (origins * (ev.HISTORY + 1) + unmatched) * 2 + closes)
        reliance = (F.one_hot(evidence.origins[rows], ev.ORIGINS) * self.reliance).sum(2)
        return Choices(
            hidden[real], candidates, scores.masked_fill(absent, -1e4), reliance[real.nonzero()[:, 0]]
        )

    def weights(self, choices: Choices) -> Tensor:
        """[n, vocabulary], in proportion to the probabilities."""
        own = self.output(choices.hidden).float().softmax(1)
        scores = choices.scores(own.gather(1, choices.candidates).clamp(min=1e-30).log())
        return own.scatter_add_(1, choices.candidates, scores.clamp(max=60).exp())
