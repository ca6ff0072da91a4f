"""The nucleus race in a few vectorized passes over a row."""

import numpy as np
import torch
from torch import Tensor

from inweave.kernels.cpu.arrays import floats, indices
from inweave.kernels.cpu.scalar import exponential, f32, inlined, kernel
from inweave.kernels.cpu.threads import share, spread
from inweave.kernels.cpu.vector import exp, larger
from inweave.kernels.sampling import INVALID, MIXERS, check_sampling

u32 = np.uint32
_A, _B, _C = map(u32, MIXERS)
_BLOCK = 512


@kernel
def first_equal(values: np.ndarray, wanted: np.float32) -> int:
    for start in range(0, len(values), 512):
        block, hits = values[start : start + 512], np.int32(0)
        for i in range(len(block)):
            hits = np.int32(hits | (block[i] == wanted))
        if hits:
            for i in range(len(block)):
                if block[i] == wanted:
                    return start + i
    return INVALID


@inlined
def _uniform(token: int, seed: int) -> np.float32:
    x = u32(u32(token) * _A + u32(seed))
    x = u32(u32(x ^ (x >> u32(16))) * _B) ^ u32(seed >> 32)
    x = u32(u32(x ^ (u32(x) >> u32(15))) * _C)
    x = u32(u32(x ^ (x >> u32(15))) * _B)
    return (f32(np.int32(x >> u32(1))) + f32(0.5)) * f32(2.0**-31)


@kernel
def _fastest(weights: np.ndarray, seed: int) -> int:
    """A clock is never below its uniform variate, which rules out most blocks with no logarithm."""
    winner, record, speeds = 0, f32(0), np.empty(_BLOCK, np.float32)
    for start in range(0, len(weights), _BLOCK):
        block, hopeful, top = weights[start : start + _BLOCK], np.int32(0), f32(0)
        for i in range(len(block)):
            hopeful = np.int32(hopeful | (block[i] > record * _uniform(start + i, seed)))
        if hopeful:
            for i in range(len(block)):
                speeds[i] = block[i] / exponential(-larger(-_uniform(start + i, seed), f32(2.0**-24 - 1)))
                top = larger(top, speeds[i])
            if top > record:
                winner, record = start + first_equal(speeds[: len(block)], top), top
    return winner


@kernel
def _race(scores: np.ndarray, top: np.float32, seed: int, temperature: float, top_p: float, weights: np.ndarray) -> int:
    sharpness, mass = f32(min(1 / temperature, 1e30)), np.float64(0)
    for start in range(0, len(scores), _BLOCK):
        given, block, total = scores[start : start + _BLOCK], weights[start : start + _BLOCK], f32(0)
        for i in range(len(block)):
            block[i] = exp((given[i] - top) * sharpness)
            total += block[i]
        mass += total
    while True:
        winner = _fastest(weights, seed)
        if top_p >= 1:
            return winner
        level, before = scores[winner], np.float64(0)
        for start in range(0, len(scores), _BLOCK):
            given, block, total = scores[start : start + _BLOCK], weights[start : start + _BLOCK], f32(0)
            for i in range(len(block)):
                ahead = (given[i] > level) | ((given[i] == level) & (np.int32(i) < np.int32(winner - start)))
                block[i] = block[i] if ahead else f32(0)
                total += block[i]
            before += total
        if before < top_p * mass or before == 0:
            return winner


@kernel
def _sample(
    part: int, parts: int, logits: np.ndarray, seeds: np.ndarray, temperature: float, top_p: float,
    shift: np.ndarray, strength: np.ndarray, rows: np.ndarray, out: np.ndarray,
) -> None:  # fmt: skip
    size = logits.shape[1]
    work = np.empty((2, size), np.float32)
    for b in share(len(logits), part, parts):
        scores, top, broken = logits[b], f32(-np.inf), np.int32(0)
        if len(shift):
            own, given, scores = shift[min(max(rows[b], 0), len(shift) - 1) if len(rows) else b], scores, work[1]
            factor = strength[b]
            for v in range(size):
                scores[v] = given[v] + factor * own[v]
        for v in range(size):
            finite = scores[v] < f32(np.inf)
            broken, top = np.int32(broken | (not finite)), larger(top, scores[v] if finite else f32(0))
        if broken or top == -np.inf:
            out[b] = INVALID
        else:
            out[b] = (
                _race(scores, top, seeds[b], temperature, top_p, work[0]) if temperature else first_equal(scores, top)
            )


def sample(
    logits: Tensor,
    seeds: Tensor,
    temperature: float = 1.0,
    top_p: float = 1.0,
    shift: Tensor | None = None,
    strength: Tensor | None = None,
    rows: Tensor | None = None,
) -> Tensor:
    check_sampling(logits, seeds, shift, strength, rows)
    out = torch.empty(len(logits), dtype=torch.long)
    spread(
        _sample, len(logits), floats(logits), indices(seeds), float(temperature), float(top_p),
        floats(shift, -1, logits.shape[1]), floats(strength), indices(rows), out.numpy(),
    )  # fmt: skip
    return out
