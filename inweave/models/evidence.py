"""What the memory says about a sentence, as tensors for the span editor. Nothing here is learned.

The input is aligned with the neighbor's source, which tells new words from shared and dropped ones.
A lexicon turns that into support for each target token. The input's tokens, their likeliest
translations and the hints' tokens are the candidates that the editor can point at.
"""

from collections.abc import Sequence
from itertools import chain, repeat
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from inweave import kernels
from inweave.models.inputs import Example, lengths, padded, places, trimmed
from inweave.models.vocabulary import PAD
from inweave.retrieval.hints import HINTS

LEXICON = 16  # translations stored for a token
OFFERED = 3  # of which these many are candidates
HINT_TOKENS = 64  # of each hint but the neighbor
RELATED = 0.25  # the similarity from which the encoder also reads the neighbor's own words
SHARED, MOVED, NEW, DROPPED = range(4)
ORIGINS = 2 + HINTS  # the input, the lexicon, each hint
HISTORY, TOKEN_BITS = 4, 15  # preceding tokens packed into one integer, the latest highest
SUPPORTS = 6  # as a translation of a shared, new or dropped token; as a copy of one
CANDIDATE_FEATURES = SUPPORTS + 4
STATE_FEATURES = SUPPORTS + 3 * ORIGINS


class Evidence(NamedTuple):
    tokens: Tensor  # [batch, n] for the encoder: the input, then the tokens that only the neighbor has
    positions: Tensor
    marks: Tensor
    input_width: int  # the columns of `tokens` that can hold input
    similarity: Tensor  # [batch] of the neighbor
    support: Tensor  # [batch, vocabulary, SUPPORTS]
    candidates: Tensor  # [batch, c]: the input, OFFERED runs of its translations, the hints
    origins: Tensor
    histories: Tensor  # the packed tokens before each candidate; 0 for a translation
    features: Tensor  # [batch, c, CANDIDATE_FEATURES]


def shifted(tokens: Tensor, by: int) -> Tensor:
    """Move right by so many columns, or left if negative, filling with zeros."""
    return F.pad(tokens, (by, 0))[:, : tokens.shape[1]] if by > 0 else F.pad(tokens, (0, -by))[:, -by:]


def histories(tokens: Tensor) -> Tensor:
    """For each token, itself and the ones before it, packed."""
    windows = F.pad(tokens, (HISTORY - 1, 0)).unfold(1, HISTORY, 1)
    return (windows << torch.arange(HISTORY, device=tokens.device) * TOKEN_BITS).sum(2)


