"""Word boundaries and token translations: the span editor's tables, fixed before training."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from numba import njit
from torch import Tensor, nn

from inweave.models.vocabulary import PAD

TRANSLATIONS = 16  # stored for a token


class Tables(NamedTuple):
    starts: np.ndarray  # whether a word starts with the token
    ends: np.ndarray
    translations: np.ndarray  # [vocabulary, TRANSLATIONS], likeliest first, padded
    strengths: np.ndarray


class Lexicon(nn.Module):
    """The tables are saved with the weights, and read on the host: they prepare input, as a tokenizer does."""

    starts: Tensor
    ends: Tensor
    translations: Tensor
    strengths: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("starts", torch.ones(size, dtype=torch.bool))
        self.register_buffer("ends", torch.ones(size, dtype=torch.bool))
        self.register_buffer("translations", torch.full((size, TRANSLATIONS), PAD, dtype=torch.int16))
        self.register_buffer("strengths", torch.zeros(size, TRANSLATIONS))

    @cached_property
    def tables(self) -> Tables:
        return Tables(*(x.cpu().numpy() for x in (self.starts, self.ends, self.translations, self.strengths.float())))

    def word_starts(self, tokens: Tensor) -> Tensor:
        return torch.from_numpy(word_starts(host(tokens), *self.tables[:2])).to(tokens.device)

    def word_ids(self, tokens: Tensor) -> Tensor:
        """Ids that are equal only for the same token of the same word, so that the oracle edits whole words."""
        return torch.from_numpy(word_ids(host(tokens), *self.tables[:2])).to(tokens.device)

    def word_means(self, values: Tensor, tokens: Tensor) -> Tensor:
        """Give every token its word's mean value."""
        word = self.word_starts(tokens).cumsum(1) - 1
        return values.scatter_reduce(1, word, values, "mean", include_self=False).gather(1, word)


def host(tensor: Tensor) -> np.ndarray:
    return tensor.cpu().contiguous().numpy()


@njit(cache=True)
def word_starts(tokens: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    found = np.ones(tokens.shape, np.bool_)
    for b in range(len(tokens)):
        for i in range(1, tokens.shape[1]):
            found[b, i] = starts[tokens[b, i]] or ends[tokens[b, i - 1]]
    return found


@njit(cache=True)
def word_ids(tokens: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    ids, begins = np.empty_like(tokens), word_starts(tokens, starts, ends)
    for b in range(len(tokens)):
        first = hashed = 0
        for i in range(tokens.shape[1]):
            hashed = (hashed * 1_000_003 + tokens[b, i] + 1) & (1 << 50) - 1
            if i + 1 == tokens.shape[1] or begins[b, i + 1]:
                for j in range(first, i + 1):
                    ids[b, j] = PAD if tokens[b, j] == PAD else hashed * 4096 + j - first + 2
                first, hashed = i + 1, 0
    return ids
