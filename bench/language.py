"""The language models that the infilling benchmarks share, and a fixed amount of work for them."""

import functools

import pytest
import torch
from tokenizers import Tokenizer, models, pre_tokenizers

from inweave import InweaveError
from inweave.decoders.sampler import shifts_toward, write
from inweave.models.causal import SIZES, CausalLM
from inweave.models.language import LanguageModel
from inweave.models.placement import Placement

RIGHT, NEW = [*range(2000, 2011), 13], 20
WORKS = {"infill 20 tokens": (1, 12), "infill 32 stories": (32, 12), "infill after 500 tokens": (1, 500)}


def prompts(batch=1, length=12):
    """No two begin alike, so nothing is shared."""
    return [list(range(1000 + 20 * row, 1000 + 20 * row + length)) for row in range(batch)]


def rights(batch):
    return [[token + 20 * row for token in RIGHT[:-1]] + RIGHT[-1:] for row in range(batch)]


class Fixed:
    """A writer of exactly NEW tokens, with no sentence rule."""

    def __init__(self, prompt, shift):
        self.tokens, self.steering, self.done, self._end = list(prompt), (shift, 7.0), False, len(prompt) + NEW

    def next_seed(self):
        return len(self.tokens)

    def push(self, token):
        self.tokens.append(token)
        self.done = len(self.tokens) == self._end


def fixed(model, guided=True, temperature=1.0, batch=1, length=12):
    shifts = shifts_toward(model.directions, rights(batch)) if guided else [None] * batch
    writers = list(map(Fixed, prompts(batch, length), shifts))
    model.reader.begin()
    write(model, writers, temperature, 0.9)
    return [writer.tokens[length:] for writer in writers]


def step_bytes(model, precision):
    """The weights that one step has to read."""
    size, shape = model.network.size, model.network.size.shape
    layer = 2 * (shape.queries + shape.keys) + (2 + shape.gated) * shape.hidden
    return shape.width * (size.layers * layer + size.vocabulary) * {"int8": 1, "float32": 4}.get(precision, 2)


def to_read(device):
    """Far more than any cache holds, and enough that the time to start reading does not count."""
    return torch.ones(1 << (30 if device.type == "cuda" else 27), dtype=torch.int32, device=device)


class Models:
    """Loads one name at any precision. Only the latest stays in memory."""

    def __init__(self, name, device, first):
        self.name, self._device = name, str(device)
        self.size = SIZES[name.removeprefix("random:")] if name.startswith("random:") else None
        self.about = {"model": name, "weights": "random" if self.size else "trained"}
        self.suffix = "" if first else f", {name.rpartition('/')[2]}"  # of its benchmarks' groups
        self._cached = functools.lru_cache(1)(self._load)

    def __call__(self, precision):
        return self._cached(precision)

    def _load(self, precision):
        self._cached.cache_clear()
        if self.size is None:
            try:
                return LanguageModel.load(self.name, None, self._device, precision)
            except InweaveError as error:
                pytest.skip(f"{error}; --model random:gpt2 needs no download")
        tokenizer = Tokenizer(models.WordLevel({f"w{i}": i for i in range(self.size.vocabulary)}, "w0"))
        tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
        return LanguageModel(CausalLM.random(self.size, Placement.choose(self._device, precision)), tokenizer)
