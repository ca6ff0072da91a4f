"""Which tokens translate which: word alignment with a pull toward the diagonal, in both directions."""

from collections.abc import Sequence

import numpy as np
import torch
from numba import njit

from inweave.models.inputs import Ids
from inweave.models.lexicon import TRANSLATIONS, Lexicon
from inweave.models.vocabulary import PAD, Subwords

_PASSES = 4
_TENSION, _UNALIGNED = 2.0, 0.08


def fill_lexicon(lexicon: Lexicon, subwords: Subwords, sources: Sequence[Ids], targets: Sequence[Ids]) -> None:
    sides = _flatten(sources), _flatten(targets)
    forward = _translation_table(*sides[0], *sides[1], len(subwords))
    forward *= np.sqrt(_translation_table(*sides[1], *sides[0], len(subwords)).T)
    strengths, translations = torch.from_numpy(forward).topk(TRANSLATIONS)
    strengths = strengths ** (1 / 3)
    lexicon.strengths.copy_(strengths.masked_fill(strengths < 0.05, 0).half())
    lexicon.translations.copy_(translations.masked_fill(strengths < 0.05, PAD))
    starts, ends = subwords.word_edges()
    lexicon.starts.copy_(torch.tensor(starts))
    lexicon.ends.copy_(torch.tensor(ends))


def _flatten(rows: Sequence[Ids]) -> tuple[np.ndarray, np.ndarray]:
    inner = [np.asarray(row[1:-1], np.int32) for row in rows]
    return np.concatenate(inner), np.cumsum([0, *map(len, inner)])


@njit(cache=True, fastmath=True)
def _translation_table(
    source: np.ndarray, source_ends: np.ndarray, target: np.ndarray, target_ends: np.ndarray, size: int
) -> np.ndarray:
    """P(target token | source token), by expectation maximization. Row 0 stands for no token."""
    table = np.full((size, size), 1 / size, np.float32)
    counts = np.empty_like(table)
    pull = np.exp(-_TENSION * np.arange(65) / 64)
    shares = np.empty(np.diff(source_ends).max())
    for _ in range(_PASSES):
        counts[:] = 0
        for pair in range(len(source_ends) - 1):
            left = source[source_ends[pair] : source_ends[pair + 1]]
            right = target[target_ends[pair] : target_ends[pair + 1]]
            for j, token in enumerate(right):
                total, prior = 0.0, 1e-30
                for i, origin in enumerate(left):
                    near = pull[int(64 * abs((i + 0.5) / len(left) - (j + 0.5) / len(right)))]
                    shares[i] = near * table[origin, token]
                    total, prior = total + shares[i], prior + near
                unaligned = _UNALIGNED * prior * table[0, token] + 1e-30
                counts[0, token] += unaligned / (total + unaligned)
                for i, origin in enumerate(left):
                    counts[origin, token] += shares[i] / (total + unaligned)
        for origin in range(size):
            scale = 1 / (counts[origin].sum() + 1)
            for token in range(size):
                table[origin, token] = counts[origin, token] * scale if counts[origin, token] > 1e-6 else 0
    table[0] = 0
    return table
