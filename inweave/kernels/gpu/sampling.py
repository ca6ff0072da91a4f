"""The nucleus race with one program a row: three passes over the scores, and one more for each rejection."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from inweave.kernels.replay import dense
from inweave.kernels.sampling import INVALID, MIXERS, check_sampling

_A, _B, _C = map(tl.constexpr, MIXERS)
_INVALID = tl.constexpr(INVALID)
_BLOCK = 4096


@triton.jit
def _scores(logits, shift, strength, v, size):
    scores = tl.load(logits + v, v < size).to(tl.float32)
    if shift is not None:
        scores += strength * tl.load(shift + v, v < size, 0)
    return tl.where(v < size, scores, float("-inf"))


@triton.jit
def _clocks(seed, v):
    x = v.to(tl.uint32) * _A + seed.to(tl.uint32)
    x = ((x ^ (x >> 16)) * _B) ^ (seed >> 32).to(tl.uint32)
    x = (x ^ (x >> 15)) * _C
    x = (x ^ (x >> 15)) * _B
    u = tl.minimum(((x >> 1).to(tl.float32) + 0.5) * 2.0**-31, 1 - 2.0**-24)
    return tl.where(u < 0.02, u * (1 + u * (0.5 + u * (1 / 3 + u * 0.25))), -tl.log(1 - u))


@triton.jit
def _race(logits, shift, strength, size, seed, top, sharpness, level, bound, BLOCK: tl.constexpr):
    """Among the tokens ranked before score `level` at id `bound`: their mass, the fastest one, and its score."""
    masses, fastest = tl.zeros([BLOCK], tl.float32), tl.full([BLOCK], -1, tl.float32)
    winners, levels = tl.zeros([BLOCK], tl.int32), tl.full([BLOCK], float("-inf"), tl.float32)
    for start in range(0, size, BLOCK):
        v = start + tl.arange(0, BLOCK)
        scores = _scores(logits, shift, strength, v, size)
        ahead = (scores > level) | ((scores == level) & (v < bound))
        weights = tl.where(ahead, tl.exp((scores - top) * sharpness), 0)
        speeds = tl.where(ahead, weights / _clocks(seed, v), -1)
        masses, better = masses + weights, speeds > fastest
        fastest, winners, levels = (
            tl.maximum(speeds, fastest),
            tl.where(better, v, winners),
            tl.where(better, scores, levels),
        )
    winner = tl.min(tl.where(fastest == tl.max(fastest, 0), winners, size), 0)
    return (tl.sum(masses.to(tl.float64), 0), winner, tl.max(tl.where(winners == winner, levels, float("-inf")), 0))


@triton.jit(do_not_specialize=["seeds", "rows", "size"])
def _sample(logits, seeds, shift, strengths, rows, out, sharpness, top_p, size, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    logits, seed, strength = logits + row * size, tl.load(seeds + row), 0.0
    if shift is not None:
        strength = tl.load(strengths + row)
        if rows is not None:
            shift += tl.load(rows + row) * size
        else:
            shift += row * size
    tops, firsts = tl.full([BLOCK], float("-inf"), tl.float32), tl.zeros([BLOCK], tl.int32)
    for start in range(0, size, BLOCK):
        v = start + tl.arange(0, BLOCK)
        scores = _scores(logits, shift, strength, v, size)
        scores = tl.where(scores == scores, scores, float("inf"))
        tops, firsts = tl.maximum(scores, tops), tl.where(scores > tops, v, firsts)
    top = tl.max(tops, 0)
    chosen = tl.min(tl.where(tops == top, firsts, size), 0)
    valid = tl.abs(top) < float("inf")
    if valid & (sharpness > 0):
        mass, chosen, level = _race(logits, shift, strength, size, seed, top, sharpness, float("-inf"), 0, BLOCK)
        outside = (top_p < 1) & valid
        while outside:
            before, winner, higher = _race(logits, shift, strength, size, seed, top, sharpness, level, chosen, BLOCK)
            outside = (before >= top_p * mass) & (before > 0)
            chosen, level = tl.where(outside, winner, chosen), higher
    tl.store(out + row, tl.where(valid, chosen, _INVALID))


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
    out = logits.new_empty(len(logits), dtype=torch.long)
    types = (shift, torch.float32), (strength, torch.float32), (rows, torch.long)
    guidance = [None if tensor is None or shift is None else dense(tensor, dtype) for tensor, dtype in types]
    sharpness = min(1 / temperature, 1e30) if temperature else 0.0
    _sample[(len(out),)](
        dense(logits),
        dense(seeds, torch.long),
        *guidance,
        out,
        sharpness,
        float(top_p),
        logits.shape[1],
        _BLOCK,
        num_warps=16,
        maxnreg=128,
    )
    return out
