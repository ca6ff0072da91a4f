"""The span editor's decisions: delete words, open gaps, and write one token of every open gap at each step."""

import functools
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
import torch

from inweave import kernels
from inweave.decoders.editing import Policy, States
from inweave.kernels.pointer import HISTORY, pushed
from inweave.kernels.stages import stage
from inweave.models import evidence
from inweave.models.checkpoint import Biases
from inweave.models.inputs import Example, Ids, on_device
from inweave.models.passes import Passes, Whole
from inweave.models.span_editor import Cursor, SpanEditor, source_columns
from inweave.models.vocabulary import EOS, PAD


class _Span:
    """One gap being written. A phrase of three tokens may occur only as often as one does in the source."""

    def __init__(self, sentence: int, state: list[int], gap: int, repeats: int) -> None:
        self.sentence, self._repeats = sentence, repeats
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
        return followers and [token for token in set(followers) if followers.count(token) >= self._repeats]

    def push(self, token: int) -> None:
        gap, offset, history, right = self.cursor
        self.cursor = Cursor(gap, offset + 1, pushed(history, token), right)
        self._followers[tuple(self._text[-2:])].append(token)
        self._text.append(token)


def _phrases(tokens: Ids) -> Iterator[tuple[int, int, int]]:
    return zip(tokens, tokens[1:], tokens[2:], strict=False)


class SpanPolicy(Policy):
    def __init__(self, network: SpanEditor, examples: Sequence[Example], biases: Biases) -> None:
        super().__init__(len(examples), biases)
        self._network = network
        self._repeats = [max(Counter(_phrases(e.source)).values(), default=1) for e in examples]
        most = network.architecture.max_length
        self._limits = [min(max(2 * len(e.source) + 10, len(e.start) + 10), most) for e in examples]
        with stage("encode"):
            self._encode(examples)

    def _encode(self, examples: Sequence[Example]) -> None:
        network = self._network
        self._evidence = found = evidence.gather_evidence(examples, network.lexicon.tables)
        columns = source_columns(found)
        real = columns[0] != PAD
        (sentences, places), lengths = real.nonzero(), real.sum(1)
        # A state takes one entry for each token, and each open gap one more than it writes.
        self._passes = Passes(network, lengths.tolist(), 2 * max(self._limits))
        table = Whole(columns[0, real], places, lengths[sentences], sentences).table(*columns[:, real])
        keys = network.keys(self._passes.encode(network.embed_source, table))
        inputs = real.cumsum().reshape(real.shape)[:, : found.input_width] - 1
        self._candidates = network.candidates(found, keys[on_device(inputs, keys.device)])

    def _read(self, route: None, whole: Whole) -> np.ndarray:
        network, found = self._network, self._evidence
        features = evidence.state_features(whole.tokens, whole.sentences, found.support, found.candidates)
        hidden = self._passes.decode(network.embed_state, whole.table(whole.tokens, whole.places), features)[None]
        deletions, openings = network.deletions(hidden), network.openings(hidden)
        state, logits = torch.from_numpy(whole.tokens[None]), np.zeros((4, len(whole.tokens)), np.float32)
        logits[0] = network.lexicon.word_means(deletions.cpu(), state).numpy()
        logits[1, :-1] = np.where(network.may_open(state).numpy(), openings.cpu().numpy(), -np.inf)
        logits[2] = (1 + np.tanh(logits[1] / 2)) / 2
        return logits

    def fill(self, states: States, gaps: dict[int, dict[int, int]]) -> dict[int, dict[int, list[int]]]:
        spans = {
            sentence: {
                gap: _Span(sentence, state, gap, self._repeats[sentence])
                for gap in (gaps[sentence] if len(state) > 2 else [0])  # an empty state is always written
            }
            for sentence, state in states.items()
        }
        with stage("write"):
            self._write([span for own in spans.values() for span in own.values()], states)
        return {sentence: {gap: span.tokens for gap, span in own.items()} for sentence, own in spans.items()}

    def _write(self, spans: list[_Span], states: States) -> None:
        sizes = {sentence: len(state) for sentence, state in states.items()}
        used, most = dict(sizes), self._network.architecture.max_length
        while spans:
            slots = []
            for span in spans:
                slots.append(used[span.sentence])
                used[span.sentence] += 1
            bans = [span.banned() for span in spans]
            width = max(map(len, bans))
            table = [
                (slot, used[s.sentence], s.sentence, s.sentence, *s.cursor.lookups(most), s.cursor.history, *ban)
                + (PAD,) * (width - len(ban))
                for s, slot, ban in zip(spans, slots, bans, strict=True)
            ]
            chosen = self._step(np.array(table).T, math.exp(-self._biases.extend) if spans[0].cursor.offset else 0.0)
            going = []
            for span, token, confidence in zip(spans, *chosen, strict=True):
                self.doubts[span.sentence].surprise -= confidence
                if token != EOS and sizes[span.sentence] >= self._limits[span.sentence]:
                    self.capped.add(span.sentence)
                elif token != EOS:
                    sizes[span.sentence] += 1
                    span.push(token)
                    going.append(span)
            spans = going

    def _step(self, table: np.ndarray, closing: float) -> tuple[list[int], list[float]]:
        """After the nine rows for the decoder, the table has the history and the banned tokens."""
        self.passes += 1
        network = self._network
        hidden = self._passes.decode(network.embed_cursor, table[:9])
        cursor = on_device(table[[3, 9, 8, *range(10, len(table))]], hidden.device)
        chosen, confidence = kernels.choose_token(
            network.output(hidden), network.queries(hidden), cursor, self._candidates, closing
        )
        return chosen.tolist(), confidence.tolist()
