"""The nucleus race in about four vectorized passes over a row."""

import numpy as np
import torch
from torch import Tensor

from inweave.kernels.cpu.arrays import floats, indices
from inweave.kernels.cpu.scalar import exp, exponential, f32, kernel
from inweave.kernels.cpu.threads import share, spread
from inweave.kernels.cpu.vector import larger
from inweave.kernels.sampling import INVALID, MIXERS, check_sampling

u32 = np.uint32
_A, _B, _C = map(u32, MIXERS)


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


@kernel
def _race(scores: np.ndarray, top: np.float32, seed: int, temperature: float, top_p: float, work: np.ndarray) -> int:
    size, weights, speeds = len(scores), work[0], work[1]
    low, high, sharpness = u32(seed), u32(seed >> 32), f32(min(1 / temperature, 1e30))
    mass, fastest = np.float64(0), f32(0)
    for v in range(size):
        weights[v] = exp((scores[v] - top) * sharpness)
        mass += weights[v]
    for v in range(size):
        x = u32(u32(v) * _A + low)
        x = u32(u32(x ^ (x >> u32(16))) * _B) ^ high
        x = u32(u32(x ^ (u32(x) >> u32(15))) * _C)
        x = u32(u32(x ^ (x >> u32(15))) * _B)
        uniform = (f32(np.int32(x >> u32(1))) + f32(0.5)) * f32(2.0**-31)
        speeds[v] = weights[v] / exponential(-larger(-uniform, f32(2.0**-24 - 1)))
        fastest = larger(fastest, speeds[v])
    while True:
        winner = first_equal(speeds, fastest)
        if top_p >= 1:
            return winner
        level, before, fastest = scores[winner], np.float64(0), f32(0)
        for v in range(size):
            ahead = (scores[v] > level) | ((scores[v] == level) & (np.int32(v) < np.int32(winner)))
            before += weights[v] if ahead else f32(0)
            speeds[v] = speeds[v] if ahead else f32(0)
            fastest = larger(fastest, speeds[v])
        if before < top_p * mass or before == 0:
            return winner


@kernel
def _sample(
    part: int, parts: int, logits: np.ndarray, seeds: np.ndarray, temperature: float, top_p: float,
    shift: np.ndarray, strength: np.ndarray, rows: np.ndarray, out: np.ndarray,
) -> None:  # fmt: skip
    size = logits.shape[1]
    work = np.empty((3, size), np.float32)
    for b in share(len(logits), part, parts):
        scores = logits[b]
        if len(shift):
            own, scores = shift[min(max(rows[b], 0), len(shift) - 1) if len(rows) else b], work[2]
            for v in range(size):
                scores[v] = logits[b, v] + strength[b] * own[v]
        top, broken = f32(-np.inf), np.int32(0)
        for v in range(size):
            broken = np.int32(broken | (not scores[v] < f32(np.inf)))
        if not broken:
            for v in range(size):
                top = larger(top, scores[v])
        if top == -np.inf:
            out[b] = INVALID
        else:
            out[b] = _race(scores, top, seeds[b], temperature, top_p, work) if temperature else first_equal(scores, top)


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
