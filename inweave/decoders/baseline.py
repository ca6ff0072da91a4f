"""What DELOREAN, COLD, TIGS and K2T have in common as the infiller sees them."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

from tokenizers import Tokenizer

from inweave.decoders.options import Options
from inweave.models.gpt2 import GPT2

Tick = Callable[[], object]  # called before the first iteration, and after each


class Outcome(NamedTuple):
    text: str
    iterations: int
    flags: list[str]


class Baseline(ABC):
    ROOM: int  # positions that it needs beyond the two texts

    def __init__(self, model: GPT2, tokenizer: Tokenizer) -> None:
        self.model, self.tokenizer = model, tokenizer

    def encode(self, text: str) -> list[int]:
        return self.tokenizer.encode(text, add_special_tokens=False).ids

    @abstractmethod
    def infill(self, left: str, right: str, options: Options, tick: Tick) -> Outcome: ...


def stopped_early(done: int, published: int) -> list[str]:
    return [f"{done} of {published} iterations"] * (done < published)
