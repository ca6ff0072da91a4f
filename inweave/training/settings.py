"""What a training run is asked to do."""

import math
from dataclasses import dataclass, replace
from typing import Any

from inweave.errors import InweaveError
from inweave.models.blocks import Shape
from inweave.models.checkpoint import RECIPES
from inweave.retrieval.memory import DEFAULT_RETRIEVER, check_retriever

MAX_VOCABULARY = 1 << 15


@dataclass(frozen=True)
class Settings:
    recipe: str = "improved"
    shape: Shape = Shape(192, 768, 4)
    layers: int = 3  # in the encoder, and as many in the decoder
    vocabulary: int = 8000
    steps: int = 4000
    epochs: float | None = 12  # ends a run on little data before `steps`
    batch_tokens: int = 2000  # target tokens in one step
    micro_tokens: int = 4096  # at most, in one pass of one process
    rate: float = 3e-3
    warmup: int = 60
    weight_decay: float = 0.1
    muon: bool = True  # with clipping and a linear decay; otherwise fairseq's Adam and inverse square root
    alpha: float = 0.5  # the paper recipe's share of insertions learned on a thinned target
    retriever: str = DEFAULT_RETRIEVER
    oracle_query: bool = False  # find training neighbors by the reference
    seed: int = 0

    def __post_init__(self) -> None:
        check_retriever(self.retriever)
        if self.recipe not in RECIPES:
            raise InweaveError(f"unknown recipe {self.recipe!r}: choose from {', '.join(RECIPES)}")
        if not 300 <= self.vocabulary <= MAX_VOCABULARY:
            raise InweaveError(f"the vocabulary must have from 300 to {MAX_VOCABULARY:,} subwords")
        if min(self.steps, self.batch_tokens, self.micro_tokens) < 1 or not 0 < self.rate < math.inf:
            raise InweaveError("steps, batch tokens and the learning rate must be positive")
        if not 0 <= self.alpha <= 1 or self.seed < 0:
            raise InweaveError("alpha must be from 0 to 1, and the seed not negative")

    @classmethod
    def preset(cls, name: str = "small", adapting: bool = False, **changes: Any) -> "Settings":
        """A preset with the changes that are not None. Steps that are asked for all run.

        `adapting` a trained model takes fewer and smaller steps.
        """
        if name not in PRESETS:
            raise InweaveError(f"unknown preset {name!r}: choose from {', '.join(PRESETS)}")
        changes = {key: value for key, value in changes.items() if value is not None}
        base = replace(PRESETS[name], rate=PRESETS[name].rate / 4, epochs=4) if adapting else PRESETS[name]
        return replace(base, **changes, epochs=None if "steps" in changes else base.epochs)

    def rate_at(self, step: int, steps: int) -> float:
        rising = (step + 1) / min(self.warmup, math.ceil(steps / 4))
        return self.rate * min(rising, 1, (steps - step) / (0.7 * steps) if self.muon else rising**-0.5)


PRESETS = {
    "small": Settings(),
    "tiny": Settings(shape=Shape(64, 128, 2), layers=1, vocabulary=1000, steps=300, batch_tokens=1000, rate=6e-3),
    # The paper gives the size, the steps and the batch. The rest is fairseq's Levenshtein Transformer recipe.
    "paper": Settings(
        recipe="paper",
        shape=Shape(512, 2048, 8, pre_norm=False, dropout=0.3),
        layers=6,
        vocabulary=20_000,
        steps=40_000,
        epochs=None,
        batch_tokens=32_768,
        rate=5e-4,
        warmup=10_000,
        weight_decay=0.01,
        muon=False,
        retriever="tfidf-lcs",
    ),
}
