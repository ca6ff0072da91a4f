"""The span editor's decisions: delete words, open gaps, and write one token of every open gap at each step."""

import functools
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from inweave import kernels
from inweave.decoders.editing import Policy
from inweave.kernels.pointer import HISTORY, pushed
from inweave.kernels.stages import stage
from inweave.models.blocks import Cache
from inweave.models.checkpoint import Biases
from inweave.models.inputs import Example, Ids, lengths, padded, places
from inweave.models.span_editor import Cursor, SpanEditor
from inweave.models.vocabulary import EOS, PAD


class _Span:
    """One gap being written. A phrase of three tokens may occur only as often as one does in the source."""

    def __init__(self, row: int, state: list[int], gap: int, repeats: int) -> None:
        self.row, self._repeats = row, repeats
        self.cursor = Cursor(gap, 0, functools.reduce(pushed, state[: gap + 1][-HISTORY:], 0), state[gap + 1])
        self._text = state[: gap + 1]
        self._followers: defaultdict[tuple[int, ...], list[int]] = defaultdict(list)
        for *pair, token in _phrases(self._text):
            self._followers[tuple(pair)].append(token)

    @property
    def tokens(self) -> list[int]:
        return self._text[self.cursor.gap + 1 :]

    def banned(self) -> list[int]:
        followers = self._followers[tuple(self._text[-2:])]
        return [token for token in set(followers) if followers.count(token) >= self._repeats]

    def push(self, token: int) -> None:
        gap, offset, history, right = self.cursor
        self.cursor = Cursor(gap, offset + 1, pushed(history, token), right)
        self._followers[tuple(self._text[-2:])].append(token)
        self._text.append(token)


def _phrases(tokens: Ids) -> Iterator[tuple[int, int, int]]:
    return zip(tokens, tokens[1:], tokens[2:], strict=False)


class SpanPolicy(Policy):
    def __init__(self, network: SpanEditor, examples: Sequence[Example], biases: Biases) -> None:
        super().__init__(len(examples))
        self._network, self._biases = network, biases
        self._repeats = [max(Counter(_phrases(e.source)).values(), default=1) for e in examples]
        with stage("encode"):
            self._encoded = network.encode(examples)
        most = network.architecture.max_length
        self._limits = [min(max(2 * len(e.source) + 10, len(e.start) + 10), most) for e in examples]
        # A state takes one entry for each token, and each open gap one more than it writes.
        self._cache = network.decoder.cache(len(examples), 2 * max(self._limits), network.reliance)

    def _hidden(self, state: Tensor, rows: Tensor) -> Tensor:
        def run() -> Tensor:
            x = self._network.embed_state(state, self._encoded, rows)
            context, cache = self._encoded.context.select(rows), Cache(self._cache, places(state), rows)
            return self._network.decoder(x, lengths(state), context, cache)

        return self.once(None, state, rows, run)

    def delete(self, state: Tensor, rows: Tensor, first: bool) -> Tensor:
        logits = self._network.lexicon.word_means(self._network.deletions(self._hidden(state, rows)), state)
        self.note("wrong", rows, logits.sigmoid() * (state > EOS))
        return logits > (self._biases.keep if first else self._biases.keep_later)

    def insert(self, state: Tensor, rows: Tensor, first: bool) -> tuple[Tensor, Tensor]:
        openings = self._network.openings(self._hidden(state, rows), state)
        self.note("missing", rows, openings.sigmoid())
        logits = openings.tolist()
        tokens = [[token for token in row if token != PAD] for row in state.tolist()]
        bar = -(self._biases.insert if first else self._biases.insert_later)
        sentences = rows.tolist()
        spans = [
            _Span(row, kept, gap, self._repeats[sentences[row]])
            for row, kept in enumerate(tokens)
            for gap in range(len(kept) - 1)
            if logits[row][gap] > bar or len(kept) == 2  # an empty state is always written
        ]
        if not spans:
            return state, torch.zeros_like(state, dtype=torch.bool)
        with stage("write"):
            self._write(spans, sentences, tokens)

        marks = [[PAD] * len(row) for row in tokens]
        for span in reversed(spans):
            place = slice(span.cursor.gap + 1, span.cursor.gap + 1)
            tokens[span.row][place], marks[span.row][place] = span.tokens, [0] * len(span.tokens)
        return padded(tokens, state.device), padded(marks, state.device) == 0

    def _write(self, spans: list[_Span], sentences: list[int], states: list[list[int]]) -> None:
        sizes, used = list(map(len, states)), list(map(len, states))
        most = self._network.architecture.max_length
        while spans:
            slots, bans = [], [span.banned() for span in spans]
            for span in spans:
                slots.append(used[span.row])
                used[span.row] += 1
            width = max(map(len, bans))
            table = [
                (
                    *s.cursor.lookups(most),
                    slot,
                    used[s.row],
                    sentences[s.row],
                    *s.cursor[2:],
                    *ban,
                    *[PAD] * (width - len(ban)),
                )
                for s, slot, ban in zip(spans, slots, bans, strict=True)
            ]
            chosen = self._step(table, math.exp(-self._biases.extend) if spans[0].cursor.offset else 0.0)
            going = []
            for span, token, confidence in zip(spans, *chosen, strict=True):
                self.doubts[sentences[span.row]].surprise -= confidence
                if token != EOS and sizes[span.row] >= self._limits[sentences[span.row]]:
                    self.capped.add(sentences[span.row])
                elif token != EOS:
                    sizes[span.row] += 1
                    span.push(token)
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
