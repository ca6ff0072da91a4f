"""What DELOREAN, COLD, TIGS and K2T have in common as the infiller sees them."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

from inweave.decoders.options import Options
from inweave.errors import InweaveError
from inweave.models.causal import CausalLM
from inweave.models.language import LanguageModel

Tick = Callable[[], object]  # called before the first iteration, and after each


class Outcome(NamedTuple):
    text: str
    iterations: int
    flags: list[str]


class Baseline(ABC):
    ROOM: int  # positions that it needs beyond the two texts

    def __init__(self, language: LanguageModel) -> None:
        if not isinstance(language.network, CausalLM):
            raise InweaveError(f"{type(self).__name__.lower()} needs a GPT-2 or Llama model, given by name or folder")
        self.language, self.model, self.tokenizer = language, language.network, language.tokenizer

    def encode(self, text: str) -> list[int]:
        return self.tokenizer.encode(text, add_special_tokens=False).ids

    @abstractmethod
    def infill(self, left: str, right: str, options: Options, tick: Tick) -> Outcome: ...


def stopped_early(done: int, published: int) -> list[str]:
    return [f"{done} of {published} iterations"] * (done < published)
