"""R2T's rules for one story: the strength of each sentence, what counts as a sentence, and retries."""

import random

from tokenizers import Tokenizer

from inweave.decoders.options import Options
from inweave.decoders.sentences import first_boundary
from inweave.models.gpt2 import GPT2

WINDOW = 20  # tokens within which a sentence has to end, and the next begin
MIN_TOKENS = 2


class StoryWriter:
    """A `Writer` that takes one sentence at each strength, sampling again where the paper's rule rejects one."""

    def __init__(
        self,
        tokenizer: Tokenizer,
        end_of_text: int,
        prompt: list[int],
        right: list[int],
        strengths: list[float],
        tries: int,
        rng: random.Random,
    ) -> None:
        self._tokenizer, self._end_of_text, self._strengths, self._rng = (tokenizer, end_of_text, strengths, rng)
        self.tokens, self.right = list(prompt), right
        self.max_length = len(prompt) + WINDOW * len(strengths)
        self._tries = self._tries_left = tries
        self._start = len(prompt)  # of the sentence being written
        self.sentences: list[str] = []
        self.written: list[int] = []
        self.steps, self.exhausted, self.done = 0, False, False

    @property
    def strength(self) -> float:
        return self._strengths[len(self.sentences)]

    def next_seed(self) -> int:
        return self._rng.getrandbits(63)

    def _text(self, tokens: list[int]) -> str:
        return self._tokenizer.decode(tokens, skip_special_tokens=False)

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


def story_writer(
    model: GPT2, tokenizer: Tokenizer, left: list[int], right: list[int], options: Options, guided: bool
) -> StoryWriter:
    """Its random stream is the story's own, so batches and earlier calls change nothing."""
    period = tokenizer.encode(".", add_special_tokens=False).ids
    toward = list(dict.fromkeys(right + period)) if guided and any(options.strengths) else []
    tries = options.tries if options.temperature else 1  # a greedy retry would repeat itself
    rng = random.Random(repr((options.seed, left, right)))
    return StoryWriter(tokenizer, model.size.end_of_text, left, toward, options.strengths, tries, rng)