class Lexicon(nn.Module):
    """Word boundaries and token translations, fixed before training."""

    starts: Tensor
    ends: Tensor
    translations: Tensor
    strengths: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("starts", torch.ones(size, dtype=torch.bool))
        self.register_buffer("ends", torch.ones(size, dtype=torch.bool))
        self.register_buffer("translations", torch.full((size, LEXICON), PAD, dtype=torch.int16))
        self.register_buffer("strengths", torch.zeros(size, LEXICON))

    def word_starts(self, tokens: Tensor) -> Tensor:
        return self.starts[tokens] | shifted(self.ends[tokens], 1)

    def word_means(self, values: Tensor, tokens: Tensor) -> Tensor:
        """Give every token its word's mean value."""
        word = self.word_starts(tokens).cumsum(1) - 1
        return values.scatter_reduce(1, word, values, "mean", include_self=False).gather(1, word)

    def word_ids(self, tokens: Tensor) -> Tensor:
        """Ids that are equal only for the same token of the same word, so that the oracle edits whole words."""
        start, place = self.word_starts(tokens), places(tokens)
        word, offset = start.cumsum(1) - 1, place - (place * start).cummax(1).values
        mixed = (tokens * 1024 + offset + 1) * 40_503 % 2_147_483_647
        hashes = torch.zeros_like(tokens).scatter_add(1, word, mixed * mixed % 2_147_483_647).gather(1, word)
        return torch.where(tokens == PAD, PAD, hashes * 1024 + offset + 2)

    def _align(self, source: Tensor, other: Tensor, related: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The encoder's tokens, positions and marks."""
        ours, theirs = self.word_ids(source), self.word_ids(other)
        dropped, inserted = kernels.edit_oracle(theirs, ours)
        skeleton = kernels.insert_placeholders(
            kernels.delete_tokens(theirs, dropped), inserted, source.shape[1], 0
        )
        same = ours[:, :, None] == theirs[:, None]
        marks = torch.where(skeleton != 0, SHARED, torch.where(same.any(2), MOVED, NEW))
        # A dropped token stands where the input's text after the last shared token does.
        shared_places = kernels.delete_tokens(places(source), skeleton == 0, pad=0)
        anchors = shared_places.gather(1, ((~dropped).cumsum(1) - 1).clamp(max=source.shape[1] - 1)) + 1
        tokens = torch.cat([source, other.masked_fill(same.any(1) | ~related, PAD)], 1)
        positions = torch.cat([places(source), anchors.clamp(max=source.shape[1] - 1)], 1)
        order = (tokens == PAD).to(torch.uint8).argsort(dim=1, stable=True)
        tokens = trimmed(tokens.gather(1, order))
        order = order[:, : tokens.shape[1]]
        return (
            tokens,
            positions.gather(1, order),
            F.pad(marks, (0, other.shape[1]), value=DROPPED).gather(1, order),
        )

    def _support(self, tokens: Tensor, marks: Tensor) -> Tensor:
        channel = (marks - MOVED).clamp(min=0)[..., None]
        where = (
            torch.cat([self.translations[tokens].long() * SUPPORTS, tokens[..., None] * SUPPORTS + 3], 2)
            + channel
        )
        values = F.pad(self.strengths[tokens], (0, 1), value=1.0)
        table = values.new_zeros(len(tokens), len(self.starts) * SUPPORTS)
        return table.scatter_reduce_(1, where.flatten(1), values.flatten(1), "amax").view(
            len(tokens), -1, SUPPORTS
        )

    def forward(self, examples: Sequence[Example]) -> Evidence:
        device = self.starts.device
        source = padded([example.source for example in examples], device)
        table = [[*e.similarities, *[0.0] * (HINTS - len(e.similarities))] for e in examples]
        similarities = torch.tensor(table, device=device)
        other = padded([example.neighbor_source for example in examples], device)
        tokens, positions, marks = self._align(source, other, similarities[:, :1] >= RELATED)
        support = self._support(tokens, marks)

        cut = [[hint[: HINT_TOKENS if slot else None] for slot, hint in enumerate(e.hints)] for e in examples]
        hints = padded([[*chain.from_iterable(row), PAD] for row in cut], device)
        slots = [
            [*chain.from_iterable(repeat(slot, len(hint)) for slot, hint in enumerate(row)), 0] for row in cut
        ]
        slot = padded(slots, device)

        offered = self.translations[source][..., :OFFERED].long().transpose(1, 2).flatten(1)
        candidates = torch.cat([source, offered, hints], 1)
        origins = torch.cat([torch.zeros_like(source), torch.ones_like(offered), slot + 2], 1)
        before = [shifted(histories(source), 1), torch.zeros_like(offered), shifted(histories(hints), 1)]
        own = support_for(support, candidates)
        backed = own[..., [0, 1, 3, 4]].amax(2)  # by the input, as a translation or a copy
        strength = self.strengths[source][..., :OFFERED].transpose(1, 2).flatten(1)
        columns = [
            F.pad(strength, (source.shape[1], hints.shape[1])),
            F.pad(similarities.gather(1, slot).to(support.dtype), (candidates.shape[1] - hints.shape[1], 0)),
            shifted(backed, 1) * (origins != 1),
            shifted(backed, -1) * (origins != 1),
        ]
        features = torch.cat([own, torch.stack(columns, 2)], 2)
        return Evidence(
            tokens, positions, marks, source.shape[1], similarities[:, 0], support,
            candidates, origins, torch.cat(before, 1), features,
        )  # fmt: skip


def support_for(support: Tensor, tokens: Tensor, rows: Tensor | None = None) -> Tensor:
    rows = torch.arange(len(tokens), device=tokens.device) if rows is None else rows
    return support[rows[:, None], tokens]


def state_features(evidence: Evidence, state: Tensor, rows: Tensor) -> Tensor:
    """Each token's support, and which origins have it: alone, after its predecessor, before its successor."""
    candidates = evidence.candidates[rows]
    same = state[:, :, None] == candidates[:, None]
    pair = F.pad(same[:, 1:, 1:] & same[:, :-1, :-1], (1, 0))
    dtype = evidence.support.dtype
    origins = F.one_hot(evidence.origins[rows], ORIGINS).to(dtype)
    alone, paired = (same.to(dtype) @ origins).clamp(max=1), (pair.to(dtype) @ origins).clamp(max=1)
    paired = paired * (places(state) < lengths(state))[:, 1:, None]
    around = F.pad(paired, (0, 0, 1, 0)), F.pad(paired, (0, 0, 0, 1))
    return torch.cat([support_for(evidence.support, state, rows), alone, *around], 2)
