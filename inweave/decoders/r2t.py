"""R2T's rules for one story: the strength of each sentence, what counts as a sentence, and retries."""

import random
from collections.abc import Sequence

from torch import Tensor

from inweave.decoders.options import Options
from inweave.decoders.sampler import shifts_toward, write
from inweave.decoders.sentences import first_boundary
from inweave.models.language import LanguageModel

WINDOW = 20  # tokens within which a sentence has to end, and the next begin
MIN_TOKENS = 2


class StoryWriter:
    """A `Writer` that takes one sentence at each strength, sampling again where the paper's rule rejects one."""

    def __init__(
        self, model: LanguageModel, prompt: list[int], shift: Tensor | None, strengths: list[float], tries: int,
        rng: random.Random,
    ) -> None:  # fmt: skip
        self._text, self._end_of_text = model.decode, model.reader.end_of_text
        self._shift, self._strengths, self._rng = shift, strengths, rng
        self.tokens = list(prompt)
        self._tries = self._tries_left = tries
        self._start = len(prompt)  # of the sentence being written
        self.sentences: list[str] = []
        self.written: list[int] = []
        self.steps, self.exhausted, self.done = 0, False, False

    @property
    def steering(self) -> tuple[Tensor | None, float]:
        return self._shift, self._strengths[len(self.sentences)]

    def next_seed(self) -> int:
        return self._rng.getrandbits(63)

    def push(self, token: int) -> None:
        self.steps += 1
        if token != self._end_of_text:
            self.tokens.append(token)
        complete = token == self._end_of_text or len(self.tokens) - self._start == WINDOW
        # A leading period belongs to a left text that lacked it.
        first = self._start + (self._text(self.tokens[self._start : self._start + 1]).strip() == ".")
        tokens = self.tokens[first:]
        text = self._text(tokens)
        end = first_boundary(text, complete)
        if end is None and not complete:
            return
        count = len(tokens)
        while end is not None and self._text(tokens[: count - 1]).startswith(text[:end]):
            count -= 1
        self._tries_left -= 1
        if end is None or count < MIN_TOKENS:
            if self._tries_left:
                del self.tokens[self._start :]
                return
            self.exhausted = True
        self.sentences.append(" ".join(text[:end].split()))
        self.written += tokens[:count]
        del self.tokens[first + count :]
        self._start, self._tries_left = len(self.tokens), self._tries
        self.done = len(self.sentences) == len(self._strengths)


def toward(model: LanguageModel, right: list[int]) -> list[int]:
    """The paper adds a period to the right sentence's tokens."""
    return list(dict.fromkeys(right + model.encode_next(".")))


def write_stories(
    model: LanguageModel, stories: Sequence[tuple[list[int], list[int]]], options: Options, guided: bool
) -> list[StoryWriter]:
    """From each story's left and right tokens. Its random stream is its own, so batches change nothing."""
    strengths = options.strengths()
    shifts: Sequence[Tensor | None] = [None] * len(stories)
    if guided and any(strengths):
        shifts = shifts_toward(model.directions, [toward(model, right) for _, right in stories])
    tries = options.tries if options.heat() else 1  # a greedy retry would repeat itself
    writers = [
        StoryWriter(model, left, shift, strengths, tries, random.Random(repr((options.seed, left, right))))
        for (left, right), shift in zip(stories, shifts, strict=True)
    ]
    model.reader.begin()
    write(model, writers, options.heat(), options.top_p)
    return writers
