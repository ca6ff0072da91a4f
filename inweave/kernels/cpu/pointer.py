"""Softmax, candidate scores and the maximum in one pass over each row."""

import math

import numpy as np
import torch
from torch import Tensor

from inweave.kernels.cpu.arrays import floats, indices
from inweave.kernels.cpu.sampling import first_equal
from inweave.kernels.cpu.scalar import f32, kernel
from inweave.kernels.cpu.threads import share, spread
from inweave.kernels.cpu.vector import exp, larger
from inweave.kernels.pointer import (
    CASES,
    EOS,
    HISTORY,
    KEY,
    MAX_SCORE,
    OFFERED,
    PAD,
    PLACEHOLDER,
    TOKEN_BITS,
    Candidates,
)


@kernel
def _choose(
    part: int, parts: int,
    logits: np.ndarray, queries: np.ndarray, cursor: np.ndarray, tokens: np.ndarray, origins: np.ndarray,
    histories: np.ndarray, features: np.ndarray, keys: np.ndarray, reliance: np.ndarray, closing: float,
    chosen: np.ndarray, confidence: np.ndarray,
) -> None:  # fmt: skip
    size, width, count = logits.shape[1], keys.shape[1], features.shape[2]
    weights, pointed = np.empty(size, np.float32), np.empty((2, width), np.float32)
    for n in share(len(logits), part, parts):
        row, history, right, query = cursor[0, n], cursor[1, n], cursor[2, n], queries[n]
        top, own = f32(-np.inf), f32(0)
        for v in range(size):
            top = larger(top, logits[n, v])
        for v in range(size):
            weights[v] = exp(logits[n, v] - top)
            own += weights[v]
        for i in range(width):
            copy = translate = f32(0)
            for k in range(KEY):
                copy, translate = (
                    copy + query[k] * keys[row, i, k],
                    translate + query[KEY + k] * keys[row, i, KEY + k],
                )
            pointed[0, i], pointed[1, i] = copy * f32(KEY**-0.5), translate * f32(KEY**-0.5)

        mass, normalizer = own, top + f32(math.log(own))
        for c in range(tokens.shape[1]):
            token, origin = tokens[row, c], origins[row, c]
            if token <= PAD:
                continue
            closes, differing, unmatched = token == right and origin != 1, histories[row, c] ^ history, 0
            for k in range(HISTORY):
                unmatched += differing >= 1 << k * TOKEN_BITS
            token = EOS if closes else token
            score = query[2 * KEY + count + origin * CASES + unmatched * 2 + closes]
            if c < width * (1 + OFFERED):
                score += pointed[origin, np.uint32(c) % np.uint32(width)]
            for k in range(count):
                score += query[2 * KEY + k] * features[row, c, k]
            score += reliance[origin] * larger(logits[n, token] - normalizer, f32(math.log(1e-30)))
            weight = own * exp(min(score, f32(MAX_SCORE)))
            weights[token] += weight
            mass += weight

        weights[EOS] *= closing
        weights[:EOS] = weights[PLACEHOLDER] = -1
        for token in cursor[3:, n]:
            weights[token] = -1
        top = f32(-1)
        for v in range(size):
            top = larger(top, weights[v])
        chosen[n], confidence[n] = max(first_equal(weights, top), EOS), np.log(top / mass)


def choose_token(
    logits: Tensor, queries: Tensor, cursor: Tensor, candidates: Candidates, closing: float
) -> tuple[Tensor, Tensor]:
    chosen, confidence = torch.empty(len(logits), dtype=torch.long), torch.empty(len(logits))
    tables = *map(indices, candidates[:3]), *map(floats, candidates[3:])
    spread(
        _choose,
        len(logits) // 2,
        floats(logits),
        floats(queries),
        indices(cursor),
        *tables,
        float(closing),
        chosen.numpy(),
        confidence.numpy(),
    )
    return chosen, confidence
