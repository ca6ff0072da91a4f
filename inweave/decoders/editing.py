"""The loop that NeighborEdit and the Levenshtein Transformer share: delete, insert, repeat until nothing changes."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import Tensor

from inweave import kernels
from inweave.kernels.stages import stage
from inweave.models.inputs import Example, padded, trimmed
from inweave.models.vocabulary import EOS, PAD

MAX_ROUNDS = 10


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


class Policy(ABC):
    """One batch's editing decisions. Row b of a state belongs to sentence rows[b]."""

    def __init__(self, size: int) -> None:
        self.passes = 0
        self.capped: set[int] = set()  # the sentences that reached their length limit
        self.doubts = [Doubt() for _ in range(size)]
        self._last: tuple[object, Tensor, Tensor, Tensor] | None = None

    @abstractmethod
    def delete(self, state: Tensor, rows: Tensor, first: bool) -> Tensor:
        """Which tokens to delete."""

    @abstractmethod
    def insert(self, state: Tensor, rows: Tensor, first: bool) -> tuple[Tensor, Tensor]:
        """The grown state, and which of its tokens are new."""

    def once(self, route: object, state: Tensor, rows: Tensor, run: Callable[[], Tensor]) -> Tensor:
        """Run a decoder pass, unless the latest one had the same input."""
        last = self._last
        if last is None or last[0] != route or not (torch.equal(last[1], state) and torch.equal(last[2], rows)):
            self.passes += 1
            self._last = last = route, state, rows, run()
        return last[3]

    def note(self, name: str, rows: Tensor, chances: Tensor) -> None:
        """Record each row's sum as that part of its sentence's doubt."""
        for sentence, total in zip(rows.tolist(), chances.sum(1).tolist(), strict=True):
            setattr(self.doubts[sentence], name, total)


def edit(
    policy: Policy, examples: Sequence[Example], device: torch.device, max_rounds: int = MAX_ROUNDS
) -> list[Decoded]:
    """Rounds are counted as in fairseq: the last one, which confirms or meets the limit, runs but is not counted."""
    results = [Decoded(list(e.start), doubt=doubt) for e, doubt in zip(examples, policy.doubts, strict=True)]
    state, sentences = padded([example.start for example in examples], device), list(range(len(examples)))
    for iteration in range(max_rounds + 1):
        rows = torch.tensor(sentences, device=device)
        deleted = torch.zeros_like(state, dtype=torch.bool)
        if state.shape[1] > 2:
            with stage("delete"):
                deleted = policy.delete(state, rows, iteration == 0) & (state > EOS)
        with stage("insert"):
            state, inserted = policy.insert(trimmed(kernels.delete_tokens(state, deleted)), rows, iteration == 0)

        changed = []
        for sentence, tokens, gone, new in zip(
            sentences, state.tolist(), deleted.tolist(), inserted.tolist(), strict=True
        ):
            result, tokens = results[sentence], [token for token in tokens if token != PAD]
            result.iterations, result.passes = iteration, policy.passes
            if tokens != result.tokens:
                result.rounds.append(Round(result.tokens, gone[: len(result.tokens)], tokens, new[: len(tokens)]))
                result.tokens = tokens
                changed.append(sentence)
        sentences = changed
        if not sentences:
            break
        state = padded([results[sentence].tokens for sentence in sentences], device)
    for sentence in sentences:
        results[sentence].flags.append("round limit")
    for sentence in policy.capped:
        results[sentence].flags.append("length limit")
    return results
