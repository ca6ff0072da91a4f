"""The span editor's decisions: delete words, open gaps, and write one token of every open gap at each step."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from inweave.decoders.editing import Remembered
from inweave.models import evidence as ev
from inweave.models.blocks import Cache
from inweave.models.checkpoint import Biases
from inweave.models.inputs import Example, lengths, padded, places
from inweave.models.span_editor import Cursor, SpanEditor
from inweave.models.vocabulary import EOS, PAD


@dataclass
class _Span:
    row: int  # of the state
    gap: int
    history: int
    right: int
    tokens: list[int] = field(default_factory=list)


class SpanPolicy:
    def __init__(self, network: SpanEditor, examples: Sequence[Example], biases: Biases) -> None:
        self._network, self._biases = network, biases
        self._encoded = network.encode(examples)
        most = network.architecture.max_length
        self._limits = [
            min(max(2 * len(example.source) + 10, len(example.start) + 10), most) for example in examples
        ]
        # A state takes one entry for each token, and each open gap one more than it writes.
        self._cache = network.decoder.cache(len(examples), 2 * max(self._limits), self._encoded.keys)
        self._last = Remembered()
        self.passes = 0
        self.capped: set[int] = set()

    def _hidden(self, state: Tensor, rows: Tensor) -> Tensor:
        hidden = self._last.get(None, state, rows)
        if hidden is None:
            self.passes += 1
            x = self._network.embed_state(state, self._encoded, rows)
            context, cache = self._encoded.context.select(rows), Cache(self._cache, places(state), rows)
            hidden = self._last.put(
                None, state, rows, self._network.decoder(x, lengths(state), context, cache)
            )
        return hidden

    def delete(self, state: Tensor, rows: Tensor, first: bool) -> Tensor:
        logits = self._network.lexicon.word_means(self._network.deletions(self._hidden(state, rows)), state)
        return logits > (self._biases.keep if first else self._biases.keep_later)

    def insert(self, state: Tensor, rows: Tensor, first: bool) -> tuple[Tensor, Tensor]:
        logits = self._network.openings(self._hidden(state, rows), state)
        opened = logits > -(self._biases.insert if first else self._biases.insert_later)
        opened[:, 0] |= state[:, 1] == EOS  # an empty state is always written
        places_open = opened.nonzero().tolist()
        if not places_open:
            return state, torch.zeros_like(state, dtype=torch.bool)
        tokens, histories = (
            [[token for token in row if token != PAD] for row in state.tolist()],
            ev.histories(state).tolist(),
        )
        spans = [_Span(row, gap, histories[row][gap], tokens[row][gap + 1]) for row, gap in places_open]
        self._write(spans, rows.tolist(), [len(row) for row in tokens])

        marks = [[PAD] * len(row) for row in tokens]
        for span in reversed(spans):
            tokens[span.row][span.gap + 1 : span.gap + 1] = span.tokens
            marks[span.row][span.gap + 1 : span.gap + 1] = [0] * len(span.tokens)
        return padded(tokens, state.device), padded(marks, state.device) == 0

    def _write(self, spans: list[_Span], sentences: list[int], sizes: list[int]) -> None:
        used = list(sizes)
        while spans:
            slots = []
            for span in spans:
                slots.append(used[span.row])
                used[span.row] += 1
            table = [
                (
                    sentences[span.row],
                    slot,
                    used[span.row],
                    span.gap,
                    len(span.tokens),
                    span.history,
                    span.right,
                )
                for span, slot in zip(spans, slots, strict=True)
            ]
            chosen = self._step(
                torch.tensor(table, device=self._network.device).T.contiguous()[..., None],
                not spans[0].tokens,
            )
            going = []
            for span, token in zip(spans, chosen, strict=True):
                if token == EOS:
                    continue
                if sizes[span.row] >= self._limits[sentences[span.row]]:
                    self.capped.add(sentences[span.row])
                    continue
                sizes[span.row] += 1
                span.tokens.append(token)
                span.history = span.history >> ev.TOKEN_BITS | token << ev.TOKEN_BITS * (ev.HISTORY - 1)
                going.append(span)
            spans = going

    def _step(self, table: Tensor, opening: bool) -> list[int]:
        self.passes += 1
        network, (sentences, slots, visible, *fields) = self._network, table
        rows, cursor = sentences[:, 0], Cursor(*fields)
        context, cache = self._encoded.context.select(rows), Cache(self._cache, slots, rows)
        hidden = network.decoder(network.embed_cursor(cursor), visible, context, cache)
        chances = network.weights(network.choices(hidden, cursor, self._encoded, rows, slots >= 0))
        chances[:, EOS] *= 0 if opening else torch.e**-self._biases.extend
        chances[:, EOS + 1] = 0
        return (chances[:, EOS:].max(1).indices + EOS).tolist()
