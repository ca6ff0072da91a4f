"""The span editor's decisions: delete words, open gaps, and write one token of every open gap at each step."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from inweave import kernels
from inweave.decoders.editing import Remembered
from inweave.kernels.pointer import HISTORY, pushed
from inweave.models.blocks import Cache
from inweave.models.checkpoint import Biases
from inweave.models.inputs import Example, lengths, padded, places
from inweave.models.span_editor import Cursor, SpanEditor
from inweave.models.vocabulary import EOS, PAD

NGRAM = 2


@dataclass
class _Span:
    row: int  # of the state
    cursor: Cursor
    tokens: list[int] = field(default_factory=list)


class SpanPolicy:
    def __init__(self, network: SpanEditor, examples: Sequence[Example], biases: Biases) -> None:
        self._network, self._biases, self._examples = network, biases, examples
        self._encoded = network.encode(examples)
        most = network.architecture.max_length
        self._limits = [min(max(2 * len(e.source) + 10, len(e.start) + 10), most) for e in examples]
        # A state takes one entry for each token, and each open gap one more than it writes.
        self._cache = network.decoder.cache(len(examples), 2 * max(self._limits), network.reliance)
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
        logits = self._network.openings(self._hidden(state, rows), state).tolist()
        tokens = [[token for token in row if token != PAD] for row in state.tolist()]
        bar = -(self._biases.insert if first else self._biases.insert_later)
        spans = [
            _Span(row, Cursor(gap, 0, functools.reduce(pushed, kept[: gap + 1][-HISTORY:], 0), kept[gap + 1]))
            for row, kept in enumerate(tokens)
            for gap in range(len(kept) - 1)
            if logits[row][gap] > bar or len(kept) == 2  # an empty state is always written
        ]
        if not spans:
            return state, torch.zeros_like(state, dtype=torch.bool)
        self._write(spans, rows.tolist(), tokens)

        marks = [[PAD] * len(row) for row in tokens]
        for span in reversed(spans):
            place = slice(span.cursor.gap + 1, span.cursor.gap + 1)
            tokens[span.row][place], marks[span.row][place] = span.tokens, [0] * len(span.tokens)
        return padded(tokens, state.device), padded(marks, state.device) == 0

    def _write(self, spans: list[_Span], sentences: list[int], states: list[list[int]]) -> None:
        sizes, used = list(map(len, states)), list(map(len, states))
        most = self._network.architecture.max_length
        while spans:
            slots = []
            for span in spans:
                slots.append(used[span.row])
                used[span.row] += 1
            table = [
                (
                    *s.cursor.lookups(most),
                    slot,
                    used[s.row],
                    sentences[s.row],
                    s.cursor.history,
                    s.cursor.right,
                    PAD,
                )
                for s, slot in zip(spans, slots, strict=True)
            ]
            chosen, _ = self._step(table, 0.0 if not spans[0].tokens else math.exp(-self._biases.extend))
            going = []
            for span, token in zip(spans, chosen, strict=True):
                if token != EOS and sizes[span.row] >= self._limits[sentences[span.row]]:
                    self.capped.add(sentences[span.row])
                elif token != EOS:
                    sizes[span.row] += 1
                    span.tokens.append(token)
                    gap, offset, history, right = span.cursor
                    span.cursor = Cursor(gap, offset + 1, pushed(history, token), right)
                    going.append(span)
            spans = going

    def _step(self, rows: list[tuple[int, ...]], closing: float) -> tuple[list[int], list[float]]:
        self.passes += 1
        network = self._network
        table = torch.from_numpy(np.array(rows).T.copy()).to(self._cache.device)
        columns, sentences = table[..., None], table[7]
        context, cache = self._encoded.context.select(sentences), Cache(self._cache, columns[5], sentences)
        hidden = network.decoder(network.embed_cursor(columns[:5]), columns[6], context, cache)[:, 0]
        chosen, confidence = kernels.choose_token(
            network.output(hidden), network.queries(hidden), table[7:], self._encoded.candidates, closing
        )
        return chosen.tolist(), confidence.tolist()
