"""The loop that NeighborEdit and the Levenshtein Transformer share: delete, insert, repeat until nothing changes."""

import math
from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any, NamedTuple, TypeVar

import numpy as np

from inweave.kernels.stages import stage
from inweave.models.checkpoint import Biases
from inweave.models.inputs import Example
from inweave.models.passes import Whole
from inweave.models.vocabulary import EOS

T = TypeVar("T")

MAX_ROUNDS = 10
States = dict[int, list[int]]  # by sentence


class Round(NamedTuple):
    before: list[int]
    deleted: list[bool]  # lined up with `before`
    after: list[int]
    inserted: list[bool]  # lined up with `after`


@dataclass
class Doubt:
    """What an editor thinks of its own result."""

    wrong: float = 0.0  # tokens that it expects to need deleting
    missing: float = 0.0  # gaps that it expects to need filling
    surprise: float = 0.0  # the negative log-probability of what it wrote


@dataclass
class Decoded:
    tokens: list[int]
    iterations: int = 0  # rounds that changed something, or left-to-right steps
    passes: int = 0  # of the decoder, for the batch that this sentence was in
    flags: list[str] = field(default_factory=list)
    rounds: list[Round] = field(default_factory=list)
    doubt: Doubt = field(default_factory=Doubt)


class Reading(NamedTuple):
    """What a pass finds for each token of a state, and for the gap after it."""

    deletion: list[float]  # a logit
    opening: list[float]  # a logit for inserting anything
    missing: list[float]  # the probability of that
    size: list[float]  # the likeliest number of tokens, if any are inserted


class Policy(ABC):
    """One batch's editing decisions."""

    routes: Sequence[Hashable] = (None, None)  # what tells the passes for deleting and for inserting apart

    def __init__(self, size: int, biases: Biases) -> None:
        self.passes, self._biases = 0, biases
        self.capped: set[int] = set()  # the sentences that reached their length limit
        self.doubts = [Doubt() for _ in range(size)]
        self._latest: dict[int, tuple[Hashable, list[int], Reading]] = {}

    @abstractmethod
    def _read(self, route: Any, whole: Whole) -> np.ndarray:
        """One pass: a row for each field of `Reading`, and a column for each token."""

    @abstractmethod
    def fill(self, states: States, gaps: dict[int, dict[int, int]]) -> dict[int, dict[int, list[int]]]:
        """The tokens for each sentence's gaps, each given by the place of the token before it, with a count."""

    def _readings(self, route: Hashable, states: States) -> dict[int, Reading]:
        """A sentence is left out of the pass if its latest one had the same input."""
        if new := {s: tokens for s, tokens in states.items() if self._latest.get(s, ())[:2] != (route, tokens)}:
            self.passes += 1
            found = self._read(route, Whole.of(list(new.values()), new)).tolist()
            for (sentence, tokens), end in zip(new.items(), accumulate(map(len, new.values())), strict=True):
                self._latest[sentence] = route, tokens, Reading(*[row[end - len(tokens) : end] for row in found])
        return {sentence: self._latest[sentence][2] for sentence in states}

    def delete(self, states: States, first: bool) -> dict[int, list[bool]]:
        """Which tokens to delete."""
        bar = self._biases.keep if first else self._biases.keep_later
        deleted = {sentence: [False] * len(tokens) for sentence, tokens in states.items()}
        for sentence, reading in self._readings(self.routes[0], {s: x for s, x in states.items() if x[2:]}).items():
            pairs = zip(reading.deletion, states[sentence], strict=True)
            logits = [logit if token > EOS else -math.inf for logit, token in pairs]
            self.doubts[sentence].wrong = sum([1 + math.tanh(x / 2) for x in logits]) / 2  # of the sigmoids
            deleted[sentence] = [x > bar for x in logits]
        return deleted

    def open(self, states: States, first: bool) -> dict[int, dict[int, int]]:
        """The gaps to fill."""
        bar, gaps = -(self._biases.insert if first else self._biases.insert_later), {}
        for sentence, (_, opening, missing, count) in self._readings(self.routes[1], states).items():
            self.doubts[sentence].missing = sum(missing[:-1])
            gaps[sentence] = {gap: int(count[gap]) for gap, logit in enumerate(opening[:-1]) if logit > bar}
        return gaps


def grown(tokens: Sequence[T], insertions: Mapping[int, Sequence[T]]) -> list[T]:
    """With each insertion after the token at its place. The places are in order."""
    result = list(tokens)
    for gap, new in reversed(list(insertions.items())):
        result[gap + 1 : gap + 1] = new
    return result


def edit(policy: Policy, examples: Sequence[Example], max_rounds: int = MAX_ROUNDS) -> list[Decoded]:
    """Rounds are counted as in fairseq: the last one, which confirms or meets the limit, runs but is not counted."""
    results = [Decoded(list(e.start), doubt=doubt) for e, doubt in zip(examples, policy.doubts, strict=True)]
    states = {sentence: result.tokens for sentence, result in enumerate(results)}
    for iteration in range(max_rounds + 1):
        with stage("delete"):
            deleted = policy.delete(states, iteration == 0)
        kept = {s: [x for x, gone in zip(states[s], deleted[s], strict=True) if not gone] for s in states}
        with stage("insert"):
            written = policy.fill(kept, policy.open(kept, iteration == 0))

        states = {}
        for sentence, tokens in kept.items():
            result, after = results[sentence], grown(tokens, written[sentence])
            result.iterations, result.passes = iteration, policy.passes
            if after != result.tokens:
                marks = grown([False] * len(tokens), {gap: [True] * len(x) for gap, x in written[sentence].items()})
                result.rounds.append(Round(result.tokens, deleted[sentence], after, marks))
                result.tokens = states[sentence] = after
        if not states:
            break
    for sentence in states:
        results[sentence].flags.append("round limit")
    for sentence in policy.capped:
        results[sentence].flags.append("length limit")
    return results
