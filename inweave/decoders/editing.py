"""The loop that NeighborEdit and the Levenshtein Transformer share: delete, insert, repeat until nothing changes."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from inweave import kernels
from inweave.models.inputs import Example, padded, trimmed
from inweave.models.vocabulary import EOS, PAD

MAX_ROUNDS = 10


class Round(NamedTuple):
    before: list[int]
    deleted: list[bool]  # lined up with `before`
    after: list[int]
    inserted: list[bool]  # lined up with `after`


@dataclass
class Decoded:
    tokens: list[int]
    iterations: int = 0  # rounds that changed something, or left-to-right steps
    passes: int = 0  # of the decoder, for the batch that this sentence was in
    flags: list[str] = field(default_factory=list)
    rounds: list[Round] = field(default_factory=list)


class Policy(Protocol):
    """One batch's editing decisions. Row b of a state belongs to sentence rows[b]."""

    passes: int
    capped: set[int]  # the sentences that reached their length limit

    def delete(self, state: Tensor, rows: Tensor, first: bool) -> Tensor:
        """Which tokens to delete."""

    def insert(self, state: Tensor, rows: Tensor, first: bool) -> tuple[Tensor, Tensor]:
        """The grown state, and which of its tokens are new."""


class Remembered:
    """The latest decoder pass, so that an unchanged input is not run again."""

    def __init__(self) -> None:
        self._key: tuple[object, Tensor, Tensor] | None = None
        self._hidden = torch.empty(0)

    def get(self, name: object, state: Tensor, rows: Tensor) -> Tensor | None:
        key = self._key
        same = key is not None and key[0] == name and torch.equal(key[1], state) and torch.equal(key[2], rows)
        return self._hidden if same else None

    def put(self, name: object, state: Tensor, rows: Tensor, hidden: Tensor) -> Tensor:
        self._key, self._hidden = (name, state, rows), hidden
        return hidden


def edit(
    policy: Policy, examples: Sequence[Example], device: torch.device, max_rounds: int = MAX_ROUNDS
) -> list[Decoded]:
    """Rounds are counted as in fairseq: the last one, which confirms or meets the limit, runs but is not counted."""
    results = [Decoded(list(example.start)) for example in examples]
    state, sentences = padded([example.start for example in examples], device), list(range(len(examples)))
    for iteration in range(max_rounds + 1):
        rows = torch.tensor(sentences, device=device)
        deleted = torch.zeros_like(state, dtype=torch.bool)
        if state.shape[1] > 2:
            deleted = policy.delete(state, rows, iteration == 0) & (state > EOS)
        state, inserted = policy.insert(trimmed(kernels.delete_tokens(state, deleted)), rows, iteration == 0)

        changed = []
        for sentence, tokens, gone, new in zip(
            sentences, state.tolist(), deleted.tolist(), inserted.tolist(), strict=True
        ):
            result, tokens = results[sentence], [token for token in tokens if token != PAD]
            result.iterations, result.passes = iteration, policy.passes
            if tokens != result.tokens:
                result.rounds.append(
                    Round(result.tokens, gone[: len(result.tokens)], tokens, new[: len(tokens)])
                )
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
